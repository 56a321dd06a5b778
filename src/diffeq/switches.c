/* Times at which the field switches, as in `where(t < T, a, b)` or `t % 24 < 1`. A step over one
 * can miss a whole pulse, and has no derivative in T. Each is the zero of a gap that is piecewise
 * linear in time, so the gaps and their slopes say where the nearest are. */
#include <math.h>

#include "diffeq/step_sizes.h"
#include "ebbtide/numeric.h"
#include "ebbtide/transform.h"

/* More switches than this in one array, or in a solve, are data, which the controller follows. */
enum { MOST_SWITCHES = 512 };

typedef enum { FIXED, TIMED, OTHER } kind; /* TIMED is piecewise linear in time alone. */

static kind kind_of(const ebb_node *node, const kind *kinds) {
    int ntimed = 0;
    for (uint32_t k = 0; k < node->nin; k++) {
        if (kinds[node->in[k]] == OTHER)
            return OTHER;
        ntimed += kinds[node->in[k]] == TIMED;
    }
    if (!ntimed)
        return ebb_node_has_effect(node) ? OTHER : FIXED;
    if (ebb_type_size(node->type) > MOST_SWITCHES || ebb_is_complex(node->type.dtype))
        return OTHER;
    ebb_opcode op = node->prim->op;
    switch (op) {
    case EBB_OP_MUL: return ntimed == 1 ? TIMED : OTHER;
    case EBB_OP_DIV:
    case EBB_OP_FMOD: return kinds[node->in[1]] == FIXED ? TIMED : OTHER;
    case EBB_OP_CONVERT:
    case EBB_OP_STOP_GRADIENT:
    case EBB_OP_ADD:
    case EBB_OP_SUB:
    case EBB_OP_BROADCAST:
    case EBB_OP_RESHAPE: return TIMED;
    default:
        return (op >= EBB_OP_NEG && op <= EBB_OP_RINT) || (op >= EBB_OP_MIN && op <= EBB_OP_SELECT)
                   ? TIMED
                   : OTHER;
    }
}

/* Whether a timed node has a kink or a jump of its own. */
static bool switches(const ebb_body *body, const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    return ebb_is_float(body->nodes[node->in[0]].type.dtype) &&
           ((op >= EBB_OP_ABS && op <= EBB_OP_RINT) || op == EBB_OP_MIN || op == EBB_OP_MAX ||
            op == EBB_OP_LT || op == EBB_OP_LE || op == EBB_OP_FMOD ||
            (op == EBB_OP_CONVERT && ebb_is_integer(node->type.dtype)));
}

typedef struct {
    ebb_val *gaps, *phases; /* A phase counts the periods of a switch that recurs. */
    size_t ngaps, nphases;
} findings;

static void add_gaps(ebb_graph *g, const ebb_node *node, const ebb_val *values, findings *found) {
    ebb_val x = values[node->in[0]], other = node->nin > 1 ? values[node->in[1]] : EBB_NONE;
    ebb_opcode op = node->prim->op;
    if (op == EBB_OP_ABS || (node->nin > 1 && op != EBB_OP_FMOD)) {
        found->gaps[found->ngaps++] = op == EBB_OP_ABS ? x : ebb_sub(g, x, other);
        return;
    }
    ebb_val period = op == EBB_OP_FMOD ? other : ebb_float(g, 1);
    x = op == EBB_OP_RINT ? ebb_shift(g, x, 0.5) : x;
    ebb_val phase = found->phases[found->nphases++] = ebb_div(g, x, period);
    ebb_val past = ebb_sub(g, x, ebb_mul(g, ebb_floor(g, phase), period));
    found->gaps[found->ngaps++] = past;
    found->gaps[found->ngaps++] = ebb_sub(g, past, period);
}

const ebb_closure *ebb_ode_gaps(ebb_graph *outer, const ebb_ode_plan *plan) {
    const ebb_closure *field = plan->problem->field;
    if (!field || plan->options->method == EBB_ODE_CUSTOM)
        return NULL;
    const ebb_body *body = field->body;
    kind *kinds = ebb_graph_alloc(outer, body->nnodes, sizeof *kinds);
    size_t count = 0, nargs = ebb_closure_ninputs(field);
    for (uint32_t i = 0; kinds && i < body->nnodes; i++) {
        kinds[i] = i == 0 ? TIMED : i < nargs ? OTHER : kind_of(&body->nodes[i], kinds);
        count += i && kinds[i] == TIMED && switches(body, &body->nodes[i]);
    }
    ebb_val *values =
        count ? ebb_graph_alloc(outer, body->nnodes + 3 * count + 1, sizeof *values) : NULL;
    if (!values)
        return NULL;
    findings found = {values + body->nnodes, values + body->nnodes + 2 * count, 0, 0};
    ebb_capture_values(outer, field, values + nargs);
    ebb_graph *g = ebb_nest(outer);
    values[0] = ebb_input(g, body->nodes[0].type);
    for (uint32_t i = body->ninputs; i < body->nnodes; i++) {
        if (kinds[i] == TIMED && body->nodes[i].prim->op == EBB_OP_STOP_GRADIENT)
            values[i] = values[body->nodes[i].in[0]]; /* As in a search, which has a slope too. */
        else if (kinds[i] != OTHER && body->nodes[i].prim->op != EBB_OP_RESULT)
            ebb_inline_node(g, body, i, values);
        if (kinds[i] == TIMED && switches(body, &body->nodes[i]))
            add_gaps(g, &body->nodes[i], values, &found);
    }
    found.phases[found.nphases++] = ebb_float_as(g, plan->time_dtype, 0);
    ebb_val results[2] = {ebb_join_arrays(g, found.gaps, found.ngaps), EBB_NONE};
    results[1] = ebb_join_arrays(g, found.phases, found.nphases);
    return ebb_nest_close(g, results, 2);
}

static ebb_val extreme(ebb_graph *g, ebb_val counts, ebb_val times, ebb_combine how) {
    ebb_val none = ebb_f64(g, how == EBB_COMBINE_MIN ? INFINITY : -INFINITY);
    return ebb_reduce(g, ebb_where(g, counts, times, none), how, (int[]){0}, 1);
}

void ebb_ode_switches_near(ebb_graph *g, const ebb_ode_plan *plan, ebb_val past, ebb_val *last,
                           ebb_val *next) {
    ebb_val t = ebb_convert(g, ebb_ode_along(g, plan, past), plan->time_dtype), values[2],
            slopes[2];
    ebb_val onward = ebb_convert(g, ebb_ode_along(g, plan, ebb_f64(g, 1)), plan->time_dtype);
    t = ebb_stop_gradient(g, t);
    ebb_jvp(g, plan->gaps, &t, &onward, values, slopes);
    past = ebb_ode_along(g, plan, ebb_convert(g, t, EBB_F64));
    ebb_val roots = ebb_sub(g, past, ebb_div(g, ebb_convert(g, values[0], EBB_F64), slopes[0]));
    ebb_val periods = ebb_mul(g, ebb_abs(g, slopes[1]), ebb_sub(g, plan->s1, plan->s0));
    ebb_val are_few = ebb_not(g, ebb_any(g, ebb_gt(g, periods, ebb_f64(g, MOST_SWITCHES))));
    *last = extreme(g, ebb_and(g, are_few, ebb_le(g, roots, past)), roots, EBB_COMBINE_MAX);
    *next = extreme(g, ebb_and(g, are_few, ebb_gt(g, roots, past)), roots, EBB_COMBINE_MIN);
}
