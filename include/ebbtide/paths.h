/* Paths that drive differential equations: interpolated data, and Brownian motion.
 *
 * Data has a first axis as long as `ts`, a strictly rising vector, and NaN where it is missing. */
#ifndef EBBTIDE_PATHS_H
#define EBBTIDE_PATHS_H

#include "ebbtide/graph.h"

EBB_BEGIN_DECLS

/* The path or its derivative at times `t` of any shape. The end pieces go on beyond the ends, and
 * `left` picks the earlier piece at a knot. A cubic has a row for each piece in each of its four
 * `coefficients`, highest power first, as a polynomial in the time since that piece began. */
EBB_API ebb_val ebb_path_linear(ebb_graph *g, ebb_val ts, ebb_val ys, ebb_val t, bool left,
                                bool derivative);
EBB_API ebb_val ebb_path_cubic(ebb_graph *g, ebb_val ts, const ebb_val *coefficients, ebb_val t,
                               bool left, bool derivative);

/* ys with a missing first row taken from `first`, unless that is no value; and with `hold_last`,
 * a missing last row taken from the last that was seen. */
EBB_API ebb_val ebb_path_fill_ends(ebb_graph *g, ebb_val ys, ebb_val first, bool hold_last);

/* ys with gaps filled by the last value seen; or by straight lines, where there are two ends. */
EBB_API ebb_val ebb_path_fill_forward(ebb_graph *g, ebb_val ys);
EBB_API ebb_val ebb_path_fill_linear(ebb_graph *g, ebb_val ts, ebb_val ys);

/* The four coefficients of the cubic whose slope at each point is the backward difference. At the
 * first it is `slope0`, or the forward difference if that is no value. */
EBB_API void ebb_path_hermite(ebb_graph *g, ebb_val ts, ebb_val ys, ebb_val slope0,
                              ebb_val *coefficients);

/* W(t) - W(t0) on one Brownian path over [t0, t1], which the key fixes. It is found by bisection,
 * in no memory, and has the right law for times that are at least `tolerance` apart. A time outside
 * stops the program with EBB_ERR_VALUE. */
EBB_API ebb_val ebb_brownian_tree(ebb_graph *g, ebb_val key, ebb_type type, ebb_val t0, ebb_val t1,
                                  ebb_val tolerance, ebb_val t);

/* An increment that is independent of that over any other interval, even one that overlaps: much
 * cheaper, and right only for steps that are never taken again. */
EBB_API ebb_val ebb_brownian_increment(ebb_graph *g, ebb_val key, ebb_type type, ebb_val start,
                                       ebb_val end);

/* The space-time Levy area that goes with that increment: the path's mean height above its chord.
 */
EBB_API ebb_val ebb_brownian_area(ebb_graph *g, ebb_val key, ebb_type type, ebb_val start,
                                  ebb_val end);

/* Sets `results` to the increment and the space-time Levy area from `start` to `end`, on a tree
 * that keeps both. It is another path than ebb_brownian_tree's for the same key. */
EBB_API void ebb_brownian_tree_with_area(ebb_graph *g, ebb_val key, ebb_type type, ebb_val t0,
                                         ebb_val t1, ebb_val tolerance, ebb_val start, ebb_val end,
                                         ebb_val *results);

EBB_END_DECLS
#endif
