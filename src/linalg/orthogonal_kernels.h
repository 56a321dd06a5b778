/* Factorisations by reflections and rotations, of one finite f64 matrix in memory. Vectors are held
 * as rows, so that every step runs along memory. Each overwrites its input. */
#ifndef EBB_LINALG_ORTHOGONAL_KERNELS_H
#define EBB_LINALG_ORTHOGONAL_KERNELS_H

#include "ebbtide/context.h"

/* Symmetric `a`, n by n, gives rising values and a row of `vectors` for each. `work` holds 3 n.
 * Values are NaN if the iteration does not converge. `vectors` may be NULL. */
ebb_status ebb_kernel_eigh(ebb_context *ctx, int64_t n, double *a, double *values, double *vectors,
                           double *work);

/* The n `columns` of length m >= n give n orthonormal rows of `q` and the n by n `r`, with LAPACK's
 * signs. `work` holds n, and `q` may be NULL. */
ebb_status ebb_kernel_qr(ebb_context *ctx, int64_t m, int64_t n, double *columns, double *q,
                         double *r, double *work);

/* The n `columns` of length m >= n become the left singular vectors, for falling `values`; the
 * right ones are the rows of `right`. If that is NULL, only the values are found. */
ebb_status ebb_kernel_svd(ebb_context *ctx, int64_t m, int64_t n, double *columns, double *values,
                          double *right);

#endif
