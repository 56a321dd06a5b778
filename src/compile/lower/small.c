/* Small arrays, which live in registers. */
#include <string.h>

#include "compile/lower/access.h"
#include "compile/lower/element.h"
#include "compile/lower/steps.h"

static lir_ref literal(lir_builder *b, const ebb_node *node) {
    ebb_dtype dtype = ebb_machine_type(node->type.dtype);
    if (!ebb_is_float(dtype))
        return ebb_lir_int(b, dtype, node->params[0]);
    double number = 0;
    memcpy(&number, node->params, sizeof number);
    return ebb_lir_float(b, dtype, number);
}

static lir_ref table_entry(lir_builder *b, const ebb_node *node, int64_t i) {
    ebb_dtype dtype = ebb_machine_type(node->type.dtype);
    const uint8_t *entry = (const uint8_t *)node->params + (size_t)i * ebb_dtype_bytes(dtype);
    if (dtype == EBB_I64 || dtype == EBB_F64)
        return ebb_lir_bits(b, dtype, (uint64_t)node->params[i]);
    uint32_t bits = *entry;
    if (dtype != EBB_BOOL)
        memcpy(&bits, entry, sizeof bits);
    return ebb_lir_bits(b, dtype, bits);
}

/* Elementary functions are worth packing for, and the work around them stays packed. */
static bool runs_packed(const frame *f, const ebb_node *node, int size) {
    if (size < EBB_FEWEST_PACKED || f->lw->members > 1)
        return false;
    for (uint32_t i = 0; i < node->nin; i++)
        if (f->nodes[node->in[i]].made_packed || f->plan.nodes[node->in[i]].feeds_math)
            return true;
    return ebb_op_is_math(node->prim->op);
}

static void packed_elementwise(frame *f, uint32_t index, int size, lir_ref *scalars) {
    lowering *lw = f->lw;
    const ebb_node *node = &f->body->nodes[index];
    lir_ref operands[3] = {0};
    for (uint32_t i = 0; i < node->nin; i++) {
        node_state *operand = &f->nodes[node->in[i]];
        if (!operand->packed)
            operand->packed =
                ebb_lir_pack(lw->b, operand->value.scalars, size, ebb_lanes_for(size));
        operands[i] = operand->packed;
    }
    node_state *state = &f->nodes[index];
    state->packed = ebb_lower_elementwise(lw, node->prim->op, node->type.dtype, operands);
    state->made_packed = true;
    if (f->plan.nodes[index].read_apart)
        ebb_lir_unpack(lw->b, state->packed, size, scalars);
}

static void scalar_elementwise(frame *f, const ebb_node *node, int size, lir_ref *scalars) {
    lir_ref operands[3] = {0};
    for (int element = 0; element < size; element++) {
        for (uint32_t i = 0; i < node->nin; i++)
            operands[i] = f->nodes[node->in[i]].value.scalars[element];
        scalars[element] = ebb_lower_elementwise(f->lw, node->prim->op, node->type.dtype, operands);
    }
}

static bool is_fixed_slice(const frame *f, const ebb_node *node) {
    bool is_fixed = f->plan.nodes[node->in[0]].small;
    for (uint32_t i = 1; i < node->nin; i++)
        is_fixed &= f->body->nodes[node->in[i]].prim->op == EBB_OP_LITERAL;
    return is_fixed;
}

/* As ebb_compute_element would, for the indexing that scalar code is full of. */
static void copy_window(frame *f, const ebb_node *node, int size, lir_ref *scalars) {
    ebb_type whole = f->body->nodes[node->in[0]].type;
    int64_t places[EBB_SMALL_SIZE] = {0}, stride = 1, count = 1;
    for (int axis = whole.rank; size && axis--; stride *= whole.shape[axis]) {
        int64_t length = node->type.shape[axis], step = node->params[axis];
        int64_t start =
            ebb_window_start(f, node->in[axis + 1], whole.shape[axis], length, step).offset;
        for (int64_t i = length; i--;)
            for (int64_t inner = 0; inner < count; inner++)
                places[i * count + inner] = places[inner] + (start + i * step) * stride;
        count *= length;
    }
    for (int i = 0; i < size; i++)
        scalars[i] = f->nodes[node->in[0]].value.scalars[places[i]];
}

void ebb_lower_small(frame *f, uint32_t index) {
    lowering *lw = f->lw;
    const ebb_node *node = &f->body->nodes[index];
    ebb_opcode op = node->prim->op;
    int size = (int)f->plan.nodes[index].size;
    if (op == EBB_OP_RESHAPE) {
        f->nodes[index].value.scalars = ebb_operand_value(f, index, 0)->scalars;
        return;
    }
    lir_ref *scalars = ebb_lowering_alloc(lw, (size_t)size, sizeof *scalars);
    f->nodes[index].value.scalars = scalars;
    if (ebb_op_is_elementwise(op) && runs_packed(f, node, size)) {
        packed_elementwise(f, index, size, scalars);
    } else if (ebb_op_is_elementwise(op)) {
        scalar_elementwise(f, node, size, scalars);
    } else if (op == EBB_OP_BROADCAST && f->plan.nodes[node->in[0]].size == 1) {
        for (int i = 0; i < size; i++)
            scalars[i] = ebb_operand_value(f, index, 0)->scalars[0];
    } else if (op == EBB_OP_LITERAL || op == EBB_OP_TABLE) {
        for (int i = 0; i < size; i++)
            scalars[i] = op == EBB_OP_TABLE ? table_entry(lw->b, node, i) : literal(lw->b, node);
    } else if (op == EBB_OP_SLICE && is_fixed_slice(f, node)) {
        copy_window(f, node, size, scalars);
    } else {
        reading outer = ebb_begin_reading(lw);
        for (int i = 0; i < size; i++) {
            position at;
            ebb_flat_position(lw, &at, ebb_fixed(i));
            scalars[i] = ebb_compute_element(f, index, &at);
        }
        ebb_end_reading(lw, outer);
    }
}
