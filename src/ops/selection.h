/* Subscripts, resolved against a shape into one choice for each axis. */
#ifndef EBB_OPS_SELECTION_H
#define EBB_OPS_SELECTION_H

#include "ebbtide/index.h"
#include "ops/axes.h"

typedef enum { EBB_PICK_RANGE, EBB_PICK_ONE, EBB_PICK_MANY } ebb_pick_kind;

typedef struct {
    ebb_pick_kind kind;
    ebb_val index;             /* For MANY, and for ONE unless `start` is a valid constant. */
    int64_t start, size, step; /* Of a RANGE. */
} ebb_pick;

typedef struct {
    ebb_val source; /* The array, with an axis of size 1 for each new axis. */
    ebb_dims source_shape, result_shape;
    ebb_pick picks[EBB_MAX_RANK];
    bool scattered;             /* Some pick is MANY. */
    int block_axis, block_rank; /* Where the result has the axes of those picks, broadcast. */
    ebb_val inside; /* Where every index is in range; no value if that is known or not wanted. */
} ebb_picks;

/* False after an error. */
bool ebb_resolve_subscripts(ebb_graph *g, ebb_val x, const ebb_subscript *subscripts, size_t count,
                            ebb_bounds bounds, ebb_picks *s);

/* The selection's first element along each axis, with its sizes and steps, if it is not scattered.
 */
void ebb_picks_window(ebb_graph *g, const ebb_picks *s, ebb_val *starts, int64_t *sizes,
                      int64_t *steps);

/* An index for each axis up to the last that is not taken whole, as ebb_gather and ebb_scatter
 * want them. Returns how many. */
size_t ebb_picks_indices(ebb_graph *g, const ebb_picks *s, ebb_val *indices);

/* x, whose axes are the last of the block's, with axes of size 1 after it up to `rank` in all. */
ebb_val ebb_picks_align(ebb_graph *g, const ebb_picks *s, ebb_val x, int rank);

#endif
