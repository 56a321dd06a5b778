/* Least squares with a sparse Jacobian J. The step x and its residual r solve
 *
 *     r + J x = b,   J' r - damping^2 x = 0
 *
 * which is as sparse as J, even if J has dense rows, and does not square its condition. */
#include "ebbtide/arrange.h"
#include "ebbtide/numeric.h"
#include "ebbtide/transform.h"
#include "optim/iterations.h"

/* With fewer unknowns, or more entries than one in so many, a dense QR is about as quick. */
enum { LEAST_UNKNOWNS = 100, SPARSEST_DENSE = 8 };

static ebb_val transposed_product(ebb_graph *g, const ebb_closure *f, ebb_val y, ebb_val r) {
    ebb_val product = EBB_NONE;
    ebb_apply(g, ebb_vjp(g, f, &y, NULL, &product), &r, &product);
    return product;
}

static ebb_val left_side(ebb_graph *g, const ebb_closure *f, ebb_val both, ebb_val y,
                         ebb_val damping) {
    int64_t rows = ebb_size(g, both) - ebb_size(g, y);
    ebb_val r = ebb_slice_axis(g, both, 0, 0, rows), parts[2] = {EBB_NONE, EBB_NONE};
    ebb_val x = ebb_slice_axis(g, both, 0, rows, ebb_size(g, both));
    ebb_apply(g, ebb_linearised(g, f, &y), &x, &parts[0]);
    parts[0] = ebb_add(g, r, parts[0]);
    parts[1] = transposed_product(g, f, y, r);
    if (!ebb_is_none(damping))
        parts[1] = ebb_sub(g, parts[1], ebb_mul(g, ebb_square(g, damping), x));
    return ebb_concatenate(g, parts, 2, 0);
}

ebb_structure ebb_fit_structure(ebb_graph *outer, const ebb_nonlinear_problem *p, bool is_damped) {
    ebb_type vector = ebb_closure_input_type(p->f, 0);
    int64_t n = ebb_type_size(vector), rows = ebb_type_size(ebb_closure_output_type(p->f, 0));
    bool is_free = p->linear_solver == EBB_LINEAR_AUTO;
    if (ebb_is_dense_solver(p->linear_solver) ||
        (is_free && (n < LEAST_UNKNOWNS || rows < n || p->reverse)))
        return (ebb_structure){0};
    ebb_graph *g = ebb_nest(outer);
    ebb_val both = ebb_input(g, ebb_type_make(vector.dtype, 1, (int64_t[]){rows + n}));
    ebb_val y = ebb_input(g, vector);
    both = left_side(g, p->f, both, y, is_damped ? ebb_input(g, vector) : EBB_NONE);
    const ebb_closure *system = ebb_nest_close(g, &both, 1);
    return is_free ? ebb_structure_within(outer, system, rows + n + 2 * rows * n / SPARSEST_DENSE)
                   : ebb_structure_of(outer, system, p->linear_solver);
}

ebb_val ebb_fit_step(ebb_graph *g, const ebb_analysed_problem *p, ebb_val y, ebb_val b,
                     ebb_val damping) {
    ebb_val target = ebb_concatenate(g, (ebb_val[]){b, ebb_zeros(g, ebb_type_of(g, y))}, 2, 0);
    ebb_graph *in = ebb_nest(g);
    ebb_val image = left_side(in, p->problem.f, ebb_input(in, ebb_type_of(g, target)), y, damping);
    ebb_val both = ebb_solve_map(g, &p->structure, ebb_nest_close(in, &image, 1), target);
    return ebb_slice_axis(g, both, 0, ebb_size(g, b), ebb_size(g, both));
}

/* Two products with vectors that have no pattern, and a mean square of 1 between them. */
ebb_val ebb_rough_lengths(ebb_graph *g, const ebb_closure *f, ebb_val y) {
    ebb_val places = ebb_iota(g, EBB_F64, ebb_type_size(ebb_closure_output_type(f, 0)));
    ebb_val angles = ebb_scale(g, ebb_square(g, places), 1.1);
    ebb_val sines = ebb_convert(g, ebb_sin(g, angles), ebb_dtype_of(g, y));
    ebb_val cosines = ebb_convert(g, ebb_cos(g, angles), ebb_dtype_of(g, y));
    ebb_val first = transposed_product(g, f, y, sines);
    return ebb_stop_gradient(g, ebb_hypot(g, first, transposed_product(g, f, y, cosines)));
}

/* The objective's Hessian would be dense if a row of J is. The equations r = f(y), J' r = 0 are
 * not. */
ebb_val ebb_as_sparse_fit(ebb_graph *g, const ebb_closure *f, ebb_val y) {
    ebb_val parts[2] = {EBB_NONE, y};
    ebb_apply(g, f, &y, &parts[0]);
    ebb_val both = ebb_stop_gradient(g, ebb_concatenate(g, parts, 2, 0));
    int64_t rows = ebb_size(g, parts[0]), size = ebb_size(g, both);
    ebb_graph *in = ebb_nest(g);
    ebb_val z = ebb_input(in, ebb_type_of(g, both)), r = ebb_slice_axis(in, z, 0, 0, rows);
    y = ebb_slice_axis(in, z, 0, rows, size);
    ebb_apply(in, f, &y, &parts[0]);
    parts[0] = ebb_sub(in, r, parts[0]);
    parts[1] = transposed_product(in, f, y, r);
    z = ebb_concatenate(in, parts, 2, 0);
    return ebb_slice_axis(g, ebb_as_root(g, ebb_nest_close(in, &z, 1), both), 0, rows, size);
}
