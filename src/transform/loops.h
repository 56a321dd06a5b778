/* Loops whose builders know more than reverse mode could find out. */
#ifndef EBB_TRANSFORM_LOOPS_H
#define EBB_TRANSFORM_LOOPS_H

#include "graph/graph.h"

/* What reverse mode may assume about a while loop. Zeros are the defaults. */
typedef struct {
    int64_t max_iterations; /* A bound that the loop keeps by itself; 0 if there is none. */
    int64_t budget_bytes;   /* For the residuals of all iterations; past it they are recomputed. */

    /* Each iteration chooses how far it goes, so a replay that rounds differently may need another
     * number of them. Its derivative is as good, if it too runs to the loop's own end. */
    bool adapts;
} ebb_loop_limits;

enum { EBB_DEFAULT_BUDGET_BYTES = 32 << 20 };

/* As ebb_loop. If the bound shows that the residuals fit the budget, reverse mode keeps them all,
 * which is the fastest way to compile and to run. */
void ebb_limited_loop(ebb_graph *g, const ebb_closure *body, const ebb_val *carry,
                      ebb_loop_limits limits, ebb_val *results);

#endif
