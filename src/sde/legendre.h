/* Constants for the triple integrals of a path whose slope is a series of Legendre polynomials,
 * orthonormal on [0, 1]. */
#ifndef EBB_SDE_LEGENDRE_H
#define EBB_SDE_LEGENDRE_H

#include "graph/prims.h"

enum { EBB_LEGENDRE_MOST = 33 };

/* With xi[count, m] the series' coefficients, the path at the quadrature nodes is `heights` xi, and
 * its slope times the nodes' weights is `slopes` xi. */
typedef struct {
    ebb_val heights, slopes; /* [nodes, count] */
    ebb_val trace;           /* [count]: the linear term that makes the cubic one unbiased. */
    double tail;             /* The standard deviation of what the series lacks. */
} ebb_legendre;

/* `count` is from 2 to EBB_LEGENDRE_MOST. */
ebb_legendre ebb_legendre_tables(ebb_graph *g, int count, ebb_dtype dtype);

#endif
