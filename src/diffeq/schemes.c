/* The list of methods, and the steps of those that have no tableau. */
#include "diffeq/plan.h"
#include "ebbtide/transform.h"

/* Moves y by `changes`, which become the one stage of a linear interpolant. */
static void advance(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *changes,
                    ebb_ode_step *step) {
    for (size_t i = 0; i < plan->ny; i++) {
        step->stages[i] = changes[i];
        step->y1[i] = ebb_add(g, step->y[i], changes[i]);
    }
}

static void semi_implicit_euler(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    size_t n = plan->ny, nfirst = plan->options->nfirst;
    ebb_val *first = ebb_ode_list(g, plan, 3 * n), *second = first + n, *y = second + n;
    ebb_ode_increments(g, plan, step, step->t, step->y, first);
    for (size_t i = 0; i < n; i++)
        y[i] = i < nfirst ? ebb_add(g, step->y[i], first[i]) : step->y[i];
    ebb_ode_increments(g, plan, step, step->t, y, second);
    ebb_copy_values(second, first, nfirst);
    advance(g, plan, second, step);
}

/* Kidger, Foster, Li and Lyons (2021). The state is a second copy of y, at which f is taken. */
static void reversible_heun(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    size_t n = plan->ny;
    ebb_val *before = ebb_ode_list(g, plan, 2 * n), *after = before + n;
    ebb_ode_increments(g, plan, step, step->t, step->state, before);
    for (size_t i = 0; i < n; i++) {
        ebb_val mirrored = ebb_sub(g, ebb_scale(g, step->y[i], 2), step->state[i]);
        step->state1[i] = ebb_add(g, mirrored, before[i]);
    }
    ebb_ode_increments(g, plan, step, step->t_end, step->state1, after);
    for (size_t i = 0; i < n; i++) {
        step->error[i] = ebb_scale(g, ebb_sub(g, after[i], before[i]), 0.5);
        after[i] = ebb_add(g, before[i], step->error[i]);
    }
    advance(g, plan, after, step);
}

/* Euler's step, with half of `correction` added. */
static void corrected_euler(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *correction,
                            ebb_ode_step *step) {
    ebb_val *changes = ebb_ode_list(g, plan, plan->ny);
    ebb_ode_increments(g, plan, step, step->t, step->y, changes);
    for (size_t i = 0; i < plan->ny; i++)
        changes[i] = ebb_add(g, changes[i], ebb_scale(g, correction[i], 0.5));
    advance(g, plan, changes, step);
}

static void euler_heun(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    size_t n = plan->ny;
    ebb_val *before = ebb_ode_list(g, plan, 3 * n), *after = before + n, *y = after + n;
    ebb_ode_product(g, plan, step, step->t, step->y, step->dx, before);
    for (size_t i = 0; i < n; i++)
        y[i] = ebb_add(g, step->y[i], before[i]);
    ebb_ode_product(g, plan, step, step->t, y, step->dx, after);
    for (size_t i = 0; i < n; i++)
        after[i] = ebb_sub(g, after[i], before[i]);
    corrected_euler(g, plan, after, step);
}

/* How the noise term for `dx` changes along itself: sum over j and k of dx_j dx_k (b_j . grad) b_k.
 */
static void self_derivative(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                            const ebb_val *dx, ebb_val *slopes) {
    size_t n = plan->ny;
    ebb_val *y = ebb_ode_list(g, plan, 3 * n), *noise = y + n, *unused = noise + n;
    ebb_graph *inner = ebb_nest(g);
    ebb_inputs_like(inner, step->y, n, y);
    ebb_ode_product(inner, plan, step, step->t, y, dx, noise);
    ebb_closure *term = ebb_nest_close(inner, noise, n);
    ebb_apply(g, term, step->y, noise);
    ebb_jvp(g, term, step->y, noise, unused, slopes);
    for (size_t i = 0; i < n; i++)
        slopes[i] = ebb_tan_or_zeros(g, slopes[i], ebb_type_of(g, step->y[i]));
}

static void stratonovich_milstein(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    ebb_val *slopes = ebb_ode_list(g, plan, plan->ny);
    self_derivative(g, plan, step, step->dx, slopes);
    corrected_euler(g, plan, slopes, step);
}

/* As Stratonovich's, less its mean: h times the same derivative for each unit noise. */
static void ito_milstein(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    size_t n = plan->ny, ndx = ebb_closure_noutputs(plan->problem->control);
    ebb_val *slopes = ebb_ode_list(g, plan, 2 * n + ndx), *means = slopes + n, *unit = means + n;
    int64_t count = ebb_size(g, ebb_join_arrays(g, step->dx, ndx));
    ebb_val places = ebb_iota(g, EBB_I32, count);
    ebb_graph *inner = ebb_nest(g);
    ebb_val place = ebb_input(inner, ebb_scalar_type(EBB_I32));
    ebb_split_arrays(inner, ebb_eq(inner, ebb_iota(inner, EBB_I32, count), place), step->dx, ndx,
                     unit);
    self_derivative(inner, plan, step, unit, slopes);
    ebb_map(g, ebb_nest_close(inner, slopes, n), &places, count, n, means);

    self_derivative(g, plan, step, step->dx, slopes);
    for (size_t i = 0; i < n; i++)
        slopes[i] = ebb_sub(g, slopes[i], ebb_times_scalar(g, means[i], step->h));
    corrected_euler(g, plan, slopes, step);
}

static const ebb_ode_scheme schemes[] = {
    [EBB_ODE_TSIT5] = {"Tsit5", ebb_explicit_step, &ebb_tsit5, 5, false},
    [EBB_ODE_EULER] = {"Euler", ebb_explicit_step, &ebb_euler, 0, false},
    [EBB_ODE_HEUN] = {"Heun", ebb_explicit_step, &ebb_heun, 2, false},
    [EBB_ODE_MIDPOINT] = {"Midpoint", ebb_explicit_step, &ebb_midpoint, 2, false},
    [EBB_ODE_RALSTON] = {"Ralston", ebb_explicit_step, &ebb_ralston, 2, false},
    [EBB_ODE_BOSH3] = {"Bosh3", ebb_explicit_step, &ebb_bosh3, 3, false},
    [EBB_ODE_DOPRI5] = {"Dopri5", ebb_explicit_step, &ebb_dopri5, 5, false},
    [EBB_ODE_DOPRI8] = {"Dopri8", ebb_explicit_step, &ebb_dopri8, 8, false},
    [EBB_ODE_IMPLICIT_EULER] = {"ImplicitEuler", ebb_esdirk_step, &ebb_implicit_euler, 2, true},
    [EBB_ODE_KVAERNO3] = {"Kvaerno3", ebb_esdirk_step, &ebb_kvaerno3, 3, true},
    [EBB_ODE_KVAERNO4] = {"Kvaerno4", ebb_esdirk_step, &ebb_kvaerno4, 4, true},
    [EBB_ODE_KVAERNO5] = {"Kvaerno5", ebb_esdirk_step, &ebb_kvaerno5, 5, true},
    [EBB_ODE_RODAS5P] = {"Rodas5P", ebb_rosenbrock_step, &ebb_rodas5p, 5, true},
    [EBB_ODE_SEMI_IMPLICIT_EULER] = {"SemiImplicitEuler", semi_implicit_euler, NULL, 0, false},
    [EBB_ODE_REVERSIBLE_HEUN] = {"ReversibleHeun", reversible_heun, NULL, 2, false},
    [EBB_ODE_EULER_HEUN] = {"EulerHeun", euler_heun, NULL, 0, false},
    [EBB_ODE_STRATONOVICH_MILSTEIN] = {"StratonovichMilstein", stratonovich_milstein, NULL, 0,
                                       false},
    [EBB_ODE_ITO_MILSTEIN] = {"ItoMilstein", ito_milstein, NULL, 0, false},
};

const ebb_ode_scheme *ebb_ode_scheme_of(ebb_ode_method method) {
    return (size_t)method < sizeof schemes / sizeof *schemes ? &schemes[method] : NULL;
}

size_t ebb_ode_first_state(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                           ebb_val *state) {
    if (plan->scheme->step == reversible_heun)
        ebb_copy_values(state, step->y, plan->ny);
    else if (plan->tableau->fsal && !plan->problem->control)
        ebb_ode_rates(g, plan, step, step->t, step->y, state);
    else
        return 0;
    return plan->ny;
}
