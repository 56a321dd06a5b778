/* Instruction selection: loop IR to machine IR.
 *
 * A value is split into parts of one register each, and an instruction is emitted for all its
 * parts in turn, so that their chains interleave. Lanes past a value's last hold anything. One
 * integer lives in a general register, where the upper half of a 32-bit one holds anything too.
 * Whatever turns out to be unused is dropped later, so it is fine to offer alternatives. */
#ifndef EBB_BACKEND_MACHINE_SELECT_H
#define EBB_BACKEND_MACHINE_SELECT_H

#include "backend/lane_kernels.h"
#include "backend/machine/target.h"
#include "base/types.h"

enum { CONSTANT_CACHE = 256, PARAMS_NODE = 1 };

/* A bool has up to three forms, each made on first need. They are named by lane width: 0 or 1 in
 * a general register, or masks for the parts of values with lanes of 4 or 8 bytes. A mask has a bit
 * for each lane if the target has registers for that, and is otherwise a vector with all the bits
 * of a lane equal. */
enum { FORM_BIT = 0, FORM_ANY = 1 /* Either mask comes at no cost. */ };

typedef struct {
    uint32_t at;  /* In the selector's parts. */
    uint8_t form; /* Of a bool, as it is made. */
    uint8_t uses; /* Up to 2. */
} selected_value;

struct selector {
    const mir_target *target;
    const lir_ins *code;
    mir_function *function;
    mir_node *nodes;
    selected_value *values;
    mir_ref *parts;
    mir_ref block, loop; /* Where the innermost of each starts. */
    lir_ref lir_loop;
    mir_ref barrier; /* No load moves past this node. */
    mir_ref constants[CONSTANT_CACHE];
};

typedef struct {
    mir_ref base, index;
    int scale;
    int32_t offset;
} mir_address;

static inline int count_parts(const selector *s, int width, int lanes) {
    return (width * lanes + s->target->vector_bytes - 1) >>
           __builtin_ctz((unsigned)s->target->vector_bytes);
}

/* Of the operations on a value's parts. */
static inline int vector_size(const selector *s, int width, int lanes) {
    int bytes = width * lanes < 16 ? 16 : width * lanes;
    return bytes < s->target->vector_bytes ? bytes : s->target->vector_bytes;
}

static inline bool has_mask_registers(const selector *s) {
    return s->target->registers[MASK];
}

static inline bool in_general_register(const lir_ins *ins) {
    return ins->lanes == 1 && !ebb_is_float((ebb_dtype)ins->type);
}

static inline mir_ref *parts_of(const selector *s, lir_ref x) {
    return &s->parts[s->values[x].at];
}

static inline uint64_t repeated(uint64_t bits, int width) {
    return width == 8 ? bits : (uint32_t)bits * 0x100000001u;
}

static inline bool is_comparison(const lir_ins *ins) {
    return ins->op >= LIR_EQ && ins->op <= LIR_LE;
}

static inline bool is_zero(const selector *s, mir_ref x) {
    return s->nodes[x].op == MIR_CONSTANT && s->nodes[x].bits == 0;
}

/* values.c: appending nodes. There is room for all that one loop IR instruction needs. */
mir_ref ebb_mir_value(selector *s, int op, int kind, int bytes); /* With no operands. */
mir_ref ebb_mir_integer(selector *s, uint64_t bits);
mir_ref ebb_mir_vector(selector *s, uint64_t bits, int bytes);
mir_ref ebb_mir_table(selector *s, const void *table, int bytes); /* Of static data. */
mir_ref ebb_mir_mask(selector *s, bool value, int bytes); /* For vectors of so many bytes. */

/* The variable that now holds the same as x, if there is one, so that x need not be kept. */
mir_ref ebb_mir_twin(selector *s, mir_ref x);
static inline mir_ref current(selector *s, mir_ref x) {
    return s->nodes[x].twin ? ebb_mir_twin(s, x) : x;
}

/* Whether x is a load that could be repeated here, and from where. */
bool ebb_mir_loaded_from(const selector *s, mir_ref x, mir_address *at);

/* A constant of the loop IR, sign-extended, if it fits an immediate. */
bool ebb_mir_immediate(const selector *s, lir_ref x, int32_t *value);

/* The constant that x has times the number of each lane, if it is below 2^20 in size; or else 0. */
int32_t ebb_mir_lane_step(const selector *s, lir_ref x);

static inline mir_ref with_imm(selector *s, mir_ref x, int32_t imm) {
    s->nodes[x].imm = imm;
    return x;
}

static inline mir_ref with_operands(selector *s, mir_ref x, mir_ref target, mir_ref left,
                                    mir_ref right) {
    s->nodes[x].in[IN_TARGET] = current(s, target);
    s->nodes[x].in[IN_LEFT] = current(s, left);
    s->nodes[x].in[IN_RIGHT] = current(s, right);
    return x;
}

/* The offset is any 64 bits, so it comes apart. `index` may be none. */
mir_address ebb_mir_address(const selector *s, const lir_ins *ins, lir_ref index, uint64_t *offset);

void ebb_mir_fill(selector *s, lir_ref x, mir_ref part); /* Makes it every part of x. */
void ebb_mir_select_lanes(selector *s, lir_ref x); /* CONST, LANE_IDS, SPLAT, HALF and JOIN. */
void ebb_mir_select_shuffle(selector *s, lir_ref x);

/* bools.c */
int ebb_mir_natural_form(const selector *s, lir_ref x);
mir_ref *ebb_mir_define_form(selector *s, lir_ref x, int form);
const mir_ref *ebb_mir_form(selector *s, lir_ref x, int form);
mir_test ebb_mir_test(selector *s, lir_ref condition); /* Its user must be the next node. */

/* Whether logic has the form ~first & second. Otherwise those are just its operands. */
bool ebb_mir_and_not(const selector *s, const lir_ins *ins, lir_ref *first, lir_ref *second);

/* The condition of a SELECT, stripped of a NOT, and the parts that it then chooses between. */
lir_ref ebb_mir_sides(selector *s, lir_ref x, const mir_ref **yes, const mir_ref **no);

/* The width of the lanes in which x is made: for a bool, its form. */
static inline int made_width(const selector *s, lir_ref x) {
    if (s->code[x].type != EBB_BOOL)
        return lir_element_bytes(s->code[x].type);
    return s->values[x].form == FORM_ANY ? 4 : s->values[x].form;
}

static inline const mir_ref *operand_parts(selector *s, lir_ref x, int width) {
    return s->code[x].type == EBB_BOOL ? ebb_mir_form(s, x, width) : parts_of(s, x);
}

static inline mir_ref *result_parts(selector *s, lir_ref x, int width) {
    return s->code[x].type == EBB_BOOL ? ebb_mir_define_form(s, x, width) : parts_of(s, x);
}

#endif
