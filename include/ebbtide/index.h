/* NumPy's indexing, for reading and for updating. No index touches memory outside its array. */
#ifndef EBBTIDE_INDEX_H
#define EBBTIDE_INDEX_H

#include "ebbtide/ops.h"

EBB_BEGIN_DECLS

typedef enum ebb_subscript_kind {
    EBB_SUBSCRIPT_INTEGER, /* `start` */
    EBB_SUBSCRIPT_SLICE,   /* `start`, `stop`, `step`: as in Python, with INT64_MAX and INT64_MIN
                              for beyond either end. */
    EBB_SUBSCRIPT_ARRAY,   /* `array`: integers, or a mask whose value is known while tracing. */
    EBB_SUBSCRIPT_NEW_AXIS,
    EBB_SUBSCRIPT_ELLIPSIS
} ebb_subscript_kind;

/* One of the things between the commas of x[...]. */
typedef struct ebb_subscript {
    ebb_subscript_kind kind;
    int64_t start, stop, step;
    ebb_val array;
} ebb_subscript;

/* What an index does that is out of range once negative ones have been counted from the end.
 * Under the first two, a constant one fails with EBB_ERR_INDEX while tracing, and any other fails
 * when it runs if the context checks indices. */
typedef enum ebb_bounds {
    EBB_BOUNDS_CHECK,      /* Otherwise reads clamp, and updates are dropped. */
    EBB_BOUNDS_CHECK_FILL, /* Otherwise as FILL. */
    EBB_BOUNDS_CLIP,       /* Clamps. */
    EBB_BOUNDS_FILL,       /* Reads give the fill value, and updates are dropped. */
    EBB_BOUNDS_WRAP        /* Is taken modulo the size. */
} ebb_bounds;

/* x[subscripts]. If the scalar `fill` is no value, it is NaN, the least signed integer, the
 * greatest unsigned one, or true. */
EBB_API ebb_val ebb_index(ebb_graph *g, ebb_val x, const ebb_subscript *subscripts, size_t count,
                          ebb_bounds bounds, ebb_val fill);

/* x with `values`, broadcast and converted, combined into x[subscripts]. Repeated indices combine
 * in order. A lone mask need not be known while tracing, if `values` is the same for all of it. */
EBB_API ebb_val ebb_index_update(ebb_graph *g, ebb_val x, const ebb_subscript *subscripts,
                                 size_t count, ebb_val values, ebb_combine how, ebb_bounds bounds);

/* Along `axis`: the same indices for every position of the other axes; or, where `indices` has the
 * rank of x, its own for each. */
EBB_API ebb_val ebb_take(ebb_graph *g, ebb_val x, ebb_val indices, int axis, ebb_bounds bounds);
EBB_API ebb_val ebb_take_along_axis(ebb_graph *g, ebb_val x, ebb_val indices, int axis,
                                    ebb_bounds bounds);

EBB_END_DECLS
#endif
