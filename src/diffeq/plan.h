/* One solve while it is being built: what its parts share.
 *
 * The loop runs in a time s = direction * t that always rises. Its carry is one list of values, in
 * which each part has slots of its own. */
#ifndef EBB_DIFFEQ_PLAN_H
#define EBB_DIFFEQ_PLAN_H

#include "diffeq/methods.h"
#include "optim/values.h"

typedef struct ebb_ode_plan ebb_ode_plan;

/* One attempt at a step. The stepper fills `y1` and what follows; the lists are given to it. */
typedef struct {
    ebb_val t, h, t_end;      /* In true time, as f64. */
    ebb_val earliest, latest; /* If there are jumps or stops: the times that the field may see. */
    const ebb_val *y, *state, *memo;
    const ebb_val *dx; /* The control's increment, if there is one. */

    ebb_val *y1, *error; /* The error only if it is wanted. */
    ebb_val *state1;     /* Kept if the step is accepted. */
    ebb_val *memo1;      /* Kept in any case. */
    ebb_val *stages;     /* [stage][array], for the interpolant. */
    ebb_val diverged;    /* No value, unless the stepper iterates. */
} ebb_ode_step;

typedef struct {
    const char *name;
    void (*step)(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step);
    const ebb_tableau *tableau; /* NULL: the one stage is y1 - y. */
    double error_order;         /* For an ODE. 0 if there is no estimate. */
    bool stiff;
    const ebb_levy_tableau *levy; /* NULL unless the method needs Levy areas. */
} ebb_ode_scheme;

/* The first slots of the carry. */
enum { EBB_SLOT_GO, EBB_SLOT_TIME, EBB_SLOT_STEPS, EBB_SLOT_RESULT, EBB_SLOT_Y };

struct ebb_ode_plan {
    const ebb_ode_problem *problem;
    const ebb_ode_options *options;
    const ebb_ode_scheme *scheme;
    const ebb_tableau *tableau;
    size_t ny;
    const ebb_val *y0; /* With the types that the closures take. */
    ebb_dtype time_dtype;
    int64_t max_steps; /* 0: no limit. */
    ebb_val direction; /* No value if it is known to be 1. */
    ebb_val s0, s1;
    double error_order;    /* 0 if the method has no estimate. */
    bool looped;           /* Stages are a loop around one copy of the field. */
    bool gated;            /* The field has operations whose gradients a NaN would spoil. */
    bool final;            /* The graph will be neither differentiated nor batched. */
    bool stages_are_rates; /* Otherwise they are increments, with h in them. */

    /* Where each part's slots begin; 0 if it has none. */
    size_t state, memo, control, history, accepted, stiff, events, dense, error, *saves;
    size_t nstate, nmemo, nhistory;
    ebb_val *carry;
    size_t ncarry, capacity;
    ebb_val *spare;

    ebb_val grid, stops, jumps; /* In s. The last two are sorted, with an infinity at each end. */
    ebb_val dt, slack;          /* The constant step, and how near to s1 counts as there. */
    ebb_val least_dt;
};

/* ---- plan.c ---- */

/* Checks the request and sets up everything but the carry's slots. False after an error. */
bool ebb_ode_prepare(ebb_graph *g, const ebb_ode_problem *problem, const ebb_ode_options *options,
                     ebb_ode_plan *plan);

/* Room for at most `capacity` values. Never NULL: once the graph has failed, any room will do. */
ebb_val *ebb_ode_list(ebb_graph *g, const ebb_ode_plan *plan, size_t count);

/* Adds a slot with this first value, and returns its place. */
size_t ebb_ode_carry(ebb_ode_plan *plan, ebb_val first);

/* Turns t into s, and back. */
ebb_val ebb_ode_along(ebb_graph *g, const ebb_ode_plan *plan, ebb_val x);

/* Times as s, after rounding to the type that the user works in. */
ebb_val ebb_ode_own_time(ebb_graph *g, const ebb_ode_plan *plan, ebb_val t);

/* results = f(t, y...), for a closure of the user's. */
void ebb_ode_call(ebb_graph *g, const ebb_ode_plan *plan, const ebb_closure *f, ebb_val t,
                  const ebb_val *y, ebb_val *results);

/* The time at which the field is to be taken for t within a step. */
ebb_val ebb_ode_field_time(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                           ebb_val t);

/* The control's increments between two true times, then any Levy areas. NULL without a control. */
const ebb_val *ebb_ode_control(ebb_graph *g, const ebb_ode_plan *plan, ebb_val start, ebb_val end);

/* field(t, y), product(t, y, dx), and h field + product, each with the types of y. */
void ebb_ode_rates(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step, ebb_val t,
                   const ebb_val *y, ebb_val *rates);
void ebb_ode_product(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step, ebb_val t,
                     const ebb_val *y, const ebb_val *dx, ebb_val *changes);
void ebb_ode_increments(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step, ebb_val t,
                        const ebb_val *y, ebb_val *changes);

/* Stops the program with EBB_ERR_VALUE, when it runs, if any element of `holds` is false. */
void ebb_ode_require(ebb_graph *g, const ebb_ode_plan *plan, ebb_val holds, const char *message,
                     const ebb_val *values, size_t nvalues);

/* ---- Steppers ---- */

const ebb_ode_scheme *ebb_ode_scheme_of(ebb_ode_method method); /* NULL if there is none. */

/* The method's state at step->t and step->y, and how many values it has. */
size_t ebb_ode_first_state(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                           ebb_val *state);
size_t ebb_ode_first_memo(ebb_graph *g, const ebb_ode_plan *plan, ebb_val *memo);

void ebb_explicit_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step);
void ebb_esdirk_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step);
void ebb_rosenbrock_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step);
void ebb_levy_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step);
void ebb_halved_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step);

/* The caller's tableau in our form, which `g` owns. NULL after an error. */
const ebb_tableau *ebb_ode_adopt_tableau(ebb_graph *g, const ebb_ode_tableau *given);

/* ---- step_sizes.c ---- */

/* Sets the times that the field may see in a step that starts at s. */
void ebb_ode_bound_times(ebb_graph *g, const ebb_ode_plan *plan, ebb_val s, ebb_ode_step *step);

void ebb_ode_prepare_steps(ebb_graph *g, ebb_ode_plan *plan);
void ebb_ode_carry_steps(ebb_graph *g, ebb_ode_plan *plan, const ebb_ode_step *start);

/* Where the next step should end. Sets *at_jump if there are jumps. */
ebb_val ebb_ode_step_end(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *now,
                         ebb_val *at_jump);

/* The size of the step that would come next. */
ebb_val ebb_ode_step_size(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *now);

/* ---- controller.c ---- */

void ebb_ode_carry_controller(ebb_graph *g, ebb_ode_plan *plan, const ebb_ode_step *start);

ebb_val ebb_ode_error_order(ebb_graph *g, const ebb_ode_plan *plan);

/* atol + rtol * magnitude. It is never 0, so an exact zero has no error. */
ebb_val ebb_ode_tolerance(ebb_graph *g, const ebb_ode_plan *plan, ebb_val magnitude);

/* The squared norm of arrays[i] / scales[i], as f64. */
ebb_val ebb_ode_square_norm(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *arrays,
                            const ebb_val *scales);

/* The square of the step's error in tolerances, as f64; and whether that will do. */
ebb_val ebb_ode_error_square(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step);
ebb_val ebb_ode_acceptable(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *now,
                           ebb_val square);

/* Sets the controller's slots of `next`, after a step of `ds`, and the result if it gives up. */
void ebb_ode_adapt(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *now, ebb_val ds,
                   ebb_val square, ebb_val accepted, ebb_val diverged, ebb_val *next);

/* ---- first_step.c ---- */

ebb_val ebb_ode_first_step(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *start);

/* ---- dense.c ---- */

/* The solution at true time t within the step. */
void ebb_ode_interpolate(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                         ebb_val t, ebb_val *y);

/* Where a step left the solve. `accepted` is no value if it always is. */
typedef struct {
    ebb_val accepted, s;
    ebb_val *y;
} ebb_ode_outcome;

void ebb_ode_carry_dense(ebb_graph *g, ebb_ode_plan *plan);
void ebb_ode_keep_dense(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                        const ebb_ode_outcome *outcome, const ebb_val *now, ebb_val *next);

/* How many steps the carry has accepted. */
ebb_val ebb_ode_accepted(const ebb_ode_plan *plan, const ebb_val *carry);

/* ---- saving.c ---- */

size_t ebb_ode_saved_arrays(const ebb_ode_plan *plan, const ebb_ode_save *save);
void ebb_ode_carry_saves(ebb_graph *g, ebb_ode_plan *plan);
void ebb_ode_save_step(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                       const ebb_ode_outcome *outcome, ebb_val *next);

/* The times, then the arrays, of save number `which`. */
void ebb_ode_finish_save(ebb_graph *g, const ebb_ode_plan *plan, size_t which, const ebb_val *last,
                         ebb_val *out);

/* ---- events.c ---- */

void ebb_ode_carry_events(ebb_graph *g, ebb_ode_plan *plan);

/* Cuts the outcome short at an event, and applies any reset. Returns whether there was a reset, or
 * no value if there can be none. */
ebb_val ebb_ode_handle_events(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                              ebb_ode_outcome *outcome, ebb_val *next);

/* ---- failures.c ---- */

void ebb_ode_check(ebb_graph *g, const ebb_ode_plan *plan, ebb_val failed, ebb_status status,
                   const char *message, const ebb_val *values, size_t nvalues);

/* Sets the result of `next` where `condition` holds. */
void ebb_ode_end_with(ebb_graph *g, ebb_val condition, ebb_ode_result result, ebb_val *next);

void ebb_ode_watch_stiffness(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                             ebb_val *next);
void ebb_ode_raise_failure(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *last);

/* ---- solve.c and backsolve.c ---- */

/* A solution is a view of one list: these, y, then each save's times and arrays, the dense times
 * and arrays and the error if any, the solver's state and the controller's. */
enum {
    EBB_OUT_TIME,
    EBB_OUT_RESULT,
    EBB_OUT_STEPS,
    EBB_OUT_ACCEPTED,
    EBB_OUT_REJECTED,
    EBB_OUT_EVENT,
    EBB_OUT_Y
};

typedef struct {
    ebb_val *values;
    size_t count, nerror, nsolver_state, ncontroller_state;
} ebb_ode_outputs;

/* Both leave `values` NULL after an error. The first takes no notice of BACKSOLVE. */
ebb_ode_outputs ebb_ode_integrate(ebb_graph *g, const ebb_ode_problem *problem,
                                  const ebb_ode_options *options);
ebb_ode_outputs ebb_ode_backsolve(ebb_graph *g, const ebb_ode_plan *plan);

/* The field as a closure from all of y in one vector to its rates in one vector, at time t. */
ebb_closure *ebb_ode_flat_field(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                                ebb_val t, ebb_type vector);

#endif
