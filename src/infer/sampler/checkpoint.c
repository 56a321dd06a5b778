/* Checkpoints. Version 3 is, in little-endian order:
 *
 *     8 bytes   "EBBMCMC\n"
 *     8         the version
 *     8 each    the words of `origin`
 *     8 each    the settings below, as integers or as the bits of doubles
 *     8         the step
 *               each chain's chain_state, and its vectors in the order of make_chain;
 *               then its warmup_state, and its vectors in the order of make_warmup
 *               for each column: the checksum of this batch's draws in its file, or each chain's
 *               draws so far
 *               for each kept site: its value at each chain's point
 *     8         the checksum of all before it
 *
 * Version 2 has no origin or values. Version 1 also has no setting for the rank, and no
 * warmup_state or vectors of it. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/draft.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "infer/sampler/files.h"

enum { VERSION = 3, FIRST_WITH_ORIGIN = 3, WORD = 8 };
static const char magic[WORD] = {'E', 'B', 'B', 'M', 'C', 'M', 'C', '\n'};

_Static_assert(sizeof(chain_state) == 144, "checkpoints have this layout");

typedef struct {
    int64_t earlier_steps, first_row;
    uint64_t tracer; /* Another build may trace one model into another graph. */
    uint64_t model;  /* So this digest counts only where the tracer is the same. */
} origin;

static ebb_status origin_of(ebb_mcmc *run, origin *out) {
    uint64_t tracer = ebb_checksum(run->options.tracer, EBB_VERSION, sizeof EBB_VERSION);
    *out = (origin){run->earlier_steps, run->first_row,
                    ebb_checksum_word(tracer, ebb_get_backend(run->ctx)), 0};
    return ebb_model_digest(run, &out->model);
}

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
    return ebb_checksum_word(sum, (uint64_t)word);
}

static uint64_t with_typed_name(uint64_t sum, const char *name, ebb_type type) {
    sum = with_word(ebb_checksum(sum, name, strlen(name) + 1), type.dtype);
    for (int axis = 0; axis < type.rank; axis++)
        sum = with_word(sum, type.shape[axis]);
    return sum;
}

static void pass_model(tape *t, const ebb_mcmc *run) {
    uint64_t sites = EBB_EMPTY_CHECKSUM, blocks = EBB_EMPTY_CHECKSUM, kept = EBB_EMPTY_CHECKSUM;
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
    pass_setting(t, "streaming", is_streamed(run));
}

/* Earlier builds learnt the mass from draws by default, and a run that they began goes on so. */
static void pass_mass_adaptation(tape *t, ebb_mcmc *run) {
    uint64_t stored = run->options.mass_adaptation;
    pass_bytes(t, &stored, WORD);
    if (stored == EBB_MASS_FROM_DRAWS && has_automatic_mass(run)) {
        run->broken = true; /* Until it is restored. */
        ebb_learn_mass_from_draws(run);
    } else if (stored != run->options.mass_adaptation && !t->failed) {
        t->differing = "mass_adaptation";
    }
}

static void pass_settings(tape *t, ebb_mcmc *run) {
    const ebb_mcmc_options *o = &run->options;
#define PASS(option) pass_setting(t, #option, (uint64_t)o->option)
    PASS(kernel);
    pass_setting(t, "discrete", (uint64_t)o->discrete | (uint64_t)o->discrete_updates << 8);
    PASS(num_chains);
    PASS(num_warmup);
    PASS(num_samples);
    PASS(num_steps);
    PASS(max_tree_depth);
    PASS(max_warmup_tree_depth);
    PASS(population);
    PASS(adapt_step_size);
    PASS(regularize_mass);
    pass_mass_adaptation(t, run);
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
        t->failed |=
            chain->state->step != run->step || !ebb_counts_fit(run, chain->state, chain->warmup);
    }
    for (column *c = run->columns; c < run->columns + run->ncolumns && !t->failed; c++) {
        if (c->shown.path)
            pass_bytes(t, &c->checksum, WORD);
        for (int64_t i = 0; i < run->options.num_chains && !c->shown.path; i++)
            pass_bytes(t, (char *)ebb_array_data(c->rows) + (size_t)(i * run->nrows) * c->bytes,
                       (size_t)ebb_mcmc_ndraws(run) * c->bytes);
    }
}

static void pass_values(tape *t, ebb_mcmc *run) {
    for (column *c = run->columns; c < run->columns + run->nsite_columns; c++)
        pass_bytes(t, t->writing ? c->present : c->stored,
                   (size_t)run->options.num_chains * c->bytes);
}

/* The draft is locked from the start, so the path is never without an owner. */
static ebb_status write_checkpoint(ebb_mcmc *run, const char *path) {
    origin from;
    ebb_draft draft;
    ebb_status status = origin_of(run, &from);
    if (status || (status = ebb_evaluate_sites(run)))
        return status;
    if ((errno = ebb_draft_open(&draft, path)))
        return ebb_file_error("write", path);
    tape t = {
        .file = draft.file, .writing = true, .version = VERSION, .checksum = EBB_EMPTY_CHECKSUM};
    pass_bytes(&t, (void *)magic, WORD);
    pass_setting(&t, "version", VERSION);
    pass_bytes(&t, &from, sizeof from);
    pass_settings(&t, run);
    pass_progress(&t, run);
    pass_values(&t, run);
    status = ebb_note_checkpoint(run, t.checksum);
    pass_setting(&t, "checksum", t.checksum);
    if (!status && (errno = ebb_draft_publish(&draft)))
        status = ebb_file_error("write", path);
    if (!status) {
        ebb_hold_checkpoint(run, fcntl(fileno(draft.file), F_DUPFD_CLOEXEC, 0));
        run->saved = true;
    }
    ebb_draft_close(&draft);
    return status;
}

ebb_status ebb_mcmc_save(ebb_mcmc *run, const char *path) {
    bool created = false;
    ebb_status status = ebb_own_checkpoint(run, path, &created);
    for (const column *c = run->columns; c < run->columns + run->ncolumns && !status; c++)
        if (c->shown.path && ebb_is_file_at(run->checkpoint_lock, c->shown.path))
            status =
                ebb_fail(EBB_ERR_VALUE, "'%s' cannot hold both the checkpoint and draws", path);
    if (!status)
        status = ebb_mcmc_run_until(run, run->step); /* Starts chains, and makes files. */
    for (const column *c = run->columns; c < run->columns + run->ncolumns && !status; c++)
        status = c->shown.path ? ebb_npy_sync(run, c) : EBB_OK;
    if (!status && is_streamed(run))
        fsync(run->folder_lock);
    if (!status)
        status = write_checkpoint(run, path);
    if (status && created)
        unlink(path);
    return status;
}

static ebb_status damaged(const char *path) {
    return ebb_fail(EBB_ERR_IO, "the checkpoint '%s' is damaged", path);
}

/* Leaves the file just after its version. */
static ebb_status check_whole(FILE *file, const char *path, uint64_t *version, uint64_t *checksum) {
    struct stat about;
    uint64_t head[2] = {0}, sum = EBB_EMPTY_CHECKSUM, stored = 0;
    if (fstat(fileno(file), &about) != 0 || fread(head, WORD, 2, file) != 2 ||
        memcmp(head, magic, WORD) != 0)
        return ebb_fail(EBB_ERR_IO, "'%s' is not a checkpoint, or is damaged", path);
    rewind(file);
    if (!ebb_checksum_file(file, (uint64_t)about.st_size - WORD, &sum) ||
        fread(&stored, WORD, 1, file) != 1 || stored != sum ||
        fseek(file, sizeof head, SEEK_SET) != 0)
        return damaged(path);
    *version = head[1];
    *checksum = sum;
    if (*version < 1 || *version > VERSION)
        return ebb_fail(EBB_ERR_UNSUPPORTED,
                        "the checkpoint '%s' has version %llu; this release reads 1 to %d", path,
                        (unsigned long long)head[1], VERSION);
    return EBB_OK;
}

/* Also leaves each site's last draw in its `stored`, if `wants_last`. */
static ebb_status find_draws(ebb_mcmc *run, bool wants_last) {
    int64_t ndraws = ebb_mcmc_ndraws(run);
    if (!is_streamed(run)) {
        for (column *c = run->columns; wants_last && c < run->columns + run->nsite_columns; c++)
            for (int64_t i = 0; i < run->options.num_chains; i++)
                memcpy(c->stored + (size_t)i * c->bytes,
                       (char *)ebb_array_data(c->rows) +
                           (size_t)(i * run->nrows + ndraws - 1) * c->bytes,
                       c->bytes);
        return EBB_OK;
    }
    run->streamed = ndraws;
    ebb_status status = ebb_own_folder(run);
    for (column *c = run->columns; c < run->columns + run->ncolumns && !status; c++) {
        uint64_t sum = 0;
        status = ebb_npy_read(run, c, run->first_row, ndraws, &sum, wants_last ? c->stored : NULL);
        if (!status && sum != c->checksum)
            status = ebb_lacks_draws(c, ndraws);
        if (status && !run->first_row && !ndraws) { /* Nothing is lost, so it can be made anew. */
            c->filed = -1;
            status = EBB_OK;
        }
    }
    return status;
}

static ebb_status check_same_digest(ebb_mcmc *run, const origin *then, const char *path) {
    origin now;
    ebb_status status = origin_of(run, &now);
    if (!status && then->tracer == now.tracer && then->model != now.model)
        return ebb_fail(EBB_ERR_VALUE,
                        "the checkpoint '%s' is of another model or other data: their digests "
                        "differ (the types of the data count too)",
                        path);
    return status;
}

static ebb_status read_checkpoint(ebb_mcmc *run, FILE *file, const char *path) {
    tape t = {.file = file};
    origin from = {0};
    uint64_t checksum = 0;
    ebb_status status = check_whole(file, path, &t.version, &checksum);
    if (status)
        return status;
    bool has_origin = t.version >= FIRST_WITH_ORIGIN;
    if (has_origin)
        pass_bytes(&t, &from, sizeof from);
    pass_settings(&t, run);
    if (t.differing)
        return ebb_fail(EBB_ERR_VALUE, "the checkpoint '%s' is of a run that differs in %s", path,
                        t.differing);
    run->broken = run->saved = true;
    pass_progress(&t, run);
    if (t.failed || (uint64_t)from.earlier_steps > INT64_MAX / 2 ||
        (uint64_t)from.first_row > EBB_MAX_ELEMENTS) {
        run->step = 0;
        return damaged(path);
    }
    run->earlier_steps = from.earlier_steps;
    run->first_row = from.first_row;
    if ((status = ebb_check_same_density(run, path)) || (status = ebb_evaluate_sites(run)))
        return status;
    if (has_origin)
        pass_values(&t, run);
    /* Earlier versions know the sites' values only where the last step was kept. */
    bool on_a_draw = !has_origin && ebb_mcmc_ndraws(run) &&
                     (run->step - run->before_draws) % run->options.thinning == 0;
    status = t.failed ? damaged(path) : find_draws(run, on_a_draw);
    if (!status && (has_origin || on_a_draw))
        status = ebb_check_same_values(run, path);
    if (!status && has_origin)
        status = check_same_digest(run, &from, path);
    if (!status)
        status = ebb_note_checkpoint(run, checksum);
    run->broken = status != EBB_OK;
    return status;
}

int64_t ebb_mcmc_steps_before(const char *path) {
    struct {
        uint64_t magic, version;
        origin from;
    } head;
    FILE *file = fopen(path, "rbe");
    bool known = file && fread(&head, sizeof head, 1, file) == 1 &&
                 memcmp(&head.magic, magic, WORD) == 0 && head.version >= FIRST_WITH_ORIGIN &&
                 head.version <= VERSION;
    if (file)
        fclose(file);
    return known && head.from.earlier_steps > 0 ? head.from.earlier_steps : 0;
}

ebb_status ebb_mcmc_restore(ebb_mcmc *run, const char *path) {
    EBB_DEFAULT_FLOAT_MODE;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return ebb_file_error("read", path);
    ebb_status status = read_checkpoint(run, file, path);
    fclose(file);
    return status;
}
