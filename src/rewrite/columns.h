/* One column of an expression, computed by itself. */
#ifndef EBB_REWRITE_COLUMNS_H
#define EBB_REWRITE_COLUMNS_H

#include "graph/graph.h"

/* x[..., k : k + 1], by the same elementwise operations on that part of their operands. */
ebb_val ebb_last_axis_part(ebb_graph *g, ebb_val x, int64_t k);

#endif
