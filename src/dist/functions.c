/* The functions that formulas may call. Vectors lie along the last axis and matrices along the last
 * two; any axes before those are a batch. */
#include <math.h>
#include <string.h>

#include "dist/formula.h"
#include "ebbtide/arrange.h"
#include "ebbtide/index.h"
#include "ebbtide/linalg.h"
#include "ebbtide/numeric.h"
#include "ebbtide/special.h"
#include "ebbtide/statistics.h"
#include "rewrite/levels.h"
#include "rewrite/logarithms.h"
#include "rewrite/producers.h"
#include "special/composed.h"
#include "special/large.h"

static const int LAST = -1;

/* x / y, by way of the reciprocal when many elements share a divisor. */
static ebb_val over(ebb_graph *g, ebb_val x, ebb_val y) {
    if (ebb_size(g, y) >= ebb_size(g, x))
        return ebb_div(g, x, y);
    return ebb_mul(g, x, ebb_div(g, ebb_float(g, 1), y));
}

/* log(1 + x^2), also where the square overflows. */
static ebb_val log1p_square(ebb_graph *g, ebb_val x) {
    ebb_val size = ebb_abs(g, x);
    ebb_val huge = ebb_gt(g, size, ebb_float(g, 0x1p60));
    ebb_val log_sum = ebb_log1p(g, ebb_where(g, huge, size, ebb_square(g, x)));
    return ebb_where(g, huge, ebb_scale(g, log_sum, 2), log_sum);
}

static ebb_val where(ebb_scope *s, const ebb_val *a) {
    return ebb_where(s->g, a[0], a[1], a[2]);
}

static ebb_val clip(ebb_scope *s, const ebb_val *a) {
    return ebb_clip(s->g, a[0], a[1], a[2]);
}

static ebb_val log_gamma_tail(ebb_scope *s, const ebb_val *a) {
    return ebb_log_gamma_tail(s->g, a[0], a[1], a[2]);
}

static ebb_val log_beta_tail(ebb_scope *s, const ebb_val *a) {
    return ebb_log_beta_tail(s->g, a[0], a[1], a[2]);
}

/* The mean over the batch of the numbers in x that are positive, or NaN if there are none. */
static ebb_val typical(ebb_scope *s, const ebb_val *a) {
    ebb_graph *g = s->g;
    int axes[EBB_MAX_RANK], count = 0;
    for (; count < ebb_rank(g, a[0]) - s->event_rank; count++)
        axes[count] = count;
    ebb_val counts = ebb_isfinite(g, a[0]);
    counts = ebb_and(g, counts, ebb_gt(g, a[0], ebb_float(g, 0)));
    return ebb_weighted_mean(g, a[0], ebb_convert(g, counts, s->dtype), axes, (size_t)count);
}

static ebb_val clamp(ebb_scope *s, const ebb_val *a) {
    if (!s->is_for_inference)
        return a[0];
    ebb_val low = ebb_formula(s, "tiny");
    return ebb_clip(s->g, a[0], low, ebb_formula(s, "1 - eps"));
}

static ebb_val wide(ebb_graph *g, ebb_val x) {
    return ebb_convert(g, x, EBB_F64);
}

/* Vectors */

static ebb_val sum(ebb_graph *g, ebb_val x) {
    return ebb_reduce(g, x, EBB_COMBINE_ADD, &LAST, 1);
}

static ebb_val all(ebb_graph *g, ebb_val x) {
    return ebb_reduce(g, x, EBB_COMBINE_MIN, &LAST, 1);
}

static ebb_val logsumexp(ebb_graph *g, ebb_val x) {
    ebb_val table = ebb_table_behind(g, x, 1);
    return ebb_is_none(table) ? ebb_logsumexp(g, x, &LAST, 1)
                              : ebb_picked_like(g, logsumexp(g, table), x);
}

static ebb_val weighted_logsumexp(ebb_graph *g, ebb_val x, ebb_val weights) {
    ebb_val both[] = {x, weights}, sign;
    ebb_broadcast_all(g, "a mixture", both, 2);
    return ebb_squeeze(g, ebb_weighted_logsumexp(g, both[0], both[1], &LAST, 1, &sign), -1);
}

static ebb_val softmax(ebb_graph *g, ebb_val x) {
    return ebb_softmax(g, x, &LAST, 1);
}

static ebb_val log_softmax(ebb_graph *g, ebb_val x) {
    return ebb_log_softmax(g, x, &LAST, 1);
}

static ebb_val cumsum(ebb_graph *g, ebb_val x) {
    return ebb_cumsum(g, x, -1);
}

static ebb_val cumsum_back(ebb_graph *g, ebb_val x) {
    return ebb_cumulative(g, x, -1, EBB_COMBINE_ADD, true);
}

static ebb_val column(ebb_graph *g, ebb_val x) {
    return ebb_expand_dims(g, x, -1);
}

static ebb_val row(ebb_graph *g, ebb_val x) {
    return ebb_expand_dims(g, x, -2);
}

static ebb_val first(ebb_graph *g, ebb_val x) {
    return ebb_slice_axis(g, x, -1, 0, 1);
}

static ebb_val but_first(ebb_graph *g, ebb_val x) {
    return ebb_slice_axis(g, x, -1, 1, ebb_dim(g, x, -1));
}

static ebb_val last(ebb_graph *g, ebb_val x) {
    int64_t n = ebb_dim(g, x, -1);
    return ebb_slice_axis(g, x, -1, n - 1, n);
}

static ebb_val but_last(ebb_graph *g, ebb_val x) {
    return ebb_slice_axis(g, x, -1, 0, ebb_dim(g, x, -1) - 1);
}

static ebb_val length(ebb_graph *g, ebb_val x) {
    return ebb_float_as(g, ebb_dtype_of(g, x), (double)ebb_dim(g, x, -1));
}

static ebb_val positions(ebb_graph *g, ebb_val x) {
    return ebb_iota(g, ebb_dtype_of(g, x), ebb_dim(g, x, -1));
}

/* 0, 1, 2... to one less than a literal. */
static ebb_val range(ebb_scope *s, const ebb_val *a) {
    double count = 0;
    ebb_uniform_value(s->g, a[0], &count);
    return ebb_iota(s->g, s->dtype, (int64_t)count);
}

/* A scalar counts as one element. */
static ebb_val join(ebb_graph *g, ebb_val x, ebb_val y) {
    if (ebb_rank(g, x) == 0)
        return ebb_pad(g, y, -1, 1, 0, x);
    if (ebb_rank(g, y) == 0)
        return ebb_pad(g, x, -1, 0, 1, y);
    return ebb_concatenate(g, (ebb_val[]){x, y}, 2, -1);
}

/* Element `index` of each vector; the batch and the index broadcast. */
static ebb_val take(ebb_graph *g, ebb_val x, ebb_val index) {
    if (ebb_made_by(g, index, EBB_OP_CONVERT) &&
        ebb_is_integer(ebb_dtype_of(g, ebb_operand(g, index, 0))))
        index = ebb_operand(g, index, 0);
    else
        index = ebb_convert(g, index, EBB_I32);
    ebb_type type = ebb_type_of(g, x);
    if (type.rank == 0)
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "expected a vector of categories, not a scalar");
    ebb_val indices[EBB_MAX_RANK], table = ebb_table_behind(g, x, 1);
    if (!ebb_is_none(table)) {
        size_t count = ebb_indices_behind(g, x, indices);
        indices[count] = index;
        return ebb_gather(g, table, indices, count + 1);
    }
    for (int axis = 0; axis < type.rank - 1; axis++) {
        indices[axis] = ebb_iota(g, ebb_dtype_of(g, index), type.shape[axis]);
        for (int later = axis + 1; later < type.rank - 1; later++)
            indices[axis] = column(g, indices[axis]);
    }
    indices[type.rank - 1] = index;
    return ebb_gather(g, x, indices, type.rank);
}

/* log(take(x, index)), with as few logarithms as possible. */
static ebb_val take_log(ebb_graph *g, ebb_val x, ebb_val index) {
    if (ebb_size(g, x) <= ebb_size(g, index) || ebb_made_by(g, x, EBB_OP_EXP))
        return take(g, ebb_short_log(g, x), index);
    return ebb_log(g, take(g, x, index));
}

/* A costly function of counts and of a scalar is written `k = levels(x, scalar)` and then
 * `at_levels(f(k, scalar), k, x)`, so that it is computed once for each count. */
static ebb_val levels(ebb_graph *g, ebb_val x, ebb_val other) {
    return ebb_rank(g, other) == 0 ? ebb_count_levels(g, x) : x;
}

static ebb_val at_levels(ebb_scope *s, const ebb_val *a) {
    return ebb_same_val(a[1], a[2]) ? a[0] : take(s->g, a[0], a[2]);
}

/* Matrices */

static ebb_val transpose(ebb_graph *g, ebb_val m) {
    return ebb_swapaxes(g, m, -1, -2);
}

static ebb_val diagonal(ebb_graph *g, ebb_val m) {
    return ebb_diagonal(g, m, 0);
}

static ebb_val diagonal_matrix(ebb_graph *g, ebb_val x) {
    return ebb_diag_embed(g, x, 0);
}

static ebb_val eye_like(ebb_graph *g, ebb_val m) {
    int64_t n = ebb_dim(g, m, -1);
    return ebb_eye(g, ebb_dtype_of(g, m), n, n, 0);
}

static ebb_val eigenvalues(ebb_graph *g, ebb_val m) {
    return ebb_eigh(g, m, NULL);
}

static ebb_val below(ebb_graph *g, ebb_val m) {
    return ebb_tril(g, m, -1);
}

static ebb_val reversed(ebb_graph *g, ebb_val m) {
    return ebb_flip(g, ebb_flip(g, m, -1), -2);
}

static ebb_val matvec(ebb_graph *g, ebb_val m, ebb_val x) {
    if (ebb_rank(g, m) == 2 && ebb_rank(g, x) > 1)
        return ebb_matmul(g, x, transpose(g, m));
    return ebb_squeeze(g, ebb_matmul(g, m, column(g, x)), -1);
}

static ebb_val solve_matrix(ebb_graph *g, ebb_val lower, ebb_val m) {
    return ebb_solve_triangular(g, lower, m, EBB_LOWER);
}

/* Vectors that share their matrix are solved for together. */
static ebb_val solve_vector(ebb_graph *g, ebb_val lower, ebb_val x) {
    ebb_type type = ebb_type_of(g, x);
    if (ebb_rank(g, lower) != 2 || type.rank < 2 || ebb_type_size(type) == 0)
        return ebb_squeeze(g, solve_matrix(g, lower, column(g, x)), -1);
    ebb_val rows = ebb_reshape(g, x, 2, (int64_t[]){-1, type.shape[type.rank - 1]});
    ebb_val solved = solve_matrix(g, lower, transpose(g, rows));
    return ebb_reshape(g, transpose(g, solved), type.rank, type.shape);
}

/* The matrix that `lower` is the factor of, or no value. Gradients cost less in terms of it. */
static ebb_val unfactored(ebb_graph *g, ebb_val lower) {
    return ebb_rank(g, lower) == 2 ? ebb_argument_of(g, "cholesky", lower) : EBB_NONE;
}

/* x' inverse(lower lower') x */
static ebb_val quadratic(ebb_graph *g, ebb_val lower, ebb_val x) {
    ebb_val matrix = unfactored(g, lower);
    if (ebb_is_none(matrix) || ebb_rank(g, x) != 1)
        return sum(g, ebb_square(g, solve_vector(g, lower, x)));
    return sum(g, ebb_mul(g, x, ebb_solve_definite(g, matrix, x)));
}

static ebb_val log_det(ebb_graph *g, ebb_val lower) {
    ebb_val matrix = unfactored(g, lower);
    if (ebb_is_none(matrix))
        return sum(g, ebb_log(g, diagonal(g, lower)));
    return ebb_scale(g, ebb_logdet_definite(g, matrix), 0.5);
}

/* The side of a matrix with `count` elements below its diagonal. */
static int64_t side_for(ebb_graph *g, int64_t count) {
    int64_t n = llround((1 + sqrt(1 + 8 * (double)count)) / 2);
    if (n * (n - 1) / 2 != count)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "%lld elements do not fill a triangle", (long long)count);
    return n;
}

/* The matrix that has x, row by row, below its diagonal; and the reverse. */
static ebb_val unpack(ebb_graph *g, ebb_val x) {
    int64_t n = side_for(g, ebb_dim(g, x, -1));
    if (n == 1)
        return column(g, column(g, sum(g, x)));
    ebb_val i = ebb_iota(g, EBB_I32, n);
    ebb_val twice_start = ebb_mul(g, i, ebb_sub(g, i, ebb_int(g, 1)));
    ebb_val start = column(g, ebb_quotient(g, twice_start, ebb_int(g, 2)));
    return below(g, ebb_take(g, x, ebb_add(g, start, i), -1, EBB_BOUNDS_CLIP));
}

static ebb_val pack(ebb_graph *g, ebb_val m) {
    ebb_type type = ebb_type_of(g, m);
    if (type.rank < 2)
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "expected a matrix");
    int64_t n = type.shape[type.rank - 1], count = n * (n - 1) / 2, shape[EBB_MAX_RANK];
    int32_t *places = ebb_graph_alloc(g, (size_t)count + 1, sizeof *places);
    if (!places)
        return m;
    for (int64_t i = 1, k = 0; i < n; i++)
        for (int64_t j = 0; j < i; j++)
            places[k++] = (int32_t)(i * n + j);
    memcpy(shape, type.shape, type.rank * sizeof *shape);
    shape[type.rank - 2] = n * n;
    ebb_val flat = ebb_reshape(g, m, type.rank - 1, shape);
    ebb_val indices = ebb_table(g, ebb_type_make(EBB_I32, 1, &count), places);
    return ebb_take(g, flat, indices, -1, EBB_BOUNDS_CLIP);
}

/* The two parts of a packed triangle whose diagonal comes last. */
static ebb_val packed_below(ebb_graph *g, ebb_val x) {
    int64_t count = ebb_dim(g, x, -1);
    return ebb_slice_axis(g, x, -1, 0, count - (side_for(g, count) - 1));
}

static ebb_val packed_diagonal(ebb_graph *g, ebb_val x) {
    int64_t count = ebb_dim(g, x, -1);
    return ebb_slice_axis(g, x, -1, count - (side_for(g, count) - 1), count);
}

static const ebb_formula_function functions[] = {
    EBB_UNARY("exp", ebb_exp),
    EBB_UNARY("log1p", ebb_log1p),
    EBB_UNARY("expm1", ebb_expm1),
    EBB_UNARY("sqrt", ebb_sqrt),
    EBB_UNARY("abs", ebb_abs),
    EBB_UNARY("sign", ebb_sign),
    EBB_UNARY("floor", ebb_floor),
    EBB_UNARY("sin", ebb_sin),
    EBB_UNARY("cos", ebb_cos),
    EBB_UNARY("tan", ebb_tan),
    EBB_UNARY("atan", ebb_atan),
    EBB_UNARY("sinh", ebb_sinh),
    EBB_UNARY("cosh", ebb_cosh),
    EBB_UNARY("tanh", ebb_tanh),
    EBB_UNARY("atanh", ebb_atanh),
    EBB_UNARY("erf", ebb_erf),
    EBB_UNARY("isfinite", ebb_isfinite),
    EBB_UNARY("wide", wide),
    EBB_UNARY("constant", ebb_stop_gradient),
    EBB_BINARY("over", over),
    EBB_BINARY("min", ebb_minimum),
    EBB_BINARY("max", ebb_maximum),
    EBB_BINARY("mod", ebb_mod),
    EBB_BINARY("atan2", ebb_atan2),
    EBB_UNARY("log1p_square", log1p_square),
    EBB_GENERAL("where", where, 3),
    EBB_GENERAL("clip", clip, 3),
    EBB_GENERAL("clamp", clamp, 1),

    EBB_UNARY("expit", ebb_expit),
    EBB_UNARY("log_expit", ebb_log_expit),
    EBB_UNARY("softplus", ebb_softplus),
    EBB_UNARY("log1mexp", ebb_log1mexp),
    EBB_UNARY("entr", ebb_entr),
    EBB_UNARY("erfinv", ebb_erfinv),
    EBB_UNARY("erfcx", ebb_erfcx),
    EBB_UNARY("ndtr", ebb_ndtr),
    EBB_UNARY("log_ndtr", ebb_log_ndtr),
    EBB_UNARY("ndtri", ebb_ndtri),
    EBB_UNARY("ndtri_exp", ebb_ndtri_exp),
    EBB_UNARY("lgamma", ebb_lgamma),
    EBB_UNARY("digamma", ebb_digamma),
    EBB_UNARY("i0e", ebb_i0e),
    EBB_UNARY("i1e", ebb_i1e),
    EBB_BINARY("logaddexp", ebb_logaddexp),
    EBB_BINARY("betaln", ebb_betaln),
    EBB_BINARY("gammainc", ebb_gammainc),
    EBB_BINARY("gammaincc", ebb_gammaincc),
    EBB_GENERAL("log_gamma_tail", log_gamma_tail, 3),
    EBB_GENERAL("log_beta_tail", log_beta_tail, 3),
    EBB_UNARY("poisson_peak", ebb_poisson_peak),
    EBB_UNARY("digamma_gap", ebb_digamma_gap),
    EBB_UNARY("exp_excess", ebb_exp_excess),
    EBB_GENERAL("typical", typical, 1),
    EBB_BINARY("small_deviance", ebb_small_deviance),
    EBB_BINARY("log_rising", ebb_log_rising),
    EBB_BINARY("zeta", ebb_zeta),
    EBB_UNARY("squash", ebb_squash),
    EBB_GENERAL("range", range, 1),

    EBB_UNARY("sum", sum),
    EBB_UNARY("all", all),
    EBB_UNARY("logsumexp", logsumexp),
    EBB_BINARY("weighted_logsumexp", weighted_logsumexp),
    EBB_UNARY("softmax", softmax),
    EBB_UNARY("log_softmax", log_softmax),
    EBB_UNARY("cumsum", cumsum),
    EBB_UNARY("cumsum_back", cumsum_back),
    EBB_UNARY("column", column),
    EBB_UNARY("row", row),
    EBB_UNARY("first", first),
    EBB_UNARY("last", last),
    EBB_UNARY("but_first", but_first),
    EBB_UNARY("but_last", but_last),
    EBB_UNARY("length", length),
    EBB_UNARY("positions", positions),
    EBB_BINARY("join", join),
    EBB_BINARY("take", take),
    EBB_BINARY("take_log", take_log),
    EBB_BINARY("levels", levels),
    EBB_GENERAL("at_levels", at_levels, 3),

    EBB_UNARY("transpose", transpose),
    EBB_UNARY("diagonal", diagonal),
    EBB_UNARY("eye_like", eye_like),
    EBB_UNARY("diagonal_matrix", diagonal_matrix),
    EBB_UNARY("below", below),
    EBB_UNARY("reversed", reversed),
    EBB_UNARY("cholesky", ebb_cholesky),
    EBB_UNARY("eigenvalues", eigenvalues),
    EBB_UNARY("pack", pack),
    EBB_UNARY("unpack", unpack),
    EBB_UNARY("packed_below", packed_below),
    EBB_UNARY("packed_diagonal", packed_diagonal),
    EBB_BINARY("matmul", ebb_matmul),
    EBB_BINARY("matvec", matvec),
    EBB_BINARY("solve", solve_vector),
    EBB_BINARY("solve_matrix", solve_matrix),
    EBB_BINARY("quadratic", quadratic),
    EBB_UNARY("log_det_of_factor", log_det),
};

const ebb_formula_function *ebb_formula_function_named(ebb_word name) {
    const ebb_formula_function *by_origin = ebb_formula_by_origin_named(name);
    if (by_origin)
        return by_origin;
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (ebb_word_is(name, functions[i].name))
            return &functions[i];
    return ebb_formula_draw_named(name);
}
