/* Conversions. AVX2 has none for vectors of i64 or u32, so those are built from the fact that
 * 2^52 + n holds a small whole number n in its lowest bits. */
#include "backend/x86/select.h"

#include <string.h>

enum { ODD_LANES = 0xAA, ROUND_QUIETLY = 8 };

static mir_ref doubles(selector *s, double value, int size) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return ebb_mir_vector(s, bits, size);
}

static mir_ref floats(selector *s, float value, int size) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return ebb_mir_vector(s, repeated(bits, 4), size);
}

static mir_ref with_upper_words(selector *s, int size, mir_ref lower, mir_ref upper) {
    return with_imm(s, ebb_x86_binary(s, X86_VPBLENDD, size, lower, upper), ODD_LANES);
}

/* Each half becomes a double exactly, so only their sum rounds. */
static mir_ref i64_to_f64(selector *s, int size, mir_ref x) {
    mir_ref lower = with_upper_words(s, size, x, doubles(s, 0x1p52, size));
    mir_ref upper = by_immediate(s, X86_VPSRLQ, size, x, 32);
    upper = ebb_x86_binary(s, X86_VPXOR, size, upper, doubles(s, 0x1p84 + 0x1p63, size));
    upper = ebb_x86_binary(s, X86_VSUBPD, size, upper, doubles(s, 0x1p84 + 0x1p63 + 0x1p52, size));
    return ebb_x86_binary(s, X86_VADDPD, size, upper, lower);
}

static mir_ref truncated(selector *s, int size, mir_ref x) {
    return by_immediate(s, X86_VROUNDPD, size, x, LIR_TOWARDS_ZERO | ROUND_QUIETLY);
}

static mir_ref as_low_word(selector *s, int size, mir_ref whole) {
    return ebb_x86_binary(s, X86_VADDPD, size, whole, doubles(s, 0x1.8p52, size));
}

static mir_ref f64_to_i64(selector *s, int size, mir_ref x) {
    mir_ref whole = truncated(s, size, x);
    mir_ref upper = ebb_x86_binary(s, X86_VMULPD, size, whole, doubles(s, 0x1p-32, size));
    upper = by_immediate(s, X86_VROUNDPD, size, upper, LIR_DOWN | ROUND_QUIETLY);
    mir_ref lower =
        ebb_x86_fused(s, X86_VFNMADD231PD, size, upper, doubles(s, 0x1p32, size), whole);
    upper = by_immediate(s, X86_VPSLLQ, size, as_low_word(s, size, upper), 32);
    return with_upper_words(s, size, as_low_word(s, size, lower), upper);
}

static mir_ref f64_to_low_word(selector *s, int size, mir_ref x) {
    return as_low_word(s, size, truncated(s, size, x));
}

static mir_ref low_word_to_f64(selector *s, int size, mir_ref x) {
    mir_ref bias = doubles(s, 0x1p52, size);
    return ebb_x86_binary(s, X86_VSUBPD, size, ebb_x86_binary(s, X86_VPOR, size, x, bias), bias);
}

static mir_ref u32_to_f32(selector *s, int size, mir_ref x) {
    mir_ref upper = ebb_x86_unary(s, X86_VCVTDQ2PS, size, by_immediate(s, X86_VPSRLD, size, x, 16));
    mir_ref lower =
        ebb_x86_binary(s, X86_VPAND, size, x, ebb_mir_vector(s, repeated(0xFFFF, 4), size));
    lower = ebb_x86_unary(s, X86_VCVTDQ2PS, size, lower);
    return ebb_x86_fused(s, X86_VFMADD231PS, size, upper, floats(s, 0x1p16f, size), lower);
}

/* From 2^31 the signed conversion gives just the top bit, and a second one gives the rest. */
static mir_ref f32_to_u32(selector *s, int size, mir_ref x) {
    mir_ref small = ebb_x86_unary(s, X86_VCVTTPS2DQ, size, x);
    mir_ref excess = ebb_x86_binary(s, X86_VSUBPS, size, x, floats(s, 0x1p31f, size));
    excess = ebb_x86_unary(s, X86_VCVTTPS2DQ, size, excess);
    excess =
        ebb_x86_binary(s, X86_VPAND, size, excess, by_immediate(s, X86_VPSRAD, size, small, 31));
    return ebb_x86_binary(s, X86_VPOR, size, small, excess);
}

/* The other lanes come from a zero, so that the result waits for nothing else. */
static mir_ref integer_to_float(selector *s, ebb_dtype to, int size, mir_ref x) {
    return ebb_x86_binary(s, X86_VCVTSI2SS + (to == EBB_F64), size, ebb_mir_vector(s, 0, 16), x);
}

/* Of results in half a register each. */
static void join_halves(selector *s, const mir_ref *halves, int lanes, mir_ref *out) {
    int count = count_parts(s, 8, lanes) > 1 ? 2 : 1;
    for (int i = 0; i < count_parts(s, 4, lanes); i++)
        out[i] = ebb_x86_join_pieces(s, &halves[2 * i], count, s->target->vector_bytes / 2);
}

/* Lane by lane: going through f64 would round twice. */
static void i64_to_f32(selector *s, const mir_ref *in, int lanes, mir_ref *out) {
    mir_ref quarters[MAX_PARTS] = {0};
    for (int lane = 0; lane < lanes; lane += 2) {
        mir_ref pair[2];
        for (int k = 0; k < 2; k++)
            pair[k] = integer_to_float(s, EBB_F32, 8, ebb_x86_extract(s, in, 8, lane + k));
        mir_ref both = ebb_x86_binary(s, X86_VPUNPCKLDQ, 16, pair[0], pair[1]);
        mir_ref *quarter = &quarters[lane / 4];
        *quarter = lane % 4 ? ebb_x86_binary(s, X86_VPUNPCKLQDQ, 16, *quarter, both) : both;
    }
    join_halves(s, quarters, lanes, out);
}

/* An instruction, then steps that AVX2 needs, and at last perhaps the low words of the lanes. */
typedef struct {
    uint16_t op;
    mir_ref (*each_part)(selector *s, int size, mir_ref x);
} recipe;

static const uint16_t avx512_conversions[EBB_STACK][EBB_STACK] = {
    [EBB_I64] = {[EBB_F32] = X86_VCVTQQ2PS, [EBB_F64] = X86_VCVTQQ2PD},
    [EBB_U32] = {[EBB_F32] = X86_VCVTUDQ2PS, [EBB_F64] = X86_VCVTUDQ2PD},
    [EBB_F32] = {[EBB_I64] = X86_VCVTTPS2QQ, [EBB_U32] = X86_VCVTTPS2UDQ},
    [EBB_F64] = {[EBB_I64] = X86_VCVTTPD2QQ, [EBB_U32] = X86_VCVTTPD2UDQ}};

static const recipe recipes[EBB_STACK][EBB_STACK] = {
    [EBB_I32] = {[EBB_I64] = {X86_VPMOVSXDQ, NULL},
                 [EBB_F32] = {X86_VCVTDQ2PS, NULL},
                 [EBB_F64] = {X86_VCVTDQ2PD, NULL}},
    [EBB_I64] = {[EBB_F64] = {0, i64_to_f64}},
    [EBB_U32] = {[EBB_I64] = {X86_VPMOVZXDQ, NULL},
                 [EBB_F32] = {0, u32_to_f32},
                 [EBB_F64] = {X86_VPMOVZXDQ, low_word_to_f64}},
    [EBB_F32] = {[EBB_I32] = {X86_VCVTTPS2DQ, NULL},
                 [EBB_I64] = {X86_VCVTPS2PD, f64_to_i64},
                 [EBB_U32] = {0, f32_to_u32},
                 [EBB_F64] = {X86_VCVTPS2PD, NULL}},
    [EBB_F64] = {[EBB_I32] = {X86_VCVTTPD2DQ, NULL},
                 [EBB_I64] = {0, f64_to_i64},
                 [EBB_U32] = {0, f64_to_low_word},
                 [EBB_F32] = {X86_VCVTPD2PS, NULL}}};

static void convert_lanes(selector *s, ebb_dtype from, ebb_dtype to, const mir_ref *in, int lanes,
                          mir_ref *out) {
    recipe how = recipes[from][to];
    if (has_avx512(s) && avx512_conversions[from][to]) {
        how = (recipe){avx512_conversions[from][to], NULL};
    } else if (from == EBB_I64 && to == EBB_F32) {
        i64_to_f32(s, in, lanes, out);
        return;
    }
    bool widens = lir_element_bytes(to) > lir_element_bytes(from);
    bool narrows = lir_element_bytes(to) < lir_element_bytes(from);
    int width = lir_element_bytes(widens ? to : from), size = vector_size(s, width, lanes);
    mir_ref wide[MAX_PARTS] = {0}, *converted = narrows ? wide : out;
    if (widens) {
        ebb_x86_widen(s, how.op, in, lanes, wide);
        in = wide;
    }
    for (int i = 0; i < count_parts(s, width, lanes); i++) {
        converted[i] = how.op && !widens ? ebb_x86_unary(s, how.op, size, in[i]) : in[i];
        if (how.each_part)
            converted[i] = how.each_part(s, size, converted[i]);
    }
    if (narrows && how.op)
        join_halves(s, wide, lanes, out);
    else if (narrows)
        ebb_x86_narrow(s, wide, lanes, out);
}

static mir_ref convert_scalar(selector *s, ebb_dtype from, ebb_dtype to, mir_ref x) {
    if (ebb_is_float(from) && ebb_is_float(to))
        return ebb_x86_node(s, to == EBB_F64 ? X86_VCVTSS2SD : X86_VCVTSD2SS, 16, 0, x, x);
    if (ebb_is_float(from))
        return ebb_x86_unary(s, X86_VCVTTSS2SI + (from == EBB_F64), to == EBB_I32 ? 4 : 8, x);
    if (from == EBB_U32 && to != EBB_I32)
        x = ebb_x86_unary(s, X86_MOV, 4, x);
    if (ebb_is_float(to))
        return integer_to_float(s, to, from == EBB_I32 ? 4 : 8, x);
    return from == EBB_I32 && to == EBB_I64 ? ebb_x86_unary(s, X86_MOVSXD, 8, x) : x;
}

static void convert_bool(selector *s, const lir_ins *ins, mir_ref *out) {
    if (in_general_register(ins)) {
        *out = *ebb_mir_form(s, ins->a, FORM_BIT);
        return;
    }
    int width = lir_element_bytes(ins->type), size = vector_size(s, width, ins->lanes);
    mir_ref one = ebb_mir_vector(s, repeated(1, width), size);
    if (ebb_is_float((ebb_dtype)ins->type))
        one = width == 8 ? doubles(s, 1, size) : floats(s, 1, size);
    const mir_ref *mask = ebb_mir_form(s, ins->a, width);
    for (int i = 0; i < count_parts(s, width, ins->lanes); i++)
        out[i] = ebb_x86_blend(s, width, size, mask[i], one, ebb_mir_vector(s, 0, size));
}

static void bitcast(selector *s, const lir_ins *ins, mir_ref *out) {
    int width = lir_element_bytes(ins->type);
    memcpy(out, parts_of(s, ins->a), (size_t)count_parts(s, width, ins->lanes) * sizeof *out);
    if (in_general_register(ins) != in_general_register(&s->code[ins->a]))
        *out = ebb_x86_unary(
            s, (in_general_register(ins) ? X86_VMOVD_OUT : X86_VMOVD) + (width == 8), 16, *out);
}

void ebb_x86_select_conversion(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    ebb_dtype from = (ebb_dtype)s->code[ins->a].type, to = (ebb_dtype)ins->type;
    mir_ref *out = parts_of(s, x);
    if (ins->op == LIR_BITCAST)
        bitcast(s, ins, out);
    else if (from == EBB_BOOL)
        convert_bool(s, ins, out);
    else if (ins->lanes == 1)
        *out = convert_scalar(s, from, to, *parts_of(s, ins->a));
    else
        convert_lanes(s, from, to, parts_of(s, ins->a), ins->lanes, out);
}
