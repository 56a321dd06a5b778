/* Hypergeometric functions of real arguments. They have every derivative in x, and first ones in
 * their parameters. Where cancellation would leave under seven digits, they give NaN. */
#ifndef EBB_SPECIAL_HYPERGEOMETRIC_H
#define EBB_SPECIAL_HYPERGEOMETRIC_H

#include "graph/graph.h"

ebb_val ebb_hyp1f1(ebb_graph *g, ebb_val a, ebb_val b, ebb_val x);
ebb_val ebb_hyp2f1(ebb_graph *g, ebb_val a, ebb_val b, ebb_val c, ebb_val x); /* x <= 1 */

#endif
