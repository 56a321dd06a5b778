/* Minimising a smooth function by BFGS, as graph: it nests in `jit`, `vmap` and loops. */
#ifndef EBB_OPTIM_BFGS_H
#define EBB_OPTIM_BFGS_H

#include "graph/graph.h"

typedef struct {
    const ebb_closure *objective; /* A float vector -> a float scalar. */
    ebb_val tolerance;            /* For the p-norm of the gradient. */
    double p;
    ebb_val max_steps, max_trials; /* The second is for each line search. */
} ebb_bfgs_problem;

/* The numbers are JAX's. */
enum { EBB_BFGS_CONVERGED = 0, EBB_BFGS_OUT_OF_STEPS = 1, EBB_BFGS_SEARCH_FAILED = 3 };

typedef struct {
    ebb_val x, value, gradient, inverse_hessian, status, steps, evaluations;
} ebb_bfgs_result;

ebb_bfgs_result ebb_bfgs(ebb_graph *g, const ebb_bfgs_problem *problem, ebb_val start);

/* The inverse Hessian `h`, changed to take the gradient's change `y` to the step `s`. */
ebb_val ebb_bfgs_update(ebb_graph *g, ebb_val h, ebb_val s, ebb_val y);

#endif
