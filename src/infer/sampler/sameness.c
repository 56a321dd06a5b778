/* Whether a checkpoint is of this model, by what the model computes at each chain's point. This
 * sees into callbacks, and holds across builds, where the digest does neither. */
#include <string.h>

#include "base/error.h"
#include "base/float_mode.h"
#include "graph/literal.h"
#include "infer/sampler/files.h"

static double tolerance_of(const ebb_mcmc *run) {
    for (size_t i = 0; i < ebb_posterior_nsites(run->posterior); i++) {
        const ebb_site_info *site = ebb_posterior_site(run->posterior, i);
        if (site->kind != EBB_SITE_OBSERVED && site->type.dtype == EBB_F32)
            return 1e-5;
    }
    return 1e-9;
}

ebb_status ebb_evaluate_sites(ebb_mcmc *run) {
    EBB_DEFAULT_FLOAT_MODE;
    for (column *c = run->columns; c < run->columns + run->nsite_columns; c++) {
        size_t bytes = (size_t)run->options.num_chains * c->bytes;
        if ((!c->present && !(c->present = ebb_arena_alloc(&run->arena, bytes + 1))) ||
            (!c->stored && !(c->stored = ebb_arena_alloc(&run->arena, bytes + 1))))
            return EBB_ERR_NOMEM;
        memset(c->present, 0, bytes);
    }
    for (int64_t i = 0; i < run->options.num_chains && run->nsite_columns; i++) {
        walker w = walker_for(run, i, 0);
        for (size_t j = 0; j < run->nsite_columns; j++)
            w.worker->results[j] = run->columns[j].present + (size_t)i * run->columns[j].bytes;
        ebb_walker_call(&w, w.worker->values, w.chain->position, w.worker->results);
        if (w.status)
            return w.status;
    }
    return EBB_OK;
}

static double element(const column *c, const void *data, int64_t index) {
    ebb_number number = ebb_number_load(c->type.dtype, data, index);
    return ebb_number_convert(number, c->type.dtype, ebb_scalar_type(EBB_F64)).real;
}

static bool is_as_stored(const ebb_mcmc *run, const column *c, double tolerance) {
    int64_t count = run->options.num_chains * ebb_type_size(c->type);
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(element(c, c->stored, i)))
            largest = fmax(largest, fabs(element(c, c->stored, i)));
    for (int64_t i = 0; i < count; i++) {
        double then = element(c, c->stored, i), now = element(c, c->present, i);
        if (then != now && !(isnan(then) && isnan(now)) &&
            !(fabs(now - then) <= tolerance * (1 + largest)))
            return false;
    }
    return true;
}

ebb_status ebb_check_same_values(ebb_mcmc *run, const char *path) {
    for (const column *c = run->columns; c < run->columns + run->nsite_columns; c++)
        if (!is_as_stored(run, c, tolerance_of(run)))
            return ebb_fail(EBB_ERR_VALUE,
                            "the checkpoint '%s' is of another model or other data: site '%s' "
                            "has another value here",
                            path, c->shown.name);
    return EBB_OK;
}

ebb_status ebb_check_same_density(ebb_mcmc *run, const char *path) {
    double tolerance = tolerance_of(run);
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
