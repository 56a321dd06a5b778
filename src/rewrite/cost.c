#include "rewrite/cost.h"

#include <math.h>

#include "base/types.h"

int ebb_op_weight(ebb_opcode op) {
    if (ebb_op_is_math(op))
        return 30;
    if (op == EBB_OP_DIV || op == EBB_OP_REM || op == EBB_OP_SQRT || op == EBB_OP_GATHER)
        return 8;
    return ebb_op_is_elementwise(op) || op == EBB_OP_REDUCE;
}

static double operand_size(const ebb_body *body, const ebb_node *node, uint32_t index) {
    return (double)ebb_type_size(body->nodes[node->in[index]].type);
}

static void add_work(ebb_cost *cost, double size, double weight) {
    cost->work += size * weight;
    if (size >= WIDE_SIZE)
        cost->wide_work += size * weight;
    if (size > EBB_SMALL_SIZE)
        cost->array_work += size * weight;
}

static void add_bodies(ebb_cost *cost, const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    double trips = op == EBB_OP_WHILE ? GUESSED_TRIPS : 1;
    if (op == EBB_OP_SCAN || op == EBB_OP_MAP)
        trips = (double)node->params[op == EBB_OP_SCAN ? EBB_SCAN_LENGTH : EBB_MAP_LENGTH];
    if (op == EBB_OP_MAP && node->params[EBB_MAP_LENGTH] > cost->longest_map)
        cost->longest_map = node->params[EBB_MAP_LENGTH];
    cost->has_while |= op == EBB_OP_WHILE;
    for (uint32_t i = 0; i < node->nbodies; i++) {
        ebb_cost inner = ebb_body_cost(node->bodies[i]);
        cost->work += trips * (inner.work + 1);
        cost->wide_work += trips * inner.wide_work;
        cost->array_work += trips * inner.array_work;
        if (inner.longest_map > cost->longest_map)
            cost->longest_map = inner.longest_map;
        cost->has_while |= inner.has_while;
        cost->has_kernel |= inner.has_kernel;
        cost->has_callback |= inner.has_callback;
        cost->has_f64 |= inner.has_f64;
        cost->pushes |= inner.pushes;
    }
}

static void add_kernel(ebb_cost *cost, const ebb_body *body, const ebb_node *node) {
    cost->has_callback |= ebb_node_needs_payload(node);
    if (node->prim->guarded)
        return;
    cost->has_kernel = true;
    cost->has_callback |= node->prim->effect;
    for (uint32_t i = 0; i < node->nin; i++)
        add_work(cost, operand_size(body, node, i), KERNEL_WEIGHT);
}

ebb_cost ebb_body_cost(const ebb_body *body) {
    ebb_cost cost = {0};
    for (uint32_t i = body->ninputs; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        ebb_opcode op = node->prim->op;
        double size = (double)ebb_type_size(node->type);
        cost.has_f64 |= node->type.dtype == EBB_F64 && !node->prim->tuple;
        cost.pushes |= op == EBB_OP_PUSH || op == EBB_OP_STACK_ADD;
        if (node->nbodies) {
            add_bodies(&cost, node);
        } else if (op == EBB_OP_OTHER) {
            add_kernel(&cost, body, node);
        } else if (op == EBB_OP_MATMUL) {
            ebb_type left = body->nodes[node->in[0]].type;
            add_work(&cost, size, (double)left.shape[left.rank - 1]);
        } else if (op == EBB_OP_REDUCE) {
            add_work(&cost, operand_size(body, node, 0), 1);
        } else if (op == EBB_OP_UPDATE || op == EBB_OP_SCATTER) {
            double written = operand_size(body, node, 1);
            cost.work += written;
            cost.wide_work += written >= WIDE_SIZE ? written : 0;
        } else {
            add_work(&cost, size, ebb_op_weight(op));
        }
    }
    for (uint32_t i = 0; i < body->noutputs; i++) {
        const ebb_node *output = &body->nodes[body->outputs[i]];
        /* A carry that is passed on, or changed in place, is not copied. */
        ebb_opcode op = output->prim->op;
        if (op != EBB_OP_INPUT && op != EBB_OP_RESULT && op != EBB_OP_UPDATE)
            cost.work += (double)ebb_type_size(output->type);
    }
    return cost;
}
