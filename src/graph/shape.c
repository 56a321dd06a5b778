/* Operations that only rearrange elements: broadcast, reshape and transpose. */
#include "graph/state.h"

static ebb_type with_shape(ebb_type type, int rank, const int64_t *shape) {
    ebb_type shaped = ebb_type_make(type.dtype, rank, shape);
    shaped.weak = type.weak;
    return shaped;
}

static ebb_val reshape_like(ebb_graph *g, ebb_val x, ebb_type like) {
    ebb_type type = with_shape(ebb_type_of(g, x), like.rank, like.shape);
    return ebb_emit_one(g, &ebb_prim_reshape, type, &x, 1, NULL, 0);
}

static ebb_val emit_view(ebb_graph *g, const ebb_prim *prim, ebb_val x, ebb_type like,
                         const int64_t *params, size_t nparams) {
    ebb_type type = with_shape(ebb_type_of(g, x), like.rank, like.shape);
    return ebb_emit_one(g, prim, type, &x, 1, params, nparams);
}

/* Each of these is linear, so its derivative is the same view of the tangent. */
static void view_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    *dout = emit_view(g, e->prim, d[0], e->types[0], e->params, e->nparams);
}

/* The params of all three are axes, which move up to let the batch axis through. */
static bool view_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                       ebb_val *out) {
    (void)batched;
    int64_t axes[EBB_MAX_RANK + 1] = {0};
    for (size_t i = 0; i < e->nparams; i++)
        axes[i + 1] = e->params[i] + 1;
    size_t naxes = e->prim == &ebb_prim_reshape ? 0 : e->nparams + 1;
    *out = emit_view(g, e->prim, e->in[0], ebb_stacked_type(g, e->types[0], size), axes, naxes);
    return true;
}

bool ebb_fold_repeated(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_val scalar = ebb_repeated_scalar(g, e->in[0]);
    if (!ebb_is_none(scalar))
        *out = ebb_broadcast_to(g, scalar, e->types[0].rank, e->types[0].shape);
    return !ebb_is_none(scalar);
}

static bool broadcast_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_origin x = ebb_origin_of(g, e->in[0]);
    ebb_type type = e->types[0];
    double value = 0;
    if (ebb_same_shape(x.node->type, type)) {
        *out = e->in[0];
    } else if (x.node->prim == &ebb_prim_broadcast) {
        int64_t axes[EBB_MAX_RANK];
        for (uint32_t i = 0; i < x.node->nparams; i++)
            axes[i] = e->params[x.node->params[i]];
        *out = emit_view(g, e->prim, ebb_origin_operand(x, 0), type, axes, x.node->nparams);
    } else if (type.rank && ebb_type_size(type) == 0 && !ebb_uniform_value(g, e->in[0], &value)) {
        *out = ebb_zeros(g, type);
    } else if (x.node->type.rank && ebb_type_size(x.node->type) == ebb_type_size(type)) {
        *out = reshape_like(g, e->in[0], type);
    } else {
        return false;
    }
    return true;
}

static void broadcast_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_type from = e->in_types[0], to = e->types[0];
    int summed[EBB_MAX_RANK];
    size_t nsummed = 0, next = 0;
    for (int axis = 0; axis < to.rank; axis++) {
        bool from_operand = next < e->nparams && e->params[next] == axis;
        if (!from_operand || from.shape[next] != to.shape[axis])
            summed[nsummed++] = axis;
        next += from_operand;
    }
    cin[0] = reshape_like(g, ebb_reduce(g, ct[0], EBB_COMBINE_ADD, summed, nsummed), from);
}

const ebb_prim ebb_prim_broadcast = {.name = "broadcast",
                                     .op = EBB_OP_BROADCAST,
                                     .fold = broadcast_fold,
                                     .jvp = view_jvp,
                                     .transpose = broadcast_transpose,
                                     .batch = view_batch};

static ebb_val broadcast_rising(ebb_graph *g, ebb_val x, ebb_type to, const int64_t *axes) {
    ebb_type from = ebb_type_of(g, x);
    if (!ebb_graph_note(g, ebb_type_validate(to)))
        return ebb_poison();
    for (int i = 0; i < from.rank; i++)
        if (axes[i] < 0 || (from.shape[i] != to.shape[axes[i]] && from.shape[i] != 1))
            return ebb_graph_fail(g, EBB_ERR_SHAPE, "shape %s cannot be broadcast to %s",
                                  ebb_shape_text(from).text, ebb_shape_text(to).text);
    return ebb_emit_one(g, &ebb_prim_broadcast, to, &x, 1, axes, from.rank);
}

ebb_val ebb_broadcast_to(ebb_graph *g, ebb_val x, int rank, const int64_t *shape) {
    ebb_type from = ebb_type_of(g, x), to = with_shape(from, rank, shape);
    if (ebb_same_shape(from, to) && !ebb_graph_failed(g))
        return x;
    int64_t axes[EBB_MAX_RANK];
    for (int i = 0; i < from.rank; i++)
        axes[i] = rank - from.rank + i;
    return broadcast_rising(g, x, to, axes);
}

ebb_val ebb_broadcast_in_dim(ebb_graph *g, ebb_val x, int rank, const int64_t *shape,
                             const int *axes) {
    ebb_type from = ebb_type_of(g, x);
    int order[EBB_MAX_RANK], found = 0;
    int64_t rising[EBB_MAX_RANK];
    for (int axis = 0; axis < rank && axis < EBB_MAX_RANK; axis++) {
        for (int i = 0; i < from.rank; i++) {
            if (axes[i] == axis) {
                order[found] = i;
                rising[found++] = axis;
                break;
            }
        }
    }
    if (found != from.rank)
        return ebb_graph_fail(g, EBB_ERR_SHAPE,
                              "broadcasting %s needs a different one of the %d result axes for "
                              "each of its own",
                              ebb_shape_text(from).text, rank);
    return broadcast_rising(g, ebb_transpose(g, x, order), with_shape(from, rank, shape), rising);
}

static bool reshape_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_origin x = ebb_origin_of(g, e->in[0]);
    if (ebb_same_shape(x.node->type, e->types[0]))
        *out = e->in[0];
    else if (x.node->prim == &ebb_prim_reshape)
        *out = reshape_like(g, ebb_origin_operand(x, 0), e->types[0]);
    else
        return ebb_fold_repeated(g, e, out);
    return true;
}

static void reshape_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    cin[0] = reshape_like(g, ct[0], e->in_types[0]);
}

const ebb_prim ebb_prim_reshape = {.name = "reshape",
                                   .op = EBB_OP_RESHAPE,
                                   .fold = reshape_fold,
                                   .jvp = view_jvp,
                                   .transpose = reshape_transpose,
                                   .batch = view_batch};

ebb_val ebb_reshape(ebb_graph *g, ebb_val x, int rank, const int64_t *shape) {
    if (rank < 0 || rank > EBB_MAX_RANK)
        return ebb_graph_fail(g, EBB_ERR_LIMIT, "an array may have at most %d axes", EBB_MAX_RANK);
    ebb_type from = ebb_type_of(g, x);
    int64_t lengths[EBB_MAX_RANK];
    int unknown = -1;
    for (int axis = 0; axis < rank; axis++) {
        if (shape[axis] == -1 && unknown < 0)
            unknown = axis;
        lengths[axis] = unknown == axis ? 1 : shape[axis];
    }
    ebb_type to = with_shape(from, rank, lengths);
    if (!ebb_graph_note(g, ebb_type_validate(to)))
        return ebb_poison();
    int64_t size = ebb_type_size(from), known = ebb_type_size(to);
    if (unknown >= 0 && known)
        lengths[unknown] = size / known;
    if (ebb_type_size(to) != size || (unknown >= 0 && !known))
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "cannot reshape array of shape %s into shape %s",
                              ebb_shape_text(from).text,
                              ebb_shape_text(with_shape(from, rank, shape)).text);
    return ebb_emit_one(g, &ebb_prim_reshape, to, &x, 1, NULL, 0);
}

ebb_val ebb_ravel(ebb_graph *g, ebb_val x) {
    int64_t size = ebb_size(g, x);
    return ebb_reshape(g, x, 1, &size);
}

ebb_val ebb_expand_dims(ebb_graph *g, ebb_val x, int axis) {
    ebb_type type = ebb_type_of(g, x);
    int64_t shape[EBB_MAX_RANK + 1];
    if ((axis = ebb_normalise_axis(g, axis, type.rank + 1)) < 0)
        return ebb_poison();
    for (int i = 0; i <= type.rank; i++)
        shape[i] = i == axis ? 1 : type.shape[i - (i > axis)];
    return ebb_reshape(g, x, type.rank + 1, shape);
}

static bool transpose_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_origin x = ebb_origin_of(g, e->in[0]);
    bool keeps_order = true;
    int64_t last = -1;
    for (size_t axis = 0; axis < e->nparams; axis++) {
        if (e->types[0].shape[axis] == 1)
            continue;
        keeps_order &= e->params[axis] > last;
        last = e->params[axis];
    }
    if (keeps_order) {
        *out = reshape_like(g, e->in[0], e->types[0]);
    } else if (x.node->prim == &ebb_prim_transpose) {
        int64_t order[EBB_MAX_RANK];
        for (size_t axis = 0; axis < e->nparams; axis++)
            order[axis] = x.node->params[e->params[axis]];
        *out = emit_view(g, e->prim, ebb_origin_operand(x, 0), e->types[0], order, e->nparams);
    } else {
        return ebb_fold_repeated(g, e, out);
    }
    return true;
}

static void transpose_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    int64_t inverse[EBB_MAX_RANK];
    for (size_t axis = 0; axis < e->nparams; axis++)
        inverse[e->params[axis]] = (int64_t)axis;
    cin[0] = emit_view(g, e->prim, ct[0], e->in_types[0], inverse, e->nparams);
}

const ebb_prim ebb_prim_transpose = {.name = "transpose",
                                     .op = EBB_OP_TRANSPOSE,
                                     .fold = transpose_fold,
                                     .jvp = view_jvp,
                                     .transpose = transpose_transpose,
                                     .batch = view_batch};

ebb_val ebb_transpose(ebb_graph *g, ebb_val x, const int *order) {
    ebb_type from = ebb_type_of(g, x);
    int64_t axes[EBB_MAX_RANK], shape[EBB_MAX_RANK];
    uint64_t seen = 0;
    for (int i = 0; i < from.rank; i++) {
        int axis = order ? ebb_normalise_axis(g, order[i], from.rank) : from.rank - 1 - i;
        if (axis < 0 || (seen >> axis & 1))
            return ebb_graph_fail(g, EBB_ERR_SHAPE, "axis %d is repeated in a transpose", axis);
        seen |= (uint64_t)1 << axis;
        axes[i] = axis;
        shape[i] = from.shape[axis];
    }
    ebb_type to = with_shape(from, from.rank, shape);
    return ebb_emit_one(g, &ebb_prim_transpose, to, &x, 1, axes, from.rank);
}

ebb_val ebb_moveaxis(ebb_graph *g, ebb_val x, int from, int to) {
    int rank = ebb_rank(g, x), order[EBB_MAX_RANK];
    from = ebb_normalise_axis(g, from, rank);
    to = ebb_normalise_axis(g, to, rank);
    for (int i = 0, next = 0; i < rank; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return ebb_transpose(g, x, order);
}

ebb_val ebb_matrix_transpose(ebb_graph *g, ebb_val x) {
    return ebb_moveaxis(g, x, -1, -2);
}
