/* Reverse mode of scans, maps, switches and checkpoints. Residuals leave the forward node as extra
 * results: stacked, if it is a loop. */
#include "transform/loops.h"
#include "transform/reverse.h"
#include "transform/stacks.h"

/* A map recomputes early, since its rows then stay in the cache. A switch pays for the residuals of
 * the branches that it does not take. */
enum { MAP_BUDGET_BYTES = 1 << 20, BRANCH_BUDGET_BYTES = 1 << 12 };

static size_t budget_for_each_pass(const ebb_eqn *e) {
    int64_t length = ebb_layout_of(e).length;
    if (!ebb_is_loop(e->prim))
        return BRANCH_BUDGET_BYTES;
    size_t total = e->prim->op == EBB_OP_MAP ? MAP_BUDGET_BYTES : EBB_DEFAULT_BUDGET_BYTES;
    return total / (size_t)(length > 0 ? length : 1);
}

static void yield_residuals(ebb_frame *frame, const ebb_step *steps, size_t nsteps, size_t taken,
                            const ebb_val *stored) {
    for (size_t b = 0; b < nsteps; b++)
        for (size_t k = 0; k < steps[b].nstored; k++)
            ebb_frame_yield(frame,
                            b == taken ? stored[k] : ebb_zeros(frame->g, steps[b].stored_types[k]));
}

/* Sets the known results, and returns the residuals of every body. NULL after an error. */
static const ebb_val *emit_forward(ebb_graph *g, const ebb_mixed *node, const ebb_step *steps) {
    const ebb_eqn *e = &node->e;
    ebb_layout layout = ebb_layout_of(e);
    size_t first_sum = e->nout - layout.nsums, nresiduals = 0;
    const ebb_val *operands = e->in + layout.first_operand;
    ebb_frame frame = ebb_frame_like(g, e);
    for (size_t b = 0; b < e->nbodies; b++) {
        const ebb_step *step = &steps[b];
        ebb_graph *h = ebb_frame_begin(&frame);
        ebb_val *inputs = EBB_NEW(h, ebb_val, step->source->ninputs);
        ebb_val *outputs = EBB_NEW(h, ebb_val, e->nout);
        ebb_val *stored = EBB_NEW(h, ebb_val, step->nstored);
        if (!ebb_graph_failed(g)) {
            for (uint32_t k = 0; k < step->source->ninputs; k++)
                if (!step->is_linear[k])
                    inputs[k] = ebb_frame_enter(&frame, e, k, operands[k]);
            ebb_step_forward(h, step, node, inputs, outputs, stored);
            for (size_t k = 0; k <= e->nout; k++) {
                if (k == first_sum)
                    yield_residuals(&frame, steps, e->nbodies, b, stored);
                if (k < e->nout && !node->result_is_linear[k])
                    ebb_frame_leave(&frame, e, k, outputs[k]);
            }
        }
        ebb_frame_end(&frame);
        operands += step->source->ninputs;
        nresiduals += step->nstored;
    }
    const ebb_val *result = ebb_frame_emit(&frame), *residuals = NULL;
    for (size_t k = 0; result && k <= e->nout; k++) {
        if (k == first_sum) {
            residuals = result;
            result += nresiduals;
        }
        if (k < e->nout && !node->result_is_linear[k])
            node->out[k] = *result++;
    }
    return residuals;
}

/* How a transposed loop returns the cotangent of an input, in the order of its results. */
typedef enum { AS_CARRY, AS_ROWS, AS_SUM } return_kind;

static return_kind kind_of_return(const ebb_eqn *e, size_t k) {
    ebb_layout layout = ebb_layout_of(e);
    if (k >= layout.ncarry && k < layout.ncarry + layout.nxs)
        return AS_ROWS;
    if (e->prim->op == EBB_OP_SCAN)
        return AS_CARRY;
    return e->in_types[k].dtype == EBB_STACK ? AS_ROWS : AS_SUM;
}

static void trace_backward_iteration(ebb_frame *frame, const ebb_mixed *node, const ebb_step *step,
                                     const ebb_val *residuals) {
    const ebb_eqn *e = &node->e;
    ebb_layout layout = ebb_layout_of(e);
    ebb_graph *h = frame->g;
    ebb_val *inputs = EBB_NEW(h, ebb_val, e->nin), *cin = EBB_NEW(h, ebb_val, e->nin);
    ebb_val *ct = EBB_NEW(h, ebb_val, e->nout), *stored = EBB_NEW(h, ebb_val, step->nstored);
    if (ebb_graph_failed(h))
        return;
    for (size_t k = 0; k < e->nin; k++) {
        if (!step->gives[k] || kind_of_return(e, k) != AS_CARRY)
            continue;
        ebb_val last = k < layout.ncarry ? node->ct[k] : EBB_NONE;
        ebb_val carry = ebb_frame_carry(frame, ebb_tan_or_zeros(node->back, last, e->in_types[k]));
        (k < layout.ncarry ? ct : cin)[k] = carry;
    }
    for (size_t k = layout.ncarry; k < e->nout; k++)
        if (step->takes[k])
            ct[k] = k < e->nout - layout.nsums ? ebb_frame_row(frame, node->ct[k]) : node->ct[k];
    for (size_t k = layout.ncarry; k < e->nin; k++)
        if (ebb_step_needs_input(step, k))
            inputs[k] = ebb_frame_enter(frame, e, k, e->in[k]);
    for (size_t k = 0; k < step->nstored; k++)
        stored[k] = ebb_frame_row(frame, residuals[k]);
    ebb_step_backward(h, step, inputs, stored, ct, cin);
    for (return_kind kind = AS_CARRY; kind <= AS_SUM; kind++)
        for (size_t k = 0; k < e->nin; k++)
            if (step->gives[k] && kind_of_return(e, k) == kind)
                (kind == AS_SUM ? ebb_frame_sum : ebb_frame_yield)(frame, cin[k]);
}

static void emit_backward_loop(const ebb_mixed *node, const ebb_step *step,
                               const ebb_val *residuals) {
    const ebb_eqn *e = &node->e;
    ebb_layout layout = ebb_layout_of(e);
    ebb_frame frame = ebb_frame_like(node->back, e);
    if (e->prim->op == EBB_OP_SCAN)
        frame.params[EBB_SCAN_REVERSE] = !e->params[EBB_SCAN_REVERSE];
    ebb_frame_begin(&frame);
    trace_backward_iteration(&frame, node, step, residuals);
    ebb_frame_end(&frame);
    const ebb_val *result = ebb_frame_emit(&frame);
    for (return_kind kind = AS_CARRY; result && kind <= AS_SUM; kind++) {
        for (size_t k = 0; k < e->nin; k++) {
            if (!step->gives[k] || kind_of_return(e, k) != kind)
                continue;
            bool is_shared_stack = kind == AS_ROWS && k >= layout.ncarry + layout.nxs;
            node->cin[k] = is_shared_stack ? ebb_sum_stacks(node->back, *result) : *result;
            result++;
        }
    }
}

/* Branches that share an operand share a result for its cotangent: that of its first use. */
static size_t *first_uses(ebb_graph *g, const ebb_mixed *node, const ebb_step *steps, bool *gives) {
    const ebb_eqn *e = &node->e;
    size_t *first = EBB_NEW(g, size_t, e->nin);
    if (!first)
        return NULL;
    size_t operand = ebb_layout_of(e).first_operand, ndistinct = 0;
    size_t *distinct = EBB_NEW(g, size_t, e->nin);
    for (size_t b = 0; distinct && b < e->nbodies; b++) {
        size_t nearlier = ndistinct;
        for (uint32_t k = 0; k < steps[b].source->ninputs; k++, operand++) {
            if (!steps[b].gives[k])
                continue;
            size_t j = 0;
            while (j < nearlier && node->operand_nodes[distinct[j]] != node->operand_nodes[operand])
                j++;
            first[operand] = j < nearlier ? distinct[j] : (distinct[ndistinct++] = operand);
            gives[first[operand]] = true;
        }
    }
    return distinct ? first : NULL;
}

static void emit_backward_branches(const ebb_mixed *node, const ebb_step *steps,
                                   const ebb_val *residuals) {
    const ebb_eqn *e = &node->e;
    bool *gives = EBB_NEW(node->back, bool, e->nin);
    const size_t *first = gives ? first_uses(node->back, node, steps, gives) : NULL;
    if (!first)
        return;
    ebb_frame frame = ebb_frame_like(node->back, e);
    if (e->prim == &ebb_prim_checkpoint)
        frame.nparams = 1; /* The barrier: see checkpoint.c. */
    size_t offset = ebb_layout_of(e).first_operand;
    for (size_t b = 0; b < e->nbodies; b++) {
        const ebb_step *step = &steps[b];
        ebb_graph *h = ebb_frame_begin(&frame);
        ebb_val *cin = EBB_NEW(h, ebb_val, step->source->ninputs);
        ebb_val *totals = EBB_NEW(h, ebb_val, e->nin);
        if (!ebb_graph_failed(h)) {
            ebb_step_backward(h, step, e->in + offset, residuals, node->ct, cin);
            for (uint32_t k = 0; k < step->source->ninputs; k++)
                if (step->gives[k])
                    totals[first[offset + k]] = ebb_tan_add(h, totals[first[offset + k]], cin[k]);
            for (size_t k = 0; k < e->nin; k++)
                if (gives[k])
                    ebb_frame_yield(&frame, ebb_tan_or_zeros(h, totals[k], e->in_types[k]));
        }
        ebb_frame_end(&frame);
        offset += step->source->ninputs;
        residuals += step->nstored;
    }
    const ebb_val *result = ebb_frame_emit(&frame);
    for (size_t k = 0; result && k < e->nin; k++)
        if (gives[k])
            node->cin[k] = *result++;
}

void ebb_reverse_control(ebb_graph *g, const ebb_mixed *node) {
    const ebb_eqn *e = &node->e;
    ebb_step *steps = EBB_NEW(g, ebb_step, e->nbodies);
    if (!steps)
        return;
    for (size_t b = 0; b < e->nbodies; b++)
        if (!ebb_step_plan(g, node, b, budget_for_each_pass(e), &steps[b]))
            return;
    const ebb_val *residuals = emit_forward(g, node, steps);
    if (!residuals)
        return;
    if (ebb_is_loop(e->prim))
        emit_backward_loop(node, steps, residuals);
    else
        emit_backward_branches(node, steps, residuals);
}
