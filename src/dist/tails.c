/* The two tails of a distribution of scalars, and their inverses. */
#include <math.h>

#include "dist/dist.h"
#include "ebbtide/control.h"
#include "ebbtide/numeric.h"
#include "ebbtide/special.h"

static ebb_val truth(ebb_graph *g, bool value) {
    return ebb_int_as(g, EBB_BOOL, value);
}

/* Opens the scope in the width that the family needs, and gives the type of the result. */
static ebb_dtype open_wide_enough(ebb_scope *scope, ebb_graph *g, const ebb_dist *d, ebb_val x) {
    ebb_dtype dtype = ebb_dist_open_exactly(scope, g, d, x);
    if (scope->dtype != EBB_F64 && ebb_family_is_delicate(d->family))
        ebb_dist_open_scope(scope, g, d, ebb_convert(g, ebb_convert(g, x, dtype), EBB_F64));
    return dtype;
}

static ebb_val tail_inside(ebb_graph *g, const ebb_dist *d, ebb_val x, ebb_val upper,
                           ebb_family_formula which) {
    ebb_scope scope;
    ebb_dtype dtype = open_wide_enough(&scope, g, d, x);
    ebb_scope_define(&scope, "upper", upper);
    ebb_formula(&scope, "side = if(upper, -1, 1);");
    if (ebb_family_has(d->family, which))
        return ebb_convert(g, ebb_dist_apply(&scope, d, which), dtype);
    if (which == EBB_FORMULA_tail)
        return ebb_convert(g, ebb_exp(g, ebb_dist_apply(&scope, d, EBB_FORMULA_log_tail)), dtype);
    ebb_val both[2] = {ebb_dist_apply(&scope, d, EBB_FORMULA_tail)};
    if (ebb_graph_failed(g))
        return ebb_poison();
    both[1] = tail_inside(g, d, x, ebb_not(g, upper), EBB_FORMULA_tail);
    ebb_val result =
        ebb_formula_of(g, "where(p < 0.5, log(p), log1p(-q))", "p q", both, 2, EBB_NONE, EBB_NONE);
    return ebb_convert(g, result, dtype);
}

ebb_val ebb_dist_tail(ebb_graph *g, const ebb_dist *d, ebb_val x, ebb_val upper, bool logged) {
    if (!d)
        return ebb_no_distribution(g);
    const ebb_support *support = d->support;
    if (support->discrete)
        x = ebb_floor(g, x);
    ebb_val p = tail_inside(g, d, x, upper, logged ? EBB_FORMULA_log_tail : EBB_FORMULA_tail);
    ebb_val none = ebb_float_as(g, ebb_dtype_of(g, p), logged ? -INFINITY : 0);
    ebb_val all = ebb_float_as(g, ebb_dtype_of(g, p), logged ? 0 : 1);

    /* The ends are selected, so that they have no slope in the parameters. */
    bool has_start = support->discrete || (!logged && ebb_family_has(d->family, EBB_FORMULA_tail));
    ebb_val before = ebb_eq(g, x, ebb_float(g, -INFINITY)),
            after = ebb_eq(g, x, ebb_float(g, INFINITY));
    if (support->low) {
        ebb_val low = ebb_dist_of_support(g, d, support->low, x);
        before = ebb_or(g, before, has_start ? ebb_lt(g, x, low) : ebb_le(g, x, low));
    }
    if (support->high)
        after = ebb_ge(g, x, ebb_dist_of_support(g, d, support->high, x));
    p = ebb_where(g, before, ebb_where(g, upper, all, none), p);
    p = ebb_where(g, after, ebb_where(g, upper, none, all), p);
    if (support->high) /* Their formulas select, and so may lose a NaN. */
        p = ebb_where(g, ebb_isnan(g, x), ebb_float(g, NAN), p);
    return ebb_dist_over_batch(g, d, p);
}

ebb_val ebb_dist_cdf(ebb_graph *g, const ebb_dist *d, ebb_val x) {
    return ebb_dist_tail(g, d, x, truth(g, false), false);
}

ebb_val ebb_dist_sf(ebb_graph *g, const ebb_dist *d, ebb_val x) {
    return ebb_dist_tail(g, d, x, truth(g, true), false);
}

ebb_val ebb_dist_log_cdf(ebb_graph *g, const ebb_dist *d, ebb_val x) {
    return ebb_dist_tail(g, d, x, truth(g, false), true);
}

ebb_val ebb_dist_log_sf(ebb_graph *g, const ebb_dist *d, ebb_val x) {
    return ebb_dist_tail(g, d, x, truth(g, true), true);
}

/* The value at which one tail has the logarithm `target`. All is in 64 bits. */
typedef struct {
    ebb_dist d;
    ebb_val upper, target;
} search;

/* Defines `miss`, which rises with x, and `step`, which Newton's method would take off x. */
static void open_at(ebb_scope *scope, ebb_graph *g, const search *s, ebb_val x) {
    ebb_val known[3] = {s->target};
    known[1] = ebb_dist_tail(g, &s->d, x, s->upper, true);
    known[2] = ebb_dist_log_prob_inside(g, &s->d, x);
    ebb_scope_open(scope, g, "target log_tail log_prob", known, 3, x);
    ebb_scope_define(scope, "upper", s->upper);
    ebb_formula(scope, "miss = where(upper, target - log_tail, log_tail - target);"
                       "step = miss * exp(log_tail - log_prob);");
}

/* Maps -750 to 750 onto the support, with a resolution that follows the size of the value. */
static const ebb_bijector *spreading(const ebb_support *support) {
    static const ebb_bijector line = {.forward = "sinh(x)", .log_det = "log(cosh(x))"};
    return support->low || support->high ? ebb_bijector_named(support->bijector) : &line;
}

enum { PLACE, LOW, HIGH, STRIDE, IS_OPEN, NSTATE };

/* Newton's method on the spread value, which halves its bracket instead when it gains too little.
 */
static void advance(ebb_graph *g, const search *s, ebb_val *state) {
    static const char *const names[] = {"t", "low", "high", "stride", "is_open"};
    static const char *const updates[] = {"where(goes_on, next, t)", "low", "high", "abs(next - t)",
                                          "goes_on"};
    const ebb_bijector *spread = spreading(s->d.support);
    ebb_scope scope;
    open_at(&scope, g, s, ebb_dist_of_support(g, &s->d, spread->forward, state[PLACE]));
    ebb_scope_define(&scope, "log_slope",
                     ebb_dist_of_support(g, &s->d, spread->log_det, state[PLACE]));
    for (int i = 0; i < NSTATE; i++)
        ebb_scope_define(&scope, names[i], state[i]);
    ebb_formula(&scope, "low = where(miss < 0, t, low); high = where(miss < 0, high, t);"
                        "newton = t - miss * exp(log_tail - log_prob - log_slope);"
                        "gains = newton > low & newton < high & abs(newton - t) < 0.75 * stride;"
                        "reach = 2 * (1 + abs(t));"
                        "next = where(gains, clip(newton, t - reach, t + reach),"
                        "    clip((low + high) / 2, t - reach, t + reach));"
                        "goes_on = is_open & abs(miss) > 0.0000001 * (1 - target / 100000)"
                        "          & high - low > 4 * eps * abs(t) + tiny;");
    for (int i = 0; i < NSTATE; i++)
        state[i] = ebb_formula(&scope, updates[i]);
}

/* The least count whose miss is not negative is above LOW and at most HIGH. */
static void advance_count(ebb_graph *g, const search *s, ebb_val *state) {
    ebb_scope scope;
    ebb_val t = ebb_formula_of(g, "where(high < inf, floor((low + high) / 2), 2 * low + 2)",
                               "low high", state + LOW, 2, EBB_NONE, EBB_NONE);
    open_at(&scope, g, s, t);
    ebb_val is_short = ebb_formula(&scope, "miss < 0.0000000000001 * target");
    state[LOW] = ebb_where(g, ebb_and(g, state[IS_OPEN], is_short), t, state[LOW]);
    state[PLACE] = state[HIGH] =
        ebb_where(g, ebb_and(g, state[IS_OPEN], ebb_not(g, is_short)), t, state[HIGH]);
    ebb_val is_wide = ebb_formula_of(g, "high - low > 1.5 + eps * low", "low high", state + LOW, 2,
                                     EBB_NONE, EBB_NONE);
    state[IS_OPEN] = ebb_and(g, state[IS_OPEN], is_wide);
}

static ebb_val find_root(ebb_graph *g, search s) {
    s.target = ebb_stop_gradient(g, s.target);
    for (size_t i = 0; i < s.d.nparameters; i++)
        s.d.parameters[i] = ebb_stop_gradient(g, s.d.parameters[i]);
    ebb_val zeros = ebb_zeros(g, ebb_type_of(g, s.target)), start[NSTATE], state[NSTATE];
    static const double firsts[] = {[PLACE] = 0, [LOW] = -750, [HIGH] = 750, [STRIDE] = 1500};
    for (int i = 0; i < IS_OPEN; i++)
        start[i] = ebb_shift(g, zeros, firsts[i]);
    bool counts = s.d.support->discrete;
    if (counts) {
        start[LOW] = ebb_shift(g, zeros, -1);
        start[HIGH] = ebb_shift(g, zeros, INFINITY);
    }
    start[IS_OPEN] = ebb_isfinite(g, s.target);

    ebb_graph *test = ebb_nest(g), *body = ebb_nest(g);
    ebb_val any = EBB_NONE;
    for (int i = 0; i < NSTATE; i++) {
        any = ebb_input(test, ebb_type_of(g, start[i]));
        state[i] = ebb_input(body, ebb_type_of(g, start[i]));
    }
    any = ebb_reshape(test, any, 1, (int64_t[]){ebb_size(test, any)});
    any = ebb_reduce(test, any, EBB_COMBINE_MAX, (int[]){0}, 1);
    ebb_closure *goes_on = ebb_nest_close(test, &any, 1);
    (counts ? advance_count : advance)(body, &s, state);
    ebb_while(g, goes_on, ebb_nest_close(body, state, NSTATE), start, state);
    if (ebb_graph_failed(g))
        return ebb_poison();
    return counts ? state[PLACE]
                  : ebb_dist_of_support(g, &s.d, spreading(s.d.support)->forward, state[PLACE]);
}

/* Two more steps from the root polish it, and give its derivatives up to the third. */
static ebb_val invert_tails(ebb_scope *levels, const ebb_dist *d) {
    ebb_graph *g = levels->g;
    search s = {.d = *d, .upper = ebb_formula(levels, "log_Q < log_P")};
    s.target = ebb_dist_over_batch(g, d, ebb_formula(levels, "where(log_Q < log_P, log_Q, log_P)"));
    ebb_val x = find_root(g, s);
    for (int steps = 0; steps < 2 && !d->support->discrete; steps++) {
        ebb_scope scope;
        open_at(&scope, g, &s, x);
        x = ebb_formula(
            &scope,
            "x - where(abs(miss) < 0.001 * (1 - target / 100000) & isfinite(step), step, 0)");
    }
    ebb_val low =
        d->support->low ? ebb_dist_of_support(g, d, d->support->low, x) : ebb_float(g, -INFINITY);
    ebb_val high =
        d->support->high ? ebb_dist_of_support(g, d, d->support->high, x) : ebb_float(g, INFINITY);
    ebb_val known[4] = {s.target, ebb_where(g, s.upper, high, low), low, high};
    ebb_scope scope;
    open_at(&scope, g, &s, x);
    known[0] = ebb_formula(&scope, "where(miss == miss | target == -inf, target, nan)");
    return ebb_formula_of(
        g,
        "where(t > -inf, where(x < low, low, where(x > high, high, x)), where(t == t, end, nan))",
        "t end low high", known, 4, x, EBB_NONE);
}

/* `levels` defines the names of a quantile's formula, and `is_valid`, from x and y. */
static ebb_val quantile(ebb_graph *g, const ebb_dist *d, const char *levels, ebb_val x, ebb_val y) {
    if (!d)
        return ebb_no_distribution(g);
    bool searches = !ebb_family_has(d->family, EBB_FORMULA_quantile) && !d->support->event_rank;
    ebb_scope scope;
    ebb_dtype dtype = open_wide_enough(&scope, g, d, x);
    if (searches && scope.dtype != EBB_F64)
        ebb_dist_open_scope(&scope, g, d, ebb_convert(g, x, EBB_F64));
    if (!ebb_is_none(y))
        ebb_scope_define(&scope, "y", ebb_convert(g, y, scope.dtype));
    ebb_formula(&scope, levels);
    ebb_val is_valid = ebb_formula(&scope, "is_valid");
    ebb_val value =
        searches ? invert_tails(&scope, d) : ebb_dist_apply(&scope, d, EBB_FORMULA_quantile);
    value = ebb_where(g, is_valid, ebb_convert(g, value, dtype), ebb_float(g, NAN));
    return ebb_dist_over_batch(g, d, value);
}

#define IS_PROBABILITY "is_valid = x >= 0 & x <= 1;"
#define FROM_LOGS "P = exp(log_P); Q = exp(log_Q); is_valid = log_P <= 0 & log_Q <= 0;"

ebb_val ebb_dist_icdf(ebb_graph *g, const ebb_dist *d, ebb_val probability) {
    return quantile(
        g, d, "P = x; Q = 1 - x; log_P = log(x); log_Q = log1m(x); Z = ndtri(x);" IS_PROBABILITY,
        probability, EBB_NONE);
}

ebb_val ebb_dist_isf(ebb_graph *g, const ebb_dist *d, ebb_val probability) {
    return quantile(
        g, d, "Q = x; P = 1 - x; log_Q = log(x); log_P = log1m(x); Z = -ndtri(x);" IS_PROBABILITY,
        probability, EBB_NONE);
}

ebb_val ebb_dist_inverse_log_cdf(ebb_graph *g, const ebb_dist *d, ebb_val log_probability) {
    return quantile(g, d, "log_P = x; log_Q = log1mexp(-x); Z = ndtri_exp(x);" FROM_LOGS,
                    log_probability, EBB_NONE);
}

ebb_val ebb_dist_inverse_log_sf(ebb_graph *g, const ebb_dist *d, ebb_val log_probability) {
    return quantile(g, d, "log_Q = x; log_P = log1mexp(-x); Z = -ndtri_exp(x);" FROM_LOGS,
                    log_probability, EBB_NONE);
}

ebb_val ebb_dist_quantile(ebb_graph *g, const ebb_dist *d, ebb_val log_below, ebb_val log_above) {
    return quantile(g, d,
                    "lesser = where(x < y, x, y); greater = log1mexp(-lesser);"
                    "log_P = where(x < y, lesser, greater); log_Q = where(x < y, greater, lesser);"
                    "Z = where(x < y, 1, -1) * ndtri_exp(lesser);" FROM_LOGS,
                    log_below, log_above);
}

ebb_val ebb_dist_is_high(ebb_graph *g, const ebb_dist *d, ebb_val x) {
    if (d && ebb_family_has(d->family, EBB_FORMULA_quantile))
        return ebb_gt(g, x, ebb_dist_icdf(g, d, ebb_float(g, 0.5)));
    ebb_val log_below = ebb_dist_log_cdf(g, d, x);
    return ebb_gt(g, log_below, ebb_float(g, -M_LN2));
}
