/* Bessel functions of the first kind, other than the scaled ones of ebbtide/special.h. */
#ifndef EBB_SPECIAL_BESSEL_H
#define EBB_SPECIAL_BESSEL_H

#include "graph/graph.h"

ebb_val ebb_i0(ebb_graph *g, ebb_val x);
ebb_val ebb_i1(ebb_graph *g, ebb_val x);
ebb_val ebb_jn(ebb_graph *g, ebb_val n, ebb_val x); /* n is whole, and has no derivative. */

#endif
