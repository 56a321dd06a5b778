/* Functions known only at some points: their values in between, and their slopes. */
#include "ebbtide/arrange.h"
#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "ops/axes.h"

/* The point `share` of the way from y0 to y1. It is exactly y0 at 0 and y1 at 1, whatever the
 * other end holds, and exactly level between equal ends. */
static ebb_val between(ebb_graph *g, ebb_val y0, ebb_val y1, ebb_val share) {
    ebb_val past = ebb_shift(g, share, -1), rise = ebb_sub(g, y1, y0), zero = ebb_int(g, 0);
    ebb_val before_end = ebb_lt(g, share, ebb_int(g, 1));
    ebb_val end = ebb_where(g, before_end, y0, y1), offset = ebb_where(g, before_end, share, past);
    ebb_val line = ebb_add(g, end, ebb_mul(g, offset, rise));
    ebb_val from_start = ebb_mul(g, past, y0);
    ebb_val mixed = ebb_sub(g, ebb_mul(g, share, y1), from_start);
    ebb_val unbounded = ebb_where(g, ebb_eq(g, offset, zero), end, mixed);
    return ebb_where(g, ebb_isfinite(g, rise), line, unbounded);
}

ebb_val ebb_interp(ebb_graph *g, ebb_val x, ebb_val xs, ebb_val ys, bool extrapolate) {
    ebb_type knots = ebb_type_of(g, xs), heights = ebb_type_of(g, ys);
    if (knots.rank != 1 || !ebb_same_shape(knots, heights) || knots.shape[0] == 0)
        return ebb_graph_fail(g, EBB_ERR_SHAPE,
                              "interp needs two vectors of one length, not shapes %s and %s",
                              ebb_shape_text(knots).text, ebb_shape_text(heights).text);
    int64_t count = knots.shape[0];
    ebb_val pair[] = {ebb_widened(g, x), xs};
    pair[1] = ebb_widened(g, xs);
    ebb_promote_all(g, pair, 2);
    x = ebb_to_float(g, pair[0]);
    xs = ebb_to_float(g, pair[1]);
    ebb_val zero = ebb_int(g, 0), one = ebb_int(g, 1);
    ebb_val after = ebb_searchsorted(g, xs, x, true);
    after = ebb_clip(g, after, one, ebb_int(g, count - 1));
    ebb_val before = ebb_maximum(g, ebb_sub(g, after, one), zero);
    ys = ebb_to_inexact(g, ys);
    ebb_val x0 = ebb_gather(g, xs, &before, 1), x1 = ebb_gather(g, xs, &after, 1);
    ebb_val y0 = ebb_gather(g, ys, &before, 1), y1 = ebb_gather(g, ys, &after, 1);
    ebb_val width = ebb_sub(g, x1, x0), along = ebb_sub(g, x, x0);
    ebb_val step = ebb_eq(g, width, zero);
    ebb_val share = ebb_div(g, along, ebb_where(g, step, one, width));
    ebb_val line = between(g, y0, y1, share);
    ebb_val left = ebb_lt(g, x, x0), right = ebb_gt(g, x, x1);
    line = ebb_where(g, step, ebb_where(g, left, y0, y1), line);
    return extrapolate ? line : ebb_where(g, left, y0, ebb_where(g, right, y1, line));
}

/* The secants on either side of each inner point, each weighted by the other's width. */
static ebb_val blended_secants(ebb_graph *g, ebb_val secants, ebb_val widths, int axis) {
    int64_t count = ebb_dim(g, secants, axis);
    ebb_val left = ebb_slice_axis(g, secants, axis, 0, count - 1);
    ebb_val right = ebb_slice_axis(g, secants, axis, 1, count);
    ebb_val before = ebb_slice_axis(g, widths, axis, 0, count - 1);
    ebb_val after = ebb_slice_axis(g, widths, axis, 1, count);
    ebb_val share = ebb_div(g, before, ebb_add(g, before, after));
    return ebb_add(g, left, ebb_mul(g, share, ebb_sub(g, right, left)));
}

/* With even spacing, a slope does not use its own point, which may be NaN. */
ebb_val ebb_slopes(ebb_graph *g, ebb_val y, ebb_val spacing, int axis) {
    if ((axis = ebb_axis_of(g, y, axis)) < 0)
        return y;
    int64_t count = ebb_dim(g, y, axis);
    bool even = ebb_rank(g, spacing) == 0;
    if (count < 2 || (!even && (ebb_rank(g, spacing) > 1 || ebb_size(g, spacing) != count)))
        return ebb_graph_fail(
            g, EBB_ERR_SHAPE,
            "cannot take slopes along axis %d of shape %s with spacing of shape %s", axis,
            ebb_shape_text(ebb_type_of(g, y)).text, ebb_shape_text(ebb_type_of(g, spacing)).text);
    spacing = ebb_widened(g, spacing);
    ebb_val widths = even ? spacing : ebb_along(g, ebb_diff(g, spacing, 0), axis, ebb_rank(g, y));
    y = ebb_to_inexact(g, y);
    ebb_val parts[3];
    for (int64_t end = 0, at = 0; end < 3; end += 2, at = count - 2) {
        ebb_val rise = ebb_diff(g, ebb_slice_axis(g, y, axis, at, at + 2), axis);
        parts[end] = ebb_div(g, rise, even ? widths : ebb_slice_axis(g, widths, axis, at, at + 1));
    }
    if (even) {
        ebb_val ahead = ebb_slice_axis(g, y, axis, 2, count);
        ebb_val rise = ebb_sub(g, ahead, ebb_slice_axis(g, y, axis, 0, count - 2));
        parts[1] = ebb_scale(g, ebb_div(g, rise, spacing), 0.5);
    } else {
        parts[1] = blended_secants(g, ebb_div(g, ebb_diff(g, y, axis), widths), widths, axis);
    }
    return ebb_concatenate(g, parts, 3, axis);
}
