/* What compiled code calls while it runs. */
#ifndef EBB_COMPILE_SUPPORT_H
#define EBB_COMPILE_SUPPORT_H

#include "compile/lir.h"
#include "graph/prim.h"

/* The parameters of every compiled function. */
enum {
    EBB_PARAM_WORKER,
    EBB_PARAM_SCRATCH,
    EBB_PARAM_SLOTS, /* The addresses of the inputs and then the outputs; in a task, its captures.
                      */
    EBB_PARAM_TASK
};

typedef struct ebb_stack_chunk ebb_stack_chunk;

/* Calls 0 to count - 1 of one of the program's functions. */
typedef struct {
    size_t function;
    int64_t count;
    bool brief; /* Short and even: keeping data in each core's cache matters more than balance. */
} ebb_tasks;

/* One thread's share of a call. Set `ctx` and `spread`, and zero the rest. */
typedef struct ebb_worker {
    char *stack_next, *stack_end; /* Compiled code takes cells from here itself. */
    ebb_stack_chunk *chunks, *spare_chunks;
    ebb_context *ctx;
    ebb_status (*spread)(struct ebb_worker *self, const ebb_tasks *tasks, void *slots);
    union {
        double f64[LIR_MAX_LANES];
        float f32[LIR_MAX_LANES];
    } lanes; /* A vector on its way to a helper and back. */
} ebb_worker;

/* Drops every stack cell; the second also gives their memory back. */
void ebb_worker_reset(ebb_worker *worker);
void ebb_worker_free(ebb_worker *worker);

/* Takes over the cells that a task made, so that they are freed along with the worker's own. */
void ebb_worker_adopt(ebb_worker *worker, ebb_worker *task_worker);

/* A cell is this header and then its fields, each padded to 8 bytes. */
typedef struct {
    size_t bytes, nfields;
    struct {
        ebb_dtype dtype;
        int64_t size;
    } fields[];
} ebb_cell_layout;

typedef struct ebb_cell {
    const struct ebb_cell *below;
    const ebb_cell_layout *layout;
} ebb_cell;

/* These are lir_helpers: pointers come as integers, and the result is a status. */
int64_t ebb_support_spread(int64_t worker, int64_t tasks, int64_t slots);
int64_t ebb_support_kernel(int64_t worker, int64_t kernel, int64_t buffers);
int64_t ebb_support_grow_stack(int64_t worker, int64_t bytes, int64_t unused);
int64_t ebb_support_release_stack(int64_t worker, int64_t mark, int64_t unused);

/* `stacks` holds two; their sum replaces the first. */
int64_t ebb_support_add_stacks(int64_t worker, int64_t stacks, int64_t unused);

#endif
