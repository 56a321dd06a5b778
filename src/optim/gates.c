/* A gate is a call whose first result says whether tangents may enter. */
#include "optim/state_arrays.h"
#include "transform/observe.h"

static void emit_gate(ebb_graph *g, ebb_body *body, const ebb_val *operands, ebb_val *results);

/* Tangents that are only looked at need no gate, and so share one pass with the values. */
static void observe(ebb_graph *g, const ebb_body *body, const ebb_val *args,
                    const ebb_val *tangents, ebb_val *results, ebb_val *result_tangents) {
    size_t nout = body->noutputs, count = nout;
    ebb_val *both = EBB_NEW(g, ebb_val, 2 * nout);
    if (!both)
        return;
    ebb_graph *in = ebb_nest(g);
    ebb_jvp_body(in, body, args, tangents, both, result_tangents);
    bool is_last = !ebb_derivatives_to_come(g);
    for (size_t i = 0; i < nout; i++)
        if (!ebb_is_none(result_tangents[i]))
            both[count++] =
                is_last ? ebb_stop_gradient(in, result_tangents[i]) : result_tangents[i];
    ebb_close_gated(g, in, both, count, both);
    ebb_copy_values(results, both, nout);
    for (size_t i = 0, next = nout; i < nout; i++)
        if (!ebb_is_none(result_tangents[i]))
            result_tangents[i] = both[next++];
}

static void differentiate(ebb_graph *g, const ebb_val *args, const ebb_val *tangents,
                          ebb_val *results, ebb_val *result_tangents, void *payload) {
    ebb_body *body = payload;
    if (ebb_is_observing(g)) {
        observe(g, body, args, tangents, results, result_tangents);
        return;
    }
    ebb_val *admitted = EBB_NEW(g, ebb_val, (size_t)body->ninputs + body->noutputs);
    emit_gate(g, body, args, results);
    if (!admitted)
        return;
    for (size_t i = 0; i < body->ninputs; i++)
        if (!ebb_is_none(tangents[i]))
            admitted[i] =
                ebb_where(g, results[0], tangents[i], ebb_zeros(g, ebb_type_of(g, tangents[i])));
    ebb_jvp_where_needed(g, body, args, admitted, admitted + body->ninputs, result_tangents);
}

static void release(void *body) {
    ebb_body_release(body);
}

static void emit_gate(ebb_graph *g, ebb_body *body, const ebb_val *operands, ebb_val *results) {
    ebb_rules rules = {.jvp = differentiate,
                       .payload = ebb_body_retain(body),
                       .destroy = release,
                       .sees_zeros = true,
                       .moves_every_result = true,
                       .observes = true};
    ebb_call_with_rules(g, &(ebb_closure){.body = body}, operands, &rules, results);
}

void ebb_close_gated(ebb_graph *g, ebb_graph *inner, const ebb_val *values, size_t count,
                     ebb_val *results) {
    ebb_closure *f = ebb_nest_close(inner, values, count);
    ebb_val *operands = ebb_closure_operands(g, f, NULL);
    if (operands && f->body->has_effects) /* The rule repeats the body, and would repeat these. */
        ebb_inline(g, f->body, operands, results);
    else if (operands)
        emit_gate(g, f->body, operands, results);
}
