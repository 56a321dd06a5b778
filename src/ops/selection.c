#include "ops/selection.h"

#include "base/context.h"
#include "ebbtide/function.h"
#include "ebbtide/numeric.h"
#include "ops/data_indices.h"

typedef struct {
    ebb_graph *g;
    ebb_type type; /* Of the array as the user gave it. */
    ebb_bounds bounds;
    ebb_picks *s;
    int axis;        /* The next axis of `type`. */
    int groups;      /* Runs of neighbouring subscripts that are integers or arrays. */
    bool in_group;   /* The previous subscript was one. */
    int first_pick;  /* Where the first run starts. */
    ebb_val *inside; /* For each index that may be out of range, where it is not. */
    int ninside;
} resolver;

static bool checks(ebb_bounds bounds) {
    return bounds == EBB_BOUNDS_CHECK || bounds == EBB_BOUNDS_CHECK_FILL;
}

static void add_pick(resolver *r, int64_t source_size, ebb_pick pick) {
    ebb_dims *shape = &r->s->source_shape;
    if (!ebb_rank_fits(r->g, shape->rank + 1))
        return;
    bool grouped = pick.kind != EBB_PICK_RANGE;
    if (grouped && !r->in_group && r->groups++ == 0)
        r->first_pick = shape->rank;
    r->in_group = grouped;
    r->s->scattered |= pick.kind == EBB_PICK_MANY;
    r->s->picks[shape->rank] = pick;
    shape->dims[shape->rank++] = source_size;
}

static void add_whole(resolver *r, int64_t size) {
    add_pick(r, size, (ebb_pick){.kind = EBB_PICK_RANGE, .size = size, .step = 1});
}

static int64_t slice_end(int64_t end, int64_t size, bool backwards) {
    if (end < 0)
        return end + size < 0 ? -(int64_t)backwards : end + size;
    return end >= size ? size - backwards : end;
}

static void add_slice(resolver *r, const ebb_subscript *slice) {
    int64_t size = r->type.shape[r->axis++], step = slice->step;
    if (step == 0) {
        ebb_graph_fail(r->g, EBB_ERR_VALUE, "slice step cannot be zero");
        return;
    }
    int64_t start = slice_end(slice->start, size, step < 0);
    int64_t span = slice_end(slice->stop, size, step < 0) - start, count = 0;
    if (step > 0 ? span > 0 : span < 0)
        count = (span + (step > 0 ? -1 : 1)) / step + 1;
    add_pick(r, size,
             (ebb_pick){.kind = EBB_PICK_RANGE,
                        .start = count ? start : 0,
                        .size = count,
                        .step = count > 1 ? step : 1});
}

static void check_when_run(resolver *r, ebb_val given, ebb_val inside, int64_t size) {
    ebb_graph *g = r->g;
    ebb_val wild = ebb_where(g, inside, ebb_int(g, 0), given);
    ebb_val all = ebb_ravel(g, wild);
    ebb_val least = ebb_reduce(g, all, EBB_COMBINE_MIN, (int[]){0}, 1);
    ebb_val greatest = ebb_reduce(g, all, EBB_COMBINE_MAX, (int[]){0}, 1);
    ebb_val values[3] = {ebb_where(g, ebb_lt(g, least, ebb_int(g, 0)), least, greatest)};
    values[1] = ebb_int(g, r->axis);
    values[2] = ebb_int_as(g, EBB_I64, size);
    ebb_check(g, ebb_not(g, ebb_all(g, inside)), EBB_ERR_INDEX,
              "index {} is out of bounds for axis {} with size {}", values, 3);
}

static void add_indices(resolver *r, ebb_val given) {
    ebb_graph *g = r->g;
    int64_t size = r->type.shape[r->axis];
    ebb_dtype dtype = ebb_dtype_of(g, given);
    if (!ebb_is_integer(dtype)) {
        ebb_graph_fail(g, EBB_ERR_TYPE, "an index must be an integer or a mask, not %s",
                       ebb_type_text(ebb_type_of(g, given)).text);
        return;
    }
    if (checks(r->bounds))
        given = ebb_checked_index(g, given, r->axis, size);
    given = ebb_as_position(g, given, size);
    ebb_val zero = ebb_int(g, 0), length = ebb_int(g, size), index;
    if (r->bounds == EBB_BOUNDS_WRAP) {
        index = ebb_mod(g, given, length);
    } else {
        ebb_val from_end = ebb_add(g, given, length);
        index = ebb_where(g, ebb_lt(g, given, zero), from_end, given);
    }
    if (r->bounds == EBB_BOUNDS_CLIP)
        index = ebb_clip(g, index, zero, ebb_int(g, size - 1));
    if (r->bounds != EBB_BOUNDS_WRAP && r->bounds != EBB_BOUNDS_CLIP) {
        ebb_val above = ebb_ge(g, index, zero);
        ebb_val inside = ebb_and(g, above, ebb_lt(g, index, length));
        if (checks(r->bounds) && ebb_graph_context(g)->check_indices && ebb_size(g, given) > 0)
            check_when_run(r, given, inside, size);
        r->inside[r->ninside++] = inside;
    }
    r->axis++;
    add_pick(r, size,
             (ebb_pick){.kind = ebb_rank(g, given) ? EBB_PICK_MANY : EBB_PICK_ONE, .index = index});
}

static void add_integer(resolver *r, int64_t index) {
    int64_t size = r->type.shape[r->axis];
    if (index < -size || index >= size) {
        add_indices(r, ebb_int_as(r->g, EBB_I64, index));
        return;
    }
    r->axis++;
    add_pick(r, size, (ebb_pick){.kind = EBB_PICK_ONE, .start = index < 0 ? index + size : index});
}

/* The coordinate along `axis` of each of the `count` true elements of `mask`. */
static ebb_val true_coordinates(ebb_graph *g, const ebb_array *mask, int axis, int64_t count) {
    ebb_type type = ebb_array_type(mask);
    int64_t stride = 1, size = type.rank ? type.shape[axis] : 1;
    for (int d = axis + 1; d < type.rank; d++)
        stride *= type.shape[d];
    ebb_array *array;
    ebb_type vector = ebb_type_make(EBB_I64, 1, &count);
    if (!ebb_graph_note(g, ebb_array_new(ebb_graph_context(g), vector, NULL, &array)))
        return EBB_NONE;
    const uint8_t *flags = ebb_array_data(mask);
    int64_t *coordinates = ebb_array_data(array);
    for (int64_t i = 0, found = 0; found < count; i++)
        if (flags[i])
            coordinates[found++] = type.rank > 1 ? i / stride % size : i;
    ebb_val result = ebb_constant(g, array);
    ebb_array_release(array);
    return result;
}

static void add_mask(resolver *r, ebb_val mask) {
    ebb_graph *g = r->g;
    ebb_type type = ebb_type_of(g, mask);
    if (!ebb_same_shape(type, ebb_type_make(EBB_BOOL, type.rank, r->type.shape + r->axis))) {
        ebb_graph_fail(g, EBB_ERR_INDEX, "a mask of shape %s does not match shape %s from axis %d",
                       ebb_shape_text(type).text, ebb_shape_text(r->type).text, r->axis);
        return;
    }
    ebb_array *known;
    ebb_status status = ebb_evaluate(g, mask, &known);
    if (status == EBB_ERR_ABSTRACT)
        ebb_graph_fail(g, status,
                       "a traced mask would make the shape depend on the data; use where()");
    if (!ebb_graph_note(g, status))
        return;
    const uint8_t *flags = ebb_array_data(known);
    int64_t count = 0;
    for (int64_t i = 0, size = ebb_type_size(type); i < size; i++)
        count += flags[i];
    for (int d = 0; d == 0 || d < type.rank; d++) { /* A scalar mask selects from a new axis. */
        ebb_pick pick = {.kind = EBB_PICK_MANY, .index = true_coordinates(g, known, d, count)};
        add_pick(r, type.rank ? type.shape[d] : 1, pick);
    }
    r->axis += type.rank;
    ebb_array_release(known);
}

static bool is_mask(ebb_graph *g, const ebb_subscript *subscript) {
    return subscript->kind == EBB_SUBSCRIPT_ARRAY && ebb_dtype_of(g, subscript->array) == EBB_BOOL;
}

/* How many axes an ellipsis stands for. */
static int unnamed_axes(ebb_graph *g, ebb_type type, const ebb_subscript *subscripts,
                        size_t count) {
    size_t named = 0, ellipses = 0;
    for (size_t i = 0; i < count; i++) {
        if (subscripts[i].kind == EBB_SUBSCRIPT_ELLIPSIS)
            ellipses++;
        else if (subscripts[i].kind != EBB_SUBSCRIPT_NEW_AXIS)
            named += is_mask(g, &subscripts[i]) ? (size_t)ebb_rank(g, subscripts[i].array) : 1;
    }
    if (ellipses > 1)
        ebb_graph_fail(g, EBB_ERR_INDEX, "an index can only have a single ellipsis");
    if (named > type.rank)
        ebb_graph_fail(g, EBB_ERR_INDEX, "too many indices: %zu for an array of shape %s", named,
                       ebb_shape_text(type).text);
    return type.rank - (int)named;
}

static void add_subscript(resolver *r, const ebb_subscript *subscript, int unnamed) {
    switch (subscript->kind) {
    case EBB_SUBSCRIPT_INTEGER: add_integer(r, subscript->start); break;
    case EBB_SUBSCRIPT_SLICE: add_slice(r, subscript); break;
    case EBB_SUBSCRIPT_ARRAY:
        (is_mask(r->g, subscript) ? add_mask : add_indices)(r, subscript->array);
        break;
    case EBB_SUBSCRIPT_NEW_AXIS: add_whole(r, 1); break;
    case EBB_SUBSCRIPT_ELLIPSIS:
        r->in_group = false;
        for (int i = 0; i < unnamed; i++)
            add_whole(r, r->type.shape[r->axis++]);
        break;
    default: ebb_graph_fail(r->g, EBB_ERR_VALUE, "unknown kind of subscript");
    }
}

/* The shape that the index arrays broadcast to. */
static ebb_dims block_shape(ebb_graph *g, const ebb_picks *s) {
    ebb_val arrays[EBB_MAX_RANK];
    size_t count = 0;
    for (int d = 0; d < s->source_shape.rank; d++)
        if (s->picks[d].kind == EBB_PICK_MANY)
            arrays[count++] = s->picks[d].index;
    ebb_broadcast_all(g, "indexing", arrays, count);
    return ebb_dims_of(g, arrays[0]);
}

/* As in NumPy, the block stands where its subscripts do if they are together, and otherwise first.
 */
static void lay_out_result(resolver *r) {
    ebb_picks *s = r->s;
    ebb_dims block, *result = &s->result_shape;
    block.rank = 0;
    if (s->scattered)
        block = block_shape(r->g, s);
    s->block_axis = r->groups == 1 ? r->first_pick : 0;
    s->block_rank = block.rank;
    result->rank = 0;
    for (int d = 0; d < s->source_shape.rank; d++) {
        for (int i = 0; d == s->block_axis && i < block.rank; i++)
            if (ebb_rank_fits(r->g, result->rank + 1))
                result->dims[result->rank++] = block.dims[i];
        if (s->picks[d].kind == EBB_PICK_RANGE && ebb_rank_fits(r->g, result->rank + 1))
            result->dims[result->rank++] = s->picks[d].size;
    }
}

bool ebb_resolve_subscripts(ebb_graph *g, ebb_val x, const ebb_subscript *subscripts, size_t count,
                            ebb_bounds bounds, ebb_picks *s) {
    ebb_val inside[EBB_MAX_RANK];
    resolver r = {.g = g, .type = ebb_type_of(g, x), .bounds = bounds, .s = s, .inside = inside};
    int unnamed = unnamed_axes(g, r.type, subscripts, count);
    s->source_shape.rank = 0;
    s->scattered = false;
    for (size_t i = 0; i < count && !ebb_graph_failed(g); i++)
        add_subscript(&r, &subscripts[i], unnamed);
    while (r.axis < r.type.rank && !ebb_graph_failed(g))
        add_whole(&r, r.type.shape[r.axis++]);
    if (ebb_graph_failed(g))
        return false;
    lay_out_result(&r);
    s->source = s->source_shape.rank == r.type.rank ? x : ebb_reshape_to(g, x, &s->source_shape);
    s->inside = r.ninside ? inside[0] : EBB_NONE;
    for (int i = 1; i < r.ninside; i++)
        s->inside = ebb_and(g, s->inside, inside[i]);
    return !ebb_graph_failed(g);
}

static ebb_val first_index(ebb_graph *g, const ebb_pick *pick, int64_t size) {
    return ebb_is_none(pick->index) ? ebb_int_as(g, ebb_position_dtype(size), pick->start)
                                    : pick->index;
}

void ebb_picks_window(ebb_graph *g, const ebb_picks *s, ebb_val *starts, int64_t *sizes,
                      int64_t *steps) {
    for (int d = 0; d < s->source_shape.rank; d++) {
        const ebb_pick *pick = &s->picks[d];
        starts[d] = first_index(g, pick, s->source_shape.dims[d]);
        sizes[d] = pick->kind == EBB_PICK_RANGE ? pick->size : 1;
        steps[d] = pick->kind == EBB_PICK_RANGE ? pick->step : 1;
    }
}

ebb_val ebb_picks_align(ebb_graph *g, const ebb_picks *s, ebb_val x, int rank) {
    ebb_dims shape = ebb_dims_of(g, x);
    if (shape.rank == 0)
        return x;
    for (int d = s->block_axis + s->block_rank; d < rank; d++)
        shape.dims[shape.rank++] = 1;
    return ebb_reshape_to(g, x, &shape);
}

static bool is_whole(const ebb_picks *s, int axis) {
    const ebb_pick *pick = &s->picks[axis];
    return pick->kind == EBB_PICK_RANGE && pick->step == 1 &&
           pick->size == s->source_shape.dims[axis];
}

size_t ebb_picks_indices(ebb_graph *g, const ebb_picks *s, ebb_val *indices) {
    int count = s->source_shape.rank;
    while (count > 0 && is_whole(s, count - 1))
        count--;
    int rank = s->result_shape.rank - (s->source_shape.rank - count), ranges = 0;
    for (int d = 0; d < count; d++) {
        const ebb_pick *pick = &s->picks[d];
        int64_t size = s->source_shape.dims[d];
        if (pick->kind != EBB_PICK_RANGE) {
            indices[d] = ebb_picks_align(g, s, first_index(g, pick, size), rank);
            continue;
        }
        ebb_val i = ebb_iota(g, ebb_position_dtype(size), pick->size);
        if (pick->step != 1)
            i = ebb_mul(g, i, ebb_int(g, pick->step));
        if (pick->start != 0)
            i = ebb_add(g, i, ebb_int(g, pick->start));
        indices[d] = ebb_along(g, i, ranges + (ranges < s->block_axis ? 0 : s->block_rank), rank);
        ranges++;
    }
    return (size_t)count;
}
