/* The layout of a posterior's sites. */
#include "infer/posterior.h"

#include <string.h>

#include "base/error.h"

static ebb_status lay_out(ebb_posterior *p, const ebb_site_info *sites) {
    for (size_t i = 0; i < p->nsites; i++) {
        ebb_site_info *site = &p->sites[i];
        *site = (ebb_site_info){.kind = sites[i].kind, .low = sites[i].low, .high = sites[i].high};
        site->name = ebb_arena_copy(&p->arena, sites[i].name, strlen(sites[i].name) + 1);
        if (!site->name)
            return EBB_ERR_NOMEM;
        if (site->kind == EBB_SITE_OBSERVED)
            continue;
        p->outputs[i] = p->nvalues++;
        site->type = ebb_closure_output_type(p->trace, p->outputs[i]);
        if (ebb_site_is_latent(site)) {
            int64_t *total = site->kind == EBB_SITE_DISCRETE ? &p->nchoices : &p->dimension;
            site->offset = *total;
            site->size = ebb_type_size(ebb_closure_input_type(p->trace, p->nlatents++));
            *total += site->size;
        }
    }
    return EBB_OK;
}

static bool describes(const ebb_closure *trace, const ebb_site_info *sites, size_t nsites,
                      const size_t *term_sites, size_t nterms) {
    size_t ninputs = 0, noutputs = nterms;
    for (size_t i = 0; i < nsites; i++) {
        ninputs += ebb_site_is_latent(&sites[i]);
        noutputs += sites[i].kind != EBB_SITE_OBSERVED;
    }
    for (size_t i = 0; i < nterms; i++)
        if (term_sites[i] >= nsites)
            return false;
    for (size_t i = 0; i < trace->ncaptures; i++)
        if (!trace->captures[i].array)
            return false;
    return ninputs == ebb_closure_ninputs(trace) && noutputs == ebb_closure_noutputs(trace);
}

ebb_status ebb_posterior_new(ebb_closure *trace, const ebb_site_info *sites, size_t nsites,
                             const size_t *term_sites, size_t nterms, ebb_posterior **out) {
    *out = NULL;
    if (!describes(trace, sites, nsites, term_sites, nterms))
        return ebb_fail(EBB_ERR_VALUE, "the sites do not match the model's trace");
    ebb_context *ctx = trace->body->ctx;
    ebb_posterior *p = ebb_calloc(ctx, EBB_MEM_GRAPHS, 1, sizeof *p);
    if (!p)
        return EBB_ERR_NOMEM;
    p->arena = (ebb_arena){.ctx = ctx, .kind = EBB_MEM_GRAPHS};
    p->trace = ebb_closure_retain(trace);
    p->nsites = nsites;
    p->nterms = nterms;
    p->sites = ebb_arena_calloc(&p->arena, nsites, sizeof *p->sites);
    p->outputs = ebb_arena_calloc(&p->arena, nsites, sizeof *p->outputs);
    p->term_sites = ebb_arena_calloc(&p->arena, nterms, sizeof *p->term_sites);
    ebb_status status = p->sites && p->outputs && p->term_sites ? lay_out(p, sites) : EBB_ERR_NOMEM;
    if (status) {
        ebb_posterior_free(p);
        return status;
    }
    for (size_t i = 0; i < nterms; i++)
        p->term_sites[i] = term_sites[i];
    *out = p;
    return EBB_OK;
}

void ebb_posterior_free(ebb_posterior *p) {
    if (!p)
        return;
    ebb_closure_release(p->trace);
    ebb_arena_free(&p->arena);
    ebb_free(p);
}

ebb_context *ebb_posterior_context(const ebb_posterior *p) {
    return p->arena.ctx;
}

int64_t ebb_posterior_dimension(const ebb_posterior *p) {
    return p->dimension;
}

int64_t ebb_posterior_nchoices(const ebb_posterior *p) {
    return p->nchoices;
}

size_t ebb_posterior_nsites(const ebb_posterior *p) {
    return p->nsites;
}

const ebb_site_info *ebb_posterior_site(const ebb_posterior *p, size_t index) {
    return index < p->nsites ? &p->sites[index] : NULL;
}
