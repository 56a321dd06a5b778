/* Contexts, errors and memory accounting. */
#ifndef EBBTIDE_CONTEXT_H
#define EBBTIDE_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EBB_API __attribute__((visibility("default")))
#define EBB_MUST_USE __attribute__((warn_unused_result))

#ifdef __cplusplus
#define EBB_BEGIN_DECLS extern "C" {
#define EBB_END_DECLS }
#else
#define EBB_BEGIN_DECLS
#define EBB_END_DECLS
#endif

EBB_BEGIN_DECLS

/* New codes go at the end: the numbers are part of the interface. */
#define EBB_STATUSES(X)                                                                            \
    X(EBB_OK, "success")                                                                           \
    X(EBB_ERR_NOMEM, "out of memory")                                                              \
    X(EBB_ERR_VALUE, "invalid value")                                                              \
    X(EBB_ERR_SHAPE, "shapes do not match")                                                        \
    X(EBB_ERR_TYPE, "wrong element type")                                                          \
    X(EBB_ERR_INDEX, "index out of range")                                                         \
    X(EBB_ERR_ESCAPED, "a traced value escaped")                                                   \
    X(EBB_ERR_ABSTRACT, "a traced value has no concrete value")                                    \
    X(EBB_ERR_LIMIT, "a stated limit was exceeded")                                                \
    X(EBB_ERR_UNSUPPORTED, "not supported")                                                        \
    X(EBB_ERR_CALLBACK, "a callback failed")                                                       \
    X(EBB_ERR_RUNTIME, "a computation failed")                                                     \
    X(EBB_ERR_NAN, "an operation made a NaN")                                                      \
    X(EBB_ERR_CANCELLED, "cancelled")                                                              \
    X(EBB_ERR_IO, "a file could not be read or written")

typedef enum ebb_status {
#define EBB_STATUS_ENUMERATOR(name, text) name,
    EBB_STATUSES(EBB_STATUS_ENUMERATOR)
#undef EBB_STATUS_ENUMERATOR
} ebb_status;

EBB_API const char *ebb_status_text(ebb_status status);

/* Why the latest failed call on this thread failed. Valid until the thread's next failure. */
EBB_API const char *ebb_last_error(void);

/* Owns the allocator, code pool and threads. Every function may be called from any thread. */
typedef struct ebb_context ebb_context;

/* Gives: *out; free it after everything that was made in it.
 * Fails: EBB_ERR_NOMEM, or EBB_ERR_VALUE for a bad EBBTIDE_BACKEND, EBBTIDE_NUM_THREADS,
 *        EBBTIDE_VECTOR_BITS or EBBTIDE_MEMORY_LIMIT. */
EBB_API EBB_MUST_USE ebb_status ebb_context_new(ebb_context **out);

/* Accepts NULL. If anything made in the context is still alive, fails with EBB_ERR_VALUE, names
 * the survivors, and leaves the context as it is, so that they can still be freed. */
EBB_API ebb_status ebb_context_free(ebb_context *ctx);

typedef enum ebb_backend {
    EBB_BACKEND_AUTO,        /* Native code where it can run, otherwise the interpreter. */
    EBB_BACKEND_INTERPRETER, /* EBBTIDE_BACKEND=interpreter */
    EBB_BACKEND_NATIVE       /* EBBTIDE_BACKEND=native; compiling fails where it cannot run. */
} ebb_backend;

/* Applies to programs compiled from now on. */
EBB_API void ebb_set_backend(ebb_context *ctx, ebb_backend backend);
EBB_API ebb_backend ebb_get_backend(const ebb_context *ctx);

/* Whether untyped numbers take 64 bits (the default) or 32, in graphs opened from now on. */
EBB_API void ebb_set_x64(ebb_context *ctx, bool enabled);
EBB_API bool ebb_get_x64(const ebb_context *ctx);

/* The most threads that one call may use, the caller's included. 0 restores the default:
 * EBBTIDE_NUM_THREADS, or else what CPU affinity, the cgroup quota and OMP_NUM_THREADS allow. */
EBB_API void ebb_set_num_threads(ebb_context *ctx, int count);
EBB_API int ebb_get_num_threads(const ebb_context *ctx);

/* While set, running programs stop with EBB_ERR_CANCELLED. Safe in a signal handler. */
EBB_API void ebb_set_cancelled(ebb_context *ctx, bool cancelled);

/* Sets that flag `seconds` from now, from a thread that waits until then. Each call replaces the
 * deadline before it, and clears the flag if that one had passed. INFINITY is no deadline.
 * Fails: EBB_ERR_VALUE for NaN, or EBB_ERR_NOMEM if the thread cannot start. */
EBB_API ebb_status ebb_set_deadline(ebb_context *ctx, double seconds);

/* Bytes held now and at most so far, code pages included. */
EBB_API size_t ebb_live_bytes(const ebb_context *ctx);
EBB_API size_t ebb_peak_bytes(const ebb_context *ctx);

/* An allocation that would take live bytes past `bytes` first empties the caches, and then fails
 * with EBB_ERR_NOMEM. 0 is no cap. It starts as EBBTIDE_MEMORY_LIMIT, such as 500M. */
EBB_API void ebb_set_memory_limit(ebb_context *ctx, size_t bytes);
EBB_API size_t ebb_get_memory_limit(const ebb_context *ctx);

EBB_END_DECLS
#endif
