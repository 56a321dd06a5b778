/* What the Brownian trees share, and the paths that have a space-time-time Levy area too. That
 * area, the skew, is the integral of (path - chord) (middle - t), over the length squared. */
#ifndef EBB_DIFFEQ_BROWNIAN_H
#define EBB_DIFFEQ_BROWNIAN_H

#include "optim/state_arrays.h"

/* The interval of the unit line that holds the time, with W at its start and W's rise across it. */
enum { TREE_GO, TREE_KEY, TREE_START, TREE_WIDTH, TREE_W, TREE_RISE, TREE_COUNT };

void ebb_tree_plant(ebb_graph *g, ebb_val key, ebb_val rise, ebb_val place, ebb_val tolerance,
                    ebb_val *root);

ebb_val ebb_tree_bridge_key(ebb_graph *g, const ebb_val *node);

/* Moves into the half that holds `place`, given the rise across the first. True for the second. */
ebb_val ebb_tree_descend(ebb_graph *g, ebb_val first, ebb_val place, ebb_val tolerance,
                         ebb_val *node);

/* Where t lies between the ends, from 0 to 1. It may pass them by the rounding of an f32. */
ebb_val ebb_tree_unit_place(ebb_graph *g, ebb_val t0, ebb_val t1, ebb_val t);
ebb_val ebb_tree_span(ebb_graph *g, ebb_val t0, ebb_val t1);
ebb_val ebb_tree_finest_width(ebb_graph *g, ebb_val tolerance, ebb_val span);

/* A draw of this type from keys[which], as f64. */
ebb_val ebb_tree_wide_normal(ebb_graph *g, ebb_val keys, int64_t which, ebb_type type);

/* As ebb_brownian_area and ebb_brownian_tree_with_area. The second gives the skew as a third
 * result. */
ebb_val ebb_brownian_skew(ebb_graph *g, ebb_val key, ebb_type type, ebb_val start, ebb_val end);
void ebb_brownian_tree_with_skew(ebb_graph *g, ebb_val key, ebb_type type, ebb_val t0, ebb_val t1,
                                 ebb_val tolerance, ebb_val start, ebb_val end, ebb_val *results);

#endif
