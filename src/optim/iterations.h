/* The methods of ebbtide/nonlinear.h, each as the body of a loop. */
#ifndef EBB_OPTIM_ITERATIONS_H
#define EBB_OPTIM_ITERATIONS_H

#include "ebbtide/nonlinear.h"
#include "optim/state_arrays.h"

enum { EBB_MAX_ITERATION_STATE = 7 };

typedef struct {
    ebb_val y, state[EBB_MAX_ITERATION_STATE];
    ebb_val converged;                                  /* Set by a step. */
    ebb_val unbracketed, nonfinite, rootless, diverged; /* These start as false. */
} ebb_estimate;

typedef struct {
    ebb_nonlinear_problem problem;
    ebb_structure structure; /* Of the Jacobian, or for least squares from ebb_fit_structure. */
} ebb_analysed_problem;

/* The problem that these are given is the head of an analysed one. It has been restated for the
 * method's goal, and its values have the element type of y. */
typedef struct {
    const char *name;
    ebb_nonlinear_goal goal;
    size_t (*start)(ebb_graph *g, const ebb_nonlinear_problem *p, ebb_val *state); /* Its count. */
    void (*step)(ebb_graph *g, const ebb_nonlinear_problem *p, ebb_estimate *now);
} ebb_iteration;

const ebb_iteration *ebb_iteration_of(ebb_nonlinear_method method); /* NULL if there is none. */

/* What a method of least squares or minima lowers, from its state. */
ebb_val ebb_height_of(ebb_graph *g, const ebb_nonlinear_problem *p, const ebb_val *state);

/* The gradient of f, which gives a vector of one element; and that element. */
ebb_val ebb_gradient_of(ebb_graph *g, const ebb_closure *f, ebb_val y, ebb_val *value);

/* The Jacobian of p->f, in the mode that the problem asks for; and its value. */
ebb_val ebb_jacobian_of(ebb_graph *g, const ebb_nonlinear_problem *p, ebb_val y, ebb_val *value);

/* ---- sparse_fits.c ---- */

/* That of the equations that the next function solves, which are dense unless it is worth while. */
ebb_structure ebb_fit_structure(ebb_graph *outer, const ebb_nonlinear_problem *p, bool is_damped);

/* The x with the least |J x - b|^2 + |damping x|^2, for the Jacobian J of p->f at y. The damping, a
 * vector, may be no value. */
ebb_val ebb_fit_step(ebb_graph *g, const ebb_analysed_problem *p, ebb_val y, ebb_val b,
                     ebb_val damping);

/* As ebb_as_root, for the y that makes f(y) shortest. */
ebb_val ebb_as_sparse_fit(ebb_graph *g, const ebb_closure *f, ebb_val y);

/* About the lengths of that Jacobian's columns. */
ebb_val ebb_rough_lengths(ebb_graph *g, const ebb_closure *f, ebb_val y);

#endif
