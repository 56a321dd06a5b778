/* The state of lowering.
 *
 * Code is lowered in one of two ways. Ordinarily, small arrays are scalars and loops over large
 * ones are vectorised. Inside a map that runs on lanes, each lane is a member: a "scalar" is then a
 * vector wherever members differ, arrays are interleaved, and loops take one element at a time. */
#ifndef EBB_COMPILE_LOWER_LOWERING_H
#define EBB_COMPILE_LOWER_LOWERING_H

#include <setjmp.h>

#include "base/processor.h"
#include "base/types.h"
#include "compile/lir_builder.h"
#include "compile/lower.h"
#include "compile/lower/plan.h"
#include "compile/support.h"
#include "ebbtide/ops.h"

/* Of a register. It follows the processor and not the back end, so that back ends give the same
 * bits. NEON has twice AVX2's registers, so a pair of them counts as one. */
static inline int ebb_vector_bytes(void) {
    return ebb_vector_bits() == 512 ? 64 : 32;
}

/* The scratch memory of one compiled function. */
typedef struct {
    lir_ref base;
    size_t top, peak;
    struct scratch_gap *gaps;
} scratch_pool;

/* Memory that may be written. Scratch goes back to its pool once it has no readers or holds. */
typedef struct buffer {
    scratch_pool *pool; /* NULL if it is not scratch. */
    size_t offset, bytes;
    int readers;    /* Values that live in it. */
    int holds;      /* Loops and branches that will write their results to it. */
    int mask_depth; /* Stores under a deeper mask must spare the other lanes. */
    struct buffer *next_spill;
    bool will_be_written; /* Set while a body's outputs are being delivered. */
} buffer;

/* Where an array lies, in row-major order. */
typedef struct {
    lir_ref base;
    lir_ref lane_offsets; /* If each lane's array lies apart: how many elements from `base`. */
    bool interleaved;     /* Element i of lane l is at i * lanes + l. */
    uint8_t narrow_bytes; /* Of each u32, if an argument or result holds only 1 or 2. */
    ebb_dtype dtype;
    buffer *buffer; /* NULL if it is only to be read. */
} place;

typedef struct {
    lir_ref *scalars; /* Of a small array or part of a short join. Others have a place, or wait. */
    place at;
} value;

/* An index: base + offset + lane * step. `base` is i64, or 0 for none. In a tile, the index of the
 * next row is known to be `down` further on, unless that is 0. */
typedef struct {
    lir_ref base;
    int64_t offset, step, down;
} coord;

typedef struct {
    uint64_t id; /* Positions with one id are the same position, in the same block. */
    bool is_flat;
    coord flat;
    coord axis[EBB_MAX_RANK];
} position;

/* A stretch of code that reads elements. */
typedef struct {
    lir_ref epoch;
    int lanes, count; /* The vector width of the loop, and how many of its lanes are real. */
    int row;          /* Of a tile, which has as many rows as lanes. */
    lir_ref counter;  /* Of that loop, which starts at 0 or later. */
    int64_t last_count;
    buffer *spills;
} reading;

typedef struct {
    ebb_context *ctx;
    lir_builder *b;
    ebb_arena *arena;
    ebb_constants *constants;
    jmp_buf give_up; /* Lowering owns nothing outside its arenas and its builder. */

    scratch_pool *pool, main_pool, task_pool;
    size_t task_scratch_bytes;
    reading reads;
    uint64_t npositions;
    const ebb_body *cold_body; /* Runs once beside a loop, so it is not worth longer code. */
    int64_t serial_size;       /* Of the largest array that a scatter or scan of this body reads. */

    int members;          /* Lanes of the enclosing map, or 1. */
    lir_ref real_members; /* Lanes past the end of a map repeat its last member; 0 if none can. */
    lir_ref mask;         /* The lanes that are running; 0 for all. */
    int mask_depth;
} lowering;

typedef struct {
    value value;
    uint64_t memo_position;
    lir_ref memo;
    lir_ref packed;      /* A small array as one vector. */
    bool made_packed;    /* Then it has scalars only if something reads it apart. */
    lir_ref spill_epoch; /* While this is the current epoch, value.at is a copy of the scalars. */
} node_state;

/* Where an output will end up. */
typedef struct {
    place at;  /* With no buffer if that is not memory. */
    int holds; /* On entering the body. Any more, and a loop or branch in the body is using it. */
} destination;

/* One body, while it is being lowered. */
typedef struct {
    lowering *lw;
    const ebb_body *body;
    body_plan plan;
    node_state *nodes;
    const destination *destinations; /* For each output. */
    uint32_t step;
} frame;

static inline ebb_dtype ebb_machine_type(ebb_dtype dtype) {
    return dtype == EBB_STACK ? EBB_I64 : dtype;
}

static inline bool ebb_is_small(ebb_type type) {
    return ebb_type_size(type) <= EBB_SMALL_SIZE;
}

static inline lir_ref ebb_index_constant(lowering *lw, int64_t number) {
    return ebb_lir_int(lw->b, EBB_I64, number);
}

static inline lir_ref ebb_address_constant(lowering *lw, const void *address) {
    return ebb_index_constant(lw, (intptr_t)address);
}

static inline coord ebb_fixed(int64_t offset) {
    return (coord){.offset = offset};
}

static inline int64_t ebb_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* The smallest vector that holds `count` lanes. */
static inline int ebb_lanes_for(int64_t count) {
    int lanes = 2;
    while (lanes < count && lanes < LIR_MAX_LANES)
        lanes *= 2;
    return lanes;
}

static inline value *ebb_operand_value(frame *f, uint32_t index, uint32_t operand) {
    return &f->nodes[f->body->nodes[index].in[operand]].value;
}

/* Zeroed memory for as long as lowering lasts; for as long as the program does. */
void *ebb_lowering_alloc(lowering *lw, size_t count, size_t size);
void *ebb_program_data(lowering *lw, const void *contents, size_t bytes);

/* Gives each output a value, which counts as a reader of its buffer. Large outputs are made in
 * their destinations where that is possible. */
value *ebb_lower_body(lowering *lw, const ebb_body *body, const value *inputs,
                      const destination *destinations);

/* Makes `at`, of which the node is already a reader, its value; or loads it, if it is small. */
void ebb_define(frame *f, uint32_t index, place at);

#endif
