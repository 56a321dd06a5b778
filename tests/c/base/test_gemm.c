#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/gemm.h"
#include "base/processor.h"
#include "support/testing.h"

static uint64_t seed = 1;

static double get(ebb_matrix a, int64_t i, int64_t j) {
    const void *at = ebb_matrix_part(a, i, j, 1, 1).data;
    switch (a.dtype) {
    case EBB_F32: return *(const float *)at;
    case EBB_F64: return *(const double *)at;
    case EBB_I32: return *(const int32_t *)at;
    default: return (double)*(const int64_t *)at;
    }
}

/* Small whole numbers, so that every type gives the exact product in any order. */
static ebb_matrix random_matrix(ebb_dtype dtype, int64_t rows, int64_t columns, bool flipped) {
    void *data = malloc((size_t)(rows * columns) * 8 + 1);
    for (int64_t i = 0; i < rows * columns; i++) {
        int value = (int)next_below(&seed, 9) - 4;
        switch (dtype) {
        case EBB_F32: ((float *)data)[i] = (float)value; break;
        case EBB_F64: ((double *)data)[i] = value; break;
        case EBB_I32: ((int32_t *)data)[i] = value; break;
        default: ((int64_t *)data)[i] = value;
        }
    }
    return flipped ? ebb_matrix_flip(ebb_matrix_of(data, dtype, columns, rows))
                   : ebb_matrix_of(data, dtype, rows, columns);
}

static void check_product(ebb_context *ctx, ebb_dtype dtype, int64_t m, int64_t n, int64_t k) {
    ebb_matrix a = random_matrix(dtype, m, k, next_below(&seed, 2));
    ebb_matrix b = random_matrix(dtype, k, n, next_below(&seed, 2));
    ebb_matrix c = random_matrix(dtype, m, n, next_below(&seed, 2)), before = c;
    before.data = memcpy(malloc((size_t)(m * n) * 8 + 1), c.data, (size_t)(m * n) * 8);
    unsigned flags = (unsigned)next_below(&seed, 4);
    assert_ok(ebb_gemm(ctx, c, a, b, flags));
    for (int64_t sample = 0; sample < 300 && m * n > 0; sample++) {
        int64_t i = sample % 3 ? next_below(&seed, m) : m - 1;
        int64_t j = sample % 5 ? next_below(&seed, n) : n - 1;
        double sum = 0;
        for (int64_t p = 0; p < k; p++)
            sum += get(a, i, p) * get(b, p, j);
        sum = flags & EBB_GEMM_NEGATE ? -sum : sum;
        assert_close(get(c, i, j), sum + (flags & EBB_GEMM_ADD ? get(before, i, j) : 0), 0);
    }
    free(a.data);
    free(b.data);
    free(c.data);
    free(before.data);
}

static void every_kernel_matches_the_definition(void **state) {
    static const ebb_dtype dtypes[] = {EBB_F32, EBB_F64, EBB_I32, EBB_I64};
    for (int bits = 0; bits <= 512; bits += 256) {
        ebb_limit_vector_bits(bits);
        for (int trial = 0; trial < 60; trial++) {
            int64_t m = next_below(&seed, 40), n = next_below(&seed, 140);
            check_product(*state, dtypes[trial % 4], m, n, next_below(&seed, trial % 3 ? 9 : 300));
        }
        check_product(*state, EBB_F32, 400, 270, 50);
    }
}

static void large_products_use_the_table_without_a_tuned_kernel(void **state) {
    ebb_limit_vector_bits(0);
    assert_true(ebb_gemm_wants_blas(EBB_F64, 1e8));
    for (int trial = 0; trial < 4; trial++)
        check_product(*state, trial % 2 ? EBB_F32 : EBB_F64, 390, 257, 310);
    ebb_limit_vector_bits(512);
}

static void zeros_of_a_triangle_may_be_skipped(void **state) {
    enum { N = 450, COLUMNS = 20 };
    ebb_matrix lower = random_matrix(EBB_F64, N, N, false);
    ebb_matrix b = random_matrix(EBB_F64, N, COLUMNS, false);
    for (int i = 0; i < N * N; i++)
        ((double *)lower.data)[i] *= i % N <= i / N;
    static double results[2][N * COLUMNS];
    for (int upper = 0; upper < 2; upper++) {
        ebb_matrix a = upper ? ebb_matrix_flip(lower) : lower;
        assert_ok(ebb_gemm(*state, ebb_matrix_of(results[0], EBB_F64, N, COLUMNS), a, b, 0));
        assert_ok(ebb_gemm(*state, ebb_matrix_of(results[1], EBB_F64, N, COLUMNS), a, b,
                           upper ? EBB_GEMM_UPPER_A : EBB_GEMM_LOWER_A));
        for (int i = 0; i < N * COLUMNS; i++)
            assert_close(results[1][i], results[0][i], 0);
    }
    free(lower.data);
    free(b.data);
}

static void bits_do_not_depend_on_the_thread_count(void **state) {
    enum { N = 300 };
    static double a[N * N], results[2][N * N];
    for (int i = 0; i < N * N; i++)
        a[i] = next_uniform(&seed);
    ebb_matrix factor = ebb_matrix_of(a, EBB_F64, N, N);
    for (int run = 0; run < 2; run++) {
        ebb_set_num_threads(*state, run ? 7 : 1);
        assert_ok(ebb_gemm(*state, ebb_matrix_of(results[run], EBB_F64, N, N), factor, factor, 0));
    }
    assert_memory_equal(results[0], results[1], sizeof a);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(every_kernel_matches_the_definition),
        context_test(large_products_use_the_table_without_a_tuned_kernel),
        context_test(zeros_of_a_triangle_may_be_skipped),
        context_test(bits_do_not_depend_on_the_thread_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
