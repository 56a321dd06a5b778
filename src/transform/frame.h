/* One way to read and to build every node that runs a body: loops, maps, switches, checkpoints. */
#ifndef EBB_TRANSFORM_FRAME_H
#define EBB_TRANSFORM_FRAME_H

#include "graph/prims.h"

/* Values of at most this many elements are taken to live in registers. */
enum { EBB_SMALL_ELEMENTS = 32 };

extern const ebb_prim ebb_prim_checkpoint;

#define EBB_NEW(g, type, count) ((type *)ebb_graph_alloc(g, (size_t)(count) + 1, sizeof(type)))

/* Starts as zeros, and grows in the memory of `g`. After an error it may be short. */
typedef struct {
    ebb_val *items;
    size_t count, capacity;
} ebb_list;

void ebb_list_add(ebb_graph *g, ebb_list *list, ebb_val x);

static inline bool ebb_is_loop(const ebb_prim *prim) {
    return prim->op == EBB_OP_SCAN || prim->op == EBB_OP_WHILE || prim->op == EBB_OP_MAP;
}

static inline bool ebb_is_control(const ebb_prim *prim) {
    return ebb_is_loop(prim) || prim->op == EBB_OP_SWITCH || prim == &ebb_prim_checkpoint;
}

static inline size_t ebb_node_nresults(const ebb_node *node) {
    return node->prim->tuple ? node->nresults : 1;
}

/* The node after this one and its results. */
static inline uint32_t ebb_next_node(const ebb_body *body, uint32_t index) {
    const ebb_node *node = &body->nodes[index];
    return index + 1 + (node->prim->tuple ? node->nresults : 0);
}

/* A node as an equation with neither values nor types. */
ebb_eqn ebb_node_form(const ebb_node *node);

/* The value in `g` of one of f's captures. */
ebb_val ebb_capture_value(ebb_graph *g, const ebb_closure *f, size_t index);

/* A body's inputs are carries, then rows, then shared values. Its outputs are carries, then rows or
 * plain results, then terms of sums. */
typedef struct {
    size_t first_operand; /* Of the first body; each later body's follow. */
    size_t ncarry, nxs, nsums;
    int64_t length; /* Of a scan or map. */
} ebb_layout;

ebb_layout ebb_layout_of(const ebb_eqn *e);

/* A control node under construction. For each body: begin, take inputs, yield outputs, end. Shared
 * operands need no call: the body captures them. */
typedef struct {
    ebb_graph *outer;
    ebb_graph *g; /* Of the open body. */
    const ebb_prim *prim;
    int64_t params[EBB_SCAN_NPARAMS];
    size_t nparams;
    ebb_layout layout;
    ebb_list operands, outputs;
    ebb_body **bodies;
    size_t nbodies;
} ebb_frame;

/* A node of the same kind as `e`, with its length, direction, limits or index. */
ebb_frame ebb_frame_like(ebb_graph *outer, const ebb_eqn *e);
ebb_frame ebb_frame_map(ebb_graph *outer, int64_t length);
ebb_frame ebb_frame_scan(ebb_graph *outer, int64_t length, bool reverse);

ebb_graph *ebb_frame_begin(ebb_frame *frame);
ebb_val ebb_frame_carry(ebb_frame *frame, ebb_val first); /* All come before any row. */
ebb_val ebb_frame_row(ebb_frame *frame, ebb_val rows);
ebb_val ebb_frame_share(ebb_frame *frame, ebb_val x); /* Lets the body see through a broadcast. */
void ebb_frame_yield(ebb_frame *frame, ebb_val x);
void ebb_frame_sum(ebb_frame *frame, ebb_val term); /* All come after any yield. */
void ebb_frame_end(ebb_frame *frame);

/* Takes or yields x in the way that `e` does its body's input or output k. */
ebb_val ebb_frame_enter(ebb_frame *frame, const ebb_eqn *e, size_t k, ebb_val x);
void ebb_frame_leave(ebb_frame *frame, const ebb_eqn *e, size_t k, ebb_val x);

/* The finished node, in the memory of the frame and of `outer`. False after an error. */
bool ebb_frame_equation(ebb_frame *frame, ebb_eqn *e);

/* Emits it, and returns a result for each output. NULL after an error. */
ebb_val *ebb_frame_emit(ebb_frame *frame);

/* Whether ebb_frame_row or ebb_frame_share would put something simpler in the body for x. */
bool ebb_rows_are_equal(ebb_graph *g, ebb_val rows);
bool ebb_is_broadcast(ebb_graph *g, ebb_val x);

/* x repeated along a new first axis. */
ebb_val ebb_repeat_rows(ebb_graph *g, ebb_val x, int64_t length);

/* x, of the shape and element type of `like`, with its weakness too. */
ebb_val ebb_with_weakness(ebb_graph *g, ebb_val x, ebb_type like);

#endif
