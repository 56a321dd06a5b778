#include "transform/stacks.h"

static const ebb_type stack_type = {.dtype = EBB_STACK};

ebb_val ebb_push_cell(ebb_graph *g, ebb_val stack, const ebb_val *values, size_t count) {
    return count ? ebb_push(g, stack, values, count) : stack;
}

ebb_val *ebb_pop_cell(ebb_graph *g, ebb_val stack, const ebb_type *types, size_t count) {
    ebb_val *out = EBB_NEW(g, ebb_val, 1 + count);
    if (out)
        out[0] = count ? ebb_pop(g, stack, types, count, out + 1) : stack;
    return out;
}

static void push_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_list cell = {0};
    for (size_t k = 1; k < e->nin; k++) {
        ebb_type type = ebb_type_of(g, e->in[k]);
        if (ebb_has_tangent(type.dtype))
            ebb_list_add(g, &cell, ebb_tan_or_zeros(g, d[k], type));
    }
    dout[0] = ebb_push_cell(g, ebb_tan_or_zeros(g, d[0], stack_type), cell.items, cell.count);
}

static void push_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    const ebb_val *popped = ebb_pop_cell(g, ct[0], e->in_types + 1, e->nin - 1);
    for (size_t k = 0; popped && k < e->nin; k++)
        if (ebb_is_none(e->in[k]))
            cin[k] = popped[k];
}

static void pop_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_type *types = EBB_NEW(g, ebb_type, e->nout);
    if (!types)
        return;
    size_t count = 0;
    for (size_t k = 1; k < e->nout; k++)
        if (ebb_has_tangent(e->types[k].dtype))
            types[count++] = e->types[k];
    const ebb_val *popped = ebb_pop_cell(g, d[0], types, count);
    for (size_t k = 0; popped && k < e->nout; k++)
        if (ebb_has_tangent(e->types[k].dtype))
            dout[k] = *popped++;
}

static void pop_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_val *cell = EBB_NEW(g, ebb_val, e->nout);
    if (!cell)
        return;
    for (size_t k = 0; k < e->nout; k++)
        cell[k] = ebb_tan_or_zeros(g, ct[k], e->types[k]);
    cin[0] = ebb_push_cell(g, cell[0], cell + 1, e->nout - 1);
}

static void stack_add_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    (void)e;
    dout[0] = ebb_tan_add(g, d[0], d[1]);
}

static void stack_add_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    (void)g;
    for (size_t k = 0; k < 2; k++)
        if (ebb_is_none(e->in[k]))
            cin[k] = ct[0];
}

const ebb_prim *ebb_rules_of(const ebb_prim *prim) {
    static const ebb_prim push = {.jvp = push_jvp, .transpose = push_transpose};
    static const ebb_prim pop = {.jvp = pop_jvp, .transpose = pop_transpose};
    static const ebb_prim add = {.jvp = stack_add_jvp, .transpose = stack_add_transpose};
    switch (prim->op) {
    case EBB_OP_PUSH: return &push;
    case EBB_OP_POP: return &pop;
    case EBB_OP_STACK_ADD: return &add;
    default: return prim;
    }
}

ebb_val ebb_sum_stacks(ebb_graph *g, ebb_val stacks) {
    ebb_frame scan = ebb_frame_scan(g, ebb_dim(g, stacks, 0), false);
    ebb_graph *h = ebb_frame_begin(&scan);
    ebb_val total = ebb_frame_carry(&scan, ebb_zeros(g, ebb_row_type(ebb_type_of(g, stacks))));
    ebb_val row = ebb_frame_row(&scan, stacks);
    ebb_frame_yield(&scan, ebb_tan_add(h, total, row));
    ebb_frame_end(&scan);
    const ebb_val *results = ebb_frame_emit(&scan);
    return results ? results[0] : stacks;
}
