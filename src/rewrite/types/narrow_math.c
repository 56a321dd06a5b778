/* Arithmetic on narrow types in wider ones, and on u64 in i64. */
#include <math.h>

#include "rewrite/producers.h"
#include "rewrite/thresholds.h"
#include "rewrite/types/parts.h"

typedef ebb_val binary_fn(ebb_graph *g, ebb_val x, ebb_val y);

static ebb_val with(ebb_graph *g, binary_fn *operation, ebb_val x, int64_t number) {
    return operation(g, x, ebb_int_as(g, ebb_dtype_of(g, x), number));
}

static int width_of(ebb_dtype dtype) {
    return 8 * (int)ebb_dtype_bytes(dtype);
}

static int64_t mask_of(ebb_dtype dtype) {
    return ((int64_t)1 << width_of(dtype)) - 1;
}

static ebb_val low_bits(ebb_graph *g, ebb_val x, ebb_dtype dtype) {
    return with(g, ebb_and, x, mask_of(dtype));
}

/* The other operand, if x is this operation with this number; or no value. */
static ebb_val operand_beside(ebb_graph *g, ebb_val x, ebb_opcode op, int64_t number) {
    double found = 0;
    bool matches = !ebb_is_none(x) && ebb_made_by(g, x, op) &&
                   ebb_uniform_value(g, ebb_operand(g, x, 1), &found) && found == (double)number;
    return matches ? ebb_operand(g, x, 0) : EBB_NONE;
}

typedef ebb_val source_change(ebb_graph *g, ebb_val x, ebb_dtype dtype, int depth);

/* The view or concatenation x, made again from changed sources. */
static ebb_val moved_again(ebb_graph *g, ebb_val x, source_change *change, ebb_dtype dtype,
                           int depth) {
    ebb_node node = *ebb_producer(g, x);
    ebb_val *in = ebb_graph_alloc(g, node.nin, sizeof *in);
    if (!in)
        return ebb_poison();
    for (uint32_t i = 0; i < node.nin; i++) {
        in[i] = ebb_operand(g, x, i);
        if (!i || node.prim->op == EBB_OP_CONCAT)
            in[i] = change(g, in[i], dtype, depth - 1);
    }
    node.type.dtype = ebb_dtype_of(g, in[0]);
    return ebb_emit_one(g, node.prim, node.type, in, node.nin, node.params, node.nparams);
}

/* A value with the same low bits, from before it was wrapped. */
static ebb_val unwrapped(ebb_graph *g, ebb_val x, ebb_dtype dtype, int depth) {
    const ebb_node *node = ebb_producer(g, x);
    if (node && depth && (ebb_op_is_view(node->prim->op) || node->prim->op == EBB_OP_CONCAT))
        return moved_again(g, x, unwrapped, dtype, depth);
    int spare = 32 - width_of(dtype);
    ebb_val loose =
        ebb_is_unsigned(dtype)
            ? operand_beside(g, x, EBB_OP_AND, mask_of(dtype))
            : operand_beside(g, operand_beside(g, x, EBB_OP_SAR, spare), EBB_OP_SHL, spare);
    return ebb_is_none(loose) ? x : loose;
}

ebb_val ebb_unwrapped(ebb_graph *g, ebb_val x, ebb_dtype dtype) {
    return unwrapped(g, x, dtype, MOST_UNWRAPPED_MOVES);
}

/* A concatenation is masked part by part, so that it can be made in its destination. */
static ebb_val integer_bits(ebb_graph *g, ebb_val x, ebb_dtype dtype, int depth) {
    if (depth && ebb_made_by(g, x, EBB_OP_CONCAT))
        return moved_again(g, x, integer_bits, dtype, depth);
    return low_bits(g, ebb_bitcast(g, ebb_unwrapped(g, x, dtype), EBB_U32), dtype);
}

/* Adding a number whose last place is that of x's float16 rounds x. It is f32 or f64. */
static ebb_val round_to_f16(ebb_graph *g, ebb_val x) {
    ebb_dtype real = ebb_dtype_of(g, x), word = real == EBB_F32 ? EBB_I32 : EBB_I64;
    int64_t exponent = real == EBB_F32 ? 0x7f800000 : (int64_t)0x7ff << 52;
    ebb_val bits = ebb_bitcast(g, x, word);
    ebb_val binade = ebb_bitcast(g, with(g, ebb_and, bits, exponent), real);
    binade = with(g, ebb_minimum, binade, 1 << 16);
    binade = ebb_maximum(g, binade, ebb_number_like(g, x, 0x1p-14));
    ebb_val offset = ebb_scale(g, binade, real == EBB_F32 ? 0x1p13 : 0x1p42);
    ebb_val size = ebb_sub(g, ebb_add(g, ebb_abs(g, x), offset), offset);
    ebb_val overflows = with(g, ebb_ge, size, 1 << 16);
    size = ebb_where(g, overflows, ebb_number_like(g, x, INFINITY), size);
    ebb_val sign = with(g, ebb_and, bits, ebb_lowest_integer(word));
    return ebb_convert(g, ebb_bitcast(g, ebb_or(g, ebb_bitcast(g, size, word), sign), real),
                       EBB_F32);
}

static ebb_val round_to_bf16(ebb_graph *g, ebb_val x) {
    ebb_val bits = ebb_bitcast(g, x, EBB_U32);
    ebb_val is_odd = with(g, ebb_and, with(g, ebb_shift_right, bits, 16), 1);
    bits = with(g, ebb_and, ebb_add(g, bits, with(g, ebb_add, is_odd, 0x7fff)), 0xffff0000);
    ebb_val is_nan = ebb_isnan(g, x), nan = ebb_number_like(g, x, NAN);
    return ebb_where(g, is_nan, nan, ebb_bitcast(g, bits, EBB_F32));
}

ebb_val ebb_fitted(ebb_graph *g, ebb_val x, ebb_dtype dtype) {
    if (!ebb_is_narrow(dtype))
        return x;
    if (ebb_is_float(dtype))
        return dtype == EBB_F16 ? round_to_f16(g, x) : round_to_bf16(g, x);
    if (ebb_is_unsigned(dtype))
        return low_bits(g, x, dtype);
    int spare = 32 - width_of(dtype);
    return with(g, ebb_shift_right, with(g, ebb_shift_left, x, spare), spare);
}

ebb_val ebb_flip_top_bit(ebb_graph *g, ebb_val x) {
    return with(g, ebb_xor, x, INT64_MIN);
}

/* A large one is halved first, keeping its last bit so that it rounds the same way. */
static ebb_val float_from_u64(ebb_graph *g, ebb_val x, ebb_dtype to) {
    ebb_val half = with(g, ebb_shift_right_logical, x, 1), is_large = with(g, ebb_lt, x, 0);
    half = ebb_or(g, half, with(g, ebb_and, x, 1));
    ebb_val real = ebb_convert(g, ebb_where(g, is_large, half, x), to);
    return ebb_where(g, is_large, ebb_add(g, real, real), real);
}

static ebb_val u64_from_float(ebb_graph *g, ebb_val x) {
    ebb_val is_large = ebb_ge(g, x, ebb_number_like(g, x, 0x1p63));
    ebb_val whole = ebb_convert(g, ebb_where(g, is_large, ebb_shift(g, x, -0x1p63), x), EBB_I64);
    ebb_val large = ebb_flip_top_bit(g, whole);
    return ebb_where(g, is_large, large, with(g, ebb_maximum, whole, 0));
}

ebb_val ebb_narrow_convert(ebb_graph *g, ebb_val x, ebb_dtype from, ebb_dtype to) {
    ebb_dtype wide = ebb_part_of(to);
    if (from == to)
        return ebb_convert(g, x, wide);
    if (from == EBB_U64 && ebb_is_float(to))
        return ebb_fitted(g, float_from_u64(g, x, wide), to);
    if (ebb_is_float(from) && to == EBB_U64)
        return u64_from_float(g, x);
    if (from == EBB_F64 && to == EBB_F16)
        return round_to_f16(g, x);
    x = ebb_convert(g, x, wide);
    if (!ebb_is_float(from) || !ebb_is_integer(to) || !ebb_is_narrow(to))
        return ebb_fitted(g, x, to);
    x = with(g, ebb_maximum, x, ebb_lowest_integer(to));
    return with(g, ebb_minimum, x, ebb_highest_integer(to));
}

/* The exponents of float16 and float32 differ by 112, which holds for subnormal numbers too. */
ebb_val ebb_narrow_bits(ebb_graph *g, ebb_val x, ebb_dtype dtype) {
    if (ebb_is_integer(dtype))
        return integer_bits(g, x, dtype, MOST_UNWRAPPED_MOVES);
    ebb_val bits = ebb_bitcast(g, x, EBB_U32);
    ebb_val top = with(g, ebb_shift_right, bits, 16);
    if (dtype == EBB_BF16)
        return top;
    ebb_val scaled = ebb_bitcast(g, ebb_scale(g, x, 0x1p-112), EBB_U32);
    bits = ebb_where(g, ebb_isfinite(g, x), scaled, bits);
    bits = with(g, ebb_and, with(g, ebb_shift_right, bits, 13), 0x7fff);
    return ebb_or(g, bits, with(g, ebb_and, top, 0x8000));
}

ebb_val ebb_narrow_from_bits(ebb_graph *g, ebb_val bits, ebb_dtype dtype) {
    if (ebb_is_unsigned(dtype))
        return bits;
    if (ebb_is_integer(dtype))
        return ebb_fitted(g, ebb_bitcast(g, bits, ebb_part_of(dtype)), dtype);
    if (dtype == EBB_BF16)
        return ebb_bitcast(g, with(g, ebb_shift_left, bits, 16), EBB_F32);
    ebb_val size = with(g, ebb_and, bits, 0x7fff), is_finite = with(g, ebb_lt, size, 0x7c00);
    ebb_val sign = with(g, ebb_shift_left, with(g, ebb_and, bits, 0x8000), 16);
    ebb_val moved = ebb_or(g, sign, with(g, ebb_shift_left, size, 13));
    ebb_val finite = ebb_scale(g, ebb_bitcast(g, moved, EBB_F32), 0x1p112);
    return ebb_where(g, is_finite, finite,
                     ebb_bitcast(g, with(g, ebb_or, moved, 0x7f800000), EBB_F32));
}

static ebb_val in_unsigned_order(ebb_graph *g, binary_fn *operation, ebb_val x, ebb_val y) {
    x = ebb_flip_top_bit(g, x);
    return operation(g, x, ebb_flip_top_bit(g, y));
}

/* Half of x fits in i64, and twice its quotient is at most 1 short (Warren, "Hacker's Delight"). */
static ebb_val u64_quotient(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val half = ebb_quotient(g, with(g, ebb_shift_right_logical, x, 1), y);
    ebb_val is_large = with(g, ebb_lt, y, 0), twice = ebb_add(g, half, half);
    ebb_val guess = ebb_where(g, is_large, ebb_number_like(g, x, 0), twice);
    ebb_val rest = ebb_sub(g, x, ebb_mul(g, guess, y));
    return ebb_add(g, guess, in_unsigned_order(g, ebb_ge, rest, y));
}

static ebb_val u64_operation(ebb_graph *g, ebb_opcode op, const ebb_val *in) {
    switch (op) {
    case EBB_OP_LT: return in_unsigned_order(g, ebb_lt, in[0], in[1]);
    case EBB_OP_LE: return in_unsigned_order(g, ebb_le, in[0], in[1]);
    case EBB_OP_MIN: return ebb_flip_top_bit(g, in_unsigned_order(g, ebb_minimum, in[0], in[1]));
    case EBB_OP_MAX: return ebb_flip_top_bit(g, in_unsigned_order(g, ebb_maximum, in[0], in[1]));
    case EBB_OP_DIV: return u64_quotient(g, in[0], in[1]);
    case EBB_OP_REM: return ebb_sub(g, in[0], ebb_mul(g, u64_quotient(g, in[0], in[1]), in[1]));
    default: return EBB_NONE;
    }
}

ebb_val ebb_narrow_operation(ebb_graph *g, ebb_opcode op, ebb_dtype dtype, const ebb_val *in) {
    if (dtype == EBB_U64)
        return u64_operation(g, op, in);
    if (op != EBB_OP_SHR || !ebb_is_narrow(dtype))
        return EBB_NONE;
    return ebb_fitted(g, ebb_shift_right_logical(g, low_bits(g, in[0], dtype), in[1]), dtype);
}
