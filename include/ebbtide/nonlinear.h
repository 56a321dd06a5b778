/* Roots, fixed points, least squares and minima. The iteration is written into the caller's graph,
 * so it can be batched. The answer is differentiated by the implicit function theorem, in whatever
 * the function captured.
 *
 * Zero the struct, set its `size` to its sizeof, and fill in what you need. */
#ifndef EBBTIDE_NONLINEAR_H
#define EBBTIDE_NONLINEAR_H

#include "ebbtide/linalg.h"

EBB_BEGIN_DECLS

/* Each goal can be restated as the next, so a method also serves the goals before its own. */
typedef enum ebb_nonlinear_goal {
    EBB_GOAL_FIXED_POINT,   /* f(y) = y */
    EBB_GOAL_ROOT,          /* f(y) = 0 */
    EBB_GOAL_LEAST_SQUARES, /* The least sum of the squares of f(y). */
    EBB_GOAL_MINIMUM        /* The least f(y), which has one element. */
} ebb_nonlinear_goal;

typedef enum ebb_nonlinear_method {
    EBB_NONLINEAR_ITERATION,    /* For a fixed point. */
    EBB_NONLINEAR_NEWTON,       /* For a root, like the next two. */
    EBB_NONLINEAR_CHORD,        /* Keeps the first Jacobian. */
    EBB_NONLINEAR_BISECTION,    /* Of one unknown. */
    EBB_NONLINEAR_GAUSS_NEWTON, /* For least squares, like the next. */
    EBB_NONLINEAR_LEVENBERG_MARQUARDT,
    EBB_NONLINEAR_BFGS /* For a minimum. */
} ebb_nonlinear_method;

typedef enum ebb_nonlinear_norm {
    EBB_NONLINEAR_NORM_MAX,
    EBB_NONLINEAR_NORM_RMS,
    EBB_NONLINEAR_NORM_TWO
} ebb_nonlinear_norm;

/* It ends once a step changes y, and f, by less than atol + rtol times their sizes, in `norm`. For
 * a root, f itself must be below atol, unless y is as near as rounding allows. */
typedef struct ebb_nonlinear_problem {
    size_t size;
    ebb_nonlinear_goal goal;
    ebb_nonlinear_method method;
    const ebb_closure *f; /* From one vector of floats to another. */
    ebb_val y0, rtol, atol;
    ebb_nonlinear_norm norm;
    ebb_val lower, upper; /* Optional for NEWTON and CHORD; BISECTION's bracket. */
    bool widen;           /* Move a bracket that holds no root, instead of failing. */
    bool singular;        /* The Jacobian may lack rank: take the shortest steps that serve. */
    bool reverse;         /* Take Jacobians in reverse mode. */
    bool constant;        /* Give the answer a derivative of zero, which is quicker to build. */
    bool quietly;         /* Report a failure through the result, and do not stop the program. */
    int64_t max_steps;    /* Evaluations of f. 0 is 256, and a negative number no limit. */
    bool unrolled;        /* Differentiate the steps that were taken, and not the answer. */
    /* For the steps, where `singular` stands for SVD, and for the answer's derivative. */
    ebb_linear_solver linear_solver, answer_solver;
    double cutoff, answer_cutoff;
    /* If not 0, NEWTON and CHORD end once the rate of their steps puts y within so many tolerances
     * of the root, and fail as soon as a step is twice the last. */
    double kappa;
    bool damped;               /* NEWTON then halves a step that overshoots. */
    const ebb_closure *report; /* (i64 steps, y, the loss) -> (), after each step. Optional. */
} ebb_nonlinear_problem;

typedef enum ebb_nonlinear_result {
    EBB_NONLINEAR_SUCCESSFUL,
    EBB_NONLINEAR_MAX_STEPS_REACHED,
    EBB_NONLINEAR_NONFINITE,
    EBB_NONLINEAR_NO_BRACKET,
    EBB_NONLINEAR_NOT_A_ROOT, /* It settled at a minimum, a jump or a pole. */
    EBB_NONLINEAR_DIVERGED    /* See `kappa`. */
} ebb_nonlinear_result;

typedef struct ebb_nonlinear_solution {
    ebb_val y;
    ebb_val result, steps; /* i32; the first is an ebb_nonlinear_result. */
} ebb_nonlinear_solution;

/* Fails: `g`, with EBB_ERR_SHAPE for an f that does not suit the goal, or EBB_ERR_VALUE for options
 *        that do not go together. A failed iteration stops the program with EBB_ERR_RUNTIME. */
EBB_API ebb_nonlinear_solution ebb_nonlinear_solve(ebb_graph *g,
                                                   const ebb_nonlinear_problem *problem);

EBB_END_DECLS
#endif
