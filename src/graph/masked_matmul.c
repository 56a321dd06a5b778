/* It stays one node until lowering, so that a batch of masks never makes a batch of a shared
 * matrix.
 */
#include "graph/masked_matmul.h"

#include "graph/elementwise.h"

enum { X, Y, X_MASK, Y_MASK, NOPERANDS };

/* Up to this many terms, masking each costs less than a branch. */
enum { FEW_TERMS = 512 };

/* From this size on, the compiler may use a matrix's structure, which a mask would hide. */
enum { LARGE_ELEMENTS = 1 << 16 };

static bool is_whole(ebb_graph *g, ebb_val mask) {
    double value = 0;
    return ebb_uniform_value(g, mask, &value) && value != 0;
}

static ebb_val flipped(ebb_graph *g, ebb_val x) {
    return ebb_matrix_transpose(g, x);
}

static void product_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    const ebb_val *in = e->in;
    if (!ebb_is_none(d[X]))
        *dout = ebb_masked_matmul(g, d[X], in[Y], in[X_MASK], in[Y_MASK]);
    if (!ebb_is_none(d[Y]))
        *dout = ebb_tan_add(g, *dout, ebb_masked_matmul(g, in[X], d[Y], in[X_MASK], in[Y_MASK]));
}

static void product_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    size_t known = ebb_is_none(e->in[X]), linear = 1 - known;
    if (ebb_is_none(e->in[known]) || ebb_is_none(e->in[X_MASK]) || ebb_is_none(e->in[Y_MASK])) {
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "a product of two tangents is not linear");
        return;
    }
    ebb_val in[NOPERANDS];
    in[known] = flipped(g, e->in[known]);
    in[X_MASK + known] = flipped(g, e->in[X_MASK + known]);
    in[linear] = ct[0];
    in[X_MASK + linear] = ebb_full(g, ebb_type_make(EBB_BOOL, e->types->rank, e->types->shape), 1);
    ebb_val product = ebb_masked_matmul(g, in[X], in[Y], in[X_MASK], in[Y_MASK]);
    cin[linear] = ebb_tan_where(g, e->in[X_MASK + linear], product);
}

/* A batch of matrices by one matrix is one tall product. */
static ebb_val tall_product(ebb_graph *g, ebb_val *in, int64_t size) {
    int64_t rows = ebb_dim(g, in[X], 1), tall[] = { size * rows, ebb_dim(g, in[X], 2) };
    ebb_val x = ebb_reshape(g, in[X], 2, tall), mask = ebb_reshape(g, in[X_MASK], 2, tall);
    ebb_val product = ebb_masked_matmul(g, x, in[Y], mask, in[Y_MASK]);
    return ebb_reshape(g, product, 3, (int64_t[]){size, rows, ebb_dim(g, in[Y], 1)});
}

static bool product_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                          ebb_val *out) {
    ebb_val in[NOPERANDS];
    bool is_shared[2];
    for (int k = X; k <= Y; k++)
        is_shared[k] = e->types[0].rank == 2 && !batched[k] && !batched[X_MASK + k];
    for (int k = 0; k < NOPERANDS; k++)
        in[k] = is_shared[k % 2] ? e->in[k] : ebb_as_batched(g, e->in[k], batched[k], size);
    if (is_shared[X]) {
        ebb_val swapped[NOPERANDS];
        for (int k = 0; k < NOPERANDS; k++)
            swapped[k ^ 1] = flipped(g, in[k]);
        *out = flipped(g, tall_product(g, swapped, size));
    } else {
        *out = is_shared[Y] ? tall_product(g, in, size)
                            : ebb_masked_matmul(g, in[X], in[Y], in[X_MASK], in[Y_MASK]);
    }
    return true;
}

ebb_val ebb_masked_terms_summed(ebb_graph *g, const ebb_val *in) {
    ebb_val spread[NOPERANDS];
    for (int k = 0; k < NOPERANDS; k++)
        spread[k] = ebb_expand_dims(g, in[k], k % 2 == X ? -1 : -3);
    ebb_val counts = ebb_and(g, spread[X_MASK], spread[Y_MASK]);
    ebb_val terms = ebb_tan_where(g, counts, ebb_mul(g, spread[X], spread[Y]));
    return ebb_reduce(g, terms, EBB_COMBINE_ADD, (int[]){-2}, 1);
}

/* The matrix without the rows or columns that meet no element of the vector, in its stored order.
 */
static ebb_val cleared_for_vector(ebb_graph *g, ebb_val matrix, ebb_val vector_mask) {
    const ebb_node *node = ebb_producer(g, matrix);
    if (node && node->prim->op == EBB_OP_TRANSPOSE)
        return flipped(g, ebb_tan_where(g, vector_mask, flipped(g, matrix)));
    return ebb_tan_where(g, flipped(g, vector_mask), matrix);
}

/* A branch needs what it captures in memory, so it transposes for itself. */
static ebb_val within(ebb_graph *branch, ebb_graph *g, ebb_val x) {
    const ebb_node *node = ebb_producer(g, x);
    if (!node || node->prim->op != EBB_OP_TRANSPOSE)
        return x;
    int order[EBB_MAX_RANK];
    for (int axis = 0; axis < node->type.rank; axis++)
        order[axis] = (int)node->params[axis];
    return ebb_transpose(branch, ebb_operand(g, x, 0), order);
}

static ebb_closure *product_branch(ebb_graph *g, const ebb_val *in, ebb_type type, bool by_terms) {
    ebb_graph *branch = ebb_nest(g);
    ebb_val own[NOPERANDS];
    for (int k = 0; k < NOPERANDS; k++)
        own[k] = within(branch, g, in[k]);
    ebb_val product =
        by_terms ? ebb_masked_terms_summed(branch, own) : ebb_matmul(branch, own[X], own[Y]);
    product = ebb_convert_like(branch, product, type);
    return ebb_nest_close(branch, &product, 1);
}

/* The plain product is much faster, and is right unless a masked zero meets infinity or NaN. That
 * shows in the product, and in a factor without a mask, which may be smaller. */
static ebb_val plain_unless_spoilt(ebb_graph *g, const ebb_val *in) {
    ebb_val plain = ebb_matmul(g, in[X], in[Y]), spoilt = EBB_NONE, result = EBB_NONE;
    for (int k = X; k <= Y; k++)
        if (is_whole(g, in[X_MASK + k]) && ebb_size(g, in[k]) < ebb_size(g, plain))
            spoilt = ebb_not(g, ebb_isfinite(g, in[k]));
    ebb_closure *branches[2];
    if (ebb_is_none(spoilt)) {
        spoilt = ebb_isnan(g, plain);
        branches[0] = ebb_nest_close(ebb_nest(g), &plain, 1);
    } else {
        branches[0] = product_branch(g, in, ebb_type_of(g, plain), false);
    }
    branches[1] = product_branch(g, in, ebb_type_of(g, plain), true);
    ebb_switch(g, ebb_any(g, spoilt), branches, 2, NULL, &result);
    return result;
}

static bool product_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    const ebb_val *in = e->in;
    if (ebb_type_size(e->types[0]) * ebb_dim(g, in[X], -1) <= FEW_TERMS)
        *out = ebb_masked_terms_summed(g, in);
    else if (ebb_dim(g, in[Y], -1) == 1 && is_whole(g, in[X_MASK]))
        *out = ebb_matmul(g, cleared_for_vector(g, in[X], in[Y_MASK]), in[Y]);
    else if (ebb_dim(g, in[X], -2) == 1 && is_whole(g, in[Y_MASK]))
        *out = ebb_matmul(g, in[X], cleared_for_vector(g, in[Y], in[X_MASK]));
    else
        *out = plain_unless_spoilt(g, in);
    *out = ebb_convert_like(g, *out, e->types[0]);
    return true;
}

EBB_SHARED_PRIM(ebb_prim_masked_matmul, .name = "masked_matmul", .jvp = product_jvp,
                .transpose = product_transpose, .batch = product_batch, .expand = product_expand);

/* If the mask of a matrix is one window, which of its rows or columns that spans. Or no value. */
static ebb_val span_of_window(ebb_graph *g, ebb_val mask, int axis) {
    const ebb_node *node = ebb_producer(g, mask);
    if (node && node->prim->op == EBB_OP_TRANSPOSE)
        return span_of_window(g, ebb_operand(g, mask, 0), (int)node->params[axis]);
    if (!node || node->prim->op != EBB_OP_UPDATE || node->params[0] != EBB_COMBINE_MAX)
        return EBB_NONE;
    int64_t step = node->params[1 + axis], length = ebb_dim(g, mask, axis);
    ebb_val part = ebb_operand(g, mask, 1), start = ebb_operand(g, mask, 2 + (size_t)axis);
    double outside = 1;
    if (!ebb_uniform_value(g, ebb_operand(g, mask, 0), &outside) || outside != 0 ||
        !is_whole(g, part))
        return EBB_NONE;
    ebb_val none = ebb_zeros(g, ebb_type_make(EBB_BOOL, 1, &length));
    ebb_val all = ebb_full(g, ebb_type_make(EBB_BOOL, 1, (int64_t[]){ebb_dim(g, part, axis)}), 1);
    return ebb_update(g, none, all, &start, &step, EBB_COMBINE_SET);
}

/* A plain product, if operand k is large and has a window for its mask. Otherwise no value. */
static ebb_val windowed_product(ebb_graph *g, const ebb_val *in, int k) {
    ebb_val mask = in[X_MASK + k];
    if (ebb_rank(g, mask) != 2 || ebb_size(g, mask) < LARGE_ELEMENTS ||
        !is_whole(g, in[Y_MASK - k]))
        return EBB_NONE;
    ebb_val summed = span_of_window(g, mask, 1 - k), kept = span_of_window(g, mask, k);
    if (ebb_is_none(summed))
        return EBB_NONE;
    ebb_val pair[2];
    pair[k] = in[k];
    pair[1 - k] = ebb_tan_where(g, ebb_expand_dims(g, summed, 1 - k), in[1 - k]);
    ebb_val product = ebb_matmul(g, pair[X], pair[Y]);
    return ebb_tan_where(g, ebb_expand_dims(g, kept, 1 - k), product);
}

ebb_val ebb_masked_matmul(ebb_graph *g, ebb_val x, ebb_val y, ebb_val x_mask, ebb_val y_mask) {
    ebb_val plain = ebb_matmul(g, x, y);
    if (is_whole(g, x_mask) && is_whole(g, y_mask))
        return plain;
    const ebb_val in[] = {x, y, x_mask, y_mask};
    for (int k = X; k <= Y; k++) {
        ebb_val product = windowed_product(g, in, k);
        if (!ebb_is_none(product))
            return product;
    }
    return ebb_emit_one(g, &ebb_prim_masked_matmul, ebb_type_of(g, plain), in, NOPERANDS, NULL, 0);
}
