#include "ops/grid.h"

#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "graph/prims.h"

/* A multilinear value reads two to the power of this many corners. */
enum { MOST_GRID_AXES = 12 };

/* Along one axis: the elements on either side, and how far towards the second the point lies. With
 * no `share`, only the first is read. A side that is `outside` reads the value beyond the ends. */
typedef struct {
    ebb_val index[2], outside[2], share;
} bracket;

typedef struct {
    ebb_val values, beyond;
    bracket brackets[MOST_GRID_AXES];
    ebb_val corner[MOST_GRID_AXES];
    size_t count;
} grid;

/* x, which has the shape of the coordinates, with an axis of 1 for each further axis of `like`. */
static ebb_val aligned(ebb_graph *g, ebb_val x, ebb_val like) {
    for (int d = ebb_rank(g, x); d < ebb_rank(g, like); d++)
        x = ebb_expand_dims(g, x, -1);
    return x;
}

static ebb_val blend(ebb_graph *g, grid *at, size_t axis) {
    if (axis == at->count)
        return ebb_gather(g, at->values, at->corner, at->count);
    const bracket *b = &at->brackets[axis];
    ebb_val sides[2];
    for (int side = 0; side < (ebb_is_none(b->share) ? 1 : 2); side++) {
        at->corner[axis] = b->index[side];
        sides[side] = blend(g, at, axis + 1);
        if (!ebb_is_none(b->outside[side]))
            sides[side] =
                ebb_where(g, aligned(g, b->outside[side], sides[side]), at->beyond, sides[side]);
    }
    if (ebb_is_none(b->share))
        return sides[0];
    ebb_val share = aligned(g, b->share, sides[0]);
    ebb_val first = ebb_mul(g, ebb_sub(g, ebb_number_like(g, share, 1), share), sides[0]);
    return ebb_add(g, first, ebb_mul(g, share, sides[1]));
}

/* Checks the grid, and fills `points` with the coordinates as floats of one shape. */
static bool prepare(ebb_graph *g, const grid *at, const ebb_val *coordinates, ebb_val *points) {
    if (at->count == 0 || at->count > MOST_GRID_AXES)
        ebb_graph_fail(g, EBB_ERR_LIMIT, "a grid may have 1 to %d axes, not %zu", MOST_GRID_AXES,
                       at->count);
    else if ((size_t)ebb_rank(g, at->values) < at->count || ebb_size(g, at->values) == 0)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "values of shape %s do not fill a grid of %zu axes",
                       ebb_shape_text(ebb_type_of(g, at->values)).text, at->count);
    if (ebb_graph_failed(g))
        return false;
    for (size_t d = 0; d < at->count; d++)
        points[d] = ebb_to_float(g, coordinates[d]);
    ebb_broadcast_all(g, "interpolation", points, at->count);
    return !ebb_graph_failed(g);
}

/* Gathering clamps, which is all that the first two kinds of edge need. */
static ebb_val folded(ebb_graph *g, ebb_val index, int64_t size, ebb_grid_edge edge) {
    if (edge == EBB_GRID_WRAP)
        return ebb_mod(g, index, ebb_int(g, size));
    if (edge < EBB_GRID_MIRROR || size == 1)
        return index;
    int64_t period = edge == EBB_GRID_MIRROR ? 2 * size - 2 : 2 * size;
    index = ebb_mod(g, index, ebb_int(g, period));
    ebb_val back = ebb_sub(g, ebb_int(g, edge == EBB_GRID_MIRROR ? period : period - 1), index);
    return ebb_minimum(g, index, back);
}

static ebb_val round_half_away(ebb_graph *g, ebb_val x) {
    return ebb_copysign(g, ebb_floor(g, ebb_shift(g, ebb_abs(g, x), 0.5)), x);
}

ebb_val ebb_grid_sample(ebb_graph *g, ebb_val values, const ebb_val *coordinates, size_t count,
                        bool linear, ebb_grid_edge edge, ebb_val beyond) {
    grid at = {.values = values, .beyond = beyond, .count = count};
    ebb_val points[MOST_GRID_AXES];
    if (!prepare(g, &at, coordinates, points))
        return ebb_poison();
    for (size_t d = 0; d < count; d++) {
        bracket *b = &at.brackets[d];
        int64_t size = ebb_dim(g, values, (int)d);
        ebb_val whole = linear ? ebb_floor(g, points[d]) : round_half_away(g, points[d]);
        b->share = linear ? ebb_sub(g, points[d], whole) : EBB_NONE;
        for (int side = 0; side <= (int)linear; side++) {
            ebb_val index = ebb_convert(g, ebb_shift(g, whole, side), ebb_position_dtype(size));
            b->index[side] = folded(g, index, size, edge);
            if (edge == EBB_GRID_CONSTANT) {
                ebb_val zero = ebb_int(g, 0);
                b->outside[side] = ebb_ne(g, index, ebb_clip(g, index, zero, ebb_int(g, size - 1)));
            }
        }
    }
    ebb_val result = blend(g, &at, 0);
    ebb_type type = ebb_type_of(g, values);
    bool is_whole = !ebb_is_float(type.dtype) && ebb_is_float(ebb_dtype_of(g, result));
    return ebb_convert_like(g, is_whole ? round_half_away(g, result) : result, type);
}

/* Gives whether x lies beyond the knots. */
static ebb_val bracket_among(ebb_graph *g, ebb_val knots, ebb_val x, bool linear, bracket *b) {
    int64_t size = ebb_size(g, knots);
    knots = ebb_to_float(g, knots);
    ebb_val first = ebb_at(g, knots, 0), last = ebb_at(g, knots, size - 1);
    ebb_val falls = ebb_lt(g, last, first), one = ebb_int(g, 1);
    ebb_val rising = ebb_where(g, falls, ebb_neg(g, knots), knots);
    ebb_val after = ebb_searchsorted(g, rising, ebb_where(g, falls, ebb_neg(g, x), x), false);
    b->index[1] = ebb_clip(g, after, one, ebb_int(g, size > 1 ? size - 1 : 1));
    b->index[0] = ebb_sub(g, b->index[1], one);
    if (size > 1) {
        ebb_val x0 = ebb_gather(g, knots, &b->index[0], 1);
        ebb_val width = ebb_sub(g, ebb_gather(g, knots, &b->index[1], 1), x0);
        ebb_val share = ebb_div(g, ebb_sub(g, x, x0), width);
        if (linear)
            b->share = share;
        else
            b->index[0] = ebb_add(g, b->index[0], ebb_gt(g, share, ebb_float(g, 0.5)));
    }
    ebb_val below = ebb_lt(g, x, ebb_minimum(g, first, last));
    return ebb_or(g, below, ebb_gt(g, x, ebb_maximum(g, first, last)));
}

ebb_val ebb_grid_interpolate(ebb_graph *g, ebb_val values, const ebb_val *knots,
                             const ebb_val *coordinates, size_t count, bool linear,
                             ebb_val beyond) {
    grid at = {.values = ebb_to_float(g, values), .count = count};
    ebb_val points[MOST_GRID_AXES], outside = ebb_bool(g, false);
    if (!prepare(g, &at, coordinates, points))
        return ebb_poison();
    for (size_t d = 0; d < count; d++) {
        if (ebb_rank(g, knots[d]) != 1 || ebb_size(g, knots[d]) != ebb_dim(g, values, (int)d))
            return ebb_graph_fail(g, EBB_ERR_SHAPE,
                                  "points of shape %s do not match axis %zu of values of shape %s",
                                  ebb_shape_text(ebb_type_of(g, knots[d])).text, d,
                                  ebb_shape_text(ebb_type_of(g, values)).text);
        outside =
            ebb_or(g, outside, bracket_among(g, knots[d], points[d], linear, &at.brackets[d]));
    }
    ebb_val result = blend(g, &at, 0);
    return ebb_is_none(beyond) ? result : ebb_where(g, aligned(g, outside, result), beyond, result);
}
