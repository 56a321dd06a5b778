/* Iterated integrals of a Wiener process over a unit step.
 *
 * White noise is a series of Legendre polynomials with standard normal coefficients xi_n. The
 * increment w is xi_0, and the integral of W dt needs only xi_1 besides. What is left to draw is
 * the Levy area A and a third-order Lie element L, for Stratonovich's integrals are
 *
 *     J_ij = w_i w_j / 2 + A_ij,    J_ijk = w_i w_j w_k / 6 + (w_i A_jk + A_ij w_k) / 2 + L_ijk.
 *
 * So the algebraic identities hold whatever A and L are. Each is its mean given the coefficients
 * that were drawn, plus a Gaussian with the variance of the rest: every second moment is exact. */
#include <math.h>
#include <string.h>

#include "ebbtide/arrange.h"
#include "sde/legendre.h"
#include "sde/noise.h"

static bool is_third_order(const ebb_noise_plan *plan) {
    return plan->scheme == EBB_SDE_WAGNER_PLATEN;
}

static bool has_series(const ebb_noise_plan *plan) {
    return plan->terms > 0 && plan->noises > 1 && plan->scheme != EBB_SDE_EULER;
}

ebb_noise_source ebb_noise_seed(ebb_graph *g, const ebb_noise_plan *plan, ebb_val key,
                                ebb_val path) {
    int64_t m = plan->noises;
    ebb_noise_source source = {0};
    if (m > 1)
        source.pairs = ebb_generator_seed(g, key, path, 0, m / 2);
    if (m % 2) {
        source.odd = ebb_generator_seed(g, key, path, 1, 1);
        source.spare = ebb_zeros(g, ebb_type_make(plan->dtype, 1, (int64_t[]){1}));
    }
    if (has_series(plan) || is_third_order(plan))
        source.series = ebb_generator_seed(g, key, path, 2, (m + 1) / 2);
    return source;
}

/* An even step draws a pair, and an odd one takes what that left. */
static ebb_val odd_increment(ebb_graph *g, const ebb_noise_plan *plan, ebb_noise_source *source,
                             ebb_val step) {
    enum { NOW = EBB_GENERATOR_WORDS, LATER, COUNT };
    ebb_val values[COUNT];
    ebb_closure *branches[2];
    for (int parity = 0; parity < 2; parity++) {
        ebb_graph *branch = ebb_nest(g);
        ebb_generator own = source->odd;
        values[NOW] = values[LATER] = source->spare;
        if (parity == 0) {
            ebb_val pair = ebb_generator_normals(branch, &own, plan->dtype);
            values[NOW] = ebb_slice_axis(branch, pair, 0, 0, 1);
            values[LATER] = ebb_slice_axis(branch, pair, 0, 1, 2);
        }
        memcpy(values, own.word, sizeof own.word);
        branches[parity] = ebb_nest_close(branch, values, COUNT);
    }
    ebb_switch(g, ebb_and(g, step, ebb_int_as(g, EBB_I32, 1)), branches, 2, NULL, values);
    memcpy(source->odd.word, values, sizeof source->odd.word);
    source->spare = values[LATER];
    return values[NOW];
}

static ebb_val increments(ebb_graph *g, const ebb_noise_plan *plan, ebb_noise_source *source,
                          ebb_val step) {
    ebb_val parts[2];
    size_t count = 0;
    if (plan->noises % 2)
        parts[count++] = odd_increment(g, plan, source, step);
    if (plan->noises > 1)
        parts[count++] = ebb_generator_normals(g, &source->pairs, plan->dtype);
    return ebb_concatenate(g, parts, count, 0);
}

static ebb_val normal_vector(ebb_graph *g, const ebb_noise_plan *plan, ebb_generator *generator) {
    return ebb_slice_axis(g, ebb_generator_normals(g, generator, plan->dtype), 0, 0, plan->noises);
}

/* [count, m], from a loop, which keeps the code small. */
static ebb_val normal_rows(ebb_graph *g, const ebb_noise_plan *plan, ebb_generator *generator,
                           int64_t count) {
    ebb_graph *body = ebb_nest(g);
    ebb_generator own;
    ebb_val values[EBB_GENERATOR_WORDS + 1];
    for (int i = 0; i < EBB_GENERATOR_WORDS; i++)
        own.word[i] = ebb_input(body, ebb_type_of(g, generator->word[i]));
    values[EBB_GENERATOR_WORDS] = normal_vector(body, plan, &own);
    for (int i = 0; i < EBB_GENERATOR_WORDS; i++)
        values[i] = own.word[i];
    ebb_closure *draw = ebb_nest_close(body, values, EBB_GENERATOR_WORDS + 1);
    ebb_scan(g, draw, generator->word, EBB_GENERATOR_WORDS, count, false, values);
    for (int i = 0; i < EBB_GENERATOR_WORDS; i++)
        generator->word[i] = values[i];
    return values[EBB_GENERATOR_WORDS];
}

/* The outer product of arrays of any rank. */
static ebb_val outer(ebb_graph *g, ebb_val x, ebb_val y) {
    for (int i = ebb_rank(g, y); i > 0; i--)
        x = ebb_expand_dims(g, x, -1);
    return ebb_mul(g, x, y);
}

static ebb_val identity(ebb_graph *g, const ebb_noise_plan *plan) {
    return ebb_eye(g, plan->dtype, plan->noises, plan->noises, 0);
}

/* The antisymmetric part of the sum of xi_n xi_(n+1)' / sqrt((2n + 1) (2n + 3)). `white` is an
 * m by m matrix of normals. */
static ebb_val levy_area(ebb_graph *g, const ebb_noise_plan *plan, ebb_val xi, ebb_val white) {
    int p = plan->terms;
    ebb_val even = ebb_shift(g, ebb_scale(g, ebb_iota(g, plan->dtype, p), 2), 2);
    ebb_val norms = ebb_sqrt(g, ebb_shift(g, ebb_square(g, even), -1));
    ebb_val weights = ebb_div(g, ebb_number_like(g, norms, 0.5), norms);
    ebb_val earlier = ebb_mul(g, ebb_matrix_transpose(g, ebb_slice_axis(g, xi, 0, 0, p)), weights);
    ebb_val sum = ebb_matmul(g, earlier, ebb_slice_axis(g, xi, 0, 1, p + 1));
    sum = ebb_add(g, sum, ebb_scale(g, white, sqrt(0.125 / (2 * p + 1))));
    return ebb_sub(g, sum, ebb_matrix_transpose(g, sum));
}

/* (2 x_ijk + 2 x_kji - x_ikj - x_jik - x_jki - x_kij) / 6 */
static ebb_val lie_part(ebb_graph *g, ebb_val x) {
    ebb_val both_ways = ebb_add(g, x, ebb_transpose(g, x, NULL));
    ebb_val swapped = ebb_swapaxes(g, both_ways, 0, 1);
    swapped = ebb_add(g, swapped, ebb_swapaxes(g, both_ways, 1, 2));
    return ebb_scale(g, ebb_sub(g, ebb_scale(g, both_ways, 2), swapped), 1. / 6);
}

/* From the triple integral of W_i(t) dW_j(t) (W_k(1) - W_k(t)) along the series' own path. `white`
 * is an m^2 by m matrix of normals. */
static ebb_val lie_element(ebb_graph *g, const ebb_noise_plan *plan, ebb_val xi, ebb_val white) {
    int64_t m = plan->noises;
    int count = plan->terms < EBB_LEGENDRE_MOST ? plan->terms + 1 : EBB_LEGENDRE_MOST;
    ebb_legendre tables = ebb_legendre_tables(g, count, plan->dtype);
    xi = ebb_slice_axis(g, xi, 0, 0, count);
    ebb_val before = ebb_matmul(g, tables.heights, xi);
    ebb_val after = ebb_sub(g, ebb_at(g, xi, 0), before);
    ebb_val pairs = ebb_expand_dims(g, ebb_matmul(g, tables.slopes, xi), 1);
    pairs = ebb_mul(g, ebb_expand_dims(g, before, 2), pairs);
    pairs = ebb_matrix_transpose(g, ebb_reshape(g, pairs, 2, (int64_t[]){-1, m * m}));
    ebb_val triples = ebb_matmul(g, pairs, after);
    triples = ebb_add(g, triples, ebb_scale(g, white, tables.tail));
    triples = ebb_reshape(g, triples, 3, (int64_t[]){m, m, m});
    ebb_val trace = ebb_matmul(g, tables.trace, xi);
    return lie_part(g, ebb_add(g, triples, outer(g, identity(g, plan), trace)));
}

static ebb_val time_integral(ebb_graph *g, ebb_val w, ebb_val xi_1) {
    ebb_val mean = ebb_scale(g, w, 0.5);
    return ebb_sub(g, mean, ebb_scale(g, xi_1, sqrt(1. / 12)));
}

/* Fills in Ito's ww and www. */
static void assemble(ebb_graph *g, const ebb_noise_plan *plan, ebb_sde_integrals *out, ebb_val area,
                     ebb_val lie) {
    ebb_val w = out->w, square = outer(g, w, w), delta = identity(g, plan);
    out->ww = ebb_add(g, ebb_scale(g, ebb_sub(g, square, delta), 0.5), area);
    if (!is_third_order(plan))
        return;
    ebb_val halves = outer(g, w, area);
    halves = ebb_add(g, halves, outer(g, area, w));
    halves = ebb_sub(g, halves, outer(g, delta, ebb_sub(g, w, out->wt)));
    halves = ebb_sub(g, halves, outer(g, out->wt, delta));
    ebb_val rest = ebb_add(g, ebb_scale(g, outer(g, square, w), 1. / 6), lie);
    out->www = ebb_add(g, rest, ebb_scale(g, halves, 0.5));
}

static void draw_series(ebb_graph *g, const ebb_noise_plan *plan, ebb_generator *generator,
                        ebb_sde_integrals *out) {
    int64_t p = plan->terms, m = plan->noises, total = p + m + (is_third_order(plan) ? m * m : 0);
    ebb_val normals = normal_rows(g, plan, generator, total), parts[2], lie = EBB_NONE;
    parts[0] = ebb_expand_dims(g, out->w, 0);
    parts[1] = ebb_slice_axis(g, normals, 0, 0, p);
    ebb_val xi = ebb_concatenate(g, parts, 2, 0);
    ebb_val area = levy_area(g, plan, xi, ebb_slice_axis(g, normals, 0, p, p + m));
    if (is_third_order(plan)) {
        out->wt = time_integral(g, out->w, ebb_at(g, normals, 0));
        lie = lie_element(g, plan, xi, ebb_slice_axis(g, normals, 0, p + m, total));
    }
    assemble(g, plan, out, area, lie);
}

static ebb_val stretched(ebb_graph *g, ebb_val integral, double factor) {
    return ebb_is_none(integral) ? EBB_NONE : ebb_scale(g, integral, factor);
}

ebb_sde_integrals ebb_noise_draw(ebb_graph *g, const ebb_noise_plan *plan, ebb_noise_source *source,
                                 ebb_val step, double h) {
    ebb_sde_integrals unit = {.w = increments(g, plan, source, step)};
    if (has_series(plan))
        draw_series(g, plan, &source->series, &unit);
    else if (is_third_order(plan))
        unit.wt = time_integral(g, unit.w, normal_vector(g, plan, &source->series));
    if (plan->terms > 0 && plan->noises == 1 && plan->scheme != EBB_SDE_EULER) {
        ebb_val zero = ebb_zeros(g, ebb_type_make(plan->dtype, 2, (int64_t[]){1, 1}));
        assemble(g, plan, &unit, zero, zero);
    }
    unit.w = stretched(g, unit.w, sqrt(h));
    unit.ww = stretched(g, unit.ww, h);
    unit.wt = stretched(g, unit.wt, h * sqrt(h));
    unit.www = stretched(g, unit.www, h * sqrt(h));
    return unit;
}

ebb_sde_integrals ebb_noise_sample(ebb_graph *g, const ebb_noise_plan *plan, ebb_val key,
                                   int64_t count) {
    ebb_graph *body = ebb_nest(g);
    ebb_val step = ebb_input(body, ebb_scalar_type(EBB_U32));
    ebb_noise_source source = ebb_noise_seed(body, plan, key, step);
    ebb_sde_integrals one = ebb_noise_draw(body, plan, &source, ebb_int_as(body, EBB_I32, 0), 1);
    ebb_val values[] = {one.w, one.ww, one.wt, one.www};
    size_t used = is_third_order(plan) ? 4 : plan->scheme == EBB_SDE_MILSTEIN ? 2 : 1;
    ebb_closure *draw = ebb_nest_close(body, values, used);
    ebb_val steps = ebb_iota(g, EBB_U32, count);
    ebb_map(g, draw, &steps, count, 0, values);
    return (ebb_sde_integrals){.w = values[0], .ww = values[1], .wt = values[2], .www = values[3]};
}
