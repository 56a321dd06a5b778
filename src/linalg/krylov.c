#include "linalg/krylov.h"

#include <math.h>

#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "graph/iterate.h"
#include "linalg/matrices.h"
#include "ops/integers.h"

/* Every method's state starts with these. */
enum { RUNNING, STEPS, SOLUTION, RESIDUAL, NCOMMON };

typedef struct {
    const ebb_krylov_problem *problem;
    ebb_val unit, b; /* The solver counts in this unit, so that its squares stay in range. */
    ebb_val goal;    /* For the norm of the residual. */
    int64_t restart;
    ebb_val scale; /* The larger of the norms of b and of the first residual. */
} solver;

static ebb_val applied(ebb_graph *g, const ebb_closure *f, ebb_val x) {
    ebb_val y = ebb_poison();
    if (ebb_closure_ninputs(f) != 1 || ebb_closure_noutputs(f) != 1)
        return ebb_graph_fail(g, EBB_ERR_VALUE, "an operator must map one vector to another");
    ebb_apply(g, f, &x, &y);
    return y;
}

static ebb_val dot(ebb_graph *g, ebb_val x, ebb_val y) {
    return ebb_sum(g, ebb_mul(g, x, y));
}

static ebb_val norm(ebb_graph *g, ebb_val x) {
    return ebb_sqrt(g, dot(g, x, x));
}

/* x + factor y */
static ebb_val moved(ebb_graph *g, ebb_val x, ebb_val factor, ebb_val y) {
    return ebb_add(g, x, ebb_mul(g, factor, y));
}

/* x / y, but 0 where y is: the method has then converged or broken down. */
static ebb_val ratio(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val zero = ebb_number_like(g, y, 0), vanishes = ebb_eq(g, y, zero);
    return ebb_where(g, vanishes, zero, ebb_div(g, x, y));
}

static ebb_val residual_at(ebb_graph *g, const solver *s, ebb_val x) {
    return ebb_sub(g, s->b, applied(g, s->problem->product, x));
}

static void decide(ebb_graph *g, const solver *s, ebb_val *state) {
    ebb_val is_far = ebb_gt(g, norm(g, state[RESIDUAL]), s->goal);
    state[RUNNING] = ebb_and(g, is_far, ebb_lt(g, state[STEPS], s->problem->max_steps));
}

static void count_step(ebb_graph *g, const solver *s, ebb_val *state) {
    state[STEPS] = ebb_add(g, state[STEPS], ebb_int(g, 1));
    decide(g, s, state);
}

/* A power of two near the largest element of b, or near 1 if b is zero. */
static ebb_val unit_of(ebb_graph *g, ebb_val b) {
    ebb_val largest = ebb_vector_norm(g, ebb_stop_gradient(g, b), INFINITY, (int[]){0}, 1);
    return ebb_ldexp(g, ebb_number_like(g, b, 0.5), ebb_binary_exponent(g, largest));
}

static solver start(ebb_graph *g, const ebb_krylov_problem *p, ebb_val *state) {
    solver s = {p, .unit = unit_of(g, p->b)};
    s.b = ebb_div(g, p->b, s.unit);
    s.scale = norm(g, s.b);
    s.goal = ebb_maximum(g, ebb_mul(g, p->rtol, s.scale), ebb_div(g, p->atol, s.unit));
    state[STEPS] = ebb_int_as(g, EBB_I64, 0);
    state[SOLUTION] = ebb_div(g, p->guess, s.unit);
    state[RESIDUAL] = residual_at(g, &s, state[SOLUTION]);
    s.scale = ebb_maximum(g, s.scale, norm(g, state[RESIDUAL]));
    decide(g, &s, state);
    return s;
}

/* How much of b may be left by rounding alone, in a system that is not well conditioned. */
static double attainable(ebb_graph *g, ebb_val b) {
    return ebb_dtype_of(g, b) == EBB_F32 ? 0x1p-11 : 0x1p-26;
}

/* A residual that is not a number stops the iteration, and must show in the answer. */
static ebb_val answer(ebb_graph *g, const solver *s, const ebb_val *state) {
    ebb_val size = norm(g, state[RESIDUAL]), is_sound = ebb_isfinite(g, size);
    if (s->problem->insists) {
        ebb_val floor = ebb_scale(g, s->scale, attainable(g, size));
        is_sound = ebb_le(g, size, ebb_scale(g, ebb_maximum(g, s->goal, floor), 4));
    }
    return ebb_where(g, is_sound, ebb_mul(g, state[SOLUTION], s->unit),
                     ebb_number_like(g, size, NAN));
}

/* The true residual drifts a little from the one that a recurrence tracks. */
ebb_val ebb_krylov_status(ebb_graph *g, ebb_val residual, ebb_val b, ebb_val rtol, ebb_val atol) {
    ebb_val share = ebb_shift(g, rtol, attainable(g, b) / 16);
    ebb_val unit = unit_of(g, b), size = norm(g, ebb_div(g, residual, unit));
    ebb_val goal = ebb_mul(g, share, norm(g, ebb_div(g, b, unit)));
    goal = ebb_maximum(g, goal, ebb_div(g, atol, unit));
    ebb_val is_far = ebb_convert(g, ebb_gt(g, size, ebb_scale(g, goal, 2)), ebb_default_int(g));
    return ebb_where(g, ebb_isfinite(g, size), is_far, ebb_int(g, -1));
}

enum { DIRECTION = NCOMMON, ALIGNMENT, NCG };

static void cg_step(ebb_graph *g, const void *context, ebb_val *state) {
    const solver *s = context;
    ebb_val guess = applied(g, s->problem->preconditioner, state[RESIDUAL]);
    ebb_val alignment = dot(g, state[RESIDUAL], guess);
    ebb_val direction = moved(g, guess, ratio(g, alignment, state[ALIGNMENT]), state[DIRECTION]);
    ebb_val image = applied(g, s->problem->product, direction);
    ebb_val length = ebb_div(g, alignment, dot(g, direction, image));
    state[SOLUTION] = moved(g, state[SOLUTION], length, direction);
    state[RESIDUAL] = moved(g, state[RESIDUAL], ebb_neg(g, length), image);
    state[DIRECTION] = direction;
    state[ALIGNMENT] = alignment;
    count_step(g, s, state);
}

ebb_val ebb_conjugate_gradients(ebb_graph *g, const ebb_krylov_problem *p) {
    ebb_val state[NCG];
    solver s = start(g, p, state);
    /* Far below rounding only the recurrence still falls, until it would divide 0 by 0. */
    double deepest = ebb_dtype_of(g, p->b) == EBB_F32 ? 0x1p-32 : 0x1p-64;
    s.goal = ebb_maximum(g, s.goal, ebb_scale(g, norm(g, state[RESIDUAL]), deepest));
    state[DIRECTION] = ebb_zeros(g, ebb_type_of(g, p->b));
    state[ALIGNMENT] = ebb_number_like(g, p->b, 0);
    ebb_iterate(g, cg_step, &s, state, NCG);
    return answer(g, &s, state);
}

/* DIRECTION holds p - omega a p, and ALIGNMENT holds rho omega / alpha: all that the next step
 * needs of them. */
enum { SHADOW = NCG, NBICGSTAB };

static void bicgstab_step(ebb_graph *g, const void *context, ebb_val *state) {
    const solver *s = context;
    const ebb_krylov_problem *p = s->problem;
    ebb_val r = state[RESIDUAL], zero = ebb_number_like(g, r, 0);
    /* After a breakdown the method starts again from where it is. */
    ebb_val rho = dot(g, state[SHADOW], r);
    ebb_val afresh = ebb_eq(g, rho, zero);
    afresh = ebb_or(g, afresh, ebb_eq(g, state[ALIGNMENT], zero));
    state[SHADOW] = ebb_where(g, afresh, r, state[SHADOW]);
    rho = ebb_where(g, afresh, dot(g, r, r), rho);
    ebb_val kept = ebb_where(g, afresh, zero, ratio(g, rho, state[ALIGNMENT]));
    ebb_val direction = moved(g, r, kept, state[DIRECTION]);

    ebb_val first = applied(g, p->preconditioner, direction);
    ebb_val image = applied(g, p->product, first);
    ebb_val overlap = dot(g, state[SHADOW], image), alpha = ratio(g, rho, overlap);
    r = moved(g, r, ebb_neg(g, alpha), image);
    ebb_val second = applied(g, p->preconditioner, r), turned = applied(g, p->product, second);
    ebb_val along = dot(g, turned, r), omega = ratio(g, along, dot(g, turned, turned));

    state[SOLUTION] = moved(g, moved(g, state[SOLUTION], alpha, first), omega, second);
    state[RESIDUAL] = moved(g, r, ebb_neg(g, omega), turned);
    state[DIRECTION] = moved(g, direction, ebb_neg(g, omega), image);
    state[ALIGNMENT] = ebb_mul(g, overlap, omega);
    count_step(g, s, state);
}

ebb_val ebb_bicgstab(ebb_graph *g, const ebb_krylov_problem *p) {
    ebb_val state[NBICGSTAB];
    solver s = start(g, p, state);
    state[DIRECTION] = state[SHADOW] = ebb_zeros(g, ebb_type_of(g, p->b));
    state[ALIGNMENT] = ebb_number_like(g, p->b, 0);
    ebb_iterate(g, bicgstab_step, &s, state, NBICGSTAB);
    return answer(g, &s, state);
}

/* One cycle of GMRES. Rows of BASIS are orthonormal, and zero until they are reached. ROTATIONS is
 * the product of the Givens rotations so far, and row k of TRIANGLE is the rotated column k of the
 * Hessenberg matrix. The preconditioner is on the right, so the residual tracked is the true one.
 */
enum { BASIS = STEPS + 1, ROTATIONS, TRIANGLE, NCYCLE };

typedef struct {
    const solver *solver;
    ebb_val size; /* Of the first residual. */
} cycle;

static ebb_val row_of(ebb_graph *g, ebb_val x, ebb_val row) {
    return ebb_gather(g, x, &row, 1);
}

static ebb_val with_row(ebb_graph *g, ebb_val x, ebb_val row, ebb_val values) {
    ebb_val starts[] = {row, ebb_int(g, 0)};
    return ebb_update(g, x, ebb_expand_dims(g, values, 0), starts, NULL, EBB_COMBINE_SET);
}

/* Takes from *w its part in the basis, and gives that part. Twice is enough to undo rounding. */
static ebb_val orthogonalise(ebb_graph *g, ebb_val basis, ebb_val *w) {
    ebb_val parts[2];
    for (int pass = 0; pass < 2; pass++) {
        parts[pass] = ebb_matmul(g, basis, *w);
        *w = ebb_sub(g, *w, ebb_matmul(g, parts[pass], basis));
    }
    return ebb_add(g, parts[0], parts[1]);
}

static void arnoldi_step(ebb_graph *g, const void *context, ebb_val *state) {
    const cycle *c = context;
    const solver *s = c->solver;
    ebb_val k = state[STEPS], next = ebb_add(g, k, ebb_int(g, 1));
    ebb_val w = applied(g, s->problem->preconditioner, row_of(g, state[BASIS], k));
    w = applied(g, s->problem->product, w);
    ebb_val whole = norm(g, w);
    ebb_val column = ebb_matmul(g, state[ROTATIONS], orthogonalise(g, state[BASIS], &w));
    /* What is left may be only rounding: then the basis holds the solution. */
    ebb_val below = norm(g, w), zero = ebb_number_like(g, w, 0);
    ebb_val noise = ebb_scale(g, whole, ebb_dtype_of(g, w) == EBB_F32 ? 0x1p-23 : 0x1p-52);
    below = ebb_where(g, ebb_le(g, below, noise), zero, below);
    state[BASIS] = with_row(g, state[BASIS], next, ratio(g, w, below));

    ebb_val above = row_of(g, column, k), above_squared = ebb_square(g, above);
    ebb_val radius = ebb_sqrt(g, moved(g, above_squared, below, below));
    ebb_val cosine = ratio(g, above, radius), sine = ratio(g, below, radius);
    ebb_val upper = row_of(g, state[ROTATIONS], k), lower = row_of(g, state[ROTATIONS], next);
    ebb_val new_upper = moved(g, ebb_mul(g, cosine, upper), sine, lower);
    ebb_val new_lower = ebb_mul(g, cosine, lower);
    new_lower = moved(g, new_lower, ebb_neg(g, sine), upper);
    state[ROTATIONS] = with_row(g, with_row(g, state[ROTATIONS], k, new_upper), next, new_lower);
    radius = ebb_where(g, ebb_eq(g, radius, zero), whole, radius);
    column = ebb_scatter(g, column, ebb_where(g, ebb_eq(g, radius, zero), c->size, radius), &k, 1,
                         EBB_COMBINE_SET);
    state[TRIANGLE] = with_row(g, state[TRIANGLE], k, ebb_slice_axis(g, column, 0, 0, s->restart));

    ebb_val left = ebb_mul(g, c->size, ebb_abs(g, ebb_at(g, new_lower, 0)));
    ebb_val is_far = ebb_gt(g, left, s->goal);
    state[RUNNING] = ebb_and(g, is_far, ebb_lt(g, next, ebb_int(g, s->restart)));
    state[STEPS] = next;
}

static void gmres_step(ebb_graph *g, const void *context, ebb_val *outer) {
    const solver *s = context;
    int64_t m = s->restart;
    ebb_val r = outer[RESIDUAL], state[NCYCLE];
    ebb_dtype dtype = ebb_dtype_of(g, r);
    cycle c = {s, norm(g, r)};
    state[RUNNING] = ebb_bool(g, true);
    state[STEPS] = ebb_int_as(g, EBB_I64, 0);
    state[BASIS] = ebb_zeros(g, ebb_stacked_type(g, ebb_type_of(g, r), m + 1));
    state[BASIS] = with_row(g, state[BASIS], state[STEPS], ebb_div(g, r, c.size));
    state[ROTATIONS] = ebb_eye(g, dtype, m + 1, m + 1, 0);
    state[TRIANGLE] = ebb_eye(g, dtype, m, m, 0);
    ebb_iterate(g, arnoldi_step, &c, state, NCYCLE);

    ebb_val target = ebb_at(g, ebb_matrix_transpose(g, state[ROTATIONS]), 0);
    target = ebb_mul(g, c.size, ebb_slice_axis(g, target, 0, 0, m));
    ebb_val is_reached = ebb_lt(g, ebb_iota(g, EBB_I64, m), state[STEPS]);
    target = ebb_where(g, is_reached, target, ebb_number_like(g, r, 0));
    ebb_val weights = ebb_solve_triangular(g, state[TRIANGLE], target, EBB_LOWER | EBB_TRANSPOSED);
    ebb_val change = ebb_matmul(g, weights, ebb_slice_axis(g, state[BASIS], 0, 0, m));
    outer[SOLUTION] = ebb_add(g, outer[SOLUTION], applied(g, s->problem->preconditioner, change));
    outer[RESIDUAL] = residual_at(g, s, outer[SOLUTION]);
    count_step(g, s, outer);
    /* A cycle that gains nothing would only be repeated. */
    outer[RUNNING] = ebb_and(g, outer[RUNNING], ebb_lt(g, norm(g, outer[RESIDUAL]), c.size));
}

ebb_val ebb_gmres(ebb_graph *g, const ebb_krylov_problem *p, int64_t restart) {
    if (restart < 1)
        return ebb_graph_fail(g, EBB_ERR_VALUE, "gmres needs restart to be at least 1");
    int64_t size = ebb_size(g, p->b);
    if (size == 0)
        return p->guess;
    ebb_val state[NCOMMON];
    solver s = start(g, p, state);
    s.restart = restart < size ? restart : size;
    ebb_iterate(g, gmres_step, &s, state, NCOMMON);
    return answer(g, &s, state);
}
