/* Instruction selection: loop IR to machine IR.
 *
 * A value is split into parts of one register each, and an instruction is emitted for all its
 * parts in turn, so that their chains interleave. Lanes past a value's last hold anything. One
 * integer lives in a general register, where the upper half of a 32-bit one holds anything too.
 * Whatever turns out to be unused is dropped later, so it is fine to offer alternatives. */
#ifndef EBB_BACKEND_X86_SELECT_H
#define EBB_BACKEND_X86_SELECT_H

#include "backend/lane_kernels.h"
#include "backend/x86/machine.h"
#include "base/types.h"

enum { MAX_PARTS = 8, CONSTANT_CACHE = 256 };

/* A bool has up to three forms, each made on first need. They are named by lane width: 0 or 1 in
 * a general register, or masks with all bits equal in lanes of 4 or 8 bytes. */
enum { FORM_BIT = 0, FORM_ANY = 1 /* Either mask comes at no cost. */ };

typedef struct {
    uint32_t at;  /* In the selector's parts. */
    uint8_t form; /* Of a bool, as it is made. */
    uint8_t uses; /* Up to 2. */
} selected_value;

typedef struct {
    const lir_ins *code;
    mir_function *function;
    mir_node *nodes;
    selected_value *values;
    mir_ref *parts;
    mir_ref block, loop; /* Where the innermost of each starts. */
    lir_ref lir_loop;
    mir_ref barrier; /* No load moves past this node. */
    mir_ref constants[CONSTANT_CACHE];
} selector;

typedef struct {
    mir_ref base, index;
    int scale;
    int32_t offset;
} mir_address;

typedef struct {
    mir_ref flags;
    x86_condition condition;
} mir_test;

static inline int part_count(int width, int lanes) {
    return (width * lanes + 31) / 32;
}

static inline int vector_size(int width, int lanes) {
    return width * lanes >= 32 ? 32 : 16;
}

/* What one part needs when it is spilled. */
static inline int part_bytes(int width, int lanes) {
    return width * lanes <= 8 ? 8 : vector_size(width, lanes);
}

static inline bool in_general_register(const lir_ins *ins) {
    return ins->lanes == 1 && !ebb_is_float((ebb_dtype)ins->type);
}

static inline mir_ref *parts_of(const selector *s, lir_ref x) {
    return &s->parts[s->values[x].at];
}

/* The member of a PS, PD, SS, SD family. */
static inline int float_variant(const lir_ins *ins) {
    return (ins->type == EBB_F64) + 2 * (ins->lanes == 1);
}

static inline uint64_t repeated(uint64_t bits, int width) {
    return width == 8 ? bits : (uint32_t)bits * 0x100000001u;
}

/* build.c: appending nodes. There is room for all that one loop IR instruction needs. */
mir_ref ebb_mir_node(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_ref rm);
mir_ref ebb_mir_value(selector *s, int op, bool vector, int bytes); /* With no operands. */
mir_ref ebb_mir_unary(selector *s, int op, int size, mir_ref x);
mir_ref ebb_mir_binary(selector *s, int op, int size, mir_ref x, mir_ref y);
mir_ref ebb_mir_fused(selector *s, int op, int size, mir_ref x, mir_ref y, mir_ref addend);
mir_ref ebb_mir_blend(selector *s, int width, int size, mir_ref mask, mir_ref yes, mir_ref no);
mir_ref ebb_mir_memory(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_address at);
mir_ref ebb_mir_integer(selector *s, uint64_t bits);
mir_ref ebb_mir_vector(selector *s, uint64_t bits, int bytes);

/* The variable that now holds the same as x, if there is one, so that x need not be kept. */
mir_ref ebb_mir_twin(selector *s, mir_ref x);
static inline mir_ref current(selector *s, mir_ref x) {
    return s->nodes[x].twin ? ebb_mir_twin(s, x) : x;
}

/* Whether x is a load that could be repeated here, and from where. */
bool ebb_mir_loaded_from(const selector *s, mir_ref x, mir_address *at);

/* A constant of the loop IR, sign-extended, if it fits an immediate. */
bool ebb_mir_immediate(const selector *s, lir_ref x, int32_t *value);

static inline mir_ref with_imm(selector *s, mir_ref x, int32_t imm) {
    s->nodes[x].imm = imm;
    return x;
}

/* arithmetic.c and integers.c */
void ebb_mir_select_float(selector *s, lir_ref x);
void ebb_mir_select_integer_lanes(selector *s, lir_ref x);
void ebb_mir_select_integer(selector *s, lir_ref x);
mir_test ebb_mir_compare_integers(selector *s, lir_op op, lir_ref x, lir_ref y);
mir_ref ebb_mir_choose(selector *s, int size, mir_test test, mir_ref yes, mir_ref no);

/* masks.c */
enum { BOOL_PARTS = 16 };
int ebb_mir_natural_form(const selector *s, lir_ref x);
mir_ref *ebb_mir_define_form(selector *s, lir_ref x, int form);
const mir_ref *ebb_mir_form(selector *s, lir_ref x, int form);
mir_test ebb_mir_test(selector *s, lir_ref condition); /* Its user must be the next node. */
void ebb_mir_select_bool(selector *s, lir_ref x);      /* Comparisons, logic and ANY. */
void ebb_mir_select_choice(selector *s, lir_ref x);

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

/* lanes.c */
mir_ref ebb_mir_upper_half(selector *s, mir_ref x);
mir_ref ebb_mir_join_halves(selector *s, mir_ref lower, mir_ref upper);
void ebb_mir_widen(selector *s, int op, const mir_ref *in, int lanes, mir_ref *out);
void ebb_mir_narrow(selector *s, const mir_ref *in, int lanes, mir_ref *out);

/* Lanes `first` and `first + 1` of integers, sign-extended into general registers. */
void ebb_mir_extract_pair(selector *s, const mir_ref *in, int width, int first, mir_ref out[2]);
void ebb_mir_select_lanes(selector *s, lir_ref x); /* CONST, LANE_IDS, SPLAT, HALF and JOIN. */

void ebb_mir_select_conversion(selector *s, lir_ref x); /* convert.c: CONVERT and BITCAST. */
void ebb_mir_select_access(selector *s, lir_ref x);     /* access.c: from LOAD to SCATTER. */

#endif
