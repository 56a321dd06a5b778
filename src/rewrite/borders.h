/* Rolls and paddings: concatenations that are one long part and a thin border. */
#ifndef EBB_REWRITE_BORDERS_H
#define EBB_REWRITE_BORDERS_H

#include "graph/body.h"

static inline int64_t ebb_part_length(const ebb_body *body, const ebb_node *node, uint32_t i) {
    return body->nodes[node->in[i]].type.shape[node->params[0]];
}

/* The longer of what a concatenation has before and after its longest part. */
int64_t ebb_border_of(const ebb_body *body, const ebb_node *node);

/* Whether the node is one that loops can read where its parts lie. */
bool ebb_has_thin_border(const ebb_body *body, const ebb_node *node);

#endif
