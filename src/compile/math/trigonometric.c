/* Trigonometric functions and their inverses. */
#include <stddef.h>

#include "compile/math/emitter.h"
#include "compile/math/polynomials.h"
#include "compile/support.h"

static double from_library(int64_t function, double x) {
    return function == EBB_OP_SIN ? sin(x) : function == EBB_OP_COS ? cos(x) : tan(x);
}

static int64_t redo_doubles(int64_t worker, int64_t function, int64_t lanes) {
    double *x = ((ebb_worker *)worker)->lanes.f64;
    for (int64_t lane = 0; lane < lanes; lane++)
        x[lane] = from_library(function, x[lane]);
    return 0;
}

static int64_t redo_floats(int64_t worker, int64_t function, int64_t lanes) {
    float *x = ((ebb_worker *)worker)->lanes.f32;
    for (int64_t lane = 0; lane < lanes; lane++)
        x[lane] = (float)from_library(function, x[lane]);
    return 0;
}

/* y, with the C library's function of x in the lanes that are `rare`. They go through memory to
 * one call, since this code is compiled for every use and hardly ever runs. */
static lir_ref patch_lanes(emitter e, ebb_opcode function, lir_ref x, lir_ref rare, lir_ref y) {
    lir_builder *b = e.b;
    ebb_dtype type = e.format->real;
    int lanes = ebb_lir_lanes(b, x);
    lir_address room = {.base = ebb_lir_param(b, EBB_PARAM_WORKER),
                        .offset = offsetof(ebb_worker, lanes)};
    lir_ref result = ebb_lir_var(b, type, lanes);
    ebb_lir_set(b, result, y);
    ebb_lir_if(b, ebb_lir_unary(b, LIR_ANY, rare));
    ebb_lir_store(b, room, x);
    lir_ref which = ebb_lir_int(b, EBB_I64, function), count = ebb_lir_int(b, EBB_I64, lanes);
    ebb_lir_call(b, type == EBB_F32 ? redo_floats : redo_doubles, room.base, which, count);
    lir_ref exact = ebb_lir_load(b, type, lanes, room, 0);
    ebb_lir_set(b, result, ebb_lir_select(b, rare, exact, ebb_lir_get(b, result)));
    ebb_lir_end(b);
    return ebb_lir_get(b, result);
}

static lir_ref is_even(emitter e, multiple m) {
    return with_integer(e, LIR_EQ, with_integer(e, LIR_AND, m.bits, 1), 0);
}

/* The sine and cosine of one argument share everything but the last few steps. */
lir_ref ebb_emit_sin_or_cos(emitter e, ebb_opcode function, lir_ref x) {
    const float_format *f = e.format;
    lir_ref a = magnitude(e, x);
    multiple m = nearest_multiple(e, a, M_2_PI, 0);
    lir_ref r = a;
    for (int i = 0; i < 3; i++)
        r = add_scaled(e, r, m.n, -f->half_pi[i]);
    lir_ref z = binary(e, LIR_MUL, r, r);
    lir_ref sine = odd_series(e, &sin_polynomial, r);
    lir_ref cosine = evaluate(e, &cos_polynomial, z);
    cosine = add_product(e, number(e, 1), z, cosine);

    bool is_sin = function == EBB_OP_SIN;
    lir_ref even = is_even(e, m);
    lir_ref y = ebb_lir_select(e.b, even, is_sin ? sine : cosine, is_sin ? cosine : sine);
    lir_ref quadrant = is_sin ? m.bits : with_integer(e, LIR_ADD, m.bits, 1);
    lir_ref sign = from_bits(e, with_integer(e, LIR_SHL, quadrant, f->width - 2));
    y = flip_sign(e, y, is_sin ? binary(e, LIR_XOR, sign, x) : sign);
    return patch_lanes(e, function, x, exceeds(e, a, f->reducible), y);
}

/* x + y, where x has no bits below the last of y. */
static wide exact_sum(emitter e, lir_ref x, lir_ref y) {
    lir_ref head = binary(e, LIR_ADD, x, y);
    return (wide){head, binary(e, LIR_ADD, binary(e, LIR_SUB, x, head), y)};
}

/* a - n pi / 2. The tangent would double its rounding error, so that is kept too. */
static wide wide_reduction(emitter e, lir_ref a, lir_ref n) {
    const double *half_pi = e.format->half_pi;
    lir_ref second = number(e, -half_pi[1]), product = binary(e, LIR_MUL, n, second);
    wide r = exact_sum(e, add_scaled(e, a, n, -half_pi[0]), product);
    lir_ref rest = add_scaled(e, product_error(e, product, n, second), n, -half_pi[2]);
    return exact_sum(e, r.head, binary(e, LIR_ADD, r.tail, rest));
}

/* With r cot(r) = 1 + w, it is r / (1 + w) or -(1 + w) / r. One step on the residual removes the
 * rounding of the sum. */
lir_ref ebb_emit_tan(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x), one = number(e, 1);
    multiple m = nearest_multiple(e, a, M_2_PI, 0);
    wide angle = wide_reduction(e, a, m.n);
    lir_ref r = angle.head, z = binary(e, LIR_MUL, r, r), even = is_even(e, m);
    lir_ref w = binary(e, LIR_MUL, z, evaluate(e, &cot_polynomial, z));
    lir_ref sum = binary(e, LIR_ADD, w, one), minus_r = ebb_lir_unary(e.b, LIR_NEG, r);
    lir_ref above = ebb_lir_select(e.b, even, r, sum);
    lir_ref below = ebb_lir_select(e.b, even, sum, minus_r);
    lir_ref inverse = binary(e, LIR_DIV, one, below), y = binary(e, LIR_MUL, above, inverse);
    lir_ref lost = binary(e, LIR_ADD, binary(e, LIR_SUB, one, sum), w);
    lir_ref weight = keep_if(e, even, ebb_lir_unary(e.b, LIR_NEG, y), 1);
    lir_ref residual = add_product(e, sub_product(e, above, y, below), lost, weight);
    lir_ref drift = binary(e, LIR_MUL, angle.tail, add_product(e, one, y, y));
    y = binary(e, LIR_ADD, y, add_product(e, drift, residual, inverse));
    return patch_lanes(e, EBB_OP_TAN, x, exceeds(e, a, e.format->reducible), flip_sign(e, y, x));
}

/* k pi / 2 + factor asin(s), where s is a below a half, and sqrt((1 - a) / 2) from there. */
static lir_ref arc_of(emitter e, lir_ref a, lir_ref small, lir_ref k, lir_ref factor) {
    lir_ref rest = add_scaled(e, number(e, 0.5), a, -0.5);
    lir_ref z = ebb_lir_select(e.b, small, binary(e, LIR_MUL, a, a), rest);
    lir_ref s = ebb_lir_select(e.b, small, a, ebb_lir_unary(e.b, LIR_SQRT, rest));
    s = binary(e, LIR_MUL, s, factor);
    lir_ref head = add_scaled(e, s, k, e.format->half_pi[0]);
    lir_ref tail = with_number(e, LIR_MUL, k, e.format->half_pi[1]);
    lir_ref cube = binary(e, LIR_MUL, s, z);
    return binary(e, LIR_ADD, head, add_product(e, tail, cube, evaluate(e, &asin_polynomial, z)));
}

lir_ref ebb_emit_asin(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x), small = with_number(e, LIR_LT, a, 0.5);
    lir_ref k = keep_if(e, small, number(e, 0), 1), factor = keep_if(e, small, number(e, 1), -2);
    return flip_sign(e, arc_of(e, a, small, k, factor), x);
}

lir_ref ebb_emit_acos(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x), small = with_number(e, LIR_LT, a, 0.5);
    lir_ref far_k = keep_if(e, exceeds(e, x, 0), number(e, 0), 2);
    lir_ref k = ebb_lir_select(e.b, small, number(e, 1), far_k);
    return arc_of(e, a, small, k, flip_sign(e, keep_if(e, small, number(e, -1), 2), x));
}

/* k pi / 2 + atan(t), for t between -1 and 1. */
static lir_ref turned_atan(emitter e, lir_ref k, lir_ref t) {
    lir_ref y = add_scaled(e, odd_series(e, &atan_polynomial, t), k, e.format->half_pi[1]);
    return add_scaled(e, y, k, e.format->half_pi[0]);
}

lir_ref ebb_emit_atan(emitter e, lir_ref x) {
    lir_ref a = magnitude(e, x), steep = exceeds(e, a, 1);
    lir_ref t = ebb_lir_select(e.b, steep, binary(e, LIR_DIV, number(e, -1), a), a);
    return flip_sign(e, turned_atan(e, keep_if(e, steep, number(e, 1), 0), t), x);
}

lir_ref ebb_emit_atan2(emitter e, lir_ref y, lir_ref x) {
    lir_ref rise = magnitude(e, y), run = magnitude(e, x), steep = binary(e, LIR_LT, run, rise);
    lir_ref above = ebb_lir_select(e.b, steep, ebb_lir_unary(e.b, LIR_NEG, run), rise);
    lir_ref t = binary(e, LIR_DIV, above, ebb_lir_select(e.b, steep, rise, run));
    lir_ref if_equal = keep_if(e, exceeds(e, run, 0), number(e, 1), 0); /* Not 0/0 or inf/inf. */
    t = ebb_lir_select(e.b, binary(e, LIR_EQ, rise, run), if_equal, t);
    lir_ref leftwards = with_integer(e, LIR_LT, bits_of(e, x), 0);
    lir_ref level_k = keep_if(e, leftwards, number(e, 2), 0);
    lir_ref k = ebb_lir_select(e.b, steep, number(e, 1), level_k);
    return flip_sign(e, turned_atan(e, k, flip_sign(e, t, x)), y);
}
