/* What the compiler's clients may ask of a solver, beyond the public interface. */
#ifndef EBB_DIFFEQ_SOLVE_H
#define EBB_DIFFEQ_SOLVE_H

#include "ebbtide/diffeq.h"

/* As ebb_ode_solve, and equal to rounding, for a graph that will never be differentiated or
 * batched. It leaves out what only derivatives need, and so is quicker to build and to compile. */
const ebb_ode_solution *ebb_ode_solve_finally(ebb_graph *g, const ebb_ode_problem *problem,
                                              const ebb_ode_options *options);

#endif
