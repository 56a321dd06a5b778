/* Small helpers for shapes and axes, which the array operations share. */
#ifndef EBB_OPS_AXES_H
#define EBB_OPS_AXES_H

#include "graph/graph.h"

/* A shape that can be edited. */
typedef struct {
    int rank;
    int64_t dims[EBB_MAX_RANK];
} ebb_dims;

ebb_dims ebb_dims_of(ebb_graph *g, ebb_val x);
ebb_val ebb_reshape_to(ebb_graph *g, ebb_val x, const ebb_dims *shape);

/* Records an error if `rank` is more than an array may have. */
bool ebb_rank_fits(ebb_graph *g, int rank);

/* `axis` of x from 0, or -1 if there is none such or the graph has failed. */
int ebb_axis_of(ebb_graph *g, ebb_val x, int axis);

/* A bit for each of `axes`, where NULL is all of them. */
uint64_t ebb_axis_mask(ebb_graph *g, ebb_val x, const int *axes, size_t naxes);

/* Lists the axes whose bits are set, and returns how many there are. */
size_t ebb_mask_axes(uint64_t mask, int *axes);

/* The narrowest signed type that can count to `size`. */
static inline ebb_dtype ebb_position_dtype(int64_t size) {
    return size < INT32_MAX / 2 ? EBB_I32 : EBB_I64;
}

/* The vector x along `axis` of an array whose `rank` - 1 other axes have size 1. */
ebb_val ebb_along(ebb_graph *g, ebb_val x, int axis, int rank);

/* 0, 1, ... `size` - 1, laid out likewise. */
ebb_val ebb_axis_positions(ebb_graph *g, int64_t size, int axis, int rank);

/* A window along one axis, which is valid, from an integer scalar. */
ebb_val ebb_window(ebb_graph *g, ebb_val x, int axis, ebb_val start, int64_t size, int64_t step);

/* A narrow type as f32, which holds it exactly, so that what it meets is not narrowed. */
static inline ebb_val ebb_widened(ebb_graph *g, ebb_val x) {
    return ebb_is_narrow(ebb_dtype_of(g, x)) ? ebb_to_float(g, x) : x;
}

/* Integers in a signed type that also holds positions along an axis of this size. */
static inline ebb_val ebb_as_position(ebb_graph *g, ebb_val index, int64_t size) {
    ebb_dtype dtype = ebb_dtype_of(g, index);
    if (dtype == EBB_U64)
        index = ebb_minimum(g, index, ebb_int_as(g, dtype, INT64_MAX));
    if (dtype == EBB_U32 || dtype == EBB_U64 || ebb_position_dtype(size) == EBB_I64)
        return ebb_convert(g, index, EBB_I64);
    return ebb_is_narrow(dtype) ? ebb_convert(g, index, EBB_I32) : index;
}

/* start + i step, for floats i, rounded as NumPy rounds it. */
ebb_val ebb_progression(ebb_graph *g, ebb_val start, ebb_val step, ebb_val i);

#endif
