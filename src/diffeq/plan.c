/* Checking a request, and laying out its plan. */
#include "diffeq/plan.h"

#include <math.h>

#include "diffeq/complex_states.h"
#include "diffeq/failures.h"
#include "diffeq/mass.h"
#include "diffeq/outcome.h"
#include "diffeq/step_sizes.h"
#include "ebbtide/numeric.h"
#include "rewrite/cost.h"

/* Past this many nodes in all stages together, compiling costs more than a loop over them does.
 * A costly function counts as many: its code is long, and beside it the loop hardly shows. */
enum { MOST_UNROLLED_NODES = 1500, MOST_UNROLLED_STIFF_NODES = 400 };

enum { DEFAULT_MAX_STEPS = 4096 };

static bool refuse(ebb_graph *g, const char *message) {
    ebb_graph_fail(g, EBB_ERR_VALUE, "%s", message);
    return false;
}

static bool is_controller_size(size_t size) {
    return size == sizeof(ebb_ode_controller) || size == offsetof(ebb_ode_controller, predictive);
}

static bool sizes_are_right(const ebb_ode_problem *problem, const ebb_ode_options *options) {
    if (problem->size != sizeof *problem || options->size != sizeof *options)
        return false;
    for (size_t i = 0; i < options->nsaves; i++)
        if (options->saves[i].size != sizeof *options->saves)
            return false;
    for (size_t i = 0; i < options->nevents; i++)
        if (options->events[i].size != sizeof *options->events)
            return false;
    return (!options->tableau || options->tableau->size == sizeof *options->tableau) &&
           (!options->stepper || options->stepper->size == sizeof *options->stepper) &&
           (!options->chooser || options->chooser->size == sizeof *options->chooser) &&
           (!options->controller || is_controller_size(options->controller->size)) &&
           (!options->backward || options->backward->size == sizeof *options);
}

static bool has_arity(ebb_graph *g, const char *what, const ebb_closure *f, size_t ninputs,
                      size_t noutputs) {
    if (!f || (ebb_closure_ninputs(f) == ninputs && ebb_closure_noutputs(f) == noutputs))
        return true;
    ebb_graph_fail(g, EBB_ERR_SHAPE,
                   "%s must take %zu arrays and give %zu, but takes %zu and gives %zu", what,
                   ninputs, noutputs, ebb_closure_ninputs(f), ebb_closure_noutputs(f));
    return false;
}

/* Whether f, which may be NULL, gives something of the state's shapes. */
static bool gives_state(ebb_graph *g, const ebb_ode_problem *problem, const char *what,
                        const ebb_closure *f, size_t nextra) {
    if (!has_arity(g, what, f, 1 + problem->ny + nextra, problem->ny))
        return false;
    for (size_t i = 0; f && i < problem->ny; i++) {
        ebb_type given = ebb_closure_output_type(f, i), wanted = ebb_type_of(g, problem->y0[i]);
        if (ebb_is_complex(given.dtype) &&
            !ebb_is_complex(ebb_closure_input_type(f, 1 + i).dtype)) {
            ebb_graph_fail(g, EBB_ERR_TYPE,
                           "%s returned complex numbers for a real state; make y0 complex", what);
            return false;
        }
        if (!ebb_shape_fits(given, wanted)) {
            ebb_graph_fail(g, EBB_ERR_SHAPE, "%s returned shape %s for a state of shape %s", what,
                           ebb_shape_text(given).text, ebb_shape_text(wanted).text);
            return false;
        }
    }
    return true;
}

static bool closures_fit(ebb_graph *g, const ebb_ode_problem *p, const ebb_ode_options *o) {
    if (!p->control != !p->product || (!p->field && !p->product))
        return refuse(g, "an equation needs a field, or a control with its product, or both");
    if (p->nonstiff && !p->field)
        return refuse(g, "a nonstiff part needs a field beside it");
    size_t ndx = ebb_closure_noutputs(p->control);
    bool fit = gives_state(g, p, "the vector field", p->field, 0) &&
               gives_state(g, p, "the vector field", p->nonstiff, 0) &&
               gives_state(g, p, "the control term", p->product, ndx) &&
               gives_state(g, p, "the control term", p->nonstiff_product, ndx) &&
               has_arity(g, "the control", p->control, 2, ndx) &&
               has_arity(g, "the path", p->path, 1, ndx) &&
               has_arity(g, "the control with its area", p->control_with_area, 2, 2 * ndx) &&
               has_arity(g, "the progress function", o->progress, 1, 0) &&
               has_arity(g, "the norm", o->controller ? o->controller->norm : NULL, p->ny, 1);
    for (size_t i = 0; fit && i < o->nsaves; i++) {
        const ebb_closure *fn = o->saves[i].fn;
        fit = has_arity(g, "a function to save", fn, 1 + p->ny, ebb_closure_noutputs(fn));
    }
    for (size_t i = 0; fit && i < o->nevents; i++) {
        if (!o->events[i].condition)
            return refuse(g, "an event needs a condition");
        fit = has_arity(g, "an event's condition", o->events[i].condition, 1 + p->ny, 1) &&
              gives_state(g, p, "an event's reset", o->events[i].reset, 0);
    }
    return fit;
}

static size_t custom_states(const ebb_ode_options *o) {
    return o->method == EBB_ODE_CUSTOM && o->stepper ? ebb_closure_noutputs(o->stepper->start) : 0;
}

static bool stepper_fits(ebb_graph *g, const ebb_ode_problem *p, const ebb_ode_options *o) {
    if (o->method != EBB_ODE_CUSTOM)
        return true;
    if (!o->stepper || !o->stepper->start || !o->stepper->step)
        return refuse(g, "a custom method needs a stepper with both its closures");
    size_t nstate = custom_states(o);
    return has_arity(g, "a stepper's start", o->stepper->start, 1 + p->ny, nstate) &&
           has_arity(g, "a stepper's step", o->stepper->step, 2 + p->ny + nstate,
                     (2 + EBB_ODE_SAMPLES) * p->ny + nstate + 1);
}

static bool method_suits(ebb_graph *g, const ebb_ode_plan *plan) {
    const ebb_ode_problem *p = plan->problem;
    const ebb_ode_options *o = plan->options;
    const char *fault = NULL;
    if (plan->scheme->stiff && p->control && plan->scheme->step != ebb_esdirk_step)
        fault = "solves only ordinary differential equations, with no control term";
    else if (o->method >= EBB_ODE_EULER_HEUN && o->method <= EBB_ODE_ITO_MILSTEIN && !p->control)
        fault = "is for equations with a diffusion term";
    else if (plan->scheme->levy && !(p->control && p->control_with_area))
        fault = "needs a diffusion term whose Brownian path has a space-time Levy area";
    else if (o->controller && plan->error_order == 0)
        fault = "has no error estimate, so its steps cannot be adaptive unless they are halved";
    else if (plan->scheme->pace && (!o->controller || o->halved))
        fault =
            "chooses its order by its own error, so it needs adaptive steps that are not halved";
    else if (o->method == EBB_ODE_SEMI_IMPLICIT_EULER && (o->nfirst == 0 || o->nfirst >= p->ny))
        fault = "needs a state in two parts";
    else if (plan->scheme->step == ebb_esdirk_step && !o->controller &&
             ((ebb_is_none(o->newton_rtol) && ebb_is_none(plan->rtol)) ||
              (ebb_is_none(o->newton_atol) && ebb_is_none(plan->atol))))
        fault = "needs tolerances for its implicit stages: use adaptive steps, or give its root "
                "finder an rtol and an atol";
    if (fault)
        ebb_graph_fail(g, EBB_ERR_VALUE, "%s %s", plan->scheme->name, fault);
    return !fault;
}

/* Counts the nodes of a body, and notes any whose derivative is not elementwise. */
static size_t survey(const ebb_body *body, bool *has_products) {
    size_t count = 0;
    for (uint32_t i = 0; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        int weight = ebb_op_weight(node->prim->op);
        count += weight > 1 ? (size_t)weight : 1;
        *has_products |= node->prim->op == EBB_OP_MATMUL ||
                         (node->prim->op == EBB_OP_OTHER && node->type.rank > 1 && !node->nbodies);
        for (uint32_t j = 0; j < node->nbodies; j++)
            count += survey(node->bodies[j], has_products);
    }
    return count;
}

static void choose_form(ebb_ode_plan *plan) {
    const ebb_ode_problem *p = plan->problem;
    bool has_products = false;
    size_t nodes = p->field ? survey(p->field->body, &has_products) : 0;
    nodes += p->product ? survey(p->product->body, &has_products) : 0;
    int stages = plan->tableau->stages;
    size_t most = plan->scheme->stiff ? MOST_UNROLLED_STIFF_NODES : MOST_UNROLLED_NODES;
    plan->looped = plan->scheme->step == ebb_esdirk_step || (stages > 2 && nodes * stages > most);
    plan->gated = plan->options->controller && (has_products || plan->scheme->stiff);
    plan->stages_are_rates = plan->scheme->step == ebb_explicit_step && !p->control;
    bool is_esdirk = plan->scheme->step == ebb_esdirk_step;
    plan->interpolant = is_esdirk && !plan->tableau->degree ? &ebb_hermite_quartic : plan->tableau;
    plan->interpolates = plan->options->dense || plan->options->nevents;
    for (size_t i = 0; i < plan->options->nsaves; i++)
        plan->interpolates |= !ebb_is_none(plan->options->saves[i].ts);
}

static bool allocate(ebb_graph *g, ebb_ode_plan *plan) {
    const ebb_ode_options *o = plan->options;
    size_t capacity = 32 + (EBB_MAX_STAGES + 9) * plan->ny + 2 * o->nevents + custom_states(o) +
                      ebb_ode_chooser_states(o) + 3 * ebb_closure_noutputs(plan->problem->control);
    for (size_t i = 0; i < o->nsaves; i++)
        capacity += 3 + ebb_ode_saved_arrays(plan, &o->saves[i]);
    plan->capacity = capacity;
    plan->carry = ebb_graph_alloc(g, 2 * capacity, sizeof *plan->carry);
    plan->spare = plan->carry ? plan->carry + capacity : NULL;
    plan->saves = ebb_graph_alloc(g, o->nsaves + 1, sizeof *plan->saves);
    return plan->carry && plan->saves;
}

static bool take_types(ebb_graph *g, ebb_ode_plan *plan) {
    const ebb_ode_problem *p = plan->problem;
    const ebb_closure *f = p->field ? p->field : p->product;
    ebb_val *y0 = ebb_ode_list(g, plan, plan->ny);
    bool floats = true;
    for (size_t i = 0; i <= plan->ny; i++)
        floats &= ebb_is_kind(ebb_closure_input_type(f, i).dtype, i ? EBB_INEXACT : EBB_FLOATS) &&
                  !ebb_is_half(ebb_closure_input_type(f, i).dtype);
    if (!floats)
        return refuse(
            g, "the time and the state of a differential equation must be floats of 32 or 64 bits");
    for (size_t i = 0; i < plan->ny; i++) {
        ebb_dtype dtype = ebb_closure_input_type(f, i + 1).dtype;
        if (ebb_is_complex(ebb_dtype_of(g, p->y0[i])) && !ebb_is_complex(dtype))
            return refuse(g, "y0 is complex, but the equation was traced for a real state");
        y0[i] = ebb_convert(g, p->y0[i], dtype);
    }
    plan->y0 = y0;
    plan->time_dtype = ebb_closure_input_type(f, 0).dtype;
    return true;
}

static bool add_nonstiff_part(ebb_graph *g, ebb_ode_plan *plan) {
    const ebb_ode_problem *p = plan->problem;
    if (!p->nonstiff)
        return true;
    ebb_graph *in = ebb_nest(g);
    ebb_val *y = ebb_ode_list(g, plan, 3 * plan->ny), *sum = y + plan->ny, *part = sum + plan->ny;
    ebb_val t = ebb_input(in, ebb_scalar_type(plan->time_dtype));
    ebb_inputs_like(in, plan->y0, plan->ny, y);
    ebb_ode_call(in, plan, p->field, t, y, sum);
    ebb_ode_call(in, plan, p->nonstiff, t, y, part);
    for (size_t i = 0; i < plan->ny; i++)
        sum[i] = ebb_add(in, sum[i], part[i]);
    plan->stiff_field = p->field;
    plan->problem = ebb_ode_with_field(g, plan, ebb_nest_close(in, sum, plan->ny))->problem;
    return !ebb_graph_failed(g);
}

static bool take_interval(ebb_graph *g, ebb_ode_plan *plan) {
    const ebb_ode_problem *p = plan->problem;
    if (ebb_is_none(p->t0) || ebb_is_none(p->t1) || ebb_rank(g, p->t0) || ebb_rank(g, p->t1))
        return refuse(g, "t0 and t1 must be scalars");
    ebb_val ends[2];
    ends[0] = ebb_ode_own_time(g, plan, p->t0);
    ends[1] = ebb_ode_own_time(g, plan, p->t1);
    if (plan->options->direction < 0) {
        plan->direction = ebb_f64(g, -1);
    } else if (plan->options->direction == 0) {
        ebb_val backward = ebb_lt(g, ends[1], ends[0]);
        ebb_val minus = ebb_f64(g, -1);
        plan->direction = ebb_where(g, backward, minus, ebb_f64(g, 1));
    }
    plan->s0 = ebb_ode_along(g, plan, ends[0]);
    plan->s1 = ebb_ode_along(g, plan, ends[1]);
    ebb_val finite = ebb_isfinite(g, plan->s0);
    ebb_val sound = ebb_and(g, finite, ebb_le(g, plan->s0, plan->s1));
    ebb_ode_require(g, plan, sound, "cannot solve from t0 = {} to t1 = {}", ends, 2);
    return true;
}

static double own_error_order(const ebb_ode_plan *plan) {
    const ebb_ode_options *o = plan->options;
    if (o->method == EBB_ODE_CUSTOM)
        return o->stepper->error_order;
    if (o->method == EBB_ODE_TABLEAU)
        return o->tableau->e ? o->tableau->error_order : 0;
    return plan->scheme->error_order;
}

bool ebb_ode_prepare(ebb_graph *g, const ebb_ode_problem *problem, const ebb_ode_options *options,
                     ebb_ode_plan *plan) {
    if (ebb_graph_failed(g))
        return false;
    if (!sizes_are_right(problem, options))
        return refuse(g, "the size of each struct of a solve must be its sizeof");
    *plan = (ebb_ode_plan){.problem = problem, .options = options, .ny = problem->ny};
    if (options->controller || options->chooser) {
        plan->rtol = options->controller ? options->controller->rtol : options->chooser->rtol;
        plan->atol = options->controller ? options->controller->atol : options->chooser->atol;
    }
    plan->scheme = ebb_ode_scheme_of(options);
    if (!plan->scheme)
        return refuse(g, "there is no such method");
    plan->tableau = plan->scheme->tableau ? plan->scheme->tableau : &ebb_euler;
    if (options->method == EBB_ODE_TABLEAU)
        plan->tableau = ebb_ode_adopt_tableau(g, options->tableau);
    if (!plan->tableau)
        return false;
    plan->max_steps = options->max_steps == 0 ? DEFAULT_MAX_STEPS : options->max_steps;
    if (plan->max_steps < 0)
        plan->max_steps = 0;
    if (!closures_fit(g, problem, options) || !stepper_fits(g, problem, options))
        return false;
    plan->error_order = own_error_order(plan);
    if (options->halved)
        plan->error_order = fmax(plan->error_order, 1) + 1;
    if (!method_suits(g, plan))
        return false;
    choose_form(plan);
    if (!allocate(g, plan) || !take_types(g, plan))
        return false;
    if (ebb_ode_is_complex(problem))
        return !ebb_graph_failed(g);
    return add_nonstiff_part(g, plan) && ebb_ode_take_mass(g, plan) && take_interval(g, plan) &&
           !ebb_graph_failed(g);
}

ebb_val *ebb_ode_list(ebb_graph *g, const ebb_ode_plan *plan, size_t count) {
    ebb_val *list = ebb_graph_alloc(g, count + 1, sizeof *list);
    return list ? list : plan->spare;
}

size_t ebb_ode_carry(ebb_ode_plan *plan, ebb_val first) {
    plan->carry[plan->ncarry] = first;
    return plan->ncarry++;
}

ebb_val ebb_ode_along(ebb_graph *g, const ebb_ode_plan *plan, ebb_val x) {
    return ebb_times_scalar(g, x, plan->direction);
}

ebb_val ebb_ode_own_time(ebb_graph *g, const ebb_ode_plan *plan, ebb_val t) {
    return ebb_ode_along(g, plan, ebb_convert(g, ebb_convert(g, t, plan->time_dtype), EBB_F64));
}
