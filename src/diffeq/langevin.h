/* Steps for underdamped Langevin dynamics, which treat the friction exactly:
 *
 *     dx = v dt,   dv = -gamma v dt - u force(x) dt + sqrt(2 gamma u) dW */
#ifndef EBB_DIFFEQ_LANGEVIN_H
#define EBB_DIFFEQ_LANGEVIN_H

#include "graph/graph.h"

typedef enum { EBB_LANGEVIN_ALIGN, EBB_LANGEVIN_SHOULD, EBB_LANGEVIN_QUICSORT } ebb_langevin_method;

/* All but h are vectors of one length, though gamma and u may be scalars. */
typedef struct {
    const ebb_closure *force; /* The gradient of the potential. */
    ebb_val gamma, u, h;
    ebb_val w, area, skew; /* The step's noise. ALIGN needs no skew. */
    /* A step replaces these. QUICSORT neither reads nor sets the force at x. */
    ebb_val x, v, force_at_x;
    ebb_val v_error; /* Set by ALIGN alone. */
} ebb_langevin;

void ebb_langevin_step(ebb_graph *g, ebb_langevin_method method, ebb_langevin *s);

#endif
