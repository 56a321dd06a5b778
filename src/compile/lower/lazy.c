/* Formulas often have a costly side for rare arguments, such as a far tail. A vector that holds
 * none of those jumps over it. */
#include "compile/lower/element.h"

enum { MOST_LISTED = 32 };

typedef struct {
    uint32_t index, reads;
} listed;

/* One side of a selection: the work that only it needs, and the nodes that this work reads. */
typedef struct {
    int work, nopen, nshared;
    listed open[MOST_LISTED]; /* Rising, and some of their readers may be still to come. */
    uint32_t shared[MOST_LISTED];
} side;

static bool note_read(const frame *f, side *s, uint32_t index) {
    if (ebb_body_literal(f->body, index))
        return true;
    int at = s->nopen;
    while (at && s->open[at - 1].index > index)
        at--;
    if (at && s->open[at - 1].index == index) {
        s->open[at - 1].reads++;
        return true;
    }
    if (s->nopen + s->nshared == MOST_LISTED)
        return false;
    for (int i = s->nopen++; i > at; i--)
        s->open[i] = s->open[i - 1];
    s->open[at] = (listed){index, 1};
    return true;
}

static bool is_worth_skipping(const frame *f, uint32_t root, side *s) {
    s->work = s->nopen = s->nshared = 0;
    note_read(f, s, root);
    while (s->nopen) {
        listed last = s->open[--s->nopen];
        const ebb_node *node = &f->body->nodes[last.index];
        const node_plan *plan = &f->plan.nodes[last.index];
        if (plan->role != ROLE_DEFERRED || last.reads < plan->nreaders ||
            !ebb_op_is_elementwise(node->prim->op)) {
            s->shared[s->nshared++] = last.index;
            continue;
        }
        s->work += ebb_op_weight(node->prim->op);
        for (uint32_t i = 0; i < node->nin; i++)
            if (!note_read(f, s, node->in[i]))
                return false;
    }
    return s->work >= LEAST_SKIPPED_WORK;
}

/* What is made in the branch cannot be used after it, so all that is shared is made first. */
static lir_ref where_taken(frame *f, uint32_t root, const position *at, lir_ref condition,
                           bool negated) {
    lir_builder *b = f->lw->b;
    side s;
    if (!is_worth_skipping(f, root, &s))
        return ebb_element(f, root, at);
    lir_ref shared[MOST_LISTED];
    for (int i = 0; i < s.nshared; i++)
        shared[i] = ebb_element(f, s.shared[i], at);
    for (int i = 0; i < s.nshared; i++) {
        f->nodes[s.shared[i]].memo = shared[i];
        f->nodes[s.shared[i]].memo_position = at->id;
    }
    ebb_dtype dtype = ebb_machine_type(f->body->nodes[root].type.dtype);
    lir_ref result = ebb_lir_var(b, dtype, ebb_lir_lanes(b, condition));
    ebb_lir_set(b, result, ebb_lir_int(b, dtype, 0));
    lir_ref taken = negated ? ebb_lir_unary(b, LIR_NOT, condition) : condition;
    ebb_lir_if(b, ebb_lir_unary(b, LIR_ANY, taken));
    ebb_lir_set(b, result, ebb_element(f, root, at));
    ebb_lir_end(b);
    return ebb_lir_get(b, result);
}

lir_ref ebb_select_lazily(frame *f, const ebb_node *node, const position *at) {
    lir_ref condition = ebb_element(f, node->in[0], at), sides[2];
    bool varies = ebb_lir_lanes(f->lw->b, condition) > 1;
    for (int i = 0; i < 2; i++)
        sides[i] = varies ? where_taken(f, node->in[1 + i], at, condition, i)
                          : ebb_element(f, node->in[1 + i], at);
    return ebb_lir_select(f->lw->b, condition, sides[0], sides[1]);
}
