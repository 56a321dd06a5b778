/* Mass matrices: M y' = f(t, y), where a singular M makes some of the equations constraints. */
#include "diffeq/mass.h"

#include <inttypes.h>
#include <math.h>

#include "ebbtide/nonlinear.h"
#include "ebbtide/numeric.h"
#include "ebbtide/transform.h"
#include "linalg/matrices.h"

enum { MOST_START_ITERATIONS = 200 };

/* The largest size along an axis, which is kept; or 1 where all are zero. */
static ebb_val units_along(ebb_graph *g, ebb_val matrix, int axis) {
    ebb_val sizes = ebb_abs(g, ebb_stop_gradient(g, matrix));
    sizes = ebb_expand_dims(g, ebb_reduce(g, sizes, EBB_COMBINE_MAX, &axis, 1), axis);
    ebb_val is_zero = ebb_eq(g, sizes, ebb_float(g, 0));
    return ebb_where(g, is_zero, ebb_float(g, 1), sizes);
}

/* A G for which M G M = M. The rank is judged with the units of rows and columns taken out, so that
 * picofarads beside henries do not pass for zero. */
static ebb_val generalised_inverse(ebb_graph *g, ebb_val mass) {
    ebb_val rows = units_along(g, mass, 1), scaled = ebb_div(g, mass, rows);
    ebb_val columns = units_along(g, scaled, 0);
    double cutoff = (double)ebb_dim(g, mass, 0) * ebb_epsilon_of(ebb_dtype_of(g, mass));
    ebb_val inverse = ebb_pinv(g, ebb_div(g, scaled, columns), cutoff);
    inverse = ebb_div(g, inverse, ebb_matrix_transpose(g, columns));
    return ebb_div(g, inverse, ebb_matrix_transpose(g, rows));
}

bool ebb_ode_take_mass(ebb_graph *g, ebb_ode_plan *plan) {
    const ebb_ode_options *o = plan->options;
    ebb_val mass = plan->problem->mass;
    if (ebb_is_none(mass))
        return true;
    ebb_type state = ebb_type_of(g, ebb_join_arrays(g, plan->y0, plan->ny)),
             type = ebb_type_of(g, mass);
    int64_t n = ebb_type_size(state);
    if (o->method != EBB_ODE_RODAS5P && o->method != EBB_ODE_BDF)
        ebb_graph_fail(g, EBB_ERR_VALUE, "%s takes no mass matrix; use Rodas5P or BDF",
                       plan->scheme->name);
    else if (o->adjoint == EBB_ADJOINT_BACKSOLVE)
        ebb_graph_fail(g, EBB_ERR_VALUE, "the backsolve adjoint takes no mass matrix");
    else if (ebb_is_complex(type.dtype) && !ebb_is_complex(state.dtype))
        ebb_graph_fail(g, EBB_ERR_TYPE, "the mass is complex for a real state; make y0 complex");
    else if (type.rank < 1 || type.rank > 2 || type.shape[0] != n || type.shape[type.rank - 1] != n)
        ebb_graph_fail(
            g, EBB_ERR_SHAPE,
            "a state of %" PRId64
            " numbers needs a square mass matrix of that size, or its diagonal, not shape %s",
            n, ebb_shape_text(type).text);
    plan->mass = ebb_convert(g, mass, state.dtype);
    if (ebb_rank(g, mass) == 2)
        plan->mass_inverse = generalised_inverse(g, plan->mass);
    return !ebb_graph_failed(g);
}

ebb_val ebb_ode_times_mass(ebb_graph *g, const ebb_ode_plan *plan, ebb_val x) {
    if (ebb_is_none(plan->mass))
        return x;
    return ebb_rank(g, plan->mass) == 1 ? ebb_mul(g, plan->mass, x) : ebb_matmul(g, plan->mass, x);
}

static ebb_val is_constraint(ebb_graph *g, const ebb_ode_plan *plan) {
    return ebb_eq(g, plan->mass, ebb_float(g, 0));
}

ebb_val ebb_ode_rough_slope(ebb_graph *g, const ebb_ode_plan *plan, ebb_val rates) {
    if (ebb_is_none(plan->mass))
        return rates;
    if (ebb_rank(g, plan->mass) == 2)
        return ebb_matmul(g, plan->mass_inverse, rates);
    return ebb_div(g, rates,
                   ebb_where(g, is_constraint(g, plan), ebb_float(g, INFINITY), plan->mass));
}

/* It is 0 if M y has not moved and f lies in the range of M. The two parts cannot cancel. */
static ebb_val inconsistency(ebb_graph *g, const ebb_ode_plan *plan, ebb_val moved, ebb_val rates) {
    if (ebb_rank(g, plan->mass) == 1)
        return ebb_where(g, is_constraint(g, plan), rates, moved);
    ebb_val within = ebb_ode_times_mass(g, plan, ebb_ode_rough_slope(g, plan, rates));
    ebb_val unit = ebb_ravel(g, units_along(g, plan->mass, 1));
    return ebb_add(g, ebb_sub(g, rates, within),
                   ebb_div(g, ebb_ode_times_mass(g, plan, moved), unit));
}

static ebb_nonlinear_solution settle(ebb_graph *g, const ebb_ode_plan *plan,
                                     const ebb_closure *field, ebb_val t, ebb_val given) {
    ebb_type type = ebb_type_of(g, given);
    ebb_graph *in = ebb_nest(g);
    ebb_val x = ebb_input(in, type);
    ebb_val rates = EBB_NONE;
    ebb_apply(in, field, (ebb_val[]){t, x}, &rates);
    ebb_val residual = inconsistency(in, plan, ebb_sub(in, x, given), rates);
    ebb_nonlinear_problem p = {.size = sizeof p,
                               .goal = EBB_GOAL_ROOT,
                               .method = EBB_NONLINEAR_NEWTON,
                               .f = ebb_nest_close(in, &residual, 1),
                               .y0 = given,
                               .constant = plan->final,
                               .quietly = true,
                               .kappa = 1,
                               .damped = true,
                               .max_steps = MOST_START_ITERATIONS,
                               .linear_solver = plan->options->linear_solver};
    if (p.linear_solver == EBB_LINEAR_CHOLESKY) /* These equations are not symmetric. */
        p.linear_solver = EBB_LINEAR_DENSE;
    p.rtol = p.atol = ebb_f64(g, sqrt(ebb_epsilon_of(type.dtype)));
    if (!ebb_is_none(plan->atol)) {
        ebb_val *atol = ebb_ode_list(g, plan, plan->ny);
        for (size_t i = 0; i < plan->ny; i++)
            atol[i] = ebb_conform(g, plan->atol, ebb_type_of(g, plan->y0[i]));
        p.atol = ebb_minimum(g, p.atol, ebb_join_arrays(g, atol, plan->ny));
    }
    return ebb_nonlinear_solve(g, &p);
}

/* The constraints go on holding, which is linear in y'. */
ebb_val ebb_ode_slope(ebb_graph *g, const ebb_ode_plan *plan, const ebb_closure *field, ebb_val t,
                      ebb_val y) {
    ebb_val point[2] = {t, settle(g, plan, field, t, y).y}, rates = EBB_NONE;
    ebb_apply(g, field, point, &rates);
    ebb_val rough = ebb_ode_rough_slope(g, plan, rates), miss = EBB_NONE, matrix = EBB_NONE;
    ebb_graph *in = ebb_nest(g);
    ebb_val slope = ebb_input(in, ebb_type_of(g, rough)), change = EBB_NONE;
    ebb_jvp(in, field, point, (ebb_val[]){ebb_f64(in, 1), slope}, &rates, &change);
    change = inconsistency(in, plan, ebb_sub(in, slope, rough), change);
    const ebb_closure *f = ebb_nest_close(in, &change, 1);
    ebb_structure structure = ebb_structure_of(g, f, EBB_LINEAR_AUTO);
    if (structure.kind) {
        ebb_apply(g, f, &rough, &miss);
        return ebb_sub(g, rough, ebb_solve_map(g, &structure, ebb_linearised(g, f, &rough), miss));
    }
    ebb_jacfwd(g, f, &rough, 0, &miss, &matrix);
    return ebb_sub(g, rough, ebb_solve_dense(g, EBB_LINEAR_AUTO, 0, matrix, miss));
}

ebb_val ebb_ode_make_consistent(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *at,
                                ebb_val *y) {
    ebb_val given = ebb_join_arrays(g, y, plan->ny);
    ebb_graph *in = ebb_nest(g);
    ebb_val t = ebb_input(in, ebb_type_of(g, at->t));
    ebb_val rates = ebb_ode_flat_rates(in, plan, at, t, ebb_input(in, ebb_type_of(g, given)));
    ebb_nonlinear_solution found = settle(g, plan, ebb_nest_close(in, &rates, 1), at->t, given);
    ebb_split_arrays(g, found.y, plan->y0, plan->ny, y);
    return ebb_ne(g, found.result, ebb_int(g, EBB_NONLINEAR_SUCCESSFUL));
}
