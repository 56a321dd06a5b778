/* Finding where the float conditions of events first cross zero within a step. */
#ifndef EBB_DIFFEQ_CROSSINGS_H
#define EBB_DIFFEQ_CROSSINGS_H

#include "diffeq/outcome.h"

static inline bool ebb_event_is_boolean(const ebb_ode_event *event) {
    return ebb_closure_output_type(event->condition, 0).dtype == EBB_BOOL;
}

/* Events go by their numbers, and -1 is none. */
static inline ebb_val ebb_is_event(ebb_graph *g, ebb_val which, size_t number) {
    return ebb_eq(g, which, ebb_i64(g, (int64_t)number));
}

static inline ebb_val ebb_any_event(ebb_graph *g, ebb_val which) {
    return ebb_ge(g, which, ebb_i64(g, 0));
}

/* Its condition at s, as a boolean or f64; and whether it fires between two such values. */
ebb_val ebb_event_value(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_event *event,
                        ebb_val s, const ebb_val *y);
ebb_val ebb_event_fires(ebb_graph *g, const ebb_ode_event *event, ebb_val before, ebb_val after);

/* The lists have a value for each event. */
typedef struct {
    const ebb_ode_plan *plan;
    const ebb_ode_step *step;
    const ebb_val *watched; /* Whether to look for its crossing. No value for a boolean. */
    const ebb_val *after;   /* Its condition where the step ends. */
    ebb_val *before;        /* And where it begins; afterwards, shortly before any crossing. */
    ebb_val stride;         /* How far apart to read them. It goes from each step to the next. */
    ebb_val jumps;          /* No value at first; see ebb_ode_field_jumps. */
} ebb_event_search;

/* Moves the outcome back to the first crossing, and returns that event's number. If a condition
 * turns NaN first, that is the place, and the number is the count of events. */
ebb_val ebb_find_crossing(ebb_graph *g, ebb_event_search *search, ebb_ode_outcome *outcome);

#endif
