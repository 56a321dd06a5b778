/* One solve while it is being built: what its parts share.
 *
 * The loop runs in a time s = direction * t that always rises. Its carry is one list of values, in
 * which each part has slots of its own. */
#ifndef EBB_DIFFEQ_PLAN_H
#define EBB_DIFFEQ_PLAN_H

#include "diffeq/methods.h"
#include "optim/state_arrays.h"

typedef struct ebb_ode_plan ebb_ode_plan;
typedef struct ebb_ode_scheme ebb_ode_scheme;
typedef struct ebb_ode_step ebb_ode_step;

/* The first slots of the carry. */
enum { EBB_SLOT_GO, EBB_SLOT_TIME, EBB_SLOT_STEPS, EBB_SLOT_RESULT, EBB_SLOT_Y };

enum { EBB_ODE_SOURCES = 3 }; /* The field, the product and the control. */

struct ebb_ode_plan {
    const ebb_ode_problem *problem;
    const ebb_ode_options *options;
    const ebb_ode_scheme *scheme;
    const ebb_tableau *tableau, *interpolant;
    /* If the problem has a nonstiff part, its field here is the sum, and this is the rest. */
    const ebb_closure *stiff_field;
    ebb_val mass, mass_inverse; /* No value without one; the second is only for a matrix. */
    ebb_structure structure;    /* Of the matrices of a stiff method. */
    size_t ny;
    const ebb_val *y0; /* With the types that the closures take. */
    ebb_dtype time_dtype;
    int64_t max_steps; /* 0: no limit. */
    ebb_val direction; /* No value if it is known to be 1. */
    ebb_val s0, s1;
    ebb_val rtol, atol;    /* The controller's or the chooser's, if it has them. */
    double error_order;    /* 0 if the method has no estimate. */
    bool looped;           /* Stages are a loop around one copy of the field. */
    bool gated;            /* The field has operations whose gradients a NaN would spoil. */
    bool final;            /* The graph will be neither differentiated nor batched. */
    bool probed;           /* See probe.h. */
    bool interpolates;     /* Something reads the solution within steps. */
    bool stages_are_rates; /* Otherwise they are increments, with h in them. */

    /* Where each part's slots begin; 0 if it has none. */
    size_t state, lost, memo, control, history, accepted, stiff, events, dense, error, path, *saves;
    size_t nstate, nlost, nmemo, nhistory;
    ebb_val *carry;
    size_t ncarry, capacity;
    ebb_val *spare;

    ebb_val grid, stops, jumps; /* In s. The last two are sorted, with an infinity at each end. */
    const ebb_closure *gaps; /* t -> values that are zero where the equation switches; or NULL. */
    ebb_val steps_to_knots;  /* Whether those count that come from searches in tables. */
    bool holds_searches;     /* They surely do, so one search serves a whole step. */
    const ebb_closure *turns[EBB_ODE_SOURCES]; /* See turns.h. Any may be NULL. */
    ebb_val dt, slack; /* The constant step, and how near to s1 counts as there. */
    ebb_val least_dt;

    /* NULL, or what changes a step's y1 once it is judged. */
    void (*amend)(ebb_graph *g, const void *context, const ebb_ode_step *step, ebb_val *y1);
    const void *amend_context;
};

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

#endif
