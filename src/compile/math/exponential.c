/* Exponentials, logarithms, powers and the error function. */
#include "compile/math/emitter.h"
#include "compile/math/polynomials.h"

/* exp(r) = 1 + r + r^2 P(r), for |r| <= log(2) / 2. */
static lir_ref exp_reduced(emitter e, const ebb_coefficients *p, lir_ref r) {
    lir_ref one = number(e, 1);
    return add_product(e, one, add_product(e, one, horner(e, p, r), r), r);
}

/* 2^power exp(x + tail), where the tail is tiny or none, and x is within exp_range. */
static lir_ref bounded_exp(emitter e, lir_ref x, lir_ref tail, int power) {
    const float_format *f = e.format;
    multiple m = nearest_multiple(e, x, M_LOG2E, 2 * f->bias + power);
    lir_ref r = add_scaled(e, x, m.n, -f->ln2[0]);
    if (tail)
        r = binary(e, LIR_ADD, r, add_scaled(e, tail, m.n, -f->ln2[1]));
    else
        r = add_scaled(e, r, m.n, -f->ln2[1]);
    lir_ref y = exp_reduced(e, f->real == EBB_F32 ? &exp_polynomial.f32 : &exp_polynomial.f64, r);
    if (lir_splits_floats())
        return binary(e, LIR_SCALE, y, with_number(e, LIR_SUB, m.n, -power));
    /* 2^n goes in as two factors, so that the last product alone overflows or turns subnormal. */
    lir_ref half = with_integer(e, LIR_SHR, m.bits, 1);
    lir_ref rest = binary(e, LIR_SUB, m.bits, half);
    y = binary(e, LIR_MUL, y, power_of_two(e, half));
    return binary(e, LIR_MUL, y, power_of_two(e, rest));
}

static lir_ref emit_exp(emitter e, lir_ref x, lir_ref tail, int power) {
    const double *range = e.format->exp_range;
    return bounded_exp(e, clamp(e, x, range[0], range[1] - power), tail, power);
}

lir_ref ebb_emit_scaled_exp(emitter e, lir_ref x, int power) {
    return ebb_lir_never_negative(e.b, emit_exp(e, x, 0, power));
}

/* Half of the result is s r + (s - 1/2) + s r^2 P(r), where s = 2^(n - 1) cannot overflow. */
lir_ref ebb_emit_expm1(emitter e, lir_ref x) {
    const float_format *f = e.format;
    lir_ref bounded = clamp(e, x, -f->saturation, f->exp_range[1]);
    multiple m = nearest_multiple(e, bounded, M_LOG2E, f->bias - 1);
    lir_ref head = add_scaled(e, bounded, m.n, -f->ln2[0]);
    lir_ref tail = with_number(e, LIR_MUL, m.n, -f->ln2[1]);
    lir_ref r = binary(e, LIR_ADD, head, tail);
    lir_ref square = binary(e, LIR_MUL, r, r);
    tail = add_product(e, tail, square, evaluate(e, &expm1_polynomial, r));
    lir_ref s = power_of_two(e, m.bits);
    lir_ref half = add_product(e, with_number(e, LIR_SUB, s, 0.5), s, head);
    half = add_product(e, half, s, tail);
    lir_ref y = binary(e, LIR_ADD, half, half);
    lir_ref tiny = with_number(e, LIR_LT, magnitude(e, x), 0x1p-60);
    return ebb_lir_select(e.b, tiny, x, y);
}

/* A positive number as 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). */
typedef struct {
    lir_ref k, f;
} factored;

/* This way k is infinite for 0 and infinity, and f is NaN for a negative number. */
static factored split(emitter e, lir_ref x) {
    lir_ref k = ebb_lir_unary(e.b, LIR_EXPONENT, x), m = ebb_lir_unary(e.b, LIR_FRACTION, x);
    lir_ref large = exceeds(e, m, M_SQRT2);
    k = ebb_lir_select(e.b, large, with_number(e, LIR_ADD, k, 1), k);
    return (factored){k, add_product(e, number(e, -1), m, keep_if(e, large, number(e, 0.5), 1))};
}

static factored factor(emitter e, lir_ref x, bool may_be_subnormal) {
    if (may_be_subnormal && lir_splits_floats())
        return split(e, x);
    const float_format *f = e.format;
    int64_t unit = (int64_t)1 << f->fraction_bits;
    int64_t lowest = (f->bias - 1) * unit + (int64_t)((2 * M_SQRT1_2 - 1) * (double)unit);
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
    /* Both words of log(2) are positive, so that an infinite k gives no NaN. */
    static const double single_ln2[2] = {0x1.62e42ep-1, 0x1.efa39ep-25};
    const double *ln2 = e.format->real == EBB_F32 ? single_ln2 : e.format->ln2;
    tail = tail ? add_scaled(e, tail, x.k, ln2[1]) : with_number(e, LIR_MUL, x.k, ln2[1]);
    lir_ref y = binary(e, LIR_ADD, x.f, add_product(e, tail, s, slope));
    return add_scaled(e, y, x.k, ln2[0]);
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

lir_ref ebb_emit_log(emitter e, lir_ref x) {
    if (lir_splits_floats())
        return log_factored(e, log_terms(e), split(e, x), 0);
    bool normal = ebb_lir_lower_bound(e.b, x) > 2 * e.format->smallest_normal;
    lir_ref y = pass_infinity(e, x, log_factored(e, log_terms(e), factor(e, x, !normal), 0));
    return normal ? y : log_domain(e, x, y);
}

lir_ref ebb_emit_log1p(emitter e, lir_ref x) {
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
    emitter e = {b, &ebb_double_format};
    a = ebb_lir_convert(b, EBB_F64, a);
    y = ebb_lir_convert(b, EBB_F64, y);
    lir_ref log_a = log_factored(e, &pow_log_polynomial.f32, factor(e, a, false), 0);
    lir_ref x = pow_exponent(e, a, y, log_a);
    x = clamp(e, x, ebb_single_format.exp_range[0], ebb_single_format.exp_range[1]);
    multiple m = nearest_multiple(e, x, M_LOG2E, ebb_double_format.bias);
    lir_ref r = add_scaled(e, x, m.n, -ebb_double_format.ln2[0]);
    lir_ref reduced = exp_reduced(e, &exp_polynomial.f32, r);
    return ebb_lir_convert(b, EBB_F32, binary(e, LIR_MUL, reduced, power_of_two(e, m.bits)));
}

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
    return emit_exp(e, head, tail, 0);
}

lir_ref ebb_emit_pow(emitter e, lir_ref x, lir_ref y) {
    lir_ref a = magnitude(e, x);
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

/* Below 1 it is a + a P(a^2). From there it is 1 - exp(Q(a - 1)), until that rounds to 1. */
lir_ref ebb_emit_erf(emitter e, lir_ref x) {
    lir_ref a = binary(e, LIR_MIN, number(e, e.format->real == EBB_F32 ? 4 : 6), magnitude(e, x));
    lir_ref near = add_product(e, a, a, evaluate(e, &erf_polynomial, binary(e, LIR_MUL, a, a)));
    lir_ref exponent = evaluate(e, &log_erfc_polynomial, with_number(e, LIR_SUB, a, 1));
    lir_ref far = binary(e, LIR_SUB, number(e, 1), bounded_exp(e, exponent, 0, 0));
    return flip_sign(e, ebb_lir_select(e.b, with_number(e, LIR_LT, a, 1), near, far), x);
}

/* exp(-a^2) (1 + v P(v - 1/2)) / (1 + 1.75 a), where v = a / (a + 4), until that rounds to 0. */
lir_ref ebb_emit_erfc(emitter e, lir_ref x) {
    lir_ref one = number(e, 1), most = number(e, sqrt(-e.format->exp_range[0]));
    lir_ref a = binary(e, LIR_MIN, most, magnitude(e, x)), minus_a = ebb_lir_unary(e.b, LIR_NEG, a);
    lir_ref v = binary(e, LIR_DIV, a, with_number(e, LIR_ADD, a, 4));
    lir_ref p = evaluate(e, &erfc_polynomial, with_number(e, LIR_SUB, v, 0.5));
    lir_ref exponent = binary(e, LIR_MUL, minus_a, a);
    lir_ref bell = bounded_exp(e, exponent, product_error(e, exponent, minus_a, a), 0);
    lir_ref above = add_product(e, bell, bell, binary(e, LIR_MUL, v, p));
    lir_ref y = binary(e, LIR_DIV, above, add_scaled(e, one, a, 1.75));
    return ebb_lir_select(e.b, with_number(e, LIR_LT, x, 0), binary(e, LIR_SUB, number(e, 2), y),
                          y);
}
