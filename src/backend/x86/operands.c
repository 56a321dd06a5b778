/* Giving one instruction its registers. */
#include "backend/x86/registers.h"

enum { SOON = 4 }; /* Instructions. */

static mir_node *operand(const allocator *a, int k) {
    return &a->nodes[a->nodes[a->here].in[k]];
}

static bool in_memory(const allocator *a, int k) {
    return operand(a, k)->reg == NO_REGISTER;
}

static bool can_be_overwritten(const allocator *a, int k) {
    return a->nodes[a->here].next_use[k] == USE_LAST && !in_memory(a, k);
}

int ebb_x86_operand_register(allocator *a, int k) {
    mir_node *value = operand(a, k);
    if (value->reg == NO_REGISTER) {
        int reg = ebb_x86_take_register(a, value);
        ebb_x86_copy_to(a, reg, value);
        occupy(a, reg, a->nodes[a->here].in[k], false);
    }
    a->locked |= BIT(value->reg);
    return value->reg;
}

/* A missing operand is node 0, which is never in a register. */
static void lock_operands(allocator *a) {
    for (int k = 0; k < MIR_OPERANDS; k++)
        a->locked |= (register_set)((uint64_t)1 << operand(a, k)->reg);
}

static void free_operand_registers(allocator *a) {
    const mir_node *node = &a->nodes[a->here];
    for (int k = 0; k < MIR_OPERANDS; k++) {
        if (!node->in[k])
            continue;
        operand(a, k)->next = node->next_use[k];
        if (node->next_use[k] == USE_LAST)
            vacate(a, operand(a, k));
    }
    a->locked = 0;
}

/* Last of all, as a value evicted for the result must not land on a memory operand. */
static void free_operand_slots(allocator *a) {
    for (int k = 0; k < MIR_OPERANDS; k++) {
        mir_node *value = operand(a, k);
        if (value->slot > 0 && value->end == a->here) {
            ebb_x86_release_slot(a, a->nodes[a->here].in[k]);
            value->end = 0; /* It may be another operand too. */
        }
    }
}

void ebb_x86_finish_operands(allocator *a) {
    free_operand_registers(a);
    free_operand_slots(a);
}

static void swap_operands(mir_node *node, int j, int k) {
    mir_ref ref = node->in[j], next = node->next_use[j];
    node->in[j] = node->in[k];
    node->next_use[j] = node->next_use[k];
    node->in[k] = ref;
    node->next_use[k] = next;
}

/* How well operand k serves as the one that the result overwrites. */
static int overwriting_merit(const allocator *a, int k) {
    if (!can_be_overwritten(a, k))
        return in_memory(a, k);
    return a->homes & BIT(operand(a, k)->reg) ? 3 : 2;
}

/* Any order of a multiply-add's operands has a form. The node's imm is the addend's place. */
static void arrange_fused(allocator *a, mir_node *node) {
    int last = node->scale ? IN_VVVV : IN_RM, addend = node->imm;
    int first = addend <= last ? addend : IN_REG, best = overwriting_merit(a, first);
    for (int k = IN_REG; k <= last && best < 3; k++) {
        int merit = overwriting_merit(a, k);
        if (merit > best) {
            best = merit;
            first = k;
        }
    }
    swap_operands(node, IN_REG, first);
    if (addend == first || addend == IN_REG)
        addend = first - addend;
    if (!node->scale && in_memory(a, IN_VVVV)) {
        swap_operands(node, IN_VVVV, IN_RM);
        if (addend != IN_REG)
            addend = IN_VVVV + IN_RM - addend;
    }
    node->op = (uint16_t)(node->op + addend);
}

static void arrange_commuting(allocator *a, mir_node *node, bool tied) {
    if (tied && overwriting_merit(a, IN_RM) > overwriting_merit(a, IN_REG))
        swap_operands(node, IN_REG, IN_RM);
    else if (!tied && in_memory(a, IN_VVVV))
        swap_operands(node, IN_VVVV, IN_RM);
}

static bool is_worth_loading(const allocator *a, const mir_node *node, const mir_node *value) {
    mir_ref next = node->next_use[IN_RM];
    register_set spare = class_registers(value->vector) & ~a->now.used & ~a->homes;
    return next != USE_LAST && next - a->here <= SOON && (spare & (spare - 1));
}

static x86_rm rm_operand(allocator *a, const mir_node *node) {
    if (node->scale) {
        x86_rm rm = x86_memory(ebb_x86_operand_register(a, IN_RM), node->offset);
        if (node->in[IN_INDEX]) {
            rm.index = (uint8_t)ebb_x86_operand_register(a, IN_INDEX);
            rm.scale = node->scale;
        }
        return rm;
    }
    mir_node *value = operand(a, IN_RM);
    if (value->reg == NO_REGISTER && x86_can_read(node->op, node->size, value->bytes) &&
        !is_worth_loading(a, node, value))
        return ebb_x86_memory_of(a, value);
    return x86_register(ebb_x86_operand_register(a, IN_RM));
}

/* A register that holds operand k and may be overwritten with `result`. */
static int overwritable_register(allocator *a, int k, const mir_node *result) {
    if (can_be_overwritten(a, k))
        return operand(a, k)->reg;
    int reg = ebb_x86_take_register(a, result);
    ebb_x86_copy_to(a, reg, operand(a, k));
    return reg;
}

static void clear_register(allocator *a, int reg) {
    if (!(a->now.used & BIT(reg)))
        return;
    register_set spare = GENERAL_REGISTERS & ~a->now.used & ~a->locked;
    if (!spare) {
        ebb_x86_evict(a, reg);
        return;
    }
    mir_ref ref = a->now.value[reg];
    bool dirty = a->now.dirty & BIT(reg);
    ebb_x86_copy_to(a, (int)lowest_register(spare), &a->nodes[ref]);
    vacate(a, &a->nodes[ref]);
    occupy(a, (int)lowest_register(spare), ref, dirty);
}

/* Division and the wide product. The node's imm is the register of the half that it wants. */
static void emit_on_rdx_rax(allocator *a, const mir_node *node) {
    a->locked = BIT(RAX) | BIT(RDX);
    clear_register(a, RAX);
    clear_register(a, RDX);
    lock_operands(a);
    x86_rm rm = rm_operand(a, node);
    ebb_x86_copy_to(a, RAX, operand(a, IN_REG));
    if (node->op == X86_IDIV)
        ebb_x86_sign_to_rdx(a->code, node->size);
    else if (node->op == X86_DIV)
        ebb_x86_move_immediate(a->code, RDX, 0);
    ebb_x86_encode(a->code, (x86_op)node->op, node->size, 0, 0, rm, 0);
    ebb_x86_finish_operands(a);
    occupy(a, node->imm, a->here, true);
}

void ebb_x86_emit_instruction(allocator *a) {
    mir_node *node = &a->nodes[a->here];
    uint32_t traits = ebb_x86_descriptions[node->op].traits;
    if (traits & RDX_RAX) {
        emit_on_rdx_rax(a, node);
        return;
    }
    if (traits & FUSED)
        arrange_fused(a, node);
    else if (traits & COMMUTES && node->in[IN_RM] && !node->scale)
        arrange_commuting(a, node, traits & TIED);

    lock_operands(a);
    int reg = 0, result = 0, imm = node->imm;
    int vvvv = node->in[IN_VVVV] ? ebb_x86_operand_register(a, IN_VVVV) : 0;
    if (node->in[IN_INDEX] && !node->scale)
        imm = (ebb_x86_operand_register(a, IN_INDEX) & 15) << 4;
    if (node->in[IN_REG] && !(traits & TIED))
        reg = ebb_x86_operand_register(a, IN_REG);
    x86_rm rm = node->in[IN_RM] ? rm_operand(a, node) : x86_register(0);
    if (traits & TIED)
        result = overwritable_register(a, IN_REG, node);
    free_operand_registers(a);
    if (node->bytes) {
        if (!(traits & TIED))
            result = ebb_x86_take_register(a, node);
        occupy(a, result, a->here, true);
        if (traits & INTO_RM)
            rm = x86_register(result);
        else if (traits & INTO_VVVV)
            vvvv = result;
        else
            reg = result;
    }
    ebb_x86_encode(a->code, (x86_op)node->op, node->size, reg, vvvv, rm, imm);
    free_operand_slots(a);
}

void ebb_x86_emit_copy(allocator *a) {
    const mir_node *node = &a->nodes[a->here];
    bool sets = node->op == MIR_SET;
    if (sets && node->next_use[IN_REG] == USE_LAST) {
        ebb_x86_finish_operands(a);
        return;
    }
    mir_ref ref = sets ? node->in[IN_REG] : a->here;
    vacate(a, &a->nodes[ref]);
    lock_operands(a);
    int reg = overwritable_register(a, IN_RM, &a->nodes[ref]);
    ebb_x86_finish_operands(a);
    occupy(a, reg, ref, true);
}

static bool dies_here(const allocator *a, mir_ref ref) {
    const mir_node *node = &a->nodes[a->here];
    for (int k = 0; k < MIR_OPERANDS; k++)
        if (node->in[k] == ref && node->next_use[k] == USE_LAST)
            return true;
    return false;
}

/* What is in registers after a call: the saved ones, filled up from those that are not. */
static void survivors(const allocator *a, register_file *after) {
    after->used = after->dirty = 0;
    for (int saved = 1; saved >= 0; saved--)
        FOR_EACH_REGISTER(reg, a->now.used & GENERAL_REGISTERS) {
            mir_ref ref = a->now.value[reg];
            register_set spare = CALLEE_SAVED & ~after->used & (saved ? BIT(reg) : ~a->homes);
            if (saved == (int)(CALLEE_SAVED >> reg & 1) && spare && !dies_here(a, ref) &&
                !mir_is_constant(&a->nodes[ref]))
                place(after, (int)lowest_register(spare), ref, a->now.dirty & BIT(reg));
        }
}

void ebb_x86_emit_call(allocator *a, bool uses_ymm) {
    static const int arguments[REGISTER_CLASSES][3] = {{RDI, RSI, RDX}, {XMM0, XMM0 + 1}};
    const mir_node *node = &a->nodes[a->here];
    register_file state;
    survivors(a, &state);
    for (int k = 0; k < 3; k++)
        if (node->in[k])
            place(&state, arguments[node->vector][k], node->in[k], node->next_use[k] == USE_LAST);
    ebb_x86_transfer(a, &state, a->here);
    state.used &= CALLEE_SAVED;
    state.dirty &= CALLEE_SAVED;
    ebb_x86_adopt(a, &state);
    if (uses_ymm)
        ebb_x86_zero_upper(a->code);
    ebb_x86_move_immediate(a->code, RAX, node->bits);
    ebb_x86_encode(a->code, X86_CALL, 8, 0, 0, x86_register(RAX), 0);
    ebb_x86_finish_operands(a);
    if (node->end)
        occupy(a, node->vector ? XMM0 : RAX, a->here, true);
}
