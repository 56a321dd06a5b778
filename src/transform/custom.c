/* Calls with derivatives of their own. */
#include "base/memory.h"
#include "ebbtide/transform.h"
#include "transform/engines.h"
#include "transform/guards.h"
#include "transform/observe.h"

typedef struct custom_rule custom_rule;
struct custom_rule {
    ebb_payload head;
    size_t nargs; /* Later operands were captured, and are not the rule's concern. */

    /* Either the user's rules, */
    ebb_rules own;

    /* or the call of which this is a batch. */
    custom_rule *member_rule;
    ebb_body *member_body;
    int64_t size;
    bool batched[]; /* For each operand, and then each result. */
};

static void emit_custom(ebb_graph *g, custom_rule *rule, const ebb_closure *f, const ebb_val *args,
                        ebb_val *results);

static void destroy_rule(ebb_payload *self) {
    custom_rule *rule = (custom_rule *)self;
    if (rule->own.destroy)
        rule->own.destroy(rule->own.payload);
    ebb_payload_release((ebb_payload *)rule->member_rule);
    ebb_body_release(rule->member_body);
    ebb_free(rule);
}

static custom_rule *new_rule(ebb_graph *g, size_t nargs, size_t nflags) {
    if (ebb_graph_failed(g))
        return NULL;
    custom_rule *rule = ebb_calloc(ebb_graph_context(g), EBB_MEM_GRAPHS, 1, sizeof *rule + nflags);
    if (!rule) {
        ebb_graph_note(g, EBB_ERR_NOMEM);
        return NULL;
    }
    atomic_init(&rule->head.references, 1);
    rule->head.destroy = destroy_rule;
    rule->nargs = nargs;
    return rule;
}

/* A rule sees zeros for missing tangents of the body's first `count` inputs. Those are gaps, which
 * later passes could not tell, so if there are any the rule is traced in a guarded scope of its
 * own. Otherwise the scope's graph is `g`, and it has no outer one. */
static ebb_guarded fill_with_gaps(ebb_graph *g, const ebb_val *given, const ebb_body *body,
                                  size_t count, ebb_val *filled) {
    bool has_gaps = false;
    for (size_t k = 0; k < count; k++)
        has_gaps |= ebb_is_none(given[k]) && ebb_is_inexact(body->nodes[k].type.dtype);
    ebb_guarded scope = has_gaps ? ebb_guarded_begin(g) : (ebb_guarded){.g = g};
    for (size_t k = 0; k < count; k++) {
        filled[k] = ebb_tan_or_zeros(g, given[k], body->nodes[k].type);
        if (has_gaps && ebb_has_tangent(body->nodes[k].type.dtype))
            filled[k] = ebb_guarded_take(&scope, filled[k], ebb_is_none(given[k]));
    }
    return scope;
}

/* The linear map whose transpose is a pullback. Its body is the pullback's, its operands are that
 * body's captures and then tangents, and its params say which argument each tangent belongs to. */
static ebb_val *pullback_inputs(ebb_graph *g, const ebb_eqn *e) {
    ebb_val *inputs = EBB_NEW(g, ebb_val, e->bodies[0]->ninputs);
    for (size_t k = 0; inputs && k < e->nin - e->nparams; k++)
        inputs[e->nout + k] = e->in[k];
    return inputs;
}

static void pushforward_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_val *inputs = pullback_inputs(g, e), *outputs = EBB_NEW(g, ebb_val, e->bodies[0]->noutputs);
    if (ebb_graph_failed(g))
        return;
    ebb_guarded scope = fill_with_gaps(g, ct, e->bodies[0], e->nout, inputs);
    ebb_inline(scope.g, e->bodies[0], inputs, outputs);
    if (scope.outer)
        ebb_guarded_end(&scope, outputs, e->bodies[0]->noutputs);
    for (size_t k = 0; k < e->nparams; k++)
        cin[e->nin - e->nparams + k] = outputs[e->params[k]];
}

static bool pushforward_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    const ebb_body *pullback = e->bodies[0];
    ebb_val *inputs = pullback_inputs(g, e), *tangents = EBB_NEW(g, ebb_val, pullback->noutputs);
    ebb_val *results = EBB_NEW(g, ebb_val, pullback->ninputs);
    if (ebb_poison_if_failed(g, out, e->nout))
        return true;
    for (size_t k = 0; k < e->nout; k++)
        if (!ebb_has_tangent(e->types[k].dtype))
            inputs[k] = ebb_zeros(g, e->types[k]);
    ebb_guarded scope = ebb_guarded_begin(g);
    for (size_t k = 0; k < e->nparams; k++)
        tangents[e->params[k]] = ebb_guarded_take(&scope, e->in[e->nin - e->nparams + k], false);
    ebb_transpose_body(scope.g, pullback, inputs, tangents, results);
    ebb_guarded_end(&scope, results, e->nout);
    for (size_t k = 0; k < e->nout; k++)
        out[k] = ebb_tan_or_zeros(g, results[k], e->types[k]);
    return true;
}

static void pushforward_jvp(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout) {
    ebb_val *inputs = EBB_NEW(g, ebb_val, e->nin), *results = EBB_NEW(g, ebb_val, e->nout);
    if (ebb_graph_failed(g))
        return;
    ebb_graph *h = ebb_nest(g);
    for (size_t k = 0; k < e->nin; k++)
        inputs[k] = ebb_input(h, ebb_type_of(g, e->in[k]));
    ebb_eqn inside = *e;
    inside.in = inputs;
    pushforward_expand(h, &inside, results);
    ebb_jvp(g, ebb_nest_close(h, results, e->nout), e->in, d, results, dout);
}

EBB_PRIM(pushforward_prim, .name = "custom_vjp", .tuple = true, .jvp = pushforward_jvp,
         .transpose = pushforward_transpose, .expand = pushforward_expand);

/* x, which a rule gave as the `what` of value k, as a value of the type that it should have. */
static ebb_val checked(ebb_graph *g, ebb_val x, ebb_type wanted, const char *what, size_t k) {
    if (ebb_is_none(x))
        return ebb_graph_fail(g, EBB_ERR_VALUE, "a custom derivative gave no %s %zu", what, k);
    ebb_type type = ebb_type_of(g, x);
    if (!ebb_same_shape(type, wanted))
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "a custom derivative gave %s for %s %zu, not %s",
                              ebb_type_text(type).text, what, k, ebb_type_text(wanted).text);
    return type.dtype == wanted.dtype ? x : ebb_convert_like(g, x, wanted);
}

void ebb_push_forward(ebb_graph *g, const ebb_closure *pullback, const ebb_val *tangents,
                      ebb_val *result_tangents) {
    size_t nargs = ebb_closure_noutputs(pullback), nout = ebb_closure_ninputs(pullback);
    int64_t *params = EBB_NEW(g, int64_t, nargs);
    ebb_type *types = EBB_NEW(g, ebb_type, nout);
    if (ebb_poison_if_failed(g, result_tangents, nout))
        return;
    for (size_t k = 0; k < nout; k++)
        types[k] = ebb_closure_input_type(pullback, k);
    ebb_list operands = {0};
    for (size_t k = 0; k < pullback->ncaptures; k++)
        ebb_list_add(g, &operands, ebb_capture_value(g, pullback, k));
    size_t ntangents = 0;
    for (size_t k = 0; k < nargs; k++) {
        if (ebb_is_none(tangents[k]))
            continue;
        ebb_type type = ebb_closure_output_type(pullback, k), wanted = ebb_type_of(g, tangents[k]);
        if (!ebb_same_type(type, wanted))
            ebb_graph_fail(g, EBB_ERR_TYPE, "a custom pullback gave %s for argument %zu, not %s",
                           ebb_type_text(type).text, k, ebb_type_text(wanted).text);
        params[ntangents++] = (int64_t)k;
        ebb_list_add(g, &operands, tangents[k]);
    }
    ebb_eqn linear = {.prim = &pushforward_prim,
                      .in = operands.items,
                      .nin = operands.count,
                      .types = types,
                      .nout = nout,
                      .params = params,
                      .nparams = ntangents,
                      .bodies = &pullback->body,
                      .nbodies = 1};
    ebb_emit(g, &linear, result_tangents);
}

static void apply_vjp_rule(ebb_graph *g, const ebb_eqn *e, const custom_rule *rule,
                           const ebb_val *d, ebb_val *out, ebb_val *dout) {
    const ebb_closure *pullback = rule->own.vjp(g, e->in, out, rule->own.payload);
    size_t ntaken = ebb_closure_ninputs(pullback), ngiven = ebb_closure_noutputs(pullback);
    if (!pullback || ntaken != e->nout || ngiven != rule->nargs)
        ebb_graph_fail(g, EBB_ERR_VALUE,
                       "a custom pullback must take %zu cotangents and give %zu, not %zu and %zu",
                       e->nout, rule->nargs, ntaken, ngiven);
    else
        ebb_push_forward(g, pullback, d, dout);
}

/* The first member stands for all in a result that has no extra axis. */
static ebb_val with_batching(ebb_graph *g, ebb_val x, bool has, bool wants, int64_t size) {
    if (has == wants)
        return x;
    return wants ? ebb_repeat_rows(g, x, size) : ebb_at(g, x, 0);
}

/* The derivative of a batch of calls is the batch of their derivatives. */
static void apply_batched_rule(ebb_graph *g, const ebb_eqn *e, const custom_rule *rule,
                               const ebb_val *d, ebb_val *out, ebb_val *dout) {
    size_t nin = rule->nargs; /* A batching rule may have added constants. */
    ebb_val *inputs = EBB_NEW(g, ebb_val, 2 * nin), *args = EBB_NEW(g, ebb_val, 2 * nin);
    ebb_val *results = EBB_NEW(g, ebb_val, 2 * e->nout);
    ebb_type *types = EBB_NEW(g, ebb_type, e->nout);
    bool *batched = EBB_NEW(g, bool, 2 * nin), *has_axis = EBB_NEW(g, bool, 2 * e->nout);
    bool *is_zero = EBB_NEW(g, bool, e->nout);
    if (ebb_graph_failed(g))
        return;
    ebb_graph *h = ebb_nest(g);
    size_t nargs = 0;
    for (size_t j = 0; j < 2 * nin; j++) {
        size_t k = j % nin;
        args[nargs] = j < nin ? e->in[k] : d[k];
        if (ebb_is_none(args[nargs]))
            continue;
        batched[nargs++] = rule->batched[k];
        inputs[j] = ebb_input(h, rule->member_body->nodes[k].type);
    }
    for (size_t k = 0; k < e->nout; k++)
        types[k] = ebb_body_output_type(rule->member_body, k);
    ebb_eqn member = {.prim = e->prim,
                      .in = inputs,
                      .nin = nin,
                      .types = types,
                      .nout = e->nout,
                      .bodies = &rule->member_body,
                      .nbodies = 1,
                      .payload = &rule->member_rule->head};
    ebb_differentiate_custom(h, &member, inputs + nin, results, results + e->nout);
    for (size_t k = 0; k < e->nout; k++) {
        is_zero[k] = ebb_is_none(results[e->nout + k]);
        results[e->nout + k] = ebb_tan_or_zeros(h, results[e->nout + k], types[k]);
    }
    const ebb_closure *both = ebb_nest_close(h, results, 2 * e->nout);
    ebb_vmap(g, both, args, batched, rule->size, results, has_axis);
    for (size_t k = 0, t = e->nout; k < e->nout; k++, t++) {
        bool wants_axis = rule->batched[nin + k];
        out[k] = with_batching(g, results[k], has_axis[k], wants_axis, rule->size);
        if (is_zero[k])
            continue;
        if (has_axis[t] && !wants_axis)
            ebb_graph_fail(g, EBB_ERR_UNSUPPORTED,
                           "under vmap, a custom rule gives each member its own tangent for result "
                           "%zu, which all of them share; broadcast that result in the function",
                           k);
        dout[k] = with_batching(g, results[t], has_axis[t], wants_axis, rule->size);
    }
}

static void apply_jvp_rule(ebb_graph *g, const ebb_eqn *e, const custom_rule *rule,
                           const ebb_val *d, ebb_val *out, ebb_val *dout) {
    if (rule->own.sees_zeros) {
        rule->own.jvp(g, e->in, d, out, dout, rule->own.payload);
        return;
    }
    ebb_val *tangents = EBB_NEW(g, ebb_val, rule->nargs), *both = EBB_NEW(g, ebb_val, 2 * e->nout);
    if (ebb_graph_failed(g))
        return;
    ebb_guarded scope = fill_with_gaps(g, d, e->bodies[0], rule->nargs, tangents);
    rule->own.jvp(scope.g, e->in, tangents, both, both + e->nout, rule->own.payload);
    if (scope.outer)
        ebb_guarded_end(&scope, both, 2 * e->nout);
    for (size_t k = 0; k < e->nout; k++) {
        out[k] = both[k];
        dout[k] = both[e->nout + k];
    }
}

static void apply_rule(ebb_graph *g, const ebb_eqn *e, const custom_rule *rule, const ebb_val *d,
                       ebb_val *out, ebb_val *dout) {
    if (ebb_graph_failed(g))
        return;
    if (rule->member_rule)
        apply_batched_rule(g, e, rule, d, out, dout);
    else if (rule->own.vjp)
        apply_vjp_rule(g, e, rule, d, out, dout);
    else
        apply_jvp_rule(g, e, rule, d, out, dout);
    for (size_t k = 0; k < e->nout; k++) {
        out[k] = checked(g, out[k], e->types[k], "result", k);
        if (!ebb_has_tangent(e->types[k].dtype))
            dout[k] = EBB_NONE;
        else if (!ebb_is_none(dout[k]))
            dout[k] = checked(g, dout[k], e->types[k], "tangent", k);
    }
}

void ebb_differentiate_custom(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *out,
                              ebb_val *dout) {
    const custom_rule *rule = (const custom_rule *)e->payload;
    if (ebb_is_observing(g) && !rule->member_rule && !rule->own.observes) {
        ebb_observe_call(g, e, rule->own.is_reverse, d, out, dout);
        return;
    }
    bool in_args = false, in_captures = false;
    for (size_t k = 0; k < e->nin; k++)
        *(k < rule->nargs ? &in_args : &in_captures) |= !ebb_is_none(d[k]);
    if (in_args)
        apply_rule(g, e, rule, d, out, dout);
    else
        ebb_emit(g, e, out);
    if (!in_captures)
        return;
    ebb_val *tangents = EBB_NEW(g, ebb_val, e->nin), *extra = EBB_NEW(g, ebb_val, 2 * e->nout);
    if (ebb_graph_failed(g))
        return;
    for (size_t k = rule->nargs; k < e->nin; k++)
        tangents[k] = d[k];
    ebb_jvp_body(g, e->bodies[0], e->in, tangents, extra + e->nout, extra);
    for (size_t k = 0; k < e->nout; k++)
        dout[k] = ebb_tan_add(g, dout[k], extra[k]);
}

/* With `out_batched`, results that the body leaves without the extra axis stay so. */
static void batch_body_and_rule(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                                ebb_val *out, bool *out_batched) {
    ebb_val *inputs = EBB_NEW(g, ebb_val, e->nin);
    custom_rule *rule = new_rule(g, e->nin, e->nin + e->nout);
    if (!rule)
        return;
    rule->member_rule = (custom_rule *)ebb_payload_retain(e->payload);
    rule->member_body = ebb_body_retain(e->bodies[0]);
    rule->size = size;
    rule->own.is_reverse = rule->member_rule->own.is_reverse;
    rule->own.sees_zeros = rule->member_rule->own.sees_zeros;
    rule->own.moves_every_result = rule->member_rule->own.moves_every_result;
    ebb_graph *h = ebb_nest(g);
    for (size_t k = 0; k < e->nin; k++) {
        rule->batched[k] = batched[k];
        inputs[k] = ebb_input(h, ebb_type_of(g, e->in[k]));
    }
    bool *has_axis = rule->batched + e->nin;
    ebb_batch_body(h, e->bodies[0], inputs, batched, size, out, has_axis);
    for (size_t k = 0; k < e->nout; k++) {
        /* A pullback may treat each member's cotangent in its own way. */
        bool needs_axis =
            !out_batched || (rule->own.is_reverse && ebb_has_tangent(e->types[k].dtype));
        if (needs_axis && !has_axis[k])
            out[k] = ebb_repeat_rows(h, out[k], size);
        has_axis[k] |= needs_axis;
        if (out_batched)
            out_batched[k] = has_axis[k];
    }
    emit_custom(g, rule, ebb_nest_close(h, out, e->nout), e->in, out);
}

static bool custom_batch(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                         ebb_val *out) {
    batch_body_and_rule(g, e, batched, size, out, NULL);
    ebb_poison_if_failed(g, out, e->nout);
    return true;
}

void ebb_batch_custom(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                      ebb_val *out, bool *out_batched) {
    const custom_rule *rule = (const custom_rule *)e->payload;
    if (!rule->own.batch) {
        batch_body_and_rule(g, e, batched, size, out, out_batched);
        return;
    }
    for (size_t k = rule->nargs; k < e->nin; k++)
        if (batched[k])
            ebb_graph_fail(g, EBB_ERR_UNSUPPORTED,
                           "a primitive closes over a batched value; pass it as an operand");
    if (!ebb_graph_failed(g))
        rule->own.batch(g, e->in, out, rule->own.payload);
    for (size_t k = 0; k < e->nout && !ebb_graph_failed(g); k++) {
        ebb_type type = e->types[k];
        out_batched[k] = !ebb_is_none(out[k]) && ebb_rank(g, out[k]) > type.rank;
        type = out_batched[k] ? ebb_stacked_type(g, type, size) : type;
        out[k] = ebb_with_weakness(g, checked(g, out[k], type, "batched result", k), type);
    }
}

/* The transpose of a linear function is its pullback at zero. The body may have none, as when it
 * iterates until a solve converges. */
static void transpose_by_rule(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    ebb_val *point = EBB_NEW(g, ebb_val, e->nin), *inputs = EBB_NEW(g, ebb_val, e->nin);
    ebb_val *results = EBB_NEW(g, ebb_val, e->nout), *cotangents = EBB_NEW(g, ebb_val, e->nin);
    bool *linear = EBB_NEW(g, bool, e->nin);
    if (ebb_graph_failed(g))
        return;
    for (size_t k = 0; k < e->nin; k++) {
        linear[k] = ebb_is_none(e->in[k]);
        point[k] = ebb_tan_or_zeros(g, e->in[k], e->bodies[0]->nodes[k].type);
    }
    ebb_graph *h = ebb_nest(g);
    for (size_t k = 0; k < e->nin; k++)
        inputs[k] = ebb_input(h, e->bodies[0]->nodes[k].type);
    ebb_eqn inside = *e;
    inside.in = inputs;
    ebb_emit(h, &inside, results);
    const ebb_closure *call = ebb_nest_close(h, results, e->nout);
    const ebb_closure *pullback = ebb_vjp(g, call, point, linear, results);
    if (ebb_graph_failed(g))
        return;
    for (size_t k = 0; k < e->nout; k++)
        results[k] = ebb_tan_or_zeros(g, ct[k], e->types[k]);
    ebb_apply(g, pullback, results, cotangents);
    for (size_t k = 0, next = 0; k < e->nin; k++)
        if (linear[k])
            cin[k] = cotangents[next++];
}

static void transpose_by_own_rule(ebb_graph *g, const ebb_eqn *e, const custom_rule *rule,
                                  const ebb_val *ct, ebb_val *cin) {
    for (size_t k = rule->nargs; k < e->nin; k++)
        if (ebb_is_none(e->in[k]))
            ebb_graph_fail(g, EBB_ERR_UNSUPPORTED,
                           "a primitive closes over a tangent; pass it as an operand");
    if (!ebb_graph_failed(g))
        rule->own.transpose(g, e->in, ct, cin, rule->own.payload);
    for (size_t k = 0; k < rule->nargs; k++)
        if (ebb_is_none(e->in[k]) && !ebb_is_none(cin[k]))
            cin[k] = checked(g, cin[k], e->in_types[k], "cotangent", k);
}

/* Reached when a rule applies such a call to its tangents. */
static void custom_transpose(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin) {
    const custom_rule *rule = (const custom_rule *)e->payload;
    if (rule->own.transpose)
        transpose_by_own_rule(g, e, rule, ct, cin);
    else if (rule->own.is_reverse)
        transpose_by_rule(g, e, ct, cin);
    else
        ebb_transpose_body(g, e->bodies[0], e->in, ct, cin);
}

static bool custom_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    ebb_inline(g, e->bodies[0], e->in, out);
    return true;
}

EBB_PRIM(custom_prim, .name = "custom derivative call", .traits = EBB_CALLS_ITS_BODY, .tuple = true,
         .payload_is_for_rules = true, .transpose = custom_transpose, .batch = custom_batch,
         .expand = custom_expand);

EBB_PRIM(own_rules_prim, .name = "call with its own rules",
         .traits = EBB_CALLS_ITS_BODY | EBB_HAS_OWN_RULES, .tuple = true,
         .payload_is_for_rules = true, .transpose = custom_transpose, .expand = custom_expand);

bool ebb_is_custom(const ebb_prim *prim) {
    return prim == &custom_prim || prim == &own_rules_prim;
}

const ebb_rules *ebb_rules_of_call(const ebb_node *node) {
    return &((const custom_rule *)node->payload)->own;
}

/* Takes over the caller's reference to the rule. */
static void emit_custom(ebb_graph *g, custom_rule *rule, const ebb_closure *f, const ebb_val *args,
                        ebb_val *results) {
    bool decides = (rule->own.sees_zeros && !rule->own.moves_every_result) || rule->own.batch;
    const ebb_prim *prim = decides ? &own_rules_prim : &custom_prim;
    ebb_emit_call(g, (ebb_eqn){.prim = prim, .payload = &rule->head}, f, args, results);
    ebb_payload_release(&rule->head);
}

void ebb_call_with_rules(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                         const ebb_rules *rules, ebb_val *results) {
    if (!rules->jvp && !rules->vjp)
        ebb_graph_fail(g, EBB_ERR_VALUE, "a custom derivative needs a rule");
    custom_rule *rule = new_rule(g, ebb_closure_ninputs(f), 0);
    if (!rule) {
        ebb_poison_if_failed(g, results, ebb_closure_noutputs(f));
        if (rules->destroy)
            rules->destroy(rules->payload);
        return;
    }
    rule->own = *rules;
    emit_custom(g, rule, f, args, results);
}

void ebb_custom_jvp(ebb_graph *g, const ebb_closure *f, const ebb_val *args, ebb_jvp_rule *rule,
                    void *payload, void (*destroy)(void *payload), ebb_val *results) {
    ebb_rules rules = {.jvp = rule, .payload = payload, .destroy = destroy};
    ebb_call_with_rules(g, f, args, &rules, results);
}

void ebb_custom_vjp(ebb_graph *g, const ebb_closure *f, const ebb_val *args, ebb_vjp_rule *rule,
                    void *payload, void (*destroy)(void *payload), ebb_val *results) {
    ebb_rules rules = {.vjp = rule, .payload = payload, .destroy = destroy, .is_reverse = true};
    ebb_call_with_rules(g, f, args, &rules, results);
}
