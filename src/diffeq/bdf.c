/* Backward differentiation formulas of orders 1 to 5, with variable coefficients. Each is
 * Lagrange's polynomial through the last few points, so any step size and order cost the same to
 * change to. The iteration and the choice of steps follow Hindmarsh and others (2005). */
#include "diffeq/bdf.h"

#include <math.h>

#include "diffeq/linear.h"
#include "diffeq/mass.h"
#include "diffeq/step_sizes.h"
#include "ebbtide/arrange.h"
#include "ebbtide/numeric.h"
#include "graph/iterate.h"

enum { HIGHEST_ORDER = 5, POINTS = HIGHEST_ORDER + 1 };

/* The earlier points, less y; how long before t each point was, starting with y's own 0; and how
 * many more steps are to keep their size and order. At a start no point is earlier, which an order
 * of 0 shows, and the first holds the slope. Counts are f64. */
enum { AGES = HIGHEST_ORDER, ORDER, WAIT, NSTATE };

/* The factors of M - c J; J, the c that it was made for and its age in steps; the rate at which the
 * iteration last converged; rejections in a row; and the squared errors of this step at one order
 * lower, its own, and one higher. */
enum {
    FACTORED_C = EBB_NFACTORS,
    SLOPES,
    SLOPES_C,
    SLOPES_AGE,
    RATE,
    FAILURES,
    SQUARES,
    NMEMO = SQUARES + 3
};

/* From this size, derivatives use the factors that the state does, and not exact ones. */
enum { LEAST_SIZE_TO_REUSE = 48 };

enum { MOST_ITERATIONS = 4, OLDEST_SLOPES = 40 };
static const double MOST_DRIFT = 0.3;        /* Of c, before the factors are made again; */
static const double MOST_SLOPES_RATIO = 30;  /* and before J is. */
static const double NEWTON_TOLERANCE = 0.15; /* As a share of the step's own. */
static const double AIM = 5;                 /* Steps aim at an error this many times too small, */
static const double LEAST_GROWTH = 1.3;      /* and keep their size unless it can grow so much. */

static ebb_val joined(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *arrays) {
    return ebb_join_arrays(g, arrays, plan->ny);
}

static ebb_val exceeds(ebb_graph *g, ebb_val x, double bound) {
    return ebb_gt(g, x, ebb_f64(g, bound));
}

static ebb_val number_if(ebb_graph *g, ebb_val condition, double number, ebb_val otherwise) {
    return ebb_where(g, condition, ebb_f64(g, number), otherwise);
}

size_t ebb_bdf_first_state(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                           ebb_val *state) {
    ebb_val y = joined(g, plan, step->y);
    for (int j = 0; j < HIGHEST_ORDER; j++)
        state[j] = ebb_zeros(g, ebb_type_of(g, y));
    state[0] = ebb_ode_rough_slope(g, plan, ebb_ode_flat_rates(g, plan, step, step->t, y));
    state[AGES] = ebb_iota(g, EBB_F64, POINTS);
    state[ORDER] = ebb_f64(g, 0);
    state[WAIT] = ebb_f64(g, 1);
    return NSTATE;
}

size_t ebb_bdf_first_memo(ebb_graph *g, const ebb_ode_plan *plan, ebb_val *memo) {
    ebb_val y = joined(g, plan, plan->y0);
    ebb_blank_factors(g, plan, ebb_type_of(g, y), memo);
    for (int i = FACTORED_C; i < NMEMO; i++)
        memo[i] = ebb_f64(g, 0);
    memo[SLOPES] = ebb_blank_slopes(g, plan, ebb_type_of(g, y));
    return NMEMO;
}

typedef struct {
    const ebb_ode_plan *plan;
    const ebb_ode_step *step;
    ebb_val y, earlier[HIGHEST_ORDER], order;
    ebb_val nodes;     /* The times of the points, in steps from the new one: -1, and so on down. */
    ebb_val predicted; /* The change in y that they foretell. */
    ebb_val known, c;  /* The correction d solves M (known + d) = c f(y + predicted + d). */
    ebb_val memo[NMEMO], weights;
    const ebb_closure *map;
} bdf;

/* The weights at x of the polynomial through the nodes up to number `last`. */
static ebb_val lagrange(ebb_graph *g, ebb_val nodes, ebb_val last, double x) {
    ebb_val places = ebb_iota(g, EBB_F64, POINTS), weights = ebb_f64(g, 1);
    for (int m = 0; m < POINTS; m++) {
        ebb_val node = ebb_at(g, nodes, m), place = ebb_f64(g, m);
        ebb_val is_idle = ebb_or(g, ebb_eq(g, places, place), ebb_gt(g, place, last));
        ebb_val gaps = number_if(g, is_idle, 1, ebb_sub(g, node, nodes));
        weights =
            ebb_mul(g, weights, number_if(g, is_idle, 1, ebb_div(g, ebb_shift(g, node, -x), gaps)));
    }
    return number_if(g, ebb_gt(g, places, last), 0, weights);
}

/* The sum of the first `count` earlier points, whose weights start at number `first`. */
static ebb_val combined(ebb_graph *g, const bdf *b, ebb_val weights, int first, int count) {
    ebb_val sum = EBB_NONE;
    for (int j = 0; j < count; j++)
        sum =
            ebb_tan_add(g, sum, ebb_times_scalar(g, b->earlier[j], ebb_at(g, weights, first + j)));
    return sum;
}

static void predict(ebb_graph *g, bdf *b) {
    const ebb_ode_step *step = b->step;
    ebb_val is_start = ebb_not(g, exceeds(g, step->state[ORDER], 0));
    ebb_val places = ebb_iota(g, EBB_F64, POINTS);
    ebb_copy_values(b->earlier, step->state, HIGHEST_ORDER);
    b->earlier[0] = ebb_times_scalar(g, b->earlier[0],
                                     ebb_where(g, is_start, ebb_neg(g, step->h), ebb_f64(g, 1)));
    b->nodes = ebb_where(g, is_start, places, ebb_div(g, step->state[AGES], step->h));
    b->nodes = ebb_neg(g, ebb_shift(g, b->nodes, 1));
    ebb_val lost = ebb_maximum(g, ebb_shift(g, step->memo[FAILURES], -2), ebb_f64(g, 0));
    b->order =
        ebb_stop_gradient(g, ebb_maximum(g, ebb_sub(g, step->state[ORDER], lost), ebb_f64(g, 1)));

    ebb_val weights = lagrange(g, b->nodes, b->order, 0),
            inverses = ebb_div(g, ebb_f64(g, -1), b->nodes);
    ebb_val all = ebb_sum(g, number_if(g, ebb_gt(g, places, b->order), 0, inverses));
    ebb_val leading = ebb_sum(g, number_if(g, ebb_ge(g, places, b->order), 0, inverses));
    ebb_val slopes = ebb_div(g, ebb_mul(g, weights, ebb_sub(g, all, inverses)), leading);
    b->predicted = combined(g, b, weights, 1, HIGHEST_ORDER);
    b->known = combined(g, b, slopes, 1, HIGHEST_ORDER);
    b->c = ebb_div(g, step->h, leading);
}

static ebb_val point_at(ebb_graph *g, const bdf *b, ebb_val correction) {
    return ebb_add(g, b->y, ebb_add(g, b->predicted, correction));
}

static ebb_val residual_at(ebb_graph *g, const bdf *b, ebb_val correction) {
    ebb_val rates =
        ebb_ode_flat_rates(g, b->plan, b->step, b->step->t_end, point_at(g, b, correction));
    ebb_val inertia = ebb_ode_times_mass(g, b->plan, ebb_add(g, b->known, correction));
    return ebb_sub(g, inertia, ebb_times_scalar(g, rates, b->c));
}

/* |log(made_for / c)| > log(ratio). A `made_for` of 0 always has drifted. */
static ebb_val has_drifted(ebb_graph *g, const bdf *b, int made_for, double ratio) {
    ebb_val share = ebb_div(g, b->memo[made_for], b->c);
    return ebb_or(g, exceeds(g, share, ratio), ebb_not(g, exceeds(g, share, 1 / ratio)));
}

static void refresh_factors(ebb_graph *g, bdf *b) {
    ebb_val *memo = b->memo, is_start = ebb_not(g, exceeds(g, b->step->state[ORDER], 0));
    ebb_val is_old = ebb_or(g, exceeds(g, memo[SLOPES_AGE], OLDEST_SLOPES), is_start);
    is_old = ebb_or(g, is_old, has_drifted(g, b, SLOPES_C, MOST_SLOPES_RATIO));
    ebb_graph *in = ebb_nest(g);
    ebb_val slopes =
        ebb_ode_slopes(in, b->plan, b->step, b->step->t_end, ebb_add(in, b->y, b->predicted));
    ebb_close_when(g, is_old, in, (ebb_val[]){slopes, b->c, ebb_f64(in, 0)}, 3, memo + SLOPES);

    ebb_val is_stale = ebb_or(g, is_old, has_drifted(g, b, FACTORED_C, 1 + MOST_DRIFT));
    in = ebb_nest(g);
    ebb_val fresh[FACTORED_C + 1] = {[FACTORED_C] = b->c};
    ebb_ode_factorise(in, b->plan, memo[SLOPES], b->c, fresh);
    ebb_close_when(g, is_stale, in, fresh, FACTORED_C + 1, memo);
    memo[RATE] = number_if(g, is_stale, 1, memo[RATE]);
}

enum { GO, CORRECTION, SIZE, NEWTON_RATE, ITERATIONS, CONVERGED, NNEWTON };

/* Factors for another c overshoot in stiff modes alone, so the change is scaled half way. */
static ebb_val change_for(ebb_graph *g, const bdf *b, ebb_val residual) {
    ebb_val change = ebb_solve_with_factors(g, b->plan, b->memo, b->map, residual);
    if (b->map)
        return change;
    ebb_val mean = ebb_scale(g, ebb_add(g, ebb_stop_gradient(g, b->c), b->memo[FACTORED_C]), 0.5);
    return ebb_times_scalar(g, change, ebb_div(g, b->memo[FACTORED_C], mean));
}

/* Until the rate has been measured with these factors, only a negligible change ends the iteration.
 */
static void improve(ebb_graph *g, const void *context, ebb_val *now) {
    const bdf *b = context;
    ebb_val change = change_for(g, b, residual_at(g, b, now[CORRECTION]));
    ebb_val size = ebb_weighted_rms(g, change, b->weights), ratio = ebb_div(g, size, now[SIZE]);
    ebb_val measured = ebb_maximum(g, ebb_scale(g, now[NEWTON_RATE], 0.3), ratio);
    ebb_val rate = ebb_where(g, exceeds(g, now[ITERATIONS], 0), measured, now[NEWTON_RATE]);
    ebb_val allowed = ebb_scale(g, ebb_sub(g, ebb_f64(g, 1), rate), NEWTON_TOLERANCE);
    ebb_val rounding = ebb_scale(g, ebb_weighted_rms(g, b->y, b->weights),
                                 4 * ebb_epsilon_of(ebb_dtype_of(g, b->y)));
    now[CONVERGED] = ebb_or(g, ebb_lt(g, ebb_mul(g, size, rate), allowed),
                            ebb_le(g, size, ebb_shift(g, rounding, 1e-8)));
    now[CORRECTION] = ebb_sub(g, now[CORRECTION], change);
    now[SIZE] = size;
    now[NEWTON_RATE] = rate;
    now[ITERATIONS] = ebb_shift(g, now[ITERATIONS], 1);
    ebb_val is_hopeful = ebb_and(g, ebb_lt(g, ratio, ebb_f64(g, 2)),
                                 ebb_lt(g, now[ITERATIONS], ebb_f64(g, MOST_ITERATIONS)));
    now[GO] = ebb_and(g, is_hopeful, ebb_not(g, now[CONVERGED]));
}

static bool reuses_factors(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step) {
    return plan->probed && ebb_size(g, step->state[0]) >= LEAST_SIZE_TO_REUSE;
}

/* Gives the correction, and sets the memo and whether the step diverged. */
static ebb_val correct(ebb_graph *outer, bdf *b, ebb_ode_step *step) {
    const ebb_ode_plan *plan = b->plan;
    ebb_graph *g = plan->final ? outer : ebb_nest(outer);
    ebb_copy_values(b->memo, step->memo, NMEMO);
    refresh_factors(g, b);
    b->weights = ebb_ode_newton_weights(g, plan, step, 1);
    b->map = ebb_ode_map(g, plan, step, step->t_end, ebb_add(g, b->y, b->predicted), b->c, false);
    ebb_val newton[NNEWTON] = {[NEWTON_RATE] = b->memo[RATE]}, found[NMEMO + 2];
    newton[GO] = ebb_bool(g, true);
    newton[CORRECTION] = ebb_zeros(g, ebb_type_of(g, b->y));
    newton[SIZE] = ebb_f64(g, INFINITY);
    newton[ITERATIONS] = ebb_f64(g, 0);
    newton[CONVERGED] = ebb_bool(g, false);
    ebb_iterate(g, improve, b, newton, NNEWTON);
    ebb_copy_values(found, b->memo, NMEMO);
    found[RATE] = newton[NEWTON_RATE];
    found[NMEMO] = newton[CORRECTION];
    found[NMEMO + 1] = ebb_not(g, newton[CONVERGED]);
    if (g != outer)
        ebb_close_frozen(outer, g, found, NMEMO + 2, found);
    ebb_copy_values(step->memo1, found, NMEMO);
    step->diverged = found[NMEMO + 1];
    if (plan->final)
        return found[NMEMO];
    g = ebb_nest(outer);
    ebb_val value = residual_at(g, b, ebb_input(g, ebb_type_of(g, b->y)));
    const ebb_closure *residual = ebb_nest_close(g, &value, 1);
    if (b->map || !reuses_factors(outer, plan, step))
        return ebb_as_structured_root(outer, residual, found[NMEMO], &plan->structure);
    ebb_copy_values(b->memo, found, NMEMO);
    g = ebb_nest(outer);
    value = change_for(g, b, ebb_input(g, ebb_type_of(g, b->y)));
    return ebb_as_correction(outer, residual, ebb_nest_close(g, &value, 1), found[NMEMO]);
}

/* The error at an order is how far that order's prediction missed, over the steps that it spans. */
static void estimate_errors(ebb_graph *g, const bdf *b, ebb_val correction, ebb_ode_step *step) {
    const ebb_ode_plan *plan = b->plan;
    ebb_val change = ebb_add(g, b->predicted, correction);
    for (int shift = -1; shift <= 1; shift++) {
        ebb_val order = ebb_minimum(g, ebb_shift(g, b->order, shift), ebb_f64(g, HIGHEST_ORDER));
        ebb_val miss =
            shift ? ebb_sub(g, change,
                            combined(g, b, lagrange(g, b->nodes, order, 0), 1, HIGHEST_ORDER))
                  : correction;
        ebb_val span = ebb_row_at(g, b->nodes, ebb_convert(g, order, EBB_I32));
        ebb_ode_step other = *step;
        other.error = shift ? ebb_ode_list(g, plan, plan->ny) : step->error;
        ebb_split_arrays(g, ebb_times_scalar(g, miss, ebb_div(g, ebb_f64(g, -1), span)), plan->y0,
                         plan->ny, other.error);
        step->memo1[SQUARES + 1 + shift] = ebb_ode_error_square(g, plan, &other);
    }
}

/* The formula's own polynomial, whose nodes are the new point and then the others. */
static void sample(ebb_graph *g, const bdf *b, ebb_val change, ebb_ode_step *step) {
    const ebb_ode_plan *plan = b->plan;
    ebb_val nodes =
        ebb_pad(g, ebb_slice_axis(g, b->nodes, 0, 0, POINTS - 1), 0, 1, 0, ebb_f64(g, 0));
    int count = plan->interpolant->stages;
    for (int i = 0; i < count; i++) {
        ebb_val value = ebb_zeros(g, ebb_type_of(g, change));
        if (plan->interpolates) {
            ebb_val weights = lagrange(g, nodes, b->order, (i + 1.0) / count - 1);
            value = combined(g, b, weights, 2, HIGHEST_ORDER - 1);
            value = ebb_add(g, value, ebb_times_scalar(g, change, ebb_at(g, weights, 0)));
        }
        ebb_split_arrays(g, value, plan->y0, plan->ny, step->stages + i * plan->ny);
    }
}

void ebb_bdf_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    bdf b = {.plan = plan, .step = step, .y = joined(g, plan, step->y)};
    predict(g, &b);
    ebb_val correction = correct(g, &b, step), change = ebb_add(g, b.predicted, correction);
    ebb_split_arrays(g, change, plan->y0, plan->ny, step->y1);
    ebb_ode_advance(g, plan, step->y1, step);
    estimate_errors(g, &b, correction, step);
    sample(g, &b, change, step);
    if (step->misfit) /* The interpolant is as good as the step. */
        ebb_copy_values(step->misfit, step->error, plan->ny);
    for (int j = 0; j < HIGHEST_ORDER; j++)
        step->state1[j] = j ? ebb_sub(g, b.earlier[j - 1], change) : ebb_neg(g, change);
    ebb_val ages = ebb_mul(g, ebb_slice_axis(g, b.nodes, 0, 0, POINTS - 1), ebb_neg(g, step->h));
    step->state1[AGES] = ebb_pad(g, ages, 0, 1, 0, ebb_f64(g, 0));
    step->state1[ORDER] = b.order;
    step->state1[WAIT] = step->state[WAIT];
}

/* The logarithm of how much an error lets a step of this order grow. */
static ebb_val room_at(ebb_graph *g, ebb_val order, ebb_val square) {
    ebb_val excess = ebb_log(g, ebb_shift(g, ebb_scale(g, square, AIM * AIM), 1e-30));
    return ebb_div(g, excess, ebb_scale(g, ebb_shift(g, order, 1), -2));
}

/* Sets the next order after an accepted step, and gives the logarithm of the step's growth. If the
 * judged error is not the state's own, but a derivative's, higher orders are taken to lessen it. */
static ebb_val choose_order(ebb_graph *g, ebb_ode_step *step, ebb_val square) {
    const ebb_val *squares = step->memo1 + SQUARES;
    ebb_val order = step->state1[ORDER], best = order, room = room_at(g, order, square);
    ebb_val foreign = number_if(g, ebb_le(g, square, ebb_scale(g, squares[1], 1.01)), 0, square);
    for (int shift = -1; shift <= 1; shift += 2) {
        ebb_val other = ebb_shift(g, order, shift);
        ebb_val error = ebb_maximum(g, squares[1 + shift], ebb_scale(g, foreign, pow(16, -shift)));
        ebb_val its_room = room_at(g, other, ebb_scale(g, error, shift > 0 ? 2 : 1));
        ebb_val exists =
            shift < 0 ? exceeds(g, other, 0) : ebb_not(g, exceeds(g, other, HIGHEST_ORDER));
        ebb_val is_better = ebb_and(g, exists, ebb_gt(g, its_room, room));
        best = ebb_where(g, is_better, other, best);
        room = ebb_where(g, is_better, its_room, room);
    }
    ebb_val waits = exceeds(g, step->state[WAIT], 0);
    ebb_val grows = ebb_and(g, ebb_not(g, waits), exceeds(g, room, log(LEAST_GROWTH)));
    best = ebb_where(g, waits, order, best);
    ebb_val changes =
        ebb_or(g, grows, ebb_or(g, ebb_ne(g, best, order), exceeds(g, step->memo[FAILURES], 0)));
    step->state1[ORDER] = ebb_stop_gradient(g, best);
    step->state1[WAIT] =
        ebb_stop_gradient(g, ebb_where(g, changes, best, ebb_shift(g, step->state[WAIT], -1)));
    return number_if(g, ebb_not(g, grows), 0, room);
}

ebb_val ebb_bdf_pace(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step, ebb_val square,
                     ebb_val accepted) {
    ebb_val *memo = step->memo1, shrinkage = room_at(g, step->state1[ORDER], square);
    ebb_val was_old = exceeds(g, memo[SLOPES_AGE], 0);
    shrinkage =
        ebb_where(g, step->diverged, number_if(g, was_old, 0, ebb_f64(g, log(0.25))), shrinkage);
    ebb_val growth = ebb_where(g, accepted, choose_order(g, step, square), shrinkage);
    memo[FAILURES] = number_if(g, accepted, 0, ebb_shift(g, memo[FAILURES], 1));
    ebb_val is_spent = step->diverged;
    /* A state whose errors are far below its derivative's would not notice stale factors. */
    if (reuses_factors(g, plan, step))
        is_spent = ebb_or(g, is_spent, ebb_gt(g, square, ebb_scale(g, memo[SQUARES + 1], 100)));
    memo[SLOPES_AGE] = number_if(g, is_spent, INFINITY, ebb_shift(g, memo[SLOPES_AGE], 1));
    return ebb_where(g, ebb_isnan(g, square), square, ebb_ode_square_for(g, plan, growth));
}
