#include "runtime/call.h"

#include "base/context.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/threads.h"

enum { ALIGNMENT = 64, STACK_ROOM_BYTES = 8192 };

struct ebb_task_worker {
    ebb_worker worker;
    void *block;
    char *memory;
    char padding[2 * ALIGNMENT]; /* Threads move their stack pointers at once. */
};

/* Its last cache line is its own too, since other threads write to blocks like it. */
static char *aligned_memory(ebb_context *ctx, size_t bytes, void **block) {
    *block = ebb_alloc(ctx, EBB_MEM_SCRATCH, bytes + (size_t)2 * ALIGNMENT);
    if (*block)
        return (char *)*block + -(uintptr_t)*block % ALIGNMENT;
    ebb_fail(EBB_ERR_NOMEM, "%s, for a program's intermediate values", ebb_last_error());
    return NULL;
}

static ebb_status run_function(const ebb_program *program, size_t function, ebb_worker *worker,
                               char *memory, const void *slots, int64_t task) {
    const int64_t params[LIR_NPARAMS] = {[EBB_PARAM_WORKER] = (intptr_t)worker,
                                         [EBB_PARAM_SCRATCH] = (intptr_t)memory,
                                         [EBB_PARAM_SLOTS] = (intptr_t)slots,
                                         [EBB_PARAM_TASK] = task};
    char *frame = memory + (function ? program->task_scratch_bytes : program->scratch_bytes);
    return (ebb_status)ebb_executable_call(program->executable, function, params, frame);
}

typedef struct {
    ebb_call *call;
    const ebb_tasks *tasks;
    void *slots;
    int64_t nshares; /* Runs of adjacent tasks, which the pool hands out. */
} task_batch;

static ebb_status run_share(void *payload, int64_t share, int worker) {
    const task_batch *batch = payload;
    const ebb_program *program = batch->call->program;
    struct ebb_task_worker *self = &batch->call->task_workers[worker];
    if (!self->memory) {
        self->worker.ctx = program->ctx;
        self->memory = aligned_memory(
            program->ctx, program->task_scratch_bytes + program->task_frame_bytes, &self->block);
        if (!self->memory)
            return EBB_ERR_NOMEM;
    }
    ebb_status status = EBB_OK;
    int64_t count = batch->tasks->count, end = (share + 1) * count / batch->nshares;
    for (int64_t task = share * count / batch->nshares; task < end && !status; task++)
        status = run_function(program, batch->tasks->function, &self->worker, self->memory,
                              batch->slots, task);
    return status;
}

static ebb_status spread(ebb_worker *worker, const ebb_tasks *tasks, void *slots) {
    ebb_call *call = (ebb_call *)worker;
    if (!call->task_workers) {
        int count = ebb_get_num_threads(worker->ctx);
        call->task_workers =
            ebb_calloc(worker->ctx, EBB_MEM_SCRATCH, (size_t)count, sizeof *call->task_workers);
        if (!call->task_workers)
            return EBB_ERR_NOMEM;
        call->ntask_workers = count;
    }
    task_batch batch = {call, tasks, slots, tasks->count};
    if (tasks->brief && call->ntask_workers < tasks->count)
        batch.nshares = call->ntask_workers;
    ebb_status status =
        ebb_parallel_for(worker->ctx, batch.nshares, call->ntask_workers, run_share, &batch);
    for (int i = 0; i < call->ntask_workers; i++)
        ebb_worker_adopt(worker, &call->task_workers[i].worker);
    return status;
}

ebb_status ebb_call_open(ebb_call *call, const ebb_program *program, char *room,
                         size_t room_bytes) {
    size_t bytes = program->scratch_bytes + program->frame_bytes;
    *call = (ebb_call){.worker = {.ctx = program->ctx, .spread = spread}, .program = program};
    call->memory =
        room && bytes <= room_bytes ? room : aligned_memory(program->ctx, bytes, &call->block);
    return call->memory ? EBB_OK : EBB_ERR_NOMEM;
}

ebb_status ebb_call_run(ebb_call *call, const void *const *buffers) {
    ebb_status status = run_function(call->program, 0, &call->worker, call->memory, buffers, 0);
    if (call->worker.chunks)
        ebb_worker_reset(&call->worker);
    return status;
}

void ebb_call_close(ebb_call *call) {
    for (int i = 0; i < call->ntask_workers; i++) {
        ebb_worker_free(&call->task_workers[i].worker);
        ebb_free(call->task_workers[i].block);
    }
    ebb_free(call->task_workers);
    ebb_worker_free(&call->worker);
    ebb_free(call->block);
}

ebb_status ebb_call_once(const ebb_program *program, const void *const *buffers) {
    EBB_DEFAULT_FLOAT_MODE;
    _Alignas(ALIGNMENT) char room[STACK_ROOM_BYTES];
    ebb_call call;
    ebb_status status = ebb_call_open(&call, program, room, sizeof room);
    if (!status)
        status = ebb_call_run(&call, buffers);
    ebb_call_close(&call);
    return status;
}
