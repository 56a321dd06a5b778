/* Kernels for a batch of triangular factorisations or solves. Threads share the members, and small
 * ones go four at a time, one on each lane. */
#ifndef EBB_LINALG_BATCHES_H
#define EBB_LINALG_BATCHES_H

#include "graph/prim.h"

/* (a) -> lower. From a pivot that is not positive on, the columns are NaN. */
ebb_status ebb_cholesky_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers);

/* (a) -> L and U in one matrix, the pivots, and the order of the rows. */
ebb_status ebb_lu_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers);

/* (b, a) -> x. params: the flags of ebb_solve_triangular. */
ebb_status ebb_triangular_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers);

#endif
