/* Functions made of exp and log that must not overflow or cancel on the way. */
#include "ebbtide/special.h"

#include <float.h>

#include "ebbtide/arrange.h"
#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "rewrite/columns.h"
#include "special/composed.h"
#include "special/elementwise.h"

/* exp(-|x|): one node for x and -x, so that a value and its derivatives share it. */
static ebb_val decay(ebb_graph *g, ebb_val x) {
    const ebb_node *producer = ebb_producer(g, x);
    if (producer && producer->prim->op == EBB_OP_NEG)
        x = ebb_operand(g, x, 0);
    return ebb_exp(g, ebb_neg(g, ebb_abs(g, x)));
}

static ebb_val expit_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val e = decay(g, in[0]);
    ebb_val above = except_where(g, e, is_above(g, in[0], 0), 1);
    return ebb_div(g, above, ebb_shift(g, e, 1));
}

static ebb_val expit_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    return ebb_mul(g, out, ebb_expit(g, ebb_neg(g, in[which])));
}

ebb_val ebb_expit(ebb_graph *g, ebb_val x) {
    if (ebb_is_complex(ebb_dtype_of(g, x))) {
        ebb_val is_left = ebb_lt(g, x, ebb_int(g, 0)), one = ebb_int(g, 1);
        ebb_val small = ebb_exp(g, ebb_where(g, is_left, x, ebb_neg(g, x)));
        ebb_val top = ebb_where(g, is_left, small, one);
        return ebb_div(g, top, ebb_add(g, one, small));
    }
    EBB_FORMULA(f, "expit", 1, expit_formula, expit_partial);
    return ebb_special_apply(g, &f, &x);
}

static ebb_val squash_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val low = ebb_number_like(g, in[0], is_single(g, in[0]) ? FLT_MIN : DBL_MIN);
    ebb_val high =
        ebb_number_like(g, in[0], 1 - (is_single(g, in[0]) ? FLT_EPSILON : DBL_EPSILON) / 2);
    return ebb_clip(g, expit_formula(g, in), low, high);
}

static ebb_val squash_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    return expit_partial(g, in, ebb_expit(g, in[0]), which);
}

ebb_val ebb_squash(ebb_graph *g, ebb_val x) {
    EBB_FORMULA(f, "squash", 1, squash_formula, squash_partial);
    return ebb_special_apply(g, &f, &x);
}

static ebb_val softplus_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val ramp = only_where(g, in[0], is_above(g, in[0], 0), 0);
    return ebb_add(g, ramp, ebb_log1p(g, decay(g, in[0])));
}

static ebb_val softplus_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    return ebb_expit(g, in[which]);
}

ebb_val ebb_softplus(ebb_graph *g, ebb_val x) {
    if (ebb_is_complex(ebb_dtype_of(g, x)))
        return ebb_logaddexp(g, x, ebb_int(g, 0));
    EBB_FORMULA(f, "softplus", 1, softplus_formula, softplus_partial);
    return ebb_special_apply(g, &f, &x);
}

ebb_val ebb_log_expit(ebb_graph *g, ebb_val x) {
    return ebb_neg(g, ebb_softplus(g, ebb_neg(g, ebb_to_inexact(g, x))));
}

/* log(1 + |2p - 1| / min(p, 1 - p)), with its sign: accurate near 1/2 as well as at the ends. */
static ebb_val logit_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val p = in[0];
    ebb_val low = is_below(g, p, 0.5);
    ebb_val tail = ebb_where(g, low, ebb_shift(g, p, 0), taken_from(g, 1, p)); /* Never -0. */
    ebb_val gap = ebb_abs(g, ebb_shift(g, ebb_scale(g, p, 2), -1));
    ebb_val size = ebb_log1p(g, ebb_div(g, gap, tail));
    return ebb_where(g, low, ebb_neg(g, size), size);
}

static ebb_val logit_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    return number_over(g, 1, ebb_mul(g, in[which], taken_from(g, 1, in[which])));
}

ebb_val ebb_logit(ebb_graph *g, ebb_val p) {
    EBB_FORMULA(f, "logit", 1, logit_formula, logit_partial);
    return ebb_special_apply(g, &f, &p);
}

static ebb_val log1mexp_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val minus_x = ebb_neg(g, in[0]);
    ebb_val near = ebb_log(g, ebb_neg(g, ebb_expm1(g, minus_x)));
    ebb_val far = ebb_log1p(g, ebb_neg(g, ebb_exp(g, minus_x)));
    return ebb_where(g, is_below(g, in[0], M_LN2), near, far);
}

static ebb_val log1mexp_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    ebb_val minus_x = ebb_neg(g, in[which]), rest = ebb_abs(g, ebb_expm1(g, minus_x));
    return ebb_div(g, ebb_exp(g, minus_x), rest);
}

ebb_val ebb_log1mexp(ebb_graph *g, ebb_val x) {
    EBB_FORMULA(f, "log1mexp", 1, log1mexp_formula, log1mexp_partial);
    return ebb_special_apply(g, &f, &x);
}

/* x less its largest element along the axes, and what that leaves of the exponentials. */
typedef struct {
    ebb_val peak, shifted, terms, total;
} exponentials;

/* The peak is that of `same`, which equals x. If it has x's derivative too, the slope of a dominant
 * share is the sum of the other shares, not 1 less its own. */
static exponentials exponentiate(ebb_graph *g, ebb_val x, ebb_val same, const int *axes,
                                 size_t naxes) {
    exponentials e;
    x = ebb_to_inexact(g, x);
    e.peak = ebb_reduce(g, ebb_to_float(g, ebb_real(g, same)), EBB_COMBINE_MAX, axes, naxes);
    e.peak = only_where(g, e.peak, ebb_isfinite(g, e.peak), 0);
    e.shifted = ebb_sub(g, x, ebb_keep_dims(g, e.peak, x, axes, naxes));
    ebb_val absent = is_exactly(g, x, -INFINITY);
    e.terms = except_where(g, ebb_exp(g, e.shifted), absent, 0);
    e.total = ebb_reduce(g, e.terms, EBB_COMBINE_ADD, axes, naxes);
    return e;
}

/* Two terms take one exponential. */
static ebb_val added_pair(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val sum = ebb_logaddexp(g, x, y);
    return except_where(g, sum, is_exactly(g, sum, -INFINITY), -INFINITY);
}

static ebb_val logsumexp_of_pair(ebb_graph *g, ebb_val x, int axis) {
    ebb_val first = ebb_slice_axis(g, x, axis, 0, 1);
    return ebb_squeeze(g, added_pair(g, first, ebb_slice_axis(g, x, axis, 1, 2)), axis);
}

enum { MOST_SPLIT_TERMS = 8, FEWEST_SPLIT_ROWS = 32 };

/* A few terms in each of many rows are computed as that many long vectors. */
static ebb_val logsumexp_of_columns(ebb_graph *g, ebb_val x) {
    int64_t count = ebb_dim(g, x, -1);
    ebb_val terms[MOST_SPLIT_TERMS] = {0};
    for (int64_t k = 0; k < count; k++)
        terms[k] = ebb_last_axis_part(g, x, k);
    if (count == 2)
        return ebb_squeeze(g, added_pair(g, terms[0], terms[1]), -1);
    ebb_val peak = terms[0], total = EBB_NONE;
    for (int64_t k = 1; k < count; k++)
        peak = ebb_maximum(g, peak, terms[k]);
    peak = ebb_stop_gradient(g, peak);
    peak = only_where(g, peak, ebb_isfinite(g, peak), 0);
    for (int64_t k = 0; k < count; k++) {
        ebb_val share = ebb_exp(g, ebb_sub(g, terms[k], peak));
        total =
            ebb_tan_add(g, total, except_where(g, share, is_exactly(g, terms[k], -INFINITY), 0));
    }
    return ebb_squeeze(g, ebb_add(g, ebb_log(g, total), peak), -1);
}

ebb_val ebb_logsumexp(ebb_graph *g, ebb_val x, const int *axes, size_t naxes) {
    if (ebb_size(g, x) == 0)
        return ebb_log(g, ebb_reduce(g, x, EBB_COMBINE_ADD, axes, naxes));
    int64_t count = axes && naxes == 1 ? ebb_dim(g, x, axes[0]) : 0;
    if (ebb_is_complex(ebb_dtype_of(g, x)))
        count = 0; /* The short cuts compare terms. */
    if (count >= 2 && count <= MOST_SPLIT_TERMS && ebb_size(g, x) >= count * FEWEST_SPLIT_ROWS &&
        (axes[0] == -1 || axes[0] == ebb_rank(g, x) - 1))
        return logsumexp_of_columns(g, ebb_to_float(g, x));
    if (count == 2)
        return logsumexp_of_pair(g, x, axes[0]);
    exponentials e = exponentiate(g, x, ebb_stop_gradient(g, x), axes, naxes);
    return ebb_add(g, ebb_log(g, e.total), e.peak);
}

ebb_val ebb_softmax(ebb_graph *g, ebb_val x, const int *axes, size_t naxes) {
    if (ebb_size(g, x) == 0)
        return ebb_to_float(g, x);
    exponentials e = exponentiate(g, x, x, axes, naxes);
    return ebb_div(g, e.terms, ebb_keep_dims(g, e.total, x, axes, naxes));
}

ebb_val ebb_log_softmax(ebb_graph *g, ebb_val x, const int *axes, size_t naxes) {
    if (ebb_size(g, x) == 0)
        return ebb_to_float(g, x);
    exponentials e = exponentiate(g, x, x, axes, naxes);
    return ebb_sub(g, e.shifted, ebb_keep_dims(g, ebb_log(g, e.total), x, axes, naxes));
}

/* x times the logarithm of y or 1 + y. */
static ebb_val weigh_logarithm(ebb_graph *g, const ebb_val *in, ebb_val logarithm) {
    ebb_val weightless = is_exactly(g, in[0], 0);
    weightless = ebb_and(g, weightless, ebb_eq(g, in[1], in[1]));
    return except_where(g, ebb_mul(g, in[0], logarithm), weightless, 0);
}

/* x / y, with 0 / 0 as 0. */
static ebb_val weight_over(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val both_zero = is_exactly(g, x, 0);
    both_zero = ebb_and(g, both_zero, is_exactly(g, y, 0));
    return except_where(g, ebb_div(g, x, y), both_zero, 0);
}

static ebb_val xlogy_formula(ebb_graph *g, const ebb_val *in) {
    return weigh_logarithm(g, in, ebb_log(g, in[1]));
}

static ebb_val xlogy_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    return which == 0 ? ebb_log(g, in[1]) : weight_over(g, in[0], in[1]);
}

ebb_val ebb_xlogy(ebb_graph *g, ebb_val x, ebb_val y) {
    EBB_FORMULA(f, "xlogy", 2, xlogy_formula, xlogy_partial);
    return ebb_special_apply(g, &f, (ebb_val[]){x, y});
}

static ebb_val xlog1py_formula(ebb_graph *g, const ebb_val *in) {
    return weigh_logarithm(g, in, ebb_log1p(g, in[1]));
}

static ebb_val xlog1py_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    return which == 0 ? ebb_log1p(g, in[1]) : weight_over(g, in[0], ebb_shift(g, in[1], 1));
}

ebb_val ebb_xlog1py(ebb_graph *g, ebb_val x, ebb_val y) {
    EBB_FORMULA(f, "xlog1py", 2, xlog1py_formula, xlog1py_partial);
    return ebb_special_apply(g, &f, (ebb_val[]){x, y});
}

ebb_val ebb_entr(ebb_graph *g, ebb_val x) {
    x = ebb_to_float(g, x);
    ebb_val entropy = ebb_neg(g, ebb_xlogy(g, x, x));
    return except_where(g, entropy, is_below(g, x, 0), -INFINITY);
}

ebb_val ebb_rel_entr(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val in[] = {x, y};
    ebb_promote_to_float(g, in, 2);
    ebb_val ratio = weight_over(g, in[0], in[1]), entropy = ebb_xlogy(g, in[0], ratio);
    /* The ratio may leave the range of floats where its logarithm does not. */
    ebb_val log_x = ebb_log(g, in[0]);
    ebb_val apart = ebb_mul(g, in[0], ebb_sub(g, log_x, ebb_log(g, in[1])));
    ebb_val is_huge = is_above(g, ratio, 1e30), is_tiny = is_below(g, ratio, 1e-30);
    entropy = ebb_where(g, ebb_or(g, is_huge, ebb_and(g, is_tiny, is_above(g, in[0], 0))), apart,
                        entropy);
    return except_where(g, entropy, is_below(g, ebb_minimum(g, in[0], in[1]), 0), INFINITY);
}
