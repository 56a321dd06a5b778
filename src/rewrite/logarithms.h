/* Logarithms that cancel exponentials and roots. */
#ifndef EBB_REWRITE_LOGARITHMS_H
#define EBB_REWRITE_LOGARITHMS_H

#include "graph/graph.h"

/* Positive latent values and rates are mostly multiples of exponentials, whose
 * exponent is cheaper than the logarithm, and is still right where they underflow. */
ebb_val ebb_short_log(ebb_graph *g, ebb_val x);

#endif
