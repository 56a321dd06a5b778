/* One operation's access to a graph: the open trace's, or its own, which runs when it ends. */
#include "shortcut.h"

bool ebb_py_open_graph(const char *name, ebb_graph **g) {
    ebb_py_mark_caller();
    ebb_status status = ebb_graph_open(ebb_py.ctx, name, g);
    if (status)
        return ebb_py_raise(status);
    ebb_graph_set_x64(*g, ebb_py_x64());
    return true;
}

bool ebb_py_begin_eager(ebb_py_scope *scope) {
    *scope = (ebb_py_scope){0};
    if (!ebb_py_open_graph("an eager operation", &scope->g))
        return false;
    if (ebb_py.record_sites)
        ebb_py_record_site(scope->g);
    return true;
}

bool ebb_py_begin(ebb_py_scope *scope) {
    ebb_py_trace *trace = ebb_py_current_trace();
    if (!trace)
        return ebb_py_begin_eager(scope);
    *scope = (ebb_py_scope){.g = trace->g, .trace = trace};
    if (ebb_py.record_sites)
        ebb_py_record_site(scope->g);
    return true;
}

PyObject *ebb_py_abandon(ebb_py_scope *scope) {
    if (!scope->trace)
        ebb_graph_abandon(scope->g);
    else if (ebb_graph_failed(scope->g))
        ebb_graph_recover(scope->g);
    Py_CLEAR(scope->kept);
    return NULL;
}

bool ebb_py_keep(ebb_py_scope *scope, PyObject *object) {
    PyObject **kept = scope->trace ? &scope->trace->kept : &scope->kept;
    if (!*kept && !(*kept = PyList_New(0)))
        return false;
    return PyList_Append(*kept, object) == 0;
}

/* Ends an eager scope whose graph is sound, with a tuple of the values. */
static PyObject *run_now(ebb_py_scope *scope, const ebb_val *values, size_t count) {
    ebb_closure *f = NULL;
    ebb_status status = ebb_graph_close(scope->g, values, count, &f);
    PyObject *results = status ? ebb_py_raise(status) : ebb_py_run(f, NULL, NULL);
    ebb_closure_release(f);
    Py_CLEAR(scope->kept);
    return results;
}

static PyObject *settled_if_asked(const ebb_py_trace *trace, PyObject *array) {
    return array && trace->evaluates ? ebb_py_settle(array) : array;
}

PyObject *ebb_py_end(ebb_py_scope *scope, ebb_val result) {
    if (!ebb_py_graph_sound(scope->g))
        return ebb_py_abandon(scope);
    if (ebb_is_none(result)) {
        PyObject *nothing = ebb_py_end_many(scope, NULL, 0);
        Py_XDECREF(nothing);
        return nothing ? Py_NewRef(Py_None) : NULL;
    }
    if (scope->trace)
        return settled_if_asked(scope->trace, ebb_py_wrap_value(scope->trace, result));
    const ebb_py_spelled_call *call = ebb_graph_read_elements(scope->g) ? NULL : scope->call;
    ebb_closure *f = NULL;
    ebb_status status = ebb_graph_close(scope->g, &result, 1, &f);
    PyObject *array = status ? ebb_py_raise(status) : ebb_py_run_eager(f, call);
    ebb_closure_release(f);
    Py_CLEAR(scope->kept);
    return array;
}

static PyObject *wrap_values(ebb_py_trace *trace, const ebb_val *values, size_t count) {
    ebb_py_site site = ebb_py_user_site();
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item =
            ebb_is_none(values[i])
                ? Py_NewRef(Py_None)
                : settled_if_asked(trace, ebb_py_wrap_value_at(trace, values[i], site));
        if (item)
            PyTuple_SetItem(tuple, (Py_ssize_t)i, item);
        else
            Py_CLEAR(tuple);
    }
    Py_XDECREF(site.code);
    return tuple;
}

/* The graph may own `values`, so what is known of them is noted before it closes. */
static PyObject *run_many_now(ebb_py_scope *scope, const ebb_val *values, size_t count) {
    ebb_val *present = ebb_graph_alloc(scope->g, count + 1, sizeof *present);
    PyObject *tuple = ebb_py_graph_sound(scope->g) ? PyTuple_New((Py_ssize_t)count) : NULL;
    if (!tuple)
        return ebb_py_abandon(scope);
    size_t npresent = 0;
    for (size_t i = 0; i < count; i++) {
        if (ebb_is_none(values[i]))
            PyTuple_SetItem(tuple, (Py_ssize_t)i, Py_NewRef(Py_None));
        else
            present[npresent++] = values[i];
    }
    PyObject *results = run_now(scope, present, npresent);
    if (!results)
        Py_CLEAR(tuple);
    for (Py_ssize_t i = 0, next = 0; results && i < (Py_ssize_t)count; i++)
        if (!PyTuple_GetItem(tuple, i))
            PyTuple_SetItem(tuple, i, Py_NewRef(PyTuple_GetItem(results, next++)));
    Py_XDECREF(results);
    return tuple;
}

PyObject *ebb_py_end_many(ebb_py_scope *scope, const ebb_val *results, size_t count) {
    if (!ebb_py_graph_sound(scope->g))
        return ebb_py_abandon(scope);
    return scope->trace ? wrap_values(scope->trace, results, count)
                        : run_many_now(scope, results, count);
}
