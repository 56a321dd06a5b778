/* Proving that the members of a discrete site do not interact. A plate only claims so: nothing
 * stops a model from summing the site, or from reading a neighbour. */
#include "infer/posterior.h"
#include "linalg/matrices.h"
#include "special/elementwise.h"

static const ebb_alignment unrelated = {.kind = EBB_UNRELATED, .counts_along = -1};
static const ebb_alignment mixed = {.kind = EBB_MIXED, .counts_along = -1};

/* `to` gives the result axis that each operand axis becomes unchanged, or -1. */
static ebb_alignment moved(ebb_alignment a, const int *to) {
    uint64_t taken = 0;
    for (int i = 0; a.kind == EBB_ALIGNED && i < a.naxes; i++) {
        a.axes[i] = to[a.axes[i]];
        if (a.axes[i] < 0 || taken >> a.axes[i] & 1)
            return mixed;
        taken |= (uint64_t)1 << a.axes[i];
    }
    if (a.counts_along >= 0)
        a.counts_along = to[a.counts_along];
    return a;
}

static ebb_alignment combined(ebb_alignment a, ebb_alignment b) {
    a.counts_along = b.counts_along = -1;
    if (a.kind == EBB_UNRELATED || b.kind == EBB_MIXED)
        return b;
    for (int i = 0; a.kind == EBB_ALIGNED && b.kind == EBB_ALIGNED && i < a.naxes; i++)
        if (a.axes[i] != b.axes[i])
            return mixed;
    return a;
}

/* An axis survives a reshape if it keeps its size and its stride. */
static int axis_after_reshape(ebb_type from, ebb_type to, int axis) {
    int64_t before = 1, reached = 1;
    for (int d = 0; d < axis; d++)
        before *= from.shape[d];
    for (int d = 0; d < to.rank; reached *= to.shape[d++])
        if (reached == before && to.shape[d] == from.shape[axis])
            return d;
    return -1;
}

static int axis_after_gather(const ebb_body *body, const ebb_node *node, const ebb_alignment *known,
                             int axis) {
    int nindices = (int)node->nin - 1;
    ebb_type from = body->nodes[node->in[0]].type;
    if (axis >= nindices)
        return axis + node->type.rank - from.rank;
    int along = known[node->in[1 + axis]].counts_along;
    return along >= 0 && node->type.shape[along] == from.shape[axis] ? along : -1;
}

static int axis_after(const ebb_body *body, const ebb_node *node, const ebb_alignment *known,
                      uint32_t operand, int axis) {
    ebb_type from = body->nodes[node->in[operand]].type, to = node->type;
    switch (node->prim->op) {
    case EBB_OP_BROADCAST:
        return from.shape[axis] == to.shape[node->params[axis]] ? (int)node->params[axis] : -1;
    case EBB_OP_RESHAPE: return axis_after_reshape(from, to, axis);
    case EBB_OP_TRANSPOSE:
        for (int d = 0; d < to.rank; d++)
            if (node->params[d] == axis)
                return d;
        return -1;
    case EBB_OP_REDUCE: {
        uint64_t folded = (uint64_t)node->params[1], bit = (uint64_t)1 << axis;
        return folded & bit ? -1 : axis - __builtin_popcountll(folded & (bit - 1));
    }
    case EBB_OP_SLICE:
        return from.shape[axis] == to.shape[axis] && node->params[axis] == 1 ? axis : -1;
    case EBB_OP_CONCAT: return axis == node->params[0] ? -1 : axis;
    case EBB_OP_GATHER: return operand == 0 ? axis_after_gather(body, node, known, axis) : axis;
    case EBB_OP_MATMUL: return axis == to.rank - 1 - (int)operand ? -1 : axis;
    default: break;
    }
    if (node->prim->tuple || from.rank != to.rank || from.shape[axis] != to.shape[axis])
        return -1;
    if (ebb_op_is_elementwise(node->prim->op) || node->prim->jvp == ebb_special_jvp)
        return axis;
    /* Functions of matrices keep their batch axes, and a solve the columns of its right side. */
    if (node->prim->batch == ebb_solver_batch && axis == to.rank - 1)
        return operand == 0 ? axis : -1;
    bool of_matrices =
        node->prim->batch == ebb_solver_batch || node->prim->batch == ebb_batch_elementwise;
    return of_matrices && axis < to.rank - 2 ? axis : -1;
}

static ebb_alignment of_node(const ebb_body *body, const ebb_node *node,
                             const ebb_alignment *known) {
    ebb_opcode op = node->prim->op;
    ebb_alignment result = unrelated;
    if (op == EBB_OP_IOTA && ebb_is_integer(node->type.dtype))
        result.counts_along = 0;
    bool keeps_counts = op == EBB_OP_BROADCAST || op == EBB_OP_RESHAPE ||
                        (op == EBB_OP_CONVERT && ebb_is_integer(node->type.dtype));
    for (uint32_t i = 0; i < node->nin; i++) {
        ebb_alignment operand = known[node->in[i]];
        if (operand.kind == EBB_MIXED)
            return mixed;
        if (operand.kind == EBB_UNRELATED && !keeps_counts)
            continue;
        int to[EBB_MAX_RANK];
        for (int axis = 0; axis < body->nodes[node->in[i]].type.rank; axis++)
            to[axis] = axis_after(body, node, known, i, axis);
        result = keeps_counts ? moved(operand, to) : combined(result, moved(operand, to));
    }
    return result;
}

static ebb_alignment of_input(ebb_type type) {
    ebb_alignment a = {.kind = EBB_ALIGNED, .counts_along = -1};
    for (int axis = 0; axis < type.rank; axis++) {
        if (type.shape[axis] == 1)
            continue;
        if (a.naxes == EBB_MAX_MEMBER_AXES)
            return mixed;
        a.axes[a.naxes++] = axis;
    }
    return a;
}

const ebb_alignment *ebb_find_alignments(ebb_graph *g, const ebb_body *body, uint32_t input) {
    ebb_alignment *known = ebb_graph_alloc(g, body->nnodes, sizeof *known);
    for (uint32_t i = 0; known && i < body->nnodes; i++)
        known[i] =
            i == input ? of_input(body->nodes[i].type) : of_node(body, &body->nodes[i], known);
    return known;
}
