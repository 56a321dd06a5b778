/* Also the program that ThreadSanitizer checks. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ebbtide/control.h"
#include "ebbtide/function.h"
#include "ebbtide/ops.h"
#include "ebbtide/profiler.h"
#include "support/testing.h"

enum { THREADS = 4, ROUNDS = 60, SIZES = 5, LONGEST = 200000, CHILDREN = 4 };

typedef struct {
    ebb_context *ctx;
    ebb_fn *shared;
    atomic_bool finished;
    atomic_int wrong;
} workshop;

static void sum_of_squares(ebb_graph *g, const ebb_val *args, ebb_val *results, void *payload) {
    (void)payload;
    ebb_val counts = ebb_iota(g, EBB_F64, ebb_size(g, args[0]));
    results[0] = ebb_sum(g, ebb_square(g, ebb_add(g, counts, args[0])));
}

/* Under a cap, running out of memory is a right answer too. */
static bool computes_rightly(ebb_context *ctx, ebb_fn *fn, int64_t n) {
    ebb_array *ones = NULL, *sum = NULL;
    ebb_status status = ebb_array_new(ctx, ebb_type_make(EBB_F64, 1, &n), NULL, &ones);
    for (int64_t i = 0; !status && i < n; i++)
        ((double *)ebb_array_data(ones))[i] = 1;
    if (!status)
        status = ebb_fn_call(fn, &ones, &sum);
    int64_t exact = n * (n + 1) * (2 * n + 1) / 6;
    bool right = status ? status == EBB_ERR_NOMEM && ebb_get_memory_limit(ctx)
                        : element(sum, 0) == (double)exact;
    ebb_array_release(ones);
    ebb_array_release(sum);
    return right;
}

static void one_round(workshop *shop, int round) {
    int64_t n = round % 10 ? 10 + round % SIZES : LONGEST;
    ebb_fn *own = NULL;
    shop->wrong += !computes_rightly(shop->ctx, shop->shared, n);
    if (!ebb_fn_new(shop->ctx, "own", sum_of_squares, 1, 1, NULL, NULL, &own))
        shop->wrong += !computes_rightly(shop->ctx, own, n + 1);
    ebb_fn_free(own);
    if (round % 7 == 0)
        ebb_cache_clear(ebb_fn_cache(shop->shared));
}

static void *work(void *state) {
    workshop *shop = state;
    for (int round = 0; round < ROUNDS || !shop->finished; round++)
        one_round(shop, round);
    return NULL;
}

static void with_threads_busy(ebb_context *ctx, void (*meanwhile)(workshop *shop)) {
    workshop shop = {.ctx = ctx};
    pthread_t threads[THREADS];
    ebb_set_num_threads(ctx, 3);
    assert_ok(ebb_fn_new(ctx, "shared", sum_of_squares, 1, 1, NULL, NULL, &shop.shared));
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, &shop), 0);
    meanwhile(&shop);
    shop.finished = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ebb_fn_free(shop.shared);
    assert_int_equal(shop.wrong, 0);
}

static void watch(workshop *shop) {
    for (int round = 0; round < ROUNDS; round++) {
        ebb_profile *profile = NULL;
        ebb_snapshot *snapshot = NULL;
        ebb_track_objects(shop->ctx, round % 2);
        shop->wrong += ebb_profile_start(shop->ctx, &profile) != EBB_OK;
        one_round(shop, round);
        shop->wrong += ebb_snapshot_take(shop->ctx, NULL, &snapshot) != EBB_OK;
        ebb_snapshot_free(snapshot);
        ebb_profile_free(profile);
    }
}

static void threads_share_a_function_while_it_is_watched(void **state) {
    with_threads_busy(*state, watch);
}

static void threads_share_a_cap(void **state) {
    enum { CAP = 300000 };
    ebb_set_memory_limit(*state, CAP);
    with_threads_busy(*state, watch);
    assert_in_range(ebb_peak_bytes(*state), 1, CAP);
}

static void fork_children(workshop *shop) {
    for (int i = 0; i < CHILDREN; i++) {
        one_round(shop, i);
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            _exit(!computes_rightly(shop->ctx, shop->shared, LONGEST - i));
        }
        int status = -1;
        shop->wrong += child < 0 || waitpid(child, &status, 0) != child || status != 0;
    }
}

static void children_forked_at_any_moment_can_work(void **state) {
    if (SLOWED) /* A sanitizer or an emulator may hold locks of its own at the moment of a fork. */
        skip();
    with_threads_busy(*state, fork_children);
}

static void endless(ebb_graph *g, const ebb_val *args, ebb_val *results, void *payload) {
    (void)args;
    (void)payload;
    ebb_type scalar = ebb_type_make(EBB_F64, 0, NULL);
    ebb_graph *test = ebb_nest(g), *body = ebb_nest(g);
    ebb_val tested = ebb_input(test, scalar);
    ebb_val below = ebb_lt(test, tested, ebb_float(test, 2));
    ebb_val next = ebb_cos(body, ebb_input(body, scalar));
    ebb_val start = ebb_float_as(g, EBB_F64, 0);
    ebb_closure *condition = ebb_nest_close(test, &below, 1);
    ebb_while(g, condition, ebb_nest_close(body, &next, 1), &start, results);
}

static void a_deadline_ends_an_endless_loop(void **state) {
    ebb_fn *fn = NULL;
    ebb_array *result = NULL;
    assert_ok(ebb_fn_new(*state, "endless", endless, 0, 1, NULL, NULL, &fn));
    for (ebb_backend backend = EBB_BACKEND_AUTO; backend <= EBB_BACKEND_INTERPRETER; backend++) {
        ebb_set_backend(*state, backend);
        assert_ok(ebb_set_deadline(*state, 0.02));
        assert_fails(ebb_fn_call(fn, NULL, &result), EBB_ERR_CANCELLED, "cancelled");
    }
    ebb_fn_free(fn);
    assert_ok(ebb_set_deadline(*state, INFINITY));
    assert_ok(ebb_fn_new(*state, "sum", sum_of_squares, 1, 1, NULL, NULL, &fn));
    assert_true(computes_rightly(*state, fn, 100));
    ebb_fn_free(fn);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(threads_share_a_function_while_it_is_watched),
        context_test(threads_share_a_cap),
        context_test(children_forked_at_any_moment_can_work),
        context_test(a_deadline_ends_an_endless_loop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
