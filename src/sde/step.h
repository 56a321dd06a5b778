/* One Ito-Taylor step, given its stochastic integrals. */
#ifndef EBB_SDE_STEP_H
#define EBB_SDE_STEP_H

#include "ebbtide/sde.h"
#include "graph/prims.h"

/* Ito integrals over a step, where the first index belongs to the innermost integral. */
typedef struct {
    ebb_val w;   /* [m] */
    ebb_val wt;  /* [m]: of W dt. Wagner and Platen's scheme alone needs it. */
    ebb_val ww;  /* [m, m]. No value takes the noise to commute, and so needs only w. */
    ebb_val www; /* [m, m, m], likewise. */
} ebb_sde_integrals;

/* What the graph of b shows. All false is always right. */
typedef struct {
    bool additive;  /* b does not depend on x. */
    bool diagonal;  /* b is square, and zero off its diagonal. */
    bool decoupled; /* No column depends on a component that another column moves. */
} ebb_noise_structure;

/* `noise` takes (x[d], t) and gives b[d, m]. */
ebb_noise_structure ebb_noise_structure_of(ebb_graph *g, const ebb_closure *noise);

/* Whether the noise (x, dw, t) -> b dw has a bracket at x and the first time, or near x at the
 * second. */
ebb_val ebb_fails_to_commute(ebb_graph *outer, const ebb_closure *product, ebb_val y,
                             const ebb_val times[2]);

typedef struct {
    const ebb_closure *drift, *noise; /* (x[d], t) -> a[d], and b[d, m]. */
    ebb_sde_scheme scheme;
    ebb_noise_structure structure;
    bool stratonovich; /* Only for Milstein's scheme, with no `ww`. */
} ebb_sde_stepper;

/* The state after a step of h from (x, t). t and h are scalars of x's element type. */
ebb_val ebb_sde_step(ebb_graph *g, const ebb_sde_stepper *stepper, ebb_val x, ebb_val t, ebb_val h,
                     const ebb_sde_integrals *integrals);

/* Checks the scheme and closures against the type of a state, and finds the noise's structure.
 * False after an error. */
bool ebb_sde_stepper_for(ebb_graph *g, const ebb_sde *sde, ebb_type state, ebb_sde_stepper *out);

/* Whether a closure takes such a state and a time, and has one result; if not, records an error. */
bool ebb_sde_accepts(ebb_graph *g, const char *role, const ebb_closure *f, ebb_type state);

/* That result. */
ebb_val ebb_sde_evaluate(ebb_graph *g, const ebb_closure *f, ebb_val x, ebb_val t);

#endif
