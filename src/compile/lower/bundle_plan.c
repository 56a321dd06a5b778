/* Finding costly scalar operations that can share a vector, and an order in which they meet.
 *
 * A node's level is the most costly operations on any path to it, itself included. Two costly nodes
 * on one level cannot depend on each other, and bundles of them cannot form a cycle. A bundle runs
 * where its first member stood, and what its other members need moves up with it. */
#include <stdlib.h>

#include "base/types.h"
#include "compile/lower/plan.h"
#include "compile/vector_math.h"

typedef struct {
    uint32_t level;
    uint32_t fence;        /* 1 + the last of its ancestors that cannot move. */
    uint32_t leader, next; /* Of its bundle, or 0. Node 0 has no operands, so it is in none. */
    bool placed;
} node_place;

/* Sorted by its words in turn, of which the last is a node. */
typedef struct {
    uint32_t words[4];
} sort_key;

typedef struct {
    const ebb_body *body;
    body_plan *plan;
    node_place *places;
    sort_key *keys;
    uint32_t *order;
    uint32_t length;
} scheduler;

static int compare_keys(const void *left, const void *right) {
    const sort_key *a = left, *b = right;
    int word = 0;
    while (word < 3 && a->words[word] == b->words[word])
        word++;
    return (a->words[word] > b->words[word]) - (a->words[word] < b->words[word]);
}

static bool is_costly(const ebb_node *node, const node_plan *plan) {
    ebb_opcode op = node->prim->op;
    if (op == EBB_OP_DIV || op == EBB_OP_SQRT)
        return plan->small && plan->size && ebb_is_float(node->type.dtype);
    return ebb_op_is_math(op) && plan->size && plan->size < EBB_FEWEST_PACKED;
}

static bool can_move(const ebb_node *node, const node_plan *plan) {
    return plan->role == ROLE_DEFERRED ||
           (plan->role == ROLE_SERIAL && plan->small && node->prim->op != EBB_OP_OTHER &&
            node->prim->op <= EBB_OP_REDUCE);
}

static bool has_enough_to_bundle(const ebb_body *body, const body_plan *plan) {
    int64_t scalars = 0;
    for (uint32_t index = body->ninputs; index < body->nnodes; index++)
        if (is_costly(&body->nodes[index], &plan->nodes[index]))
            scalars += plan->nodes[index].size;
    return scalars >= EBB_FEWEST_PACKED;
}

/* Keys the costly nodes by what a bundle's members must share. Returns how many there are. */
static uint32_t find_levels(scheduler *s) {
    uint32_t count = 0;
    for (uint32_t index = s->body->ninputs; index < s->body->nnodes; index++) {
        const ebb_node *node = &s->body->nodes[index];
        const node_plan *plan = &s->plan->nodes[index];
        node_place *place = &s->places[index];
        for (uint32_t i = 0; i < node->nin; i++) {
            const node_place *operand = &s->places[node->in[i]];
            place->level = operand->level > place->level ? operand->level : place->level;
            place->fence = operand->fence > place->fence ? operand->fence : place->fence;
        }
        if (plan->role != ROLE_GIVEN && !can_move(node, plan))
            place->fence = index + 1;
        if (!is_costly(node, plan))
            continue;
        uint32_t kind = 2 * node->prim->op + (node->type.dtype == EBB_F64);
        s->keys[count++] = (sort_key){{place->fence, ++place->level, kind, index}};
    }
    return count;
}

static bool may_share(const scheduler *s, const sort_key *a, const sort_key *b) {
    const node_plan *plans = s->plan->nodes;
    return a->words[0] == b->words[0] && a->words[1] == b->words[1] && a->words[2] == b->words[2] &&
           plans[a->words[3]].stage == plans[b->words[3]].stage;
}

/* Returns whether there is any. */
static bool form_bundles(scheduler *s, uint32_t count) {
    node_plan *plans = s->plan->nodes;
    const sort_key *keys = s->keys;
    bool any = false;
    qsort(s->keys, count, sizeof *s->keys, compare_keys);
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        int64_t lanes = 0;
        while (end < count && may_share(s, &keys[first], &keys[end]) &&
               lanes + plans[keys[end].words[3]].size <= EBB_MOST_BUNDLED)
            lanes += plans[keys[end++].words[3]].size;
        for (uint32_t i = first; i < end && lanes >= EBB_FEWEST_PACKED; i++) {
            node_place *member = &s->places[keys[i].words[3]];
            member->leader = keys[first].words[3];
            member->next = i + 1 < end ? keys[i + 1].words[3] : 0;
            any = plans[keys[i].words[3]].bundled = true;
        }
    }
    return any;
}

/* On each level the bundles come first, and then the rest in program order. */
static uint32_t add_needed(scheduler *s, uint32_t count, uint32_t index) {
    node_place *place = &s->places[index];
    if (place->placed || !can_move(&s->body->nodes[index], &s->plan->nodes[index]))
        return count;
    place->placed = true;
    s->keys[count] =
        (sort_key){{place->level, !place->leader, place->leader ? place->leader : index, index}};
    return count + 1;
}

static void place_bundle(scheduler *s, uint32_t leader) {
    uint32_t count = add_needed(s, 0, leader);
    for (uint32_t done = 0; done < count; done++) {
        uint32_t index = s->keys[done].words[3];
        const ebb_node *node = &s->body->nodes[index];
        for (uint32_t i = 0; i < node->nin; i++)
            count = add_needed(s, count, node->in[i]);
        if (s->places[index].leader)
            count = add_needed(s, count, s->places[index].leader);
        if (s->places[index].next)
            count = add_needed(s, count, s->places[index].next);
    }
    qsort(s->keys, count, sizeof *s->keys, compare_keys);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t index = s->keys[i].words[3];
        node_plan *plan = &s->plan->nodes[index];
        plan->joins_step = plan->bundled && s->places[index].leader != index;
        if (plan->role == ROLE_SERIAL)
            s->order[s->length++] = index;
    }
}

bool ebb_bundle_scalars(ebb_arena *arena, const ebb_body *body, body_plan *plan, uint32_t length) {
    if (!has_enough_to_bundle(body, plan))
        return true;
    scheduler s = {.body = body,
                   .plan = plan,
                   .places = ebb_arena_calloc(arena, body->nnodes, sizeof *s.places),
                   .keys = ebb_arena_alloc(arena, body->nnodes * sizeof *s.keys),
                   .order = ebb_arena_alloc(arena, length * sizeof *s.order)};
    if (!s.places || !s.keys || !s.order)
        return false;
    if (!form_bundles(&s, find_levels(&s)))
        return true;
    for (uint32_t at = 0; at < length; at++) {
        uint32_t index = plan->order[at];
        node_place *place = &s.places[index];
        if (place->leader)
            place_bundle(&s, index);
        else if (!place->placed)
            s.order[s.length++] = index;
        place->placed = true;
    }
    plan->order = s.order;
    return true;
}
