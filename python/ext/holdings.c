/* Walking the Python objects that others keep alive. */
#define EBB_PY_MODULE "_core"
#include "core.h"

static PyObject *function_type, *function_parts;

static int enqueue(PyObject *object, void *pending) {
    return object == Py_None ? 0 : PyList_Append(pending, object);
}

/* A function's globals are its module's, so they are left out. */
static bool enqueue_parts(PyObject *function, PyObject *pending) {
    bool ok = true;
    for (Py_ssize_t i = 0, count = PyTuple_Size(function_parts); ok && i < count; i++) {
        PyObject *part = PyObject_GetAttr(function, PyTuple_GetItem(function_parts, i));
        ok = part && enqueue(part, pending) == 0;
        Py_XDECREF(part);
    }
    return ok;
}

static bool enqueue_referents(PyObject *object, PyObject *pending) {
    PyTypeObject *type = Py_TYPE(object);
    if ((PyObject *)type == function_type)
        return enqueue_parts(object, pending);
    traverseproc traverse =
        PyType_IS_GC(type) ? (traverseproc)PyType_GetSlot(type, Py_tp_traverse) : NULL;
    return !traverse || traverse(object, enqueue, pending) == 0;
}

static bool enqueue_opened(PyObject *opener, PyObject *object, PyObject *pending) {
    PyObject *held = PyObject_CallFunctionObjArgs(opener, object, NULL);
    Py_ssize_t end = PyList_Size(pending);
    bool ok = held && (held == Py_None || PyList_SetSlice(pending, end, end, held) == 0);
    Py_XDECREF(held);
    return ok;
}

/* Unlike `isinstance`, this runs none of the object's own code. */
static bool is_one_of(PyObject *object, PyObject *kinds) {
    for (Py_ssize_t i = 0, count = PyTuple_Size(kinds); i < count; i++)
        if (PyObject_TypeCheck(object, (PyTypeObject *)PyTuple_GetItem(kinds, i)))
            return true;
    return false;
}

/* 1 if it was not among the addresses before, 0 if it was, and -1 on error. */
static int add_address(PyObject *seen, PyObject *object) {
    Py_ssize_t before = PySet_Size(seen);
    PyObject *address = PyLong_FromVoidPtr(object);
    bool ok = address && PySet_Add(seen, address) == 0;
    Py_XDECREF(address);
    return ok ? PySet_Size(seen) > before : -1;
}

/* The distinct objects that `roots` hold, nearest first and not through modules or classes, and
 * how many were passed over after the first `most`. An instance of `kinds`, a tuple of classes, is
 * instead given once to `opener`, which returns what it holds, or None. */
EBB_PY_FUNCTION(held_by, "roots:o most:i kinds:o opener:o") {
    PyObject *pending = PySequence_List(a[0].object), *found = PyList_New(0);
    PyObject *seen = PySet_New(NULL);
    Py_ssize_t passed_over = 0;
    bool ok = pending && found && seen;
    for (Py_ssize_t i = 0; ok && i < PyList_Size(pending); i++) {
        PyObject *object = PyList_GetItem(pending, i);
        bool is_opened = is_one_of(object, a[2].object);
        if (!is_opened && (PyType_Check(object) || PyModule_Check(object)))
            continue;
        if (!is_opened && PyList_Size(found) >= a[1].integer) {
            passed_over++;
            continue;
        }
        int is_new = add_address(seen, object);
        if (is_new <= 0)
            ok = is_new == 0;
        else if (is_opened)
            ok = enqueue_opened(a[3].object, object, pending);
        else
            ok = PyList_Append(found, object) == 0 && enqueue_referents(object, pending);
    }
    Py_XDECREF(seen);
    Py_XDECREF(pending);
    PyObject *result = ok ? Py_BuildValue("On", found, passed_over) : NULL;
    Py_XDECREF(found);
    return result;
}

EBB_PY_SETUP(holdings) {
    return (function_type = ebb_py_imported("types", "FunctionType")) &&
           (function_parts = Py_BuildValue("NNNN", PyUnicode_InternFromString("__closure__"),
                                           PyUnicode_InternFromString("__defaults__"),
                                           PyUnicode_InternFromString("__kwdefaults__"),
                                           PyUnicode_InternFromString("__dict__")));
}
