/* Distances and covariance functions. */
#include <math.h>

#include "ebbtide/gp.h"
#include "ebbtide/statistics.h"
#include "linop/linop.h"

/* Up to this many dimensions, differences are taken one by one: they fuse, and never cancel. */
enum { FEW_DIMENSIONS = 16 };

static bool are_points(ebb_graph *g, ebb_val *x1, ebb_val *x2) {
    ebb_type first = ebb_type_of(g, *x1), second = ebb_type_of(g, *x2);
    if (first.rank < 2 || second.rank < 2 || ebb_dim(g, *x1, -1) != ebb_dim(g, *x2, -1))
        ebb_graph_fail(g, EBB_ERR_SHAPE,
                       "points must have shapes (..., n, d) and (..., m, d), not %s and %s",
                       ebb_shape_text(first).text, ebb_shape_text(second).text);
    *x1 = ebb_to_float(g, *x1);
    *x2 = ebb_to_float(g, *x2);
    return !ebb_graph_failed(g);
}

static ebb_val by_differences(ebb_graph *g, ebb_val x1, ebb_val x2) {
    ebb_val sum = EBB_NONE, columns = ebb_matrix_transpose(g, x2);
    for (int64_t k = 0; k < ebb_dim(g, x1, -1); k++) {
        ebb_val down = ebb_slice_axis(g, x1, -1, k, k + 1);
        ebb_val across = ebb_slice_axis(g, columns, -2, k, k + 1);
        ebb_val square = ebb_square(g, ebb_sub(g, down, across));
        sum = k ? ebb_add(g, sum, square) : square;
    }
    return sum;
}

/* |x|^2 + |y|^2 - 2 x.y, about the mean of the first points, where it cancels least. */
static ebb_val by_products(ebb_graph *g, ebb_val x1, ebb_val x2) {
    bool same = ebb_same_val(x1, x2);
    ebb_val centre = ebb_mean(g, ebb_stop_gradient(g, x1), (int[]){-2}, 1);
    centre = ebb_expand_dims(g, centre, -2);
    x1 = ebb_sub(g, x1, centre);
    x2 = ebb_sub(g, x2, centre);
    ebb_val down = ebb_expand_dims(g, ebb_sum_last(g, ebb_square(g, x1), 1), -1);
    ebb_val across = ebb_expand_dims(g, ebb_sum_last(g, ebb_square(g, x2), 1), -2);
    ebb_val doubled = ebb_scale(g, x1, -2);
    ebb_val sum = ebb_matmul(g, doubled, ebb_matrix_transpose(g, x2));
    sum = ebb_add(g, sum, ebb_add(g, down, across));
    ebb_val zero = ebb_number_like(g, sum, 0), vanishes = ebb_lt(g, sum, zero);
    if (same)
        vanishes = ebb_or(g, vanishes, ebb_identity_like(g, vanishes));
    return ebb_where(g, vanishes, zero, sum);
}

ebb_val ebb_gp_squared_distance(ebb_graph *g, ebb_val x1, ebb_val x2, bool paired) {
    if (!are_points(g, &x1, &x2))
        return ebb_poison();
    if (paired)
        return ebb_sum_last(g, ebb_square(g, ebb_sub(g, x1, x2)), 1);
    int64_t dimensions = ebb_dim(g, x1, -1);
    return dimensions && dimensions <= FEW_DIMENSIONS ? by_differences(g, x1, x2)
                                                      : by_products(g, x1, x2);
}

static ebb_val root_of(ebb_graph *g, ebb_val squared) {
    ebb_val zero = ebb_number_like(g, squared, 0), is_zero = ebb_eq(g, squared, zero);
    return ebb_where(g, is_zero, zero, ebb_sqrt(g, squared));
}

ebb_val ebb_gp_distance(ebb_graph *g, ebb_val x1, ebb_val x2, bool paired) {
    return root_of(g, ebb_gp_squared_distance(g, x1, x2, paired));
}

/* The periodic kernel is the RBF kernel of points wrapped onto circles. */
static ebb_val features(ebb_graph *g, const ebb_gp_kernel *kernel, ebb_val x) {
    bool has_scale = !ebb_is_none(kernel->lengthscale);
    if (kernel->family != EBB_GP_PERIODIC)
        return has_scale ? ebb_div(g, x, kernel->lengthscale) : x;
    ebb_val angle = ebb_scale(g, x, 2 * M_PI), parts[2];
    angle = ebb_is_none(kernel->shape) ? angle : ebb_div(g, angle, kernel->shape);
    parts[0] = ebb_cos(g, angle);
    parts[1] = ebb_sin(g, angle);
    for (int i = 0; has_scale && i < 2; i++)
        parts[i] = ebb_div(g, parts[i], ebb_sqrt(g, kernel->lengthscale));
    return ebb_concatenate(g, parts, 2, -1);
}

static ebb_val matern(ebb_graph *g, ebb_val squared, int twice_order) {
    ebb_val s = root_of(g, ebb_scale(g, squared, twice_order));
    ebb_val decay = ebb_exp(g, ebb_neg(g, s));
    if (twice_order == 1)
        return decay;
    ebb_val polynomial = ebb_shift(g, s, 1);
    if (twice_order == 5)
        polynomial = ebb_add(g, polynomial, ebb_scale(g, ebb_square(g, s), 1. / 3));
    return ebb_mul(g, polynomial, decay);
}

static ebb_val rational_quadratic(ebb_graph *g, ebb_val squared, ebb_val power, bool paired) {
    power = ebb_is_none(power) ? ebb_number_like(g, squared, 1) : power;
    if (paired && ebb_rank(g, power) >= 2)
        power = ebb_squeeze(g, power, -1);
    ebb_val logarithm = ebb_log1p(g, ebb_div(g, squared, ebb_scale(g, power, 2)));
    return ebb_exp(g, ebb_mul(g, logarithm, ebb_neg(g, power)));
}

static void check_parameter(ebb_graph *g, const char *name, ebb_val parameter, ebb_val points) {
    if (ebb_is_none(parameter) || ebb_rank(g, parameter) == 0)
        return;
    int64_t count = ebb_dim(g, parameter, -1);
    if ((count != 1 && count != ebb_dim(g, points, -1)) ||
        (ebb_rank(g, parameter) > 1 && ebb_dim(g, parameter, -2) != 1))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "a %s of shape %s does not suit points of shape %s", name,
                       ebb_shape_text(ebb_type_of(g, parameter)).text,
                       ebb_shape_text(ebb_type_of(g, points)).text);
}

ebb_val ebb_gp_covariance(ebb_graph *g, ebb_val x1, ebb_val x2, bool paired, void *kernel) {
    const ebb_gp_kernel *k = kernel;
    if (!are_points(g, &x1, &x2))
        return ebb_poison();
    check_parameter(g, "length scale", k->lengthscale, x1);
    check_parameter(g, "kernel parameter", k->shape, x1);
    if (k->family == EBB_GP_LINEAR) {
        x1 = ebb_is_none(k->shape) ? x1 : ebb_mul(g, x1, k->shape);
        return paired ? ebb_sum_last(g, ebb_mul(g, x1, x2), 1)
                      : ebb_matmul(g, x1, ebb_matrix_transpose(g, x2));
    }
    x1 = features(g, k, x1);
    ebb_val squared = ebb_gp_squared_distance(g, x1, features(g, k, x2), paired);
    switch (k->family) {
    case EBB_GP_RBF:
    case EBB_GP_PERIODIC: return ebb_exp(g, ebb_scale(g, squared, -0.5));
    case EBB_GP_MATERN_1_2: return matern(g, squared, 1);
    case EBB_GP_MATERN_3_2: return matern(g, squared, 3);
    case EBB_GP_MATERN_5_2: return matern(g, squared, 5);
    case EBB_GP_RATIONAL_QUADRATIC: return rational_quadratic(g, squared, k->shape, paired);
    case EBB_GP_COSINE: return ebb_cos(g, ebb_scale(g, root_of(g, squared), M_PI));
    default: return ebb_graph_fail(g, EBB_ERR_VALUE, "unknown kernel family %d", (int)k->family);
    }
}

const ebb_linop *ebb_gp_operator(ebb_graph *g, ebb_gp_kernel kernel, ebb_val x1, ebb_val x2) {
    ebb_gp_kernel *copy = ebb_graph_alloc(g, 1, sizeof *copy);
    if (!copy)
        return NULL;
    *copy = kernel;
    return ebb_linop_kernel(g, ebb_gp_covariance, copy, x1, x2);
}
