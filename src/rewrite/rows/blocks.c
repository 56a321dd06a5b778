/* A region as a map over blocks, and another for the rows that do not fill one. */
#include "rewrite/narrow/narrowing.h"
#include "rewrite/rows.h"
#include "rewrite/rows/region.h"

typedef struct {
    const region *r;
    const ebb_val *whole; /* The nodes from before the region. */
    ebb_graph *outer, *g;
    ebb_val start;
    int64_t rows;
    ebb_val *values;

    /* The arrays that the map steps through; and, if it covers the axis, their blocks by node. */
    ebb_val *xs, *stepped;
    size_t nxs;
} block;

static ebb_val stepped_block(block *b, uint32_t index, extent part) {
    if (ebb_is_none(b->stepped[index])) {
        ebb_type type = b->r->body->nodes[index].type;
        type.shape = part.of;
        ebb_type all = ebb_stacked_type(b->outer, type, b->r->length / b->rows);
        b->xs[b->nxs++] = ebb_reshape(b->outer, b->whole[index], all.rank, all.shape);
        b->stepped[index] = ebb_input(b->g, type);
    }
    return b->stepped[index];
}

static ebb_val cut_node(block *b, const ebb_node *node, int cut);

static ebb_val block_of(block *b, uint32_t index, int axis) {
    const ebb_node *node = &b->r->body->nodes[index];
    if (b->r->nodes[index].standing == INSIDE)
        return b->values[index];
    if (axis == UNCUT)
        return b->whole[index];
    if (ebb_is_made_in_blocks(b->r, node, axis))
        return cut_node(b, node, axis);
    extent part = ebb_extent(node->type);
    int64_t merged = part.of[axis] / b->r->length;
    part.of[axis] = b->rows * merged;
    if (b->stepped && pieces_of_block(node->type, axis) == 1)
        return stepped_block(b, index, part);
    ebb_val starts[EBB_MAX_RANK];
    for (int i = 0; i < part.rank; i++)
        starts[i] = ebb_int_as(b->g, EBB_I64, 0);
    starts[axis] = ebb_mul(b->g, b->start, ebb_int_as(b->g, EBB_I64, merged));
    return ebb_slice(b->g, b->whole[index], starts, part.of, NULL);
}

static ebb_val cut_node(block *b, const ebb_node *node, int cut) {
    ebb_val *operands = ebb_graph_alloc(b->g, node->nin, sizeof *operands);
    if (!operands)
        return ebb_poison();
    for (uint32_t i = 0; i < node->nin; i++)
        operands[i] = block_of(b, node->in[i], ebb_cut_of_operand(b->r, node, i, cut));
    uint32_t counter = cut == 0 ? ebb_row_counter(b->r->body, node) : 0;
    if (counter) {
        ebb_type counted = ebb_type_of(b->g, operands[counter]);
        operands[counter] =
            ebb_convert_like(b->g, ebb_positions(b->g, counted.rank, counted.shape, 0), counted);
    }
    extent part = ebb_extent(node->type);
    int axis = ebb_cut_of_result(b->r->body, node, cut);
    if (axis != UNCUT)
        part.of[axis] = part.of[axis] / b->r->length * b->rows;
    ebb_type type = node->type;
    type.shape = part.of;
    ebb_graph_set_site(b->g, node->site);
    return ebb_emit_one(b->g, node->prim, type, operands, node->nin, node->params, node->nparams);
}

static bool is_summed(const region *r, uint32_t index) {
    return r->nodes[index].standing == FOLDED && ebb_adds_blocks(&r->body->nodes[index]);
}

static void make_block(block *b) {
    const ebb_body *body = b->r->body;
    for (uint32_t index = 0; index < body->nnodes && !ebb_graph_failed(b->g); index++) {
        const ebb_node *node = &body->nodes[index];
        if (!b->r->nodes[index].live)
            continue;
        b->values[index] = cut_node(b, node, b->r->nodes[index].cut);
        /* The blocks may be many, and booleans are counted. */
        if (is_summed(b->r, index) && (node->type.dtype == EBB_F32 || node->type.dtype == EBB_BOOL))
            b->values[index] = ebb_convert(b->g, b->values[index], EBB_F64);
    }
}

/* A node from what the map gave for it, and from its last rows if there are any. */
static ebb_val joined(ebb_graph *g, const region *r, uint32_t index, ebb_val blocks, ebb_val rest) {
    const ebb_node *node = &r->body->nodes[index];
    if (is_summed(r, index))
        return ebb_tan_add(g, blocks, rest);
    int axis = ebb_cut_of_result(r->body, node, r->nodes[index].cut);
    size_t count = ebb_is_none(rest) ? 1 : 2;
    ebb_val parts[] = {blocks, rest};
    if (axis == UNCUT)
        return ebb_reduce(g, ebb_concatenate(g, parts, count, 0), (ebb_combine)node->params[0],
                          (int[]){0}, 1);
    extent e = ebb_extent(node->type);
    e.of[axis] = -1;
    bool in_order = pieces_of_block(node->type, axis) == 1;
    for (size_t i = 0; i < count; i++)
        parts[i] = ebb_reshape(g, ebb_moveaxis(g, parts[i], 0, in_order ? 0 : axis), e.rank, e.of);
    return ebb_concatenate(g, parts, count, axis);
}

/* The nodes that leave the region: first those that are stacked, and then the sums. */
typedef struct {
    uint32_t *nodes;
    size_t count, nsums;
} leaving;

static leaving list_results(ebb_graph *g, const region *r) {
    leaving list = {ebb_graph_alloc(g, r->body->nnodes, sizeof *list.nodes), 0, 0};
    for (int summed = 0; list.nodes && summed < 2; summed++) {
        for (uint32_t index = 0; index < r->body->nnodes; index++) {
            if (r->nodes[index].leaves && is_summed(r, index) == summed) {
                list.nodes[list.count++] = index;
                list.nsums += (size_t)summed;
            }
        }
    }
    return list;
}

/* The results for `nblocks` of so many rows, from row `first` on. NULL after an error. */
static const ebb_val *map_blocks(block b, const leaving *list, int64_t first, int64_t nblocks) {
    ebb_graph *g = b.outer;
    size_t nnodes = b.r->body->nnodes;
    ebb_val *results = ebb_graph_alloc(g, 4 * nnodes, sizeof *results);
    if (ebb_graph_failed(g))
        return NULL;
    b.values = results + nnodes;
    b.xs = results + 2 * nnodes;
    b.stepped = nblocks * b.rows == b.r->length ? results + 3 * nnodes : NULL;
    ebb_val starts = ebb_mul(g, ebb_iota(g, EBB_I64, nblocks), ebb_int_as(g, EBB_I64, b.rows));
    b.xs[b.nxs++] = ebb_shifted(g, starts, first);
    b.g = ebb_nest(g);
    b.start = ebb_input(b.g, ebb_scalar_type(EBB_I64));
    make_block(&b);
    for (size_t i = 0; i < list->count; i++)
        results[i] = b.values[list->nodes[i]];
    ebb_map(g, ebb_nest_close(b.g, results, list->count), b.xs, nblocks, list->nsums, results);
    return results;
}

/* Sets the `values` of the nodes that leave the region. */
static void emit_region(ebb_graph *g, const region *r, ebb_val *values) {
    leaving list = list_results(g, r);
    int64_t left = r->length % r->rows;
    block b = {.r = r, .whole = values, .rows = r->rows, .outer = g};
    const ebb_val *blocks = map_blocks(b, &list, 0, r->length / r->rows);
    b.rows = left;
    const ebb_val *rest = left ? map_blocks(b, &list, r->length - left, 1) : NULL;
    for (size_t i = 0; i < list.count && !ebb_graph_failed(g); i++) {
        uint32_t index = list.nodes[i];
        ebb_val all = joined(g, r, index, blocks[i], rest ? rest[i] : EBB_NONE);
        values[index] = ebb_convert_like(g, all, r->body->nodes[index].type);
    }
}

/* What is made again comes from the region's sources and never from its results, which may have
 * been rounded differently. Closing the graph drops the nodes that nothing reads. */
void ebb_inline_by_rows(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                        ebb_val *outputs) {
    region r = {0};
    ebb_val *values = ebb_graph_alloc(g, 2 * (size_t)body->nnodes, sizeof *values);
    ebb_poison_all(outputs, body->noutputs);
    if (!values || !ebb_find_region(g, body, &r)) {
        ebb_graph_fail(g, EBB_ERR_LIMIT, "no work would gain from blocks of rows");
        return;
    }
    ebb_val *remade = values + body->nnodes;
    for (uint32_t index = 0; index < body->nnodes; index++) {
        if (index < body->ninputs)
            remade[index] = inputs[index];
        else if (r.nodes[index].standing <= INSIDE && body->nodes[index].prim->op != EBB_OP_RESULT)
            ebb_inline_node(g, body, index, remade);
        values[index] = remade[index];
    }
    emit_region(g, &r, values);
    for (uint32_t index = body->ninputs; index < body->nnodes; index++) {
        const row_facts *f = &r.nodes[index];
        ebb_opcode op = body->nodes[index].prim->op;
        bool shows_result = f->standing == INSIDE && ebb_op_is_view(op);
        if ((f->standing == AFTER && op != EBB_OP_RESULT) || shows_result)
            ebb_inline_node(g, body, index, values);
    }
    for (uint32_t i = 0; i < body->noutputs && !ebb_graph_failed(g); i++)
        outputs[i] = values[body->outputs[i]];
}
