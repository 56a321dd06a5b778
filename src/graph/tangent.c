/* Sums and products of tangents, where "no value" is zero. */
#include <math.h>

#include "graph/elementwise.h"

/* Longer chains stay as they are, which keeps a run of sums linear. */
enum { LONGEST_MOVED_CHAIN = 32 };

static bool is_zero(ebb_graph *g, ebb_val x) {
    double value = 1;
    return ebb_uniform_value(g, x, &value) && value == 0;
}

static bool adds_into_places(const ebb_node *node) {
    return (node->prim == &ebb_prim_update || node->prim == &ebb_prim_scatter) &&
           node->params[0] == EBB_COMBINE_ADD;
}

static ebb_val add_into(ebb_graph *g, ebb_val base, ebb_val addition) {
    ebb_origin origin = ebb_origin_of(g, addition);
    ebb_node node = *origin.node;
    ebb_val in[2 + EBB_MAX_RANK] = {base};
    for (uint32_t i = 1; i < node.nin; i++)
        in[i] = ebb_origin_operand(origin, i);
    node.type.weak = node.type.weak && ebb_type_of(g, base).weak;
    return ebb_emit_one(g, node.prim, node.type, in, node.nin, node.params, node.nparams);
}

/* If `sparse` only adds a few parts into zeros, the same parts added into `base`, which then costs
 * their size and not the array's. Otherwise no value. */
static ebb_val add_sparse(ebb_graph *g, ebb_val base, ebb_val sparse) {
    ebb_val chain[LONGEST_MOVED_CHAIN];
    int length = 0;
    while (length < LONGEST_MOVED_CHAIN && adds_into_places(ebb_origin_of(g, sparse).node)) {
        chain[length++] = sparse;
        sparse = ebb_operand(g, sparse, 0);
    }
    if (!is_zero(g, sparse))
        return EBB_NONE;
    while (length--)
        base = add_into(g, base, chain[length]);
    return base;
}

ebb_val ebb_tan_add(ebb_graph *g, ebb_val a, ebb_val b) {
    if (ebb_is_none(a) || ebb_is_none(b))
        return ebb_is_none(a) ? b : a;
    ebb_type type = ebb_type_of(g, a);
    if (type.dtype == EBB_STACK)
        return ebb_stack_add(g, a, b);
    ebb_val sum = EBB_NONE;
    if (ebb_op_is_elementwise(ebb_origin_of(g, a).node->prim->op) &&
        ebb_op_is_elementwise(ebb_origin_of(g, b).node->prim->op))
        return ebb_add(g, a, b);
    if (ebb_same_type(type, ebb_type_of(g, b)) && ebb_is_none(sum = add_sparse(g, a, b)))
        sum = add_sparse(g, b, a);
    return ebb_is_none(sum) ? ebb_add(g, a, b) : sum;
}

ebb_val ebb_tan_neg(ebb_graph *g, ebb_val tangent) {
    return ebb_is_none(tangent) ? EBB_NONE : ebb_neg(g, tangent);
}

static bool is_moderate_constant(ebb_graph *g, ebb_val x, double *c) {
    return ebb_uniform_value(g, x, c) && fabs(*c) > 0x1p-30 && fabs(*c) < 0x1p30;
}

ebb_val ebb_regrouped_product(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val pair[] = {x, y};
    for (int i = 0; i < 2; i++) {
        double outer = 0, inner = 0;
        ebb_origin other = ebb_origin_of(g, pair[1 - i]);
        if (other.node->prim->op != EBB_OP_MUL || !is_moderate_constant(g, pair[i], &outer) ||
            !ebb_same_type(ebb_type_of(g, x), ebb_type_of(g, y)))
            continue;
        for (int k = 0; k < 2; k++)
            if (is_moderate_constant(g, ebb_origin_operand(other, k), &inner))
                return ebb_scale(g, ebb_origin_operand(other, 1 - k), inner * outer);
    }
    return ebb_mul(g, x, y);
}

ebb_val ebb_tan_mul(ebb_graph *g, ebb_val tangent, ebb_val factor) {
    if (ebb_is_none(tangent))
        return EBB_NONE;
    ebb_val product = ebb_regrouped_product(g, tangent, factor);
    return is_zero(g, tangent) ? ebb_zeros(g, ebb_type_of(g, product)) : product;
}

ebb_val ebb_tan_where(ebb_graph *g, ebb_val condition, ebb_val tangent) {
    if (ebb_is_none(tangent))
        return EBB_NONE;
    return ebb_where(g, condition, tangent, ebb_number_like(g, tangent, 0));
}

ebb_val ebb_tan_or_zeros(ebb_graph *g, ebb_val tangent, ebb_type type) {
    return ebb_is_none(tangent) ? ebb_zeros(g, type) : tangent;
}
