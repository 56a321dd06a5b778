/* Solves through the C interface: right answers, clear failures, and nothing left behind. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "ebbtide/diffeq.h"
#include "ebbtide/function.h"
#include "ebbtide/ops.h"
#include "ebbtide/paths.h"
#include "ebbtide/random.h"
#include "ebbtide/transform.h"
#include "support/testing.h"

/* y' = -rate y from y = 1, whose solution and its derivative in the rate are known. */
typedef struct {
    ebb_ode_method method;
    ebb_ode_adjoint adjoint;
    double rate, t1, dt0; /* With a dt0 of 0, steps are adaptive. */
    int64_t max_steps;
    bool with_everything, with_gradient, halved, predictive, split, chosen, delayed, implicit;
    size_t controller_size; /* 0: the whole. */
} decay;

static ebb_closure *line_in_y(ebb_graph *g, ebb_val slope, double offset) {
    ebb_graph *in = ebb_nest(g);
    ebb_type scalar = ebb_type_make(EBB_F64, 0, NULL);
    ebb_input(in, scalar);
    ebb_val value = ebb_shift(in, ebb_mul(in, slope, ebb_input(in, scalar)), offset);
    return ebb_nest_close(in, &value, 1);
}

/* Adds 0 dW, so that the solution stays as it is. */
static void add_silent_noise(ebb_graph *g, ebb_ode_problem *problem) {
    ebb_type scalar = ebb_type_make(EBB_F64, 0, NULL);
    ebb_val key = ebb_random_key(g, ebb_int(g, 0)), tolerance = ebb_float(g, 0.1);
    for (size_t count = 1; count <= 2; count++) {
        ebb_graph *in = ebb_nest(g);
        ebb_val start = ebb_input(in, scalar), end = ebb_input(in, scalar), both[2];
        ebb_brownian_tree_with_area(in, key, scalar, problem->t0, problem->t1, tolerance, start,
                                    end, both);
        *(count == 1 ? &problem->control : &problem->control_with_area) =
            ebb_nest_close(in, both, count);
    }
    ebb_graph *in = ebb_nest(g);
    ebb_input(in, scalar);
    ebb_input(in, scalar);
    ebb_val change = ebb_scale(in, ebb_input(in, scalar), 0);
    problem->product = ebb_nest_close(in, &change, 1);
}

/* (t0, t1, y) -> t0 + 1/8, or (t, t_end, y, y1, error) -> a step of 1/8 from t_end. */
static ebb_closure *eighths(ebb_graph *g, bool judges) {
    ebb_graph *in = ebb_nest(g);
    ebb_val args[5] = {0}, said[5];
    for (int i = 0; i < (judges ? 5 : 3); i++)
        args[i] = ebb_input(in, ebb_type_make(EBB_F64, 0, NULL));
    said[0] = ebb_bool(in, true);
    said[1] = args[judges];
    said[2] = ebb_shift(in, said[1], 0.125);
    said[3] = ebb_bool(in, false);
    said[4] = ebb_int(in, EBB_ODE_SUCCESSFUL);
    return judges ? ebb_nest_close(in, said, 5) : ebb_nest_close(in, said + 2, 1);
}

static const ebb_ode_tableau trapezoid = {.size = sizeof trapezoid,
                                          .stages = 2,
                                          .a = (const double[]){1},
                                          .b = (const double[]){0.5, 0.5}};

static const ebb_ode_tableau midpoint = {.size = sizeof midpoint,
                                         .stages = 1,
                                         .b = (const double[]){1},
                                         .diagonal = (const double[]){0.5}};

/* Nothing happens until t = 1/2. */
static ebb_closure *delayed_decay(ebb_graph *g, ebb_val rate) {
    ebb_graph *in = ebb_nest(g);
    ebb_type scalar = ebb_type_make(EBB_F64, 0, NULL);
    ebb_val waits = ebb_lt(in, ebb_input(in, scalar), ebb_float(in, 0.5));
    ebb_val value = ebb_mul(in, ebb_neg(in, rate), ebb_input(in, scalar));
    value = ebb_where(in, waits, ebb_float(in, 0), value);
    return ebb_nest_close(in, &value, 1);
}

static ebb_val solve_decay(ebb_graph *g, const decay *d, ebb_val rate) {
    ebb_val one = ebb_float(g, 1), tolerance = ebb_float(g, 1e-9);
    ebb_ode_problem problem = {.size = sizeof problem, .y0 = &one, .ny = 1, .t0 = ebb_float(g, 0)};
    problem.field = d->delayed ? delayed_decay(g, rate) : line_in_y(g, ebb_neg(g, rate), 0);
    problem.nonstiff = d->split ? problem.field : NULL; /* Which doubles the rate. */
    problem.t1 = ebb_float(g, d->t1);
    if (d->method >= EBB_ODE_SEA && d->method <= EBB_ODE_SLOW_RK)
        add_silent_noise(g, &problem);
    ebb_ode_controller controller = {
        .rtol = tolerance, .atol = tolerance, .predictive = d->predictive};
    controller.size = d->controller_size ? d->controller_size : sizeof controller;
    ebb_ode_options options = {.size = sizeof options,
                               .method = d->method,
                               .tableau = d->implicit ? &midpoint : &trapezoid,
                               .halved = d->halved,
                               .adjoint = d->adjoint,
                               .max_steps = d->max_steps,
                               .origin = "model {}"};
    ebb_ode_chooser chooser = {
        .size = sizeof chooser, .start = eighths(g, false), .judge = eighths(g, true)};
    if (d->chosen)
        options.chooser = &chooser;
    else if (d->dt0 == 0)
        options.controller = &controller;
    else
        options.dt0 = ebb_float(g, d->dt0);
    ebb_ode_save save = {.size = sizeof save, .t1 = true, .every = 2};
    ebb_ode_event event = {.size = sizeof event, .locate = true};
    if (d->with_everything) { /* Doubles y as it falls to a half. */
        save.ts = controller.jump_ts = ebb_scale(g, ebb_iota(g, EBB_F64, 3), 0.25);
        event.condition = line_in_y(g, one, -0.5);
        event.reset = line_in_y(g, ebb_float(g, 2), 0);
        options.saves = &save;
        options.events = &event;
        options.nsaves = options.nevents = 1;
        options.dense = true;
    }
    const ebb_ode_solution *solution = ebb_ode_solve(g, &problem, &options);
    if (solution && options.dense)
        return ebb_dense_evaluate(g, solution->dense_ts, solution->accepted, solution->dense[0],
                                  problem.t1, true, false);
    return solution ? solution->y[0] : one;
}

static void trace_decay(ebb_graph *g, const ebb_val *args, ebb_val *results, void *payload) {
    (void)args;
    const decay *d = payload;
    ebb_val rate = ebb_float_as(g, EBB_F64, d->rate);
    if (!d->with_gradient) {
        results[0] = solve_decay(g, d, rate);
        return;
    }
    ebb_graph *in = ebb_nest(g);
    ebb_val y = solve_decay(in, d, ebb_input(in, ebb_type_of(g, rate)));
    ebb_value_and_grad(g, ebb_nest_close(in, &y, 1), &rate, NULL, &y, results);
}

static ebb_status run(ebb_context *ctx, decay d, double *value) {
    ebb_fn *fn = NULL;
    ebb_array *result = NULL;
    ebb_status status = ebb_fn_new(ctx, "decay", trace_decay, 0, 1, &d, NULL, &fn);
    if (status == EBB_OK)
        status = ebb_fn_call(fn, NULL, &result);
    if (status == EBB_OK && value)
        *value = element(result, 0);
    ebb_array_release(result);
    ebb_fn_free(fn);
    return status;
}

static void adaptive_methods_find_the_value_and_its_gradient(void **state) {
    const ebb_ode_method methods[] = {EBB_ODE_TSIT5, EBB_ODE_BOSH3, EBB_ODE_DOPRI8,
                                      EBB_ODE_KVAERNO4, EBB_ODE_RODAS5P};
    for (size_t i = 0; i < 2 * COUNT(methods); i++) {
        double value = 0;
        decay d = {.method = methods[i / 2], .rate = 2, .t1 = -0.5, .with_gradient = i % 2};
        assert_ok(run(*state, d, &value));
        assert_close(value, exp(1) * (i % 2 ? 0.5 : 1), 1e-6);
    }
}

/* Ten steps are too few, and the message says how far they got. */
static void a_controller_from_before_prediction_is_not_read_past_its_end(void **state) {
    char plain[256];
    decay d = {.rate = 1, .t1 = 100, .max_steps = 10};
    assert_fails(run(*state, d, NULL), EBB_ERR_RUNTIME, "maximum number");
    snprintf(plain, sizeof plain, "%s", ebb_last_error());
    d.predictive = true;
    assert_fails(run(*state, d, NULL), EBB_ERR_RUNTIME, "maximum number");
    assert_string_not_equal(ebb_last_error(), plain);
    d.controller_size = offsetof(ebb_ode_controller, predictive);
    assert_fails(run(*state, d, NULL), EBB_ERR_RUNTIME, plain);
}

static void the_backsolve_adjoint_and_resets_have_gradients(void **state) {
    double value = 0;
    assert_ok(
        run(*state,
            (decay){.rate = 1, .t1 = 1, .with_gradient = true, .adjoint = EBB_ADJOINT_BACKSOLVE},
            &value));
    assert_close(value, -exp(-1), 1e-7);
    assert_ok(run(*state,
                  (decay){.rate = 1, .t1 = 1, .with_gradient = true, .with_everything = true},
                  &value));
    assert_close(value, -2 * exp(-1), 1e-7);
}

static void halved_steps_of_second_order_methods_give_the_taylor_polynomial(void **state) {
    const ebb_ode_method methods[] = {EBB_ODE_TABLEAU, EBB_ODE_SHARK, EBB_ODE_SLOW_RK};
    for (size_t i = 0; i < COUNT(methods); i++) {
        double value = 0;
        decay d = {.method = methods[i], .rate = 1, .t1 = 1, .dt0 = 1, .halved = true};
        assert_ok(run(*state, d, &value));
        assert_close(value, pow(1 - 0.5 + 0.125, 2), 1e-15);
    }
}

static void failures_name_the_time_and_the_step_size(void **state) {
    assert_fails(run(*state, (decay){.rate = 1, .t1 = 1, .dt0 = 0.125, .max_steps = 4}, NULL),
                 EBB_ERR_RUNTIME,
                 "model {}: the maximum number of solver steps was reached at t = 0.5, with step "
                 "size 0.125");
    assert_fails(run(*state, (decay){.rate = 1e6, .t1 = 1}, NULL), EBB_ERR_RUNTIME, "looks stiff");
    assert_fails(run(*state, (decay){.rate = NAN, .t1 = 1}, NULL), EBB_ERR_RUNTIME, "NaN at t = 0");
    assert_fails(run(*state, (decay){.t1 = 1, .dt0 = -1}, NULL), EBB_ERR_VALUE, "sign of t1 - t0");
    assert_fails(run(*state, (decay){.method = EBB_ODE_EULER, .t1 = 1}, NULL), EBB_ERR_VALUE,
                 "no error estimate");
    assert_fails(run(*state, (decay){.method = (ebb_ode_method)99}, NULL), EBB_ERR_VALUE,
                 "no such method");
}

enum { MODELS = SLOWED ? 1000 : 100000 };

/* Each rate is a literal, so each model is a new program. */
static void live_bytes_return_after_many_different_models(void **state) {
    size_t start = ebb_live_bytes(*state);
    for (int number = 0; number < MODELS; number++) {
        double rate = 1 + number * 1e-5, value = 0;
        assert_ok(run(*state,
                      (decay){.method = EBB_ODE_EULER, .rate = rate, .t1 = 0.5, .dt0 = 0.25},
                      &value));
        assert_close(value, pow(1 - rate / 4, 2), 1e-15);
    }
    assert_int_equal(ebb_live_bytes(*state), start);
}

static ebb_status solve_with_everything(ebb_context *ctx) {
    return run(ctx,
               (decay){.method = EBB_ODE_KVAERNO3, .rate = 1, .t1 = 0.8, .with_everything = true},
               NULL);
}

static ebb_status solve_backwards(ebb_context *ctx) {
    decay d = {.method = EBB_ODE_HEUN,
               .rate = 1,
               .t1 = 1,
               .dt0 = 0.5,
               .with_gradient = true,
               .adjoint = EBB_ADJOINT_BACKSOLVE};
    return run(ctx, d, NULL);
}

static ebb_status solve_with_own_tableau(ebb_context *ctx) {
    return run(ctx, (decay){.method = EBB_ODE_TABLEAU, .rate = 1, .t1 = 0.1, .halved = true}, NULL);
}

static ebb_status solve_with_areas(ebb_context *ctx) {
    return run(ctx, (decay){.method = EBB_ODE_SEA, .rate = 1, .t1 = 1, .dt0 = 1}, NULL);
}

static ebb_status differentiate_split_and_chosen(ebb_context *ctx) {
    double slope = 0;
    decay d = {
        .method = EBB_ODE_KENCARP4, .rate = 1, .t1 = 1, .with_gradient = true, .split = true};
    ebb_status status = run(ctx, d, &slope);
    if (status)
        return status;
    assert_close(slope, -2 * exp(-2), 1e-6);
    d = (decay){.method = EBB_ODE_EULER, .rate = 1, .t1 = 1, .with_gradient = true, .chosen = true};
    status = run(ctx, d, &slope);
    if (status == EBB_OK)
        assert_close(slope, -pow(0.875, 7), 1e-14);
    return status;
}

static ebb_status differentiate_past_a_switch(ebb_context *ctx) {
    double slope = 0;
    decay d = {.method = EBB_ODE_TABLEAU, .rate = 0.1, .t1 = 1, .with_gradient = true};
    d.delayed = d.implicit = d.halved = true;
    ebb_status status = run(ctx, d, &slope);
    if (status == EBB_OK)
        assert_close(slope, -0.5 * exp(-0.05), 1e-6);
    return status;
}

static void every_allocation_may_fail(void **state) {
    survive_every_fault(*state, differentiate_past_a_switch);
    survive_every_fault(*state, solve_with_everything);
    survive_every_fault(*state, solve_backwards);
    survive_every_fault(*state, solve_with_own_tableau);
    survive_every_fault(*state, solve_with_areas);
    survive_every_fault(*state, differentiate_split_and_chosen);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(adaptive_methods_find_the_value_and_its_gradient),
        context_test(a_controller_from_before_prediction_is_not_read_past_its_end),
        context_test(the_backsolve_adjoint_and_resets_have_gradients),
        context_test(halved_steps_of_second_order_methods_give_the_taylor_polynomial),
        context_test(failures_name_the_time_and_the_step_size),
        context_test(live_bytes_return_after_many_different_models),
        context_test(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
