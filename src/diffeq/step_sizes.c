/* Where steps end: on a constant grid, at given times, or as the controller proposes. */
#include <float.h>
#include <math.h>

#include "diffeq/failures.h"
#include "diffeq/step_sizes.h"
#include "diffeq/turns.h"
#include "ebbtide/arrange.h"
#include "ebbtide/statistics.h"

/* A switch that is worked out from the field is known to within so many ulps. */
static const double SWITCH_ULPS = 4;

/* Rising times between two infinities, so that every s has a neighbour on each side. */
static ebb_val fenced(ebb_graph *g, const ebb_ode_plan *plan, ebb_val ts) {
    if (ebb_is_none(ts))
        return ts;
    if (ebb_rank(g, ts) != 1)
        return ebb_graph_fail(g, EBB_ERR_SHAPE,
                              "step_ts and jump_ts must be vectors, not of shape %s",
                              ebb_shape_text(ebb_type_of(g, ts)).text);
    ebb_val parts[3];
    parts[0] = ebb_filled_rows(g, 1, ebb_scalar_type(EBB_F64), -INFINITY);
    parts[1] = ebb_sort(g, ebb_ode_own_time(g, plan, ts), 0);
    parts[2] = ebb_filled_rows(g, 1, ebb_scalar_type(EBB_F64), INFINITY);
    return ebb_concatenate(g, parts, 3, 0);
}

static ebb_val place_after(ebb_graph *g, ebb_val times, ebb_val s) {
    return ebb_searchsorted(g, times, s, true);
}

static void prepare_grid(ebb_graph *g, ebb_ode_plan *plan) {
    ebb_val ts = plan->options->step_to;
    if (ebb_rank(g, ts) != 1 || ebb_size(g, ts) < 2) {
        ebb_graph_fail(g, EBB_ERR_SHAPE, "the times to step to must be a vector of at least two");
        return;
    }
    plan->grid = ebb_ode_own_time(g, plan, ts);
    ebb_val gaps = ebb_diff(g, plan->grid, 0);
    ebb_ode_require(g, plan, ebb_gt(g, gaps, ebb_f64(g, 0)),
                    "the times to step to must run strictly from t0 towards t1", NULL, 0);
    ebb_val starts = ebb_eq(g, ebb_at(g, plan->grid, 0), plan->s0);
    ebb_val ends = ebb_eq(g, ebb_at(g, plan->grid, ebb_size(g, ts) - 1), plan->s1);
    ebb_ode_require(g, plan, ebb_and(g, starts, ends),
                    "the times to step to must begin with t0 and end with t1", NULL, 0);
}

/* The ends were rounded to the user's type, so a grid may miss t1 by that much and still mean it.
 */
static void prepare_constant(ebb_graph *g, ebb_ode_plan *plan) {
    ebb_val first = ebb_abs(g, plan->s0);
    ebb_val reach = ebb_add(g, first, ebb_abs(g, plan->s1));
    ebb_val rounding = ebb_scale(g, reach, 2 * ebb_epsilon_of(plan->time_dtype));
    plan->slack = ebb_minimum(g, rounding, ebb_scale(g, plan->dt, 0.5));
}

void ebb_ode_prepare_steps(ebb_graph *g, ebb_ode_plan *plan) {
    const ebb_ode_options *o = plan->options;
    if (o->chooser)
        return;
    bool has_dt0 = !ebb_is_none(o->dt0), has_grid = !ebb_is_none(o->step_to);
    if (has_grid && (has_dt0 || o->controller))
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "the times to step to leave no place for dt0 or a controller");
    if (!has_grid && !has_dt0 && !o->controller)
        ebb_graph_fail(g, EBB_ERR_VALUE, "constant steps need a step size: give dt0");
    if (has_dt0 && ebb_rank(g, o->dt0) != 0)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "dt0 must be a scalar");
    if (has_dt0) {
        plan->dt = ebb_ode_along(g, plan, ebb_convert(g, o->dt0, EBB_F64));
        ebb_val onward = ebb_gt(g, plan->dt, ebb_f64(g, 0));
        ebb_ode_require(g, plan, ebb_or(g, onward, ebb_eq(g, plan->s0, plan->s1)),
                        "dt0 is {}, but must have the sign of t1 - t0", &o->dt0, 1);
    }
    if (o->controller) {
        plan->stops = fenced(g, plan, o->controller->step_ts);
        plan->jumps = fenced(g, plan, o->controller->jump_ts);
        ebb_ode_find_switches(g, plan);
    } else if (has_grid) {
        prepare_grid(g, plan);
    } else {
        prepare_constant(g, plan);
    }
}

/* Without a controller, the one slot is the number of the next point of the grid. */
void ebb_ode_carry_steps(ebb_graph *g, ebb_ode_plan *plan, const ebb_ode_step *start) {
    if (plan->options->chooser)
        ebb_ode_carry_chooser(g, plan);
    else if (plan->options->controller)
        ebb_ode_carry_controller(g, plan, start);
    else
        plan->control =
            ebb_ode_carry(plan, ebb_is_none(plan->grid) ? ebb_f64(g, 1) : ebb_i64(g, 1));
}

/* The jump moved by about `side` ulps of the user's time. An infinity stays as it is. */
static ebb_val beside(ebb_graph *g, const ebb_ode_plan *plan, ebb_val jump, double side) {
    ebb_val size = ebb_abs(g, jump);
    size = ebb_minimum(g, size, ebb_f64(g, DBL_MAX));
    ebb_val ulp = ebb_scale(g, size, side * ebb_epsilon_of(plan->time_dtype));
    return ebb_add(g, jump, ebb_shift(g, ulp, side * ebb_smallest_normal(plan->time_dtype)));
}

ebb_val ebb_ode_past_switch(ebb_graph *g, const ebb_ode_plan *plan, ebb_val s) {
    return beside(g, plan, s, SWITCH_ULPS);
}

/* The nearer of `limit` and the next of `times`. A tie takes the derivative of the limit. */
static ebb_val nearer(ebb_graph *g, ebb_val limit, ebb_val times, ebb_val s) {
    if (ebb_is_none(times))
        return limit;
    ebb_val next = ebb_row_at(g, times, place_after(g, times, s));
    return ebb_where(g, ebb_lt(g, next, limit), next, limit);
}

/* A stop bounds the step that ends on it as a jump does: if the field does jump there, a stage on
 * the far side would spoil the derivative in that time however small the step. A custom method is
 * spared, since it takes the length of its step from these times. */
void ebb_ode_bound_times(ebb_graph *g, const ebb_ode_plan *plan, ebb_val s, ebb_ode_step *step) {
    ebb_val stops = plan->options->method == EBB_ODE_CUSTOM ? EBB_NONE : plan->stops;
    if (ebb_is_none(plan->jumps) && ebb_is_none(stops) && !plan->gaps)
        return;
    ebb_val last = ebb_f64(g, -INFINITY);
    if (!ebb_is_none(plan->jumps))
        last =
            ebb_row_at(g, plan->jumps, ebb_sub(g, place_after(g, plan->jumps, s), ebb_int(g, 1)));
    ebb_val next = nearer(g, nearer(g, ebb_f64(g, INFINITY), plan->jumps, s), stops, s);
    ebb_val behind = beside(g, plan, last, 1);
    ebb_val ahead = beside(g, plan, next, -1);
    if (plan->gaps) {
        ebb_ode_switches_near(g, plan, ebb_ode_past_switch(g, plan, s), &last, &next);
        behind = ebb_maximum(g, behind, ebb_ode_past_switch(g, plan, last));
        ahead = ebb_minimum(g, ahead, beside(g, plan, next, -SWITCH_ULPS));
    }
    behind = ebb_convert(g, ebb_ode_along(g, plan, behind), plan->time_dtype);
    ahead = ebb_convert(g, ebb_ode_along(g, plan, ahead), plan->time_dtype);
    step->earliest = ebb_minimum(g, behind, ahead);
    step->latest = ebb_maximum(g, behind, ahead);
}

static ebb_val up_to(ebb_graph *g, ebb_val s, ebb_val limit, ebb_val slack) {
    return ebb_where(g, ebb_ge(g, s, ebb_sub(g, limit, slack)), limit, s);
}

ebb_val ebb_ode_step_end(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *now,
                         ebb_val *at_jump) {
    ebb_val s = now[EBB_SLOT_TIME], control = now[plan->control];
    if (plan->options->chooser) { /* Its sums of steps are rounded to the user's type. */
        ebb_val rounding = ebb_scale(g, ebb_abs(g, control), 8 * ebb_epsilon_of(plan->time_dtype));
        return up_to(g, control, plan->s1, rounding);
    }
    if (!ebb_is_none(plan->grid))
        return ebb_row_at(g, plan->grid, control);
    if (!plan->options->controller)
        return up_to(g, ebb_add(g, plan->s0, ebb_mul(g, control, plan->dt)), plan->s1, plan->slack);
    ebb_val limit = nearer(g, nearer(g, plan->s1, plan->jumps, s), plan->stops, s);
    ebb_val last = EBB_NONE, next = EBB_NONE, sees_rows = EBB_NONE;
    if (plan->gaps) {
        sees_rows = ebb_ode_switches_near(g, plan, ebb_ode_past_switch(g, plan, s), &last, &next);
        limit = ebb_where(g, ebb_lt(g, ebb_ode_past_switch(g, plan, next), limit), next, limit);
    }
    ebb_val slack = ebb_scale(g, ebb_abs(g, s), 100 * DBL_EPSILON);
    ebb_val end = up_to(g, ebb_add(g, s, control), limit, slack);
    if (plan->turns[0] || plan->turns[1] || plan->turns[2]) {
        ebb_val from = ebb_ode_past_switch(g, plan, s);
        ebb_val to = ebb_where(g, sees_rows, from, beside(g, plan, end, -SWITCH_ULPS));
        end = ebb_ode_first_turn(g, plan, from, to, end);
    }
    if (!ebb_is_none(plan->jumps))
        *at_jump = ebb_ge(g, end, ebb_row_at(g, plan->jumps, place_after(g, plan->jumps, s)));
    if (plan->gaps) {
        ebb_val switches = ebb_gt(g, ebb_ode_past_switch(g, plan, end), next);
        switches = ebb_and(g, switches, ebb_lt(g, end, plan->s1));
        *at_jump = ebb_is_none(*at_jump) ? switches : ebb_or(g, *at_jump, switches);
    }
    return end;
}

ebb_val ebb_ode_step_size(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *now) {
    if (plan->options->chooser)
        return ebb_sub(g, now[plan->control], now[EBB_SLOT_TIME]);
    if (plan->options->controller)
        return now[plan->control];
    if (ebb_is_none(plan->grid))
        return plan->dt;
    ebb_val gaps = ebb_diff(g, plan->grid, 0);
    return ebb_row_at(g, gaps, ebb_sub(g, now[plan->control], ebb_i64(g, 1)));
}
