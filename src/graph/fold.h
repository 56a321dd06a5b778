/* A quick test that spares most elementwise nodes the rules in fold.c, and must agree with them. */
#ifndef EBB_GRAPH_FOLD_H
#define EBB_GRAPH_FOLD_H

#include <string.h>

#include "graph/state.h"

/* Whether a rule might see a number, or a scalar that is repeated, in this operand. */
static inline bool ebb_may_be_uniform(const ebb_node *x) {
    return x->prim == &ebb_prim_literal || x->prim == &ebb_prim_broadcast ||
           (x->prim == &ebb_prim_captured_value && x->type.rank);
}

/* A float that is neither 0 nor of size 1, even once it is rounded to f32. */
static inline bool ebb_is_ordinary_number(const ebb_node *nodes, const ebb_node *x) {
    if (x->prim == &ebb_prim_broadcast)
        x = &nodes[x->in[0]];
    if (x->prim != &ebb_prim_literal || (x->type.dtype != EBB_F64 && x->type.dtype != EBB_F32))
        return false;
    double value = 0;
    memcpy(&value, x->params, sizeof value);
    float size = __builtin_fabsf((float)value);
    return size != 0 && size != 1;
}

/* `first` and `second` index the first two operands in `nodes`; with one operand, both do. It does
 * not see that the two sides of a selection are the same. */
static inline __attribute__((always_inline)) bool
ebb_never_folds(const ebb_prim *prim, const ebb_node *nodes, uint32_t first, uint32_t second) {
    const ebb_node *x = &nodes[first], *y = &nodes[second];
    ebb_opcode op = prim->op;
    bool is_plain = !ebb_may_be_uniform(x);
    if (op >= EBB_OP_ADD && op <= EBB_OP_MUL)
        return ebb_may_be_uniform(y) ? is_plain && ebb_is_ordinary_number(nodes, y)
                                     : is_plain || ebb_is_ordinary_number(nodes, x);
    if (op == EBB_OP_SELECT || ebb_op_is_math(op))
        return is_plain && (op != EBB_OP_POW || !ebb_may_be_uniform(y));
    if (first == second)
        return is_plain && op > EBB_OP_CONVERT && op < EBB_OP_MIN && x->prim != prim &&
               x->prim != &ebb_prim_captured_value;
    return is_plain && (!ebb_may_be_uniform(y) || (op >= EBB_OP_EQ && op <= EBB_OP_LE));
}

#endif
