/* Lazy linear operators: batches of matrices held as their structure, while a graph is traced.
 *
 * An operator belongs to the graph that made it, and may be used in graphs nested in that one.
 * After an error it is NULL, which every function here accepts. Batch axes broadcast. Only
 * ebb_linop_to_dense, and solves with an operator that has no usable structure, form a matrix. */
#ifndef EBBTIDE_LINOP_H
#define EBBTIDE_LINOP_H

#include "ebbtide/ops.h"

EBB_BEGIN_DECLS

typedef struct ebb_linop ebb_linop;

EBB_API const ebb_linop *ebb_linop_dense(ebb_graph *g, ebb_val matrix);
EBB_API const ebb_linop *ebb_linop_diag(ebb_graph *g, ebb_val diagonal);

/* Symmetric, and constant along each diagonal. Sums, scalings and elementwise products of these are
 * too, as is one with a single number added to its diagonal. */
EBB_API const ebb_linop *ebb_linop_toeplitz(ebb_graph *g, ebb_val column);

EBB_API const ebb_linop *ebb_linop_triangular(ebb_graph *g, ebb_val matrix, bool upper);

/* root root'. With a lower triangular root, this is a matrix held as its Cholesky factor. */
EBB_API const ebb_linop *ebb_linop_root(ebb_graph *g, const ebb_linop *root);

/* `factor` has batch axes only. */
EBB_API const ebb_linop *ebb_linop_scaled(ebb_graph *g, const ebb_linop *a, ebb_val factor);
EBB_API const ebb_linop *ebb_linop_sum(ebb_graph *g, const ebb_linop *a, const ebb_linop *b);
EBB_API const ebb_linop *ebb_linop_product(ebb_graph *g, const ebb_linop *a, const ebb_linop *b);
EBB_API const ebb_linop *ebb_linop_elementwise(ebb_graph *g, const ebb_linop *a,
                                               const ebb_linop *b);
EBB_API const ebb_linop *ebb_linop_kronecker(ebb_graph *g, const ebb_linop *a, const ebb_linop *b);

/* The t members of the last batch axis of `blocks`, along the diagonal. Row i of member j, of n,
 * becomes row j n + i; or, if `interleaved`, row i t + j. */
EBB_API const ebb_linop *ebb_linop_block_diagonal(ebb_graph *g, const ebb_linop *blocks,
                                                  bool interleaved);

/* Writes k(x1[..., i, :], x2[..., j, :]) into `g`: for every i and j, as (..., n, m), or if
 * `paired` only for i = j, as (..., n). It is called with any subsets of the points. */
typedef ebb_val ebb_covariance_fn(ebb_graph *g, ebb_val x1, ebb_val x2, bool paired, void *payload);

/* `payload` must last as long as the operator. */
EBB_API const ebb_linop *ebb_linop_kernel(ebb_graph *g, ebb_covariance_fn *covariance,
                                          void *payload, ebb_val x1, ebb_val x2);

/* `diagonal` broadcasts against (..., n), so a scalar adds jitter. */
EBB_API const ebb_linop *ebb_linop_add_diagonal(ebb_graph *g, const ebb_linop *a, ebb_val diagonal);

/* Adds the square `block` all along the diagonal. Added to A x B, a block of B's size or of size 1
 * keeps solves as cheap as those with A. */
EBB_API const ebb_linop *ebb_linop_add_repeated(ebb_graph *g, const ebb_linop *a,
                                                const ebb_linop *block);

/* Row i holds weights[i, j] in the column first[i] + offsets[j], which must exist. For such a W,
 * solves with W (K W') plus a diagonal take time and memory linear in the rows. */
EBB_API const ebb_linop *ebb_linop_interpolation(ebb_graph *g, ebb_val first, ebb_val offsets,
                                                 ebb_val weights, int64_t columns);

EBB_API const ebb_linop *ebb_linop_transpose(ebb_graph *g, const ebb_linop *a);

/* Rows or columns of an operator. */
typedef struct ebb_selection {
    ebb_val first; /* An integer scalar; or a vector of all the indices. Both are clamped. */
    int64_t count, step;
} ebb_selection;

EBB_API ebb_selection ebb_select_range(ebb_graph *g, int64_t first, int64_t count, int64_t step);
EBB_API ebb_selection ebb_select_indices(ebb_graph *g, ebb_val indices);
EBB_API const ebb_linop *ebb_linop_slice(ebb_graph *g, const ebb_linop *a, ebb_selection rows,
                                         ebb_selection columns);

/* The type of the dense form, (..., rows, columns); a scalar for NULL. */
EBB_API ebb_type ebb_linop_type(const ebb_linop *a);
EBB_API ebb_val ebb_linop_to_dense(ebb_graph *g, const ebb_linop *a);
EBB_API ebb_val ebb_linop_diagonal(ebb_graph *g, const ebb_linop *a);

/* a b, where b is (..., columns, k), or a vector if it has one axis. Rows of a large kernel are
 * made a block at a time, and made again for derivatives. */
EBB_API ebb_val ebb_linop_matmul(ebb_graph *g, const ebb_linop *a, ebb_val b);

/* What to do with a matrix that is not positive definite: add `first` to its diagonal, then ten
 * times as much, `tries` times in all. After that the program fails, naming the pivot. */
typedef struct ebb_jitter {
    double first; /* 0 stands for 1e-6 in f32, and 1e-8 in f64. */
    int tries;
    ebb_val added; /* Set by each call: the most that any call has added, or no value. */
} ebb_jitter;

/* These are exact, and need `a` to be symmetric positive definite, diagonal or triangular.
 * `jitter` may be NULL, for three tries. A matrix that must be formed and cannot fit in memory is
 * refused with EBB_ERR_NOMEM while tracing. */
EBB_API ebb_val ebb_linop_solve(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter);
EBB_API ebb_val ebb_linop_logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter);

/* The lower triangular L with L L' = a, keeping what structure it can. */
EBB_API const ebb_linop *ebb_linop_cholesky(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter);

/* Solves by conjugate gradients, with products alone, until each residual is at most `tolerance`
 * times its right-hand side; the program fails if `max_steps` are not enough. The preconditioner is
 * a pivoted Cholesky factor of this `rank`, which may be 0, plus a diagonal; a batch of
 * operators gets the diagonal alone. */
EBB_API ebb_val ebb_linop_solve_iteratively(ebb_graph *g, const ebb_linop *a, ebb_val b,
                                            double tolerance, int64_t max_steps, int64_t rank);

EBB_END_DECLS
#endif
