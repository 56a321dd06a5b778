/* Windows of warm-up draws, and the variances that they give. */
#include <string.h>

#include "infer/sampler/sampler.h"

enum { SHRINKAGE_DRAWS = 5, MANY_DRAWS = 40 };

#define SHRINKAGE_VARIANCE 1e-3
#define LOOSE_CAP 100.0
#define CLOSE_CAP 4.0
#define THAW 4.0 /* For a coordinate whose moves are lost in rounding. */

/* Welford's update. */
static void add_to_moments(const double *x, moments m, int64_t n, double share) {
    for (int64_t i = 0; i < n; i++) {
        double deviation = x[i] - m.mean[i];
        m.mean[i] += share * deviation;
        m.scatter[i] += (1 - share) * deviation * deviation;
    }
}

void ebb_add_to_window(const ebb_mcmc *run, markov_chain *chain) {
    double share = 1 / (double)++chain->state->window_draws;
    const double *x = chain->position, *mean = chain->window.draws.mean;
    for (const mass_block *block = run->blocks; block < run->blocks + run->nblocks; block++) {
        double *row = chain->window.draws.scatter + run->dimension + block->offset;
        const int64_t *at = block->members;
        for (int64_t i = 0; i < block->size; i++, row += block->size)
            for (int64_t j = 0; j <= i; j++)
                row[j] += (1 - share) * (x[at[i]] - mean[at[i]]) * (x[at[j]] - mean[at[j]]);
    }
    add_to_moments(x, chain->window.draws, run->dimension, share);
    add_to_moments(chain->gradient, chain->window.gradients, run->dimension, share);
}

void ebb_clear_window(const ebb_mcmc *run, markov_chain *chain) {
    size_t bytes = (size_t)run->dimension * sizeof(double);
    chain->state->window_draws = 0;
    memset(chain->window.draws.mean, 0, bytes);
    memset(chain->window.draws.scatter, 0, bytes + (size_t)run->block_elements * sizeof(double));
    memset(chain->window.gradients.mean, 0, bytes);
    memset(chain->window.gradients.scatter, 0, bytes);
}

void ebb_shift_windows(const ebb_mcmc *run, markov_chain *chain) {
    size_t bytes = (size_t)run->dimension * sizeof(double);
    chain->warmup->earlier_draws = chain->state->window_draws;
    memcpy(chain->earlier.draws.mean, chain->window.draws.mean, bytes);
    memcpy(chain->earlier.draws.scatter, chain->window.draws.scatter, bytes);
    memcpy(chain->earlier.gradients.mean, chain->window.gradients.mean, bytes);
    memcpy(chain->earlier.gradients.scatter, chain->window.gradients.scatter, bytes);
    ebb_clear_window(run, chain);
}

void ebb_estimate_from_draws(const ebb_mcmc *run, const markov_chain *chain, double *packed) {
    double count = (double)chain->state->window_draws;
    double kept = run->options.regularize_mass ? count / (count + SHRINKAGE_DRAWS) : 1;
    double ridge = SHRINKAGE_VARIANCE * (1 - kept);
    for (int64_t i = 0; i < run->dimension + run->block_elements; i++)
        packed[i] = kept * chain->window.draws.scatter[i] / (count - 1);
    for (int64_t i = 0; i < run->dimension; i++)
        packed[i] += ridge;
    for (const mass_block *block = run->blocks; block < run->blocks + run->nblocks; block++)
        for (int64_t i = 0; i < block->size; i++)
            packed[run->dimension + block->offset + i * (block->size + 1)] += ridge;
}

/* `overlap` is the product of the two counts over their sum. */
static double joint_scatter(moments a, moments b, int64_t i, double overlap) {
    double gap = a.mean[i] - b.mean[i];
    return a.scatter[i] + b.scatter[i] + overlap * gap * gap;
}

/* sqrt(var(draws) / var(gradients)) minimises the Fisher divergence from a standard normal. It is
 * at most var(draws), by the Cramer-Rao bound, unless the density ends at a wall or the chain has
 * yet to spread. So that caps it: loosely at first, and then closely. */
void ebb_estimate_from_gradients(const ebb_mcmc *run, const markov_chain *chain, double *diagonal) {
    double earlier = (double)chain->warmup->earlier_draws;
    double count = earlier + (double)chain->state->window_draws;
    double overlap = earlier * (count - earlier) / count;
    double slack = (count < MANY_DRAWS ? LOOSE_CAP : CLOSE_CAP) / (count - 1);
    for (int64_t i = 0; i < run->dimension; i++) {
        double draws = joint_scatter(chain->window.draws, chain->earlier.draws, i, overlap);
        double slopes =
            joint_scatter(chain->window.gradients, chain->earlier.gradients, i, overlap);
        double present = chain->inverse_mass[i], ratio = sqrt(draws / slopes), cap = slack * draws;
        if (count < MANY_DRAWS && cap < present)
            cap = present;
        if (ratio > 0)
            diagonal[i] = ratio < cap ? ratio : cap;
        else
            diagonal[i] = draws == 0 ? THAW * present : present;
    }
}
