/* Linear operators. */
#define EBB_PY_MODULE "linop"
#include "operators.h"

#include "linop/linop.h"

static ebb_gp_normal give(const ebb_linop *a) {
    return (ebb_gp_normal){.covariance = a};
}

static ebb_gp_normal give_value(ebb_val x) {
    return (ebb_gp_normal){.mean = x};
}

#define OPERATOR(i) ebb_py_operator(c, a[i].object)
#define VALUE(i) ebb_py_operand(c, a[i].object)

#define OF_ONE(id, ...)                                                                            \
    EBB_PY_OPERATOR_OP(id, "a:o") {                                                                \
        return __VA_ARGS__;                                                                        \
    }

#define OF_TWO(id, function)                                                                       \
    EBB_PY_OPERATOR_OP(id, "a:o b:o") {                                                            \
        const ebb_linop *first = OPERATOR(0);                                                      \
        return give(function(g, first, OPERATOR(1)));                                              \
    }

#define WITH_VALUE(id, ...)                                                                        \
    EBB_PY_OPERATOR_OP(id, "a:o x:o") {                                                            \
        const ebb_linop *op = OPERATOR(0);                                                         \
        ebb_val x = VALUE(1);                                                                      \
        return __VA_ARGS__;                                                                        \
    }

OF_ONE(dense, give(ebb_linop_dense(g, VALUE(0))))
OF_ONE(diag, give(ebb_linop_diag(g, VALUE(0))))
OF_ONE(toeplitz, give(ebb_linop_toeplitz(g, VALUE(0))))
OF_ONE(root, give(ebb_linop_root(g, OPERATOR(0))))
OF_ONE(transpose, give(ebb_linop_transpose(g, OPERATOR(0))))
OF_ONE(to_dense, give_value(ebb_linop_to_dense(g, OPERATOR(0))))
OF_ONE(diagonal, give_value(ebb_linop_diagonal(g, OPERATOR(0))))
OF_ONE(logdet, give_value(ebb_linop_logdet(g, OPERATOR(0), &c->jitter)))
OF_TWO(add, ebb_linop_sum)
OF_TWO(add_repeated, ebb_linop_add_repeated)
OF_TWO(product, ebb_linop_product)
OF_TWO(elementwise, ebb_linop_elementwise)
OF_TWO(kronecker, ebb_linop_kronecker)
WITH_VALUE(scaled, give(ebb_linop_scaled(g, op, x)))
WITH_VALUE(add_diagonal, give(ebb_linop_add_diagonal(g, op, x)))
WITH_VALUE(matmul, give_value(ebb_linop_matmul(g, op, x)))
WITH_VALUE(solve, give_value(ebb_linop_solve(g, op, x, &c->jitter)))

EBB_PY_OPERATOR_OP(triangular, "matrix:o upper:b") {
    return give(ebb_linop_triangular(g, VALUE(0), a[1].flag));
}

EBB_PY_OPERATOR_OP(block_diagonal, "blocks:o interleaved:b") {
    return give(ebb_linop_block_diagonal(g, OPERATOR(0), a[1].flag));
}

EBB_PY_OPERATOR_OP(kernel, "x1:o x2:o functions:o") {
    ebb_val x1 = VALUE(0), x2 = VALUE(1);
    if (!PyTuple_Check(a[2].object) || PyTuple_Size(a[2].object) != 2)
        ebb_graph_fail(g, EBB_ERR_TYPE, "a kernel needs a pair of functions");
    return give(ebb_linop_kernel(g, ebb_py_covariance, a[2].object, x1, x2));
}

EBB_PY_OPERATOR_OP(take, "a:o row:o rows:i row_step:i column:o columns:i column_step:i") {
    const ebb_linop *op = OPERATOR(0);
    ebb_selection rows = {VALUE(1), a[2].integer, a[3].integer};
    return give(
        ebb_linop_slice(g, op, rows, (ebb_selection){VALUE(4), a[5].integer, a[6].integer}));
}

static int as_tries(int64_t count) {
    return count >= 0 && count < 1000 ? (int)count : -1;
}

/* Sets this thread's first jitter and number of tries, and gives the earlier two. */
EBB_PY_FUNCTION(swap_jitter, "first:d tries:i -> tuple[float, int]") {
    ebb_jitter before = ebb_py_jitter;
    ebb_py_jitter = (ebb_jitter){.first = a[0].real, .tries = as_tries(a[1].integer)};
    return Py_BuildValue("di", before.first, before.tries);
}

EBB_PY_OPERATOR_OP(cholesky, "a:o jitter:d? tries:i?") {
    if (!a[1].none)
        c->jitter.first = a[1].real;
    if (!a[2].none)
        c->jitter.tries = as_tries(a[2].integer);
    return give(ebb_linop_cholesky(g, OPERATOR(0), &c->jitter));
}

EBB_PY_OPERATOR_OP(solve_iteratively, "a:o b:o tolerance:d max_steps:i rank:i") {
    const ebb_linop *op = OPERATOR(0);
    return give_value(
        ebb_linop_solve_iteratively(g, op, VALUE(1), a[2].real, a[3].integer, a[4].integer));
}

EBB_PY_OP_MANY(pairwise_block, "matrix:f args:V rows:v columns:v") {
    ebb_val *block = ebb_py_results(call, 1);
    if (block && ebb_py_expect(call, "args", a[1].n, ebb_closure_ninputs(a[0].f)))
        *block = ebb_pairwise_block(g, a[0].f, a[1].vals, a[2].val, a[3].val);
}
