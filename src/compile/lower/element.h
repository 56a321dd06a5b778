/* One element of a node, and the arithmetic that makes it. */
#ifndef EBB_COMPILE_LOWER_ELEMENT_H
#define EBB_COMPILE_LOWER_ELEMENT_H

#include "compile/lower/lowering.h"

lir_ref ebb_lower_elementwise(lowering *lw, ebb_opcode op, ebb_dtype result, const lir_ref *x);

/* The same, with bits that depend neither on the lanes nor on the code around it. An array that is
 * computed twice must equal itself, or `y == y.max()` may find nothing. */
lir_ref ebb_lower_repeatably(lowering *lw, ebb_opcode op, ebb_dtype result, const lir_ref *x);

lir_ref ebb_combined(lowering *lw, ebb_combine how, lir_ref old, lir_ref x);
lir_ref ebb_neutral(lowering *lw, ebb_combine how, ebb_dtype dtype);
lir_ref ebb_fold_lanes(lowering *lw, ebb_combine how, lir_ref x, int lanes); /* Down to `lanes`. */

void ebb_new_position(lowering *lw, position *at);
void ebb_flat_position(lowering *lw, position *at, coord flat);
coord ebb_flatten(lowering *lw, const position *at, ebb_type type);
void ebb_unflatten(lowering *lw, coord flat, ebb_type type, coord *axes);

/* The element of a node at a position: read if it is stored, and computed if it is not. */
lir_ref ebb_element(frame *f, uint32_t index, const position *at);
lir_ref ebb_compute_element(frame *f, uint32_t index, const position *at);

/* A selection that skips a costly side where no lane takes it. */
lir_ref ebb_select_lazily(frame *f, const ebb_node *node, const position *at);

/* The first element, along one axis, of the window of a slice or an update. */
coord ebb_window_start(frame *f, uint32_t start, int64_t whole, int64_t length, int64_t step);

/* One small row of a node. */
lir_ref *ebb_row_scalars(frame *f, uint32_t index, coord row);

#endif
