/* Warm-up. The step size follows dual averaging (Hoffman and Gelman, 2014). The mass is estimated
 * afresh in windows that double, between an opening and a closing stretch, as in Stan. */
#include <string.h>

#include "infer/sampler/sampler.h"

enum { MIN_STEPS_FOR_MASS = 20, SHRINKAGE_DRAWS = 5, EARLY_DAMPING = 10 };

#define SHRINKAGE_VARIANCE 1e-3
/* Hoffman and Gelman have 0.05 and 10. With those the step swings so widely in the closing stretch
 * that its average is far too cautious, and a target of 0.8 gives 0.92. */
#define PULL_TO_CENTRE 0.075
#define CENTRE_OVER_START 2
#define MAX_LOG_STEP 80.0 /* So that a step size fits 32 bits. */

typedef struct {
    int64_t opening, first_window, closing;
} schedule;

static bool uses_gradients(const ebb_mcmc *run) {
    return run->options.mass_adaptation == EBB_MASS_FROM_GRADIENTS;
}

/* Gradients give the scales from a handful of draws, but covariances still need many. */
static bool learns_early(const ebb_mcmc *run) {
    return uses_gradients(run) && !run->nblocks;
}

static schedule plan_windows(const ebb_mcmc *run) {
    int64_t steps = run->options.num_warmup;
    schedule s = learns_early(run) ? (schedule){5, 10, 50} : (schedule){75, 25, 50};
    if (steps < 150) {
        s.closing = steps / (learns_early(run) ? 3 : 10);
        s.opening = learns_early(run) ? s.opening : steps * 15 / 100;
        s.first_window = learns_early(run) ? s.first_window : steps - s.opening - s.closing;
    }
    return s;
}

/* The step count at which the window that holds `step` ends; 0 if there is none. */
static int64_t window_end(const ebb_mcmc *run, int64_t step) {
    schedule s = plan_windows(run);
    int64_t last = run->options.num_warmup - s.closing, end = s.opening;
    if (run->options.mass_adaptation == EBB_MASS_FIXED ||
        run->options.num_warmup < MIN_STEPS_FOR_MASS || step < s.opening || step >= last)
        return 0;
    for (int64_t length = s.first_window; end <= step; length *= 2)
        end = 3 * length <= last - end ? end + length : last;
    return end;
}

void ebb_restart_averaging(walker *w) {
    chain_state *state = w->chain->state;
    if (!w->run->options.adapt_step_size)
        return;
    ebb_search_step_size(w);
    state->averaged_steps = 0;
    state->mean_shortfall = state->log_step_average = 0;
    state->log_step_centre = log(CENTRE_OVER_START * state->step_size);
}

static void average_step_size(const ebb_mcmc *run, chain_state *state) {
    double count = (double)++state->averaged_steps, root = sqrt(count);
    double shortfall = run->options.target_accept_prob - state->accept_prob;
    state->mean_shortfall += (shortfall - state->mean_shortfall) / (count + EARLY_DAMPING);
    double log_step = state->log_step_centre - root / PULL_TO_CENTRE * state->mean_shortfall;
    log_step = fmax(-MAX_LOG_STEP, fmin(log_step, MAX_LOG_STEP));
    state->log_step_average += (log_step - state->log_step_average) / (root * sqrt(root));
    bool last = state->step + 1 == run->options.num_warmup;
    state->step_size = exp(last ? state->log_step_average : log_step);
}

/* Welford's update. */
static void add_to_moments(const double *x, double *mean, double *scatter, int64_t n,
                           double share) {
    for (int64_t i = 0; i < n; i++) {
        double deviation = x[i] - mean[i];
        mean[i] += share * deviation;
        scatter[i] += (1 - share) * deviation * deviation;
    }
}

static void add_to_window(const ebb_mcmc *run, markov_chain *chain) {
    double share = 1 / (double)++chain->state->window_draws;
    const double *x = chain->position, *mean = chain->mean;
    for (const mass_block *block = run->blocks; block < run->blocks + run->nblocks; block++) {
        double *row = chain->scatter + run->dimension + block->offset;
        const int64_t *at = block->members;
        for (int64_t i = 0; i < block->size; i++, row += block->size)
            for (int64_t j = 0; j <= i; j++)
                row[j] += (1 - share) * (x[at[i]] - mean[at[i]]) * (x[at[j]] - mean[at[j]]);
    }
    add_to_moments(x, chain->mean, chain->scatter, run->dimension, share);
    if (uses_gradients(run))
        add_to_moments(chain->gradient, chain->gradient_mean, chain->gradient_scatter,
                       run->dimension, share);
}

/* The ratio to the gradients' variance minimises the Fisher divergence from a standard normal
 * (Seyboldt, Carlson and Carpenter). Where a gradient hardly varies, the draws' variance caps it.
 */
static double informed_variance(const markov_chain *chain, int64_t i, double variance) {
    double ratio = sqrt(chain->scatter[i] / chain->gradient_scatter[i]);
    if (!(ratio > 0))
        return chain->inverse_mass[i];
    return fmin(ratio, 100 * variance);
}

static void end_window(walker *w) {
    const ebb_mcmc *run = w->run;
    markov_chain *chain = w->chain;
    double count = (double)chain->state->window_draws, *estimate = w->worker->scratch;
    double kept = run->options.regularize_mass ? count / (count + SHRINKAGE_DRAWS) : 1;
    double ridge = SHRINKAGE_VARIANCE * (1 - kept);
    int64_t packed = run->dimension + run->block_elements;
    for (int64_t i = 0; i < packed; i++)
        estimate[i] = kept * chain->scatter[i] / (count - 1);
    for (int64_t i = 0; i < run->dimension; i++)
        estimate[i] =
            uses_gradients(run) ? informed_variance(chain, i, estimate[i]) : estimate[i] + ridge;
    for (const mass_block *block = run->blocks; block < run->blocks + run->nblocks; block++)
        for (int64_t i = 0; i < block->size; i++)
            estimate[run->dimension + block->offset + i * (block->size + 1)] += ridge;
    ebb_adopt_inverse_mass(run, chain, estimate); /* A singular estimate changes nothing. */

    chain->state->window_draws = 0;
    memset(chain->scatter, 0, (size_t)packed * sizeof *chain->scatter);
    memset(chain->mean, 0, vector_bytes(run));
    memset(chain->gradient_mean, 0, vector_bytes(run));
    memset(chain->gradient_scatter, 0, vector_bytes(run));
    ebb_restart_averaging(w);
}

void ebb_adapt_sampler(walker *w) {
    chain_state *state = w->chain->state;
    if (w->run->options.adapt_step_size)
        average_step_size(w->run, state);
    int64_t end = window_end(w->run, state->step);
    if (end)
        add_to_window(w->run, w->chain);
    if (end == state->step + 1)
        end_window(w);
}
