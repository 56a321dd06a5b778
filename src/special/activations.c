#include "ebbtide/special.h"

#include "special/elementwise.h"

ebb_val ebb_relu(ebb_graph *g, ebb_val x) {
    return except_where(g, x, ebb_le(g, x, ebb_number_like(g, x, 0)), 0);
}

ebb_val ebb_silu(ebb_graph *g, ebb_val x) {
    return ebb_mul(g, x, ebb_expit(g, x));
}

ebb_val ebb_elu(ebb_graph *g, ebb_val x, ebb_val alpha) {
    ebb_val negative_side = ebb_mul(g, alpha, ebb_expm1(g, x));
    return ebb_where(g, is_above(g, x, 0), x, negative_side);
}

ebb_val ebb_gelu(ebb_graph *g, ebb_val x, bool approximate) {
    if (!approximate)
        return ebb_mul(g, x, ebb_ndtr(g, x));
    /* (1 + tanh(u)) / 2 is expit(2 u), which keeps the left tail. */
    ebb_val cubic = ebb_mul(g, x, ebb_shift(g, ebb_scale(g, ebb_square(g, x), 0.044715), 1));
    return ebb_mul(g, x, ebb_expit(g, ebb_scale(g, cubic, M_2_SQRTPI * M_SQRT2)));
}
