#ifndef EBB_OPS_COSINE_H
#define EBB_OPS_COSINE_H

#include "graph/graph.h"

/* The discrete cosine transform of type II along the last axis, or its inverse. Unless
 * `orthonormal`, result k is twice the sum of x[j] cos(pi k (j + 1/2) / n). */
ebb_val ebb_dct(ebb_graph *g, ebb_val x, bool inverse, bool orthonormal);

#endif
