#include <math.h>

#include "ebbtide/arrange.h"
#include "ebbtide/random.h"
#include "ebbtide/special.h"
#include "sde/noise.h"
#include "support/testing.h"

enum { PATHS = 40 };

static const int64_t two[] = {2};

typedef ebb_val coefficient(ebb_graph *g, ebb_val x);

static ebb_closure *closure_of(ebb_graph *g, coefficient *f) {
    ebb_graph *inner = ebb_nest(g);
    ebb_val x = ebb_input(inner, ebb_type_make(EBB_F64, 1, two));
    ebb_input(inner, ebb_scalar_type(EBB_F64));
    ebb_val value = f(inner, x);
    return ebb_nest_close(inner, &value, 1);
}

static ebb_val constant_noise(ebb_graph *g, ebb_val x) {
    return ebb_eye(g, ebb_dtype_of(g, x), 2, 2, 0);
}

static ebb_val scaled_identity(ebb_graph *g, ebb_val x) {
    ebb_val identity = constant_noise(g, x);
    return ebb_mul(g, identity, ebb_softplus(g, x));
}

static ebb_val own_diagonal(ebb_graph *g, ebb_val x) {
    return ebb_diag_embed(g, x, 0);
}

static ebb_val crossed_diagonal(ebb_graph *g, ebb_val x) {
    return ebb_diag_embed(g, ebb_flip(g, x, 0), 0);
}

static ebb_val dense_noise(ebb_graph *g, ebb_val x) {
    return ebb_mul(g, ebb_expand_dims(g, x, 1), x);
}

static void structure_is_found(void **state) {
    const struct {
        coefficient *noise;
        ebb_noise_structure wanted;
    } cases[] = {{constant_noise, {.additive = true, .diagonal = true, .decoupled = true}},
                 {scaled_identity, {.diagonal = true, .decoupled = true}},
                 {own_diagonal, {.diagonal = true, .decoupled = true}},
                 {crossed_diagonal, {.diagonal = true}},
                 {dense_noise, {0}}};
    ebb_graph *g = NULL;
    assert_ok(ebb_graph_open(*state, "test", &g));
    for (size_t i = 0; i < COUNT(cases); i++) {
        ebb_noise_structure found = ebb_noise_structure_of(g, closure_of(g, cases[i].noise));
        assert_memory_equal(&found, &cases[i].wanted, sizeof found);
    }
    assert_ok(ebb_graph_status(g));
    ebb_graph_abandon(g);
}

static ebb_sde problem(ebb_graph *g, ebb_sde_scheme scheme, coefficient *noise) {
    ebb_sde sde = {.size = sizeof sde, .dt = 0.01, .tmax = 0.5, .scheme = scheme};
    sde.drift = closure_of(g, ebb_neg);
    sde.noise = closure_of(g, noise);
    return sde;
}

static ebb_val ones(ebb_graph *g, int64_t npaths) {
    return ebb_full(g, ebb_type_make(EBB_F64, 2, (int64_t[]){npaths, 2}), 1);
}

static ebb_status count_paths(void *payload, int64_t done) {
    *(int64_t *)payload = done;
    return EBB_OK;
}

static void blocks_fill_the_callers_memory(void **state) {
    ebb_graph *g = NULL;
    ebb_closure *block = NULL;
    ebb_val results[EBB_SDE_NRESULTS];
    assert_ok(ebb_graph_open(*state, "test", &g));
    ebb_val first = ebb_input(g, ebb_scalar_type(EBB_I32)), key = ebb_random_key(g, ebb_int(g, 1));
    ebb_sde sde = problem(g, EBB_SDE_WAGNER_PLATEN, own_diagonal);
    ebb_sde_solve(g, &sde, key, ones(g, 17), first, results);
    assert_ok(ebb_graph_close(g, results, 2, &block));

    double x[2 * PATHS], w[2 * PATHS];
    int64_t done = 0;
    assert_ok(ebb_sde_fill(block, NULL, PATHS, (void *[]){x, w}, count_paths, &done));
    assert_int_equal(done, PATHS);
    for (int i = 0; i < 2 * PATHS; i++) {
        assert_close(x[i], exp(w[i] - 0.75), 5e-3);
        assert_true(i == 0 || w[i] != w[0]);
    }
    assert_fails(ebb_sde_fill(block, NULL, 16, (void *[]){x, w}, NULL, NULL), EBB_ERR_SHAPE, "16");
    ebb_closure_release(block);
}

/* Only traces: running out of memory in the compiler is its own tests' concern. */
static ebb_status trace_everything(ebb_context *ctx) {
    ebb_graph *g = NULL;
    ebb_status status = ebb_graph_open(ctx, "test", &g);
    if (status)
        return status;
    ebb_val key = ebb_random_key(g, ebb_int(g, 1)), results[EBB_SDE_NRESULTS];
    ebb_type counts = ebb_type_make(EBB_I32, 1, two);
    ebb_val p = ebb_random_dirichlet(g, key, ebb_type_make(EBB_F64, 1, two), ebb_float(g, 2));
    ebb_random_multinomial(g, key, counts, ebb_int(g, 5), p);
    ebb_random_categorical(g, key, counts, p, 0);
    ebb_random_choice(g, key, counts, 2, p, false);
    ebb_sde sde = problem(g, EBB_SDE_WAGNER_PLATEN, crossed_diagonal);
    sde.chunk_size = 7;
    ebb_sde_statistics(g, &sde, NULL, key, ones(g, PATHS), EBB_NONE, results);
    ebb_closure *closure = NULL;
    status = ebb_graph_close(g, results, EBB_SDE_NRESULTS, &closure);
    ebb_closure_release(closure);
    return status;
}

static void every_allocation_may_fail(void **state) {
    survive_every_fault(*state, trace_everything);
}

static void a_missing_coefficient_is_an_error(void **state) {
    ebb_graph *g = NULL;
    ebb_val results[EBB_SDE_NRESULTS];
    assert_ok(ebb_graph_open(*state, "test", &g));
    ebb_sde sde = problem(g, EBB_SDE_EULER, own_diagonal);
    sde.noise = NULL;
    ebb_sde_solve(g, &sde, EBB_NONE, ones(g, 1), EBB_NONE, results);
    assert_fails(ebb_graph_status(g), EBB_ERR_SHAPE, "the noise must take a float64[2]");
    ebb_graph_abandon(g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(structure_is_found),
        context_test(blocks_fill_the_callers_memory),
        context_test(every_allocation_may_fail),
        context_test(a_missing_coefficient_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
