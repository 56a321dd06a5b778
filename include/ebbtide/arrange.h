/* Making ranges, and rearranging elements. Each is NumPy's function of the same name. */
#ifndef EBBTIDE_ARRANGE_H
#define EBBTIDE_ARRANGE_H

#include "ebbtide/ops.h"

EBB_BEGIN_DECLS

/* `count` evenly spaced floats along a new first axis. The ends broadcast, and are met exactly. */
EBB_API ebb_val ebb_linspace(ebb_graph *g, ebb_val start, ebb_val stop, int64_t count,
                             bool endpoint);

EBB_API ebb_val ebb_squeeze(ebb_graph *g, ebb_val x, int axis);
EBB_API ebb_val ebb_swapaxes(ebb_graph *g, ebb_val x, int first, int second);
EBB_API ebb_val ebb_flip(ebb_graph *g, ebb_val x, int axis);
EBB_API ebb_val ebb_roll(ebb_graph *g, ebb_val x, ebb_val shift, int axis); /* An integer scalar. */
EBB_API ebb_val ebb_tile(ebb_graph *g, ebb_val x, int64_t copies, int axis);   /* a b a b */
EBB_API ebb_val ebb_repeat(ebb_graph *g, ebb_val x, int64_t copies, int axis); /* a a b b */
EBB_API ebb_val ebb_diff(ebb_graph *g, ebb_val x, int axis);

/* Both pad one axis: with the scalar `value`, or with elements of x. */
typedef enum ebb_padding {
    EBB_PAD_EDGE,      /* a a | a b c */
    EBB_PAD_REFLECT,   /* c b | a b c */
    EBB_PAD_SYMMETRIC, /* b a | a b c */
    EBB_PAD_WRAP       /* b c | a b c */
} ebb_padding;
EBB_API ebb_val ebb_pad(ebb_graph *g, ebb_val x, int axis, int64_t before, int64_t after,
                        ebb_val value);
EBB_API ebb_val ebb_extend(ebb_graph *g, ebb_val x, int axis, int64_t before, int64_t after,
                           ebb_padding how);

/* These work on the last two axes. Diagonal k is above the main one if k is positive. */
EBB_API ebb_val ebb_diagonal(ebb_graph *g, ebb_val x, int64_t k);   /* (..., m, n) -> (..., d) */
EBB_API ebb_val ebb_diag_embed(ebb_graph *g, ebb_val x, int64_t k); /* (..., d) -> (..., n, n) */
EBB_API ebb_val ebb_tril(ebb_graph *g, ebb_val x, int64_t k);
EBB_API ebb_val ebb_triu(ebb_graph *g, ebb_val x, int64_t k);

/* Booleans that are true on and below diagonal k. It takes no memory unless it is a result. */
EBB_API ebb_val ebb_tri(ebb_graph *g, int64_t rows, int64_t columns, int64_t k);

EBB_END_DECLS
#endif
