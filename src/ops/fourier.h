#ifndef EBB_OPS_FOURIER_H
#define EBB_OPS_FOURIER_H

#include "ebbtide/fourier.h"

/* As ebb_fft of pairs, but along any axis other than the pairs' own. `axis` is not negative. */
ebb_val ebb_fft_along(ebb_graph *g, ebb_val pairs, int axis, bool inverse);

#endif
