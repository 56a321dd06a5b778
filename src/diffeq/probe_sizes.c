/* The probe's direction. Its tolerance grows with it, so a parameter that it moves too far hides
 * the errors of the others; and one that it moves too little has errors below the state's
 * tolerance. */
#include "diffeq/probe.h"
#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "transform/engines.h"

/* A parameter is moved at least enough to change y by its own size so many times in the interval.
 */
static const double LEAST_TURNS = 10;

/* The field is read this far into the interval and from y0, where no term is likely to vanish. */
static const double ASIDE = 0.0381966;

/* Its own size, or the size below which atol takes over from rtol. */
ebb_val ebb_size_of_start(ebb_graph *g, const ebb_ode_plan *plan, ebb_val y) {
    ebb_dtype dtype = ebb_dtype_of(g, y);
    ebb_val atol = ebb_convert(g, plan->atol, dtype), one = ebb_float(g, 1);
    ebb_val least = ebb_minimum(g, ebb_div(g, atol, ebb_convert(g, plan->rtol, dtype)), one);
    least = ebb_where(g, ebb_gt(g, least, ebb_float(g, 0)), least, one);
    return ebb_stop_gradient(g, ebb_maximum(g, ebb_abs(g, y), least));
}

/* An infinite parameter, such as a bound, is not moved. */
ebb_val ebb_size_of_change(ebb_graph *g, ebb_val parameter) {
    ebb_val size = ebb_maximum(g, ebb_abs(g, parameter), ebb_float(g, 1));
    return ebb_where(g, ebb_isfinite(g, parameter), size, ebb_float(g, 0));
}

static ebb_val at_least(ebb_graph *g, ebb_val least, ebb_val x) {
    ebb_val largest =
        ebb_size(g, x) ? ebb_reduce(g, ebb_ravel(g, x), EBB_COMBINE_MAX, (int[]){0}, 1) : least;
    largest = ebb_convert(g, largest, EBB_F64);
    return ebb_where(g, ebb_gt(g, largest, least), largest, least);
}

/* The rate at which a unit of each wanted input changes y, in units of y's sizes. */
static void find_effects(ebb_graph *g, const ebb_body *field, const ebb_val *point,
                         const ebb_val *sizes, const bool *wanted, ebb_val *effects) {
    size_t ny = field->noutputs;
    ebb_val *args = EBB_NEW(g, ebb_val, 2 * field->ninputs + ny);
    if (!args)
        return;
    ebb_val *inputs = args + field->ninputs, *rates = inputs + field->ninputs;
    ebb_graph *in = ebb_nest(g);
    for (size_t i = 0; i < field->ninputs; i++) {
        inputs[i] = ebb_input(in, field->nodes[i].type);
        args[i] = i > ny ? point[i] : ebb_add(g, point[i], ebb_scale(g, sizes[i], ASIDE));
    }
    args[0] = ebb_where(g, ebb_isfinite(g, args[0]), args[0], point[0]);
    ebb_inline(in, field, inputs, rates);
    for (size_t i = 0; i < ny; i++)
        rates[i] = ebb_conform(in, rates[i], ebb_type_of(g, sizes[1 + i]));
    const ebb_closure *pullback = ebb_vjp(g, ebb_nest_close(in, rates, ny), args, wanted, rates);
    for (size_t i = 0; i < ny; i++)
        rates[i] = ebb_scattered(g, ebb_div(g, ebb_float(g, 1), sizes[1 + i]), i);
    ebb_apply(g, pullback, rates, inputs);
    for (size_t i = 0, next = 0; i < field->ninputs; i++)
        if (wanted[i])
            effects[i] = ebb_abs(g, inputs[next++]);
}

/* A size falls, to no less than the parameter itself, if its effect would outrun every rate in the
 * model. It rises, by no more than the size of y, if the effect would not show. */
void ebb_weigh_changes(ebb_graph *g, const ebb_body *field, const ebb_val *point, ebb_val *sizes) {
    size_t first = 1 + field->noutputs, count = field->ninputs;
    ebb_val *effects = EBB_NEW(g, ebb_val, count);
    bool *wanted = EBB_NEW(g, bool, count);
    if (!wanted || !effects)
        return;
    for (size_t i = 1; i < count; i++)
        wanted[i] = !ebb_is_none(sizes[i]);
    find_effects(g, field, point, sizes, wanted, effects);
    ebb_val slowest = ebb_div(g, ebb_f64(g, LEAST_TURNS), ebb_convert(g, sizes[0], EBB_F64));
    slowest = ebb_abs(g, slowest);
    ebb_val fastest = slowest, most = ebb_f64(g, 1);
    for (size_t i = 1; i < count; i++) {
        if (i < first)
            most = at_least(g, most, sizes[i]);
        if (wanted[i])
            fastest = at_least(g, fastest,
                               ebb_mul(g, effects[i], i < first ? sizes[i] : ebb_abs(g, point[i])));
    }
    for (size_t i = first; i < count; i++) {
        if (!wanted[i])
            continue;
        ebb_dtype dtype = ebb_dtype_of(g, sizes[i]);
        ebb_val low = ebb_div(g, ebb_convert(g, slowest, dtype), effects[i]);
        low = ebb_minimum(g, low, ebb_times_scalar(g, sizes[i], most));
        ebb_val high = ebb_div(g, ebb_convert(g, fastest, dtype), effects[i]);
        ebb_val size = ebb_maximum(g, low, ebb_minimum(g, sizes[i], high));
        sizes[i] = ebb_where(g, ebb_gt(g, size, ebb_float(g, 0)), size, sizes[i]);
    }
}
