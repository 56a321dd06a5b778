/* Derivatives across a threshold of the state, as in `where(y < level, a, b)`. A change that moves
 * the crossing by dt changes y by the field's jump times dt, which no step's own derivative shows.
 * The controller keeps a step over a jump short, so the crossing is sought on its first tangent. */
#ifndef EBB_DIFFEQ_THRESHOLDS_H
#define EBB_DIFFEQ_THRESHOLDS_H

#include "diffeq/step.h"

/* The step's y1, with that term in its first derivatives. A plain solve computes none of it. */
ebb_val *ebb_ode_across_thresholds(ebb_graph *g, const ebb_ode_plan *plan,
                                   const ebb_ode_step *step);

/* Whether the field jumps within the step. No value if it cannot, or if no derivative is taken. */
ebb_val ebb_ode_field_jumps(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step);

#endif
