/* With L_j the derivative along column j of b, and L_0 the generator, the step is
 *
 *     x + a h + b_j I_j  +  L_j b_k I_jk  +  L_j a I_j0 + L_0 (b_j I_0j + a h^2 / 2) + L_j L_k b_l
 * I_jkl
 *
 * Integrals are contracted before anything is differentiated, so every derivative is directional
 * and no Jacobian or Hessian is formed. */
#include "sde/step.h"

#include "ebbtide/arrange.h"
#include "ebbtide/transform.h"

/* Beyond this, a sum over columns is batched rather than written out. */
enum { MOST_UNROLLED_COLUMNS = 4, MAX_WEIGHTS = 4 };

typedef struct {
    const ebb_sde_stepper *stepper;
    ebb_val x, t;
    ebb_val weights[MAX_WEIGHTS]; /* Each field says what it takes them for. */
} point;

typedef ebb_val field(ebb_graph *g, point p);

ebb_val ebb_sde_evaluate(ebb_graph *g, const ebb_closure *f, ebb_val x, ebb_val t) {
    ebb_val result = ebb_poison();
    ebb_apply(g, f, (ebb_val[]){x, t}, &result);
    return result;
}

static point weighted(point p, ebb_val first, ebb_val second) {
    return (point){p.stepper, p.x, p.t, {first, second}};
}

static ebb_val drift(ebb_graph *g, point p) {
    return ebb_sde_evaluate(g, p.stepper->drift, p.x, p.t);
}

static ebb_val noise_matrix(ebb_graph *g, point p) {
    return ebb_sde_evaluate(g, p.stepper->noise, p.x, p.t);
}

/* b times weight 0. */
static ebb_val noise(ebb_graph *g, point p) {
    ebb_val b = noise_matrix(g, p);
    if (p.stepper->structure.diagonal)
        return ebb_mul(g, ebb_diagonal(g, b, 0), p.weights[0]);
    return ebb_matmul(g, b, p.weights[0]);
}

/* The derivative of f along (dx, dt), with its weights held still. dt may be no value. */
static ebb_val along(ebb_graph *g, field *f, point p, ebb_val dx, ebb_val dt) {
    ebb_graph *inner = ebb_nest(g);
    point moved = p;
    moved.x = ebb_input(inner, ebb_type_of(g, p.x));
    moved.t = ebb_input(inner, ebb_type_of(g, p.t));
    ebb_val value = f(inner, moved), slope = ebb_poison();
    ebb_closure *closure = ebb_nest_close(inner, &value, 1);
    ebb_jvp(g, closure, (ebb_val[]){p.x, p.t}, (ebb_val[]){dx, dt}, &value, &slope);
    return ebb_tan_or_zeros(g, slope, ebb_type_of(g, p.x));
}

/* The sum over j of f, given row j of the first `nrows` weights, the other weights whole, and
 * column j of b as the last. */
static ebb_val over_columns(ebb_graph *g, field *f, point p, int nrows) {
    ebb_val columns = ebb_matrix_transpose(g, noise_matrix(g, p)), sum = EBB_NONE;
    int64_t m = ebb_closure_output_type(p.stepper->noise, 0).shape[1];
    point one = p;
    if (m <= MOST_UNROLLED_COLUMNS) {
        for (int64_t j = 0; j < m; j++) {
            for (int i = 0; i < nrows; i++)
                one.weights[i] = ebb_at(g, p.weights[i], j);
            one.weights[MAX_WEIGHTS - 1] = ebb_at(g, columns, j);
            sum = ebb_tan_add(g, sum, f(g, one));
        }
        return sum;
    }
    ebb_graph *inner = ebb_nest(g);
    ebb_val args[MAX_WEIGHTS], terms = ebb_poison();
    for (int i = 0; i <= nrows; i++) {
        args[i] = i < nrows ? p.weights[i] : columns;
        one.weights[i < nrows ? i : MAX_WEIGHTS - 1] =
            ebb_input(inner, ebb_row_type(ebb_type_of(g, args[i])));
    }
    ebb_val term = f(inner, one);
    const bool batched[MAX_WEIGHTS] = {true, true, true, true};
    ebb_vmap(g, ebb_nest_close(inner, &term, 1), args, batched, m, &terms, NULL);
    return ebb_reduce(g, terms, EBB_COMBINE_ADD, (int[]){0}, 1);
}

static ebb_val column(point p) {
    return p.weights[MAX_WEIGHTS - 1];
}

/* L_j b_k times weight 0, which is I_jk for one j. */
static ebb_val second_order_term(ebb_graph *g, point p) {
    return along(g, noise, p, column(p), EBB_NONE);
}

/* b_k I_jk + L_k b_l I_jkl for one j, with those as weights 0 and 1. */
static ebb_val inner_expansion(ebb_graph *g, point p) {
    ebb_val nested = over_columns(g, second_order_term, weighted(p, p.weights[1], EBB_NONE), 1);
    return ebb_add(g, noise(g, p), nested);
}

static ebb_val third_order_term(ebb_graph *g, point p) {
    return along(g, inner_expansion, p, column(p), EBB_NONE);
}

/* The sum of L_j b_j for decoupled noise, where all other L_j b_k vanish. Weight 0 is all ones. */
static ebb_val own_slopes(ebb_graph *g, point p) {
    return along(g, noise, p, noise(g, p), EBB_NONE);
}

/* `variance` is h, or 0 for Stratonovich's integrals. */
static ebb_val decoupled_terms(ebb_graph *g, point p, ebb_val w, ebb_val variance) {
    point ones = weighted(p, ebb_full(g, ebb_type_of(g, w), 1), EBB_NONE);
    ebb_val square = ebb_square(g, w);
    ebb_val ww = ebb_scale(g, ebb_sub(g, square, variance), 0.5);
    ebb_val sum = along(g, noise, ones, noise(g, weighted(p, ww, EBB_NONE)), EBB_NONE);
    if (p.stepper->scheme == EBB_SDE_MILSTEIN)
        return sum;
    ebb_val www = ebb_mul(g, w, ebb_sub(g, square, ebb_scale(g, variance, 3)));
    ebb_val direction = noise(g, weighted(p, ebb_scale(g, www, 1. / 6), EBB_NONE));
    return ebb_add(g, sum, along(g, own_slopes, ones, direction, EBB_NONE));
}

/* The symmetric parts of the integrals, which are Hermite polynomials in w. */
static void assume_commuting(ebb_graph *g, ebb_sde_integrals *integrals, ebb_val variance) {
    ebb_val w = integrals->w, upright = ebb_expand_dims(g, w, 1);
    int64_t m = ebb_size(g, w);
    ebb_val delta = ebb_mul(g, ebb_eye(g, ebb_dtype_of(g, w), m, m, 0), variance);
    ebb_val second = ebb_sub(g, ebb_mul(g, upright, w), delta);
    ebb_val third = ebb_mul(g, ebb_expand_dims(g, second, 2), w);
    third = ebb_sub(g, third, ebb_mul(g, ebb_expand_dims(g, delta, 1), upright));
    third = ebb_sub(g, third, ebb_mul(g, ebb_expand_dims(g, upright, 2), delta));
    integrals->ww = ebb_scale(g, second, 0.5);
    integrals->www = ebb_scale(g, third, 1. / 6);
}

static ebb_val iterated_terms(ebb_graph *g, point p, ebb_sde_integrals integrals, ebb_val h) {
    ebb_val variance = p.stepper->stratonovich ? ebb_number_like(g, h, 0) : h;
    if (p.stepper->structure.decoupled)
        return decoupled_terms(g, p, integrals.w, variance);
    if (ebb_is_none(integrals.ww))
        assume_commuting(g, &integrals, variance);
    p = weighted(p, integrals.ww, integrals.www);
    if (p.stepper->scheme == EBB_SDE_MILSTEIN)
        return over_columns(g, second_order_term, p, 1);
    return over_columns(g, third_order_term, p, 2);
}

/* b times weight 0, and a times weight 1. */
static ebb_val increment(ebb_graph *g, point p) {
    ebb_val diffusion = noise(g, p);
    return ebb_add(g, diffusion, ebb_mul(g, drift(g, p), p.weights[1]));
}

static ebb_val increment_slope(ebb_graph *g, point p) {
    return along(g, increment, p, column(p), EBB_NONE);
}

static ebb_val increment_curvature(ebb_graph *g, point p) {
    return along(g, increment_slope, p, column(p), EBB_NONE);
}

static ebb_val mixed_terms(ebb_graph *g, point p, const ebb_sde_integrals *integrals, ebb_val h) {
    ebb_val sum = along(g, drift, p, noise(g, weighted(p, integrals->wt, EBB_NONE)), EBB_NONE);
    ebb_val tw = ebb_sub(g, ebb_mul(g, integrals->w, h), integrals->wt);
    p = weighted(p, tw, ebb_scale(g, ebb_square(g, h), 0.5));
    ebb_val a = drift(g, p);
    sum = ebb_add(g, sum, along(g, increment, p, a, ebb_number_like(g, p.t, 1)));
    return ebb_add(g, sum, ebb_scale(g, over_columns(g, increment_curvature, p, 0), 0.5));
}

ebb_val ebb_sde_step(ebb_graph *g, const ebb_sde_stepper *stepper, ebb_val x, ebb_val t, ebb_val h,
                     const ebb_sde_integrals *integrals) {
    if (ebb_graph_failed(g))
        return ebb_poison();
    point p = {.stepper = stepper, .x = x, .t = t};
    ebb_val change = increment(g, weighted(p, integrals->w, h));
    if (stepper->scheme != EBB_SDE_EULER && !stepper->structure.additive)
        change = ebb_add(g, change, iterated_terms(g, p, *integrals, h));
    if (stepper->scheme == EBB_SDE_WAGNER_PLATEN)
        change = ebb_add(g, change, mixed_terms(g, p, integrals, h));
    return ebb_add(g, x, change);
}

bool ebb_sde_accepts(ebb_graph *g, const char *role, const ebb_closure *f, ebb_type state) {
    if (ebb_closure_ninputs(f) != 2 || ebb_closure_noutputs(f) != 1 ||
        !ebb_same_type(ebb_closure_input_type(f, 0), state) ||
        !ebb_same_type(ebb_closure_input_type(f, 1), ebb_scalar_type(state.dtype)))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "%s must take a %s and a time, and give one array", role,
                       ebb_type_text(state).text);
    return !ebb_graph_failed(g);
}

bool ebb_sde_stepper_for(ebb_graph *g, const ebb_sde *sde, ebb_type state, ebb_sde_stepper *out) {
    if ((unsigned)sde->scheme > EBB_SDE_WAGNER_PLATEN)
        ebb_graph_fail(g, EBB_ERR_VALUE, "there is no scheme %d", (int)sde->scheme);
    if (state.rank != 1 || !ebb_is_float(state.dtype) || state.shape[0] == 0)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "a state is a vector of floats, not a %s",
                       ebb_type_text(state).text);
    if (!ebb_sde_accepts(g, "the drift", sde->drift, state) ||
        !ebb_sde_accepts(g, "the noise", sde->noise, state))
        return false;
    ebb_type a = ebb_closure_output_type(sde->drift, 0), b = ebb_closure_output_type(sde->noise, 0);
    if (!ebb_same_type(a, state) || b.dtype != state.dtype || b.rank != 2 ||
        b.shape[0] != state.shape[0] || b.shape[1] == 0) {
        ebb_graph_fail(g, EBB_ERR_SHAPE,
                       "a state %s needs a drift like itself and a noise matrix with a row for "
                       "each of its components, not %s and %s",
                       ebb_type_text(state).text, ebb_type_text(a).text, ebb_type_text(b).text);
        return false;
    }
    *out = (ebb_sde_stepper){.drift = sde->drift, .noise = sde->noise, .scheme = sde->scheme};
    out->structure = ebb_noise_structure_of(g, sde->noise);
    return !ebb_graph_failed(g);
}
