/* Sets of sources, each named by one integer so that arrays of them are cheap to move. */
#ifndef EBB_ANALYSIS_SETS_H
#define EBB_ANALYSIS_SETS_H

#include "graph/graph.h"

/* One of these, or a single source's own number, or past those a place in the pool. */
typedef int32_t ebb_set;
enum { EBB_SET_ZERO = -3, EBB_SET_CONSTANT = -2, EBB_SET_ALL = -1 };

typedef struct {
    ebb_graph *g; /* Records errors, after which every set is meaningless but valid. */
    int32_t nsources, limit;
    ebb_set overflow; /* What a union past the limit gives. */
    int32_t *pool;    /* Every source in order; then each set as its size and its sources. */
    size_t used, capacity;
    uint32_t *seen, stamp; /* Of the union that is being gathered, as are the rest. */
    int32_t count;
    ebb_set largest;
} ebb_sets;

/* The set of each element of an array. With no `at`, they are all `same`. */
typedef struct {
    ebb_set *at;
    ebb_set same;
} ebb_set_array;

static inline ebb_set ebb_set_at(ebb_set_array a, int64_t i) {
    return a.at ? a.at[i] : a.same;
}

static inline int32_t ebb_set_size(const ebb_sets *s, ebb_set set) {
    return set < 0 ? 0 : set < s->nsources ? 1 : s->pool[set];
}

static inline const int32_t *ebb_set_items(const ebb_sets *s, ebb_set set) {
    return set < 0 ? NULL : s->pool + set + (set >= s->nsources);
}

bool ebb_sets_start(ebb_graph *g, ebb_sets *s, int64_t nsources, int64_t limit);
void ebb_sets_free(ebb_sets *s);

/* The union of any number of sets, one union at a time. That of none is zero. */
void ebb_union_begin(ebb_sets *s);
void ebb_union_add(ebb_sets *s, ebb_set set);
ebb_set ebb_union_end(ebb_sets *s);

ebb_set ebb_union_of(ebb_sets *s, ebb_set a, ebb_set b);

/* What the analysis knows of a node. */
typedef struct {
    ebb_set_array sets;
    ebb_array *value; /* If it is a constant that some rule reads. */
} ebb_node_facts;

/* The sets of result `result` of a node, from the facts of every earlier one. Gives `at`, which
 * may be that of its first operand if it `takes` that. */
ebb_set_array ebb_sets_of_node(ebb_sets *s, const ebb_body *body, const ebb_node *node,
                               const ebb_node_facts *facts, ebb_type result, bool takes);

/* Room for an array of sets; NULL if it is too large to follow by element, or after an error. */
ebb_set *ebb_new_set_array(ebb_sets *s, int64_t size);

/* The sets of a constant: zero, or not. */
ebb_set_array ebb_sets_of_constant(ebb_sets *s, const ebb_array *array);

/* a joined to b, element by element, in new memory. */
ebb_set_array ebb_joined_sets(ebb_sets *s, ebb_set_array a, ebb_set_array b, int64_t size);

#endif
