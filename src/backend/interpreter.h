/* The portable back end, and the definition of what each instruction computes. */
#ifndef EBB_BACKEND_INTERPRETER_H
#define EBB_BACKEND_INTERPRETER_H

#include "backend/lane_kernels.h"

/* An instruction whose operands are positions in the frame, counted in 8-byte words. */
typedef struct {
    uint8_t op, type, lanes, aux;
    uint8_t element_bytes, index_bytes;
    uint32_t out, a, b, c;
    union {
        int64_t imm; /* For control flow, the step to go to. */
        lane_kernel *kernel;
        libm_function *libm;
        lir_helper *helper;
    };
} interpreter_step;

/* Fills function->length + 1 steps. */
ebb_status ebb_interpreter_prepare(const lir_function *function, interpreter_step *steps,
                                   size_t *frame_bytes);

int64_t ebb_interpret(const interpreter_step *steps, const int64_t params[LIR_NPARAMS],
                      void *memory);

#endif
