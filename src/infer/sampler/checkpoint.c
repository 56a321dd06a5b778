/* Checkpoints. Version 2 is, in little-endian order:
 *
 *     8 bytes   "EBBMCMC\n"
 *     8         the version
 *     8 each    the settings below, as integers or as the bits of doubles
 *     8         the step
 *               each chain's chain_state, and its vectors in the order of make_chain;
 *               then its warmup_state, and its vectors in the order of make_warmup
 *               for each column: the checksum of its file, or each chain's draws so far
 *     8         the checksum of all before it
 *
 * Version 1 has no setting for the rank, and no warmup_state or vectors of it. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "infer/sampler/files.h"

enum { VERSION = 2, WORD = 8 };
static const char magic[WORD] = {'E', 'B', 'B', 'M', 'C', 'M', 'C', '\n'};

_Static_assert(sizeof(chain_state) == 144, "checkpoints have this layout");

/* The same walk over a run writes it or reads it. */
typedef struct {
    FILE *file;
    bool writing, failed;
    uint64_t version, checksum;
    const char *differing; /* The first setting that is not this run's. */
} tape;

static void pass_bytes(tape *t, void *data, size_t bytes) {
    if (t->failed || t->differing)
        return;
    t->failed =
        (t->writing ? fwrite(data, 1, bytes, t->file) : fread(data, 1, bytes, t->file)) != bytes;
    if (t->writing)
        t->checksum = ebb_checksum(t->checksum, data, bytes);
}

static void pass_setting(tape *t, const char *name, uint64_t value) {
    uint64_t stored = value;
    pass_bytes(t, &stored, WORD);
    if (stored != value && !t->failed)
        t->differing = name;
}

static uint64_t bits_of(double value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, WORD);
    return bits;
}

static uint64_t with_word(uint64_t sum, int64_t word) {
    return ebb_checksum(sum, &word, WORD);
}

static uint64_t with_typed_name(uint64_t sum, const char *name, ebb_type type) {
    sum = with_word(ebb_checksum(sum, name, strlen(name) + 1), type.dtype);
    for (int axis = 0; axis < type.rank; axis++)
        sum = with_word(sum, type.shape[axis]);
    return sum;
}

static void pass_model(tape *t, const ebb_mcmc *run) {
    uint64_t sites = EMPTY_CHECKSUM, blocks = EMPTY_CHECKSUM, kept = EMPTY_CHECKSUM;
    for (size_t i = 0; i < ebb_posterior_nsites(run->posterior); i++) {
        const ebb_site_info *site = ebb_posterior_site(run->posterior, i);
        if (site->kind == EBB_SITE_CONTINUOUS || site->kind == EBB_SITE_DISCRETE)
            sites = with_word(with_typed_name(sites, site->name, site->type), site->size);
    }
    for (const mass_block *block = run->blocks; block < run->blocks + run->nblocks; block++)
        blocks = ebb_checksum(with_word(blocks, block->size), block->members,
                              (size_t)block->size * WORD);
    for (const column *c = run->columns; c < run->columns + run->ncolumns; c++)
        kept = with_typed_name(kept, c->shown.name, c->type);
    pass_setting(t, "latent sites", sites);
    pass_setting(t, "dense_mass",
                 with_word(blocks, run->options.population && run->options.dense_mass));
    pass_setting(t, "kept sites or fields", kept);
    pass_setting(t, "streaming", run->ncolumns && run->columns->shown.path);
}

static void pass_settings(tape *t, ebb_mcmc *run) {
    const ebb_mcmc_options *o = &run->options;
#define PASS(option) pass_setting(t, #option, (uint64_t)o->option)
    PASS(kernel);
    PASS(discrete);
    PASS(num_chains);
    PASS(num_warmup);
    PASS(num_samples);
    PASS(num_steps);
    PASS(max_tree_depth);
    PASS(max_warmup_tree_depth);
    PASS(population);
    PASS(adapt_step_size);
    PASS(regularize_mass);
    PASS(mass_adaptation);
    PASS(thinning);
    PASS(keep_warmup);
#undef PASS
    pass_setting(t, "target_accept_prob", bits_of(o->target_accept_prob));
    pass_setting(t, "trajectory_length",
                 o->kernel == EBB_MCMC_HMC ? bits_of(o->trajectory_length) : 0);
    pass_model(t, run);
    if (t->version > 1)
        pass_setting(t, "mass_rank", (uint64_t)run->rank);
    else if (run->rank && !t->differing)
        t->differing = "mass_rank";
}

/* A file with a sound checksum still must not lead outside the chain's memory. */
static bool counts_fit(const ebb_mcmc *run, const markov_chain *chain) {
    const warmup_state *w = chain->warmup;
    uint64_t most = (uint64_t)run->step + 1, in_window = (uint64_t)chain->state->window_draws;
    return chain->state->step == run->step && (uint64_t)w->naxes <= (uint64_t)run->rank &&
           in_window <= most && (uint64_t)w->earlier_draws <= most &&
           (uint64_t)w->total_draws <= most && (uint64_t)w->unstable_steps <= most &&
           (!run->rank || (int64_t)in_window + w->earlier_draws <= w->total_draws);
}

static void pass_progress(tape *t, ebb_mcmc *run) {
    pass_bytes(t, &run->step, WORD);
    t->failed |= run->step < 0 || run->step > last_step(run);
    for (int64_t i = 0; i < run->options.num_chains; i++) {
        const markov_chain *chain = &run->chains[i];
        pass_bytes(t, chain->state, run->chain_bytes);
        if (t->version > 1)
            pass_bytes(t, chain->warmup, run->warmup_bytes);
        else
            memset(chain->warmup, 0, run->warmup_bytes);
        t->failed |= !counts_fit(run, chain);
    }
    for (column *c = run->columns; c < run->columns + run->ncolumns && !t->failed; c++) {
        if (c->shown.path)
            pass_bytes(t, &c->checksum, WORD);
        for (int64_t i = 0; i < run->options.num_chains && !c->shown.path; i++)
            pass_bytes(t, (char *)ebb_array_data(c->rows) + (size_t)(i * run->nrows) * c->bytes,
                       (size_t)ebb_mcmc_ndraws(run) * c->bytes);
    }
}

static bool write_checkpoint(ebb_mcmc *run, FILE *file) {
    tape t = {.file = file, .writing = true, .version = VERSION, .checksum = EMPTY_CHECKSUM};
    pass_bytes(&t, (void *)magic, WORD);
    pass_setting(&t, "version", VERSION);
    pass_settings(&t, run);
    pass_progress(&t, run);
    pass_setting(&t, "checksum", t.checksum);
    return !t.failed && fflush(file) == 0 && fsync(fileno(file)) == 0;
}

ebb_status ebb_mcmc_save(ebb_mcmc *run, const char *path) {
    ebb_status status = ebb_mcmc_run_until(run, run->step); /* Starts chains, and makes files. */
    for (const column *c = run->columns; c < run->columns + run->ncolumns && !status; c++)
        status = c->shown.path ? ebb_npy_sync(c) : EBB_OK;
    if (status)
        return status;
    size_t room = strlen(path) + 64;
    char *draft = ebb_alloc(run->ctx, EBB_MEM_SCRATCH, room);
    if (!draft)
        return EBB_ERR_NOMEM;
    FILE *file = NULL;
    int attempt = 0;
    do {
        snprintf(draft, room, "%s.%ld-%d.part", path, (long)getpid(), attempt++);
    } while (!(file = fopen(draft, "wbx")) && errno == EEXIST);
    if (!file || !write_checkpoint(run, file))
        status = ebb_file_error("write", path);
    if (file && ((fclose(file) != 0 && !status) || (!status && rename(draft, path) != 0)))
        status = ebb_file_error("write", path);
    if (file && status)
        unlink(draft);
    ebb_free(draft);
    return status;
}

static ebb_status damaged(const char *path) {
    return ebb_fail(EBB_ERR_IO, "the checkpoint '%s' is damaged", path);
}

/* Leaves the file just after its version. */
static ebb_status check_whole(FILE *file, const char *path, uint64_t *version) {
    struct stat about;
    uint64_t head[2] = {0}, sum = EMPTY_CHECKSUM, stored = 0;
    if (fstat(fileno(file), &about) != 0 || fread(head, WORD, 2, file) != 2 ||
        memcmp(head, magic, WORD) != 0)
        return ebb_fail(EBB_ERR_IO, "'%s' is not a checkpoint, or is damaged", path);
    rewind(file);
    if (!ebb_checksum_file(file, (uint64_t)about.st_size - WORD, &sum) ||
        fread(&stored, WORD, 1, file) != 1 || stored != sum ||
        fseek(file, sizeof head, SEEK_SET) != 0)
        return damaged(path);
    *version = head[1];
    if (*version < 1 || *version > VERSION)
        return ebb_fail(EBB_ERR_UNSUPPORTED,
                        "the checkpoint '%s' has version %llu; this release reads 1 to %d", path,
                        (unsigned long long)head[1], VERSION);
    return EBB_OK;
}

/* The density at each chain's point shows other data or another model, to within rounding. */
static ebb_status check_same_density(ebb_mcmc *run, const char *path) {
    double tolerance = 1e-9;
    for (size_t i = 0; i < ebb_posterior_nsites(run->posterior); i++) {
        const ebb_site_info *site = ebb_posterior_site(run->posterior, i);
        if (site->kind != EBB_SITE_OBSERVED && site->type.dtype == EBB_F32)
            tolerance = 1e-5;
    }
    for (int64_t i = 0; i < run->options.num_chains; i++) {
        walker w = walker_for(run, i, 0);
        double saved = w.chain->state->potential;
        double now = ebb_walker_potential(&w, w.chain->position,
                                          w.worker->gradient ? w.worker->points->gradient : NULL);
        if (w.status)
            return w.status;
        if (!(fabs(now - saved) <= tolerance * (1 + fabs(saved))))
            return ebb_fail(
                EBB_ERR_VALUE,
                "the checkpoint '%s' is of another model or other data: its log density "
                "was %.10g, and here it is %.10g",
                path, -saved, -now);
    }
    return EBB_OK;
}

static ebb_status read_checkpoint(ebb_mcmc *run, FILE *file, const char *path) {
    tape t = {.file = file};
    ebb_status status = check_whole(file, path, &t.version);
    if (status)
        return status;
    pass_settings(&t, run);
    if (t.differing)
        return ebb_fail(EBB_ERR_VALUE, "the checkpoint '%s' is of a run that differs in %s", path,
                        t.differing);
    run->broken = true;
    pass_progress(&t, run);
    if (t.failed) {
        run->step = 0;
        return damaged(path);
    }
    status = check_same_density(run, path);
    for (const column *c = run->columns; c < run->columns + run->ncolumns && !status; c++)
        if (c->shown.path) {
            run->streamed = ebb_mcmc_ndraws(run);
            status = ebb_npy_verify(run, c, run->streamed, c->checksum);
        }
    run->broken = status != EBB_OK;
    return status;
}

ebb_status ebb_mcmc_restore(ebb_mcmc *run, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return ebb_file_error("read", path);
    ebb_status status = read_checkpoint(run, file, path);
    fclose(file);
    return status;
}
