/* A run's options: their defaults, their checks, and what they leave open. */
#include <string.h>

#include "base/error.h"
#include "infer/sampler/sampler.h"

enum { MAX_CHAINS = 1 << 20, MAX_RANK = 1 << 20, MIN_SPARE_POPULATION = 8 };
enum { AUTOMATIC_RANK = 32, MOST_WITH_DIRECTIONS = 128 }; /* More need a longer history. */

static const ebb_mcmc_options defaults = {.num_chains = 1,
                                          .num_warmup = 1000,
                                          .num_samples = 1000,
                                          .step_size = 1,
                                          .target_accept_prob = 0.8,
                                          .trajectory_length = 2 * M_PI,
                                          .max_tree_depth = 10,
                                          .adapt_step_size = true,
                                          .regularize_mass = true,
                                          .mass_adaptation = EBB_MASS_AUTOMATIC,
                                          .thinning = 1,
                                          .num_fits = 1};

void ebb_mcmc_defaults(ebb_mcmc_options *options, size_t size) {
    memset(options, 0, size);
    memcpy(options, &defaults, size < sizeof defaults ? size : sizeof defaults);
    options->size = size;
}

static ebb_status check_counts(const ebb_mcmc_options *o) {
    const struct {
        const char *name;
        int64_t value, least, most;
    } counts[] = {{"kernel", o->kernel, 0, EBB_MCMC_SA},
                  {"discrete", o->discrete, 0, EBB_DISCRETE_MODIFIED_RANDOM_WALK},
                  {"mass_adaptation", o->mass_adaptation, 0, EBB_MASS_AUTOMATIC},
                  {"mass_rank", o->mass_rank, 0, MAX_RANK},
                  {"num_chains", o->num_chains, 1, MAX_CHAINS},
                  {"num_fits", o->num_fits, 1, EBB_MAX_ELEMENTS},
                  {"num_warmup", o->num_warmup, 0, EBB_MAX_ELEMENTS},
                  {"num_samples", o->num_samples, 0, EBB_MAX_ELEMENTS},
                  {"max_threads", o->max_threads, 0, INT32_MAX},
                  {"num_steps", o->num_steps, 0, INT32_MAX},
                  {"max_tree_depth", o->max_tree_depth, 1, MAX_TREE_DEPTH},
                  {"max_warmup_tree_depth", o->max_warmup_tree_depth, 0, MAX_TREE_DEPTH},
                  {"discrete_updates", o->discrete_updates, -1, INT32_MAX},
                  {"population", o->population, 0, INT32_MAX},
                  {"thinning", o->thinning, 1, EBB_MAX_ELEMENTS}};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (counts[i].value < counts[i].least || counts[i].value > counts[i].most)
            return ebb_fail(EBB_ERR_VALUE, "%s must be from %lld to %lld, not %lld", counts[i].name,
                            (long long)counts[i].least, (long long)counts[i].most,
                            (long long)counts[i].value);
    return EBB_OK;
}

static ebb_status check_options(const ebb_mcmc_options *o) {
    if (!(o->step_size > 0 && isfinite(o->step_size)))
        return ebb_fail(EBB_ERR_VALUE, "step_size must be positive and finite, not %g",
                        o->step_size);
    if (!(o->target_accept_prob > 0 && o->target_accept_prob < 1))
        return ebb_fail(EBB_ERR_VALUE, "target_accept_prob must be between 0 and 1, not %g",
                        o->target_accept_prob);
    if (o->kernel == EBB_MCMC_HMC &&
        !(isfinite(o->trajectory_length) &&
          (o->trajectory_length > 0 || (!o->trajectory_length && o->num_steps))))
        return ebb_fail(EBB_ERR_VALUE,
                        "HMC needs num_steps or a positive trajectory_length, not %g",
                        o->trajectory_length);
    if (o->discrete_updates && o->kernel != EBB_MCMC_HMC)
        return ebb_fail(EBB_ERR_VALUE, "only HMC updates discrete sites inside its trajectories");
    if (o->mass_rank && (o->kernel == EBB_MCMC_SA || o->mass_adaptation == EBB_MASS_FROM_DRAWS))
        return ebb_fail(
            EBB_ERR_VALUE,
            "a mass of low rank is for NUTS and HMC, and is not learnt from draws alone");
    return check_counts(o);
}

ebb_status ebb_read_options(const ebb_mcmc_options *options, ebb_mcmc_options *given) {
    if (options->size < sizeof options->size || options->size > sizeof *options)
        return ebb_fail(EBB_ERR_VALUE, "the options' size is %zu; start from ebb_mcmc_defaults",
                        options->size);
    *given = defaults;
    memcpy(given, options, options->size);
    return check_options(given);
}

static ebb_status check_discrete_sites(const ebb_mcmc *run) {
    if (run->options.discrete && run->options.kernel != EBB_MCMC_SA)
        return EBB_OK;
    for (size_t i = 0; i < ebb_posterior_nsites(run->posterior); i++) {
        const ebb_site_info *site = ebb_posterior_site(run->posterior, i);
        if (site->kind == EBB_SITE_DISCRETE)
            return ebb_fail(EBB_ERR_VALUE,
                            "site '%s' is discrete, and this kernel moves only continuous sites; "
                            "use DiscreteHMCGibbs(NUTS(model)), or in C set the option `discrete`",
                            site->name);
    }
    return EBB_OK;
}

/* Fixed trajectories resonate with exact scales, and a given step is meant for the usual mass.
 * Gradients see only the spread that is left once the discrete sites are known. */
static void settle_mass(ebb_mcmc *run) {
    ebb_mcmc_options *o = &run->options;
    if (o->mass_adaptation != EBB_MASS_AUTOMATIC)
        return;
    if (o->mass_rank)
        o->mass_adaptation = EBB_MASS_FROM_GRADIENTS;
    else if (o->kernel != EBB_MCMC_NUTS || !o->adapt_step_size || o->dense_mass || o->mass_blocks ||
             run->nchoices)
        o->mass_adaptation = EBB_MASS_FROM_DRAWS;
    else if (run->dimension > 1 && run->dimension <= MOST_WITH_DIRECTIONS)
        o->mass_rank = AUTOMATIC_RANK;
}

ebb_status ebb_settle_options(ebb_mcmc *run) {
    ebb_status status = check_discrete_sites(run);
    if (status)
        return status;
    settle_mass(run);
    ebb_mcmc_options *o = &run->options;
    if (!o->max_warmup_tree_depth)
        o->max_warmup_tree_depth = o->max_tree_depth;
    if (o->discrete_updates < 0 || !run->nchoices)
        o->discrete_updates = run->nchoices;
    if (o->kernel != EBB_MCMC_SA) {
        o->population = 0;
        return EBB_OK;
    }
    int64_t n = run->dimension, least = o->dense_mass ? n + 1 : 2;
    if (!o->population)
        o->population = n + (n > MIN_SPARE_POPULATION ? n : MIN_SPARE_POPULATION);
    if (o->population < least)
        return ebb_fail(EBB_ERR_VALUE, "SA needs at least %lld points here, not %lld",
                        (long long)least, (long long)o->population);
    return EBB_OK;
}
