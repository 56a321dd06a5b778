/* Expected log likelihoods under a normal. */
#include <math.h>

#include "ebbtide/special.h"
#include "gp/normal.h"
#include "linalg/orthogonal_kernels.h"

enum { MOST_POINTS = 100, PROBIT_POINTS = 20 };

ebb_val ebb_gp_expected_gaussian(ebb_graph *g, ebb_val y, ebb_val mean, ebb_val variance,
                                 ebb_val noise) {
    ebb_val misfit = ebb_add(g, ebb_square(g, ebb_sub(g, y, mean)), variance);
    ebb_val volume = ebb_shift(g, ebb_log(g, noise), EBB_GP_LOG_2PI);
    return ebb_scale(g, ebb_add(g, ebb_div(g, misfit, noise), volume), -0.5);
}

/* `count` numbers along a new axis, before those of `like`. */
static ebb_val leading_table(ebb_graph *g, const double *numbers, int64_t count, ebb_val like) {
    ebb_val table = ebb_table(g, ebb_type_make(EBB_F64, 1, &count), numbers);
    table = ebb_convert(g, table, ebb_dtype_of(g, like));
    for (int axis = 0; axis < ebb_rank(g, like); axis++)
        table = ebb_expand_dims(g, table, -1);
    return table;
}

/* Golub and Welsch (1969): the points are the eigenvalues of the polynomials' recurrence. */
ebb_val ebb_gp_quadrature(ebb_graph *g, ebb_val mean, ebb_val variance, int count,
                          ebb_val *weights) {
    if (count < 1 || count > MOST_POINTS)
        ebb_graph_fail(g, EBB_ERR_VALUE, "quadrature takes from 1 to %d points, not %d",
                       MOST_POINTS, count);
    size_t n = (size_t)count;
    double *recurrence = ebb_graph_alloc(g, n * (2 * n + 4), sizeof *recurrence);
    if (!recurrence)
        return *weights = ebb_poison();
    double *vectors = recurrence + n * n, *points = vectors + n * n, *work = points + n;
    for (size_t i = 1; i < n; i++)
        recurrence[i * n + i - 1] = recurrence[(i - 1) * n + i] = sqrt((double)i);
    ebb_graph_note(g,
                   ebb_kernel_eigh(ebb_graph_context(g), count, recurrence, points, vectors, work));
    for (size_t i = 0; i < n; i++)
        work[i] = vectors[i * n] * vectors[i * n];

    ebb_val moments[] = {ebb_to_float(g, mean), variance};
    ebb_promote_all(g, moments, 2);
    ebb_broadcast_all(g, "quadrature", moments, 2);
    *weights = leading_table(g, work, count, moments[0]);
    ebb_val standard = leading_table(g, points, count, moments[0]);
    ebb_val zero = ebb_number_like(g, moments[1], 0), is_exact = ebb_eq(g, moments[1], zero);
    ebb_val spread = ebb_where(g, is_exact, zero, ebb_sqrt(g, moments[1]));
    return ebb_add(g, moments[0], ebb_mul(g, standard, spread));
}

ebb_val ebb_gp_expected_probit(ebb_graph *g, ebb_val y, ebb_val mean, ebb_val variance) {
    ebb_val is_positive = ebb_gt(g, y, ebb_number_like(g, y, 0)), weights;
    ebb_val aligned = ebb_where(g, is_positive, mean, ebb_neg(g, mean));
    ebb_val points = ebb_gp_quadrature(g, aligned, variance, PROBIT_POINTS, &weights);
    ebb_val terms = ebb_mul(g, weights, ebb_log_ndtr(g, points));
    return ebb_reduce(g, terms, EBB_COMBINE_ADD, (int[]){0}, 1);
}

ebb_val ebb_gp_expected_robust(ebb_graph *g, ebb_val y, ebb_val mean, ebb_val variance,
                               ebb_val noise, double gamma) {
    double power = gamma - 1;
    ebb_val spread = ebb_add(g, noise, ebb_scale(g, variance, power));
    ebb_val height = ebb_scale(g, ebb_shift(g, ebb_log(g, noise), EBB_GP_LOG_2PI), -power / 2);
    ebb_val misfit = ebb_div(g, ebb_scale(g, ebb_square(g, ebb_sub(g, y, mean)), power), spread);
    ebb_val loss = ebb_add(g, ebb_log(g, ebb_div(g, spread, noise)), misfit);
    ebb_val normaliser = ebb_scale(g, ebb_shift(g, height, -log(gamma) / 2), power / gamma);
    ebb_val expected = ebb_sub(g, height, ebb_scale(g, loss, 0.5));
    return ebb_scale(g, ebb_exp(g, ebb_add(g, expected, normaliser)), gamma / power);
}
