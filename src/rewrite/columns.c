#include "rewrite/columns.h"

#include "graph/prims.h"
#include "rewrite/producers.h"
#include "rewrite/thresholds.h"

static ebb_val last_axis_part(ebb_graph *g, ebb_val x, int64_t k, int *budget);

static ebb_val part_of_broadcast(ebb_graph *g, ebb_val x, int64_t k, ebb_type part, int *budget) {
    ebb_val source = ebb_operand(g, x, 0);
    int axes[EBB_MAX_RANK], rank = ebb_rank(g, source);
    const ebb_node *node = ebb_producer(g, x);
    if (!node)
        return ebb_poison();
    for (int axis = 0; axis < rank; axis++)
        axes[axis] = (int)node->params[axis];
    if (rank && axes[rank - 1] == part.rank - 1 && ebb_dim(g, source, -1) > 1)
        source = last_axis_part(g, source, k, budget);
    return ebb_broadcast_in_dim(g, source, part.rank, part.shape, axes);
}

/* x[..., k : k + 1], by the same operations on that part of their operands. `budget` bounds the
 * walk, which visits a shared operand once for each path to it. */
static ebb_val last_axis_part(ebb_graph *g, ebb_val x, int64_t k, int *budget) {
    ebb_val part = ebb_slice_axis(g, x, -1, k, k + 1), in[MOST_OPERANDS];
    if (ebb_made_by(g, x, EBB_OP_BROADCAST))
        return part_of_broadcast(g, x, k, ebb_type_of(g, part), budget);
    const ebb_node *node = ebb_producer(g, x);
    if (!node || node->nparams || --*budget < 0 || !ebb_has_trait(node->prim, EBB_ELEMENTWISE) ||
        node->nin > MOST_OPERANDS)
        return part;
    const ebb_prim *prim = node->prim;
    size_t count = node->nin;
    for (size_t i = 0; i < count; i++)
        in[i] = last_axis_part(g, ebb_operand(g, x, i), k, budget);
    return ebb_emit_one(g, prim, ebb_type_of(g, part), in, count, NULL, 0);
}

ebb_val ebb_last_axis_part(ebb_graph *g, ebb_val x, int64_t k) {
    return last_axis_part(g, x, k, &(int){MOST_PART_VISITS});
}
