#include "transform/nan_checks.h"

#include <stdio.h>

#include "transform/engines.h"

enum { MESSAGE_BYTES = 512 };

static bool can_make_non_finite(const ebb_eqn *e) {
    switch (e->prim->op) {
    case EBB_OP_OTHER:
    case EBB_OP_CONVERT:
    case EBB_OP_BITCAST:
    case EBB_OP_SQRT:
    case EBB_OP_ADD:
    case EBB_OP_SUB:
    case EBB_OP_MUL:
    case EBB_OP_DIV:
    case EBB_OP_WEIGH:
    case EBB_OP_MATMUL: return true;
    case EBB_OP_UPDATE:
    case EBB_OP_SCATTER:
    case EBB_OP_REDUCE: return e->params[0] == EBB_COMBINE_ADD || e->params[0] == EBB_COMBINE_MUL;
    default: return ebb_op_is_math(e->prim->op);
    }
}

/* Where any float among `values` is sought: element by element, or else anywhere. */
static ebb_val find(ebb_graph *g, unsigned sought, const ebb_val *values, size_t count,
                    bool by_element) {
    ebb_val found = EBB_NONE;
    for (size_t k = 0; k < count; k++) {
        if (!ebb_is_inexact(ebb_dtype_of(g, values[k])))
            continue;
        ebb_val here = ebb_isnan(g, values[k]);
        if (sought & EBB_CHECK_INFS) {
            ebb_val passed = sought & EBB_CHECK_NANS ? ebb_bool(g, false) : here;
            here = ebb_not(g, ebb_or(g, passed, ebb_isfinite(g, values[k])));
        }
        if (!by_element)
            here = ebb_any(g, here);
        found = ebb_is_none(found) ? here : ebb_or(g, found, here);
    }
    return found;
}

static void describe(const ebb_node *node, const char *made, char message[MESSAGE_BYTES]) {
    const char *name = node->prim->name;
    char text[MESSAGE_BYTES / 2];
    if (node->site)
        snprintf(text, sizeof text, "%s made %s at %s:%d", name, made, node->site->file,
                 node->site->line);
    else
        snprintf(text, sizeof text, "%s made %s", name, made);
    for (const char *c = text; *c; c++) {
        if (*c == '{')
            *message++ = '{';
        *message++ = *c;
    }
    *message = '\0';
}

static void check_results(ebb_graph *g, unsigned kind, const ebb_node *node, const ebb_eqn *e,
                          const ebb_val *out) {
    bool by_element = ebb_op_is_elementwise(e->prim->op);
    ebb_val made = find(g, kind, out, e->nout, by_element);
    if (ebb_is_none(made))
        return;
    ebb_val given = find(g, kind, e->in, e->nin, by_element);
    if (!ebb_is_none(given))
        made = ebb_and(g, made, ebb_not(g, given));
    char message[MESSAGE_BYTES];
    describe(node, kind == EBB_CHECK_NANS ? "a NaN" : "an infinity", message);
    ebb_check(g, ebb_any(g, made), EBB_ERR_NAN, message, NULL, 0);
}

static void copy_with_checks(ebb_graph *g, const ebb_body *body, unsigned sought,
                             const ebb_val *inputs, ebb_val *outputs);

static void check_bodies(ebb_graph *g, const ebb_eqn *e, unsigned sought, ebb_val *out) {
    ebb_frame frame = ebb_frame_like(g, e);
    const ebb_val *operands = e->in + ebb_layout_of(e).first_operand;
    for (size_t b = 0; b < e->nbodies; b++) {
        const ebb_body *body = e->bodies[b];
        ebb_graph *h = ebb_frame_begin(&frame);
        ebb_val *inputs = EBB_NEW(h, ebb_val, body->ninputs);
        if (inputs) {
            for (uint32_t k = 0; k < body->ninputs; k++)
                inputs[k] = ebb_frame_enter(&frame, e, k, *operands++);
            copy_with_checks(h, body, sought, inputs, out);
            for (size_t k = 0; k < e->nout; k++)
                ebb_frame_leave(&frame, e, k, out[k]);
        }
        ebb_frame_end(&frame);
    }
    const ebb_val *results = ebb_frame_emit(&frame);
    for (size_t k = 0; results && k < e->nout; k++)
        out[k] = results[k];
}

static void copy_with_checks(ebb_graph *g, const ebb_body *body, unsigned sought,
                             const ebb_val *inputs, ebb_val *outputs) {
    ebb_val *values = EBB_NEW(g, ebb_val, body->nnodes);
    if (ebb_poison_if_failed(g, outputs, body->noutputs))
        return;
    for (uint32_t k = 0; k < body->ninputs; k++)
        values[k] = inputs[k];
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        ebb_val *out = values + ebb_first_result(body, i);
        ebb_eqn e;
        if (!ebb_node_equation(g, body, i, values, &e))
            break;
        if (ebb_is_control(e.prim)) {
            check_bodies(g, &e, sought, out);
            continue;
        }
        ebb_emit(g, &e, out);
        for (unsigned kind = EBB_CHECK_NANS; kind <= EBB_CHECK_INFS; kind *= 2)
            if (sought & kind && can_make_non_finite(&e))
                check_results(g, kind, &body->nodes[i], &e, out);
    }
    for (uint32_t k = 0; k < body->noutputs; k++)
        outputs[k] = ebb_with_weakness(g, values[body->outputs[k]], ebb_body_output_type(body, k));
    ebb_poison_if_failed(g, outputs, body->noutputs);
}

void ebb_inline_checking_floats(ebb_graph *g, const ebb_body *body, unsigned sought,
                                const ebb_val *inputs, ebb_val *outputs) {
    if (body->has_effects) {
        copy_with_checks(g, body, sought, inputs, outputs);
        return;
    }
    ebb_inline(g, body, inputs, outputs);
    ebb_val found = find(g, sought, outputs, body->noutputs, false);
    ebb_val *unused = EBB_NEW(g, ebb_val, body->noutputs);
    if (!unused || ebb_is_none(found))
        return;
    ebb_closure *branches[2] = {ebb_nest_close(ebb_nest(g), NULL, 0)};
    ebb_graph *again = ebb_nest(g);
    copy_with_checks(again, body, sought, inputs, unused);
    branches[1] = ebb_nest_close(again, NULL, 0);
    ebb_switch(g, found, branches, 2, NULL, unused);
}
