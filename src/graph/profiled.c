#include "graph/profiled.h"

enum { MAX_INPUTS = 32 };

/* Such nodes only bring an operation's operands into shape. */
static bool is_incidental(const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    return op == EBB_OP_INPUT || op == EBB_OP_RESULT || op == EBB_OP_LITERAL ||
           op == EBB_OP_BROADCAST || op == EBB_OP_CONVERT || op == EBB_OP_RESHAPE;
}

const ebb_prim *ebb_sole_operation(const ebb_body *body) {
    const ebb_node *main = NULL;
    for (uint32_t i = 0; i < body->nnodes; i++) {
        if (is_incidental(&body->nodes[i]))
            continue;
        if (main)
            return NULL;
        main = &body->nodes[i];
    }
    if (!main && body->noutputs == 1)
        main = &body->nodes[body->outputs[0]];
    return main ? main->prim : NULL;
}

static const char *name_of(const ebb_body *body) {
    const ebb_prim *prim = ebb_sole_operation(body);
    /* A kernel has a row of its own, and should not be counted twice under one name. */
    return prim && !prim->run ? prim->name : "program";
}

void ebb_span_end_body(ebb_span *span, const char *name, const ebb_body *body) {
    ebb_type inputs[MAX_INPUTS];
    size_t count = body->ninputs < MAX_INPUTS ? body->ninputs : MAX_INPUTS;
    for (size_t i = 0; i < count; i++)
        inputs[i] = body->nodes[i].type;
    ebb_span_end(span, &(ebb_span_label){name ? name : name_of(body), inputs, .ninputs = count});
}

void ebb_profile_stored_node(const ebb_body *body, uint32_t index, size_t bytes) {
    const ebb_node *node = &body->nodes[index];
    ebb_type inputs[MAX_INPUTS];
    size_t count = node->nin < MAX_INPUTS ? node->nin : MAX_INPUTS;
    for (size_t i = 0; i < count; i++)
        inputs[i] = body->nodes[node->in[i]].type;
    ebb_span_label label = {node->prim->name, inputs, count, node->site ? node->site->file : NULL,
                            node->site ? node->site->line : 0};
    ebb_profile_stored(body->ctx, &label, bytes);
}
