/* Reporting work to the profiler:
 *
 *     ebb_span span;
 *     bool profiled = ebb_span_begin(ctx, &span);
 *     ...
 *     if (profiled)
 *         ebb_span_end(&span, &(ebb_span_label){"cholesky", types, ntypes});
 */
#ifndef EBB_BASE_PROFILE_H
#define EBB_BASE_PROFILE_H

#include "base/arena.h"
#include "base/context.h"
#include "ebbtide/profiler.h"

/* Private. Spans nest, and end on the thread where they began. */
typedef struct ebb_span {
    ebb_context *ctx;
    struct ebb_span *outer;
    int64_t start_ns, inner_ns;
    size_t own_bytes, inner_bytes, live_at_start, most_live;
} ebb_span;

/* All is copied. With no `file`, the line is that of ebb_set_site. */
typedef struct {
    const char *name;
    const ebb_type *inputs;
    size_t ninputs;
    const char *file;
    int line;
} ebb_span_label;

static inline bool ebb_profiling(const ebb_context *ctx) {
    return atomic_load_explicit(&ctx->profile, memory_order_relaxed) != NULL;
}

void ebb_span_open(ebb_context *ctx, ebb_span *span);

static inline bool ebb_span_begin(ebb_context *ctx, ebb_span *span) {
    if (!ebb_profiling(ctx))
        return false;
    ebb_span_open(ctx, span);
    return true;
}

void ebb_span_end(ebb_span *span, const ebb_span_label *label);

/* A fused operation whose result takes `bytes` of its program's working memory. */
void ebb_profile_stored(ebb_context *ctx, const ebb_span_label *label, size_t bytes);

/* For the allocator: this thread has just taken `bytes`, which leaves `live`. */
void ebb_span_charge(size_t bytes, size_t live);

/* The rest is shared by the profiler's own files. */

typedef struct {
    uint32_t row, thread;
    int64_t start_ns, duration_ns;
    size_t bytes, live_after;
} ebb_profile_event;

struct ebb_profile {
    ebb_context *ctx;
    ebb_arena text;
    ebb_profile_row *rows;
    size_t nrows, rows_capacity;
    uint32_t *index; /* Open addressing: a row's number plus one. */
    size_t index_size;
    ebb_profile_event *events;
    size_t nevents, events_capacity;
    int64_t start_ns;
    bool lost_calls;
};

#endif
