/* Functions of small counts, as tables. */
#ifndef EBB_REWRITE_LEVELS_H
#define EBB_REWRITE_LEVELS_H

#include "graph/graph.h"

/* 0, 1, 2... to at least the largest of x, if x is many known counts that are all small; else x. */
ebb_val ebb_count_levels(ebb_graph *g, ebb_val x);

/* Copies a body into `g`. A costly function of such counts and of scalars is computed once for each
 * level, and then looked up. */
void ebb_inline_by_levels(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                          ebb_val *outputs);

#endif
