/* Nocedal and Wright (2006), algorithms 6.1, 3.5 and 3.6. */
#include "optim/bfgs.h"

#include <math.h>

#include "ebbtide/contract.h"
#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "ebbtide/transform.h"
#include "graph/iterate.h"
#include "graph/prims.h"
#include "optim/answers.h"

static const double sufficient_decrease = 1e-4, sufficient_flattening = 0.9;

/* A point on the line: how far along it is, with the objective's value and slope there. */
enum { LENGTH, HEIGHT, SLOPE, NPOINT };

/* The state of a line search. LOW is the best point yet, and a minimum lies between it and HIGH,
 * whose length starts infinite. */
enum {
    SEARCHING,
    TRIALS,
    TRIAL,
    ACCEPTED,
    LOW_GRADIENT,
    LOW,
    HIGH = LOW + NPOINT,
    NSEARCH = HIGH + NPOINT
};

typedef struct {
    const ebb_bfgs_problem *problem;
    ebb_val x, direction, height, slope;
} line;

static ebb_val evaluate(ebb_graph *g, const ebb_bfgs_problem *p, ebb_val x, ebb_val *gradient) {
    ebb_val value = *gradient = ebb_poison();
    if (ebb_closure_ninputs(p->objective) != 1 || ebb_closure_noutputs(p->objective) != 1)
        return ebb_graph_fail(g, EBB_ERR_TYPE, "an objective must map one vector to one scalar");
    ebb_value_and_grad(g, p->objective, &x, NULL, &value, gradient);
    return ebb_convert_like(g, value, ebb_type_of(g, x));
}

/* The minimum of the cubic through both ends, kept away from them; further on if there is no end.
 */
static ebb_val next_trial(ebb_graph *g, const ebb_val *low, const ebb_val *high) {
    ebb_val width = ebb_sub(g, high[LENGTH], low[LENGTH]);
    ebb_val a = ebb_mul(g, low[SLOPE], width), b = ebb_mul(g, high[SLOPE], width);
    ebb_val rise = ebb_scale(g, ebb_sub(g, high[HEIGHT], low[HEIGHT]), 3);
    ebb_val d = ebb_sub(g, ebb_add(g, a, b), rise), product = ebb_mul(g, a, b);
    ebb_val root = ebb_sqrt(g, ebb_sub(g, ebb_square(g, d), product));
    ebb_val below = ebb_sub(g, b, a);
    below = ebb_add(g, below, ebb_scale(g, root, 2));
    ebb_val share = ebb_div(g, ebb_add(g, ebb_sub(g, root, a), d), below);
    ebb_val least = ebb_number_like(g, share, 0.1);
    share = ebb_fmin(g, ebb_fmax(g, share, least), ebb_float(g, 0.9));
    ebb_val within = ebb_add(g, low[LENGTH], ebb_mul(g, share, width));
    ebb_val further = ebb_scale(g, low[LENGTH], 4);
    return ebb_where(g, ebb_isfinite(g, width), within, further);
}

/* Near a minimum, changes of height drown in rounding, and only the slope can judge a point (Hager
 * and Zhang 2005). */
static ebb_val is_low_enough(ebb_graph *g, const line *l, const ebb_val *point,
                             const ebb_val *low) {
    double rounding = ebb_dtype_of(g, l->x) == EBB_F32 ? 0x1p-20 : 0x1p-46;
    ebb_val fall = ebb_scale(g, ebb_mul(g, point[LENGTH], l->slope), sufficient_decrease);
    ebb_val bound = ebb_minimum(g, ebb_add(g, l->height, fall), low[HEIGHT]);
    bound = ebb_add(g, bound, ebb_scale(g, ebb_abs(g, l->height), rounding));
    ebb_val is_sound = ebb_isfinite(g, point[SLOPE]);
    return ebb_and(g, is_sound, ebb_le(g, point[HEIGHT], bound));
}

static void try_length(ebb_graph *g, const void *context, ebb_val *s) {
    const line *l = context;
    ebb_val point[NPOINT] = {s[TRIAL]}, gradient, *low = s + LOW, *high = s + HIGH;
    ebb_val x = ebb_add(g, l->x, ebb_mul(g, s[TRIAL], l->direction));
    point[HEIGHT] = evaluate(g, l->problem, x, &gradient);
    point[SLOPE] = ebb_dot(g, gradient, l->direction);

    ebb_val is_lower = is_low_enough(g, l, point, low);
    ebb_val flat = ebb_scale(g, l->slope, -sufficient_flattening);
    s[ACCEPTED] = ebb_and(g, is_lower, ebb_le(g, ebb_abs(g, point[SLOPE]), flat));
    ebb_val onward = ebb_mul(g, point[SLOPE], ebb_sub(g, high[LENGTH], low[LENGTH]));
    ebb_val has_passed = ebb_ge(g, onward, ebb_int(g, 0));
    for (int i = 0; i < NPOINT; i++) {
        high[i] = ebb_where(g, is_lower, ebb_where(g, has_passed, low[i], high[i]), point[i]);
        low[i] = ebb_where(g, is_lower, point[i], low[i]);
    }
    s[LOW_GRADIENT] = ebb_where(g, is_lower, gradient, s[LOW_GRADIENT]);
    s[TRIAL] = next_trial(g, low, high);
    s[TRIALS] = ebb_add(g, s[TRIALS], ebb_int(g, 1));
    ebb_val may_go_on = ebb_lt(g, s[TRIALS], l->problem->max_trials);
    s[SEARCHING] = ebb_and(g, may_go_on, ebb_not(g, s[ACCEPTED]));
}

static void search(ebb_graph *g, const line *l, ebb_val gradient, ebb_val trial, ebb_val *s) {
    s[SEARCHING] = ebb_bool(g, true);
    s[TRIALS] = ebb_int_as(g, ebb_default_int(g), 0);
    s[TRIAL] = trial;
    s[ACCEPTED] = ebb_bool(g, false);
    s[LOW_GRADIENT] = gradient;
    s[LOW + LENGTH] = ebb_number_like(g, trial, 0);
    s[HIGH + LENGTH] = ebb_number_like(g, trial, INFINITY);
    s[LOW + HEIGHT] = s[HIGH + HEIGHT] = l->height;
    s[LOW + SLOPE] = s[HIGH + SLOPE] = l->slope;
    ebb_iterate(g, try_length, l, s, NSEARCH);
}

/* (I - r s y') h (I - r y s') + r s s', where r = 1 / s'y, as a change of rank two. */
ebb_val ebb_bfgs_update(ebb_graph *g, ebb_val h, ebb_val s, ebb_val y) {
    ebb_val curvature = ebb_dot(g, s, y), hy = ebb_div(g, ebb_matmul(g, h, y), curvature);
    /* An h that is far too large would lose the new curvature in rounding, so it shrinks first. */
    ebb_val most = ebb_number_like(g, curvature, ebb_dtype_of(g, h) == EBB_F32 ? 0x1p16 : 0x1p44);
    ebb_val excess = ebb_div(g, ebb_dot(g, y, hy), most);
    excess = ebb_fmax(g, excess, ebb_int(g, 1));
    ebb_val shrunk = ebb_div(g, h, excess);
    hy = ebb_div(g, hy, excess);
    ebb_val weight = ebb_scale(g, ebb_shift(g, ebb_dot(g, y, hy), 1), 0.5);
    ebb_val u = ebb_sub(g, ebb_mul(g, ebb_div(g, weight, curvature), s), hy);
    ebb_val change = ebb_outer(g, s, u);
    change = ebb_add(g, change, ebb_outer(g, u, s));
    ebb_val is_convex = ebb_gt(g, curvature, ebb_int(g, 0));
    return ebb_where(g, is_convex, ebb_add(g, shrunk, change), h);
}

enum { RUNNING, STATUS, STEPS, EVALUATIONS, X, VALUE, GRADIENT, INVERSE, LAST_FALL, NSTATE };

static void decide(ebb_graph *g, const ebb_bfgs_problem *p, ebb_val is_sound, ebb_val *s) {
    ebb_val is_flat = ebb_le(g, ebb_vector_norm(g, s[GRADIENT], p->p, NULL, 0), p->tolerance);
    is_flat = ebb_and(g, is_flat, ebb_isfinite(g, s[VALUE]));
    ebb_val has_steps = ebb_lt(g, s[STEPS], p->max_steps);
    s[RUNNING] = ebb_and(g, ebb_and(g, is_sound, has_steps), ebb_not(g, is_flat));
    ebb_val failed = ebb_int_as(g, ebb_default_int(g), EBB_BFGS_SEARCH_FAILED);
    s[STATUS] = ebb_where(g, is_sound, ebb_int(g, EBB_BFGS_OUT_OF_STEPS), failed);
    s[STATUS] = ebb_where(g, is_flat, ebb_int(g, EBB_BFGS_CONVERGED), s[STATUS]);
}

static void take_step(ebb_graph *g, const void *problem, ebb_val *s) {
    line l = {.problem = problem, .x = s[X], .height = s[VALUE] };
    l.direction = ebb_neg(g, ebb_matmul(g, s[INVERSE], s[GRADIENT]));
    l.slope = ebb_dot(g, s[GRADIENT], l.direction);
    /* The length at which a parabola would fall as far as the last step did, and at most 1. */
    ebb_val trial = ebb_scale(g, ebb_div(g, s[LAST_FALL], l.slope), -2.02), found[NSEARCH];
    ebb_val one = ebb_number_like(g, trial, 1), is_ahead = ebb_gt(g, trial, ebb_int(g, 0));
    search(g, &l, s[GRADIENT], ebb_where(g, is_ahead, ebb_minimum(g, trial, one), one), found);

    ebb_val has_moved = ebb_gt(g, found[LOW + LENGTH], ebb_int(g, 0));
    ebb_val step = ebb_mul(g, found[LOW + LENGTH], l.direction);
    s[INVERSE] = ebb_bfgs_update(g, s[INVERSE], step, ebb_sub(g, found[LOW_GRADIENT], s[GRADIENT]));
    s[X] = ebb_where(g, has_moved, ebb_add(g, s[X], step), s[X]);
    s[LAST_FALL] = ebb_sub(g, s[VALUE], found[LOW + HEIGHT]);
    s[VALUE] = found[LOW + HEIGHT];
    s[GRADIENT] = found[LOW_GRADIENT];
    s[STEPS] = ebb_add(g, s[STEPS], ebb_int(g, 1));
    s[EVALUATIONS] = ebb_add(g, s[EVALUATIONS], found[TRIALS]);
    decide(g, problem, found[ACCEPTED], s);
}

static void descend(ebb_graph *g, const ebb_bfgs_problem *problem, ebb_val start, ebb_val *s) {
    int64_t n = ebb_size(g, start);
    s[STEPS] = ebb_int_as(g, ebb_default_int(g), 0);
    s[EVALUATIONS] = ebb_int_as(g, ebb_default_int(g), 1);
    s[X] = start;
    s[VALUE] = evaluate(g, problem, start, &s[GRADIENT]);
    s[INVERSE] = ebb_eye(g, ebb_dtype_of(g, start), n, n, 0);
    /* Which makes the first step about 1 long. */
    s[LAST_FALL] = ebb_scale(g, ebb_vector_norm(g, s[GRADIENT], 2, NULL, 0), 0.5);
    decide(g, problem, ebb_bool(g, true), s);
    ebb_iterate(g, take_step, problem, s, NSTATE);
}

ebb_bfgs_result ebb_bfgs(ebb_graph *g, const ebb_bfgs_problem *problem, ebb_val start) {
    ebb_val found[EBB_DESCENT_REST + NSTATE], *s = found + EBB_DESCENT_REST;
    ebb_graph *in = ebb_nest(g);
    descend(in, problem, ebb_input(in, ebb_type_of(g, start)), s);
    found[EBB_DESCENT_Y] = s[X];
    found[EBB_DESCENT_HEIGHT] = s[VALUE];
    found[EBB_DESCENT_SUCCEEDED] = ebb_eq(in, s[STATUS], ebb_int(in, EBB_BFGS_CONVERGED));
    ebb_val near = ebb_float(g, sqrt(ebb_epsilon_of(ebb_dtype_of(g, start))) / 10);
    ebb_descend_surely(g, ebb_nest_close(in, found, EBB_DESCENT_REST + NSTATE), start, near, near,
                       found);
    s[X] = found[EBB_DESCENT_Y];
    return (ebb_bfgs_result) {
        s[X], s[VALUE], s[GRADIENT], s[INVERSE], s[STATUS], s[STEPS], s[EVALUATIONS]
    };
}
