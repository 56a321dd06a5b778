#include "diffeq/sides.h"

#include <math.h>

#include "analysis/unrolling.h"
#include "diffeq/mass.h"
#include "diffeq/step_sizes.h"
#include "ebbtide/numeric.h"

enum { RECTIFIER_DEPTH = 5, LONGEST_OPENED_LOOP = 16 };

static bool compares(const ebb_node *node) {
    return node->prim->op == EBB_OP_LT || node->prim->op == EBB_OP_LE;
}

static bool has_kink(const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    return op == EBB_OP_ABS || op == EBB_OP_MIN || op == EBB_OP_MAX;
}

bool ebb_rounds(const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    return (op >= EBB_OP_FLOOR && op <= EBB_OP_RINT) || op == EBB_OP_FMOD ||
           (op == EBB_OP_CONVERT && ebb_is_integer(node->type.dtype));
}

bool ebb_chooses(const ebb_body *body, const ebb_node *node) {
    return (compares(node) || has_kink(node) || ebb_rounds(node)) &&
           ebb_is_float(body->nodes[node->in[0]].type.dtype) && ebb_type_size(node->type) > 0;
}

/* ---- Opening ---- */

static uint32_t before_broadcast(const ebb_body *body, uint32_t index) {
    while (body->nodes[index].prim->op == EBB_OP_BROADCAST ||
           body->nodes[index].prim->op == EBB_OP_RESHAPE)
        index = body->nodes[index].in[0];
    return index;
}

static bool finds_extreme(const ebb_node *node) {
    return node->prim->op == EBB_OP_REDUCE && ebb_is_float(node->type.dtype) &&
           (node->params[0] == EBB_COMBINE_MAX || node->params[0] == EBB_COMBINE_MIN);
}

/* If the node is `x == max(x)`, as in argmax, or the same with min: that reduction. */
static const ebb_node *matched_extreme(const ebb_body *body, const ebb_node *node) {
    for (int k = 0; node->prim->op == EBB_OP_EQ && k < 2; k++) {
        const ebb_node *other = &body->nodes[before_broadcast(body, node->in[k])];
        if (finds_extreme(other) && other->in[0] == node->in[1 - k])
            return other;
    }
    return NULL;
}

static bool tests_sign_bit(const ebb_body *body, const ebb_node *node) {
    if (node->prim->op != EBB_OP_LT || !ebb_is_literal_zero(body, node->in[1]))
        return false;
    const ebb_node *bits = &body->nodes[node->in[0]];
    return bits->prim->op == EBB_OP_BITCAST && ebb_is_float(body->nodes[bits->in[0]].type.dtype);
}

/* Whether the body has exp(x - something), as a softmax of x does. */
static bool has_shifted_exp(const ebb_body *body, uint32_t x) {
    for (uint32_t i = x; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        const ebb_node *shifted = node->prim->op == EBB_OP_EXP ? &body->nodes[node->in[0]] : NULL;
        if (shifted && shifted->prim->op == EBB_OP_SUB && shifted->in[0] == x)
            return true;
    }
    return false;
}

/* The extreme that a softmax subtracts cancels, and so makes no kink. */
static bool hides_choice(const ebb_body *body, const ebb_node *node) {
    if (!finds_extreme(node))
        return matched_extreme(body, node) || tests_sign_bit(body, node);
    const ebb_node *x = &body->nodes[node->in[0]];
    return ebb_type_size(x->type) > 1 && x->prim->op != EBB_OP_STOP_GRADIENT &&
           !has_shifted_exp(body, node->in[0]);
}

static size_t reduced_axes(const ebb_node *node, int *axes) {
    size_t count = 0;
    for (int axis = 0; axis < EBB_MAX_RANK; axis++)
        if (node->params[1] >> axis & 1)
            axes[count++] = axis;
    return count;
}

/* The reduction that `like` makes, by another rule, with the axes kept. */
static ebb_val reduced(ebb_graph *g, const ebb_node *like, ebb_val x, ebb_combine how) {
    int axes[EBB_MAX_RANK];
    size_t naxes = reduced_axes(like, axes);
    x = ebb_reduce(g, x, how, axes, naxes);
    for (size_t k = 0; k < naxes; k++)
        x = ebb_expand_dims(g, x, axes[k]);
    return x;
}

/* Whether each element is ahead, as a comparison with the best of the others. A tie has one leader.
 */
static ebb_val is_ahead(ebb_graph *g, const ebb_node *extreme, ebb_val x) {
    ebb_type type = ebb_type_of(g, x);
    ebb_val places = ebb_iota(g, EBB_I32, ebb_type_size(type));
    places = ebb_reshape(g, places, type.rank, type.shape);
    x = extreme->params[0] == EBB_COMBINE_MAX ? x : ebb_neg(g, x);
    ebb_val leads = ebb_eq(g, x, reduced(g, extreme, x, EBB_COMBINE_MAX));
    ebb_val last = reduced(g, extreme, ebb_where(g, leads, places, ebb_int(g, 0)), EBB_COMBINE_MAX);
    leads = ebb_eq(g, places, last);
    ebb_val first = reduced(g, extreme, ebb_where(g, leads, x, ebb_float(g, 0)), EBB_COMBINE_ADD);
    ebb_val rest = ebb_where(g, leads, ebb_float(g, -INFINITY), x);
    return ebb_le(g, ebb_where(g, leads, reduced(g, extreme, rest, EBB_COMBINE_MAX), first), x);
}

/* The reduction, as rounds of choices between two halves. */
static ebb_val by_halves(ebb_graph *g, const ebb_node *extreme, ebb_val x) {
    int axes[EBB_MAX_RANK];
    for (size_t k = reduced_axes(extreme, axes); k-- > 0;)
        for (int64_t n = ebb_dim(g, x, axes[k]); n > 1; n -= n / 2) {
            ebb_val low = ebb_slice_axis(g, x, axes[k], 0, n - n / 2);
            ebb_val high = ebb_slice_axis(g, x, axes[k], n / 2, n);
            x = (extreme->params[0] == EBB_COMBINE_MAX ? ebb_maximum : ebb_minimum)(g, low, high);
        }
    return ebb_reshape(g, x, extreme->type.rank, extreme->type.shape);
}

/* The value of a node that hides a choice, in terms that show it. */
static ebb_val shown(ebb_graph *g, const ebb_body *body, const ebb_node *node,
                     const ebb_val *values) {
    if (finds_extreme(node))
        return by_halves(g, node, values[node->in[0]]);
    const ebb_node *extreme = matched_extreme(body, node);
    if (!extreme)
        return ebb_lt(g, values[body->nodes[node->in[0]].in[0]], ebb_float(g, 0));
    const ebb_node *x = &body->nodes[extreme->in[0]];
    return is_ahead(g, extreme,
                    values[x->prim->op == EBB_OP_STOP_GRADIENT ? x->in[0] : extreme->in[0]]);
}

/* A loop need not end on the side that is not taken. */
static bool can_open(const ebb_node *node) {
    if (node->prim->op != EBB_OP_SWITCH && node->prim != &ebb_prim_checkpoint)
        return false;
    for (uint32_t j = 0; j < node->nbodies; j++)
        for (uint32_t i = 0; i < node->bodies[j]->nnodes; i++) {
            const ebb_node *inner = &node->bodies[j]->nodes[i];
            if (inner->prim->op == EBB_OP_WHILE || (inner->prim->guarded && inner->payload) ||
                (inner->prim->op == EBB_OP_SWITCH && !can_open(inner)))
                return false;
        }
    return true;
}

static bool has_choice(const ebb_body *body) {
    for (uint32_t i = body->ninputs; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        for (uint32_t j = 0; j < node->nbodies; j++)
            if (has_choice(node->bodies[j]))
                return true;
        if (ebb_chooses(body, node) || hides_choice(body, node))
            return true;
    }
    return false;
}

bool ebb_has_choice(const ebb_closure *f) {
    return f && has_choice(f->body);
}

static uint32_t array_behind(const ebb_body *body, uint32_t index) {
    for (;; index = body->nodes[index].in[0]) {
        ebb_opcode op = body->nodes[index].prim->op;
        if (op != EBB_OP_GATHER && op != EBB_OP_SLICE && op != EBB_OP_BROADCAST &&
            op != EBB_OP_RESHAPE)
            return index;
    }
}

/* A search stops the derivatives of its key and of its table, but where it switches has both. */
static const bool *find_lifted_stops(ebb_graph *g, const ebb_body *body) {
    bool *is_lifted = EBB_NEW(g, bool, body->nnodes);
    for (uint32_t i = body->ninputs; is_lifted && i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        if (!compares(node))
            continue;
        uint32_t a = array_behind(body, node->in[0]), b = array_behind(body, node->in[1]);
        if (body->nodes[a].prim->op == EBB_OP_STOP_GRADIENT &&
            body->nodes[b].prim->op == EBB_OP_STOP_GRADIENT)
            is_lifted[a] = is_lifted[b] = true;
    }
    return is_lifted;
}

static bool open_body(ebb_graph *g, const ebb_body *body, ebb_val *values);

static void open_branches(ebb_graph *g, const ebb_node *node, const ebb_val *values,
                          ebb_val *results) {
    const uint32_t *operand = node->in + (node->prim->op == EBB_OP_SWITCH);
    for (uint32_t j = 0; j < node->nbodies; j++) {
        const ebb_body *branch = node->bodies[j];
        ebb_val *own = EBB_NEW(g, ebb_val, branch->nnodes);
        for (uint32_t k = 0; own && k < branch->ninputs; k++)
            own[k] = values[*operand++];
        if (!open_body(g, branch, own))
            return;
        ebb_val is_taken = j ? ebb_ge(g, values[node->in[0]], ebb_int(g, j)) : EBB_NONE;
        for (uint32_t k = 0; k < branch->noutputs; k++) {
            ebb_val x = own[branch->outputs[k]];
            x = j ? ebb_where(g, is_taken, x, results[k]) : x;
            results[k] = ebb_with_weakness(g, x, node[1 + k].type);
        }
    }
}

/* False, with nothing emitted, unless the node is a short loop that makes choices. */
static bool open_loop(ebb_graph *g, const ebb_body *body, uint32_t index, ebb_val *values) {
    const ebb_node *node = &body->nodes[index];
    bool is_counted = node->prim->op == EBB_OP_SCAN || node->prim->op == EBB_OP_MAP;
    if (!is_counted || node->params[0] > LONGEST_OPENED_LOOP || node->bodies[0]->depth > 2 ||
        !has_choice(node->bodies[0]))
        return false;
    ebb_closure *f = ebb_unrolled(g, body, index);
    ebb_val *own = f && !f->ncaptures ? EBB_NEW(g, ebb_val, f->body->nnodes) : NULL;
    for (uint32_t k = 0; own && k < node->nin; k++)
        own[k] = values[node->in[k]];
    bool is_open = own && open_body(g, f->body, own);
    for (uint32_t k = 0; is_open && k < node->nresults; k++)
        values[index + 1 + k] = ebb_with_weakness(g, own[f->body->outputs[k]], node[1 + k].type);
    ebb_closure_release(f);
    return is_open;
}

/* `values` has a place for each node, and starts with the inputs. False after an error. */
static bool open_body(ebb_graph *g, const ebb_body *body, ebb_val *values) {
    const bool *is_lifted = find_lifted_stops(g, body);
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        if (ebb_graph_failed(g))
            break;
        if (is_lifted[i])
            values[i] = values[node->in[0]];
        else if (hides_choice(body, node))
            values[i] = ebb_with_weakness(g, shown(g, body, node, values), node->type);
        else if (can_open(node))
            open_branches(g, node, values, values + i + 1);
        else if (ebb_node_nresults(node) && !open_loop(g, body, i, values))
            ebb_inline_node(g, body, i, values);
    }
    return !ebb_graph_failed(g);
}

const ebb_closure *ebb_ode_opened(ebb_graph *outer, const ebb_closure *f) {
    if (!ebb_has_choice(f))
        return f;
    const ebb_body *body = f->body;
    ebb_val *values = EBB_NEW(outer, ebb_val, body->nnodes + body->noutputs);
    if (!values)
        return NULL;
    ebb_graph *g = ebb_nest(outer);
    size_t nargs = ebb_closure_ninputs(f);
    for (size_t i = 0; i < nargs; i++)
        values[i] = ebb_input(g, body->nodes[i].type);
    ebb_capture_values(g, f, values + nargs);
    open_body(g, body, values);
    ebb_val *results = values + body->nnodes;
    for (uint32_t k = 0; k < body->noutputs; k++)
        results[k] = values[body->outputs[k]];
    return ebb_nest_close(g, results, body->noutputs);
}

/* ---- Finding thresholds ---- */

bool ebb_is_literal_zero(const ebb_body *body, uint32_t index) {
    const ebb_node *literal = ebb_body_literal(body, index);
    return literal && literal->params[0] == 0;
}

/* Whether a node is plainly zero where node x is. It looks back through `depth` operations. */
static bool vanishes_with(const ebb_body *body, uint32_t index, uint32_t x, int depth) {
    if (index == x || ebb_is_literal_zero(body, index))
        return true;
    const uint32_t *in = body->nodes[index].in;
    switch (depth-- ? body->nodes[index].prim->op : EBB_OP_OTHER) {
    case EBB_OP_NEG:
    case EBB_OP_EXPM1: return vanishes_with(body, in[0], x, depth);
    case EBB_OP_MUL:
        return vanishes_with(body, in[0], x, depth) || vanishes_with(body, in[1], x, depth);
    case EBB_OP_SELECT:
        return vanishes_with(body, in[1], x, depth) && vanishes_with(body, in[2], x, depth);
    default: return false;
    }
}

/* Whether `user` selects by the sign of something, between sides that are both zero with it. */
static bool is_rectifier(const ebb_body *body, uint32_t user) {
    if (body->nodes[user].prim->op != EBB_OP_SELECT)
        return false;
    const uint32_t *compared = body->nodes[body->nodes[user].in[0]].in;
    for (int k = 0; k < 2; k++)
        if (ebb_is_literal_zero(body, compared[k]))
            return vanishes_with(body, user, compared[1 - k], RECTIFIER_DEPTH);
    return false;
}

typedef enum { SMOOTH, KINK, JUMP } roughness;

typedef struct {
    const ebb_ode_plan *plan;
    const ebb_ode_step *step;
    const ebb_closure *field;
    roughness *marks; /* For each node. */
    int64_t counts[JUMP + 1];
    bool has_hidden;
} thresholds;

static bool moves_threshold(const ebb_flow *moving) {
    const ebb_body *body = moving->body;
    for (uint32_t i = body->ninputs; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        bool may_jump = (ebb_chooses(body, node) && !has_kink(node)) ||
                        matched_extreme(body, node) || tests_sign_bit(body, node);
        for (uint32_t k = 0; may_jump && k < node->nin; k++) {
            const ebb_node *in = &body->nodes[node->in[k]];
            bool is_veiled = in->prim->op == EBB_OP_BITCAST || in->prim->op == EBB_OP_STOP_GRADIENT;
            if (moving->marks[is_veiled ? in->in[0] : node->in[k]])
                return true;
        }
    }
    return ebb_hides_threshold(moving);
}

bool ebb_hides_threshold(const ebb_flow *moving) {
    for (uint32_t i = 0; moving->inner && i < moving->body->nnodes; i++)
        for (uint32_t j = 0; moving->inner[i] && j < moving->body->nodes[i].nbodies; j++)
            if (moves_threshold(&moving->inner[i][j]))
                return true;
    return false;
}

static bool mark_thresholds(ebb_graph *g, thresholds *self) {
    const ebb_body *body = self->field->body;
    ebb_flow *moving = ebb_flow_new(g, body);
    roughness *marks = self->marks = EBB_NEW(g, roughness, body->nnodes);
    for (size_t i = 0; moving && i <= self->plan->ny; i++)
        moving->marks[i] = true;
    if (ebb_graph_failed(g) || !ebb_flow_forward(g, moving, EBB_FLOW_TANGENTS))
        return false;
    for (uint32_t i = body->ninputs; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        for (uint32_t k = 0; k < node->nin; k++) {
            uint32_t in = node->in[k];
            if (moving->marks[in] && ebb_chooses(body, node))
                marks[i] = ebb_rounds(node) ? JUMP : KINK;
            if (marks[in] && compares(&body->nodes[in]) && (k > 0 || !is_rectifier(body, i)))
                marks[in] = JUMP;
            if (marks[in] && body->nodes[in].prim->op == EBB_OP_ABS && k == 1 &&
                node->prim->op == EBB_OP_DIV) /* x / |x| */
                marks[in] = JUMP;
        }
    }
    for (uint32_t i = body->ninputs; i < body->nnodes; i++)
        self->counts[marks[i]] += ebb_type_size(body->nodes[i].type);
    self->has_hidden = ebb_hides_threshold(moving);
    return self->has_hidden || self->counts[KINK] + self->counts[JUMP] > 0;
}

/* ---- Holding their sides ---- */

typedef struct {
    ebb_val side, gap, held; /* The last is the node's value on the side that is given. */
} choice;

static ebb_val is_odd(ebb_graph *g, ebb_val whole) {
    ebb_val half = ebb_scale(g, whole, 0.5);
    return ebb_ne(g, ebb_floor(g, half), half);
}

/* Each of these is told by the floor of a phase, and its side is whether that is odd. */
static choice hold_rounding(ebb_graph *g, ebb_opcode op, ebb_val x, ebb_val period, ebb_val side) {
    ebb_val phase = op == EBB_OP_RINT ? ebb_shift(g, x, 0.5) : x;
    phase = op == EBB_OP_FMOD ? ebb_div(g, x, period) : phase;
    ebb_val nearest = ebb_rint(g, phase), is_past = ebb_eq(g, is_odd(g, nearest), side);
    ebb_val below = ebb_where(g, is_past, nearest, ebb_shift(g, nearest, -1));
    ebb_val above = ebb_shift(g, below, 1), is_negative = ebb_lt(g, below, ebb_float(g, 0));
    choice found = {.side = is_odd(g, ebb_floor(g, phase))};
    found.gap = ebb_sub(g, phase, nearest);
    if (op == EBB_OP_FLOOR || op == EBB_OP_RINT || op == EBB_OP_CEIL) {
        found.held = op == EBB_OP_CEIL ? above : below;
        return found;
    }
    found.held = ebb_where(g, is_negative, above, below);
    if (op == EBB_OP_FMOD) { /* It keeps its sign, which a floored remainder goes on to test. */
        ebb_val rest = ebb_sub(g, phase, found.held), fixed = ebb_stop_gradient(g, rest);
        ebb_val size = ebb_shift(g, ebb_abs(g, fixed), ebb_smallest_normal(EBB_F32));
        rest = ebb_sub(g, rest, fixed);
        rest = ebb_add(g, rest, ebb_where(g, is_negative, ebb_neg(g, size), size));
        found.held = ebb_mul(g, rest, period);
    }
    return found;
}

static choice hold(ebb_graph *g, const ebb_node *node, const ebb_val *values, ebb_val value,
                   ebb_val side) {
    ebb_opcode op = node->prim->op;
    ebb_val a = values[node->in[0]], b = node->nin > 1 ? values[node->in[1]] : ebb_neg(g, a);
    if (ebb_rounds(node))
        return hold_rounding(g, op, a, b, side);
    choice found = {value, ebb_sub(g, a, b), side};
    if (has_kink(node)) {
        found.side = op == EBB_OP_MIN ? ebb_lt(g, b, a) : ebb_lt(g, a, b);
        found.held = ebb_where(g, side, b, a);
    }
    return found;
}

static ebb_val part_like(ebb_graph *g, ebb_val vector, int64_t start, ebb_type like) {
    ebb_val part = ebb_slice_axis(g, vector, 0, start, start + ebb_type_size(like));
    return ebb_reshape(g, part, like.rank, like.shape);
}

static ebb_val join_jumps_first(ebb_graph *g, ebb_list *lists) {
    for (size_t i = 0; i < lists[KINK].count; i++)
        ebb_list_add(g, &lists[JUMP], lists[KINK].items[i]);
    return ebb_join_arrays(g, lists[JUMP].items, lists[JUMP].count);
}

static ebb_val slight_rate(ebb_graph *g, const ebb_ode_plan *plan, ebb_val t, const ebb_val *y) {
    ebb_val sum = ebb_f64(g, 0), elapsed = ebb_sub(g, ebb_ode_along(g, plan, t), plan->s0);
    for (size_t i = 0; !ebb_is_none(plan->atol) && i < plan->ny; i++)
        sum = ebb_add(g, sum, ebb_sum(g, ebb_ode_tolerance(g, plan, ebb_abs(g, y[i]))));
    return ebb_stop_gradient(g, ebb_div(g, sum, elapsed));
}

/* As `read`, with the field in place of the slope. */
static void read_field(ebb_graph *g, const thresholds *self, const ebb_val *args,
                       ebb_val *results) {
    const ebb_ode_plan *plan = self->plan;
    const ebb_body *body = self->field->body;
    ebb_val *values = EBB_NEW(g, ebb_val, body->nnodes + plan->ny);
    if (!values)
        return;
    values[0] = ebb_ode_field_time(g, plan, self->step, args[0]);
    ebb_split_arrays(g, args[1], plan->y0, plan->ny, values + 1);
    ebb_capture_values(g, self->field, values + 1 + plan->ny);
    for (size_t i = 0; i <= plan->ny; i++)
        values[i] = ebb_with_weakness(g, values[i], body->nodes[i].type);
    ebb_list sides[JUMP + 1] = {0}, gaps[JUMP + 1] = {0};
    int64_t starts[JUMP + 1] = {[KINK] = self->counts[JUMP]};
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        roughness kind = self->marks[i];
        ebb_inline_node(g, body, i, values);
        if (!kind)
            continue;
        ebb_val is_held = part_like(g, args[2], starts[kind], node->type);
        choice c =
            hold(g, node, values, values[i], part_like(g, args[3], starts[kind], node->type));
        starts[kind] += ebb_type_size(node->type);
        ebb_list_add(g, &sides[kind], c.side);
        ebb_list_add(g, &gaps[kind], c.gap);
        c.held = ebb_convert_like(g, c.held, node->type);
        values[i] = ebb_with_weakness(g, ebb_where(g, is_held, c.held, values[i]), node->type);
    }
    ebb_val *rates = values + body->nnodes;
    for (size_t i = 0; i < plan->ny; i++)
        rates[i] = ebb_conform(g, values[body->outputs[i]], ebb_type_of(g, plan->y0[i]));
    results[EBB_READ_SLIGHT] = slight_rate(g, plan, args[0], values + 1);
    results[EBB_READ_JUMP_GAPS] = ebb_join_arrays(g, gaps[JUMP].items, gaps[JUMP].count);
    results[EBB_READ_SIDES] = join_jumps_first(g, sides);
    results[EBB_READ_GAPS] = join_jumps_first(g, gaps);
    results[EBB_READ_SLOPE] = ebb_join_arrays(g, rates, plan->ny);
}

static const ebb_closure *trace_reader(ebb_graph *outer, const thresholds *self) {
    const ebb_ode_plan *plan = self->plan;
    int64_t count = self->counts[JUMP] + self->counts[KINK];
    ebb_type flags = ebb_type_make(EBB_BOOL, 1, &count);
    ebb_type types[4] = {ebb_scalar_type(EBB_F64),
                         ebb_type_of(outer, ebb_join_arrays(outer, plan->y0, plan->ny)), flags,
                         flags};
    ebb_graph *g = ebb_nest(outer);
    ebb_val args[4], results[EBB_READ_COUNT] = {0};
    for (int i = 0; i < 4; i++)
        args[i] = ebb_input(g, types[i]);
    read_field(g, self, args, results);
    if (!ebb_is_none(plan->mass)) {
        ebb_graph *in = ebb_nest(g);
        ebb_val point[4] = {[2] = args[2], args[3]}, own[EBB_READ_COUNT] = {0};
        ebb_inputs_like(in, args, 2, point);
        read_field(in, self, point, own);
        const ebb_closure *field = ebb_nest_close(in, &own[EBB_READ_SLOPE], 1);
        results[EBB_READ_SLOPE] = ebb_ode_slope(g, plan, field, args[0], args[1]);
    }
    return ebb_nest_close(g, results, EBB_READ_COUNT);
}

const ebb_ode_thresholds *ebb_ode_find_thresholds(ebb_graph *g, const ebb_ode_plan *plan,
                                                  const ebb_ode_step *step) {
    const ebb_ode_problem *p = plan->problem;
    if (!ebb_has_choice(p->field) && !ebb_has_choice(p->product))
        return NULL;
    const ebb_closure *field =
        (p->control ? ebb_ode_over_step(g, plan, step) : plan)->problem->field;
    thresholds self = {.plan = plan, .step = step, .field = ebb_ode_opened(g, field)};
    if (!self.field || self.field->body->has_effects || !mark_thresholds(g, &self))
        return NULL;
    const ebb_closure *read = trace_reader(g, &self);
    ebb_ode_thresholds *found = read ? EBB_NEW(g, ebb_ode_thresholds, 1) : NULL;
    if (found)
        *found = (ebb_ode_thresholds){read, self.counts[JUMP], self.has_hidden};
    return found;
}
