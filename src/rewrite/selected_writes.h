/* A selection between an array and the same array after a few small writes, as in
 * where(accept, x.at[i].set(y), x). Only the written places need selecting. */
#ifndef EBB_REWRITE_SELECTED_WRITES_H
#define EBB_REWRITE_SELECTED_WRITES_H

#include "graph/body.h"

/* Whether a selection looks like one of those. */
bool ebb_selects_writes(const ebb_body *body, const ebb_node *node);

/* The selection `e` as more writes, or no value. */
ebb_val ebb_select_written_places(ebb_graph *g, const ebb_eqn *e);

#endif
