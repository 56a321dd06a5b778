/* Eigenvalues and eigenvectors of general matrices. */
#include "ebbtide/statistics.h"
#include "linalg/lapack.h"
#include "linalg/matrices.h"

static ebb_val column_sums(ebb_graph *g, ebb_val a) {
    return ebb_expand_dims(g, ebb_reduce(g, a, EBB_COMBINE_ADD, (int[]){-2}, 1), -2);
}

/* Takes out of each column of `moved` what would change the length of its vector, or turn the
 * component that LAPACK made real. */
static ebb_val keeping_normalisation(ebb_graph *g, ebb_val vectors, ebb_val moved) {
    ebb_val re = ebb_real(g, vectors), zero = ebb_number_like(g, re, 0);
    ebb_val is_real = ebb_eq(g, ebb_imag(g, vectors), zero);
    ebb_val largest = ebb_argmax(g, ebb_where(g, is_real, ebb_abs(g, re), zero), -2);
    ebb_val rows = ebb_expand_dims(g, ebb_iota(g, EBB_I32, ebb_dim(g, vectors, -1)), 1);
    ebb_val is_fixed = ebb_eq(g, rows, ebb_expand_dims(g, largest, -2));
    ebb_val fixed = column_sums(g, ebb_where(g, is_fixed, re, zero));
    ebb_val turn = column_sums(g, ebb_where(g, is_fixed, ebb_imag(g, moved), zero));
    ebb_val stretch = column_sums(g, ebb_real(g, ebb_tan_mul(g, moved, ebb_conj(g, vectors))));
    ebb_val rate = ebb_complex(g, stretch, ebb_div(g, turn, fixed));
    return ebb_sub(g, moved, ebb_mul(g, rate, vectors));
}

static void eig_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val vectors = e->out[1], mixing = ebb_solve(g, vectors, ebb_matmul(g, d[0], vectors));
    dout[0] = ebb_diagonal(g, mixing, 0);
    ebb_val moved = ebb_matmul(g, vectors, ebb_tan_mul(g, mixing, ebb_inverse_gaps(g, e->out[0])));
    dout[1] = keeping_normalisation(g, vectors, moved);
}

static bool eig_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    (void)out;
    ebb_need_lapack(g, e->prim->name);
    return false;
}

EBB_PRIM(eig_prim, .name = "eig", .tuple = true, .may_give_one = true, .core_rank = 2,
         .jvp = eig_jvp, .batch = ebb_batch_elementwise, .expand = eig_expand,
         .run_unsplit = ebb_eig_run);

ebb_val ebb_eig(ebb_graph *g, ebb_val a, ebb_val *vectors) {
    a = ebb_as_squares(g, "eig", a);
    ebb_type type = ebb_type_of(g, a);
    type.dtype = ebb_complex_of(type.dtype);
    ebb_type types[] = {ebb_ending_in(g, type, 1, 0, NULL), type};
    ebb_val out[2];
    ebb_emit(g, &(ebb_eqn){.prim = &eig_prim, .in = &a, .nin = 1, .types = types, .nout = 2}, out);
    if (vectors)
        *vectors = out[1];
    return out[0];
}
