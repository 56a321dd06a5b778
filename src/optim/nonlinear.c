/* The loop around a method's step, and the derivative of its answer. */
#include <stdio.h>

#include "graph/iterate.h"
#include "graph/prims.h"
#include "optim/answers.h"

enum { DEFAULT_MAX_STEPS = 256 };
enum { SLOT_GO, SLOT_STEPS, SLOT_RESULT, SLOT_Y, SLOT_STATE };
enum { MOST_SLOTS = SLOT_STATE + EBB_MAX_ITERATION_STATE };

static const char *const goal_names[] = {"a fixed point", "a root", "least squares", "a minimum"};

static bool is_float_vector(ebb_type type) {
    return type.rank == 1 && type.shape[0] > 0 && ebb_is_float(type.dtype);
}

static bool function_suits(ebb_graph *g, const ebb_nonlinear_problem *p) {
    if (ebb_closure_ninputs(p->f) != 1 || ebb_closure_noutputs(p->f) != 1 ||
        !is_float_vector(ebb_closure_input_type(p->f, 0)) ||
        !is_float_vector(ebb_closure_output_type(p->f, 0))) {
        ebb_graph_fail(g, EBB_ERR_SHAPE,
                       "the function must take and give some floats, as a vector");
        return false;
    }
    long long n = ebb_closure_input_type(p->f, 0).shape[0];
    long long m = ebb_closure_output_type(p->f, 0).shape[0];
    if ((p->goal == EBB_GOAL_FIXED_POINT && m != n) || (p->goal == EBB_GOAL_MINIMUM && m != 1))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "cannot find %s of a function from %lld numbers to %lld",
                       goal_names[p->goal], n, m);
    if (p->method == EBB_NONLINEAR_BISECTION && (n != 1 || m != 1))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "Bisection needs a function from one number to one");
    return !ebb_graph_failed(g);
}

static bool is_sound(ebb_graph *g, const ebb_nonlinear_problem *p) {
    const ebb_iteration *method = p->size == sizeof *p ? ebb_iteration_of(p->method) : NULL;
    if (!method || (size_t)p->goal > EBB_GOAL_MINIMUM || (size_t)p->norm > EBB_NONLINEAR_NORM_TWO) {
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "a nonlinear problem needs its size, and a known goal, method and norm");
        return false;
    }
    int nbounds = !ebb_is_none(p->lower) + !ebb_is_none(p->upper);
    if (p->goal > method->goal)
        ebb_graph_fail(g, EBB_ERR_VALUE, "%s cannot find %s", method->name, goal_names[p->goal]);
    else if (ebb_is_none(p->y0) || ebb_is_none(p->rtol) || ebb_is_none(p->atol))
        ebb_graph_fail(g, EBB_ERR_VALUE, "%s needs y0, rtol and atol", method->name);
    else if (p->method == EBB_NONLINEAR_BISECTION && nbounds < 2)
        ebb_graph_fail(g, EBB_ERR_VALUE, "Bisection needs a lower and an upper bound");
    else if (nbounds && method->goal != EBB_GOAL_ROOT)
        ebb_graph_fail(g, EBB_ERR_VALUE, "%s takes no bounds", method->name);
    else if (p->report && (ebb_closure_ninputs(p->report) != 3 || ebb_closure_noutputs(p->report)))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "a report must take 3 arrays and give none");
    return !ebb_graph_failed(g) && function_suits(g, p);
}

/* The function whose answer for `goal` is the problem's, in the element type of y. */
static ebb_closure *restated(ebb_graph *g, const ebb_nonlinear_problem *p,
                             ebb_nonlinear_goal goal) {
    ebb_graph *in = ebb_nest(g);
    ebb_val y = ebb_input(in, ebb_closure_input_type(p->f, 0)), value = EBB_NONE;
    ebb_apply(in, p->f, &y, &value);
    value = ebb_convert(in, value, ebb_dtype_of(in, y));
    if (p->goal == EBB_GOAL_FIXED_POINT && goal > p->goal)
        value = ebb_sub(in, value, y);
    if (goal == EBB_GOAL_MINIMUM && goal > p->goal)
        value = ebb_ravel(in, ebb_scale(in, ebb_sum(in, ebb_square(in, value)), 0.5));
    return ebb_nest_close(in, &value, 1);
}

/* A function with as many results as unknowns, which vanishes at the answer. */
static ebb_closure *condition_of(ebb_graph *g, const ebb_nonlinear_problem *p) {
    ebb_type vector = ebb_closure_input_type(p->f, 0);
    if (p->goal <= EBB_GOAL_ROOT && ebb_same_shape(vector, ebb_closure_output_type(p->f, 0)))
        return restated(g, p, EBB_GOAL_ROOT);
    const ebb_closure *objective = restated(g, p, EBB_GOAL_MINIMUM);
    ebb_graph *in = ebb_nest(g);
    ebb_val value = EBB_NONE,
            gradient = ebb_gradient_of(in, objective, ebb_input(in, vector), &value);
    return ebb_nest_close(in, &gradient, 1);
}

static ebb_val code(ebb_graph *g, ebb_nonlinear_result result) {
    return ebb_int_as(g, EBB_I32, result);
}

typedef struct {
    const ebb_nonlinear_problem *problem;
    size_t nstate;
} loop;

static void report(ebb_graph *g, const ebb_nonlinear_problem *p, const ebb_val *slots) {
    ebb_nonlinear_problem own = *p;
    own.goal = ebb_iteration_of(p->method)->goal;
    ebb_val args[3] = {slots[SLOT_STEPS], slots[SLOT_Y]};
    ebb_apply(g, restated(g, &own, EBB_GOAL_MINIMUM), &args[1], &args[2]);
    args[2] = ebb_sum(g, args[2]);
    for (size_t i = 0; i < 3; i++)
        args[i] = ebb_convert(g, args[i], ebb_closure_input_type(p->report, i).dtype);
    ebb_apply(g, p->report, args, args);
}

static void advance(ebb_graph *g, const void *context, ebb_val *slots) {
    const ebb_nonlinear_problem *p = ((const loop *)context)->problem;
    size_t nstate = ((const loop *)context)->nstate;
    ebb_val no = ebb_bool(g, false);
    ebb_estimate now = {
        .y = slots[SLOT_Y], .unbracketed = no, .nonfinite = no, .rootless = no, .diverged = no};
    ebb_copy_values(now.state, slots + SLOT_STATE, nstate);
    ebb_iteration_of(p->method)->step(g, p, &now);
    ebb_copy_values(slots + SLOT_STATE, now.state, nstate);
    slots[SLOT_Y] = now.y;
    slots[SLOT_STEPS] = ebb_add(g, slots[SLOT_STEPS], ebb_i64(g, 1));

    if (p->report)
        report(g, p, slots);

    ebb_val unfinished = code(g, EBB_NONLINEAR_MAX_STEPS_REACHED);
    ebb_val result = ebb_where(g, now.converged, code(g, EBB_NONLINEAR_SUCCESSFUL), unfinished);
    result = ebb_where(g, now.rootless, code(g, EBB_NONLINEAR_NOT_A_ROOT), result);
    result = ebb_where(g, now.diverged, code(g, EBB_NONLINEAR_DIVERGED), result);
    result = ebb_where(g, now.nonfinite, code(g, EBB_NONLINEAR_NONFINITE), result);
    slots[SLOT_RESULT] = ebb_where(g, now.unbracketed, code(g, EBB_NONLINEAR_NO_BRACKET), result);
    slots[SLOT_GO] = ebb_eq(g, slots[SLOT_RESULT], unfinished);
    if (p->max_steps >= 0) {
        ebb_val limit = ebb_i64(g, p->max_steps ? p->max_steps : DEFAULT_MAX_STEPS);
        slots[SLOT_GO] = ebb_and(g, slots[SLOT_GO], ebb_lt(g, slots[SLOT_STEPS], limit));
    }
}

static void run(ebb_graph *g, const ebb_analysed_problem *analysed, ebb_val y0, ebb_val *slots) {
    const ebb_nonlinear_problem *p = &analysed->problem;
    slots[SLOT_GO] = ebb_bool(g, true);
    slots[SLOT_STEPS] = ebb_i64(g, 0);
    slots[SLOT_RESULT] = code(g, EBB_NONLINEAR_MAX_STEPS_REACHED);
    slots[SLOT_Y] = y0;
    loop context = {p, ebb_iteration_of(p->method)->start(g, p, slots + SLOT_STATE)};
    ebb_iterate(g, advance, &context, slots, SLOT_STATE + context.nstate);
}

static void descend(ebb_graph *g, const ebb_analysed_problem *analysed, ebb_val *slots) {
    enum { STEPS = EBB_DESCENT_REST, RESULT, COUNT };
    const ebb_nonlinear_problem *p = &analysed->problem;
    ebb_graph *in = ebb_nest(g);
    run(in, analysed, ebb_input(in, ebb_type_of(g, p->y0)), slots);
    ebb_val found[COUNT] = {[EBB_DESCENT_Y] = slots[SLOT_Y],
                            [STEPS] = slots[SLOT_STEPS],
                            [RESULT] = slots[SLOT_RESULT]};
    found[EBB_DESCENT_HEIGHT] = ebb_height_of(in, p, slots + SLOT_STATE);
    found[EBB_DESCENT_SUCCEEDED] = ebb_eq(in, found[RESULT], code(in, EBB_NONLINEAR_SUCCESSFUL));
    ebb_descend_surely(g, ebb_nest_close(in, found, COUNT), p->y0, p->rtol, p->atol, found);
    slots[SLOT_GO] = ebb_bool(g, false);
    slots[SLOT_STEPS] = found[STEPS];
    slots[SLOT_RESULT] = found[RESULT];
    slots[SLOT_Y] = found[EBB_DESCENT_Y];
}

/* Sets the slots before SLOT_STATE to their last values. */
static void iterate(ebb_graph *g, const ebb_nonlinear_problem *given, ebb_structure structure,
                    ebb_val *slots) {
    const ebb_iteration *method = ebb_iteration_of(given->method);
    ebb_type vector = ebb_closure_input_type(given->f, 0);
    ebb_nonlinear_problem p = *given;
    p.f = restated(g, given, method->goal);
    ebb_val *values[] = {&p.y0, &p.rtol, &p.atol, &p.lower, &p.upper};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        if (!ebb_is_none(*values[i]))
            *values[i] = ebb_convert(g, *values[i], vector.dtype);
    if (!p.f)
        return;
    ebb_analysed_problem analysed = {p, structure};
    if (method->goal > EBB_GOAL_ROOT)
        descend(g, &analysed, slots);
    else
        run(g, &analysed, p.y0, slots);
    if (given->goal > EBB_GOAL_ROOT || method->goal <= EBB_GOAL_ROOT)
        return;
    p.f = restated(g, given, EBB_GOAL_ROOT);
    ebb_val settled = ebb_eq(g, slots[SLOT_RESULT], code(g, EBB_NONLINEAR_SUCCESSFUL));
    ebb_val rootless = ebb_and(g, settled, ebb_not(g, ebb_is_near_root(g, &p, slots[SLOT_Y])));
    slots[SLOT_RESULT] =
        ebb_where(g, rootless, code(g, EBB_NONLINEAR_NOT_A_ROOT), slots[SLOT_RESULT]);
}

static void raise_failure(ebb_graph *g, const ebb_nonlinear_problem *p, const ebb_val *last) {
    static const char *const reasons[] = {
        [EBB_NONLINEAR_MAX_STEPS_REACHED] =
            "reached the maximum number of steps, {}. There may be no solution, or too few steps",
        [EBB_NONLINEAR_NONFINITE] =
            "met a value that is not finite, or a singular Jacobian, at step {}",
        [EBB_NONLINEAR_NO_BRACKET] = "needs the function to change sign between lower and upper",
        [EBB_NONLINEAR_NOT_A_ROOT] =
            "settled after {} steps at a minimum, a jump or a pole, which is not a root",
        [EBB_NONLINEAR_DIVERGED] = "diverged: step {} was more than twice the one before",
    };
    for (size_t result = 1; result < sizeof reasons / sizeof *reasons; result++) {
        char message[200];
        snprintf(message, sizeof message, "%s %s", ebb_iteration_of(p->method)->name,
                 reasons[result]);
        ebb_val failed = ebb_eq(g, last[SLOT_RESULT], code(g, (ebb_nonlinear_result)result));
        ebb_check(g, failed, EBB_ERR_RUNTIME, message, &last[SLOT_STEPS],
                  result != EBB_NONLINEAR_NO_BRACKET);
    }
}

static bool solves_regular_systems(const ebb_nonlinear_problem *p) {
    return (p->method == EBB_NONLINEAR_NEWTON || p->method == EBB_NONLINEAR_CHORD) && !p->reverse &&
           ebb_same_shape(ebb_closure_input_type(p->f, 0), ebb_closure_output_type(p->f, 0));
}

static ebb_structure structure_for(ebb_graph *g, const ebb_nonlinear_problem *p) {
    bool is_fit = ebb_iteration_of(p->method)->goal == EBB_GOAL_LEAST_SQUARES;
    if (!ebb_seeks_structure(ebb_size(g, p->y0), p->linear_solver))
        return (ebb_structure){0};
    ebb_nonlinear_problem own = *p;
    if (is_fit || solves_regular_systems(p))
        own.f = restated(g, p, EBB_GOAL_ROOT);
    if (is_fit && own.f)
        return ebb_fit_structure(g, &own, p->method == EBB_NONLINEAR_LEVENBERG_MARQUARDT);
    if (solves_regular_systems(p))
        return ebb_structure_of(g, own.f, p->linear_solver);
    if (p->linear_solver != EBB_LINEAR_AUTO)
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "sparse and matrix-free solves are for least squares, and for Newton and "
                       "Chord with a square Jacobian in forward mode");
    return (ebb_structure){0};
}

ebb_nonlinear_solution ebb_nonlinear_solve(ebb_graph *g, const ebb_nonlinear_problem *problem) {
    if (ebb_graph_failed(g) || !is_sound(g, problem))
        return (ebb_nonlinear_solution){ebb_poison(), ebb_poison(), ebb_poison()};
    ebb_nonlinear_problem p = *problem;
    if (p.singular)
        p.linear_solver = EBB_LINEAR_SVD;
    ebb_val last[MOST_SLOTS] = {0};
    ebb_structure structure = structure_for(g, &p);
    ebb_graph *search = p.unrolled ? g : ebb_nest(g);
    iterate(search, &p, structure, last);
    if (!p.unrolled)
        ebb_close_frozen(g, search, last, SLOT_STATE, last);
    if (!p.quietly)
        raise_failure(g, &p, last);
    ebb_val y = last[SLOT_Y];
    bool is_implicit = !p.constant && !p.unrolled;
    if (is_implicit && p.answer_solver == EBB_LINEAR_AUTO && solves_regular_systems(&p))
        y = ebb_as_structured_root(g, condition_of(g, &p), y, &structure);
    else if (is_implicit && p.answer_solver == EBB_LINEAR_AUTO && structure.kind)
        y = ebb_as_sparse_fit(g, restated(g, &p, EBB_GOAL_ROOT), y);
    else if (is_implicit)
        y = ebb_as_root_by(g, condition_of(g, &p), y, p.answer_solver, p.answer_cutoff);
    return (ebb_nonlinear_solution){y, last[SLOT_RESULT],
                                    ebb_convert(g, last[SLOT_STEPS], EBB_I32)};
}
