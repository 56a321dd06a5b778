/* Triangular factorisations and solves of one f32 or f64 matrix in memory. Each halves its problem
 * until it is small, so that nearly all the work is matrix products. */
#ifndef EBB_LINALG_FACTOR_KERNELS_H
#define EBB_LINALG_FACTOR_KERNELS_H

#include "base/gemm.h"

/* b = a^-1 b, reading one triangle of a. */
ebb_status ebb_kernel_solve_triangular(ebb_context *ctx, ebb_matrix a, ebb_matrix b, bool upper,
                                       bool unit_diagonal);

/* lower = the Cholesky factor of a + jitter I, both row-major. *failed is the first pivot that is
 * not positive, from which on the columns are NaN, or -1. */
ebb_status ebb_kernel_cholesky(ebb_context *ctx, ebb_matrix lower, ebb_matrix a, double jitter,
                               int64_t *failed);

/* inverse = (lower lower')^-1 */
ebb_status ebb_kernel_cholesky_inverse(ebb_context *ctx, ebb_matrix inverse, ebb_matrix lower);

/* In place, on a row-major matrix. */
ebb_status ebb_kernel_lu(ebb_context *ctx, ebb_matrix a, int32_t *pivots);

#endif
