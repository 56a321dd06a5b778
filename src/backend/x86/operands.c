/* Giving one instruction its registers. */
#include "backend/machine/operands.h"
#include "backend/x86/select.h"

enum { SOON = 4 }; /* Instructions. */

/* Any order of a multiply-add's operands has a form. The node's imm is the addend's place. */
static void arrange_fused(allocator *a, mir_node *node) {
    int addend = node->imm, best = 0;
#pragma GCC unroll 3
    for (int k = IN_REG; k <= IN_RM; k++) { /* By merit, then the addend, then the place. */
        int rank = 8 * overwriting_merit(a, node, k) + 4 * (k == addend) + k;
        best = rank > best && (k < IN_RM || !node->scale) ? rank : best;
    }
    int first = best & 3;
    swap_operands(node, IN_REG, first);
    if (addend == first || addend == IN_REG)
        addend = first - addend;
    if (!node->scale && in_memory(a, node, IN_VVVV)) {
        swap_operands(node, IN_VVVV, IN_RM);
        if (addend != IN_REG)
            addend = IN_VVVV + IN_RM - addend;
    }
    node->op = (uint16_t)(node->op + addend);
}

static void arrange_commuting(allocator *a, mir_node *node, bool tied) {
    if (tied && overwriting_merit(a, node, IN_RM) > overwriting_merit(a, node, IN_REG))
        swap_operands(node, IN_REG, IN_RM);
    else if (!tied && in_memory(a, node, IN_VVVV))
        swap_operands(node, IN_VVVV, IN_RM);
}

static bool is_worth_loading(const allocator *a, const mir_node *node, const mir_node *value) {
    mir_ref next = node->next_use[IN_RM];
    register_set spare = a->target->registers[value->kind] & ~a->now.used & ~a->homes;
    return next != USE_LAST && next - a->here <= SOON && (spare & (spare - 1));
}

static bool can_broadcast(const mir_node *node, const mir_node *value) {
    int width = x86_broadcast_bytes(&ebb_x86_descriptions[node->op]);
    return width && value->bits == repeated(value->bits, width);
}

static x86_rm lane_in_slot(allocator *a, const mir_node *node) {
    mir_node *value = operand(a, node, IN_RM);
    if (a->now.dirty & BIT(value->reg))
        a->target->store(a, value->reg, value);
    a->now.dirty &= ~BIT(value->reg);
    x86_rm rm = ebb_x86_memory_of(a, value);
    rm.offset += value->op == MIR_CONSTANT ? node->offset % 8 : node->offset;
    return rm;
}

static inline x86_rm rm_operand(allocator *a, const mir_node *node) {
    if (node->scale) {
        x86_rm rm = x86_memory(operand_register(a, node, IN_RM), node->offset);
        if (node->in[IN_INDEX]) {
            rm.index = (uint8_t)operand_register(a, node, IN_INDEX);
            rm.scale = node->scale;
        }
        return rm;
    }
    mir_node *value = operand(a, node, IN_RM);
    if (value->reg == NO_REGISTER && !is_worth_loading(a, node, value)) {
        bool one_copy = value->op == MIR_CONSTANT && a->target->broadcasts;
        if (x86_can_read(node->op, node->size, one_copy ? 8 : value->bytes))
            return ebb_x86_memory_of(a, value);
        if (one_copy && can_broadcast(node, value))
            return (x86_rm){RM_BROADCAST, .index = NO_INDEX, .offset = ebb_mir_offset_of(a, value)};
    }
    return x86_register(operand_register(a, node, IN_RM));
}

static void clear_register(allocator *a, int reg) {
    if (!(a->now.used & BIT(reg)))
        return;
    register_set spare = GENERAL_REGISTERS & ~a->now.used & ~a->locked;
    if (!spare) {
        ebb_mir_evict(a, reg);
        return;
    }
    mir_ref ref = a->now.value[reg];
    bool dirty = a->now.dirty & BIT(reg);
    ebb_mir_copy_to(a, (int)lowest_register(spare), &a->nodes[ref]);
    vacate(a, &a->nodes[ref]);
    occupy(a, (int)lowest_register(spare), ref, dirty);
}

/* Division and the wide product. The node's imm is the register of the half that it wants. */
static void emit_on_rdx_rax(allocator *a, const mir_node *node) {
    a->locked = BIT(RAX) | BIT(RDX);
    clear_register(a, RAX);
    clear_register(a, RDX);
    lock_operands(a, node);
    x86_rm rm = rm_operand(a, node);
    ebb_mir_copy_to(a, RAX, operand(a, node, IN_REG));
    if (node->op == X86_IDIV)
        ebb_x86_sign_to_rdx(a->code, node->size);
    else if (node->op == X86_DIV)
        ebb_x86_move_immediate(a->code, RDX, 0);
    ebb_x86_encode(a->code, (x86_op)node->op, node->size, 0, 0, rm, 0);
    finish_operands(a, node);
    occupy(a, node->imm, a->here, true);
}

static void leave_unless_zero(allocator *a, const mir_node *node) {
    int reg = operand_register(a, node, IN_REG);
    ebb_x86_encode(a->code, X86_TEST, 8, reg, 0, x86_register(reg), 0);
    finish_operands(a, node);
    if (node->op == MIR_POLL) {
        a->polls = ebb_x86_jump_ahead(a->code, CC_NOT_EQUAL, a->polls);
        a->polled |= a->now.used;
    } else {
        ebb_x86_jump_back(a->code, CC_NOT_EQUAL, a->object->returning[reg]);
    }
}

void ebb_x86_emit(allocator *a) {
    mir_node *node = &a->nodes[a->here];
    if (node->op >= MIR_NOP) {
        leave_unless_zero(a, node);
        return;
    }
    uint32_t traits = ebb_x86_descriptions[node->op].traits;
    if (traits & RDX_RAX) {
        emit_on_rdx_rax(a, node);
        return;
    }
    if (traits & FUSED)
        arrange_fused(a, node);
    else if (traits & COMMUTES && node->in[IN_RM] && !node->scale)
        arrange_commuting(a, node, traits & TIED);

    lock_operands(a, node);
    int reg = 0, result = 0, imm = node->imm;
    int vvvv = node->in[IN_VVVV] ? operand_register(a, node, IN_VVVV) : 0;
    if (node->in[IN_INDEX] && !node->scale)
        imm = (operand_register(a, node, IN_INDEX) & 15) << 4;
    if (node->in[IN_REG] && !(traits & TIED))
        reg = operand_register(a, node, IN_REG);
    x86_rm rm = x86_register(0);
    if (node->in[IN_RM])
        rm = traits & FROM_SLOT ? lane_in_slot(a, node) : rm_operand(a, node);
    if (traits & TIED)
        result = overwritable_register(a, node, IN_REG, node);
    bool has_slot = free_operand_registers(a, node);
    if (node->bytes) {
        if (!(traits & TIED))
            result = take_register(a, node);
        occupy(a, result, a->here, true);
        if (traits & INTO_RM)
            rm = x86_register(result);
        else if (traits & INTO_VVVV)
            vvvv = result;
        else
            reg = result;
    }
    ebb_x86_encode(a->code, (x86_op)node->op, node->size, reg, vvvv, rm, imm);
    if (has_slot) /* Only now, or a value evicted for the result could land on an operand. */
        ebb_mir_free_operand_slots(a, node);
}
