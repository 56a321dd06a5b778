/* Sample-adaptive MCMC (Zhu, 2019). A population proposes a point from the normal that fits it.
 * Then one of them all leaves, with odds of its density under the others' normal against its
 * density under the posterior. */
#include <string.h>

#include "infer/sampler/sampler.h"

enum { POPULATE_TRIES = 60 };

/* The population and, last, the proposal. */
typedef struct {
    int64_t count, dimension;
    double *proposal, *mean, *deviation, *log_odds, *scatter;
    const double *population;
} crowd;

int64_t ebb_sa_scratch(const ebb_mcmc *run) {
    int64_t n = run->dimension, population = run->options.population;
    return population ? 3 * n + population + 1 + (run->options.dense_mass ? n * n : n) : 0;
}

void ebb_sa_populate(walker *w) {
    markov_chain *chain = w->chain;
    int64_t n = w->run->dimension;
    for (int64_t k = 0; k < w->run->options.population; k++) {
        double *point = chain->population + k * n;
        chain->potentials[k] = INFINITY;
        for (int tries = 0; tries < POPULATE_TRIES && isinf(chain->potentials[k]); tries++) {
            ebb_draw_normals(w->run->ziggurat, &chain->state->random, 1, point, n);
            for (int64_t i = 0; i < n; i++)
                point[i] = chain->position[i] + ldexp(point[i], -tries / 2);
            chain->potentials[k] = ebb_walker_potential(w, point, NULL);
        }
    }
}

static const double *deviation_of(const crowd *c, int64_t k) {
    const double *point = k < c->count ? c->population + k * c->dimension : c->proposal;
    for (int64_t i = 0; i < c->dimension; i++)
        c->deviation[i] = point[i] - c->mean[i];
    return c->deviation;
}

/* A normal mixture of the deviations has their covariance, so no factor is needed. */
static void propose(const crowd *c, bool dense, const ziggurat *z, random_stream *random) {
    int64_t n = c->dimension;
    memset(c->mean, 0, (size_t)n * sizeof *c->mean);
    memset(c->proposal, 0, (size_t)n * sizeof *c->proposal);
    for (int64_t k = 0; k < c->count; k++)
        for (int64_t i = 0; i < n; i++)
            c->mean[i] += c->population[k * n + i] / (double)c->count;
    double *normals = dense ? c->log_odds : c->scatter;
    ebb_draw_normals(z, random, 1, normals, dense ? c->count : n);
    for (int64_t k = 0; k < c->count; k++) {
        const double *d = deviation_of(c, k);
        for (int64_t i = 0; i < n; i++)
            c->proposal[i] += d[i] * (dense ? normals[k] : d[i]);
    }
    for (int64_t i = 0; i < n; i++) {
        double offset = dense ? c->proposal[i] : sqrt(c->proposal[i]) * normals[i];
        offset /= sqrt((double)(c->count - 1));
        c->proposal[i] = c->mean[i] + offset;
        c->mean[i] += offset / (double)(c->count + 1);
    }
}

static bool find_scatter(const crowd *c, bool dense) {
    int64_t n = c->dimension;
    memset(c->scatter, 0, (size_t)(dense ? n * n : n) * sizeof *c->scatter);
    for (int64_t k = 0; k <= c->count; k++) {
        const double *d = deviation_of(c, k);
        for (int64_t i = 0; i < n; i++)
            for (int64_t j = dense ? 0 : i; j <= i; j++)
                c->scatter[dense ? i * n + j : i] += d[i] * d[j];
    }
    return !dense || ebb_cholesky_in_place(c->scatter, n);
}

/* Leaving a point out is a rank-one change, so its leverage d' S^-1 d gives both the determinant
 * and the distance. Up to a constant, this is its log density under the others' normal. */
static double left_out_density(const crowd *c, double leverage) {
    double count = (double)c->count, growth = (count + 1) / count, shrink = 1 - growth * leverage;
    if (!(shrink > 0))
        return -INFINITY;
    return -(log(shrink) + growth * growth * (count - 1) * leverage / shrink) / 2;
}

static double proposal_density(const crowd *c, bool dense, int64_t k) {
    int64_t n = c->dimension;
    double sum = 0, *d = c->deviation;
    deviation_of(c, k);
    for (int64_t i = 0; i < n; i++) {
        if (!dense) {
            sum += left_out_density(c, d[i] * d[i] / c->scatter[i]);
            continue;
        }
        for (int64_t j = 0; j < i; j++)
            d[i] -= c->scatter[i * n + j] * d[j];
        d[i] /= c->scatter[i * n + i];
        sum += d[i] * d[i];
    }
    return dense ? left_out_density(c, sum) : sum;
}

static int64_t pick_leaver(walker *w, const crowd *c, double potential) {
    chain_state *state = w->chain->state;
    double *odds = c->log_odds, top = -INFINITY, total = 0;
    for (int64_t k = 0; k <= c->count; k++) {
        odds[k] = k < c->count ? w->chain->potentials[k] : potential;
        if (isinf(odds[k])) { /* A first point that the model rules out. */
            state->accept_prob = 1;
            return k;
        }
        odds[k] += proposal_density(c, w->run->options.dense_mass, k);
        top = fmax(top, odds[k]);
    }
    if (isinf(top))
        return c->count;
    for (int64_t k = 0; k <= c->count; k++)
        total += odds[k] = exp(odds[k] - top);
    state->accept_prob = 1 - odds[c->count] / total;
    int64_t leaver = 0;
    for (double rest = draw_uniform(&state->random) * total; leaver < c->count; leaver++)
        if ((rest -= odds[leaver]) < 0)
            break;
    return leaver;
}

void ebb_sa_step(walker *w) {
    markov_chain *chain = w->chain;
    chain_state *state = chain->state;
    bool dense = w->run->options.dense_mass;
    int64_t n = w->run->dimension, count = w->run->options.population;
    double *scratch = w->worker->scratch;
    crowd c = {.count = count,
               .dimension = n,
               .proposal = scratch,
               .mean = scratch + n,
               .deviation = scratch + 2 * n,
               .log_odds = scratch + 3 * n,
               .scatter = scratch + 3 * n + count + 1,
               .population = chain->population};
    propose(&c, dense, w->run->ziggurat, &state->random);
    double potential = ebb_walker_potential(w, c.proposal, NULL);
    state->diverging = isinf(potential) != 0;
    state->num_failures += state->diverging;
    state->accept_prob = 0;
    int64_t leaver =
        !state->diverging && find_scatter(&c, dense) ? pick_leaver(w, &c, potential) : count;
    if (leaver < count) {
        memcpy(chain->population + leaver * n, c.proposal, (size_t)n * sizeof *c.proposal);
        chain->potentials[leaver] = potential;
    }
    int64_t shown = draw_below(&state->random, count);
    if (isinf(chain->potentials[shown]))
        return;
    memcpy(chain->position, chain->population + shown * n, (size_t)n * sizeof *chain->position);
    state->potential = state->energy = chain->potentials[shown];
}
