/* Triangular solves. The node is (b, a), and its param is the flags. */

#include "linalg/batches.h"
#include "linalg/lapack.h"
#include "linalg/matrices.h"

/* dx = a^-1 (db - da x), where da is only the part of a that is read. */
static void solve_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    unsigned flags = (unsigned)e->params[0];
    ebb_val change = d[0];
    if (!ebb_is_none(d[1])) {
        int64_t skipped = (flags & EBB_UNIT_DIAGONAL) != 0;
        ebb_val da = flags & EBB_UPPER ? ebb_triu(g, d[1], skipped) : ebb_tril(g, d[1], -skipped);
        da = flags & EBB_TRANSPOSED ? ebb_matrix_transpose(g, da) : da;
        change = ebb_tan_add(g, change, ebb_neg(g, ebb_matmul(g, da, e->out[0])));
    }
    *dout = ebb_solve_triangular(g, e->in[1], change, flags);
}

static void solve_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    if (ebb_is_none(e->in[1]))
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "a solve is not linear in its matrix");
    cin[0] = ebb_solve_triangular(g, e->in[1], ct[0], (unsigned)e->params[0] ^ EBB_TRANSPOSED);
}

static void substitute(ebb_graph *g, const ebb_eqn *e, const ebb_val *in, ebb_val *out) {
    unsigned flags = (unsigned)e->params[0];
    ebb_val b = in[0], a = in[1], rows[EBB_SMALL_MATRIX];
    int64_t n = ebb_dim(g, a, 0);
    ebb_type type = ebb_type_of(g, b);
    b = ebb_dim(g, b, 1) == 1 ? ebb_ravel(g, b) : b;
    for (int64_t step = 0; step < n; step++) {
        int64_t i = ebb_starts_at_bottom(flags) ? n - 1 - step : step;
        ebb_val row = ebb_at(g, b, i);
        for (int64_t k = ebb_starts_at_bottom(flags) ? i + 1 : 0, stop = k + step; k < stop; k++) {
            ebb_val factor = flags & EBB_TRANSPOSED ? ebb_matrix_entry(g, a, k, i)
                                                    : ebb_matrix_entry(g, a, i, k);
            row = ebb_sub(g, row, ebb_mul(g, factor, rows[k]));
        }
        rows[i] = flags & EBB_UNIT_DIAGONAL ? row : ebb_div(g, row, ebb_matrix_entry(g, a, i, i));
    }
    *out = ebb_reshape(g, ebb_stack(g, rows, (size_t)n, 0), type.rank, type.shape);
}

static bool solve_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    return ebb_expand_if_small(g, e, ebb_dim(g, e->in[1], -1), substitute, out);
}

EBB_PRIM(solve_prim, .name = "solve_triangular", .jvp = solve_jvp, .core_rank = 2,
         .traits = EBB_KEEPS_COLUMNS_APART, .transpose = solve_transpose, .batch = ebb_solver_batch,
         .expand = solve_expand, .run = ebb_triangular_run,
         .run_unsplit = ebb_complex_triangular_run);

ebb_val ebb_solve_triangular(ebb_graph *g, ebb_val a, ebb_val b, unsigned flags) {
    if (flags > (EBB_UPPER | EBB_TRANSPOSED | EBB_UNIT_DIAGONAL))
        return ebb_graph_fail(g, EBB_ERR_VALUE, "unknown flags for a triangular solve: %u", flags);
    ebb_match_system(g, "solve_triangular", &a, &b);
    return ebb_emit_solver(g, &solve_prim, b, &a, 1, flags);
}
