/* The inside of a context. */
#ifndef EBB_BASE_CONTEXT_H
#define EBB_BASE_CONTEXT_H

#include <stdatomic.h>

#include "base/memory.h"

/* State that another file keeps in the context, made on first need and destroyed in this order. */
typedef enum {
    EBB_SERVICE_DEADLINE,
    EBB_SERVICE_THREADS,
    EBB_SERVICE_BLAS,
    EBB_SERVICE_CODE,
    EBB_SERVICE_COUNT
} ebb_service_id;

typedef struct {
    _Atomic(void *) state;
    void (*destroy)(void *state);
} ebb_service;

struct ebb_context {
    ebb_ledger ledger;
    _Atomic int32_t cancelled; /* 0, or EBB_ERR_CANCELLED: compiled loops read it and return it. */
    _Atomic int backend;
    _Atomic int num_threads;
    int default_threads;
    atomic_bool x64;
    atomic_bool check_nans;                /* Compile programs that stop at the first NaN made. */
    atomic_bool check_indices;             /* Trace indexing that fails rather than clamps. */
    _Atomic(struct ebb_profile *) profile; /* The one that is recording. Set under ebb_lock. */
    ebb_service services[EBB_SERVICE_COUNT];
};

/* The service's state, from `create` if there is none yet; NULL if that fails. Of two threads
 * that race to create it, one has its copy destroyed. */
void *ebb_service_get(ebb_context *ctx, ebb_service_id id, void *(*create)(ebb_context *ctx),
                      void (*destroy)(void *state));

/* EBB_ERR_CANCELLED, with its message, if the caller should stop. */
ebb_status ebb_poll(const ebb_context *ctx);

/* One lock for every short critical section. Held across fork, so a child never finds it taken.
 * It is not recursive: call nothing under it that releases objects. */
void ebb_lock(void);
void ebb_unlock(void);

/* For the allocator, which may be called under the lock: takes it and returns true, unless this
 * thread has it already. */
bool ebb_lock_unless_held(void);

#endif
