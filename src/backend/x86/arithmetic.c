/* Arithmetic in vector registers: floats, and integers with several lanes. */
#include "backend/x86/select.h"

enum { ROUND_QUIETLY = 8, POSITIVE_OR_NAN = 12, FUSED_FORMS = 3, FLOAT_VARIANTS = 4 };

static const uint16_t float_families[LIR_OP_COUNT] = {
    [LIR_ADD] = X86_VADDPS,         [LIR_SUB] = X86_VSUBPS,         [LIR_MUL] = X86_VMULPS,
    [LIR_DIV] = X86_VDIVPS,         [LIR_MIN] = X86_VMINPS,         [LIR_MAX] = X86_VMAXPS,
    [LIR_SQRT] = X86_VSQRTPS,       [LIR_ROUND] = X86_VROUNDPS,     [LIR_SCALE] = X86_VSCALEFPS,
    [LIR_EXPONENT] = X86_VGETEXPPS, [LIR_FRACTION] = X86_VGETMANTPS};

static bool is_bitwise(const lir_ins *ins) {
    return ins->op >= LIR_AND && ins->op <= LIR_XOR;
}

static int truth_table(const lir_ins *ins, int first, int second) {
    return ins->op == LIR_AND  ? first & second
           : ins->op == LIR_OR ? first | second
                               : first ^ second;
}

/* Whether x is an operation that nothing else needs, and that was not lifted out of this loop. */
static bool can_absorb(const selector *s, lir_ref x) {
    return is_bitwise(&s->code[x]) && s->values[x].uses == 1 && x > s->lir_loop;
}

/* AVX-512 rotates, and does two operations in one. */
static mir_ref bitwise_part(selector *s, const lir_ins *ins, int size, int i) {
    enum { FIRST = 0xF0, SECOND = 0xCC, THIRD = 0xAA }; /* The operands' own truth tables. */
    bool wide = lir_element_bytes(ins->type) == 8;
    lir_ref rotated = 0;
    int count = has_avx512(s) ? ebb_x86_rotation(s, ins, &rotated) : 0;
    if (count)
        return by_immediate(s, X86_VPROLD + wide, size, parts_of(s, rotated)[i], count);
    for (int k = 0; k < 2 && has_avx512(s); k++) {
        lir_ref x = k ? ins->b : ins->a, other = k ? ins->a : ins->b;
        const lir_ins *inner = &s->code[x];
        if (!can_absorb(s, x) || ebb_x86_rotation(s, inner, &rotated))
            continue;
        mir_ref both = ebb_x86_node(s, X86_VPTERNLOGD + wide, size, parts_of(s, inner->a)[i],
                                    parts_of(s, other)[i], parts_of(s, inner->b)[i]);
        return with_imm(s, both, truth_table(ins, truth_table(inner, FIRST, THIRD), SECOND));
    }
    int op =
        (ebb_is_float((ebb_dtype)ins->type) ? X86_VANDPS : X86_VPAND) + 2 * (ins->op - LIR_AND);
    return ebb_x86_binary(s, op + wide, size, parts_of(s, ins->a)[i], parts_of(s, ins->b)[i]);
}

static mir_ref float_part(selector *s, const lir_ins *ins, int i) {
    int width = lir_element_bytes(ins->type), size = vector_size(s, width, ins->lanes);
    int variant = float_variant(ins), op = float_families[ins->op] + variant;
    uint64_t sign = repeated((uint64_t)1 << (8 * width - 1), width);
    mir_ref a = parts_of(s, ins->a)[i], b = ins->b ? parts_of(s, ins->b)[i] : 0;
    switch (ins->op) {
    case LIR_NEG:
        return ebb_x86_binary(s, X86_VXORPS + (width == 8), size, a, ebb_mir_vector(s, sign, size));
    case LIR_ABS:
        return ebb_x86_binary(s, X86_VANDPS + (width == 8), size, a,
                              ebb_mir_vector(s, ~sign, size));
    case LIR_AND:
    case LIR_OR:
    case LIR_XOR: return bitwise_part(s, ins, size, i);
    case LIR_FMA:
        op = X86_VFMADD231PS + FUSED_FORMS * (FLOAT_VARIANTS * ins->aux + variant);
        return ebb_x86_fused(s, op, size, a, b, parts_of(s, ins->c)[i]);
    case LIR_SQRT:
    case LIR_EXPONENT:
    case LIR_FRACTION:
    case LIR_ROUND: {
        /* The scalar forms copy the other lanes from somewhere: from a, so as to wait for no more.
         */
        mir_ref result =
            ins->lanes == 1 ? ebb_x86_node(s, op, size, 0, a, a) : ebb_x86_unary(s, op, size, a);
        return with_imm(s, result,
                        ins->op == LIR_FRACTION ? POSITIVE_OR_NAN : ins->aux | ROUND_QUIETLY);
    }
    default: return ebb_x86_binary(s, op, size, a, b);
    }
}

void ebb_x86_select_float(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    for (int i = 0; i < count_parts(s, lir_element_bytes(ins->type), ins->lanes); i++)
        parts_of(s, x)[i] = float_part(s, ins, i);
}

/* AVX2 builds it from 32-bit halves: lo lo + ((hi lo + lo hi) << 32). */
static mir_ref multiply_wide(selector *s, int size, mir_ref a, mir_ref b) {
    if (s->nodes[a].op == MIR_CONSTANT) {
        mir_ref factor = a;
        a = b;
        b = factor;
    }
    bool known = s->nodes[b].op == MIR_CONSTANT;
    uint64_t factor = s->nodes[b].bits;
    if (known && __builtin_popcountll(factor) == 1)
        return by_immediate(s, X86_VPSLLQ, size, a, __builtin_ctzll(factor));
    if (has_avx512(s))
        return ebb_x86_binary(s, X86_VPMULLQ, size, a, b);
    mir_ref cross =
        ebb_x86_binary(s, X86_VPMULUDQ, size, by_immediate(s, X86_VPSRLQ, size, a, 32), b);
    if (!known || factor >> 32) {
        mir_ref upper = known ? ebb_mir_vector(s, factor >> 32, size)
                              : by_immediate(s, X86_VPSRLQ, size, b, 32);
        mir_ref other = ebb_x86_binary(s, X86_VPMULUDQ, size, a, upper);
        cross = ebb_x86_binary(s, X86_VPADDQ, size, cross, other);
    }
    mir_ref low = ebb_x86_binary(s, X86_VPMULUDQ, size, a, b);
    return ebb_x86_binary(s, X86_VPADDQ, size, low, by_immediate(s, X86_VPSLLQ, size, cross, 32));
}

static mir_ref shift_part(selector *s, const lir_ins *ins, int size, mir_ref a, mir_ref b) {
    bool wide = ins->type == EBB_I64;
    int32_t count = 0;
    bool known = ebb_mir_immediate(s, ins->b, &count);
    if (ins->op == LIR_SAR && (!wide || has_avx512(s)))
        return known ? by_immediate(s, X86_VPSRAD + wide, size, a, count)
                     : ebb_x86_binary(s, X86_VPSRAVD + wide, size, a, b);
    mir_ref sign = 0;
    if (ins->op == LIR_SAR) { /* A negative number is shifted as its complement. */
        sign = ebb_x86_binary(s, X86_VPCMPGTQ, size, ebb_mir_vector(s, 0, size), a);
        a = ebb_x86_binary(s, X86_VPXOR, size, a, sign);
    }
    bool left = ins->op == LIR_SHL;
    mir_ref result = known
                         ? by_immediate(s, (left ? X86_VPSLLD : X86_VPSRLD) + wide, size, a, count)
                         : ebb_x86_binary(s, (left ? X86_VPSLLVD : X86_VPSRLVD) + wide, size, a, b);
    return sign ? ebb_x86_binary(s, X86_VPXOR, size, result, sign) : result;
}

static mir_ref extreme_part(selector *s, const lir_ins *ins, int size, mir_ref a, mir_ref b) {
    bool least = ins->op == LIR_MIN;
    if (ins->type != EBB_I64 || has_avx512(s))
        return ebb_x86_binary(s, (least ? X86_VPMINSD : X86_VPMAXSD) + ins->type - EBB_I32, size, a,
                              b);
    mir_ref greater = ebb_x86_binary(s, X86_VPCMPGTQ, size, a, b);
    return ebb_x86_blend(s, 8, size, greater, least ? b : a, least ? a : b);
}

static mir_ref integer_part(selector *s, const lir_ins *ins, int i) {
    bool wide = ins->type == EBB_I64;
    int size = vector_size(s, wide ? 8 : 4, ins->lanes);
    mir_ref a = parts_of(s, ins->a)[i], b = ins->b ? parts_of(s, ins->b)[i] : 0;
    switch (ins->op) {
    case LIR_ADD: return ebb_x86_binary(s, X86_VPADDD + wide, size, a, b);
    case LIR_SUB: return ebb_x86_binary(s, X86_VPSUBD + wide, size, a, b);
    case LIR_MUL:
        return wide ? multiply_wide(s, size, a, b) : ebb_x86_binary(s, X86_VPMULLD, size, a, b);
    case LIR_MIN:
    case LIR_MAX: return extreme_part(s, ins, size, a, b);
    case LIR_NEG: return ebb_x86_binary(s, X86_VPSUBD + wide, size, ebb_mir_vector(s, 0, size), a);
    case LIR_ABS: {
        if (!wide || has_avx512(s))
            return ebb_x86_unary(s, X86_VPABSD + wide, size, a);
        mir_ref negated = ebb_x86_binary(s, X86_VPSUBQ, size, ebb_mir_vector(s, 0, size), a);
        return ebb_x86_blend(s, 8, size, a, negated, a);
    }
    case LIR_AND:
    case LIR_OR:
    case LIR_XOR: return bitwise_part(s, ins, size, i);
    case LIR_NOT: return ebb_x86_binary(s, X86_VPXOR, size, a, ebb_mir_vector(s, UINT64_MAX, size));
    default: return shift_part(s, ins, size, a, b);
    }
}

void ebb_x86_select_integer_lanes(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    for (int i = 0; i < count_parts(s, lir_element_bytes(ins->type), ins->lanes); i++)
        parts_of(s, x)[i] = integer_part(s, ins, i);
}
