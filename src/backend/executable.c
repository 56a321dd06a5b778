#include "backend/executable.h"

#include "backend/interpreter.h"
#include "base/error.h"
#include "base/memory.h"

typedef struct {
    const void *start; /* Steps, or machine code. */
    size_t frame_bytes;
} entry_point;

struct ebb_executable {
    size_t bytes;
    entry_point entries[]; /* The interpreter's steps follow. */
};

bool ebb_native_supported(void) {
    return false;
}

static ebb_status new_interpreted(ebb_context *ctx, const lir_function *functions,
                                  size_t nfunctions, ebb_executable **out) {
    size_t bytes = sizeof(ebb_executable) + nfunctions * sizeof(entry_point);
    for (size_t i = 0; i < nfunctions; i++)
        bytes += ((size_t)functions[i].length + 1) * sizeof(interpreter_step);
    ebb_executable *executable = ebb_alloc(ctx, EBB_MEM_PROGRAMS, bytes);
    if (!executable)
        return EBB_ERR_NOMEM;
    *executable = (ebb_executable){.bytes = bytes};
    interpreter_step *steps = (void *)&executable->entries[nfunctions];
    for (size_t i = 0; i < nfunctions; i++) {
        entry_point *entry = &executable->entries[i];
        ebb_status status = ebb_interpreter_prepare(&functions[i], steps, &entry->frame_bytes);
        if (status) {
            ebb_free(executable);
            return status;
        }
        entry->start = steps;
        steps += (size_t)functions[i].length + 1;
    }
    *out = executable;
    return EBB_OK;
}

ebb_status ebb_executable_new(ebb_context *ctx, const lir_function *functions, size_t nfunctions,
                              ebb_backend backend, ebb_executable **out) {
    *out = NULL;
    if (backend == EBB_BACKEND_NATIVE)
        return ebb_fail(EBB_ERR_UNSUPPORTED, "there is no native back end for this processor");
    return new_interpreted(ctx, functions, nfunctions, out);
}

void ebb_executable_free(ebb_executable *executable) {
    ebb_free(executable);
}

bool ebb_executable_is_native(const ebb_executable *executable) {
    (void)executable;
    return false;
}

size_t ebb_executable_bytes(const ebb_executable *executable) {
    return executable->bytes;
}

size_t ebb_executable_frame_bytes(const ebb_executable *executable, size_t function) {
    return executable->entries[function].frame_bytes;
}

int64_t ebb_executable_call(const ebb_executable *executable, size_t function,
                            const int64_t params[LIR_NPARAMS], void *frame) {
    return ebb_interpret(executable->entries[function].start, params, frame);
}
