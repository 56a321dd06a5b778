/* Elementwise primitives as loop IR, which leaves their edge cases undefined. */
#include <math.h>

#include "compile/lower/element.h"
#include "compile/vector_math.h"

static lir_ref like(lir_builder *b, lir_ref x, int64_t number) {
    return ebb_lir_int(b, ebb_lir_type(b, x), number);
}

static lir_ref extreme(lir_builder *b, lir_op op, lir_ref x, lir_ref y) {
    ebb_dtype dtype = ebb_lir_type(b, x);
    double number = 0;
    if (dtype == EBB_BOOL)
        return ebb_lir_binary(b, op == LIR_MIN ? LIR_AND : LIR_OR, x, y);
    if (!ebb_is_float(dtype) || (ebb_lir_known_float(b, x, &number) && !isnan(number)))
        return ebb_lir_binary(b, op, x, y);
    if (ebb_lir_known_float(b, y, &number) && !isnan(number))
        return ebb_lir_binary(b, op, y, x);
    lir_ref x_is_nan = ebb_lir_binary(b, LIR_NE, x, x);
    return ebb_lir_select(b, x_is_nan, x, ebb_lir_binary(b, op, x, y));
}

/* The factor is zeroed, not the product, so that the product can still fuse into a sum. */
static lir_ref weighed_factor(lir_builder *b, lir_ref weight, lir_ref factor) {
    lir_ref zero = like(b, weight, 0);
    return ebb_lir_select(b, ebb_lir_binary(b, LIR_NE, weight, zero), factor, zero);
}

static lir_ref quotient_by_shift(lir_builder *b, lir_ref x, int64_t power_of_two) {
    lir_ref count = like(b, x, __builtin_ctzll((uint64_t)power_of_two));
    if (ebb_lir_type(b, x) == EBB_U32)
        return ebb_lir_binary(b, LIR_SHR, x, count);
    lir_ref raised = ebb_lir_binary(b, LIR_ADD, x, like(b, x, power_of_two - 1));
    lir_ref is_negative = ebb_lir_binary(b, LIR_LT, x, like(b, x, 0));
    return ebb_lir_binary(b, LIR_SAR, ebb_lir_select(b, is_negative, raised, x), count);
}

/* A first quotient through doubles errs towards 0, and leaves a remainder that they hold exactly.
 */
static lir_ref quotient_in_two_steps(lir_builder *b, lir_ref x, int64_t divisor) {
    lir_ref short_inverse = ebb_lir_float(b, EBB_F64, (1 - 0x1p-50) / (double)divisor);
    lir_ref first = ebb_lir_rounded_mul(b, ebb_lir_convert(b, EBB_F64, x), short_inverse);
    first = ebb_lir_convert(b, EBB_I64, first);
    lir_ref rest =
        ebb_lir_binary(b, LIR_SUB, x, ebb_lir_binary(b, LIR_MUL, first, like(b, x, divisor)));
    rest = ebb_lir_binary(b, LIR_DIV, ebb_lir_convert(b, EBB_F64, rest),
                          ebb_lir_float(b, EBB_F64, (double)divisor));
    return ebb_lir_binary(b, LIR_ADD, first, ebb_lir_convert(b, EBB_I64, rest));
}

static lir_ref safe_quotient(lir_builder *b, lir_ref x, lir_ref y) {
    ebb_dtype dtype = ebb_lir_type(b, x);
    int64_t known = 0;
    if (ebb_lir_known_int(b, y, &known) && known > 0 && !(known & (known - 1)))
        return quotient_by_shift(b, x, known);
    if (dtype == EBB_I64 && known > 0 && known < (int64_t)1 << 50 && ebb_lir_lanes(b, x) >= 4 &&
        ebb_vector_bytes() == 64) /* AVX2 has no such conversions. */
        return quotient_in_two_steps(b, x, known);
    if (dtype == EBB_I64 || ebb_lir_lanes(b, x) + ebb_lir_lanes(b, y) == 2)
        return ebb_lir_binary(b, LIR_DIV, x, y);
    /* No vector unit divides integers, and doubles do it exactly for 32 bits. */
    lir_ref wide_x = ebb_lir_convert(b, EBB_F64, x);
    lir_ref wide_y = ebb_lir_convert(b, EBB_F64, y);
    return ebb_lir_convert(b, dtype, ebb_lir_binary(b, LIR_DIV, wide_x, wide_y));
}

static lir_ref integer_division(lir_builder *b, bool remainder, lir_ref x, lir_ref y) {
    lir_ref by_zero = ebb_lir_binary(b, LIR_EQ, y, like(b, y, 0));
    lir_ref negates = ebb_lir_type(b, y) == EBB_U32 ? ebb_lir_int(b, EBB_BOOL, 0)
                                                    : ebb_lir_binary(b, LIR_EQ, y, like(b, y, -1));
    lir_ref traps = ebb_lir_binary(b, LIR_OR, by_zero, negates);
    lir_ref quotient = safe_quotient(b, x, ebb_lir_select(b, traps, like(b, y, 1), y));
    quotient = ebb_lir_select(b, negates, ebb_lir_unary(b, LIR_NEG, x), quotient);
    if (remainder)
        return ebb_lir_binary(b, LIR_SUB, x, ebb_lir_binary(b, LIR_MUL, quotient, y));
    return ebb_lir_select(b, by_zero, like(b, x, -1), quotient);
}

static lir_ref shifted(lir_builder *b, lir_op op, lir_ref x, lir_ref count) {
    lir_ref most = like(b, x, 8 * (int64_t)ebb_dtype_bytes(ebb_lir_type(b, x)) - 1);
    lir_ref wrapped = ebb_lir_binary(b, LIR_AND, count, most);
    lir_ref fits = ebb_lir_binary(b, LIR_EQ, wrapped, count);
    if (op == LIR_SAR)
        return ebb_lir_binary(b, op, x, ebb_lir_select(b, fits, wrapped, most));
    lir_ref moved = ebb_lir_binary(b, op, x, wrapped);
    return ebb_lir_select(b, fits, moved, like(b, x, 0));
}

static lir_ref converted(lir_builder *b, ebb_dtype to, lir_ref x) {
    ebb_dtype from = ebb_lir_type(b, x);
    if (!ebb_is_float(from) || !ebb_is_integer(to))
        return ebb_lir_convert(b, to, x);
    int64_t highest = to == EBB_I64 ? INT64_MAX : to == EBB_I32 ? INT32_MAX : UINT32_MAX;
    double past_highest = (double)highest + 1;
    lir_ref zero = like(b, x, 0);
    lir_ref number = ebb_lir_select(b, ebb_lir_binary(b, LIR_EQ, x, x), x, zero);
    lir_ref lowest = ebb_lir_float(b, from, to == EBB_U32 ? 0 : -past_highest);
    lir_ref whole = ebb_lir_convert(b, to, ebb_lir_binary(b, LIR_MAX, number, lowest));
    lir_ref too_high = ebb_lir_binary(b, LIR_LE, ebb_lir_float(b, from, past_highest), x);
    return ebb_lir_select(b, too_high, ebb_lir_int(b, to, highest), whole);
}

static lir_ref compared(lir_builder *b, lir_op op, lir_ref x, lir_ref y) {
    if (ebb_lir_type(b, x) != EBB_BOOL)
        return ebb_lir_binary(b, op, x, y);
    lir_op logic = op == LIR_LT ? LIR_AND : op == LIR_LE ? LIR_OR : LIR_XOR;
    return ebb_lir_binary(b, logic, op == LIR_NE ? x : ebb_lir_unary(b, LIR_NOT, x), y);
}

static lir_ref elementary(lir_builder *b, ebb_opcode op, lir_ref x, lir_ref y) {
    int lanes = ebb_lir_lanes(b, ebb_lir_lanes(b, x) > 1 ? x : y);
    if (lanes == 1 && op != EBB_OP_FMOD && op != EBB_OP_LOG1P) /* Those are quicker inline. */
        return ebb_lir_libm(b, op, x, y);
    x = ebb_lir_splat(b, x, lanes);
    return ebb_vector_math(b, op, x, y ? ebb_lir_splat(b, y, lanes) : 0);
}

lir_ref ebb_lower_elementwise(lowering *lw, ebb_opcode op, ebb_dtype result, const lir_ref *x) {
    lir_builder *b = lw->b;
    switch (op) {
    case EBB_OP_CONVERT: return converted(b, ebb_machine_type(result), x[0]);
    case EBB_OP_BITCAST: return ebb_lir_bitcast(b, result, x[0]);
    case EBB_OP_STOP_GRADIENT: return x[0];
    case EBB_OP_NEG: return ebb_lir_unary(b, LIR_NEG, x[0]);
    case EBB_OP_ABS: return result == EBB_U32 ? x[0] : ebb_lir_unary(b, LIR_ABS, x[0]);
    case EBB_OP_FLOOR: return ebb_lir_round(b, LIR_DOWN, x[0]);
    case EBB_OP_CEIL: return ebb_lir_round(b, LIR_UP, x[0]);
    case EBB_OP_TRUNC: return ebb_lir_round(b, LIR_TOWARDS_ZERO, x[0]);
    case EBB_OP_RINT: return ebb_lir_round(b, LIR_NEAREST, x[0]);
    case EBB_OP_SQRT: return ebb_lir_unary(b, LIR_SQRT, x[0]);
    case EBB_OP_ADD: return ebb_lir_binary(b, LIR_ADD, x[0], x[1]);
    case EBB_OP_SUB: return ebb_lir_binary(b, LIR_SUB, x[0], x[1]);
    case EBB_OP_MUL: return ebb_lir_binary(b, LIR_MUL, x[0], x[1]);
    case EBB_OP_DIV:
        return ebb_is_float(result) ? ebb_lir_binary(b, LIR_DIV, x[0], x[1])
                                    : integer_division(b, false, x[0], x[1]);
    case EBB_OP_REM: return integer_division(b, true, x[0], x[1]);
    case EBB_OP_WEIGH: return ebb_lir_binary(b, LIR_MUL, x[0], weighed_factor(b, x[0], x[1]));
    case EBB_OP_MIN: return extreme(b, LIR_MIN, x[0], x[1]);
    case EBB_OP_MAX: return extreme(b, LIR_MAX, x[0], x[1]);
    case EBB_OP_NOT: return ebb_lir_unary(b, LIR_NOT, x[0]);
    case EBB_OP_AND: return ebb_lir_binary(b, LIR_AND, x[0], x[1]);
    case EBB_OP_OR: return ebb_lir_binary(b, LIR_OR, x[0], x[1]);
    case EBB_OP_XOR: return ebb_lir_binary(b, LIR_XOR, x[0], x[1]);
    case EBB_OP_SHL: return shifted(b, LIR_SHL, x[0], x[1]);
    case EBB_OP_SHR: return shifted(b, LIR_SHR, x[0], x[1]);
    case EBB_OP_SAR: return shifted(b, LIR_SAR, x[0], x[1]);
    case EBB_OP_EQ: return compared(b, LIR_EQ, x[0], x[1]);
    case EBB_OP_NE: return compared(b, LIR_NE, x[0], x[1]);
    case EBB_OP_LT: return compared(b, LIR_LT, x[0], x[1]);
    case EBB_OP_LE: return compared(b, LIR_LE, x[0], x[1]);
    case EBB_OP_SELECT: return ebb_lir_select(b, x[0], x[1], x[2]);
    default: return elementary(b, op, x[0], x[1]);
    }
}

lir_ref ebb_lower_repeatably(lowering *lw, ebb_opcode op, ebb_dtype result, const lir_ref *x) {
    lir_builder *b = lw->b;
    if (op == EBB_OP_WEIGH)
        return ebb_lir_rounded_mul(b, x[0], weighed_factor(b, x[0], x[1]));
    if (op == EBB_OP_MUL && ebb_is_float(result))
        return ebb_lir_rounded_mul(b, x[0], x[1]);
    if (ebb_op_is_math(op) && ebb_lir_lanes(b, x[0]) + ebb_lir_lanes(b, x[1]) == 2)
        return ebb_vector_math(b, op, x[0], x[1]);
    return ebb_lower_elementwise(lw, op, result, x);
}

lir_ref ebb_combined(lowering *lw, ebb_combine how, lir_ref old, lir_ref x) {
    if (how == EBB_COMBINE_SET)
        return x;
    bool logical = ebb_lir_type(lw->b, x) == EBB_BOOL;
    if (how == EBB_COMBINE_ADD)
        return ebb_lir_binary(lw->b, logical ? LIR_OR : LIR_ADD, old, x);
    if (how == EBB_COMBINE_MUL)
        return ebb_lir_binary(lw->b, logical ? LIR_AND : LIR_MUL, old, x);
    return extreme(lw->b, how == EBB_COMBINE_MIN ? LIR_MIN : LIR_MAX, x, old);
}

lir_ref ebb_neutral(lowering *lw, ebb_combine how, ebb_dtype dtype) {
    bool is_min = how == EBB_COMBINE_MIN;
    if (!is_min && how != EBB_COMBINE_MAX)
        return ebb_lir_int(lw->b, dtype, how == EBB_COMBINE_MUL);
    if (ebb_is_float(dtype))
        return ebb_lir_float(lw->b, dtype, is_min ? INFINITY : -INFINITY);
    if (!ebb_is_kind(dtype, EBB_SIGNED))
        return ebb_lir_int(lw->b, dtype, is_min ? -1 : 0);
    return ebb_lir_int(lw->b, dtype, (is_min ? ebb_highest_integer : ebb_lowest_integer)(dtype));
}

lir_ref ebb_fold_lanes(lowering *lw, ebb_combine how, lir_ref x, int lanes) {
    while (ebb_lir_lanes(lw->b, x) > lanes) {
        lir_ref first = ebb_lir_half(lw->b, x, 0);
        x = ebb_combined(lw, how, first, ebb_lir_half(lw->b, x, 1));
    }
    return x;
}
