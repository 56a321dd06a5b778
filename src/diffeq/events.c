/* Events: which fires first, and what follows from it. */
#include <float.h>
#include <math.h>

#include "diffeq/crossings.h"
#include "diffeq/failures.h"

/* The slots: the last event to fire, whether events made the solve fail, and the search's stride;
 * each condition's value where the step began; and when each event last reset the state. */
enum { EVENT_LAST, EVENT_FAILED, EVENT_STRIDE, EVENT_VALUES };

/* How far past a reset, in steps, a condition is read to learn which side of zero it is leaving on.
 */
static const double LOOK_AHEAD = 1e-6;
static const double FURTHER = 1e4; /* So many times as far, if it had not moved. */

void ebb_ode_carry_events(ebb_graph *g, ebb_ode_plan *plan) {
    const ebb_ode_options *o = plan->options;
    if (!o->nevents)
        return;
    plan->events = ebb_ode_carry(plan, ebb_i64(g, -1));
    ebb_val *slots = plan->carry + plan->events;
    ebb_ode_carry(plan, ebb_bool(g, false));
    ebb_ode_carry(plan, ebb_f64(g, 0));
    for (size_t i = 0; i < o->nevents; i++) {
        ebb_type type = ebb_closure_output_type(o->events[i].condition, 0);
        if (type.rank != 0 || !(type.dtype == EBB_BOOL || ebb_is_float(type.dtype)))
            ebb_graph_fail(g, EBB_ERR_VALUE,
                           "an event's condition must give a boolean or float scalar, not %s",
                           ebb_type_text(type).text);
        ebb_ode_carry(plan, ebb_stop_gradient(
                                g, ebb_event_value(g, plan, &o->events[i], plan->s0, plan->y0)));
    }
    for (size_t i = 0; i < o->nevents; i++)
        ebb_ode_carry(plan, ebb_f64(g, -INFINITY));
    for (size_t i = o->nevents; i-- > 0;)
        if (ebb_event_is_boolean(&o->events[i]) && !o->events[i].reset)
            slots[EVENT_LAST] =
                ebb_where(g, slots[EVENT_VALUES + i], ebb_i64(g, (int64_t)i), slots[EVENT_LAST]);
    ebb_ode_end_with(g, ebb_any_event(g, slots[EVENT_LAST]), EBB_ODE_EVENT_OCCURRED, plan->carry);
}

ebb_val ebb_ode_events_failed(const ebb_ode_plan *plan, const ebb_val *carry) {
    return carry[plan->events + EVENT_FAILED];
}

static ebb_val value_ahead(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_event *event,
                           ebb_val s, ebb_val ds, const ebb_val *y, const ebb_val *rates) {
    ebb_val *moved = ebb_ode_list(g, plan, plan->ny), h = ebb_ode_along(g, plan, ds);
    for (size_t i = 0; i < plan->ny; i++)
        moved[i] = ebb_add(g, y[i], ebb_times_scalar(g, rates[i], h));
    return ebb_event_value(g, plan, event, ebb_add(g, s, ds), moved);
}

/* A value on the side of zero that a condition is leaving for. Its own may still be lost in
 * rounding, as when a bounce is too low to lift the ball. */
static ebb_val leaving_value(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                             const ebb_ode_event *event, ebb_val s, const ebb_val *y,
                             const ebb_val *rates) {
    double coarseness = plan->time_dtype == EBB_F32 ? 100 : 1;
    ebb_val ds = ebb_scale(g, ebb_abs(g, step->h), LOOK_AHEAD * coarseness);
    ds = ebb_maximum(g, ds, ebb_scale(g, ebb_abs(g, s), 2 * ebb_epsilon_of(plan->time_dtype)));
    ebb_val near = value_ahead(g, plan, event, s, ds, y, rates);
    if (ebb_event_is_boolean(event))
        return near;
    ebb_val here = ebb_event_value(g, plan, event, s, y);
    ebb_val far = value_ahead(g, plan, event, s, ebb_scale(g, ds, FURTHER), y, rates);
    ebb_val change = ebb_sub(g, ebb_where(g, ebb_eq(g, near, here), far, near), here);
    ebb_val size = ebb_abs(g, here);
    return ebb_where(g, ebb_lt(g, size, ebb_scale(g, ebb_abs(g, change), 4)), change, near);
}

/* Applies the reset of event `which`, and reads the conditions again a little way on, so that one
 * which is still at zero does not fire again. Another that has also crossed by now keeps its value
 * from `before`, and so fires as the next step begins. */
static void reset(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step, ebb_val which,
                  ebb_val wanted, const ebb_val *before, ebb_ode_outcome *outcome,
                  ebb_val *values) {
    const ebb_ode_options *o = plan->options;
    size_t n = plan->ny, count = n + o->nevents;
    ebb_val *changed = ebb_ode_list(g, plan, count), *results = ebb_ode_list(g, plan, count);
    ebb_val *other = ebb_ode_list(g, plan, n);
    ebb_graph *in = ebb_nest(g);
    ebb_val t = ebb_ode_along(in, plan, outcome->s);
    ebb_copy_values(changed, outcome->y, n);
    for (size_t e = 0; e < o->nevents; e++) {
        if (!o->events[e].reset)
            continue;
        ebb_ode_call(in, plan, o->events[e].reset, t, outcome->y, other);
        for (size_t i = 0; i < n; i++) {
            ebb_val value = ebb_conform(in, other[i], ebb_type_of(in, plan->y0[i]));
            changed[i] = ebb_where(in, ebb_is_event(in, which, e), value, changed[i]);
        }
    }
    ebb_ode_rates(in, plan, step, t, changed, other);
    for (size_t e = 0; e < o->nevents; e++) {
        ebb_val here = ebb_event_value(in, plan, &o->events[e], outcome->s, changed);
        ebb_val reached = ebb_event_value(in, plan, &o->events[e], outcome->s, outcome->y);
        ebb_val owed = ebb_event_fires(in, &o->events[e], before[e], reached);
        ebb_val there = leaving_value(in, plan, step, &o->events[e], outcome->s, changed, other);
        here = ebb_where(in, owed, before[e], here);
        changed[n + e] =
            ebb_stop_gradient(in, ebb_where(in, ebb_is_event(in, which, e), there, here));
    }
    ebb_copy_values(results, outcome->y, n);
    ebb_copy_values(results + n, values, o->nevents);
    ebb_close_when(g, wanted, in, changed, count, results);
    outcome->y = results;
    ebb_copy_values(values, results + n, o->nevents);
}

static void fail_with(ebb_graph *g, const ebb_ode_plan *plan, ebb_val failed, ebb_ode_result result,
                      ebb_val *next) {
    ebb_ode_end_with(g, failed, result, next);
    next[plan->events + EVENT_FAILED] = ebb_or(g, next[plan->events + EVENT_FAILED], failed);
}

/* An event that fires again before time has moved, as the bounces of a ball that comes to rest do,
 * has no solution beyond it. Returns whether event `which` is one that resets. */
static ebb_val time_resets(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                           ebb_val which, ebb_val s, ebb_val *next) {
    const ebb_ode_options *o = plan->options;
    ebb_val *last = next + plan->events + EVENT_VALUES + o->nevents, resets = ebb_bool(g, false);
    s = ebb_stop_gradient(g, s);
    ebb_val size = ebb_abs(g, s);
    ebb_val instant = ebb_scale(g, ebb_add(g, size, ebb_abs(g, step->h)), 4 * DBL_EPSILON);
    for (size_t i = 0; i < o->nevents; i++) {
        if (!o->events[i].reset)
            continue;
        ebb_val fired = ebb_is_event(g, which, i);
        ebb_val piles_up = ebb_and(g, fired, ebb_le(g, ebb_sub(g, s, last[i]), instant));
        fail_with(g, plan, piles_up, EBB_ODE_DT_MIN_REACHED, next);
        last[i] = ebb_where(g, fired, s, last[i]);
        resets = ebb_or(g, resets, fired);
    }
    return resets;
}

/* An event that is not to be located fires at the step's end, if it shows there. */
ebb_val ebb_ode_handle_events(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                              ebb_ode_outcome *outcome, ebb_val *next) {
    const ebb_ode_options *o = plan->options;
    if (!o->nevents)
        return EBB_NONE;
    ebb_val *slots = next + plan->events, *values = slots + EVENT_VALUES;
    ebb_val *before = ebb_ode_list(g, plan, 3 * o->nevents), *after = before + o->nevents;
    ebb_val *watched = after + o->nevents, which = ebb_i64(g, -1);
    ebb_val accepted = ebb_is_none(outcome->accepted) ? ebb_bool(g, true) : outcome->accepted;
    bool any_float = false, any_reset = false;
    for (size_t i = o->nevents; i-- > 0;) {
        const ebb_ode_event *event = &o->events[i];
        bool is_float = !ebb_event_is_boolean(event);
        after[i] = ebb_stop_gradient(g, ebb_event_value(g, plan, event, outcome->s, outcome->y));
        before[i] = values[i];
        values[i] = ebb_where(g, accepted, after[i], before[i]);
        ebb_val shows = ebb_and(g, accepted, ebb_event_fires(g, event, before[i], after[i]));
        if (is_float && event->locate)
            shows = ebb_bool(g, false);
        which = ebb_where(g, shows, ebb_i64(g, (int64_t)i), which);
        watched[i] = is_float ? ebb_not(g, shows) : EBB_NONE;
        any_float |= is_float;
        any_reset |= event->reset != NULL;
    }
    if (any_float) {
        ebb_event_search search = {plan,    step, watched, after, before, slots[EVENT_STRIDE],
                                   EBB_NONE};
        ebb_ode_outcome cut = *outcome;
        ebb_val crossed = ebb_find_crossing(g, &search, &cut);
        slots[EVENT_STRIDE] = search.stride;
        /* A NaN matters only if nothing else ends the step. */
        ebb_val is_nan = ebb_is_event(g, crossed, o->nevents);
        fail_with(g, plan, ebb_and(g, is_nan, ebb_not(g, ebb_any_event(g, which))),
                  EBB_ODE_NONFINITE, next);
        ebb_val is_excused = ebb_and(g, is_nan, ebb_any_event(g, which));
        outcome->s = ebb_where(g, is_excused, outcome->s, cut.s);
        for (size_t i = 0; i < plan->ny; i++)
            cut.y[i] = ebb_where(g, is_excused, outcome->y[i], cut.y[i]);
        outcome->y = cut.y;
        ebb_val is_crossing = ebb_and(g, ebb_any_event(g, crossed), ebb_not(g, is_nan));
        which = ebb_where(g, is_crossing, crossed, which);
    }
    ebb_val happened = ebb_any_event(g, which);
    ebb_val resets = time_resets(g, plan, step, which, outcome->s, next);
    slots[EVENT_LAST] = ebb_where(g, happened, which, slots[EVENT_LAST]);
    ebb_ode_end_with(g, ebb_and(g, happened, ebb_not(g, resets)), EBB_ODE_EVENT_OCCURRED, next);
    if (!any_reset)
        return EBB_NONE;
    reset(g, plan, step, which, resets, before, outcome, values);
    return resets;
}
