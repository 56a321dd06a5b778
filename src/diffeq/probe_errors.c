/* The probe within the loop: calls that give back their first operands until it reaches them. */
#include "base/memory.h"
#include "diffeq/probe.h"
#include "diffeq/step_sizes.h"
#include "ebbtide/numeric.h"
#include "transform/observe.h"

/* The probe's error may be so many times the state's. Then it seldom alters the steps where the
 * state moves, and the value is the same with and without the derivative. */
static const double SLACK = 8;

/* The body takes a verdict, the probe's error, start and end, and its captures; and gives the
 * verdict again. The call has the state's own three in place of the probe's. */
typedef struct {
    ebb_body *body;
    size_t nwatched;
} watch;

static void release(void *payload) {
    ebb_body_release(((watch *)payload)->body);
    ebb_free(payload);
}

static ebb_jvp_rule judge_probe;

static void emit_watch(ebb_graph *g, watch given, const ebb_val *args, ebb_val *verdict) {
    watch *self = ebb_alloc(ebb_graph_context(g), EBB_MEM_GRAPHS, sizeof *self);
    if (!self) {
        ebb_graph_note(g, EBB_ERR_NOMEM);
        return;
    }
    *self = (watch){ebb_body_retain(given.body), given.nwatched};
    ebb_emit_observer(g, args, given.body->ninputs, given.body->noutputs,
                      (ebb_rules){.jvp = judge_probe, .payload = self, .destroy = release},
                      verdict);
}

static void judge_probe(ebb_graph *g, const ebb_val *args, const ebb_val *tangents,
                        ebb_val *results, ebb_val *result_tangents, void *payload) {
    (void)result_tangents;
    const watch *self = payload;
    size_t count = self->body->noutputs;
    ebb_copy_values(results, args, count);
    ebb_val *inputs = ebb_is_observing(g) ? EBB_NEW(g, ebb_val, self->body->ninputs) : NULL;
    if (!inputs)
        return;
    ebb_copy_values(inputs, args, self->body->ninputs);
    for (size_t i = count; i < count + self->nwatched; i++)
        inputs[i] = ebb_tan_or_zeros(g, tangents[i], self->body->nodes[i].type);
    ebb_inline(g, self->body, inputs, results);
    ebb_copy_values(inputs, results, count);
    if (ebb_derivatives_to_come(g))
        emit_watch(g, *self, inputs, results);
}

/* Changes the verdict, given the probe's errors and its tolerances. */
typedef void judge(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                   const ebb_val *errors, const ebb_val *scales, ebb_val *verdict);

static ebb_val larger_size(ebb_graph *g, ebb_val a, ebb_val b) {
    ebb_val size = ebb_abs(g, a);
    return ebb_maximum(g, size, ebb_abs(g, b));
}

/* The probe is a change in y, so it has y's tolerance unless it is larger. With no atol, a probe
 * that grows from zero would have none. */
static void watch_step(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                       judge *rule, ebb_val *verdict, size_t count) {
    size_t n = plan->ny, nargs = count + 3 * n;
    ebb_val *args = ebb_ode_list(g, plan, 2 * nargs + n), *inputs = args + nargs;
    ebb_val *z = inputs + count, *scales = inputs + nargs;
    ebb_copy_values(args, verdict, count);
    ebb_copy_values(args + count, step->error, n);
    ebb_copy_values(args + count + n, step->y, n);
    ebb_copy_values(args + count + 2 * n, step->y1, n);
    ebb_graph *in = ebb_nest(g);
    ebb_inputs_like(in, args, nargs, inputs);
    ebb_val is_relative = ebb_eq(in, plan->atol, ebb_float(in, 0));
    for (size_t i = 0; i < n; i++) {
        ebb_val size = larger_size(in, step->y[i], step->y1[i]);
        size = ebb_maximum(in, size, larger_size(in, z[n + i], z[2 * n + i]));
        size = ebb_add(in, size, ebb_convert(in, is_relative, ebb_dtype_of(in, size)));
        scales[i] = ebb_ode_tolerance(in, plan, size);
    }
    rule(in, plan, step, z, scales, inputs);
    const ebb_closure *f = ebb_nest_close(in, inputs, count);
    const ebb_val *operands = ebb_closure_operands(g, f, args);
    if (operands)
        emit_watch(g, (watch){f->body, 3 * n}, operands, verdict);
    for (size_t i = 0; i < count; i++)
        verdict[i] = ebb_stop_gradient(g, verdict[i]);
}

/* A derivative that is not finite will show by itself. */
static void raise_square(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                         const ebb_val *errors, const ebb_val *scales, ebb_val *square) {
    (void)step;
    ebb_val own = ebb_scale(g, ebb_ode_square_norm(g, plan, errors, scales), 1 / (SLACK * SLACK));
    ebb_val is_larger = ebb_gt(g, own, *square);
    *square = ebb_where(g, ebb_and(g, is_larger, ebb_isfinite(g, own)), own, *square);
}

ebb_val ebb_ode_probed_square(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                              ebb_val square) {
    watch_step(g, plan, step, raise_square, &square, 1);
    return square;
}

static void raise_errors(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                         const ebb_val *errors, const ebb_val *scales, ebb_val *verdict) {
    for (size_t i = 0; i < plan->ny; i++) {
        ebb_val allowed = ebb_ode_tolerance(g, plan, larger_size(g, step->y[i], step->y1[i]));
        ebb_val own = ebb_mul(g, ebb_div(g, errors[i], scales[i]), allowed);
        own = ebb_scale(g, own, 1 / SLACK);
        own = ebb_where(g, ebb_isfinite(g, own), own, verdict[i]);
        verdict[i] = ebb_ode_worse(g, verdict[i], own);
    }
}

void ebb_ode_probed_errors(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                           ebb_val *errors) {
    ebb_copy_values(errors, step->error, plan->ny);
    watch_step(g, plan, step, raise_errors, errors, plan->ny);
    for (size_t i = 0; i < plan->ny; i++)
        errors[i] = ebb_where(g, ebb_eq(g, errors[i], step->error[i]), step->error[i], errors[i]);
}

static ebb_jvp_rule compare_probes;

static ebb_val emit_worse(ebb_graph *g, ebb_val error, ebb_val other) {
    ebb_val worse = ebb_ode_worse(g, error, other);
    ebb_emit_observer(g, (ebb_val[]){worse, error, other}, 3, 1, (ebb_rules){.jvp = compare_probes},
                      &worse);
    return worse;
}

static void compare_probes(ebb_graph *g, const ebb_val *args, const ebb_val *tangents,
                           ebb_val *results, ebb_val *result_tangents, void *payload) {
    (void)payload;
    results[0] = args[0];
    result_tangents[0] = tangents[0];
    if (!ebb_is_observing(g) || ebb_is_none(tangents[0]))
        return;
    ebb_type type = ebb_type_of(g, args[0]);
    ebb_val error = ebb_tan_or_zeros(g, tangents[1], type);
    ebb_val other = ebb_tan_or_zeros(g, tangents[2], type);
    result_tangents[0] = (ebb_derivatives_to_come(g) ? emit_worse : ebb_ode_worse)(g, error, other);
}

ebb_val ebb_ode_probed_worse(ebb_graph *g, const ebb_ode_plan *plan, ebb_val error, ebb_val other) {
    return (plan->probed ? emit_worse : ebb_ode_worse)(g, error, other);
}

static void start_probe(ebb_graph *g, const ebb_val *args, const ebb_val *tangents,
                        ebb_val *results, ebb_val *result_tangents, void *payload) {
    (void)payload;
    results[0] = args[0];
    result_tangents[0] = tangents[ebb_is_observing(g)];
    if (ebb_is_observing(g) && ebb_derivatives_to_come(g))
        results[0] = ebb_ode_probed_state(g, args[0], args[1]);
}

ebb_val ebb_ode_probed_state(ebb_graph *g, ebb_val given, ebb_val fresh) {
    ebb_emit_observer(g, (ebb_val[]){given, fresh}, 2, 1, (ebb_rules){.jvp = start_probe}, &given);
    return given;
}
