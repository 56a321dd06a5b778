/* Tuning the step size, by dual averaging (Hoffman and Gelman, 2014). */
#include "infer/sampler/sampler.h"

enum { MAX_DOUBLINGS = 100, EARLY_DAMPING = 10, SETTLING_STEPS = 20 };

/* Hoffman and Gelman have 0.05 and 10. With those the step swings so widely that its average
 * overshoots any target, whether or not the posterior needs such caution. */
#define PULL_TO_CENTRE 0.1
#define CENTRE_OVER_START 2
#define MAX_LOG_STEP 80.0 /* So that a step size fits 32 bits. */

#define UNSTABLE_ERROR 20.0  /* Of the energy: far beyond what a stable trajectory shows. */
#define USUAL_LOG_EXCESS 0.2 /* A step further above the average says nothing about it. */
#define ALARMING_SHARE 0.005 /* Of steps that are unstable, */
#define MOST_CAUTION 0.75    /* at which the target has risen this much of the way to 1. */

/* Doubles or halves the step until one leapfrog's acceptance crosses the target. */
static void search_step_size(walker *w) {
    chain_state *state = w->chain->state;
    phase_point *start = w->worker->points, *end = start + 1;
    double allowed_error = -log(w->run->options.target_accept_prob);
    bool growing = false;
    for (int tries = 0; tries < MAX_DOUBLINGS && !w->status; tries++) {
        ebb_start_trajectory(w, start);
        ebb_leapfrog(w, start, state->step_size, end);
        bool good = end->energy - start->energy < allowed_error;
        if (tries && good != growing)
            break;
        growing = good;
        state->step_size *= good ? 2 : 0.5;
    }
}

void ebb_restart_step_size(walker *w) {
    chain_state *state = w->chain->state;
    if (!w->run->options.adapt_step_size)
        return;
    search_step_size(w);
    state->averaged_steps = 0;
    state->mean_shortfall = state->log_step_average = 0;
    state->log_step_centre = log(CENTRE_OVER_START * state->step_size);
}

/* Mean acceptance hardly notices a narrow region that is seldom visited, but near-divergences do.
 * They raise the target, within a bound, as no step is small enough for a wall. The first quarter
 * of warm-up, when the chain may be far out, is not counted. */
static double cautious_target(const walker *w) {
    const chain_state *state = w->chain->state;
    double target = w->run->options.target_accept_prob;
    int64_t counted = state->step - w->run->options.num_warmup / 4;
    if (counted < 0 || (has_automatic_mass(w->run) && w->chain->automatic->has_jumps))
        return target;
    if (w->worst_error > UNSTABLE_ERROR && state->averaged_steps >= SETTLING_STEPS &&
        log(state->step_size) < state->log_step_average + USUAL_LOG_EXCESS)
        w->chain->warmup->unstable_steps++;
    double share = (double)w->chain->warmup->unstable_steps / (double)(counted + 1);
    return target + (1 - target) * MOST_CAUTION * fmin(1, share / ALARMING_SHARE);
}

void ebb_tune_step_size(walker *w) {
    const ebb_mcmc_options *o = &w->run->options;
    chain_state *state = w->chain->state;
    if (!o->adapt_step_size)
        return;
    double shortfall = cautious_target(w) - state->accept_prob;
    double count = (double)++state->averaged_steps, root = sqrt(count);
    state->mean_shortfall += (shortfall - state->mean_shortfall) / (count + EARLY_DAMPING);
    double log_step = state->log_step_centre - root / PULL_TO_CENTRE * state->mean_shortfall;
    log_step = fmax(-MAX_LOG_STEP, fmin(log_step, MAX_LOG_STEP));
    state->log_step_average += (log_step - state->log_step_average) / (root * sqrt(root));
    bool last = state->step + 1 == o->num_warmup;
    state->step_size = exp(last ? state->log_step_average : log_step);
}
