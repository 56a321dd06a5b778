/* Rough costs, from shapes alone, for choosing between ways to run a body. */
#ifndef EBB_REWRITE_COST_H
#define EBB_REWRITE_COST_H

#include "graph/body.h"
#include "rewrite/thresholds.h"

/* The work of one element of an operation, where an addition is 1. */
int ebb_op_weight(ebb_opcode op);

/* Covers nested bodies too. */
typedef struct {
    double work;
    double wide_work;  /* The part that is on arrays long enough to vectorise by themselves. */
    double array_work; /* The part that is on arrays too large for registers. */
    int64_t longest_map;
    bool has_while;
    bool has_kernel;   /* Other than checks. */
    bool has_callback; /* Whose calls must stay in order, on the caller's thread. */
    bool has_f64;
    bool pushes;
} ebb_cost;

ebb_cost ebb_body_cost(const ebb_body *body);

#endif
