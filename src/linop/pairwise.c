/* A block of a traced matrix, from the points of its rows and columns alone. The matrix's rows and
 * columns are followed back through its graph, which is copied with those axes shortened. What
 * varies along neither, such as the mean of the points, still comes from all of them. */
#include <string.h>

#include "graph/body.h"
#include "linop/linop.h"
#include "rewrite/narrow.h"

enum { ROWS, COLUMNS, SIDES };
enum { NOWHERE = -1, MIXED = -2, DEEPEST = 400 };

typedef struct part {
    int axes[SIDES]; /* Of a node, which stand for the rows and the columns. */
    ebb_val value;
    const struct part *next;
} part;

typedef struct {
    ebb_graph *g;
    const ebb_body *body;
    ebb_val points[SIDES], *wholes;
    const part **parts;
} blocking;

static int axis_before_reshape(ebb_type from, ebb_type to, int axis) {
    int64_t wanted = 1, before = 1;
    for (int k = 0; k < axis; k++)
        wanted *= to.shape[k];
    for (int k = 0; k < from.rank; before *= from.shape[k++])
        if (before == wanted && from.shape[k] == to.shape[axis])
            return k;
    return MIXED;
}

/* The axis of a gather's array that it takes whole and in order along `axis`, or NOWHERE. */
static int axis_taken_whole(const ebb_body *body, const ebb_node *node, int axis) {
    for (uint32_t k = 1; node->prim->op == EBB_OP_GATHER && axis >= 0 && k < node->nin; k++) {
        int64_t first = 0;
        if (ebb_counting_axis(body, node->in[k], &first) == axis && first == 0 &&
            body->nodes[node->in[0]].type.shape[k - 1] == node->type.shape[axis])
            return (int)k - 1;
    }
    return NOWHERE;
}

/* The axis of operand k whose places are those of the result's `axis`, one for one. */
static int operand_axis(const ebb_body *body, const ebb_node *node, uint32_t k, int axis) {
    ebb_type from = body->nodes[node->in[k]].type;
    int last = node->type.rank - 1;
    switch (node->prim->op) {
    case EBB_OP_BROADCAST:
        for (int i = 0; i < from.rank; i++)
            if (node->params[i] == axis && from.shape[i] > 1)
                return i;
        return NOWHERE;
    case EBB_OP_TRANSPOSE: return (int)node->params[axis];
    case EBB_OP_RESHAPE: return axis_before_reshape(from, node->type, axis);
    case EBB_OP_REDUCE:
        for (int i = 0; i <= axis; i++)
            axis += (int)((uint64_t)node->params[1] >> i & 1);
        return axis;
    case EBB_OP_MATMUL: return axis == last - (int)k ? NOWHERE : axis;
    case EBB_OP_CONCAT: return axis == node->params[0] ? MIXED : axis;
    case EBB_OP_SLICE:
        if (k > 0)
            return NOWHERE;
        return from.shape[axis] == node->type.shape[axis] && node->params[axis] == 1 ? axis : MIXED;
    case EBB_OP_GATHER:
        if (axis < body->nodes[node->in[1]].type.rank)
            return k ? axis : axis_taken_whole(body, node, axis);
        return k ? NOWHERE : axis + from.rank - node->type.rank;
    default: return ebb_has_trait(node->prim, EBB_ELEMENTWISE) ? axis : MIXED;
    }
}

static ebb_val part_of(blocking *b, uint32_t index, const int *axes, int depth);

static ebb_val shortened(blocking *b, const ebb_node *node, const int *axes, int depth) {
    ebb_val *in = ebb_graph_alloc(b->g, node->nin, sizeof *in);
    int64_t *shape = ebb_graph_alloc(b->g, (size_t)node->type.rank, sizeof *shape);
    if (!in || !shape)
        return ebb_poison();
    ebb_type type = node->type;
    type.shape = memcpy(shape, type.shape, type.rank * sizeof *shape);
    for (int side = 0; side < SIDES; side++)
        if (axes[side] >= 0)
            shape[axes[side]] = ebb_dim(b->g, b->points[side], -2);
    for (uint32_t k = 0; k < node->nin; k++) {
        int within[SIDES], counted = NOWHERE;
        for (int side = 0; side < SIDES; side++) {
            within[side] = axes[side] < 0 ? NOWHERE : operand_axis(b->body, node, k, axes[side]);
            if (within[side] == MIXED)
                return EBB_NONE;
            if (k > 0 && axis_taken_whole(b->body, node, axes[side]) == (int)k - 1)
                counted = axes[side];
        }
        ebb_type own = b->body->nodes[node->in[k]].type;
        in[k] = counted < 0 ? part_of(b, node->in[k], within, depth + 1)
                            : ebb_broadcast_in_dim(b->g, ebb_iota(b->g, own.dtype, shape[counted]),
                                                   own.rank, shape, &counted);
        if (ebb_is_none(in[k]))
            return EBB_NONE;
    }
    return ebb_emit_one(b->g, node->prim, type, in, node->nin, node->params, node->nparams);
}

static ebb_val part_of(blocking *b, uint32_t index, const int *axes, int depth) {
    const ebb_node *node = &b->body->nodes[index];
    if (axes[ROWS] == NOWHERE && axes[COLUMNS] == NOWHERE)
        return b->wholes[index];
    for (int side = 0; index == 0 && side < SIDES; side++)
        if (axes[side] == node->type.rank - 2 && axes[!side] == NOWHERE)
            return b->points[side];
    for (const part *known = b->parts[index]; known; known = known->next)
        if (!memcmp(known->axes, axes, sizeof known->axes))
            return known->value;
    if (!node->nin || node->payload || node->nbodies || depth > DEEPEST)
        return EBB_NONE;
    part *made = ebb_graph_alloc(b->g, 1, sizeof *made);
    if (!made)
        return ebb_poison();
    ebb_val value = shortened(b, node, axes, depth);
    *made = (part){{axes[ROWS], axes[COLUMNS]}, value, b->parts[index]};
    b->parts[index] = made;
    return value;
}

ebb_val ebb_pairwise_block(ebb_graph *g, const ebb_closure *matrix, const ebb_val *args,
                           ebb_val rows, ebb_val columns) {
    const ebb_body *body = matrix->body;
    blocking b = {g, body, {rows, columns}, NULL, NULL};
    const ebb_val *inputs = ebb_closure_operands(g, matrix, args);
    b.wholes = ebb_graph_alloc(g, body->nnodes, sizeof *b.wholes);
    b.parts = ebb_graph_alloc(g, body->nnodes, sizeof(const part *));
    if (!inputs || !b.wholes || !b.parts)
        return ebb_poison();
    if (body->has_effects)
        return EBB_NONE;
    memcpy(b.wholes, inputs, body->ninputs * sizeof *inputs);
    for (uint32_t index = body->ninputs; index < body->nnodes; index++)
        if (body->nodes[index].prim->op != EBB_OP_RESULT)
            ebb_inline_node(g, body, index, b.wholes);
    int rank = ebb_body_output_type(body, 0).rank;
    return part_of(&b, body->outputs[0], (int[]){rank - 2, rank - 1}, 0);
}
