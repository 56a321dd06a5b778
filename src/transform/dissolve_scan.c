/* Scans that are no recurrence at all. A carry that only remembers earlier rows is those rows
 * shifted, and one that is only added to is a sum, so the whole body can run on arrays. */
#include "transform/engines.h"
#include "transform/loops.h"

enum { MIN_LENGTH = 32, MAX_LENGTH = 1 << 16, MAX_CARRIES = 16, MAX_NODES = 400 };

/* A node's mask has a bit for each carry that it depends on, and this one for any row. */
static const uint32_t ROWS = 1U << MAX_CARRIES;

typedef struct {
    const ebb_body *body;
    ebb_layout layout;
    uint32_t *masks, *uses;
} analysis;

/* Whether all that changes from step to step is a scalar that the batch rules can handle. */
static bool follow_dependencies(const analysis *a) {
    const ebb_body *body = a->body;
    for (uint32_t i = 0; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        if (i < a->layout.ncarry + a->layout.nxs)
            a->masks[i] = i < a->layout.ncarry ? 1U << i : ROWS;
        for (uint32_t k = 0; k < node->nin; k++) {
            a->masks[i] |= a->masks[node->in[k]];
            a->uses[node->in[k]]++;
        }
        bool is_plain = node->prim->op >= EBB_OP_INPUT && node->prim->op <= EBB_OP_GATHER;
        if (!is_plain || node->type.dtype == EBB_STACK ||
            (a->masks[i] && ebb_type_size(node->type) != 1))
            return false;
    }
    for (uint32_t k = 0; k < body->noutputs; k++)
        a->uses[body->outputs[k]]++;
    return true;
}

/* A constant step is left out: a clock must tick exactly as it was written. */
static bool is_sum(const analysis *a, uint32_t carry) {
    uint32_t output = a->body->outputs[carry];
    const ebb_node *node = &a->body->nodes[output];
    if (a->uses[carry] != 1 || a->uses[output] != 1 || !ebb_is_float(node->type.dtype) ||
        a->masks[output] == 1U << carry)
        return false;
    if (node->prim->op == EBB_OP_SUB)
        return node->in[0] == carry;
    return node->prim->op == EBB_OP_ADD && (node->in[0] == carry || node->in[1] == carry);
}

/* The longest chain of carries that feed one another, sums aside; -1 if one feeds itself. */
static int count_delays(const analysis *a) {
    uint32_t waiting = 0;
    for (uint32_t k = 0; k < a->layout.ncarry; k++)
        waiting |= (uint32_t)!is_sum(a, k) << k;
    int rounds = 0;
    for (; waiting; rounds++) {
        uint32_t still_waiting = 0;
        for (uint32_t k = 0; k < a->layout.ncarry; k++)
            if (a->masks[a->body->outputs[k]] & waiting)
                still_waiting |= waiting & 1U << k;
        if (still_waiting == waiting)
            return -1;
        waiting = still_waiting;
    }
    return rounds;
}

/* What each step starts from, given what each ends with. */
static ebb_val delayed(ebb_graph *g, ebb_val first, ebb_val ends, int64_t length, bool reverse) {
    ebb_val parts[2];
    parts[reverse] = ebb_expand_dims(g, first, 0);
    parts[!reverse] = ebb_slice_axis(g, ends, 0, reverse, length - !reverse);
    return ebb_concatenate(g, parts, 2, 0);
}

bool ebb_dissolve_scan(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    const ebb_body *body = e->bodies[0];
    analysis a = {.body = body, .layout = ebb_layout_of(e)};
    int64_t length = a.layout.length;
    if (length < MIN_LENGTH || length > MAX_LENGTH || a.layout.ncarry > MAX_CARRIES ||
        body->nnodes > MAX_NODES)
        return false;
    a.masks = EBB_NEW(g, uint32_t, body->nnodes);
    a.uses = EBB_NEW(g, uint32_t, body->nnodes);
    ebb_val *inputs = EBB_NEW(g, ebb_val, e->nin);
    bool *batched = EBB_NEW(g, bool, e->nin);
    if (ebb_poison_if_failed(g, out, e->nout))
        return true;
    int delays = follow_dependencies(&a) ? count_delays(&a) : -1;
    if (delays < 0)
        return false;
    for (uint32_t k = 0; k < e->nin; k++) {
        batched[k] = k < a.layout.ncarry + a.layout.nxs;
        inputs[k] = e->in[k];
        if (k < a.layout.ncarry)
            inputs[k] = ebb_zeros(g, ebb_stacked_type(g, body->nodes[k].type, length));
    }
    /* Each round settles one more link of every chain. What used an unsettled one goes unused. */
    bool reverse = e->params[EBB_SCAN_REVERSE];
    for (int round = 0; round <= delays; round++) {
        ebb_batch_body(g, body, inputs, batched, length, out, NULL);
        for (uint32_t k = 0; round < delays && k < a.layout.ncarry; k++)
            if (!is_sum(&a, k))
                inputs[k] = delayed(g, e->in[k], out[k], length, reverse);
    }
    for (uint32_t k = 0; k < e->nout; k++) {
        if (k < a.layout.ncarry && is_sum(&a, k))
            out[k] = ebb_add(g, e->in[k], ebb_reduce(g, out[k], EBB_COMBINE_ADD, (int[]){0}, 1));
        else if (k < a.layout.ncarry)
            out[k] = ebb_at(g, out[k], reverse ? 0 : length - 1);
        out[k] = ebb_with_weakness(g, out[k], e->types[k]);
    }
    return true;
}
