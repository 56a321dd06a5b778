/* The working memory of one program's calls, on the caller's thread and on the pool's. */
#ifndef EBB_RUNTIME_CALL_H
#define EBB_RUNTIME_CALL_H

#include "compile/support.h"
#include "runtime/program.h"

typedef struct {
    ebb_worker worker;
    const ebb_program *program;
    void *block; /* Behind `memory`, unless the caller lent that. */
    char *memory;
    struct ebb_task_worker *task_workers;
    int ntask_workers;
} ebb_call;

/* Uses `room`, which is aligned to 64 bytes, if it is enough. Close the call even on failure. */
ebb_status ebb_call_open(ebb_call *call, const ebb_program *program, char *room, size_t room_bytes);

/* `buffers` holds the address of each input and then of each output. The floating-point mode must
 * be the default one. */
ebb_status ebb_call_run(ebb_call *call, const void *const *buffers);
void ebb_call_close(ebb_call *call);

ebb_status ebb_call_once(const ebb_program *program, const void *const *buffers); /* All three. */

#endif
