/* Compiling and running: programs, the caches that own them, and functions. */
#ifndef EBBTIDE_FUNCTION_H
#define EBBTIDE_FUNCTION_H

#include "ebbtide/graph.h"

EBB_BEGIN_DECLS

/* Compiled programs, found by the structure of a closure and not by what it captured. Bounded in
 * bytes: the least recently used go first, and the newest always stays. Thread-safe. */
typedef struct ebb_cache ebb_cache;

/* `max_bytes` of 0 is the default, 4 MiB. */
EBB_API EBB_MUST_USE ebb_status ebb_cache_new(ebb_context *ctx, size_t max_bytes, ebb_cache **out);
EBB_API void ebb_cache_clear(ebb_cache *cache);
EBB_API void ebb_cache_free(ebb_cache *cache); /* Accepts NULL. */
EBB_API size_t ebb_cache_bytes(const ebb_cache *cache);
EBB_API size_t ebb_cache_compilations(const ebb_cache *cache); /* Misses so far. */

/* Runs the closure of a root graph.
 * Borrows: f, args, and cache, which may be NULL for work that is done once.
 * Gives:   one reference in each of `results`; all NULL on failure.
 * Fails:   EBB_ERR_SHAPE or EBB_ERR_TYPE for wrong arguments, EBB_ERR_NOMEM, EBB_ERR_CANCELLED, or
 *          the status of a failed check.
 * Threads: any number at once. */
EBB_API EBB_MUST_USE ebb_status ebb_run(const ebb_closure *f, ebb_cache *cache,
                                        ebb_array *const *args, ebb_array **results);

/* A closure with its program and working memory, for inner loops. Use one for each thread. */
typedef struct ebb_runner ebb_runner;

/* Retains f and its program; `cache` may be NULL. */
EBB_API EBB_MUST_USE ebb_status ebb_runner_new(ebb_closure *f, ebb_cache *cache, ebb_runner **out);

/* Reads contiguous `args` and writes `results`, which overlap neither them nor each other. Checks
 * nothing, and allocates only for stacks, threads and library kernels. */
EBB_API EBB_MUST_USE ebb_status ebb_runner_call(ebb_runner *runner, const void *const *args,
                                                void *const *results);

/* The most working memory that a call takes, stacks and library kernels aside. */
EBB_API size_t ebb_runner_scratch_bytes(const ebb_runner *runner);
EBB_API void ebb_runner_free(ebb_runner *runner); /* Accepts NULL. */

/* The value of x while its graph is still open, if it depends on no unknown input.
 * Gives: *out, one reference.
 * Fails: EBB_ERR_ABSTRACT, or as ebb_run; neither spoils the graph. */
EBB_API EBB_MUST_USE ebb_status ebb_evaluate(ebb_graph *g, ebb_val x, ebb_array **out);

/* Writes a function's operations into `g`. Errors go to ebb_graph_fail. */
typedef void ebb_trace_fn(ebb_graph *g, const ebb_val *args, ebb_val *results, void *payload);

/* A function that owns its programs. It is traced afresh at every call, so it never sees stale
 * data, and compiled only when the trace is one that it has not seen. */
typedef struct ebb_fn ebb_fn;

/* `name` is a string literal. `destroy(payload)`, if not NULL, is called when the function goes,
 * but not when this call fails. */
EBB_API EBB_MUST_USE ebb_status ebb_fn_new(ebb_context *ctx, const char *name, ebb_trace_fn *trace,
                                           size_t nargs, size_t nresults, void *payload,
                                           void (*destroy)(void *payload), ebb_fn **out);

/* As ebb_run, and also fails with the first error of the trace. */
EBB_API EBB_MUST_USE ebb_status ebb_fn_call(ebb_fn *fn, ebb_array *const *args,
                                            ebb_array **results);
EBB_API ebb_cache *ebb_fn_cache(ebb_fn *fn);
EBB_API void ebb_fn_free(ebb_fn *fn); /* Accepts NULL. */

EBB_END_DECLS
#endif
