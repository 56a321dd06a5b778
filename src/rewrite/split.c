#include "rewrite/split.h"
#include "rewrite/thresholds.h"

static bool may_fail_or_hang(const ebb_node *node) {
    if (node->prim->op == EBB_OP_WHILE || ebb_node_needs_payload(node))
        return true;
    for (uint32_t b = 0; b < node->nbodies; b++)
        for (uint32_t i = 0; i < node->bodies[b]->nnodes; i++)
            if (may_fail_or_hang(&node->bodies[b]->nodes[i]))
                return true;
    return false;
}

/* Where a known node goes, given how many elements in memory its operands are made from. */
static ebb_place place_of_known(const ebb_node *node, int64_t source_size) {
    ebb_opcode op = node->prim->op;
    bool is_view = op == EBB_OP_BROADCAST || op == EBB_OP_RESHAPE || op == EBB_OP_TRANSPOSE ||
                   op == EBB_OP_SLICE || op == EBB_OP_STOP_GRADIENT;
    if (is_view || op == EBB_OP_LITERAL || op == EBB_OP_TABLE || op == EBB_OP_IOTA)
        return EBB_PLACE_BOTH;
    if (!ebb_op_is_elementwise(op))
        return EBB_PLACE_OUTSIDE;
    int64_t size = ebb_type_size(node->type);
    bool is_worth_storing = ebb_op_is_math(op) && size <= MAX_EXPANDED_ELEMENTS;
    bool expands =
        size > EXPANSION * source_size && (size > EBB_SMALL_ELEMENTS || source_size == 0);
    return expands && !is_worth_storing ? EBB_PLACE_BOTH : EBB_PLACE_OUTSIDE;
}

static void store_outside(ebb_placement *placement, uint32_t index) {
    const ebb_node *node = &placement->live->body->nodes[index];
    if (placement->places[index] == EBB_PLACE_BOTH && node->prim->op != EBB_OP_BROADCAST &&
        ebb_type_size(node->type) > EBB_SMALL_ELEMENTS) {
        placement->places[index] = EBB_PLACE_OUTSIDE;
        placement->moves_work = true;
    }
}

/* Some arrays would be made whole each time, however little of them `reader` needs: what a loop or
 * a branch shares, which must be in memory, and a computed grid that is searched. */
static void store_what_is_sampled(ebb_placement *placement, const ebb_node *reader) {
    const ebb_node *nodes = placement->live->body->nodes;
    if (ebb_is_control(reader->prim)) {
        ebb_eqn form = ebb_node_form(reader);
        ebb_layout layout = ebb_layout_of(&form);
        for (size_t k = layout.first_operand + layout.ncarry + layout.nxs; k < reader->nin; k++)
            store_outside(placement, reader->in[k]);
    } else if (reader->prim->op == EBB_OP_GATHER ||
               (reader->prim->op == EBB_OP_SLICE && ebb_type_size(reader->type) == 1)) {
        uint32_t grid = reader->in[0];
        grid = nodes[grid].prim->op == EBB_OP_STOP_GRADIENT ? nodes[grid].in[0] : grid;
        if (nodes[grid].type.rank == 1 && ebb_op_is_elementwise(nodes[grid].prim->op) &&
            nodes[grid].type.shape[0] <= MAX_EXPANDED_ELEMENTS)
            store_outside(placement, grid);
    }
}

bool ebb_place_nodes(ebb_graph *g, const ebb_flow *live, const ebb_val *known, bool may_not_run,
                     ebb_placement *placement) {
    const ebb_body *body = live->body;
    ebb_place *places = EBB_NEW(g, ebb_place, body->nnodes);
    int64_t *source_sizes = EBB_NEW(g, int64_t, body->nnodes);
    *placement = (ebb_placement){.live = live, .places = places};
    if (ebb_graph_failed(g))
        return false;
    for (uint32_t k = 0; k < body->ninputs; k++) {
        places[k] = ebb_is_none(known[k]) ? EBB_PLACE_INSIDE : EBB_PLACE_OUTSIDE;
        source_sizes[k] = ebb_type_size(body->nodes[k].type);
    }
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        bool is_known = live->marks[i];
        int64_t source_size = 0;
        for (uint32_t k = 0; is_known && k < node->nin; k++) {
            is_known = places[node->in[k]] != EBB_PLACE_INSIDE;
            if (source_sizes[node->in[k]] > source_size)
                source_size = source_sizes[node->in[k]];
        }
        if (!is_known || ebb_node_has_effect(node) || (may_not_run && may_fail_or_hang(node))) {
            if (live->marks[i])
                store_what_is_sampled(placement, node);
            continue;
        }
        ebb_place place = place_of_known(node, source_size);
        placement->moves_work |= place == EBB_PLACE_OUTSIDE;
        for (uint32_t r = i; r < ebb_next_node(body, i); r++) {
            int64_t size = ebb_type_size(body->nodes[r].type);
            places[r] = place;
            source_sizes[r] = place == EBB_PLACE_BOTH && source_size < size ? source_size : size;
        }
    }
    return true;
}

void ebb_copy_placed(ebb_graph *outer, ebb_graph *inner, const ebb_placement *placement,
                     const ebb_val *known, ebb_val *values) {
    const ebb_flow *live = placement->live;
    const ebb_body *body = live->body;
    ebb_val *outside = EBB_NEW(inner, ebb_val, body->nnodes);
    if (!outside)
        return;
    for (uint32_t k = 0; k < body->ninputs; k++)
        outside[k] = known[k];
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        ebb_place place = placement->places[i];
        if (!live->marks[i])
            continue;
        if (place != EBB_PLACE_INSIDE && placement->moves_work)
            ebb_copy_node(outer, live, i, outside);
        if (place != EBB_PLACE_OUTSIDE)
            ebb_copy_node(inner, live, i, values);
        else
            for (uint32_t r = i; r < ebb_next_node(body, i); r++)
                values[r] = outside[r];
    }
}

ebb_closure *ebb_split(ebb_graph *g, const ebb_body *body, const ebb_val *inputs) {
    ebb_flow *live = ebb_flow_new(g, body);
    ebb_val *values = EBB_NEW(g, ebb_val, body->nnodes);
    ebb_val *outputs = EBB_NEW(g, ebb_val, body->noutputs);
    if (ebb_graph_failed(g))
        return NULL;
    for (uint32_t k = 0; k < body->noutputs; k++)
        live->marks[body->outputs[k]] = true;
    ebb_placement placement;
    if (!ebb_flow_backward(g, live, 0) || !ebb_place_nodes(g, live, inputs, false, &placement))
        return NULL;
    ebb_graph *h = ebb_nest(g);
    for (uint32_t k = 0; k < body->ninputs; k++)
        values[k] = ebb_is_none(inputs[k]) ? ebb_input(h, body->nodes[k].type) : inputs[k];
    ebb_copy_placed(g, h, &placement, inputs, values);
    for (uint32_t k = 0; k < body->noutputs; k++)
        outputs[k] = values[body->outputs[k]];
    return ebb_nest_close(h, outputs, body->noutputs);
}
