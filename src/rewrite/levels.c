#include "rewrite/levels.h"

#include <math.h>

#include "graph/literal.h"
#include "graph/prims.h"
#include "rewrite/cost.h"
#include "rewrite/producers.h"

/* Their number is a power of two, so that most data of one shape share a program. */
ebb_val ebb_count_levels(ebb_graph *g, ebb_val x) {
    ebb_val source = ebb_made_by(g, x, EBB_OP_CONVERT) ? ebb_operand(g, x, 0) : x;
    const ebb_array *array = ebb_constant_array(g, source);
    int64_t size = ebb_size(g, x), levels = FEWEST_LEVELS, most = size / COUNTS_FOR_EACH_LEVEL;
    if (!array || levels > most || !ebb_is_kind(ebb_array_type(array).dtype, EBB_REALS))
        return x;
    ebb_dtype dtype = ebb_array_type(array).dtype;
    for (int64_t i = 0; i < size; i++) {
        ebb_number number = ebb_number_load(dtype, ebb_array_data(array), i);
        double count = ebb_is_float(dtype) ? number.real : (double)number.integer;
        if (!(!signbit(count) && count < (double)most) || count != floor(count))
            return x;
        while ((double)levels <= count)
            levels *= 2;
    }
    return levels <= most ? ebb_iota(g, ebb_dtype_of(g, x), levels) : x;
}

/* A node that is an elementwise function of scalars and of one array of counts. */
typedef struct {
    ebb_val counts;    /* No value if it is not such a node. */
    ebb_val at_levels; /* Its value for each count; or the scalar that it repeats. */
    int weight;
} tabulated;

static tabulated tabulate(ebb_graph *g, const ebb_node *node, const tabulated *known) {
    tabulated t = {0}, none = {0};
    ebb_val in[MOST_OPERANDS];
    if (!ebb_has_trait(node->prim, EBB_ELEMENTWISE) || node->prim->tuple || node->payload ||
        node->nin > MOST_OPERANDS)
        return none;
    ebb_type type = node->type;
    int64_t levels = 0;
    for (uint32_t i = 0; i < node->nin; i++) {
        tabulated operand = known[node->in[i]];
        if (ebb_is_none(in[i] = operand.at_levels))
            return none;
        if (ebb_is_none(operand.counts))
            continue;
        if (levels && !ebb_same_val(t.counts, operand.counts))
            return none;
        t.counts = operand.counts;
        t.weight = operand.weight > t.weight ? operand.weight : t.weight;
        levels = ebb_size(g, in[i]);
    }
    if (!levels)
        return none;
    type.rank = 1;
    type.shape = &levels;
    for (uint32_t i = 0; i < node->nin; i++)
        in[i] = ebb_broadcast_to(g, in[i], 1, &levels);
    t.at_levels = ebb_emit_one(g, node->prim, type, in, node->nin, node->params, node->nparams);
    t.weight +=
        node->prim->op == EBB_OP_OTHER ? LEAST_TABULATED_WORK : ebb_op_weight(node->prim->op);
    return t;
}

void ebb_inline_by_levels(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                          ebb_val *outputs) {
    ebb_val *values = ebb_graph_alloc(g, body->nnodes, sizeof *values);
    tabulated *known = ebb_graph_alloc(g, body->nnodes, sizeof *known);
    for (uint32_t index = 0; index < body->nnodes && !ebb_graph_failed(g); index++) {
        const ebb_node *node = &body->nodes[index];
        ebb_eqn e;
        if (index < body->ninputs) {
            values[index] = inputs[index];
            ebb_val levels = ebb_count_levels(g, inputs[index]);
            if (!ebb_same_val(levels, inputs[index]))
                known[index] = (tabulated){inputs[index], levels, 0};
            continue;
        }
        if (node->prim->op == EBB_OP_RESULT || !ebb_node_equation(g, body, index, values, &e))
            continue;
        tabulated t = known[index] = tabulate(g, node, known);
        if (node->prim->op == EBB_OP_BROADCAST && node->nparams == 0)
            known[index].at_levels = e.in[0];
        if (t.weight < LEAST_TABULATED_WORK) {
            ebb_emit(g, &e, values + ebb_first_result(body, index));
            continue;
        }
        ebb_val places = ebb_convert(g, t.counts, EBB_I32);
        values[index] = ebb_gather(g, t.at_levels, &places, 1);
    }
    for (uint32_t i = 0; i < body->noutputs; i++)
        outputs[i] = ebb_graph_failed(g) ? ebb_poison() : values[body->outputs[i]];
}
