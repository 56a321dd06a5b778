/* The native back end: x86-64 with AVX2, FMA and BMI2, under the System V calling convention. */
#ifndef EBB_BACKEND_NATIVE_H
#define EBB_BACKEND_NATIVE_H

#include "backend/code_pool.h"
#include "compile/lir.h"

typedef int64_t native_function(const int64_t params[LIR_NPARAMS], void *frame);

typedef struct {
    const void *start; /* Of machine code, or of the interpreter's steps. */
    size_t code_bytes, frame_bytes;
} entry_point;

/* Fills an entry for each function, and gives the pages that hold them all. */
ebb_status ebb_native_compile(ebb_context *ctx, const lir_function *functions, size_t nfunctions,
                              entry_point *entries, code_block *out);

#endif
