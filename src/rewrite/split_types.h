/* Leaves only the element types that back ends have. A complex value becomes its two parts, and a
 * narrow one is held in a wider type, and wrapped or rounded after each operation. */
#ifndef EBB_REWRITE_SPLIT_TYPES_H
#define EBB_REWRITE_SPLIT_TYPES_H

#include "graph/graph.h"

/* The type that describes the same memory to a back end: pairs for complex numbers, and for narrow
 * ones their bits as u32, which lowering widens and cuts as it loads and stores them. */
ebb_type ebb_memory_type(ebb_graph *g, ebb_type type);

/* Inputs and outputs have the memory types of the body's. */
void ebb_inline_split(ebb_graph *g, const ebb_body *body, const ebb_val *inputs, ebb_val *outputs);

#endif
