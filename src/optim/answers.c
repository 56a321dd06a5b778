#include "optim/answers.h"

#include "ebbtide/linalg.h"
#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "ebbtide/transform.h"
#include "graph/iterate.h"

/* A method's last step only suggests how far it is from the answer. */
static const double TOLERANCES = 10;

/* The share of its size by which an unknown is moved off a stationary point. */
static const double ASIDE = 0.01;

static ebb_val leeway(ebb_graph *g, const ebb_nonlinear_problem *p, ebb_val y) {
    ebb_val rtol = ebb_shift(g, p->rtol, 4 * ebb_epsilon_of(ebb_dtype_of(g, y)));
    return ebb_scale(g, ebb_add(g, p->atol, ebb_mul(g, rtol, ebb_abs(g, y))), TOLERANCES);
}

ebb_val ebb_is_near_root(ebb_graph *g, const ebb_nonlinear_problem *p, ebb_val y) {
    ebb_val f = EBB_NONE, jacobian = ebb_jacobian_of(g, p, y, &f);
    jacobian = ebb_abs(g, jacobian);
    ebb_val reach = ebb_matmul(g, jacobian, leeway(g, p, y));
    ebb_val size = ebb_abs(g, f), vanishes = ebb_le(g, size, p->atol);
    return ebb_all(g, ebb_or(g, vanishes, ebb_le(g, size, reach)));
}

enum { LOOKING, SUSPECT, GROWTH, DISTANCES, NLOOK };

typedef struct {
    const ebb_nonlinear_problem *problem;
    ebb_val y, slope, first; /* The last is how far to look at first. */
} outlook;

/* Looks along the first suspect, ever further until a tenth of its slope has gone. */
static void look(ebb_graph *g, const void *context, ebb_val *now) {
    const outlook *self = context;
    ebb_val place = ebb_argmax(g, ebb_convert(g, now[SUSPECT], EBB_I32), 0);
    ebb_val here = ebb_eq(g, ebb_iota(g, ebb_dtype_of(g, place), ebb_size(g, self->y)), place);
    ebb_val slope = ebb_row_at(g, self->slope, place), value = EBB_NONE;
    ebb_val length = ebb_mul(g, now[GROWTH], ebb_row_at(g, self->first, place));
    ebb_val moved = ebb_sub(g, self->y, ebb_mul(g, length, ebb_sign(g, slope)));
    ebb_val there =
        ebb_gradient_of(g, self->problem->f, ebb_where(g, here, moved, self->y), &value);
    ebb_val gone = ebb_div(g, ebb_sub(g, slope, ebb_row_at(g, there, place)), slope);

    ebb_val one = ebb_float_as(g, ebb_dtype_of(g, slope), 1);
    ebb_val further = ebb_lt(g, gone, ebb_float(g, 0.1));
    further = ebb_and(g, further, ebb_lt(g, now[GROWTH], ebb_float(g, 1e30)));
    /* Past an edge of the domain, the last length is all that is known to be safe. */
    gone = ebb_where(g, ebb_isfinite(g, gone), ebb_maximum(g, gone, ebb_float(g, 0.1)),
                     ebb_float(g, 16));
    ebb_val distance = ebb_div(g, length, gone), is_far = ebb_gt(g, distance, self->first);
    ebb_val ends = ebb_and(g, here, ebb_not(g, further));
    now[DISTANCES] = ebb_where(g, ebb_and(g, ends, is_far), distance, now[DISTANCES]);
    now[SUSPECT] = ebb_xor(g, now[SUSPECT], ends);
    now[GROWTH] = ebb_where(g, further, ebb_scale(g, now[GROWTH], 16), one);
    now[LOOKING] = ebb_any(g, now[SUSPECT]);
}

ebb_val ebb_distances_downhill(ebb_graph *g, const ebb_nonlinear_problem *p, ebb_val y,
                               ebb_val slope, ebb_val suspect) {
    ebb_graph *in = ebb_nest(g);
    outlook self = {p, y, slope, leeway(in, p, y)};
    ebb_val now[NLOOK] = {ebb_any(in, suspect), suspect};
    now[GROWTH] = ebb_float_as(in, ebb_dtype_of(in, y), 1);
    now[DISTANCES] = ebb_zeros(in, ebb_type_of(in, y));
    ebb_iterate(in, look, &self, now, NLOOK);
    ebb_close_frozen(g, in, &now[DISTANCES], 1, now);
    return now[0];
}

enum { MOST_PAIRED = 256 };
enum { AGAIN, IS_SECOND, START, BEST };

typedef struct {
    const ebb_closure *descend;
    ebb_nonlinear_problem problem; /* Only its tolerances. */
} descent;

static ebb_val differs(ebb_graph *g, const descent *self, ebb_val a, ebb_val b) {
    return ebb_gt(g, ebb_abs(g, ebb_sub(g, a, b)), leeway(g, &self->problem, a));
}

/* Unknowns that start alike and play the same part, as two terms of a mixture do, stay alike. */
static ebb_val has_twin(ebb_graph *g, const descent *self, ebb_val start, ebb_val y) {
    if (ebb_size(g, y) > MOST_PAIRED)
        return ebb_bool(g, false);
    ebb_val apart = differs(g, self, y, ebb_expand_dims(g, y, 1));
    apart = ebb_or(g, apart, ebb_ne(g, start, ebb_expand_dims(g, start, 1)));
    apart = ebb_or(g, apart, ebb_eye(g, EBB_BOOL, ebb_size(g, y), ebb_size(g, y), 0));
    return ebb_reduce(g, ebb_not(g, apart), EBB_COMBINE_MAX, (int[]){0}, 1);
}

static void descend_once(ebb_graph *g, const void *context, ebb_val *now) {
    const descent *self = context;
    size_t count = ebb_closure_noutputs(self->descend);
    ebb_val *found = ebb_graph_alloc(g, count, sizeof *found), *best = now + BEST;
    if (!found)
        return;
    ebb_apply(g, self->descend, &now[START], found);
    ebb_val y = found[EBB_DESCENT_Y], height = found[EBB_DESCENT_HEIGHT],
            first = best[EBB_DESCENT_Y];
    ebb_val moved = differs(g, self, now[START], y), was_aside = ebb_ne(g, now[START], first);
    ebb_val escaped = ebb_and(g, ebb_and(g, was_aside, moved), differs(g, self, first, y));
    ebb_val is_lower = ebb_lt(g, height, best[EBB_DESCENT_HEIGHT]);
    is_lower = ebb_and(g, is_lower, ebb_any(g, escaped));
    ebb_val is_first = ebb_not(g, now[IS_SECOND]), is_kept = ebb_or(g, is_first, is_lower);
    ebb_val is_idle = ebb_and(g, now[IS_SECOND], ebb_eq(g, y, now[START]));
    found[EBB_DESCENT_Y] = ebb_where(g, is_idle, first, y);
    for (size_t i = 0; i < count; i++)
        best[i] = ebb_where(g, is_kept, found[i], best[i]);

    ebb_val size = ebb_where(g, ebb_eq(g, y, ebb_float(g, 0)), ebb_float(g, 1), ebb_abs(g, y));
    size = ebb_add(g, ebb_scale(g, size, ASIDE), leeway(g, &self->problem, y));
    moved = ebb_and(g, moved, ebb_not(g, has_twin(g, self, now[START], y)));
    now[START] =
        ebb_where(g, moved, y, ebb_add(g, y, ebb_stop_gradient(g, ebb_scattered(g, size, 0))));
    now[AGAIN] = ebb_and(g, is_first, found[EBB_DESCENT_SUCCEEDED]);
    now[AGAIN] = ebb_and(g, now[AGAIN], ebb_not(g, ebb_all(g, moved)));
    now[IS_SECOND] = ebb_bool(g, true);
}

void ebb_descend_surely(ebb_graph *g, const ebb_closure *descend, ebb_val y0, ebb_val rtol,
                        ebb_val atol, ebb_val *results) {
    size_t count = ebb_closure_noutputs(descend);
    ebb_val *now = descend ? ebb_graph_alloc(g, BEST + count, sizeof *now) : NULL;
    if (!now)
        return;
    now[AGAIN] = ebb_bool(g, true);
    now[IS_SECOND] = ebb_bool(g, false);
    now[START] = y0;
    for (size_t i = 0; i < count; i++)
        now[BEST + i] = ebb_zeros(g, ebb_closure_output_type(descend, i));
    descent self = {descend, {.rtol = rtol, .atol = atol}};
    ebb_iterate(g, descend_once, &self, now, BEST + count);
    ebb_copy_values(results, now + BEST, count);
}

/* With P the pseudoinverse of the Jacobian J, P F(x) + (I - P J)(x - z) has the same root, and is
 * regular there. */
ebb_val ebb_as_root_by(ebb_graph *g, const ebb_closure *residual, ebb_val z,
                       ebb_linear_solver solver, double cutoff) {
    if (solver == EBB_LINEAR_AUTO)
        return ebb_as_root(g, residual, z);
    if (solver < EBB_LINEAR_QR || solver > EBB_LINEAR_SVD) {
        ebb_structure structure = ebb_structure_of(g, residual, solver);
        return ebb_as_structured_root(g, residual, z, &structure);
    }
    int64_t n = ebb_size(g, z);
    ebb_graph *in = ebb_nest(g);
    ebb_val fixed[3] = {z}, value = EBB_NONE;
    ebb_jacfwd(in, residual, &z, 0, &value, &fixed[1]);
    fixed[2] =
        ebb_solve_dense(in, solver, cutoff, fixed[1], ebb_eye(in, ebb_dtype_of(g, z), n, n, 0));
    ebb_close_frozen(g, in, fixed, 3, fixed);

    in = ebb_nest(g);
    ebb_val x = ebb_input(in, ebb_type_of(g, z)), shift = ebb_sub(in, x, fixed[0]);
    ebb_apply(in, residual, &x, &value);
    value = ebb_sub(in, value, ebb_matmul(in, fixed[1], shift));
    value = ebb_add(in, shift, ebb_matmul(in, fixed[2], value));
    return ebb_as_root(g, ebb_nest_close(in, &value, 1), z);
}
