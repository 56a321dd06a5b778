#include "ebbtide/contract.h"

#include <string.h>

#include "ops/labelled.h"

ebb_labels ebb_labels_of(const ebb_labelled *term) {
    ebb_labels set = {0};
    for (int d = 0; d < term->rank; d++)
        ebb_add_label(&set, term->labels[d]);
    return set;
}

ebb_labelled ebb_sum_labels(ebb_graph *g, ebb_labelled term, ebb_labels kept) {
    ebb_labelled sum = {.value = term.value};
    int axes[EBB_MAX_RANK];
    size_t naxes = 0;
    for (int d = 0; d < term.rank; d++) {
        if (ebb_has_label(kept, term.labels[d]))
            sum.labels[sum.rank++] = term.labels[d];
        else
            axes[naxes++] = d;
    }
    bool logical = ebb_dtype_of(g, term.value) == EBB_BOOL;
    if (naxes > 0)
        sum.value =
            ebb_reduce(g, term.value, logical ? EBB_COMBINE_MAX : EBB_COMBINE_ADD, axes, naxes);
    return sum;
}

ebb_val ebb_order_labels(ebb_graph *g, const ebb_labelled *term, const uint8_t *labels) {
    int order[EBB_MAX_RANK] = {0};
    for (int d = 0; d < term->rank; d++)
        while (order[d] < term->rank - 1 && term->labels[order[d]] != labels[d])
            order[d]++;
    return ebb_graph_failed(g) ? term->value : ebb_transpose(g, term->value, order);
}

/* Some axes of a term, to be merged into one. */
typedef struct {
    int count;
    uint8_t labels[EBB_MAX_RANK];
    int64_t sizes[EBB_MAX_RANK], size;
} axis_group;

static void join(axis_group *group, uint8_t label, int64_t size) {
    group->labels[group->count] = label;
    group->sizes[group->count++] = size;
    group->size *= size;
}

/* The term with the axes of `batch`, then one for `rows` and one for `columns`. */
static ebb_val as_matrices(ebb_graph *g, const ebb_labelled *term, const axis_group *batch,
                           const axis_group *rows, const axis_group *columns) {
    uint8_t labels[EBB_MAX_RANK];
    memcpy(labels, batch->labels, (size_t)batch->count);
    memcpy(labels + batch->count, rows->labels, (size_t)rows->count);
    memcpy(labels + batch->count + rows->count, columns->labels, (size_t)columns->count);
    int64_t shape[EBB_MAX_RANK + 2];
    memcpy(shape, batch->sizes, (size_t)batch->count * sizeof *shape);
    shape[batch->count] = rows->size;
    shape[batch->count + 1] = columns->size;
    return ebb_reshape(g, ebb_order_labels(g, term, labels), batch->count + 2, shape);
}

/* The term broadcast to the axes of `wider`. */
static ebb_val spread(ebb_graph *g, const ebb_labelled *term, const ebb_labelled *wider,
                      const int64_t *shape) {
    ebb_labels own = ebb_labels_of(term);
    uint8_t labels[EBB_MAX_RANK] = {0};
    int axes[EBB_MAX_RANK], count = 0;
    for (int d = 0; d < wider->rank; d++) {
        if (ebb_has_label(own, wider->labels[d])) {
            labels[count] = wider->labels[d];
            axes[count++] = d;
        }
    }
    return ebb_broadcast_in_dim(g, ebb_order_labels(g, term, labels), wider->rank, shape, axes);
}

static void append_group(ebb_graph *g, ebb_labelled *term, int64_t *shape,
                         const axis_group *group) {
    for (int i = 0; i < group->count && ebb_rank_fits(g, term->rank + 1); i++) {
        shape[term->rank] = group->sizes[i];
        term->labels[term->rank++] = group->labels[i];
    }
}

ebb_labelled ebb_contract(ebb_graph *g, ebb_labelled x, ebb_labelled y, ebb_labels kept) {
    ebb_labels in_x = ebb_labels_of(&x), in_y = ebb_labels_of(&y), needed = kept;
    for (int i = 0; i < EBB_MAX_LABELS / 64; i++)
        needed.bits[i] |= in_x.bits[i] & in_y.bits[i];
    x = ebb_sum_labels(g, x, needed);
    y = ebb_sum_labels(g, y, needed);
    axis_group batch = {.size = 1}, rows = batch, inner = batch, columns = batch;
    for (int d = 0; d < x.rank && !ebb_graph_failed(g); d++) {
        axis_group *shared = ebb_has_label(kept, x.labels[d]) ? &batch : &inner;
        join(ebb_has_label(in_y, x.labels[d]) ? shared : &rows, x.labels[d],
             ebb_dim(g, x.value, d));
    }
    for (int d = 0; d < y.rank && !ebb_graph_failed(g); d++)
        if (!ebb_has_label(in_x, y.labels[d]))
            join(&columns, y.labels[d], ebb_dim(g, y.value, d));

    ebb_labelled product = {.value = x.value};
    int64_t shape[EBB_MAX_RANK];
    append_group(g, &product, shape, &batch);
    append_group(g, &product, shape, &rows);
    append_group(g, &product, shape, &columns);
    bool fuses = inner.count == 0 || (rows.size == 1 && columns.size == 1);
    if (fuses)
        append_group(g, &product, shape, &inner);
    if (ebb_graph_failed(g))
        return product;
    if (fuses) {
        ebb_val left = spread(g, &x, &product, shape), right = spread(g, &y, &product, shape);
        product.value = ebb_mul(g, left, right);
        return ebb_sum_labels(g, product, kept);
    }
    ebb_val left = as_matrices(g, &x, &batch, &rows, &inner);
    ebb_val right = as_matrices(g, &y, &batch, &inner, &columns);
    product.value = ebb_reshape(g, ebb_matmul(g, left, right), product.rank, shape);
    return product;
}

ebb_val ebb_tensordot(ebb_graph *g, ebb_val x, ebb_val y, const int *x_axes, const int *y_axes,
                      size_t naxes) {
    ebb_val pair[] = {x, y};
    ebb_promote_all(g, pair, 2);
    ebb_labelled left = {.value = pair[0], .rank = ebb_rank(g, x)};
    ebb_labelled right = {.value = pair[1], .rank = ebb_rank(g, y)};
    uint64_t x_summed = naxes ? ebb_axis_mask(g, x, x_axes, naxes) : 0;
    uint64_t y_summed = naxes ? ebb_axis_mask(g, y, y_axes, naxes) : 0;
    if (ebb_graph_failed(g))
        return x;
    for (int d = 0; d < EBB_MAX_RANK; d++) {
        left.labels[d] = (uint8_t)d;
        right.labels[d] = (uint8_t)(EBB_MAX_RANK + d);
    }
    for (size_t i = 0; i < naxes; i++) {
        if (ebb_dim(g, x, x_axes[i]) != ebb_dim(g, y, y_axes[i]))
            return ebb_graph_fail(g, EBB_ERR_SHAPE,
                                  "cannot contract axis %d of shape %s with axis %d of shape %s",
                                  x_axes[i], ebb_shape_text(ebb_type_of(g, x)).text, y_axes[i],
                                  ebb_shape_text(ebb_type_of(g, y)).text);
        right.labels[ebb_axis_of(g, y, y_axes[i])] = (uint8_t)ebb_axis_of(g, x, x_axes[i]);
    }
    return ebb_contract(g, left, right, (ebb_labels){{~(x_summed | y_summed << EBB_MAX_RANK)}})
        .value;
}

ebb_val ebb_dot(ebb_graph *g, ebb_val x, ebb_val y) {
    int x_rank = ebb_rank(g, x), y_rank = ebb_rank(g, y);
    if (x_rank == 0 || y_rank == 0)
        return ebb_mul(g, x, y);
    if (x_rank <= 2 && y_rank <= 2)
        return ebb_matmul(g, x, y);
    return ebb_tensordot(g, x, y, (int[]){-1}, (int[]){y_rank > 1 ? -2 : -1}, 1);
}

ebb_val ebb_outer(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_val column = ebb_expand_dims(g, ebb_ravel(g, x), 1);
    return ebb_mul(g, column, ebb_ravel(g, y));
}

ebb_val ebb_kron(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_dims a = ebb_dims_of(g, x), b = ebb_dims_of(g, y), coarse, fine, merged;
    merged.rank = a.rank > b.rank ? a.rank : b.rank;
    coarse.rank = fine.rank = 2 * merged.rank;
    if (!ebb_rank_fits(g, coarse.rank))
        return x;
    for (int d = 0; d < merged.rank; d++) {
        int in_a = d - (merged.rank - a.rank), in_b = d - (merged.rank - b.rank);
        coarse.dims[2 * d] = in_a < 0 ? 1 : a.dims[in_a];
        fine.dims[2 * d + 1] = in_b < 0 ? 1 : b.dims[in_b];
        coarse.dims[2 * d + 1] = fine.dims[2 * d] = 1;
        if (__builtin_mul_overflow(coarse.dims[2 * d], fine.dims[2 * d + 1], &merged.dims[d]))
            return ebb_graph_fail(g, EBB_ERR_LIMIT, "the Kronecker product is too large");
    }
    ebb_val blocks = ebb_reshape_to(g, x, &coarse);
    return ebb_reshape_to(g, ebb_mul(g, blocks, ebb_reshape_to(g, y, &fine)), &merged);
}
