/* Loads and stores. None touches a byte beyond its lanes. Bools travel as lanes of one byte. */
#include "backend/arm64/select.h"

enum { LOOK_BACK = 64 }; /* Nodes, in search of an address that is already made. */

static mir_ref access_at(selector *s, int op, int size, mir_ref stored, mir_address at, int moved) {
    mir_ref ref = onto(s, op, size, stored, 0, at.base);
    mir_node *node = &s->nodes[ref];
    node->in[IN_INDEX] = current(s, at.index);
    node->scale = (uint8_t)(at.index ? at.scale : 1) & 15;
    node->offset = at.offset + moved;
    if (op == ARM64_LDR_V && size < PART_BYTES)
        node->bytes = 8;
    return ref;
}

/* An earlier node with the same value as the last one, which is then taken back, or else that one.
 */
static mir_ref shared(selector *s, mir_ref last) {
    const mir_node *wanted = &s->nodes[last];
    for (mir_ref x = last - 1; x && last - x < LOOK_BACK && s->nodes[x].op < MIR_SET; x--) {
        const mir_node *node = &s->nodes[x];
        if (node->op == wanted->op && node->size == 8 && node->imm == wanted->imm &&
            node->in[IN_LEFT] == wanted->in[IN_LEFT] &&
            node->in[IN_RIGHT] == wanted->in[IN_RIGHT]) {
            s->function->length--;
            return x;
        }
    }
    return last;
}

static mir_ref plus(selector *s, mir_ref base, uint64_t offset) {
    return offset ? shared(s, ebb_arm64_add_constant(s, 8, base, offset)) : base;
}

/* An address that each access of `size`, within `total` bytes, can encode. An index and an offset
 * do not go together, so neighbours share a sum. */
static mir_address encodable(selector *s, mir_address at, uint64_t offset, int size, int total) {
    if (at.index && !offset && total == size && (at.scale == 1 || at.scale == size))
        return at;
    if (at.index) {
        mir_ref sum = binary(s, ARM64_ADD, 8, at.base, at.index);
        at.base = shared(s, with_imm(s, sum, __builtin_ctz((unsigned)at.scale)));
    }
    uint64_t kept = offset;
    if (!arm64_fits_offset((int64_t)offset, size) ||
        !arm64_fits_offset((int64_t)offset + total - size, size))
        kept &= (uint64_t)(0x1000 - size);
    return (mir_address){.base = plus(s, at.base, offset - kept), .offset = (int32_t)kept};
}

mir_ref ebb_arm64_extract(selector *s, const mir_ref *in, int width, int lane) {
    mir_ref part = in[lane * width / PART_BYTES];
    int offset = lane * width % PART_BYTES;
    mir_address at;
    if (ebb_mir_loaded_from(s, part, &at))
        return access_at(s, width == 8 ? ARM64_LDR : ARM64_LDRSW, width, 0, at, offset);
    return by_immediate(s, width == 8 ? ARM64_UMOV : ARM64_SMOV, width, part, offset / width);
}

static void define_mask(selector *s, lir_ref x, mir_ref *bytes) {
    int lanes = s->code[x].lanes, width = made_width(s, x);
    for (int i = 0; i < part_count(1, lanes); i++)
        bytes[i] = unary(s, ARM64_NEG_V, 1, bytes[i]);
    ebb_arm64_resize(s, bytes, 1, width, lanes, ebb_mir_define_form(s, x, width));
}

/* The parts of x as they lie in memory. `room` serves for a mask's. */
static const mir_ref *stored_parts(selector *s, lir_ref x, mir_ref *room) {
    int lanes = s->code[x].lanes, width = made_width(s, x);
    if (s->code[x].type != EBB_BOOL || lanes == 1)
        return operand_parts(s, x, FORM_BIT);
    ebb_arm64_resize(s, ebb_mir_form(s, x, width), width, 1, lanes, room);
    for (int i = 0; i < part_count(1, lanes); i++)
        room[i] = unary(s, ARM64_NEG_V, 1, room[i]);
    return room;
}

static void move_adjacent(selector *s, lir_ref x, mir_address at, uint64_t offset,
                          const mir_ref *stored, mir_ref *loaded) {
    const lir_ins *ins = &s->code[x];
    int total = lir_stored_bytes(ins) * ins->lanes, size = total < PART_BYTES ? total : PART_BYTES;
    int op = (stored ? ARM64_STR : ARM64_LDR) + !in_general_register(ins);
    at = encodable(s, at, offset, size, total);
    for (int i = 0; i < total / size; i++) {
        mir_ref move = access_at(s, op, size, stored ? stored[i] : 0, at, size * i);
        s->nodes[move].movable = !stored && !ins->aux && s->values[x].uses == 1;
        if (loaded)
            loaded[i] = move;
    }
}

static void move_indexed(selector *s, const lir_ins *ins, mir_address first, const mir_ref *stored,
                         mir_ref *loaded) {
    int64_t step = (int64_t)ebb_mir_lane_step(s, ins->b) * first.scale;
    int size = lir_element_bytes(ins->type), in_part = PART_BYTES / size;
    for (int lane = 0; lane < ins->lanes; lane++) {
        int i = lane / in_part, k = lane % in_part;
        mir_address at = first;
        if (step)
            at = encodable(s, first, (uint64_t)(lane * step), size, size);
        else
            at.index = ebb_arm64_extract(s, parts_of(s, ins->b), made_width(s, ins->b), lane);
        if (stored) {
            access_at(s, ARM64_STR_V, size,
                      k ? by_immediate(s, ARM64_DUP_V, size, stored[i], k) : stored[i], at, 0);
        } else {
            mir_ref one = access_at(s, ARM64_LDR_V, size, 0, at, 0);
            loaded[i] = k ? with_imm(s, onto(s, ARM64_INS_V, size, loaded[i], one, 0), k) : one;
        }
    }
}

void ebb_arm64_select_access(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    if (ins->op == LIR_PARAM) {
        *parts_of(s, x) =
            access_at(s, ARM64_LDR, 8, 0, (mir_address){.base = PARAMS_NODE}, 8 * (int)ins->imm);
        return;
    }
    bool store = ins->op == LIR_STORE || ins->op == LIR_SCATTER;
    bool indexed = ins->op == LIR_GATHER || ins->op == LIR_SCATTER;
    bool mask = ins->type == EBB_BOOL && ins->lanes > 1;
    bool narrow = !indexed && ins->aux && ins->lanes > 1;
    mir_ref bytes[MAX_PARTS] = {0};
    const mir_ref *stored = store ? stored_parts(s, ins->c, bytes) : NULL;
    mir_ref *loaded = store ? NULL : mask || narrow ? bytes : result_parts(s, x, FORM_BIT);
    if (store && narrow) {
        ebb_arm64_resize(s, stored, 4, ins->aux, ins->lanes, bytes);
        stored = bytes;
    }
    uint64_t offset = 0;
    mir_address at = ebb_mir_address(s, ins, indexed ? 0 : ins->b, &offset);
    if (indexed && ins->aux)
        at.scale = 1;
    if (indexed && ins->lanes == 1) {
        at.index = *parts_of(s, ins->b);
        if (made_width(s, ins->b) == 4)
            at.index = unary(s, ARM64_SXTW, 4, at.index);
    }
    if (store) /* A scatter might overwrite its own indices. */
        s->barrier = s->function->length;
    if (indexed && ins->lanes > 1) {
        at.base = plus(s, at.base, offset);
        move_indexed(s, ins, at, stored, loaded);
    } else {
        move_adjacent(s, x, at, offset, stored, loaded);
    }
    if (mask && !store)
        define_mask(s, x, bytes);
    if (narrow && !store)
        ebb_arm64_zero_extend(s, bytes, ins->aux, ins->lanes, parts_of(s, x));
}
