/* Markov chain Monte Carlo: one run of one or more chains on a posterior.
 *
 * Steps are counted from the start of warm-up. A seed fixes every draw, whatever the thread count
 * and however the run is split up, saved or restored. One thread at a time may use a run.
 *
 * A run owns its folder and its latest checkpoint, against all processes, until it is freed. It
 * replaces no file but its own, unless `overwrite` is set. Either refusal is EBB_ERR_IO. */
#ifndef EBBTIDE_MCMC_H
#define EBBTIDE_MCMC_H

#include "ebbtide/posterior.h"

EBB_BEGIN_DECLS

typedef struct ebb_mcmc ebb_mcmc;

typedef enum ebb_mcmc_kernel {
    EBB_MCMC_NUTS,
    EBB_MCMC_HMC,
    EBB_MCMC_SA /* Sample-adaptive: it needs no gradient, but a long warm-up. */
} ebb_mcmc_kernel;

/* How each discrete element moves before a step of HMC or NUTS. The modified forms never propose
 * the present value. */
typedef enum ebb_discrete_update {
    EBB_DISCRETE_REFUSE,
    EBB_DISCRETE_GIBBS,
    EBB_DISCRETE_MODIFIED_GIBBS,
    EBB_DISCRETE_RANDOM_WALK,
    EBB_DISCRETE_MODIFIED_RANDOM_WALK
} ebb_discrete_update;

typedef enum ebb_mass_adaptation {
    EBB_MASS_FIXED,
    EBB_MASS_FROM_DRAWS,     /* Their variance. */
    EBB_MASS_FROM_GRADIENTS, /* sqrt(variance of draws / variance of gradients), but in blocks. */
    /* The default: from gradients, with directions where they pay. It means FROM_DRAWS unless the
     * kernel is NUTS, with a tuned step, no dense block and no discrete site. */
    EBB_MASS_AUTOMATIC
} ebb_mass_adaptation;

/* What a chain holds after a step. All are doubles unless stated. New ones go at the end. */
typedef enum ebb_mcmc_field {
    EBB_FIELD_STEP, /* i64 */
    EBB_FIELD_POSITION,
    EBB_FIELD_CHOICES, /* i32 */
    EBB_FIELD_GRADIENT,
    EBB_FIELD_POTENTIAL_ENERGY,
    EBB_FIELD_ENERGY,
    EBB_FIELD_NUM_STEPS, /* i64: leapfrog steps. */
    EBB_FIELD_ACCEPT_PROB,
    EBB_FIELD_MEAN_ACCEPT_PROB, /* So far in warm-up, or since. */
    EBB_FIELD_DIVERGING,        /* bool */
    EBB_FIELD_NUM_FAILURES, /* i64: proposals so far where the model failed or was not finite. */
    EBB_FIELD_STEP_SIZE,
    EBB_FIELD_INVERSE_MASS, /* The diagonal, and then each dense block in full. */
    EBB_FIELD_POPULATION,   /* SA's points, one after another. */
    EBB_FIELD_NEXT_SEED,    /* i64: a seed for a run that follows on. */
    /* With directions, the inverse mass is D (I + U' (E - I) U) D, where D D is INVERSE_MASS. An
     * AUTOMATIC one is that over its least eigenvalue, so that the step also suits D D alone. */
    EBB_FIELD_MASS_DIRECTIONS, /* U, row by row: orthonormal, or zero where not in use. */
    EBB_FIELD_MASS_EIGENVALUES /* The diagonal of E. */
} ebb_mcmc_field;

/* Called about ten times a second, by one chain's thread at a time, with the steps that all chains
 * have taken together. A status other than EBB_OK ends the run. */
typedef ebb_status ebb_mcmc_progress_fn(void *payload, int64_t steps);

/* Start from ebb_mcmc_defaults. Pointers, but for the payload, are read only by ebb_mcmc_new. */
typedef struct ebb_mcmc_options {
    size_t size;
    ebb_mcmc_kernel kernel;
    ebb_discrete_update discrete;
    uint64_t seed;
    int64_t num_chains, num_warmup, num_samples;
    int64_t max_threads; /* For chains; 0 leaves it to the context. */

    double step_size, target_accept_prob;
    double trajectory_length; /* HMC divides it into whole steps; 0 for none. */
    int64_t num_steps;        /* HMC; 0 for as many as the trajectory needs. */
    int64_t max_tree_depth, max_warmup_tree_depth; /* NUTS; the latter may be 0 for the same. */
    int64_t population;                            /* SA; 0 to go by the dimension. */
    bool adapt_step_size;
    bool forward_mode;

    bool dense_mass; /* One block of everything. For SA, a full covariance. */
    bool regularize_mass;
    ebb_mass_adaptation mass_adaptation;
    const int32_t *mass_blocks; /* Or for each element of a position: 0, or its block, from 1. */

    int64_t thinning; /* Keeps the last step, and every so many before it. */
    bool keep_warmup;
    const size_t *sites; /* To keep; NULL for all that are not observed. */
    size_t nsites;
    const ebb_mcmc_field *fields; /* To keep as well. */
    size_t nfields;
    const char *folder; /* An existing one: draws go to .npy files there, and not to memory. */

    ebb_mcmc_progress_fn *progress;
    void *progress_payload;

    /* The most directions in which the mass may differ from a diagonal one. More than the dimension
     * counts as the dimension. It is learnt with EBB_MASS_FROM_GRADIENTS. Not for dense blocks or
     * SA. */
    int64_t mass_rank;

    /* For a language binding: a number that changes whenever it may trace a model differently. */
    uint64_t tracer;
    bool overwrite; /* Files of draws and checkpoints that are not this run's may be replaced. */

    /* For mixed HMC (Zhou, 2020): how many discrete elements are updated inside each trajectory,
     * in place of a sweep before it. -1 for as many as there are elements. */
    int64_t discrete_updates;

    /* How many fits of this model there are to be, this run among them; see ebb_mcmc_run_together.
     * The model, this and num_chains decide whether chains share SIMD lanes, which changes their
     * rounding. */
    int64_t num_fits;
} ebb_mcmc_options;

/* `size` is sizeof *options. The defaults are one chain of NUTS, with 1,000 steps of warm-up. */
EBB_API void ebb_mcmc_defaults(ebb_mcmc_options *options, size_t size);

/* Compiles what the kernel needs, and makes room for all draws.
 * Borrows: p, until the run is freed; options and cache, which may be NULL, for this call.
 * Gives:   *out; free it with ebb_mcmc_free.
 * Fails:   EBB_ERR_VALUE for a bad option or a refused discrete site, or as ebb_run. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_new(const ebb_posterior *p,
                                             const ebb_mcmc_options *options, ebb_cache *cache,
                                             ebb_mcmc **out);
EBB_API void ebb_mcmc_free(ebb_mcmc *run); /* Accepts NULL. */

/* The next four are optional, and come before the first step. */

/* Gives one chain a stream of its own, in place of the one from the options' seed. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_seed(ebb_mcmc *run, int64_t chain, uint64_t seed);

/* Starts a chain at a point; or at the first of 100 random ones that will do, with positions within
 * `radius` of 0. *found is false if the density or its gradient is not finite there. A chain that
 * has not been started uses a radius of 2. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_start_at(ebb_mcmc *run, int64_t chain,
                                                  const double *position, const int32_t *choices,
                                                  bool *found);
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_start_within(ebb_mcmc *run, int64_t chain, double radius,
                                                      bool *found);

/* Sets a chain's STEP_SIZE, INVERSE_MASS, MASS_DIRECTIONS or MASS_EIGENVALUES, or the POPULATION of
 * one that has been started. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_set(ebb_mcmc *run, int64_t chain, ebb_mcmc_field field,
                                             const double *values, size_t count);

/* Takes every chain to the end, or to `step` if that is sooner. A point where the model fails or
 * is not finite is rejected and counted.
 * Fails: EBB_ERR_VALUE, naming a site, if no start is found; EBB_ERR_IO, EBB_ERR_NOMEM,
 *        EBB_ERR_CANCELLED or a callback's status, after which the run can only be restored. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_run(ebb_mcmc *run);
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_run_until(ebb_mcmc *run, int64_t step);

/* As ebb_mcmc_run for each of `runs`, which are distinct, and with the same draws. Those that share
 * lanes, and differ only in their data, take their gradients together on the calling thread.
 * Borrows: cache, which may be NULL.
 * Fails:   as the first run that does. The others may then be unfinished, and unable to go on. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_run_together(ebb_mcmc *const *runs, size_t count,
                                                      ebb_cache *cache);
EBB_API bool ebb_mcmc_shares_lanes(const ebb_mcmc *run);

EBB_API int64_t ebb_mcmc_step(const ebb_mcmc *run);
EBB_API int64_t ebb_mcmc_ndraws(const ebb_mcmc *run); /* Kept so far, by each chain. */

/* One thing that is kept. It belongs to its run. New fields go at the end. */
typedef struct ebb_mcmc_column {
    const char *name;
    /* (chains, draws, ...), of which the first ebb_mcmc_ndraws are filled. Once the run is over it
     * may be retained. NULL if the draws are streamed. */
    ebb_array *draws;
    const char *path; /* Of the file, shaped (draws so far, chains, ...); or NULL. */
} ebb_mcmc_column;

/* NULL for one that is not kept. */
EBB_API const ebb_mcmc_column *ebb_mcmc_site(const ebb_mcmc *run, size_t site);
EBB_API const ebb_mcmc_column *ebb_mcmc_kept_field(const ebb_mcmc *run, ebb_mcmc_field field);

/* Gives: *out, one reference: the field's present value, with a first axis for the chains. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_get(const ebb_mcmc *run, ebb_mcmc_field field,
                                             ebb_array **out);

/* Signs that draws cannot be trusted, as bits. docs/mcmc.md gives the limits. */
typedef enum ebb_mcmc_trouble {
    EBB_TROUBLE_R_HAT = 1,       /* Chains, or the halves of one, disagree. */
    EBB_TROUBLE_FEW_DRAWS = 2,   /* Too few are effective. */
    EBB_TROUBLE_DIVERGENCES = 4, /* Trajectories met curvature that the step cannot follow. */
    EBB_TROUBLE_ENERGY = 8,      /* A new momentum moves the energy too little. */
    EBB_TROUBLE_SATURATED = 16,  /* Trees often reach their greatest depth. */
    EBB_TROUBLE_STEP_SIZE = 32   /* The step has collapsed, or a chain accepts nothing. */
} ebb_mcmc_trouble;

/* The worst over a site's elements. NaN unless it has 20 kept draws. A deterministic site is
 * judged only if some latent site is not kept. */
typedef struct ebb_site_health {
    unsigned troubles;
    double r_hat, effective_draws; /* As ebb_convergence gives, from at most 4,000 draws a chain. */
} ebb_site_health;

/* Counts are over all chains, of the steps of HMC or NUTS that this run took after warm-up: those
 * before a checkpoint that it restored are left out. The rest is the worst over sites or chains. */
typedef struct ebb_mcmc_health {
    unsigned troubles;
    int64_t nsteps, ndivergent, nsaturated;
    double r_hat, effective_draws, energy_fraction, step_size;
} ebb_mcmc_health;

/* `sites` has room for every site of the posterior, or is NULL.
 * Fails: EBB_ERR_NOMEM, EBB_ERR_CANCELLED, or EBB_ERR_IO if streamed draws cannot be read. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_check(const ebb_mcmc *run, ebb_mcmc_health *out,
                                               ebb_site_health *sites);

/* The same for another sampler's draws. Each array is (chains, draws, ...), and has an entry of
 * `sites`. `diverging` is NULL, or has a bool for each draw.
 * Fails: EBB_ERR_SHAPE, EBB_ERR_TYPE, EBB_ERR_NOMEM or EBB_ERR_CANCELLED. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_check_draws(ebb_context *ctx, ebb_array *const *draws,
                                                     size_t count, const ebb_array *diverging,
                                                     ebb_mcmc_health *out, ebb_site_health *sites);

/* Stepping by hand, for a sampler that changes the data or the position between steps. A chain's
 * bytes hold its step count and all that warm-up has learnt. They suit any run of this build with
 * the same options and latent sites. After setting them, start the chain. A step keeps no draw,
 * and a run that has been stepped by hand cannot be run. */
EBB_API size_t ebb_mcmc_chain_bytes(const ebb_mcmc *run);
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_get_chain(const ebb_mcmc *run, int64_t chain, void *bytes);
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_set_chain(ebb_mcmc *run, int64_t chain, const void *bytes,
                                                   size_t count);
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_step_chain(ebb_mcmc *run, int64_t chain);

/* Writes the chains and the draws that are in memory. `path` is replaced whole or not at all. A
 * file that is there must be empty, or a checkpoint that this run wrote, restored or follows. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_save(ebb_mcmc *run, const char *path);

/* Carries on from a checkpoint of a run with the same model, data and options, seed aside.
 * Fails: EBB_ERR_IO if it or a streamed file is missing or damaged, EBB_ERR_UNSUPPORTED if it is
 *        from a later version, EBB_ERR_VALUE if it is of another run. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_restore(ebb_mcmc *run, const char *path);

/* What a run has stored, by which a further batch knows it. Plain data, which outlives the run. */
typedef struct ebb_mcmc_receipt {
    int64_t steps;                     /* Those of earlier batches included. */
    int64_t first_draw, ndraws;        /* Where this batch lies in the streamed files. */
    uint64_t model, draws, checkpoint; /* Digests; 0 for none. */
} ebb_mcmc_receipt;

/* Fails: EBB_ERR_NOMEM. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_get_receipt(ebb_mcmc *run, ebb_mcmc_receipt *out);

/* Makes a new run a further batch, which may replace the earlier one's checkpoint. Its draws go
 * after those in the folder, if they are the earlier one's and the model, data and columns are the
 * same; otherwise it treats the files as any new run does. It does not move the chains.
 * With `by_point`, files that end exactly where the chains have been started also count as the
 * earlier batch's, and the receipt needs only `steps`. The caller then vouches for the model.
 * Fails: EBB_ERR_VALUE if the run has begun, EBB_ERR_IO if the folder is in use, EBB_ERR_NOMEM. */
EBB_API EBB_MUST_USE ebb_status ebb_mcmc_follow(ebb_mcmc *run, const ebb_mcmc_receipt *earlier,
                                                bool by_point);

/* The steps of the batches before the checkpoint's own; 0 if none, or if it cannot be read. */
EBB_API int64_t ebb_mcmc_steps_before(const char *path);

/* Gives up the folder and checkpoint, as freeing does. A run that streams can then only be read. */
EBB_API void ebb_mcmc_release_files(ebb_mcmc *run);

EBB_END_DECLS
#endif
