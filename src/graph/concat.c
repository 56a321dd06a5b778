/* Joining arrays. */
#include "graph/state.h"

/* Empty parts are dropped, so every part of a node has at least one row. */
static bool concat_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    size_t nfilled = 0;
    bool all_same = true;
    for (size_t i = 0; i < e->nin; i++) {
        nfilled += ebb_size(g, e->in[i]) != 0;
        all_same &= ebb_same_val(e->in[i], e->in[0]);
    }
    if (e->nin == 1) {
        *out = e->in[0];
        return true;
    }
    if (nfilled == e->nin)
        return all_same && ebb_fold_repeated(g, e, out);
    ebb_val *filled = ebb_graph_alloc(g, nfilled, sizeof *filled);
    for (size_t i = 0, next = 0; filled && i < e->nin; i++)
        if (ebb_size(g, e->in[i]))
            filled[next++] = e->in[i];
    *out = ebb_emit_one(g, e->prim, e->types[0], filled, nfilled, e->params, 1);
    return true;
}

static void concat_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val *parts = ebb_graph_alloc(g, e->nin, sizeof *parts);
    for (size_t i = 0; parts && i < e->nin; i++)
        parts[i] = ebb_tan_or_zeros(g, d[i], ebb_type_of(g, e->in[i]));
    *dout = ebb_emit_one(g, e->prim, e->types[0], parts, e->nin, e->params, 1);
}

static void concat_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    int axis = (int)e->params[0];
    int64_t start = 0;
    for (size_t i = 0; i < e->nin; i++) {
        int64_t stop = start + e->in_types[i].shape[axis];
        if (ebb_is_none(e->in[i]))
            cin[i] = ebb_slice_axis(g, ct[0], axis, start, stop);
        start = stop;
    }
}

static bool concat_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                         ebb_val *out) {
    int64_t axis = e->params[0] + 1;
    ebb_eqn moved = *e;
    moved.params = &axis;
    return ebb_batch_elementwise(g, &moved, batched, size, out);
}

const ebb_prim ebb_prim_concat = {.name = "concatenate",
                                  .op = EBB_OP_CONCAT,
                                  .fold = concat_fold,
                                  .jvp = concat_jvp,
                                  .transpose = concat_transpose,
                                  .batch = concat_batch};

static bool same_but_for(ebb_type a, ebb_type b, int axis) {
    for (int i = 0; a.rank == b.rank && i < a.rank; i++)
        if (i != axis && a.shape[i] != b.shape[i])
            return false;
    return a.rank == b.rank;
}

/* Converts `parts` in place. */
static ebb_val join(ebb_graph *g, ebb_val *parts, size_t nparts, int axis) {
    ebb_type first = ebb_type_of(g, parts[0]), type = ebb_common_type(g, parts, nparts);
    if (first.rank == 0)
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "zero-dimensional arrays cannot be concatenated");
    if ((axis = ebb_normalise_axis(g, axis, first.rank)) < 0)
        return ebb_poison();
    int64_t shape[EBB_MAX_RANK], joined = axis;
    for (int i = 0; i < first.rank; i++)
        shape[i] = i == axis ? 0 : first.shape[i];
    for (size_t i = 0; i < nparts && shape[axis] <= EBB_MAX_ELEMENTS; i++) {
        ebb_type part = ebb_type_of(g, parts[i]);
        if (!same_but_for(first, part, axis))
            return ebb_graph_fail(g, EBB_ERR_SHAPE,
                                  "cannot concatenate shapes %s and %s along axis %d",
                                  ebb_shape_text(first).text, ebb_shape_text(part).text, axis);
        shape[axis] += part.shape[axis];
        if (part.dtype != type.dtype)
            parts[i] = ebb_convert_like(g, parts[i], type);
    }
    type.rank = first.rank;
    type.shape = shape;
    return ebb_emit_one(g, &ebb_prim_concat, type, parts, nparts, &joined, 1);
}

static ebb_val *copy_parts(ebb_graph *g, const ebb_val *parts, size_t nparts) {
    if (nparts == 0 || !parts)
        ebb_graph_fail(g, EBB_ERR_VALUE, "at least one array is needed to concatenate or stack");
    return ebb_graph_copy(g, parts, nparts * sizeof *parts);
}

ebb_val ebb_concatenate(ebb_graph *g, const ebb_val *parts, size_t nparts, int axis) {
    ebb_val *copies = copy_parts(g, parts, nparts);
    return copies ? join(g, copies, nparts, axis) : ebb_poison();
}

ebb_val ebb_stack(ebb_graph *g, const ebb_val *parts, size_t nparts, int axis) {
    ebb_val *rows = copy_parts(g, parts, nparts);
    if (!rows)
        return ebb_poison();
    ebb_type first = ebb_type_of(g, parts[0]);
    for (size_t i = 0; i < nparts; i++) {
        ebb_type part = ebb_type_of(g, parts[i]);
        if (!ebb_same_shape(first, part))
            return ebb_graph_fail(g, EBB_ERR_SHAPE,
                                  "arrays to stack must have the same shape, not %s and %s",
                                  ebb_shape_text(first).text, ebb_shape_text(part).text);
        rows[i] = ebb_expand_dims(g, parts[i], axis);
    }
    return join(g, rows, nparts, axis);
}
