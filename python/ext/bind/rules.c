/* Calls whose rules are written in Python, and what such rules may ask about the trace. */
#define EBB_PY_MODULE "rules"
#include "core.h"

#include <string.h>

#include "base/memory.h"
#include "transform/carriers.h"
#include "transform/engines.h"

typedef struct {
    ebb_payload *object;
    size_t nargs, nresults;
    int strictness; /* A rule is called late, but belongs to the code around its call. */
} python_rules;

/* Calls a method with the call's arguments and then `more`. Gives its results; NULL on error. */
static ebb_val *call_method(ebb_graph *g, const python_rules *rules, const char *name,
                            const ebb_val *args, const ebb_val *more, size_t nmore,
                            size_t nresults) {
    size_t count = rules->nargs + nmore;
    ebb_val *in = EBB_NEW(g, ebb_val, count + nresults);
    if (!in)
        return NULL;
    for (size_t k = 0; k < count; k++)
        in[k] = k < rules->nargs ? args[k] : more[k - rules->nargs];
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *object = ebb_py_payload_target(rules->object);
    PyObject *method = object ? PyObject_GetAttrString(object, name) : NULL;
    int before = ebb_py_force_strictness(rules->strictness);
    if (method)
        ebb_py_call_in(g, method, in, count, in + count, nresults);
    else
        ebb_graph_fail(g, ebb_py_defer_error(), "a custom rule has been dropped");
    ebb_py_restore_strictness(before);
    Py_XDECREF(method);
    Py_XDECREF(object);
    PyGILState_Release(gil);
    return ebb_graph_failed(g) ? NULL : in + count;
}

static void copy_values(ebb_val *to, const ebb_val *from, size_t first, size_t count) {
    for (size_t k = 0; from && k < count; k++)
        to[k] = from[first + k];
}

static void call_jvp(ebb_graph *g, const ebb_val *args, const ebb_val *tangents, ebb_val *results,
                     ebb_val *result_tangents, void *payload) {
    const python_rules *rules = payload;
    size_t count = rules->nresults;
    const ebb_val *both = call_method(g, rules, "jvp", args, tangents, rules->nargs, 2 * count);
    copy_values(results, both, 0, count);
    copy_values(result_tangents, both, count, count);
}

static void call_transpose(ebb_graph *g, const ebb_val *args, const ebb_val *ct, ebb_val *cin,
                           void *payload) {
    const python_rules *rules = payload;
    size_t count = rules->nargs;
    copy_values(cin, call_method(g, rules, "transpose", args, ct, rules->nresults, count), 0,
                count);
}

static void call_batch(ebb_graph *g, const ebb_val *args, ebb_val *results, void *payload) {
    const python_rules *rules = payload;
    size_t count = rules->nresults;
    copy_values(results, call_method(g, rules, "batch", args, NULL, 0, count), 0, count);
}

static void destroy_rules(void *payload) {
    ebb_payload_release(((python_rules *)payload)->object);
    ebb_free(payload);
}

static void emit_call(ebb_graph *g, const ebb_py_arg *a, ebb_py_call *call, ebb_rules table) {
    size_t nout = ebb_closure_noutputs(a[0].f);
    bool fits = ebb_py_expect(call, "args", a[1].n, ebb_closure_ninputs(a[0].f));
    ebb_val *out = fits ? ebb_py_results(call, nout) : NULL;
    ebb_payload *object = out ? ebb_py_payload(ebb_py_call_scope(call), a[2].object) : NULL;
    if (!object)
        return;
    python_rules *rules = ebb_alloc(ebb_graph_context(g), EBB_MEM_GRAPHS, sizeof *rules);
    if (!rules) {
        ebb_graph_note(g, EBB_ERR_NOMEM);
        return;
    }
    *rules = (python_rules){ebb_payload_retain(object), a[1].n, nout, ebb_py_strictness()};
    table.jvp = call_jvp;
    table.payload = rules;
    table.destroy = destroy_rules;
    ebb_call_with_rules(g, a[0].f, a[1].vals, &table, out);
}

/* `rules.jvp` takes the arguments and then their tangents, and gives the results and then theirs.
 * The flags are those of ebb_rules. */
EBB_PY_OP_MANY(custom_call, "f:f args:V rules:o is_reverse:b sees_zeros:b") {
    emit_call(g, a, call, (ebb_rules){.is_reverse = a[3].flag, .sees_zeros = a[4].flag});
}

/* `rules.transpose` takes the arguments, with None for linear ones, and then the cotangents.
 * `rules.batch` takes the arguments, some of which have an extra first axis. */
EBB_PY_OP_MANY(primitive_call, "f:f args:V rules:o") {
    emit_call(g, a, call,
              (ebb_rules){.transpose = call_transpose, .batch = call_batch, .sees_zeros = true});
}

EBB_PY_OP_MANY(push_forward, "pullback:f tangents:V") {
    ebb_val *out = ebb_py_results(call, ebb_closure_ninputs(a[0].f));
    if (out && ebb_py_expect(call, "tangents", a[1].n, ebb_closure_noutputs(a[0].f)))
        ebb_push_forward(g, a[0].f, a[1].vals, out);
}

static bool refuse(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    out[0] = ebb_graph_fail(g, EBB_ERR_TYPE, "%s", (const char *)e->params);
    return true;
}

static const ebb_prim refusal = {.name = "uncomputable", .expand = refuse};

/* A value that a transform must remove. To compile it is an error, for the reason given. */
EBB_PY_OP_BLOCK(uncomputable, "like:T reason:s") {
    size_t bytes = strlen(a[1].text) + 1, nparams = bytes / sizeof(int64_t) + 1;
    int64_t *params = EBB_NEW(g, int64_t, nparams);
    if (!params)
        return ebb_poison();
    memcpy(params, a[1].text, bytes);
    return ebb_emit_one(g, &refusal, a[0].type, NULL, 0, params, nparams);
}

/* What was given as `rules` for a node of f, or None. */
EBB_PY_FUNCTION(rules_of, "f:f index:i -> object") {
    const ebb_body *body = a[0].f->body;
    uint64_t index = (uint64_t)a[1].integer;
    if (index >= body->nnodes || !ebb_is_custom(body->nodes[index].prim))
        Py_RETURN_NONE;
    const ebb_rules *table = ebb_rules_of_call(&body->nodes[index]);
    if (table->jvp != call_jvp)
        Py_RETURN_NONE;
    return ebb_py_payload_target(((const python_rules *)table->payload)->object);
}

/* f with its captures as further arguments. It keeps alive the Python objects that `owner` does. */
EBB_PY_FUNCTION(opened, "f:f owner:f -> Closure") {
    ebb_closure *f = NULL;
    ebb_status status = ebb_body_as_closure(a[0].f->body, &f);
    PyObject *closure = status ? ebb_py_raise(status) : ebb_py_new_closure(f, NULL);
    if (closure)
        ((ebb_py_closure *)closure)->kept = Py_XNewRef(((ebb_py_closure *)a[1].object)->kept);
    return closure;
}

/* The arrays that f captured, with None for each traced value. */
EBB_PY_FUNCTION(constants, "f:f -> tuple[Array|None,...]") {
    PyObject *tuple = PyTuple_New((Py_ssize_t)a[0].f->ncaptures);
    for (size_t k = 0; tuple && k < a[0].f->ncaptures; k++) {
        ebb_array *array = a[0].f->captures[k].array;
        PyObject *item = array ? ebb_py_wrap(ebb_array_retain(array)) : Py_NewRef(Py_None);
        if (item)
            PyTuple_SetItem(tuple, (Py_ssize_t)k, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* The object as a traced value that the open trace can use, or NULL. */
static ebb_py_array *visible_value(PyObject *object) {
    const ebb_py_trace *trace = ebb_py_current_trace();
    if (!trace || !PyObject_TypeCheck(object, ebb_py.array_type))
        return NULL;
    ebb_py_array *x = (ebb_py_array *)object;
    return !x->array && ebb_graph_sees(trace->g, x->value) ? x : NULL;
}

/* The open trace that x belongs to, if the current one can use x. */
EBB_PY_FUNCTION(trace_of, "x:o -> object") {
    const ebb_py_array *x = visible_value(a[0].object);
    return Py_NewRef(x ? (PyObject *)x->trace : Py_None);
}

/* Whether a tangent can reach x: any, or with `own`, one from the inputs of its own trace. */
EBB_PY_FUNCTION(is_perturbed, "x:o own:b -> bool") {
    const ebb_py_array *x = visible_value(a[0].object);
    if (!x)
        Py_RETURN_FALSE;
    ebb_graph *g = ebb_py_current_trace()->g;
    bool carries = (a[1].flag ? ebb_carries_own_derivative : ebb_carries_derivative)(g, x->value);
    return ebb_py_graph_sound(g) ? PyBool_FromLong(carries) : NULL;
}

/* Makes two traced values of one type change places, so that a rule that holds the first, whose
 * trace may have closed, computes with the second. */
EBB_PY_FUNCTION(exchange, "x:o y:o -> None") {
    ebb_py_array *pair[] = {(ebb_py_array *)a[0].object, (ebb_py_array *)a[1].object};
    for (int i = 0; i < 2; i++)
        if (!PyObject_TypeCheck(a[i].object, ebb_py.array_type) || pair[i]->array ||
            !ebb_same_type(pair[0]->type, pair[i]->type))
            return PyErr_Format(PyExc_TypeError, "exchange needs traced values of one type");
    ebb_py_trace *trace = pair[0]->trace;
    ebb_val value = pair[0]->value;
    ebb_py_set_value(pair[0], pair[1]->trace, pair[1]->value);
    ebb_py_set_value(pair[1], trace, value);
    Py_RETURN_NONE;
}

/* Says that a rule holds x on purpose, so that it is not reported as leaked. */
EBB_PY_FUNCTION(entrust, "x:o -> None") {
    ebb_py_array *x = visible_value(a[0].object);
    if (x)
        ebb_py_unlink(x);
    Py_RETURN_NONE;
}
