/* Structures that can be solved with far faster than a dense matrix. Each is a process plus noise.
 * Right-hand sides are (..., n, k), and a column is (..., n, 1). */
#ifndef EBB_LINOP_STRUCTURE_H
#define EBB_LINOP_STRUCTURE_H

#include "linop/linop.h"

/* column' a^-1 column + log det a, by whatever structure `a` has. */
ebb_val ebb_linop_misfit_and_volume(ebb_graph *g, const ebb_linop *a, ebb_val column,
                                    ebb_jitter *jitter);

/* outside inside outside' */
static inline const ebb_linop *ebb_linop_sandwich(ebb_graph *g, const ebb_linop *outside,
                                                  const ebb_linop *inside) {
    const ebb_linop *right = ebb_linop_product(g, inside, ebb_linop_transpose(g, outside));
    return ebb_linop_product(g, outside, right);
}

/* Whether `a` is a sum of scaled Matérn kernels on one line; and whether it is a long one of those
 * plus a diagonal. */
bool ebb_linop_is_markov_process(const ebb_linop *a);
bool ebb_linop_is_markov(const ebb_linop *a);
ebb_val ebb_markov_misfit_and_volume(ebb_graph *g, const ebb_linop *a, ebb_val column);
ebb_val ebb_markov_solve(ebb_graph *g, const ebb_linop *a, ebb_val b);

/* The mean and variance of such a process at its last points, given `residual` at the others. */
ebb_val ebb_markov_predict(ebb_graph *g, const ebb_linop *joint, ebb_val noise, ebb_val residual,
                           ebb_val *variance);

/* Whether `a` is A x B, perhaps scaled; and whether it is A x B + I x N. */
bool ebb_linop_is_kronecker(const ebb_linop *a);
bool ebb_linop_is_noisy_kronecker(const ebb_linop *a);
ebb_val ebb_kronecker_solve(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter);
ebb_val ebb_kronecker_misfit(ebb_graph *g, const ebb_linop *a, ebb_val column, ebb_jitter *jitter);
ebb_val ebb_kronecker_logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter);

/* R with R R' = a^-1, whose derivatives mean nothing; or NULL if it would not be small. */
const ebb_linop *ebb_kronecker_inverse_root(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter);

/* Whether `a` is a Toeplitz matrix large enough to treat as one. Once it is `factored`, each
 * right-hand side takes n log n steps. */
bool ebb_linop_is_toeplitz(const ebb_linop *a);
const ebb_linop *ebb_toeplitz_factored(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter);
ebb_val ebb_toeplitz_matmul(ebb_graph *g, const ebb_linop *a, ebb_val b);
ebb_val ebb_toeplitz_solve(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter);
ebb_val ebb_toeplitz_logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter);

/* Up to some size, a dense factor is the quicker way to many variances. */
static inline bool ebb_linop_is_long_toeplitz(const ebb_linop *a) {
    return a->kind == EBB_LINOP_TOEPLITZ && ebb_linop_rows(a) > 4096;
}

/* W, if `a` is W K W' for an interpolation W, or a sum of scalings of those; and whether it is that
 * plus a diagonal, with fewer points on the grids than off them. */
const ebb_linop *ebb_linop_interpolation_in(ebb_graph *g, const ebb_linop *a);
bool ebb_linop_is_interpolated(const ebb_linop *a);
ebb_val ebb_interpolation_matmul(ebb_graph *g, const ebb_linop *w, ebb_val b);
ebb_val ebb_interpolated_solve(ebb_graph *g, const ebb_linop *a, ebb_val b);
ebb_val ebb_interpolated_logdet(ebb_graph *g, const ebb_linop *a);

/* The mean, as a column, and the covariance of the values on the grid, given `column`. */
ebb_val ebb_interpolated_posterior(ebb_graph *g, const ebb_linop *a, ebb_val column,
                                   const ebb_linop **covariance);

#endif
