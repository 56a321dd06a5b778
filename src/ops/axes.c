#include "ops/axes.h"

ebb_dims ebb_dims_of(ebb_graph *g, ebb_val x) {
    ebb_type type = ebb_type_of(g, x);
    ebb_dims shape;
    shape.rank = type.rank;
    for (int d = 0; d < type.rank; d++)
        shape.dims[d] = type.shape[d];
    return shape;
}

ebb_val ebb_reshape_to(ebb_graph *g, ebb_val x, const ebb_dims *shape) {
    return ebb_reshape(g, x, shape->rank, shape->dims);
}

bool ebb_rank_fits(ebb_graph *g, int rank) {
    if (rank > EBB_MAX_RANK)
        ebb_graph_fail(g, EBB_ERR_LIMIT, "an array may have %d axes, not %d", EBB_MAX_RANK, rank);
    return !ebb_graph_failed(g);
}

int ebb_axis_of(ebb_graph *g, ebb_val x, int axis) {
    axis = ebb_normalise_axis(g, axis, ebb_rank(g, x));
    return ebb_graph_failed(g) ? -1 : axis;
}

uint64_t ebb_axis_mask(ebb_graph *g, ebb_val x, const int *axes, size_t naxes) {
    if (!axes)
        return ((uint64_t)1 << ebb_rank(g, x)) - 1;
    uint64_t mask = 0;
    for (size_t i = 0; i < naxes; i++) {
        int axis = ebb_axis_of(g, x, axes[i]);
        if (axis < 0)
            return 0;
        if (mask >> axis & 1) {
            ebb_graph_fail(g, EBB_ERR_VALUE, "axis %d is repeated", axes[i]);
            return 0;
        }
        mask |= (uint64_t)1 << axis;
    }
    return mask;
}

size_t ebb_mask_axes(uint64_t mask, int *axes) {
    size_t count = 0;
    for (int axis = 0; mask >> axis; axis++)
        if (mask >> axis & 1)
            axes[count++] = axis;
    return count;
}

ebb_val ebb_along(ebb_graph *g, ebb_val x, int axis, int rank) {
    int64_t shape[EBB_MAX_RANK];
    for (int d = 0; d < rank; d++)
        shape[d] = d == axis ? ebb_size(g, x) : 1;
    return ebb_broadcast_in_dim(g, x, rank, shape, &axis);
}

ebb_val ebb_axis_positions(ebb_graph *g, int64_t size, int axis, int rank) {
    return ebb_along(g, ebb_iota(g, ebb_position_dtype(size), size), axis, rank);
}

ebb_val ebb_window(ebb_graph *g, ebb_val x, int axis, ebb_val start, int64_t size, int64_t step) {
    ebb_dims sizes = ebb_dims_of(g, x);
    ebb_val starts[EBB_MAX_RANK], zero = ebb_int(g, 0);
    int64_t steps[EBB_MAX_RANK];
    for (int d = 0; d < sizes.rank; d++) {
        starts[d] = d == axis ? start : zero;
        steps[d] = d == axis ? step : 1;
    }
    sizes.dims[axis] = size;
    return ebb_slice(g, x, starts, sizes.dims, steps);
}
