/* Loads and stores. None touches a byte beyond its lanes. Gathers are made of scalar loads, which
 * match the instruction on AMD processors and on Intel ones with current microcode. */
#include "backend/x86/select.h"

enum { MAX_OFFSET = 1 << 30 }; /* It leaves room for the lanes' own. */

static mir_address address_of(selector *s, const lir_ins *ins, lir_ref index) {
    uint64_t offset = 0;
    mir_address at = ebb_mir_address(s, ins, index, &offset);
    if ((int64_t)offset >= -MAX_OFFSET && (int64_t)offset <= MAX_OFFSET)
        at.offset = (int32_t)offset;
    else
        at.base = ebb_x86_binary(s, X86_ADD, 8, at.base, ebb_mir_integer(s, offset));
    return at;
}

static mir_address moved(mir_address at, int bytes) {
    at.offset += bytes;
    return at;
}

static int vector_move(int bytes, bool store) {
    if (bytes > 8)
        return store ? X86_VMOVUPS_STORE : X86_VMOVUPS;
    return (store ? X86_VMOVSS_STORE : X86_VMOVSS) + (bytes == 8);
}

static void load_bools(selector *s, lir_ref x, mir_address at) {
    int lanes = s->code[x].lanes;
    if (lanes == 1) {
        *ebb_mir_define_form(s, x, FORM_BIT) = ebb_x86_memory(s, X86_MOVZX, 4, 0, 0, at);
        return;
    }
    for (int width = lanes == 2 ? 8 : 4; width <= 8; width += 4) {
        mir_ref *out = ebb_mir_define_form(s, x, width);
        int size = vector_size(s, width, lanes), op = X86_VPMOVZXBD + (width == 8);
        for (int i = 0; i < count_parts(s, width, lanes); i++) {
            mir_ref ones = ebb_x86_memory(s, op, size, 0, 0, moved(at, i * size / width));
            out[i] = ebb_x86_mask_from_ones(s, width, size, ones);
        }
    }
}

static void store_bools(selector *s, lir_ref x, mir_address at) {
    int lanes = s->code[x].lanes;
    if (lanes == 1) {
        ebb_x86_memory(s, X86_MOV_STORE_BYTE, 4, *ebb_mir_form(s, x, FORM_BIT), 0, at);
        return;
    }
    const mir_ref *in = ebb_mir_form(s, x, 4);
    int count = lanes / count_parts(s, 4, lanes);
    int op = count == 2 ? X86_VPEXTRW_STORE : vector_move(count, true);
    for (int i = 0; i < count_parts(s, 4, lanes); i++)
        ebb_x86_memory(s, op, 16, ebb_x86_bytes_from_mask(s, in[i], count), 0,
                       moved(at, count * i));
}

static mir_ref load_narrow(selector *s, const lir_ins *ins, int size, mir_address at) {
    static const uint16_t ops[2][2] = {{X86_MOVZX, X86_MOVZX_WORD}, {X86_VPMOVZXBD, X86_VPMOVZXWD}};
    return ebb_x86_memory(s, ops[ins->lanes > 1][ins->aux - 1], size, 0, 0, at);
}

static void store_narrow(selector *s, const lir_ins *ins, int size, mir_ref part, mir_address at) {
    static const uint16_t ops[2][2] = {{X86_MOV_STORE_BYTE, X86_MOV_STORE_WORD},
                                       {X86_VPMOVDB_STORE, X86_VPMOVDW_STORE}};
    static const uint8_t low_bytes[2][16] = {{0, 4, 8, 12}, {0, 1, 4, 5, 8, 9, 12, 13}};
    if (ins->lanes == 1 || has_avx512(s)) {
        ebb_x86_memory(s, ops[ins->lanes > 1][ins->aux - 1], size, part, 0, at);
        return;
    }
    mir_ref picks = ebb_mir_table(s, low_bytes[ins->aux - 1], 16);
    for (int i = 0; i < size / 16; i++) {
        mir_ref low = ebb_x86_binary(s, X86_VPSHUFB, 16, ebb_x86_piece(s, part, 16, i), picks);
        ebb_x86_memory(s, vector_move(4 * ins->aux, true), 16, low, 0, moved(at, 4 * ins->aux * i));
    }
}

static void move_narrow(selector *s, lir_ref x, mir_address at, bool store) {
    const lir_ins *ins = &s->code[x];
    int size = ins->lanes == 1 ? 4 : vector_size(s, 4, ins->lanes);
    for (int i = 0; i < count_parts(s, 4, ins->lanes); i++, at.offset += size / 4 * ins->aux) {
        if (store)
            store_narrow(s, ins, size, parts_of(s, ins->c)[i], at);
        else
            parts_of(s, x)[i] = load_narrow(s, ins, size, at);
    }
}

static void move_adjacent(selector *s, lir_ref x, mir_address at, bool store) {
    const lir_ins *ins = &s->code[x];
    if (ins->type == EBB_BOOL) {
        store ? store_bools(s, ins->c, at) : load_bools(s, x, at);
        return;
    }
    int total = lir_element_bytes(ins->type) * ins->lanes, most = s->target->vector_bytes;
    int bytes = total < most ? total : most;
    int op = !in_general_register(ins) ? vector_move(bytes, store)
             : store                   ? X86_MOV_STORE
                                       : X86_MOV;
    for (int i = 0; i < total / bytes; i++) {
        mir_ref value = store ? parts_of(s, ins->c)[i] : 0;
        mir_ref move = ebb_x86_memory(s, op, bytes, value, 0, moved(at, bytes * i));
        s->nodes[move].movable = !store && s->values[x].uses == 1;
        parts_of(s, x)[i] = move;
    }
}

static mir_address lane_address(selector *s, const lir_ins *ins, mir_address at, int lane) {
    int32_t step = ebb_mir_lane_step(s, ins->b);
    if (step)
        return moved(at, lane * step * at.scale);
    const lir_ins *wide = &s->code[ins->b];
    lir_ref indices =
        wide->op == LIR_CONVERT && s->code[wide->a].type == EBB_I32 ? wide->a : ins->b;
    at.index = ebb_x86_extract(s, parts_of(s, indices), made_width(s, indices), lane);
    return at;
}

/* Reads lane `k` of a 16-byte group into `group`, which holds the lanes before it. */
static mir_ref insert_lane(selector *s, int bytes, mir_ref group, int k, mir_address at) {
    if (bytes == 1) {
        group = k ? group : ebb_mir_vector(s, 0, 16);
        return with_imm(s, ebb_x86_memory(s, X86_VPINSRB, 16, 0, group, at), 4 * k);
    }
    if (k == 0)
        return ebb_x86_memory(s, X86_VMOVSS + (bytes == 8), 16, 0, 0, at);
    int op = bytes == 8 ? X86_VMOVHPS : X86_VINSERTPS;
    return with_imm(s, ebb_x86_memory(s, op, 16, 0, group, at), k << 4);
}

static mir_ref store_lane(selector *s, int bytes, mir_ref group, int k, mir_address at) {
    if (bytes == 1)
        return with_imm(s, ebb_x86_memory(s, X86_VPEXTRB_STORE, 16, group, 0, at), k);
    if (k == 0)
        return ebb_x86_memory(s, X86_VMOVSS_STORE + (bytes == 8), 16, group, 0, at);
    int op = bytes == 8 ? X86_VMOVHPS_STORE : X86_VEXTRACTPS_STORE;
    return with_imm(s, ebb_x86_memory(s, op, 16, group, 0, at), k);
}

/* Bools travel in lanes of 4 bytes. */
static void gather(selector *s, lir_ref x, mir_address at) {
    const lir_ins *ins = &s->code[x];
    int bytes = lir_element_bytes(ins->type), width = bytes == 8 ? 8 : 4, in_group = 16 / width;
    int size = vector_size(s, width, ins->lanes),
        in_part = ins->lanes / count_parts(s, width, ins->lanes);
    mir_ref *out = result_parts(s, x, width), groups[4] = {0};
    for (int lane = 0; lane < ins->lanes; lane++) {
        mir_ref *group = &groups[lane % in_part / in_group];
        *group = insert_lane(s, bytes, *group, lane % in_group, lane_address(s, ins, at, lane));
        if ((lane + 1) % in_part)
            continue;
        mir_ref part = ebb_x86_join_pieces(s, groups, size / 16, 16);
        out[lane / in_part] = bytes == 1 ? ebb_x86_mask_from_ones(s, 4, size, part) : part;
    }
}

static void scatter(selector *s, const lir_ins *ins, mir_address at) {
    int bytes = lir_element_bytes(ins->type), width = bytes == 8 ? 8 : 4;
    int size = s->target->vector_bytes, in_group = bytes == 1 ? size / 4 : 16 / width;
    const mir_ref *in = operand_parts(s, ins->c, width);
    mir_ref group = 0;
    for (int lane = 0; lane < ins->lanes; lane++) {
        if (lane % in_group == 0) {
            group = in[lane * width / size];
            group = bytes == 1 ? ebb_x86_bytes_from_mask(s, group, ins->lanes)
                               : ebb_x86_piece(s, group, 16, lane * width % size / 16);
        }
        store_lane(s, bytes, group, lane % in_group, lane_address(s, ins, at, lane));
    }
}

void ebb_x86_select_access(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    if (ins->op == LIR_PARAM) {
        mir_address at = {.base = PARAMS_NODE, .offset = 8 * (int)ins->imm};
        *parts_of(s, x) = ebb_x86_memory(s, X86_MOV, 8, 0, 0, at);
        return;
    }
    bool store = ins->op == LIR_STORE || ins->op == LIR_SCATTER;
    bool indexed = ins->op == LIR_GATHER || ins->op == LIR_SCATTER;
    mir_address at = address_of(s, ins, indexed ? 0 : ins->b);
    if (indexed && ins->aux)
        at.scale = 1;
    if (indexed && ins->lanes == 1) {
        at.index = *parts_of(s, ins->b);
        if (made_width(s, ins->b) == 4)
            at.index = ebb_x86_unary(s, X86_MOVSXD, 8, at.index);
    }
    if (store) /* One of several stores might overwrite what a later one would load again. */
        s->barrier = s->function->length;
    if (!indexed && ins->aux)
        move_narrow(s, x, at, store);
    else if (!indexed || ins->lanes == 1)
        move_adjacent(s, x, at, store);
    else if (store)
        scatter(s, ins, at);
    else
        gather(s, x, at);
}
