/* The description of AArch64, with its calling convention, spills and polls.
 *
 * The code suits both the standard convention and Apple's: it leaves X18 alone, keeps a frame
 * record at X29, and passes only whole registers, to functions with fixed parameters. */
#include "backend/arm64/select.h"
#include "backend/machine/registers.h"
#include "base/context.h"

#define RANGE(first, count) ((BIT(count) - 1) << (first))
#define CALLER_SAVED RANGE(X0, 16)
#define CALLEE_SAVED RANGE(X0 + 19, 9)

enum { FRAME = X0 + 28 };

typedef struct {
    int first, count, size;
} register_run;

/* Each list takes a multiple of 16 bytes. A callee keeps only the low half of V8 to V15. */
static const register_run saved_by_function[] = {
    {X29, 2, 8}, {X0 + 19, 10, 8}, {V0 + 8, 8, 8}, {0}};
static const register_run saved_by_poll[] = {{X29, 2, 8}, {X0, 16, 8}, {V0, 32, PART_BYTES}, {0}};

static int32_t bytes_of(const register_run *run) {
    return run->count ? run->count * run->size + bytes_of(run + 1) : 0;
}

static void move_runs(mir_code *code, arm64_op op, const register_run *run) {
    for (int32_t offset = 0; run->count; run++)
        for (int reg = run->first; reg < run->first + run->count; reg += 2, offset += 2 * run->size)
            ebb_arm64_access_pair(code, op, run->size, reg, reg + 1, arm64_memory(SP, offset));
}

static void push(mir_code *code, const register_run *runs) {
    ebb_arm64_encode(code, ARM64_SUB_IMM, 8, SP, SP, 0, 0, bytes_of(runs));
    move_runs(code, ARM64_STR, runs);
    ebb_arm64_encode(code, ARM64_ADD_IMM, 8, X29, SP, 0, 0, 0);
}

static void pop(mir_code *code, const register_run *runs) {
    move_runs(code, ARM64_LDR, runs);
    ebb_arm64_encode(code, ARM64_ADD_IMM, 8, SP, SP, 0, 0, bytes_of(runs));
}

/* The epilogue comes first, so that a return is a backward jump. The last routine calls ebb_attend
 * and keeps every register, or leaves the function with the failure. */
static void begin(mir_object *object) {
    mir_code *code = &object->code;
    pop(code, saved_by_function);
    ebb_arm64_return(code);
    FOR_EACH_REGISTER(reg, (CALLER_SAVED | CALLEE_SAVED | BIT(X16)) & ~BIT(X0)) {
        object->returning[reg] = (uint16_t)mir_position(code);
        ebb_arm64_encode(code, ARM64_MOV, 8, X0, (int)reg, 0, 0, 0);
        ebb_arm64_jump_back(code, MIR_ALWAYS, 0);
    }
    object->attend = mir_position(code);
    push(code, saved_by_poll);
    ebb_arm64_move_immediate(code, X0, (uintptr_t)object->ctx);
    ebb_arm64_call(code, (uintptr_t)ebb_attend);
    ebb_arm64_encode(code, ARM64_MOV, 4, X16, X0, 0, 0, 0);
    pop(code, saved_by_poll);
    ebb_arm64_jump_back_unless_zero(code, X16, object->returning[X16]);
    ebb_arm64_return(code);
}

static void enter(mir_code *code) {
    push(code, saved_by_function);
    ebb_arm64_encode(code, ARM64_MOV, 8, FRAME, X0 + 1, 0, 0, 0);
}

static ebb_status leave(allocator *a) {
    ebb_arm64_move_immediate(a->code, X0, 0);
    ebb_arm64_jump_back(a->code, MIR_ALWAYS, 0);
    return EBB_OK;
}

static void call(allocator *a, uint64_t address) {
    ebb_arm64_call(a->code, address);
}

static void access_slot(allocator *a, int op, int reg, mir_node *value) {
    arm64_address slot = arm64_memory(FRAME, ebb_mir_offset_of(a, value));
    ebb_arm64_access(a->code, (arm64_op)(op + (value->kind == VECTOR)), value->bytes, reg, slot);
}

static void store(allocator *a, int reg, mir_node *value) {
    access_slot(a, ARM64_STR, reg, value);
}

static void load(allocator *a, int reg, mir_node *value) {
    if (!mir_is_constant(value))
        access_slot(a, ARM64_LDR, reg, value);
    else if (value->kind == GENERAL)
        ebb_arm64_move_immediate(a->code, reg, value->bits);
    else if (value->op == MIR_CONSTANT && (value->bits == 0 || value->bits == UINT64_MAX))
        ebb_arm64_encode(a->code, value->bits ? ARM64_MOVI_ONES_V : ARM64_MOVI_ZEROS_V, 8, reg, 0,
                         0, 0, 0);
    else
        ebb_arm64_load_literal(a->code, value->bytes, reg, ebb_mir_offset_of(a, value));
}

static void move(allocator *a, int reg, mir_node *value) {
    ebb_arm64_encode(a->code, value->kind == VECTOR ? ARM64_ORR_V : ARM64_MOV, 8, reg, value->reg,
                     value->reg, 0, 0);
}

static size_t jump_ahead(mir_code *code, int condition, size_t chain, mir_ref span) {
    return ebb_arm64_jump_ahead(code, condition, chain, span < ARM64_NEAR / NODE_CODE_BYTES);
}

static bool has_effect(int op) {
    return ebb_arm64_descriptions[op].makes == MAKES_NOTHING;
}

const mir_target ebb_arm64_target = {
    .vector_bytes = PART_BYTES,
    .max_bytes = (1 << 27) - ARM64_NEAR, /* Within the reach of a jump. */
    .registers = {CALLER_SAVED | CALLEE_SAVED, RANGE(V0, 32)},
    .callee_saved = CALLEE_SAVED,
    .arguments = {{X0, X0 + 1, X0 + 2}, {V0, V0 + 1}},
    .results = {X0, V0},
    .select_float = ebb_arm64_select_float,
    .select_integer = ebb_arm64_select_integer,
    .select_integer_lanes = ebb_arm64_select_integer_lanes,
    .select_bool = ebb_arm64_select_bool,
    .select_choice = ebb_arm64_select_choice,
    .select_conversion = ebb_arm64_select_conversion,
    .select_access = ebb_arm64_select_access,
    .select_lanes = ebb_arm64_select_lanes,
    .shuffle = ebb_arm64_shuffle,
    .test = ebb_arm64_test,
    .change_form = ebb_arm64_change_form,
    .emit = ebb_arm64_emit,
    .land = ebb_arm64_land,
    .jump_back = ebb_arm64_jump_back,
    .align = ebb_arm64_align,
    .has_effect = has_effect,
    .begin = begin,
    .enter = enter,
    .leave = leave,
    .call = call,
    .load = load,
    .move = move,
    .store = store,
    .jump_ahead = jump_ahead,
};
