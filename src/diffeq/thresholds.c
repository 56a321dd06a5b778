#include "diffeq/thresholds.h"

#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "transform/observe.h"

/* As shares of a step: how late the tangent may cross, and how near two crossings are to be one. */
static const double LATEST_SHARE = 2, SAME_SHARE = 1e-3;

enum { RECTIFIER_DEPTH = 5 };

static bool is_zero(const ebb_body *body, uint32_t index) {
    const ebb_node *literal = ebb_body_literal(body, index);
    return literal && literal->params[0] == 0;
}

/* Whether a node is plainly zero where node x is. It looks back through `depth` operations. */
static bool vanishes_with(const ebb_body *body, uint32_t index, uint32_t x, int depth) {
    if (index == x || is_zero(body, index))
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
        if (is_zero(body, compared[k]))
            return vanishes_with(body, user, compared[1 - k], RECTIFIER_DEPTH);
    return false;
}

static bool compares_moving(const ebb_flow *moving, uint32_t index) {
    const ebb_node *node = &moving->body->nodes[index];
    return (node->prim->op == EBB_OP_LT || node->prim->op == EBB_OP_LE) &&
           ebb_type_size(node->type) > 0 &&
           (moving->marks[node->in[0]] || moving->marks[node->in[1]]);
}

/* Marks the comparisons that read the state and may make the field jump. NULL if there are none. */
static const bool *find_thresholds(ebb_graph *g, const ebb_ode_plan *plan) {
    if (!plan->probed || plan->problem->control || !ebb_is_none(plan->mass) ||
        plan->options->method == EBB_ODE_CUSTOM || plan->problem->field->body->has_effects)
        return NULL;
    const ebb_body *body = plan->problem->field->body;
    ebb_flow *moving = ebb_flow_new(g, body);
    bool *is_threshold = EBB_NEW(g, bool, body->nnodes), found = false;
    for (size_t i = 0; moving && i < plan->ny; i++)
        moving->marks[1 + i] = true;
    if (ebb_graph_failed(g) || !ebb_flow_forward(g, moving, EBB_FLOW_TANGENTS))
        return NULL;
    for (uint32_t i = body->ninputs; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        for (uint32_t k = 0; k < node->nin; k++)
            if (compares_moving(moving, node->in[k]) && (k > 0 || !is_rectifier(body, i)))
                found = is_threshold[node->in[k]] = true;
    }
    return found ? is_threshold : NULL;
}

typedef struct {
    const ebb_ode_plan *plan;
    const ebb_ode_step *step;
    const bool *is_threshold;
} crossing;

/* Vectors with an element for each comparison: its result, and the difference of its operands. */
typedef struct {
    ebb_val sides, gaps, rates;
} reading;

/* The field at (t, y), with the results of the `forced` comparisons, if any, taken from `sides`. */
static reading read_field(ebb_graph *g, const crossing *self, ebb_val t, ebb_val y, ebb_val forced,
                          ebb_val sides) {
    const ebb_ode_plan *plan = self->plan;
    const ebb_closure *field = plan->problem->field;
    const ebb_body *body = field->body;
    ebb_val *values = EBB_NEW(g, ebb_val, body->nnodes + plan->ny);
    if (!values)
        return (reading){y, y, y};
    values[0] = ebb_ode_field_time(g, plan, self->step, t);
    ebb_split_arrays(g, y, plan->y0, plan->ny, values + 1);
    ebb_capture_values(g, field, values + 1 + plan->ny);
    for (size_t i = 0; i <= plan->ny; i++)
        values[i] = ebb_with_weakness(g, values[i], body->nodes[i].type);
    ebb_list results = {0}, gaps = {0};
    int64_t start = 0;
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        ebb_inline_node(g, body, i, values);
        if (!self->is_threshold[i])
            continue;
        ebb_list_add(g, &results, values[i]);
        ebb_list_add(g, &gaps, ebb_sub(g, values[node->in[0]], values[node->in[1]]));
        int64_t stop = start + ebb_type_size(node->type);
        if (!ebb_is_none(forced)) {
            ebb_val is_forced = ebb_slice_axis(g, forced, 0, start, stop);
            ebb_val side = ebb_slice_axis(g, sides, 0, start, stop);
            side = ebb_where(g, is_forced, side, ebb_ravel(g, values[i]));
            values[i] = ebb_reshape(g, side, node->type.rank, node->type.shape);
        }
        start = stop;
    }
    ebb_val *rates = values + body->nnodes;
    for (size_t i = 0; i < plan->ny; i++)
        rates[i] = ebb_conform(g, values[body->outputs[i]], ebb_type_of(g, plan->y0[i]));
    reading found = {.sides = ebb_join_arrays(g, results.items, results.count)};
    found.gaps = ebb_join_arrays(g, gaps.items, gaps.count);
    found.rates = ebb_join_arrays(g, rates, plan->ny);
    return found;
}

static reading read_along(ebb_graph *g, const crossing *self, ebb_val y, ebb_val rates, ebb_val dt,
                          ebb_val forced, ebb_val sides) {
    y = ebb_add(g, y, ebb_times_scalar(g, rates, dt));
    return read_field(g, self, ebb_add(g, self->step->t, dt), y, forced, sides);
}

enum { WEIGHTS, JUMP, IS_ABRUPT, NMEASURES };

/* What the first crossing's time loses by a unit of each gap, the field's jump there, and whether
 * that exceeds its change on the way. False if the gaps may have no forward derivative. */
static bool measure(ebb_graph *g, const crossing *self, ebb_val y, reading start, ebb_val flipped,
                    ebb_val *results) {
    ebb_graph *in = ebb_nest(g);
    ebb_val dt = ebb_input(in, ebb_scalar_type(EBB_F64)), slopes = EBB_NONE;
    ebb_val gaps = read_along(in, self, y, start.rates, dt, EBB_NONE, EBB_NONE).gaps;
    const ebb_closure *along = ebb_nest_close(in, &gaps, 1);
    if (!along || !ebb_has_plain_derivatives(along->body))
        return false;
    ebb_val zero = ebb_f64(g, 0), one = ebb_f64(g, 1), h = self->step->h;
    ebb_jvp(g, along, &zero, &one, &gaps, &slopes);
    ebb_val shares = ebb_div(g, ebb_neg(g, start.gaps), ebb_mul(g, slopes, h));
    ebb_val is_soon = ebb_le(g, shares, ebb_f64(g, LATEST_SHARE));
    flipped = ebb_and(g, flipped, ebb_and(g, is_soon, ebb_ge(g, shares, zero)));
    shares = ebb_where(g, flipped, shares, ebb_f64(g, LATEST_SHARE));
    ebb_val first = ebb_reduce(g, shares, EBB_COMBINE_MIN, (int[]){0}, 1);
    flipped = ebb_and(g, flipped, ebb_le(g, shares, ebb_shift(g, first, SAME_SHARE)));
    ebb_val count = ebb_sum(g, ebb_convert(g, flipped, ebb_dtype_of(g, slopes)));
    ebb_val weights = ebb_div(g, ebb_float(g, 1), ebb_mul(g, count, slopes));
    results[WEIGHTS] = ebb_where(g, flipped, weights, ebb_float(g, 0));

    dt = ebb_mul(g, first, h);
    ebb_val before = read_along(g, self, y, start.rates, dt, flipped, start.sides).rates;
    ebb_val after = read_along(g, self, y, start.rates, dt, flipped, ebb_not(g, start.sides)).rates;
    ebb_val jump = ebb_sub(g, after, before); /* A side may be undefined there, as 0 / 0 is. */
    results[JUMP] = ebb_where(g, ebb_isfinite(g, jump), jump, ebb_float(g, 0));
    ebb_val drift = ebb_sum(g, ebb_abs(g, ebb_sub(g, before, start.rates)));
    ebb_val is_larger = ebb_gt(g, ebb_sum(g, ebb_abs(g, results[JUMP])), drift);
    results[IS_ABRUPT] = ebb_and(g, ebb_any(g, flipped), is_larger);
    return true;
}

/* Likewise, but only on a step that crosses, and with no derivatives. `start` is its first reading.
 */
static bool measure_if_crossed(ebb_graph *outer, const crossing *self, reading *start,
                               ebb_val *found) {
    const ebb_ode_step *step = self->step;
    ebb_val y = ebb_join_arrays(outer, step->y, self->plan->ny);
    *start = read_field(outer, self, step->t, y, EBB_NONE, EBB_NONE);
    ebb_graph *g = ebb_nest(outer);
    ebb_val y1 = ebb_join_arrays(g, step->y1, self->plan->ny), measured[NMEASURES];
    ebb_val sides = read_field(g, self, step->t_end, y1, EBB_NONE, EBB_NONE).sides;
    ebb_val flipped = ebb_ne(g, sides, start->sides), any = ebb_any(g, flipped);
    found[WEIGHTS] = ebb_zeros(g, ebb_type_of(g, start->gaps));
    found[JUMP] = ebb_zeros(g, ebb_type_of(g, start->rates));
    found[IS_ABRUPT] = ebb_bool(g, false);
    ebb_copy_values(measured, found, NMEASURES);
    ebb_graph *in = ebb_nest(g);
    bool is_measured = measure(in, self, y, *start, flipped, measured);
    ebb_close_when(g, any, in, measured, NMEASURES, found);
    ebb_close_frozen(outer, g, found, NMEASURES, found);
    return is_measured;
}

ebb_val ebb_ode_field_jumps(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step) {
    crossing self = {plan, step, find_thresholds(g, plan)};
    reading start;
    ebb_val found[NMEASURES];
    bool is_measured = self.is_threshold && measure_if_crossed(g, &self, &start, found);
    return is_measured ? found[IS_ABRUPT] : EBB_NONE;
}

/* A closure of no arguments whose derivative is the term. NULL if there is none. */
static const ebb_closure *trace_term(ebb_graph *outer, const crossing *self) {
    const ebb_ode_step *step = self->step;
    size_t n = self->plan->ny;
    ebb_graph *g = ebb_nest(outer);
    reading start;
    ebb_val found[NMEASURES];
    bool is_measured = measure_if_crossed(g, self, &start, found);
    ebb_val zero = ebb_float(g, 0), *terms = ebb_ode_list(outer, self->plan, n);
    ebb_val gaps = ebb_where(g, ebb_ne(g, found[WEIGHTS], zero), start.gaps, zero);
    ebb_val term = ebb_times_scalar(g, found[JUMP], ebb_sum(g, ebb_mul(g, found[WEIGHTS], gaps)));
    term = ebb_where(g, ebb_ne(g, found[JUMP], zero), term, zero);
    ebb_split_arrays(g, term, step->y1, n, terms);
    const ebb_closure *f = ebb_nest_close(g, terms, n);
    return is_measured ? f : NULL;
}

static void emit_with_term(ebb_graph *g, ebb_body *term, const ebb_val *args, ebb_val *results);

/* The operands are y1 and then the term's. */
static void add_term(ebb_graph *g, const ebb_val *args, const ebb_val *tangents, ebb_val *results,
                     ebb_val *result_tangents, void *payload) {
    ebb_body *term = payload;
    size_t n = term->noutputs;
    ebb_jvp_where_needed(g, term, args + n, tangents + n, results, result_tangents);
    for (size_t i = 0; i < n; i++)
        result_tangents[i] = ebb_tan_add(g, tangents[i], result_tangents[i]);
    emit_with_term(g, term, args, results);
}

static void release(void *term) {
    ebb_body_release(term);
}

static void emit_with_term(ebb_graph *g, ebb_body *term, const ebb_val *args, ebb_val *results) {
    ebb_rules rules = {.jvp = add_term, .payload = ebb_body_retain(term), .destroy = release};
    ebb_emit_observer(g, args, term->noutputs + term->ninputs, term->noutputs, rules, results);
}

ebb_val *ebb_ode_across_thresholds(ebb_graph *g, const ebb_ode_plan *plan,
                                   const ebb_ode_step *step) {
    crossing self = {plan, step, find_thresholds(g, plan)};
    const ebb_closure *term = self.is_threshold ? trace_term(g, &self) : NULL;
    ebb_val *args = term ? EBB_NEW(g, ebb_val, 2 * plan->ny + term->ncaptures) : NULL;
    if (!args)
        return step->y1;
    ebb_val *y1 = args + plan->ny + term->ncaptures;
    ebb_copy_values(args, step->y1, plan->ny);
    ebb_capture_values(g, term, args + plan->ny);
    emit_with_term(g, term->body, args, y1);
    return y1;
}
