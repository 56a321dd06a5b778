#include "rewrite/products.h"

#include <string.h>

#include "base/processor.h"
#include "graph/prims.h"
#include "rewrite/cost.h"

static bool is_transposed_matrix(ebb_graph *g, ebb_val x) {
    const ebb_node *node = ebb_producer(g, x);
    if (!node || node->prim->op != EBB_OP_TRANSPOSE)
        return false;
    int rank = node->type.rank;
    for (int axis = 0; axis < rank - 2; axis++)
        if (node->params[axis] != axis)
            return false;
    return node->params[rank - 1] == rank - 2;
}

static ebb_val summed(ebb_graph *g, ebb_val x, ebb_val y, int axis, ebb_type result) {
    ebb_val sum = ebb_reduce(g, ebb_mul(g, x, y), EBB_COMBINE_ADD, &axis, 1);
    return ebb_convert_like(g, ebb_reshape(g, sum, result.rank, result.shape), result);
}

/* Sums along the matrix's axis `inner`, -1 or -2, reading the matrix in the order it is stored. */
static ebb_val times_vector(ebb_graph *g, ebb_val matrix, ebb_val vector, int inner,
                            ebb_type result) {
    if (is_transposed_matrix(g, matrix)) {
        matrix = ebb_operand(g, matrix, 0);
        inner = -3 - inner;
    }
    int64_t shape[EBB_MAX_RANK];
    memcpy(shape, result.shape, result.rank * sizeof *shape);
    shape[result.rank + inner] = ebb_dim(g, matrix, inner);
    shape[result.rank - 3 - inner] = 1;
    return summed(g, matrix, ebb_reshape(g, vector, result.rank, shape), inner, result);
}

static ebb_status run_library_product(ebb_context *ctx, const ebb_kernel *kernel,
                                      void *const *buffers) {
    int64_t shapes[2][EBB_MAX_RANK];
    ebb_type types[3];
    memcpy(types, kernel->types, sizeof types);
    for (int i = 0; i < 2; i++) {
        int rank = types[i].rank;
        if (!kernel->params[i])
            continue;
        memcpy(shapes[i], types[i].shape, (size_t)rank * sizeof(int64_t));
        shapes[i][rank - 1] = types[i].shape[rank - 2];
        shapes[i][rank - 2] = types[i].shape[rank - 1];
        types[i].shape = shapes[i];
    }
    ebb_kernel logical = *kernel;
    logical.types = types;
    return ebb_prim_matmul.run(ctx, &logical, buffers);
}

/* Its operands are as they are stored, and its params say which to transpose. */
static const ebb_prim library_product = {.name = "matmul", .run = run_library_product};

static ebb_val call_library(ebb_graph *g, const ebb_eqn *e, bool by_dots) {
    ebb_val stored[2];
    int64_t transposed[EBB_MATMUL_NPARAMS];
    ebb_prim_matmul.expand(g, e, stored); /* Loads the library. */
    for (int i = 0; i < 2; i++) {
        transposed[i] = is_transposed_matrix(g, e->in[i]) || (by_dots && i == 1);
        stored[i] = transposed[i] ? ebb_matrix_transpose(g, e->in[i]) : e->in[i];
    }
    return ebb_emit_one(g, &library_product, e->types[0], stored, 2, transposed, 2);
}

/* Packing also transposes, and sooner than a copy does. */
static bool repays_packing(ebb_graph *g, int64_t rows, ebb_val y) {
    int64_t depth = ebb_dim(g, y, -2), columns = ebb_dim(g, y, -1);
    int64_t bytes = depth * columns * (int64_t)ebb_dtype_bytes(ebb_dtype_of(g, y));
    if (ebb_vector_bits() == 512 && bytes <= MOST_TILED_BYTES && !is_transposed_matrix(g, y))
        return false;
    return rows > THIN && columns > THIN &&
           (double)rows * (double)(depth * columns) > MOST_TILED_WORK;
}

/* A thin product leaves most of a tile's lanes empty, but its long sums fill them. */
static bool is_long_dots(ebb_graph *g, ebb_val x, ebb_val y) {
    int64_t rows = ebb_dim(g, x, -2), depth = ebb_dim(g, x, -1), columns = ebb_dim(g, y, -1);
    int64_t thin = is_transposed_matrix(g, y) && rows < columns ? rows : columns;
    return ebb_is_float(ebb_dtype_of(g, x)) && !is_transposed_matrix(g, x) && depth >= LONG_SUM &&
           thin * (int64_t)ebb_dtype_bytes(ebb_dtype_of(g, x)) < ebb_vector_bits() / 8 &&
           (double)rows * (double)(depth * columns) > MOST_TILED_WORK;
}

bool ebb_rewrite_product(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_val x = e->in[0], y = e->in[1];
    ebb_type result = e->types[0];
    int64_t rows = ebb_dim(g, x, -2), columns = ebb_dim(g, y, -1);
    if (columns == 1) {
        *out = times_vector(g, x, y, -1, result);
    } else if (rows == 1) {
        *out = times_vector(g, y, x, -2, result);
    } else if (ebb_size(g, x) <= EBB_SMALL_SIZE && ebb_size(g, y) <= EBB_SMALL_SIZE &&
               result.rank < EBB_MAX_RANK) {
        ebb_val left = ebb_expand_dims(g, x, -1);
        *out = summed(g, left, ebb_expand_dims(g, y, -3), -2, result);
    } else if (is_long_dots(g, x, y)) {
        *out = call_library(g, e, true);
    } else if (rows <= THIN && columns > WIDE_SIDE && is_transposed_matrix(g, y)) {
        /* Tiles read their right factor along its rows, so the smaller one is copied instead. */
        ebb_val turned = ebb_matrix_transpose(g, x);
        *out = ebb_matrix_transpose(g, ebb_matmul(g, ebb_operand(g, y, 0), turned));
    } else if (ebb_is_float(result.dtype) && repays_packing(g, rows, y)) {
        *out = call_library(g, e, false);
    } else {
        return false;
    }
    return true;
}
