/* Dense linear algebra. Matrices are the last two axes, and leading axes broadcast. Integers become
 * floats. A right-hand side is a matrix (..., n, k), or a vector if it has exactly one axis.
 * A matrix that cannot be factored gives NaN or infinity, not an error.
 *
 * For complex matrices, a' is conjugated too, except where a solve is `transposed`, and symmetric
 * means Hermitian. Their factorisations need LAPACK, but for LU and Cholesky up to 6 by 6. */
#ifndef EBBTIDE_LINALG_H
#define EBBTIDE_LINALG_H

#include "ebbtide/ops.h"

EBB_BEGIN_DECLS

/* Lower triangular L with L L' = a, from the lower triangle of a. From the first pivot that is not
 * positive on, its columns are NaN. Derivatives treat a as symmetric. */
EBB_API ebb_val ebb_cholesky(ebb_graph *g, ebb_val a);

typedef enum ebb_triangle_flags {
    EBB_LOWER = 0,
    EBB_UPPER = 1,
    EBB_TRANSPOSED = 2,   /* Solve with a' in place of a. */
    EBB_UNIT_DIAGONAL = 4 /* Take the diagonal to be ones. */
} ebb_triangle_flags;

/* x with a x = b, reading one triangle of a. `flags` are or-ed together. */
EBB_API ebb_val ebb_solve_triangular(ebb_graph *g, ebb_val a, ebb_val b, unsigned flags);

/* x with L L' x = b, given L. */
EBB_API ebb_val ebb_cholesky_solve(ebb_graph *g, ebb_val lower, ebb_val b);

/* For symmetric positive definite a: x with a x = b; the inverse; the log determinant. They share
 * one factorisation, and their derivatives cost less than those through ebb_cholesky. */
EBB_API ebb_val ebb_solve_definite(ebb_graph *g, ebb_val a, ebb_val b);
EBB_API ebb_val ebb_inverse_definite(ebb_graph *g, ebb_val a);
EBB_API ebb_val ebb_logdet_definite(ebb_graph *g, ebb_val a);

/* a[permutation] = L U, of an m by n matrix, by partial pivoting. */
typedef struct ebb_lu_factors {
    ebb_val lu;          /* U, and L below the diagonal; L's own diagonal is ones. */
    ebb_val pivots;      /* i32 (..., min(m, n)): step i swapped rows i and pivots[i]. */
    ebb_val permutation; /* i32 (..., m). */
} ebb_lu_factors;

EBB_API ebb_lu_factors ebb_lu_factor(ebb_graph *g, ebb_val a);

/* x with a x = b, or a' x = b. It needs `lu`, and `permutation` or else `pivots`. */
EBB_API ebb_val ebb_lu_solve(ebb_graph *g, ebb_lu_factors factors, ebb_val b, bool transposed);

EBB_API ebb_val ebb_solve(ebb_graph *g, ebb_val a, ebb_val b);
EBB_API ebb_val ebb_inverse(ebb_graph *g, ebb_val a);
EBB_API ebb_val ebb_det(ebb_graph *g, ebb_val a);

/* log |det a|. `sign`, unless NULL, receives det a / |det a|, or 0. */
EBB_API ebb_val ebb_slogdet(ebb_graph *g, ebb_val a, ebb_val *sign);

/* Rising eigenvalues of a symmetric matrix, from its lower triangle. `vectors`, unless NULL,
 * receives the eigenvectors as columns; they have derivatives only where the values differ. */
EBB_API ebb_val ebb_eigh(ebb_graph *g, ebb_val a, ebb_val *vectors);

/* The complex eigenvalues of a general matrix, by LAPACK. `vectors`, unless NULL, receives columns
 * of length 1 whose largest component is real. Both have derivatives where the values differ. */
EBB_API ebb_val ebb_eig(ebb_graph *g, ebb_val a, ebb_val *vectors);

/* a = q r, for a of m by n: q is m by k with orthonormal columns, and r is k by n and upper
 * triangular, where k = min(m, n). */
EBB_API void ebb_qr(ebb_graph *g, ebb_val a, ebb_val *q, ebb_val *r);

/* The k singular values, falling, with a = u diag(values) vt. Either of `u`, which is m by k, and
 * `vt`, which is k by n, may be NULL. */
EBB_API ebb_val ebb_svd(ebb_graph *g, ebb_val a, ebb_val *u, ebb_val *vt);

/* The pseudo-inverse. Singular values up to `cutoff` times the largest count as zero. */
EBB_API ebb_val ebb_pinv(ebb_graph *g, ebb_val a, double cutoff);

/* The matrix exponential. */
EBB_API ebb_val ebb_expm(ebb_graph *g, ebb_val a);

/* How the solvers of ebbtide/diffeq.h and ebbtide/nonlinear.h solve with a Jacobian. */
typedef enum ebb_linear_solver {
    EBB_LINEAR_AUTO, /* One of the others, by its size and by the pattern that the graph shows. */
    EBB_LINEAR_DENSE,
    EBB_LINEAR_SPARSE,   /* A band, if the unknowns can be ordered to give a narrow one. */
    EBB_LINEAR_GMRES,    /* By products alone, with no matrix. */
    EBB_LINEAR_QR,       /* These three are dense too, where DENSE is LU. */
    EBB_LINEAR_CHOLESKY, /* For a symmetric matrix that is positive, or negative, definite. */
    EBB_LINEAR_SVD /* For any rank: singular values up to a `cutoff` times the largest count as
                      zero. A cutoff of 0 is rounding. */
} ebb_linear_solver;

EBB_END_DECLS
#endif
