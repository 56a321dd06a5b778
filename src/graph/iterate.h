/* Writing an iteration as one function that advances its state. */
#ifndef EBB_GRAPH_ITERATE_H
#define EBB_GRAPH_ITERATE_H

#include "graph/graph.h"

/* Replaces each of `state` by its next value. */
typedef void ebb_advance_fn(ebb_graph *g, const void *context, ebb_val *state);

/* Advances `state`, in place, while the boolean scalar state[0] is true. Each value keeps the type
 * that it starts with. */
void ebb_iterate(ebb_graph *g, ebb_advance_fn *advance, const void *context, ebb_val *state,
                 size_t count);

#endif
