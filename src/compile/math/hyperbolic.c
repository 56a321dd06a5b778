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
 * tanh as (m (1 + w) + p r) / (p (1 + w) + m r). The power stops growing once that rounds to 1. */
typedef struct {
    multiple k;
    lir_ref held_bits; /* As k.bits, of the power that m and p have. */
    lir_ref r, z, w, m, p, inverse;
} tanh_parts;

static tanh_parts parts_of_tanh(emitter e, lir_ref x) {
    const float_format *f = e.format;
    lir_ref a = binary(e, LIR_MIN, number(e, 1 - f->exp_range[0] / 2), magnitude(e, x));
    tanh_parts t = {.k = nearest_multiple(e, a, 2 * M_LOG2E, f->bias)};
    t.r = add_scaled(e, a, t.k.n, -f->ln2[0] / 2);
    t.z = binary(e, LIR_MUL, t.r, t.r);
    t.w = binary(e, LIR_MUL, t.z, evaluate(e, &coth_polynomial, t.z));
    double most = ldexp(1.5, f->fraction_bits) + f->bias + ceil(f->saturation * M_LOG2E);
    t.held_bits = bits_of(e, with_number(e, LIR_MIN, from_bits(e, t.k.bits), most));
    lir_ref s = power_of_two(e, t.held_bits);
    t.m = with_number(e, LIR_SUB, s, 1);
    t.p = with_number(e, LIR_ADD, s, 1);
    lir_ref below = add_product(e, add_product(e, t.p, t.p, t.w), t.m, t.r);
    t.inverse = binary(e, LIR_DIV, number(e, 1), below);
    return t;
}

/* One step on the residual removes the roundings of both sides of the quotient. */
lir_ref ebb_emit_tanh(emitter e, lir_ref x) {
    tanh_parts t = parts_of_tanh(e, x);
    lir_ref above = add_product(e, add_product(e, t.m, t.m, t.w), t.p, t.r);
    lir_ref y = binary(e, LIR_MUL, above, t.inverse);
    lir_ref u = sub_product(e, t.m, y, t.p);
    lir_ref v = sub_product(e, t.p, y, t.m);
    lir_ref residual = add_product(e, add_product(e, u, t.r, v), u, t.w);
    return flip_sign(e, add_product(e, y, residual, t.inverse), x);
}

/* 1 - tanh^2 is 2^(n + 2) ((1 + w)^2 - r^2) over the square of the same divisor, so beside tanh it
 * costs little. It feels the second word of log(2), which tanh does not. */
lir_ref ebb_emit_sech_squared(emitter e, lir_ref x) {
    tanh_parts t = parts_of_tanh(e, x);
    lir_ref twice_held = binary(e, LIR_ADD, t.held_bits, t.held_bits);
    lir_ref power =
        power_of_two(e, binary(e, LIR_SUB, twice_held, with_integer(e, LIR_SUB, t.k.bits, 2)));
    lir_ref minus_z = ebb_lir_unary(e.b, LIR_NEG, t.z);
    lir_ref excess = add_product(e, minus_z, t.w, with_number(e, LIR_ADD, t.w, 2));
    excess = add_scaled(e, excess, t.k.n, e.format->ln2[1]);
    lir_ref part = binary(e, LIR_MUL, power, t.inverse);
    return binary(e, LIR_MUL, add_product(e, part, part, excess), t.inverse);
}

/* log1p(sum), or log(2 a) where a is so large that the sum, about 2 a, might overflow. */
static lir_ref log1p_or_twice(emitter e, lir_ref a, lir_ref sum) {
    lir_ref large = exceeds(e, a, 0x1p60);
    lir_ref y = ebb_emit_log1p(e, ebb_lir_never_negative(e.b, ebb_lir_select(e.b, large, a, sum)));
    return binary(e, LIR_ADD, y, keep_if(e, large, number(e, M_LN2), 0));
}

/* log1p(a + a^2 / (1 + sqrt(1 + a^2))) */
lir_ref ebb_emit_asinh(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x);
    lir_ref root = ebb_lir_unary(e.b, LIR_SQRT, add_product(e, number(e, 1), a, a));
    lir_ref ratio = binary(e, LIR_DIV, a, with_number(e, LIR_ADD, root, 1));
    return flip_sign(e, log1p_or_twice(e, a, add_product(e, a, a, ratio)), x);
}

/* log1p(t + sqrt(2 t + t^2)), where t = x - 1. */
lir_ref ebb_emit_acosh(emitter e, lir_ref x) {
    lir_ref t = with_number(e, LIR_SUB, x, 1);
    lir_ref root = ebb_lir_unary(e.b, LIR_SQRT, add_product(e, binary(e, LIR_ADD, t, t), t, t));
    lir_ref y = log1p_or_twice(e, t, binary(e, LIR_ADD, t, root));
    return keep_if(e, binary(e, LIR_LE, number(e, 1), x), y, NAN);
}

/* log1p(2 a / (1 - a)) / 2. Below a half, taking 2 a out of the quotient hides its rounding. */
lir_ref ebb_emit_atanh(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x), small = with_number(e, LIR_LT, a, 0.5);
    lir_ref twice = binary(e, LIR_ADD, a, a), room = binary(e, LIR_SUB, number(e, 1), a);
    lir_ref ratio = binary(e, LIR_DIV, keep_if(e, small, a, 1), room);
    lir_ref excess = add_product(e, keep_if(e, small, twice, 0), twice, ratio);
    return flip_sign(e, with_number(e, LIR_MUL, ebb_emit_log1p(e, excess), 0.5), x);
}
