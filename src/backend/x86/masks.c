/* Masks, which are vectors with AVX2 and have registers of their own with AVX-512. */
#include "backend/x86/select.h"

void ebb_avx2_change_form(selector *s, const mir_ref *in, int from, int to, int lanes,
                          mir_ref *out) {
    if (to == FORM_BIT)
        *out = by_immediate(s, X86_AND_IMM, 4, ebb_x86_unary(s, X86_VMOVD_OUT, 16, *in), 1);
    else if (from == FORM_BIT)
        *out = ebb_x86_unary(s, X86_VMOVQ, 16, ebb_x86_unary(s, X86_NEG, 8, *in));
    else if (to == 8)
        ebb_x86_widen(s, X86_VPMOVSXDQ, in, lanes, out);
    else
        ebb_x86_narrow(s, in, lanes, out);
}

static mir_ref first_bits(selector *s, mir_ref mask, int count) {
    return by_immediate(s, X86_AND_IMM, 4, ebb_x86_unary(s, X86_KMOVW_OUT, 0, mask),
                        (1 << count) - 1);
}

/* A bit goes to all the lanes of its mask. */
void ebb_avx512_change_form(selector *s, const mir_ref *in, int from, int to, int lanes,
                            mir_ref *out) {
    if (to == FORM_BIT)
        *out = first_bits(s, *in, 1);
    else if (from == FORM_BIT)
        *out = ebb_x86_unary(s, X86_KMOVW_IN, 0, ebb_x86_unary(s, X86_NEG, 4, *in));
    else if (lanes <= 8)
        *out = *in;
    else if (to == 8)
        for (int i = 0; i < lanes / 8; i++)
            out[i] = i % 2 ? by_immediate(s, X86_KSHIFTRW, 0, in[i / 2], 8) : in[i / 2];
    else
        for (int i = 0; i < lanes / 16; i++)
            out[i] = ebb_x86_binary(s, X86_KUNPCKBW, 0, in[2 * i + 1], in[2 * i]);
}

mir_ref ebb_x86_invert(selector *s, int size, mir_ref mask) {
    if (has_avx512(s))
        return ebb_x86_unary(s, X86_KNOTW, 0, mask);
    return ebb_x86_binary(s, X86_VXORPS, size, mask, ebb_mir_vector(s, UINT64_MAX, size));
}

/* AVX2 has only "equal" and, with signs, "greater". */
static mir_ref compare_integers(selector *s, lir_op op, int type, int size, mir_ref a, mir_ref b) {
    bool wide = type == EBB_I64, strict = op == LIR_LT;
    if (op == LIR_EQ || op == LIR_NE) {
        mir_ref equal = ebb_x86_binary(s, X86_VPCMPEQD + wide, size, a, b);
        return op == LIR_EQ ? equal : ebb_x86_invert(s, size, equal);
    }
    if (type == EBB_U32) {
        mir_ref least = ebb_x86_binary(s, X86_VPMINUD, size, a, b);
        mir_ref is_least = ebb_x86_binary(s, X86_VPCMPEQD, size, least, strict ? b : a);
        return strict ? ebb_x86_invert(s, size, is_least) : is_least;
    }
    if (strict)
        return ebb_x86_binary(s, X86_VPCMPGTD + wide, size, b, a);
    return ebb_x86_invert(s, size, ebb_x86_binary(s, X86_VPCMPGTD + wide, size, a, b));
}

mir_ref ebb_x86_compare(selector *s, lir_op op, const lir_ins *operand, mir_ref a, mir_ref b) {
    static const uint8_t predicates[] = {0, 4, 1, 2};
    int size = vector_size(s, lir_element_bytes(operand->type), operand->lanes);
    int instruction = X86_VPCMPD + operand->type - EBB_I32;
    if (ebb_is_float((ebb_dtype)operand->type))
        instruction = (has_avx512(s) ? X86_VCMPPS_MASK : X86_VCMPPS) + float_variant(operand);
    else if (!has_avx512(s))
        return compare_integers(s, op, operand->type, size, a, b);
    return with_imm(s, ebb_x86_binary(s, instruction, size, a, b), predicates[op - LIR_EQ]);
}

mir_test ebb_x86_test_mask(selector *s, const mir_ref *in, int width, int lanes) {
    int count = count_parts(s, width, lanes), bytes = width * lanes;
    mir_ref merged = in[0];
    for (int i = 1; i < count - has_avx512(s); i++)
        merged = ebb_x86_binary(s, has_avx512(s) ? X86_KORW : X86_VORPS, 32, merged, in[i]);
    if (has_avx512(s) && lanes < 8)
        return is_nonzero(s, 4, first_bits(s, merged, lanes));
    if (has_avx512(s))
        return (mir_test){
            ebb_x86_binary(s, X86_KORTESTB + (lanes / count == 16), 0, merged, in[count - 1]),
            CC_NOT_EQUAL};
    if (bytes >= 16)
        return is_nonzero(s, 4,
                          ebb_x86_unary(s, X86_VMOVMSKPS, vector_size(s, width, lanes), merged));
    return is_nonzero(s, bytes, ebb_x86_unary(s, X86_VMOVD_OUT + (bytes == 8), 16, merged));
}

static mir_ref masked(selector *s, int op, int size, mir_ref mask, mir_ref yes, mir_ref no) {
    mir_ref ref = ebb_x86_node(s, op, size, 0, no, yes);
    s->nodes[ref].in[IN_INDEX] = current(s, mask);
    return ref;
}

mir_ref ebb_x86_blend(selector *s, int width, int size, mir_ref mask, mir_ref yes, mir_ref no) {
    if (s->nodes[yes].kind == MASK) {
        mir_ref taken = ebb_x86_binary(s, X86_KANDW, 0, mask, yes);
        return ebb_x86_binary(s, X86_KORW, 0, taken, ebb_x86_binary(s, X86_KANDNW, 0, mask, no));
    }
    if (has_avx512(s) && is_zero(s, no))
        return masked(s, X86_VMOVDQU32 + (width == 8), size, mask, yes, 0);
    if (has_avx512(s))
        return masked(s, X86_VBLENDMPS + (width == 8), size, mask, yes, no);
    if (is_zero(s, no))
        return ebb_x86_binary(s, X86_VANDPS, size, mask, yes);
    if (is_zero(s, yes))
        return ebb_x86_binary(s, X86_VANDNPS, size, mask, no);
    return masked(s, X86_VBLENDVPS + (width == 8), size, mask, yes, no);
}

mir_ref ebb_x86_mask_from_ones(selector *s, int width, int size, mir_ref ones) {
    if (has_avx512(s))
        return ebb_x86_binary(s, X86_VPTESTMD + (width == 8), size, ones, ones);
    return ebb_x86_binary(s, X86_VPSUBD + (width == 8), size, ebb_mir_vector(s, 0, size), ones);
}

mir_ref ebb_x86_bytes_from_mask(selector *s, mir_ref mask, int lanes) {
    if (has_avx512(s))
        return ebb_x86_unary(s, X86_VPABSB, 16, ebb_x86_unary(s, X86_VPMOVM2B, 16, mask));
    mir_ref upper = ebb_x86_piece(s, mask, 16, lanes >= 8);
    mir_ref words = ebb_x86_binary(s, X86_VPACKSSDW, 16, mask, upper);
    return ebb_x86_unary(s, X86_VPABSB, 16, ebb_x86_binary(s, X86_VPACKSSWB, 16, words, words));
}
