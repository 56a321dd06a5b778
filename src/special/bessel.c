/* Modified Bessel functions of the first kind, scaled by exp(-|x|). */
#include "ebbtide/special.h"

#include "special/elementwise.h"
#include "special/polynomials.h"

/* Below 16, `factor` exp(-a) P((a / 16)^2); beyond, Q(1 / a) / sqrt(a). */
static ebb_val scaled_bessel(ebb_graph *g, ebb_val a, ebb_val factor, const ebb_polynomial *p,
                             const ebb_polynomial *q) {
    ebb_val near = ebb_mul(g, factor, ebb_horner(g, p, ebb_square(g, ebb_scale(g, a, 0.0625))));
    near = ebb_mul(g, near, ebb_exp(g, ebb_neg(g, a)));
    ebb_val far = ebb_horner(g, q, number_over(g, 1, a));
    far = ebb_div(g, far, ebb_sqrt(g, a));
    return ebb_where(g, is_below(g, a, 16), near, far);
}

static ebb_val i0e_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val a = ebb_abs(g, in[0]);
    return scaled_bessel(g, a, ebb_number_like(g, a, 1), &i0_polynomial, &far_i0_polynomial);
}

static ebb_val i0e_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    ebb_val from_scale = ebb_mul(g, ebb_sign(g, in[which]), out);
    return ebb_sub(g, ebb_i1e(g, in[which]), from_scale);
}

ebb_val ebb_i0e(ebb_graph *g, ebb_val x) {
    static const ebb_special f = EBB_FORMULA("i0e", 1, i0e_formula, i0e_partial);
    return ebb_special_apply(g, &f, &x);
}

static ebb_val i1e_formula(ebb_graph *g, const ebb_val *in) {
    ebb_val a = ebb_abs(g, in[0]);
    ebb_val size = scaled_bessel(g, a, a, &i1_polynomial, &far_i1_polynomial);
    return ebb_mul(g, ebb_sign(g, in[0]), size);
}

static ebb_val i1e_partial(ebb_graph *g, const ebb_val *in, ebb_val out, int which) {
    ebb_val x = in[which];
    ebb_val from_scale = ebb_mul(g, ebb_sign(g, x), out);
    ebb_val ratio = ebb_div(g, out, x);
    ratio = except_where(g, ratio, is_exactly(g, x, 0), 0.5);
    return ebb_sub(g, ebb_sub(g, ebb_i0e(g, x), ratio), from_scale);
}

ebb_val ebb_i1e(ebb_graph *g, ebb_val x) {
    static const ebb_special f = EBB_FORMULA("i1e", 1, i1e_formula, i1e_partial);
    return ebb_special_apply(g, &f, &x);
}
