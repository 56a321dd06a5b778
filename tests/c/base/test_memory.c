#include <stdlib.h>

#include "base/arena.h"
#include "support/testing.h"

static void live_and_peak_follow_allocations(void **state) {
    ebb_context *ctx = *state;
    void *small = ebb_alloc(ctx, EBB_MEM_SCRATCH, 1000);
    char *large = ebb_calloc(ctx, EBB_MEM_SCRATCH, 5 << 20, 1);
    assert_int_equal(large[(5 << 20) - 1], 0);
    size_t both = ebb_live_bytes(ctx);
    assert_in_range(both, 1000 + (5 << 20), 1200 + (5 << 20));
    ebb_free(large);
    ebb_free(small);
    assert_int_equal(ebb_live_bytes(ctx), 0);
    assert_int_equal(ebb_peak_bytes(ctx), both);
}

static void the_limit_refuses_and_leaves_the_context_usable(void **state) {
    ebb_array *array = NULL;
    ebb_type type = ebb_type_make(EBB_F64, 2, (int64_t[]){100, 100});
    ebb_set_memory_limit(*state, 50000);
    assert_fails(ebb_array_new(*state, type, NULL, &array), EBB_ERR_NOMEM, "float64[100,100]");
    type.dtype = EBB_F32;
    assert_ok(ebb_array_new(*state, type, NULL, &array));
    ebb_array_release(array);
}

static void impossible_shapes_are_refused(void **state) {
    ebb_array *array = NULL;
    ebb_type negative = ebb_type_make(EBB_F64, 1, (int64_t[]){-1});
    ebb_type overflowing = ebb_type_make(EBB_F64, 2, (int64_t[]){1LL << 32, 1LL << 32});
    assert_fails(ebb_array_new(*state, negative, NULL, &array), EBB_ERR_SHAPE, "(-1,)");
    assert_fails(ebb_array_new(*state, overflowing, NULL, &array), EBB_ERR_LIMIT, "2^48");
    assert_null(ebb_calloc(*state, EBB_MEM_SCRATCH, SIZE_MAX / 2, 4));
}

static ebb_status fill_an_arena(ebb_context *ctx) {
    ebb_arena arena = {.ctx = ctx, .kind = EBB_MEM_SCRATCH};
    ebb_status status = EBB_OK;
    for (size_t bytes = 0; bytes < 5000 && !status; bytes += 97)
        status = ebb_arena_calloc(&arena, bytes, 1) ? EBB_OK : EBB_ERR_NOMEM;
    ebb_arena_free(&arena);
    return status;
}

static void arenas_survive_faults(void **state) {
    survive_every_fault(*state, fill_an_arena);
}

static void a_bad_environment_is_named(void **state) {
    (void)state;
    ebb_context *ctx = NULL;
    setenv("EBBTIDE_BACKEND", "gpu", 1);
    assert_fails(ebb_context_new(&ctx), EBB_ERR_VALUE, "EBBTIDE_BACKEND is 'gpu'");
    unsetenv("EBBTIDE_BACKEND");
    setenv("EBBTIDE_VECTOR_BITS", "wide", 1);
    assert_fails(ebb_context_new(&ctx), EBB_ERR_VALUE, "EBBTIDE_VECTOR_BITS is 'wide'");
    unsetenv("EBBTIDE_VECTOR_BITS");
    setenv("EBBTIDE_NUM_THREADS", "two", 1);
    assert_fails(ebb_context_new(&ctx), EBB_ERR_VALUE, "EBBTIDE_NUM_THREADS is 'two'");
    unsetenv("EBBTIDE_NUM_THREADS");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(live_and_peak_follow_allocations),
        context_test(the_limit_refuses_and_leaves_the_context_usable),
        context_test(impossible_shapes_are_refused),
        context_test(arenas_survive_faults),
        cmocka_unit_test(a_bad_environment_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
