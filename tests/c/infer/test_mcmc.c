/* The samplers from C: answers, seeds, checkpoints and failures. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "ebbtide/diagnostics.h"
#include "ebbtide/mcmc.h"
#include "ebbtide/model.h"
#include "ebbtide/ops.h"
#include "support/testing.h"

static const ebb_dist *normal(ebb_graph *g, ebb_val loc, double scale) {
    return ebb_distribution(g, "normal", (ebb_val[]){loc, ebb_float(g, scale)}, 2);
}

/* x: three N(2, variance 3). With `coins`, also z ~ Bernoulli(0.3) and y ~ N(2z, 1) = (0, 1, 2). */
static ebb_status make_posterior(ebb_context *ctx, bool coins, ebb_posterior **out) {
    ebb_model *model = NULL;
    ebb_status status = ebb_model_open(ctx, &model);
    if (status)
        return status;
    ebb_graph *g = ebb_model_graph(model);
    const int64_t three[] = {3};
    ebb_sample(model, "x", ebb_dist_expand(g, normal(g, ebb_float(g, 2), sqrt(3)), 1, three));
    if (coins) {
        const ebb_dist *coin =
            ebb_distribution(g, "bernoulli_probs", (ebb_val[]){ebb_float(g, 0.3)}, 1);
        ebb_val z = ebb_sample(model, "z", ebb_dist_expand(g, coin, 1, three));
        const ebb_dist *seen = normal(g, ebb_scale(g, ebb_convert(g, z, EBB_F64), 2), 1);
        ebb_observe(model, "y", seen, ebb_iota(g, EBB_F64, 3));
    }
    return ebb_model_close(model, out);
}

static ebb_mcmc_options options_for(ebb_mcmc_kernel kernel, int64_t steps) {
    ebb_mcmc_options options;
    ebb_mcmc_defaults(&options, sizeof options);
    options.kernel = kernel;
    options.discrete = EBB_DISCRETE_GIBBS;
    options.num_chains = 3;
    options.num_warmup = steps < 1000 ? steps : 1000;
    options.num_samples = steps;
    options.trajectory_length = 1.5;
    return options;
}

static void summarize(ebb_context *ctx, const ebb_mcmc *run, double table[EBB_SUMMARY_ROWS][3]) {
    const ebb_array *draws = ebb_mcmc_site(run, 0)->draws;
    ebb_chains chains = {ebb_array_data(draws), 3, ebb_mcmc_ndraws(run), 3};
    assert_ok(ebb_summarize(ctx, chains, 0.9, *table));
}

static void every_kernel_finds_the_moments(void **state) {
    ebb_posterior *p = NULL;
    assert_ok(make_posterior(*state, false, &p));
    for (int variant = 0; variant < 6; variant++) {
        ebb_mcmc_options options = options_for((ebb_mcmc_kernel)(variant / 2), 4000);
        options.dense_mass = variant % 2;
        ebb_mcmc *run = NULL;
        double table[EBB_SUMMARY_ROWS][3];
        assert_ok(ebb_mcmc_new(p, &options, NULL, &run));
        assert_ok(ebb_mcmc_run(run));
        summarize(*state, run, table);
        for (int i = 0; i < 3; i++) {
            double error = sqrt(3 / fmin(table[EBB_SUMMARY_N_EFF][i], 4000));
            assert_true(error < 0.1);
            assert_close(table[EBB_SUMMARY_MEAN][i] - 2, 0, 4 * error);
            assert_close(table[EBB_SUMMARY_STD][i] - sqrt(3), 0, 4 * error);
        }
        ebb_mcmc_free(run);
    }
    ebb_posterior_free(p);
}

/* x ~ N(0, 1) and y ~ N(x, 0.1) have the covariance ((1, 1), (1, 1.01)). */
static void a_low_rank_mass_finds_the_covariance(void **state) {
    ebb_model *model = NULL;
    ebb_posterior *p = NULL;
    assert_ok(ebb_model_open(*state, &model));
    ebb_graph *g = ebb_model_graph(model);
    ebb_val x = ebb_sample(model, "x", normal(g, ebb_float(g, 0), 1));
    ebb_sample(model, "y", normal(g, x, 0.1));
    assert_ok(ebb_model_close(model, &p));
    ebb_mcmc_options options = options_for(EBB_MCMC_NUTS, 200);
    options.mass_rank = 5;
    options.mass_adaptation = EBB_MASS_FROM_GRADIENTS;
    ebb_mcmc *run = NULL;
    assert_ok(ebb_mcmc_new(p, &options, NULL, &run));
    assert_ok(ebb_mcmc_run(run));
    ebb_array *parts[3] = {0};
    assert_ok(ebb_mcmc_get(run, EBB_FIELD_INVERSE_MASS, &parts[0]));
    assert_ok(ebb_mcmc_get(run, EBB_FIELD_MASS_DIRECTIONS, &parts[1]));
    assert_ok(ebb_mcmc_get(run, EBB_FIELD_MASS_EIGENVALUES, &parts[2]));
    const double *d = ebb_array_data(parts[0]), *u = ebb_array_data(parts[1]);
    const double *e = ebb_array_data(parts[2]);
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++) {
            double inner = (i == j) + (e[0] - 1) * u[i] * u[j] + (e[1] - 1) * u[2 + i] * u[2 + j];
            assert_close(sqrt(d[i] * d[j]) * inner, i && j ? 1.01 : 1, 1e-3);
        }
    for (int i = 0; i < 3; i++)
        ebb_array_release(parts[i]);
    ebb_mcmc_free(run);
    ebb_posterior_free(p);
}

static bool same_draws(const ebb_mcmc *a, const ebb_mcmc *b) {
    const ebb_array *first = ebb_mcmc_site(a, 0)->draws, *second = ebb_mcmc_site(b, 0)->draws;
    size_t bytes = (size_t)ebb_type_size(ebb_array_type(first)) * sizeof(double);
    return memcmp(ebb_array_data(first), ebb_array_data(second), bytes) == 0;
}

static void threads_and_checkpoints_change_no_bit(void **state) {
    char path[] = "/tmp/ebbtide-checkpoint-XXXXXX";
    close(mkstemp(path));
    for (int kernel = EBB_MCMC_NUTS; kernel <= EBB_MCMC_SA; kernel++) {
        ebb_posterior *p = NULL;
        assert_ok(make_posterior(*state, kernel != EBB_MCMC_SA, &p));
        ebb_mcmc_options options = options_for((ebb_mcmc_kernel)kernel, 200);
        options.dense_mass = kernel == EBB_MCMC_HMC;
        options.mass_rank = kernel == EBB_MCMC_NUTS ? 2 : 0;
        options.mass_adaptation = options.mass_rank ? EBB_MASS_FROM_GRADIENTS : EBB_MASS_FROM_DRAWS;
        options.thinning = 3;
        ebb_mcmc *whole = NULL, *pieces = NULL;
        ebb_set_num_threads(*state, 1);
        assert_ok(ebb_mcmc_new(p, &options, NULL, &whole));
        assert_ok(ebb_mcmc_run(whole));
        for (int step = 0; step < 480; step += 80) {
            ebb_set_num_threads(*state, step % 160 ? 7 : 2);
            ebb_mcmc_free(pieces);
            assert_ok(ebb_mcmc_new(p, &options, NULL, &pieces));
            if (step)
                assert_ok(ebb_mcmc_restore(pieces, path));
            assert_ok(ebb_mcmc_run_until(pieces, step));
            assert_ok(ebb_mcmc_save(pieces, path));
        }
        assert_int_equal(ebb_mcmc_ndraws(pieces), 66);
        assert_true(same_draws(whole, pieces));
        ebb_mcmc_free(whole);
        ebb_mcmc_free(pieces);
        ebb_posterior_free(p);
        assert_int_equal(remove(path), 0);
    }
}

static ebb_posterior *shared_posterior;

static char folder[] = "/tmp/ebbtide-draws-XXXXXX";
static char state_path[64], draws_path[64];

static ebb_status open_streamed(bool overwrite, ebb_mcmc **run) {
    ebb_mcmc_options options = options_for(EBB_MCMC_NUTS, 4);
    options.folder = folder;
    options.overwrite = overwrite;
    return ebb_mcmc_new(shared_posterior, &options, NULL, run);
}

/* A first batch, and a second that is saved, restored and finished. */
static ebb_status two_batches(ebb_context *ctx) {
    (void)ctx;
    ebb_mcmc *run = NULL;
    ebb_mcmc_receipt receipt;
    ebb_status status = EBB_OK;
    for (int stage = 0; stage < 3 && !status; stage++) {
        status = open_streamed(stage == 0, &run);
        if (!status && stage)
            status = stage == 1 ? ebb_mcmc_follow(run, &receipt, false)
                                : ebb_mcmc_restore(run, state_path);
        if (!status && !(status = ebb_mcmc_run_until(run, stage == 1 ? 6 : 8)) &&
            !(status = ebb_mcmc_save(run, state_path)))
            status = ebb_mcmc_get_receipt(run, &receipt);
        ebb_mcmc_free(run);
    }
    return status;
}

static void files_have_one_owner(void **state) {
    assert_non_null(mkdtemp(folder));
    (void)snprintf(state_path, sizeof state_path, "%s/state", folder);
    (void)snprintf(draws_path, sizeof draws_path, "%s/x.npy", folder);
    assert_ok(make_posterior(*state, false, &shared_posterior));
    survive_every_fault(*state, two_batches);
    assert_ok(two_batches(*state));
    struct stat about;
    assert_int_equal(stat(draws_path, &about), 0);
    assert_int_equal(about.st_size, 128 + sizeof(double) * 8 * 3 * 3);
    assert_int_equal(ebb_mcmc_steps_before(state_path), 8);

    ebb_mcmc *stranger = NULL, *owner = NULL;
    assert_ok(open_streamed(false, &stranger));
    assert_fails(ebb_mcmc_save(stranger, state_path), EBB_ERR_IO, "not this run's");
    assert_fails(ebb_mcmc_run(stranger), EBB_ERR_IO, "not this run's");
    ebb_mcmc_free(stranger);
    assert_ok(open_streamed(false, &owner));
    assert_ok(ebb_mcmc_restore(owner, state_path));
    assert_ok(ebb_mcmc_save(owner, state_path));
    assert_ok(open_streamed(true, &stranger));
    assert_fails(ebb_mcmc_save(stranger, state_path), EBB_ERR_IO, "in use");
    assert_fails(ebb_mcmc_run(stranger), EBB_ERR_IO, "in use");
    ebb_mcmc_free(stranger);
    ebb_mcmc_free(owner);
    ebb_posterior_free(shared_posterior);
    assert_int_equal(remove(state_path) | remove(draws_path) | remove(folder), 0);
}

static ebb_status short_fit(ebb_context *ctx) {
    (void)ctx;
    ebb_mcmc_options options = options_for(EBB_MCMC_NUTS, 3);
    options.num_samples = 20;
    options.fields = (ebb_mcmc_field[]){EBB_FIELD_POSITION, EBB_FIELD_DIVERGING};
    options.nfields = 2;
    options.mass_rank = 1;
    options.mass_adaptation = EBB_MASS_FROM_GRADIENTS;
    ebb_mcmc *run = NULL;
    ebb_status status = ebb_mcmc_new(shared_posterior, &options, NULL, &run);
    ebb_mcmc_health health;
    if (!status && !(status = ebb_mcmc_run(run)))
        status = ebb_mcmc_check(run, &health, NULL);
    ebb_mcmc_free(run);
    return status;
}

static void health_tells_a_sound_run_from_a_crippled_one(void **state) {
    ebb_posterior *p = NULL;
    assert_ok(make_posterior(*state, false, &p));
    for (int crippled = 0; crippled < 2; crippled++) {
        ebb_mcmc_options options = options_for(EBB_MCMC_NUTS, 1000);
        options.adapt_step_size = !crippled;
        options.step_size = 1e-3;
        options.max_tree_depth = crippled ? 2 : 10;
        ebb_mcmc *run = NULL;
        ebb_mcmc_health health;
        double table[EBB_SUMMARY_ROWS][3];
        assert_ok(ebb_mcmc_new(p, &options, NULL, &run));
        assert_ok(ebb_mcmc_run(run));
        assert_ok(ebb_mcmc_check(run, &health, NULL));
        summarize(*state, run, table);
        const double *r_hats = table[EBB_SUMMARY_R_HAT];
        assert_true(health.r_hat == fmax(r_hats[0], fmax(r_hats[1], r_hats[2])));
        assert_int_equal(health.nsteps, 3000);
        unsigned slow = EBB_TROUBLE_R_HAT | EBB_TROUBLE_FEW_DRAWS | EBB_TROUBLE_SATURATED;
        assert_int_equal(crippled ? health.troubles & slow : health.troubles, crippled ? slow : 0);
        ebb_mcmc_free(run);
    }
    ebb_posterior_free(p);
}

static void a_chain_carried_by_hand_matches_an_unbroken_one(void **state) {
    ebb_posterior *p = NULL;
    assert_ok(make_posterior(*state, false, &p));
    ebb_mcmc_options options = options_for(EBB_MCMC_NUTS, 30);
    ebb_mcmc *run = NULL;
    ebb_array *position = NULL, *expected = NULL;
    char bytes[1 << 15];
    bool found = false;
    for (int step = 0; step < 60; step++) {
        assert_ok(ebb_mcmc_new(p, &options, NULL, &run));
        size_t count = ebb_mcmc_chain_bytes(run);
        assert_true(count <= sizeof bytes);
        assert_int_equal(ebb_mcmc_set_chain(run, 0, bytes, count - 1), EBB_ERR_VALUE);
        if (step)
            assert_ok(ebb_mcmc_set_chain(run, 0, bytes, count));
        assert_int_equal(ebb_mcmc_step_chain(run, 0), EBB_ERR_VALUE);
        assert_ok(step ? ebb_mcmc_start_at(run, 0, ebb_array_data(position), NULL, &found)
                       : ebb_mcmc_start_within(run, 0, 2, &found));
        assert_ok(ebb_mcmc_step_chain(run, 0));
        assert_ok(ebb_mcmc_get_chain(run, 0, bytes));
        ebb_array_release(position);
        assert_ok(ebb_mcmc_get(run, EBB_FIELD_POSITION, &position));
        assert_int_equal(ebb_mcmc_run(run), EBB_ERR_VALUE);
        ebb_mcmc_free(run);
    }
    assert_ok(ebb_mcmc_new(p, &options, NULL, &run));
    assert_ok(ebb_mcmc_run(run));
    assert_ok(ebb_mcmc_get(run, EBB_FIELD_POSITION, &expected));
    assert_memory_equal(ebb_array_data(position), ebb_array_data(expected), 3 * sizeof(double));
    ebb_array_release(position);
    ebb_array_release(expected);
    ebb_mcmc_free(run);
    ebb_posterior_free(p);
}

static ebb_status fits_together(ebb_context *ctx) {
    (void)ctx;
    ebb_mcmc_options options = options_for(EBB_MCMC_NUTS, 4);
    options.num_fits = 100;
    ebb_mcmc *runs[3] = {0};
    ebb_status status = EBB_OK;
    for (int i = 0; i < 3 && !status; i++) {
        options.seed = (uint64_t)i % 2;
        status = ebb_mcmc_new(shared_posterior, &options, NULL, &runs[i]);
    }
    if (!status && !(status = ebb_mcmc_run_together(runs, 2, NULL)) &&
        !(status = ebb_mcmc_run(runs[2]))) {
        assert_true(ebb_mcmc_shares_lanes(runs[0]));
        assert_int_equal(ebb_mcmc_ndraws(runs[1]), 4);
        const ebb_array *alone = ebb_mcmc_site(runs[2], 0)->draws;
        assert_memory_equal(ebb_array_data(ebb_mcmc_site(runs[0], 0)->draws), ebb_array_data(alone),
                            sizeof(double[3][4][3]));
    }
    for (int i = 0; i < 3; i++)
        ebb_mcmc_free(runs[i]);
    return status;
}

static void runs_on_shared_lanes_match_one_alone(void **state) {
    ebb_set_num_threads(*state, 1);
    assert_ok(make_posterior(*state, false, &shared_posterior));
    survive_every_fault(*state, fits_together);
    ebb_posterior_free(shared_posterior);
}

static void running_out_of_memory_leaks_nothing(void **state) {
    ebb_set_num_threads(*state, 2);
    assert_ok(make_posterior(*state, true, &shared_posterior));
    survive_every_fault(*state, short_fit);
    ebb_posterior_free(shared_posterior);
}

static void steps_allocate_nothing_and_can_be_cancelled(void **state) {
    ebb_posterior *p = NULL;
    ebb_mcmc *run = NULL;
    ebb_mcmc_options options = options_for(EBB_MCMC_NUTS, 200);
    options.max_threads = 1;
    options.mass_rank = 2;
    options.mass_adaptation = EBB_MASS_FROM_GRADIENTS;
    assert_ok(make_posterior(*state, true, &p));
    assert_ok(ebb_mcmc_new(p, &options, NULL, &run));
    ebb_inject_fault(*state, 1, true);
    assert_ok(ebb_mcmc_run_until(run, 300));
    assert_false(ebb_inject_fault(*state, 0, false));
    ebb_set_cancelled(*state, true);
    assert_fails(ebb_mcmc_run(run), EBB_ERR_CANCELLED, "cancelled");
    ebb_set_cancelled(*state, false);
    assert_fails(ebb_mcmc_run(run), EBB_ERR_VALUE, "stopped by an error");
    ebb_mcmc_free(run);
    ebb_posterior_free(p);
}

static void bad_options_are_named(void **state) {
    ebb_posterior *p = NULL;
    ebb_mcmc *run = NULL;
    assert_ok(make_posterior(*state, true, &p));
    ebb_mcmc_options options = options_for(EBB_MCMC_NUTS, 10);
    options.discrete = EBB_DISCRETE_REFUSE;
    assert_fails(ebb_mcmc_new(p, &options, NULL, &run), EBB_ERR_VALUE, "site 'z' is discrete");
    options = options_for(EBB_MCMC_NUTS, 10);
    options.sites = (size_t[]){2};
    options.nsites = 1;
    assert_fails(ebb_mcmc_new(p, &options, NULL, &run), EBB_ERR_VALUE, "site 'y' is observed");
    options.thinning = 0;
    assert_fails(ebb_mcmc_new(p, &options, NULL, &run), EBB_ERR_VALUE, "thinning must be from 1");
    options.size = 0;
    assert_fails(ebb_mcmc_new(p, &options, NULL, &run), EBB_ERR_VALUE, "ebb_mcmc_defaults");
    assert_null(run);
    ebb_posterior_free(p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(every_kernel_finds_the_moments),
        context_test(a_low_rank_mass_finds_the_covariance),
        context_test(files_have_one_owner),
        context_test(threads_and_checkpoints_change_no_bit),
        context_test(health_tells_a_sound_run_from_a_crippled_one),
        context_test(a_chain_carried_by_hand_matches_an_unbroken_one),
        context_test(runs_on_shared_lanes_match_one_alone),
        context_test(running_out_of_memory_leaks_nothing),
        context_test(steps_allocate_nothing_and_can_be_cancelled),
        context_test(bad_options_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
