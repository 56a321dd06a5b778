/* Moving lanes about. */
#include "backend/x86/select.h"

/* Shuffle controls, named by the lanes that come first. */
enum { LANE_1 = 0x55, LANES_2_3 = 0xEE, LANES_0_2 = 0x88, LANES_0_2_1_3 = 0xD8 };
enum { LANES_1_0_3_2 = 0xB1, LANES_3_2_1_0 = 0x1B };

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

/* The words that a shuffle takes from two registers of 16, with lanes of one word or two. */
#define WORD(how, words, i)                                                                        \
    (LIR_SHUFFLED(how, 16 / (words), (i) / (words)) * (words) + (i) % (words))
#define FOUR_WORDS(how, words, i)                                                                  \
    WORD(how, words, i), WORD(how, words, (i) + 1), WORD(how, words, (i) + 2),                     \
        WORD(how, words, (i) + 3)
#define WORDS(how, words)                                                                          \
    {                                                                                              \
        FOUR_WORDS(how, words, 0), FOUR_WORDS(how, words, 4), FOUR_WORDS(how, words, 8),           \
            FOUR_WORDS(how, words, 12)                                                             \
    }
#define SHUFFLE(how) [how] = {WORDS(how, 1), WORDS(how, 2)}
static const int32_t shuffled_words[][2][16] = {
    SHUFFLE(LIR_EVENS),     SHUFFLE(LIR_ODDS),       SHUFFLE(LIR_EVENS_THEN_ODDS),
    SHUFFLE(LIR_ZIP_FIRST), SHUFFLE(LIR_ZIP_SECOND), SHUFFLE(LIR_REVERSED)};

/* The instructions for 32 bytes work within each half, so the middle quarters change places. */
mir_ref ebb_x86_shuffle(selector *s, lir_shuffle how, int width, int size, mir_ref x, mir_ref y) {
    static const uint8_t picks[][2] = {[LIR_EVENS] = {0x88, 0x44},
                                       [LIR_ODDS] = {0xDD, 0xEE},
                                       [LIR_EVENS_THEN_ODDS] = {0xD8, 0xE4}};
    bool wide = width == 8;
    if (size == 64)
        return ebb_x86_node(s, X86_VPERMT2D, 64, x, ebb_mir_table(s, shuffled_words[how][wide], 64),
                            y);
    if (how == LIR_REVERSED)
        return by_immediate(s, X86_VPERMQ, 32,
                            wide ? x : by_immediate(s, X86_VPSHUFD, 32, x, LANES_1_0_3_2),
                            LANES_3_2_1_0);
    if (how < LIR_ZIP_FIRST) {
        mir_ref mixed = with_imm(s, ebb_x86_binary(s, X86_VSHUFPS, 32, x, y), picks[how][wide]);
        return by_immediate(s, X86_VPERMQ, 32, mixed, LANES_0_2_1_3);
    }
    x = by_immediate(s, X86_VPERMQ, 32, x, LANES_0_2_1_3);
    y = by_immediate(s, X86_VPERMQ, 32, y, LANES_0_2_1_3);
    return ebb_x86_binary(s, (how == LIR_ZIP_FIRST ? X86_VPUNPCKLDQ : X86_VPUNPCKHDQ) + wide, 32, x,
                          y);
}

void ebb_x86_narrow(selector *s, const mir_ref *in, int lanes, mir_ref *out) {
    if (lanes == 1) {
        *out = *in;
    } else if (count_parts(s, 8, lanes) > 1) {
        for (int i = 0; i < count_parts(s, 4, lanes); i++)
            out[i] =
                ebb_x86_shuffle(s, LIR_EVENS, 4, s->target->vector_bytes, in[2 * i], in[2 * i + 1]);
    } else if (has_avx512(s)) {
        *out = ebb_x86_unary(s, X86_VPMOVQD, vector_size(s, 8, lanes), *in);
    } else {
        mir_ref upper = ebb_x86_piece(s, *in, 16, lanes / 4);
        *out = with_imm(s, ebb_x86_binary(s, X86_VSHUFPS, 16, *in, upper), LANES_0_2);
    }
}

/* Through memory, as loads are quicker than moves between the two kinds of register. */
mir_ref ebb_x86_extract(selector *s, const mir_ref *in, int width, int lane) {
    int offset = lane * width % s->target->vector_bytes;
    mir_ref part = in[lane * width / s->target->vector_bytes];
    mir_address at;
    if (ebb_mir_loaded_from(s, part, &at))
        return load_part_of(s, at, width == 8 ? X86_MOV : X86_MOVSXD, 8, offset);
    mir_ref load = ebb_x86_node(s, width == 8 ? X86_MOV_LANE : X86_MOVSXD_LANE, 8, 0, 0, part);
    s->nodes[load].offset = offset;
    return load;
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
    } else if (has_avx512(s) && in_general_register(&s->code[ins->a])) {
        op = X86_VPBROADCASTD_IN + (width == 8);
        ebb_mir_fill(s, x, ebb_x86_unary(s, op, size, *parts_of(s, ins->a)));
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
        *out = by_immediate(s, X86_VPSHUFD, 16, *in, bytes == 8 ? LANES_2_3 : LANE_1);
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
