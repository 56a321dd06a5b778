/* What a processor tells the passes that all processors share. */
#ifndef EBB_BACKEND_MACHINE_TARGET_H
#define EBB_BACKEND_MACHINE_TARGET_H

#include "backend/machine/code.h"
#include "backend/machine/ir.h"

typedef uint64_t register_set;
#define BIT(reg) ((register_set)1 << (reg))

enum { NODE_CODE_BYTES = 4096 }; /* The most that one node adds: two transfers of all registers. */

/* Code grows upwards from offset 0, and the constants that it reads grow downwards. */
typedef struct {
    ebb_context *ctx;
    const mir_target *target;
    mir_code code;
    size_t capacity;
    uint8_t *pool; /* Rows of one vector each. Row i lies i + 1 rows before the code. */
    size_t pool_bytes, pool_capacity;
    int32_t next_scalar;             /* Room left in a row of 8-byte constants, or a row's start. */
    uint16_t returning[NO_REGISTER]; /* Where the code that returns a general register starts. */
    size_t attend;                   /* And that which polls call, if functions share it. */
} mir_object;

typedef struct {
    mir_ref flags;
    int condition;
} mir_test;

typedef struct selector selector;
typedef struct allocator allocator;
typedef void mir_selection(selector *s, lir_ref x);

struct mir_target {
    int vector_bytes;
    size_t max_bytes;     /* Of code and constants, and of a frame. */
    bool memory_operands; /* Whether arithmetic can read from memory. */
    bool broadcasts;      /* Whether a vector's constant can be read from one copy of its bits. */
    register_set registers[REGISTER_CLASSES], callee_saved; /* Only those to allocate. */
    uint8_t arguments[REGISTER_CLASSES][3], results[REGISTER_CLASSES];

    /* Arithmetic, by the type and lanes of its result. Bools have comparisons, logic and ANY. */
    mir_selection *select_float, *select_integer, *select_integer_lanes, *select_bool;
    mir_selection *select_choice;     /* SELECT */
    mir_selection *select_conversion; /* CONVERT and BITCAST */
    mir_selection *select_access;     /* PARAM, and from LOAD to SCATTER */
    mir_selection *select_lanes;      /* SPLAT, HALF and JOIN, where lanes have to move */
    mir_ref (*shuffle)(selector *s, lir_shuffle how, int width, int size, mir_ref x, mir_ref y);
    mir_test (*test)(selector *s, lir_ref condition);
    void (*change_form)(selector *s, const mir_ref *in, int from, int to, int lanes, mir_ref *out);
    bool (*has_effect)(int op);

    void (*begin)(mir_object *object); /* The code that all of an object's functions share. */
    void (*enter)(mir_code *code);
    ebb_status (*leave)(allocator *a);
    void (*emit)(allocator *a); /* One of its own instructions, RETURN_IF or POLL. */
    void (*call)(allocator *a, uint64_t address);

    /* These keep the flags. The value comes from its slot, or from its register. */
    void (*load)(allocator *a, int reg, mir_node *value);
    void (*move)(allocator *a, int reg, mir_node *value);
    void (*store)(allocator *a, int reg, mir_node *value);

    /* Jumps to one place ahead form a chain, which starts as 0 and is then the position after the
     * last. They lie within `span` nodes of that place, and `land` aims them all here. */
    size_t (*jump_ahead)(mir_code *code, int condition, size_t chain, mir_ref span);
    void (*land)(mir_code *code, size_t chain);
    void (*jump_back)(mir_code *code, int condition, size_t position);
    void (*align)(mir_code *code);
};

extern const mir_target ebb_avx2_target, ebb_avx512_target, ebb_arm64_target;

/* Makes sure of room for one node's code and constants, and for `extra_bytes` of code. */
ebb_status ebb_mir_make_room(mir_object *object, size_t frame_bytes, size_t extra_bytes);

/* Allocates registers, and appends the function's code. */
ebb_status ebb_mir_emit(mir_function *function, mir_object *object, size_t *frame_bytes);

#endif
