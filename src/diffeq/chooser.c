/* Steps that a controller of the caller's own chooses. The slots are the next step's end, the count
 * of accepted steps, and that controller's state. */
#include <math.h>

#include "diffeq/failures.h"
#include "diffeq/probe.h"
#include "diffeq/step_sizes.h"

/* What `judge` gives, before its state. */
enum { KEEP, NEXT_START, NEXT_END, JUMPED, RESULT, VERDICT };

size_t ebb_ode_chooser_states(const ebb_ode_options *options) {
    size_t count = options->chooser ? ebb_closure_noutputs(options->chooser->start) : 0;
    return count ? count - 1 : 0;
}

static bool chooser_fits(ebb_graph *g, const ebb_ode_plan *plan) {
    const ebb_ode_options *o = plan->options;
    const ebb_ode_chooser *c = o->chooser;
    size_t nstate = ebb_ode_chooser_states(o);
    bool fits = !o->controller && ebb_is_none(o->step_to) &&
                ebb_closure_ninputs(c->start) == 2 + plan->ny && ebb_closure_noutputs(c->start) &&
                ebb_closure_ninputs(c->judge) == 2 + 3 * plan->ny + nstate &&
                ebb_closure_noutputs(c->judge) == VERDICT + nstate;
    if (!fits)
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "a chooser needs closures that fit the state, and no other choice of steps");
    return fits;
}

/* Puts the two times first among `args`. */
static void call(ebb_graph *g, const ebb_closure *f, ebb_val start, ebb_val end, ebb_val *args,
                 ebb_val *results) {
    args[0] = ebb_convert(g, start, ebb_closure_input_type(f, 0).dtype);
    args[1] = ebb_convert(g, end, ebb_closure_input_type(f, 1).dtype);
    ebb_apply(g, f, args, results);
}

void ebb_ode_carry_chooser(ebb_graph *g, ebb_ode_plan *plan) {
    if (!chooser_fits(g, plan))
        return;
    plan->nhistory = ebb_ode_chooser_states(plan->options);
    ebb_val *args = ebb_ode_list(g, plan, 2 + plan->ny),
            *first = ebb_ode_list(g, plan, 1 + plan->nhistory);
    ebb_copy_values(args + 2, plan->y0, plan->ny);
    call(g, plan->options->chooser->start, plan->s0, plan->s1, args, first);
    plan->control = ebb_ode_carry(plan, ebb_convert(g, first[0], EBB_F64));
    plan->accepted = ebb_ode_carry(plan, ebb_i64(g, 0));
    plan->history = plan->ncarry;
    for (size_t i = 1; i <= plan->nhistory; i++)
        ebb_ode_carry(plan, ebb_convert(g, first[i], ebb_dtype_of(g, first[i])));
}

ebb_ode_verdict ebb_ode_ask_chooser(ebb_graph *g, const ebb_ode_plan *plan,
                                    const ebb_ode_step *step, ebb_val end, const ebb_val *now,
                                    ebb_val *next) {
    size_t n = plan->ny;
    ebb_val *args = ebb_ode_list(g, plan, 2 + 3 * n + plan->nhistory), *errors = args + 2 + 2 * n;
    ebb_val *said = ebb_ode_list(g, plan, VERDICT + plan->nhistory), s = now[EBB_SLOT_TIME];
    ebb_val diverged = ebb_is_none(step->diverged) ? ebb_bool(g, false) : step->diverged;
    ebb_copy_values(args + 2, step->y, n);
    ebb_copy_values(args + 2 + n, step->y1, n);
    for (size_t i = 0; i < n; i++)
        errors[i] =
            plan->error_order != 0 ? step->error[i] : ebb_zeros(g, ebb_type_of(g, step->y[i]));
    if (plan->probed)
        ebb_ode_probed_errors(g, plan, step, errors);
    for (size_t i = 0; i < n; i++)
        errors[i] = ebb_where(g, diverged, ebb_float(g, INFINITY), errors[i]);
    ebb_copy_values(errors + n, now + plan->history, plan->nhistory);
    call(g, plan->options->chooser->judge, s, end, args, said);

    ebb_ode_verdict verdict = {.accepted = ebb_convert(g, said[KEEP], EBB_BOOL)};
    verdict.jumped = ebb_convert(g, said[JUMPED], EBB_BOOL);
    verdict.resume = ebb_where(g, verdict.jumped, ebb_convert(g, said[NEXT_START], EBB_F64), end);
    next[plan->control] = ebb_convert(g, said[NEXT_END], EBB_F64);
    next[plan->accepted] =
        ebb_add(g, now[plan->accepted], ebb_convert(g, verdict.accepted, EBB_I64));
    for (size_t i = 0; i < plan->nhistory; i++)
        next[plan->history + i] =
            ebb_conform(g, said[VERDICT + i], ebb_type_of(g, now[plan->history + i]));
    next[EBB_SLOT_RESULT] = ebb_convert(g, said[RESULT], EBB_I64);
    ebb_ode_end_with(g, ebb_not(g, ebb_gt(g, end, s)), EBB_ODE_DT_MIN_REACHED, next);
    ebb_ode_end_with(g, ebb_and(g, verdict.accepted, diverged), EBB_ODE_NONLINEAR_DIVERGENCE, next);
    ebb_val is_nan = ebb_any_nan(g, step->y1, n);
    ebb_ode_end_with(g, ebb_and(g, verdict.accepted, is_nan), EBB_ODE_NONFINITE, next);
    return verdict;
}

/* A step that an event cut short is followed by the rest of itself. */
void ebb_ode_resume(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_verdict *verdict,
                    ebb_val end, ebb_val *next) {
    ebb_val s = next[EBB_SLOT_TIME], is_cut = ebb_and(g, verdict->accepted, ebb_lt(g, s, end));
    next[plan->control] = ebb_where(g, is_cut, end, next[plan->control]);
    next[EBB_SLOT_TIME] =
        ebb_where(g, ebb_lt(g, s, end), s, ebb_minimum(g, verdict->resume, plan->s1));
}

/* The built-in controller, outside any solve: it is given just the slots that it reads. */
void ebb_ode_judge_by_hand(ebb_graph *g, const ebb_ode_controller *controller, const ebb_val *times,
                           const ebb_val *arrays, size_t ny, ebb_val *results) {
    enum { SIZE = EBB_SLOT_Y, ACCEPTED, HISTORY, NSLOTS = HISTORY + 2 };
    ebb_ode_problem problem = {0};
    ebb_ode_options options = {.controller = controller};
    ebb_ode_plan plan = {.problem = &problem,
                         .options = &options,
                         .ny = ny,
                         .rtol = controller->rtol,
                         .atol = controller->atol,
                         .control = SIZE,
                         .accepted = ACCEPTED,
                         .history = HISTORY,
                         .least_dt = ebb_f64(g, 0)};
    plan.nhistory = !ebb_is_none(controller->pcoeff) || !ebb_is_none(controller->dcoeff);
    plan.spare = ebb_graph_alloc(g, 2 * ny + 1, sizeof *plan.spare);
    if (!plan.spare)
        return;
    ebb_val now[NSLOTS] = {0}, next[NSLOTS];
    now[EBB_SLOT_TIME] = ebb_convert(g, times[0], EBB_F64);
    now[SIZE] =
        ebb_stop_gradient(g, ebb_sub(g, ebb_convert(g, times[1], EBB_F64), now[EBB_SLOT_TIME]));
    now[EBB_SLOT_RESULT] = now[ACCEPTED] = ebb_i64(g, 0);
    for (int i = 0; i < 2; i++)
        now[HISTORY + i] = ebb_convert(g, times[2 + i], EBB_F64);
    ebb_copy_values(next, now, NSLOTS);
    ebb_ode_step step = {
        .y = arrays, .y1 = (ebb_val *)arrays + ny, .error = (ebb_val *)arrays + 2 * ny};
    ebb_val square = ebb_ode_error_square(g, &plan, &step);
    results[0] = ebb_ode_acceptable(g, &plan, now, square);
    ebb_ode_adapt(g, &plan, now, now[SIZE], square, results[0], EBB_NONE, next);
    results[1] = ebb_convert(g, next[EBB_SLOT_RESULT], ebb_default_int(g));
    ebb_val rest[3] = {next[SIZE], next[HISTORY], next[HISTORY + 1]};
    for (int i = 0; i < 3; i++)
        results[2 + i] = ebb_convert(g, rest[i], ebb_dtype_of(g, times[2]));
}
