/* The inside of a run: its chains, and the workers that move them. Steps allocate nothing. */
#ifndef EBB_INFER_SAMPLER_SAMPLER_H
#define EBB_INFER_SAMPLER_SAMPLER_H

#include "base/arena.h"
#include "ebbtide/mcmc.h"
#include "infer/sampler/stream.h"

enum { MAX_TREE_DEPTH = 30, FIELD_COUNT = EBB_FIELD_NEXT_SEED + 1 };

#define MAX_ENERGY_ERROR 1000.0 /* Past this, a trajectory has diverged. */

/* Vectors of a position's size are padded with a zero to whole pairs, and worked on as such. */
typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));

/* Checkpoints hold these bytes and the vectors after them: a change needs a new version. */
typedef struct {
    random_stream random;
    int64_t step, num_steps, num_failures;
    double potential, energy, accept_prob, mean_accept_prob, step_size;
    int64_t averaged_steps, window_draws;
    double log_step_centre, log_step_average, mean_shortfall;
    uint8_t diverging, started, unused[6];
} chain_state;

/* A matrix is packed as EBB_FIELD_INVERSE_MASS is. */
typedef struct {
    chain_state *state;
    double *position, *gradient;
    double *mean, *gradient_mean, *gradient_scatter; /* Over the window. */
    double *inverse_mass, *scatter;
    double *scale;   /* The square root of the inverse mass; 0 inside a dense block. */
    double *factors; /* Each dense block's lower Cholesky factor. */
    double *population, *potentials;
    int32_t *choices;
} markov_chain;

typedef struct {
    int64_t size, offset; /* The latter among the blocks' elements. */
    int64_t *members;
} mass_block;

/* Momenta and forces are in whitened coordinates, where the mass is the identity. */
typedef struct phase_point {
    double *position, *momentum, *gradient, *force;
    double potential, energy;
    int users;
    struct phase_point *next_free;
} phase_point;

typedef struct {
    ebb_runner *gradient, *potential, *values;
    ebb_runner **members; /* For each site; NULL where its elements move one at a time. */
    void **results;       /* For each kept site. */
    phase_point *points;
    double *scratch;
} worker;

typedef struct {
    ebb_mcmc_column shown;
    ebb_array *rows; /* All draws, or a block of them on its way to the file. */
    ebb_type type;   /* Of one draw. */
    size_t bytes;
    size_t source;     /* A site, or a field. */
    uint64_t checksum; /* Of what has been streamed. */
} column;

struct ebb_mcmc {
    ebb_context *ctx;
    const ebb_posterior *posterior;
    ebb_mcmc_options options;
    ebb_arena arena;
    int64_t dimension, npairs, nchoices;
    int64_t step;
    bool broken; /* Stopped in the middle of a step. */

    mass_block *blocks;
    int64_t nblocks, block_elements;
    bool *in_block;

    markov_chain *chains;
    size_t chain_bytes;
    worker *workers;
    int nworkers, npoints;

    column *columns; /* The sites, and then the fields. */
    column **site_columns;
    size_t ncolumns, nsite_columns;
    int64_t before_draws; /* Draw i is of step before_draws + (i + 1) * thinning. */
    int64_t nrows;        /* That each column has room for. */
    int64_t streamed;     /* Draws that are in the files. */
};

/* One chain in the hands of one worker. `status` is the first error that is no mere rejection. */
typedef struct {
    const ebb_mcmc *run;
    markov_chain *chain;
    worker *worker;
    ebb_status status;
} walker;

static inline walker walker_for(const ebb_mcmc *run, int64_t chain, int worker_index) {
    return (walker){
        .run = run, .chain = &run->chains[chain], .worker = &run->workers[worker_index]};
}

static inline size_t vector_bytes(const ebb_mcmc *run) {
    return (size_t)run->npairs * sizeof(pair);
}

static inline int64_t last_step(const ebb_mcmc *run) {
    return run->options.num_warmup + run->options.num_samples;
}

/* chain.c. A potential is infinite where the model fails or is not finite. `gradient` may be NULL.
 */
double ebb_walker_potential(walker *w, const double *position, double *gradient);
bool ebb_walker_call(walker *w, ebb_runner *runner, const double *position, void *const *results);
bool ebb_walker_evaluate(walker *w); /* At the chain's own point; whether a chain may be there. */
void ebb_walker_step(walker *w);
ebb_status ebb_mcmc_start_chains(ebb_mcmc *run);

/* fields.c */
typedef struct {
    const char *name;
    ebb_dtype dtype;
    int64_t length; /* -1 for a scalar. */
    void *data;
} field_view;

field_view ebb_chain_field(const ebb_mcmc *run, const markov_chain *chain, ebb_mcmc_field field);
ebb_status ebb_check_field(ebb_mcmc_field field);

/* mass.c */
ebb_status ebb_plan_mass(ebb_mcmc *run, const int32_t *labels);
bool ebb_cholesky_in_place(double *matrix, int64_t size); /* Reads and writes the lower triangle. */
void ebb_reset_mass(const ebb_mcmc *run, markov_chain *chain);

/* Makes `packed` the inverse mass, unless it is not positive definite. It is overwritten. */
bool ebb_adopt_inverse_mass(const ebb_mcmc *run, markov_chain *chain, double *packed);

/* hamiltonian.c. `to` may be `from`. */
void ebb_start_trajectory(walker *w, phase_point *point);
void ebb_leapfrog(walker *w, const phase_point *from, double step, phase_point *to);
void ebb_move_chain(walker *w, const phase_point *point);
void ebb_hmc_step(walker *w);
void ebb_search_step_size(walker *w);

void ebb_nuts_step(walker *w);

/* adaptation.c: before the first step of warm-up, and after each. */
void ebb_restart_averaging(walker *w);
void ebb_adapt_sampler(walker *w);

/* gibbs.c and sample_adaptive.c, with the doubles of scratch that each needs. */
void ebb_gibbs_sweep(walker *w);
int64_t ebb_gibbs_scratch(int64_t members);
void ebb_sa_populate(walker *w);
void ebb_sa_step(walker *w);
int64_t ebb_sa_scratch(const ebb_mcmc *run);

/* recording.c */
ebb_status ebb_plan_columns(ebb_mcmc *run, const ebb_mcmc_options *given, size_t **kept_sites);
void ebb_record_draw(walker *w, int64_t chain);
int64_t ebb_step_that_fills_rows(const ebb_mcmc *run);
ebb_status ebb_flush_draws(ebb_mcmc *run);

#endif
