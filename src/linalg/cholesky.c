/* Cholesky factors. */
#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "graph/literal.h"
#include "linalg/batches.h"
#include "linalg/factor_kernels.h"
#include "linalg/lapack.h"
#include "linalg/matrices.h"

/* dL = L phi(L^-1 da L^-T), where phi keeps the lower triangle and halves the diagonal (Murray
 * 2016). */
static void cholesky_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val lower = e->out[0];
    ebb_val once = ebb_solve_triangular(g, lower, ebb_symmetrise(g, d[0]), EBB_LOWER);
    ebb_val twice = ebb_solve_triangular(g, lower, ebb_adjoint(g, once), EBB_LOWER);
    ebb_val weights = ebb_shift(g, ebb_scale(g, ebb_identity_like(g, lower), -0.5), 1);
    dout[0] = ebb_matmul(g, lower, ebb_tril(g, ebb_mul(g, twice, weights), 0));
}

static void factor_in_scalars(ebb_graph *g, const ebb_eqn *e, const ebb_val *in, ebb_val *out) {
    (void)e;
    int64_t n = ebb_dim(g, in[0], 0);
    ebb_val lower[EBB_SMALL_MATRIX][EBB_SMALL_MATRIX];
    ebb_val zero = ebb_number_like(g, ebb_real(g, in[0]), 0), nan = ebb_number_like(g, zero, NAN);
    for (int64_t j = 0; j < n; j++) {
        for (int64_t i = j; i < n; i++) {
            ebb_val rest = ebb_matrix_entry(g, in[0], i, j);
            for (int64_t k = 0; k < j; k++)
                rest = ebb_sub(g, rest, ebb_mul(g, lower[i][k], ebb_conj(g, lower[j][k])));
            rest = i > j ? rest : ebb_real(g, rest);
            lower[j][i] = zero;
            lower[i][j] = i > j ? ebb_div(g, rest, lower[j][j])
                                : ebb_sqrt(g, ebb_where(g, ebb_gt(g, rest, zero), rest, nan));
        }
    }
    *out = ebb_convert(g, ebb_from_elements(g, lower, n), ebb_dtype_of(g, in[0]));
}

static bool cholesky_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    return ebb_expand_if_small(g, e, ebb_dim(g, e->in[0], -1), factor_in_scalars, out);
}

EBB_PRIM(cholesky_prim, .name = "cholesky", .core_rank = 2, .jvp = cholesky_jvp,
         .batch = ebb_batch_elementwise, .expand = cholesky_expand, .run = ebb_cholesky_run,
         .run_unsplit = ebb_complex_cholesky_run);

ebb_val ebb_cholesky(ebb_graph *g, ebb_val a) {
    a = ebb_as_squares(g, "cholesky", a);
    return ebb_emit_one(g, &cholesky_prim, ebb_type_of(g, a), &a, 1, NULL, 0);
}

ebb_val ebb_cholesky_solve(ebb_graph *g, ebb_val lower, ebb_val b) {
    bool is_vector = ebb_rank(g, b) == 1;
    ebb_val x = ebb_solve_triangular(g, lower, is_vector ? ebb_expand_dims(g, b, 1) : b, EBB_LOWER);
    x = ebb_solve_triangular(g, ebb_conj(g, lower), x, EBB_LOWER | EBB_TRANSPOSED);
    return is_vector ? ebb_squeeze(g, x, -1) : x;
}

static ebb_status refuse_non_finite(ebb_matrix a) {
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j <= i; j++)
            if (!isfinite(ebb_number_load(a.dtype, a.data, i * a.row_step + j).real))
                return ebb_fail(EBB_ERR_RUNTIME,
                                "a %" PRId64 " by %" PRId64 " covariance matrix holds NaN or "
                                "infinity, first at row %" PRId64 ", column %" PRId64,
                                a.rows, a.rows, i, j);
    return EBB_OK;
}

static ebb_status factor_with_retries(ebb_context *ctx, const ebb_kernel *kernel, ebb_matrix lower,
                                      ebb_matrix a, double *jitter) {
    double first = (ebb_number){.integer = kernel->params[0]}.real;
    for (int64_t attempt = 0, failed = 0;; attempt++) {
        *jitter = attempt ? first * pow(10, (double)(attempt - 1)) : 0;
        ebb_status status = ebb_kernel_cholesky(ctx, lower, a, *jitter, &failed);
        if (status || failed < 0 || (attempt == 0 && (status = refuse_non_finite(a))))
            return status;
        if (attempt >= kernel->params[1])
            return ebb_fail(EBB_ERR_RUNTIME,
                            "a %" PRId64 " by %" PRId64 " matrix is not positive definite: pivot "
                            "%" PRId64 " is not positive, even with %.1e added to the diagonal",
                            a.rows, a.rows, failed, *jitter);
    }
}

static ebb_status jittered_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    ebb_status status = EBB_OK;
    for (int64_t i = 0; i < ebb_member_count(kernel) && !status; i++) {
        double jitter = 0;
        status = factor_with_retries(ctx, kernel, ebb_member(kernel, buffers, 1, i),
                                     ebb_member(kernel, buffers, 0, i), &jitter);
        if (kernel->types[2].dtype == EBB_F32)
            ((float *)buffers[2])[i] = (float)jitter;
        else
            ((double *)buffers[2])[i] = jitter;
    }
    return status;
}

EBB_PRIM(jittered_prim, .name = "cholesky_with_jitter", .core_rank = 2, .tuple = true,
         .jvp = cholesky_jvp, .batch = ebb_batch_elementwise, .run = jittered_run);

ebb_val ebb_cholesky_with_jitter(ebb_graph *g, ebb_val a, double first, int tries, ebb_val *added) {
    a = ebb_as_squares(g, "cholesky", ebb_to_float(g, a));
    ebb_type types[2] = {ebb_type_of(g, a)};
    types[1] = ebb_ending_in(g, types[0], 2, 0, NULL);
    int64_t params[] = {(ebb_number){.real = first}.integer, tries};
    ebb_eqn e = {.prim = &jittered_prim, .in = &a, .nin = 1, .types = types, .nout = 2};
    e.params = params;
    e.nparams = 2;
    ebb_val out[2];
    ebb_emit(g, &e, out);
    *added = out[1];
    return out[0];
}

static ebb_status inverse_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    ebb_status status = EBB_OK;
    for (int64_t i = 0; i < ebb_member_count(kernel) && !status; i++)
        status = ebb_kernel_cholesky_inverse(ctx, ebb_member(kernel, buffers, 1, i),
                                             ebb_member(kernel, buffers, 0, i));
    return status;
}

EBB_PRIM(inverse_prim, .name = "cholesky_inverse", .batch = ebb_batch_elementwise,
         .run = inverse_run);

ebb_val ebb_inverse_from_cholesky(ebb_graph *g, ebb_val lower) {
    if (ebb_dim(g, lower, -1) <= EBB_SMALL_MATRIX)
        return ebb_cholesky_solve(g, lower, ebb_identity_like(g, lower));
    return ebb_emit_one(g, &inverse_prim, ebb_type_of(g, lower), &lower, 1, NULL, 0);
}
