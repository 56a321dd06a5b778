/* Stacks, which carry a run-time number of values from a loop to its reverse. */
#include "graph/literal.h"
#include "graph/prims.h"

static bool is_empty(ebb_graph *g, ebb_val stack) {
    ebb_number handle;
    return ebb_uniform_number(g, stack, &handle);
}

static bool pop_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    if (!is_empty(g, e->in[0]))
        return false;
    for (size_t i = 0; i < e->nout; i++)
        out[i] = ebb_zeros(g, e->types[i]);
    return true;
}

static bool stack_add_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    bool first_is_empty = is_empty(g, e->in[0]);
    if (!first_is_empty && !is_empty(g, e->in[1]))
        return false;
    *out = e->in[first_is_empty];
    return true;
}

const ebb_prim ebb_prim_push = {.name = "push", .op = EBB_OP_PUSH};
const ebb_prim ebb_prim_pop = {.name = "pop", .op = EBB_OP_POP, .tuple = true, .fold = pop_fold};
const ebb_prim ebb_prim_stack_add = {
    .name = "stack_add", .op = EBB_OP_STACK_ADD, .fold = stack_add_fold};

static void check_stack(ebb_graph *g, ebb_val stack) {
    ebb_type type = ebb_type_of(g, stack);
    if (type.dtype != EBB_STACK || type.rank)
        ebb_graph_fail(g, EBB_ERR_TYPE, "a stack is needed, not %s", ebb_type_text(type).text);
}

ebb_val ebb_empty_stack(ebb_graph *g) {
    return ebb_int_as(g, EBB_STACK, 0);
}

ebb_val ebb_push(ebb_graph *g, ebb_val stack, const ebb_val *values, size_t nvalues) {
    check_stack(g, stack);
    ebb_val *in = ebb_graph_alloc(g, 1 + nvalues, sizeof *in);
    for (size_t i = 0; in && i <= nvalues; i++)
        in[i] = i ? values[i - 1] : stack;
    return ebb_emit_one(g, &ebb_prim_push, ebb_scalar_type(EBB_STACK), in, 1 + nvalues, NULL, 0);
}

ebb_val ebb_pop(ebb_graph *g, ebb_val stack, const ebb_type *types, size_t nvalues,
                ebb_val *values) {
    check_stack(g, stack);
    ebb_type *all_types = ebb_graph_alloc(g, 1 + nvalues, sizeof *all_types);
    ebb_val *out = ebb_graph_alloc(g, 1 + nvalues, sizeof *out);
    if (!all_types || !out) {
        ebb_poison_all(values, nvalues);
        return ebb_poison();
    }
    for (size_t i = 0; i <= nvalues; i++)
        all_types[i] = i ? types[i - 1] : ebb_scalar_type(EBB_STACK);
    ebb_eqn e = {.prim = &ebb_prim_pop, .in = &stack, .nin = 1};
    e.types = all_types;
    e.nout = 1 + nvalues;
    ebb_emit(g, &e, out);
    for (size_t i = 0; i < nvalues; i++)
        values[i] = out[1 + i];
    return out[0];
}

ebb_val ebb_stack_add(ebb_graph *g, ebb_val a, ebb_val b) {
    ebb_type type = ebb_type_of(g, a);
    ebb_val pair[] = {a, b}, sum = ebb_poison();
    if (type.rank == 0) {
        check_stack(g, a);
        check_stack(g, b);
        return ebb_emit_one(g, &ebb_prim_stack_add, type, pair, 2, NULL, 0);
    }
    if (is_empty(g, a) || is_empty(g, b))
        return pair[is_empty(g, a)];
    ebb_graph *row = ebb_nest(g);
    ebb_val row_a = ebb_input(row, ebb_row_type(type));
    ebb_val row_b = ebb_input(row, ebb_row_type(type));
    ebb_val row_sum = ebb_stack_add(row, row_a, row_b);
    ebb_map(g, ebb_nest_close(row, &row_sum, 1), pair, type.shape[0], 0, &sum);
    return sum;
}
