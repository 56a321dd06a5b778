/* Parting the work that needs only some inputs of a body from the rest. */
#ifndef EBB_TRANSFORM_SPLIT_H
#define EBB_TRANSFORM_SPLIT_H

#include "graph/graph.h"

/* `inputs` has a value in `g` for each input of the body that is known, and no value for the rest.
 * Emits into `g` the work that needs only known inputs, and returns a closure, which `g` owns, from
 * the unknown inputs to the body's outputs. Its captures are the known values that it needs.
 * Effects stay in the closure, and so do broadcasts and other arrays that cost nothing to remake. */
ebb_closure *ebb_split(ebb_graph *g, const ebb_body *body, const ebb_val *inputs);

#endif
