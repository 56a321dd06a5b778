/* What the parts of the narrowing pass share.
 *
 * Arrays that meet here have one rank, that of a *frame*, and length 1 along each axis that they do
 * not vary on. Work on a row or a column thus stays the size of a row or a column. */
#ifndef EBB_REWRITE_NARROW_NARROWING_H
#define EBB_REWRITE_NARROW_NARROWING_H

#include "graph/elementwise.h"
#include "graph/indexing.h"
#include "graph/masked_matmul.h"
#include "graph/prims.h"
#include "rewrite/narrow.h"
#include "rewrite/thresholds.h"

typedef uint64_t axis_set;

typedef struct {
    int rank;
    int64_t of[EBB_MAX_RANK];
} extent;

/* For each axis of a node, 64-bit indices that are in range. `rank` is the frame's. */
typedef struct {
    int rank;
    ebb_val at[EBB_MAX_RANK];
} places;

/* Values that are added at places, wherever they are `live`; "no value" is everywhere. */
typedef struct patch {
    places where;
    ebb_val values, live;
    const struct patch *next;
} patch;

/* An array that is zero but for its patches. */
typedef struct {
    const patch *first;
    int count;
    bool distinct; /* At most one patch is not zero at any place. */
    bool unread;   /* Nothing was added to its zeros, as in a cotangent: they cancel even NaN. */
} sparse;

typedef struct picked picked;

typedef struct {
    int64_t size;
    int64_t footprint; /* The largest array that its elements are computed from. */
    bool costly;       /* It is large or made from something large, and can be made in part. */
    bool whole;        /* All of it is needed anyway. */
    bool structured;   /* Its sums may have a cheaper form. */
    bool repeats;      /* It is a view of a broadcast. */
    bool patchy;       /* It may be sparse. */
    bool masked;       /* A selection by a sparse mask stands next to it, as in a derivative. */
    bool stored;       /* Lowering would store it, or a large array that it is made from. */
    bool sparsity_known;
    const sparse *sparsity;
    const picked *picks;
} node_facts;

typedef struct {
    ebb_graph *g;
    const ebb_body *body;
    node_facts *facts;
    ebb_val *values; /* Each node in full. Closing the graph drops those that are not read. */
    int64_t steps_left;
    int depth;
    bool unmasks, in_blocks;
} narrowing;

static inline bool has_axis(axis_set set, int axis) {
    return set >> axis & 1;
}

static inline axis_set only_axis(int64_t axis) {
    return (axis_set)1 << axis;
}

/* survey.c */
void ebb_survey(const ebb_body *body, node_facts *facts);
bool ebb_shrinks_operand(const ebb_body *body, const ebb_node *node, uint32_t i);

/* frames.c */
extent ebb_extent(ebb_type type);
extent ebb_unit_extent(int rank);
int64_t ebb_extent_size(const extent *e);
extent ebb_frame_extent(ebb_graph *g, int rank, const ebb_val *values, int count);
axis_set ebb_constant_axes(ebb_graph *g, int rank, const ebb_val *values, int count);
ebb_val ebb_in_frame(ebb_graph *g, ebb_val x, int rank); /* Adds or drops last axes of length 1. */
ebb_val ebb_count_along(ebb_graph *g, int rank, int axis, int64_t length);
ebb_val ebb_shifted(ebb_graph *g, ebb_val index, int64_t by);
ebb_val ebb_both(ebb_graph *g, ebb_val a, ebb_val b); /* "No value" is true. */
places ebb_all_places(ebb_graph *g, ebb_type type);
ebb_val ebb_widen(ebb_graph *g, places *p, int naxes,
                  int64_t length);                                 /* Counts along a new axis. */
ebb_val ebb_confine(ebb_graph *g, ebb_val *index, int64_t length); /* Where it was in range. */
ebb_val ebb_fold_axes(ebb_graph *g, ebb_val x, ebb_combine how, int rank, axis_set axes);
places ebb_reshaped_places(ebb_graph *g, const places *p, ebb_type from, ebb_type to);

/* Moves both ends past the next run of axes that a reshape turns into each other. */
void ebb_next_axis_run(ebb_type a, ebb_type b, int *a_end, int *b_end);

/* The sum of x * y over `summed`, whose axes have these lengths, in the same frame. */
ebb_val ebb_sum_of_products(ebb_graph *g, ebb_val x, ebb_val y, const extent *lengths,
                            axis_set summed);

/* pick.c. Each step of a recursion enters, which may give up, and then lowers `depth`. */
bool ebb_enter_step(narrowing *n);
ebb_val ebb_pick(narrowing *n, uint32_t index, const places *p);
ebb_val ebb_pick_through(narrowing *n, const ebb_node *node, const places *p);
ebb_val ebb_pick_from(ebb_graph *g, ebb_val x, ebb_type type, const places *p);
ebb_val ebb_apply_in_frame(ebb_graph *g, const ebb_node *node, int rank, ebb_val *operands);
ebb_val ebb_broadcast_source(narrowing *n, const ebb_node *node, int rank);
ebb_val ebb_window_origin(narrowing *n, uint32_t start, int64_t whole, int64_t length,
                          int64_t step);

/* Turns *at into a place in a window on an axis of length `whole`. Returns where it lay inside. */
ebb_val ebb_enter_window(narrowing *n, uint32_t start, int64_t whole, int64_t length, int64_t step,
                         ebb_val *at);

/* sparse.c. NULL if the node is not known to be sparse. */
const sparse *ebb_sparsity(narrowing *n, uint32_t index);

/* sums.c. A sum or a matrix product with operand i left unbuilt, or "no value". */
ebb_val ebb_narrowed_sum(narrowing *n, const ebb_node *node, uint32_t i);

#endif
