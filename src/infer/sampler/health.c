/* Whether a run's draws can be trusted. */
#include <string.h>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/types.h"
#include "ebbtide/diagnostics.h"
#include "infer/sampler/files.h"

/* The limits are loose enough that sound fits seldom pass them by chance. */
#define MOST_R_HAT 1.05
#define FEWEST_DRAWS_A_CHAIN 50.0
#define FEWEST_DRAWS_SHARE 0.2 /* A run too short for that many needs this share of its own. */
#define MOST_DIVERGENT_SHARE 0.001
#define MOST_SATURATED_SHARE 0.1
#define LEAST_ENERGY_FRACTION 0.3 /* Betancourt (2016). */
#define LEAST_STEP_SIZE 1e-7
#define LEAST_ACCEPT_PROB 0.01

enum { FEWEST_STEPS = 20 };         /* Fewer say nothing about R-hat or the energy. */
enum { MOST_ROWS = 4000 };          /* Of a chain's draws that are examined. */
enum { MOST_READ_BYTES = 1 << 23 }; /* Of a site's file, but at least */
enum { FEWEST_READ_ROWS = 100 };    /* this many draws. */
enum { BLOCK_DOUBLES = 1 << 14 };   /* Converted at a time. */

void ebb_tally_step(walker *w) {
    const chain_state *state = w->chain->state;
    step_tally *t = w->chain->tally;
    const ebb_mcmc_options *o = &w->run->options;
    t->ndivergent += state->diverging;
    t->nsaturated +=
        o->kernel == EBB_MCMC_NUTS && state->num_steps >= ((int64_t)1 << o->max_tree_depth) - 1;
    if (t->nsteps++)
        t->energy_jumps +=
            (state->energy - w->earlier_energy) * (state->energy - w->earlier_energy);
    double offset = state->energy - t->mean_energy;
    t->mean_energy += offset / (double)t->nsteps;
    t->energy_scatter += offset * (state->energy - t->mean_energy);
}

/* Evenly spaced draws of one site. */
typedef struct {
    const char *data;
    size_t chain_stride, row_stride; /* In bytes. */
    int64_t nchains, nrows;
    ebb_type type; /* Of one draw. */
} draw_view;

static int64_t spacing(int64_t ndraws, int64_t most) {
    return (ndraws + most - 1) / most;
}

/* Of the first `ndraws` of each chain. */
static draw_view view_array(const ebb_array *draws, int64_t ndraws) {
    ebb_type whole = ebb_array_type(draws);
    ebb_type type = ebb_type_make(whole.dtype, whole.rank - 2, whole.shape + 2);
    size_t bytes = ebb_type_bytes(type);
    int64_t every = spacing(ndraws, MOST_ROWS);
    return (draw_view){ebb_array_data(draws), (size_t)whole.shape[1] * bytes,
                       (size_t)every * bytes, whole.shape[0],
                       ndraws / every,        type};
}

static ebb_status view_file(const ebb_mcmc *run, const column *c, draw_view *view, void **owned) {
    int64_t ndraws = ebb_mcmc_ndraws(run), nchains = run->options.num_chains;
    size_t row_bytes = c->bytes * (size_t)nchains;
    int64_t most = (int64_t)(MOST_READ_BYTES / row_bytes) + FEWEST_READ_ROWS;
    int64_t every = spacing(ndraws, most < MOST_ROWS ? most : MOST_ROWS), nrows = ndraws / every;
    if (!(*owned = ebb_alloc(run->ctx, EBB_MEM_SCRATCH, (size_t)nrows * row_bytes)))
        return EBB_ERR_NOMEM;
    *view = (draw_view){*owned, c->bytes, row_bytes, nchains, nrows, c->type};
    return ebb_npy_read_spaced(run, c, every, nrows, *owned);
}

static double element(const char *draw, ebb_dtype dtype, int64_t i) {
    if (dtype == EBB_F32 || dtype == EBB_F64)
        return dtype == EBB_F32 ? ((const float *)draw)[i] : ((const double *)draw)[i];
    return dtype == EBB_I32 ? ((const int32_t *)draw)[i] : (double)((const int64_t *)draw)[i];
}

static void copy_block(draw_view view, int64_t first, ebb_chains block, double *out) {
    for (int64_t chain = 0; chain < block.nchains; chain++)
        for (int64_t row = 0; row < block.ndraws; row++, out += block.width) {
            const char *draw =
                view.data + (size_t)chain * view.chain_stride + (size_t)row * view.row_stride;
            for (int64_t i = 0; i < block.width; i++)
                out[i] = element(draw, view.type.dtype, first + i);
        }
}

static bool can_be_judged(ebb_type type, int64_t ndraws) {
    return ndraws >= FEWEST_STEPS && ebb_type_size(type) &&
           (type.dtype == EBB_F32 || type.dtype == EBB_F64 || type.dtype == EBB_I32 ||
            type.dtype == EBB_I64);
}

/* An element that the support fixes has NaN for both, which fmax and fmin pass over. */
static ebb_status check_view(ebb_context *ctx, draw_view view, ebb_site_health *site) {
    int64_t count = view.nchains * view.nrows;
    int64_t size = ebb_type_size(view.type), width = BLOCK_DOUBLES / count + 1;
    double *values =
        ebb_alloc(ctx, EBB_MEM_SCRATCH, (size_t)((count + 2) * width) * sizeof *values);
    ebb_status status = values ? EBB_OK : EBB_ERR_NOMEM;
    for (int64_t first = 0; first < size && !status; first += width) {
        ebb_chains block = {values, view.nchains, view.nrows,
                            size - first < width ? size - first : width};
        double *r_hats = values + count * width, *sizes = r_hats + block.width;
        copy_block(view, first, block, values);
        status = ebb_convergence(ctx, block, r_hats);
        for (int64_t i = 0; i < block.width && !status; i++) {
            site->r_hat = fmax(site->r_hat, r_hats[i]);
            site->effective_draws = fmin(site->effective_draws, sizes[i]);
        }
    }
    double enough =
        fmin(FEWEST_DRAWS_A_CHAIN * (double)view.nchains, FEWEST_DRAWS_SHARE * (double)count);
    site->troubles = (site->r_hat > MOST_R_HAT ? EBB_TROUBLE_R_HAT : 0) |
                     (site->effective_draws < enough ? EBB_TROUBLE_FEW_DRAWS : 0);
    ebb_free(values);
    return status;
}

static ebb_status check_column(const ebb_mcmc *run, const column *c, ebb_site_health *site) {
    if (!c->shown.path)
        return check_view(run->ctx, view_array(c->rows, ebb_mcmc_ndraws(run)), site);
    draw_view view;
    void *read = NULL;
    ebb_status status = view_file(run, c, &view, &read);
    if (!status)
        status = check_view(run->ctx, view, site);
    ebb_free(read);
    return status;
}

static unsigned judge_divergences(const ebb_mcmc_health *h) {
    return (double)h->ndivergent > MOST_DIVERGENT_SHARE * (double)h->nsteps
               ? EBB_TROUBLE_DIVERGENCES
               : 0;
}

static void check_steps(const ebb_mcmc *run, ebb_mcmc_health *h) {
    bool is_stuck = false;
    for (int64_t i = 0; i < run->options.num_chains; i++) {
        const step_tally *t = run->chains[i].tally;
        const chain_state *state = run->chains[i].state;
        h->nsteps += t->nsteps;
        h->ndivergent += t->ndivergent;
        h->nsaturated += t->nsaturated;
        if (t->nsteps)
            h->step_size = fmin(h->step_size, state->step_size);
        if (t->nsteps < FEWEST_STEPS)
            continue;
        is_stuck |= state->mean_accept_prob < LEAST_ACCEPT_PROB;
        /* Discrete updates move the energy too, and a short run's estimate is too noisy. */
        if (!run->nchoices && t->nsteps >= 5 * FEWEST_STEPS)
            h->energy_fraction = fmin(h->energy_fraction, t->energy_jumps / t->energy_scatter);
    }
    double nsteps = (double)h->nsteps;
    is_stuck |= run->options.adapt_step_size && h->step_size < LEAST_STEP_SIZE;
    h->troubles =
        judge_divergences(h) |
        (h->energy_fraction < LEAST_ENERGY_FRACTION ? EBB_TROUBLE_ENERGY : 0) |
        ((double)h->nsaturated > MOST_SATURATED_SHARE * nsteps ? EBB_TROUBLE_SATURATED : 0) |
        (is_stuck ? EBB_TROUBLE_STEP_SIZE : 0);
}

static const ebb_mcmc_health unknown = {
    .r_hat = NAN, .effective_draws = NAN, .energy_fraction = NAN, .step_size = NAN};
static const ebb_site_health unknown_site = {.r_hat = NAN, .effective_draws = NAN};

static void count_site(ebb_mcmc_health *h, ebb_site_health site, ebb_site_health *sites, size_t i) {
    h->troubles |= site.troubles;
    h->r_hat = fmax(h->r_hat, site.r_hat);
    h->effective_draws = fmin(h->effective_draws, site.effective_draws);
    if (sites)
        sites[i] = site;
}

static bool keeps_every_latent(const ebb_mcmc *run) {
    for (size_t i = 0; i < ebb_posterior_nsites(run->posterior); i++) {
        ebb_site_kind kind = ebb_posterior_site(run->posterior, i)->kind;
        if ((kind == EBB_SITE_CONTINUOUS || kind == EBB_SITE_DISCRETE) && !run->site_columns[i])
            return false;
    }
    return true;
}

ebb_status ebb_mcmc_check(const ebb_mcmc *run, ebb_mcmc_health *out, ebb_site_health *sites) {
    EBB_DEFAULT_FLOAT_MODE;
    *out = unknown;
    check_steps(run, out);
    bool judges_deterministic = !keeps_every_latent(run);
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < ebb_posterior_nsites(run->posterior) && !status; i++) {
        ebb_site_health site = unknown_site;
        const column *c = run->site_columns[i];
        if (c && can_be_judged(c->type, ebb_mcmc_ndraws(run)) && !run->options.keep_warmup &&
            (judges_deterministic ||
             ebb_posterior_site(run->posterior, i)->kind != EBB_SITE_DETERMINISTIC))
            status = check_column(run, c, &site);
        count_site(out, site, sites, i);
    }
    return status;
}

ebb_status ebb_mcmc_check_draws(ebb_context *ctx, ebb_array *const *draws, size_t count,
                                const ebb_array *diverging, ebb_mcmc_health *out,
                                ebb_site_health *sites) {
    EBB_DEFAULT_FLOAT_MODE;
    *out = unknown;
    if (diverging && ebb_array_type(diverging).dtype != EBB_BOOL)
        return ebb_fail(EBB_ERR_TYPE, "`diverging` must hold bools");
    out->nsteps = diverging ? ebb_type_size(ebb_array_type(diverging)) : 0;
    for (int64_t i = 0; i < out->nsteps; i++)
        out->ndivergent += ((const bool *)ebb_array_data(diverging))[i];
    out->troubles = judge_divergences(out);
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < count && !status; i++) {
        ebb_site_health site = unknown_site;
        ebb_type type = ebb_array_type(draws[i]);
        if (type.rank < 2)
            return ebb_fail(EBB_ERR_SHAPE, "draws have an axis for chains and one for steps");
        if (can_be_judged(type, type.shape[1]))
            status = check_view(ctx, view_array(draws[i], type.shape[1]), &site);
        count_site(out, site, sites, i);
    }
    return status;
}
