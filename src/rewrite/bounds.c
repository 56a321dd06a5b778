#include "rewrite/bounds.h"

#include "base/types.h"
#include "rewrite/thresholds.h"

static int64_t lesser(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t greater(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static bool is_followed(ebb_dtype dtype) {
    return dtype == EBB_I32 || dtype == EBB_I64;
}

static int outcome(ebb_opcode op, ebb_bounds x, ebb_bounds y) {
    switch (op) {
    case EBB_OP_LT: return x.highest < y.lowest ? 1 : x.lowest >= y.highest ? 0 : -1;
    case EBB_OP_LE: return x.highest <= y.lowest ? 1 : x.lowest > y.highest ? 0 : -1;
    case EBB_OP_MIN: return x.highest <= y.lowest ? 0 : y.highest <= x.lowest ? 1 : -1;
    default: return x.lowest >= y.highest ? 0 : y.lowest >= x.highest ? 1 : -1;
    }
}

/* Each of these operations is extreme at a corner. False if one overflows. */
static bool from_corners(ebb_opcode op, ebb_bounds x, ebb_bounds y, ebb_bounds *found) {
    *found = (ebb_bounds){INT64_MAX, INT64_MIN};
    for (int corner = 0; corner < 4; corner++) {
        int64_t a = corner & 1 ? x.highest : x.lowest, b = corner & 2 ? y.highest : y.lowest;
        int64_t value = op == EBB_OP_MIN ? lesser(a, b) : greater(a, b);
        if ((op == EBB_OP_ADD && __builtin_add_overflow(a, b, &value)) ||
            (op == EBB_OP_SUB && __builtin_sub_overflow(a, b, &value)) ||
            (op == EBB_OP_MUL && __builtin_mul_overflow(a, b, &value)))
            return false;
        *found = (ebb_bounds){lesser(found->lowest, value), greater(found->highest, value)};
    }
    return true;
}

static ebb_bounds bounds_of(const ebb_body *body, uint32_t index, int *visits);

static int known_outcome(const ebb_body *body, const ebb_node *node, int *visits) {
    ebb_opcode op = node->prim->op;
    if ((op != EBB_OP_LT && op != EBB_OP_LE && op != EBB_OP_MIN && op != EBB_OP_MAX) ||
        !is_followed(body->nodes[node->in[0]].type.dtype))
        return -1;
    ebb_bounds x = bounds_of(body, node->in[0], visits);
    return outcome(op, x, bounds_of(body, node->in[1], visits));
}

/* Before the result is wrapped to its type. False if nothing is known. */
static bool exact_bounds(const ebb_body *body, const ebb_node *node, int *visits,
                         ebb_bounds *found) {
    ebb_opcode op = node->prim->op;
    if (op == EBB_OP_LITERAL) {
        *found = (ebb_bounds){node->params[0], node->params[0]};
    } else if (op == EBB_OP_IOTA) {
        *found = (ebb_bounds){0, greater(node->type.shape[0] - 1, 0)};
    } else if (op == EBB_OP_CONVERT || ebb_op_is_view(op)) {
        *found = bounds_of(body, node->in[0], visits);
    } else if (op == EBB_OP_SELECT) {
        int taken = known_outcome(body, &body->nodes[node->in[0]], visits);
        if (taken >= 0)
            *found = bounds_of(body, node->in[2 - taken], visits);
        return taken >= 0;
    } else if ((op >= EBB_OP_ADD && op <= EBB_OP_MUL) || op == EBB_OP_MIN || op == EBB_OP_MAX) {
        ebb_bounds x = bounds_of(body, node->in[0], visits);
        return from_corners(op, x, bounds_of(body, node->in[1], visits), found);
    } else {
        return false;
    }
    return true;
}

static ebb_bounds bounds_of(const ebb_body *body, uint32_t index, int *visits) {
    const ebb_node *node = &body->nodes[index];
    ebb_bounds found, all = node->type.dtype == EBB_I32 ? (ebb_bounds){INT32_MIN, INT32_MAX}
                                                        : (ebb_bounds){INT64_MIN, INT64_MAX};
    /* Constants are free, so that a clamp bounds its operand however that is made. */
    bool known = is_followed(node->type.dtype) &&
                 (ebb_body_literal(body, index) || --*visits > 0) &&
                 exact_bounds(body, node, visits, &found);
    return known && found.lowest >= all.lowest && found.highest <= all.highest ? found : all;
}

ebb_bounds ebb_bounds_of(const ebb_body *body, uint32_t index) {
    return bounds_of(body, index, &(int){MOST_BOUNDED_VISITS});
}

int ebb_known_outcome(const ebb_body *body, const ebb_node *node) {
    return known_outcome(body, node, &(int){MOST_BOUNDED_VISITS});
}
