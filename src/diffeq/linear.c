/* Substitution is one long chain of divisions, and each stage waits for the last one's. A product
 * with the inverse has no chain, so small systems are inverted. It is the transpose that is
 * inverted: X A is then I to rounding, which makes X b as accurate as a solve with LU factors
 * (Druinsky and Toledo 2012). */
#include "diffeq/linear.h"

#include <math.h>

#include "diffeq/mass.h"
#include "diffeq/solve.h"
#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "ebbtide/transform.h"
#include "linalg/matrices.h"

/* Beyond this, inverting costs more than the eight solves of a step save. */
enum { LARGEST_INVERTED = 32 };

/* Up to here ebb_inverse, written out in scalars, is as quick to compile as a loop. */
enum { LARGEST_UNROLLED = 3 };

enum { LARGEST_ON_LANES = 4 };

/* With so many unknowns for each node of the field, compiling every stage takes less time than it
 * saves: their sums then share passes over memory. */
enum { LEAST_UNROLLED_SIZE = 100 };

/* An inverse, or a sparse factor, has a scalar in place of the permutation. */
enum { FACTOR, PERMUTATION };

/* One step of Gauss and Jordan's elimination in place, as the body of a scan:
 * (a, infinity for each row that has been a pivot's, column) -> (both of those, the pivot's row).
 * A used row loses even to a zero, so that a singular matrix has no finite inverse. */
static ebb_closure *elimination(ebb_graph *outer, ebb_type matrix) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val a = ebb_input(g, matrix), used = ebb_input(g, ebb_row_type(matrix));
    ebb_val j = ebb_input(g, ebb_scalar_type(EBB_I32));
    ebb_val places = ebb_iota(g, EBB_I32, matrix.shape[0]), zero = ebb_float(g, 0);
    ebb_val column = ebb_row_at(g, ebb_matrix_transpose(g, a), j);
    ebb_val sizes = ebb_sub(g, ebb_abs(g, column), used);
    ebb_val p = ebb_convert(g, ebb_argmax(g, sizes, 0), EBB_I32);
    ebb_val in_column = ebb_eq(g, places, j), one = ebb_float(g, 1);
    ebb_val row = ebb_where(g, in_column, one, ebb_row_at(g, a, p));
    row = ebb_div(g, row, ebb_row_at(g, column, p));
    ebb_val change = ebb_mul(g, ebb_expand_dims(g, column, 1), row);
    ebb_val out[3];
    out[0] = ebb_with_row(g, ebb_sub(g, ebb_where(g, in_column, zero, a), change), p, row);
    out[1] = ebb_where(g, ebb_eq(g, places, p), ebb_float(g, INFINITY), used);
    out[2] = p;
    return ebb_nest_close(g, out, 3);
}

/* Rows are never swapped, so entry (p_i, j) ends up holding entry (i, p_j) of the inverse. */
static bool invert_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_type type = e->types[0];
    int64_t n = type.shape[0];
    ebb_val places = ebb_iota(g, EBB_I32, n), results[3];
    ebb_val args[3] = {e->in[0], ebb_full(g, ebb_row_type(type), 0), places};
    ebb_scan(g, elimination(g, type), args, 2, n, false, results);
    ebb_val order = results[2];
    ebb_val reverse = ebb_scatter(g, places, places, &order, 1, EBB_COMBINE_SET);
    ebb_val entries[2] = {ebb_expand_dims(g, order, 1), reverse};
    *out = ebb_gather(g, results[0], entries, 2);
    return true;
}

static void invert_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    *dout = ebb_neg(g, ebb_matmul(g, ebb_matmul(g, e->out[0], d[0]), e->out[0]));
}

/* Generated code, which at these sizes is faster than the kernels behind ebb_inverse. */
EBB_PRIM(invert_primitive, .name = "invert", .jvp = invert_jvp, .expand = invert_expand);

/* Any other factorisation that is asked for gives the inverse. */
static bool is_by_elimination(const ebb_ode_plan *plan) {
    return plan->options->linear_solver < EBB_LINEAR_QR;
}

static void factorise_dense(ebb_graph *g, const ebb_ode_plan *plan, ebb_val matrix,
                            ebb_val *factors) {
    int64_t n = ebb_dim(g, matrix, 0);
    bool may_batch = !plan->final && !plan->nmemo;
    /* Factors in scalars keep a batch on lanes, which products with a wider matrix do not. */
    bool suits_lanes = may_batch && n > LARGEST_ON_LANES && n <= EBB_SMALL_MATRIX;
    if (is_by_elimination(plan) && (n > LARGEST_INVERTED || suits_lanes)) {
        ebb_lu_factors lu = ebb_lu_factor(g, matrix);
        factors[FACTOR] = lu.lu;
        factors[PERMUTATION] = lu.permutation;
        return;
    }
    ebb_val flipped = ebb_matrix_transpose(g, matrix);
    if (!is_by_elimination(plan))
        factors[FACTOR] = ebb_solve_dense(g, plan->options->linear_solver, plan->options->cutoff,
                                          flipped, ebb_eye(g, ebb_dtype_of(g, matrix), n, n, 0));
    else if (n <= LARGEST_UNROLLED)
        factors[FACTOR] = ebb_inverse(g, flipped);
    else
        factors[FACTOR] =
            ebb_emit_one(g, &invert_primitive, ebb_type_of(g, flipped), &flipped, 1, NULL, 0);
    factors[PERMUTATION] = ebb_int_as(g, EBB_I32, 0);
}

bool ebb_ode_seeks_structure(ebb_graph *g, const ebb_ode_problem *problem,
                             const ebb_ode_options *options) {
    const ebb_ode_scheme *scheme = ebb_ode_scheme_of(options);
    int64_t size = 0;
    for (size_t i = 0; i < problem->ny; i++)
        size += ebb_size(g, problem->y0[i]) << ebb_is_complex(ebb_dtype_of(g, problem->y0[i]));
    return scheme && scheme->stiff && !problem->control &&
           ebb_seeks_structure(size, options->linear_solver);
}

void ebb_ode_find_structure(ebb_graph *outer, ebb_ode_plan *plan) {
    if (!ebb_ode_seeks_structure(outer, plan->problem, plan->options))
        return;
    const ebb_ode_plan *implicit = plan;
    if (plan->stiff_field && plan->tableau->explicit_a)
        implicit = ebb_ode_with_field(outer, plan, plan->stiff_field);
    ebb_type vector = ebb_type_of(outer, ebb_join_arrays(outer, plan->y0, plan->ny));
    ebb_graph *g = ebb_nest(outer);
    ebb_val y = ebb_input(g, vector), t = ebb_input(g, ebb_scalar_type(EBB_F64));
    ebb_val rates = ebb_ode_flat_rates(g, implicit, &(ebb_ode_step){0}, t, y);
    ebb_val both = ebb_sub(g, ebb_ode_times_mass(g, plan, y), rates);
    plan->structure =
        ebb_structure_for_steps(outer, ebb_nest_close(g, &both, 1), plan->options->linear_solver);
    if (plan->structure.kind == EBB_STRUCTURE_SPARSE && plan->scheme->step == ebb_rosenbrock_step &&
        ebb_type_size(vector) >= LEAST_UNROLLED_SIZE * (int64_t)plan->problem->field->body->nnodes)
        plan->looped = false;
}

ebb_val ebb_finite_slopes(ebb_graph *g, ebb_val slopes) {
    ebb_val is_finite = ebb_isfinite(g, slopes);
    return ebb_where(g, is_finite, slopes, ebb_float(g, 0));
}

ebb_val ebb_ode_slopes(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step, ebb_val t,
                       ebb_val y) {
    ebb_closure *field = ebb_ode_flat_field(g, plan, step, t, ebb_type_of(g, y));
    ebb_val rates = EBB_NONE, jacobian = EBB_NONE;
    if (plan->structure.kind)
        jacobian = ebb_compress(g, &plan->structure, ebb_linearised(g, field, &y));
    else
        ebb_jacfwd(g, field, &y, 0, &rates, &jacobian);
    return ebb_finite_slopes(g, jacobian);
}

static ebb_closure *mass_map(ebb_graph *outer, const ebb_ode_plan *plan, ebb_type vector) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val x = ebb_ode_times_mass(g, plan, ebb_input(g, vector));
    return ebb_nest_close(g, &x, 1);
}

void ebb_ode_factorise(ebb_graph *g, const ebb_ode_plan *plan, ebb_val slopes, ebb_val c,
                       ebb_val *factors) {
    ebb_type vector = ebb_type_of(g, ebb_join_arrays(g, plan->y0, plan->ny));
    ebb_val scaled = ebb_times_scalar(g, slopes, c);
    if (plan->structure.kind) {
        ebb_val mass = ebb_compress(g, &plan->structure, mass_map(g, plan, vector));
        factors[FACTOR] = ebb_factorise_compressed(g, &plan->structure, ebb_sub(g, mass, scaled));
        factors[PERMUTATION] = ebb_int_as(g, EBB_I32, 0);
        return;
    }
    int64_t n = ebb_type_size(vector);
    ebb_val mass = plan->mass;
    if (ebb_is_none(mass) || ebb_rank(g, mass) == 1)
        mass = ebb_ode_times_mass(g, plan, ebb_eye(g, vector.dtype, n, n, 0));
    factorise_dense(g, plan, ebb_sub(g, mass, scaled), factors);
}

ebb_val ebb_blank_slopes(ebb_graph *g, const ebb_ode_plan *plan, ebb_type vector) {
    if (!plan->structure.kind)
        return ebb_filled_rows(g, ebb_type_size(vector), vector, 0);
    return ebb_zeros(g,
                     ebb_type_of(g, ebb_compress(g, &plan->structure, mass_map(g, plan, vector))));
}

void ebb_blank_factors(ebb_graph *g, const ebb_ode_plan *plan, ebb_type vector, ebb_val *factors) {
    int64_t n = ebb_type_size(vector);
    bool is_dense = !plan->structure.kind;
    factors[FACTOR] =
        is_dense ? ebb_filled_rows(g, n, vector, 0) : ebb_blank_sparse_factors(g, &plan->structure);
    factors[PERMUTATION] = is_dense && is_by_elimination(plan) && n > LARGEST_INVERTED
                               ? ebb_iota(g, EBB_I32, n)
                               : ebb_int_as(g, EBB_I32, 0);
}

const ebb_closure *ebb_ode_map(ebb_graph *outer, const ebb_ode_plan *plan, const ebb_ode_step *step,
                               ebb_val t, ebb_val y, ebb_val c, bool exact) {
    if (!plan->structure.kind ||
        (plan->structure.kind == EBB_STRUCTURE_SPARSE && (plan->final || !exact)))
        return NULL;
    ebb_graph *g = ebb_nest(outer);
    ebb_type vector = ebb_type_of(g, y);
    ebb_val x = ebb_input(g, vector), change = EBB_NONE;
    ebb_apply(g, ebb_linearised(g, ebb_ode_flat_field(g, plan, step, t, vector), &y), &x, &change);
    ebb_val image = ebb_sub(g, ebb_ode_times_mass(g, plan, x), ebb_times_scalar(g, change, c));
    return ebb_nest_close(g, &image, 1);
}

ebb_val ebb_solve_with_factors(ebb_graph *g, const ebb_ode_plan *plan, const ebb_val *factors,
                               const ebb_closure *map, ebb_val vector) {
    if (plan->structure.kind)
        return ebb_solve_structured(g, &plan->structure, factors[FACTOR], map, vector);
    if (ebb_rank(g, factors[PERMUTATION]) == 0)
        return ebb_matmul(g, vector, factors[FACTOR]);
    ebb_lu_factors lu = {.lu = factors[FACTOR], .permutation = factors[PERMUTATION]};
    return ebb_lu_solve(g, lu, vector, false);
}

ebb_val ebb_ode_newton_weights(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                               double scale) {
    const ebb_ode_options *o = plan->options;
    ebb_val rtol = ebb_is_none(o->newton_rtol) ? plan->rtol : o->newton_rtol;
    ebb_val atol = ebb_is_none(o->newton_atol) ? plan->atol : o->newton_atol;
    ebb_val *scales = ebb_ode_list(g, plan, plan->ny);
    for (size_t i = 0; i < plan->ny; i++) {
        ebb_dtype dtype = ebb_dtype_of(g, plan->y0[i]);
        ebb_val least = ebb_float_as(g, dtype, 1000 * ebb_epsilon_of(dtype));
        ebb_val relative = ebb_maximum(g, ebb_convert(g, rtol, dtype), least);
        ebb_val absolute = ebb_shift(g, ebb_convert(g, atol, dtype), ebb_smallest_normal(dtype));
        scales[i] = ebb_add(g, absolute, ebb_mul(g, relative, ebb_abs(g, step->y[i])));
    }
    return ebb_div(g, ebb_float(g, scale), ebb_join_arrays(g, scales, plan->ny));
}

ebb_val ebb_weighted_rms(ebb_graph *g, ebb_val x, ebb_val weights) {
    ebb_val squares = ebb_convert(g, ebb_sum(g, ebb_square(g, ebb_mul(g, x, weights))), EBB_F64);
    return ebb_sqrt(g, ebb_scale(g, squares, 1 / fmax(1, (double)ebb_size(g, x))));
}
