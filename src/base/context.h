/* The inside of a context. */
#ifndef EBB_BASE_CONTEXT_H
#define EBB_BASE_CONTEXT_H

#include <stdatomic.h>

#include "base/memory.h"

/* State that another file keeps in the context, made on first need and destroyed in this order. */
typedef enum {
    EBB_SERVICE_DEADLINE,
    EBB_SERVICE_THREADS,
    EBB_SERVICE_READY,
    EBB_SERVICE_BLAS,
    EBB_SERVICE_CODE,
    EBB_SERVICE_COUNT
} ebb_service_id;

typedef struct {
    _Atomic(void *) state;
    void (*destroy)(void *state);
} ebb_service;

enum { EBB_CHECK_NANS = 1, EBB_CHECK_INFS = 2 };

struct ebb_context {
    ebb_ledger ledger;
    _Atomic int32_t attention; /* Unless it is 0, polls call ebb_attend. */
    _Atomic int backend;
    _Atomic int num_threads;
    int default_threads;
    atomic_bool x64;
    atomic_uint float_checks;  /* Compile programs that stop at the first such value made. */
    atomic_bool check_indices; /* Trace indexing that fails rather than clamps. */
    _Atomic(struct ebb_profile *) profile; /* The one that is recording. Set under ebb_lock. */
    ebb_service services[EBB_SERVICE_COUNT];
};

/* The service's state, from `create` if there is none yet; NULL if that fails. Of two threads
 * that race to create it, one has its copy destroyed. */
void *ebb_service_get(ebb_context *ctx, ebb_service_id id, void *(*create)(ebb_context *ctx),
                      void (*destroy)(void *state));

ebb_status ebb_attend(ebb_context *ctx);

/* EBB_ERR_CANCELLED, with its message, if the caller should stop. It may run the host's signal
 * handlers, so hold no lock. Long work polls every few milliseconds. */
static inline ebb_status ebb_poll(ebb_context *ctx) {
    return atomic_load_explicit(&ctx->attention, memory_order_relaxed) ? ebb_attend(ctx) : EBB_OK;
}

enum { EBB_STEPS_BETWEEN_POLLS = 1 << 14 };

/* Where the stretch of a loop that starts at `first` ends. */
static inline int64_t ebb_stretch_end(int64_t first, int64_t count) {
    return count - first < EBB_STEPS_BETWEEN_POLLS ? count : first + EBB_STEPS_BETWEEN_POLLS;
}

/* A loop of brief steps, with `i` from 0 to count - 1, that polls before each stretch. It does
 * nothing more once `status` is set. Its body may not use `break`. */
// NOLINTBEGIN(bugprone-macro-parentheses): `i` is declared.
#define EBB_POLLED_FOR(i, count, ctx, status)                                                      \
    for (int64_t i = 0; i < (count) && !(status) && !((status) = ebb_poll(ctx));)                  \
        for (int64_t i##_end = ebb_stretch_end(i, count); i < i##_end; i++)
// NOLINTEND(bugprone-macro-parentheses)

/* memcpy, for what may be gigabytes. */
ebb_status ebb_copy_polling(ebb_context *ctx, void *to, const void *from, size_t bytes);

/* Brings in the pages of a large new block, and spoils its contents. A loop that scatters over it
 * would otherwise wait for all of them between two polls. */
ebb_status ebb_touch_polling(ebb_context *ctx, void *block, size_t bytes);

/* Stops the work of one call, on whichever threads it runs, and leaves other callers' alone. */
typedef struct {
    atomic_bool stopped;
} ebb_watch;

/* What a thread's polls heed. Pool threads take the watch of the call that they help. */
typedef struct {
    ebb_watch *watch;
    bool (*should_stop)(void); /* Asked by the first poll after a check falls due. May be NULL. */
} ebb_watching;

ebb_watching ebb_get_watching(void);
ebb_watching ebb_swap_watching(ebb_watching next);
void ebb_set_check_due(ebb_context *ctx, bool due);
void ebb_watch_stop(ebb_context *ctx, ebb_watch *watch);
bool ebb_watch_reset(ebb_context *ctx, ebb_watch *watch); /* Whether it had been stopped. */

/* One lock for every short critical section. Held across fork, so a child never finds it taken.
 * It is not recursive: call nothing under it that releases objects. */
void ebb_lock(void);
void ebb_unlock(void);

/* For the allocator, which may be called under the lock: takes it and returns true, unless this
 * thread has it already. */
bool ebb_lock_unless_held(void);

#endif
