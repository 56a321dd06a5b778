/* Every product here is either an explicit FMA or rounded by itself, so the bits of a result do not
 * depend on the code around it. docs/accuracy.md has the measured errors. */
#include "compile/vector_math.h"

#include <float.h>
#include <math.h>

#include "compile/vector_math_polynomials.h"

#define LOG2_E 1.4426950408889634
#define SQRT_HALF 0.7071067811865476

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

static const float_format single_format = {
    .real = EBB_F32,
    .integer = EBB_I32,
    .width = 32,
    .fraction_bits = 23,
    .bias = 127,
    .smallest_normal = FLT_MIN,
    .ln2 = {0x1.62e43p-1, -0x1.05c61p-29},
    .half_pi = {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50},
    .exp_range = {-104, 89},
    .saturation = 20,
    .reducible = 0x1p17,
};

static const float_format double_format = {
    .real = EBB_F64,
    .integer = EBB_I64,
    .width = 64,
    .fraction_bits = 52,
    .bias = 1023,
    .smallest_normal = DBL_MIN,
    .ln2 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56},
    .half_pi = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110},
    .exp_range = {-746, 710},
    .saturation = 40,
    .reducible = 0x1p40,
};

typedef struct {
    lir_builder *b;
    const float_format *format;
} emitter;

static lir_ref number(emitter e, double value) {
    return ebb_lir_float(e.b, e.format->real, value);
}

static lir_ref binary(emitter e, lir_op op, lir_ref x, lir_ref y) {
    return op == LIR_MUL ? ebb_lir_rounded_mul(e.b, x, y) : ebb_lir_binary(e.b, op, x, y);
}

static lir_ref with_number(emitter e, lir_op op, lir_ref x, double y) {
    return binary(e, op, x, number(e, y));
}

static lir_ref with_integer(emitter e, lir_op op, lir_ref x, int64_t y) {
    return binary(e, op, x, ebb_lir_int(e.b, e.format->integer, y));
}

static lir_ref exceeds(emitter e, lir_ref x, double bound) {
    return binary(e, LIR_LT, number(e, bound), x);
}

/* addend + x * y, addend - x * y, and addend + x * factor. */
static lir_ref add_product(emitter e, lir_ref addend, lir_ref x, lir_ref y) {
    return ebb_lir_fma(e.b, x, y, addend);
}

static lir_ref sub_product(emitter e, lir_ref addend, lir_ref x, lir_ref y) {
    return ebb_lir_fma(e.b, ebb_lir_unary(e.b, LIR_NEG, x), y, addend);
}

static lir_ref add_scaled(emitter e, lir_ref addend, lir_ref x, double factor) {
    return ebb_lir_fma(e.b, x, number(e, factor), addend);
}

/* What rounding took from `product`, which is x * y. */
static lir_ref product_error(emitter e, lir_ref product, lir_ref x, lir_ref y) {
    return ebb_lir_fma(e.b, x, y, ebb_lir_unary(e.b, LIR_NEG, product));
}

static lir_ref keep_if(emitter e, lir_ref condition, lir_ref x, double otherwise) {
    return ebb_lir_select(e.b, condition, x, number(e, otherwise));
}

static lir_ref bits_of(emitter e, lir_ref x) {
    return ebb_lir_bitcast(e.b, e.format->integer, x);
}

static lir_ref from_bits(emitter e, lir_ref bits) {
    return ebb_lir_bitcast(e.b, e.format->real, bits);
}

/* x, negated where `other` has its sign bit. */
static lir_ref flip_sign(emitter e, lir_ref x, lir_ref other) {
    return binary(e, LIR_XOR, x, with_number(e, LIR_AND, other, -0.0));
}

/* NaN passes through. */
static lir_ref clamp(emitter e, lir_ref x, double low, double high) {
    lir_ref raised = binary(e, LIR_MAX, number(e, low), x);
    return binary(e, LIR_MIN, number(e, high), raised);
}

static lir_ref horner(emitter e, const ebb_coefficients *p, lir_ref x) {
    lir_ref sum = number(e, p->terms[p->count - 1]);
    for (int i = p->count - 2; i >= 0; i--)
        sum = add_product(e, number(e, p->terms[i]), sum, x);
    return sum;
}

static lir_ref evaluate(emitter e, const ebb_polynomial *p, lir_ref x) {
    return horner(e, e.format->real == EBB_F32 ? &p->f32 : &p->f64, x);
}

/* x * factor, rounded to a whole number n. The low bits of `bits` hold n + offset. */
typedef struct {
    lir_ref n, bits;
} multiple;

static multiple nearest_multiple(emitter e, lir_ref x, double factor, int offset) {
    double shifter = ldexp(1.5, e.format->fraction_bits) + offset;
    lir_ref shifted = add_scaled(e, number(e, shifter), x, factor);
    lir_ref n = with_number(e, LIR_SUB, shifted, shifter);
    return (multiple){.n = n, .bits = bits_of(e, shifted)};
}

static lir_ref power_of_two(emitter e, lir_ref biased_exponent) {
    return from_bits(e, with_integer(e, LIR_SHL, biased_exponent, e.format->fraction_bits));
}

/* exp(r) = 1 + r + r^2 P(r), for |r| <= log(2) / 2. */
static lir_ref exp_reduced(emitter e, const ebb_coefficients *p, lir_ref r) {
    lir_ref one = number(e, 1);
    return add_product(e, one, add_product(e, one, horner(e, p, r), r), r);
}

/* exp(x + tail), where the tail is tiny or none. */
static lir_ref emit_exp(emitter e, lir_ref x, lir_ref tail) {
    const float_format *f = e.format;
    x = clamp(e, x, f->exp_range[0], f->exp_range[1]);
    multiple m = nearest_multiple(e, x, LOG2_E, 2 * f->bias);
    lir_ref r = add_scaled(e, x, m.n, -f->ln2[0]);
    if (tail)
        r = binary(e, LIR_ADD, r, add_scaled(e, tail, m.n, -f->ln2[1]));
    else
        r = add_scaled(e, r, m.n, -f->ln2[1]);
    lir_ref y = exp_reduced(e, f->real == EBB_F32 ? &exp_polynomial.f32 : &exp_polynomial.f64, r);
    /* 2^n goes in as two factors, so that the last product alone overflows or turns subnormal. */
    lir_ref half = with_integer(e, LIR_SHR, m.bits, 1);
    lir_ref rest = binary(e, LIR_SUB, m.bits, half);
    y = binary(e, LIR_MUL, y, power_of_two(e, half));
    return binary(e, LIR_MUL, y, power_of_two(e, rest));
}

/* Half of the result is s r + (s - 1/2) + s r^2 P(r), where s = 2^(n - 1) cannot overflow. */
static lir_ref emit_expm1(emitter e, lir_ref x) {
    const float_format *f = e.format;
    lir_ref bounded = clamp(e, x, -f->saturation, f->exp_range[1]);
    multiple m = nearest_multiple(e, bounded, LOG2_E, f->bias - 1);
    lir_ref head = add_scaled(e, bounded, m.n, -f->ln2[0]);
    lir_ref tail = with_number(e, LIR_MUL, m.n, -f->ln2[1]);
    lir_ref r = binary(e, LIR_ADD, head, tail);
    lir_ref square = binary(e, LIR_MUL, r, r);
    tail = add_product(e, tail, square, evaluate(e, &expm1_polynomial, r));
    lir_ref s = power_of_two(e, m.bits);
    lir_ref half = add_product(e, with_number(e, LIR_SUB, s, 0.5), s, head);
    half = add_product(e, half, s, tail);
    lir_ref y = binary(e, LIR_ADD, half, half);
    lir_ref tiny = with_number(e, LIR_LT, ebb_lir_unary(e.b, LIR_ABS, x), 0x1p-60);
    return ebb_lir_select(e.b, tiny, x, y);
}

/* With |x| = n log(2) / 2 + r, r coth(r) = 1 + w, and m, p = 2^n -+ 1, the addition formula gives
 * (m (1 + w) + p r) / (p (1 + w) + m r). One step on the residual removes the roundings of both. */
static lir_ref emit_tanh(emitter e, lir_ref x) {
    lir_ref a = ebb_lir_unary(e.b, LIR_ABS, x);
    a = binary(e, LIR_MIN, number(e, e.format->saturation / 2), a);
    multiple k = nearest_multiple(e, a, 2 * LOG2_E, e.format->bias);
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

/* A positive number as 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
typedef struct {
    lir_ref k, f;
} factored;

static factored factor(emitter e, lir_ref x, bool may_be_subnormal) {
    const float_format *f = e.format;
    int64_t unit = (int64_t)1 << f->fraction_bits;
    int64_t lowest = (f->bias - 1) * unit + (int64_t)((2 * SQRT_HALF - 1) * (double)unit);
    lir_ref zero_exponent = number(e, (double)unit + f->bias);
    if (may_be_subnormal) {
        lir_ref subnormal = with_number(e, LIR_LT, x, f->smallest_normal);
        lir_ref raised = number(e, (double)unit + f->bias + f->fraction_bits);
        x = ebb_lir_select(e.b, subnormal, with_number(e, LIR_MUL, x, (double)unit), x);
        zero_exponent = ebb_lir_select(e.b, subnormal, raised, zero_exponent);
    }
    lir_ref bits = with_integer(e, LIR_ADD, bits_of(e, x), f->bias * unit - lowest);
    lir_ref exponent = from_bits(e, with_integer(e, LIR_SHR, bits, f->fraction_bits));
    lir_ref k = binary(e, LIR_SUB, with_number(e, LIR_OR, exponent, (double)unit), zero_exponent);
    lir_ref mantissa = with_integer(e, LIR_ADD, with_integer(e, LIR_AND, bits, unit - 1), lowest);
    return (factored){.k = k, .f = with_number(e, LIR_SUB, from_bits(e, mantissa), 1)};
}

/* log(1 + f) = 2 atanh(s) = f - s (f - s^2 P(s^2)), where s = f / (2 + f). `tail` is tiny or none,
 * and is added to the result. */
static lir_ref log_factored(emitter e, const ebb_coefficients *p, factored x, lir_ref tail) {
    lir_ref s = binary(e, LIR_DIV, x.f, with_number(e, LIR_ADD, x.f, 2));
    lir_ref z = binary(e, LIR_MUL, s, s);
    lir_ref slope = add_product(e, ebb_lir_unary(e.b, LIR_NEG, x.f), z, horner(e, p, z));
    tail = tail ? add_scaled(e, tail, x.k, e.format->ln2[1])
                : with_number(e, LIR_MUL, x.k, e.format->ln2[1]);
    lir_ref y = binary(e, LIR_ADD, x.f, add_product(e, tail, s, slope));
    return add_scaled(e, y, x.k, e.format->ln2[0]);
}

static const ebb_coefficients *log_terms(emitter e) {
    return e.format->real == EBB_F32 ? &log_polynomial.f32 : &log_polynomial.f64;
}

/* y where x is positive, and otherwise the logarithm of x. */
static lir_ref log_domain(emitter e, lir_ref x, lir_ref y) {
    lir_ref zero = with_number(e, LIR_EQ, x, 0);
    lir_ref outside = keep_if(e, zero, number(e, -INFINITY), NAN);
    return ebb_lir_select(e.b, exceeds(e, x, 0), y, outside);
}

/* y where x is finite, and otherwise x, which is not negative. */
static lir_ref pass_infinity(emitter e, lir_ref x, lir_ref y) {
    return ebb_lir_select(e.b, with_number(e, LIR_LT, x, INFINITY), y, x);
}

static lir_ref emit_log(emitter e, lir_ref x) {
    bool normal = ebb_lir_lower_bound(e.b, x) > 2 * e.format->smallest_normal;
    lir_ref y = pass_infinity(e, x, log_factored(e, log_terms(e), factor(e, x, !normal), 0));
    return normal ? y : log_domain(e, x, y);
}

static lir_ref emit_log1p(emitter e, lir_ref x) {
    lir_ref u = with_number(e, LIR_ADD, x, 1);
    lir_ref lost = binary(e, LIR_SUB, x, with_number(e, LIR_SUB, u, 1));
    /* The derivative needs the same reciprocal. */
    lir_ref tail = binary(e, LIR_MUL, lost, binary(e, LIR_DIV, number(e, 1), u));
    lir_ref y = log_factored(e, log_terms(e), factor(e, u, false), tail);
    lir_ref zero_or_infinite = binary(e, LIR_EQ, x, with_number(e, LIR_MUL, x, 0.5));
    y = ebb_lir_select(e.b, zero_or_infinite, x, y);
    return ebb_lir_lower_bound(e.b, x) >= 0 ? y : log_domain(e, u, y);
}

/* y times the logarithm of a, given that for a positive and finite. */
static lir_ref pow_exponent(emitter e, lir_ref a, lir_ref y, lir_ref log_a) {
    lir_ref nonzero = with_number(e, LIR_NE, a, 0);
    return binary(e, LIR_MUL, y, keep_if(e, nonzero, pass_infinity(e, a, log_a), -INFINITY));
}

/* In f64, with polynomials no longer than f32 needs. */
static lir_ref pow_magnitude_f32(lir_builder *b, lir_ref a, lir_ref y) {
    emitter e = {b, &double_format};
    a = ebb_lir_convert(b, EBB_F64, a);
    y = ebb_lir_convert(b, EBB_F64, y);
    lir_ref log_a = log_factored(e, &pow_log_polynomial.f32, factor(e, a, false), 0);
    lir_ref x = pow_exponent(e, a, y, log_a);
    x = clamp(e, x, single_format.exp_range[0], single_format.exp_range[1]);
    multiple m = nearest_multiple(e, x, LOG2_E, double_format.bias);
    lir_ref r = add_scaled(e, x, m.n, -double_format.ln2[0]);
    lir_ref reduced = exp_reduced(e, &exp_polynomial.f32, r);
    return ebb_lir_convert(b, EBB_F32, binary(e, LIR_MUL, reduced, power_of_two(e, m.bits)));
}

/* An unevaluated sum, for more than a format's precision. */
typedef struct {
    lir_ref head, tail;
} wide;

/* x * factor + y, where the product is exact and is either 0 or larger than y. */
static wide wide_add_scaled(emitter e, wide y, lir_ref x, double factor) {
    lir_ref head = add_scaled(e, y.head, x, factor);
    lir_ref gap = product_error(e, head, x, number(e, factor));
    return (wide){head, binary(e, LIR_ADD, binary(e, LIR_ADD, gap, y.head), y.tail)};
}

static wide wide_times(emitter e, wide x, lir_ref y) {
    lir_ref head = binary(e, LIR_MUL, x.head, y);
    return (wide){head, add_product(e, product_error(e, head, x.head, y), x.tail, y)};
}

/* The logarithm to 64 bits: k log(2) + 2 s + s^3 (2/3 + s^2 P(s^2)). */
static wide wide_log(emitter e, factored x) {
    const double short_ln2[2] = {0x1.62e42fefa38p-1, 0x1.ef35793c7673p-45};
    const double two_thirds[2] = {0x1.5555555555555p-1, 0x1.5555555555555p-55};
    lir_ref divisor = with_number(e, LIR_ADD, x.f, 2);
    lir_ref inverse = binary(e, LIR_DIV, number(e, 1), divisor);
    lir_ref s = binary(e, LIR_MUL, x.f, inverse);
    lir_ref s_tail = binary(e, LIR_MUL, sub_product(e, add_scaled(e, x.f, s, -2), s, x.f), inverse);

    lir_ref z = binary(e, LIR_MUL, s, s);
    wide cube = wide_times(e, (wide){z, product_error(e, z, s, s)}, s);
    lir_ref p = horner(e, &pow_log_polynomial.f64, z);
    lir_ref q = add_product(e, number(e, two_thirds[0]), z, p);
    lir_ref q_tail = add_product(e, binary(e, LIR_SUB, number(e, two_thirds[0]), q), z, p);
    wide sum = wide_times(e, cube, q);
    sum.tail = add_product(e, sum.tail, cube.head, with_number(e, LIR_ADD, q_tail, two_thirds[1]));

    lir_ref two = number(e, 2);
    lir_ref slope = add_product(e, two, z, add_product(e, two, z, two)); /* 2 / (1 - s^2) */
    sum.tail = add_scaled(e, add_product(e, sum.tail, s_tail, slope), x.k, short_ln2[1]);
    return wide_add_scaled(e, wide_add_scaled(e, sum, s, 2), x.k, short_ln2[0]);
}

static lir_ref pow_magnitude_f64(emitter e, lir_ref a, lir_ref y) {
    wide log_a = wide_log(e, factor(e, a, true));
    lir_ref head = pow_exponent(e, a, y, log_a.head);
    lir_ref tail = add_product(e, product_error(e, head, y, log_a.head), y, log_a.tail);
    /* Where the head is out of range the tail is noise, or NaN, which this order drops. */
    tail = with_number(e, LIR_MIN, with_number(e, LIR_MAX, tail, -0x1p-10), 0x1p-10);
    return emit_exp(e, head, tail);
}

static lir_ref emit_pow(emitter e, lir_ref x, lir_ref y) {
    lir_ref a = ebb_lir_unary(e.b, LIR_ABS, x);
    lir_ref result =
        e.format->real == EBB_F32 ? pow_magnitude_f32(e.b, a, y) : pow_magnitude_f64(e, a, y);
    lir_ref has_exponent = with_number(e, LIR_NE, y, 0);
    lir_ref varies = binary(e, LIR_AND, has_exponent, with_number(e, LIR_NE, a, 1));
    result = keep_if(e, varies, result, 1);

    lir_ref pairs = ebb_lir_round(e.b, LIR_DOWN, with_number(e, LIR_MUL, y, 0.5));
    lir_ref whole = binary(e, LIR_EQ, ebb_lir_round(e.b, LIR_DOWN, y), y);
    lir_ref odd = binary(e, LIR_AND, whole, with_number(e, LIR_EQ, add_scaled(e, y, pairs, -2), 1));
    lir_ref sign = binary(e, LIR_AND, x, keep_if(e, odd, number(e, -0.0), 0));
    result = binary(e, LIR_XOR, result, sign);

    lir_ref negative = with_number(e, LIR_LT, x, 0);
    negative = binary(e, LIR_AND, negative, exceeds(e, x, -INFINITY));
    lir_ref undefined = binary(e, LIR_AND, negative, ebb_lir_unary(e.b, LIR_NOT, whole));
    return ebb_lir_select(e.b, undefined, number(e, NAN), result);
}

/* y, with the C library's function of x in the lanes that are `rare`. A loop over the lanes keeps
 * this to one call site. */
static lir_ref patch_lanes(emitter e, ebb_opcode function, lir_ref x, lir_ref rare, lir_ref y) {
    lir_builder *b = e.b;
    int lanes = ebb_lir_lanes(b, x);
    lir_ref result = ebb_lir_var(b, e.format->real, lanes);
    ebb_lir_set(b, result, y);
    ebb_lir_if(b, lanes > 1 ? ebb_lir_unary(b, LIR_ANY, rare) : rare);
    lir_ref counter = ebb_lir_var(b, e.format->integer, 1);
    ebb_lir_set(b, counter, ebb_lir_int(b, e.format->integer, 0));
    ebb_lir_loop(b);
    lir_ref lane = ebb_lir_get(b, counter);
    ebb_lir_break_if(b, with_integer(e, LIR_EQ, lane, lanes));
    lir_ref here = binary(e, LIR_EQ, ebb_lir_lane_ids(b, e.format->integer, lanes), lane);
    lir_ref picked = keep_if(e, here, x, 0);
    for (int left = lanes; left > 1; left /= 2) {
        lir_ref first = ebb_lir_half(b, picked, 0);
        picked = binary(e, LIR_OR, first, ebb_lir_half(b, picked, 1));
    }
    lir_ref exact = ebb_lir_libm(b, function, picked, 0);
    lir_ref wanted = binary(e, LIR_AND, here, rare);
    ebb_lir_set(b, result, ebb_lir_select(b, wanted, exact, ebb_lir_get(b, result)));
    ebb_lir_set(b, counter, with_integer(e, LIR_ADD, lane, 1));
    ebb_lir_end(b);
    ebb_lir_end(b);
    return ebb_lir_get(b, result);
}

/* The sine and cosine of one argument share everything but the last few steps. */
static lir_ref emit_sin_or_cos(emitter e, ebb_opcode function, lir_ref x) {
    const float_format *f = e.format;
    lir_ref a = ebb_lir_unary(e.b, LIR_ABS, x);
    multiple m = nearest_multiple(e, a, 0.6366197723675814, 0);
    lir_ref r = a;
    for (int i = 0; i < 3; i++)
        r = add_scaled(e, r, m.n, -f->half_pi[i]);
    lir_ref z = binary(e, LIR_MUL, r, r);
    lir_ref cube = binary(e, LIR_MUL, r, z);
    lir_ref sine = add_product(e, r, cube, evaluate(e, &sin_polynomial, z));
    lir_ref cosine = evaluate(e, &cos_polynomial, z);
    cosine = add_product(e, number(e, 1), z, cosine);

    bool is_sin = function == EBB_OP_SIN;
    lir_ref even = with_integer(e, LIR_EQ, with_integer(e, LIR_AND, m.bits, 1), 0);
    lir_ref y = ebb_lir_select(e.b, even, is_sin ? sine : cosine, is_sin ? cosine : sine);
    lir_ref quadrant = is_sin ? m.bits : with_integer(e, LIR_ADD, m.bits, 1);
    lir_ref sign = from_bits(e, with_integer(e, LIR_SHL, quadrant, f->width - 2));
    y = flip_sign(e, y, is_sin ? binary(e, LIR_XOR, sign, x) : sign);
    return patch_lanes(e, function, x, exceeds(e, a, f->reducible), y);
}

lir_ref ebb_vector_math(lir_builder *b, ebb_opcode function, lir_ref x, lir_ref y) {
    if (ebb_lir_status(b))
        return 0;
    emitter e = {b, ebb_lir_type(b, x) == EBB_F32 ? &single_format : &double_format};
    switch (function) {
    case EBB_OP_EXP: return ebb_lir_never_negative(b, emit_exp(e, x, 0));
    case EBB_OP_EXPM1: return emit_expm1(e, x);
    case EBB_OP_LOG: return emit_log(e, x);
    case EBB_OP_LOG1P: return emit_log1p(e, x);
    case EBB_OP_TANH: return emit_tanh(e, x);
    case EBB_OP_POW: return emit_pow(e, x, y);
    case EBB_OP_SIN:
    case EBB_OP_COS: return emit_sin_or_cos(e, function, x);
    default: return ebb_lir_libm(b, function, x, y);
    }
}
