/* Python objects as values in a graph, and as concrete arrays. */
#define EBB_PY_MODULE "_core"
#include "core.h"

#include <string.h>

#include "base/error.h"

enum { SMALL_ELEMENTS = 32 }; /* Copies up to this size are not worth sharing. */

/* NumPy's float64 is a subclass of float, but is not weak. */
static bool is_python_number(PyObject *object) {
    if (PyFloat_CheckExact(object) || PyLong_Check(object) || PyComplex_CheckExact(object))
        return true;
    return PyFloat_Check(object) && !PyObject_TypeCheck(object, ebb_py.numpy_scalar_type);
}

static bool is_sequence(PyObject *object) {
    return PyList_Check(object) || PyTuple_Check(object);
}

static Py_ssize_t length_of(PyObject *sequence) {
    return PyList_Check(sequence) ? PyList_Size(sequence) : PyTuple_Size(sequence);
}

static PyObject *item_of(PyObject *sequence, Py_ssize_t index) {
    return PyList_Check(sequence) ? PyList_GetItem(sequence, index)
                                  : PyTuple_GetItem(sequence, index);
}

typedef enum { HOLDS_NO_ARRAY, HOLDS_CONCRETE, HOLDS_TRACED, TOO_DEEP } contents;

static contents contents_of(PyObject *object, int depth) {
    if (ebb_py_is_array(object))
        return ((ebb_py_array *)object)->array ? HOLDS_CONCRETE : HOLDS_TRACED;
    if (!is_sequence(object))
        return HOLDS_NO_ARRAY;
    if (depth > EBB_MAX_RANK)
        return TOO_DEEP;
    contents most = HOLDS_NO_ARRAY;
    for (Py_ssize_t i = 0, length = length_of(object); i < length && most != TOO_DEEP; i++) {
        contents found = contents_of(item_of(object, i), depth + 1);
        most = found > most ? found : most;
    }
    return most;
}

static bool refuse_depth(void) {
    return ebb_py_raise(ebb_fail(EBB_ERR_LIMIT, "an array may have at most %d axes", EBB_MAX_RANK));
}

static bool read_integer(PyObject *object, int64_t *value) {
    int overflow = 0;
    *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow)
        PyErr_Format(PyExc_OverflowError, "the integer %R does not fit in 64 bits", object);
    return !overflow;
}

static ebb_array *number_array(PyObject *number) {
    if (PyBool_Check(number))
        return ebb_py_copy_in(ebb_scalar_type(EBB_BOOL), &(uint8_t){number == Py_True});
    if (PyComplex_CheckExact(number))
        return ebb_py_copy_in(
            (ebb_type){.dtype = EBB_C128, .weak = true},
            (double[]){PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number)});
    if (!PyLong_Check(number))
        return ebb_py_copy_in((ebb_type){.dtype = EBB_F64, .weak = true},
                              &(double){PyFloat_AsDouble(number)});
    int64_t value = 0;
    return read_integer(number, &value)
               ? ebb_py_copy_in((ebb_type){.dtype = EBB_I64, .weak = true}, &value)
               : NULL;
}

static bool number_literal(ebb_graph *g, PyObject *number, ebb_val *out) {
    int64_t value = 0;
    if (PyComplex_CheckExact(number)) {
        ebb_val real = ebb_float(g, PyComplex_RealAsDouble(number));
        *out = ebb_complex(g, real, ebb_float(g, PyComplex_ImagAsDouble(number)));
    } else if (!PyLong_Check(number))
        *out = ebb_float(g, PyFloat_AsDouble(number));
    else if (PyBool_Check(number))
        *out = ebb_bool(g, number == Py_True);
    else if (read_integer(number, &value))
        *out = ebb_int(g, value);
    else
        return false;
    return true;
}

static bool same_contents(const ebb_array *a, const ebb_array *b) {
    ebb_type type = ebb_array_type(a);
    return ebb_same_type(type, ebb_array_type(b)) &&
           memcmp(ebb_array_data(a), ebb_array_data(b), ebb_type_bytes(type)) == 0;
}

/* A model that reads one NumPy array many times should capture one copy. The contents are
 * compared, since it may have been written in between. Gives a borrowed array. */
static ebb_array *earlier_copy(ebb_py_trace *root, const PyObject *source, ebb_array *copy) {
    for (unsigned i = 0; i < EBB_PY_RECENT_IMPORTS; i++)
        if (root->imports[i].source == source && same_contents(root->imports[i].array, copy))
            return root->imports[i].array;
    unsigned slot = root->nimports++ % EBB_PY_RECENT_IMPORTS;
    ebb_array_release(root->imports[slot].array);
    root->imports[slot].source = source;
    return root->imports[slot].array = ebb_array_retain(copy);
}

bool ebb_py_array_value(ebb_py_scope *scope, ebb_py_array *array, ebb_val *out) {
    if (array->order == EBB_PY_TRANSPOSED && !scope->trace) {
        *out = ebb_py_read_transposed(scope->g, array);
        return true;
    }
    if (!ebb_py_put_in_order(array))
        return false;
    ebb_py_trace *lifter = scope->trace ? scope->trace->lifter : NULL;
    if (lifter && (array->array || ebb_graph_sees(lifter->previous->g, array->value)))
        return ebb_py_lift(lifter, array, out);
    if (array->array) {
        *out = ebb_constant(scope->g, array->array);
        return true;
    }
    if (array->trace == scope->trace || ebb_graph_sees(scope->g, array->value)) {
        *out = array->value;
        return true;
    }
    /* It has escaped, or belongs to a trace that has been set aside. */
    ebb_array *known = ebb_py_evaluate(array, "value");
    if (known)
        *out = ebb_constant(scope->g, known);
    ebb_array_release(known);
    return known;
}

static bool stack_value(ebb_py_scope *scope, PyObject *sequence, ebb_val *out) {
    PyObject *items = PySequence_Tuple(sequence);
    if (!items)
        return false;
    size_t count = (size_t)PyTuple_Size(items);
    ebb_val *parts = ebb_graph_alloc(scope->g, count, sizeof *parts);
    bool ok = parts || ebb_py_graph_sound(scope->g);
    for (size_t i = 0; ok && i < count; i++)
        ok = ebb_py_value(scope, PyTuple_GetItem(items, (Py_ssize_t)i), &parts[i]);
    Py_DECREF(items);
    if (ok)
        *out = ebb_stack(scope->g, parts, count, 0);
    return ok;
}

/* The array that a sequence of concrete Arrays of one type makes, or NULL if it is not that. */
static bool stack_if_uniform(PyObject *sequence, ebb_array **out) {
    *out = NULL;
    Py_ssize_t count = length_of(sequence);
    const ebb_py_array *first = ebb_py_array_cast(item_of(sequence, 0));
    for (Py_ssize_t i = 0; i < count; i++) {
        const ebb_py_array *row = ebb_py_array_cast(item_of(sequence, i));
        if (!row || !row->array || row->order || !ebb_same_type(row->type, first->type))
            return true;
    }
    int64_t shape[EBB_MAX_RANK + 1] = {count};
    for (int axis = 0; axis < first->type.rank; axis++)
        shape[axis + 1] = first->type.shape[axis];
    ebb_type type = ebb_type_make(first->type.dtype, first->type.rank + 1, shape);
    ebb_status status = ebb_array_new(ebb_py.ctx, type, NULL, out);
    if (status)
        return ebb_py_raise(status);
    size_t bytes = ebb_type_bytes(first->type);
    for (Py_ssize_t i = 0; i < count; i++)
        memcpy((char *)ebb_array_data(*out) + i * bytes,
               ebb_array_data(((ebb_py_array *)item_of(sequence, i))->array), bytes);
    return true;
}

static bool sequence_value(ebb_py_scope *scope, PyObject *sequence, ebb_val *out) {
    ebb_array *stacked = NULL;
    if (!stack_if_uniform(sequence, &stacked))
        return false;
    if (stacked) {
        *out = ebb_constant(scope->g, stacked);
        ebb_array_release(stacked);
        return true;
    }
    if (!stack_value(scope, sequence, out))
        return false;
    ebb_type type = ebb_type_of(scope->g, *out);
    if (type.weak)
        *out = ebb_convert(scope->g, *out, type.dtype);
    return true;
}

static bool imported_value(ebb_py_scope *scope, PyObject *object, ebb_val *out) {
    ebb_array *array = scope->call && !scope->trace ? ebb_py_borrow(object) : NULL;
    PyObject *stand_in = NULL;
    if (!array && !ebb_py_import(object, &array, &stand_in))
        return false;
    if (stand_in) {
        bool ok = ebb_py_array_value(scope, (ebb_py_array *)stand_in, out);
        Py_DECREF(stand_in);
        return ok;
    }
    if (PyObject_TypeCheck(object, ebb_py.numpy_scalar_type))
        *out = ebb_table(scope->g, ebb_array_type(array), ebb_array_data(array));
    else if (scope->trace && ebb_type_size(ebb_array_type(array)) > SMALL_ELEMENTS)
        *out = ebb_constant(scope->g, earlier_copy(scope->trace->root, object, array));
    else
        *out = ebb_constant(scope->g, array);
    ebb_array_release(array);
    return true;
}

bool ebb_py_value(ebb_py_scope *scope, PyObject *object, ebb_val *out) {
    if (ebb_py_is_array(object))
        return ebb_py_array_value(scope, (ebb_py_array *)object, out);
    if (is_python_number(object))
        return number_literal(scope->g, object, out);
    switch (contents_of(object, 0)) {
    case HOLDS_NO_ARRAY: return imported_value(scope, object, out);
    case TOO_DEEP: return refuse_depth();
    default: return sequence_value(scope, object, out);
    }
}

static PyObject *stacked_array(PyObject *sequence, bool eagerly) {
    ebb_py_scope scope;
    ebb_val value;
    if (!(eagerly ? ebb_py_begin_eager(&scope) : ebb_py_begin(&scope)))
        return NULL;
    if (!sequence_value(&scope, sequence, &value))
        return ebb_py_abandon(&scope);
    return ebb_py_end(&scope, value);
}

/* Sets exactly one of the two results on success. */
static bool convert(PyObject *object, ebb_array **array, PyObject **stand_in) {
    *array = NULL;
    *stand_in = NULL;
    if (is_python_number(object))
        return (*array = number_array(object));
    contents found = contents_of(object, 0);
    if (found == HOLDS_NO_ARRAY)
        return ebb_py_import(object, array, stand_in);
    if (found == TOO_DEEP)
        return refuse_depth();
    if (!stack_if_uniform(object, array))
        return false;
    return *array || (*stand_in = stacked_array(object, found == HOLDS_CONCRETE));
}

PyObject *ebb_py_as_array(PyObject *object) {
    if (ebb_py_is_array(object))
        return Py_NewRef(object);
    ebb_array *array = NULL;
    PyObject *stand_in = NULL;
    if (!convert(object, &array, &stand_in))
        return NULL;
    return array ? ebb_py_wrap(array) : stand_in;
}

ebb_array *ebb_py_concrete(PyObject *object) {
    if (ebb_py_is_array(object))
        return ebb_py_evaluate((ebb_py_array *)object, "value");
    ebb_array *array = NULL;
    PyObject *stand_in = NULL;
    if (convert(object, &array, &stand_in) && stand_in) {
        array = ebb_py_evaluate((ebb_py_array *)stand_in, "value");
        Py_DECREF(stand_in);
    }
    return array;
}

EBB_PY_FUNCTION(as_array, "x:o") {
    return ebb_py_is_key(a[0].object) ? Py_NewRef(a[0].object) : ebb_py_as_array(a[0].object);
}
