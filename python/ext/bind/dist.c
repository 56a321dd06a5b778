/* Distributions, supports and transforms. Each table's rows go by their names. */
#define EBB_PY_MODULE "dist"
#include "binding.h"

#include <string.h>

#include "dist/scipy.h"

static ebb_val unknown(ebb_graph *g, const char *name) {
    return ebb_graph_fail(g, EBB_ERR_VALUE, "there is no formula named '%s'", name);
}

static PyObject *missing(const char *name) {
    return PyErr_Format(PyExc_KeyError, "%s", name);
}

static const ebb_support *support_named(const char *name) {
    return ebb_support_named((ebb_word){name, strlen(name)});
}

/* The distribution that a call's first three arguments give. */
#define DISTRIBUTION "family:s parameters:V shape:I?"

static const ebb_dist *distribution(ebb_graph *g, const ebb_py_arg *a) {
    const ebb_dist *d = ebb_distribution(g, a[0].text, a[1].vals, a[1].n);
    return a[2].none ? d : ebb_dist_expand(g, d, (int)a[2].n, a[2].ints);
}

EBB_PY_OP(log_prob, DISTRIBUTION " x:v", ebb_dist_log_prob(g, distribution(g, a), a[3].val))
EBB_PY_OP(log_prob_inside, DISTRIBUTION " x:v",
          ebb_dist_log_prob_inside(g, distribution(g, a), a[3].val))
EBB_PY_OP(sample, DISTRIBUTION " key:k", ebb_dist_sample(g, distribution(g, a), a[3].val))
#define OF_VALUE(id)                                                                               \
    EBB_PY_OP(id, DISTRIBUTION " x:v", ebb_dist_##id(g, distribution(g, a), a[3].val))
OF_VALUE(cdf)
OF_VALUE(sf)
OF_VALUE(log_cdf)
OF_VALUE(log_sf)
OF_VALUE(icdf)
OF_VALUE(isf)
OF_VALUE(is_high)
EBB_PY_OP(log_tail, DISTRIBUTION " x:v upper:v",
          ebb_dist_tail(g, distribution(g, a), a[3].val, a[4].val, true))
EBB_PY_OP(quantile, DISTRIBUTION " log_below:v log_above:v",
          ebb_dist_quantile(g, distribution(g, a), a[3].val, a[4].val))
EBB_PY_OP(mean, DISTRIBUTION, ebb_dist_mean(g, distribution(g, a)))
EBB_PY_OP(variance, DISTRIBUTION, ebb_dist_variance(g, distribution(g, a)))
EBB_PY_OP(entropy, DISTRIBUTION, ebb_dist_entropy(g, distribution(g, a)))

/* (parameters, support, the formulas of the support's two bounds) */
EBB_PY_FUNCTION(describe_family, "name:s -> tuple[str, str, str | None, str | None]") {
    const ebb_family *f = ebb_family_named(a[0].text);
    return f ? Py_BuildValue("sszz", f->parameters, f->support, f->bounds[0], f->bounds[1])
             : missing(a[0].text);
}

/* (bijector, event rank, discrete, shows in density) */
EBB_PY_FUNCTION(describe_support, "name:s -> tuple[str | None, int, int, int]") {
    const ebb_support *s = support_named(a[0].text);
    return s ? Py_BuildValue("ziii", s->bijector, s->event_rank, s->discrete, s->shows_in_density)
             : missing(a[0].text);
}

EBB_PY_OP_BLOCK(contains, "support:s bounds:V x:v") {
    const ebb_support *s = support_named(a[0].text);
    if (!s)
        return unknown(g, a[0].text);
    ebb_val x = a[2].val, table = a[1].n ? EBB_NONE : ebb_table_behind(g, x, s->event_rank);
    ebb_val holds = ebb_formula_of(g, s->contains, s->parameters, a[1].vals, a[1].n,
                                   ebb_is_none(table) ? x : table, EBB_NONE);
    return ebb_is_none(table) ? holds : ebb_picked_like(g, holds, x);
}

EBB_PY_OP_BLOCK(transform, "bijector:s parameters:V x:v inverse:b") {
    const ebb_bijector *b = ebb_bijector_named(a[0].text);
    return b ? ebb_formula_of(g, a[3].flag ? b->inverse : b->forward, b->parameters, a[1].vals,
                              a[1].n, a[2].val, EBB_NONE)
             : unknown(g, a[0].text);
}

EBB_PY_OP_BLOCK(log_det, "bijector:s parameters:V x:v y:v") {
    const ebb_bijector *b = ebb_bijector_named(a[0].text);
    return b ? ebb_formula_of(g, b->log_det, b->parameters, a[1].vals, a[1].n, a[2].val, a[3].val)
             : unknown(g, a[0].text);
}

EBB_PY_FUNCTION(input_shape, "bijector:s shape:I -> tuple[int, ...]") {
    const ebb_bijector *b = ebb_bijector_named(a[0].text);
    ebb_type type = ebb_type_make(EBB_F64, (int)a[1].n, a[1].ints);
    ebb_status status = ebb_type_validate(type);
    if (status)
        return ebb_py_raise(status);
    int64_t shape[EBB_MAX_RANK];
    return b ? ebb_py_shape(ebb_bijector_input_type(b, type, shape)) : missing(a[0].text);
}

EBB_PY_OP_BLOCK(rule, "name:s values:V") {
    const ebb_rule *r = ebb_rule_named(a[0].text);
    return r ? ebb_formula_of(g, r->formula, r->parameters, a[1].vals, a[1].n, EBB_NONE, EBB_NONE)
             : unknown(g, a[0].text);
}

static const ebb_law *law_at(int64_t index) {
    for (const ebb_law *law = ebb_laws; law->name; law++)
        if (law - ebb_laws == index)
            return law;
    return NULL;
}

/* (name, shapes, discrete, has tails, has entropy), or None past the last. */
EBB_PY_FUNCTION(describe_law, "index:i -> tuple[str, str, int, int, int] | None") {
    const ebb_law *law = law_at(a[0].integer);
    if (!law)
        Py_RETURN_NONE;
    const ebb_family *f = ebb_family_named(law->family);
    bool discrete = support_named(f->support)->discrete;
    bool has_tails = ebb_family_has(f, EBB_FORMULA_tail) || ebb_family_has(f, EBB_FORMULA_log_tail);
    return Py_BuildValue("ssiii", law->name, law->shapes, discrete, has_tails,
                         ebb_family_has(f, EBB_FORMULA_entropy));
}

EBB_PY_OP_BLOCK(law, "index:i function:s x:v values:V") {
    const ebb_law *law = law_at(a[0].integer);
    return law ? ebb_law_evaluate(g, law, a[1].text, a[2].val, a[3].vals, a[3].n)
               : unknown(g, a[1].text);
}
