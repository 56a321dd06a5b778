/* Sparse systems through the C interface: right answers, and nothing left behind. */
#include <math.h>

#include "ebbtide/arrange.h"
#include "ebbtide/diffeq.h"
#include "ebbtide/function.h"
#include "ebbtide/nonlinear.h"
#include "graph/iterate.h"
#include "sparse/lu.h"
#include "support/testing.h"

enum { SIDE = 12 };

/* The heat equation on a torus, from a wave that decays at a known rate. */
static ebb_status solve_heat(ebb_context *ctx, ebb_linear_solver how, bool with_mass,
                             double *first) {
    ebb_graph *g = NULL;
    ebb_status status = ebb_graph_open(ctx, "heat", &g);
    if (status)
        return status;
    ebb_val y0 = ebb_cos(g, ebb_scale(g, ebb_iota(g, EBB_F64, SIDE), 2 * acos(-1) / SIDE));
    y0 = ebb_broadcast_to(g, y0, 2, (int64_t[]){SIDE, SIDE});
    ebb_graph *in = ebb_nest(g);
    ebb_input(in, ebb_type_make(EBB_F64, 0, NULL));
    ebb_val y = ebb_input(in, ebb_type_of(g, y0)), rates = ebb_scale(in, y, -4);
    for (int i = 0; i < 4; i++)
        rates = ebb_add(in, rates, ebb_roll(in, y, ebb_int(in, i % 2 ? 1 : -1), i / 2));
    ebb_ode_problem problem = {
        .size = sizeof problem, .field = ebb_nest_close(in, &rates, 1), .y0 = &y0, .ny = 1};
    problem.t0 = ebb_float(g, 0);
    problem.t1 = ebb_float(g, 1);
    ebb_ode_options options = {
        .size = sizeof options, .method = EBB_ODE_RODAS5P, .linear_solver = how};
    options.dt0 = ebb_float(g, 0.5);
    ebb_ode_controller controller = {.size = sizeof controller, .rtol = ebb_float(g, 1e-9)};
    controller.atol = controller.rtol;
    if (with_mass) { /* Twice the mass takes twice the time. */
        problem.mass = ebb_full(g, ebb_type_make(EBB_F64, 1, (int64_t[]){(int64_t)SIDE * SIDE}), 2);
        problem.t1 = ebb_float(g, 2);
        options.method = EBB_ODE_BDF;
        options.controller = &controller;
    }
    const ebb_ode_solution *solution = ebb_ode_solve(g, &problem, &options);
    ebb_closure *f = NULL;
    ebb_array *result = NULL;
    status = ebb_graph_close(g, solution ? solution->y : &y0, 1, &f);
    if (!status && !(status = ebb_run(f, NULL, NULL, &result)))
        *first = *(const double *)ebb_array_data(result);
    ebb_array_release(result);
    ebb_closure_release(f);
    return status;
}

static void every_linear_solver_gives_the_decay(void **state) {
    double first = 0;
    for (ebb_linear_solver how = EBB_LINEAR_AUTO; how <= EBB_LINEAR_SVD; how++) {
        for (int with_mass = 0; with_mass < 2; with_mass++) {
            assert_ok(solve_heat(*state, how, with_mass, &first));
            assert_close(first, exp(2 * cos(2 * acos(-1) / SIDE) - 2), 1e-7);
        }
    }
    assert_fails(solve_heat(*state, EBB_LINEAR_SVD + 1, false, &first), EBB_ERR_VALUE,
                 "no linear solver");
}

/* A cube of cells that wraps around, in `dimensions`, with `diagonal` on its diagonal. */
typedef struct {
    int side, dimensions;
    double diagonal;
    int32_t half_width, size;
} mesh;

static ebb_pattern pattern_of(ebb_workspace *w, const mesh *m) {
    int32_t n = (int32_t)pow(m->side, m->dimensions), each = 2 * m->dimensions + 1;
    int32_t *starts = ebb_integers(w, n + 1, 0), *items = ebb_integers(w, (int64_t)n * each, 0);
    for (int32_t i = 0; items && i < n; i++) {
        int32_t k = starts[i];
        items[k++] = i;
        for (int32_t stride = 1; stride < n; stride *= m->side) {
            int32_t place = i / stride % m->side;
            items[k++] = i + ((place + 1) % m->side - place) * stride;
            items[k++] = i + ((place + m->side - 1) % m->side - place) * stride;
        }
        starts[i + 1] = k;
    }
    return (ebb_pattern){n, starts, items};
}

static ebb_status check_residuals(ebb_context *ctx, const mesh *m, ebb_pattern p,
                                  const ebb_lu_plan *plan, double *room) {
    double *entries = room, *b = entries + plan->nentries, *x = b + p.n, *factors = x + p.n;
    for (int32_t i = 0; i < p.n; i++)
        EBB_FOR_ENTRIES(k, p, i)
            entries[k] = p.items[k] == i ? m->diagonal : 1 + 0.5 * sin(k);
    ebb_status status = ebb_lu_factorise(ctx, plan, entries, factors);
    for (int transposed = 0; transposed < 2 && !status; transposed++) {
        for (int32_t i = 0; i < p.n; i++)
            b[i] = cos(i);
        status = ebb_lu_substitute(ctx, plan, factors, transposed, b, x);
        for (int32_t i = 0; !status && i < p.n; i++)
            EBB_FOR_ENTRIES(k, p, i)
                b[transposed ? p.items[k] : i] -= entries[k] * x[transposed ? i : p.items[k]];
        for (int32_t i = 0; !status && i < p.n; i++)
            assert_true(fabs(b[i]) < 1e-8);
    }
    return status;
}

static ebb_status solve_on(ebb_context *ctx, mesh *m) {
    ebb_workspace w = {.arena = {.ctx = ctx, .kind = EBB_MEM_SCRATCH}};
    ebb_status status = ebb_graph_open(ctx, "mesh", &w.g);
    if (status)
        return status;
    ebb_pattern p = pattern_of(&w, m);
    int32_t *places = p.items ? ebb_integers(&w, p.starts[p.n], 0) : NULL;
    for (int32_t k = 0; places && k < p.starts[p.n]; k++)
        places[k] = k;
    ebb_array *array = places ? ebb_plan_lu(&w, p, places, INT32_MAX) : NULL;
    const ebb_lu_plan *plan = array ? ebb_array_data(array) : NULL;
    double *room =
        plan ? ebb_calloc(ctx, EBB_MEM_SCRATCH,
                          (size_t)(ebb_lu_length(plan) + plan->nentries + 2 * (int64_t)p.n),
                          sizeof *room)
             : NULL;
    status = room ? check_residuals(ctx, m, p, plan, room) : EBB_ERR_NOMEM;
    if (plan) {
        m->half_width = plan->half_width;
        m->size = plan->size;
    }
    ebb_free(room);
    ebb_array_release(array);
    ebb_arena_free(&w.arena);
    ebb_graph_abandon(w.g);
    return status;
}

static void orderings_keep_the_fill_low(void **state) {
    mesh ring = {5000, 1, 9, 0, 0}, square = {64, 2, 9, 0, 0}, cube = {14, 3, 12, 0, 0};
    assert_ok(solve_on(*state, &ring));
    assert_int_equal(ring.half_width, 2);
    assert_ok(solve_on(*state, &square));
    assert_true(square.size < 100 * 64 * 64); /* A band would have 257 for each cell. */
    assert_ok(solve_on(*state, &cube));
    assert_true(cube.size < 400 * 14 * 14 * 14);
}

static ebb_status solve_with_poor_pivots(ebb_context *ctx) {
    ebb_status status = solve_on(ctx, &(mesh){.side = 41, .dimensions = 1});
    return status ? status : solve_on(ctx, &(mesh){.side = 11, .dimensions = 2, .diagonal = 1e-30});
}

static ebb_status solve_with_dissection(ebb_context *ctx) {
    return solve_on(ctx, &(mesh){.side = 6, .dimensions = 3, .diagonal = 12});
}

static ebb_status solve_sparse_heat(ebb_context *ctx) {
    return solve_heat(ctx, EBB_LINEAR_AUTO, false, &(double){0});
}

static ebb_status solve_heat_with_mass(ebb_context *ctx) {
    return solve_heat(ctx, EBB_LINEAR_AUTO, true, &(double){0});
}

static void halve_the_gap(ebb_graph *g, const void *target, ebb_val *state) {
    ebb_val gap = ebb_sub(g, *(const ebb_val *)target, state[1]);
    state[0] = ebb_any(g, ebb_gt(g, ebb_abs(g, gap), ebb_float(g, 1e-12)));
    state[1] = ebb_add(g, state[1], ebb_scale(g, gap, 0.5));
}

/* The y whose running sums are all 1, by way of a scan and a while loop. */
static ebb_status fit_through_loops(ebb_context *ctx) {
    ebb_graph *g = NULL;
    ebb_status status = ebb_graph_open(ctx, "fit", &g);
    if (status)
        return status;
    ebb_type scalar = ebb_type_make(EBB_F64, 0, NULL),
             vector = ebb_type_make(EBB_F64, 1, (int64_t[]){4});
    ebb_graph *in = ebb_nest(g);
    ebb_val y = ebb_input(in, vector), state[2] = {ebb_bool(in, true), ebb_full(in, vector, 9)},
            sums[2];
    ebb_iterate(in, halve_the_gap, &y, state, 2);
    ebb_graph *step = ebb_nest(in);
    sums[0] = ebb_input(step, scalar);
    sums[0] = sums[1] = ebb_add(step, sums[0], ebb_input(step, scalar));
    state[0] = ebb_float_as(in, EBB_F64, -1);
    ebb_scan(in, ebb_nest_close(step, sums, 2), state, 1, 4, false, sums);
    ebb_nonlinear_problem p = {.size = sizeof p,
                               .goal = EBB_GOAL_LEAST_SQUARES,
                               .method = EBB_NONLINEAR_GAUSS_NEWTON,
                               .f = ebb_nest_close(in, &sums[1], 1),
                               .y0 = ebb_zeros(g, vector),
                               .linear_solver = EBB_LINEAR_SPARSE};
    p.rtol = p.atol = ebb_float(g, 1e-8);
    y = ebb_nonlinear_solve(g, &p).y;
    ebb_closure *f = NULL;
    ebb_array *result = NULL;
    if (!(status = ebb_graph_close(g, &y, 1, &f)) && !(status = ebb_run(f, NULL, NULL, &result)))
        assert_close(element(result, 0) + 2 * element(result, 1), 1, 1e-9);
    ebb_array_release(result);
    ebb_closure_release(f);
    return status;
}

static void every_allocation_may_fail(void **state) {
    survive_every_fault(*state, fit_through_loops);
    survive_every_fault(*state, solve_with_poor_pivots);
    survive_every_fault(*state, solve_with_dissection);
    survive_every_fault(*state, solve_sparse_heat);
    survive_every_fault(*state, solve_heat_with_mass);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(every_linear_solver_gives_the_decay),
        context_test(orderings_keep_the_fill_low),
        context_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
