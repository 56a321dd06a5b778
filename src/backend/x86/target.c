/* The description of x86-64, with its calling convention, spills and polls. */
#include "backend/x86/target.h"

#include "backend/machine/registers.h"
#include "backend/x86/select.h"
#include "base/context.h"

enum { SMALL = 8, LOOP_ALIGNMENT = 32 };

static const int saved_registers[] = {RBX, RBP, R12, R13, R14, R15};
enum { NSAVED = sizeof saved_registers / sizeof *saved_registers };

x86_rm ebb_x86_memory_of(allocator *a, mir_node *value) {
    int32_t offset = ebb_mir_offset_of(a, value);
    if (offset < 0)
        return (x86_rm){.kind = RM_RELATIVE, .index = NO_INDEX, .offset = offset};
    return x86_memory(RBP, offset - FRAME_BIAS);
}

static x86_op transfer_op(int kind, int bytes, bool store) {
    if (kind == VECTOR && bytes > SMALL)
        return store ? X86_VMOVUPS_STORE : X86_VMOVUPS;
    static const x86_op small[REGISTER_CLASSES][2] = {
        {X86_MOV, X86_MOV_STORE}, {X86_VMOVSD, X86_VMOVSD_STORE}, {X86_KMOVW, X86_KMOVW_STORE}};
    return small[kind][store];
}

static void store(allocator *a, int reg, mir_node *value) {
    ebb_x86_encode(a->code, transfer_op(value->kind, value->bytes, true), value->bytes, reg, 0,
                   ebb_x86_memory_of(a, value), 0);
}

static void load(allocator *a, int reg, mir_node *value) {
    bool constant = value->op == MIR_CONSTANT;
    x86_op op = transfer_op(value->kind, value->bytes, false);
    if (constant && op == X86_VMOVUPS && a->target->broadcasts)
        op = X86_VPBROADCASTQ;
    if (constant && value->kind == GENERAL)
        ebb_x86_move_immediate(a->code, reg, value->bits);
    else if (constant && value->kind == VECTOR && value->bits == 0)
        ebb_x86_encode(a->code, X86_VXORPS, 16, reg, reg, x86_register(reg), 0);
    else
        ebb_x86_encode(a->code, op, value->bytes, reg, 0, ebb_x86_memory_of(a, value), 0);
}

static void move(allocator *a, int reg, mir_node *value) {
    static const x86_op moves[REGISTER_CLASSES] = {X86_MOV, X86_VMOVAPS, X86_KMOVW};
    ebb_x86_encode(a->code, moves[value->kind], value->bytes, reg, 0, x86_register(value->reg), 0);
}

static void adjust_stack(mir_code *code, x86_op op) {
    ebb_x86_encode(code, op, 8, 0, 0, x86_register(RSP), 8); /* Calls need 16-byte alignment. */
}

/* The epilogue comes first, so that a return is a backward jump. */
static void begin(mir_object *object) {
    mir_code *code = &object->code;
    adjust_stack(code, X86_ADD_IMM);
    for (int i = NSAVED - 1; i >= 0; i--)
        ebb_x86_pop(code, saved_registers[i]);
    ebb_x86_zero_upper(code);
    ebb_x86_return(code);
    FOR_EACH_REGISTER(reg, GENERAL_REGISTERS & ~BIT(RAX)) {
        object->returning[reg] = (uint16_t)mir_position(code);
        ebb_x86_encode(code, X86_MOV, 8, RAX, 0, x86_register((int)reg), 0);
        ebb_x86_jump_back(code, CC_ALWAYS, 0);
    }
}

static void enter(mir_code *code) {
    for (int i = 0; i < NSAVED; i++)
        ebb_x86_push(code, saved_registers[i]);
    adjust_stack(code, X86_SUB_IMM);
    ebb_x86_encode(code, X86_LEA, 8, RBP, 0, x86_memory(RSI, FRAME_BIAS), 0);
}

static void call(allocator *a, uint64_t address) {
    if (a->sizes >= 32)
        ebb_x86_zero_upper(a->code);
    ebb_x86_move_immediate(a->code, RAX, address);
    ebb_x86_encode(a->code, X86_CALL, 8, 0, 0, x86_register(RAX), 0);
}

static const int clobbered[] = {RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11};
enum { NCLOBBERED = sizeof clobbered / sizeof *clobbered };

/* Between the stack and those vector and mask registers that a poll must keep. */
static void move_vectors(allocator *a, int size, bool store) {
    int32_t offset = 0;
    FOR_EACH_REGISTER(reg, a->polled >> XMM0 << XMM0) {
        int kind = reg < K0 ? VECTOR : MASK;
        ebb_x86_encode(a->code, transfer_op(kind, size, store), kind == MASK ? SMALL : size,
                       (int)reg, 0, x86_memory(RSP, offset), 0);
        offset += size;
    }
}

static void move_stack(mir_code *code, int32_t bytes) { /* Keeps the flags. */
    ebb_x86_encode(code, X86_LEA, 8, RSP, 0, x86_memory(RSP, bytes), 0);
}

/* Calls ebb_attend and keeps every register. On failure it clears the zero flag and leaves the
 * status in RAX. An odd number of pushes aligns the stack for the call. */
static void emit_attend(allocator *a) {
    mir_code *code = a->code;
    int size = a->sizes >= 64 ? 64 : a->sizes >= 32 ? 32 : 16;
    int room = size * __builtin_popcountll(a->polled >> XMM0);
    for (int i = 0; i < NCLOBBERED; i++)
        ebb_x86_push(code, clobbered[i]);
    move_stack(code, -room);
    move_vectors(a, size, true);
    ebb_x86_zero_upper(code);
    ebb_x86_move_immediate(code, RDI, (uintptr_t)a->object->ctx);
    ebb_x86_move_immediate(code, RAX, (uintptr_t)ebb_attend);
    ebb_x86_encode(code, X86_CALL, 8, 0, 0, x86_register(RAX), 0);
    ebb_x86_encode(code, X86_MOV, 4, RAX, 0, x86_register(RAX), 0);
    ebb_x86_encode(code, X86_TEST, 4, RAX, 0, x86_register(RAX), 0);
    x86_rm saved_rax = x86_memory(RSP, room + 8 * (NCLOBBERED - 1));
    size_t going_on = ebb_x86_jump_ahead(code, CC_EQUAL, 0);
    ebb_x86_encode(code, X86_MOV_STORE, 8, RAX, 0, saved_rax, 0);
    ebb_x86_land(code, going_on);
    move_vectors(a, size, false);
    move_stack(code, room);
    for (int i = NCLOBBERED - 1; i >= 0; i--)
        ebb_x86_pop(code, clobbered[i]);
    ebb_x86_return(code);
}

/* The rare side of each poll follows the function, so a loop pays only for a jump not taken. */
static ebb_status leave(allocator *a) {
    ebb_x86_move_immediate(a->code, RAX, 0);
    ebb_x86_jump_back(a->code, CC_ALWAYS, 0);
    size_t attend = mir_position(a->code);
    if (a->polls)
        emit_attend(a);
    ebb_status status = EBB_OK;
    while (a->polls && !(status = ebb_mir_make_room(a->object, a->frame_bytes, 0))) {
        size_t back = a->polls;
        a->polls = ebb_x86_land_last(a->code, back);
        ebb_x86_call_back(a->code, attend);
        ebb_x86_jump_back(a->code, CC_EQUAL, back);
        ebb_x86_jump_back(a->code, CC_ALWAYS, 0);
    }
    return status;
}

static size_t jump_ahead(mir_code *code, int condition, size_t chain, mir_ref span) {
    (void)span;
    return ebb_x86_jump_ahead(code, condition, chain);
}

static void align(mir_code *code) {
    ebb_x86_align(code, LOOP_ALIGNMENT);
}

static bool has_effect(int op) {
    return ebb_x86_descriptions[op].gives == GIVES_NOTHING;
}

#define X86_TARGET                                                                                 \
    .max_bytes = 1 << 30, .memory_operands = true,                                                 \
    .callee_saved = BIT(RBX) | BIT(R12) | BIT(R13) | BIT(R14) | BIT(R15),                          \
    .arguments = {{RDI, RSI, RDX}, {XMM0, XMM0 + 1}}, .results = {RAX, XMM0},                      \
    .select_float = ebb_x86_select_float, .select_integer = ebb_x86_select_integer,                \
    .select_integer_lanes = ebb_x86_select_integer_lanes, .select_bool = ebb_x86_select_bool,      \
    .select_choice = ebb_x86_select_choice, .select_conversion = ebb_x86_select_conversion,        \
    .select_access = ebb_x86_select_access, .select_lanes = ebb_x86_select_lanes,                  \
    .shuffle = ebb_x86_shuffle, .test = ebb_x86_test, .emit = ebb_x86_emit, .land = ebb_x86_land,  \
    .jump_back = ebb_x86_jump_back, .has_effect = has_effect, .begin = begin, .enter = enter,      \
    .leave = leave, .call = call, .load = load, .move = move, .store = store,                      \
    .jump_ahead = jump_ahead, .align = align

const mir_target ebb_avx2_target = {
    X86_TARGET,
    .vector_bytes = 32,
    .registers = {GENERAL_REGISTERS, BIT(XMM16) - BIT(XMM0)},
    .change_form = ebb_avx2_change_form,
};

/* K0 cannot mask an instruction. */
const mir_target ebb_avx512_target = {
    X86_TARGET,
    .vector_bytes = 64,
    .broadcasts = true,
    .registers = {GENERAL_REGISTERS, BIT(K0) - BIT(XMM0), BIT(K0 + 8) - BIT(K0 + 1)},
    .change_form = ebb_avx512_change_form,
};
