/* The list of live objects, and putting amounts of memory into words. */
#ifndef EBB_BASE_TRACKING_H
#define EBB_BASE_TRACKING_H

#include "base/memory.h"

/* Stands before a tracked block, whose alignment it keeps. */
typedef struct ebb_tracked {
    _Alignas(16) struct ebb_tracked *next;
    struct ebb_tracked **link;
    _Atomic(const ebb_type *) type;
    const char *file;
    uint64_t serial;
    size_t bytes;
    int line;
    ebb_memory_kind kind;
} ebb_tracked;

void ebb_track(ebb_context *ctx, ebb_tracked *record, ebb_memory_kind kind, size_t bytes);
void *ebb_untrack(ebb_tracked *record); /* Returns the record. */

/* What ebb_set_site last said on this thread. */
const char *ebb_current_site(int *line);

/* Returned by value, as ebb_text is. Neither function allocates. */
typedef struct {
    char text[24];
} ebb_amount;

typedef struct {
    char text[640];
} ebb_holders;

ebb_amount ebb_bytes_text(size_t bytes); /* 1.5 MiB */

/* The live bytes by kind, and the largest objects among those tracked after the first `skipped`. */
ebb_holders ebb_holders_text(ebb_context *ctx, uint64_t skipped);

#endif
