/* Second looks at where an iteration has settled. */
#ifndef EBB_OPTIM_ANSWERS_H
#define EBB_OPTIM_ANSWERS_H

#include "optim/iterations.h"

/* Whether moving y by some tolerances could bring each element of p->f within atol of zero. */
ebb_val ebb_is_near_root(ebb_graph *g, const ebb_nonlinear_problem *p, ebb_val y);

/* For each unknown that is `suspect`, how far the objective p->f still falls along it, if that is
 * more than some tolerances; otherwise 0. `slope` is the gradient at y. */
ebb_val ebb_distances_downhill(ebb_graph *g, const ebb_nonlinear_problem *p, ebb_val y,
                               ebb_val slope, ebb_val suspect);

/* A descent cannot leave a maximum or a ridge that it starts on. So where `descend` succeeds and
 * leaves some unknowns unmoved or equal, it is run again with those set aside, and that is the
 * answer if they go on to somewhere lower. It maps a start to these and any further results. */
enum { EBB_DESCENT_Y, EBB_DESCENT_HEIGHT, EBB_DESCENT_SUCCEEDED, EBB_DESCENT_REST };
void ebb_descend_surely(ebb_graph *g, const ebb_closure *descend, ebb_val y0, ebb_val rtol,
                        ebb_val atol, ebb_val *results);

/* As ebb_as_root, for a vector, with that linear solver. By SVD the Jacobian may lack rank, and the
 * root moves as little as it can. */
ebb_val ebb_as_root_by(ebb_graph *g, const ebb_closure *residual, ebb_val z,
                       ebb_linear_solver solver, double cutoff);

#endif
