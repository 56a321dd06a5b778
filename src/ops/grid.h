/* Reading between the elements of an array. The `count` coordinates broadcast against each other,
 * and stand for the first axes of `values`. The result has their shape, then its other axes. */
#ifndef EBB_OPS_GRID_H
#define EBB_OPS_GRID_H

#include "ops/axes.h"

/* What lies beyond the ends of a b c. */
typedef enum {
    EBB_GRID_CONSTANT, /* `beyond` */
    EBB_GRID_NEAREST,  /* a a | a b c */
    EBB_GRID_MIRROR,   /* c b | a b c */
    EBB_GRID_REFLECT,  /* b a | a b c */
    EBB_GRID_WRAP      /* b c | a b c */
} ebb_grid_edge;

/* Coordinates are fractional indices. The value is multilinear, or else the nearest element's. */
ebb_val ebb_grid_sample(ebb_graph *g, ebb_val values, const ebb_val *coordinates, size_t count,
                        bool linear, ebb_grid_edge edge, ebb_val beyond);

/* The elements along axis d lie at the vector knots[d], which rises or falls. Beyond the ends the
 * value is `beyond`, or is extrapolated if that is no value. */
ebb_val ebb_grid_interpolate(ebb_graph *g, ebb_val values, const ebb_val *knots,
                             const ebb_val *coordinates, size_t count, bool linear, ebb_val beyond);

#endif
