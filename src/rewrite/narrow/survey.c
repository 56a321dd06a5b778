/* Which arrays can be made in part, and which are needed whole. */
#include "rewrite/narrow.h"
#include "rewrite/narrow/narrowing.h"

static int64_t size_of(const ebb_node *node) {
    return node->prim->tuple ? 0 : ebb_type_size(node->type);
}

static bool is_view(ebb_opcode op) {
    return op == EBB_OP_IOTA || ebb_op_is_view(op);
}

bool ebb_shrinks_operand(const ebb_body *body, const ebb_node *node, uint32_t i) {
    ebb_opcode op = node->prim->op;
    bool reads_part = (op == EBB_OP_SLICE || op == EBB_OP_GATHER) && i == 0;
    return (reads_part || op == EBB_OP_REDUCE || op == EBB_OP_MATMUL) && size_of(node) &&
           size_of(node) <= size_of(&body->nodes[node->in[i]]) / LEAST_SHRINK;
}

bool ebb_shrinks_large_array(const ebb_body *body) {
    bool has_large = false;
    for (uint32_t index = body->ninputs; index < body->nnodes; index++) {
        const ebb_node *node = &body->nodes[index];
        has_large |= node->type.rank > 1 && size_of(node) >= LARGE;
        for (uint32_t i = 0; has_large && i < node->nin; i++)
            if (ebb_shrinks_operand(body, node, i) || node->prim->op == EBB_OP_OTHER)
                return true;
    }
    return false;
}

double ebb_body_work(const ebb_body *body) {
    double work = 0;
    for (uint32_t index = body->ninputs; index < body->nnodes; index++) {
        const ebb_node *node = &body->nodes[index];
        ebb_opcode op = node->prim->op;
        double size = (double)size_of(node);
        if (op == EBB_OP_MATMUL) {
            const ebb_node *x = &body->nodes[node->in[0]], *y = &body->nodes[node->in[1]];
            work += size * (double)x->type.shape[x->type.rank - 1] / PRODUCT_TERMS_PER_STEP;
            work += (double)size_of(x) + (double)size_of(y);
        } else if (op == EBB_OP_REDUCE) {
            work += (double)size_of(&body->nodes[node->in[0]]);
        }
        work += is_view(op) ? 0 : op == EBB_OP_GATHER ? GATHER_STEPS * size : size;
    }
    return work;
}

static int counting_axis_of_arithmetic(const ebb_body *body, const ebb_node *node, int64_t *first) {
    ebb_opcode op = node->prim->op;
    uint32_t counted = ebb_body_literal(body, node->in[0]) != NULL;
    const ebb_node *literal = ebb_body_literal(body, node->in[1 - counted]);
    int axis = literal ? ebb_counting_axis(body, node->in[counted], first) : -1;
    if (axis < 0 || literal->params[0] > INT32_MAX || literal->params[0] < INT32_MIN)
        return -1;
    int64_t number = literal->params[0], length = node->type.shape[axis];
    *first += op == EBB_OP_ADD ? number : 0;
    bool changes =
        op == EBB_OP_MIN ? number < *first + length - 1 : op == EBB_OP_MAX && number > *first;
    return changes || *first < INT32_MIN || *first + length > INT32_MAX ? -1 : axis;
}

/* An index is wrapped where it is negative, which a count from 0 or more never is. */
static int counting_axis_of_wrapped(const ebb_body *body, const ebb_node *node, int64_t *first) {
    const ebb_node *test = &body->nodes[node->in[0]];
    if (test->prim->op != EBB_OP_LT || test->in[0] != node->in[2])
        return -1;
    const ebb_node *bound = ebb_body_literal(body, test->in[1]);
    int axis = bound && !bound->params[0] ? ebb_counting_axis(body, node->in[2], first) : -1;
    return axis >= 0 && *first >= 0 ? axis : -1;
}

int ebb_counting_axis(const ebb_body *body, uint32_t index, int64_t *first) {
    const ebb_node *node = &body->nodes[index];
    ebb_opcode op = node->prim->op;
    if (node->type.dtype != EBB_I32 && node->type.dtype != EBB_I64)
        return -1;
    if (op == EBB_OP_IOTA) {
        *first = 0;
        return node->type.shape[0] > 1 && node->type.shape[0] <= INT32_MAX ? 0 : -1;
    }
    if (op == EBB_OP_ADD || op == EBB_OP_MIN || op == EBB_OP_MAX)
        return counting_axis_of_arithmetic(body, node, first);
    if (op == EBB_OP_SELECT)
        return counting_axis_of_wrapped(body, node, first);
    if (op != EBB_OP_CONVERT && op != EBB_OP_BROADCAST && op != EBB_OP_RESHAPE)
        return -1;
    int axis = ebb_counting_axis(body, node->in[0], first);
    if (axis < 0 || op != EBB_OP_RESHAPE)
        return axis < 0 || op == EBB_OP_CONVERT ? axis : (int)node->params[axis];
    int64_t length = body->nodes[node->in[0]].type.shape[axis];
    for (axis = 0; axis < node->type.rank && size_of(node) == length; axis++)
        if (node->type.shape[axis] == length)
            return axis;
    return -1;
}

static bool can_make_in_part(const ebb_body *body, const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    if (!size_of(node) || node->type.dtype == EBB_STACK || node->type.rank + 2 > EBB_MAX_RANK)
        return false;
    for (uint32_t i = 0; i < node->nin; i++)
        if (!size_of(&body->nodes[node->in[i]]))
            return false;
    if (op == EBB_OP_SCATTER)
        return node->params[0] == EBB_COMBINE_ADD ||
               (node->params[0] != EBB_COMBINE_MUL && ebb_body_literal(body, node->in[1])) ||
               (node->params[0] == EBB_COMBINE_MAX && node->type.dtype == EBB_BOOL);
    if (op == EBB_OP_CONCAT)
        return node->nin <= MOST_PARTS;
    return op >= EBB_OP_IOTA && op <= EBB_OP_MATMUL;
}

static bool is_broadcast(const ebb_body *body, uint32_t index) {
    return body->nodes[index].prim->op == EBB_OP_BROADCAST;
}

static bool keeps_structure(ebb_opcode op) {
    return op == EBB_OP_CONVERT || op == EBB_OP_NEG || op == EBB_OP_SELECT || op == EBB_OP_AND ||
           is_view(op) || op == EBB_OP_REDUCE ||
           (ebb_op_is_elementwise(op) && op >= EBB_OP_ADD && op < EBB_OP_MIN);
}

static bool is_masking(const ebb_body *body, const node_facts *facts, uint32_t index) {
    const ebb_node *node = &body->nodes[index];
    return node->prim->op == EBB_OP_SELECT && facts[node->in[0]].patchy &&
           ebb_body_literal(body, node->in[2]);
}

static void survey_sources(const ebb_body *body, node_facts *facts, uint32_t index) {
    const ebb_node *node = &body->nodes[index];
    node_facts *f = &facts[index];
    ebb_opcode op = node->prim->op;
    f->footprint = f->size = size_of(node);
    if (node->prim == &ebb_prim_masked_matmul && f->size >= LARGE)
        f->footprint = facts[node->in[0]].size + facts[node->in[1]].size;
    if (!can_make_in_part(body, node))
        return;
    bool large = f->size >= LARGE;
    f->costly = large;
    f->stored = large && op >= EBB_OP_CONCAT &&
                (op != EBB_OP_REDUCE || facts[node->in[0]].size / f->size > SHORT_FOLD);
    f->repeats = op == EBB_OP_BROADCAST || (is_view(op) && node->nin && facts[node->in[0]].repeats);
    bool is_outer = node->nin == 2 && facts[node->in[0]].repeats && facts[node->in[1]].repeats;
    f->patchy = op == EBB_OP_UPDATE || op == EBB_OP_SCATTER || (op == EBB_OP_EQ && is_outer);
    f->structured = large && (op == EBB_OP_CONCAT || op == EBB_OP_UPDATE || op == EBB_OP_MATMUL ||
                              (op == EBB_OP_MUL && is_outer));
    f->footprint = large ? 0 : f->size;
    for (uint32_t i = 0; i < node->nin; i++) {
        const node_facts *operand = &facts[node->in[i]];
        int64_t footprint = op == EBB_OP_MATMUL ? operand->size : operand->footprint;
        f->costly |= operand->costly;
        f->stored |= large && operand->stored;
        f->patchy |=
            operand->patchy && (keeps_structure(op) || op == EBB_OP_CONCAT || op == EBB_OP_OR);
        f->masked |= is_masking(body, facts, node->in[i]);
        f->structured |= large && keeps_structure(op) &&
                         (operand->structured || (operand->patchy && !operand->repeats));
        if (large && footprint > f->footprint)
            f->footprint = footprint;
    }
}

/* As when a derivative looks for the maximum. Two ways to compute an array may round differently.
 */
static bool seeks_own_element(const ebb_body *body, const ebb_node *node) {
    if (node->prim->op != EBB_OP_EQ || !ebb_is_float(body->nodes[node->in[0]].type.dtype) ||
        is_broadcast(body, node->in[0]) || !is_broadcast(body, node->in[1]))
        return false;
    return !ebb_body_literal(body, node->in[1]);
}

void ebb_survey(const ebb_body *body, node_facts *facts) {
    for (uint32_t index = 0; index < body->nnodes; index++)
        survey_sources(body, facts, index);
    for (uint32_t i = 0; i < body->noutputs; i++)
        facts[body->outputs[i]].whole = true;
    for (uint32_t index = body->nnodes; index--;) {
        const ebb_node *node = &body->nodes[index];
        node_facts *f = &facts[index];
        f->whole |= !f->costly;
        if (is_masking(body, facts, index))
            facts[node->in[1]].masked = true;
        for (uint32_t i = 0; i < node->nin; i++)
            facts[node->in[i]].whole |=
                (f->whole && !ebb_shrinks_operand(body, node, i)) || seeks_own_element(body, node);
    }
}
