/* Making operators, and transposing them. Nothing here evaluates a matrix. */
#include "linop/structure.h"

bool ebb_linop_usable(ebb_graph *g, const ebb_linop *a) {
    if (!a)
        ebb_graph_fail(g, EBB_ERR_VALUE, "a linear operator is NULL");
    return a && !ebb_graph_failed(g);
}

bool ebb_linop_is_square(ebb_graph *g, const char *operation, const ebb_linop *a) {
    if (ebb_linop_usable(g, a) && ebb_linop_rows(a) != ebb_linop_columns(a))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "%s needs a square operator, not one of shape %s",
                       operation, ebb_shape_text(a->type).text);
    return a && !ebb_graph_failed(g);
}

ebb_type ebb_linop_type(const ebb_linop *a) {
    return a ? a->type : ebb_scalar_type(EBB_F64);
}

static ebb_type without_last(ebb_type type, int naxes) {
    type.rank = type.rank > naxes ? (uint8_t)(type.rank - naxes) : 0;
    return type;
}

const ebb_linop *ebb_linop_make(ebb_graph *g, ebb_linop parts, const ebb_type *own, int64_t rows,
                                int64_t columns) {
    /* Stand-ins, which take no memory, let the usual rules promote and broadcast. */
    ebb_val batches[3];
    size_t count = 0;
    if (own)
        batches[count++] = ebb_zeros(g, *own);
    int inner_axes = parts.kind == EBB_LINOP_BLOCKS ? 3 : 2;
    if (parts.a)
        batches[count++] = ebb_zeros(g, without_last(parts.a->type, inner_axes));
    if (parts.b)
        batches[count++] = ebb_zeros(g, without_last(parts.b->type, inner_axes));
    ebb_promote_all(g, batches, count);
    ebb_broadcast_all(g, "a batch of operators", batches, count);
    ebb_type batch = ebb_type_of(g, count ? batches[0] : EBB_NONE);
    parts.type = ebb_ending_in(g, batch, 0, 2, (int64_t[]){rows, columns});
    parts.origin = NULL;
    ebb_graph_note(g, ebb_type_validate(parts.type));
    ebb_linop *made = ebb_graph_alloc(g, 1, sizeof *made);
    if (made)
        *made = parts;
    return made;
}

static const ebb_linop *holding_matrix(ebb_graph *g, ebb_linop parts) {
    ebb_type batch = without_last(ebb_type_of(g, parts.x), 2);
    return ebb_linop_make(g, parts, &batch, ebb_dim(g, parts.x, -2), ebb_dim(g, parts.x, -1));
}

const ebb_linop *ebb_linop_dense(ebb_graph *g, ebb_val matrix) {
    matrix = ebb_as_matrices(g, "a dense operator", ebb_to_float(g, matrix));
    return holding_matrix(g, (ebb_linop){.kind = EBB_LINOP_DENSE, .x = matrix});
}

const ebb_linop *ebb_linop_triangular(ebb_graph *g, ebb_val matrix, bool upper) {
    matrix = ebb_as_squares(g, "a triangular operator", ebb_to_float(g, matrix));
    matrix = upper ? ebb_triu(g, matrix, 0) : ebb_tril(g, matrix, 0);
    return holding_matrix(g, (ebb_linop){.kind = EBB_LINOP_TRIANGULAR, .x = matrix, .flag = upper});
}

const ebb_linop *ebb_linop_of_factor(ebb_graph *g, ebb_val lower) {
    return ebb_linop_root(g,
                          holding_matrix(g, (ebb_linop){.kind = EBB_LINOP_TRIANGULAR, .x = lower}));
}

static const ebb_linop *holding_vector(ebb_graph *g, ebb_linop_kind kind, const char *name,
                                       ebb_val x) {
    x = ebb_to_float(g, x);
    if (ebb_rank(g, x) == 0)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "a %s operator needs a vector, not a scalar", name);
    ebb_type batch = without_last(ebb_type_of(g, x), 1);
    int64_t n = ebb_dim(g, x, -1);
    return ebb_linop_make(g, (ebb_linop){.kind = kind, .x = x}, &batch, n, n);
}

const ebb_linop *ebb_linop_diag(ebb_graph *g, ebb_val diagonal) {
    return holding_vector(g, EBB_LINOP_DIAG, "diagonal", diagonal);
}

const ebb_linop *ebb_linop_toeplitz(ebb_graph *g, ebb_val column) {
    return holding_vector(g, EBB_LINOP_TOEPLITZ, "Toeplitz", column);
}

static bool are_toeplitz(const ebb_linop *a, const ebb_linop *b) {
    return a->kind == EBB_LINOP_TOEPLITZ && b->kind == EBB_LINOP_TOEPLITZ;
}

const ebb_linop *ebb_linop_root(ebb_graph *g, const ebb_linop *root) {
    if (!ebb_linop_usable(g, root))
        return NULL;
    if (root->kind == EBB_LINOP_DIAG)
        return ebb_linop_diag(g, ebb_square(g, root->x));
    int64_t n = ebb_linop_rows(root);
    return ebb_linop_make(g, (ebb_linop){.kind = EBB_LINOP_ROOT, .a = root}, NULL, n, n);
}

const ebb_linop *ebb_linop_inverse(ebb_graph *g, const ebb_linop *a) {
    if (!ebb_linop_is_square(g, "an inverse", a))
        return NULL;
    int64_t n = ebb_linop_rows(a);
    return ebb_linop_make(g, (ebb_linop){.kind = EBB_LINOP_INVERSE, .a = a}, NULL, n, n);
}

const ebb_linop *ebb_linop_with_diagonal(ebb_graph *g, const ebb_linop *a, ebb_val diagonal) {
    if (!ebb_linop_is_square(g, "a known diagonal", a))
        return NULL;
    ebb_type batch = without_last(ebb_type_of(g, diagonal), 1);
    ebb_linop parts = {.kind = EBB_LINOP_WITH_DIAGONAL, .a = a, .x = diagonal};
    return ebb_linop_make(g, parts, &batch, ebb_linop_rows(a), ebb_linop_rows(a));
}

/* x as floats; a weak one takes the type of `a`. */
static ebb_val beside(ebb_graph *g, const ebb_linop *a, ebb_val x) {
    return ebb_convert_like(g, x, ebb_promote_types(g, a->type, ebb_type_of(g, x)));
}

const ebb_linop *ebb_linop_scaled(ebb_graph *g, const ebb_linop *a, ebb_val factor) {
    if (!ebb_linop_usable(g, a))
        return NULL;
    factor = beside(g, a, factor);
    if (a->kind == EBB_LINOP_DIAG)
        return ebb_linop_diag(g, ebb_mul(g, a->x, ebb_expand_dims(g, factor, -1)));
    if (a->kind == EBB_LINOP_TOEPLITZ)
        return ebb_linop_toeplitz(g, ebb_mul(g, a->x, ebb_expand_dims(g, factor, -1)));
    if (a->kind == EBB_LINOP_SCALED)
        return ebb_linop_scaled(g, a->a, ebb_mul(g, a->x, factor));
    if (a->kind == EBB_LINOP_SUM) { /* So that a diagonal in it stays in sight. */
        const ebb_linop *first = ebb_linop_scaled(g, a->a, factor);
        return ebb_linop_sum(g, first, ebb_linop_scaled(g, a->b, factor));
    }
    ebb_type batch = ebb_type_of(g, factor);
    return ebb_linop_make(g, (ebb_linop){.kind = EBB_LINOP_SCALED, .a = a, .x = factor}, &batch,
                          ebb_linop_rows(a), ebb_linop_columns(a));
}

static bool fit_together(ebb_graph *g, const char *operation, const ebb_linop *a,
                         const ebb_linop *b, bool fit) {
    if (ebb_linop_usable(g, a) && ebb_linop_usable(g, b) && !fit)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "%s of operators got incompatible shapes: %s and %s",
                       operation, ebb_shape_text(a->type).text, ebb_shape_text(b->type).text);
    return a && b && !ebb_graph_failed(g);
}

static bool same_size(const ebb_linop *a, const ebb_linop *b) {
    return ebb_linop_rows(a) == ebb_linop_rows(b) && ebb_linop_columns(a) == ebb_linop_columns(b);
}

static const ebb_linop *of_two(ebb_graph *g, ebb_linop_kind kind, const ebb_linop *a,
                               const ebb_linop *b) {
    return ebb_linop_make(g, (ebb_linop){.kind = kind, .a = a, .b = b}, NULL, ebb_linop_rows(a),
                          ebb_linop_columns(b));
}

/* Diagonal terms merge into one, which comes last. */
const ebb_linop *ebb_linop_sum(ebb_graph *g, const ebb_linop *a, const ebb_linop *b) {
    if (!fit_together(g, "a sum", a, b, same_size(a, b)))
        return NULL;
    if (a->kind == EBB_LINOP_DIAG)
        return b->kind == EBB_LINOP_DIAG ? ebb_linop_diag(g, ebb_add(g, a->x, b->x))
                                         : ebb_linop_sum(g, b, a);
    if (are_toeplitz(a, b))
        return ebb_linop_toeplitz(g, ebb_add(g, a->x, b->x));
    if (ebb_linop_ends_in_diagonal(b))
        return ebb_linop_sum(g, ebb_linop_sum(g, a, b->a), b->b);
    if (ebb_linop_ends_in_diagonal(a) && b->kind == EBB_LINOP_DIAG)
        return ebb_linop_sum(g, a->a, ebb_linop_sum(g, a->b, b));
    if (ebb_linop_ends_in_diagonal(a))
        return ebb_linop_sum(g, ebb_linop_sum(g, a->a, b), a->b);
    return of_two(g, EBB_LINOP_SUM, a, b);
}

const ebb_linop *ebb_linop_add_diagonal(ebb_graph *g, const ebb_linop *a, ebb_val diagonal) {
    if (!ebb_linop_is_square(g, "adding a diagonal", a))
        return NULL;
    int64_t n = ebb_linop_rows(a);
    ebb_val pair[] = {beside(g, a, diagonal), EBB_NONE};
    bool is_level = ebb_rank(g, diagonal) == 0 || ebb_dim(g, diagonal, -1) == 1;
    if (is_level && a->kind == EBB_LINOP_TOEPLITZ) {
        ebb_val is_first = ebb_eq(g, ebb_iota(g, EBB_I64, n), ebb_int(g, 0));
        return ebb_linop_toeplitz(g, ebb_where(g, is_first, ebb_add(g, a->x, pair[0]), a->x));
    }
    if (is_level && ebb_linop_is_kronecker(a)) {
        diagonal = ebb_rank(g, diagonal) ? pair[0] : ebb_expand_dims(g, pair[0], 0);
        return ebb_linop_add_repeated(g, a, ebb_linop_diag(g, diagonal));
    }
    pair[1] = ebb_zeros(g, ebb_type_make(EBB_BOOL, 1, &n));
    ebb_broadcast_all(g, "adding a diagonal", pair, 2);
    return ebb_linop_sum(g, a, ebb_linop_diag(g, pair[0]));
}

const ebb_linop *ebb_linop_product(ebb_graph *g, const ebb_linop *a, const ebb_linop *b) {
    if (!fit_together(g, "a product", a, b, ebb_linop_columns(a) == ebb_linop_rows(b)))
        return NULL;
    if (a->kind == EBB_LINOP_DIAG && b->kind == EBB_LINOP_DIAG)
        return ebb_linop_diag(g, ebb_mul(g, a->x, b->x));
    return of_two(g, EBB_LINOP_PRODUCT, a, b);
}

const ebb_linop *ebb_linop_elementwise(ebb_graph *g, const ebb_linop *a, const ebb_linop *b) {
    if (!fit_together(g, "an elementwise product", a, b, same_size(a, b)))
        return NULL;
    if (are_toeplitz(a, b))
        return ebb_linop_toeplitz(g, ebb_mul(g, a->x, b->x));
    if (a->kind != EBB_LINOP_DIAG && b->kind != EBB_LINOP_DIAG)
        return of_two(g, EBB_LINOP_ELEMENTWISE, a, b);
    ebb_val first = ebb_linop_diagonal(g, a);
    return ebb_linop_diag(g, ebb_mul(g, first, ebb_linop_diagonal(g, b)));
}

/* Too large a product is left for the check of the operator's type to refuse. */
static int64_t times(int64_t a, int64_t b) {
    int64_t product = 0;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

const ebb_linop *ebb_linop_kronecker(ebb_graph *g, const ebb_linop *a, const ebb_linop *b) {
    if (!fit_together(g, "a Kronecker product", a, b, true))
        return NULL;
    const ebb_linop *made =
        ebb_linop_make(g, (ebb_linop){.kind = EBB_LINOP_KRONECKER, .a = a, .b = b}, NULL,
                       times(ebb_linop_rows(a), ebb_linop_rows(b)),
                       times(ebb_linop_columns(a), ebb_linop_columns(b)));
    bool is_diagonal = a->kind == EBB_LINOP_DIAG && b->kind == EBB_LINOP_DIAG;
    return is_diagonal ? ebb_linop_diag(g, ebb_linop_diagonal(g, made)) : made;
}

const ebb_linop *ebb_linop_add_repeated(ebb_graph *g, const ebb_linop *a, const ebb_linop *block) {
    int64_t n = ebb_linop_rows(a), size = ebb_linop_rows(block), count = size ? n / size : 0;
    bool are_square = ebb_linop_is_square(g, "adding blocks", a) &&
                      ebb_linop_is_square(g, "adding blocks", block);
    if (!are_square || !fit_together(g, "a sum", a, block, count * size == n))
        return NULL;
    ebb_linop parts = {.kind = EBB_LINOP_KRONECKER, .b = block, .flag = true};
    parts.a = ebb_linop_diag(g, ebb_full(g, ebb_type_make(block->type.dtype, 1, &count), 1));
    const ebb_linop *product = ebb_linop_unscaled(a);
    if (!parts.a || !ebb_linop_is_kronecker(a) || (size != 1 && size != ebb_linop_rows(product->b)))
        return ebb_linop_sum(g, a, ebb_linop_kronecker(g, parts.a, block));
    return ebb_linop_sum(g, a, ebb_linop_make(g, parts, NULL, n, n));
}

const ebb_linop *ebb_linop_block_diagonal(ebb_graph *g, const ebb_linop *blocks, bool interleaved) {
    if (!ebb_linop_usable(g, blocks))
        return NULL;
    if (blocks->type.rank < 3) {
        ebb_graph_fail(g, EBB_ERR_SHAPE, "diagonal blocks need a batch of operators, not shape %s",
                       ebb_shape_text(blocks->type).text);
        return NULL;
    }
    int64_t count = blocks->type.shape[blocks->type.rank - 3];
    const ebb_linop *made =
        ebb_linop_make(g, (ebb_linop){.kind = EBB_LINOP_BLOCKS, .a = blocks, .flag = interleaved},
                       NULL, count * ebb_linop_rows(blocks), count * ebb_linop_columns(blocks));
    return blocks->kind == EBB_LINOP_DIAG ? ebb_linop_diag(g, ebb_linop_diagonal(g, made)) : made;
}

const ebb_linop *ebb_linop_kernel(ebb_graph *g, ebb_covariance_fn *covariance, void *payload,
                                  ebb_val x1, ebb_val x2) {
    ebb_type first = ebb_type_of(g, x1), second = ebb_type_of(g, x2);
    if (!covariance)
        ebb_graph_fail(g, EBB_ERR_VALUE, "a kernel operator needs a covariance function");
    if (first.rank < 2 || second.rank < 2 || ebb_dim(g, x1, -1) != ebb_dim(g, x2, -1))
        ebb_graph_fail(g, EBB_ERR_SHAPE,
                       "a kernel needs points of shapes (..., n, d) and (..., m, d), not %s and %s",
                       ebb_shape_text(first).text, ebb_shape_text(second).text);
    if (!covariance || ebb_graph_failed(g))
        return NULL;
    /* Traced for its type alone, in a graph that is dropped with its effects. */
    ebb_graph *probe = ebb_nest(g);
    ebb_val whole = ebb_to_float(probe, covariance(probe, x1, x2, false, payload));
    ebb_type type = ebb_ending_in(g, ebb_type_of(probe, whole), 0, 0, NULL);
    ebb_graph_abandon(probe);
    int64_t n = ebb_dim(g, x1, -2), m = ebb_dim(g, x2, -2);
    if (type.rank < 2 || type.shape[type.rank - 2] != n || type.shape[type.rank - 1] != m)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "a kernel gave shape %s for points of shapes %s and %s",
                       ebb_shape_text(type).text, ebb_shape_text(first).text,
                       ebb_shape_text(second).text);
    ebb_type batch = without_last(type, 2);
    ebb_linop parts = {.kind = EBB_LINOP_KERNEL, .x = x1, .y = x2};
    parts.covariance = covariance;
    parts.payload = payload;
    return ebb_linop_make(g, parts, &batch, n, m);
}

const ebb_linop *ebb_linop_transpose(ebb_graph *g, const ebb_linop *a) {
    if (!ebb_linop_usable(g, a))
        return NULL;
    if (a->kind == EBB_LINOP_DIAG || a->kind == EBB_LINOP_ROOT || a->kind == EBB_LINOP_TOEPLITZ)
        return a;
    ebb_linop parts = *a;
    bool reversed = a->kind == EBB_LINOP_PRODUCT;
    if (a->a)
        parts.a = ebb_linop_transpose(g, reversed ? a->b : a->a);
    if (a->b)
        parts.b = ebb_linop_transpose(g, reversed ? a->a : a->b);
    if (a->kind == EBB_LINOP_DENSE || a->kind == EBB_LINOP_TRIANGULAR)
        parts.x = ebb_matrix_transpose(g, a->x);
    bool may_be_skew = a->kind == EBB_LINOP_KERNEL && ebb_is_none(a->z);
    if (a->kind == EBB_LINOP_TRIANGULAR || a->kind == EBB_LINOP_INTERPOLATION || may_be_skew)
        parts.flag = !a->flag;
    if (a->kind == EBB_LINOP_KERNEL || a->kind == EBB_LINOP_VIEW) {
        parts.x = a->y;
        parts.y = a->x;
    }
    ebb_type batch = without_last(a->type, 2);
    return ebb_linop_make(g, parts, &batch, ebb_linop_columns(a), ebb_linop_rows(a));
}
