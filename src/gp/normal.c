/* Multivariate normals on linear operators: densities, conditioning and divergences. */
#include "gp/normal.h"

#include <float.h>
#include <inttypes.h>

bool ebb_gp_is_sound(ebb_graph *g, ebb_gp_normal normal) {
    ebb_type mean = ebb_type_of(g, normal.mean);
    if (ebb_linop_is_square(g, "a normal distribution", normal.covariance) &&
        (mean.rank == 0 || mean.shape[mean.rank - 1] != ebb_linop_rows(normal.covariance)))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "a mean of shape %s does not fit a covariance of shape %s",
                       ebb_shape_text(mean).text, ebb_shape_text(normal.covariance->type).text);
    return !ebb_graph_failed(g);
}

ebb_gp_normal ebb_gp_marginal(ebb_graph *g, ebb_gp_normal normal, ebb_selection points) {
    ebb_val mean = ebb_take_selection(g, normal.mean, points, -1);
    return (ebb_gp_normal){mean, ebb_linop_take_square(g, normal.covariance, points)};
}

/* y less the mean, as a column. */
static ebb_val residual_of(ebb_graph *g, ebb_val y, ebb_val mean) {
    ebb_type type = ebb_type_of(g, y);
    if (type.rank == 0 || ebb_dim(g, y, -1) != ebb_dim(g, mean, -1))
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "targets of shape %s do not fit %" PRId64 " points",
                              ebb_shape_text(type).text, ebb_dim(g, mean, -1));
    return ebb_expand_dims(g, ebb_sub(g, y, mean), -1);
}

/* r' a^-1 r + log det a */
static ebb_val misfit_and_volume(ebb_graph *g, const ebb_linop *a, ebb_val r, ebb_jitter *jitter) {
    ebb_val misfit = ebb_sum_last(g, ebb_mul(g, r, ebb_linop_solve(g, a, r, jitter)), 2);
    return ebb_add(g, misfit, ebb_linop_logdet(g, a, jitter));
}

ebb_val ebb_gp_log_density(ebb_graph *g, ebb_gp_normal normal, ebb_val y, ebb_jitter *jitter) {
    if (!ebb_gp_is_sound(g, normal))
        return ebb_poison();
    double n = (double)ebb_linop_rows(normal.covariance);
    ebb_val both = misfit_and_volume(g, normal.covariance, residual_of(g, y, normal.mean), jitter);
    return ebb_scale(g, ebb_shift(g, both, n * EBB_GP_LOG_2PI), -0.5);
}

ebb_val ebb_gp_variance(ebb_graph *g, ebb_gp_normal normal) {
    if (!ebb_gp_is_sound(g, normal))
        return ebb_poison();
    ebb_val pair[] = {ebb_linop_diagonal(g, normal.covariance), normal.mean};
    ebb_val zero = ebb_number_like(g, pair[0], 0);
    pair[0] = ebb_where(g, ebb_lt(g, pair[0], zero), zero, pair[0]);
    ebb_broadcast_all(g, "variance", pair, 2);
    return pair[0];
}

#define LEAST_RELATIVE_NOISE 1e-10 /* Stands for jitter, where an observation is exact. */

static const ebb_linop *without_diagonal(const ebb_linop *a) {
    return a->kind == EBB_LINOP_SUM && a->b->kind == EBB_LINOP_DIAG ? a->a : a;
}

/* R, if the covariance is c R R' with or without a diagonal; otherwise NULL. */
static const ebb_linop *root_in(const ebb_linop *a) {
    a = without_diagonal(a);
    a = a->kind == EBB_LINOP_SCALED ? a->a : a;
    return a->kind == EBB_LINOP_ROOT ? a->a : NULL;
}

/* The process is R w for weights w of variance c, and some independent noise. Given y, w has the
 * precision (I + c R' D^-1 R) / c, whose identity would round away in f32. `observed` is
 * c R R' + D. */
static ebb_gp_normal condition_weights(ebb_graph *g, const ebb_linop *observed, ebb_val residual,
                                       ebb_gp_normal rest, ebb_jitter *jitter) {
    ebb_dtype dtype = observed->type.dtype;
    const ebb_linop *process = without_diagonal(observed);
    ebb_val c = process->kind == EBB_LINOP_SCALED ? process->x : ebb_float_as(g, dtype, 1);
    ebb_val as_matrix = ebb_expand_dims(g, ebb_expand_dims(g, c, -1), -1);
    ebb_val least = ebb_convert(g, ebb_linop_diagonal(g, process), EBB_F64);
    least = ebb_shift(g, ebb_scale(g, least, LEAST_RELATIVE_NOISE), DBL_MIN);
    ebb_val noise = ebb_maximum(g, ebb_convert(g, observed->b->x, EBB_F64), least);
    ebb_val spread = ebb_sqrt(g, ebb_expand_dims(g, noise, -1));
    ebb_val seen = ebb_div(g, ebb_linop_to_dense(g, root_in(observed)), spread);
    ebb_val gram = ebb_mul(g, as_matrix, ebb_gram(g, seen));
    ebb_val lower = ebb_jittered_cholesky(g, ebb_add(g, gram, ebb_identity_like(g, gram)), jitter);
    ebb_val evidence = ebb_matmul_transposed(g, seen, ebb_div(g, residual, spread));
    evidence = ebb_mul(g, as_matrix, ebb_solve_triangular(g, lower, evidence, EBB_LOWER));
    ebb_val others = ebb_matrix_transpose(g, ebb_linop_to_dense(g, root_in(rest.covariance)));
    others = ebb_matrix_transpose(g, ebb_solve_triangular(g, lower, others, EBB_LOWER));
    ebb_val shift = ebb_convert(g, ebb_squeeze(g, ebb_matmul(g, others, evidence), -1), dtype);
    const ebb_linop *left = ebb_linop_root(g, ebb_linop_dense(g, ebb_convert(g, others, dtype)));
    if (process->kind == EBB_LINOP_SCALED)
        left = ebb_linop_scaled(g, left, c);
    if (rest.covariance->kind == EBB_LINOP_SUM)
        left = ebb_linop_sum(g, left, rest.covariance->b);
    return (ebb_gp_normal){ebb_add(g, rest.mean, shift), left};
}

/* With L L' the covariance of y and C that of the rest with y, the mean moves by C L^-T L^-1 r, and
 * the covariance loses (C L^-T)(C L^-T)'. */
ebb_gp_normal ebb_gp_condition(ebb_graph *g, ebb_gp_normal joint, const ebb_linop *noise, ebb_val y,
                               ebb_jitter *jitter) {
    int64_t seen = ebb_linop_rows(noise), others = ebb_linop_rows(joint.covariance) - seen;
    if (ebb_gp_is_sound(g, joint) && others < 0)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "%" PRId64 " observations do not fit %" PRId64 " points",
                       seen, seen + others);
    ebb_selection first = ebb_select_range(g, 0, seen, 1);
    ebb_selection last = ebb_select_range(g, seen, others, 1);
    ebb_gp_normal data = ebb_gp_marginal(g, joint, first), rest = ebb_gp_marginal(g, joint, last);
    const ebb_linop *observed = ebb_linop_sum(g, data.covariance, noise);
    if (!ebb_graph_failed(g) && noise->kind == EBB_LINOP_DIAG && root_in(joint.covariance) &&
        root_in(observed) && root_in(rest.covariance) &&
        ebb_linop_columns(root_in(observed)) < seen)
        return condition_weights(g, observed, residual_of(g, y, data.mean), rest, jitter);
    const ebb_linop *lower = ebb_linop_cholesky(g, observed, jitter);
    const ebb_linop *cross = ebb_linop_slice(g, joint.covariance, last, first);
    const ebb_linop *whitening = ebb_linop_inverse(g, ebb_linop_transpose(g, lower));
    const ebb_linop *explained = ebb_linop_product(g, cross, whitening);

    ebb_val whitened = ebb_linop_solve(g, lower, residual_of(g, y, data.mean), jitter);
    ebb_val shift = ebb_squeeze(g, ebb_linop_matmul(g, explained, whitened), -1);
    const ebb_linop *lost = ebb_linop_root(g, explained);
    lost = ebb_linop_scaled(g, lost, ebb_float(g, -1));
    ebb_val mean = ebb_add(g, rest.mean, shift);
    return (ebb_gp_normal){mean, ebb_linop_sum(g, rest.covariance, lost)};
}

ebb_val ebb_gp_kl(ebb_graph *g, ebb_gp_normal q, ebb_gp_normal p, ebb_jitter *jitter) {
    if (!p.covariance) {
        ebb_type type = ebb_type_of(g, ebb_to_float(g, q.mean));
        int64_t n = ebb_dim(g, q.mean, -1);
        type = ebb_type_make(type.dtype, 1, &n);
        p.mean = ebb_zeros(g, type);
        p.covariance = ebb_linop_diag(g, ebb_full(g, type, 1));
    }
    if (!q.covariance)
        return ebb_neg(g, ebb_gp_log_density(g, p, q.mean, jitter));
    if (!ebb_gp_is_sound(g, q) || !ebb_gp_is_sound(g, p))
        return ebb_poison();
    ebb_val sum = misfit_and_volume(g, p.covariance, residual_of(g, q.mean, p.mean), jitter),
            ratios;
    if (p.covariance->kind == EBB_LINOP_DIAG) {
        ratios = ebb_div(g, ebb_linop_diagonal(g, q.covariance), p.covariance->x);
    } else {
        ebb_val spread = ebb_linop_to_dense(g, q.covariance);
        ratios = ebb_diagonal(g, ebb_linop_solve(g, p.covariance, spread, jitter), 0);
    }
    sum = ebb_add(g, sum, ebb_sum_last(g, ebb_shift(g, ratios, -1), 1));
    return ebb_scale(g, ebb_sub(g, sum, ebb_linop_logdet(g, q.covariance, jitter)), 0.5);
}

/* Zero, with the derivative of x. */
static ebb_val variation(ebb_graph *g, ebb_val x) {
    return ebb_sub(g, x, ebb_stop_gradient(g, x));
}

/* The moments are worked out with no derivative, and then given those of the expectation parameters
 * m and S + m m', as if these were the arguments. Precisions span many orders of magnitude, so it
 * is all done in f64. */
ebb_gp_normal ebb_gp_from_natural(ebb_graph *g, ebb_val vector, ebb_val matrix,
                                  ebb_jitter *jitter) {
    matrix = ebb_as_squares(g, "a natural parameter", matrix);
    ebb_dtype dtype = ebb_dtype_of(g, matrix);
    ebb_gp_is_sound(g, (ebb_gp_normal){vector, ebb_linop_dense(g, matrix)});
    vector = ebb_expand_dims(g, ebb_convert(g, vector, EBB_F64), -1);
    matrix = ebb_symmetrise(g, ebb_convert(g, matrix, EBB_F64));

    ebb_val precision = ebb_scale(g, ebb_stop_gradient(g, matrix), -2);
    ebb_val spread = ebb_inverse_from_cholesky(g, ebb_jittered_cholesky(g, precision, jitter));
    ebb_val mean = ebb_matmul(g, spread, ebb_stop_gradient(g, vector));
    ebb_val moved = variation(g, vector);
    ebb_val outer = ebb_mul(g, moved, ebb_matrix_transpose(g, mean));
    spread = ebb_add(g, spread, variation(g, matrix));
    spread = ebb_sub(g, spread, ebb_add(g, outer, ebb_matrix_transpose(g, outer)));

    ebb_val lower = ebb_convert(g, ebb_jittered_cholesky(g, spread, jitter), dtype);
    mean = ebb_convert(g, ebb_squeeze(g, ebb_add(g, mean, moved), -1), dtype);
    return (ebb_gp_normal){mean, ebb_linop_root(g, ebb_linop_triangular(g, lower, false))};
}
