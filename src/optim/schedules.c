/* Values that change with the step count. */
#include <math.h>

#include "ebbtide/optim.h"
#include "graph/graph.h"

/* max(count, 0) / steps, or 0 if there are no steps. */
static ebb_val elapsed(ebb_graph *g, ebb_val count, ebb_val steps) {
    ebb_val zero = ebb_float(g, 0);
    ebb_val ratio =
        ebb_div(g, ebb_maximum(g, ebb_convert(g, count, ebb_default_float(g)), zero), steps);
    return ebb_where(g, ebb_gt(g, steps, zero), ratio, zero);
}

static ebb_val progress(ebb_graph *g, ebb_val count, ebb_val steps) {
    ebb_val ratio = elapsed(g, count, steps);
    return ebb_minimum(g, ratio, ebb_float(g, 1));
}

static ebb_val between(ebb_graph *g, ebb_val first, ebb_val last, ebb_val left, ebb_val power) {
    ebb_val weight = ebb_pow(g, left, power);
    return ebb_add(g, last, ebb_mul(g, ebb_sub(g, first, last), weight));
}

ebb_val ebb_polynomial_schedule(ebb_graph *g, ebb_val count, ebb_val first, ebb_val last,
                                ebb_val steps, ebb_val power) {
    ebb_val left = ebb_shift(g, ebb_neg(g, progress(g, count, steps)), 1);
    return between(g, first, last, left, power);
}

ebb_val ebb_cosine_schedule(ebb_graph *g, ebb_val count, ebb_val first, ebb_val last, ebb_val steps,
                            ebb_val power) {
    ebb_val cosine = ebb_cos(g, ebb_scale(g, progress(g, count, steps), M_PI));
    return between(g, first, last, ebb_scale(g, ebb_shift(g, cosine, 1), 0.5), power);
}

ebb_val ebb_exponential_schedule(ebb_graph *g, ebb_val count, ebb_val first, ebb_val rate,
                                 ebb_val steps, bool staircase) {
    ebb_val exponent = elapsed(g, count, steps);
    return ebb_mul(g, first, ebb_pow(g, rate, staircase ? ebb_floor(g, exponent) : exponent));
}

ebb_val ebb_piecewise_schedule(ebb_graph *g, ebb_val count, ebb_val first, ebb_val boundaries,
                               ebb_val factors) {
    if (ebb_rank(g, boundaries) != 1 ||
        !ebb_same_shape(ebb_type_of(g, boundaries), ebb_type_of(g, factors)))
        return ebb_graph_fail(g, EBB_ERR_SHAPE,
                              "a schedule's boundaries and factors must be vectors of one length");
    ebb_val reached = ebb_ge(g, ebb_expand_dims(g, count, -1), boundaries);
    ebb_val applied = ebb_where(g, reached, factors, ebb_float(g, 1));
    return ebb_mul(g, first, ebb_reduce(g, applied, EBB_COMBINE_MUL, (int[]){-1}, 1));
}
