/* The mass matrix M of a solve, which acts on all of y as one vector. Without one, it is I. */
#ifndef EBB_DIFFEQ_MASS_H
#define EBB_DIFFEQ_MASS_H

#include "diffeq/step.h"

/* False after an error. */
bool ebb_ode_take_mass(ebb_graph *g, ebb_ode_plan *plan);

ebb_val ebb_ode_times_mass(ebb_graph *g, const ebb_ode_plan *plan, ebb_val x);

/* The shortest y' that gives these rates: the constraints' own part of it is left out. */
ebb_val ebb_ode_rough_slope(ebb_graph *g, const ebb_ode_plan *plan, ebb_val rates);

/* The whole y' at t, once y meets the constraints of this `field`. It takes t and the vector y. */
ebb_val ebb_ode_slope(ebb_graph *g, const ebb_ode_plan *plan, const ebb_closure *field, ebb_val t,
                      ebb_val y);

/* Moves the arrays of y until they meet the constraints at at->t, and keeps M y. Gives whether that
 * failed. There must be a mass matrix. */
ebb_val ebb_ode_make_consistent(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *at,
                                ebb_val *y);

#endif
