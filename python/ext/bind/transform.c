/* Differentiation and batching of closures. */
#define EBB_PY_MODULE "transform"
#include "binding.h"

#include "ebbtide/transform.h"
#include "transform/engines.h"

/* Room for `count` results of an op whose first two parameters are a closure and its arguments. */
static ebb_val *results_for(const ebb_py_arg *a, ebb_py_call *call, size_t count) {
    bool fits = ebb_py_expect(call, "args", a[1].n, ebb_closure_ninputs(a[0].f));
    return fits ? ebb_py_results(call, count) : NULL;
}

/* The results, then their tangents. */
EBB_PY_OP_MANY(jvp, "f:f args:V tangents:V") {
    size_t nout = ebb_closure_noutputs(a[0].f);
    ebb_val *out = results_for(a, call, 2 * nout);
    if (out && ebb_py_expect(call, "tangents", a[2].n, a[1].n))
        ebb_jvp(g, a[0].f, a[1].vals, a[2].vals, out, out + nout);
}

/* The results, then the gradients. */
EBB_PY_OP_MANY(value_and_grad, "f:f args:V") {
    size_t nout = ebb_closure_noutputs(a[0].f);
    ebb_val *out = results_for(a, call, nout + a[1].n);
    if (out)
        ebb_value_and_grad(g, a[0].f, a[1].vals, NULL, out, out + nout);
}

/* How many results are differentiated; the rest are auxiliary. */
static size_t count_of(const ebb_py_arg *a) {
    size_t nout = ebb_closure_noutputs(a[0].f);
    return (size_t)a[2].integer < nout ? (size_t)a[2].integer : nout;
}

/* Both give the results, then for each of the first `count` its Jacobian in each argument. */
EBB_PY_OP_MANY(jacrev, "f:f args:V count:i") {
    size_t nout = ebb_closure_noutputs(a[0].f);
    ebb_val *out = results_for(a, call, nout + count_of(a) * a[1].n);
    if (out)
        ebb_jacrev_blocks(g, a[0].f, a[1].vals, NULL, count_of(a), out, out + nout);
}

EBB_PY_OP_MANY(jacfwd, "f:f args:V count:i") {
    size_t nargs = a[1].n, nout = ebb_closure_noutputs(a[0].f);
    ebb_val *out = results_for(a, call, nout + count_of(a) * nargs);
    ebb_val *column = out ? ebb_py_scratch(call, nout + 1, sizeof *column) : NULL;
    if (column && nargs == 0)
        ebb_apply(g, a[0].f, a[1].vals, out);
    for (size_t j = 0; column && j < nargs; j++) {
        ebb_jacfwd(g, a[0].f, a[1].vals, j, out, column);
        for (size_t k = 0; k < count_of(a); k++)
            out[nout + k * nargs + j] = column[k];
    }
}

/* Every argument is batched. With `lazily`, results that are the same for all members are not. */
EBB_PY_OP_MANY(vmap, "f:f args:V size:i lazily:b") {
    size_t nargs = a[1].n, nout = ebb_closure_noutputs(a[0].f);
    ebb_val *out = results_for(a, call, nout);
    bool *batched = out ? ebb_py_scratch(call, nargs + nout + 1, sizeof *batched) : NULL;
    if (!batched)
        return;
    for (size_t k = 0; k < nargs; k++)
        batched[k] = true;
    ebb_vmap(g, a[0].f, a[1].vals, batched, a[2].integer, out, a[3].flag ? batched + nargs : NULL);
}

/* The cotangent of each argument that is None, in which f is linear. */
EBB_PY_OP_MANY(transpose, "f:f args:V cotangents:V") {
    const ebb_closure *f = a[0].f;
    ebb_val *out = results_for(a, call, f->body->ninputs);
    ebb_val *inputs = out ? ebb_py_scratch(call, f->body->ninputs + 1, sizeof *inputs) : NULL;
    if (!inputs || !ebb_py_expect(call, "cotangents", a[2].n, ebb_closure_noutputs(f)))
        return;
    for (size_t k = 0; k < f->body->ninputs; k++)
        inputs[k] = k < a[1].n ? a[1].vals[k] : ebb_capture_value(g, f, k - a[1].n);
    ebb_transpose_body(g, f->body, inputs, a[2].vals, out);
}

/* Whether a value that depends on the first `nargs` inputs may meet a stop_gradient. */
static bool stops_gradient(ebb_py_call *call, const ebb_body *body, size_t nargs) {
    bool *depends = ebb_py_scratch(call, body->nnodes, sizeof *depends), stops = false;
    for (uint32_t i = 0; depends && !stops && i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        depends[i] = i < nargs;
        for (uint32_t k = 0; k < node->nin; k++)
            depends[i] |= depends[node->in[k]];
        stops = depends[i] && node->prim->op == EBB_OP_STOP_GRADIENT;
        for (uint32_t k = 0; depends[i] && !stops && k < node->nbodies; k++)
            stops = stops_gradient(call, node->bodies[k], node->bodies[k]->ninputs);
    }
    return stops;
}

/* Of a linear function. A primitive's transpose is its own affair, and stop_gradient's copies. */
EBB_PY_FUNCTION(pullback_is_transpose, "f:f -> bool") {
    const ebb_body *body = a[0].f->body;
    bool differs = body->has_own_rules || stops_gradient(call, body, ebb_closure_ninputs(a[0].f));
    return PyErr_Occurred() ? NULL : PyBool_FromLong(!differs);
}

EBB_PY_OP_MANY(checkpoint, "f:f args:V") {
    ebb_val *out = results_for(a, call, ebb_closure_noutputs(a[0].f));
    if (out)
        ebb_checkpoint(g, a[0].f, a[1].vals, out);
}

/* A closure that takes all of the body's inputs as arguments, and so may outlive the trace. */
static ebb_closure *without_captures(ebb_graph *g, const ebb_body *body) {
    ebb_val *values = EBB_NEW(g, ebb_val, body->ninputs + body->noutputs);
    if (!values)
        return NULL;
    ebb_graph *h = ebb_nest(g);
    for (uint32_t k = 0; k < body->ninputs; k++)
        values[k] = ebb_input(h, body->nodes[k].type);
    ebb_inline(h, body, values, values + body->ninputs);
    return ebb_nest_close(h, values + body->ninputs, body->noutputs);
}

static PyObject *closure_and_values(ebb_py_scope *scope, ebb_closure *f, const ebb_val *values,
                                    size_t count) {
    PyObject *arrays = ebb_py_end_many(scope, values, count);
    PyObject *closure = arrays ? ebb_py_wrap_closure(f) : NULL;
    PyObject *pair = closure ? PyTuple_Pack(2, closure, arrays) : NULL;
    Py_XDECREF(arrays);
    Py_XDECREF(closure);
    return pair;
}

static bool begin_in_trace(ebb_py_scope *scope) {
    if (ebb_py_is_tracing())
        return ebb_py_begin(scope);
    PyErr_SetString(PyExc_RuntimeError, "this needs an open trace");
    return false;
}

/* f with its captures as further arguments, and the captures. */
EBB_PY_FUNCTION(lift, "f:f -> tuple[Closure, tuple[Array, ...]]") {
    ebb_py_scope scope;
    if (!begin_in_trace(&scope))
        return NULL;
    const ebb_closure *f = a[0].f;
    ebb_list captures = {0};
    for (size_t k = 0; k < f->ncaptures; k++)
        ebb_list_add(scope.g, &captures, ebb_capture_value(scope.g, f, k));
    return closure_and_values(&scope, without_captures(scope.g, f->body), captures.items,
                              captures.count);
}

/* A closure with no arguments that gives f's results and then the pullback's residuals. NULL if
 * those hold a stack, which cannot leave its program. */
static ebb_closure *forward_pass(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                                 size_t count, ebb_closure **pullback) {
    ebb_list outputs = {0};
    for (size_t k = 0; k < ebb_closure_noutputs(f); k++)
        ebb_list_add(g, &outputs, EBB_NONE);
    if (ebb_graph_failed(g))
        return NULL;
    ebb_graph *h = ebb_nest(g);
    const ebb_closure *back = ebb_vjp_of_first(h, f, args, NULL, count, outputs.items);
    bool has_stack = false;
    for (size_t k = 0; back && k < back->ncaptures; k++) {
        ebb_val residual = ebb_capture_value(h, back, k);
        has_stack |= ebb_dtype_of(h, residual) == EBB_STACK;
        ebb_list_add(g, &outputs, residual);
    }
    *pullback = back && !has_stack ? without_captures(g, back->body) : NULL;
    ebb_closure *forward = ebb_nest_close(h, outputs.items, outputs.count);
    return has_stack ? NULL : forward;
}

/* Given a tuple of arguments: the pullback, which takes cotangents
 * and then residuals, and the results followed by the residuals. None if a residual is a stack. */
EBB_PY_FUNCTION(vjp, "f:f args:o count:i -> tuple[Closure, tuple[Array, ...]] | None") {
    ebb_py_scope scope;
    if (!begin_in_trace(&scope))
        return NULL;
    ebb_graph *g = scope.g;
    size_t nargs = ebb_closure_ninputs(a[0].f);
    ebb_val *args = EBB_NEW(g, ebb_val, nargs);
    for (size_t k = 0; args && k < nargs; k++) {
        PyObject *item = PyTuple_GetItem(a[1].object, (Py_ssize_t)k);
        if (!item || !ebb_py_value(&scope, item, &args[k]))
            return ebb_py_abandon(&scope);
    }
    ebb_closure *pullback = NULL;
    const ebb_closure *forward = forward_pass(g, a[0].f, args, count_of(a), &pullback);
    ebb_val *values = EBB_NEW(g, ebb_val, ebb_closure_noutputs(forward));
    if (forward && values)
        ebb_apply(g, forward, NULL, values);
    if (forward || ebb_graph_failed(g))
        return closure_and_values(&scope, pullback, values, ebb_closure_noutputs(forward));
    PyObject *nothing = ebb_py_end_many(&scope, values, 0);
    Py_XDECREF(nothing);
    return nothing ? Py_NewRef(Py_None) : NULL;
}

EBB_PY_OP_MANY(check, "failed:v message:s") {
    ebb_check(g, ebb_any(g, a[0].val), EBB_ERR_RUNTIME, a[1].text, NULL, 0);
    ebb_py_results(call, 0);
}
