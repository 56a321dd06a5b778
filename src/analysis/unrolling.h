/* Graphs that the analysis makes in order to see further. */
#ifndef EBB_ANALYSIS_UNROLLING_H
#define EBB_ANALYSIS_UNROLLING_H

#include "graph/graph.h"

/* A scan or a map of `body` as straight-line code, with the node's operands and results. Gives one
 * reference; NULL if that would be too long, or after an error, which `g` records. */
ebb_closure *ebb_unrolled(ebb_graph *g, const ebb_body *body, uint32_t index);

/* The array operations of an open graph that made x, as a closure with no arguments, which `g`
 * owns. NULL if there are none. */
const ebb_closure *ebb_making_of(ebb_graph *g, ebb_val x);

#endif
