/* Sliding weights over several axes. */
#ifndef EBB_OPS_CONVOLUTION_H
#define EBB_OPS_CONVOLUTION_H

#include "ops/axes.h"

/* x: (groups, members, channels, sizes...). weights: (groups, features, channels, widths...).
 * result[g, m, f, i...] is the sum over c and j... of weights[g, f, c, j...] times
 * x[g, m, c, i stride + j spacing...], wherever all the weights fit. `strides` and `spacings` have
 * one positive number for each axis after the third. With `channels_last`, the third axis of x and
 * of the result comes last instead. */
ebb_val ebb_slide(ebb_graph *g, ebb_val x, ebb_val weights, const int64_t *strides,
                  const int64_t *spacings, bool channels_last);

/* As ebb_correlate, with so many more results where the weights overhang each end of x. Weights
 * that overhang add nothing, even if they are not finite. */
ebb_val ebb_correlate_past_ends(ebb_graph *g, ebb_val x, ebb_val weights, int64_t before,
                                int64_t after);

#endif
