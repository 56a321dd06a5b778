#include "transform/flow.h"

#include "transform/engines.h"
#include "transform/stacks.h"

static ebb_flow *new_flows(ebb_graph *g, ebb_body *const *bodies, size_t count) {
    ebb_flow *flows = EBB_NEW(g, ebb_flow, count);
    for (size_t b = 0; flows && b < count; b++) {
        flows[b].body = bodies[b];
        flows[b].marks = EBB_NEW(g, bool, bodies[b]->nnodes);
        if (bodies[b]->depth > 1)
            flows[b].inner = EBB_NEW(g, ebb_flow *, bodies[b]->nnodes);
    }
    return ebb_graph_failed(g) ? NULL : flows;
}

ebb_flow *ebb_flow_new(ebb_graph *g, const ebb_body *body) {
    ebb_body *bodies[] = {(ebb_body *)body};
    return new_flows(g, bodies, 1);
}

static bool forward_to_fixpoint(ebb_graph *g, const ebb_eqn *e, ebb_flow *flow,
                                ebb_flow_kind kind) {
    size_t ncarry = ebb_layout_of(e).ncarry;
    bool *marks = flow->marks;
    for (bool changed = true; changed;) {
        if (!ebb_flow_forward(g, flow, kind))
            return false;
        changed = false;
        for (size_t k = 0; k < ncarry; k++) {
            bool through_trip_count = e->prim->op == EBB_OP_WHILE && marks[0];
            changed |= ebb_add_mark(marks, k, marks[flow->body->outputs[k]] || through_trip_count);
        }
    }
    return true;
}

static bool forward_control(ebb_graph *g, ebb_flow *flow, uint32_t index, ebb_flow_kind kind) {
    const ebb_node *node = &flow->body->nodes[index];
    ebb_eqn e = ebb_node_form(node);
    ebb_layout layout = ebb_layout_of(&e);
    if (!flow->inner[index] && !(flow->inner[index] = new_flows(g, e.bodies, e.nbodies)))
        return false;
    bool through_index = layout.first_operand && flow->marks[node->in[0]];
    const uint32_t *operand = node->in + layout.first_operand;
    for (size_t b = 0; b < e.nbodies; b++) {
        ebb_flow *inner = &flow->inner[index][b];
        bool changed = false;
        for (uint32_t k = 0; k < inner->body->ninputs; k++)
            changed |= ebb_add_mark(inner->marks, k, flow->marks[*operand++]);
        if (changed && !forward_to_fixpoint(g, &e, inner, kind))
            return false;
        for (size_t k = 0; k < e.nout; k++) {
            size_t source = k < layout.ncarry ? k : inner->body->outputs[k];
            flow->marks[index + 1 + k] |= inner->marks[source] || through_index;
        }
    }
    return true;
}

static bool passes_tangents(const ebb_prim *prim) {
    return ebb_rules_of(prim)->jvp || ebb_is_custom(prim);
}

bool ebb_flow_forward(ebb_graph *g, ebb_flow *flow, ebb_flow_kind kind) {
    const ebb_body *body = flow->body;
    bool *marks = flow->marks;
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        if (marks[i] && !node->prim->tuple)
            continue;
        bool reached = false;
        for (uint32_t k = 0; k < node->nin; k++)
            reached |= marks[node->in[k]];
        if (!reached)
            continue;
        if (node->prim->tuple)
            marks[i] = true;
        if (ebb_is_control(node->prim)) {
            if (!forward_control(g, flow, i, kind))
                return false;
        } else if (kind == EBB_FLOW_VALUES || passes_tangents(node->prim)) {
            for (uint32_t r = ebb_first_result(body, i); r < ebb_next_node(body, i); r++)
                marks[r] = kind == EBB_FLOW_VALUES || ebb_has_tangent(body->nodes[r].type.dtype);
        }
    }
    return true;
}

bool ebb_flow_through(ebb_graph *g, const ebb_flow *flow, uint32_t start, uint32_t end,
                      ebb_flow_kind kind) {
    ebb_body part = {.nodes = flow->body->nodes, .ninputs = start, .nnodes = end};
    ebb_flow view = *flow;
    view.body = &part;
    return ebb_flow_forward(g, &view, kind);
}

bool ebb_flow_needs(ebb_graph *g, const ebb_eqn *e, const bool *used, bool mute, ebb_flow **inner) {
    bool is_first_visit = !*inner;
    if (is_first_visit && !(*inner = new_flows(g, e->bodies, e->nbodies)))
        return false;
    size_t ncarry = ebb_layout_of(e).ncarry;
    for (size_t b = 0; b < e->nbodies; b++) {
        ebb_flow *flow = &(*inner)[b];
        flow->mute_all = mute;
        bool changed = is_first_visit;
        if (e->prim->op == EBB_OP_WHILE)
            flow->marks[0] = true;
        for (size_t k = 0; k < e->nout; k++)
            changed |= ebb_add_mark(flow->marks, k < ncarry ? k : flow->body->outputs[k], used[k]);
        if (changed && !ebb_flow_backward(g, flow, ncarry))
            return false;
    }
    return true;
}

static bool is_muted(const ebb_flow *flow, uint32_t index) {
    return flow->mute_all || (flow->muted && flow->muted[index]);
}

/* Which results of a tuple it has to compute. NULL after an error. */
static const bool *results_to_compute(ebb_graph *g, const ebb_flow *flow, uint32_t index) {
    if (!flow->given)
        return flow->marks + index + 1;
    uint32_t count = flow->body->nodes[index].nresults;
    bool *used = EBB_NEW(g, bool, count);
    for (uint32_t k = 0; used && k < count; k++)
        used[k] = flow->marks[index + 1 + k] && !flow->given[index + 1 + k];
    return used;
}

static bool backward_control(ebb_graph *g, ebb_flow *flow, uint32_t index) {
    const ebb_node *node = &flow->body->nodes[index];
    ebb_eqn e = ebb_node_form(node);
    const bool *used = results_to_compute(g, flow, index);
    if (!used || !ebb_flow_needs(g, &e, used, is_muted(flow, index), &flow->inner[index]))
        return false;
    const uint32_t *operand = node->in;
    if (node->prim->op == EBB_OP_SWITCH)
        flow->marks[*operand++] = true;
    for (size_t b = 0; b < e.nbodies; b++)
        for (uint32_t k = 0; k < e.bodies[b]->ninputs; k++)
            flow->marks[*operand++] |= flow->inner[index][b].marks[k];
    return true;
}

static bool backward_once(ebb_graph *g, ebb_flow *flow) {
    const ebb_body *body = flow->body;
    bool *marks = flow->marks;
    for (uint32_t i = body->nnodes; i-- > body->ninputs;) {
        const ebb_node *node = &body->nodes[i];
        if (body->has_effects && !is_muted(flow, i) && ebb_node_has_effect(node))
            marks[i] = true;
        if (!marks[i] || (flow->given && flow->given[i]))
            continue;
        if (!ebb_is_control(node->prim)) {
            for (uint32_t k = 0; k < node->nin; k++)
                marks[node->in[k]] = true;
        } else if (!backward_control(g, flow, i)) {
            return false;
        }
    }
    return true;
}

bool ebb_flow_backward(ebb_graph *g, ebb_flow *flow, size_t ncarry) {
    for (bool is_first_pass = true;; is_first_pass = false) {
        bool changed = is_first_pass;
        for (size_t k = 0; k < ncarry; k++)
            changed |= ebb_add_mark(flow->marks, flow->body->outputs[k], flow->marks[k]);
        if (!changed)
            return true;
        if (!backward_once(g, flow))
            return false;
    }
}

void ebb_emit_pruned(ebb_graph *g, const ebb_eqn *e, const bool *used, const ebb_flow *inner,
                     ebb_val *out) {
    ebb_layout layout = ebb_layout_of(e);
    ebb_frame frame = ebb_frame_like(g, e);
    const ebb_val *operands = e->in + layout.first_operand;
    for (size_t b = 0; b < e->nbodies; b++) {
        const ebb_body *body = e->bodies[b];
        ebb_graph *h = ebb_frame_begin(&frame);
        ebb_val *values = EBB_NEW(h, ebb_val, body->nnodes);
        if (values) {
            for (uint32_t k = 0; k < body->ninputs; k++)
                if (inner[b].marks[k])
                    values[k] = ebb_frame_enter(&frame, e, k, operands[k]);
            ebb_copy_live(h, &inner[b], values);
            for (size_t k = 0; k < e->nout; k++)
                if (ebb_keeps_result(inner, layout.ncarry, used, k))
                    ebb_frame_leave(&frame, e, k, values[body->outputs[k]]);
        }
        ebb_frame_end(&frame);
        operands += body->ninputs;
    }
    const ebb_val *result = ebb_frame_emit(&frame);
    for (size_t k = 0; result && k < e->nout; k++) {
        if (used[k])
            out[k] = *result;
        result += ebb_keeps_result(inner, layout.ncarry, used, k);
    }
}

static bool is_needed_whole(const ebb_eqn *e, const bool *used, const ebb_flow *inner) {
    size_t ncarry = ebb_layout_of(e).ncarry;
    for (size_t k = 0; k < e->nout; k++)
        if (!ebb_keeps_result(inner, ncarry, used, k))
            return false;
    for (size_t k = 0; k < e->nin; k++)
        if (ebb_is_none(e->in[k]))
            return false;
    for (size_t b = 0; b < e->nbodies; b++)
        if (inner->mute_all && e->bodies[b]->has_effects)
            return false;
    return true;
}

void ebb_copy_node(ebb_graph *g, const ebb_flow *live, uint32_t index, ebb_val *values) {
    ebb_eqn_room room;
    ebb_eqn e;
    if (ebb_copy_unfolded(g, live->body, index, values) ||
        !ebb_node_equation_in(g, live->body, index, values, &room, &e))
        return;
    ebb_val *out = values + ebb_first_result(live->body, index);
    if (live->drops_barriers && e.prim == &ebb_prim_checkpoint)
        e.nparams = 0;
    if (ebb_is_control(e.prim)) {
        const bool *used = results_to_compute(g, live, index);
        if (!used)
            return;
        if (!is_needed_whole(&e, used, live->inner[index])) {
            ebb_emit_pruned(g, &e, used, live->inner[index], out);
            return;
        }
    }
    ebb_emit(g, &e, out);
}

void ebb_copy_live(ebb_graph *g, const ebb_flow *live, ebb_val *values) {
    const ebb_body *body = live->body;
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i))
        if (live->marks[i] && !(live->given && live->given[i]))
            ebb_copy_node(g, live, i, values);
}
