/* Hyperbolic functions and their inverses. */
#include "compile/math/emitter.h"
#include "compile/math/polynomials.h"

/* exp(a) / 2 + sign exp(-a) / 2. The halving comes first, or exp(a) would overflow too soon. */
static lir_ref half_exponentials(emitter e, lir_ref a, double sign) {
    lir_ref half = ebb_emit_scaled_exp(e, a, -1);
    return binary(e, LIR_ADD, half, binary(e, LIR_DIV, number(e, sign / 4), half));
}

lir_ref ebb_emit_sinh(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x);
    lir_ref near = odd_series(e, &sinh_polynomial, a), far = half_exponentials(e, a, -1);
    return flip_sign(e, ebb_lir_select(e.b, with_number(e, LIR_LT, a, 1.5), near, far), x);
}

lir_ref ebb_emit_cosh(emitter e, lir_ref x) {
    return ebb_lir_never_negative(e.b, half_exponentials(e, magnitude(e, x), 1));
}

/* With |x| = n log(2) / 2 + r, r coth(r) = 1 + w, and m, p = 2^n -+ 1, the addition formula gives
 * (m (1 + w) + p r) / (p (1 + w) + m r). One step on the residual removes the roundings of both. */
lir_ref ebb_emit_tanh(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x);
    a = binary(e, LIR_MIN, number(e, e.format->saturation / 2), a);
    multiple k = nearest_multiple(e, a, 2 * M_LOG2E, e.format->bias);
    lir_ref r = add_scaled(e, a, k.n, -e.format->ln2[0] / 2);
    lir_ref z = binary(e, LIR_MUL, r, r);
    lir_ref w = binary(e, LIR_MUL, z, evaluate(e, &coth_polynomial, z));
    lir_ref s = power_of_two(e, k.bits);
    lir_ref m = with_number(e, LIR_SUB, s, 1);
    lir_ref p = with_number(e, LIR_ADD, s, 1);
    lir_ref above = add_product(e, add_product(e, m, m, w), p, r);
    lir_ref below = add_product(e, add_product(e, p, p, w), m, r);
    lir_ref inverse = binary(e, LIR_DIV, number(e, 1), below);
    lir_ref t = binary(e, LIR_MUL, above, inverse);
    lir_ref u = sub_product(e, m, t, p);
    lir_ref v = sub_product(e, p, t, m);
    lir_ref residual = add_product(e, add_product(e, u, r, v), u, w);
    return flip_sign(e, add_product(e, t, residual, inverse), x);
}

/* log1p(a + a^2 / (1 + sqrt(1 + a^2))), or log(2 a) where the 1 is lost. */
lir_ref ebb_emit_asinh(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x), large = exceeds(e, a, 0x1p60);
    lir_ref root = ebb_lir_unary(e.b, LIR_SQRT, add_product(e, number(e, 1), a, a));
    lir_ref ratio = binary(e, LIR_DIV, a, with_number(e, LIR_ADD, root, 1));
    lir_ref excess = ebb_lir_select(e.b, large, a, add_product(e, a, a, ratio));
    lir_ref y = ebb_emit_log1p(e, ebb_lir_never_negative(e.b, excess));
    return flip_sign(e, binary(e, LIR_ADD, y, keep_if(e, large, number(e, M_LN2), 0)), x);
}

/* log1p(2 a / (1 - a)) / 2. Below a half, taking 2 a out of the quotient hides its rounding. */
lir_ref ebb_emit_atanh(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x), small = with_number(e, LIR_LT, a, 0.5);
    lir_ref twice = binary(e, LIR_ADD, a, a), room = binary(e, LIR_SUB, number(e, 1), a);
    lir_ref ratio = binary(e, LIR_DIV, keep_if(e, small, a, 1), room);
    lir_ref excess = add_product(e, keep_if(e, small, twice, 0), twice, ratio);
    return flip_sign(e, with_number(e, LIR_MUL, ebb_emit_log1p(e, excess), 0.5), x);
}
