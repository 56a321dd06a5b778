/* More of runners, for the library's own inner loops. */
#ifndef EBB_RUNTIME_RUNNER_H
#define EBB_RUNTIME_RUNNER_H

#include "compile/lower.h"
#include "ebbtide/function.h"
#include "rewrite/cost.h"

/* As ebb_runner_new. The inputs on lanes are the arguments of each call: the closure's own, and
 * then any number of its captures. */
ebb_status ebb_runner_on_lanes(ebb_closure *f, ebb_lanes lanes, ebb_cache *cache, ebb_runner **out);

/* As ebb_runner_call, for a caller that has set the default floating-point mode. Reading the mode
 * waits for all earlier arithmetic, which takes as long as a small program. */
ebb_status ebb_runner_repeat(ebb_runner *runner, const void *const *args, void *const *results);

ebb_cost ebb_runner_cost(const ebb_runner *runner);

#endif
