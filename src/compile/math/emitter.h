/* Writing floating-point formulas as loop IR.
 *
 * Every product here is either an explicit FMA or rounded by itself, so the bits of a result do not
 * depend on the code around it. docs/accuracy.md has the measured errors. */
#ifndef EBB_COMPILE_MATH_EMITTER_H
#define EBB_COMPILE_MATH_EMITTER_H

#include <math.h>

#include "base/polynomial.h"
#include "compile/lir_builder.h"

typedef struct {
    ebb_dtype real, integer;
    int width, fraction_bits, bias;
    double smallest_normal;
    double ln2[2];       /* As a sum. */
    double half_pi[3];   /* Likewise. */
    double exp_range[2]; /* Beyond it, exp is 0 or infinite. */
    double saturation;   /* Beyond it, exp(-x) is lost against 1. */
    double reducible;    /* The largest angle that half_pi is long enough for. */
} float_format;

extern const float_format ebb_single_format, ebb_double_format;

typedef struct {
    lir_builder *b;
    const float_format *format;
} emitter;

/* An unevaluated sum, for more than a format's precision. */
typedef struct {
    lir_ref head, tail;
} wide;

static inline lir_ref number(emitter e, double value) {
    return ebb_lir_float(e.b, e.format->real, value);
}

static inline lir_ref binary(emitter e, lir_op op, lir_ref x, lir_ref y) {
    return op == LIR_MUL ? ebb_lir_rounded_mul(e.b, x, y) : ebb_lir_binary(e.b, op, x, y);
}

static inline lir_ref with_number(emitter e, lir_op op, lir_ref x, double y) {
    return binary(e, op, x, number(e, y));
}

static inline lir_ref with_integer(emitter e, lir_op op, lir_ref x, int64_t y) {
    return binary(e, op, x, ebb_lir_int(e.b, e.format->integer, y));
}

static inline lir_ref exceeds(emitter e, lir_ref x, double bound) {
    return binary(e, LIR_LT, number(e, bound), x);
}

/* addend + x * y, addend - x * y, and addend + x * factor. */
static inline lir_ref add_product(emitter e, lir_ref addend, lir_ref x, lir_ref y) {
    return ebb_lir_fma(e.b, x, y, addend);
}

static inline lir_ref sub_product(emitter e, lir_ref addend, lir_ref x, lir_ref y) {
    return ebb_lir_fma(e.b, ebb_lir_unary(e.b, LIR_NEG, x), y, addend);
}

static inline lir_ref add_scaled(emitter e, lir_ref addend, lir_ref x, double factor) {
    return ebb_lir_fma(e.b, x, number(e, factor), addend);
}

/* What rounding took from `product`, which is x * y. */
static inline lir_ref product_error(emitter e, lir_ref product, lir_ref x, lir_ref y) {
    return ebb_lir_fma(e.b, x, y, ebb_lir_unary(e.b, LIR_NEG, product));
}

static inline lir_ref keep_if(emitter e, lir_ref condition, lir_ref x, double otherwise) {
    return ebb_lir_select(e.b, condition, x, number(e, otherwise));
}

static inline lir_ref bits_of(emitter e, lir_ref x) {
    return ebb_lir_bitcast(e.b, e.format->integer, x);
}

static inline lir_ref from_bits(emitter e, lir_ref bits) {
    return ebb_lir_bitcast(e.b, e.format->real, bits);
}

/* x, negated where `other` has its sign bit. */
static inline lir_ref flip_sign(emitter e, lir_ref x, lir_ref other) {
    return binary(e, LIR_XOR, x, with_number(e, LIR_AND, other, -0.0));
}

/* NaN passes through. */
static inline lir_ref clamp(emitter e, lir_ref x, double low, double high) {
    lir_ref raised = binary(e, LIR_MAX, number(e, low), x);
    return binary(e, LIR_MIN, number(e, high), raised);
}

/* Terms `first`, `first + step` and so on. */
static inline lir_ref chain(emitter e, const ebb_coefficients *p, int first, int step, lir_ref x) {
    int i = p->count - 1 - (p->count - 1 - first) % step;
    lir_ref sum = number(e, p->terms[i]);
    while ((i -= step) >= first)
        sum = add_product(e, number(e, p->terms[i]), sum, x);
    return sum;
}

/* A long polynomial's higher terms make two chains, which overlap. The lower ones set the error. */
static inline lir_ref horner(emitter e, const ebb_coefficients *p, lir_ref x) {
    if (p->count < 10)
        return chain(e, p, 0, 1, x);
    int low = p->count / 2 - 4;
    lir_ref square = binary(e, LIR_MUL, x, x), even = chain(e, p, low, 2, square);
    lir_ref sum = add_product(e, even, chain(e, p, low + 1, 2, square), x);
    while (low--)
        sum = add_product(e, number(e, p->terms[low]), sum, x);
    return sum;
}

static inline lir_ref evaluate(emitter e, const ebb_polynomial *p, lir_ref x) {
    return horner(e, e.format->real == EBB_F32 ? &p->f32 : &p->f64, x);
}

/* x * factor, rounded to a whole number n. The low bits of `bits` hold n + offset. */
typedef struct {
    lir_ref n, bits;
} multiple;

static inline multiple nearest_multiple(emitter e, lir_ref x, double factor, int offset) {
    double shifter = ldexp(1.5, e.format->fraction_bits) + offset;
    lir_ref shifted = add_scaled(e, number(e, shifter), x, factor);
    lir_ref n = with_number(e, LIR_SUB, shifted, shifter);
    return (multiple){.n = n, .bits = bits_of(e, shifted)};
}

static inline lir_ref power_of_two(emitter e, lir_ref biased_exponent) {
    return from_bits(e, with_integer(e, LIR_SHL, biased_exponent, e.format->fraction_bits));
}

static inline lir_ref magnitude(emitter e, lir_ref x) {
    return ebb_lir_unary(e.b, LIR_ABS, x);
}

/* x + x z P(z), with z = x^2. */
static inline lir_ref odd_series(emitter e, const ebb_polynomial *p, lir_ref x) {
    lir_ref z = binary(e, LIR_MUL, x, x);
    return add_product(e, x, binary(e, LIR_MUL, x, z), evaluate(e, p, z));
}

/* --- exponential.c --- */

lir_ref ebb_emit_scaled_exp(emitter e, lir_ref x, int power); /* Times 2^power: 0 or -1. */
lir_ref ebb_emit_expm1(emitter e, lir_ref x);
lir_ref ebb_emit_log(emitter e, lir_ref x);
lir_ref ebb_emit_log1p(emitter e, lir_ref x);
lir_ref ebb_emit_pow(emitter e, lir_ref x, lir_ref y);
lir_ref ebb_emit_erf(emitter e, lir_ref x);
lir_ref ebb_emit_erfc(emitter e, lir_ref x);

/* --- hyperbolic.c --- */

lir_ref ebb_emit_sinh(emitter e, lir_ref x);
lir_ref ebb_emit_cosh(emitter e, lir_ref x);
lir_ref ebb_emit_tanh(emitter e, lir_ref x);
lir_ref ebb_emit_sech_squared(emitter e, lir_ref x);
lir_ref ebb_emit_asinh(emitter e, lir_ref x);
lir_ref ebb_emit_acosh(emitter e, lir_ref x);
lir_ref ebb_emit_atanh(emitter e, lir_ref x);

/* --- remainder.c --- */

lir_ref ebb_emit_fmod(emitter e, lir_ref x, lir_ref y);

/* --- trigonometric.c --- */

lir_ref ebb_emit_sin_or_cos(emitter e, ebb_opcode function, lir_ref x);
lir_ref ebb_emit_tan(emitter e, lir_ref x);
lir_ref ebb_emit_asin(emitter e, lir_ref x);
lir_ref ebb_emit_acos(emitter e, lir_ref x);
lir_ref ebb_emit_atan(emitter e, lir_ref x);
lir_ref ebb_emit_atan2(emitter e, lir_ref y, lir_ref x);

#endif
