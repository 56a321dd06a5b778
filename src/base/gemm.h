/* Products of strided matrices in memory, on the context's threads. */
#ifndef EBB_BASE_GEMM_H
#define EBB_BASE_GEMM_H

#include "base/types.h"

/* A view. Steps count elements, and one of them is 1. */
typedef struct {
    void *data;
    ebb_dtype dtype;
    int64_t rows, columns;
    int64_t row_step, column_step;
} ebb_matrix;

static inline ebb_matrix ebb_matrix_of(void *data, ebb_dtype dtype, int64_t rows, int64_t columns) {
    return (ebb_matrix){data, dtype, rows, columns, columns, 1};
}

static inline ebb_matrix ebb_matrix_flip(ebb_matrix a) {
    return (ebb_matrix){a.data, a.dtype, a.columns, a.rows, a.column_step, a.row_step};
}

static inline ebb_matrix ebb_matrix_part(ebb_matrix a, int64_t row, int64_t column, int64_t rows,
                                         int64_t columns) {
    int64_t bytes = a.dtype == EBB_F64 || a.dtype == EBB_I64 ? 8 : 4;
    a.data = (char *)a.data + (row * a.row_step + column * a.column_step) * bytes;
    a.rows = rows;
    a.columns = columns;
    return a;
}

typedef enum {
    EBB_GEMM_ADD = 1,     /* Add the product to c, */
    EBB_GEMM_NEGATE = 2,  /* or its negative. */
    EBB_GEMM_LOWER_C = 4, /* Elements of c above its diagonal may be left wrong. */
    EBB_GEMM_UPPER_A = 8, /* These say that an operand is triangular: its zeros may be skipped. */
    EBB_GEMM_LOWER_A = 16,
    EBB_GEMM_LOWER_B = 32
} ebb_gemm_flags;

/* c = a b, in any one type of number. c overlaps neither. The bits depend on the shapes and the
 * machine, never on the thread count. */
ebb_status ebb_gemm(ebb_context *ctx, ebb_matrix c, ebb_matrix a, ebb_matrix b, unsigned flags);

/* Copies the lower triangle of a row-major square onto its upper. */
void ebb_matrix_mirror(ebb_matrix a);

/* Whether a product of this many multiplications goes to the BLAS table: only large ones, and only
 * on ARM or a CPU for which the library has no kernel of its own. */
bool ebb_gemm_wants_blas(ebb_dtype dtype, double multiplications);

#endif
