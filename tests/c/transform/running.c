#include "transform/running.h"

enum { MAX_OUTPUTS = 8 };

ebb_graph *open_scalar_graph(ebb_context *ctx, ebb_val *x) {
    ebb_graph *g = NULL;
    if (ebb_graph_open(ctx, "test", &g) == EBB_OK)
        *x = ebb_input(g, ebb_scalar_type(EBB_F64));
    return g;
}

ebb_status run_at(ebb_graph *g, double x, const ebb_val *outputs, size_t count, double *got) {
    ebb_context *ctx = ebb_graph_context(g);
    ebb_closure *f = NULL;
    ebb_array *arg = NULL, *results[MAX_OUTPUTS] = {0};
    ebb_status status = ebb_graph_close(g, outputs, count, &f);
    if (!status)
        status = ebb_array_new(ctx, ebb_scalar_type(EBB_F64), &x, &arg);
    if (!status)
        status = ebb_run(f, NULL, &arg, results);
    for (size_t i = 0; !status && i < count; i++) {
        got[i] = 0;
        for (int64_t k = 0; k < ebb_type_size(ebb_array_type(results[i])); k++)
            got[i] += element(results[i], k);
        ebb_array_release(results[i]);
    }
    ebb_array_release(arg);
    ebb_closure_release(f);
    return status;
}

ebb_closure *trace_scalar(ebb_graph *g, scalar_function *f) {
    ebb_graph *h = ebb_nest(g);
    ebb_val y = f(h, ebb_input(h, ebb_scalar_type(EBB_F64)));
    return ebb_nest_close(h, &y, 1);
}

ebb_val slope_of(ebb_graph *g, scalar_function *f, ebb_val x) {
    ebb_val value, slope = x;
    ebb_value_and_grad(g, trace_scalar(g, f), &x, NULL, &value, &slope);
    return slope;
}

size_t count_nodes(const ebb_body *body, ebb_opcode op, bool deep) {
    size_t count = 0;
    for (uint32_t i = 0; i < body->nnodes; i++) {
        count += body->nodes[i].prim->op == op;
        for (uint32_t b = 0; deep && b < body->nodes[i].nbodies; b++)
            count += count_nodes(body->nodes[i].bodies[b], op, true);
    }
    return count;
}
