/* Gaussian processes, as graph. Points are (..., n, d), values at them (..., n), and covariances
 * are linear operators. Batch axes broadcast. Every `jitter` may be NULL, as in linop.h. */
#ifndef EBBTIDE_GP_H
#define EBBTIDE_GP_H

#include "ebbtide/linop.h"

EBB_BEGIN_DECLS

/* With r the distance between points divided by the length scales, and p the `shape` parameter. */
typedef enum ebb_gp_family {
    EBB_GP_RBF,                /* exp(-r^2 / 2) */
    EBB_GP_MATERN_1_2,         /* exp(-r) */
    EBB_GP_MATERN_3_2,         /* (1 + s) exp(-s), s = sqrt(3) r */
    EBB_GP_MATERN_5_2,         /* (1 + s + s^2 / 3) exp(-s), s = sqrt(5) r */
    EBB_GP_RATIONAL_QUADRATIC, /* (1 + r^2 / 2p)^-p, p of shape (..., 1, 1) */
    EBB_GP_PERIODIC,           /* exp(-2 sum of sin^2(pi (x - y) / p) / lengthscale) */
    EBB_GP_LINEAR,             /* sum of p x y; it has no length scale */
    EBB_GP_COSINE              /* cos(pi r) */
} ebb_gp_family;

/* Parameters broadcast against the points: scalars, or (..., 1, 1) or (..., 1, d). */
typedef struct ebb_gp_kernel {
    ebb_gp_family family;
    ebb_val lengthscale, shape; /* No value stands for 1. */
} ebb_gp_kernel;

/* An ebb_covariance_fn whose payload is an ebb_gp_kernel. */
EBB_API ebb_val ebb_gp_covariance(ebb_graph *g, ebb_val x1, ebb_val x2, bool paired, void *kernel);

/* The operator for a copy of `kernel`. On one dimension, sums and scalings of Matérn operators of
 * the same points, plus a diagonal, are solved with in linear time. */
EBB_API const ebb_linop *ebb_gp_operator(ebb_graph *g, ebb_gp_kernel kernel, ebb_val x1,
                                         ebb_val x2);

/* The W that interpolates values at x, (n, d), from a grid with `sizes` points `step` apart from
 * `origin`. Its last dimension varies fastest. The points must lie within it. */
EBB_API const ebb_linop *ebb_gp_interpolation(ebb_graph *g, ebb_val x, ebb_val origin, ebb_val step,
                                              const int64_t *sizes);

/* Between points, shaped as a covariance is. The derivative of a distance of 0 is 0. */
EBB_API ebb_val ebb_gp_squared_distance(ebb_graph *g, ebb_val x1, ebb_val x2, bool paired);
EBB_API ebb_val ebb_gp_distance(ebb_graph *g, ebb_val x1, ebb_val x2, bool paired);

typedef struct ebb_gp_normal {
    ebb_val mean;
    const ebb_linop *covariance;
} ebb_gp_normal;

/* With the noise in the covariance, this is the marginal likelihood of an exact process. */
EBB_API ebb_val ebb_gp_log_density(ebb_graph *g, ebb_gp_normal normal, ebb_val y,
                                   ebb_jitter *jitter);

/* The covariance's diagonal, kept from rounding below 0. */
EBB_API ebb_val ebb_gp_variance(ebb_graph *g, ebb_gp_normal normal);

/* The other points of `joint`, given that y, (..., n), was seen at its first n under `noise`. */
EBB_API ebb_gp_normal ebb_gp_condition(ebb_graph *g, ebb_gp_normal joint, const ebb_linop *noise,
                                       ebb_val y, ebb_jitter *jitter);

/* The two halves of conditioning. A fit is all that depends on the data alone; what its parts hold
 * depends on the covariance's structure. `observed` is the prior at the data, with the noise. */
typedef struct ebb_gp_fit {
    ebb_val weights;
    const ebb_linop *spread;
} ebb_gp_fit;

EBB_API ebb_gp_fit ebb_gp_fit_data(ebb_graph *g, ebb_gp_normal observed, ebb_val y,
                                   ebb_jitter *jitter);

/* The other points of `joint`, a prior whose first `seen` points are those of the fit. */
EBB_API ebb_gp_normal ebb_gp_predict(ebb_graph *g, ebb_gp_fit fit, ebb_gp_normal joint,
                                     int64_t seen);

/* The dense Cholesky factor in a fit; no value if its structure needed none. A fit to the
 * covariance ebb_linop_root(ebb_linop_triangular(that)) factorises nothing. */
EBB_API ebb_val ebb_gp_fit_factor(ebb_graph *g, ebb_gp_fit fit);

/* The factor of `covariance`, from that of its first rows and columns. For k more points it takes
 * about k n^2 operations. */
EBB_API ebb_val ebb_gp_extend_factor(ebb_graph *g, ebb_val lower, const ebb_linop *covariance,
                                     ebb_jitter *jitter);

/* The prior at the points x, (n, d); if they are `observed`, with their noise. At some of the
 * points it must be the marginal of that at all of them. */
typedef ebb_gp_normal ebb_gp_prior_fn(ebb_graph *g, ebb_val x, bool observed, void *payload);

/* An exact process that owns its programs and its dense factor. The prior is traced at every call,
 * so the factor is used again only if all that it came from is the same. It is extended if the
 * earlier points come first. It is counted, and gives way to the memory limit between calls. */
typedef struct ebb_gp_model ebb_gp_model;

/* Borrows: payload, for the life of *out. */
EBB_API EBB_MUST_USE ebb_status ebb_gp_model_new(ebb_context *ctx, ebb_gp_prior_fn *prior,
                                                 void *payload, ebb_gp_model **out);

/* The process at `points`, (m, d), given that y, (n), was seen at x, (n, d).
 * Borrows: x, y and points, for this call only.
 * Gives:   *mean and *variance, one reference each; both NULL on failure.
 * Fails:   as ebb_run, or with the first error of the prior's trace.
 * Threads: one at a time for each model. */
EBB_API EBB_MUST_USE ebb_status ebb_gp_model_predict(ebb_gp_model *model, ebb_array *x,
                                                     ebb_array *y, ebb_array *points,
                                                     ebb_array **mean, ebb_array **variance);
EBB_API size_t ebb_gp_model_factorisations(const ebb_gp_model *model); /* From the start, so far. */
EBB_API void ebb_gp_model_free(ebb_gp_model *model);                   /* Accepts NULL. */

/* KL(q || p); or from q to the standard normal, if p has no covariance. If q has none, it is a
 * point, and this is its negative log density. */
EBB_API ebb_val ebb_gp_kl(ebb_graph *g, ebb_gp_normal q, ebb_gp_normal p, ebb_jitter *jitter);

/* The normal with natural parameters vector = S^-1 m and matrix = -S^-1 / 2. Gradients that reach
 * them through it are natural gradients: those in m and in S + m m'. */
EBB_API ebb_gp_normal ebb_gp_from_natural(ebb_graph *g, ebb_val vector, ebb_val matrix,
                                          ebb_jitter *jitter);

/* A sparse variational process. `joint` is the prior at the m inducing points and then at the data.
 * The inducing values are their prior mean plus L v, where L L' is their prior covariance plus
 * `nugget` times I, and v follows `whitened`; v is exact if that has no covariance. The nugget is
 * added to the data's variances too. */
typedef struct ebb_gp_sparse {
    ebb_gp_normal joint, whitened;
    double nugget;
} ebb_gp_sparse;

/* The process at the data. With many rows, its mean and variances take one block at a time. */
EBB_API ebb_gp_normal ebb_gp_sparse_predict(ebb_graph *g, ebb_gp_sparse sparse, ebb_jitter *jitter);

/* A fit to the inducing values, for ebb_gp_predict with `seen` as m. Here `joint` need hold only
 * the inducing points. The prediction lacks the nugget on its variances. */
EBB_API ebb_gp_fit ebb_gp_sparse_fit(ebb_graph *g, ebb_gp_sparse sparse, ebb_jitter *jitter);

/* Writes the sum of a term over one block of rows, given the process's means and variances there,
 * (..., rows), and the same block of each of the data. */
typedef ebb_val ebb_gp_term_fn(ebb_graph *g, ebb_val mean, ebb_val variance, const ebb_val *data,
                               void *payload);

/* The sum of `term` over all rows. Rows are the last axis of each of `data`. Value and gradient
 * take memory for one block of rows at a time. */
EBB_API ebb_val ebb_gp_sparse_sum(ebb_graph *g, ebb_gp_sparse sparse, ebb_gp_term_fn *term,
                                  void *payload, const ebb_val *data, size_t ndata,
                                  ebb_jitter *jitter);

/* That sum for ebb_gp_expected_gaussian, with less work. `noise` broadcasts against y. The evidence
 * lower bound is this less the KL from `whitened` to the standard normal. */
EBB_API ebb_val ebb_gp_sparse_gaussian_sum(ebb_graph *g, ebb_gp_sparse sparse, ebb_val y,
                                           ebb_val noise, ebb_jitter *jitter);

/* Elementwise E log p(y | f) for f ~ N(mean, variance): where y ~ N(f, noise), and where y is
 * positive with probability Phi(f). */
EBB_API ebb_val ebb_gp_expected_gaussian(ebb_graph *g, ebb_val y, ebb_val mean, ebb_val variance,
                                         ebb_val noise);
EBB_API ebb_val ebb_gp_expected_probit(ebb_graph *g, ebb_val y, ebb_val mean, ebb_val variance);

/* Gauss-Hermite points for N(mean, variance), along a new first axis of `count`, at most 100.
 * E h(f) is the sum along it of *weights, which broadcast, times h at the points. */
EBB_API ebb_val ebb_gp_quadrature(ebb_graph *g, ebb_val mean, ebb_val variance, int count,
                                  ebb_val *weights);

EBB_END_DECLS
#endif
