/* How each node of an equation depends on time. */
#ifndef EBB_DIFFEQ_TIME_KINDS_H
#define EBB_DIFFEQ_TIME_KINDS_H

#include "transform/frame.h"

/* More switches than this in one array are left to the controller. */
enum { EBB_MOST_SWITCHES = 512 };

/* EBB_TIMED is piecewise linear in time alone, and EBB_CURVED any other function of it. */
typedef enum { EBB_FIXED, EBB_TIMED, EBB_CURVED, EBB_OF_STATE } ebb_time_kind;

/* Where a curved node may make a pulse: nowhere; at a wave's crests and troughs, if it is compared;
 * or wherever its operand is zero, or a wave's is a multiple of a right angle. */
typedef enum { EBB_NOWHERE, EBB_AT_CRESTS, EBB_AT_ZEROS } ebb_pulses;

static inline bool ebb_is_wave(const ebb_node *node) {
    return node->prim->op == EBB_OP_SIN || node->prim->op == EBB_OP_COS;
}

/* The kind of each node of f, whose input `time` is the time. NULL if none of them switches or
 * makes a pulse. */
const ebb_time_kind *ebb_time_kinds(ebb_graph *g, const ebb_closure *f, uint32_t time);

/* For each node. */
const ebb_pulses *ebb_find_pulses(ebb_graph *g, const ebb_body *body, const ebb_time_kind *kinds);

/* Marks the timed nodes in which time has not been rounded. Any other may still be on the old side
 * of a switch just after it. */
const bool *ebb_find_exact_times(ebb_graph *g, const ebb_body *body, const ebb_time_kind *kinds);

#endif
