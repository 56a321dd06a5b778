/* The places where an equation's graph chooses between two sides, and the equation with those
 * choices held. */
#ifndef EBB_DIFFEQ_SIDES_H
#define EBB_DIFFEQ_SIDES_H

#include "diffeq/step.h"
#include "transform/flow.h"

bool ebb_is_literal_zero(const ebb_body *body, uint32_t index);

/* Whether a node is a rounding to whole numbers, or a remainder of floats. */
bool ebb_rounds(const ebb_node *node);

/* Whether a node has a kink or a jump of its own. */
bool ebb_chooses(const ebb_body *body, const ebb_node *node);

/* Whether f, which may be NULL, has such a node. */
bool ebb_has_choice(const ebb_closure *f);

/* A copy of f in which every choice shows: both branches of a conditional are taken, short loops
 * are unrolled, searches keep their derivatives, extremes and sign bits are comparisons, and checks
 * and prints are gone. It is f itself if that makes no choice. */
const ebb_closure *ebb_ode_opened(ebb_graph *outer, const ebb_closure *f);

/* Whether a marked value is compared or rounded within a loop or a branch. */
bool ebb_hides_threshold(const ebb_flow *moving);

/* A threshold is a choice that moves with t or y. `read` takes t, all of y in one vector, which
 * thresholds to hold, and their sides. It gives these. Each gap is zero on its threshold. A slight
 * rate would have moved y by one tolerance since the start. */
enum {
    EBB_READ_SIDES,
    EBB_READ_GAPS,
    EBB_READ_SLOPE,
    EBB_READ_JUMP_GAPS,
    EBB_READ_SLIGHT,
    EBB_READ_COUNT
};

struct ebb_ode_thresholds {
    const ebb_closure *read;
    int64_t njumps;  /* So many come first, at which the field may jump. The others are kinks. */
    bool has_hidden; /* There are more, within loops, which `read` does not show. */
};

/* Those of the equation as this step sees it. NULL if there are none. */
const ebb_ode_thresholds *ebb_ode_find_thresholds(ebb_graph *g, const ebb_ode_plan *plan,
                                                  const ebb_ode_step *step);

#endif
