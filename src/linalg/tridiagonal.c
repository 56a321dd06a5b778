#include "linalg/tridiagonal.h"

#include "linalg/matrices.h"

/* An equation is its three coefficients from the pivot's column on, and its right-hand side. */
enum { FIRST, SECOND, THIRD, RIGHT, NPARTS };

static void read_parts(ebb_graph *step, ebb_graph *g, const ebb_val *like, ebb_val *parts) {
    for (int i = 0; i < NPARTS; i++)
        parts[i] = ebb_input(step, ebb_type_of(g, like[i]));
}

/* (what is left of the equations so far, the next equation) -> (what is left, the pivot's). */
static ebb_closure *elimination(ebb_graph *g, const ebb_val *like) {
    ebb_graph *step = ebb_nest(g);
    ebb_val held[NPARTS], next[NPARTS], other[NPARTS], out[2 * NPARTS], *pivot = out + NPARTS;
    read_parts(step, g, like, held);
    read_parts(step, g, like, next);
    ebb_val size = ebb_abs(step, held[FIRST]);
    ebb_val swaps = ebb_gt(step, ebb_abs(step, next[FIRST]), size);
    for (int i = 0; i < NPARTS; i++) {
        pivot[i] = ebb_where(step, swaps, next[i], held[i]);
        other[i] = ebb_where(step, swaps, held[i], next[i]);
    }
    ebb_val factor = ebb_div(step, other[FIRST], pivot[FIRST]);
    for (int i = SECOND; i < NPARTS; i++)
        out[i == RIGHT ? i : i - 1] = ebb_sub(step, other[i], ebb_mul(step, factor, pivot[i]));
    out[THIRD] = ebb_zeros(step, ebb_type_of(g, like[THIRD]));
    return ebb_nest_close(step, out, sizeof out / sizeof *out);
}

/* (the two unknowns after this one, its equation) -> (this and the next, this). */
static ebb_closure *substitution(ebb_graph *g, const ebb_val *like) {
    ebb_graph *step = ebb_nest(g);
    ebb_val next = ebb_input(step, ebb_type_of(g, like[RIGHT]));
    ebb_val after = ebb_input(step, ebb_type_of(g, like[RIGHT])), row[NPARTS];
    read_parts(step, g, like, row);
    ebb_val x = ebb_sub(step, row[RIGHT], ebb_mul(step, row[THIRD], after));
    x = ebb_div(step, ebb_sub(step, x, ebb_mul(step, row[SECOND], next)), row[FIRST]);
    return ebb_nest_close(step, (ebb_val[]){x, next, x}, 3);
}

/* Puts the equations along the first axis, and one of zeros after them to flush out the last. */
static bool as_equations(ebb_graph *g, ebb_val *rows) {
    ebb_promote_all(g, rows, NPARTS);
    ebb_type right = ebb_type_of(g, rows[RIGHT]), diagonal = right;
    diagonal.rank--;
    for (int i = 0; i < RIGHT; i++)
        if (right.rank < 2 || !ebb_same_shape(ebb_type_of(g, rows[i]), diagonal))
            ebb_graph_fail(g, EBB_ERR_SHAPE,
                           "a diagonal of shape %s does not suit a right-hand side of shape %s",
                           ebb_shape_text(ebb_type_of(g, rows[i])).text,
                           ebb_shape_text(right).text);
    for (int i = 0; i < NPARTS; i++) {
        ebb_val x =
            ebb_as_matrices(g, "solve", i == RIGHT ? rows[i] : ebb_expand_dims(g, rows[i], -1));
        x = ebb_moveaxis(g, x, -2, 0);
        int64_t unused = i == THIRD && ebb_dim(g, x, 0) > 0;
        x = ebb_slice_axis(g, x, 0, 0, ebb_dim(g, x, 0) - unused);
        rows[i] = ebb_pad(g, x, 0, 0, 1 + unused, ebb_number_like(g, x, 0));
    }
    return !ebb_graph_failed(g);
}

ebb_val ebb_solve_tridiagonal(ebb_graph *g, ebb_val below, ebb_val on, ebb_val above, ebb_val b) {
    ebb_val rows[] = {below, on, above, b}, args[2 * NPARTS], out[2 * NPARTS];
    if (!as_equations(g, rows))
        return ebb_poison();
    int64_t n = ebb_dim(g, b, -2);
    args[FIRST] = ebb_at(g, rows[SECOND], 0);
    args[SECOND] = ebb_at(g, rows[THIRD], 0);
    args[THIRD] = ebb_zeros(g, ebb_type_of(g, args[FIRST]));
    args[RIGHT] = ebb_at(g, rows[RIGHT], 0);
    for (int i = 0; i < NPARTS; i++)
        args[NPARTS + i] = ebb_slice_axis(g, rows[i], 0, 1, n + 1);
    ebb_scan(g, elimination(g, args), args, NPARTS, n, false, out);

    ebb_val *back = out + NPARTS - 2, solved[3] = {{0}};
    back[0] = back[1] = ebb_zeros(g, ebb_type_of(g, args[RIGHT]));
    ebb_scan(g, substitution(g, args), back, 2, n, true, solved);
    return ebb_graph_failed(g) ? ebb_poison() : ebb_moveaxis(g, solved[2], 0, -2);
}
