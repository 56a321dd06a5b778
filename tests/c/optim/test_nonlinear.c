/* Every method finds the fixed point of y -> c cos y, and how it moves with c. */
#include <math.h>

#include "ebbtide/function.h"
#include "ebbtide/nonlinear.h"
#include "ebbtide/ops.h"
#include "ebbtide/transform.h"
#include "support/testing.h"

static const double DOTTIE = 0.7390851332151607;

static void trace(ebb_graph *g, const ebb_val *args, ebb_val *results, void *payload) {
    (void)args;
    ebb_val one = ebb_float_as(g, EBB_F64, 1);
    ebb_graph *of_c = ebb_nest(g), *of_y = ebb_nest(of_c);
    ebb_val c = ebb_input(of_c, ebb_type_of(g, one));
    ebb_nonlinear_problem problem = {.size = sizeof problem, .goal = EBB_GOAL_FIXED_POINT};
    problem.method = *(const ebb_nonlinear_method *)payload;
    problem.y0 = ebb_ravel(g, one);
    problem.rtol = problem.atol = ebb_float(g, 1e-12);
    if (problem.method == EBB_NONLINEAR_BISECTION) {
        problem.lower = ebb_float(g, 0);
        problem.upper = one;
    }
    ebb_val value = ebb_mul(of_y, c, ebb_cos(of_y, ebb_input(of_y, ebb_type_of(g, problem.y0))));
    problem.f = ebb_nest_close(of_y, &value, 1);
    ebb_val y = ebb_sum(of_c, ebb_nonlinear_solve(of_c, &problem).y);
    ebb_value_and_grad(g, ebb_nest_close(of_c, &y, 1), &one, NULL, results, results + 1);
}

static ebb_status solve(ebb_context *ctx, ebb_nonlinear_method method) {
    ebb_fn *fn = NULL;
    ebb_array *results[2] = {0};
    ebb_status status = ebb_fn_new(ctx, "dottie", trace, 0, 2, &method, NULL, &fn);
    if (status == EBB_OK)
        status = ebb_fn_call(fn, NULL, results);
    if (status == EBB_OK) {
        assert_close(element(results[0], 0), DOTTIE, 1e-10);
        assert_close(element(results[1], 0), DOTTIE / (1 + sin(DOTTIE)), 1e-10);
    }
    ebb_array_release(results[0]);
    ebb_array_release(results[1]);
    ebb_fn_free(fn);
    return status;
}

static void every_method_finds_it(void **state) {
    for (int method = 0; method <= EBB_NONLINEAR_BFGS; method++)
        assert_ok(solve(*state, (ebb_nonlinear_method)method));
    assert_fails(solve(*state, (ebb_nonlinear_method)99), EBB_ERR_VALUE, "method");
}

static ebb_status solve_by_three_methods(ebb_context *ctx) {
    ebb_status status = solve(ctx, EBB_NONLINEAR_LEVENBERG_MARQUARDT);
    status = status ? status : solve(ctx, EBB_NONLINEAR_BISECTION);
    return status ? status : solve(ctx, EBB_NONLINEAR_BFGS);
}

static void running_out_of_memory_leaves_nothing(void **state) {
    survive_every_fault(*state, solve_by_three_methods);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(every_method_finds_it),
        context_test(running_out_of_memory_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
