#include "rewrite/forms.h"

#include <math.h>
#include <string.h>

#include "base/types.h"
#include "graph/elementwise.h"
#include "rewrite/logarithms.h"
#include "rewrite/products.h"
#include "rewrite/thresholds.h"

static bool is_unusual_reduction(const int64_t *params, ebb_type operand, ebb_type result) {
    int64_t size = ebb_type_size(operand);
    return size == 0 || (operand.dtype == EBB_F32 && params[0] == EBB_COMBINE_ADD &&
                         size > LONGEST_F32_SUM * ebb_type_size(result));
}

static ebb_val rewrite_reduction(ebb_graph *g, const ebb_eqn *e) {
    ebb_type result = e->types[0];
    if (ebb_size(g, e->in[0]) == 0) {
        double extreme = result.dtype == EBB_BOOL ? 0 : -INFINITY;
        const double neutral[] = {
            [EBB_COMBINE_MUL] = 1, [EBB_COMBINE_MIN] = INFINITY, [EBB_COMBINE_MAX] = extreme};
        return ebb_full(g, result, neutral[e->params[0]]);
    }
    ebb_type wide = ebb_type_make(EBB_F64, result.rank, result.shape);
    ebb_val terms = ebb_convert(g, e->in[0], EBB_F64);
    ebb_val sum = ebb_emit_one(g, e->prim, wide, &terms, 1, e->params, e->nparams);
    return ebb_convert_like(g, sum, result);
}

/* The power, if it is a small constant halfway between whole numbers; or else 0. */
static double half_integer_power(const ebb_body *body, const ebb_node *node) {
    const ebb_node *power = ebb_body_literal(body, node->in[1]);
    double value = 0;
    if (power && ebb_is_float(power->type.dtype))
        memcpy(&value, power->params, sizeof value);
    return fabs(value) < LARGEST_ROOT_POWER && value - floor(value) == 0.5 ? value : 0;
}

/* Only now, as the derivative of this form would be NaN at 0. */
static ebb_val power_from_root(ebb_graph *g, ebb_val x, double power) {
    ebb_val result = ebb_pow(g, x, ebb_number_like(g, x, 0.5));
    if (fabs(power) > 1)
        result = ebb_mul(g, result, ebb_whole_power(g, ebb_abs(g, x), (int64_t)fabs(power)));
    return power < 0 ? ebb_div(g, ebb_number_like(g, x, 1), result) : result;
}

bool ebb_has_rewrite(const ebb_body *body, const ebb_node *node) {
    switch (node->prim->op) {
    case EBB_OP_REDUCE:
        return is_unusual_reduction(node->params, body->nodes[node->in[0]].type, node->type);
    case EBB_OP_LOG: return body->nodes[node->in[0]].prim->op == EBB_OP_EXP;
    case EBB_OP_POW: return half_integer_power(body, node) != 0;
    default: return node->prim->op == EBB_OP_MATMUL;
    }
}

bool ebb_rewrite_node(ebb_graph *g, const ebb_body *body, const ebb_node *node, const ebb_eqn *e,
                      ebb_val *out) {
    if (node->prim->op == EBB_OP_MATMUL)
        return ebb_rewrite_product(g, e, out);
    ebb_val result = node->prim->op == EBB_OP_REDUCE ? rewrite_reduction(g, e)
                     : node->prim->op == EBB_OP_LOG
                         ? ebb_short_log(g, e->in[0])
                         : power_from_root(g, e->in[0], half_integer_power(body, node));
    *out = ebb_convert_like(g, result, e->types[0]);
    return true;
}
