/* Steps are chosen for the state, so a condition may cross zero and come back within one. The
 * interpolant is therefore read in strides of their own, short enough for a parabola through three
 * values to show that none is hidden. Most steps take one stride. */
#include "diffeq/crossings.h"

#include "diffeq/thresholds.h"
#include "ebbtide/numeric.h"
#include "graph/iterate.h"

enum { BISECTIONS = 60 }; /* Enough for every bit of a time. */

/* As shares of a step. A jump in a condition is never resolved, so strides need a floor. */
static const double FIRST_STRIDE = 0.00618, LEAST_STRIDE = 0x1p-14, LEAST_STRIDE_IN_F32 = 0x1p-8;

ebb_val ebb_event_value(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_event *event,
                        ebb_val s, const ebb_val *y) {
    ebb_val value = EBB_NONE;
    ebb_ode_call(g, plan, event->condition, ebb_ode_along(g, plan, s), y, &value);
    return ebb_convert(g, value, ebb_event_is_boolean(event) ? EBB_BOOL : EBB_F64);
}

ebb_val ebb_event_fires(ebb_graph *g, const ebb_ode_event *event, ebb_val before, ebb_val after) {
    if (ebb_event_is_boolean(event))
        return after;
    if (event->direction == 0) {
        ebb_val old_sign = ebb_sign(g, before);
        ebb_val change = ebb_abs(g, ebb_sub(g, ebb_sign(g, after), old_sign));
        return ebb_gt(g, change, ebb_f64(g, 0));
    }
    ebb_val low = event->direction > 0 ? before : after,
            high = event->direction > 0 ? after : before;
    ebb_val under = ebb_le(g, low, ebb_f64(g, 0));
    return ebb_and(g, under, ebb_gt(g, high, ebb_f64(g, 0)));
}

/* Over a jump of the field, the interpolant's slope mixes both sides. An event there is reached at
 * the first side's rate, so y takes the derivatives of the midpoint rule up to there. */
static void move_as_before_jump(ebb_graph *g, const ebb_event_search *search, ebb_val t,
                                ebb_val *y) {
    const ebb_ode_step *step = search->step;
    ebb_val *rates = ebb_ode_list(g, search->plan, search->plan->ny), dt = ebb_sub(g, t, step->t);
    ebb_ode_rates(g, search->plan, step, step->t, step->y, rates);
    ebb_val *middle = ebb_ode_list(g, search->plan, search->plan->ny), half = ebb_scale(g, dt, 0.5);
    half = ebb_sub(g, half, ebb_stop_gradient(g, half)); /* The middle may be past the jump. */
    for (size_t i = 0; i < search->plan->ny; i++)
        middle[i] = ebb_add(g, step->y[i], ebb_times_scalar(g, rates[i], half));
    ebb_ode_rates(g, search->plan, step, ebb_add(g, step->t, half), middle, rates);
    for (size_t i = 0; i < search->plan->ny; i++) {
        ebb_val line = ebb_add(g, step->y[i], ebb_times_scalar(g, rates[i], dt));
        ebb_val change = ebb_sub(g, line, ebb_stop_gradient(g, line));
        y[i] = ebb_where(g, search->jumps, ebb_add(g, ebb_stop_gradient(g, y[i]), change), y[i]);
    }
}

static ebb_val *state_at(ebb_graph *g, const ebb_event_search *search, ebb_val s) {
    ebb_val *y = ebb_ode_list(g, search->plan, search->plan->ny);
    ebb_ode_interpolate(g, search->plan, search->step, ebb_ode_along(g, search->plan, s), y);
    if (!ebb_is_none(search->jumps))
        move_as_before_jump(g, search, ebb_ode_along(g, search->plan, s), y);
    return y;
}

/* Booleans are left as no value. */
static ebb_val *values_at(ebb_graph *g, const ebb_event_search *search, ebb_val s) {
    const ebb_ode_options *o = search->plan->options;
    ebb_val *y = state_at(g, search, s), *values = ebb_ode_list(g, search->plan, o->nevents);
    for (size_t i = 0; i < o->nevents; i++)
        if (!ebb_is_none(search->watched[i]))
            values[i] = ebb_event_value(g, search->plan, &o->events[i], s, y);
    return values;
}

/* The first watched event that fires between these values. */
static ebb_val first_fired(ebb_graph *g, const ebb_event_search *search, const ebb_val *before,
                           const ebb_val *after) {
    const ebb_ode_options *o = search->plan->options;
    ebb_val which = ebb_i64(g, -1), otherwise = which;
    for (size_t i = o->nevents; i-- > 0;) {
        if (ebb_is_none(search->watched[i]))
            continue;
        ebb_val fires = ebb_event_fires(g, &o->events[i], before[i], after[i]);
        fires = ebb_and(g, search->watched[i], fires);
        which = ebb_where(g, fires, ebb_i64(g, (int64_t)i), which);
        ebb_val is_nan = ebb_isnan(g, after[i]);
        otherwise = ebb_where(g, is_nan, ebb_i64(g, (int64_t)o->nevents), otherwise);
    }
    return ebb_where(g, ebb_any_event(g, which), which, otherwise);
}

/* Unless the parabola through three values is plainly monotonic, or plainly clear of zero. */
static ebb_val may_hide_crossing(ebb_graph *g, ebb_val first, ebb_val middle, ebb_val last) {
    ebb_val ends = ebb_add(g, first, last);
    ebb_val bend = ebb_abs(g, ebb_sub(g, ends, ebb_scale(g, middle, 2)));
    ebb_val rise = ebb_scale(g, ebb_abs(g, ebb_sub(g, last, first)), 0.25);
    ebb_val least = ebb_abs(g, first);
    least = ebb_minimum(g, least, ebb_abs(g, middle));
    least = ebb_minimum(g, least, ebb_abs(g, last));
    ebb_val is_bent = ebb_gt(g, bend, ebb_maximum(g, rise, ebb_scale(g, least, 0.25)));
    ebb_val middle_is_nan = ebb_isnan(g, middle);
    return ebb_or(g, is_bent, ebb_and(g, middle_is_nan, ebb_isfinite(g, ends)));
}

/* A bracket is the three from LOW on. The values at LOW follow the rest. */
enum { WALKING, STRIDE, LOW, HIGH, WHICH, VALUES };

typedef struct {
    const ebb_event_search *search;
    ebb_val end, least_stride;
} walk;

static void take_stride(ebb_graph *g, const void *context, ebb_val *now) {
    const walk *self = context;
    const ebb_event_search *search = self->search;
    size_t count = search->plan->options->nevents;
    ebb_val low = now[LOW], *first = now + VALUES;
    ebb_val stride = ebb_maximum(g, now[STRIDE], self->least_stride);
    ebb_val high = ebb_minimum(g, ebb_add(g, low, stride), self->end);
    ebb_val is_last = ebb_not(g, ebb_lt(g, high, self->end)), doubtful = ebb_bool(g, false);
    ebb_val half = ebb_scale(g, ebb_sub(g, high, low), 0.5);
    ebb_val *middle = values_at(g, search, ebb_add(g, low, half));
    ebb_val *last = values_at(g, search, high);
    for (size_t i = 0; i < count; i++) {
        if (ebb_is_none(search->watched[i]))
            continue;
        last[i] = ebb_where(g, is_last, search->after[i], last[i]);
        ebb_val hides = may_hide_crossing(g, first[i], middle[i], last[i]);
        doubtful = ebb_or(g, doubtful, ebb_and(g, search->watched[i], hides));
    }
    doubtful = ebb_and(g, doubtful, ebb_gt(g, half, self->least_stride));
    now[HIGH] = high;
    now[WHICH] = first_fired(g, search, first, last);
    ebb_val is_over = ebb_or(g, is_last, ebb_any_event(g, now[WHICH]));
    now[WALKING] = ebb_or(g, doubtful, ebb_not(g, is_over));
    now[STRIDE] = ebb_where(g, doubtful, half, ebb_maximum(g, stride, ebb_scale(g, half, 4)));
    ebb_val moves_on = ebb_not(g, ebb_or(g, doubtful, is_over));
    now[LOW] = ebb_where(g, moves_on, high, low);
    for (size_t i = 0; i < count; i++)
        if (!ebb_is_none(search->watched[i]))
            first[i] = ebb_where(g, ebb_and(g, moves_on, search->watched[i]), last[i], first[i]);
}

/* Narrows the bracket from the whole step to the first stride in which something fires. */
static void walk_through(ebb_graph *g, ebb_event_search *search, ebb_val accepted,
                         ebb_val *bracket) {
    const ebb_ode_plan *plan = search->plan;
    size_t count = plan->options->nevents;
    ebb_graph *in = ebb_nest(g);
    ebb_val length = ebb_sub(in, bracket[1], bracket[0]),
            *now = ebb_ode_list(g, plan, VALUES + count);
    ebb_val least = ebb_scale(in, ebb_abs(in, bracket[0]), 8 * ebb_epsilon_of(plan->time_dtype));
    double share = plan->time_dtype == EBB_F32 ? LEAST_STRIDE_IN_F32 : LEAST_STRIDE;
    walk self = {search, bracket[1], ebb_add(in, least, ebb_scale(in, length, share))};
    ebb_val has_stride = ebb_gt(in, search->stride, ebb_f64(in, 0));
    now[WALKING] = accepted;
    now[STRIDE] = ebb_where(in, has_stride, search->stride, ebb_scale(in, length, FIRST_STRIDE));
    ebb_copy_values(now + LOW, bracket, 3);
    ebb_copy_values(now + VALUES, search->before, count);
    ebb_iterate(in, take_stride, &self, now, VALUES + count);
    ebb_close_frozen(g, in, now, VALUES + count, now);
    search->stride = ebb_where(g, accepted, now[STRIDE], search->stride);
    ebb_copy_values(bracket, now + LOW, 3);
    ebb_copy_values(search->before, now + VALUES, count);
}

/* Narrows {low, high, which} to the first crossing. `high` stays just past it. */
static void bisect(ebb_graph *g, const ebb_event_search *search, ebb_val *bracket) {
    ebb_graph *frozen = ebb_nest(g), *in = ebb_nest(frozen);
    ebb_val now[3];
    ebb_inputs_like(in, bracket, 3, now);
    ebb_val middle = ebb_scale(in, ebb_add(in, now[0], now[1]), 0.5);
    ebb_val which = first_fired(in, search, search->before, values_at(in, search, middle));
    ebb_val inside = ebb_gt(in, middle, now[0]);
    ebb_val crossed = ebb_and(in, inside, ebb_any_event(in, which));
    now[0] = ebb_where(in, crossed, now[0], middle);
    now[1] = ebb_where(in, crossed, middle, now[1]);
    now[2] = ebb_where(in, crossed, which, now[2]);
    ebb_scan(frozen, ebb_nest_close(in, now, 3), bracket, 3, BISECTIONS, false, now);
    ebb_close_frozen(g, frozen, now, 3, bracket);
}

/* The time s of the crossing, which moves as the condition of event `which` makes it. */
static ebb_val crossing_time(ebb_graph *g, const ebb_event_search *search, ebb_val s,
                             ebb_val which) {
    ebb_graph *in = ebb_nest(g);
    ebb_val *values = values_at(in, search, ebb_input(in, ebb_scalar_type(EBB_F64)));
    ebb_val residual = EBB_NONE;
    for (size_t i = 0; i < search->plan->options->nevents; i++)
        if (!ebb_is_none(values[i]))
            residual = ebb_is_none(residual)
                           ? values[i]
                           : ebb_where(in, ebb_is_event(in, which, i), values[i], residual);
    return ebb_as_root(g, ebb_nest_close(in, &residual, 1), s);
}

ebb_val ebb_find_crossing(ebb_graph *g, ebb_event_search *search, ebb_ode_outcome *outcome) {
    const ebb_ode_plan *plan = search->plan;
    ebb_val accepted = ebb_is_none(outcome->accepted) ? ebb_bool(g, true) : outcome->accepted;
    ebb_val bracket[3] = {ebb_ode_along(g, plan, search->step->t), outcome->s, ebb_i64(g, -1)};
    if (plan->problem->stochastic) { /* Its interpolant is not its path. */
        ebb_val fired = first_fired(g, search, search->before, search->after);
        bracket[2] = ebb_where(g, accepted, fired, bracket[2]);
    } else {
        walk_through(g, search, accepted, bracket);
    }

    size_t count = 2 + plan->ny;
    ebb_val *found = ebb_ode_list(g, plan, 2 * count), *results = found + count;
    results[0] = bracket[2];
    results[1] = outcome->s;
    ebb_copy_values(results + 2, outcome->y, plan->ny);
    ebb_val happened = ebb_any_event(g, bracket[2]);
    ebb_graph *in = ebb_nest(g);
    bisect(in, search, bracket);
    search->jumps = ebb_ode_field_jumps(in, plan, search->step);
    found[0] = bracket[2];
    found[1] = crossing_time(in, search, bracket[1], bracket[2]);
    ebb_copy_values(found + 2, state_at(in, search, found[1]), plan->ny);
    ebb_close_when(g, happened, in, found, count, results);
    outcome->s = results[1];
    outcome->y = results + 2;
    return results[0];
}
