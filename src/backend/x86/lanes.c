/* Moving lanes about. */
#include "backend/x86/select.h"

/* Shuffle controls, named by the lanes that come first. */
enum { LANE_1 = 0x55, LANES_2_3 = 0xEE, LANES_0_2 = 0x88, LANES_0_2_1_3 = 0xD8 };

static mir_ref load_part_of(selector *s, mir_address at, int op, int bytes, int offset) {
    at.offset += offset;
    mir_ref load = ebb_x86_memory(s, op, bytes, 0, 0, at);
    s->nodes[load].movable = op != X86_MOVSXD;
    return load;
}

mir_ref ebb_x86_piece(selector *s, mir_ref x, int bytes, int index) {
    mir_address at;
    if (index == 0)
        return x;
    if (ebb_mir_loaded_from(s, x, &at))
        return load_part_of(s, at, X86_VMOVUPS, bytes, bytes * index);
    return by_immediate(s, bytes == 16 ? X86_VEXTRACTF128 : X86_VEXTRACTF32X8,
                        bytes * index == 16 ? 32 : 64, x, index);
}

mir_ref ebb_x86_join_pieces(selector *s, const mir_ref *pieces, int count, int bytes) {
    if (count == 1)
        return *pieces;
    mir_ref lower = ebb_x86_join_pieces(s, pieces, count / 2, bytes);
    mir_ref upper = ebb_x86_join_pieces(s, pieces + count / 2, count / 2, bytes);
    int size = count * bytes, op = size == 32 ? X86_VINSERTF128 : X86_VINSERTF32X8;
    return with_imm(s, ebb_x86_binary(s, op, size, lower, upper), 1);
}

void ebb_x86_widen(selector *s, int op, const mir_ref *in, int lanes, mir_ref *out) {
    int size = vector_size(s, 8, lanes);
    for (int i = 0; i < count_parts(s, 8, lanes); i++)
        out[i] = ebb_x86_unary(s, op, size, ebb_x86_piece(s, in[i / 2], size / 2, i % 2));
}

static mir_ref low_words_of_both(selector *s, mir_ref first, mir_ref second) {
    static const int32_t even[] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    if (has_avx512(s))
        return ebb_x86_node(s, X86_VPERMT2D, 64, first, ebb_mir_table(s, even, 64), second);
    mir_ref mixed = with_imm(s, ebb_x86_binary(s, X86_VSHUFPS, 32, first, second), LANES_0_2);
    return by_immediate(s, X86_VPERMQ, 32, mixed, LANES_0_2_1_3);
}

void ebb_x86_narrow(selector *s, const mir_ref *in, int lanes, mir_ref *out) {
    if (lanes == 1) {
        *out = *in;
    } else if (count_parts(s, 8, lanes) > 1) {
        for (int i = 0; i < count_parts(s, 4, lanes); i++)
            out[i] = low_words_of_both(s, in[2 * i], in[2 * i + 1]);
    } else if (has_avx512(s)) {
        *out = ebb_x86_unary(s, X86_VPMOVQD, vector_size(s, 8, lanes), *in);
    } else {
        mir_ref upper = ebb_x86_piece(s, *in, 16, lanes / 4);
        *out = with_imm(s, ebb_x86_binary(s, X86_VSHUFPS, 16, *in, upper), LANES_0_2);
    }
}

void ebb_x86_extract_pair(selector *s, const mir_ref *in, int width, int first, mir_ref out[2]) {
    int offset = first * width % s->target->vector_bytes;
    mir_ref part = in[first * width / s->target->vector_bytes];
    mir_address at;
    if (ebb_mir_loaded_from(s, part, &at)) {
        for (int k = 0; k < 2; k++)
            out[k] = load_part_of(s, at, width == 8 ? X86_MOV : X86_MOVSXD, 8, offset + k * width);
        return;
    }
    part = ebb_x86_piece(s, part, 16, offset / 16);
    mir_ref lower = ebb_x86_unary(s, X86_VMOVQ_OUT, 16, part);
    mir_ref upper = with_imm(s, ebb_x86_unary(s, X86_VPEXTRQ, 16, part), 1);
    mir_ref pair = offset % 16 ? upper : lower;
    out[0] = width == 8 ? lower : ebb_x86_unary(s, X86_MOVSXD, 8, pair);
    out[1] = width == 8 ? upper : with_imm(s, ebb_x86_unary(s, X86_SAR_IMM, 8, pair), 32);
}

/* The first part of x, in a vector or mask register. */
static mir_ref first_part(selector *s, lir_ref x, int width) {
    mir_ref part = *operand_parts(s, x, width);
    return s->nodes[part].kind ? part : ebb_x86_unary(s, X86_VMOVD + (width == 8), 16, part);
}

static void select_splat(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    bool mask = ins->type == EBB_BOOL;
    int width = mask ? 4 : made_width(s, x), size = vector_size(s, mask ? 8 : width, ins->lanes);
    int op = X86_VPBROADCASTD + (width == 8);
    mir_address at;
    if (mask && has_avx512(s)) {
        mir_ref all = 0;
        ebb_avx512_change_form(s, ebb_mir_form(s, ins->a, FORM_BIT), FORM_BIT, 4, 1, &all);
        ebb_mir_fill(s, x, all);
    } else if (!mask && ebb_mir_loaded_from(s, *parts_of(s, ins->a), &at)) {
        ebb_mir_fill(s, x, ebb_x86_memory(s, op, size, 0, 0, at));
    } else {
        ebb_mir_fill(s, x, ebb_x86_unary(s, op, size, first_part(s, ins->a, width)));
    }
}

static void select_half(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    int width = made_width(s, x), bytes = width * ins->lanes;
    const mir_ref *in = operand_parts(s, ins->a, width);
    mir_ref *out = result_parts(s, x, width);
    if (ins->aux == 0) {
        *out = *in;
    } else if (s->nodes[*in].kind == MASK) {
        *out = by_immediate(s, X86_KSHIFTRW, 0, *in, ins->lanes);
    } else if (bytes >= 16) {
        *out = ebb_x86_piece(s, *in, bytes, 1);
    } else {
        *out = with_imm(s, ebb_x86_unary(s, X86_VPSHUFD, 16, *in), bytes == 8 ? LANES_2_3 : LANE_1);
    }
    if (ins->type != EBB_BOOL && in_general_register(ins))
        *out = ebb_x86_unary(s, X86_VMOVD_OUT + (width == 8), 16, *out);
}

/* The bits past a mask's last lane hold anything. */
static mir_ref join_masks(selector *s, mir_ref lower, mir_ref upper, int half) {
    if (half < 8)
        lower = by_immediate(s, X86_KSHIFTLW, 0, lower, 8 - half);
    mir_ref both = ebb_x86_binary(s, X86_KUNPCKBW, 0, upper, lower);
    return half < 8 ? by_immediate(s, X86_KSHIFTRW, 0, both, 8 - half) : both;
}

static void select_join(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    int width = made_width(s, x), half_bytes = width * ins->lanes / 2;
    mir_ref *out = result_parts(s, x, width);
    mir_ref lower = first_part(s, ins->a, width);
    mir_ref upper = first_part(s, ins->b, width);
    if (s->nodes[lower].kind == MASK)
        *out = join_masks(s, lower, upper, ins->lanes / 2);
    else if (half_bytes >= 16)
        *out = ebb_x86_join_pieces(s, (mir_ref[]){lower, upper}, 2, half_bytes);
    else
        *out = ebb_x86_binary(s, X86_VPUNPCKLDQ + (half_bytes == 8), 16, lower, upper);
}

void ebb_x86_select_lanes(selector *s, lir_ref x) {
    switch (s->code[x].op) {
    case LIR_SPLAT: select_splat(s, x); break;
    case LIR_HALF: select_half(s, x); break;
    default: select_join(s, x);
    }
}
