/* Steps for stiff problems: ESDIRK and Rosenbrock. Both work on all of y as one vector, with exact
 * Jacobians, and their stages are increments. */
#include <math.h>

#include "diffeq/bdf.h"
#include "diffeq/linear.h"
#include "diffeq/mass.h"
#include "diffeq/outcome.h"
#include "diffeq/probe.h"
#include "diffeq/stages.h"
#include "ebbtide/numeric.h"
#include "ebbtide/transform.h"

/* From this size a factorisation costs more than the iterations that a stale one adds. */
enum { LEAST_SIZE_TO_KEEP = 13, DEFAULT_ITERATIONS = 10 };

/* The factors of I - h gamma J, and the h that they were made for; 0 once they serve no more. */
enum { MEMO_H = EBB_NFACTORS, MEMO_COUNT };

/* What ESDIRK stages pass on: whether any diverged, and the most iterations that one took. */
enum { PASSED_DIVERGED, PASSED_ITERATIONS, PASSED_COUNT };

static const double NEWTON_TOLERANCE = 0.01; /* As a fraction of the step's own. */
static const double MOST_H_DRIFT = 0.25;     /* Before a kept factorisation is made again. */
static const double SLOW_ITERATIONS = 5;
static const double NEGLIGIBLE_START = 1e-9;

typedef struct {
    const ebb_ode_plan *whole, *plan; /* The second has only the field that is taken implicitly. */
    const ebb_ode_plan *nonstiff;     /* The rest, or NULL. */
    const ebb_ode_step *step;
    ebb_val y;
    ebb_type type;
    ebb_val factors[MEMO_COUNT];
    const ebb_closure *map;
    ebb_val share;      /* ESDIRK: this stage's share of gamma, or no value for all of it. */
    ebb_val weights;    /* ESDIRK: what turns a correction into tolerances. */
    ebb_val time_slope; /* Rosenbrock: h^2 df/dt. */
} stiff_step;

static stiff_step begin(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step) {
    ebb_val y = ebb_join_arrays(g, step->y, plan->ny);
    stiff_step self = {
        .whole = plan, .plan = plan, .step = step, .y = y, .type = ebb_type_of(g, y)};
    if (plan->stiff_field && plan->tableau->explicit_a) {
        self.plan = ebb_ode_with_field(g, plan, plan->stiff_field);
        self.nonstiff = ebb_ode_with_field(g, plan, plan->problem->nonstiff);
    }
    self.map =
        ebb_ode_map(g, self.plan, step, step->t, y, ebb_scale(g, step->h, plan->tableau->gamma),
                    plan->scheme->step == ebb_rosenbrock_step);
    return self;
}

/* h f(t, y) */
static ebb_val increment_of(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                            ebb_val t, ebb_val y) {
    return ebb_times_scalar(g, ebb_ode_flat_rates(g, plan, step, t, y), step->h);
}

static ebb_val increment(ebb_graph *g, const stiff_step *self, ebb_val t, ebb_val y) {
    return increment_of(g, self->plan, self->step, t, y);
}

static ebb_val times_diagonal(ebb_graph *g, const stiff_step *self, ebb_val x) {
    return ebb_times_scalar(g, ebb_scale(g, x, self->plan->tableau->gamma), self->share);
}

static void factorise(ebb_graph *g, const stiff_step *self, ebb_val t, ebb_val y,
                      ebb_val *factors) {
    ebb_val slopes = ebb_ode_slopes(g, self->plan, self->step, t, y);
    ebb_ode_factorise(g, self->plan, slopes, times_diagonal(g, self, self->step->h), factors);
    factors[MEMO_H] = self->step->h;
}

/* A start such as 1e-30, which the first step leaves far behind, does the same harm as 0 does. So
 * the Jacobian is taken at 0 there. `change` is h f. */
static void factorise_at_start(ebb_graph *g, const stiff_step *self, ebb_val change,
                               ebb_val *factors) {
    const ebb_ode_plan *plan = self->plan;
    ebb_val t = self->step->t, is_first = ebb_eq(g, ebb_ode_along(g, plan, t), plan->s0);
    ebb_val size = ebb_abs(g, self->y);
    ebb_val negligible = ebb_lt(g, size, ebb_scale(g, ebb_abs(g, change), NEGLIGIBLE_START));
    negligible = ebb_and(g, negligible, ebb_lt(g, size, ebb_float(g, NEGLIGIBLE_START)));
    ebb_val rounded = ebb_sub(g, self->y, ebb_stop_gradient(g, self->y));
    factorise(g, self, t, ebb_where(g, ebb_and(g, is_first, negligible), rounded, self->y),
              factors);
}

static ebb_val solve(ebb_graph *g, const stiff_step *self, ebb_val x) {
    return ebb_solve_with_factors(g, self->plan, self->factors, self->map, x);
}

/* With an explicit part, each stage is a pair. */
static ebb_val weigh_stages(ebb_graph *g, const stiff_step *self, const ebb_val *k,
                            const double *weights, const double *explicit_weights) {
    int count = self->plan->tableau->stages;
    if (!self->nonstiff)
        return ebb_weighted_sum(g, weights, count, k, 1);
    ebb_val sum = ebb_weighted_sum(g, weights, count, k, 2);
    return ebb_add(
        g, sum,
        ebb_weighted_sum(g, explicit_weights ? explicit_weights : weights, count, k + 1, 2));
}

/* Returns the change in y. */
static ebb_val finish(ebb_graph *g, const stiff_step *self, const ebb_val *k, ebb_ode_step *step) {
    const ebb_ode_plan *plan = self->plan;
    const ebb_tableau *m = plan->tableau;
    ebb_val change = weigh_stages(g, self, k, m->b, m->explicit_b);
    ebb_split_arrays(g, change, plan->y0, plan->ny, step->y1);
    ebb_ode_advance(g, plan, step->y1, step);
    ebb_val error = weigh_stages(g, self, k, m->e, m->explicit_e);
    ebb_split_arrays(g, error, plan->y0, plan->ny, step->error);
    return change;
}

static void keep_stages(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *k,
                        ebb_ode_step *step) {
    for (int j = 0; j < plan->interpolant->stages; j++)
        ebb_split_arrays(g, k[j], plan->y0, plan->ny, step->stages + j * plan->ny);
}

/* A stiff field turns a small error into a large defect, which a solve turns back. */
static void measure_misfit(ebb_graph *g, const stiff_step *self, ebb_ode_step *step) {
    const ebb_ode_plan *plan = self->whole;
    if (!step->misfit)
        return;
    ebb_ode_misfit(g, plan, step, step->misfit);
    ebb_val damped = solve(g, self, ebb_join_arrays(g, step->misfit, plan->ny));
    ebb_split_arrays(g, damped, plan->y0, plan->ny, step->misfit);
}

/* ---- ESDIRK ---- */

size_t ebb_ode_first_memo(ebb_graph *g, const ebb_ode_plan *plan, ebb_val *memo) {
    if (plan->scheme->step == ebb_bdf_step)
        return ebb_bdf_first_memo(g, plan, memo);
    if (plan->scheme->step != ebb_esdirk_step || !plan->options->controller ||
        plan->problem->control)
        return 0;
    ebb_val y = ebb_join_arrays(g, plan->y0, plan->ny);
    int64_t size = ebb_size(g, y);
    if (size < LEAST_SIZE_TO_KEEP)
        return 0;
    ebb_blank_factors(g, plan, ebb_type_of(g, y), memo);
    memo[MEMO_H] = ebb_f64(g, 0);
    return MEMO_COUNT;
}

/* Work that only finds a root, and has no part in its derivative, goes between these two. */
static ebb_graph *begin_search(ebb_graph *g, const stiff_step *self) {
    return self->plan->final ? g : ebb_nest(g);
}

static void end_search(ebb_graph *g, ebb_graph *search, ebb_val *values, size_t count) {
    if (search != g)
        ebb_close_frozen(g, search, values, count, values);
}

static void refresh_factors(ebb_graph *g, stiff_step *self, ebb_val first) {
    const ebb_ode_step *step = self->step;
    ebb_graph *frozen = begin_search(g, self);
    ebb_val factors[MEMO_COUNT];
    if (self->plan->nmemo) {
        ebb_val drift = ebb_shift(frozen, ebb_div(frozen, step->memo[MEMO_H], step->h), -1);
        ebb_val stale = ebb_gt(frozen, ebb_abs(frozen, drift), ebb_f64(frozen, MOST_H_DRIFT));
        ebb_graph *branch = ebb_nest(frozen);
        ebb_val fresh[MEMO_COUNT] = {0};
        factorise_at_start(branch, self, first, fresh);
        ebb_copy_values(factors, step->memo, MEMO_COUNT);
        ebb_close_when(frozen, stale, branch, fresh, MEMO_COUNT, factors);
    } else {
        factorise_at_start(frozen, self, first, factors);
    }
    end_search(g, frozen, factors, MEMO_COUNT);
    ebb_copy_values(self->factors, factors, MEMO_COUNT);
}

/* k - h f(t, base + gamma k) */
static ebb_val stage_residual(ebb_graph *g, const stiff_step *self, ebb_val t, ebb_val base,
                              ebb_val k) {
    ebb_val y = ebb_add(g, base, times_diagonal(g, self, k));
    return ebb_sub(g, k, increment(g, self, t, y));
}

enum { NEWTON_GO, NEWTON_K, NEWTON_SIZE, NEWTON_ITERATIONS, NEWTON_CONVERGED, NEWTON_COUNT };

/* Corrections that shrink at a rate r leave an error of size r / (1 - r), where r is size / last.
 * A tiny correction proves less if the Jacobian may be stale, since a huge one damps them all. */
static ebb_val has_converged(ebb_graph *g, const stiff_step *self, ebb_val size, ebb_val last) {
    double kappa = self->plan->options->newton_kappa;
    ebb_val margin = ebb_scale(g, ebb_sub(g, last, size), kappa > 0 ? kappa : NEWTON_TOLERANCE);
    double negligible = fmin(self->plan->nmemo ? 1e-5 : 1e-3, kappa > 0 ? kappa : 1);
    ebb_val contracting = ebb_lt(g, ebb_square(g, size), margin);
    return ebb_or(g, contracting, ebb_lt(g, size, ebb_f64(g, negligible)));
}

static void factorise_stage(ebb_graph *g, stiff_step *self, ebb_val t, ebb_val base, ebb_val k) {
    factorise(g, self, t, ebb_add(g, base, times_diagonal(g, self, k)), self->factors);
}

static void iterate(ebb_graph *g, const stiff_step *given, ebb_val t, ebb_val base,
                    ebb_val *carry) {
    stiff_step own = *given, *self = &own;
    int limit = self->plan->options->newton_iterations;
    ebb_ode_iteration kind = self->plan->options->iteration;
    if (kind == EBB_ITERATION_CHORD ||
        (kind == EBB_ITERATION_VERY_CHORD && !ebb_is_none(self->share)))
        factorise_stage(g, self, t, base, carry[NEWTON_K]);
    ebb_graph *in = ebb_nest(g);
    ebb_val now[NEWTON_COUNT], next[NEWTON_COUNT];
    ebb_inputs_like(in, carry, NEWTON_COUNT, now);
    if (kind == EBB_ITERATION_NEWTON)
        factorise_stage(in, self, t, base, now[NEWTON_K]);
    ebb_val correction = solve(in, self, stage_residual(in, self, t, base, now[NEWTON_K]));
    ebb_val size = ebb_weighted_rms(in, correction, self->weights);
    next[NEWTON_K] = ebb_sub(in, now[NEWTON_K], correction);
    next[NEWTON_SIZE] = size;
    next[NEWTON_ITERATIONS] = ebb_shift(in, now[NEWTON_ITERATIONS], 1);
    next[NEWTON_CONVERGED] = has_converged(in, self, size, now[NEWTON_SIZE]);

    /* The last size starts as NaN, which neither converges nor diverges. */
    ebb_val diverging = ebb_gt(in, size, ebb_scale(in, now[NEWTON_SIZE], 2));
    if (kind == EBB_ITERATION_NEWTON) /* It may overshoot far and still come back. */
        diverging = ebb_isnan(in, size);
    ebb_val spent =
        ebb_ge(in, next[NEWTON_ITERATIONS], ebb_f64(in, limit > 0 ? limit : DEFAULT_ITERATIONS));
    ebb_val hopeless = ebb_or(in, diverging, spent);
    next[NEWTON_GO] = ebb_not(in, ebb_or(in, next[NEWTON_CONVERGED], hopeless));
    ebb_loop(g, ebb_nest_close(in, next, NEWTON_COUNT), carry, carry);
}

static void esdirk_stage(ebb_graph *g, const ebb_stage *stage, ebb_val *k, ebb_val *passed,
                         const void *data) {
    stiff_step own = *(const stiff_step *)data, *self = &own;
    const ebb_tableau *m = self->plan->tableau;
    if (m->shares)
        self->share = ebb_stage_number(g, stage, m->shares);
    ebb_val t = ebb_stage_time(g, stage, m->c, self->step);
    ebb_val base = ebb_add(g, self->y, ebb_stage_sum(g, stage, m->a, 0));
    if (self->nonstiff)
        base = ebb_add(g, base, ebb_stage_sum(g, stage, m->explicit_a, 1));
    ebb_val newton[NEWTON_COUNT];
    newton[NEWTON_GO] = ebb_bool(g, true);
    newton[NEWTON_K] = ebb_stage_sum(g, stage, m->link, 0);
    newton[NEWTON_SIZE] = ebb_f64(g, NAN);
    newton[NEWTON_ITERATIONS] = ebb_f64(g, 0);
    newton[NEWTON_CONVERGED] = ebb_bool(g, false);
    ebb_graph *frozen = begin_search(g, self);
    iterate(frozen, self, t, base, newton);
    end_search(g, frozen, newton, NEWTON_COUNT);

    k[0] = newton[NEWTON_K];
    if (!self->plan->final) {
        ebb_graph *inner = ebb_nest(g);
        ebb_val residual = stage_residual(inner, self, t, base, ebb_input(inner, self->type));
        k[0] = ebb_as_structured_root(g, ebb_nest_close(inner, &residual, 1), k[0],
                                      &self->plan->structure);
    }
    if (self->nonstiff)
        k[1] = increment_of(g, self->nonstiff, self->step,
                            m->explicit_c ? ebb_stage_time(g, stage, m->explicit_c, self->step) : t,
                            ebb_add(g, base, times_diagonal(g, self, k[0])));
    passed[PASSED_DIVERGED] =
        ebb_or(g, passed[PASSED_DIVERGED], ebb_not(g, newton[NEWTON_CONVERGED]));
    passed[PASSED_ITERATIONS] =
        ebb_maximum(g, passed[PASSED_ITERATIONS], newton[NEWTON_ITERATIONS]);
}

/* An explicit part moves the end off the stiff part's equilibrium, by gamma times the stiff modes
 * of `rest`. The embedded estimate is moved alike, and so misses it. */
static void add_stiff_error(ebb_graph *g, const stiff_step *self, ebb_val rest,
                            ebb_ode_step *step) {
    const ebb_ode_plan *plan = self->plan;
    ebb_val offset = ebb_scale(g, ebb_sub(g, rest, solve(g, self, rest)), plan->tableau->gamma);
    ebb_val error =
        ebb_ode_probed_worse(g, plan, ebb_join_arrays(g, step->error, plan->ny), offset);
    ebb_split_arrays(g, error, plan->y0, plan->ny, step->error);
}

/* h f at the step's end. The last stage gives it without magnifying the iteration's error, as f
 * would. With an explicit part that stage is not quite at the end, and a solve damps the rest. */
static ebb_val last_slope(ebb_graph *g, const stiff_step *self, ebb_val last_stage,
                          ebb_ode_step *step) {
    if (!self->nonstiff)
        return last_stage;
    ebb_val y1 = ebb_join_arrays(g, step->y1, self->plan->ny);
    ebb_val rest = solve(g, self, ebb_sub(g, increment(g, self, step->t_end, y1), last_stage));
    add_stiff_error(g, self, rest, step);
    rest = ebb_add(g, last_stage, rest);
    return ebb_add(g, rest, increment_of(g, self->nonstiff, step, step->t_end, y1));
}

/* Hermite's cubic, and a bulge b(s) = s^2 (1 - s)^2 that makes it meet the equation at one more
 * point. At the point where b is gamma times its slope, the step's factors give its size. */
static void fit_quartic(ebb_graph *g, const stiff_step *self, ebb_val *terms, ebb_ode_step *step) {
    const ebb_ode_plan *plan = self->whole;
    terms[3] = ebb_zeros(g, self->type);
    keep_stages(g, plan, terms, step);
    if (!plan->interpolates)
        return;
    double gamma = plan->tableau->gamma, s = 0.5 + 2 * gamma - sqrt(0.25 + 4 * gamma * gamma);
    ebb_val *defect = ebb_ode_list(g, plan, plan->ny);
    ebb_ode_defect(g, plan, step, s, defect);
    ebb_val bulge = solve(g, self, ebb_join_arrays(g, defect, plan->ny));
    terms[3] = ebb_scale(g, bulge, 1 / (2 * s * (1 - s) * (1 - 2 * s)));
    keep_stages(g, plan, terms, step);
}

static void take_esdirk_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    const ebb_tableau *m = plan->tableau;
    stiff_step self = begin(g, plan, step);
    self.weights = ebb_ode_newton_weights(g, plan, step, m->gamma);
    size_t width = self.nonstiff ? 2 : 1;
    ebb_val k[2 * EBB_MAX_STAGES] = {0}, passed[PASSED_COUNT];
    ebb_val first = ebb_times_scalar(g, ebb_join_arrays(g, step->state, plan->ny), step->h);
    refresh_factors(g, &self, first);
    k[0] = self.nonstiff ? increment(g, &self, step->t, self.y) : first;
    if (self.nonstiff)
        k[1] = increment_of(g, self.nonstiff, step, step->t, self.y);
    passed[PASSED_DIVERGED] = ebb_bool(g, false);
    passed[PASSED_ITERATIONS] = ebb_f64(g, 0);
    ebb_run_stages(g, plan, &(ebb_stage_rule){esdirk_stage, &self, width, PASSED_COUNT, passed}, k);
    ebb_val last = k[(m->stages - 1) * width];
    ebb_val change = finish(g, &self, k, step);
    step->diverged = passed[PASSED_DIVERGED];

    last = last_slope(g, &self, last, step);
    if (plan->interpolant == m)
        keep_stages(g, plan, k, step);
    else
        fit_quartic(g, &self, (ebb_val[4]){change, first, last}, step);
    measure_misfit(g, &self, step);
    ebb_val rate = ebb_div(g, last, ebb_convert(g, step->h, self.type.dtype));
    ebb_split_arrays(g, rate, plan->y0, plan->ny, step->state1);
    if (!plan->nmemo)
        return;
    ebb_val slow = ebb_gt(g, passed[PASSED_ITERATIONS], ebb_f64(g, SLOW_ITERATIONS));
    ebb_val worn = ebb_or(g, slow, step->diverged);
    ebb_copy_values(step->memo1, self.factors, MEMO_COUNT);
    step->memo1[MEMO_H] = ebb_where(g, worn, ebb_f64(g, 0), self.factors[MEMO_H]);
}

/* With a control, the last step's slope is not this one's. */
void ebb_esdirk_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    if (plan->problem->control) {
        plan = ebb_ode_over_step(g, plan, step);
        step->state = step->state1 = ebb_ode_list(g, plan, plan->ny);
        ebb_ode_rates(g, plan, step, step->t, step->y, step->state1);
    }
    take_esdirk_step(g, plan, step);
}

/* ---- Rosenbrock ---- */

/* (M - h gamma J) k = gamma (h f(t_i, y + sum a k) + M sum C k + d_i h^2 df/dt) */
static void rosenbrock_stage(ebb_graph *g, const ebb_stage *stage, ebb_val *k, ebb_val *passed,
                             const void *data) {
    (void)passed;
    const stiff_step *self = data;
    const ebb_tableau *m = self->plan->tableau;
    ebb_val t = ebb_stage_time(g, stage, m->c, self->step);
    ebb_val y = ebb_add(g, self->y, ebb_stage_sum(g, stage, m->a, 0));
    ebb_val forcing = ebb_times_scalar(g, self->time_slope, ebb_stage_number(g, stage, m->d));
    ebb_val known =
        ebb_add(g, forcing, ebb_ode_times_mass(g, self->plan, ebb_stage_sum(g, stage, m->link, 0)));
    k[0] = solve(g, self, ebb_scale(g, ebb_add(g, increment(g, self, t, y), known), m->gamma));
}

/* A step far longer than a growing mode's time damps that mode, and shows no error. It can only be
 * a step that no earlier one led up to, and its first stage then runs against the field. */
static void doubt_reversals(ebb_graph *g, const stiff_step *self, ebb_val driven, ebb_val k,
                            ebb_ode_step *step) {
    const ebb_ode_plan *plan = self->plan;
    ebb_val change = ebb_scale(g, k, 1 / plan->tableau->gamma), zero = ebb_float(g, 0);
    ebb_val moved = ebb_ode_times_mass(g, plan, change);
    ebb_val is_reversed = ebb_lt(g, ebb_mul(g, moved, ebb_add(g, moved, driven)), zero);
    change = ebb_where(g, ebb_and(g, step->state[0], is_reversed), change, zero);
    ebb_val error = ebb_ode_worse(g, ebb_join_arrays(g, step->error, plan->ny), change);
    ebb_split_arrays(g, error, plan->y0, plan->ny, step->error);
    step->state1[0] = ebb_bool(g, false);
}

void ebb_rosenbrock_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    const ebb_tableau *m = plan->tableau;
    stiff_step self = begin(g, plan, step);
    ebb_graph *inner = ebb_nest(g);
    ebb_val first = increment(inner, &self, ebb_input(inner, ebb_scalar_type(EBB_F64)), self.y);
    ebb_jvp(g, ebb_nest_close(inner, &first, 1), &step->t, &step->h, &first, &self.time_slope);
    self.time_slope = ebb_finite_slopes(g, ebb_tan_or_zeros(g, self.time_slope, self.type));
    factorise_at_start(g, &self, first, self.factors);

    ebb_val k[EBB_MAX_STAGES] = {0};
    ebb_val driven = ebb_add(g, first, ebb_scale(g, self.time_slope, m->d[0]));
    k[0] = solve(g, &self, ebb_scale(g, driven, m->gamma));
    ebb_run_stages(g, plan,
                   &(ebb_stage_rule){.build = rosenbrock_stage, .data = &self, .narrays = 1}, k);
    finish(g, &self, k, step);
    if (plan->nstate)
        doubt_reversals(g, &self, driven, k[0], step);
    keep_stages(g, plan, k, step);
    measure_misfit(g, &self, step);
}
