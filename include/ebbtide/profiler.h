/* Time and memory by operation, input shapes and line. While no profile is recording, each run and
 * each kernel pays one load and one branch. */
#ifndef EBBTIDE_PROFILER_H
#define EBBTIDE_PROFILER_H

#include "ebbtide/memory.h"

EBB_BEGIN_DECLS

typedef struct ebb_profile ebb_profile;

/* Totals over the calls that agree in the first four fields. The "self" figures leave out the rows
 * that ran inside this one. Later releases may add fields at the end. */
typedef struct ebb_profile_row {
    const char *name;
    const char *shapes; /* Of the inputs, such as "[[3, 2], []]". */
    const char *file;   /* From ebb_set_site; empty if there was none. */
    int line;
    int64_t calls;
    double seconds, self_seconds;
    size_t bytes, self_bytes; /* Allocated, whether or not they were freed again. */
    size_t peak_bytes;        /* The most that live bytes rose during one call. */
} ebb_profile_row;

/* Records work on every thread. Free the profile before its context.
 * Fails: EBB_ERR_VALUE if another is recording, or EBB_ERR_NOMEM. Then *out is NULL. */
EBB_API EBB_MUST_USE ebb_status ebb_profile_start(ebb_context *ctx, ebb_profile **out);

/* Fails with EBB_ERR_NOMEM if some calls could not be recorded; the rest can still be read. */
EBB_API ebb_status ebb_profile_stop(ebb_profile *profile);
EBB_API void ebb_profile_free(ebb_profile *profile); /* Stops it first. Accepts NULL. */

/* The rest need a stopped profile. Rows come in order of first completion; past the end, NULL. */
EBB_API size_t ebb_profile_nrows(const ebb_profile *profile);
EBB_API const ebb_profile_row *ebb_profile_row_at(const ebb_profile *profile, size_t index);

/* Writes the first 200,000 calls in Chrome's trace format, for Perfetto or chrome://tracing.
 * Fails: EBB_ERR_IO. */
EBB_API EBB_MUST_USE ebb_status ebb_profile_export(const ebb_profile *profile, const char *path);

EBB_END_DECLS
#endif
