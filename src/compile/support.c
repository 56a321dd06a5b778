#include "compile/support.h"

#include <string.h>

#include "base/context.h"
#include "base/types.h"
#include "graph/profiled.h"

enum { FIRST_CHUNK_BYTES = 16 << 10, LARGEST_CHUNK_BYTES = 4 << 20 };

struct ebb_stack_chunk {
    ebb_stack_chunk *next;
    size_t bytes;
    char cells[];
};

static void *pointer(int64_t address) {
    return (void *)(intptr_t)address;
}

int64_t ebb_support_spread(int64_t worker, int64_t tasks, int64_t slots) {
    ebb_worker *self = pointer(worker);
    return self->spread(self, pointer(tasks), pointer(slots));
}

int64_t ebb_support_kernel(int64_t worker, int64_t kernel, int64_t buffers) {
    const ebb_worker *self = pointer(worker);
    const ebb_kernel *called = pointer(kernel);
    return ebb_run_kernel(self->ctx, called, NULL, pointer(buffers));
}

static void move_chunk(ebb_stack_chunk **from, ebb_stack_chunk **to) {
    ebb_stack_chunk *chunk = *from;
    *from = chunk->next;
    chunk->next = *to;
    *to = chunk;
}

static ebb_status grow_stack(ebb_worker *worker, size_t needed) {
    while (worker->spare_chunks && worker->spare_chunks->bytes < needed) {
        ebb_stack_chunk *too_small = NULL;
        move_chunk(&worker->spare_chunks, &too_small);
        ebb_free(too_small);
    }
    if (!worker->spare_chunks) {
        size_t bytes = worker->chunks ? 2 * worker->chunks->bytes : FIRST_CHUNK_BYTES;
        bytes = bytes > LARGEST_CHUNK_BYTES ? LARGEST_CHUNK_BYTES : bytes;
        bytes = bytes < needed ? needed : bytes;
        ebb_stack_chunk *chunk = ebb_alloc(worker->ctx, EBB_MEM_SCRATCH, sizeof *chunk + bytes);
        if (!chunk)
            return EBB_ERR_NOMEM;
        *chunk = (ebb_stack_chunk){.bytes = bytes};
        worker->spare_chunks = chunk;
    }
    move_chunk(&worker->spare_chunks, &worker->chunks);
    worker->stack_next = worker->chunks->cells;
    worker->stack_end = worker->stack_next + worker->chunks->bytes;
    return EBB_OK;
}

int64_t ebb_support_grow_stack(int64_t worker, int64_t bytes, int64_t unused) {
    (void)unused;
    return grow_stack(pointer(worker), (size_t)bytes);
}

static void release_stack(ebb_worker *worker, char *mark) {
    while (worker->chunks &&
           (uintptr_t)mark - (uintptr_t)worker->chunks->cells > worker->chunks->bytes)
        move_chunk(&worker->chunks, &worker->spare_chunks);
    worker->stack_next = mark;
    worker->stack_end = worker->chunks ? worker->chunks->cells + worker->chunks->bytes : NULL;
}

int64_t ebb_support_release_stack(int64_t worker, int64_t mark, int64_t unused) {
    (void)unused;
    release_stack(pointer(worker), pointer(mark));
    return EBB_OK;
}

void ebb_worker_reset(ebb_worker *worker) {
    release_stack(worker, NULL);
}

static void free_spare_chunks(ebb_worker *worker) {
    while (worker->spare_chunks) {
        ebb_stack_chunk *chunk = worker->spare_chunks;
        worker->spare_chunks = chunk->next;
        ebb_free(chunk);
    }
}

void ebb_worker_free(ebb_worker *worker) {
    ebb_worker_reset(worker);
    free_spare_chunks(worker);
}

void ebb_worker_adopt(ebb_worker *worker, ebb_worker *task_worker) {
    if (!task_worker->chunks)
        return;
    free_spare_chunks(worker); /* Or those adopted earlier would pile up there. */
    while (task_worker->chunks)
        move_chunk(&task_worker->chunks, &worker->chunks);
    task_worker->stack_next = task_worker->stack_end = NULL;
    worker->stack_next = worker->stack_end = worker->chunks->cells + worker->chunks->bytes;
}

static ebb_status add_stacks(ebb_worker *worker, const ebb_cell **sum, const ebb_cell *addend);

static ebb_status add_fields(ebb_worker *worker, ebb_cell *sum, const ebb_cell *addend) {
    ebb_status status = EBB_OK;
    size_t offset = sizeof *sum;
    for (size_t field = 0; field < sum->layout->nfields; field++) {
        ebb_dtype dtype = sum->layout->fields[field].dtype;
        int64_t size = sum->layout->fields[field].size;
        void *to = (char *)sum + offset;
        const void *from = (const char *)addend + offset;
        for (int64_t i = 0; i < size && !status; i++) {
            if (dtype == EBB_F64)
                ((double *)to)[i] += ((const double *)from)[i];
            else if (dtype == EBB_F32)
                ((float *)to)[i] += ((const float *)from)[i];
            else if (dtype == EBB_STACK)
                status =
                    add_stacks(worker, (const ebb_cell **)to + i, ((ebb_cell *const *)from)[i]);
        }
        offset += ebb_round_up((size_t)size * ebb_dtype_bytes(dtype), 8);
    }
    return status;
}

/* Cells are shared, so the sum has new ones as far down as both stacks go. */
static ebb_status add_stacks(ebb_worker *worker, const ebb_cell **sum, const ebb_cell *addend) {
    ebb_status status = EBB_OK;
    for (; *sum && addend && !status; addend = addend->below) {
        size_t bytes = (*sum)->layout->bytes;
        if ((uintptr_t)worker->stack_end - (uintptr_t)worker->stack_next < bytes &&
            grow_stack(worker, bytes))
            return EBB_ERR_NOMEM;
        ebb_cell *cell = memcpy(worker->stack_next, *sum, bytes);
        worker->stack_next += bytes;
        *sum = cell;
        sum = &cell->below;
        status = add_fields(worker, cell, addend);
    }
    if (!*sum)
        *sum = addend;
    return status;
}

int64_t ebb_support_add_stacks(int64_t worker, int64_t stacks, int64_t unused) {
    (void)unused;
    const ebb_cell **pair = pointer(stacks);
    return add_stacks(pointer(worker), &pair[0], pair[1]);
}
