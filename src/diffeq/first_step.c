/* The size of the first step, from the field at the start and after a short trial step (Hairer,
 * Norsett and Wanner, Solving Ordinary Differential Equations I, section II.4). */
#include <float.h>

#include "diffeq/step_sizes.h"

static const double CAUTIOUS = 1e-6;

typedef struct {
    const ebb_ode_plan *plan;
    const ebb_ode_step *start;
    ebb_val *scales;
} probe;

static ebb_val size_of(ebb_graph *g, const probe *p, const ebb_val *arrays) {
    return ebb_ode_square_norm(g, p->plan, arrays, p->scales);
}

static ebb_val trial_size(ebb_graph *g, const probe *p, const ebb_val *rates) {
    ebb_val y_size = size_of(g, p, p->start->y), f_size = size_of(g, p, rates);
    ebb_val ratio = ebb_sqrt(g, ebb_div(g, y_size, ebb_shift(g, f_size, DBL_MIN)));
    ebb_val smaller = ebb_minimum(g, y_size, f_size);
    ebb_val tiny = ebb_lt(g, smaller, ebb_f64(g, 1e-10)), cautious = ebb_f64(g, CAUTIOUS);
    return ebb_where(g, tiny, cautious, ebb_scale(g, ratio, 0.01));
}

/* The field after one Euler step of this size along `rates`. */
static void rates_after(ebb_graph *g, const probe *p, ebb_val size, const ebb_val *rates,
                        ebb_val *after) {
    ebb_val h = ebb_ode_along(g, p->plan, size), *y = ebb_ode_list(g, p->plan, p->plan->ny);
    for (size_t i = 0; i < p->plan->ny; i++)
        y[i] = ebb_add(g, p->start->y[i], ebb_times_scalar(g, rates[i], h));
    ebb_ode_rates(g, p->plan, p->start, ebb_add(g, p->start->t, h), y, after);
}

static ebb_val estimate(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *start) {
    size_t n = plan->ny;
    probe p = {plan, start, ebb_ode_list(g, plan, 3 * n)};
    ebb_val *rates = p.scales + n, *changes = rates + n;
    for (size_t i = 0; i < n; i++)
        p.scales[i] = ebb_ode_tolerance(g, plan, ebb_abs(g, start->y[i]));
    if (plan->nstate && plan->tableau->fsal)
        ebb_copy_values(rates, plan->carry + plan->state, n);
    else
        ebb_ode_rates(g, plan, start, start->t, start->y, rates);
    ebb_val trial = trial_size(g, &p, rates);
    rates_after(g, &p, trial, rates, changes);
    for (size_t i = 0; i < n; i++)
        changes[i] = ebb_sub(g, changes[i], rates[i]);

    ebb_val bend = size_of(g, &p, changes);
    bend = ebb_div(g, bend, ebb_square(g, trial));
    ebb_val larger = ebb_maximum(g, size_of(g, &p, rates), bend), cautious = ebb_f64(g, CAUTIOUS);
    ebb_val power = ebb_div(g, ebb_f64(g, 0.5), ebb_ode_error_order(g, plan));
    ebb_val fitted = ebb_pow(g, ebb_div(g, ebb_f64(g, 1e-4), larger), power);
    ebb_val flat = ebb_le(g, larger, ebb_f64(g, 1e-30));
    ebb_val timid = ebb_maximum(g, cautious, ebb_scale(g, trial, 1e-3));
    ebb_val guess = ebb_where(g, flat, timid, fitted);
    guess = ebb_minimum(g, guess, ebb_scale(g, trial, 100));
    /* The trial may have left the field's domain, or the norms overflowed. */
    return ebb_where(g, ebb_gt(g, guess, ebb_f64(g, 0)), guess, cautious);
}

ebb_val ebb_ode_first_step(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *start) {
    if (plan->problem->control)
        return ebb_f64(g, 0.01);
    ebb_graph *in = plan->final ? g : ebb_nest(g);
    ebb_val size = estimate(in, plan, start);
    if (in != g)
        ebb_close_frozen(g, in, &size, 1, &size);
    return size;
}
