/* An exact model that owns its factor, for as long as all that the factor came from is the same.
 * What it came from is the traced covariance of the data, with the arrays that this reads. */
#include <string.h>

#include "base/context.h"
#include "base/error.h"
#include "ebbtide/function.h"
#include "gp/normal.h"
#include "runtime/key.h"

typedef struct {
    ebb_array *points, *lower;
    ebb_closure *key;
} kept_factor;

struct ebb_gp_model {
    ebb_evictable evictable;
    ebb_context *ctx;
    ebb_gp_prior_fn *prior;
    void *payload;
    ebb_cache *programs;
    kept_factor *kept; /* Guarded by ebb_lock. A call takes it out, and puts it back. */
    size_t factorisations;
};

static void release_factor(void *contents) {
    kept_factor *kept = contents;
    if (kept) {
        ebb_array_release(kept->points);
        ebb_array_release(kept->lower);
        ebb_closure_release(kept->key);
    }
    ebb_free(kept);
}

static void *detach_factor(ebb_evictable *evictable) {
    ebb_gp_model *model = (ebb_gp_model *)evictable;
    kept_factor *kept = model->kept;
    model->kept = NULL;
    return kept;
}

static kept_factor *swap_factor(ebb_gp_model *model, kept_factor *kept) {
    ebb_lock();
    kept_factor *before = model->kept;
    model->kept = kept;
    ebb_unlock();
    return before;
}

ebb_status ebb_gp_model_new(ebb_context *ctx, ebb_gp_prior_fn *prior, void *payload,
                            ebb_gp_model **out) {
    *out = NULL;
    if (!prior)
        return ebb_fail(EBB_ERR_VALUE, "a model needs a prior");
    ebb_gp_model *model = ebb_calloc(ctx, EBB_MEM_PROGRAMS, 1, sizeof *model);
    ebb_status status = model ? ebb_cache_new(ctx, 0, &model->programs) : EBB_ERR_NOMEM;
    if (status) {
        ebb_free(model);
        return status;
    }
    model->evictable = (ebb_evictable){.detach = detach_factor, .release = release_factor};
    model->ctx = ctx;
    model->prior = prior;
    model->payload = payload;
    ebb_evictable_add(ctx, &model->evictable);
    *out = model;
    return EBB_OK;
}

void ebb_gp_model_free(ebb_gp_model *model) {
    if (!model)
        return;
    ebb_evictable_remove(&model->evictable);
    release_factor(model->kept);
    ebb_cache_free(model->programs);
    ebb_free(model);
}

size_t ebb_gp_model_factorisations(const ebb_gp_model *model) {
    return model->factorisations;
}

static ebb_gp_normal observed_at(ebb_graph *g, const ebb_gp_model *model, ebb_array *points) {
    ebb_gp_normal observed = model->prior(g, ebb_constant(g, points), true, model->payload);
    ebb_gp_is_sound(g, observed);
    return observed;
}

/* *out is NULL if the covariance has a structure that needs no dense factor. */
static ebb_status trace_key(const ebb_gp_model *model, ebb_array *points, ebb_closure **out) {
    ebb_graph *g = NULL;
    *out = NULL;
    ebb_status status = ebb_graph_open(model->ctx, "covariance", &g);
    if (status)
        return status;
    const ebb_linop *covariance = observed_at(g, model, points).covariance;
    if (!ebb_graph_failed(g) && !ebb_gp_needs_factor(covariance)) {
        ebb_graph_abandon(g);
        return EBB_OK;
    }
    return ebb_graph_close(g, (ebb_val[]){ebb_linop_to_dense(g, covariance)}, 1, out);
}

static bool begins_with(const ebb_array *points, const ebb_array *first) {
    ebb_type all = ebb_array_type(points), some = ebb_array_type(first);
    return all.dtype == some.dtype && all.shape[1] == some.shape[1] &&
           all.shape[0] >= some.shape[0] &&
           !memcmp(ebb_array_data(points), ebb_array_data(first), ebb_type_bytes(some));
}

/* Whether `kept` is still the factor of the first of these points. */
static ebb_status check(const ebb_gp_model *model, const kept_factor *kept, const ebb_array *points,
                        bool *holds) {
    ebb_closure *key = NULL;
    ebb_status status =
        kept && begins_with(points, kept->points) ? trace_key(model, kept->points, &key) : EBB_OK;
    *holds = false;
    if (key)
        status = ebb_same_closure(kept->key, key, holds);
    ebb_closure_release(key);
    return status;
}

/* A caller may write to an array between calls, so a key holds copies. */
static ebb_status copy_in_place(ebb_context *ctx, ebb_array **array) {
    ebb_array *copy = NULL;
    ebb_status status = ebb_array_new(ctx, ebb_array_type(*array), ebb_array_data(*array), &copy);
    ebb_array_release(*array);
    *array = copy;
    return status;
}

static ebb_status run(const ebb_gp_model *model, ebb_graph *g, const ebb_val *values, size_t count,
                      ebb_array **results) {
    ebb_closure *f = NULL;
    ebb_status status = ebb_graph_close(g, values, count, &f);
    status = status ? status : ebb_run(f, model->programs, NULL, results);
    ebb_closure_release(f);
    return status;
}

/* Fills `made`, which has its points. `first` is NULL, or the factor of the first of them. */
static ebb_status factorise(ebb_gp_model *model, ebb_array *first, kept_factor *made) {
    ebb_graph *g = NULL;
    ebb_status status = trace_key(model, made->points, &made->key);
    for (size_t i = 0; made->key && !status && i < made->key->ncaptures; i++)
        status = copy_in_place(model->ctx, &made->key->captures[i].array);
    if (status || !made->key || (status = ebb_graph_open(model->ctx, "factor", &g)))
        return status;
    const ebb_linop *covariance = observed_at(g, model, made->points).covariance;
    ebb_val lower = first ? ebb_gp_extend_factor(g, ebb_constant(g, first), covariance, NULL)
                          : ebb_linop_to_dense(g, ebb_linop_cholesky(g, covariance, NULL));
    model->factorisations += !first;
    return run(model, g, &lower, 1, &made->lower);
}

/* Replaces *kept by the factor of all the points, or by NULL if none is needed or it fails. */
static ebb_status refresh(ebb_gp_model *model, ebb_array *points, kept_factor **kept) {
    bool holds = false;
    ebb_status status = check(model, *kept, points, &holds);
    if (holds && begins_with((*kept)->points, points))
        return status;
    ebb_array *first = holds ? ebb_array_retain((*kept)->lower) : NULL;
    release_factor(*kept);
    kept_factor *made = status ? NULL : ebb_calloc(model->ctx, EBB_MEM_PROGRAMS, 1, sizeof *made);
    if (made) {
        made->points = ebb_array_retain(points);
        status = copy_in_place(model->ctx, &made->points);
        status = status ? status : factorise(model, first, made);
    } else if (!status) {
        status = EBB_ERR_NOMEM;
    }
    ebb_array_release(first);
    *kept = made && made->lower ? made : NULL;
    release_factor(*kept ? NULL : made);
    return status;
}

ebb_status ebb_gp_model_predict(ebb_gp_model *model, ebb_array *x, ebb_array *y, ebb_array *points,
                                ebb_array **mean, ebb_array **variance) {
    *mean = *variance = NULL;
    ebb_type type = ebb_array_type(x);
    if (type.rank != 2)
        return ebb_fail(EBB_ERR_SHAPE, "a model takes points of shape (n, d), not %s",
                        ebb_shape_text(type).text);
    ebb_graph *g = NULL;
    ebb_array *results[2] = {NULL, NULL};
    kept_factor *kept = swap_factor(model, NULL);
    ebb_status status = refresh(model, x, &kept);
    if (!status && !(status = ebb_graph_open(model->ctx, "prediction", &g))) {
        ebb_gp_normal observed = observed_at(g, model, x);
        if (kept)
            observed.covariance = ebb_linop_of_factor(g, ebb_constant(g, kept->lower));
        ebb_gp_fit fit = ebb_gp_fit_data(g, observed, ebb_constant(g, y), NULL);
        ebb_val parts[2] = {ebb_constant(g, x)};
        parts[1] = ebb_constant(g, points);
        ebb_gp_normal joint =
            model->prior(g, ebb_concatenate(g, parts, 2, 0), false, model->payload);
        ebb_gp_normal posterior = ebb_gp_predict(g, fit, joint, type.shape[0]);
        status =
            run(model, g, (ebb_val[]){posterior.mean, ebb_gp_variance(g, posterior)}, 2, results);
    }
    release_factor(swap_factor(model, kept));
    *mean = results[0];
    *variance = results[1];
    return status;
}
