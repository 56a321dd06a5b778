/* Loops, branches and run-time checks. Bodies come from ebb_nest_close, and capture whatever they
 * share. A carry keeps its shape and element type from one iteration to the next. */
#ifndef EBBTIDE_CONTROL_H
#define EBBTIDE_CONTROL_H

#include "ebbtide/graph.h"

EBB_BEGIN_DECLS

/* body: (carry..., x...) -> (carry..., y...), once for each of the `length` rows of the xs.
 * args: the first carry, then the xs. results: the last carry, then the stacked ys. */
EBB_API void ebb_scan(ebb_graph *g, const ebb_closure *body, const ebb_val *args, size_t ncarry,
                      int64_t length, bool reverse, ebb_val *results);

/* test: (carry...) -> boolean scalar. body: (carry...) -> (carry...). */
EBB_API void ebb_while(ebb_graph *g, const ebb_closure *test, const ebb_closure *body,
                       const ebb_val *carry, ebb_val *results);

/* Runs branches[index], with the scalar index clamped, on `args`, which is NULL if they take none.
 * A boolean index picks branch 1 when true. */
EBB_API void ebb_switch(ebb_graph *g, ebb_val index, ebb_closure *const *branches, size_t nbranches,
                        const ebb_val *args, ebb_val *results);

/* body: (x...) -> (y..., term...), for each of the `length` rows of the xs, on SIMD lanes and
 * threads. results: the stacked ys, then the sum over all rows of each of the last `nsums`. */
EBB_API void ebb_map(ebb_graph *g, const ebb_closure *body, const ebb_val *xs, int64_t length,
                     size_t nsums, ebb_val *results);

/* Stops the program with `status` if the boolean scalar `failed` is true when it runs.
 * Each "{}" in `message` stands for the next of the scalar `values`, and "{{" for a brace. */
EBB_API void ebb_check(ebb_graph *g, ebb_val failed, ebb_status status, const char *message,
                       const ebb_val *values, size_t nvalues);

EBB_END_DECLS
#endif
