/* A compiled body. Immutable and reference counted. */
#ifndef EBB_RUNTIME_PROGRAM_H
#define EBB_RUNTIME_PROGRAM_H

#include "backend/executable.h"
#include "compile/lower.h"
#include "ebbtide/function.h"
#include "rewrite/cost.h"

/* What, besides a body's structure, decides the code. */
typedef struct {
    ebb_backend backend;
    unsigned float_checks;
    ebb_lanes lanes;
} ebb_compile_options;

typedef struct {
    atomic_size_t references;
    ebb_context *ctx;
    ebb_executable *executable;
    ebb_constants constants;
    /* Scratch and then the frame: for the main function, and for any task. Multiples of 64. */
    size_t scratch_bytes, frame_bytes, task_scratch_bytes, task_frame_bytes;
    size_t bytes;  /* All that it holds. */
    ebb_cost cost; /* Of the simplified body. */
} ebb_program;

ebb_compile_options ebb_current_options(const ebb_context *ctx);

/* `runs_once` lets brief work stay on the interpreter, which is quicker to start. */
ebb_status ebb_compile(ebb_body *body, ebb_compile_options options, bool runs_once,
                       ebb_program **out);
ebb_program *ebb_program_retain(ebb_program *program);
void ebb_program_release(ebb_program *program); /* Accepts NULL. */

/* From the cache, or else compiled and put there. Gives one reference. */
ebb_status ebb_cache_get(ebb_cache *cache, ebb_body *body, ebb_compile_options options,
                         ebb_program **out);

#endif
