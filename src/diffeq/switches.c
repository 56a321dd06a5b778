/* Times at which the field switches, as in `where(t < T, a, b)` or `t % 24 < 1`. A step over one
 * can miss a whole pulse, and has no derivative in T. Each is the zero of a gap that is piecewise
 * linear in time, so the gaps and their slopes say where the nearest are. The middles of smooth
 * pulses are found likewise: a step that ends on one cannot fail to see it. */
#include <math.h>

#include "diffeq/sides.h"
#include "diffeq/step_sizes.h"
#include "ebbtide/numeric.h"
#include "ebbtide/transform.h"
#include "transform/frame.h"

/* More switches than this in one array, are left to the controller. */
enum { MOST_SWITCHES = 512 };

/* A larger array of pulses or waves that is not summed is taken for one source moving over a grid.
 */
enum { MOST_APART = 16 };

/* TIMED is piecewise linear in time alone, and CURVED any other function of it. */
typedef enum { FIXED, TIMED, CURVED, OTHER } kind;

static kind kind_of(const ebb_node *node, const kind *kinds) {
    int counts[OTHER + 1] = {0};
    for (uint32_t k = 0; k < node->nin; k++)
        counts[kinds[node->in[k]]]++;
    if (counts[OTHER] || ebb_node_has_effect(node))
        return OTHER;
    if (!counts[TIMED] && !counts[CURVED])
        return FIXED;
    if (ebb_type_size(node->type) > MOST_SWITCHES)
        return OTHER;
    if (counts[CURVED] || ebb_is_complex(node->type.dtype))
        return CURVED;
    ebb_opcode op = node->prim->op;
    switch (op) {
    case EBB_OP_MUL: return counts[TIMED] == 1 ? TIMED : CURVED;
    case EBB_OP_DIV:
    case EBB_OP_FMOD: return kinds[node->in[1]] == FIXED ? TIMED : CURVED;
    case EBB_OP_CONVERT:
    case EBB_OP_STOP_GRADIENT:
    case EBB_OP_ADD:
    case EBB_OP_SUB:
    case EBB_OP_BROADCAST:
    case EBB_OP_SLICE:
    case EBB_OP_GATHER:
    case EBB_OP_CONCAT:
    case EBB_OP_RESHAPE: return TIMED;
    default:
        return (op >= EBB_OP_NEG && op <= EBB_OP_RINT) || (op >= EBB_OP_MIN && op <= EBB_OP_SELECT)
                   ? TIMED
                   : CURVED;
    }
}

/* Whether a node can turn a smooth operand into a narrow pulse or a steep edge, near its zero. */
static bool sharpens(const ebb_node *node) {
    switch (node->prim->op) {
    case EBB_OP_EXP:
    case EBB_OP_POW:
    case EBB_OP_COSH:
    case EBB_OP_TANH:
    case EBB_OP_ATAN:
    case EBB_OP_ERF:
    case EBB_OP_ERFC: return true;
    case EBB_OP_OTHER: return ebb_has_trait(node->prim, EBB_ELEMENTWISE) && node->nin == 1;
    default: return false;
    }
}

static bool is_multiple_of_time(const ebb_body *body, const kind *kinds, uint32_t index) {
    while (index >= body->ninputs) {
        const ebb_node *node = &body->nodes[index];
        ebb_opcode op = node->prim->op;
        if (op != EBB_OP_MUL && op != EBB_OP_DIV && op != EBB_OP_NEG && op != EBB_OP_CONVERT &&
            op != EBB_OP_BROADCAST)
            return false;
        index = node->in[kinds[node->in[0]] == FIXED];
    }
    return true;
}

/* Where a curved node may make a pulse: nowhere; at a wave's crests and troughs, if it is compared;
 * or wherever its operand is zero, or a wave's is a multiple of a right angle. */
typedef enum { NOWHERE, AT_CRESTS, AT_ZEROS } pulses;

static bool is_wave(const ebb_node *node) {
    return node->prim->op == EBB_OP_SIN || node->prim->op == EBB_OP_COS;
}

static const pulses *find_pulses(ebb_graph *g, const ebb_body *body, const kind *kinds) {
    pulses *wanted = EBB_NEW(g, pulses, 2 * (size_t)body->nnodes);
    pulses *found = wanted ? wanted + body->nnodes : NULL;
    bool *is_summed = wanted ? EBB_NEW(g, bool, body->nnodes) : NULL;
    for (uint32_t i = body->nnodes; is_summed && i-- > body->ninputs;) {
        const ebb_node *node = &body->nodes[i];
        if (kinds[i] != CURVED)
            continue;
        pulses own = sharpens(node) ? AT_ZEROS : ebb_chooses(body, node) ? AT_CRESTS : NOWHERE;
        own = own > wanted[i] ? own : wanted[i];
        bool is_few = is_summed[i] || ebb_type_size(node->type) <= MOST_APART;
        for (uint32_t k = 0; k < node->nin; k++) {
            wanted[node->in[k]] = own > wanted[node->in[k]] ? own : wanted[node->in[k]];
            is_summed[node->in[k]] |= is_few;
        }
        if (!is_few || kinds[node->in[0]] != TIMED ||
            !ebb_is_float(body->nodes[node->in[0]].type.dtype))
            continue;
        bool decays = node->prim->op == EBB_OP_EXP && is_multiple_of_time(body, kinds, node->in[0]);
        bool is_square = node->prim->op == EBB_OP_MUL && kinds[node->in[1]] == TIMED;
        if (is_wave(node))
            found[i] = own;
        else if (is_square || (sharpens(node) && !decays))
            found[i] = AT_ZEROS;
    }
    return found;
}

/* The results of the closure of gaps. A phase counts the periods of a switch that recurs. A knot is
 * a gap that reads a table, and a place is where it reads. The comparisons of a search include both
 * neighbours of the time, so only its own few need be watched, however long the table is. */
enum { GAPS, PHASES, KNOTS, PLACES, NFINDINGS };

typedef struct {
    ebb_list lists[NFINDINGS];
    int64_t longest_table;
} findings;

static void add_gaps(ebb_graph *g, const ebb_node *node, const ebb_val *values, ebb_list *gaps,
                     ebb_list *phases) {
    ebb_val x = values[node->in[0]], other = node->nin > 1 ? values[node->in[1]] : EBB_NONE;
    ebb_opcode op = node->prim->op;
    if (op == EBB_OP_ABS || (node->nin > 1 && op != EBB_OP_FMOD)) {
        ebb_list_add(g, gaps, op == EBB_OP_ABS ? x : ebb_sub(g, x, other));
        return;
    }
    ebb_val period = op == EBB_OP_FMOD ? other : ebb_float(g, 1);
    x = op == EBB_OP_RINT ? ebb_shift(g, x, 0.5) : x;
    ebb_val phase = ebb_div(g, x, period);
    ebb_val past = ebb_sub(g, x, ebb_mul(g, ebb_floor(g, phase), period));
    ebb_list_add(g, phases, phase);
    ebb_list_add(g, gaps, past);
    ebb_list_add(g, gaps, ebb_sub(g, past, period));
}

static void add_pulses(ebb_graph *g, const ebb_node *node, pulses where, ebb_val x,
                       ebb_list *gaps) {
    if (is_wave(node)) {
        x = ebb_scale(g, x, (where == AT_ZEROS ? 2 : 1) / M_PI);
        x = where == AT_CRESTS && node->prim->op == EBB_OP_SIN ? ebb_shift(g, x, 0.5) : x;
        x = ebb_sub(g, x, ebb_floor(g, x));
        ebb_list_add(g, gaps, ebb_shift(g, x, -1));
    }
    ebb_list_add(g, gaps, x);
}

/* The kind of each node of f, whose input `time` is the time. NULL if none of them switches or
 * makes a pulse. */
static const kind *kinds_in(ebb_graph *g, const ebb_closure *f, uint32_t time) {
    kind *kinds = f ? EBB_NEW(g, kind, f->body->nnodes) : NULL;
    size_t nargs = ebb_closure_ninputs(f);
    for (uint32_t i = 0; kinds && i < f->body->nnodes; i++)
        kinds[i] = i == time ? TIMED : i < nargs ? OTHER : kind_of(&f->body->nodes[i], kinds);
    const pulses *places = kinds ? find_pulses(g, f->body, kinds) : NULL;
    for (uint32_t i = 0; places && i < f->body->nnodes; i++)
        if (places[i] || (kinds[i] == TIMED && ebb_chooses(f->body, &f->body->nodes[i])))
            return kinds;
    return NULL;
}

static bool reads_table(const ebb_node *node, const kind *kinds) {
    bool selects = node->prim->op == EBB_OP_GATHER || node->prim->op == EBB_OP_SLICE;
    return selects && kinds[node->in[0]] == FIXED;
}

static void find_switches(ebb_graph *g, const ebb_closure *f, const kind *kinds, ebb_val t,
                          findings *found) {
    const ebb_body *body = f->body;
    size_t nargs = ebb_closure_ninputs(f);
    ebb_val *values = EBB_NEW(g, ebb_val, body->nnodes);
    const pulses *places = find_pulses(g, body, kinds);
    bool *is_from_table = EBB_NEW(g, bool, body->nnodes);
    if (ebb_graph_failed(g))
        return;
    ebb_capture_values(g, f, values + nargs);
    for (size_t i = 0; i < nargs; i++)
        if (kinds[i] == TIMED)
            values[i] = ebb_convert_like(g, t, body->nodes[i].type);
    for (uint32_t i = body->ninputs; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        if (kinds[i] == TIMED && node->prim->op == EBB_OP_STOP_GRADIENT)
            values[i] = values[node->in[0]];
        else if (kinds[i] <= TIMED && node->prim->op != EBB_OP_RESULT)
            ebb_inline_node(g, body, i, values);
        if (places[i] && !is_from_table[node->in[0]])
            add_pulses(g, node, places[i], values[node->in[0]], &found->lists[GAPS]);
        if (kinds[i] != TIMED)
            continue;
        for (uint32_t k = 0; k < node->nin; k++)
            is_from_table[i] |= is_from_table[node->in[k]];
        if (reads_table(node, kinds)) {
            int64_t length = body->nodes[node->in[0]].type.shape[0];
            found->longest_table = length > found->longest_table ? length : found->longest_table;
            ebb_list_add(g, &found->lists[PLACES], ebb_convert(g, values[node->in[1]], EBB_F64));
            is_from_table[i] = true;
        }
        if (ebb_chooses(body, node))
            add_gaps(g, node, values, &found->lists[is_from_table[i] ? KNOTS : GAPS],
                     &found->lists[PHASES]);
    }
}

/* Each knot takes a step, so they are stepped to only if that leaves half the steps to spare. */
static double most_knots(const ebb_ode_plan *plan) {
    return plan->max_steps ? (double)plan->max_steps / 2 : INFINITY;
}

static ebb_val knots_fit(ebb_graph *g, const ebb_ode_plan *plan, const findings *found) {
    double most = most_knots(plan);
    bool recurs = found->lists[PHASES].count > 0;
    if (!recurs && (double)found->longest_table <= most)
        return ebb_bool(g, true);
    ebb_val ends[2][NFINDINGS];
    for (int i = 0; i < 2; i++) {
        ebb_val t = ebb_stop_gradient(g, ebb_ode_along(g, plan, i ? plan->s1 : plan->s0));
        t = ebb_convert(g, t, plan->time_dtype);
        ebb_apply(g, plan->gaps, &t, ends[i]);
    }
    int measure = recurs ? PHASES : PLACES;
    ebb_val passed = ebb_abs(g, ebb_sub(g, ends[1][measure], ends[0][measure]));
    if (recurs)
        passed = ebb_scale(g, ebb_shift(g, passed, 1), (double)found->longest_table);
    return ebb_all(g, ebb_le(g, passed, ebb_f64(g, most)));
}

void ebb_ode_find_switches(ebb_graph *outer, ebb_ode_plan *plan) {
    const ebb_ode_problem *p = plan->problem;
    const ebb_closure *sources[3] = {p->field, p->product, p->stochastic ? NULL : p->control};
    const kind *kinds[3];
    for (int i = 0; i < 3; i++) {
        sources[i] = ebb_ode_opened(outer, sources[i]);
        kinds[i] = kinds_in(outer, sources[i], i == 2); /* A control's second time is the end. */
    }
    if (!kinds[0] && !kinds[1] && !kinds[2])
        return;
    findings found = {0};
    ebb_graph *g = ebb_nest(outer);
    ebb_val t = ebb_input(g, ebb_scalar_type(plan->time_dtype)), results[NFINDINGS];
    for (int i = 0; i < 3; i++)
        if (kinds[i])
            find_switches(g, sources[i], kinds[i], t, &found);
    for (int i = 0; i < NFINDINGS; i++)
        results[i] = ebb_join_arrays(g, found.lists[i].items, found.lists[i].count);
    plan->gaps = ebb_nest_close(g, results, NFINDINGS);
    if (plan->gaps && found.lists[KNOTS].count)
        plan->steps_to_knots = knots_fit(outer, plan, &found);
    plan->holds_searches = found.lists[KNOTS].count && !found.lists[PHASES].count &&
                           (double)found.longest_table <= most_knots(plan);
}

/* Marks the timed nodes in which time has not been rounded. Any other may still be on the old side
 * of a switch just after it. */
static const bool *find_exact(ebb_graph *g, const ebb_body *body, const kind *kinds) {
    bool *is_exact = EBB_NEW(g, bool, body->nnodes);
    for (uint32_t i = 0; is_exact && i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        ebb_opcode op = node->prim->op;
        bool may_round = (op >= EBB_OP_ADD && op <= EBB_OP_DIV) ||
                         (op == EBB_OP_CONVERT && node->type.dtype != EBB_F64 &&
                          node->type.dtype != body->nodes[0].type.dtype);
        is_exact[i] = kinds[i] == TIMED && !(may_round && ebb_is_float(node->type.dtype));
        for (uint32_t k = 0; k < node->nin; k++)
            is_exact[i] &= is_exact[node->in[k]] || kinds[node->in[k]] == FIXED;
    }
    return is_exact;
}

const ebb_ode_plan *ebb_ode_between_switches(ebb_graph *g, const ebb_ode_plan *plan, ebb_val s) {
    const ebb_closure *f = plan->problem->field;
    const kind *kinds = plan->holds_searches ? kinds_in(g, f, 0) : NULL;
    const bool *is_exact = kinds ? find_exact(g, f->body, kinds) : NULL;
    ebb_val *held = is_exact ? EBB_NEW(g, ebb_val, 2 * f->body->nnodes + plan->ny) : NULL;
    if (!held)
        return plan;
    const ebb_body *body = f->body;
    ebb_val *values = held + body->nnodes, *rates = values + body->nnodes;
    ebb_val t = ebb_stop_gradient(g, ebb_ode_along(g, plan, ebb_ode_past_switch(g, plan, s)));
    held[0] = ebb_convert_like(g, t, body->nodes[0].type);
    ebb_capture_values(g, f, held + 1 + plan->ny);
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i))
        if (is_exact[i] || kinds[i] == FIXED)
            ebb_inline_node(g, body, i, held);
    ebb_graph *in = ebb_nest(g);
    for (uint32_t i = 0; i < body->ninputs; i++)
        values[i] = i <= plan->ny ? ebb_input(in, body->nodes[i].type) : held[i];
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        ebb_opcode op = body->nodes[i].prim->op;
        if (is_exact[i] && (op == EBB_OP_LT || op == EBB_OP_LE))
            values[i] = held[i];
        else
            ebb_inline_node(in, body, i, values);
    }
    for (size_t i = 0; i < plan->ny; i++)
        rates[i] = values[body->outputs[i]];
    return ebb_ode_with_field(g, plan, ebb_nest_close(in, rates, plan->ny));
}

static ebb_val extreme(ebb_graph *g, ebb_val counts, ebb_val times, ebb_combine how) {
    ebb_val none = ebb_f64(g, how == EBB_COMBINE_MIN ? INFINITY : -INFINITY);
    return ebb_reduce(g, ebb_where(g, counts, times, none), how, (int[]){0}, 1);
}

void ebb_ode_switches_near(ebb_graph *g, const ebb_ode_plan *plan, ebb_val past, ebb_val *last,
                           ebb_val *next) {
    ebb_val t = ebb_convert(g, ebb_ode_along(g, plan, past), plan->time_dtype);
    ebb_val onward = ebb_convert(g, ebb_ode_along(g, plan, ebb_f64(g, 1)), plan->time_dtype);
    ebb_val values[NFINDINGS], slopes[NFINDINGS];
    t = ebb_stop_gradient(g, t);
    ebb_jvp(g, plan->gaps, &t, &onward, values, slopes);
    past = ebb_ode_along(g, plan, ebb_convert(g, t, EBB_F64));
    ebb_val periods = ebb_mul(g, ebb_abs(g, slopes[PHASES]), ebb_sub(g, plan->s1, plan->s0));
    ebb_val most = ebb_f64(g, fmax(most_knots(plan), MOST_SWITCHES));
    ebb_val are_few = ebb_not(g, ebb_any(g, ebb_gt(g, periods, most)));
    *last = ebb_f64(g, -INFINITY);
    *next = ebb_f64(g, INFINITY);
    for (int i = GAPS; i <= KNOTS; i += KNOTS - GAPS) {
        if (ebb_size(g, values[i]) == 0)
            continue;
        ebb_val counts = i == GAPS ? are_few : plan->steps_to_knots;
        ebb_val roots = ebb_sub(g, past, ebb_div(g, ebb_convert(g, values[i], EBB_F64), slopes[i]));
        ebb_val behind = ebb_and(g, counts, ebb_le(g, roots, past));
        ebb_val ahead = ebb_and(g, counts, ebb_gt(g, roots, past));
        behind = extreme(g, behind, roots, EBB_COMBINE_MAX);
        ahead = extreme(g, ahead, roots, EBB_COMBINE_MIN);
        *last = ebb_where(g, ebb_gt(g, behind, *last), behind, *last);
        *next = ebb_where(g, ebb_lt(g, ahead, *next), ahead, *next);
    }
}
