/* Fits a hierarchical model with NUTS, without Python.
 *
 * The data are the estimated effects of coaching in eight schools, with their standard errors,
 * from D. B. Rubin, "Estimation in parallel randomized experiments", 1981. */
#include <stdio.h>

#include "ebbtide/diagnostics.h"
#include "ebbtide/mcmc.h"
#include "ebbtide/model.h"
#include "ebbtide/ops.h"

static const int64_t schools[] = {8};
static const double effects[] = {28, 8, -3, 7, -1, 1, 18, 12};
static const double errors[] = {15, 10, 16, 11, 9, 11, 10, 18};

static const ebb_dist *normal(ebb_graph *g, ebb_val loc, ebb_val scale) {
    return ebb_distribution(g, "normal", (ebb_val[]){loc, scale}, 2);
}

static ebb_status define_model(ebb_context *ctx, ebb_posterior **out) {
    ebb_model *model = NULL;
    ebb_status status = ebb_model_open(ctx, &model);
    if (status)
        return status;
    ebb_graph *g = ebb_model_graph(model);
    ebb_val zero = ebb_float(g, 0), one = ebb_float(g, 1), five = ebb_float(g, 5);
    ebb_val mu = ebb_sample(model, "mu", normal(g, zero, five));
    ebb_val tau = ebb_sample(model, "tau", ebb_distribution(g, "half_cauchy", &five, 1));
    ebb_val offset =
        ebb_sample(model, "offset", ebb_dist_expand(g, normal(g, zero, one), 1, schools));
    ebb_val theta = ebb_add(g, mu, ebb_mul(g, tau, offset));
    ebb_deterministic(model, "theta", theta);

    ebb_type column = ebb_type_make(EBB_F64, 1, schools);
    const ebb_dist *measurement = normal(g, theta, ebb_table(g, column, errors));
    ebb_observe(model, "effect", measurement, ebb_table(g, column, effects));
    return ebb_model_close(model, out);
}

static ebb_status print_site(ebb_context *ctx, const ebb_mcmc_column *site) {
    ebb_type type = ebb_array_type(site->draws);
    int64_t width = type.rank > 2 ? type.shape[2] : 1;
    ebb_chains chains = {ebb_array_data(site->draws), type.shape[0], type.shape[1], width};
    double table[EBB_SUMMARY_ROWS * sizeof effects / sizeof *effects];
    ebb_status status = ebb_summarize(ctx, chains, 0.9, table);
    for (int64_t i = 0; i < width && !status; i++) {
        if (width > 1)
            printf("%7s[%d]", site->name, (int)i);
        else
            printf("%10s", site->name);
        for (int row = 0; row < EBB_SUMMARY_ROWS; row++)
            printf("%10.2f", table[row * width + i]);
        printf("\n");
    }
    return status;
}

static ebb_status fit(ebb_context *ctx, const ebb_posterior *posterior) {
    ebb_mcmc_options options;
    ebb_mcmc_defaults(&options, sizeof options);
    options.num_chains = 4;
    options.seed = 1;
    ebb_mcmc *run = NULL;
    ebb_status status = ebb_mcmc_new(posterior, &options, NULL, &run);
    if (!status && !(status = ebb_mcmc_run(run)))
        printf("%20s%10s%10s%10s%10s%10s%10s\n", "mean", "std", "median", "5%", "95%", "n_eff",
               "r_hat");
    for (size_t i = 0; i < ebb_posterior_nsites(posterior) && !status; i++)
        if (ebb_mcmc_site(run, i))
            status = print_site(ctx, ebb_mcmc_site(run, i));
    ebb_mcmc_free(run);
    return status;
}

int main(void) {
    ebb_context *ctx = NULL;
    ebb_posterior *posterior = NULL;
    ebb_status status = ebb_context_new(&ctx);
    if (!status && !(status = define_model(ctx, &posterior)))
        status = fit(ctx, posterior);
    if (status)
        fprintf(stderr, "%s\n", ebb_last_error());
    ebb_posterior_free(posterior);
    ebb_context_free(ctx);
    return status != EBB_OK;
}
