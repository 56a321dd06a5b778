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

/* As ebb_as_root, for a vector, with that linear solver. By SVD the Jacobian may lack rank, and the
 * root moves as little as it can. */
ebb_val ebb_as_root_by(ebb_graph *g, const ebb_closure *residual, ebb_val z,
                       ebb_linear_solver solver, double cutoff);

#endif
