/* Gaussian processes from C: known values, memory, thread counts and faults. */
#include <math.h>

#include "ebbtide/function.h"
#include "ebbtide/gp.h"
#include "ebbtide/transform.h"
#include "graph/prims.h"
#include "support/testing.h"

typedef ebb_val builder(ebb_graph *g, int64_t rows);

static ebb_status evaluate(ebb_context *ctx, builder *build, int64_t rows, double *value) {
    ebb_graph *g = NULL;
    ebb_array *result = NULL;
    ebb_status status = ebb_graph_open(ctx, "process", &g);
    if (!status && !(status = ebb_evaluate(g, build(g, rows), &result)))
        *value = element(result, 0);
    ebb_array_release(result);
    ebb_graph_abandon(g);
    return status;
}

static ebb_gp_normal prior(ebb_graph *g, ebb_val x, ebb_val lengthscale) {
    ebb_val points = ebb_expand_dims(g, x, 1), mean = ebb_zeros(g, ebb_type_of(g, x));
    ebb_gp_kernel rbf = {.family = EBB_GP_RBF, .lengthscale = lengthscale};
    return (ebb_gp_normal){mean, ebb_gp_operator(g, rbf, points, points)};
}

static ebb_val filled(ebb_graph *g, int64_t n, double value) {
    return ebb_full(g, ebb_type_make(EBB_F64, 1, &n), value);
}

/* One point (0, 1) under noise 0.1, seen from 1. */
static ebb_val predicted(ebb_graph *g, int64_t wants_variance) {
    ebb_gp_normal joint = prior(g, ebb_iota(g, EBB_F64, 2), EBB_NONE);
    const ebb_linop *noise = ebb_linop_diag(g, filled(g, 1, 0.1));
    ebb_gp_normal posterior = ebb_gp_condition(g, joint, noise, filled(g, 1, 1), NULL);
    return wants_variance ? ebb_gp_variance(g, posterior) : posterior.mean;
}

static void one_point_gives_the_closed_form(void **state) {
    double mean = 0, variance = 0;
    assert_ok(evaluate(*state, predicted, false, &mean));
    assert_ok(evaluate(*state, predicted, true, &variance));
    assert_close(mean, exp(-0.5) / 1.1, 1e-14);
    assert_close(variance, 1 - exp(-1) / 1.1, 1e-14);
}

static ebb_val repeated_points(ebb_graph *g, int64_t tries) {
    ebb_jitter jitter = {.tries = (int)tries};
    ebb_gp_log_density(g, prior(g, filled(g, 2, 0), EBB_NONE), filled(g, 2, 1), &jitter);
    return jitter.added;
}

static void jitter_is_reported_or_the_pivot_named(void **state) {
    double added = 0;
    assert_ok(evaluate(*state, repeated_points, 3, &added));
    assert_close(added * 1e8, 1, 1e-12);
    assert_fails(evaluate(*state, repeated_points, 0, &added), EBB_ERR_RUNTIME, "pivot 1");
}

static ebb_val evidence(ebb_graph *g, int64_t rows) {
    ebb_val x = ebb_iota(g, EBB_F64, rows);
    return ebb_gp_log_density(g, prior(g, x, EBB_NONE), x, NULL);
}

static void an_exact_process_too_large_is_refused_beforehand(void **state) {
    double value = 0;
    ebb_set_memory_limit(*state, 100 << 20);
    assert_fails(evaluate(*state, evidence, 5000, &value), EBB_ERR_NOMEM, "0.4 GB");
    assert_true(ebb_peak_bytes(*state) < 1 << 20);
}

static ebb_gp_normal noisy_series(ebb_graph *g, ebb_val x, bool densely) {
    ebb_val points = ebb_expand_dims(g, x, 1), mean = ebb_zeros(g, ebb_type_of(g, x));
    ebb_gp_kernel matern = {.family = EBB_GP_MATERN_5_2, .lengthscale = ebb_float(g, 0.1)};
    const ebb_linop *a = ebb_gp_operator(g, matern, points, points);
    a = densely ? ebb_linop_dense(g, ebb_linop_to_dense(g, a)) : a;
    return (ebb_gp_normal){mean, ebb_linop_add_diagonal(g, a, ebb_float(g, 0.1))};
}

static ebb_val series_evidence(ebb_graph *g, int64_t densely) {
    ebb_val x = ebb_sin(g, ebb_iota(g, EBB_F64, 300));
    return ebb_gp_log_density(g, noisy_series(g, x, densely), x, NULL);
}

static void a_series_has_the_evidence_of_its_matrix(void **state) {
    double filtered = 0, dense = 1;
    assert_ok(evaluate(*state, series_evidence, false, &filtered));
    assert_ok(evaluate(*state, series_evidence, true, &dense));
    assert_close(filtered, dense, 1e-11);
}

/* The mean at the tenth point, from a fit to the first few that is extended to nine. */
static ebb_val predicted_after(ebb_graph *g, int64_t first) {
    ebb_val x = ebb_sin(g, ebb_iota(g, EBB_F64, 10));
    ebb_val early = ebb_slice_axis(g, x, 0, 0, first), seen = ebb_slice_axis(g, x, 0, 0, 9);
    ebb_val lower =
        ebb_gp_fit_factor(g, ebb_gp_fit_data(g, noisy_series(g, early, false), early, NULL));
    ebb_gp_normal observed = noisy_series(g, seen, false);
    lower = ebb_gp_extend_factor(g, lower, observed.covariance, NULL);
    observed.covariance = ebb_linop_root(g, ebb_linop_triangular(g, lower, false));
    ebb_gp_fit fit = ebb_gp_fit_data(g, observed, seen, NULL);
    return ebb_gp_predict(g, fit, noisy_series(g, x, false), 9).mean;
}

static void an_extended_factor_predicts_as_a_new_one(void **state) {
    double extended = 0, whole = 1;
    assert_ok(evaluate(*state, predicted_after, 6, &extended));
    assert_ok(evaluate(*state, predicted_after, 9, &whole));
    assert_close(extended, whole, 1e-13);
    assert_fails(evaluate(*state, predicted_after, 10, &whole), EBB_ERR_SHAPE, "10 rows");
}

/* The slope of the sparse bound's data term in the length scale. */
static ebb_val sparse_slope(ebb_graph *outer, int64_t rows) {
    enum { INDUCING = 40 };
    ebb_val x = ebb_scale(outer, ebb_iota(outer, EBB_F64, rows), INDUCING / (double)rows);
    ebb_graph *g = ebb_nest(outer);
    ebb_val lengthscale = ebb_input(g, ebb_scalar_type(EBB_F64));
    ebb_val z = ebb_iota(g, EBB_F64, INDUCING);
    ebb_gp_sparse sparse = {.nugget = 1e-6};
    sparse.joint = prior(g, ebb_concatenate(g, (ebb_val[]){z, x}, 2, 0), lengthscale);
    sparse.whitened.mean = ebb_sin(g, z);
    sparse.whitened.covariance = ebb_linop_diag(g, filled(g, INDUCING, 0.1));
    ebb_val value = ebb_gp_sparse_gaussian_sum(g, sparse, x, ebb_float(g, 0.5), NULL);
    ebb_val slope = ebb_poison(), one = ebb_float_as(outer, EBB_F64, 1);
    ebb_value_and_grad(outer, ebb_nest_close(g, &value, 1), &one, NULL, &value, &slope);
    return slope;
}

static void the_sparse_gradient_streams_with_the_same_bits_on_any_threads(void **state) {
    enum { ROWS = 50000 }; /* Their covariances with the inducing points would take 16 MB. */
    double slopes[2] = {0, 1};
    ebb_set_num_threads(*state, 1);
    assert_ok(evaluate(*state, sparse_slope, ROWS, &slopes[0]));
    assert_true(ebb_peak_bytes(*state) < 7 << 20);
    ebb_set_num_threads(*state, 7);
    assert_ok(evaluate(*state, sparse_slope, ROWS, &slopes[1]));
    assert_close(slopes[0], slopes[1], 0);
}

/* Something of everything. Only its type is wanted. */
static ebb_status trace_operators(ebb_context *ctx) {
    ebb_graph *g = NULL;
    ebb_status status = ebb_graph_open(ctx, "operators", &g);
    if (status)
        return status;
    ebb_val x = ebb_iota(g, EBB_F64, 9), column = ebb_expand_dims(g, x, 1);
    const ebb_linop *kernel = prior(g, x, EBB_NONE).covariance;
    const ebb_linop *low_rank = ebb_linop_root(g, ebb_linop_dense(g, column));
    low_rank = ebb_linop_add_diagonal(g, low_rank, ebb_float(g, 1));
    const ebb_linop *grid = ebb_linop_kronecker(g, kernel, low_rank);
    ebb_selection some = ebb_select_range(g, 3, 9, 2);
    ebb_linop_diagonal(g, ebb_linop_product(g, kernel, ebb_linop_slice(g, grid, some, some)));
    ebb_linop_solve(g, grid, filled(g, 81, 1), NULL);
    ebb_linop_solve_iteratively(g, kernel, x, 1e-6, 10, 2);
    ebb_gp_normal q = ebb_gp_from_natural(g, x, ebb_linop_to_dense(g, kernel), NULL);
    ebb_gp_kl(g, q, (ebb_gp_normal){x, low_rank}, NULL);
    ebb_gp_expected_probit(g, x, x, x);
    predicted(g, true);
    predicted_after(g, 6);
    ebb_val times = ebb_iota(g, EBB_F64, 300), seen = filled(g, 299, 1);
    const ebb_linop *noise = ebb_linop_diag(g, seen);
    ebb_gp_condition(g, noisy_series(g, times, false), noise, seen, NULL);
    ebb_gp_normal tasks = {filled(g, 81, 0), ebb_linop_add_repeated(g, grid, low_rank)};
    ebb_gp_log_density(g, tasks, tasks.mean, NULL);
    ebb_gp_fit_data(g, tasks, tasks.mean, NULL);
    const ebb_linop *w = ebb_gp_interpolation(g, ebb_expand_dims(g, times, 1), ebb_float(g, 0),
                                              ebb_float(g, 40), (int64_t[]){9});
    w = ebb_linop_product(g, w, ebb_linop_product(g, kernel, ebb_linop_transpose(g, w)));
    ebb_gp_normal interpolated = {times, ebb_linop_add_diagonal(g, w, ebb_float(g, 1))};
    ebb_gp_log_density(g, interpolated, times, NULL);
    ebb_gp_fit_data(g, interpolated, times, NULL);
    sparse_slope(g, 10000);
    status = ebb_graph_status(g);
    ebb_graph_abandon(g);
    return status;
}

static ebb_gp_normal noisy_prior(ebb_graph *g, ebb_val x, bool observed, void *lengthscale) {
    ebb_gp_normal normal =
        prior(g, ebb_reshape(g, x, 1, ebb_type_of(g, x).shape), ebb_constant(g, lengthscale));
    if (observed)
        normal.covariance = ebb_linop_add_diagonal(g, normal.covariance, ebb_float(g, 0.1));
    return normal;
}

/* The variance at 1, given the first `count` of the points 0, 2 and 5. */
static ebb_status variance_after(ebb_context *ctx, ebb_gp_model *model, int64_t count,
                                 double *found) {
    static const double points[] = {0, 2, 5}, at = 1;
    ebb_array *x = NULL, *y = NULL, *one = NULL, *mean = NULL, *variance = NULL;
    ebb_status status =
        ebb_array_new(ctx, ebb_type_make(EBB_F64, 2, (int64_t[]){count, 1}), points, &x);
    if (!status && !(status = ebb_array_new(ctx, ebb_type_make(EBB_F64, 1, &count), points, &y)) &&
        !(status = ebb_array_new(ctx, ebb_type_make(EBB_F64, 2, (int64_t[]){1, 1}), &at, &one)) &&
        !(status = ebb_gp_model_predict(model, x, y, one, &mean, &variance)))
        *found = element(variance, 0);
    ebb_array *made[] = {x, y, one, mean, variance};
    for (size_t i = 0; i < 5; i++)
        ebb_array_release(made[i]);
    return status;
}

static ebb_status use_a_model(ebb_context *ctx) {
    ebb_array *length = NULL;
    ebb_gp_model *model = NULL;
    double found[4] = {0};
    ebb_status status =
        ebb_array_new(ctx, ebb_type_make(EBB_F64, 1, (int64_t[]){1}), &(double){1}, &length);
    status = status ? status : ebb_gp_model_new(ctx, noisy_prior, length, &model);
    for (int call = 0; call < 4 && !status; call++) {
        *(double *)ebb_array_data(length) = call < 3 ? 1 : 2;
        status = variance_after(ctx, model, call < 2 ? 1 : 2, &found[call]);
        assert_true(status || ebb_gp_model_factorisations(model) == (call < 3 ? 1 : 2));
    }
    if (!status) {
        assert_close(found[1], 1 - exp(-1) / 1.1, 1e-14);
        assert_close(found[2], 1 - 2 * exp(-1) / (1.1 + exp(-2)), 1e-14);
        assert_close(found[3], 1 - 2 * exp(-0.25) / (1.1 + exp(-0.5)), 1e-14);
    }
    ebb_gp_model_free(model);
    ebb_array_release(length);
    return status;
}

static void a_model_keeps_its_factor_until_its_prior_changes(void **state) {
    assert_ok(use_a_model(*state));
    survive_every_fault(*state, use_a_model);
}

static ebb_val even_volume(ebb_graph *g, int64_t rows) {
    ebb_val column = ebb_exp(g, ebb_neg(g, ebb_iota(g, EBB_F64, rows)));
    return ebb_linop_logdet(g, ebb_linop_toeplitz(g, column), NULL);
}

static ebb_status find_even_volume(ebb_context *ctx) {
    double found = 0;
    ebb_status status = evaluate(ctx, even_volume, 300, &found);
    if (!status)
        assert_close(found, 299 * log1p(-exp(-2)), 1e-12);
    return status;
}

static void a_toeplitz_determinant_has_its_closed_form(void **state) {
    assert_ok(find_even_volume(*state));
    survive_every_fault(*state, find_even_volume);
}

static void tracing_survives_every_fault(void **state) {
    survive_every_fault(*state, trace_operators);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(one_point_gives_the_closed_form),
        context_test(a_series_has_the_evidence_of_its_matrix),
        context_test(an_extended_factor_predicts_as_a_new_one),
        context_test(jitter_is_reported_or_the_pivot_named),
        context_test(an_exact_process_too_large_is_refused_beforehand),
        context_test(the_sparse_gradient_streams_with_the_same_bits_on_any_threads),
        context_test(a_model_keeps_its_factor_until_its_prior_changes),
        context_test(a_toeplitz_determinant_has_its_closed_form),
        context_test(tracing_survives_every_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
