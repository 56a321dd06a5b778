/* Arrays whose axes have labels, in terms of which every contraction is written. */
#ifndef EBB_OPS_LABELLED_H
#define EBB_OPS_LABELLED_H

#include "ops/axes.h"

enum { EBB_MAX_LABELS = 128 };

typedef struct {
    uint64_t bits[EBB_MAX_LABELS / 64];
} ebb_labels;

static inline bool ebb_has_label(ebb_labels set, int label) {
    return set.bits[label / 64] >> (label % 64) & 1;
}

static inline void ebb_add_label(ebb_labels *set, int label) {
    set->bits[label / 64] |= (uint64_t)1 << (label % 64);
}

/* The labels of one term are distinct. Axes with one label have one size. */
typedef struct {
    ebb_val value;
    int rank;
    uint8_t labels[EBB_MAX_RANK];
} ebb_labelled;

ebb_labels ebb_labels_of(const ebb_labelled *term);

/* Sums over the axes whose labels are not `kept`. */
ebb_labelled ebb_sum_labels(ebb_graph *g, ebb_labelled term, ebb_labels kept);

/* The same of a product: shared labels come first, then those of x, then those of y. */
ebb_labelled ebb_contract(ebb_graph *g, ebb_labelled x, ebb_labelled y, ebb_labels kept);

/* The term's axes in the order of `labels`, which are all of its own. */
ebb_val ebb_order_labels(ebb_graph *g, const ebb_labelled *term, const uint8_t *labels);

#endif
