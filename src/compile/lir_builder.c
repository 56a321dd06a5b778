/* Making instructions, with the folds that are exact for every input. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/types.h"
#include "compile/lir_draft.h"

lir_ins ebb_lir_at(const lir_builder *b, lir_ref x) {
    return b->entries[x].ins;
}

ebb_dtype ebb_lir_type(const lir_builder *b, lir_ref x) {
    return (ebb_dtype)b->entries[x].ins.type;
}

int ebb_lir_lanes(const lir_builder *b, lir_ref x) {
    return b->entries[x].ins.lanes;
}

static lir_ref make(lir_builder *b, lir_op op, ebb_dtype type, int lanes, int aux, lir_ref x,
                    lir_ref y, lir_ref z) {
    return ebb_lir_pure(
        b, (lir_ins){(uint8_t)op, (uint8_t)type, (uint8_t)lanes, (uint8_t)aux, x, y, z, 0});
}

static uint64_t all_ones(ebb_dtype type) {
    if (type == EBB_BOOL)
        return 1;
    return type == EBB_I64 || type == EBB_F64 ? UINT64_MAX : UINT32_MAX;
}

static lir_ref constant(lir_builder *b, ebb_dtype type, int lanes, uint64_t bits) {
    return ebb_lir_pure(b, (lir_ins){.op = LIR_CONST,
                                     .type = (uint8_t)type,
                                     .lanes = (uint8_t)lanes,
                                     .imm = (int64_t)(bits & all_ones(type))});
}

lir_ref ebb_lir_bits(lir_builder *b, ebb_dtype type, uint64_t bits) {
    return constant(b, type, 1, bits);
}

static uint64_t float_bits(ebb_dtype type, double value) {
    union {
        double wide;
        uint64_t bits;
    } f64 = {value};
    union {
        float narrow;
        uint32_t bits;
    } f32 = {(float)value};
    return type == EBB_F64 ? f64.bits : f32.bits;
}

static double float_value(lir_ins constant_ins) {
    union {
        int64_t bits;
        double value;
    } f64 = {constant_ins.imm};
    union {
        uint32_t bits;
        float value;
    } f32 = {(uint32_t)constant_ins.imm};
    return constant_ins.type == EBB_F64 ? f64.value : f32.value;
}

static int64_t int_value(lir_ins constant_ins) {
    return constant_ins.type == EBB_I32 ? (int32_t)constant_ins.imm : constant_ins.imm;
}

lir_ref ebb_lir_float(lir_builder *b, ebb_dtype type, double value) {
    return constant(b, type, 1, float_bits(type, value));
}

lir_ref ebb_lir_int(lir_builder *b, ebb_dtype type, int64_t value) {
    if (ebb_is_float(type))
        return ebb_lir_float(b, type, type == EBB_F32 ? (float)value : (double)value);
    return constant(b, type, 1, type == EBB_BOOL ? value != 0 : (uint64_t)value);
}

bool ebb_lir_known_int(const lir_builder *b, lir_ref x, int64_t *value) {
    lir_ins ins = ebb_lir_at(b, x);
    if (ins.op != LIR_CONST || ebb_is_float(ins.type))
        return false;
    *value = int_value(ins);
    return true;
}

bool ebb_lir_known_float(const lir_builder *b, lir_ref x, double *value) {
    lir_ins ins = ebb_lir_at(b, x);
    if (ins.op != LIR_CONST || !ebb_is_float(ins.type))
        return false;
    *value = float_value(ins);
    return true;
}

static double lower_bound(const lir_builder *b, lir_ref x, int depth) {
    lir_ins ins = ebb_lir_at(b, x);
    if (ins.op == LIR_CONST)
        return float_value(ins) >= 0 ? float_value(ins) : -INFINITY;
    if (b->entries[x].never_negative || ins.op == LIR_ABS || ins.op == LIR_SQRT ||
        (ins.op == LIR_MUL && ins.a == ins.b))
        return 0;
    if (!depth || (ins.op != LIR_ADD && ins.op != LIR_MUL && ins.op != LIR_DIV))
        return -INFINITY;
    double left = lower_bound(b, ins.a, depth - 1), right = lower_bound(b, ins.b, depth - 1);
    if (left < 0 || right < 0 || (ins.op == LIR_DIV && right == 0)) /* Which may be -0. */
        return -INFINITY;
    return ins.op == LIR_ADD ? left + right : 0;
}

double ebb_lir_lower_bound(const lir_builder *b, lir_ref x) {
    return lower_bound(b, x, 4);
}

lir_ref ebb_lir_never_negative(lir_builder *b, lir_ref x) {
    b->entries[x].never_negative = true;
    return x;
}

lir_ref ebb_lir_param(lir_builder *b, int index) {
    /* Made in the function's top block, where the back ends expect it. */
    uint32_t current = b->current;
    b->current = b->region ? b->region : LIR_MAIN_BLOCK;
    lir_ref param =
        ebb_lir_pure(b, (lir_ins){.op = LIR_PARAM, .type = EBB_I64, .lanes = 1, .imm = index});
    b->current = current;
    return param;
}

lir_ref ebb_lir_lane_ids(lir_builder *b, ebb_dtype type, int lanes) {
    return lanes == 1 ? constant(b, type, 1, 0) : make(b, LIR_LANE_IDS, type, lanes, 0, 0, 0, 0);
}

static lir_ref widened(lir_builder *b, lir_ref x, int lanes) {
    lir_ins ins = ebb_lir_at(b, x);
    if (ins.op == LIR_CONST)
        return constant(b, ins.type, lanes, (uint64_t)ins.imm);
    if (ins.lanes != 1 && !b->status)
        b->status =
            ebb_fail(EBB_ERR_UNSUPPORTED, "compiler fault: %d lanes used as %d", ins.lanes, lanes);
    return make(b, LIR_SPLAT, ins.type, lanes, 0, x, 0, 0);
}

lir_ref ebb_lir_splat(lir_builder *b, lir_ref x, int lanes) {
    return ebb_lir_lanes(b, x) == lanes ? x : widened(b, x, lanes);
}

static int widest(const lir_builder *b, lir_ref x, lir_ref y, lir_ref z) {
    int lanes = ebb_lir_lanes(b, x);
    if (ebb_lir_lanes(b, y) > lanes)
        lanes = ebb_lir_lanes(b, y);
    return ebb_lir_lanes(b, z) > lanes ? ebb_lir_lanes(b, z) : lanes;
}

lir_ref ebb_lir_half(lir_builder *b, lir_ref x, int which) {
    lir_ins ins = ebb_lir_at(b, x);
    if (b->status)
        return 0;
    if (ins.op == LIR_JOIN)
        return which ? ins.b : ins.a;
    if (ins.op == LIR_CONST || ins.op == LIR_SPLAT)
        return ebb_lir_splat(b, ins.op == LIR_SPLAT ? ins.a : x, ins.lanes / 2);
    return make(b, LIR_HALF, ins.type, ins.lanes / 2, which, x, 0, 0);
}

lir_ref ebb_lir_join(lir_builder *b, lir_ref first, lir_ref second) {
    lir_ins low = ebb_lir_at(b, first), high = ebb_lir_at(b, second);
    if (low.op == LIR_HALF && high.op == LIR_HALF && low.a == high.a && !low.aux && high.aux &&
        !ebb_lir_is_outside_region(b, low.a))
        return low.a;
    if (first == second && (low.lanes == 1 || low.op == LIR_CONST || low.op == LIR_SPLAT))
        return ebb_lir_splat(b, low.op == LIR_SPLAT ? low.a : first, 2 * low.lanes);
    return make(b, LIR_JOIN, low.type, 2 * low.lanes, 0, first, second, 0);
}

lir_ref ebb_lir_shuffle(lir_builder *b, lir_shuffle how, lir_ref x, lir_ref y) {
    return make(b, LIR_SHUFFLE, ebb_lir_type(b, x), ebb_lir_lanes(b, x), (int)how, x, y, 0);
}

lir_ref ebb_lir_piece(lir_builder *b, lir_ref x, int piece, int count) {
    for (int half = count / 2; half; half /= 2)
        x = ebb_lir_half(b, x, (piece & half) != 0);
    return x;
}

lir_ref ebb_lir_lane(lir_builder *b, lir_ref x, int lane) {
    return ebb_lir_piece(b, x, lane, ebb_lir_lanes(b, x));
}

lir_ref ebb_lir_pack(lir_builder *b, const lir_ref *scalars, int count, int lanes) {
    int alike = 1;
    while (alike < count && scalars[alike] == scalars[0])
        alike++;
    if (alike == count)
        return ebb_lir_splat(b, scalars[0], lanes);
    int half = lanes / 2;
    lir_ref first = ebb_lir_pack(b, scalars, count < half ? count : half, half);
    lir_ref second = count > half ? ebb_lir_pack(b, scalars + half, count - half, half)
                                  : ebb_lir_splat(b, scalars[count - 1], half);
    return ebb_lir_join(b, first, second);
}

void ebb_lir_unpack(lir_builder *b, lir_ref x, int count, lir_ref *scalars) {
    int half = ebb_lir_lanes(b, x) / 2;
    if (!half) {
        *scalars = x;
        return;
    }
    ebb_lir_unpack(b, ebb_lir_half(b, x, 0), count < half ? count : half, scalars);
    if (count > half)
        ebb_lir_unpack(b, ebb_lir_half(b, x, 1), count - half, scalars + half);
}

/* For the operations that back ends have only with one lane. */
static lir_ref lane_by_lane(lir_builder *b, lir_op op, int aux, lir_ref x, lir_ref y) {
    int lanes = widest(b, x, y, 0);
    lir_ref results[LIR_MAX_LANES] = {0};
    for (int lane = 0; lane < lanes; lane++) {
        lir_ref first = ebb_lir_lane(b, x, lane);
        lir_ref second = ebb_lir_lane(b, y, lane);
        results[lane] = make(b, op, ebb_lir_type(b, x), 1, aux, first, second, 0);
    }
    return ebb_lir_pack(b, results, lanes, lanes);
}

lir_ref ebb_lir_libm(lir_builder *b, ebb_opcode function, lir_ref x, lir_ref y) {
    return lane_by_lane(b, LIR_MATH, (int)function, x, y);
}

lir_ref ebb_lir_unary(lir_builder *b, lir_op op, lir_ref x) {
    lir_ins ins = ebb_lir_at(b, x);
    if (op == LIR_ANY) {
        if (ins.lanes == 1 || ins.op == LIR_CONST || ins.op == LIR_SPLAT)
            return ebb_lir_lane(b, x, 0);
        return make(b, op, EBB_BOOL, 1, 0, x, 0, 0);
    }
    if (ins.op == op && (op == LIR_NEG || op == LIR_NOT))
        return ins.a;
    if (ins.op == LIR_CONST && op == LIR_NOT)
        return constant(b, ins.type, ins.lanes, ~(uint64_t)ins.imm);
    if (ins.op == LIR_CONST && op == LIR_NEG)
        return constant(b, ins.type, ins.lanes,
                        ebb_is_float(ins.type) ? float_bits(ins.type, -float_value(ins))
                                               : -(uint64_t)ins.imm);
    return make(b, op, ins.type, ins.lanes, 0, x, 0, 0);
}

static bool is_comparison(lir_op op) {
    return op >= LIR_EQ && op <= LIR_LE;
}

static bool fold_integers(lir_op op, int64_t x, int64_t y, uint64_t mask, uint64_t *bits) {
    uint64_t ux = (uint64_t)x, uy = (uint64_t)y;
    switch (op) {
    case LIR_ADD: *bits = ux + uy; return true;
    case LIR_SUB: *bits = ux - uy; return true;
    case LIR_MUL: *bits = ux * uy; return true;
    case LIR_DIV: *bits = y > 0 ? (uint64_t)(x / y) : 0; return y > 0;
    case LIR_REM: *bits = y > 0 ? (uint64_t)(x % y) : 0; return y > 0;
    case LIR_MIN: *bits = x < y ? ux : uy; return true;
    case LIR_MAX: *bits = x > y ? ux : uy; return true;
    case LIR_AND: *bits = ux & uy; return true;
    case LIR_OR: *bits = ux | uy; return true;
    case LIR_XOR: *bits = ux ^ uy; return true;
    case LIR_SHL: *bits = ux << (uy & 63); return true;
    case LIR_SHR: *bits = (ux & mask) >> (uy & 63); return true;
    case LIR_EQ: *bits = x == y; return true;
    case LIR_NE: *bits = x != y; return true;
    case LIR_LT: *bits = x < y; return true;
    case LIR_LE: *bits = x <= y; return true;
    default: return false;
    }
}

/* A double has over twice the digits of a float, so rounding through it is harmless here. */
static bool fold_floats(lir_op op, ebb_dtype type, double x, double y, uint64_t *bits) {
    switch (op) {
    case LIR_ADD: *bits = float_bits(type, x + y); return true;
    case LIR_SUB: *bits = float_bits(type, x - y); return true;
    case LIR_MUL: *bits = float_bits(type, x * y); return true;
    case LIR_DIV: *bits = float_bits(type, x / y); return true;
    case LIR_EQ: *bits = x == y; return true;
    case LIR_NE: *bits = x != y; return true;
    case LIR_LT: *bits = x < y; return true;
    case LIR_LE: *bits = x <= y; return true;
    default: return false;
    }
}

/* Each of these gives 0 to decline. `y` is the constant. */
static lir_ref fold_integer_identity(lir_builder *b, lir_op op, lir_ref x, lir_ref y) {
    lir_ins right = ebb_lir_at(b, y);
    int64_t value = int_value(right);
    bool full = (uint64_t)right.imm == all_ones(right.type);
    switch (op) {
    case LIR_ADD:
    case LIR_SUB:
    case LIR_XOR:
    case LIR_SHL:
    case LIR_SHR:
    case LIR_SAR: return value == 0 ? x : 0;
    case LIR_OR: return value == 0 ? x : full ? y : 0;
    case LIR_AND: return value == 0 ? y : full ? x : 0;
    case LIR_DIV: return value == 1 ? x : 0;
    case LIR_MUL:
        if (value > 0 && (value & (value - 1)) == 0)
            return ebb_lir_binary(b, LIR_SHL, x,
                                  ebb_lir_int(b, right.type, __builtin_ctzll((uint64_t)value)));
        return value == 0 ? y : 0;
    default: return 0;
    }
}

/* A sum is -0 only if both its terms are. One that is fused may also underflow to -0, but only
 * beside a term that is 0 or tiny, and so not beside a constant of ordinary size. */
static bool cannot_be_minus_zero(const lir_builder *b, lir_ref x) {
    lir_ins ins = ebb_lir_at(b, x);
    double term = 0;
    if (ins.op != LIR_ADD && ins.op != LIR_SUB)
        return false;
    if (ebb_lir_known_float(b, ins.a, &term) || ebb_lir_known_float(b, ins.b, &term))
        return fabs(term) > 0x1p-60;
    return false;
}

static lir_ref fold_float_identity(lir_builder *b, lir_op op, lir_ref x, lir_ref y) {
    lir_ins left = ebb_lir_at(b, x), right = ebb_lir_at(b, y);
    double value = float_value(right);
    int exponent = 0;
    if ((op == LIR_MUL || op == LIR_DIV) && value == 1)
        return x;
    if (op == LIR_MUL && value == -1)
        return ebb_lir_unary(b, LIR_NEG, x);
    if (value == 0 && op == (signbit(value) ? LIR_ADD : LIR_SUB))
        return x;
    if (value == 0 && op == LIR_ADD && cannot_be_minus_zero(b, x))
        return x;
    if (op == LIR_MUL && left.op == LIR_NEG)
        return ebb_lir_binary(b, op, left.a, ebb_lir_unary(b, LIR_NEG, y));
    if ((op == LIR_EQ || op == LIR_NE) && value == 0 && left.op == LIR_NEG)
        return ebb_lir_binary(b, op, left.a, y);
    if (op == LIR_DIV && fabs(frexp(value, &exponent)) == 0.5 && exponent > -100 && exponent < 100)
        return ebb_lir_binary(b, LIR_MUL, x, ebb_lir_float(b, right.type, 1 / value));
    return 0;
}

static bool commutes(lir_op op) {
    return op == LIR_ADD || op == LIR_MUL || (op >= LIR_AND && op <= LIR_XOR) || op == LIR_EQ ||
           op == LIR_NE;
}

lir_ref ebb_lir_binary(lir_builder *b, lir_op op, lir_ref x, lir_ref y) {
    if (b->status)
        return 0;
    int lanes = widest(b, x, y, 0);
    x = ebb_lir_splat(b, x, lanes);
    y = ebb_lir_splat(b, y, lanes);
    bool swaps = commutes(op) && ebb_lir_at(b, y).op != LIR_CONST &&
                 (ebb_lir_at(b, x).op == LIR_CONST || x > y);
    lir_ref first = swaps ? y : x;
    y = swaps ? x : y;
    x = first;
    lir_ins left = ebb_lir_at(b, x), right = ebb_lir_at(b, y);
    ebb_dtype type = left.type, result = is_comparison(op) ? EBB_BOOL : type;
    bool is_float = ebb_is_float(type);
    if (right.op == LIR_CONST) {
        uint64_t bits = 0;
        if (left.op == LIR_CONST &&
            (is_float
                 ? fold_floats(op, type, float_value(left), float_value(right), &bits)
                 : fold_integers(op, int_value(left), int_value(right), all_ones(type), &bits)))
            return constant(b, result, lanes, bits);
        lir_ref simpler = (is_float ? fold_float_identity : fold_integer_identity)(b, op, x, y);
        if (simpler)
            return simpler;
    }
    if ((op == LIR_ADD || op == LIR_SUB) && right.op == LIR_NEG)
        return ebb_lir_binary(b, op == LIR_ADD ? LIR_SUB : LIR_ADD, x, right.a);
    if (op == LIR_MUL && (left.op == LIR_NEG || right.op == LIR_NEG)) /* A sum may absorb it. */
        return ebb_lir_unary(b, LIR_NEG,
                             left.op == LIR_NEG ? ebb_lir_binary(b, op, left.a, y)
                                                : ebb_lir_binary(b, op, x, right.a));
    if (op == LIR_ADD && left.op == LIR_NEG)
        return ebb_lir_binary(b, LIR_SUB, y, left.a);
    if (x == y && (op == LIR_AND || op == LIR_OR))
        return x;
    if (!is_float && lanes > 1 && (op == LIR_DIV || op == LIR_REM))
        return lane_by_lane(b, op, 0, x, y);
    return make(b, op, result, lanes, 0, x, y, 0);
}

lir_ref ebb_lir_round(lir_builder *b, lir_rounding mode, lir_ref x) {
    return make(b, LIR_ROUND, ebb_lir_type(b, x), ebb_lir_lanes(b, x), (int)mode, x, 0, 0);
}

static lir_ref without_sign(const lir_builder *b, lir_ref x, int *signs, int sign) {
    lir_ins ins = ebb_lir_at(b, x);
    if (ins.op != LIR_NEG)
        return x;
    *signs ^= sign;
    return ins.a;
}

lir_ref ebb_lir_fma(lir_builder *b, lir_ref x, lir_ref y, lir_ref addend) {
    int lanes = widest(b, x, y, addend), signs = 0;
    x = ebb_lir_splat(b, without_sign(b, x, &signs, LIR_NEGATE_PRODUCT), lanes);
    y = ebb_lir_splat(b, without_sign(b, y, &signs, LIR_NEGATE_PRODUCT), lanes);
    addend = ebb_lir_splat(b, without_sign(b, addend, &signs, LIR_NEGATE_ADDEND), lanes);
    return make(b, LIR_FMA, ebb_lir_type(b, x), lanes, signs, x, y, addend);
}

lir_ref ebb_lir_rounded_mul(lir_builder *b, lir_ref x, lir_ref y) {
    int lanes = widest(b, x, y, 0);
    x = ebb_lir_splat(b, x, lanes);
    y = ebb_lir_splat(b, y, lanes);
    return make(b, LIR_MUL, ebb_lir_type(b, x), lanes, LIR_ROUNDED, x, y, 0);
}

lir_ref ebb_lir_select(lir_builder *b, lir_ref condition, lir_ref x, lir_ref y) {
    int lanes = widest(b, condition, x, y);
    lir_ins test = ebb_lir_at(b, condition);
    if (test.op == LIR_NOT)
        return ebb_lir_select(b, test.a, y, x);
    if (test.op == LIR_CONST || x == y)
        return ebb_lir_splat(b, test.imm ? x : y, lanes);
    condition = ebb_lir_splat(b, condition, lanes);
    x = ebb_lir_splat(b, x, lanes);
    y = ebb_lir_splat(b, y, lanes);
    return make(b, LIR_SELECT, ebb_lir_type(b, x), lanes, 0, condition, x, y);
}

lir_ref ebb_lir_convert(lir_builder *b, ebb_dtype type, lir_ref x) {
    lir_ins ins = ebb_lir_at(b, x);
    if (ins.type == type)
        return x;
    if (type == EBB_BOOL)
        return ebb_lir_binary(b, LIR_NE, x, constant(b, ins.type, 1, 0));
    if (ins.op == LIR_CONST && !ebb_is_float(ins.type))
        return ebb_lir_splat(b, ebb_lir_int(b, type, int_value(ins)), ins.lanes);
    if (ins.op == LIR_CONST && ebb_is_float(type))
        return constant(b, type, ins.lanes, float_bits(type, float_value(ins)));
    return make(b, LIR_CONVERT, type, ins.lanes, 0, x, 0, 0);
}

lir_ref ebb_lir_bitcast(lir_builder *b, ebb_dtype type, lir_ref x) {
    lir_ins ins = ebb_lir_at(b, x);
    if (ins.type == type)
        return x;
    if (ins.op == LIR_CONST)
        return constant(b, type, ins.lanes, (uint64_t)ins.imm);
    if (ins.op == LIR_BITCAST)
        return ebb_lir_bitcast(b, type, ins.a);
    return make(b, LIR_BITCAST, type, ins.lanes, 0, x, 0, 0);
}

/* An access with the constant parts of its address moved into the displacement. */
static lir_ins access_at(lir_builder *b, lir_op plain, lir_op indexed, ebb_dtype type, int lanes,
                         lir_address at) {
    int64_t part = 0;
    bool spread = ebb_lir_lanes(b, at.index) > 1;
    lir_ins base = ebb_lir_at(b, at.base);
    if (base.op == LIR_ADD && ebb_lir_known_int(b, base.b, &part)) {
        at.base = base.a;
        at.offset += part;
    }
    if (!spread && ebb_lir_known_int(b, at.index, &part)) {
        at.index = 0;
        at.offset += part * (at.narrow_bytes ? at.narrow_bytes : (int64_t)ebb_dtype_bytes(type));
    }
    return (lir_ins){.op = (uint8_t)(spread ? indexed : plain),
                     .type = (uint8_t)type,
                     .lanes = (uint8_t)lanes,
                     .aux = (uint8_t)(spread ? at.index_in_bytes : at.narrow_bytes),
                     .a = at.base,
                     .b = at.index,
                     .imm = at.offset};
}

lir_ref ebb_lir_load(lir_builder *b, ebb_dtype type, int lanes, lir_address at, lir_ref epoch) {
    lir_ins load = access_at(b, LIR_LOAD, LIR_GATHER, type, lanes, at);
    load.c = epoch;
    return epoch ? ebb_lir_pure(b, load) : ebb_lir_pinned(b, load);
}

void ebb_lir_store(lir_builder *b, lir_address at, lir_ref value) {
    int lanes = widest(b, at.index, value, 0);
    lir_ins store = access_at(b, LIR_STORE, LIR_SCATTER, ebb_lir_type(b, value), lanes, at);
    store.c = ebb_lir_splat(b, value, lanes);
    ebb_lir_pinned(b, store);
}

lir_ref ebb_lir_var(lir_builder *b, ebb_dtype type, int lanes) {
    return ebb_lir_pinned(b,
                          (lir_ins){.op = LIR_VAR, .type = (uint8_t)type, .lanes = (uint8_t)lanes});
}

void ebb_lir_set(lir_builder *b, lir_ref var, lir_ref value) {
    lir_ins set = ebb_lir_at(b, var);
    set.op = LIR_SET;
    set.a = var;
    set.b = ebb_lir_splat(b, value, set.lanes);
    lir_ref ref = ebb_lir_pinned(b, set);
    if (ref) {
        b->entries[ref].link = b->entries[var].link;
        b->entries[var].link = ref;
    }
}

lir_ref ebb_lir_get(lir_builder *b, lir_ref var) {
    lir_ins get = ebb_lir_at(b, var);
    get.op = LIR_GET;
    get.a = var;
    return ebb_lir_pinned(b, get);
}

void ebb_lir_break_if(lir_builder *b, lir_ref condition) {
    ebb_lir_pinned(b, (lir_ins){.op = LIR_BREAK_IF, .lanes = 1, .a = condition});
}

lir_ref ebb_lir_call(lir_builder *b, lir_helper *helper, lir_ref x, lir_ref y, lir_ref z) {
    return ebb_lir_pinned(b, (lir_ins){LIR_CALL, EBB_I64, 1, 0, x, y, z, (intptr_t)helper});
}

void ebb_lir_return_if(lir_builder *b, lir_ref status) {
    lir_ref wide = ebb_lir_convert(b, EBB_I64, status);
    ebb_lir_pinned(b, (lir_ins){.op = LIR_RETURN_IF, .type = EBB_I64, .lanes = 1, .a = wide});
}

void ebb_lir_poll(lir_builder *b, lir_ref attention) {
    lir_ref wide = ebb_lir_convert(b, EBB_I64, attention);
    ebb_lir_pinned(b, (lir_ins){LIR_POLL, EBB_I64, 1, .a = wide, .imm = (intptr_t)b->ctx});
}
