/* The functions that formulas may call. Vectors lie along the last axis and matrices along the last
 * two; any axes before those are a batch. */
#include <math.h>
#include <string.h>

#include "ebbtide/arrange.h"
#include "ebbtide/index.h"
#include "ebbtide/linalg.h"
#include "ebbtide/numeric.h"
#include "ebbtide/random.h"
#include "ebbtide/special.h"
#include "ebbtide/statistics.h"
#include "infer/dist_formula.h"
#include "infer/dist_shortcuts.h"

static const int LAST = -1;

/* A product that is 0 wherever the weight is. The logarithm stays a node of its own, so that one of
 * data is computed once. */
static ebb_val weighed(ebb_graph *g, ebb_val weight, ebb_val logarithm) {
    ebb_val both[] = {weight, logarithm};
    ebb_promote_all(g, both, 2);
    ebb_broadcast_all(g, "a density", both, 2);
    return ebb_tan_mul(g, both[0], both[1]);
}

static ebb_val xlogy(ebb_graph *g, ebb_val x, ebb_val y) {
    return weighed(g, x, ebb_short_log(g, y));
}

static ebb_val xlog1py(ebb_graph *g, ebb_val x, ebb_val y) {
    return weighed(g, x, ebb_log1p(g, y));
}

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
    ebb_val logarithm = ebb_log1p(g, ebb_where(g, huge, size, ebb_square(g, x)));
    return ebb_where(g, huge, ebb_scale(g, logarithm, 2), logarithm);
}

static ebb_val where(ebb_scope *s, const ebb_val *a) {
    return ebb_where(s->g, a[0], a[1], a[2]);
}

static ebb_val clip(ebb_scope *s, const ebb_val *a) {
    return ebb_clip(s->g, a[0], a[1], a[2]);
}

static ebb_val betainc(ebb_scope *s, const ebb_val *a) {
    return ebb_betainc(s->g, a[0], a[1], a[2]);
}

static ebb_val clamp(ebb_scope *s, const ebb_val *a) {
    if (!s->clamps_probabilities)
        return a[0];
    ebb_val low = ebb_formula(s, "tiny");
    return ebb_clip(s->g, a[0], low, ebb_formula(s, "1 - eps"));
}

static ebb_val is_probability(ebb_graph *g, ebb_val x) {
    ebb_val logits = ebb_argument_of(g, "expit", x);
    if (!ebb_is_none(logits))
        return ebb_eq(g, logits, logits);
    ebb_val above = ebb_ge(g, x, ebb_float(g, 0));
    return ebb_and(g, above, ebb_le(g, x, ebb_float(g, 1)));
}

/* Vectors */

static ebb_val sum(ebb_graph *g, ebb_val x) {
    return ebb_reduce(g, x, EBB_COMBINE_ADD, &LAST, 1);
}

static ebb_val all(ebb_graph *g, ebb_val x) {
    return ebb_reduce(g, x, EBB_COMBINE_MIN, &LAST, 1);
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
    ebb_val indices[EBB_MAX_RANK];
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

/* Draws */

/* The first draw uses the key itself, so that simple families give NumPyro's numbers. Later ones
 * fold in a number that no sampler's own splitting reaches. */
static ebb_val next_key(ebb_scope *s) {
    if (s->ndraws++ == 0)
        return s->key;
    return ebb_random_fold_in(s->g, s->key, ebb_int_as(s->g, EBB_U32, UINT32_MAX - s->ndraws));
}

static ebb_type floats(const ebb_scope *s) {
    return ebb_type_make(s->dtype, s->draw.rank, s->draw.shape);
}

/* The batch of a draw, followed by the event axes of `parameter`. */
static ebb_type floats_like(const ebb_scope *s, ebb_val parameter, int64_t *shape) {
    for (int axis = 0; axis < s->draw.rank; axis++) {
        bool in_event = axis >= s->draw.rank - s->event_rank;
        shape[axis] =
            in_event ? ebb_dim(s->g, parameter, axis - s->draw.rank) : s->draw.shape[axis];
    }
    return ebb_type_make(s->dtype, s->draw.rank, shape);
}

#define PLAIN_DRAW(name)                                                                           \
    static ebb_val draw_##name(ebb_scope *s, const ebb_val *a) {                                   \
        (void)a;                                                                                   \
        return ebb_random_##name(s->g, next_key(s), floats(s));                                    \
    }
PLAIN_DRAW(uniform)
PLAIN_DRAW(normal)
PLAIN_DRAW(exponential)
PLAIN_DRAW(cauchy)
PLAIN_DRAW(laplace)
PLAIN_DRAW(logistic)
PLAIN_DRAW(gumbel)

static ebb_val draw_gamma(ebb_scope *s, const ebb_val *a) {
    int64_t shape[EBB_MAX_RANK];
    ebb_type type = floats_like(s, a[0], shape);
    return ebb_random_gamma(s->g, next_key(s), type, a[0]);
}

static ebb_val draw_normal_like(ebb_scope *s, const ebb_val *a) {
    int64_t shape[EBB_MAX_RANK];
    ebb_type type = floats_like(s, a[0], shape);
    return ebb_random_normal(s->g, next_key(s), type);
}

static ebb_val draw_beta(ebb_scope *s, const ebb_val *a) {
    return ebb_random_beta(s->g, next_key(s), floats(s), a[0], a[1]);
}

static ebb_val draw_dirichlet(ebb_scope *s, const ebb_val *a) {
    return ebb_random_dirichlet(s->g, next_key(s), floats(s), a[0]);
}

static ebb_val draw_truncated_normal(ebb_scope *s, const ebb_val *a) {
    return ebb_random_truncated_normal(s->g, next_key(s), floats(s), a[0], a[1]);
}

static ebb_val draw_von_mises(ebb_scope *s, const ebb_val *a) {
    return ebb_random_von_mises(s->g, next_key(s), floats(s), a[0]);
}

static ebb_val draw_poisson(ebb_scope *s, const ebb_val *a) {
    return ebb_random_poisson(s->g, next_key(s), s->draw, a[0]);
}

static ebb_val draw_binomial(ebb_scope *s, const ebb_val *a) {
    return ebb_random_binomial(s->g, next_key(s), s->draw, a[0], a[1]);
}

static ebb_val draw_multinomial(ebb_scope *s, const ebb_val *a) {
    return ebb_random_multinomial(s->g, next_key(s), s->draw, a[0], a[1]);
}

static ebb_val draw_categorical(ebb_scope *s, const ebb_val *a) {
    return ebb_random_categorical(s->g, next_key(s), s->draw, a[0], -1);
}

static ebb_val draw_integer(ebb_scope *s, const ebb_val *a) {
    ebb_val low = ebb_convert(s->g, a[0], s->draw.dtype);
    ebb_val high = ebb_add(s->g, ebb_convert(s->g, a[1], s->draw.dtype), ebb_int(s->g, 1));
    return ebb_random_randint(s->g, next_key(s), s->draw, low, high);
}

#define UNARY(word, function)                                                                      \
    { .name = (word), .unary = (function) }
#define BINARY(word, function)                                                                     \
    { .name = (word), .binary = (function) }
#define GENERAL(word, function, count)                                                             \
    { .name = (word), .general = (function), .arity = (count) }

static const ebb_formula_function functions[] = {
    UNARY("log", ebb_short_log),
    UNARY("exp", ebb_exp),
    UNARY("log1p", ebb_log1p),
    UNARY("expm1", ebb_expm1),
    UNARY("sqrt", ebb_sqrt),
    UNARY("abs", ebb_abs),
    UNARY("sign", ebb_sign),
    UNARY("floor", ebb_floor),
    UNARY("sin", ebb_sin),
    UNARY("cos", ebb_cos),
    UNARY("tan", ebb_tan),
    UNARY("atan", ebb_atan),
    UNARY("sinh", ebb_sinh),
    UNARY("tanh", ebb_tanh),
    UNARY("atanh", ebb_atanh),
    UNARY("erf", ebb_erf),
    UNARY("isfinite", ebb_isfinite),
    UNARY("is_probability", is_probability),
    UNARY("constant", ebb_stop_gradient),
    BINARY("over", over),
    BINARY("min", ebb_minimum),
    BINARY("max", ebb_maximum),
    BINARY("mod", ebb_mod),
    BINARY("atan2", ebb_atan2),
    UNARY("log1p_square", log1p_square),
    GENERAL("where", where, 3),
    GENERAL("clip", clip, 3),
    GENERAL("clamp", clamp, 1),

    UNARY("expit", ebb_expit),
    UNARY("log_expit", ebb_log_expit),
    UNARY("logit", ebb_logit),
    UNARY("softplus", ebb_softplus),
    UNARY("log1mexp", ebb_log1mexp),
    UNARY("entr", ebb_entr),
    UNARY("erfinv", ebb_erfinv),
    UNARY("ndtr", ebb_ndtr),
    UNARY("log_ndtr", ebb_log_ndtr),
    UNARY("ndtri", ebb_ndtri),
    UNARY("ndtri_exp", ebb_ndtri_exp),
    UNARY("lgamma", ebb_lgamma),
    UNARY("digamma", ebb_digamma),
    UNARY("i0e", ebb_i0e),
    UNARY("i1e", ebb_i1e),
    BINARY("xlogy", xlogy),
    BINARY("xlog1py", xlog1py),
    BINARY("logaddexp", ebb_logaddexp),
    BINARY("log_ndtr_between", ebb_log_ndtr_between),
    BINARY("betaln", ebb_betaln),
    BINARY("gammainc", ebb_gammainc),
    BINARY("gammaincc", ebb_gammaincc),
    GENERAL("betainc", betainc, 3),

    UNARY("sum", sum),
    UNARY("all", all),
    UNARY("logsumexp", ebb_short_logsumexp),
    UNARY("softmax", softmax),
    UNARY("log_softmax", log_softmax),
    UNARY("cumsum", cumsum),
    UNARY("cumsum_back", cumsum_back),
    UNARY("column", column),
    UNARY("row", row),
    UNARY("first", first),
    UNARY("last", last),
    UNARY("but_first", but_first),
    UNARY("but_last", but_last),
    UNARY("length", length),
    UNARY("positions", positions),
    BINARY("join", join),
    BINARY("take", take),
    BINARY("take_log", take_log),
    BINARY("levels", levels),
    GENERAL("at_levels", at_levels, 3),

    UNARY("transpose", transpose),
    UNARY("diagonal", diagonal),
    UNARY("eye_like", eye_like),
    UNARY("diagonal_matrix", diagonal_matrix),
    UNARY("below", below),
    UNARY("reversed", reversed),
    UNARY("cholesky", ebb_cholesky),
    UNARY("eigenvalues", eigenvalues),
    UNARY("pack", pack),
    UNARY("unpack", unpack),
    UNARY("packed_below", packed_below),
    UNARY("packed_diagonal", packed_diagonal),
    BINARY("matmul", ebb_matmul),
    BINARY("matvec", matvec),
    BINARY("solve", solve_vector),
    BINARY("solve_matrix", solve_matrix),
    BINARY("quadratic", quadratic),
    UNARY("log_det_of_factor", log_det),

    GENERAL("uniform", draw_uniform, 0),
    GENERAL("normal", draw_normal, 0),
    GENERAL("exponential", draw_exponential, 0),
    GENERAL("cauchy", draw_cauchy, 0),
    GENERAL("laplace", draw_laplace, 0),
    GENERAL("logistic", draw_logistic, 0),
    GENERAL("gumbel", draw_gumbel, 0),
    GENERAL("gamma", draw_gamma, 1),
    GENERAL("beta", draw_beta, 2),
    GENERAL("dirichlet", draw_dirichlet, 1),
    GENERAL("truncated_normal", draw_truncated_normal, 2),
    GENERAL("von_mises", draw_von_mises, 1),
    GENERAL("poisson", draw_poisson, 1),
    GENERAL("binomial", draw_binomial, 2),
    GENERAL("multinomial", draw_multinomial, 2),
    GENERAL("categorical", draw_categorical, 1),
    GENERAL("integer", draw_integer, 2),
    GENERAL("normal_like", draw_normal_like, 1),
};

const ebb_formula_function *ebb_formula_function_named(ebb_word name) {
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (ebb_word_is(name, functions[i].name))
            return &functions[i];
    return NULL;
}
