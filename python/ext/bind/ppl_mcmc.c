/* ebbtide/mcmc.h for Python. A run is a capsule, which keeps its posterior alive. */
#define EBB_PY_MODULE "ppl_mcmc"
#include "options.h"

#include "ebbtide/mcmc.h"

static const char capsule_name[] = "ebbtide.mcmc";

typedef struct {
    ebb_mcmc *run;
    const ebb_posterior *posterior;
    PyObject *posterior_capsule, *progress;
} handle;

static void free_handle(handle *h) {
    ebb_mcmc_free(h->run);
    Py_DECREF(h->posterior_capsule);
    Py_DECREF(h->progress);
    PyMem_Free(h);
}

static void destroy_capsule(PyObject *capsule) {
    free_handle(PyCapsule_GetPointer(capsule, capsule_name));
}

static handle *handle_of(const ebb_py_arg *arg) {
    return PyCapsule_GetPointer(arg->object, capsule_name);
}

static ebb_status notify(void *function, int64_t steps) {
    return ebb_py_notify(function, "L", (long long)steps);
}

static PyObject *none_or_raise(ebb_status status) {
    return status ? ebb_py_raise(status) : Py_NewRef(Py_None);
}

static PyObject *none_after(ebb_py_pause pause, ebb_status status) {
    return ebb_py_acquire_gil(pause, status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *open_run(const ebb_py_arg *posterior, const ebb_py_arg *cache, PyObject *progress,
                          ebb_mcmc_options *options) {
    const ebb_posterior *p = PyCapsule_GetPointer(posterior->object, "ebbtide.posterior");
    handle *h = p ? PyMem_Malloc(sizeof *h) : NULL;
    if (!h)
        return p ? PyErr_NoMemory() : NULL;
    *h = (handle){NULL, p, Py_NewRef(posterior->object), Py_NewRef(progress)};
    options->progress = progress == Py_None ? NULL : notify;
    options->progress_payload = progress;
    ebb_py_pause pause = ebb_py_release_gil();
    bool made = ebb_py_acquire_gil(pause, ebb_mcmc_new(p, options, cache->cache, &h->run));
    PyObject *capsule = made ? PyCapsule_New(h, capsule_name, destroy_capsule) : NULL;
    if (!capsule)
        free_handle(h);
    return capsule;
}

#define EBB_PY_STRUCT ebb_mcmc_options
EBB_PY_LAYOUT(option_fields, FIELD(kernel), FIELD(discrete), FIELD(seed), FIELD(num_chains),
              FIELD(num_warmup), FIELD(num_samples), FIELD(max_threads), FIELD(step_size),
              FIELD(target_accept_prob), FIELD(trajectory_length), FIELD(num_steps),
              FIELD(max_tree_depth), FIELD(max_warmup_tree_depth), FIELD(population),
              FIELD(adapt_step_size), FIELD(forward_mode), FIELD(dense_mass),
              FIELD(regularize_mass), FIELD(mass_adaptation), UNCOUNTED(mass_blocks),
              FIELD(thinning), FIELD(keep_warmup), LIST(sites, nsites), LIST(fields, nfields),
              FIELD(folder), FIELD(mass_rank), FIELD(tracer), FIELD(overwrite),
              FIELD(discrete_updates), FIELD(num_fits));
#undef EBB_PY_STRUCT

EBB_PY_FUNCTION(open, "posterior:o cache:c? progress:o options:o") {
    ebb_mcmc_options options;
    ebb_mcmc_defaults(&options, sizeof options);
    if (!ebb_py_read_fields(call, &option_fields, a[3].object, &options))
        return NULL;
    return open_run(&a[0], &a[1], a[2].object, &options);
}

EBB_PY_FUNCTION(seed, "run:o chain:i seed:i -> None") {
    handle *h = handle_of(a);
    return h ? none_or_raise(ebb_mcmc_seed(h->run, a[1].integer, (uint64_t)a[2].integer)) : NULL;
}

EBB_PY_FUNCTION(start_at, "run:o chain:i position:D choices:I -> bool") {
    handle *h = handle_of(a);
    if (!h ||
        !ebb_py_expect(call, "position", a[2].n, (size_t)ebb_posterior_dimension(h->posterior)) ||
        !ebb_py_expect(call, "choices", a[3].n, (size_t)ebb_posterior_nchoices(h->posterior)))
        return NULL;
    bool found = false;
    ebb_py_pause pause = ebb_py_release_gil();
    ebb_status status = ebb_mcmc_start_at(h->run, a[1].integer, a[2].reals, a[3].axes, &found);
    return ebb_py_acquire_gil(pause, status) ? PyBool_FromLong(found) : NULL;
}

EBB_PY_FUNCTION(start_within, "run:o chain:i radius:d -> bool") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    bool found = false;
    ebb_py_pause pause = ebb_py_release_gil();
    ebb_status status = ebb_mcmc_start_within(h->run, a[1].integer, a[2].real, &found);
    return ebb_py_acquire_gil(pause, status) ? PyBool_FromLong(found) : NULL;
}

EBB_PY_FUNCTION(set_field, "run:o chain:i field:i values:D -> None") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    ebb_py_pause pause = ebb_py_release_gil();
    return none_after(pause, ebb_mcmc_set(h->run, a[1].integer, (ebb_mcmc_field)a[2].integer,
                                          a[3].reals, a[3].n));
}

EBB_PY_FUNCTION(get_field, "run:o field:i -> Array") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    ebb_array *value = NULL;
    ebb_status status = ebb_mcmc_get(h->run, (ebb_mcmc_field)a[1].integer, &value);
    return status ? ebb_py_raise(status) : ebb_py_wrap(value);
}

EBB_PY_FUNCTION(run_until, "run:o step:i -> None") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    ebb_py_pause pause = ebb_py_release_gil();
    return none_after(pause, ebb_mcmc_run_until(h->run, a[1].integer));
}

EBB_PY_FUNCTION(run_together, "runs:o cache:c? -> None") {
    Py_ssize_t count = PyTuple_Size(a[0].object);
    ebb_mcmc **runs =
        count < 0 ? NULL : ebb_py_scratch(call, (size_t)count + 1, sizeof(ebb_mcmc *));
    if (!runs)
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        handle *h = PyCapsule_GetPointer(PyTuple_GetItem(a[0].object, i), capsule_name);
        if (!h)
            return NULL;
        runs[i] = h->run;
    }
    ebb_py_pause pause = ebb_py_release_gil();
    return none_after(pause, ebb_mcmc_run_together(runs, (size_t)count, a[1].cache));
}

EBB_PY_FUNCTION(shares_lanes, "run:o -> bool") {
    handle *h = handle_of(a);
    return h ? PyBool_FromLong(ebb_mcmc_shares_lanes(h->run)) : NULL;
}

EBB_PY_FUNCTION(step, "run:o -> int") {
    handle *h = handle_of(a);
    return h ? PyLong_FromLongLong(ebb_mcmc_step(h->run)) : NULL;
}

EBB_PY_FUNCTION(ndraws, "run:o -> int") {
    handle *h = handle_of(a);
    return h ? PyLong_FromLongLong(ebb_mcmc_ndraws(h->run)) : NULL;
}

/* A site's or field's draws, or the path of their file. */
EBB_PY_FUNCTION(column, "run:o index:i is_field:b") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    const ebb_mcmc_column *c = a[2].flag ? ebb_mcmc_kept_field(h->run, (ebb_mcmc_field)a[1].integer)
                                         : ebb_mcmc_site(h->run, (size_t)a[1].integer);
    if (!c)
        Py_RETURN_NONE;
    return c->path ? PyUnicode_DecodeFSDefault(c->path) : ebb_py_wrap(ebb_array_retain(c->draws));
}

static void release_array(void *array) {
    ebb_array_release(array);
}

/* The same memory, with its first two axes as one. */
EBB_PY_FUNCTION(join_chains, "draws:a -> Array") {
    ebb_type type = ebb_array_type(a[0].array);
    if (type.rank < 2)
        return PyErr_Format(PyExc_ValueError, "draws have an axis for chains and one for steps");
    int64_t shape[EBB_MAX_RANK] = {type.shape[0] * type.shape[1]};
    for (int axis = 2; axis < type.rank; axis++)
        shape[axis - 1] = type.shape[axis];
    ebb_array *joined = NULL;
    ebb_status status =
        ebb_array_wrap(ebb_py_context(), ebb_type_make(type.dtype, type.rank - 1, shape),
                       ebb_array_data(a[0].array), release_array, a[0].array, &joined);
    if (status)
        return ebb_py_raise(status);
    ebb_array_retain(a[0].array);
    return ebb_py_wrap(joined);
}

EBB_PY_FUNCTION(save, "run:o path:s -> None") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    ebb_py_pause pause = ebb_py_release_gil();
    return none_after(pause, ebb_mcmc_save(h->run, a[1].text));
}

EBB_PY_FUNCTION(restore, "run:o path:s -> None") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    ebb_py_pause pause = ebb_py_release_gil();
    return none_after(pause, ebb_mcmc_restore(h->run, a[1].text));
}

/* The members of ebb_mcmc_receipt, signed. */
EBB_PY_FUNCTION(receipt, "run:o -> tuple[int, int, int, int, int, int]") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    ebb_mcmc_receipt r;
    ebb_py_pause pause = ebb_py_release_gil();
    if (!ebb_py_acquire_gil(pause, ebb_mcmc_get_receipt(h->run, &r)))
        return NULL;
    return Py_BuildValue("LLLLLL", (long long)r.steps, (long long)r.first_draw, (long long)r.ndraws,
                         (long long)r.model, (long long)r.draws, (long long)r.checkpoint);
}

#define EBB_PY_STRUCT ebb_mcmc_receipt
EBB_PY_LAYOUT(receipt_fields, FIELD(steps), FIELD(first_draw), FIELD(ndraws), FIELD(model),
              FIELD(draws), FIELD(checkpoint));
#undef EBB_PY_STRUCT

EBB_PY_FUNCTION(follow, "run:o earlier:o by_point:b -> None") {
    handle *h = handle_of(a);
    ebb_mcmc_receipt earlier = {0};
    if (!h || !ebb_py_read_fields(call, &receipt_fields, a[1].object, &earlier))
        return NULL;
    ebb_py_pause pause = ebb_py_release_gil();
    return none_after(pause, ebb_mcmc_follow(h->run, &earlier, a[2].flag));
}

EBB_PY_FUNCTION(steps_before, "path:s -> int") {
    return PyLong_FromLongLong(ebb_mcmc_steps_before(a[0].text));
}

EBB_PY_FUNCTION(release_files, "run:o -> None") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    ebb_mcmc_release_files(h->run);
    Py_RETURN_NONE;
}

/* The members of ebb_mcmc_health, and a list of those of each ebb_site_health. */
static PyObject *health_as_tuple(ebb_mcmc_health all, const ebb_site_health *sites, size_t nsites) {
    PyObject *list = PyList_New((Py_ssize_t)nsites);
    for (size_t i = 0; list && i < nsites; i++) {
        PyObject *row =
            Py_BuildValue("Idd", sites[i].troubles, sites[i].r_hat, sites[i].effective_draws);
        if (!row || PyList_SetItem(list, (Py_ssize_t)i, row))
            Py_CLEAR(list);
    }
    return Py_BuildValue("(ILLLdddd)N", all.troubles, (long long)all.nsteps,
                         (long long)all.ndivergent, (long long)all.nsaturated, all.r_hat,
                         all.effective_draws, all.energy_fraction, all.step_size, list);
}

EBB_PY_FUNCTION(check, "run:o -> tuple[tuple[Any, ...], list[tuple[int, float, float]]]") {
    handle *h = handle_of(a);
    size_t nsites = h ? ebb_posterior_nsites(h->posterior) : 0;
    ebb_site_health *sites = h ? ebb_py_scratch(call, nsites + 1, sizeof *sites) : NULL;
    if (!sites)
        return NULL;
    ebb_mcmc_health all;
    ebb_py_pause pause = ebb_py_release_gil();
    if (!ebb_py_acquire_gil(pause, ebb_mcmc_check(h->run, &all, sites)))
        return NULL;
    return health_as_tuple(all, sites, nsites);
}

EBB_PY_FUNCTION(check_draws,
                "draws:A diverging:a? -> tuple[tuple[Any, ...], list[tuple[int, float, float]]]") {
    ebb_site_health *sites = ebb_py_scratch(call, a[0].n + 1, sizeof *sites);
    if (!sites)
        return NULL;
    ebb_mcmc_health all;
    ebb_context *ctx = ebb_py_context();
    ebb_py_pause pause = ebb_py_release_gil();
    ebb_status status = ebb_mcmc_check_draws(ctx, a[0].arrays, a[0].n, a[1].array, &all, sites);
    return ebb_py_acquire_gil(pause, status) ? health_as_tuple(all, sites, a[0].n) : NULL;
}

/* The next three are for a run of one chain. */
EBB_PY_FUNCTION(get_chain, "run:o -> bytes") {
    handle *h = handle_of(a);
    size_t count = h ? ebb_mcmc_chain_bytes(h->run) : 0;
    char *bytes = h ? ebb_py_scratch(call, count, 1) : NULL;
    if (!bytes)
        return NULL;
    ebb_status status = ebb_mcmc_get_chain(h->run, 0, bytes);
    return status ? ebb_py_raise(status) : PyBytes_FromStringAndSize(bytes, (Py_ssize_t)count);
}

EBB_PY_FUNCTION(set_chain, "run:o bytes:o -> None") {
    handle *h = handle_of(a);
    char *bytes = NULL;
    Py_ssize_t count = 0;
    if (!h || PyBytes_AsStringAndSize(a[1].object, &bytes, &count))
        return NULL;
    return none_or_raise(ebb_mcmc_set_chain(h->run, 0, bytes, (size_t)count));
}

EBB_PY_FUNCTION(step_chain, "run:o -> None") {
    handle *h = handle_of(a);
    if (!h)
        return NULL;
    ebb_py_pause pause = ebb_py_release_gil();
    return none_after(pause, ebb_mcmc_step_chain(h->run, 0));
}
