/* Appending nodes, with loads folded into their users. */
#include "backend/x86/select.h"

mir_ref ebb_x86_node(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_ref rm) {
    static const uint8_t result_bytes[] = {
        [GIVES_GPR] = 8, [GIVES_MASK] = 8, [GIVES_LOW] = 8, [GIVES_XMM] = 16};
    int gives = ebb_x86_descriptions[op].gives;
    int kind = gives >= GIVES_LOW ? VECTOR : gives == GIVES_MASK ? MASK : GENERAL;
    int bytes = gives == GIVES_FULL ? size : gives == GIVES_HALF ? size / 2 : result_bytes[gives];
    mir_ref ref = ebb_mir_value(s, op, kind, bytes);
    s->nodes[ref].size = (uint8_t)size;
    return with_operands(s, ref, reg, vvvv, rm);
}

mir_ref ebb_x86_memory(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_address at) {
    mir_ref ref = ebb_x86_node(s, op, size, reg, vvvv, at.base);
    mir_node *node = &s->nodes[ref];
    node->in[IN_INDEX] = current(s, at.index);
    node->scale = (uint8_t)(at.index ? at.scale : 1) & 15;
    node->offset = at.offset;
    return ref;
}

/* A load's size is the number of bytes that it reads. */
static bool can_fold(const selector *s, int op, int size, mir_ref x) {
    const mir_node *load = &s->nodes[x];
    return load->movable && x > s->barrier && x86_can_read(op, size, load->size);
}

static mir_ref folded(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_ref rm) {
    mir_address at;
    if (can_fold(s, op, size, rm) && ebb_mir_loaded_from(s, rm, &at))
        return ebb_x86_memory(s, op, size, reg, vvvv, at);
    return ebb_x86_node(s, op, size, reg, vvvv, rm);
}

mir_ref ebb_x86_unary(selector *s, int op, int size, mir_ref x) {
    if (ebb_x86_descriptions[op].traits & INTO_RM)
        return ebb_x86_node(s, op, size, x, 0, 0);
    return folded(s, op, size, 0, 0, x);
}

mir_ref ebb_x86_binary(selector *s, int op, int size, mir_ref x, mir_ref y) {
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

mir_ref ebb_x86_fused(selector *s, int op, int size, mir_ref x, mir_ref y, mir_ref addend) {
    if (can_fold(s, op, size, y))
        return with_imm(s, folded(s, op, size, addend, x, y), IN_REG);
    if (can_fold(s, op, size, x))
        return with_imm(s, folded(s, op, size, addend, y, x), IN_REG);
    return with_imm(s, folded(s, op, size, x, y, addend), IN_RM);
}
