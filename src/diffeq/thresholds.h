/* Derivatives across a threshold, as in `where(y < level, a, b)`. A change that delays the crossing
 * by dt keeps y on the first side for dt longer, which no step's own derivative shows. That term is
 * zero, but its derivatives are not; at a kink they begin with the second. The controller keeps a
 * step short wherever this matters, so the crossing is sought on the step's first tangent. */
#ifndef EBB_DIFFEQ_THRESHOLDS_H
#define EBB_DIFFEQ_THRESHOLDS_H

#include "diffeq/sides.h"

/* The step's y1, with that term in its derivatives. A plain solve computes none of it. */
ebb_val *ebb_ode_across_thresholds(ebb_graph *g, const ebb_ode_plan *plan,
                                   const ebb_ode_step *step);

/* The term itself, to first order, for each array of y. False if there is none. */
bool ebb_ode_threshold_term(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                            ebb_val *terms);

/* Whether the field jumps within the step. No value if it cannot, or if no derivative is taken. */
ebb_val ebb_ode_field_jumps(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step);

#endif
