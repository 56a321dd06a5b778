/* Telling the user why a solve failed. */
#include <stdio.h>

#include "base/error.h"
#include "diffeq/failures.h"
#include "diffeq/outcome.h"
#include "diffeq/stages.h"
#include "diffeq/step_sizes.h"

enum { MOST_ORIGIN_BYTES = 400 };

void ebb_ode_check(ebb_graph *g, const ebb_ode_plan *plan, ebb_val failed, ebb_status status,
                   const char *message, const ebb_val *values, size_t nvalues) {
    const char *origin = plan->options->origin;
    if (!origin) {
        ebb_check(g, failed, status, message, values, nvalues);
        return;
    }
    char text[EBB_MESSAGE_BYTES];
    size_t length = 0;
    for (; *origin && length < MOST_ORIGIN_BYTES; origin++) {
        text[length++] = *origin;
        if (*origin == '{')
            text[length++] = '{';
    }
    snprintf(text + length, sizeof text - length, ": %s", message);
    ebb_check(g, failed, status, text, values, nvalues);
}

void ebb_ode_require(ebb_graph *g, const ebb_ode_plan *plan, ebb_val holds, const char *message,
                     const ebb_val *values, size_t nvalues) {
    ebb_ode_check(g, plan, ebb_not(g, ebb_all(g, holds)), EBB_ERR_VALUE, message, values, nvalues);
}

void ebb_ode_end_with(ebb_graph *g, ebb_val condition, ebb_ode_result result, ebb_val *next) {
    next[EBB_SLOT_RESULT] = ebb_where(g, condition, ebb_i64(g, result), next[EBB_SLOT_RESULT]);
}

/* The last two stages give h times a Lipschitz constant, which nears the edge of the stability
 * region when that is what limits the steps (Hairer and Wanner, section IV.2). It is worked out
 * only on the last few steps before the limit. */
void ebb_ode_watch_stiffness(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                             ebb_val *next) {
    if (!plan->stiff)
        return;
    const ebb_tableau *m = plan->tableau;
    int last = m->stages - 1;
    ebb_stage_row apart = {0};
    for (int j = 0; j < last; j++)
        apart[j] = m->a[last][j] - m->a[last - 1][j];
    ebb_val late = ebb_gt(g, next[EBB_SLOT_STEPS], ebb_i64(g, plan->max_steps - 4));
    ebb_graph *in = ebb_nest(g);
    ebb_val excess = ebb_f64(in, 0);
    double edge = m->stages > 4 ? 2.5 : 1.5;
    for (size_t i = 0; i < plan->ny; i++) {
        const ebb_val *k = step->stages + i;
        ebb_val rise = ebb_square(in, ebb_sub(in, k[last * plan->ny], k[(last - 1) * plan->ny]));
        ebb_val run = ebb_square(in, ebb_weighted_sum(in, apart, last, k, plan->ny));
        excess =
            ebb_add(in, excess, ebb_sum(in, ebb_sub(in, rise, ebb_scale(in, run, edge * edge))));
    }
    ebb_val stiff = ebb_or(in, next[plan->stiff], ebb_gt(in, excess, ebb_f64(in, 0)));
    ebb_close_when(g, late, in, &stiff, 1, &next[plan->stiff]);
}

static bool can_end_with(const ebb_ode_plan *plan, ebb_ode_result result) {
    if (result == EBB_ODE_NONLINEAR_DIVERGENCE)
        return plan->scheme->stiff || plan->options->method == EBB_ODE_CUSTOM;
    return result != EBB_ODE_DT_MIN_REACHED || plan->options->controller || plan->options->chooser;
}

/* An rtol of 0 is a choice of absolute control, and not a wish for more digits. */
static ebb_val is_below_rounding(ebb_graph *g, const ebb_ode_plan *plan) {
    ebb_val rtol = plan->options->controller->rtol;
    ebb_val fine = ebb_lt(g, rtol, ebb_f64(g, ebb_epsilon_of(EBB_F32) / 2));
    return ebb_all(g, ebb_and(g, fine, ebb_gt(g, rtol, ebb_f64(g, 0))));
}

#define WHERE " at t = {}, with step size {}, after {} steps of which {} were rejected"

void ebb_ode_raise_failure(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *last) {
    static const struct {
        ebb_ode_result result;
        const char *message;
    } failures[] = {
        {EBB_ODE_MAX_STEPS_REACHED,
         "the maximum number of solver steps was reached" WHERE ". Try increasing max_steps"},
        {EBB_ODE_NONFINITE, "the state or the vector field became NaN" WHERE},
        {EBB_ODE_DT_MIN_REACHED,
         "the minimum step size was reached" WHERE ". The solution may be singular there"},
        {EBB_ODE_NONLINEAR_DIVERGENCE, "an implicit stage did not converge" WHERE},
    };
    ebb_val shown[4], result = last[EBB_SLOT_RESULT];
    shown[0] = ebb_convert(g, ebb_ode_along(g, plan, last[EBB_SLOT_TIME]), plan->time_dtype);
    shown[1] = ebb_ode_along(g, plan, ebb_ode_step_size(g, plan, last));
    shown[1] = ebb_convert(g, shown[1], plan->time_dtype);
    shown[2] = last[EBB_SLOT_STEPS];
    shown[3] = ebb_sub(g, shown[2], ebb_ode_accepted(plan, last));
    ebb_val spent = ebb_eq(g, result, ebb_i64(g, EBB_ODE_MAX_STEPS_REACHED));
    if (plan->stiff) {
        ebb_ode_check(
            g, plan, ebb_and(g, spent, last[plan->stiff]), EBB_ERR_RUNTIME,
            "the maximum number of solver steps was reached" WHERE
            ". The problem looks stiff: try Rodas5P or Kvaerno5 before increasing max_steps",
            shown, 4);
    }
    if (plan->options->controller && plan->ny && ebb_dtype_of(g, plan->y0[0]) == EBB_F32)
        ebb_ode_check(g, plan, ebb_and(g, spent, is_below_rounding(g, plan)), EBB_ERR_RUNTIME,
                      "the maximum number of solver steps was reached" WHERE
                      ". rtol is finer than float32 can resolve: loosen it, or use float64",
                      shown, 4);
    if (plan->gaps)
        ebb_ode_check(
            g, plan, spent, EBB_ERR_RUNTIME,
            "the maximum number of solver steps was reached" WHERE
            ". Try increasing max_steps: each switch, pulse or peak in time takes a step or more",
            shown, 4);
    if (plan->options->chooser)
        ebb_ode_check(g, plan, ebb_gt(g, result, ebb_i64(g, EBB_ODE_NONLINEAR_DIVERGENCE)),
                      EBB_ERR_RUNTIME, "the step size controller gave up" WHERE, shown, 4);
    if (plan->events) {
        ebb_val failed = ebb_ode_events_failed(plan, last);
        ebb_val is_nan = ebb_eq(g, result, ebb_i64(g, EBB_ODE_NONFINITE));
        ebb_ode_check(g, plan, ebb_and(g, failed, is_nan), EBB_ERR_RUNTIME,
                      "the state or an event's condition became NaN" WHERE, shown, 4);
        ebb_ode_check(g, plan, failed, EBB_ERR_RUNTIME,
                      "an event fired again before any time had passed" WHERE
                      ". Its resets pile up there, and the model must say what follows",
                      shown, 4);
    }
    for (size_t i = 0; i < sizeof failures / sizeof *failures; i++)
        if (can_end_with(plan, failures[i].result))
            ebb_ode_check(g, plan, ebb_eq(g, result, ebb_i64(g, failures[i].result)),
                          EBB_ERR_RUNTIME, failures[i].message, shown, 4);
}
