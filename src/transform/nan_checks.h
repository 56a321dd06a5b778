/* The modes that check for NaNs and infinities. */
#ifndef EBB_TRANSFORM_NAN_CHECKS_H
#define EBB_TRANSFORM_NAN_CHECKS_H

#include "base/context.h"
#include "graph/graph.h"

/* As ebb_inline, but the copy stops with EBB_ERR_NAN at the first operation, at any depth, that
 * makes one of the `sought` kinds of value from operands with none. The message gives its site.
 * Many operations make NaNs only to discard them, so the search is a second run, made if an output
 * has one. A body with effects cannot run twice, and is checked as it goes. */
void ebb_inline_checking_floats(ebb_graph *g, const ebb_body *body, unsigned sought,
                                const ebb_val *inputs, ebb_val *outputs);

#endif
