#include "ebbtide/fourier.h"

#include <inttypes.h>
#include <math.h>

#include "base/context.h"
#include "base/memory.h"
#include "ebbtide/arrange.h"
#include "ops/axes.h"

static const ebb_prim fft_prim;

typedef struct {
    double re, im;
} number;

static number times(number a, number b) {
    return (number){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

static number conjugate(number a) {
    return (number){a.re, -a.im};
}

/* exp(-2 pi i k / n) */
static number root_of_unity(int64_t k, int64_t n) {
    double angle = -2 * M_PI * (double)(2 * k > n ? k - n : k) / (double)n;
    return (number){cos(angle), sin(angle)};
}

/* A length that is not a power of two becomes a convolution of one that is (Bluestein, 1970). */
typedef struct {
    int64_t length, padded;
    number *row, *roots, *chirp, *filter; /* One block, which starts at `row`. */
} plan;

/* In place, by radix-2 decimation in time. */
static void transform_padded(const plan *p, number *z) {
    int64_t n = p->padded;
    for (int64_t i = 1, reversed = 0; i < n; i++) {
        int64_t bit = n / 2;
        for (; reversed & bit; bit /= 2)
            reversed ^= bit;
        reversed |= bit;
        if (i < reversed) {
            number kept = z[i];
            z[i] = z[reversed];
            z[reversed] = kept;
        }
    }
    for (int64_t half = 1, stride = n / 2; half < n; half *= 2, stride /= 2) {
        for (int64_t start = 0; start < n; start += 2 * half) {
            for (int64_t k = 0; k < half; k++) {
                number even = z[start + k], odd = times(z[start + half + k], p->roots[k * stride]);
                z[start + k] = (number){even.re + odd.re, even.im + odd.im};
                z[start + half + k] = (number){even.re - odd.re, even.im - odd.im};
            }
        }
    }
}

static bool make_plan(ebb_context *ctx, int64_t n, plan *p) {
    bool direct = (n & (n - 1)) == 0;
    *p = (plan){.length = n, .padded = 1};
    while (p->padded < (direct ? n : 2 * n - 1))
        p->padded *= 2;
    size_t count = (size_t)(direct ? 2 : 3) * (size_t)p->padded;
    if (!(p->row = ebb_calloc(ctx, EBB_MEM_SCRATCH, count, sizeof(number))))
        return false;
    p->roots = p->row + p->padded;
    for (int64_t k = 0; k < p->padded / 2; k++)
        p->roots[k] = root_of_unity(k, p->padded);
    if (direct)
        return true;
    p->chirp = p->roots + p->padded / 2;
    p->filter = p->roots + p->padded;
    for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k++ + 1) % (2 * n)) {
        p->chirp[k] = root_of_unity(square, 2 * n);
        p->filter[k] = p->filter[(p->padded - k) % p->padded] = conjugate(p->chirp[k]);
    }
    transform_padded(p, p->filter);
    return true;
}

static void transform_row(const plan *p) {
    number *z = p->row, scale = {1 / (double)p->padded, 0};
    if (!p->chirp) {
        transform_padded(p, z);
        return;
    }
    for (int64_t k = 0; k < p->padded; k++)
        z[k] = k < p->length ? times(z[k], p->chirp[k]) : (number){0, 0};
    transform_padded(p, z);
    for (int64_t k = 0; k < p->padded; k++)
        z[k] = conjugate(times(z[k], p->filter[k]));
    transform_padded(p, z);
    for (int64_t k = 0; k < p->length; k++)
        z[k] = times(times(conjugate(z[k]), p->chirp[k]), scale);
}

/* The inverse is the conjugate of the transform of the conjugate. */
static ebb_status fft_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    ebb_type type = kernel->types[0];
    int64_t n = type.shape[type.rank - 2], size = ebb_type_size(type);
    double sign = kernel->params[0] ? -1 : 1;
    bool narrow = type.dtype == EBB_F32;
    plan p;
    if (!make_plan(ctx, n, &p))
        return EBB_ERR_NOMEM;
    double *parts = &p.row->re;
    ebb_status status = EBB_OK;
    for (int64_t first = 0; first < size && !(status = ebb_poll(ctx)); first += 2 * n) {
        for (int64_t i = 0; i < 2 * n; i++) {
            double part =
                narrow ? ((float *)buffers[0])[first + i] : ((double *)buffers[0])[first + i];
            parts[i] = i % 2 ? sign * part : part;
        }
        transform_row(&p);
        for (int64_t i = 0; i < 2 * n; i++) {
            double part = i % 2 ? sign * parts[i] : parts[i];
            if (narrow)
                ((float *)buffers[1])[first + i] = (float)part;
            else
                ((double *)buffers[1])[first + i] = part;
        }
    }
    ebb_free(p.row);
    return status;
}

static void fft_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    dout[0] = ebb_fft(g, d[0], e->params[0]);
}

static void fft_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    cin[0] = ebb_fft(g, ct[0], !e->params[0]);
}

static bool fft_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                      ebb_val *out) {
    (void)batched, (void)size;
    out[0] = ebb_fft(g, e->in[0], e->params[0]);
    return true;
}

static const ebb_prim fft_prim = {
    .name = "fft", .jvp = fft_jvp, .transpose = fft_transpose, .batch = fft_batch, .run = fft_run};

static bool is_complex(ebb_graph *g, ebb_val z) {
    if (ebb_rank(g, z) < 2 || ebb_dim(g, z, -1) != 2 || ebb_dim(g, z, -2) == 0)
        ebb_graph_fail(g, EBB_ERR_SHAPE,
                       "a Fourier transform needs shape (..., n, 2) with n > 0, not %s",
                       ebb_shape_text(ebb_type_of(g, z)).text);
    return !ebb_graph_failed(g);
}

ebb_val ebb_fft(ebb_graph *g, ebb_val z, bool inverse) {
    z = ebb_to_float(g, z);
    if (!is_complex(g, z) || ebb_size(g, z) == 0)
        return z;
    return ebb_emit_one(g, &fft_prim, ebb_type_of(g, z), &z, 1, (int64_t[]){inverse}, 1);
}

ebb_val ebb_rfft(ebb_graph *g, ebb_val x) {
    ebb_val column = ebb_expand_dims(g, x, -1);
    ebb_val whole = ebb_fft(g, ebb_pad(g, column, -1, 0, 1, ebb_int(g, 0)), false);
    return ebb_slice_axis(g, whole, -2, 0, ebb_dim(g, x, -1) / 2 + 1);
}

/* Each frequency but the first and the middle one stands for its mirror image too. */
ebb_val ebb_irfft(ebb_graph *g, ebb_val half, int64_t n) {
    if (!is_complex(g, half))
        return half;
    int64_t count = ebb_dim(g, half, -2);
    if (n < 1 || count != n / 2 + 1)
        return ebb_graph_fail(g, EBB_ERR_SHAPE,
                              "%" PRId64 " frequencies do not fix %" PRId64 " points", count, n);
    ebb_val k = ebb_axis_positions(g, count, 0, 2), zero = ebb_int(g, 0);
    ebb_val above = ebb_gt(g, k, zero);
    ebb_val mirrored = ebb_and(g, above, ebb_lt(g, k, ebb_int(g, (n + 1) / 2)));
    ebb_val doubled = ebb_where(g, mirrored, ebb_add(g, half, half), half);
    ebb_val signal = ebb_fft(g, ebb_pad(g, doubled, -2, 0, n - count, zero), true);
    return ebb_squeeze(g, ebb_slice_axis(g, signal, -1, 0, 1), -1);
}
