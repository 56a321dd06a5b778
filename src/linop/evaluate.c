/* Elements of operators, and their products with matrices. */
#include "ebbtide/index.h"
#include "linop/structure.h"

/* x with the batch axes and element type of `a`, followed by these. */
static ebb_val shaped_like(ebb_graph *g, ebb_val x, const ebb_linop *a, int rank,
                           const int64_t *shape) {
    return ebb_conform(g, x, ebb_ending_in(g, a->type, 2, rank, shape));
}

static ebb_val reshape_end(ebb_graph *g, ebb_val x, int dropped, int rank, const int64_t *shape) {
    ebb_type type = ebb_ending_in(g, ebb_type_of(g, x), dropped, rank, shape);
    return ebb_reshape(g, x, type.rank, type.shape);
}

static ebb_val with_unit_axes(ebb_graph *g, ebb_val x, int count) {
    return reshape_end(g, x, 0, count, (int64_t[]){1, 1});
}

static int64_t block_count(const ebb_linop *blocks) {
    return blocks->a->type.shape[blocks->a->type.rank - 3];
}

/* Rows and columns as index vectors: every combination of them, or if `paired` one by one. */
typedef struct {
    ebb_val rows, columns;
    bool paired;
} places;

static ebb_val along_rows(ebb_graph *g, ebb_val x, bool paired) {
    return paired ? x : ebb_expand_dims(g, x, -1);
}

static ebb_val elements_of_part(ebb_graph *g, const ebb_linop *a, places at) {
    ebb_selection rows = ebb_select_indices(g, at.rows);
    const ebb_linop *part = ebb_linop_slice(g, a, rows, ebb_select_indices(g, at.columns));
    return at.paired ? ebb_linop_diagonal(g, part) : ebb_linop_to_dense(g, part);
}

/* Indices as quotients and remainders. */
static void divide_places(ebb_graph *g, places at, int64_t rows, int64_t columns, places *outer,
                          places *inner) {
    ebb_val row_unit = ebb_int(g, rows), column_unit = ebb_int(g, columns);
    outer->paired = inner->paired = at.paired;
    outer->rows = ebb_quotient(g, at.rows, row_unit);
    inner->rows = ebb_fmod(g, at.rows, row_unit);
    outer->columns = ebb_quotient(g, at.columns, column_unit);
    inner->columns = ebb_fmod(g, at.columns, column_unit);
}

static ebb_val elements_of_blocks(ebb_graph *g, const ebb_linop *a, places at) {
    int64_t count = block_count(a);
    places member, inside;
    if (a->flag)
        divide_places(g, at, count, count, &inside, &member);
    else
        divide_places(g, at, ebb_linop_rows(a->a), ebb_linop_columns(a->a), &member, &inside);
    ebb_val all = elements_of_part(g, a->a, inside);
    ebb_val members = with_unit_axes(g, ebb_iota(g, EBB_I64, count), at.paired ? 1 : 2);
    ebb_val in_row = ebb_eq(g, along_rows(g, member.rows, at.paired), members);
    ebb_val in_block = ebb_and(g, in_row, ebb_eq(g, member.columns, members));
    ebb_val kept = ebb_where(g, in_block, all, ebb_number_like(g, all, 0));
    return ebb_reduce(g, kept, EBB_COMBINE_ADD, (int[]){at.paired ? -2 : -3}, 1);
}

/* For the kinds whose slices are views. */
static ebb_val elements(ebb_graph *g, const ebb_linop *a, places at) {
    if (a->kind == EBB_LINOP_BLOCKS)
        return elements_of_blocks(g, a, at);
    if (a->kind == EBB_LINOP_INVERSE || a->kind == EBB_LINOP_INTERPOLATION)
        return elements_of_part(g, ebb_linop_dense(g, ebb_linop_to_dense(g, a)), at);
    if (a->kind == EBB_LINOP_KRONECKER) {
        places outer, inner;
        divide_places(g, at, ebb_linop_rows(a->b), ebb_linop_columns(a->b), &outer, &inner);
        ebb_val first = elements_of_part(g, a->a, outer);
        return ebb_mul(g, first, elements_of_part(g, a->b, inner));
    }
    if (a->kind == EBB_LINOP_TOEPLITZ) {
        ebb_val lags = ebb_abs(g, ebb_sub(g, along_rows(g, at.rows, at.paired), at.columns));
        return ebb_take(g, a->x, lags, -1, EBB_BOUNDS_CLIP);
    }
    ebb_val values = ebb_take_selection(g, a->x, ebb_select_indices(g, at.rows), -1);
    ebb_val on_diagonal = ebb_eq(g, along_rows(g, at.rows, at.paired), at.columns);
    values = along_rows(g, values, at.paired);
    return ebb_where(g, on_diagonal, values, ebb_number_like(g, values, 0));
}

static places all_places(ebb_graph *g, const ebb_linop *a, bool paired) {
    ebb_val rows = ebb_iota(g, EBB_I64, ebb_linop_rows(a));
    return (places){rows, ebb_iota(g, EBB_I64, ebb_linop_columns(a)), paired};
}

/* The factor that is formed is the one that has no structure to lose, or else the smaller. */
static ebb_val dense_product(ebb_graph *g, const ebb_linop *a, const ebb_linop *b) {
    bool keep_right = b->kind == EBB_LINOP_DIAG || b->kind == EBB_LINOP_INVERSE ||
                      b->kind == EBB_LINOP_INTERPOLATION ||
                      (a->kind != EBB_LINOP_DIAG && b->kind != EBB_LINOP_DENSE &&
                       ebb_linop_rows(a) < ebb_linop_columns(b));
    if (!keep_right)
        return ebb_linop_matmul(g, a, ebb_linop_to_dense(g, b));
    ebb_val left = ebb_linop_to_dense(g, ebb_linop_transpose(g, a));
    return ebb_matrix_transpose(g, ebb_linop_matmul(g, ebb_linop_transpose(g, b), left));
}

static ebb_val dense_kronecker(ebb_graph *g, const ebb_linop *a) {
    int64_t outer[] = {ebb_linop_rows(a->a), 1, ebb_linop_columns(a->a), 1};
    int64_t inner[] = {1, ebb_linop_rows(a->b), 1, ebb_linop_columns(a->b)};
    ebb_val left = reshape_end(g, ebb_linop_to_dense(g, a->a), 2, 4, outer);
    ebb_val right = reshape_end(g, ebb_linop_to_dense(g, a->b), 2, 4, inner);
    return reshape_end(g, ebb_mul(g, left, right), 4, 2, a->type.shape + a->type.rank - 2);
}

static ebb_val dense_interpolation(ebb_graph *g, const ebb_linop *a) {
    ebb_val rows = ebb_expand_dims(g, ebb_iota(g, EBB_I64, ebb_size(g, a->x)), -1), at[2];
    at[a->flag] = rows;
    at[!a->flag] = ebb_add(g, ebb_expand_dims(g, a->x, -1), a->z);
    return ebb_scatter(g, ebb_zeros(g, a->type), a->y, at, 2, EBB_COMBINE_ADD);
}

static ebb_val covariances(ebb_graph *g, const ebb_linop *a, bool paired) {
    if (!a->flag)
        return a->covariance(g, a->x, a->y, paired, a->payload);
    ebb_val swapped = a->covariance(g, a->y, a->x, paired, a->payload);
    return paired ? swapped : ebb_matrix_transpose(g, swapped);
}

static ebb_val dense_form(ebb_graph *g, const ebb_linop *a) {
    ebb_val first;
    switch (a->kind) {
    case EBB_LINOP_DENSE:
    case EBB_LINOP_TRIANGULAR: return a->x;
    case EBB_LINOP_DIAG: return ebb_diag_embed(g, a->x, 0);
    case EBB_LINOP_ROOT: return ebb_gram(g, ebb_matrix_transpose(g, ebb_linop_to_dense(g, a->a)));
    case EBB_LINOP_SCALED:
        first = ebb_linop_to_dense(g, a->a);
        return ebb_mul(g, first, with_unit_axes(g, a->x, 2));
    case EBB_LINOP_SUM:
    case EBB_LINOP_ELEMENTWISE:
        first = ebb_linop_to_dense(g, a->a);
        return (a->kind == EBB_LINOP_SUM ? ebb_add : ebb_mul)(g, first,
                                                              ebb_linop_to_dense(g, a->b));
    case EBB_LINOP_PRODUCT: return dense_product(g, a->a, a->b);
    case EBB_LINOP_KRONECKER: return dense_kronecker(g, a);
    case EBB_LINOP_KERNEL: return covariances(g, a, false);
    case EBB_LINOP_VIEW: return elements(g, a->a, (places){a->x, a->y, false});
    case EBB_LINOP_INVERSE:
        return ebb_linop_matmul(g, a, ebb_identity_like(g, ebb_zeros(g, a->type)));
    case EBB_LINOP_INTERPOLATION: return dense_interpolation(g, a);
    case EBB_LINOP_WITH_DIAGONAL: return ebb_linop_to_dense(g, a->a);
    default: return elements(g, a, all_places(g, a, false));
    }
}

ebb_val ebb_linop_to_dense(ebb_graph *g, const ebb_linop *a) {
    return ebb_linop_usable(g, a) ? ebb_conform(g, dense_form(g, a), a->type) : ebb_poison();
}

static ebb_val diagonal_of_block(ebb_graph *g, ebb_selection rows, void *payload) {
    const ebb_linop *block = ebb_linop_take_square(g, *(const ebb_linop **)payload, rows);
    if (!block)
        return ebb_poison();
    ebb_val left = ebb_linop_to_dense(g, block->a);
    ebb_val right = block->b ? ebb_linop_to_dense(g, ebb_linop_transpose(g, block->b)) : left;
    return ebb_sum_last(g, ebb_mul(g, left, right), 1);
}

/* Of a square product or root: the dot products of rows with columns, a block at a time. */
static ebb_val diagonal_of_product(ebb_graph *g, const ebb_linop *a) {
    if (a->b && (a->a->kind == EBB_LINOP_DIAG || a->b->kind == EBB_LINOP_DIAG)) {
        ebb_val first = ebb_linop_diagonal(g, a->a);
        return ebb_mul(g, first, ebb_linop_diagonal(g, a->b));
    }
    bool held = a->a->kind == EBB_LINOP_DENSE || a->a->kind == EBB_LINOP_TRIANGULAR;
    held = held && (!a->b || a->b->kind == EBB_LINOP_DENSE);
    if (held)
        return diagonal_of_block(g, ebb_select_range(g, 0, ebb_linop_rows(a), 1), &a);
    return ebb_stream_rows(g, ebb_linop_rows(a), ebb_linop_columns(a->a), diagonal_of_block, &a,
                           -1);
}

static bool is_square(const ebb_linop *a) {
    return ebb_linop_rows(a) == ebb_linop_columns(a);
}

static ebb_val diagonal_of_kernel(ebb_graph *g, const ebb_linop *a) {
    ebb_val paired = covariances(g, a, true);
    /* A function that gives the whole matrix even so is right, if wasteful. */
    bool is_whole = ebb_same_shape(ebb_type_of(g, paired), a->type);
    return is_whole ? ebb_diagonal(g, paired, 0) : paired;
}

static ebb_val diagonal_of_square(ebb_graph *g, const ebb_linop *a) {
    int64_t n = ebb_linop_rows(a);
    ebb_val first;
    switch (a->kind) {
    case EBB_LINOP_DIAG:
    case EBB_LINOP_WITH_DIAGONAL: return a->x;
    case EBB_LINOP_ROOT:
    case EBB_LINOP_PRODUCT: return diagonal_of_product(g, a);
    case EBB_LINOP_SCALED:
        first = ebb_linop_diagonal(g, a->a);
        return ebb_mul(g, first, with_unit_axes(g, a->x, 1));
    case EBB_LINOP_SUM:
    case EBB_LINOP_ELEMENTWISE:
        first = ebb_linop_diagonal(g, a->a);
        return (a->kind == EBB_LINOP_SUM ? ebb_add : ebb_mul)(g, first,
                                                              ebb_linop_diagonal(g, a->b));
    case EBB_LINOP_KRONECKER:
        if (!is_square(a->a))
            return elements(g, a, all_places(g, a, true));
        first = ebb_expand_dims(g, ebb_linop_diagonal(g, a->a), -1);
        first = ebb_mul(g, first, ebb_expand_dims(g, ebb_linop_diagonal(g, a->b), -2));
        return reshape_end(g, first, 2, 1, &n);
    case EBB_LINOP_BLOCKS:
        first = ebb_linop_diagonal(g, a->a);
        return reshape_end(g, a->flag ? ebb_matrix_transpose(g, first) : first, 2, 1, &n);
    case EBB_LINOP_TOEPLITZ: return ebb_slice_axis(g, a->x, -1, 0, n > 0);
    case EBB_LINOP_KERNEL: return diagonal_of_kernel(g, a);
    case EBB_LINOP_VIEW: return elements(g, a->a, (places){a->x, a->y, true});
    default: return ebb_diagonal(g, ebb_linop_to_dense(g, a), 0);
    }
}

ebb_val ebb_linop_diagonal(ebb_graph *g, const ebb_linop *a) {
    int64_t n = ebb_linop_rows(a) < ebb_linop_columns(a) ? ebb_linop_rows(a) : ebb_linop_columns(a);
    a = ebb_linop_take_square(g, a, ebb_select_range(g, 0, n, 1));
    return a ? shaped_like(g, diagonal_of_square(g, a), a, 1, &n) : ebb_poison();
}

/* (A x B) b, with b read as a matrix of rows, is A b B'. */
static ebb_val act_as_kronecker(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_linop_action *act,
                                void *payload) {
    int64_t k = ebb_dim(g, b, -1), outer = ebb_linop_rows(a->a), inner = ebb_linop_rows(a->b);
    int64_t inner_in = ebb_linop_columns(a->b);
    b = reshape_end(g, b, 2, 2, (int64_t[]){ebb_linop_columns(a->a), inner_in * k});
    b = reshape_end(g, act(g, a->a, b, payload), 2, 3, (int64_t[]){outer, inner_in, k});
    b = reshape_end(g, ebb_moveaxis(g, b, -2, -3), 3, 2, (int64_t[]){inner_in, outer * k});
    b = reshape_end(g, act(g, a->b, b, payload), 2, 3, (int64_t[]){inner, outer, k});
    return reshape_end(g, ebb_moveaxis(g, b, -2, -3), 3, 2, (int64_t[]){outer * inner, k});
}

ebb_val ebb_linop_act_by_parts(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_linop_action *act,
                               void *payload) {
    if (a->kind == EBB_LINOP_KRONECKER)
        return act_as_kronecker(g, a, b, act, payload);
    int64_t k = ebb_dim(g, b, -1), count = block_count(a), n = ebb_linop_columns(a->a);
    b = reshape_end(g, b, 2, 3, (int64_t[]){a->flag ? n : count, a->flag ? count : n, k});
    b = act(g, a->a, a->flag ? ebb_moveaxis(g, b, -2, -3) : b, payload);
    b = a->flag ? ebb_moveaxis(g, b, -2, -3) : b;
    return reshape_end(g, b, 3, 2, (int64_t[]){ebb_linop_rows(a), k});
}

ebb_val ebb_linop_act(ebb_graph *g, const char *operation, const ebb_linop *a, ebb_val b,
                      ebb_linop_action *act, void *payload) {
    ebb_type type = ebb_type_of(g, b);
    if (!ebb_linop_usable(g, a))
        return ebb_poison();
    if (type.rank == 0 || type.shape[type.rank == 1 ? 0 : type.rank - 2] != ebb_linop_columns(a))
        return ebb_graph_fail(g, EBB_ERR_SHAPE,
                              "%s got an operator of shape %s and an array of shape %s", operation,
                              ebb_shape_text(a->type).text, ebb_shape_text(type).text);
    b = ebb_convert_like(g, b, ebb_promote_types(g, a->type, type));
    if (type.rank > 1)
        return act(g, a, b, payload);
    return ebb_squeeze(g, act(g, a, ebb_expand_dims(g, b, 1), payload), -1);
}

typedef struct {
    const ebb_linop *a;
    ebb_val b;
} product;

static ebb_val multiply_block(ebb_graph *g, ebb_selection rows, void *payload) {
    const product *p = payload;
    return ebb_matmul(g, ebb_linop_to_dense(g, ebb_linop_take_rows(g, p->a, rows)), p->b);
}

static ebb_val multiply(ebb_graph *g, const ebb_linop *a, ebb_val b, void *payload) {
    if (!ebb_linop_usable(g, a))
        return ebb_poison();
    if (ebb_linop_is_toeplitz(a))
        return ebb_toeplitz_matmul(g, a, b);
    ebb_val first;
    switch (a->kind) {
    case EBB_LINOP_DENSE:
    case EBB_LINOP_TRIANGULAR: return ebb_matmul(g, a->x, b);
    case EBB_LINOP_DIAG: return ebb_mul(g, ebb_expand_dims(g, a->x, -1), b);
    case EBB_LINOP_ROOT:
        return multiply(g, a->a, multiply(g, ebb_linop_transpose(g, a->a), b, payload), payload);
    case EBB_LINOP_SCALED:
        first = multiply(g, a->a, b, payload);
        return ebb_mul(g, first, with_unit_axes(g, a->x, 2));
    case EBB_LINOP_SUM:
        first = multiply(g, a->a, b, payload);
        return ebb_add(g, first, multiply(g, a->b, b, payload));
    case EBB_LINOP_PRODUCT: return multiply(g, a->a, multiply(g, a->b, b, payload), payload);
    case EBB_LINOP_KRONECKER:
    case EBB_LINOP_BLOCKS: return ebb_linop_act_by_parts(g, a, b, multiply, payload);
    case EBB_LINOP_INVERSE: return ebb_linop_solve(g, a->a, b, NULL);
    case EBB_LINOP_INTERPOLATION: return ebb_interpolation_matmul(g, a, b);
    case EBB_LINOP_WITH_DIAGONAL: return multiply(g, a->a, b, payload);
    default:
        return ebb_stream_rows(g, ebb_linop_rows(a), ebb_linop_columns(a), multiply_block,
                               &(product){a, b}, -2);
    }
}

ebb_val ebb_linop_matmul(ebb_graph *g, const ebb_linop *a, ebb_val b) {
    return ebb_linop_act(g, "matmul", a, b, multiply, NULL);
}
