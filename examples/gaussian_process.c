/* Fits an exact Gaussian process to noisy values of sin(x), by Adam on the marginal likelihood, and
 * predicts between them. The whole fit is one program. Usage: gaussian_process [POINTS] */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "ebbtide/arrange.h"
#include "ebbtide/control.h"
#include "ebbtide/function.h"
#include "ebbtide/gp.h"
#include "ebbtide/optim.h"
#include "ebbtide/random.h"
#include "ebbtide/transform.h"

enum { STEPS = 150, QUERIES = 5 };
enum { LENGTH_SCALE, VARIANCE, NOISE, NPARAMETERS }; /* Fitted as logarithms. */

static ebb_val parameter(ebb_graph *g, ebb_val logarithms, int which) {
    return ebb_exp(g, ebb_at(g, logarithms, which));
}

/* No matrix is formed here: the covariance is only a description. */
static ebb_gp_normal prior(ebb_graph *g, ebb_val logarithms, ebb_val x) {
    ebb_val points = ebb_expand_dims(g, x, 1);
    ebb_gp_kernel rbf = {.family = EBB_GP_RBF,
                         .lengthscale = parameter(g, logarithms, LENGTH_SCALE)};
    const ebb_linop *unit = ebb_gp_operator(g, rbf, points, points);
    ebb_gp_normal process = {.mean = ebb_zeros(g, ebb_type_of(g, x))};
    process.covariance = ebb_linop_scaled(g, unit, parameter(g, logarithms, VARIANCE));
    return process;
}

/* logarithms -> the negative log marginal likelihood */
static ebb_closure *loss(ebb_graph *outer, ebb_type type, ebb_val x, ebb_val y) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val logarithms = ebb_input(g, type);
    ebb_gp_normal seen = prior(g, logarithms, x);
    seen.covariance = ebb_linop_add_diagonal(g, seen.covariance, parameter(g, logarithms, NOISE));
    ebb_val value = ebb_neg(g, ebb_gp_log_density(g, seen, y, NULL));
    return ebb_nest_close(g, &value, 1);
}

static ebb_val fit(ebb_graph *g, ebb_val x, ebb_val y) {
    const int64_t count = NPARAMETERS;
    ebb_type type = ebb_type_make(EBB_F64, 1, &count);
    ebb_graph *step = ebb_nest(g);
    ebb_val state[3], value, gradient; /* The logarithms, then Adam's two averages. */
    for (int i = 0; i < 3; i++)
        state[i] = ebb_input(step, type);
    ebb_val number = ebb_input(step, ebb_type_make(EBB_I64, 0, NULL));
    value = gradient = state[0];
    ebb_value_and_grad(step, loss(step, type, x, y), state, NULL, &value, &gradient);
    ebb_optimizer adam = {.size = sizeof adam, .rule = EBB_RULE_ADAM};
    adam.learning_rate = ebb_float(step, 0.1);
    state[0] = ebb_optimizer_step(step, &adam, number, state[0], gradient, state + 1);
    ebb_closure *body = ebb_nest_close(step, state, 3);

    ebb_val zeros = ebb_zeros(g, type), args[] = {zeros, zeros, zeros, ebb_iota(g, EBB_I64, STEPS)};
    ebb_scan(g, body, args, 3, STEPS, false, state);
    return state[0];
}

/* results: the fitted parameters; then the queries, with their means and standard deviations. */
static void experiment(ebb_graph *g, const ebb_val *args, ebb_val *results, void *points) {
    (void)args;
    int64_t n = *(const int64_t *)points;
    ebb_val start = ebb_float(g, 0), stop = ebb_float(g, 6);
    ebb_val x = ebb_linspace(g, start, stop, n, true);
    ebb_val errors = ebb_random_normal(g, ebb_random_key(g, ebb_int(g, 0)), ebb_type_of(g, x));
    errors = ebb_scale(g, errors, 0.1);
    ebb_val y = ebb_add(g, ebb_sin(g, x), errors);
    ebb_val logarithms = fit(g, x, y);

    ebb_val queries = ebb_shift(g, ebb_iota(g, EBB_F64, QUERIES), 0.5);
    ebb_gp_normal joint = prior(g, logarithms, ebb_concatenate(g, (ebb_val[]){x, queries}, 2, 0));
    const ebb_linop *noise =
        ebb_linop_diag(g, ebb_broadcast_to(g, parameter(g, logarithms, NOISE), 1, &n));
    ebb_gp_normal posterior = ebb_gp_condition(g, joint, noise, y, NULL);
    results[0] = ebb_exp(g, logarithms);
    results[1] = queries;
    results[2] = posterior.mean;
    results[3] = ebb_sqrt(g, ebb_gp_variance(g, posterior));
}

static void report(ebb_array *const *results) {
    const double *fitted = ebb_array_data(results[0]), *x = ebb_array_data(results[1]);
    const double *mean = ebb_array_data(results[2]), *spread = ebb_array_data(results[3]);
    printf("length scale %.3f, variance %.3f, noise deviation %.3f (truly 0.1)\n",
           fitted[LENGTH_SCALE], fitted[VARIANCE], sqrt(fitted[NOISE]));
    for (int i = 0; i < QUERIES; i++)
        printf("f(%.1f) = %6.3f +- %.3f (truly %6.3f)\n", x[i], mean[i], spread[i], sin(x[i]));
}

int main(int argc, char **argv) {
    int64_t points = argc > 1 ? strtoll(argv[1], NULL, 10) : 200;
    ebb_context *ctx = NULL;
    ebb_fn *fn = NULL;
    ebb_array *results[4] = {NULL};
    bool failed = ebb_context_new(&ctx) ||
                  ebb_fn_new(ctx, "experiment", experiment, 0, 4, &points, NULL, &fn) ||
                  ebb_fn_call(fn, NULL, results);
    if (failed)
        fprintf(stderr, "%s\n", ebb_last_error());
    else
        report(results);
    for (int i = 0; i < 4; i++)
        ebb_array_release(results[i]);
    ebb_fn_free(fn);
    ebb_context_free(ctx);
    return failed;
}
