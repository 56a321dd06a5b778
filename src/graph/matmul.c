/* Matrix products. */
#include "base/blas.h"
#include "base/gemm.h"
#include "base/threads.h"
#include "graph/state.h"

static int64_t rows_of(ebb_type type) {
    return type.shape[type.rank - 2];
}

static int64_t columns_of(ebb_type type) {
    return type.shape[type.rank - 1];
}

static ebb_val emit_product(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_type type = ebb_type_of(g, x), right = ebb_type_of(g, y);
    if (ebb_graph_failed(g))
        return ebb_poison();
    int64_t shape[EBB_MAX_RANK];
    for (int axis = 0; axis < type.rank; axis++)
        shape[axis] = axis == type.rank - 1 ? columns_of(right) : type.shape[axis];
    type.shape = shape;
    type.weak = type.weak && right.weak;
    return ebb_emit_one(g, &ebb_prim_matmul, type, (ebb_val[]){x, y}, 2, NULL, 0);
}

/* A batch of matrices by one matrix is one tall product. */
static ebb_val product_with_shared(ebb_graph *g, ebb_val x, ebb_val matrix) {
    ebb_type type = ebb_type_of(g, x);
    int64_t tall[] = {1, ebb_dim(g, x, -1)}, shape[EBB_MAX_RANK];
    for (int axis = 0; axis < type.rank; axis++) {
        shape[axis] = axis == type.rank - 1 ? ebb_dim(g, matrix, -1) : type.shape[axis];
        tall[0] *= axis == type.rank - 1 ? 1 : type.shape[axis];
    }
    ebb_val product = emit_product(g, ebb_reshape(g, x, 2, tall), matrix);
    return ebb_reshape(g, product, type.rank, shape);
}

bool ebb_broadcast_batches(ebb_graph *g, ebb_val *x, ebb_val *y) {
    ebb_val *pair[] = {x, y};
    ebb_type types[] = {ebb_type_of(g, *x), ebb_type_of(g, *y)};
    int rank = types[0].rank > types[1].rank ? types[0].rank : types[1].rank;
    int64_t shape[EBB_MAX_RANK];
    if (types[0].rank < 2 || types[1].rank < 2)
        return false;
    for (int back = 3; back <= rank; back++) {
        int64_t a = back <= types[0].rank ? types[0].shape[types[0].rank - back] : 1;
        int64_t b = back <= types[1].rank ? types[1].shape[types[1].rank - back] : 1;
        if (a != b && a != 1 && b != 1)
            return false;
        shape[rank - back] = a == 1 ? b : a;
    }
    for (int i = 0; i < 2; i++) {
        shape[rank - 2] = rows_of(types[i]);
        shape[rank - 1] = columns_of(types[i]);
        *pair[i] = ebb_broadcast_to(g, *pair[i], rank, shape);
    }
    return true;
}

/* Then turning its members costs less than repeating the matrix, and its derivative, for each. */
static bool is_thin_beside(ebb_graph *g, ebb_val batch, ebb_val matrix) {
    enum { FEWEST_TIMES_WIDER = 16 };
    int64_t columns = ebb_dim(g, batch, -1), rows = ebb_dim(g, matrix, 0);
    int64_t side = rows < ebb_dim(g, matrix, 1) ? rows : ebb_dim(g, matrix, 1);
    return columns == 1 || FEWEST_TIMES_WIDER * columns <= side;
}

/* Both have at least two axes. No value if their batch axes do not broadcast. */
static ebb_val product_of_matrices(ebb_graph *g, ebb_val x, ebb_val y) {
    if (ebb_rank(g, y) == 2)
        return product_with_shared(g, x, y);
    if (ebb_rank(g, x) == 2 && is_thin_beside(g, y, x)) {
        ebb_val rows = ebb_matrix_transpose(g, y);
        return ebb_matrix_transpose(g, product_with_shared(g, rows, ebb_matrix_transpose(g, x)));
    }
    return ebb_broadcast_batches(g, &x, &y) ? emit_product(g, x, y) : EBB_NONE;
}

ebb_val ebb_matmul(ebb_graph *g, ebb_val x, ebb_val y) {
    ebb_type left = ebb_type_of(g, x), right = ebb_type_of(g, y);
    ebb_type common = ebb_promote_types(g, left, right);
    bool logical = common.dtype == EBB_BOOL;
    if (logical || common.dtype == EBB_STACK)
        common.dtype = EBB_I32;
    ebb_val product = EBB_NONE;
    if (left.rank && right.rank &&
        columns_of(left) == (right.rank == 1 ? columns_of(right) : rows_of(right))) {
        x = left.dtype == common.dtype ? x : ebb_convert_like(g, x, common);
        y = right.dtype == common.dtype ? y : ebb_convert_like(g, y, common);
        x = left.rank == 1 ? ebb_expand_dims(g, x, 0) : x;
        y = right.rank == 1 ? ebb_expand_dims(g, y, 1) : y;
        product = product_of_matrices(g, x, y);
    }
    if (ebb_is_none(product))
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "matmul got incompatible shapes: %s and %s",
                              ebb_shape_text(left).text, ebb_shape_text(right).text);
    ebb_type type = ebb_type_of(g, product);
    int64_t shape[EBB_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < type.rank; axis++)
        if (!(axis == type.rank - 2 && left.rank == 1) &&
            !(axis == type.rank - 1 && right.rank == 1))
            shape[rank++] = type.shape[axis];
    product = ebb_reshape(g, product, rank, shape);
    return logical ? ebb_convert(g, product, EBB_BOOL) : product;
}

/* With no terms to add the product is zero, and with one it is elementwise. */
static bool matmul_fold(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    int64_t terms = ebb_dim(g, e->in[0], -1);
    if (terms <= 1)
        *out = terms ? ebb_mul(g, e->in[0], e->in[1]) : ebb_zeros(g, e->types[0]);
    return terms <= 1;
}

static void matmul_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val from_x = ebb_is_none(d[0]) ? EBB_NONE : emit_product(g, d[0], e->in[1]);
    ebb_val from_y = ebb_is_none(d[1]) ? EBB_NONE : emit_product(g, e->in[0], d[1]);
    *dout = ebb_tan_add(g, from_x, from_y);
}

static void matmul_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    if (!ebb_is_none(e->in[1]))
        cin[0] = emit_product(g, ct[0], ebb_matrix_transpose(g, e->in[1]));
    else if (!ebb_is_none(e->in[0]))
        cin[1] = emit_product(g, ebb_matrix_transpose(g, e->in[0]), ct[0]);
    else
        ebb_graph_fail(g, EBB_ERR_UNSUPPORTED, "a product of two tangents is not linear");
}

static bool matmul_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                         ebb_val *out) {
    (void)batched;
    (void)size;
    *out = ebb_matmul(g, e->in[0], e->in[1]);
    return true;
}

/* Keeps the node, and loads the BLAS table now if it will be needed: not on a pool thread. */
static bool matmul_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    (void)out;
    ebb_type type = e->types[0];
    double work = (double)rows_of(type) * (double)columns_of(type);
    const ebb_blas *blas = NULL;
    if (ebb_gemm_wants_blas(type.dtype, work * (double)ebb_dim(g, e->in[0], -1)))
        ebb_graph_note(g, ebb_blas_table(ebb_graph_context(g), &blas));
    return false;
}

static ebb_matrix member_of(const ebb_kernel *kernel, void *const *buffers, size_t which,
                            int64_t member) {
    ebb_type type = kernel->types[which];
    int64_t rows = rows_of(type), columns = columns_of(type);
    char *data = buffers[which];
    data += (size_t)(member * rows * columns) * ebb_dtype_bytes(type.dtype);
    if (which < kernel->nparams && kernel->params[which])
        return ebb_matrix_flip(ebb_matrix_of(data, type.dtype, columns, rows));
    return ebb_matrix_of(data, type.dtype, rows, columns);
}

typedef struct {
    ebb_context *ctx;
    const ebb_kernel *kernel;
    void *const *buffers;
    int64_t count, nshares;
} products;

static ebb_status multiply_share(void *payload, int64_t share, int worker) {
    (void)worker;
    const products *all = payload;
    const ebb_kernel *kernel = all->kernel;
    void *const *buffers = all->buffers;
    int64_t end = (share + 1) * all->count / all->nshares;
    for (int64_t i = share * all->count / all->nshares; i < end; i++) {
        ebb_matrix a = member_of(kernel, buffers, 0, i), b = member_of(kernel, buffers, 1, i);
        ebb_matrix c = member_of(kernel, buffers, 2, i);
        /* A matrix times its own transpose needs only half the work. */
        bool symmetric = a.data == b.data && c.rows == c.columns && a.row_step == b.column_step &&
                         a.column_step == b.row_step;
        ebb_status status = ebb_gemm(all->ctx, c, a, b, symmetric ? EBB_GEMM_LOWER_C : 0);
        if (status)
            return status;
        if (symmetric)
            ebb_matrix_mirror(c);
    }
    return EBB_OK;
}

/* A few large members are better off sharing the threads, each in its turn. */
static ebb_status matmul_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers) {
    ebb_type batch = kernel->types[2];
    double work = (double)rows_of(batch) * (double)ebb_type_size(kernel->types[1]) / 8;
    batch.rank -= 2;
    products all = {ctx, kernel, buffers, ebb_type_size(batch), 1};
    if (all.count >= 2 * (int64_t)ebb_get_num_threads(ctx))
        all.nshares = ebb_count_shares(ctx, all.count, work / (double)all.count);
    return ebb_parallel_for(ctx, all.nshares, (int)all.nshares, multiply_share, &all);
}

const ebb_prim ebb_prim_matmul = {.name = "matmul",
                                  .op = EBB_OP_MATMUL,
                                  .fold = matmul_fold,
                                  .jvp = matmul_jvp,
                                  .transpose = matmul_transpose,
                                  .batch = matmul_batch,
                                  .expand = matmul_expand,
                                  .run = matmul_run};
