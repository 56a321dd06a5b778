#ifndef EBB_LINALG_TRIDIAGONAL_H
#define EBB_LINALG_TRIDIAGONAL_H

#include "graph/graph.h"

/* x with a x = b, by elimination with partial pivoting. Row i of `a` is below[i], on[i], above[i],
 * each of shape (..., n), and b is (..., n, k). below[0] and above[n - 1] are not used. */
ebb_val ebb_solve_tridiagonal(ebb_graph *g, ebb_val below, ebb_val on, ebb_val above, ebb_val b);

#endif
