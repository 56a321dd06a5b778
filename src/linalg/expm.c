/* The matrix exponential by scaling and squaring (Higham 2005). */
#include "ebbtide/numeric.h"
#include "graph/iterate.h"
#include "linalg/matrices.h"

enum { SMALLEST_BRANCHED = 24 }; /* From this side on, a product costs more than a branch. */

/* The even and odd parts of the numerator of the diagonal Pade approximant of odd `degree`. Powers
 * past the sixth come from one product with it, as in Horner's rule. */
static void pade_parts(ebb_graph *g, ebb_val a, int degree, ebb_val *parts) {
    ebb_val powers[4] = {ebb_identity_like(g, a), ebb_matmul(g, a, a)};
    powers[2] = ebb_matmul(g, powers[1], powers[1]);
    powers[3] = ebb_matmul(g, powers[2], powers[1]);
    ebb_val sums[2][2] = {0};
    double coefficient = 1;
    for (int k = 0; k <= degree; k++) {
        int is_high = k >= 8;
        ebb_val term = ebb_scale(g, powers[k / 2 - 3 * is_high], coefficient);
        sums[k % 2][is_high] = ebb_tan_add(g, sums[k % 2][is_high], term);
        coefficient *= (double)(degree - k) / ((k + 1) * (2 * degree - k));
    }
    for (int i = 0; i < 2; i++)
        parts[i] =
            degree < 8 ? sums[i][0] : ebb_add(g, sums[i][0], ebb_matmul(g, powers[3], sums[i][1]));
    parts[1] = ebb_matmul(g, a, parts[1]);
}

/* The approximant less the identity. In f64, degree 7 is exact to rounding up to a norm of 0.95. */
static ebb_val pade(ebb_graph *g, ebb_val a, ebb_val norm, bool single) {
    ebb_val parts[2];
    if (single || ebb_dim(g, a, -1) < SMALLEST_BRANCHED) {
        pade_parts(g, a, single ? 7 : 13, parts);
    } else {
        ebb_closure *degrees[2];
        for (int i = 0; i < 2; i++) {
            ebb_graph *branch = ebb_nest(g);
            pade_parts(branch, a, i ? 13 : 7, parts);
            degrees[i] = ebb_nest_close(branch, parts, 2);
        }
        ebb_switch(g, ebb_any(g, ebb_gt(g, norm, ebb_number_like(g, norm, 0.95))), degrees, 2, NULL,
                   parts);
    }
    ebb_val denominator = ebb_sub(g, parts[0], parts[1]);
    return ebb_solve(g, denominator, ebb_scale(g, parts[1], 2));
}

enum { RUNNING, COUNTS, REST, ONES, NSTATE };

static ebb_val on_diagonal(ebb_graph *g, ebb_val values) {
    ebb_val is_on = ebb_eye(g, EBB_BOOL, ebb_dim(g, values, -1), ebb_dim(g, values, -1), 0);
    return ebb_where(g, is_on, ebb_expand_dims(g, values, -1), ebb_int(g, 0));
}

/* The matrix is REST plus a diagonal of ONES, each 1 or 0. An element near 1 is thus held as its
 * distance from 1, or else the slow rates of a stiff system would be rounded away. */
static void square_step(ebb_graph *g, const void *context, ebb_val *state) {
    (void)context;
    ebb_val zero = ebb_int(g, 0), goes_on = ebb_gt(g, state[COUNTS], zero);
    ebb_val is_near = ebb_lt(g, ebb_abs(g, ebb_diagonal(g, state[REST], 0)), ebb_float(g, 0.5));
    ebb_val ones = ebb_where(g, is_near, state[ONES], zero);
    ebb_val x = ebb_add(g, state[REST], on_diagonal(g, ebb_sub(g, state[ONES], ones)));
    ebb_val both = ebb_add(g, ebb_expand_dims(g, ones, -1), ebb_expand_dims(g, ones, -2));
    ebb_val crossed = ebb_where(g, ebb_eq(g, both, zero), zero, ebb_mul(g, both, x));
    ebb_val square = ebb_add(g, ebb_matmul(g, x, x), crossed);
    state[REST] = ebb_where(g, goes_on, square, x);
    state[ONES] = ones;
    state[COUNTS] = ebb_sub(g, state[COUNTS], ebb_int(g, 1));
    state[RUNNING] = ebb_any(g, ebb_gt(g, state[COUNTS], zero));
}

/* Squares each I + x as many times as its own count says. */
static ebb_val square_repeatedly(ebb_graph *g, ebb_val x, ebb_val counts) {
    ebb_val ones = ebb_full(g, ebb_type_of(g, ebb_diagonal(g, x, 0)), 1);
    ebb_val state[NSTATE] = {ebb_any(g, ebb_gt(g, counts, ebb_int(g, 0))), counts, x, ones};
    ebb_iterate(g, square_step, NULL, state, NSTATE);
    return ebb_add(g, state[REST], on_diagonal(g, state[ONES]));
}

ebb_val ebb_expm(ebb_graph *g, ebb_val a) {
    a = ebb_as_squares(g, "expm", a);
    if (ebb_size(g, a) == 0)
        return a;
    bool single = ebb_part_of(ebb_dtype_of(g, a)) == EBB_F32;
    double largest_norm = single ? 3.925724783138660 : 5.371920351148152;
    ebb_val sizes = ebb_abs(g, ebb_stop_gradient(g, a));
    ebb_val norm = ebb_reduce(g, sizes, EBB_COMBINE_ADD, (int[]){-2}, 1);
    norm = ebb_reduce(g, norm, EBB_COMBINE_MAX, (int[]){-1}, 1);
    ebb_val halvings = ebb_ceil(g, ebb_log2(g, ebb_scale(g, norm, 1 / largest_norm)));
    ebb_val zero = ebb_number_like(g, norm, 0), is_finite = ebb_isfinite(g, norm);
    halvings = ebb_where(g, is_finite, ebb_maximum(g, halvings, zero), zero);
    halvings = ebb_expand_dims(g, ebb_expand_dims(g, halvings, -1), -1);
    ebb_val scaled = ebb_mul(g, a, ebb_exp2(g, ebb_neg(g, halvings)));
    ebb_val root = pade(g, scaled, norm, single);
    return square_repeatedly(g, root, ebb_convert(g, halvings, EBB_I32));
}
