/* Batching. Straight-line code uses the rules of its primitives. Loops go into a map, together with
 * the small operations around them, so that each member runs to completion by itself. Loops
 * that hold calls with rules of their own, or products with a shared matrix, are the exception: see
 * lockstep.h. */
#include <string.h>

#include "transform/engines.h"
#include "transform/lockstep.h"

enum {
    MAX_NODES_TO_SELECT = 64,
    /* So many members gain from reading a matrix this large together. */
    FEWEST_SHARING_MEMBERS = 4,
    LEAST_SHARED_ELEMENTS = 1024
};

typedef struct {
    ebb_graph *g;
    const ebb_body *body;
    const ebb_flow *flow; /* Marks what is batched. */
    int64_t size;
    bool runs_singly; /* Large operations are then better off in the map too, but for products. */
    ebb_val *values;
    uint32_t *last_use; /* The number of nodes, for outputs. */
    ebb_val *rows;      /* One member's values, inside the map being built. */

    /* A loop's copy in the map may round differently, and so stop elsewhere. Members must then go
     * on from their own twins of its unbatched results, such as its count. */
    bool *is_twin;
} batcher;

static const ebb_val *batch_nodes(ebb_graph *g, const ebb_flow *flow, const ebb_val *inputs,
                                  int64_t size);

static bool is_batched(const batcher *b, uint32_t index) {
    return b->flow->marks[index];
}

/* Whether running every branch and selecting costs little and cannot be noticed. */
static bool can_select(const ebb_node *node) {
    size_t nnodes = 0;
    for (uint32_t k = 0; k < node->nbodies; k++) {
        const ebb_body *branch = node->bodies[k];
        nnodes += branch->nnodes - branch->ninputs;
        if (branch->has_effects || branch->depth > 1 || nnodes > MAX_NODES_TO_SELECT)
            return false;
        for (uint32_t i = 0; i < branch->nnodes; i++) {
            ebb_opcode op = branch->nodes[i].prim->op;
            if (op == EBB_OP_OTHER || op == EBB_OP_MATMUL ||
                branch->nodes[i].type.dtype == EBB_STACK)
                return false;
        }
    }
    return true;
}

/* Whether the node is a scan whose members all multiply by one large matrix. Step by step together,
 * their products are one product of matrices. */
static bool shares_matrix(const batcher *b, uint32_t index) {
    const ebb_node *scan = &b->body->nodes[index];
    if (scan->prim->op != EBB_OP_SCAN || !is_batched(b, index) ||
        b->size < FEWEST_SHARING_MEMBERS || scan->bodies[0]->has_effects ||
        scan->bodies[0]->depth > 1)
        return false;
    const ebb_flow *flow = b->flow->inner[index];
    bool shares = false;
    for (const ebb_node *node = flow->body->nodes; node < flow->body->nodes + flow->body->nnodes;
         node++) {
        if (node->type.dtype == EBB_STACK)
            return false;
        if (node->prim->op == EBB_OP_MATMUL && flow->marks[node->in[0]] != flow->marks[node->in[1]])
            shares |= ebb_type_size(flow->body->nodes[node->in[flow->marks[node->in[0]]]].type) >=
                      LEAST_SHARED_ELEMENTS;
    }
    return shares;
}

static bool needs_map(const batcher *b, uint32_t index) {
    const ebb_node *node = &b->body->nodes[index];
    ebb_opcode op = node->prim->op;
    if (op == EBB_OP_SWITCH)
        return is_batched(b, node->in[0]) && !can_select(node);
    if (shares_matrix(b, index))
        return false;
    bool holds_loops = node->prim == &ebb_prim_checkpoint && node->bodies[0]->depth > 1;
    return is_batched(b, index) && (ebb_is_loop(node->prim) || holds_loops || op >= EBB_OP_PUSH);
}

static bool is_large_and_batched(const batcher *b, uint32_t index) {
    return is_batched(b, index) && ebb_type_size(b->body->nodes[index].type) > EBB_SMALL_ELEMENTS;
}

/* Whether some loop's state is too large for lanes, so that members run one at a time anyway. */
static bool has_large_state(const batcher *b) {
    for (uint32_t i = b->body->ninputs; b->body->depth > 1 && i < b->body->nnodes; i++) {
        ebb_eqn form = ebb_node_form(&b->body->nodes[i]);
        for (size_t k = 0; k < ebb_layout_of(&form).ncarry; k++)
            if (is_large_and_batched(b, i + 1 + k))
                return true;
    }
    return false;
}

static bool suits_map(const batcher *b, uint32_t index) {
    const ebb_node *node = &b->body->nodes[index];
    if (!is_batched(b, index))
        return !ebb_node_has_effect(node); /* It would overtake the effects in the map. */
    if (shares_matrix(b, index))
        return false;
    if (b->runs_singly && node->prim->op != EBB_OP_MATMUL)
        return true;
    for (uint32_t k = 0; k < node->nin; k++)
        if (is_large_and_batched(b, node->in[k]))
            return false;
    for (uint32_t r = ebb_first_result(b->body, index); r < ebb_next_node(b->body, index); r++)
        if (is_large_and_batched(b, r))
            return false;
    return true;
}

/* The end of the run of nodes from `start` that may share a map. It goes on to the last use of any
 * stack that it makes, so that no member's stack outlives that member. */
static uint32_t end_of_run(const batcher *b, uint32_t start, uint32_t limit, bool *has_loop) {
    const ebb_body *body = b->body;
    uint32_t end = start, last_stack_use = 0;
    for (; end < limit; end = ebb_next_node(body, end)) {
        if (needs_map(b, end))
            *has_loop = true;
        else if (end > last_stack_use && !suits_map(b, end))
            break;
        for (uint32_t r = ebb_first_result(body, end); r < ebb_next_node(body, end); r++)
            if (is_batched(b, r) && body->nodes[r].type.dtype == EBB_STACK &&
                b->last_use[r] > last_stack_use)
                last_stack_use = b->last_use[r];
    }
    return end;
}

/* Emits, outside the map, the results of a control node that are the same for all members. */
static void emit_unbatched_results(const batcher *b, uint32_t index) {
    const ebb_node *node = &b->body->nodes[index];
    bool *used = EBB_NEW(b->g, bool, node->nresults), is_any_used = false;
    for (uint32_t k = 0; used && k < node->nresults; k++) {
        used[k] = !is_batched(b, index + 1 + k) && b->last_use[index + 1 + k] > 0;
        is_any_used |= used[k];
    }
    ebb_eqn e;
    ebb_flow *inner = NULL;
    if (is_any_used && ebb_node_equation(b->g, b->body, index, b->values, &e) &&
        ebb_flow_needs(b->g, &e, used, true, &inner))
        ebb_emit_pruned(b->g, &e, used, inner, b->values + index + 1);
}

static void emit_in_map(batcher *b, uint32_t start, uint32_t end) {
    const ebb_body *body = b->body;
    if (!b->rows) {
        b->rows = EBB_NEW(b->g, ebb_val, body->nnodes);
        b->is_twin = EBB_NEW(b->g, bool, body->nnodes);
    }
    bool *is_twin = b->is_twin;
    if (!b->rows || !is_twin)
        return;
    for (uint32_t i = start; i < end; i++)
        for (uint32_t k = 0; k < body->nodes[i].nin; k++)
            b->rows[body->nodes[i].in[k]] = EBB_NONE;
    ebb_frame map = ebb_frame_map(b->g, b->size);
    ebb_graph *h = ebb_frame_begin(&map);
    for (uint32_t i = start; i < end && !ebb_graph_failed(h); i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        bool is_in_map = is_batched(b, i);
        for (uint32_t k = 0; k < node->nin; k++)
            is_in_map |= is_twin[node->in[k]] && !ebb_node_has_effect(node);
        if (!is_batched(b, i))
            ebb_inline_node(b->g, body, i, b->values);
        if (!is_in_map)
            continue;
        for (uint32_t k = 0; k < node->nin; k++) {
            uint32_t operand = node->in[k];
            if (!is_batched(b, operand) && !is_twin[operand])
                b->rows[operand] = ebb_frame_share(&map, b->values[operand]);
            else if (ebb_is_none(b->rows[operand]))
                b->rows[operand] = ebb_frame_row(&map, b->values[operand]);
        }
        ebb_inline_node(h, body, i, b->rows);
        if (is_batched(b, i) && ebb_is_control(node->prim))
            emit_unbatched_results(b, i);
        for (uint32_t r = i; r < ebb_next_node(body, i); r++)
            is_twin[r] = !is_batched(b, r) && (!is_batched(b, i) || node->prim->op == EBB_OP_WHILE);
    }
    for (uint32_t i = start; i < end; i++)
        if (is_batched(b, i) && b->last_use[i] >= end)
            ebb_frame_yield(&map, b->rows[i]);
    memset(is_twin + start, 0, end - start);
    ebb_frame_end(&map);
    const ebb_val *result = ebb_frame_emit(&map);
    for (uint32_t i = start; result && i < end; i++)
        if (is_batched(b, i) && b->last_use[i] >= end)
            b->values[i] = *result++;
}

/* Output k of a nested body, given an axis if it must be batched but is not. */
static ebb_val output_of(ebb_graph *g, const ebb_flow *flow, const ebb_val *values, size_t k,
                         bool batched, int64_t size) {
    uint32_t output = flow->body->outputs[k];
    return batched && !flow->marks[output] ? ebb_repeat_rows(g, values[output], size)
                                           : values[output];
}

/* A checkpoint, or a switch on which all members agree, is batched from within. */
static void batch_bodies(const batcher *b, uint32_t index, const ebb_eqn *e, ebb_val *out) {
    ebb_frame frame = ebb_frame_like(b->g, e);
    const ebb_val *operands = e->in + ebb_layout_of(e).first_operand;
    for (size_t j = 0; j < e->nbodies; j++) {
        const ebb_flow *flow = &b->flow->inner[index][j];
        ebb_graph *h = ebb_frame_begin(&frame);
        const ebb_val *values = batch_nodes(h, flow, operands, b->size);
        for (size_t k = 0; values && k < e->nout; k++)
            ebb_frame_yield(&frame,
                            output_of(h, flow, values, k, is_batched(b, index + 1 + k), b->size));
        ebb_frame_end(&frame);
        operands += flow->body->ninputs;
    }
    const ebb_val *results = ebb_frame_emit(&frame);
    for (size_t k = 0; results && k < e->nout; k++)
        out[k] = results[k];
}

static void select_among_branches(const batcher *b, uint32_t index, const ebb_eqn *e,
                                  ebb_val *out) {
    ebb_graph *g = b->g;
    const ebb_val *operands = e->in + 1;
    for (size_t j = 0; j < e->nbodies; j++) {
        const ebb_flow *flow = &b->flow->inner[index][j];
        const ebb_val *values = batch_nodes(g, flow, operands, b->size);
        ebb_val is_reached = ebb_dtype_of(g, e->in[0]) == EBB_BOOL && j == 1
                                 ? e->in[0]
                                 : ebb_ge(g, e->in[0], ebb_int(g, (int64_t)j));
        for (size_t k = 0; values && k < e->nout; k++) {
            ebb_val result = output_of(g, flow, values, k, true, b->size);
            out[k] = j == 0 ? result : ebb_where_members(g, is_reached, result, out[k]);
        }
        operands += flow->body->ninputs;
    }
}

static void batch_scan(const batcher *b, uint32_t index, const ebb_eqn *e, ebb_val *out) {
    bool *batched = EBB_NEW(b->g, bool, e->nin + e->nout);
    if (!batched)
        return;
    for (size_t k = 0; k < e->nin; k++)
        batched[k] = is_batched(b, b->body->nodes[index].in[k]);
    ebb_batch_in_lockstep(b->g, e, batched, b->size, out, batched + e->nin);
    for (size_t k = 0; k < e->nout; k++)
        if (is_batched(b, index + 1 + k) && !batched[e->nin + k])
            out[k] = ebb_repeat_rows(b->g, out[k], b->size);
}

static void batch_node(batcher *b, uint32_t index) {
    const ebb_node *node = &b->body->nodes[index];
    ebb_val *out = b->values + ebb_first_result(b->body, index);
    ebb_eqn e;
    if (!ebb_node_equation(b->g, b->body, index, b->values, &e))
        return;
    if (!is_batched(b, index)) {
        ebb_emit(b->g, &e, out);
    } else if (e.prim->op == EBB_OP_SWITCH && is_batched(b, node->in[0])) {
        select_among_branches(b, index, &e, out);
    } else if (e.prim->op == EBB_OP_SCAN) {
        batch_scan(b, index, &e, out);
    } else if (ebb_is_control(e.prim)) {
        batch_bodies(b, index, &e, out);
    } else {
        bool few[4];
        bool *batched = e.nin <= 4 ? few : EBB_NEW(b->g, bool, e.nin);
        for (size_t k = 0; batched && k < e.nin; k++)
            batched[k] = is_batched(b, node->in[k]);
        if (batched && !(e.prim->batch && e.prim->batch(b->g, &e, batched, b->size, out)))
            emit_in_map(b, index, ebb_next_node(b->body, index));
    }
}

static void batch_range(batcher *b, uint32_t start, uint32_t limit) {
    for (uint32_t i = start; i < limit && !ebb_graph_failed(b->g);) {
        bool has_loop = false;
        uint32_t end = end_of_run(b, i, limit, &has_loop);
        if (has_loop) {
            emit_in_map(b, i, end);
            i = end;
            continue;
        }
        do {
            batch_node(b, i);
            i = ebb_next_node(b->body, i);
        } while (i < end && !ebb_graph_failed(b->g));
    }
}

static bool marks_its_own_results(const ebb_node *node) {
    return ebb_is_custom(node->prim) ||
           (ebb_is_control(node->prim) && ebb_node_has_own_rules(node));
}

static void batch_and_mark(const batcher *b, uint32_t index) {
    const ebb_node *node = &b->body->nodes[index];
    bool *batched = EBB_NEW(b->g, bool, node->nin), *marks = b->flow->marks + index;
    ebb_eqn e;
    if (!batched || !ebb_node_equation(b->g, b->body, index, b->values, &e))
        return;
    for (size_t k = 0; k < e.nin; k++)
        marks[0] |= batched[k] = is_batched(b, node->in[k]);
    ebb_val *out = b->values + index + 1;
    if (!marks[0])
        ebb_emit(b->g, &e, out);
    else if (ebb_is_custom(e.prim))
        ebb_batch_custom(b->g, &e, batched, b->size, out, marks + 1);
    else
        ebb_batch_in_lockstep(b->g, &e, batched, b->size, out, marks + 1);
}

/* The flow cannot see past a rule of the user's, so it is followed from one to the next. */
static void batch_between_rules(batcher *b) {
    const ebb_body *body = b->body;
    for (uint32_t i = body->ninputs; i < body->nnodes && !ebb_graph_failed(b->g);) {
        uint32_t end = i;
        while (end < body->nnodes && !marks_its_own_results(&body->nodes[end]))
            end = ebb_next_node(body, end);
        if (ebb_flow_through(b->g, b->flow, i, end, EBB_FLOW_VALUES))
            batch_range(b, i, end);
        if (end == body->nnodes)
            return;
        batch_and_mark(b, end);
        i = ebb_next_node(body, end);
    }
}

/* Returns the values of the body's nodes; NULL after an error. */
static const ebb_val *batch_nodes(ebb_graph *g, const ebb_flow *flow, const ebb_val *inputs,
                                  int64_t size) {
    const ebb_body *body = flow->body;
    batcher b = {.g = g,
                 .body = body,
                 .flow = flow,
                 .size = size,
                 .values = EBB_NEW(g, ebb_val, body->nnodes),
                 .last_use = EBB_NEW(g, uint32_t, body->nnodes)};
    if (ebb_graph_failed(g))
        return NULL;
    for (uint32_t k = 0; k < body->ninputs; k++)
        b.values[k] = inputs[k];
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i))
        for (uint32_t k = 0; k < body->nodes[i].nin; k++)
            b.last_use[body->nodes[i].in[k]] = i;
    for (uint32_t k = 0; k < body->noutputs; k++)
        b.last_use[body->outputs[k]] = body->nnodes;
    b.runs_singly = has_large_state(&b);
    if (body->has_own_rules)
        batch_between_rules(&b);
    else
        batch_range(&b, body->ninputs, body->nnodes);
    return ebb_graph_failed(g) ? NULL : b.values;
}

void ebb_batch_body(ebb_graph *g, const ebb_body *body, const ebb_val *inputs, const bool *batched,
                    int64_t size, ebb_val *outputs, bool *outputs_batched) {
    ebb_flow *flow = ebb_flow_new(g, body);
    for (uint32_t k = 0; flow && k < body->ninputs; k++)
        flow->marks[k] = batched[k];
    const ebb_val *values = NULL;
    if (flow && (body->has_own_rules || ebb_flow_forward(g, flow, EBB_FLOW_VALUES)))
        values = batch_nodes(g, flow, inputs, size);
    for (uint32_t k = 0; k < body->noutputs; k++) {
        if (outputs_batched)
            outputs_batched[k] = values && flow->marks[body->outputs[k]];
        if (values)
            outputs[k] = ebb_with_weakness(g, output_of(g, flow, values, k, !outputs_batched, size),
                                           ebb_body_output_type(body, k));
    }
    ebb_poison_if_failed(g, outputs, body->noutputs);
}
