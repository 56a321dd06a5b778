/* Distributions: a row of the family tables, with values for its parameters. */
#include "dist/dist.h"

#include <math.h>
#include <string.h>

#include "ebbtide/numeric.h"

static const ebb_family *const tables[] = {ebb_continuous_families, ebb_discrete_families,
                                           ebb_multivariate_families};

static const ebb_family *family_at(size_t index) {
    for (size_t t = 0; t < sizeof tables / sizeof *tables; t++)
        for (const ebb_family *family = tables[t]; family->name; family++)
            if (index-- == 0)
                return family;
    return NULL;
}

const ebb_family *ebb_family_named(const char *name) {
    for (size_t t = 0; name && t < sizeof tables / sizeof *tables; t++)
        for (const ebb_family *family = tables[t]; family->name; family++)
            if (strcmp(family->name, name) == 0)
                return family;
    return NULL;
}

const char *ebb_family_name(size_t index) {
    const ebb_family *family = family_at(index);
    return family ? family->name : NULL;
}

const char *ebb_family_parameters(const char *family) {
    const ebb_family *found = ebb_family_named(family);
    return found ? found->parameters : NULL;
}

ebb_val ebb_formula_of(ebb_graph *g, const char *formula, const char *parameters,
                       const ebb_val *values, size_t nvalues, ebb_val x, ebb_val y) {
    ebb_scope scope;
    ebb_scope_open(&scope, g, parameters, values, nvalues, x);
    if (!ebb_is_none(y))
        ebb_scope_define(&scope, "y", ebb_convert(g, y, scope.dtype));
    return ebb_formula(&scope, formula);
}

/* A shape under construction, kept flush right so that broadcasting needs no shifting. */
typedef struct {
    int64_t sizes[EBB_MAX_RANK];
    int rank;
} right_shape;

/* Broadcasts `count` sizes into the shape, ending `gap` axes before its last. */
static bool merge_sizes(right_shape *into, const int64_t *sizes, int count, int gap) {
    if (count + gap > EBB_MAX_RANK)
        return false;
    while (into->rank < count + gap)
        into->sizes[EBB_MAX_RANK - ++into->rank] = 1;
    for (int i = 0; i < count; i++) {
        int64_t *size = &into->sizes[EBB_MAX_RANK - gap - count + i];
        if (*size != sizes[i] && *size != 1 && sizes[i] != 1)
            return false;
        if (*size == 1)
            *size = sizes[i];
    }
    return true;
}

static const ebb_dist *finish(ebb_graph *g, ebb_dist draft, const right_shape *shape) {
    ebb_dist *d = ebb_graph_alloc(g, 1, sizeof *d + (size_t)shape->rank * sizeof(int64_t));
    if (!d || ebb_graph_failed(g))
        return NULL;
    int64_t *sizes = (int64_t *)(d + 1);
    memcpy(sizes, shape->sizes + EBB_MAX_RANK - shape->rank, (size_t)shape->rank * sizeof *sizes);
    *d = draft;
    d->type = ebb_type_make(draft.type.dtype, shape->rank, sizes);
    return d;
}

/* An event's axes all have the size of the first event axis of any parameter that has one. */
static bool merge_parameter(right_shape *shape, ebb_type type, int own_rank, int event_rank) {
    if (type.rank < own_rank || !merge_sizes(shape, type.shape, type.rank - own_rank, event_rank))
        return false;
    for (int gap = 0; own_rank > 0 && gap < event_rank; gap++)
        if (!merge_sizes(shape, &type.shape[type.rank - own_rank], 1, gap))
            return false;
    return true;
}

const ebb_dist *ebb_distribution(ebb_graph *g, const char *family, const ebb_val *parameters,
                                 size_t nparameters) {
    ebb_dist d = {.family = ebb_family_named(family), .nparameters = nparameters};
    if (!d.family) {
        ebb_graph_fail(g, EBB_ERR_VALUE, "there is no family of distributions named '%s'",
                       family ? family : "");
        return NULL;
    }
    d.support = ebb_support_named((ebb_word){d.family->support, strlen(d.family->support)});
    ebb_type common = {.dtype = ebb_default_float(g), .weak = true};
    right_shape shape = {.rank = 0};
    const char *list = d.family->parameters;
    size_t count = 0;
    for (ebb_word name, support; ebb_next_parameter(&list, &name, &support); count++) {
        if (count >= nparameters)
            continue;
        d.parameters[count] = parameters[count];
        ebb_type type = ebb_type_of(g, parameters[count]);
        common = ebb_promote_types(g, common, type);
        int own_rank = ebb_support_named(support)->event_rank;
        if (!merge_parameter(&shape, type, own_rank, d.support->event_rank))
            ebb_graph_fail(g, EBB_ERR_SHAPE, "%s cannot take a %.*s of shape %s", family,
                           (int)name.length, name.text, ebb_shape_text(type).text);
    }
    if (count != nparameters)
        ebb_graph_fail(g, EBB_ERR_VALUE, "%s takes %zu parameters (%s), not %zu", family, count,
                       d.family->parameters, nparameters);
    d.type.dtype = d.support->discrete ? ebb_default_int(g) : common.dtype;
    return finish(g, d, &shape);
}

const ebb_dist *ebb_dist_expand(ebb_graph *g, const ebb_dist *d, int rank, const int64_t *shape) {
    if (!d)
        return NULL;
    ebb_type wanted = ebb_type_make(d->type.dtype, rank, shape);
    if (!ebb_graph_note(g, ebb_type_validate(wanted)))
        return NULL;
    right_shape merged = {.rank = 0};
    bool fits = merge_sizes(&merged, shape, rank, 0) &&
                merge_sizes(&merged, d->type.shape, d->type.rank, 0) && merged.rank == rank;
    for (int axis = 0; fits && axis < rank; axis++)
        fits = merged.sizes[EBB_MAX_RANK - rank + axis] == shape[axis];
    if (!fits || (d->support->event_rank == 2 && shape[rank - 1] != shape[rank - 2]))
        ebb_graph_fail(g, EBB_ERR_SHAPE, "cannot expand %s from shape %s to %s", d->family->name,
                       ebb_shape_text(d->type).text, ebb_shape_text(wanted).text);
    return finish(g, *d, &merged);
}

ebb_type ebb_dist_type(const ebb_dist *d) {
    return d ? d->type : ebb_scalar_type(EBB_F64);
}

static const char *own_formula(const ebb_family *family, ebb_family_formula which) {
    switch (which) {
#define EBB_FORMULA_CASE(name)                                                                     \
    case EBB_FORMULA_##name: return family->name;
        EBB_FAMILY_FORMULAS(EBB_FORMULA_CASE)
#undef EBB_FORMULA_CASE
    }
    return NULL;
}

bool ebb_family_has(const ebb_family *family, ebb_family_formula which) {
    return family &&
           (own_formula(family, which) || ebb_family_has(ebb_family_named(family->base), which));
}

bool ebb_family_is_delicate(const ebb_family *family) {
    return family &&
           (family->is_delicate || ebb_family_is_delicate(ebb_family_named(family->base)));
}

void ebb_dist_open_scope(ebb_scope *scope, ebb_graph *g, const ebb_dist *d, ebb_val x) {
    ebb_scope_open(scope, g, d->family->parameters, d->parameters, d->nparameters, x);
    int event_rank = scope->event_rank = d->support->event_rank;
    if (event_rank > 0) {
        const int64_t *event = d->type.shape + d->type.rank - event_rank;
        ebb_scope_define(scope, "like",
                         ebb_zeros(g, ebb_type_make(scope->dtype, event_rank, event)));
    }
}

static bool has_long_counts(ebb_graph *g, const ebb_dist *d) {
    for (size_t i = 0; d->support->discrete && i < d->nparameters; i++)
        if (ebb_is_long_count(g, d->parameters[i]))
            return true;
    return false;
}

ebb_dtype ebb_dist_open_exactly(ebb_scope *scope, ebb_graph *g, const ebb_dist *d, ebb_val x) {
    ebb_dist_open_scope(scope, g, d, x);
    ebb_dtype dtype = scope->dtype;
    if (dtype != EBB_F64 && has_long_counts(g, d))
        ebb_dist_open_scope(scope, g, d,
                            ebb_convert(g, ebb_is_none(x) ? ebb_int(g, 0) : x, EBB_F64));
    return dtype;
}

ebb_val ebb_dist_apply(ebb_scope *scope, const ebb_dist *d, ebb_family_formula which) {
    for (const ebb_family *family = d->family; family; family = ebb_family_named(family->base)) {
        if (family->setup)
            ebb_formula(scope, family->setup);
        const char *formula = own_formula(family, which);
        if (formula)
            return ebb_formula(scope, formula);
    }
#define EBB_FORMULA_NAME(name) #name,
    static const char *const names[] = {EBB_FAMILY_FORMULAS(EBB_FORMULA_NAME)};
#undef EBB_FORMULA_NAME
    return ebb_graph_fail(scope->g, EBB_ERR_UNSUPPORTED, "%s is not implemented for %s",
                          which == EBB_FORMULA_quantile ? "icdf"
                          : which >= EBB_FORMULA_tail   ? "cdf"
                                                        : names[which],
                          d->family->name);
}

ebb_val ebb_no_distribution(ebb_graph *g) {
    return ebb_graph_fail(g, EBB_ERR_VALUE, "the distribution is NULL");
}

ebb_val ebb_dist_over_batch(ebb_graph *g, const ebb_dist *d, ebb_val x) {
    int rank = d->type.rank - d->support->event_rank;
    if (rank == 0)
        return x;
    ebb_val both[] = {x, ebb_zeros(g, ebb_type_make(ebb_dtype_of(g, x), rank, d->type.shape))};
    ebb_broadcast_all(g, d->family->name, both, 2);
    return both[0];
}

size_t ebb_dist_bounds(ebb_graph *g, const ebb_dist *d, ebb_val bounds[2]) {
    size_t count = 0;
    bool is_wide = d->family->bounds[0] && has_long_counts(g, d);
    ebb_val widening = is_wide ? ebb_float_as(g, EBB_F64, 0) : EBB_NONE;
    for (; count < 2 && d->family->bounds[count]; count++)
        bounds[count] = ebb_formula_of(g, d->family->bounds[count], d->family->parameters,
                                       d->parameters, d->nparameters, widening, EBB_NONE);
    return count;
}

ebb_val ebb_dist_of_support(ebb_graph *g, const ebb_dist *d, const char *formula, ebb_val x) {
    ebb_val bounds[2];
    size_t count = ebb_dist_bounds(g, d, bounds);
    return ebb_formula_of(g, formula, d->support->parameters, bounds, count, x, EBB_NONE);
}

/* Where a probability was made from logits, they give its density sooner, and in both tails. */
static ebb_dist with_known_logits(ebb_graph *g, ebb_dist d) {
    ebb_val logits = d.family->by_logits ? ebb_logits_of(g, d.parameters[0]) : EBB_NONE;
    if (!ebb_is_none(logits)) {
        d.family = ebb_family_named(d.family->by_logits);
        d.parameters[0] = logits;
    }
    return d;
}

static ebb_val density(ebb_graph *g, const ebb_dist *d, ebb_val x, bool is_for_inference) {
    ebb_type type = ebb_type_of(g, x);
    for (int back = 1; back <= d->support->event_rank; back++)
        if (type.rank < back || type.shape[type.rank - back] != d->type.shape[d->type.rank - back])
            return ebb_graph_fail(
                g, EBB_ERR_SHAPE, "a value of shape %s does not fit %s of shape %s",
                ebb_shape_text(type).text, d->family->name, ebb_shape_text(d->type).text);
    ebb_scope scope;
    ebb_dist direct = with_known_logits(g, *d);
    ebb_dtype dtype = ebb_dist_open_exactly(&scope, g, &direct, x);
    scope.is_for_inference = is_for_inference;
    ebb_val log_prob = ebb_dist_apply(&scope, &direct, EBB_FORMULA_log_prob);
    if (scope.dtype != dtype)
        log_prob = ebb_convert(g, log_prob, dtype);
    if (d->support->event_rank == 0) { /* A flat density does not mention x. */
        ebb_val both[] = {log_prob, x};
        ebb_broadcast_all(g, d->family->name, both, 2);
        log_prob = both[0];
    }
    return ebb_dist_over_batch(g, d, log_prob);
}

ebb_val ebb_dist_log_prob_inside(ebb_graph *g, const ebb_dist *d, ebb_val x) {
    return d ? density(g, d, x, true) : ebb_no_distribution(g);
}

ebb_val ebb_dist_log_prob(ebb_graph *g, const ebb_dist *d, ebb_val x) {
    if (!d)
        return ebb_no_distribution(g);
    ebb_val log_prob = density(g, d, x, false);
    if (d->support->shows_in_density)
        return log_prob;
    ebb_val keep = ebb_dist_of_support(g, d, d->support->contains, x);
    ebb_val outside = ebb_float(g, -INFINITY);
    if (d->support->event_rank == 0)
        outside = ebb_where(g, ebb_isnan(g, x), ebb_float(g, NAN), outside);
    return ebb_where(g, keep, log_prob, outside);
}

ebb_val ebb_dist_sample(ebb_graph *g, const ebb_dist *d, ebb_val key) {
    if (!d)
        return ebb_no_distribution(g);
    ebb_scope scope;
    ebb_dist_open_exactly(&scope, g, d, EBB_NONE);
    scope.key = key;
    scope.draw = d->type;
    if (!ebb_family_has(d->family, EBB_FORMULA_sample))
        return ebb_dist_icdf(g, d, ebb_formula(&scope, "uniform() + eps / 2"));
    return ebb_conform(g, ebb_dist_apply(&scope, d, EBB_FORMULA_sample), d->type);
}

static ebb_val summary(ebb_graph *g, const ebb_dist *d, ebb_family_formula which) {
    if (!d)
        return ebb_no_distribution(g);
    ebb_scope scope;
    ebb_dist_open_scope(&scope, g, d, EBB_NONE);
    ebb_dtype dtype = scope.dtype;
    if (ebb_family_is_delicate(d->family) || !(d->support->event_rank || d->support->discrete))
        ebb_dist_open_scope(&scope, g, d, ebb_float_as(g, EBB_F64, 0));
    int rank = d->type.rank - (which == EBB_FORMULA_entropy ? d->support->event_rank : 0);
    ebb_val result = ebb_convert(g, ebb_dist_apply(&scope, d, which), dtype);
    return ebb_broadcast_to(g, result, rank, d->type.shape);
}

ebb_val ebb_dist_mean(ebb_graph *g, const ebb_dist *d) {
    return summary(g, d, EBB_FORMULA_mean);
}

ebb_val ebb_dist_variance(ebb_graph *g, const ebb_dist *d) {
    return summary(g, d, EBB_FORMULA_variance);
}

ebb_val ebb_dist_entropy(ebb_graph *g, const ebb_dist *d) {
    return summary(g, d, EBB_FORMULA_entropy);
}
