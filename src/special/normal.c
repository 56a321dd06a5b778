/* The error function's relatives, and the normal distribution. */
#include "ebbtide/special.h"

#include "special/elementwise.h"
#include "special/polynomials.h"

#define SQRT_2PI 2.5066282746310007

/* For a >= 0: (1 + v P(v - 1/2)) / (1 + 1.75 a), where v = a / (a + 4) runs from 0 to 1. */
static ebb_val erfcx_positive(ebb_graph *g, ebb_val a) {
    ebb_val bounded = only_where(g, a, is_below(g, a, 1e30), 1e30);
    ebb_val v = ebb_div(g, bounded, ebb_shift(g, bounded, 4));
    ebb_val p = ebb_horner(g, &erfcx_polynomial, ebb_shift(g, v, -0.5));
    ebb_val above = ebb_shift(g, ebb_mul(g, v, p), 1);
    return ebb_div(g, above, ebb_shift(g, ebb_scale(g, a, 1.75), 1));
}

static ebb_val erfcx_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val right = erfcx_positive(g, ebb_abs(g, in[0]));
    ebb_val left = ebb_sub(g, ebb_scale(g, ebb_exp(g, ebb_square(g, in[0])), 2), right);
    return ebb_where(g, is_below(g, in[0], 0), left, right);
}

/* 2 x erfcx(x) - 2 / sqrt(pi) cancels for large x, where the asymptotic series takes over. */
static ebb_val erfcx_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    static const ebb_polynomial series = {
        .f32 = {6, {1, -3, 15, -105, 945, -10395}},
        .f64 = {8, {1, -3, 15, -105, 945, -10395, 135135, -2027025}}};
    ebb_val x = in[which];
    ebb_val near = ebb_shift(g, ebb_mul(g, ebb_scale(g, x, 2), out), -M_2_SQRTPI);
    ebb_val u = number_over(g, 0.5, ebb_square(g, x));
    ebb_val far = ebb_scale(g, ebb_mul(g, u, ebb_horner(g, &series, u)), -M_2_SQRTPI);
    return ebb_where(g, is_above(g, x, is_single(g, x) ? 5 : 16), far, near);
}

ebb_val ebb_erfcx(ebb_graph *g, ebb_val x) {
    EBB_FORMULA(f, "erfcx", 1, erfcx_formula, erfcx_partial);
    return ebb_special_apply(g, &f, &x);
}

static ebb_val log_bell(ebb_graph *g, ebb_val x) {
    return ebb_mul(g, ebb_scale(g, x, -0.5), x);
}

/* The probability beyond |x|, over exp(-x^2 / 2). */
static ebb_val scaled_tail(ebb_graph *g, ebb_val x) {
    return ebb_scale(g, erfcx_positive(g, ebb_scale(g, ebb_abs(g, x), M_SQRT1_2)), 0.5);
}

static ebb_val tail(ebb_graph *g, ebb_val x) {
    ebb_val scaled = scaled_tail(g, x);
    return ebb_mul(g, scaled, ebb_exp(g, log_bell(g, x)));
}

static ebb_val log_tail(ebb_graph *g, ebb_val x) {
    ebb_val log_scaled = ebb_log(g, scaled_tail(g, x));
    return ebb_add(g, log_scaled, log_bell(g, x));
}

static ebb_val ndtr_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val left = tail(g, in[0]);
    ebb_val right = taken_from(g, 1, left);
    return ebb_where(g, is_below(g, in[0], 0), left, right);
}

static ebb_val ndtr_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    return ebb_scale(g, ebb_exp(g, log_bell(g, in[which])), 1 / SQRT_2PI);
}

ebb_val ebb_ndtr(ebb_graph *g, ebb_val x) {
    EBB_FORMULA(f, "ndtr", 1, ndtr_formula, ndtr_partial);
    return ebb_special_apply(g, &f, &x);
}

/* One logarithm serves both sides. On the right, what 1 - t has lost is added back. */
static ebb_val log_ndtr_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val x = in[0], is_left = is_below(g, x, 0), t = tail(g, x), rest = taken_from(g, 1, t);
    ebb_val lost = ebb_sub(g, taken_from(g, 1, rest), t);
    ebb_val logged = ebb_log(g, ebb_where(g, is_left, scaled_tail(g, x), rest));
    return ebb_add(g, logged, ebb_where(g, is_left, log_bell(g, x), lost));
}

static ebb_val right_erfcx_formula(ebb_graph *g, const ebb_val *in) {
    return erfcx_positive(g, in[0]);
}

/* The density over the distribution function, by the polynomial and exponential of its logarithm.
 */
static ebb_val reversed_hazard(ebb_graph *g, ebb_val x) {
    EBB_FORMULA(f, "right_erfcx", 1, right_erfcx_formula, erfcx_partial);
    ebb_val is_left = is_below(g, x, 0), size = ebb_scale(g, ebb_abs(g, x), M_SQRT1_2);
    ebb_val scaled = ebb_special_apply(g, &f, &size), density = ndtr_partial(g, &x, EBB_NONE, 0);
    ebb_val above = ebb_where(g, is_left, ebb_number_like(g, x, 2 / SQRT_2PI), density);
    return ebb_div(g, above, ebb_where(g, is_left, scaled, ebb_ndtr(g, x)));
}

static ebb_val log_ndtr_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)out;
    return reversed_hazard(g, in[which]);
}

ebb_val ebb_log_ndtr(ebb_graph *g, ebb_val x) {
    EBB_FORMULA(f, "log_ndtr", 1, log_ndtr_formula, log_ndtr_partial);
    return ebb_special_apply(g, &f, &x);
}

ebb_val ebb_log_ndtr_between(ebb_graph *g, ebb_val low, ebb_val high) {
    ebb_val minus_low = ebb_neg(g, low), minus_high = ebb_neg(g, high);
    ebb_val on_right = ebb_gt(g, low, minus_high);
    ebb_val lesser = ebb_log_ndtr(g, ebb_where(g, on_right, minus_high, low));
    ebb_val greater = ebb_log_ndtr(g, ebb_where(g, on_right, minus_low, high));
    return ebb_add(g, greater, ebb_log1mexp(g, ebb_sub(g, greater, lesser)));
}

/* erfinv(x) / x from w = -log(1 - x^2), for any x that the format can tell from 1. */
static ebb_val erfinv_ratio(ebb_graph *g, ebb_val w) {
    ebb_val near = ebb_horner(g, &erfinv_polynomial, ebb_shift(g, w, -2.5));
    ebb_val t = ebb_shift(g, ebb_sqrt(g, w), is_single(g, w) ? -3 : -4);
    ebb_val far = ebb_horner(g, &far_erfinv_polynomial, t);
    return ebb_where(g, is_below(g, w, 5), near, far);
}

static ebb_val erfinv_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val x = in[0];
    ebb_val room = taken_from(g, 1, x);
    room = ebb_mul(g, room, ebb_shift(g, x, 1));
    ebb_val ratio = erfinv_ratio(g, ebb_neg(g, ebb_log(g, room)));
    return ebb_mul(g, x, except_where(g, ratio, is_exactly(g, room, 0), INFINITY));
}

static ebb_val erfinv_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)in, (void)which;
    return ebb_scale(g, ebb_exp(g, ebb_square(g, out)), 1 / M_2_SQRTPI);
}

ebb_val ebb_erfinv(ebb_graph *g, ebb_val x) {
    EBB_FORMULA(f, "erfinv", 1, erfinv_formula, erfinv_partial);
    return ebb_special_apply(g, &f, &x);
}

/* The x whose tail has the logarithm `log_p`, by Newton's method from the asymptotic solution. */
static ebb_val far_quantile(ebb_graph *g, ebb_val log_p) {
    ebb_val square = ebb_scale(g, log_p, -2);
    ebb_val s = ebb_shift(g, ebb_log(g, square), 2 * EBB_HALF_LOG_2PI);
    ebb_val correction = ebb_div(g, ebb_shift(g, s, -2), square);
    ebb_val x = ebb_sqrt(g, ebb_add(g, ebb_sub(g, square, s), correction));
    for (int steps = is_single(g, x) ? 1 : 2; steps > 0; steps--) {
        ebb_val miss = ebb_sub(g, log_tail(g, x), log_p);
        x = ebb_add(g, x, ebb_mul(g, miss, ebb_scale(g, scaled_tail(g, x), SQRT_2PI)));
    }
    return except_where(g, x, is_exactly(g, square, INFINITY), INFINITY);
}

/* The quantile, from 2 p - 1 and w = -log(4 p (1 - p)). */
static ebb_val quantile(ebb_graph *g, ebb_val centred, ebb_val w) {
    ebb_val near = ebb_scale(g, ebb_mul(g, centred, erfinv_ratio(g, w)), M_SQRT2);
    ebb_val far = ebb_mul(g, centred, far_quantile(g, taken_from(g, -2 * M_LN2, w)));
    return ebb_where(g, is_above(g, w, is_single(g, w) ? 16 : 36), far, near);
}

static ebb_val ndtri_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val twice = ebb_scale(g, in[0], 2);
    ebb_val w = ebb_neg(g, ebb_log(g, ebb_mul(g, twice, taken_from(g, 2, twice))));
    return quantile(g, ebb_shift(g, twice, -1), w);
}

static ebb_val ndtri_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)in, (void)which;
    return ebb_scale(g, ebb_exp(g, ebb_neg(g, log_bell(g, out))), SQRT_2PI);
}

ebb_val ebb_ndtri(ebb_graph *g, ebb_val p) {
    EBB_FORMULA(f, "ndtri", 1, ndtri_formula, ndtri_partial);
    return ebb_special_apply(g, &f, &p);
}

static ebb_val ndtri_exp_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val log_rest = ebb_log(g, ebb_scale(g, ebb_expm1(g, in[0]), -4));
    ebb_val w = ebb_neg(g, ebb_add(g, in[0], log_rest));
    return quantile(g, ebb_expm1(g, ebb_shift(g, in[0], M_LN2)), w);
}

static ebb_val ndtri_exp_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    (void)in, (void)which;
    return number_over(g, 1, reversed_hazard(g, out));
}

ebb_val ebb_ndtri_exp(ebb_graph *g, ebb_val log_p) {
    EBB_FORMULA(f, "ndtri_exp", 1, ndtri_exp_formula, ndtri_exp_partial);
    return ebb_special_apply(g, &f, &log_p);
}
