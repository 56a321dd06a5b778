#include "ops/fourier.h"

#include <inttypes.h>

#include "ebbtide/arrange.h"
#include "graph/complex.h"
#include "ops/axes.h"
#include "ops/fourier_kernel.h"

static ebb_val transformed(ebb_graph *g, const ebb_prim *prim, ebb_val z, bool inverse) {
    return ebb_emit_one(g, prim, ebb_type_of(g, z), &z, 1, (int64_t[]){inverse}, 1);
}

static void fft_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    dout[0] = transformed(g, e->prim, d[0], e->params[0]);
}

static void fft_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    cin[0] = transformed(g, e->prim, ct[0], !e->params[0]);
}

static bool fft_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                      ebb_val *out) {
    (void)batched, (void)size;
    fft_jvp(g, e, e->in, out);
    return true;
}

/* Each runs along the first of its core axes. */
EBB_PRIM(fft_prim, .name = "fft", .jvp = fft_jvp, .core_rank = 2, .transpose = fft_transpose,
         .batch = fft_batch, .run = ebb_fft_run);
EBB_PRIM(columns_prim, .name = "fft_of_columns", .jvp = fft_jvp, .core_rank = 3,
         .transpose = fft_transpose, .batch = fft_batch, .run = ebb_fft_run);

static bool holds_pairs(ebb_graph *g, ebb_val z) {
    if (ebb_rank(g, z) < 2 || ebb_dim(g, z, -1) != 2 || ebb_dim(g, z, -2) == 0)
        ebb_graph_fail(g, EBB_ERR_SHAPE,
                       "a Fourier transform needs shape (..., n, 2) with n > 0, not %s",
                       ebb_shape_text(ebb_type_of(g, z)).text);
    return !ebb_graph_failed(g);
}

ebb_val ebb_fft(ebb_graph *g, ebb_val z, bool inverse) {
    if (ebb_is_complex(ebb_dtype_of(g, z)))
        return ebb_from_pairs(g, ebb_fft(g, ebb_as_pairs(g, z), inverse));
    z = ebb_to_float(g, z);
    if (!holds_pairs(g, z) || ebb_size(g, z) == 0)
        return z;
    return transformed(g, &fft_prim, z, inverse);
}

ebb_val ebb_fft_along(ebb_graph *g, ebb_val pairs, int axis, bool inverse) {
    ebb_dims shape = ebb_dims_of(g, pairs), columns = shape;
    if (axis < 0 || axis >= shape.rank - 2 || ebb_size(g, pairs) == 0)
        return ebb_moveaxis(g, ebb_fft(g, ebb_moveaxis(g, pairs, axis, -2), inverse), -2, axis);
    columns.rank = axis + 3;
    columns.dims[axis + 1] = -1;
    columns.dims[axis + 2] = 2;
    ebb_val z = ebb_reshape_to(g, ebb_to_float(g, pairs), &columns);
    return ebb_reshape_to(g, transformed(g, &columns_prim, z, inverse), &shape);
}

static const ebb_prim rfft_prim, from_half_prim;

/* From n reals to the first half of their spectrum; or else the transpose of that. */
static ebb_val real_transform(ebb_graph *g, ebb_val x, bool inverse, int64_t n) {
    ebb_dims shape = ebb_dims_of(g, x);
    shape.rank += inverse ? -1 : 1;
    if (ebb_graph_failed(g) || !ebb_rank_fits(g, shape.rank))
        return ebb_poison();
    shape.dims[shape.rank - 1] = inverse ? n : 2;
    if (!inverse)
        shape.dims[shape.rank - 2] = n / 2 + 1;
    ebb_type type = ebb_type_make(ebb_dtype_of(g, x), shape.rank, shape.dims);
    type.weak = ebb_type_of(g, x).weak;
    return ebb_emit_one(g, inverse ? &from_half_prim : &rfft_prim, type, &x, 1,
                        (int64_t[]){inverse, n}, 2);
}

static void real_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    dout[0] = real_transform(g, d[0], e->params[0], e->params[1]);
}

static void real_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    cin[0] = real_transform(g, ct[0], !e->params[0], e->params[1]);
}

static bool real_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                       ebb_val *out) {
    (void)batched, (void)size;
    real_jvp(g, e, e->in, out);
    return true;
}

EBB_PRIM(rfft_prim, .name = "rfft", .jvp = real_jvp, .core_rank = 1, .transpose = real_transpose,
         .batch = real_batch, .run = ebb_real_fft_run);
EBB_PRIM(from_half_prim, .name = "irfft", .jvp = real_jvp, .core_rank = 2,
         .transpose = real_transpose, .batch = real_batch, .run = ebb_real_fft_run);

ebb_val ebb_rfft(ebb_graph *g, ebb_val x) {
    x = ebb_to_float(g, x);
    if (ebb_rank(g, x) == 0 || ebb_dim(g, x, -1) == 0 || !ebb_is_float(ebb_dtype_of(g, x)))
        return ebb_graph_fail(
            g, ebb_is_float(ebb_dtype_of(g, x)) ? EBB_ERR_SHAPE : EBB_ERR_TYPE,
            "a real Fourier transform needs rows of at least one real number, not %s",
            ebb_type_text(ebb_type_of(g, x)).text);
    return real_transform(g, x, false, ebb_dim(g, x, -1));
}

/* Each frequency but the first and the middle one stands for its mirror image too. */
ebb_val ebb_irfft(ebb_graph *g, ebb_val half, int64_t n) {
    if (ebb_is_complex(ebb_dtype_of(g, half)))
        half = ebb_as_pairs(g, half);
    if (!holds_pairs(g, half))
        return half;
    int64_t count = ebb_dim(g, half, -2);
    if (n < 1 || count != n / 2 + 1)
        return ebb_graph_fail(g, EBB_ERR_SHAPE,
                              "%" PRId64 " frequencies do not fix %" PRId64 " points", count, n);
    ebb_val k = ebb_axis_positions(g, count, 0, 2), zero = ebb_int(g, 0);
    ebb_val above = ebb_gt(g, k, zero);
    ebb_val mirrored = ebb_and(g, above, ebb_lt(g, k, ebb_int(g, (n + 1) / 2)));
    ebb_val doubled = ebb_where(g, mirrored, ebb_add(g, half, half), half);
    return real_transform(g, ebb_to_float(g, doubled), true, n);
}
