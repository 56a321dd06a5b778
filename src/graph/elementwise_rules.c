/* The elementwise primitives and their derivatives, which follow JAX at ties and kinks. */
#include "graph/elementwise.h"

static const double two_over_root_pi = 1.12837916709551257390;

static ebb_val reciprocal(ebb_graph *g, ebb_val x) {
    return ebb_div(g, ebb_number_like(g, x, 1), x);
}

static ebb_val is_within(ebb_graph *g, ebb_val x, double bound) {
    return ebb_lt(g, ebb_abs(g, x), ebb_number_like(g, x, bound));
}

/* 1 - x^2. The plain form cancels near 1, and the derivative of the factored form near 0. */
static ebb_val one_minus_square(ebb_graph *g, ebb_val x) {
    ebb_val one = ebb_number_like(g, x, 1);
    ebb_val plain = ebb_sub(g, one, ebb_square(g, x)), below = ebb_sub(g, one, x);
    ebb_val factored = ebb_mul(g, below, ebb_shift(g, x, 1));
    return ebb_where(g, is_within(g, x, 0.5), plain, factored);
}

static ebb_val sech_squared(ebb_graph *g, ebb_val x) {
    return ebb_emit_one(g, ebb_prim_for(EBB_OP_SECH_SQUARED), ebb_type_of(g, x), &x, 1, NULL, 0);
}

/* 1 / sqrt(square), where square is x^2 + 1 or x^2 - 1 and may have overflowed. */
static ebb_val inverse_root(ebb_graph *g, ebb_val x, ebb_val square) {
    ebb_val root = ebb_sqrt(g, square), size = ebb_abs(g, x);
    return reciprocal(g, ebb_where(g, is_within(g, x, 1e9), root, size));
}

static ebb_val gaussian(ebb_graph *g, ebb_val x, double height) {
    return ebb_scale(g, ebb_exp(g, ebb_neg(g, ebb_square(g, x))), height);
}

/* dy/dx of y = op(x). */
static ebb_val slope(ebb_graph *g, ebb_opcode op, ebb_val x, ebb_val y) {
    switch (op) {
    case EBB_OP_SQRT: return ebb_div(g, ebb_number_like(g, y, 0.5), y);
    case EBB_OP_EXP: return y;
    case EBB_OP_EXPM1: return ebb_exp(g, x);
    case EBB_OP_LOG: return reciprocal(g, x);
    case EBB_OP_LOG1P: return reciprocal(g, ebb_shift(g, x, 1));
    case EBB_OP_SIN: return ebb_cos(g, x);
    case EBB_OP_COS: return ebb_neg(g, ebb_sin(g, x));
    case EBB_OP_TAN: return ebb_shift(g, ebb_square(g, y), 1);
    case EBB_OP_ASIN: return reciprocal(g, ebb_sqrt(g, one_minus_square(g, x)));
    case EBB_OP_ACOS: return ebb_neg(g, slope(g, EBB_OP_ASIN, x, y));
    case EBB_OP_ATAN: return reciprocal(g, ebb_shift(g, ebb_square(g, x), 1));
    case EBB_OP_SINH: return ebb_cosh(g, x);
    case EBB_OP_COSH: return ebb_sinh(g, x);
    case EBB_OP_TANH: return sech_squared(g, x);
    case EBB_OP_SECH_SQUARED: return ebb_mul(g, ebb_scale(g, ebb_tanh(g, x), -2), y);
    case EBB_OP_ASINH: return inverse_root(g, x, ebb_shift(g, ebb_square(g, x), 1));
    case EBB_OP_ACOSH: return inverse_root(g, x, ebb_abs(g, one_minus_square(g, x)));
    case EBB_OP_ATANH: return reciprocal(g, one_minus_square(g, x));
    case EBB_OP_ERF: return gaussian(g, x, two_over_root_pi);
    default: return gaussian(g, x, -two_over_root_pi);
    }
}

/* The forms above that take a size hold only on the real line. These keep the side of a cut. */
static ebb_val complex_slope(ebb_graph *g, ebb_opcode op, ebb_val x, ebb_val y) {
    switch (op) {
    case EBB_OP_TANH: {
        ebb_val is_left = ebb_lt(g, x, ebb_number_like(g, x, 0));
        ebb_val decay = ebb_exp(g, ebb_scale(g, ebb_where(g, is_left, ebb_neg(g, x), x), -2));
        return ebb_div(g, ebb_scale(g, decay, 4), ebb_square(g, ebb_shift(g, decay, 1)));
    }
    case EBB_OP_ASIN: return reciprocal(g, ebb_cos(g, y));
    case EBB_OP_ACOS: return ebb_neg(g, reciprocal(g, ebb_sin(g, y)));
    case EBB_OP_ASINH: return reciprocal(g, ebb_cosh(g, y));
    case EBB_OP_ACOSH: return reciprocal(g, ebb_sinh(g, y));
    default: return slope(g, op, x, y);
    }
}

static void function_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    bool is_complex = ebb_is_complex(e->types[0].dtype);
    *dout = ebb_tan_mul(g, d[0],
                        (is_complex ? complex_slope : slope)(g, e->prim->op, e->in[0], e->out[0]));
}

static bool is_linear(const ebb_eqn *e, size_t operand) {
    return ebb_is_none(e->in[operand]);
}

static void convert_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    if (ebb_is_inexact(e->types[0].dtype) && ebb_is_inexact(ebb_dtype_of(g, e->in[0])))
        *dout = ebb_convert_like(g, d[0], e->types[0]);
}

static void convert_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    cin[0] = ebb_convert_like(g, ct[0], e->in_types[0]);
}

static void identity_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    (void)g;
    for (size_t i = 0; i < e->nin; i++)
        if (is_linear(e, i))
            cin[i] = ct[0];
}

/* Negation is its own derivative and its own transpose. */
static void neg_rule(ebb_graph *g, const ebb_eqn *e, const ebb_val *given, ebb_val *out) {
    (void)e;
    *out = ebb_tan_neg(g, *given);
}

static void abs_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val x = e->in[0];
    ebb_val rising = ebb_ge(g, x, ebb_number_like(g, x, 0));
    ebb_val sign = ebb_where(g, rising, ebb_number_like(g, x, 1), ebb_number_like(g, x, -1));
    *dout = ebb_tan_mul(g, d[0], sign);
}

static void add_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    (void)e;
    *dout = ebb_tan_add(g, d[0], d[1]);
}

static void sub_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    (void)e;
    if (ebb_is_none(d[0]) || ebb_is_none(d[1]))
        *dout = ebb_tan_add(g, d[0], ebb_tan_neg(g, d[1]));
    else
        *dout = ebb_sub(g, d[0], d[1]);
}

static void sub_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    identity_transpose(g, e, ct, cin);
    cin[1] = ebb_tan_neg(g, cin[1]);
}

static void mul_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    if (ebb_same_val(e->in[0], e->in[1]) && ebb_same_val(d[0], d[1])) {
        /* The 2 comes last, so that in reverse mode it folds into a constant cotangent. */
        ebb_val half = ebb_tan_mul(g, d[0], e->in[0]);
        *dout = ebb_tan_mul(g, half, ebb_conform(g, ebb_int(g, 2), e->types[0]));
        return;
    }
    ebb_val from_x = ebb_tan_mul(g, d[0], e->in[1]);
    ebb_val from_y = ebb_tan_mul(g, d[1], e->in[0]);
    *dout = ebb_tan_add(g, from_x, from_y);
}

static void mul_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    size_t linear = is_linear(e, 1);
    if (is_linear(e, 1 - linear))
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "a product of two tangents is not linear");
    else
        cin[linear] = ebb_tan_mul(g, ct[0], e->in[1 - linear]);
}

/* An x that is not finite is discarded where its weight is 0, and so is its tangent. */
static void weigh_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val weight = e->in[0], x = e->in[1];
    *dout = ebb_tan_mul(g, d[0], x);
    if (ebb_is_none(d[1]))
        return;
    ebb_val counts = ebb_ne(g, weight, ebb_number_like(g, weight, 0));
    counts = ebb_or(g, counts, ebb_isfinite(g, x));
    *dout = ebb_tan_add(g, *dout, ebb_tan_mul(g, ebb_tan_where(g, counts, d[1]), weight));
}

/* d(x/y) = (dx - dy x/y) / y */
static void div_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val through_y = ebb_tan_neg(g, ebb_tan_mul(g, d[1], e->out[0]));
    ebb_val numerator = ebb_tan_add(g, d[0], through_y);
    *dout = ebb_tan_mul(g, numerator, reciprocal(g, e->in[1]));
}

static void div_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    if (is_linear(e, 1))
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "a division by a tangent is not linear");
    else
        cin[0] = ebb_tan_mul(g, ct[0], reciprocal(g, e->in[1]));
}

ebb_val ebb_extremum_tangent(ebb_graph *g, ebb_val result, const ebb_val *in, const ebb_val *d) {
    ebb_val zero = ebb_number_like(g, result, 0);
    ebb_val half = ebb_number_like(g, result, 0.5);
    ebb_val one = ebb_number_like(g, result, 1);
    ebb_val share = ebb_where(g, ebb_eq(g, in[0], in[1]), half, one);
    ebb_val sum = EBB_NONE;
    for (int i = 0; i < 2; i++) {
        if (ebb_is_none(d[i]))
            continue;
        /* Selecting, unlike a weight of 0, also stops a NaN tangent of the operand that lost. */
        ebb_val chosen = ebb_where(g, ebb_eq(g, in[i], result), d[i], zero);
        sum = ebb_tan_add(g, sum, chosen);
    }
    return ebb_tan_mul(g, sum, share);
}

static void extremum_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    *dout = ebb_extremum_tangent(g, e->out[0], e->in, d);
}

static void select_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    if (ebb_is_none(d[1]) && ebb_is_none(d[2]))
        return;
    ebb_val if_true = ebb_tan_or_zeros(g, d[1], e->types[0]);
    ebb_val if_false = ebb_tan_or_zeros(g, d[2], e->types[0]);
    *dout = ebb_where(g, e->in[0], if_true, if_false);
}

static void select_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_val zero = ebb_number_like(g, ct[0], 0);
    if (is_linear(e, 1))
        cin[1] = ebb_where(g, e->in[0], ct[0], zero);
    if (is_linear(e, 2))
        cin[2] = ebb_where(g, e->in[0], zero, ct[0]);
}

/* d(x^y) = y x^(y-1) dx + log(x) x^y dy. The first term is 0 at y = 0, and the second at x = 0. */
static void pow_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val x = e->in[0], y = e->in[1];
    ebb_val zero = ebb_number_like(g, x, 0);
    if (!ebb_is_none(d[0])) {
        ebb_val lower = ebb_pow(g, x, ebb_shift(g, y, -1));
        *dout = ebb_tan_mul(g, d[0], ebb_weigh(g, y, lower));
    }
    if (!ebb_is_none(d[1])) {
        ebb_val at_zero = ebb_eq(g, x, zero);
        ebb_val log_x = ebb_log(g, ebb_where(g, at_zero, ebb_number_like(g, x, 1), x));
        *dout = ebb_tan_add(g, *dout, ebb_tan_mul(g, d[1], ebb_mul(g, log_x, e->out[0])));
    }
}

static void atan2_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    /* In units of the longer side, the squares neither overflow nor vanish. */
    ebb_val height = ebb_abs(g, e->in[0]);
    ebb_val unit = ebb_stop_gradient(g, ebb_maximum(g, height, ebb_abs(g, e->in[1])));
    ebb_val y = ebb_div(g, e->in[0], unit), x = ebb_div(g, e->in[1], unit);
    ebb_val y_squared = ebb_square(g, y);
    ebb_val divisor = ebb_mul(g, ebb_add(g, y_squared, ebb_square(g, x)), unit);
    ebb_val from_y = ebb_tan_mul(g, d[0], ebb_div(g, x, divisor));
    ebb_val from_x = ebb_tan_mul(g, d[1], ebb_div(g, y, divisor));
    *dout = ebb_tan_add(g, from_y, ebb_tan_neg(g, from_x));
}

static void fmod_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val periods = ebb_trunc(g, ebb_div(g, e->in[0], e->in[1]));
    *dout = ebb_tan_add(g, d[0], ebb_tan_neg(g, ebb_tan_mul(g, d[1], periods)));
}

#define PRIM(opcode, text, jvp_rule, transpose_rule)                                               \
    [EBB_OP_##opcode] = {.name = (text),                                                           \
                         .op = EBB_OP_##opcode,                                                    \
                         .traits = EBB_ELEMENTWISE,                                                \
                         .fold = ebb_fold_elementwise,                                             \
                         .jvp = (jvp_rule),                                                        \
                         .transpose = (transpose_rule),                                            \
                         .batch = ebb_batch_elementwise}

const ebb_prim ebb_elementwise_prims[EBB_OP_FMOD + 1] = {
    PRIM(CONVERT, "convert", convert_jvp, convert_transpose),
    PRIM(BITCAST, "bitcast", NULL, NULL),
    PRIM(STOP_GRADIENT, "stop_gradient", NULL, identity_transpose),
    PRIM(NEG, "neg", neg_rule, neg_rule),
    PRIM(ABS, "abs", abs_jvp, NULL),
    PRIM(FLOOR, "floor", NULL, NULL),
    PRIM(CEIL, "ceil", NULL, NULL),
    PRIM(TRUNC, "trunc", NULL, NULL),
    PRIM(RINT, "rint", NULL, NULL),
    PRIM(SQRT, "sqrt", function_jvp, NULL),
    PRIM(ADD, "add", add_jvp, identity_transpose),
    PRIM(SUB, "sub", sub_jvp, sub_transpose),
    PRIM(MUL, "mul", mul_jvp, mul_transpose),
    PRIM(DIV, "div", div_jvp, div_transpose),
    PRIM(REM, "rem", NULL, NULL),
    PRIM(WEIGH, "weigh", weigh_jvp, mul_transpose),
    PRIM(MIN, "min", extremum_jvp, NULL),
    PRIM(MAX, "max", extremum_jvp, NULL),
    PRIM(NOT, "not", NULL, NULL),
    PRIM(AND, "and", NULL, NULL),
    PRIM(OR, "or", NULL, NULL),
    PRIM(XOR, "xor", NULL, NULL),
    PRIM(SHL, "shift_left", NULL, NULL),
    PRIM(SHR, "shift_right_logical", NULL, NULL),
    PRIM(SAR, "shift_right", NULL, NULL),
    PRIM(EQ, "eq", NULL, NULL),
    PRIM(NE, "ne", NULL, NULL),
    PRIM(LT, "lt", NULL, NULL),
    PRIM(LE, "le", NULL, NULL),
    PRIM(SELECT, "where", select_jvp, select_transpose),
    PRIM(EXP, "exp", function_jvp, NULL),
    PRIM(EXPM1, "expm1", function_jvp, NULL),
    PRIM(LOG, "log", function_jvp, NULL),
    PRIM(LOG1P, "log1p", function_jvp, NULL),
    PRIM(SIN, "sin", function_jvp, NULL),
    PRIM(COS, "cos", function_jvp, NULL),
    PRIM(TAN, "tan", function_jvp, NULL),
    PRIM(ASIN, "asin", function_jvp, NULL),
    PRIM(ACOS, "acos", function_jvp, NULL),
    PRIM(ATAN, "atan", function_jvp, NULL),
    PRIM(SINH, "sinh", function_jvp, NULL),
    PRIM(COSH, "cosh", function_jvp, NULL),
    PRIM(TANH, "tanh", function_jvp, NULL),
    PRIM(SECH_SQUARED, "sech_squared", function_jvp, NULL),
    PRIM(ASINH, "asinh", function_jvp, NULL),
    PRIM(ACOSH, "acosh", function_jvp, NULL),
    PRIM(ATANH, "atanh", function_jvp, NULL),
    PRIM(ERF, "erf", function_jvp, NULL),
    PRIM(ERFC, "erfc", function_jvp, NULL),
    PRIM(POW, "pow", pow_jvp, NULL),
    PRIM(ATAN2, "atan2", atan2_jvp, NULL),
    PRIM(FMOD, "fmod", fmod_jvp, NULL),
};
