/* Tangents that are only looked at. They go beside a body that is to be differentiated afterwards,
 * so every call keeps its own rules, which a plain derivative would use up. */
#ifndef EBB_TRANSFORM_OBSERVE_H
#define EBB_TRANSFORM_OBSERVE_H

#include "transform/engines.h"

/* Copies a body. Its calls whose rules say that they `observe` are shown these tangents. */
void ebb_observe_body(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                      const ebb_val *tangents, ebb_val *outputs);

/* Whether the tangents that a rule is given now are of that kind. */
bool ebb_is_observing(const ebb_graph *g);

/* Emits the call `e` as it is, and such tangents for its results. */
void ebb_observe_call(ebb_graph *g, const ebb_eqn *e, bool is_reverse, const ebb_val *d,
                      ebb_val *out, ebb_val *dout);

/* Whether a body, or one inside it, calls back to its user. */
bool ebb_calls_back(const ebb_body *body);

/* How many of the open graphs will be differentiated once they close. */
int ebb_derivatives_to_come(const ebb_graph *g);

#endif
