/* Whole solves, beyond the public interface. */
#ifndef EBB_DIFFEQ_SOLVE_H
#define EBB_DIFFEQ_SOLVE_H

#include "diffeq/plan.h"

/* As ebb_ode_solve, and equal to rounding, for a graph that will never be differentiated or
 * batched. It leaves out what only derivatives need, and so is quicker to build and to compile. */
const ebb_ode_solution *ebb_ode_solve_finally(ebb_graph *g, const ebb_ode_problem *problem,
                                              const ebb_ode_options *options);

/* A solution is a view of one list: these, y, then each save's times and arrays, the dense times
 * and arrays and the error if any, the solver's state and the controller's. */
enum {
    EBB_OUT_TIME,
    EBB_OUT_RESULT,
    EBB_OUT_STEPS,
    EBB_OUT_ACCEPTED,
    EBB_OUT_REJECTED,
    EBB_OUT_EVENT,
    EBB_OUT_Y
};

typedef struct {
    ebb_val *values;
    size_t count, nerror, nsolver_state, ncontroller_state;
} ebb_ode_outputs;

/* Both leave `values` NULL after an error. The first takes no notice of BACKSOLVE. */
ebb_ode_outputs ebb_ode_integrate(ebb_graph *g, ebb_ode_plan *plan);
ebb_ode_outputs ebb_ode_backsolve(ebb_graph *g, const ebb_ode_plan *plan);

/* Whether a solve will look for the pattern of its Jacobian. */
bool ebb_ode_seeks_structure(ebb_graph *g, const ebb_ode_problem *problem,
                             const ebb_ode_options *options);

#endif
