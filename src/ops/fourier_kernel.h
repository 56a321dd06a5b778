#ifndef EBB_OPS_FOURIER_KERNEL_H
#define EBB_OPS_FOURIER_KERNEL_H

#include "graph/prim.h"

/* Runs the fft primitive, in doubles. Its one param says whether it is the inverse. */
ebb_status ebb_fft_run(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers);

#endif
