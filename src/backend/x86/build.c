/* Appending nodes, with loads folded into their users and variables read in place. */
#include "backend/x86/select.h"

mir_ref ebb_mir_twin(selector *s, mir_ref x) {
    mir_node *node = &s->nodes[x];
    /* A loop that began later might set the variable further down. */
    if (s->nodes[node->twin].last_set <= node->twin_since && s->loop < node->twin_since)
        return node->twin;
    node->twin = 0;
    return x;
}

mir_ref ebb_mir_value(selector *s, int op, bool vector, int bytes) {
    mir_ref ref = s->function->length++;
    mir_node *node = &s->nodes[ref];
    *node = (mir_node){.op = (uint16_t)op, .reg = NO_REGISTER, .home = NO_REGISTER};
    node->vector = vector;
    node->bytes = (uint8_t)bytes;
    return ref;
}

mir_ref ebb_mir_node(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_ref rm) {
    static const uint8_t result_bytes[] = {[GIVES_GPR] = 8, [GIVES_LOW] = 8, [GIVES_XMM] = 16};
    int gives = op < X86_OP_COUNT ? ebb_x86_descriptions[op].gives : GIVES_NOTHING;
    mir_ref ref =
        ebb_mir_value(s, op, gives >= GIVES_LOW, gives == GIVES_FULL ? size : result_bytes[gives]);
    mir_node *node = &s->nodes[ref];
    node->size = (uint8_t)size;
    node->in[IN_REG] = current(s, reg);
    node->in[IN_VVVV] = current(s, vvvv);
    node->in[IN_RM] = current(s, rm);
    return ref;
}

mir_ref ebb_mir_memory(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_address at) {
    mir_ref ref = ebb_mir_node(s, op, size, reg, vvvv, at.base);
    mir_node *node = &s->nodes[ref];
    node->in[IN_INDEX] = current(s, at.index);
    node->scale = (uint8_t)(at.index ? at.scale : 1) & 15;
    node->offset = at.offset;
    return ref;
}

bool ebb_mir_loaded_from(const selector *s, mir_ref x, mir_address *at) {
    const mir_node *load = &s->nodes[x];
    if (!load->movable || x < s->barrier)
        return false;
    *at = (mir_address){load->in[IN_RM], load->in[IN_INDEX], load->scale, load->offset};
    return true;
}

/* A load's size is the number of bytes that it reads. */
static bool can_fold(const selector *s, int op, int size, mir_ref x) {
    const mir_node *load = &s->nodes[x];
    return load->movable && x > s->barrier && x86_can_read(op, size, load->size);
}

static mir_ref folded(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_ref rm) {
    mir_address at;
    if (can_fold(s, op, size, rm) && ebb_mir_loaded_from(s, rm, &at))
        return ebb_mir_memory(s, op, size, reg, vvvv, at);
    return ebb_mir_node(s, op, size, reg, vvvv, rm);
}

mir_ref ebb_mir_unary(selector *s, int op, int size, mir_ref x) {
    if (ebb_x86_descriptions[op].traits & INTO_RM)
        return ebb_mir_node(s, op, size, x, 0, 0);
    return folded(s, op, size, 0, 0, x);
}

mir_ref ebb_mir_binary(selector *s, int op, int size, mir_ref x, mir_ref y) {
    const x86_description *d = &ebb_x86_descriptions[op];
    if (d->traits & COMMUTES && can_fold(s, op, size, x) && !can_fold(s, op, size, y)) {
        mir_ref load = x;
        x = y;
        y = load;
    }
    if (d->traits & TIED || d->gives == GIVES_FLAGS)
        return folded(s, op, size, x, 0, y);
    return folded(s, op, size, 0, x, y);
}

mir_ref ebb_mir_fused(selector *s, int op, int size, mir_ref x, mir_ref y, mir_ref addend) {
    if (can_fold(s, op, size, y))
        return with_imm(s, folded(s, op, size, addend, x, y), IN_REG);
    if (can_fold(s, op, size, x))
        return with_imm(s, folded(s, op, size, addend, y, x), IN_REG);
    return with_imm(s, folded(s, op, size, x, y, addend), IN_RM);
}

mir_ref ebb_mir_blend(selector *s, int width, int size, mir_ref mask, mir_ref yes, mir_ref no) {
    mir_ref ref = ebb_mir_node(s, X86_VBLENDVPS + (width == 8), size, 0, no, yes);
    s->nodes[ref].in[IN_INDEX] = current(s, mask);
    return ref;
}

/* The cache forgets on a collision, which costs only a second copy. */
static mir_ref constant(selector *s, uint64_t bits, bool vector, int bytes) {
    uint64_t hash = (bits + (bits >> 29) + (uint64_t)(bytes + vector) * 977) * 0x9e3779b97f4a7c15;
    mir_ref *cached = &s->constants[(hash >> 32) * CONSTANT_CACHE >> 32];
    const mir_node *known = &s->nodes[*cached];
    if (known->bits != bits || known->vector != vector || known->bytes != bytes) {
        *cached = ebb_mir_value(s, MIR_CONSTANT, vector, bytes);
        s->nodes[*cached].bits = bits;
    }
    return *cached;
}

mir_ref ebb_mir_integer(selector *s, uint64_t bits) {
    return constant(s, bits, false, 8);
}

mir_ref ebb_mir_vector(selector *s, uint64_t bits, int bytes) {
    return constant(s, bits, true, bytes);
}

bool ebb_mir_immediate(const selector *s, lir_ref x, int32_t *value) {
    const lir_ins *ins = &s->code[x];
    if (ins->op == LIR_SPLAT)
        ins = &s->code[ins->a];
    *value = (int32_t)ins->imm;
    return ins->op == LIR_CONST && (lir_element_bytes(ins->type) < 8 || *value == ins->imm);
}
