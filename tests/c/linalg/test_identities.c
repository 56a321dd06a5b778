/* Linear algebra by its residuals, and when memory or shapes fail. */
#include "ebbtide/function.h"
#include "ebbtide/transform.h"
#include "linalg/matrices.h"
#include "support/testing.h"

/* Five matrices with no pattern, whose rows need pivoting. */
static ebb_val matrices(ebb_graph *g, int64_t rows, int64_t columns) {
    ebb_val numbers = ebb_square(g, ebb_shift(g, ebb_iota(g, EBB_F64, 5 * rows * columns), 1));
    return ebb_reshape(g, ebb_sin(g, numbers), 3, (int64_t[]){5, rows, columns});
}

static ebb_val scale_columns(ebb_graph *g, ebb_val a, ebb_val factors) {
    return ebb_mul(g, a, ebb_expand_dims(g, factors, -2));
}

static ebb_val logdet_gradient(ebb_graph *g, ebb_val a) {
    ebb_graph *inner = ebb_nest(g);
    ebb_val value = ebb_sum(inner, ebb_logdet_definite(inner, ebb_input(inner, ebb_type_of(g, a))));
    ebb_val gradient = ebb_poison();
    ebb_value_and_grad(g, ebb_nest_close(inner, &value, 1), &a, NULL, &value, &gradient);
    return gradient;
}

static ebb_val cofactors(ebb_graph *g, ebb_val a) {
    return ebb_dim(g, a, -1) < 2 ? ebb_identity_like(g, a) : ebb_cofactors(g, a);
}

/* The largest error in any identity, for matrices of size n. */
static ebb_val worst_residual(ebb_graph *g, int64_t n) {
    ebb_val a = matrices(g, n, n), b = matrices(g, n, 3), one = ebb_identity_like(g, a);
    ebb_val definite = ebb_add(g, ebb_gram(g, a), one), lower = ebb_cholesky(g, definite);
    ebb_val u, vt, singular = ebb_svd(g, a, &u, &vt), vectors, q, r;
    ebb_val values = ebb_eigh(g, definite, &vectors);
    ebb_val exponential = ebb_expm(g, ebb_sub(g, a, ebb_matrix_transpose(g, a)));
    ebb_qr(g, b, &q, &r);
    const ebb_val pairs[][2] = {
        {ebb_matmul(g, lower, ebb_matrix_transpose(g, lower)), definite},
        {ebb_matmul(g, a, ebb_solve(g, a, b)), b},
        {ebb_matmul_transposed(g, a, ebb_lu_solve(g, ebb_lu_factor(g, a), b, true)), b},
        {ebb_matmul(g, definite, ebb_solve_definite(g, definite, b)), b},
        {ebb_matmul(g, definite, logdet_gradient(g, definite)), one},
        {ebb_inverse_definite(g, definite), ebb_inverse(g, definite)},
        {ebb_matmul(g, scale_columns(g, u, singular), vt), a},
        {ebb_matmul(g, definite, vectors), scale_columns(g, vectors, values)},
        {ebb_sum_last(g, ebb_log(g, singular), 1), ebb_slogdet(g, a, NULL)},
        {ebb_matmul(g, q, r), b},
        {ebb_matmul_transposed(g, exponential, cofactors(g, exponential)), one},
        {ebb_gram(g, exponential), one},
    };
    ebb_val worst = ebb_float(g, 0);
    for (size_t i = 0; i < COUNT(pairs); i++) {
        ebb_val errors = ebb_ravel(g, ebb_abs(g, ebb_sub(g, pairs[i][0], pairs[i][1])));
        worst = ebb_maximum(g, worst, ebb_reduce(g, errors, EBB_COMBINE_MAX, (int[]){0}, 1));
    }
    return worst;
}

static ebb_status check_size(ebb_context *ctx, int64_t n) {
    ebb_graph *g = NULL;
    ebb_array *worst = NULL;
    ebb_status status = ebb_graph_open(ctx, "identities", &g);
    if (!status && !(status = ebb_evaluate(g, worst_residual(g, n), &worst)))
        assert_close(element(worst, 0), 0, 1e-9);
    ebb_array_release(worst);
    ebb_graph_abandon(g);
    return status;
}

/* In scalars, on the library's kernels, and with LAPACK if it is installed. */
static void identities_hold_at_every_size(void **state) {
    static const int64_t sizes[] = {1, 4, 7, 41, 70};
    for (size_t i = 0; i < COUNT(sizes); i++)
        assert_ok(check_size(*state, sizes[i]));
}

static ebb_status check_kernels(ebb_context *ctx) {
    return check_size(ctx, 15);
}

static void kernels_survive_every_fault(void **state) {
    survive_every_fault(*state, check_kernels);
}

static void everything_accepts_a_failed_graph(void **state) {
    ebb_graph *g = NULL;
    assert_ok(ebb_graph_open(*state, "failed", &g));
    ebb_val wrong = ebb_det(g, matrices(g, 2, 3));
    worst_residual(g, 3);
    ebb_pinv(g, wrong, 0);
    assert_fails(ebb_graph_status(g), EBB_ERR_SHAPE, "det needs a square matrix");
    ebb_graph_abandon(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(identities_hold_at_every_size),
        context_test(kernels_survive_every_fault),
        context_test(everything_accepts_a_failed_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
