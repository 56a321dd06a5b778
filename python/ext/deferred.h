/* Putting an op's work off until its program is compiled. An op that builds much graph can record
 * just its arguments in one node; a call whose program is cached then never builds the rest.
 * Such a node has no derivative or batch rule, so it suits only a trace that is about to be run.
 *
 * `codes` has a letter for each argument, as in a signature: v, V, F or I. Any other is left out,
 * and comes back as None. */
#ifndef EBB_PY_DEFERRED_H
#define EBB_PY_DEFERRED_H

#include "binding.h"

/* Emits a node of the tuple primitive `prim`, whose results have these types. */
void ebb_py_defer(ebb_graph *g, const ebb_prim *prim, const char *codes, const ebb_py_arg *a,
                  const ebb_type *types, size_t nresults, ebb_val *results);

/* For the primitive's `expand`: the arguments again, which `g` owns. NULL after an error. */
const ebb_py_arg *ebb_py_recall(ebb_graph *g, const ebb_eqn *e, const char *codes);

#endif
