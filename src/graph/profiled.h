/* Telling the profiler of kernels, closures and nodes. */
#ifndef EBB_GRAPH_PROFILED_H
#define EBB_GRAPH_PROFILED_H

#include "base/profile.h"
#include "graph/body.h"

/* The kernel's `run`, as a row of the profile. `site` may be NULL. */
static inline ebb_status ebb_run_kernel(ebb_context *ctx, const ebb_kernel *kernel,
                                        const ebb_site *site, void *const *buffers) {
    ebb_span span;
    if (!ebb_span_begin(ctx, &span))
        return kernel->prim->run(ctx, kernel, buffers);
    ebb_status status = kernel->prim->run(ctx, kernel, buffers);
    ebb_span_end(&span, &(ebb_span_label){kernel->prim->name, kernel->types, kernel->nin,
                                          site ? site->file : NULL, site ? site->line : 0});
    return status;
}

/* What a body does, if that is one operation; otherwise NULL. */
const ebb_prim *ebb_sole_operation(const ebb_body *body);

/* Ends a span over work on `body`, with the shapes of its inputs. Without a `name` it is a run,
 * which takes the name of the body's one operation, or else "program". */
void ebb_span_end_body(ebb_span *span, const char *name, const ebb_body *body);

/* Notes that a run stores the result of a node of `body`, in `bytes` of working memory. */
void ebb_profile_stored_node(const ebb_body *body, uint32_t index, size_t bytes);

#endif
