/* The builder's state: instructions in the order they were made, threaded into blocks. */
#ifndef EBB_COMPILE_LIR_DRAFT_H
#define EBB_COMPILE_LIR_DRAFT_H

#include "compile/lir_builder.h"

/* Marks a MUL that must not be fused; an epoch is a NOP, named by a load's operand c. */
enum { LIR_ROUNDED = 1 };

typedef struct {
    lir_ins ins;
    uint32_t block;
    lir_ref next;     /* In its block's order. */
    lir_ref link;     /* VAR: its latest SET. SET: the one before. Others: the copy in a region. */
    lir_ref users[2]; /* The first pure instructions of which it is the newest operand. */
    uint32_t uses;    /* Counted when finishing. */
    bool never_negative;
} lir_entry;

typedef struct {
    lir_ref first, last;
    uint32_t parent;
    uint32_t floor; /* The outermost block that instructions made here may be lifted to. */
    uint8_t closer; /* END_LOOP, END_IF, or NOP for the top of a function. */
    bool open;
} lir_block;

/* Constants are in no function's list: each function gets a copy of those that it uses. */
enum { LIR_CONSTANT_BLOCK, LIR_MAIN_BLOCK };

struct lir_builder {
    ebb_context *ctx;
    ebb_status status;
    lir_entry *entries;
    size_t nentries, entry_capacity;
    lir_block *blocks;
    size_t nblocks, block_capacity;
    uint32_t current;
    lir_ref *table; /* Open addressing over the pure instructions that are in no `users`. */
    size_t table_size, table_used;

    size_t nregions;
    uint32_t region; /* Top block of the open task region, or 0. */
    lir_ref region_slots;
    lir_ref *captures;
    size_t ncaptures, capture_capacity;
};

/* An instruction's first four fields as one word, so that a whole one is passed in registers. */
static inline uint32_t ebb_lir_kind(lir_ins ins) {
    return ins.op | (uint32_t)ins.type << 8 | (uint32_t)ins.lanes << 16 | (uint32_t)ins.aux << 24;
}

lir_ref ebb_lir_merged(lir_builder *b, uint32_t kind, lir_ref x, lir_ref y, lir_ref z, int64_t imm);

/* An instruction with no effect: merged with its like, and placed as far out as operands allow. */
static inline lir_ref ebb_lir_pure(lir_builder *b, lir_ins ins) {
    return ebb_lir_merged(b, ebb_lir_kind(ins), ins.a, ins.b, ins.c, ins.imm);
}

/* Whether x would have to be passed to the open task region, which only a scalar can be. */
bool ebb_lir_is_outside_region(const lir_builder *b, lir_ref x);

/* An instruction that stays where it is made. */
lir_ref ebb_lir_pinned(lir_builder *b, lir_ins ins);

#endif
