/* Arithmetic in general registers. */
#include "backend/x86/select.h"

mir_test ebb_x86_compare_integers(selector *s, lir_op op, lir_ref x, lir_ref y) {
    /* By signedness, by whether the operands are swapped, and by comparison. */
    static const uint8_t conditions[2][2][4] = {
        {{CC_EQUAL, CC_NOT_EQUAL, CC_BELOW, CC_BELOW_EQUAL},
         {CC_EQUAL, CC_NOT_EQUAL, CC_ABOVE, CC_ABOVE_EQUAL}},
        {{CC_EQUAL, CC_NOT_EQUAL, CC_LESS, CC_LESS_EQUAL},
         {CC_EQUAL, CC_NOT_EQUAL, CC_GREATER, CC_GREATER_EQUAL}}};
    int type = s->code[x].type, size = lir_element_bytes(type);
    bool swapped = s->code[x].op == LIR_CONST;
    lir_ref second = swapped ? x : y;
    mir_ref first = *parts_of(s, swapped ? y : x);
    int32_t imm = 0;
    mir_ref flags = ebb_mir_immediate(s, second, &imm)
                        ? by_immediate(s, X86_CMP_IMM, size, first, imm)
                        : ebb_x86_binary(s, X86_CMP, size, first, *parts_of(s, second));
    return (mir_test){flags, conditions[type != EBB_U32][swapped][op - LIR_EQ]};
}

mir_ref ebb_x86_choose(selector *s, int size, mir_test test, mir_ref yes, mir_ref no) {
    if (mir_is_constant(&s->nodes[yes])) /* A constant is best loaded straight into the result. */
        return with_imm(s, ebb_x86_node(s, X86_CMOVO, size, yes, test.flags, no),
                        test.condition ^ 1);
    return with_imm(s, ebb_x86_node(s, X86_CMOVO, size, no, test.flags, yes), test.condition);
}

static mir_ref multiply_by(selector *s, int size, mir_ref x, int32_t factor) {
    if (factor > 0 && !(factor & (factor - 1)))
        return by_immediate(s, X86_SHL_IMM, size, x, __builtin_ctz((unsigned)factor));
    return by_immediate(s, X86_IMUL_IMM, size, x, factor);
}

/* Granlund and Montgomery (1994), figure 5.2: a 64-bit signed quotient, for a divisor above 1. */
static mir_ref quotient_by(selector *s, mir_ref x, int32_t divisor) {
    int shift = 31 - __builtin_clz((unsigned)divisor - 1);
    uint64_t magic = 0, remainder = (uint64_t)1 << shift; /* 2^(64 + shift) / divisor + 1 */
    for (int digit = 0; digit < 2; digit++) {
        magic = magic << 32 | (remainder << 32) / (uint64_t)divisor;
        remainder = (remainder << 32) % (uint64_t)divisor;
    }
    mir_ref factor = ebb_mir_integer(s, magic + 1);
    mir_ref upper = with_imm(s, ebb_x86_node(s, X86_IMUL_WIDE, 8, factor, 0, x), RDX);
    mir_ref rounded_down =
        by_immediate(s, X86_SAR_IMM, 8, ebb_x86_binary(s, X86_ADD, 8, upper, x), shift);
    return ebb_x86_binary(s, X86_SUB, 8, rounded_down, by_immediate(s, X86_SAR_IMM, 8, x, 63));
}

static mir_ref divide(selector *s, const lir_ins *ins, int size, mir_ref a, mir_ref b) {
    bool is_signed = ins->type != EBB_U32;
    int32_t divisor = 0;
    if (!ebb_mir_immediate(s, ins->b, &divisor) || divisor < 2)
        return with_imm(s, ebb_x86_node(s, is_signed ? X86_IDIV : X86_DIV, size, a, 0, b),
                        ins->op == LIR_DIV ? RAX : RDX);
    if (size == 4)
        a = ebb_x86_unary(s, is_signed ? X86_MOVSXD : X86_MOV, 4, a);
    mir_ref quotient = quotient_by(s, a, divisor);
    if (ins->op == LIR_DIV)
        return quotient;
    return ebb_x86_binary(s, X86_SUB, size, a, multiply_by(s, size, quotient, divisor));
}

/* Each of these instructions is followed by its form with an immediate. */
static const uint16_t binary_ops[LIR_OP_COUNT] = {
    [LIR_ADD] = X86_ADD,  [LIR_SUB] = X86_SUB,  [LIR_MUL] = X86_IMUL,
    [LIR_AND] = X86_AND,  [LIR_OR] = X86_OR,    [LIR_XOR] = X86_XOR,
    [LIR_SHL] = X86_SHLX, [LIR_SHR] = X86_SHRX, [LIR_SAR] = X86_SARX};

int ebb_x86_rotation(const selector *s, const lir_ins *ins, lir_ref *rotated) {
    bool swapped = s->code[ins->b].op == LIR_SHL;
    const lir_ins *up = &s->code[swapped ? ins->b : ins->a];
    const lir_ins *down = &s->code[swapped ? ins->a : ins->b];
    int32_t left = 0, right = 0;
    *rotated = up->a;
    bool rotates = ins->op == LIR_OR && up->op == LIR_SHL && down->op == LIR_SHR &&
                   up->a == down->a && ebb_mir_immediate(s, up->b, &left) &&
                   ebb_mir_immediate(s, down->b, &right) &&
                   left + right == 8 * lir_element_bytes(ins->type);
    return rotates ? left : 0;
}

static mir_ref binary(selector *s, const lir_ins *ins, int size) {
    lir_ref rotated = 0;
    int count = ebb_x86_rotation(s, ins, &rotated);
    if (count)
        return by_immediate(s, X86_RORX, size, *parts_of(s, rotated), 8 * size - count);
    int op = binary_ops[ins->op];
    bool swapped = ebb_x86_descriptions[op].traits & COMMUTES && s->code[ins->a].op == LIR_CONST;
    lir_ref second = swapped ? ins->a : ins->b;
    mir_ref a = *parts_of(s, swapped ? ins->b : ins->a), b = *parts_of(s, second);
    int32_t imm = 0;
    if (!ebb_mir_immediate(s, second, &imm))
        return ins->op >= LIR_SHL ? ebb_x86_binary(s, op, size, b, a)
                                  : ebb_x86_binary(s, op, size, a, b);
    if (ins->op == LIR_ADD)
        return ebb_x86_memory(s, X86_LEA, size, 0, 0, (mir_address){.base = a, .offset = imm});
    return ins->op == LIR_MUL ? multiply_by(s, size, a, imm)
                              : by_immediate(s, op + 1, size, a, imm);
}

static mir_ref integer(selector *s, const lir_ins *ins) {
    int size = lir_element_bytes(ins->type);
    mir_ref a = *parts_of(s, ins->a), b = ins->b ? *parts_of(s, ins->b) : 0;
    switch (ins->op) {
    case LIR_NEG: return ebb_x86_unary(s, X86_NEG, size, a);
    case LIR_NOT: return ebb_x86_unary(s, X86_NOT, size, a);
    case LIR_ABS: {
        mir_ref negated = ebb_x86_unary(s, X86_NEG, size, a);
        mir_test negative = {by_immediate(s, X86_CMP_IMM, size, a, 0), CC_LESS};
        return ebb_x86_choose(s, size, negative, negated, a);
    }
    case LIR_MIN:
        return ebb_x86_choose(s, size, ebb_x86_compare_integers(s, LIR_LT, ins->a, ins->b), a, b);
    case LIR_MAX:
        return ebb_x86_choose(s, size, ebb_x86_compare_integers(s, LIR_LT, ins->a, ins->b), b, a);
    case LIR_DIV:
    case LIR_REM: return divide(s, ins, size, a, b);
    default: return binary(s, ins, size);
    }
}

void ebb_x86_select_integer(selector *s, lir_ref x) {
    *parts_of(s, x) = integer(s, &s->code[x]);
}
