/* Refusing noise that a method is not made for. */
#include "diffeq/noise.h"

#include "analysis/dependence.h"
#include "diffeq/failures.h"
#include "sde/step.h"

/* (y, dx, t) -> the product, with the arrays of each in one vector. */
static ebb_closure *flat_noise(ebb_graph *outer, const ebb_ode_plan *plan, ebb_val y,
                               const ebb_val *dx, ebb_val w) {
    size_t n = plan->ny, ndx = ebb_closure_noutputs(plan->problem->control);
    ebb_val *state = ebb_ode_list(outer, plan, 2 * n + ndx), *changes = state + n,
            *parts = changes + n;
    ebb_graph *g = ebb_nest(outer);
    ebb_split_arrays(g, ebb_input(g, ebb_type_of(g, y)), plan->y0, n, state);
    ebb_split_arrays(g, ebb_input(g, ebb_type_of(g, w)), dx, ndx, parts);
    ebb_ode_product(g, plan, &(ebb_ode_step){0}, ebb_input(g, ebb_scalar_type(EBB_F64)), state,
                    parts, changes);
    ebb_val joined = ebb_join_arrays(g, changes, n);
    return ebb_nest_close(g, &joined, 1);
}

static bool reads_the_state(ebb_graph *g, const ebb_closure *noise) {
    ebb_dependence *d =
        ebb_find_dependence(g, noise, (ebb_dependence_query){.limit = 1, .reads_zeros = true});
    bool reads = false;
    for (int64_t i = 0; d && !reads && i < ebb_type_size(ebb_closure_output_type(noise, 0)); i++)
        reads = ebb_sources_of(d, 0, i).is_all || ebb_sources_of(d, 0, i).count > 0;
    ebb_dependence_free(d);
    return reads;
}

static void require_commuting(ebb_graph *g, const ebb_ode_plan *plan, const ebb_closure *noise,
                              ebb_val y) {
    ebb_val times[2] = {ebb_ode_along(g, plan, plan->s0), EBB_NONE};
    times[1] = ebb_ode_along(g, plan, ebb_scale(g, ebb_add(g, plan->s0, plan->s1), 0.5));
    ebb_ode_check(
        g, plan, ebb_fails_to_commute(g, noise, y, times), EBB_ERR_VALUE,
        "this solver needs noise that commutes, and this noise does not. Use GeneralShARK, SPaRK "
        "or Heun for a Stratonovich equation, and Euler or ebbtide.sde for an Ito one",
        NULL, 0);
}

/* Why the method converges to a wrong solution unless the noise is additive; or NULL. Euler's lacks
 * the term in dW^2 - dt, whose mean is zero only while the steps are blind to the noise. */
static const char *bias_of(const ebb_ode_plan *plan) {
    const ebb_ode_options *o = plan->options;
    if (!plan->problem->stochastic)
        return NULL;
    if (o->method == EBB_ODE_IMPLICIT_EULER)
        return "ImplicitEuler gives neither Ito's solution nor Stratonovich's";
    bool adapts = o->halved && (o->controller || o->chooser);
    return o->method == EBB_ODE_EULER && adapts ? "Euler's method is biased with adaptive steps"
                                                : NULL;
}

void ebb_ode_check_noise(ebb_graph *g, const ebb_ode_plan *plan) {
    const char *bias = bias_of(plan);
    int needed = bias ? EBB_NOISE_ADDITIVE : (int)plan->scheme->noise;
    if (needed == EBB_NOISE_ANY || !plan->problem->control || !plan->ny)
        return;
    size_t ndx = ebb_closure_noutputs(plan->problem->control);
    ebb_val *dx = ebb_ode_list(g, plan, ndx);
    for (size_t i = 0; i < ndx; i++)
        dx[i] = ebb_zeros(g, ebb_closure_output_type(plan->problem->control, i));
    ebb_val y = ebb_join_arrays(g, plan->y0, plan->ny), w = ebb_join_arrays(g, dx, ndx);
    const ebb_closure *noise = flat_noise(g, plan, y, dx, w);
    bool is_refused = needed == EBB_NOISE_ADDITIVE && reads_the_state(g, noise);
    if (is_refused && bias)
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "%s unless the noise is additive, and this noise depends on the state. Use "
                       "ItoMilstein or Heun, or Euler with constant steps",
                       bias);
    else if (is_refused)
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "%s needs additive noise, and this noise depends on the state. Use "
                       "GeneralShARK, SPaRK or SlowRK",
                       plan->scheme->name);
    else if (needed == EBB_NOISE_COMMUTING && ebb_size(g, w) > 1 && ebb_size(g, y) > 0 &&
             reads_the_state(g, noise))
        require_commuting(g, plan, noise, y);
}
