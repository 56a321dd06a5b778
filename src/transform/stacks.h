/* Stacks and their rules. A stack's tangent is a stack of the tangents of its floats and nested
 * stacks, lined up from the top. */
#ifndef EBB_TRANSFORM_STACKS_H
#define EBB_TRANSFORM_STACKS_H

#include "transform/flow.h"

/* A cell with no values is not pushed or popped at all. The second returns the rest of the stack
 * and then the values, in the memory of `g`; NULL after an error. */
ebb_val ebb_push_cell(ebb_graph *g, ebb_val stack, const ebb_val *values, size_t count);
ebb_val *ebb_pop_cell(ebb_graph *g, ebb_val stack, const ebb_type *types, size_t count);

/* Where the derivative rules of `prim` are: in itself, unless it works on stacks. */
const ebb_prim *ebb_rules_of(const ebb_prim *prim);

/* The sum of an array of stacks over its first axis. */
ebb_val ebb_sum_stacks(ebb_graph *g, ebb_val stacks);

#endif
