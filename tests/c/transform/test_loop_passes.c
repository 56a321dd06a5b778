/* The passes over loops, by the structure that they leave and by its values. */
#include <math.h>

#include "rewrite/split.h"
#include "transform/nan_checks.h"
#include "transform/running.h"

enum { LENGTH = 50 };

typedef bool loop_pass(ebb_graph *g, const ebb_eqn *e, const bool *used, ebb_val *out);

/* Carries: state <- cos(x) fixed state + sin(row), which is used; fixed, which never changes; and a
 * dead one. Stacks tanh(sum(state)) twice, and the row. */
static ebb_closure *trace_recurrence(ebb_graph *g, int64_t width) {
    ebb_graph *outer = ebb_nest(g);
    ebb_val x = ebb_input(outer, ebb_scalar_type(EBB_F64));
    ebb_val args[4] = {ebb_zeros(outer, ebb_type_make(EBB_F64, 1, &width)), x, x};
    args[3] = ebb_iota(outer, EBB_F64, LENGTH);
    ebb_graph *h = ebb_nest(outer);
    ebb_val in[4], out[6];
    for (size_t k = 0; k < 4; k++)
        in[k] = ebb_input(h, k ? ebb_scalar_type(EBB_F64) : ebb_type_of(outer, args[0]));
    ebb_val kept = ebb_mul(h, ebb_mul(h, ebb_cos(h, x), in[1]), in[0]);
    ebb_val phases = ebb_add(h, in[3], ebb_iota(h, EBB_F64, width));
    out[0] = ebb_add(h, kept, ebb_sin(h, phases));
    out[1] = in[1];
    out[2] = ebb_exp(h, in[2]);
    out[3] = out[4] = ebb_tanh(h, ebb_sum(h, out[0]));
    out[5] = in[3];
    ebb_scan(outer, ebb_nest_close(h, out, 6), args, 3, LENGTH, false, out);
    return ebb_nest_close(outer, (ebb_val[]){out[0], out[1], out[3], out[4], out[5]}, 5);
}

/* f, with `pass` applied to its scan. */
static ebb_closure *after_pass(ebb_graph *g, const ebb_closure *f, loop_pass *pass) {
    ebb_val *values = f ? EBB_NEW(g, ebb_val, f->body->nnodes) : NULL, outputs[5];
    bool *used = f ? EBB_NEW(g, bool, f->body->nnodes) : NULL;
    if (!used)
        return NULL;
    const ebb_body *body = f->body;
    for (size_t k = 0; k < 5; k++)
        used[body->outputs[k]] = true;
    ebb_graph *h = ebb_nest(g);
    values[0] = ebb_input(h, ebb_scalar_type(EBB_F64));
    ebb_eqn e;
    for (uint32_t i = 1; i < body->nnodes && ebb_node_equation(h, body, i, values, &e);
         i = ebb_next_node(body, i)) {
        uint32_t first = ebb_first_result(body, i);
        if (e.prim->op != EBB_OP_SCAN || !pass(h, &e, used + first, values + first))
            ebb_emit(h, &e, values + first);
    }
    for (size_t k = 0; k < 5; k++)
        outputs[k] = values[body->outputs[k]];
    return ebb_nest_close(h, outputs, 5);
}

static const ebb_body *loop_of(const ebb_closure *f) {
    uint32_t i = 0;
    while (f->body->nodes[i].prim->op != EBB_OP_SCAN)
        i++;
    return f->body->nodes[i].bodies[0];
}

static void check_recurrence(ebb_graph *g, ebb_val x, const ebb_closure *f, int64_t width) {
    double state[64] = {0}, last = 0, stacked = 0, got[5];
    for (int row = 0; row < LENGTH; row++) {
        last = 0;
        for (int k = 0; k < width; k++)
            last += state[k] = cos(0.5) * 0.5 * state[k] + sin(row + k);
        stacked += tanh(last);
    }
    ebb_val outputs[5];
    ebb_apply(g, f, &x, outputs);
    assert_ok(run_at(g, 0.5, outputs, 5, got));
    const double wanted[] = {last, 0.5, stacked, stacked, LENGTH * (LENGTH - 1) / 2.0};
    for (size_t k = 0; k < 5; k++)
        assert_close(got[k], wanted[k], 1e-12);
}

static void tidying_leaves_only_the_recurrence(void **state) {
    ebb_val x;
    ebb_graph *g = open_scalar_graph(*state, &x);
    const ebb_closure *f = after_pass(g, trace_recurrence(g, 2), ebb_tidy_control);
    assert_int_equal(loop_of(f)->noutputs, 2);
    assert_int_equal(count_nodes(loop_of(f), EBB_OP_COS, true), 0);
    assert_int_equal(count_nodes(loop_of(f), EBB_OP_MUL, true), 1);
    assert_int_equal(count_nodes(f->body, EBB_OP_EXP, true), 0);
    assert_ptr_equal(loop_of(after_pass(g, f, ebb_tidy_control)), loop_of(f));
    check_recurrence(g, x, f, 2);
}

static void only_small_work_leaves_a_scan(void **state) {
    const int64_t widths[] = {1, 3, 64};
    for (size_t i = 0; i < COUNT(widths); i++) {
        ebb_val x;
        ebb_graph *g = open_scalar_graph(*state, &x);
        const ebb_closure *f = after_pass(g, trace_recurrence(g, widths[i]), ebb_vectorise_scan);
        assert_int_equal(count_nodes(loop_of(f), EBB_OP_SIN, true), widths[i] == 64);
        assert_int_equal(count_nodes(loop_of(f), EBB_OP_TANH, true), 0);
        check_recurrence(g, x, f, widths[i]);
    }
}

static void a_split_keeps_known_work_but_no_broadcast(void **state) {
    ebb_val x;
    ebb_graph *g = open_scalar_graph(*state, &x), *h = ebb_nest(g);
    ebb_val known = ebb_input(h, ebb_scalar_type(EBB_F64));
    ebb_val unknown = ebb_input(h, ebb_scalar_type(EBB_F64));
    ebb_val wide = ebb_broadcast_to(h, ebb_log(h, known), 1, (int64_t[]){100});
    ebb_val y = ebb_mul(h, ebb_shift(h, wide, 1), unknown);
    const ebb_closure *rest =
        ebb_split(g, ebb_nest_close(h, &y, 1)->body, (ebb_val[]){x, EBB_NONE});
    assert_int_equal(count_nodes(rest->body, EBB_OP_LOG, true), 0);
    assert_int_equal(rest->ncaptures, 1);
    assert_int_equal(ebb_rank(g, rest->captures[0].value), 0);
    ebb_apply(g, rest, &x, &y);
    double got = 0;
    assert_ok(run_at(g, 2, &y, 1, &got));
    assert_close(got, 200 * (log(2) + 1), 1e-14);
}

static ebb_status all_passes(ebb_context *ctx) {
    ebb_val x, outputs[5] = {0};
    ebb_graph *g = open_scalar_graph(ctx, &x);
    if (!g)
        return EBB_ERR_NOMEM;
    const ebb_closure *f = after_pass(g, trace_recurrence(g, 1), ebb_tidy_control);
    f = after_pass(g, f, ebb_vectorise_scan);
    f = f ? ebb_split(g, f->body, &EBB_NONE) : NULL;
    const ebb_val *inputs = ebb_closure_operands(g, f, &x);
    if (inputs)
        ebb_inline_checking_floats(g, f->body, EBB_CHECK_NANS | EBB_CHECK_INFS, inputs, outputs);
    ebb_closure *whole = NULL;
    ebb_status status = ebb_graph_close(g, outputs, 5, &whole);
    ebb_closure_release(whole);
    return status;
}

static void any_allocation_may_fail(void **state) {
    survive_every_fault(*state, all_passes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(tidying_leaves_only_the_recurrence),
        context_test(only_small_work_leaves_a_scan),
        context_test(a_split_keeps_known_work_but_no_broadcast),
        context_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
