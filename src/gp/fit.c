/* Conditioning, in two halves: what depends on the data alone, and the prediction from that.
 *
 * A fit's weights and spread are usually K^-1 r and K^-1, for the covariance K and the residual r
 * of the data. Where the process is a few features times unknown weights, they are the mean and the
 * covariance of those weights. For a long series the weights are r itself, which each prediction
 * smooths along with its own points. */
#include <float.h>
#include <inttypes.h>

#include "gp/normal.h"
#include "linop/structure.h"

#define LEAST_RELATIVE_NOISE 1e-10 /* Stands for jitter, where an observation is exact. */

static const ebb_linop *without_diagonal(const ebb_linop *a) {
    return ebb_linop_ends_in_diagonal(a) ? a->a : a;
}

/* R, if the covariance is c R R' with or without a diagonal; otherwise NULL. */
static const ebb_linop *root_in(const ebb_linop *a) {
    a = without_diagonal(a);
    a = ebb_linop_unscaled(a);
    return a->kind == EBB_LINOP_ROOT ? a->a : NULL;
}

/* The process is R w for weights w of variance c, and some independent noise. Given y, w has the
 * precision (I + c R' D^-1 R) / c, whose identity would round away in f32. */
static ebb_gp_fit fit_weights(ebb_graph *g, const ebb_linop *observed, ebb_val residual,
                              ebb_jitter *jitter) {
    const ebb_linop *process = observed->a;
    ebb_val c = process->kind == EBB_LINOP_SCALED ? process->x : ebb_float_as(g, EBB_F64, 1);
    ebb_val as_matrix = ebb_expand_dims(g, ebb_expand_dims(g, c, -1), -1);
    ebb_val least = ebb_convert(g, ebb_linop_diagonal(g, process), EBB_F64);
    least = ebb_shift(g, ebb_scale(g, least, LEAST_RELATIVE_NOISE), DBL_MIN);
    ebb_val noise = ebb_maximum(g, ebb_convert(g, observed->b->x, EBB_F64), least);
    ebb_val spread = ebb_sqrt(g, ebb_expand_dims(g, noise, -1));
    ebb_val seen = ebb_div(g, ebb_linop_to_dense(g, root_in(observed)), spread);
    ebb_val gram = ebb_mul(g, as_matrix, ebb_gram(g, seen));
    ebb_val lower = ebb_jittered_cholesky(g, ebb_add(g, gram, ebb_identity_like(g, gram)), jitter);
    ebb_val evidence = ebb_matmul_transposed(g, seen, ebb_div(g, residual, spread));
    const ebb_linop *factor = ebb_linop_triangular(g, lower, false);
    evidence = ebb_linop_solve(g, ebb_linop_root(g, factor), ebb_mul(g, as_matrix, evidence), NULL);
    const ebb_linop *root = ebb_linop_inverse(g, ebb_linop_transpose(g, factor));
    return (ebb_gp_fit){ebb_squeeze(g, evidence, -1),
                        ebb_linop_scaled(g, ebb_linop_root(g, root), c)};
}

static ebb_gp_fit fit_of_factor(ebb_graph *g, const ebb_linop *lower, ebb_val residual) {
    const ebb_linop *inverse = ebb_linop_inverse(g, ebb_linop_root(g, lower));
    return (ebb_gp_fit){ebb_squeeze(g, ebb_linop_matmul(g, inverse, residual), -1), inverse};
}

/* L, if the spread is (L L')^-1. */
static const ebb_linop *factor_in(ebb_gp_fit fit) {
    bool found = fit.spread->kind == EBB_LINOP_INVERSE && fit.spread->a->kind == EBB_LINOP_ROOT;
    return found ? fit.spread->a->a : NULL;
}

static bool has_few_features(const ebb_linop *a) {
    return ebb_linop_ends_in_diagonal(a) && root_in(a) &&
           ebb_linop_columns(root_in(a)) < ebb_linop_rows(a);
}

bool ebb_gp_needs_factor(const ebb_linop *a) {
    return !has_few_features(a) && !ebb_linop_is_interpolated(a) && !ebb_linop_is_markov(a) &&
           !ebb_linop_is_noisy_kronecker(a) && !ebb_linop_is_long_toeplitz(a);
}

ebb_gp_fit ebb_gp_fit_data(ebb_graph *g, ebb_gp_normal observed, ebb_val y, ebb_jitter *jitter) {
    if (!ebb_gp_is_sound(g, observed))
        return (ebb_gp_fit){ebb_poison(), NULL};
    const ebb_linop *a = observed.covariance;
    ebb_val residual = ebb_gp_residual(g, y, observed.mean), weights;
    if (ebb_gp_needs_factor(a))
        return fit_of_factor(g, ebb_linop_cholesky(g, a, jitter), residual);
    if (has_few_features(a))
        return fit_weights(g, a, residual, jitter);
    if (ebb_linop_is_interpolated(a)) {
        const ebb_linop *covariance;
        weights = ebb_squeeze(g, ebb_interpolated_posterior(g, a, residual, &covariance), -1);
        return (ebb_gp_fit){weights, covariance};
    }
    weights = ebb_linop_is_markov(a) ? residual : ebb_linop_solve(g, a, residual, jitter);
    a = ebb_linop_is_toeplitz(a) ? ebb_toeplitz_factored(g, a, jitter) : a;
    return (ebb_gp_fit){ebb_squeeze(g, weights, -1), ebb_linop_inverse(g, a)};
}

ebb_gp_fit ebb_gp_fit_to_keep(ebb_graph *g, ebb_gp_normal observed, ebb_val y, ebb_jitter *jitter) {
    ebb_gp_fit fit = ebb_gp_fit_data(g, observed, y, jitter);
    if (!ebb_graph_failed(g) && ebb_linop_is_noisy_kronecker(observed.covariance)) {
        const ebb_linop *root = ebb_kronecker_inverse_root(g, observed.covariance, jitter);
        fit.spread = root ? ebb_linop_root(g, root) : fit.spread;
    }
    return fit;
}

ebb_val ebb_gp_fit_factor(ebb_graph *g, ebb_gp_fit fit) {
    if (!ebb_linop_usable(g, fit.spread))
        return ebb_poison();
    const ebb_linop *lower = factor_in(fit);
    return lower && lower->kind == EBB_LINOP_TRIANGULAR ? lower->x : EBB_NONE;
}

static ebb_val joined(ebb_graph *g, ebb_val a, ebb_val b, int axis) {
    ebb_broadcast_batches(g, &a, &b);
    return ebb_concatenate(g, (ebb_val[]){a, b}, 2, axis);
}

/* The new rows of L are B' = (L^-1 K12)', and the factor of K22 - B' B. */
ebb_val ebb_gp_extend_factor(ebb_graph *g, ebb_val lower, const ebb_linop *covariance,
                             ebb_jitter *jitter) {
    lower = ebb_as_squares(g, "extending a factor", ebb_to_float(g, lower));
    int64_t old = ebb_dim(g, lower, -1), added = ebb_linop_rows(covariance) - old;
    if (ebb_linop_is_square(g, "extending a factor", covariance) && added < 0)
        ebb_graph_fail(g, EBB_ERR_SHAPE,
                       "a factor of %" PRId64 " rows does not fit %" PRId64 " points", old,
                       old + added);
    if (added == 0 || ebb_graph_failed(g))
        return lower;
    ebb_selection first = ebb_select_range(g, 0, old, 1), last = ebb_select_range(g, old, added, 1);
    ebb_val cross = ebb_linop_to_dense(g, ebb_linop_slice(g, covariance, first, last));
    cross = ebb_solve_triangular(g, lower, cross, EBB_LOWER);
    ebb_val corner = ebb_linop_to_dense(g, ebb_linop_take_square(g, covariance, last));
    corner = ebb_jittered_cholesky(g, ebb_sub(g, corner, ebb_gram(g, cross)), jitter);
    ebb_val above = joined(g, lower, ebb_zeros(g, ebb_type_of(g, cross)), -1);
    return joined(g, above, joined(g, ebb_matrix_transpose(g, cross), corner, -1), -2);
}

static ebb_val moved_mean(ebb_graph *g, ebb_val mean, const ebb_linop *by, ebb_val weights) {
    ebb_val shift = ebb_squeeze(g, ebb_linop_matmul(g, by, ebb_expand_dims(g, weights, -1)), -1);
    return ebb_add(g, mean, ebb_convert(g, shift, ebb_linop_type(by).dtype));
}

static ebb_gp_normal predict_from_weights(ebb_graph *g, ebb_gp_fit fit, ebb_gp_normal rest) {
    const ebb_linop *features = root_in(rest.covariance), *left;
    if (features && fit.spread->kind == EBB_LINOP_SCALED) {
        ebb_val root = ebb_linop_to_dense(g, ebb_linop_product(g, features, root_in(fit.spread)));
        ebb_dtype dtype = features->type.dtype;
        left = ebb_linop_root(g, ebb_linop_dense(g, ebb_convert(g, root, dtype)));
        left = ebb_linop_scaled(g, left, ebb_convert(g, fit.spread->x, dtype));
    } else if ((features = ebb_linop_interpolation_in(g, without_diagonal(rest.covariance)))) {
        left = ebb_linop_sandwich(g, features, fit.spread);
    } else {
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "the prior has lost the structure that it was fitted with");
        return rest;
    }
    if (ebb_linop_ends_in_diagonal(rest.covariance))
        left = ebb_linop_sum(g, left, rest.covariance->b);
    return (ebb_gp_normal){moved_mean(g, rest.mean, features, fit.weights), left};
}

/* C spread C', as a root where the spread has one, so that its diagonal takes half the work. */
static const ebb_linop *explained_by(ebb_graph *g, ebb_gp_fit fit, const ebb_linop *cross) {
    const ebb_linop *root = fit.spread->kind == EBB_LINOP_ROOT ? fit.spread->a : NULL;
    if (factor_in(fit))
        root = ebb_linop_inverse(g, ebb_linop_transpose(g, factor_in(fit)));
    return root ? ebb_linop_root(g, ebb_linop_product(g, cross, root))
                : ebb_linop_sandwich(g, cross, fit.spread);
}

ebb_gp_normal ebb_gp_predict(ebb_graph *g, ebb_gp_fit fit, ebb_gp_normal joint, int64_t seen) {
    int64_t others = ebb_linop_rows(joint.covariance) - seen;
    if (ebb_gp_is_sound(g, joint) && (others < 0 || seen < 0))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "%" PRId64 " observations do not fit %" PRId64 " points",
                       seen, seen + others);
    ebb_selection first = ebb_select_range(g, 0, seen, 1);
    ebb_selection last = ebb_select_range(g, seen, others, 1);
    ebb_gp_normal rest = ebb_gp_marginal(g, joint, last);
    if (!ebb_linop_usable(g, fit.spread))
        return rest;
    if (ebb_linop_rows(fit.spread) != seen)
        return predict_from_weights(g, fit, rest);
    const ebb_linop *cross = ebb_linop_slice(g, joint.covariance, last, first);
    const ebb_linop *lost = explained_by(g, fit, cross);
    lost = ebb_linop_scaled(g, lost, ebb_float(g, -1));
    const ebb_linop *left = ebb_linop_sum(g, rest.covariance, lost), *series = fit.spread->a;
    if (fit.spread->kind == EBB_LINOP_INVERSE && ebb_linop_is_markov(series)) {
        if (ebb_linop_is_markov_process(joint.covariance)) {
            ebb_val variance;
            ebb_val shift =
                ebb_markov_predict(g, joint.covariance, series->b->x, fit.weights, &variance);
            return (ebb_gp_normal){ebb_add(g, rest.mean, shift),
                                   ebb_linop_with_diagonal(g, left, variance)};
        }
        ebb_val residual = ebb_expand_dims(g, fit.weights, -1);
        fit.weights = ebb_squeeze(g, ebb_linop_matmul(g, fit.spread, residual), -1);
    }
    return (ebb_gp_normal){moved_mean(g, rest.mean, cross, fit.weights), left};
}

ebb_gp_normal ebb_gp_condition(ebb_graph *g, ebb_gp_normal joint, const ebb_linop *noise, ebb_val y,
                               ebb_jitter *jitter) {
    int64_t seen = ebb_linop_rows(noise), all = ebb_linop_rows(joint.covariance);
    if (ebb_gp_is_sound(g, joint) && seen > all)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "%" PRId64 " observations do not fit %" PRId64 " points",
                       seen, all);
    ebb_gp_normal observed = ebb_gp_marginal(g, joint, ebb_select_range(g, 0, seen, 1));
    observed.covariance = ebb_linop_sum(g, observed.covariance, noise);
    return ebb_gp_predict(g, ebb_gp_fit_data(g, observed, y, jitter), joint, seen);
}
