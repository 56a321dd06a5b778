/* The interpreter's arithmetic: a loop over lanes for each operation and type. */
#ifndef EBB_BACKEND_LANE_KERNELS_H
#define EBB_BACKEND_LANE_KERNELS_H

#include "compile/lir.h"

typedef void lane_kernel(void *restrict out, const void *a, const void *b, const void *c,
                         int lanes);

/* `operand` is the type of operand a. NULL if the instruction is not lane-by-lane arithmetic. */
lane_kernel *ebb_lane_kernel(const lir_ins *ins, ebb_dtype operand);

/* The C library's function for a LIR_MATH instruction. Both back ends call the same one. */
typedef void libm_function(void);
libm_function *ebb_libm_function(const lir_ins *ins);

static inline int lir_element_bytes(int type) {
    if (type == EBB_BOOL)
        return 1;
    return type == EBB_I64 || type == EBB_F64 ? 8 : 4;
}

/* Of an element in memory. */
static inline int lir_stored_bytes(const lir_ins *access) {
    bool narrow = access->aux && (access->op == LIR_LOAD || access->op == LIR_STORE);
    return narrow ? access->aux : lir_element_bytes(access->type);
}

#endif
