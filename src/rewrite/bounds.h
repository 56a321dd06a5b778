/* What a body's structure says of the values of its integers. */
#ifndef EBB_REWRITE_BOUNDS_H
#define EBB_REWRITE_BOUNDS_H

#include "graph/body.h"

typedef struct {
    int64_t lowest, highest;
} ebb_bounds;

/* Of every element. Where little is known, and for floats, they are wide rather than wrong. */
ebb_bounds ebb_bounds_of(const ebb_body *body, uint32_t index);

/* Which operand a minimum or maximum always equals, or what a comparison always gives; or -1. */
int ebb_known_outcome(const ebb_body *body, const ebb_node *node);

#endif
