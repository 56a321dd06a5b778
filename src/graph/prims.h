/* The built-in primitives, and helpers for those who write rules or passes over them. */
#ifndef EBB_GRAPH_PRIMS_H
#define EBB_GRAPH_PRIMS_H

#include "graph/graph.h"

extern const ebb_prim ebb_prim_input, ebb_prim_result;
extern const ebb_prim ebb_prim_literal, ebb_prim_table, ebb_prim_iota;
extern const ebb_prim ebb_prim_broadcast, ebb_prim_reshape, ebb_prim_transpose, ebb_prim_concat;
extern const ebb_prim ebb_prim_slice, ebb_prim_update, ebb_prim_gather, ebb_prim_scatter;
extern const ebb_prim ebb_prim_reduce, ebb_prim_matmul;

/* These have no derivative or batch rules: the transforms know their opcodes. */
extern const ebb_prim ebb_prim_scan, ebb_prim_while, ebb_prim_switch, ebb_prim_map;
extern const ebb_prim ebb_prim_push, ebb_prim_pop, ebb_prim_stack_add;

/* (failed, values...), a guarded effect with no results. params: the status, then the message. */
extern const ebb_prim ebb_prim_check;

/* The params of the matmul primitive's kernel; its nodes have none. The buffer of a transposed
 * operand has its last two axes swapped, while the kernel's types stay logical. */
enum { EBB_MATMUL_TRANSPOSE_A, EBB_MATMUL_TRANSPOSE_B, EBB_MATMUL_NPARAMS };

/* NULL for EBB_OP_OTHER. */
const ebb_prim *ebb_prim_for(ebb_opcode op);

ebb_val ebb_empty_stack(ebb_graph *g);
ebb_val ebb_push(ebb_graph *g, ebb_val stack, const ebb_val *values, size_t nvalues);

/* Fills `values` from the top cell, which was pushed with these types, and returns the rest. */
ebb_val ebb_pop(ebb_graph *g, ebb_val stack, const ebb_type *types, size_t nvalues,
                ebb_val *values);

/* Of two scalar stacks, or of two arrays of stacks, element by element. */
ebb_val ebb_stack_add(ebb_graph *g, ebb_val a, ebb_val b);

/* What every operation returns after an error; and `count` of them. */
ebb_val ebb_poison(void);
void ebb_poison_all(ebb_val *values, size_t count);

/* `row` with an extra first axis. The shape belongs to `g`. A scalar after an error. */
ebb_type ebb_stacked_type(ebb_graph *g, ebb_type row, int64_t length);

/* x itself if it is `batched` already, and otherwise repeated along a new first axis. */
ebb_val ebb_as_batched(ebb_graph *g, ebb_val x, bool batched, int64_t size);

/* A scalar literal with the element type and weakness of x, so that it never promotes x. */
ebb_val ebb_number_like(ebb_graph *g, ebb_val x, double value);

/* x with its last two axes swapped. */
ebb_val ebb_matrix_transpose(ebb_graph *g, ebb_val x);

/* Broadcasts all but the last two axes of x and y against each other. False if that cannot be. */
bool ebb_broadcast_batches(ebb_graph *g, ebb_val *x, ebb_val *y);

#endif
