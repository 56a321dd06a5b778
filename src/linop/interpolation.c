/* Interpolation from a grid, and solves with W K W' + D (Wilson and Nickisch 2015). With
 * G = W' D^-1 W, all that is hard lies in I + K G, which has the size of the grid. That is worked
 * out in f64, since its identity would round away. A sum of such terms is one, whose grid is all
 * of theirs. */
#include <inttypes.h>

#include "ebbtide/index.h"
#include "linop/structure.h"

enum { SMALL_GRID = 512, MANY_COLUMNS = 32, FEW_OFFSETS = 64 };

const ebb_linop *ebb_linop_interpolation(ebb_graph *g, ebb_val first, ebb_val offsets,
                                         ebb_val weights, int64_t columns) {
    ebb_linop parts = {.kind = EBB_LINOP_INTERPOLATION};
    parts.x = ebb_select_indices(g, first).first;
    parts.y = ebb_to_float(g, weights);
    parts.z = ebb_select_indices(g, offsets).first;
    int64_t n = ebb_size(g, first), k = ebb_size(g, offsets);
    if (columns < 1 || ebb_rank(g, weights) != 2 || ebb_dim(g, weights, 0) != n ||
        ebb_dim(g, weights, 1) != k)
        ebb_graph_fail(g, EBB_ERR_SHAPE,
                       "weights of shape %s do not interpolate %" PRId64 " rows from %" PRId64
                       " of %" PRId64 " columns",
                       ebb_shape_text(ebb_type_of(g, weights)).text, n, k, columns);
    ebb_type own = ebb_scalar_type(ebb_dtype_of(g, parts.y));
    return ebb_linop_make(g, parts, &own, n, columns);
}

static ebb_val columns_from(ebb_graph *g, const ebb_linop *w, ebb_val first) {
    return ebb_add(g, ebb_expand_dims(g, first, -1), w->z);
}

/* The terms of one offset. Those of all would be too many to store, if b is wide. */
static ebb_val product_at_offset(ebb_graph *g, const ebb_linop *w, int64_t k, ebb_val b,
                                 ebb_val sums) {
    ebb_val places = ebb_add(g, w->x, ebb_slice_axis(g, w->z, -1, k, k + 1));
    ebb_val weights = ebb_slice_axis(g, w->y, -1, k, k + 1);
    if (w->flag)
        return ebb_scatter(g, sums, ebb_mul(g, weights, b), &places, 1, EBB_COMBINE_ADD);
    return ebb_add(g, sums, ebb_mul(g, weights, ebb_take(g, b, places, -2, EBB_BOUNDS_CLIP)));
}

ebb_val ebb_interpolation_matmul(ebb_graph *g, const ebb_linop *w, ebb_val b) {
    int64_t shape[] = {ebb_linop_rows(w), ebb_dim(g, b, -1)}, offsets = ebb_size(g, w->z);
    if (ebb_rank(g, b) == 2 && shape[1] >= MANY_COLUMNS && offsets <= FEW_OFFSETS) {
        ebb_val sums = ebb_zeros(g, ebb_type_make(ebb_dtype_of(g, b), 2, shape));
        for (int64_t k = 0; k < offsets; k++)
            sums = product_at_offset(g, w, k, b, sums);
        return sums;
    }
    ebb_val places = columns_from(g, w, w->x), weights = ebb_expand_dims(g, w->y, -1);
    if (!w->flag) {
        ebb_val terms = ebb_mul(g, weights, ebb_take(g, b, places, -2, EBB_BOUNDS_CLIP));
        return ebb_reduce(g, terms, EBB_COMBINE_ADD, (int[]){-2}, 1);
    }
    ebb_val terms = ebb_mul(g, weights, ebb_expand_dims(g, b, -2));
    ebb_val sums = ebb_zeros(g, ebb_ending_in(g, ebb_type_of(g, terms), 3, 2, shape));
    terms = ebb_moveaxis(g, ebb_moveaxis(g, terms, -2, 0), -2, 0);
    sums = ebb_scatter(g, ebb_moveaxis(g, sums, -2, 0), terms, &places, 1, EBB_COMBINE_ADD);
    return ebb_moveaxis(g, sums, 0, -2);
}

/* W, if `a` is W K W' for an interpolation W, perhaps scaled. */
static const ebb_linop *interpolation_in(const ebb_linop *a) {
    a = ebb_linop_unscaled(a);
    if (a->kind != EBB_LINOP_PRODUCT || a->b->kind != EBB_LINOP_PRODUCT)
        return NULL;
    const ebb_linop *w = a->a, *v = a->b->b;
    bool found = w->kind == EBB_LINOP_INTERPOLATION && !w->flag && v->kind == w->kind && v->flag &&
                 ebb_same_val(w->x, v->x) && ebb_same_val(w->y, v->y) && ebb_same_val(w->z, v->z);
    return found ? w : NULL;
}

/* The points on the grids of all its terms, or -1 if any term is not interpolated. */
static int64_t grid_points(const ebb_linop *a) {
    if (a->kind != EBB_LINOP_SUM)
        return interpolation_in(a) ? ebb_linop_columns(interpolation_in(a)) : -1;
    int64_t first = grid_points(a->a), second = grid_points(a->b);
    return first < 0 || second < 0 ? -1 : first + second;
}

bool ebb_linop_is_interpolated(const ebb_linop *a) {
    int64_t points = ebb_linop_ends_in_diagonal(a) ? grid_points(a->a) : -1;
    return points >= 0 && a->b->type.rank == 2 && points < ebb_linop_rows(a);
}

/* Its grids begin at column `start` of `total`. */
static const ebb_linop *side_by_side(ebb_graph *g, const ebb_linop *a, int64_t start,
                                     int64_t total) {
    if (a->kind == EBB_LINOP_SUM) {
        const ebb_linop *first = side_by_side(g, a->a, start, total);
        return ebb_linop_sum(g, first, side_by_side(g, a->b, start + grid_points(a->a), total));
    }
    const ebb_linop *w = interpolation_in(a);
    ebb_val first = start ? ebb_add(g, w->x, ebb_int(g, start)) : w->x;
    return ebb_linop_interpolation(g, first, w->z, w->y, total);
}

const ebb_linop *ebb_linop_interpolation_in(ebb_graph *g, const ebb_linop *a) {
    return grid_points(a) < 0 ? NULL : side_by_side(g, a, 0, grid_points(a));
}

/* K b */
static ebb_val grid_times(ebb_graph *g, const ebb_linop *a, ebb_val b) {
    if (a->kind != EBB_LINOP_SUM) {
        const ebb_linop *grid = ebb_linop_unscaled(a)->b->a;
        return ebb_linop_matmul(
            g, a->kind == EBB_LINOP_SCALED ? ebb_linop_scaled(g, grid, a->x) : grid, b);
    }
    ebb_val parts[2];
    parts[0] = grid_times(g, a->a, ebb_slice_axis(g, b, -2, 0, grid_points(a->a)));
    parts[1] = grid_times(g, a->b, ebb_slice_axis(g, b, -2, grid_points(a->a), grid_points(a)));
    ebb_broadcast_batches(g, &parts[0], &parts[1]);
    return ebb_concatenate(g, parts, 2, -2);
}

typedef struct {
    const ebb_linop *w, *v;
    ebb_val noise; /* A column. */
} two_grids;

static ebb_val products_at(ebb_graph *g, const two_grids *p, ebb_selection rows) {
    ebb_val down = ebb_convert(g, ebb_take_selection(g, p->w->y, rows, -2), EBB_F64);
    ebb_val across = ebb_convert(g, ebb_take_selection(g, p->v->y, rows, -2), EBB_F64);
    down = ebb_expand_dims(g, ebb_div(g, down, ebb_take_selection(g, p->noise, rows, -2)), -1);
    return ebb_mul(g, down, ebb_expand_dims(g, across, -2));
}

/* The sum of blocks of products, each of which begins at a column of W and one of V. */
static ebb_val placed(ebb_graph *g, const two_grids *p, ebb_val products, ebb_val of_w,
                      ebb_val of_v) {
    ebb_val places[2];
    places[0] = ebb_expand_dims(g, columns_from(g, p->w, of_w), -1);
    places[1] = ebb_expand_dims(g, columns_from(g, p->v, of_v), -2);
    int64_t shape[] = {ebb_linop_columns(p->w), ebb_linop_columns(p->v)};
    ebb_val sums = ebb_zeros(g, ebb_type_make(EBB_F64, 2, shape));
    return ebb_scatter(g, sums, products, places, 2, EBB_COMBINE_ADD);
}

static ebb_val products_across_grids(ebb_graph *g, ebb_selection rows, void *payload) {
    const two_grids *p = payload;
    ebb_val products = products_at(g, p, rows), of_w = ebb_take_selection(g, p->w->x, rows, -1);
    return placed(g, p, products, of_w, ebb_take_selection(g, p->v->x, rows, -1));
}

/* On one grid, rows that begin in the same column add to the same entries, so are summed first. */
static ebb_val products_by_cell(ebb_graph *g, ebb_selection rows, void *payload) {
    const two_grids *p = payload;
    ebb_val first = ebb_take_selection(g, p->w->x, rows, -1), products = products_at(g, p, rows);
    int64_t k = ebb_size(g, p->w->z), shape[] = {ebb_linop_columns(p->w), k, k};
    ebb_val sums = ebb_zeros(g, ebb_type_make(EBB_F64, 3, shape));
    return ebb_scatter(g, sums, products, &first, 1, EBB_COMBINE_ADD);
}

/* W' D^-1 V, for the interpolations in a and in b. */
static ebb_val gram_of(ebb_graph *g, const ebb_linop *a, const ebb_linop *b, ebb_val noise) {
    if (a->kind == EBB_LINOP_SUM || b->kind == EBB_LINOP_SUM) {
        bool down = a->kind == EBB_LINOP_SUM;
        ebb_val parts[2];
        parts[0] = gram_of(g, down ? a->a : a, down ? b : b->a, noise);
        parts[1] = gram_of(g, down ? a->b : a, down ? b : b->b, noise);
        return ebb_concatenate(g, parts, 2, down ? 0 : 1);
    }
    two_grids p = {interpolation_in(a), interpolation_in(b), noise};
    /* The gradient stores a row's products. Blocks stay long enough to outweigh their sums. */
    int64_t n = ebb_linop_rows(a), width = ebb_size(g, p.w->z);
    if (ebb_linop_columns(p.w) <= SMALL_GRID && ebb_linop_columns(p.v) <= SMALL_GRID)
        width *= ebb_size(g, p.v->z) / 4;
    if (a != b)
        return ebb_stream_sum(g, n, width, products_across_grids, &p);
    ebb_val cells = ebb_stream_sum(g, n, width, products_by_cell, &p);
    ebb_val each = ebb_iota(g, EBB_I64, ebb_linop_columns(p.w));
    return placed(g, &p, cells, each, each);
}

/* R, if `a` is c W R R' W' for an R with fewer columns than the grid has points. */
static const ebb_linop *root_on_grid(const ebb_linop *a) {
    const ebb_linop *grid = a->kind == EBB_LINOP_SUM ? a : ebb_linop_unscaled(a)->b->a;
    bool found = grid->kind == EBB_LINOP_ROOT && ebb_linop_columns(grid->a) < ebb_linop_rows(grid);
    return found ? grid->a : NULL;
}

/* Given a root, W R stands for W and c I for K, so the system is only as large as K's rank. */
typedef struct {
    const ebb_linop *process, *root, *w;
    ebb_val noise;  /* A column. */
    ebb_val system; /* I + K G */
} reduced;

static ebb_val prior_times(ebb_graph *g, const reduced *r, ebb_val b) {
    if (!r->root)
        return grid_times(g, r->process, b);
    if (r->process->kind != EBB_LINOP_SCALED)
        return b;
    return ebb_mul(g, ebb_expand_dims(g, ebb_expand_dims(g, r->process->x, -1), -1), b);
}

/* W' D^-1 b */
static ebb_val evidence_of(ebb_graph *g, const reduced *r, ebb_val b) {
    return ebb_linop_matmul(g, ebb_linop_transpose(g, r->w), ebb_div(g, b, r->noise));
}

static ebb_val columns_of_gram(ebb_graph *g, ebb_selection columns, void *payload) {
    const reduced *r = payload;
    ebb_val all = ebb_expand_dims(g, ebb_iota(g, EBB_I64, ebb_linop_columns(r->w)), -1);
    ebb_val units = ebb_eq(g, all, ebb_selection_indices(g, columns));
    return evidence_of(g, r, ebb_linop_matmul(g, r->w, ebb_convert(g, units, EBB_F64)));
}

static reduced reduced_of(ebb_graph *g, const ebb_linop *a) {
    reduced r = {.process = a->a, .root = root_on_grid(a->a)};
    r.w = ebb_linop_interpolation_in(g, a->a);
    r.w = r.root ? ebb_linop_product(g, r.w, r.root) : r.w;
    r.noise = ebb_expand_dims(g, ebb_convert(g, a->b->x, EBB_F64), -1);
    ebb_val gram = r.root ? ebb_stream_rows(g, ebb_linop_columns(r.root), ebb_linop_rows(a),
                                            columns_of_gram, &r, -1)
                          : gram_of(g, a->a, a->a, r.noise);
    ebb_val product = prior_times(g, &r, gram);
    r.system = ebb_add(g, product, ebb_identity_like(g, product));
    return r;
}

static ebb_val grid_mean(ebb_graph *g, const reduced *r, ebb_val b) {
    return ebb_solve(g, r->system, prior_times(g, r, evidence_of(g, r, b)));
}

ebb_val ebb_interpolated_solve(ebb_graph *g, const ebb_linop *a, ebb_val b) {
    reduced r = reduced_of(g, a);
    ebb_val left = ebb_sub(g, b, ebb_linop_matmul(g, r.w, grid_mean(g, &r, b)));
    return ebb_convert(g, ebb_div(g, left, r.noise), ebb_dtype_of(g, b));
}

ebb_val ebb_interpolated_logdet(ebb_graph *g, const ebb_linop *a) {
    reduced r = reduced_of(g, a);
    ebb_val of_noise = ebb_sum_last(g, ebb_log(g, r.noise), 2);
    return ebb_add(g, ebb_slogdet(g, r.system, NULL), of_noise);
}

ebb_val ebb_interpolated_posterior(ebb_graph *g, const ebb_linop *a, ebb_val column,
                                   const ebb_linop **covariance) {
    reduced r = reduced_of(g, a);
    ebb_val spread = ebb_solve(g, r.system, prior_times(g, &r, ebb_identity_like(g, r.system)));
    ebb_val mean = grid_mean(g, &r, column);
    *covariance = ebb_linop_dense(g, ebb_convert(g, ebb_symmetrise(g, spread), a->type.dtype));
    if (r.root) {
        *covariance = ebb_linop_sandwich(g, r.root, *covariance);
        mean = ebb_linop_matmul(g, r.root, mean);
    }
    return ebb_convert(g, mean, a->type.dtype);
}
