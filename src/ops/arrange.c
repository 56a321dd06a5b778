#include "ebbtide/arrange.h"

#include <inttypes.h>
#include <math.h>

#include "ebbtide/index.h"
#include "ebbtide/numeric.h"
#include "ops/axes.h"

static bool is_count(ebb_graph *g, const char *what, int64_t count) {
    if (count < 0 || count > EBB_MAX_ELEMENTS)
        ebb_graph_fail(g, EBB_ERR_VALUE, "%s cannot be %" PRId64, what, count);
    return !ebb_graph_failed(g);
}

/* The selection keeps the product out of a fused multiply-add, by which -1 + 5 * 0.2 is not 0. */
ebb_val ebb_progression(ebb_graph *g, ebb_val start, ebb_val step, ebb_val i) {
    ebb_val offset = ebb_mul(g, i, step);
    return ebb_add(g, start, ebb_where(g, ebb_isnan(g, offset), ebb_float(g, NAN), offset));
}

ebb_val ebb_linspace(ebb_graph *g, ebb_val start, ebb_val stop, int64_t count, bool endpoint) {
    ebb_val ends[] = {start, stop};
    ebb_promote_all(g, ends, 2);
    ebb_broadcast_all(g, "linspace", ends, 2);
    ebb_dtype dtype = ebb_dtype_of(g, ebb_to_inexact(g, ends[0]));
    ebb_dtype wide = ebb_is_complex(dtype) ? EBB_C128 : EBB_F64;
    int rank = ebb_rank(g, ends[0]) + 1;
    if (!is_count(g, "the number of points", count) || !ebb_rank_fits(g, rank))
        return start;
    /* In 64 bits, so that each 32-bit point is the nearest to the true one. */
    start = ebb_convert(g, ends[0], wide);
    stop = ebb_convert(g, ends[1], wide);
    int64_t steps = endpoint && count > 1 ? count - 1 : count;
    ebb_val span = ebb_sub(g, stop, start), last = ebb_float(g, steps > 0 ? (double)steps : 1);
    ebb_val step = ebb_div(g, span, last);
    ebb_val i = ebb_along(g, ebb_iota(g, EBB_F64, count), 0, rank);
    ebb_val points = ebb_progression(g, start, step, i);
    return ebb_convert(g, ebb_where(g, ebb_eq(g, i, last), stop, points), dtype);
}

ebb_val ebb_squeeze(ebb_graph *g, ebb_val x, int axis) {
    ebb_dims shape = ebb_dims_of(g, x);
    if ((axis = ebb_axis_of(g, x, axis)) < 0)
        return x;
    if (shape.dims[axis] != 1)
        return ebb_graph_fail(g, EBB_ERR_VALUE,
                              "cannot squeeze axis %d of shape %s: its size is not 1", axis,
                              ebb_shape_text(ebb_type_of(g, x)).text);
    shape.rank--;
    for (int d = axis; d < shape.rank; d++)
        shape.dims[d] = shape.dims[d + 1];
    return ebb_reshape_to(g, x, &shape);
}

ebb_val ebb_swapaxes(ebb_graph *g, ebb_val x, int first, int second) {
    if ((first = ebb_axis_of(g, x, first)) < 0 || (second = ebb_axis_of(g, x, second)) < 0)
        return x;
    int order[EBB_MAX_RANK];
    for (int d = 0; d < EBB_MAX_RANK; d++)
        order[d] = d == first ? second : d == second ? first : d;
    return ebb_transpose(g, x, order);
}

ebb_val ebb_flip(ebb_graph *g, ebb_val x, int axis) {
    if ((axis = ebb_axis_of(g, x, axis)) < 0)
        return x;
    int64_t size = ebb_dim(g, x, axis);
    return size < 2 ? x : ebb_window(g, x, axis, ebb_int_as(g, EBB_I64, size - 1), size, -1);
}

ebb_val ebb_roll(ebb_graph *g, ebb_val x, ebb_val shift, int axis) {
    if ((axis = ebb_axis_of(g, x, axis)) < 0)
        return x;
    if (ebb_rank(g, shift) > 0 || !ebb_is_integer(ebb_dtype_of(g, shift)))
        return ebb_graph_fail(g, EBB_ERR_TYPE, "roll shifts by an integer, not by %s",
                              ebb_type_text(ebb_type_of(g, shift)).text);
    int64_t size = ebb_dim(g, x, axis);
    double known;
    if (size < 2)
        return x;
    if (ebb_uniform_value(g, shift, &known) && known > -0x1p53 && known < 0x1p53) {
        int64_t cut = (size - (int64_t)known % size) % size;
        ebb_val tail = ebb_slice_axis(g, x, axis, cut, size);
        return ebb_concatenate(g, (ebb_val[]){tail, ebb_slice_axis(g, x, axis, 0, cut)}, 2, axis);
    }
    ebb_val length = ebb_int_as(g, EBB_I64, size);
    ebb_val cut = ebb_sub(g, length, ebb_mod(g, ebb_convert(g, shift, EBB_I64), length));
    return ebb_window(g, ebb_concatenate(g, (ebb_val[]){x, x}, 2, axis), axis, cut, size, 1);
}

/* Broadcasts along a new axis, before or after `axis`, and merges the two. */
static ebb_val replicate(ebb_graph *g, ebb_val x, int64_t copies, int axis, bool after) {
    if ((axis = ebb_axis_of(g, x, axis)) < 0 || !is_count(g, "the number of copies", copies) ||
        copies == 1)
        return x;
    ebb_dims merged = ebb_dims_of(g, x);
    ebb_val spaced = ebb_expand_dims(g, x, axis + after);
    ebb_dims apart = ebb_dims_of(g, spaced);
    if (ebb_graph_failed(g))
        return x;
    apart.dims[axis + after] = copies;
    spaced = ebb_broadcast_to(g, spaced, apart.rank, apart.dims);
    if (__builtin_mul_overflow(merged.dims[axis], copies, &merged.dims[axis]))
        return ebb_graph_fail(g, EBB_ERR_LIMIT, "%" PRId64 " copies are too many", copies);
    return ebb_reshape_to(g, spaced, &merged);
}

ebb_val ebb_tile(ebb_graph *g, ebb_val x, int64_t copies, int axis) {
    return replicate(g, x, copies, axis, false);
}

ebb_val ebb_repeat(ebb_graph *g, ebb_val x, int64_t copies, int axis) {
    return replicate(g, x, copies, axis, true);
}

ebb_val ebb_diff(ebb_graph *g, ebb_val x, int axis) {
    if ((axis = ebb_axis_of(g, x, axis)) < 0 || ebb_dim(g, x, axis) == 0)
        return x;
    int64_t size = ebb_dim(g, x, axis);
    ebb_val later = ebb_slice_axis(g, x, axis, 1, size);
    ebb_val earlier = ebb_slice_axis(g, x, axis, 0, size - 1);
    return (ebb_dtype_of(g, x) == EBB_BOOL ? ebb_ne : ebb_sub)(g, later, earlier);
}

static bool widths_are_counts(ebb_graph *g, int64_t before, int64_t after) {
    return is_count(g, "a padding width", before) && is_count(g, "a padding width", after);
}

ebb_val ebb_pad(ebb_graph *g, ebb_val x, int axis, int64_t before, int64_t after, ebb_val value) {
    if ((axis = ebb_axis_of(g, x, axis)) < 0 || !widths_are_counts(g, before, after))
        return x;
    ebb_dims shape = ebb_dims_of(g, x);
    ebb_val parts[3];
    size_t count = 0;
    value = ebb_convert_like(g, value, ebb_type_of(g, x));
    if ((shape.dims[axis] = before) > 0)
        parts[count++] = ebb_broadcast_to(g, value, shape.rank, shape.dims);
    parts[count++] = x;
    if ((shape.dims[axis] = after) > 0)
        parts[count++] = ebb_broadcast_to(g, value, shape.rank, shape.dims);
    return ebb_concatenate(g, parts, count, axis);
}

/* What `count` places from `first` on hold, outside an axis that is extended. */
static ebb_val border(ebb_graph *g, ebb_val x, int axis, int64_t first, int64_t count,
                      ebb_padding how) {
    int64_t size = ebb_dim(g, x, axis);
    ebb_val i =
        ebb_add(g, ebb_iota(g, ebb_position_dtype(2 * size + count), count), ebb_int(g, first));
    if (how == EBB_PAD_EDGE || size == 1)
        return ebb_take(g, x, ebb_maximum(g, i, ebb_int(g, 0)), axis, EBB_BOUNDS_CLIP);
    if (how == EBB_PAD_WRAP)
        return ebb_take(g, x, i, axis, EBB_BOUNDS_WRAP);
    int64_t repeats_edge = how == EBB_PAD_SYMMETRIC, period = 2 * (size - 1 + repeats_edge);
    i = ebb_mod(g, i, ebb_int(g, period));
    ebb_val mirrored = ebb_sub(g, ebb_int(g, period - repeats_edge), i);
    return ebb_take(g, x, ebb_minimum(g, i, mirrored), axis, EBB_BOUNDS_CLIP);
}

ebb_val ebb_extend(ebb_graph *g, ebb_val x, int axis, int64_t before, int64_t after,
                   ebb_padding how) {
    if ((axis = ebb_axis_of(g, x, axis)) < 0 || !widths_are_counts(g, before, after) ||
        before + after == 0)
        return x;
    int64_t size = ebb_dim(g, x, axis);
    if (size == 0)
        return ebb_graph_fail(g, EBB_ERR_VALUE, "axis %d has no elements to pad with", axis);
    ebb_val parts[3];
    size_t count = 0;
    if (before)
        parts[count++] = border(g, x, axis, -before, before, how);
    parts[count++] = x;
    if (after)
        parts[count++] = border(g, x, axis, size, after, how);
    return ebb_concatenate(g, parts, count, axis);
}

static bool has_matrices(ebb_graph *g, const char *operation, ebb_val x) {
    if (ebb_rank(g, x) < 2)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "%s needs at least two axes, but the shape is %s",
                       operation, ebb_shape_text(ebb_type_of(g, x)).text);
    return !ebb_graph_failed(g);
}

static int64_t between(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

/* A gather, so that the elements off the diagonal need never be computed. */
ebb_val ebb_diagonal(ebb_graph *g, ebb_val x, int64_t k) {
    if (!has_matrices(g, "diagonal", x))
        return x;
    int64_t rows = ebb_dim(g, x, -2), columns = ebb_dim(g, x, -1);
    k = between(k, -rows, columns);
    int64_t first_row = k < 0 ? -k : 0, first_column = k > 0 ? k : 0;
    int64_t length = between(rows - first_row, 0, columns - first_column);
    if (length == 0) {
        ebb_dims shape = ebb_dims_of(g, x);
        shape.dims[shape.rank - 2] = 0;
        return ebb_zeros(g, ebb_type_make(ebb_dtype_of(g, x), shape.rank - 1, shape.dims));
    }
    ebb_val i = ebb_iota(g, ebb_position_dtype(rows + columns), length);
    ebb_val row = first_row ? ebb_add(g, i, ebb_int(g, first_row)) : i;
    ebb_val column = first_column ? ebb_add(g, i, ebb_int(g, first_column)) : i;
    ebb_val matrices_first = ebb_moveaxis(g, ebb_moveaxis(g, x, -1, 0), -1, 0);
    return ebb_moveaxis(g, ebb_gather(g, matrices_first, (ebb_val[]){row, column}, 2), 0, -1);
}

static ebb_val zero_like(ebb_graph *g, ebb_val x) {
    return ebb_convert_like(g, ebb_int(g, 0), ebb_type_of(g, x));
}

ebb_val ebb_diag_embed(ebb_graph *g, ebb_val x, int64_t k) {
    if (ebb_axis_of(g, x, -1) < 0)
        return x;
    k = between(k, -EBB_MAX_ELEMENTS, EBB_MAX_ELEMENTS);
    ebb_val zero = zero_like(g, x);
    ebb_val by_column = ebb_pad(g, x, -1, k > 0 ? k : 0, k < 0 ? -k : 0, zero);
    int64_t size = ebb_dim(g, by_column, -1);
    ebb_val on_diagonal = ebb_eye(g, EBB_BOOL, size, size, k);
    return ebb_where(g, on_diagonal, ebb_expand_dims(g, by_column, -2), zero);
}

ebb_val ebb_tri(ebb_graph *g, int64_t rows, int64_t columns, int64_t k) {
    if (!is_count(g, "the number of rows", rows) || !is_count(g, "the number of columns", columns))
        return ebb_bool(g, false);
    ebb_val row = ebb_axis_positions(g, rows, 0, 2), column = ebb_axis_positions(g, columns, 1, 2);
    k = between(k, -rows, columns);
    return ebb_le(g, column, k ? ebb_add(g, row, ebb_int(g, k)) : row);
}

ebb_val ebb_tril(ebb_graph *g, ebb_val x, int64_t k) {
    if (!has_matrices(g, "tril", x))
        return x;
    ebb_val lower = ebb_tri(g, ebb_dim(g, x, -2), ebb_dim(g, x, -1), k);
    return ebb_where(g, lower, x, zero_like(g, x));
}

ebb_val ebb_triu(ebb_graph *g, ebb_val x, int64_t k) {
    if (!has_matrices(g, "triu", x))
        return x;
    ebb_val lower = ebb_tri(g, ebb_dim(g, x, -2), ebb_dim(g, x, -1), k > INT64_MIN ? k - 1 : k);
    return ebb_where(g, lower, zero_like(g, x), x);
}
