/* Reading and writing strided windows: slice and update. */
#include <inttypes.h>

#include "graph/elementwise.h"
#include "graph/indexing.h"
#include "graph/literal.h"

/* A window in an array of type `whole`. */
typedef struct {
    ebb_type whole;
    const ebb_val *starts;
    const int64_t *sizes, *steps;
} window;

static window slice_window(const ebb_eqn *e, ebb_type whole) {
    return (window){whole, e->in + 1, e->types[0].shape, e->params};
}

static window update_window(const ebb_eqn *e, const int64_t *sizes) {
    return (window){e->types[0], e->in + 2, sizes, e->params + 1};
}

static int64_t reach(const window *w, int axis) {
    return w->sizes[axis] ? (w->sizes[axis] - 1) * w->steps[axis] : 0;
}

static int64_t lowest_start(const window *w, int axis) {
    return reach(w, axis) < 0 ? -reach(w, axis) : 0;
}

static int64_t highest_start(const window *w, int axis) {
    return w->whole.shape[axis] - 1 - (reach(w, axis) > 0 ? reach(w, axis) : 0);
}

/* The clamped start, if it is known. */
static bool fixed_start(ebb_graph *g, const window *w, int axis, int64_t *start) {
    int64_t lowest = lowest_start(w, axis), highest = highest_start(w, axis);
    ebb_number number = {0};
    if (lowest < highest && !ebb_uniform_number(g, w->starts[axis], &number))
        return false;
    *start = number.integer > highest ? highest : number.integer;
    *start = *start < lowest ? lowest : *start;
    return true;
}

static bool spans_axis(const window *w, int axis) {
    return w->sizes[axis] == w->whole.shape[axis] && (w->steps[axis] == 1 || w->sizes[axis] == 1);
}

static bool spans_all(const window *w) {
    for (int axis = 0; axis < w->whole.rank; axis++)
        if (!spans_axis(w, axis))
            return false;
    return true;
}

/* Checks a window, and writes its steps and starts in the one form that equal windows share. */
static bool normalise(ebb_graph *g, window w, ebb_val *starts, int64_t *steps) {
    const int64_t *given_steps = w.steps;
    w.steps = steps;
    for (int axis = 0; axis < w.whole.rank && !ebb_graph_failed(g); axis++) {
        int64_t size = w.sizes[axis], length = w.whole.shape[axis], start = 0;
        int64_t step = given_steps ? given_steps[axis] : 1;
        int64_t widest = size > 1 ? (length - 1) / (size - 1) : INT64_MAX;
        ebb_type type = ebb_type_of(g, w.starts[axis]);
        if (type.rank || !ebb_is_integer(type.dtype))
            ebb_graph_fail(g, EBB_ERR_TYPE, "a start index must be an integer scalar, not %s",
                           ebb_type_text(type).text);
        if (size < 0 || size > length || step == 0 || step > widest || step < -widest) {
            ebb_graph_fail(g, EBB_ERR_SHAPE,
                           "%" PRId64 " elements, %" PRId64 " apart, do not fit in axis %d of "
                           "shape %s",
                           size, step, axis, ebb_shape_text(w.whole).text);
            break;
        }
        steps[axis] = size > 1 ? step : 1;
        bool fixed = fixed_start(g, &w, axis, &start);
        starts[axis] = fixed ? ebb_int_as(g, EBB_I64, start) : w.starts[axis];
    }
    return !ebb_graph_failed(g);
}

ebb_val ebb_slice(ebb_graph *g, ebb_val x, const ebb_val *starts, const int64_t *sizes,
                  const int64_t *steps) {
    ebb_type type = ebb_type_of(g, x);
    ebb_val in[1 + EBB_MAX_RANK];
    int64_t params[EBB_MAX_RANK];
    in[0] = x;
    if (!normalise(g, (window){type, starts, sizes, steps}, in + 1, params))
        return ebb_poison();
    type.shape = sizes;
    return ebb_emit_one(g, &ebb_prim_slice, type, in, 1u + type.rank, params, type.rank);
}

ebb_val ebb_update(ebb_graph *g, ebb_val x, ebb_val part, const ebb_val *starts,
                   const int64_t *steps, ebb_combine how) {
    ebb_match_destination(g, &x, &part);
    ebb_type type = ebb_type_of(g, x), part_type = ebb_type_of(g, part);
    if (part_type.rank != type.rank)
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "an update of shape %s needs as many axes as %s",
                              ebb_shape_text(part_type).text, ebb_shape_text(type).text);
    ebb_val in[2 + EBB_MAX_RANK];
    int64_t params[1 + EBB_MAX_RANK];
    in[0] = x;
    in[1] = part;
    params[0] = ebb_checked_combine(g, how, type.dtype);
    if (!normalise(g, (window){type, starts, part_type.shape, steps}, in + 2, params + 1))
        return ebb_poison();
    type.weak = type.weak && part_type.weak;
    return ebb_emit_one(g, &ebb_prim_update, type, in, 2u + type.rank, params, 1u + type.rank);
}

ebb_val ebb_slice_axis(ebb_graph *g, ebb_val x, int axis, int64_t start, int64_t stop) {
    ebb_type type = ebb_type_of(g, x);
    if ((axis = ebb_normalise_axis(g, axis, type.rank)) < 0)
        return ebb_poison();
    if (start < 0 || stop < start || stop > type.shape[axis])
        return ebb_graph_fail(g, EBB_ERR_INDEX,
                              "elements %" PRId64 " to %" PRId64 " are out of bounds for axis %d "
                              "with size %" PRId64,
                              start, stop, axis, type.shape[axis]);
    ebb_val starts[EBB_MAX_RANK];
    int64_t sizes[EBB_MAX_RANK];
    for (int i = 0; i < type.rank; i++) {
        starts[i] = ebb_int_as(g, EBB_I64, i == axis ? start : 0);
        sizes[i] = i == axis ? stop - start : type.shape[i];
    }
    return ebb_slice(g, x, starts, sizes, NULL);
}

ebb_val ebb_at(ebb_graph *g, ebb_val x, int64_t index) {
    ebb_type type = ebb_type_of(g, x);
    if (type.rank == 0)
        return ebb_graph_fail(g, EBB_ERR_INDEX, "a scalar cannot be indexed");
    int64_t length = type.shape[0];
    if (index < -length || index >= length)
        return ebb_graph_fail(g, EBB_ERR_INDEX,
                              "index %" PRId64 " is out of bounds for axis 0 with size %" PRId64,
                              index, length);
    index += index < 0 ? length : 0;
    return ebb_reshape(g, ebb_slice_axis(g, x, 0, index, index + 1), type.rank - 1, type.shape + 1);
}

/* If *x is a concatenation and the window lies in one part, moves both to that part. `starts` are
 * the window's own. */
static bool enter_part(ebb_graph *g, ebb_val *x, window *w, ebb_val *starts) {
    enum { MOST_PARTS_SEARCHED = 64 };
    ebb_origin joined = ebb_origin_of(g, *x);
    if (joined.node->prim != &ebb_prim_concat)
        return false;
    int axis = (int)joined.node->params[0];
    int64_t start = 0, length = 1;
    uint32_t part = 0, nparts = joined.node->nin;
    if (!fixed_start(g, w, axis, &start))
        return false;
    if (nparts == w->whole.shape[axis]) {
        part = (uint32_t)start;
        start = 0;
    } else if (nparts <= MOST_PARTS_SEARCHED) {
        while (start >= (length = joined.owner->nodes[joined.node->in[part]].type.shape[axis])) {
            start -= length;
            part++;
        }
    } else {
        return false;
    }
    if (start + reach(w, axis) < 0 || start + reach(w, axis) >= length)
        return false;
    *x = ebb_origin_operand(joined, part);
    w->whole = ebb_type_of(g, *x);
    starts[axis] = ebb_int_as(g, EBB_I64, start);
    return true;
}

/* Deeper nests of concatenations are left alone, so that a fold takes bounded time and stack. */
static ebb_val slice_of_concat(ebb_graph *g, ebb_val x, window w) {
    enum { DEEPEST = 16 };
    ebb_val starts[EBB_MAX_RANK];
    for (int axis = 0; axis < w.whole.rank; axis++)
        starts[axis] = w.starts[axis];
    w.starts = starts;
    int depth = 0;
    while (depth < DEEPEST && enter_part(g, &x, &w, starts))
        depth++;
    return depth && depth < DEEPEST ? ebb_slice(g, x, starts, w.sizes, w.steps) : EBB_NONE;
}

/* One element of a table or a range, at a known place, is a literal. */
static ebb_val known_element(ebb_graph *g, const window *w, const ebb_node *source) {
    int64_t offset = 0, start = 0;
    for (int axis = 0; axis < w->whole.rank; axis++) {
        if (w->sizes[axis] != 1 || !fixed_start(g, w, axis, &start))
            return EBB_NONE;
        offset = offset * w->whole.shape[axis] + start;
    }
    ebb_dtype dtype = w->whole.dtype;
    ebb_val element =
        source->prim == &ebb_prim_iota
            ? ebb_int_as(g, dtype, offset)
            : ebb_literal(g, w->whole, ebb_number_load(dtype, source->params, offset));
    return ebb_broadcast_to(g, element, w->whole.rank, w->sizes);
}

static bool slice_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_origin x = ebb_origin_of(g, e->in[0]);
    window w = slice_window(e, x.node->type);
    ebb_val folded = EBB_NONE;
    if (spans_all(&w))
        folded = e->in[0];
    else if (x.node->prim == &ebb_prim_concat)
        folded = slice_of_concat(g, e->in[0], w);
    else if (x.node->prim == &ebb_prim_table || x.node->prim == &ebb_prim_iota)
        folded = known_element(g, &w, x.node);
    if (ebb_is_none(folded))
        return ebb_fold_repeated(g, e, out);
    *out = folded;
    return true;
}

static void slice_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    if (!ebb_is_none(d[0]))
        *dout = ebb_slice(g, d[0], e->in + 1, e->types[0].shape, e->params);
}

static void slice_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_combine how = e->types[0].dtype == EBB_STACK ? EBB_COMBINE_SET : EBB_COMBINE_ADD;
    cin[0] = ebb_update(g, ebb_zeros(g, e->in_types[0]), ct[0], e->in + 1, e->params, how);
}

/* The window that takes the same one from every member. */
typedef struct {
    ebb_val starts[EBB_MAX_RANK + 1];
    int64_t sizes[EBB_MAX_RANK + 1], steps[EBB_MAX_RANK + 1];
} batch_window;

static void across_batch(ebb_graph *g, const window *w, int64_t size, batch_window *all) {
    all->starts[0] = ebb_int_as(g, EBB_I64, 0);
    all->sizes[0] = size;
    all->steps[0] = 1;
    for (int axis = 0; axis < w->whole.rank; axis++) {
        all->starts[axis + 1] = w->starts[axis];
        all->sizes[axis + 1] = w->sizes[axis];
        all->steps[axis + 1] = w->steps[axis];
    }
}

/* Where members' windows differ, indices of their elements: the member, then one for each axis up
 * to the last that the window does not span. Returns how many, or 0 if the windows are the same. */
static size_t member_indices(ebb_graph *g, const window *w, const bool *start_batched,
                             const int64_t *shape, ebb_val *indices) {
    int naxes = w->whole.rank;
    bool differ = false;
    for (int axis = 0; axis < naxes; axis++)
        differ |= start_batched[axis];
    if (!differ)
        return 0;
    while (naxes > 1 && spans_axis(w, naxes - 1))
        naxes--;
    indices[0] = ebb_positions(g, naxes + 1, shape, 0);
    for (int axis = 0; axis < naxes; axis++) {
        ebb_val start =
            ebb_clamp_index(g, w->starts[axis], lowest_start(w, axis), highest_start(w, axis));
        start = ebb_broadcast_in_dim(g, start, naxes + 1, shape, (int[]){0});
        ebb_val offset = ebb_positions(g, naxes + 1, shape, axis + 1);
        offset = ebb_mul(g, offset, ebb_int_as(g, EBB_I64, w->steps[axis]));
        indices[axis + 1] = ebb_add(g, start, offset);
    }
    return (size_t)naxes + 1;
}

static bool slice_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                        ebb_val *out) {
    ebb_type whole = ebb_type_of(g, e->in[0]);
    window w = slice_window(e, batched[0] ? ebb_row_type(whole) : whole);
    batch_window all;
    across_batch(g, &w, size, &all);
    ebb_val indices[EBB_MAX_RANK + 1];
    size_t count = member_indices(g, &w, batched + 1, all.sizes, indices);
    if (count)
        *out = ebb_gather(g, e->in[0], indices + !batched[0], count - !batched[0]);
    else
        *out = ebb_slice(g, e->in[0], all.starts, all.sizes, all.steps);
    return true;
}

const ebb_prim ebb_prim_slice = {.name = "slice",
                                 .op = EBB_OP_SLICE,
                                 .fold = slice_fold,
                                 .jvp = slice_jvp,
                                 .transpose = slice_transpose,
                                 .batch = slice_batch};

static bool update_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_type part = ebb_type_of(g, e->in[1]);
    window w = update_window(e, part.shape);
    if (ebb_graph_failed(g) || ebb_type_size(part) == 0)
        *out = e->in[0];
    else if (spans_all(&w))
        *out = ebb_combine_values(g, (ebb_combine)e->params[0], e->in[0], e->in[1]);
    else
        return false;
    return true;
}

ebb_val ebb_combined_tangent(ebb_graph *g, ebb_combine how, const ebb_val *pair, const ebb_val *d) {
    if (how != EBB_COMBINE_MUL)
        return ebb_extremum_tangent(g, ebb_combine_values(g, how, pair[0], pair[1]), pair, d);
    ebb_val from_first = ebb_tan_mul(g, d[0], pair[1]);
    return ebb_tan_add(g, from_first, ebb_tan_mul(g, d[1], pair[0]));
}

static void update_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_combine how = (ebb_combine)e->params[0];
    ebb_type part_type = ebb_type_of(g, e->in[1]);
    window w = update_window(e, part_type.shape);
    ebb_val part = d[1];
    if (how == EBB_COMBINE_ADD && ebb_is_none(part)) {
        *dout = d[0];
        return;
    }
    if (how != EBB_COMBINE_ADD && how != EBB_COMBINE_SET) {
        ebb_val pair[] = {ebb_slice(g, e->in[0], w.starts, w.sizes, w.steps), e->in[1]};
        ebb_val tangents[] = {d[0], d[1]};
        if (!ebb_is_none(d[0]))
            tangents[0] = ebb_slice(g, d[0], w.starts, w.sizes, w.steps);
        part = ebb_combined_tangent(g, how, pair, tangents);
        how = EBB_COMBINE_SET;
    }
    ebb_val whole = ebb_tan_or_zeros(g, d[0], e->types[0]);
    *dout = ebb_update(g, whole, ebb_tan_or_zeros(g, part, part_type), w.starts, w.steps, how);
}

static void update_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_combine how = (ebb_combine)e->params[0];
    window w = update_window(e, e->in_types[1].shape);
    bool part_is_linear = ebb_is_none(e->in[1]);
    if (how != EBB_COMBINE_SET && how != EBB_COMBINE_ADD &&
        (how != EBB_COMBINE_MUL || part_is_linear)) {
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "this update of a tangent is not linear");
        return;
    }
    if (part_is_linear)
        cin[1] = ebb_slice(g, ct[0], w.starts, w.sizes, w.steps);
    if (!ebb_is_none(e->in[0]))
        return;
    ebb_val part = how == EBB_COMBINE_MUL ? e->in[1] : ebb_zeros(g, e->in_types[1]);
    cin[0] = how == EBB_COMBINE_ADD ? ct[0] : ebb_update(g, ct[0], part, w.starts, w.steps, how);
}

static bool update_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                         ebb_val *out) {
    ebb_combine how = (ebb_combine)e->params[0];
    ebb_val x = ebb_as_batched(g, e->in[0], batched[0], size);
    ebb_val part = ebb_as_batched(g, e->in[1], batched[1], size);
    ebb_type part_type = ebb_type_of(g, part);
    *out = ebb_poison();
    if (ebb_graph_failed(g))
        return true;
    window w = update_window(e, part_type.shape + 1);
    batch_window all;
    across_batch(g, &w, size, &all);
    ebb_val indices[EBB_MAX_RANK + 1];
    size_t count = member_indices(g, &w, batched + 2, all.sizes, indices);
    *out = count ? ebb_scatter(g, x, part, indices, count, how)
                 : ebb_update(g, x, part, all.starts, all.steps, how);
    return true;
}

const ebb_prim ebb_prim_update = {.name = "update",
                                  .op = EBB_OP_UPDATE,
                                  .fold = update_fold,
                                  .jvp = update_jvp,
                                  .transpose = update_transpose,
                                  .batch = update_batch};
