/* Symmetric Toeplitz matrices. Durbin's recursion finds the first column of the inverse, in n^2
 * steps and no matrix. That column gives the whole inverse as products of triangular Toeplitz
 * matrices (Gohberg and Semencul 1972), which are convolutions. It is all done in f64. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/context.h"
#include "base/error.h"
#include "base/vectors.h"
#include "ebbtide/fourier.h"
#include "graph/literal.h"
#include "linop/structure.h"

/* Below this, a dense factor is as quick. */
enum { FEWEST_ROWS = 256 };

bool ebb_linop_is_toeplitz(const ebb_linop *a) {
    return a->kind == EBB_LINOP_TOEPLITZ && ebb_linop_rows(a) >= FEWEST_ROWS;
}

/* ---- Convolutions along the last axis ---- */

static int64_t padded_length(int64_t n) {
    int64_t length = 4;
    while (length < 2 * n)
        length *= 2;
    return length / 4 * 3 >= 2 * n ? length / 4 * 3 : length;
}

static ebb_val spectrum_of(ebb_graph *g, ebb_val x) {
    int64_t n = ebb_dim(g, x, -1), rest = padded_length(n) - n;
    ebb_val zeros = ebb_zeros(g, ebb_ending_in(g, ebb_type_of(g, x), 1, 1, &rest));
    return ebb_rfft(g, ebb_concatenate(g, (ebb_val[]){x, zeros}, 2, -1));
}

static ebb_val signal_of(ebb_graph *g, ebb_val spectrum, int64_t n) {
    ebb_val whole = ebb_irfft(g, spectrum, padded_length(n));
    return ebb_scale(g, ebb_slice_axis(g, whole, -1, 0, n), 1 / (double)padded_length(n));
}

/* The spectrum of T b, for the lower triangular T whose first column is a; or of T' b. */
static ebb_val triangle_times(ebb_graph *g, ebb_val a, ebb_val b, bool transposed) {
    ebb_val p = spectrum_of(g, a), q = spectrum_of(g, b), parts[2];
    ebb_val p_real = ebb_slice_axis(g, p, -1, 0, 1), p_imaginary = ebb_slice_axis(g, p, -1, 1, 2);
    ebb_val q_real = ebb_slice_axis(g, q, -1, 0, 1), q_imaginary = ebb_slice_axis(g, q, -1, 1, 2);
    p_imaginary = transposed ? ebb_neg(g, p_imaginary) : p_imaginary;
    parts[0] = ebb_mul(g, p_real, q_real);
    parts[0] = ebb_sub(g, parts[0], ebb_mul(g, p_imaginary, q_imaginary));
    parts[1] = ebb_mul(g, p_real, q_imaginary);
    parts[1] = ebb_add(g, parts[1], ebb_mul(g, p_imaginary, q_real));
    return ebb_concatenate(g, parts, 2, -1);
}

static ebb_val head_of(ebb_graph *g, ebb_val x) {
    return ebb_slice_axis(g, x, -1, 0, 1);
}

/* The two triangles both hold the diagonal. */
static ebb_val times(ebb_graph *g, ebb_val column, ebb_val b) {
    ebb_val both = ebb_scale(g, head_of(g, spectrum_of(g, column)), 2);
    ebb_val product = signal_of(g, ebb_mul(g, both, spectrum_of(g, b)), ebb_dim(g, b, -1));
    return ebb_sub(g, product, ebb_mul(g, head_of(g, column), b));
}

static ebb_val square_times(ebb_graph *g, ebb_val a, ebb_val b) {
    ebb_val half = signal_of(g, triangle_times(g, a, b, true), ebb_dim(g, b, -1));
    return triangle_times(g, a, half, false);
}

/* `first` is the first column of the inverse. */
static ebb_val inverse_times(ebb_graph *g, ebb_val first, ebb_val b) {
    int64_t n = ebb_dim(g, b, -1);
    ebb_val parts[2] = {ebb_zeros(g, ebb_type_of(g, head_of(g, first)))};
    parts[1] = ebb_take_selection(g, first, ebb_select_range(g, n - 1, n - 1, -1), -1);
    ebb_val backwards = ebb_concatenate(g, parts, 2, -1), gained = square_times(g, first, b);
    ebb_val spectrum = ebb_sub(g, gained, square_times(g, backwards, b));
    return ebb_div(g, signal_of(g, spectrum, n), head_of(g, first));
}

/* ---- Durbin's recursion. Its results are the inverse's first column, log det, and the jitter.
 * ---- */

enum { FIRST, LOGDET, ADDED, RESULTS };

/* Diagonal k of the inverse sums to that of (n - k - 2 j) first[j] first[j + k] / first[0]. */
static ebb_val diagonal_sums(ebb_graph *g, ebb_val first) {
    int64_t n = ebb_dim(g, first, -1);
    ebb_val steps = ebb_iota(g, EBB_F64, n), weighted = ebb_mul(g, first, steps);
    ebb_val plain = signal_of(g, triangle_times(g, first, first, true), n);
    ebb_val moment = signal_of(g, triangle_times(g, weighted, first, true), n);
    plain = ebb_mul(g, plain, ebb_shift(g, ebb_neg(g, steps), (double)n));
    return ebb_div(g, ebb_sub(g, plain, ebb_scale(g, moment, 2)), head_of(g, first));
}

static void durbin_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val first = e->out[FIRST];
    dout[FIRST] = ebb_neg(g, inverse_times(g, first, times(g, d[0], first)));
    ebb_val terms = ebb_mul(g, d[0], diagonal_sums(g, first));
    ebb_val twice = ebb_scale(g, ebb_sum_last(g, terms, 1), 2);
    dout[LOGDET] = ebb_sub(g, twice, ebb_squeeze(g, head_of(g, terms), -1));
}

/* Extends a predictor, and its reverse, by one term. Both have a zero in the new place. */
EBB_WIDE static double reflect(double *forward, double *backward, int64_t count,
                               const double *column, double variance) {
    double ratio = -ebb_dot_doubles(backward, column, count) / variance;
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        ebb_quad ahead = *(ebb_quad *)(forward + i), behind = *(ebb_quad *)(backward + i);
        *(ebb_quad *)(forward + i) = ahead + ratio * behind;
        *(ebb_quad *)(backward + i) = behind + ratio * ahead;
    }
    for (; i < count; i++) {
        double ahead = forward[i];
        forward[i] += ratio * backward[i];
        backward[i] += ratio * ahead;
    }
    return variance * (1 - ratio) * (1 + ratio);
}

typedef struct {
    int64_t n;
    const double *column;
    double *first, *reverse, logdet, added;
} recursion;

/* *failed is the first pivot that is not positive, or -1. */
static ebb_status recur(ebb_context *ctx, recursion *r, int64_t *failed) {
    int64_t n = r->n, k = 0;
    memset(r->first, 0, (size_t)n * sizeof *r->first);
    memset(r->reverse, 0, (size_t)n * sizeof *r->reverse);
    r->first[0] = r->reverse[n - 1] = 1;
    double variance = r->column[0] + r->added;
    ebb_status status = EBB_OK;
    for (r->logdet = 0; variance > 0 && !(status = ebb_poll(ctx));) {
        r->logdet += log(variance);
        if (++k == n)
            break;
        variance = reflect(r->first, r->reverse + n - 1 - k, k + 1, r->column, variance);
    }
    *failed = k < n ? k : -1;
    for (int64_t i = 0; i < n; i++)
        r->first[i] /= variance;
    return status;
}

static ebb_status recur_with_retries(ebb_context *ctx, const ebb_kernel *kernel, recursion *r) {
    double least = (ebb_number){.integer = kernel->params[0]}.real;
    for (int64_t attempt = 0, failed = 0;; attempt++) {
        r->added = attempt ? least * pow(10, (double)(attempt - 1)) : 0;
        ebb_status status = recur(ctx, r, &failed);
        if (status || failed < 0)
            return status;
        if (attempt >= kernel->params[1])
            return ebb_fail(EBB_ERR_RUNTIME,
                            "a Toeplitz matrix of %" PRId64 " rows is not positive definite: pivot "
                            "%" PRId64 " is not positive, even with %.1e added to the diagonal",
                            r->n, failed, r->added);
    }
}

static ebb_status durbin_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    ebb_type type = kernel->types[0];
    recursion r = {.n = type.shape[type.rank - 1]};
    r.reverse = ebb_calloc(ctx, EBB_MEM_SCRATCH, (size_t)r.n, sizeof *r.reverse);
    ebb_status status = r.reverse ? EBB_OK : EBB_ERR_NOMEM;
    for (int64_t i = 0; !status && i < ebb_type_size(type) / r.n; i++) {
        r.column = (const double *)buffers[0] + i * r.n;
        r.first = (double *)buffers[1 + FIRST] + i * r.n;
        status = recur_with_retries(ctx, kernel, &r);
        ((double *)buffers[1 + LOGDET])[i] = r.logdet;
        ((double *)buffers[1 + ADDED])[i] = r.added;
    }
    ebb_free(r.reverse);
    return status;
}

EBB_PRIM(durbin_prim, .name = "durbin", .tuple = true, .jvp = durbin_jvp,
         .batch = ebb_batch_elementwise, .run = durbin_run);

static void durbin(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter, ebb_val *results) {
    ebb_jitter policy = ebb_jitter_policy(g, jitter, a->type.dtype);
    ebb_val column = ebb_convert(g, a->x, EBB_F64);
    ebb_type whole = ebb_type_of(g, column), batch = ebb_ending_in(g, whole, 1, 0, NULL);
    int64_t params[] = {(ebb_number){.real = policy.first}.integer, policy.tries};
    ebb_eqn e = {.prim = &durbin_prim, .in = &column, .nin = 1, .params = params, .nparams = 2};
    e.types = (ebb_type[]){whole, batch, batch};
    e.nout = RESULTS;
    ebb_emit(g, &e, results);
    ebb_note_jitter(g, jitter, ebb_convert(g, results[ADDED], a->type.dtype));
}

/* ---- Operators ---- */

const ebb_linop *ebb_toeplitz_factored(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter) {
    if (!ebb_is_none(a->y))
        return a;
    ebb_val results[RESULTS];
    durbin(g, a, jitter, results);
    ebb_linop parts = {.kind = EBB_LINOP_TOEPLITZ, .x = a->x, .y = results[FIRST]};
    parts.z = ebb_expand_dims(g, results[ADDED], -1);
    ebb_type batch = ebb_ending_in(g, a->type, 2, 0, NULL);
    return ebb_linop_make(g, parts, &batch, ebb_linop_rows(a), ebb_linop_rows(a));
}

/* Vectors of the matrix, and the columns of b, both as rows in f64. */
static ebb_val as_row(ebb_graph *g, ebb_val vector) {
    return ebb_expand_dims(g, ebb_convert(g, vector, EBB_F64), -2);
}

static ebb_val as_rows(ebb_graph *g, ebb_val b) {
    return ebb_matrix_transpose(g, ebb_convert(g, b, EBB_F64));
}

static ebb_val as_columns(ebb_graph *g, ebb_val rows, ebb_val like) {
    return ebb_convert(g, ebb_matrix_transpose(g, rows), ebb_dtype_of(g, like));
}

ebb_val ebb_toeplitz_matmul(ebb_graph *g, const ebb_linop *a, ebb_val b) {
    ebb_val column = as_row(g, a->x);
    return as_columns(g, times(g, column, as_rows(g, b)), b);
}

/* The two products of the inverse cancel, so one step of refinement follows. */
ebb_val ebb_toeplitz_solve(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter) {
    if (!(a = ebb_toeplitz_factored(g, a, jitter)))
        return ebb_poison();
    ebb_val first = as_row(g, a->y), rows = as_rows(g, b), x = inverse_times(g, first, rows);
    ebb_val residual = ebb_sub(g, rows, times(g, as_row(g, a->x), x));
    residual = ebb_sub(g, residual, ebb_mul(g, as_row(g, a->z), x));
    return as_columns(g, ebb_add(g, x, inverse_times(g, first, residual)), b);
}

ebb_val ebb_toeplitz_logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter) {
    ebb_val results[RESULTS];
    durbin(g, a, jitter, results);
    return ebb_convert(g, results[LOGDET], a->type.dtype);
}
