/* Nodes that refer to Python objects, and the primitives that call Python while a program runs. */
#define EBB_PY_MODULE "_core"
#include "core.h"

#include <string.h>

#include "base/memory.h"

/* A node may outlive its Python object, and be freed on any thread without the GIL. So the Handle,
 * which the cycle collector sees, owns the object, and the payload only points at it. */
typedef struct {
    ebb_payload base;
    PyObject *target; /* NULL once the handle has gone. Guarded by the GIL. */
} object_payload;

typedef struct {
    PyObject_HEAD
    object_payload *payload;
} handle;

static void destroy_payload(ebb_payload *payload) {
    ebb_free(payload);
}

static int handle_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    if (((handle *)self)->payload)
        Py_VISIT(((handle *)self)->payload->target);
    return 0;
}

static int handle_clear(PyObject *self) {
    if (((handle *)self)->payload)
        Py_CLEAR(((handle *)self)->payload->target);
    return 0;
}

static void handle_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    handle_clear(self);
    ebb_payload_release((ebb_payload *)((handle *)self)->payload);
    ebb_py_free_instance(self);
}

EBB_PY_SETUP(handle) {
    PyType_Slot slots[] = {
        {Py_tp_dealloc, (void *)handle_dealloc},
        {Py_tp_traverse, (void *)handle_traverse},
        {Py_tp_clear, (void *)handle_clear},
        {0, NULL},
    };
    PyType_Spec spec = {"ebbtide._core.Handle", sizeof(handle), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                        slots};
    return (ebb_py.handle_type = ebb_py_add_type(module, &spec));
}

ebb_payload *ebb_py_payload(ebb_py_scope *scope, PyObject *object) {
    handle *self = (handle *)PyType_GenericAlloc(ebb_py.handle_type, 0);
    if (!self)
        return NULL;
    object_payload *payload = ebb_alloc(ebb_py.ctx, EBB_MEM_GRAPHS, sizeof *payload);
    if (payload)
        *payload = (object_payload){{1, destroy_payload}, Py_NewRef(object)};
    else
        ebb_py_raise(EBB_ERR_NOMEM);
    self->payload = payload;
    bool ok = payload && ebb_py_keep(scope, (PyObject *)self);
    Py_DECREF(self);
    return ok ? &payload->base : NULL;
}

PyObject *ebb_py_payload_target(const ebb_payload *payload) {
    PyObject *target = ((const object_payload *)payload)->target;
    return target ? Py_NewRef(target)
                  : PyErr_Format(PyExc_ReferenceError,
                                 "a program calls a Python function whose trace has been dropped");
}

ebb_py_visit ebb_py_enter_python(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    return (ebb_py_visit){gil, ebb_py_swap_trace(NULL), ebb_swap_watching((ebb_watching){0})};
}

ebb_status ebb_py_leave_python(ebb_py_visit visit, bool ok) {
    ebb_status status = ok ? EBB_OK : ebb_py_defer_error();
    ebb_swap_watching(visit.watching);
    /* The exception may be a signal handler's, which should not wait for the other threads. */
    if (status && visit.watching.should_stop)
        ebb_watch_stop(ebb_py.ctx, visit.watching.watch);
    ebb_py_swap_trace(visit.trace);
    PyGILState_Release(visit.gil);
    return status;
}

ebb_status ebb_py_notify(PyObject *function, const char *format, ...) {
    ebb_py_visit visit = ebb_py_enter_python();
    va_list arguments;
    va_start(arguments, format);
    PyObject *args = format && *format ? Py_VaBuildValue(format, arguments) : PyTuple_New(0);
    va_end(arguments);
    PyObject *result = NULL;
    if (args)
        result = PyTuple_Check(args) ? PyObject_CallObject(function, args)
                                     : PyObject_CallFunctionObjArgs(function, args, NULL);
    Py_XDECREF(args);
    Py_XDECREF(result);
    return ebb_py_leave_python(visit, result);
}

/* Operand 0 is the guard. */
static PyObject *kernel_arguments(const ebb_kernel *kernel, void *const *buffers) {
    PyObject *args = PyTuple_New((Py_ssize_t)kernel->nin - 1);
    for (size_t i = 1; args && i < kernel->nin; i++) {
        ebb_array *array = NULL;
        ebb_status status = ebb_array_new(ebb_py.ctx, kernel->types[i], buffers[i], &array);
        PyObject *item = status ? ebb_py_raise(status) : ebb_py_wrap(array);
        if (item)
            PyTuple_SetItem(args, (Py_ssize_t)i - 1, item);
        else
            Py_CLEAR(args);
    }
    return args;
}

static bool store_result(PyObject *result, ebb_type type, void *buffer) {
    PyObject *cleaned = ebb_py_support("callback_result", "(ON)", result, ebb_py_type_object(type));
    Py_buffer view;
    bool ok = cleaned && PyObject_GetBuffer(cleaned, &view, PyBUF_C_CONTIGUOUS) == 0;
    if (ok) {
        memcpy(buffer, view.buf, ebb_type_bytes(type));
        for (Py_ssize_t i = 0; type.dtype == EBB_BOOL && i < view.len; i++)
            ((uint8_t *)buffer)[i] = ((uint8_t *)buffer)[i] != 0;
        PyBuffer_Release(&view);
    }
    Py_XDECREF(cleaned);
    return ok;
}

static ebb_status run_callback(EBB_PY_UNUSED ebb_context *ctx, const ebb_kernel *kernel,
                               void *const *buffers) {
    ebb_py_visit visit = ebb_py_enter_python();
    PyObject *function = ebb_py_payload_target(kernel->payload);
    PyObject *args = function ? kernel_arguments(kernel, buffers) : NULL;
    PyObject *results = args ? PyObject_CallObject(function, args) : NULL;
    bool ok = results;
    for (size_t i = 0; ok && i < kernel->nout; i++) {
        PyObject *result = PySequence_GetItem(results, (Py_ssize_t)i);
        size_t place = kernel->nin + i;
        ok = result && store_result(result, kernel->types[place], buffers[place]);
        Py_XDECREF(result);
    }
    Py_XDECREF(results);
    Py_XDECREF(args);
    Py_XDECREF(function);
    return ebb_py_leave_python(visit, ok);
}

/* A missing rule would mean a zero derivative, which is a wrong answer. */
static void callback_jvp(ebb_graph *g, const ebb_eqn *e, EBB_PY_UNUSED const ebb_val *d,
                         EBB_PY_UNUSED ebb_val *dout) {
    for (size_t i = 0; i < e->nout; i++)
        if (ebb_is_inexact(e->types[i].dtype))
            ebb_graph_fail(g, EBB_ERR_VALUE,
                           "a Python callback has no derivative; give it one with custom_jvp or "
                           "custom_vjp, or pass its arguments through stop_gradient");
}

EBB_PRIM(pure_callback, .name = "pure_callback", .tuple = true, .guarded = true,
         .jvp = callback_jvp, .run = run_callback, .run_unsplit = run_callback);

EBB_PRIM(io_callback, .name = "io_callback", .tuple = true, .effect = true, .guarded = true,
         .jvp = callback_jvp, .run = run_callback, .run_unsplit = run_callback);

static ebb_type *read_types(ebb_py_call *call, PyObject *list) {
    size_t count = (size_t)PyList_Size(list);
    ebb_type *types = ebb_py_scratch(call, count, sizeof *types);
    for (size_t i = 0; types && i < count; i++) {
        int64_t *shape = ebb_py_scratch(call, EBB_MAX_RANK, sizeof *shape);
        PyObject *like = shape ? PyList_GetItem(list, (Py_ssize_t)i) : NULL;
        if (!like || !ebb_py_parse_type(like, shape, &types[i]))
            return NULL;
        types[i].weak = false;
    }
    return types;
}

EBB_PY_OP_MANY(callback, "function:o when:v args:V types:o effect:b") {
    if (!PyList_Check(a[3].object) || ebb_rank(g, a[1].val) != 0) {
        ebb_graph_fail(g, EBB_ERR_TYPE, "a callback needs a scalar condition and a list of types");
        return;
    }
    ebb_py_scope *scope = ebb_py_call_scope(call);
    ebb_eqn e = {.prim = a[4].flag ? &io_callback : &pure_callback,
                 .nin = a[2].n + 1,
                 .nout = (size_t)PyList_Size(a[3].object)};
    ebb_val *operands = ebb_py_scratch(call, e.nin, sizeof *operands);
    ebb_val *results = operands ? ebb_py_results(call, e.nout) : NULL;
    if (!results || !(e.types = read_types(call, a[3].object)) ||
        !(e.payload = ebb_py_payload(scope, a[0].object)))
        return;
    operands[0] = ebb_convert(g, a[1].val, EBB_BOOL);
    memcpy(operands + 1, a[2].vals, a[2].n * sizeof *operands);
    e.in = operands;
    if (scope->trace)
        scope->trace->root->is_one_off = true;
    ebb_emit(g, &e, results);
}
