/* A cosine transform is a Fourier transform of twice the length, moved by half a step. */
#include "ops/cosine.h"

#include <math.h>

#include "ebbtide/arrange.h"
#include "ebbtide/fourier.h"
#include "graph/prims.h"

/* For each k, the cosine and sine of pi k / 2n, times `first` where k is 0 and `rest` elsewhere. */
static ebb_val half_steps(ebb_graph *g, ebb_dtype dtype, int64_t n, double first, double rest) {
    ebb_val k = ebb_iota(g, EBB_F64, n), angle = ebb_scale(g, k, M_PI_2 / (double)n);
    ebb_val is_first = ebb_eq(g, k, ebb_int(g, 0)), others = ebb_float_as(g, EBB_F64, rest);
    ebb_val size = ebb_where(g, is_first, ebb_float_as(g, EBB_F64, first), others), parts[2];
    parts[0] = ebb_mul(g, size, ebb_cos(g, angle));
    parts[1] = ebb_mul(g, size, ebb_sin(g, angle));
    return ebb_convert(g, ebb_stack(g, parts, 2, -1), dtype);
}

ebb_val ebb_dct(ebb_graph *g, ebb_val x, bool inverse, bool orthonormal) {
    x = ebb_to_float(g, x);
    int64_t n = ebb_dim(g, x, -1);
    if (n == 0)
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "a cosine transform needs at least one point");
    double plain = inverse ? 0.5 / (double)n : 2, unit = sqrt(0.5 / (double)n) * (inverse ? 1 : 2);
    double first = orthonormal ? unit * (inverse ? M_SQRT2 : M_SQRT1_2) : plain;
    ebb_val turns = half_steps(g, ebb_dtype_of(g, x), n, first, orthonormal ? unit : plain);
    ebb_val zero = ebb_int(g, 0);
    if (inverse) {
        ebb_val half = ebb_pad(g, ebb_mul(g, ebb_expand_dims(g, x, -1), turns), -2, 0, 1, zero);
        return ebb_slice_axis(g, ebb_irfft(g, half, 2 * n), -1, 0, n);
    }
    ebb_val half = ebb_slice_axis(g, ebb_rfft(g, ebb_pad(g, x, -1, 0, n, zero)), -2, 0, n);
    return ebb_reduce(g, ebb_mul(g, half, turns), EBB_COMBINE_ADD, (int[]){-1}, 1);
}
