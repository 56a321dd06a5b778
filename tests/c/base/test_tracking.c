#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/context.h"
#include "support/testing.h"

static ebb_array *vector(ebb_context *ctx, int64_t length) {
    ebb_array *array = NULL;
    assert_ok(ebb_array_new(ctx, ebb_type_make(EBB_F64, 1, &length), NULL, &array));
    return array;
}

static void bytes_are_counted_by_kind(void **state) {
    ebb_array *array = vector(*state, 1000);
    ebb_free(ebb_alloc(*state, EBB_MEM_SCRATCH, 500));
    assert_in_range(ebb_live_bytes_of(*state, EBB_MEM_ARRAYS), 8000, 8200);
    assert_int_equal(ebb_live_bytes_of(*state, EBB_MEM_SCRATCH), 0);
    assert_in_range(ebb_peak_bytes_of(*state, EBB_MEM_SCRATCH), 500, 600);
    ebb_reset_peaks(*state);
    assert_null(ebb_alloc(*state, EBB_MEM_SCRATCH, (size_t)1 << 54));
    assert_int_equal(ebb_peak_bytes_of(*state, EBB_MEM_SCRATCH), 0);
    assert_int_equal(ebb_peak_bytes(*state), ebb_live_bytes(*state));
    ebb_array_release(array);
}

static void a_difference_lists_what_was_made_and_kept(void **state) {
    ebb_context *ctx = *state;
    ebb_snapshot *before = NULL, *change = NULL;
    ebb_track_objects(ctx, true);
    ebb_array *old = vector(ctx, 7);
    assert_ok(ebb_snapshot_take(ctx, NULL, &before));
    ebb_set_site("model.c", 12);
    ebb_array *small = vector(ctx, 10), *large = vector(ctx, 1 << 19);
    ebb_array_release(vector(ctx, 99));
    ebb_set_site(NULL, 0);
    assert_ok(ebb_snapshot_take(ctx, before, &change));
    assert_int_equal(ebb_snapshot_nobjects(change), 2);
    const ebb_live_object *first = ebb_snapshot_object(change, 0);
    assert_string_equal(first->type, "float64[524288]");
    assert_string_equal(first->file, "model.c");
    assert_int_equal(ebb_snapshot_bytes(change, EBB_MEM_ARRAYS),
                     first->bytes + ebb_snapshot_object(change, 1)->bytes);
    assert_null(ebb_snapshot_object(change, 2));
    assert_fails(ebb_check_nothing_kept(ctx, before), EBB_ERR_LIMIT,
                 "4.0 MiB of float64[524288] made at model.c:12");
    ebb_array_release(small);
    ebb_array_release(large);
    assert_ok(ebb_check_nothing_kept(ctx, before));
    ebb_snapshot_free(before);
    ebb_snapshot_free(change);
    ebb_array_release(old);
}

static void a_context_with_survivors_names_them_and_stays(void **state) {
    ebb_track_objects(*state, true);
    ebb_array *array = vector(*state, 3);
    assert_fails(ebb_context_free(*state), EBB_ERR_VALUE, "float64[3]");
    ebb_array_release(array);
}

typedef struct {
    ebb_evictable base;
    void *contents;
} toy_cache;

static void *detach(ebb_evictable *base) {
    void *contents = ((toy_cache *)base)->contents;
    ((toy_cache *)base)->contents = NULL;
    return contents;
}

static void caches_are_emptied_before_the_cap_refuses(void **state) {
    toy_cache cache = {{detach, ebb_free, NULL, NULL}, ebb_alloc(*state, EBB_MEM_PROGRAMS, 6000)};
    ebb_evictable_add(*state, &cache.base);
    ebb_set_memory_limit(*state, 10000);
    assert_null(ebb_alloc(*state, EBB_MEM_SCRATCH, 20000));
    assert_non_null(cache.contents);
    ebb_array *array = vector(*state, 1000);
    assert_null(cache.contents);
    assert_null(ebb_alloc(*state, EBB_MEM_SCRATCH, 6000));
    assert_non_null(strstr(ebb_last_error(), "limit of 9.8 KiB, with 7.9 KiB live (arrays"));
    ebb_array_release(array);
    ebb_evictable_remove(&cache.base);
}

static void sizes_are_read_as_people_write_them(void **state) {
    (void)state;
    const struct {
        const char *text;
        size_t bytes;
    } good[] = {{"4096", 4096},       {"500M", 500 << 20}, {"1.5g", 3 << 29}, {" 2 KiB ", 2048},
                {"500MB", 500 << 20}, {"7b", 7},           {"0", 0}};
    const char *bad[] = {"", "M", "-1", "nan", "5X", "1e9", "5MM", "5Mi", "0.1", "99999999E"};
    size_t bytes = 0;
    for (size_t i = 0; i < COUNT(good); i++) {
        assert_ok(ebb_parse_bytes(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_fails(ebb_parse_bytes(bad[i], &bytes), EBB_ERR_VALUE, "is not a size");

    ebb_context *ctx = NULL;
    setenv("EBBTIDE_MEMORY_LIMIT", "lots", 1);
    assert_fails(ebb_context_new(&ctx), EBB_ERR_VALUE, "EBBTIDE_MEMORY_LIMIT: 'lots'");
    setenv("EBBTIDE_MEMORY_LIMIT", "2M", 1);
    assert_ok(ebb_context_new(&ctx));
    unsetenv("EBBTIDE_MEMORY_LIMIT");
    assert_int_equal(ebb_get_memory_limit(ctx), 2 << 20);
    assert_ok(ebb_context_free(ctx));
}

static void a_deadline_cancels_until_it_is_withdrawn(void **state) {
    assert_ok(ebb_set_deadline(*state, 1000));
    assert_ok(ebb_poll(*state));
    assert_ok(ebb_set_deadline(*state, 0.001));
    for (int i = 0; i < 10000 && !ebb_poll(*state); i++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    assert_fails(ebb_poll(*state), EBB_ERR_CANCELLED, "cancelled");
    assert_ok(ebb_set_deadline(*state, INFINITY));
    assert_ok(ebb_poll(*state));
    assert_fails(ebb_set_deadline(*state, NAN), EBB_ERR_VALUE, "NaN");
}

static ebb_status set_a_deadline_and_take_a_snapshot(ebb_context *ctx) {
    ebb_snapshot *snapshot = NULL;
    ebb_status status = ebb_set_deadline(ctx, 1000);
    if (!status)
        status = ebb_snapshot_take(ctx, NULL, &snapshot);
    ebb_snapshot_free(snapshot);
    return status;
}

static void deadlines_and_snapshots_survive_faults(void **state) {
    survive_every_fault(*state, set_a_deadline_and_take_a_snapshot);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(bytes_are_counted_by_kind),
        context_test(a_difference_lists_what_was_made_and_kept),
        context_test(a_context_with_survivors_names_them_and_stays),
        context_test(caches_are_emptied_before_the_cap_refuses),
        cmocka_unit_test(sizes_are_read_as_people_write_them),
        context_test(a_deadline_cancels_until_it_is_withdrawn),
        context_test(deadlines_and_snapshots_survive_faults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
