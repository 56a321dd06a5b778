/* Computing only what is needed of large arrays: a part, a sum or a product with something thin. */
#ifndef EBB_REWRITE_NARROW_H
#define EBB_REWRITE_NARROW_H

#include "graph/body.h"

/* A quick test that the body might gain. */
bool ebb_shrinks_large_array(const ebb_body *body);

/* An estimate, for comparing two forms of one body. */
double ebb_body_work(const ebb_body *body);

/* Whether a sum or a product would store a huge array that it could take in blocks. */
ebb_status ebb_wants_blocks(const ebb_body *body, bool *wants);

/* Copies a body into `g`, with its huge masked products as sums that the passes below can see. */
void ebb_inline_unmasked(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                         ebb_val *outputs);

/* Both copy a body into `g`. The first moves parts and sums towards the sources of large arrays;
 * the second makes such arrays a block at a time. EBB_ERR_LIMIT in `g` means that they gave up. */
void ebb_inline_narrowed(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                         ebb_val *outputs);
void ebb_inline_in_blocks(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                          ebb_val *outputs);

/* The axis along which the node counts up from *first in ones, or -1. */
int ebb_counting_axis(const ebb_body *body, uint32_t index, int64_t *first);

#endif
