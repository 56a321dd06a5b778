/* Reading and writing at arrays of indices: gather, which clamps, and scatter, which drops. */
#include "graph/elementwise.h"
#include "graph/indexing.h"

ebb_val ebb_clamp_index(ebb_graph *g, ebb_val index, int64_t lowest, int64_t highest) {
    bool narrow = ebb_dtype_of(g, index) == EBB_I32 && highest <= INT32_MAX;
    ebb_dtype dtype = narrow ? EBB_I32 : EBB_I64;
    index = ebb_convert(g, index, dtype);
    index = ebb_minimum(g, index, ebb_int_as(g, dtype, highest));
    return ebb_maximum(g, index, ebb_int_as(g, dtype, lowest));
}

ebb_val ebb_positions(ebb_graph *g, int rank, const int64_t *shape, int axis) {
    return ebb_broadcast_in_dim(g, ebb_iota(g, EBB_I64, shape[axis]), rank, shape, &axis);
}

ebb_combine ebb_checked_combine(ebb_graph *g, ebb_combine how, ebb_dtype dtype) {
    if ((unsigned)how > EBB_COMBINE_MAX)
        ebb_graph_fail(g, EBB_ERR_VALUE, "unknown way to combine elements: %d", (int)how);
    if (dtype == EBB_STACK && how != EBB_COMBINE_SET)
        ebb_graph_fail(g, EBB_ERR_TYPE, "stacks cannot be combined");
    if (dtype == EBB_BOOL && (how == EBB_COMBINE_ADD || how == EBB_COMBINE_MUL))
        return how == EBB_COMBINE_ADD ? EBB_COMBINE_MAX : EBB_COMBINE_MIN;
    return how;
}

void ebb_match_destination(ebb_graph *g, ebb_val *x, ebb_val *part) {
    ebb_type type = ebb_type_of(g, *x), part_type = ebb_type_of(g, *part);
    if (type.dtype == part_type.dtype)
        return;
    if (type.weak)
        type = ebb_promote_types(g, type, part_type);
    *x = ebb_convert_like(g, *x, type);
    *part = ebb_convert_like(g, *part, type);
}

/* Broadcasts the indices into `matched`, and returns the type of x at them, shaped in `shape`. */
static ebb_type gathered_type(ebb_graph *g, ebb_type x, const ebb_val *indices, size_t count,
                              ebb_val *matched, int64_t *shape) {
    if (count > x.rank) {
        ebb_graph_fail(g, EBB_ERR_INDEX, "too many indices (%zu) for an array of shape %s", count,
                       ebb_shape_text(x).text);
        return x;
    }
    for (size_t i = 0; i < count; i++) {
        ebb_dtype dtype = ebb_dtype_of(g, matched[i] = indices[i]);
        if (!ebb_is_integer(dtype))
            ebb_graph_fail(g, EBB_ERR_TYPE, "indices must be integers, not %s",
                           ebb_dtype_name(dtype));
    }
    ebb_broadcast_all(g, "indexing", matched, count);
    ebb_type places = count ? ebb_type_of(g, matched[0]) : (ebb_type){0};
    int rank = 0;
    for (int axis = 0; axis < places.rank; axis++)
        shape[rank++] = places.shape[axis];
    for (size_t axis = count; axis < x.rank; axis++)
        shape[rank++] = x.shape[axis];
    x.rank = (uint8_t)rank;
    x.shape = shape;
    ebb_graph_note(g, ebb_type_validate(x));
    return x;
}

ebb_val ebb_gather(ebb_graph *g, ebb_val x, const ebb_val *indices, size_t nindices) {
    ebb_val in[1 + EBB_MAX_RANK];
    int64_t shape[2 * EBB_MAX_RANK];
    in[0] = x;
    ebb_type whole = ebb_type_of(g, x);
    ebb_type type = gathered_type(g, whole, indices, nindices, in + 1, shape);
    if (ebb_type_size(whole) == 0 && ebb_type_size(type) != 0)
        return ebb_graph_fail(g, EBB_ERR_INDEX, "no index is in bounds for an array of shape %s",
                              ebb_shape_text(whole).text);
    return ebb_emit_one(g, &ebb_prim_gather, type, in, 1 + nindices, NULL, 0);
}

ebb_val ebb_scatter(ebb_graph *g, ebb_val x, ebb_val updates, const ebb_val *indices,
                    size_t nindices, ebb_combine how) {
    ebb_val in[2 + EBB_MAX_RANK];
    int64_t shape[2 * EBB_MAX_RANK];
    ebb_match_destination(g, &x, &updates);
    ebb_type type = ebb_type_of(g, x);
    ebb_type touched = gathered_type(g, type, indices, nindices, in + 2, shape);
    in[0] = x;
    in[1] = ebb_broadcast_to(g, updates, touched.rank, touched.shape);
    int64_t param = ebb_checked_combine(g, how, type.dtype);
    type.weak = type.weak && ebb_type_of(g, updates).weak;
    return ebb_emit_one(g, &ebb_prim_scatter, type, in, 2 + nindices, &param, 1);
}

/* Scalar indices pick a window, which folds further and needs no index arrays. */
static bool gather_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    size_t count = e->nin - 1;
    if (count && ebb_rank(g, e->in[1]))
        return ebb_fold_repeated(g, e, out);
    ebb_type whole = ebb_type_of(g, e->in[0]);
    ebb_val starts[EBB_MAX_RANK];
    int64_t sizes[EBB_MAX_RANK];
    for (size_t axis = 0; axis < whole.rank; axis++) {
        starts[axis] = axis < count ? e->in[1 + axis] : ebb_int_as(g, EBB_I64, 0);
        sizes[axis] = axis < count ? 1 : whole.shape[axis];
    }
    ebb_val row = ebb_slice(g, e->in[0], starts, sizes, NULL);
    *out = ebb_reshape(g, row, e->types[0].rank, e->types[0].shape);
    return true;
}

static void gather_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    if (!ebb_is_none(d[0]))
        *dout = ebb_gather(g, d[0], e->in + 1, e->nin - 1);
}

static void gather_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_type whole = e->in_types[0];
    ebb_val clamped[EBB_MAX_RANK];
    for (size_t axis = 0; axis + 1 < e->nin; axis++)
        clamped[axis] = ebb_clamp_index(g, e->in[1 + axis], 0, whole.shape[axis] - 1);
    cin[0] = ebb_scatter(g, ebb_zeros(g, whole), ct[0], clamped, e->nin - 1, EBB_COMBINE_ADD);
}

/* The member, then each of `count` indices with a batch axis. */
static void batch_indices(ebb_graph *g, const ebb_val *indices, const bool *batched, size_t count,
                          int64_t size, ebb_val *all) {
    for (size_t i = 0; i < count; i++)
        all[1 + i] = ebb_as_batched(g, indices[i], batched[i], size);
    ebb_type type = ebb_type_of(g, all[1]);
    all[0] = type.rank ? ebb_positions(g, type.rank, type.shape, 0) : ebb_poison();
}

static bool gather_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                         ebb_val *out) {
    ebb_val all[1 + EBB_MAX_RANK];
    batch_indices(g, e->in + 1, batched + 1, e->nin - 1, size, all);
    *out = ebb_gather(g, e->in[0], all + !batched[0], e->nin - !batched[0]);
    return true;
}

const ebb_prim ebb_prim_gather = {.name = "gather",
                                  .op = EBB_OP_GATHER,
                                  .fold = gather_fold,
                                  .jvp = gather_jvp,
                                  .transpose = gather_transpose,
                                  .batch = gather_batch};

static bool scatter_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    if (ebb_size(g, e->in[1]) == 0)
        *out = e->in[0];
    else if (e->nin == 2)
        *out = ebb_combine_values(g, (ebb_combine)e->params[0], e->in[0], e->in[1]);
    else
        return false;
    return true;
}

/* The same places as `e`, in other arrays. */
static ebb_val scatter_at(ebb_graph *g, const ebb_eqn *e, ebb_val x, ebb_val updates,
                          ebb_combine how) {
    return ebb_scatter(g, x, updates, e->in + 2, e->nin - 2, how);
}

static ebb_val gather_at(ebb_graph *g, const ebb_eqn *e, ebb_val x) {
    return ebb_gather(g, x, e->in + 2, e->nin - 2);
}

/* For each update, the sum of `terms` over the other updates of its place. */
static ebb_val sum_of_others(ebb_graph *g, const ebb_eqn *e, ebb_val terms) {
    ebb_val sums = scatter_at(g, e, ebb_zeros(g, e->types[0]), terms, EBB_COMBINE_ADD);
    return ebb_sub(g, gather_at(g, e, sums), terms);
}

/* What multiplies each update: the other updates of its place, found without dividing by 0. A lone
 * zero among them stays a factor, for the sake of second derivatives. For n zeros stands a
 * power that has the same zero derivatives below order n, and infinite ones from there on. */
static ebb_val other_factors(ebb_graph *g, const ebb_eqn *e) {
    ebb_val updates = e->in[1];
    ebb_val one = ebb_number_like(g, updates, 1), zero = ebb_number_like(g, updates, 0);
    ebb_val is_zero = ebb_eq(g, updates, zero);
    ebb_val nonzero = ebb_where(g, is_zero, one, updates);
    ebb_val product = scatter_at(g, e, e->in[0], nonzero, EBB_COMBINE_MUL);
    ebb_val nzeros = sum_of_others(g, e, ebb_convert_like(g, is_zero, e->types[0]));
    ebb_val zeros = sum_of_others(g, e, ebb_where(g, is_zero, updates, zero));
    ebb_val many_zeros = ebb_pow(g, zeros, ebb_shift(g, nzeros, -0.5));
    ebb_val factor = ebb_where(g, ebb_eq(g, nzeros, one), zeros, many_zeros);
    factor = ebb_where(g, ebb_eq(g, nzeros, zero), one, factor);
    return ebb_weigh(g, factor, ebb_div(g, gather_at(g, e, product), nonzero));
}

static ebb_val product_tangent(ebb_graph *g, const ebb_eqn *e, const ebb_val *d) {
    ebb_val factors = scatter_at(g, e, ebb_full(g, e->types[0], 1), e->in[1], EBB_COMBINE_MUL);
    ebb_val from_x = ebb_tan_mul(g, d[0], factors);
    if (ebb_is_none(d[1]))
        return from_x;
    ebb_val from_updates = ebb_tan_mul(g, d[1], other_factors(g, e));
    from_x = ebb_tan_or_zeros(g, from_x, e->types[0]);
    return scatter_at(g, e, from_x, from_updates, EBB_COMBINE_ADD);
}

/* The mean of the tangents of whatever equals the result. */
static ebb_val extremum_tangent(ebb_graph *g, const ebb_eqn *e, const ebb_val *d) {
    ebb_type type = e->types[0];
    ebb_val x_wins = ebb_eq(g, e->in[0], e->out[0]);
    ebb_val update_wins = ebb_eq(g, e->in[1], gather_at(g, e, e->out[0]));
    ebb_val count = ebb_convert_like(g, x_wins, type);
    count = scatter_at(g, e, count, ebb_convert_like(g, update_wins, type), EBB_COMBINE_ADD);
    ebb_val sum = ebb_tan_or_zeros(g, ebb_tan_where(g, x_wins, d[0]), type);
    if (!ebb_is_none(d[1]))
        sum = scatter_at(g, e, sum, ebb_tan_where(g, update_wins, d[1]), EBB_COMBINE_ADD);
    return ebb_tan_mul(g, sum, ebb_div(g, ebb_number_like(g, count, 1), count));
}

/* With one place, no update meets another, and the rest of the array need not be looked at. */
static ebb_val lone_tangent(ebb_graph *g, const ebb_eqn *e, const ebb_val *d) {
    ebb_val pair[] = {gather_at(g, e, e->in[0]), e->in[1]};
    ebb_val tangents[] = {ebb_is_none(d[0]) ? d[0] : gather_at(g, e, d[0]), d[1]};
    ebb_val part = ebb_combined_tangent(g, (ebb_combine)e->params[0], pair, tangents);
    return scatter_at(g, e, ebb_tan_or_zeros(g, d[0], e->types[0]), part, EBB_COMBINE_SET);
}

static void scatter_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_combine how = (ebb_combine)e->params[0];
    bool only_adds = how == EBB_COMBINE_ADD || how == EBB_COMBINE_SET;
    if (!only_adds && ebb_size(g, e->in[2]) == 1 && ebb_type_size(e->types[0])) {
        *dout = lone_tangent(g, e, d);
    } else if (how == EBB_COMBINE_MUL) {
        *dout = product_tangent(g, e, d);
    } else if (how == EBB_COMBINE_MIN || how == EBB_COMBINE_MAX) {
        *dout = extremum_tangent(g, e, d);
    } else if (how == EBB_COMBINE_ADD && ebb_is_none(d[1])) {
        *dout = d[0];
    } else {
        ebb_val whole = ebb_tan_or_zeros(g, d[0], e->types[0]);
        ebb_val updates = ebb_tan_or_zeros(g, d[1], ebb_type_of(g, e->in[1]));
        *dout = scatter_at(g, e, whole, updates, how);
    }
}

static ebb_val is_last_by_pairs(ebb_graph *g, const ebb_eqn *e, int64_t count) {
    int64_t pairs[] = {count, count};
    ebb_val turn = ebb_positions(g, 2, pairs, 0);
    ebb_val replaces = ebb_lt(g, turn, ebb_positions(g, 2, pairs, 1));
    for (size_t i = 2; i < e->nin; i++) {
        ebb_val index = ebb_reshape(g, e->in[i], 1, &count);
        ebb_val own = ebb_broadcast_in_dim(g, index, 2, pairs, (int[]){0});
        replaces = ebb_and(g, replaces, ebb_eq(g, own, index));
    }
    return ebb_not(g, ebb_reduce(g, replaces, EBB_COMBINE_MAX, (int[]){1}, 1));
}

/* Updates are compared with each other if there are fewer pairs than places to mark. */
static ebb_val is_last_at_its_place(ebb_graph *g, const ebb_eqn *e) {
    ebb_type places = e->in_types[2];
    ebb_type marks = ebb_type_make(EBB_I64, (int)e->nin - 2, e->types[0].shape);
    int64_t count = ebb_type_size(places);
    if (count < ebb_type_size(marks) / count)
        return ebb_reshape(g, is_last_by_pairs(g, e, count), places.rank, places.shape);
    ebb_val turn = ebb_reshape(g, ebb_iota(g, EBB_I64, count), places.rank, places.shape);
    ebb_val last = scatter_at(g, e, ebb_zeros(g, marks), turn, EBB_COMBINE_SET);
    return ebb_eq(g, gather_at(g, e, last), turn);
}

/* Which updates reach the result: those in range and, if they overwrite, last at their place. */
static ebb_val surviving_updates(ebb_graph *g, const ebb_eqn *e) {
    ebb_type whole = e->types[0], places = e->in_types[2], updates = e->in_types[1];
    ebb_val survives = ebb_bool(g, true);
    for (size_t axis = 0; axis + 2 < e->nin; axis++) {
        ebb_val clamped = ebb_clamp_index(g, e->in[2 + axis], 0, whole.shape[axis] - 1);
        survives = ebb_and(g, survives, ebb_eq(g, clamped, e->in[2 + axis]));
    }
    if (e->params[0] == EBB_COMBINE_SET && ebb_type_size(places) > 1)
        survives = ebb_and(g, survives, is_last_at_its_place(g, e));
    int axes[EBB_MAX_RANK];
    for (int axis = 0; axis < places.rank; axis++)
        axes[axis] = axis;
    return ebb_broadcast_in_dim(g, survives, updates.rank, updates.shape, axes);
}

static void scatter_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_combine how = (ebb_combine)e->params[0];
    bool updates_are_linear = ebb_is_none(e->in[1]);
    if (how != EBB_COMBINE_SET && how != EBB_COMBINE_ADD &&
        (how != EBB_COMBINE_MUL || updates_are_linear)) {
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "this scatter of a tangent is not linear");
        return;
    }
    if (updates_are_linear) {
        ebb_val survives = surviving_updates(g, e);
        cin[1] = ebb_tan_where(g, survives, gather_at(g, e, ct[0]));
    }
    if (!ebb_is_none(e->in[0]))
        return;
    ebb_val updates = how == EBB_COMBINE_MUL ? e->in[1] : ebb_zeros(g, e->in_types[1]);
    cin[0] = how == EBB_COMBINE_ADD ? ct[0] : scatter_at(g, e, ct[0], updates, how);
}

static bool scatter_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                          ebb_val *out) {
    ebb_val x = ebb_as_batched(g, e->in[0], batched[0], size), all[1 + EBB_MAX_RANK];
    ebb_val updates = ebb_as_batched(g, e->in[1], batched[1], size);
    batch_indices(g, e->in + 2, batched + 2, e->nin - 2, size, all);
    *out = ebb_scatter(g, x, updates, all, e->nin - 1, (ebb_combine)e->params[0]);
    return true;
}

const ebb_prim ebb_prim_scatter = {.name = "scatter",
                                   .op = EBB_OP_SCATTER,
                                   .fold = scatter_fold,
                                   .jvp = scatter_jvp,
                                   .transpose = scatter_transpose,
                                   .batch = scatter_batch};
