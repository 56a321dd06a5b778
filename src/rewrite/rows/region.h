/* A *region* is a set of nodes that can each be cut along one axis, so that a block of a node needs
 * only the same block of the others. That axis is one of the node's *loop*: the axes of its result,
 * or of its operand if it is a reduction or a scatter, and for a product then the axis that it
 * sums. */
#ifndef EBB_REWRITE_ROWS_REGION_H
#define EBB_REWRITE_ROWS_REGION_H

#include "graph/masked_matmul.h"

enum { UNCUT = -1, UNCUTTABLE = -2 };

typedef enum {
    BEFORE, /* It needs nothing of the region. */
    INSIDE,
    FOLDED, /* Each block gives a term of it. */
    AFTER
} standing;

typedef struct {
    uint8_t standing;
    int8_t cut;         /* The axis of its loop. */
    bool follows_sweep; /* Without blocks, a loop over a whole array would end before it starts. */
    bool leaves;        /* It is a result of the map. */
    bool live;          /* Such a result needs it. */
} row_facts;

typedef struct {
    const ebb_body *body;
    row_facts *nodes;
    int64_t length; /* Of the axis that is cut. One merged with later axes has a multiple. */
    int64_t rows;   /* In a block. */
} region;

/* In how many stretches of memory a block along this axis lies. */
static inline int64_t pieces_of_block(ebb_type type, int axis) {
    int64_t pieces = 1;
    for (int before = 0; before < axis; before++)
        pieces *= type.shape[before];
    return pieces;
}

/* The axis of the result, or of operand i, that is axis `cut` of the node's loop. */
int ebb_cut_of_result(const ebb_body *body, const ebb_node *node, int cut);
int ebb_cut_of_operand(const region *r, const ebb_node *node, uint32_t i, int cut);

/* Which operand numbers the rows, if the node gathers from or scatters to each row in turn, as in
 * x[arange(n), labels]. Otherwise 0. */
uint32_t ebb_row_counter(const ebb_body *body, const ebb_node *node);

/* Whether a node from before the region is better made in blocks, along this axis, than sliced. */
bool ebb_is_made_in_blocks(const region *r, const ebb_node *node, int axis);

/* Whether the terms of a folded node are added up as they come, rather than stacked. */
bool ebb_adds_blocks(const ebb_node *node);

/* False if no region would gain, or after an error. */
bool ebb_find_region(ebb_graph *g, const ebb_body *body, region *found);

#endif
