/* Making vectors, and moving lanes about. */
#include "backend/x86/select.h"

/* Shuffle controls, named by the lanes that come first. */
enum { LANE_1 = 0x55, LANES_2_3 = 0xEE, LANES_0_2 = 0x88, LANES_0_2_1_3 = 0xD8 };

static mir_ref load_part_of(selector *s, mir_address at, int op, int bytes, int offset) {
    at.offset += offset;
    mir_ref load = ebb_mir_memory(s, op, bytes, 0, 0, at);
    s->nodes[load].movable = op != X86_MOVSXD;
    return load;
}

mir_ref ebb_mir_upper_half(selector *s, mir_ref x) {
    mir_address at;
    if (ebb_mir_loaded_from(s, x, &at))
        return load_part_of(s, at, X86_VMOVUPS, 16, 16);
    return with_imm(s, ebb_mir_unary(s, X86_VEXTRACTF128, 32, x), 1);
}

mir_ref ebb_mir_join_halves(selector *s, mir_ref lower, mir_ref upper) {
    return with_imm(s, ebb_mir_binary(s, X86_VINSERTF128, 32, lower, upper), 1);
}

void ebb_mir_widen(selector *s, int op, const mir_ref *in, int lanes, mir_ref *out) {
    for (int i = 0; i < part_count(8, lanes); i++) {
        mir_ref half = i % 2 ? ebb_mir_upper_half(s, in[i / 2]) : in[i / 2];
        out[i] = ebb_mir_unary(s, op, vector_size(8, lanes), half);
    }
}

void ebb_mir_narrow(selector *s, const mir_ref *in, int lanes, mir_ref *out) {
    if (lanes == 1) {
        *out = *in;
    } else if (lanes <= 4) {
        mir_ref upper = lanes == 4 ? ebb_mir_upper_half(s, *in) : *in;
        *out = with_imm(s, ebb_mir_binary(s, X86_VSHUFPS, 16, *in, upper), LANES_0_2);
    } else {
        for (int i = 0; i < lanes / 8; i++) {
            mir_ref mixed = ebb_mir_binary(s, X86_VSHUFPS, 32, in[2 * i], in[2 * i + 1]);
            with_imm(s, mixed, LANES_0_2);
            out[i] = with_imm(s, ebb_mir_unary(s, X86_VPERMQ, 32, mixed), LANES_0_2_1_3);
        }
    }
}

void ebb_mir_extract_pair(selector *s, const mir_ref *in, int width, int first, mir_ref out[2]) {
    int offset = first * width % 32;
    mir_ref part = in[first * width / 32];
    mir_address at;
    if (ebb_mir_loaded_from(s, part, &at)) {
        for (int k = 0; k < 2; k++)
            out[k] = load_part_of(s, at, width == 8 ? X86_MOV : X86_MOVSXD, 8, offset + k * width);
        return;
    }
    if (offset >= 16)
        part = ebb_mir_upper_half(s, part);
    mir_ref lower = ebb_mir_unary(s, X86_VMOVQ_OUT, 16, part);
    mir_ref upper = with_imm(s, ebb_mir_unary(s, X86_VPEXTRQ, 16, part), 1);
    mir_ref pair = offset % 16 ? upper : lower;
    out[0] = width == 8 ? lower : ebb_mir_unary(s, X86_MOVSXD, 8, pair);
    out[1] = width == 8 ? upper : with_imm(s, ebb_mir_unary(s, X86_SAR_IMM, 8, pair), 32);
}

/* A mask with all lanes equal serves as both forms. */
static void fill(selector *s, lir_ref x, mir_ref part) {
    const lir_ins *ins = &s->code[x];
    for (int width = 4; width <= 8; width += 4)
        if (ins->type == EBB_BOOL || width == lir_element_bytes(ins->type)) {
            mir_ref *out = result_parts(s, x, width);
            for (int i = 0; i < part_count(width, ins->lanes); i++)
                out[i] = part;
        }
}

static void select_constant(selector *s, lir_ref x, uint64_t bits) {
    const lir_ins *ins = &s->code[x];
    bool mask = ins->type == EBB_BOOL;
    int width = mask ? 8 : lir_element_bytes(ins->type);
    if (in_general_register(ins)) {
        *result_parts(s, x, FORM_BIT) = ebb_mir_integer(s, bits);
        return;
    }
    int bytes = ins->lanes == 1 ? 8 : vector_size(width, ins->lanes);
    fill(s, x, ebb_mir_vector(s, mask ? -bits : repeated(bits, width), bytes));
}

static void select_lane_ids(selector *s, lir_ref x) {
#define EIGHT_FROM(n) (n), (n) + 1, (n) + 2, (n) + 3, (n) + 4, (n) + 5, (n) + 6, (n) + 7
    static const int32_t narrow[] = {EIGHT_FROM(0), EIGHT_FROM(8), EIGHT_FROM(16), EIGHT_FROM(24)};
    static const int64_t wide[] = {EIGHT_FROM(0), EIGHT_FROM(8), EIGHT_FROM(16), EIGHT_FROM(24)};
#undef EIGHT_FROM
    int width = made_width(s, x), lanes = s->code[x].lanes;
    const char *table = width == 8 ? (const char *)wide : (const char *)narrow;
    for (int i = 0; i < part_count(width, lanes); i++) {
        mir_ref part = ebb_mir_value(s, MIR_TABLE, true, vector_size(width, lanes));
        s->nodes[part].table = table + 32 * i;
        parts_of(s, x)[i] = part;
    }
}

/* The first part of x, in a vector register. */
static mir_ref first_part(selector *s, lir_ref x, int width) {
    mir_ref part = *operand_parts(s, x, width);
    return s->nodes[part].vector ? part : ebb_mir_unary(s, X86_VMOVD + (width == 8), 16, part);
}

static void select_splat(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    if (s->code[ins->a].op == LIR_CONST) {
        select_constant(s, x, (uint64_t)s->code[ins->a].imm);
        return;
    }
    bool mask = ins->type == EBB_BOOL;
    int width = mask ? 4 : made_width(s, x), size = vector_size(mask ? 8 : width, ins->lanes);
    int op = X86_VPBROADCASTD + (width == 8);
    mir_address at;
    if (!mask && ebb_mir_loaded_from(s, *parts_of(s, ins->a), &at))
        fill(s, x, ebb_mir_memory(s, op, size, 0, 0, at));
    else
        fill(s, x, ebb_mir_unary(s, op, size, first_part(s, ins->a, width)));
}

static void select_half(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    int width = made_width(s, x), bytes = width * ins->lanes;
    const mir_ref *in = operand_parts(s, ins->a, width);
    mir_ref *out = result_parts(s, x, width);
    if (bytes >= 32 || ins->aux == 0) {
        int count = part_count(width, ins->lanes);
        for (int i = 0; i < count; i++)
            out[i] = in[ins->aux * count + i];
    } else if (bytes == 16) {
        *out = ebb_mir_upper_half(s, *in);
    } else {
        *out = with_imm(s, ebb_mir_unary(s, X86_VPSHUFD, 16, *in), bytes == 8 ? LANES_2_3 : LANE_1);
    }
    if (ins->type != EBB_BOOL && in_general_register(ins))
        *out = ebb_mir_unary(s, X86_VMOVD_OUT + (width == 8), 16, *out);
}

static void select_join(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    int width = made_width(s, x), half_bytes = width * ins->lanes / 2;
    mir_ref *out = result_parts(s, x, width);
    if (half_bytes >= 32) {
        int count = half_bytes / 32;
        for (int i = 0; i < 2 * count; i++)
            out[i] = operand_parts(s, i < count ? ins->a : ins->b, width)[i % count];
        return;
    }
    mir_ref lower = first_part(s, ins->a, width);
    mir_ref upper = first_part(s, ins->b, width);
    *out = half_bytes == 16
               ? ebb_mir_join_halves(s, lower, upper)
               : ebb_mir_binary(s, X86_VPUNPCKLDQ + (half_bytes == 8), 16, lower, upper);
}

void ebb_mir_select_lanes(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    switch (ins->op) {
    case LIR_CONST: select_constant(s, x, (uint64_t)ins->imm); break;
    case LIR_SPLAT: select_splat(s, x); break;
    case LIR_HALF: select_half(s, x); break;
    case LIR_JOIN: select_join(s, x); break;
    default:
        if (ins->lanes == 1)
            select_constant(s, x, 0);
        else
            select_lane_ids(s, x);
    }
}
