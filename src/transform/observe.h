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

/* Emits a call that gives back its first `nresults` operands, and whose rule observes. */
void ebb_emit_observer(ebb_graph *g, const ebb_val *args, size_t nargs, size_t nresults,
                       ebb_rules rules, ebb_val *results);

/* Whether a body has no rule of the user's, which may serve one mode alone, and no effect, which
 * must not be repeated. */
bool ebb_has_plain_derivatives(const ebb_body *body);

/* Whether a body, or one inside it, calls back to its user. */
bool ebb_calls_back(const ebb_body *body);

/* How many of the open graphs will be differentiated once they close. */
int ebb_derivatives_to_come(const ebb_graph *g);

#endif
