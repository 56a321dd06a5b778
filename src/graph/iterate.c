#include "graph/iterate.h"

#include "graph/prims.h"

void ebb_iterate(ebb_graph *g, ebb_advance_fn *advance, const void *context, ebb_val *state,
                 size_t count) {
    ebb_val *next = ebb_graph_alloc(g, count, sizeof *next);
    if (!next) {
        ebb_poison_all(state, count);
        return;
    }
    ebb_graph *body = ebb_nest(g);
    for (size_t i = 0; i < count; i++)
        next[i] = ebb_input(body, ebb_type_of(g, state[i]));
    advance(body, context, next);
    for (size_t i = 0; i < count; i++)
        next[i] = ebb_conform(body, next[i], ebb_type_of(g, state[i]));
    ebb_loop(g, ebb_nest_close(body, next, count), state, next);
    for (size_t i = 0; i < count; i++)
        state[i] = next[i];
}
