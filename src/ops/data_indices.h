/* Indices that are the user's data, such as group codes. One out of range is refused. */
#ifndef EBB_OPS_DATA_INDICES_H
#define EBB_OPS_DATA_INDICES_H

#include "graph/graph.h"

/* Fails if `index` is data with an element out of range for an axis of this size. Gives the index,
 * marked if a model is being traced and it is too early to tell. */
ebb_val ebb_checked_index(ebb_graph *g, ebb_val index, int axis, int64_t size);

/* Checks the marked indices of `g` that have turned out to be data, as the argument of a function
 * or the row of a loop may. Those in a branch or a while loop may be guarded, and are left; so
 * are those whose reads are masked. */
void ebb_check_marked_indices(ebb_graph *g);

/* While a thread traces a model, an index that is computed from data alone is checked, as the data
 * would be. Adds `change` to the number of models that this thread is tracing. No index is marked
 * where `may_clamp` says that the running code counts on clamping. */
void ebb_count_models_in_trace(int change, bool (*may_clamp)(void));
bool ebb_is_tracing_a_model(void);

#endif
