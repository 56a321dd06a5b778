/* Which elements of one input each element of a result may depend on, and which are always zero.
 * It errs towards more dependence: what a primitive does not declare, it is taken to mix. */
#ifndef EBB_ANALYSIS_DEPENDENCE_H
#define EBB_ANALYSIS_DEPENDENCE_H

#include "graph/graph.h"

typedef struct {
    uint32_t input;   /* The argument whose elements are the sources. */
    bool reads_zeros; /* Whether to use the zeros in constant arrays. Indices are always read. */
    int64_t limit;    /* An element with more sources than this is taken to have them all. */
    bool is_local;    /* It is taken to have none instead, which leaves the local dependence. */
} ebb_dependence_query;

typedef struct ebb_dependence ebb_dependence;

/* Constants that `f` captured are read, so a graph that uses the answer must hold it as a constant
 * or in its structure. NULL after an error, which `g` records. */
ebb_dependence *ebb_find_dependence(ebb_graph *g, const ebb_closure *f, ebb_dependence_query query);
void ebb_dependence_free(ebb_dependence *d); /* Accepts NULL. */

typedef struct {
    const int32_t *items; /* In no order. */
    int64_t count;        /* 0 if `is_all`. */
    bool is_all, is_zero;
} ebb_sources;

/* Elements are numbered as they lie in memory. */
ebb_sources ebb_sources_of(const ebb_dependence *d, size_t output, int64_t element);

bool ebb_reaches_an_effect(const ebb_dependence *d);

#endif
