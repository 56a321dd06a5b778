/* Spelling static arguments and pytree structure as words. An object's spelling starts with a tag
 * in the low bits of a word, or with an address, whose low bits are zero. */
#include "jit_key.h"

#include <string.h>

enum { DEEPEST = 1000 };
enum { TAG_TUPLE = 1, TAG_INTEGER, TAG_TEXT, TAG_FLOAT, TAG_VALUE, TAG_OPENED, TAG_BITS = 3 };

static PyTypeObject *function_type, *reference_type;
static PyObject *parts_of_name;
static PyObject *openers; /* By the address of a type; see _statics.py. */

void ebb_py_key_start(ebb_py_key *key, PyObject *jitted) {
    key->words = key->inline_words;
    key->count = 0;
    key->depth = 0;
    key->capacity = EBB_PY_KEY_INLINE_WORDS;
    key->values = key->owners = key->seen = NULL;
    key->jitted = jitted;
}

void ebb_py_key_release(ebb_py_key *key) {
    if (key->words != key->inline_words)
        PyMem_Free(key->words);
    Py_XDECREF(key->values);
    Py_XDECREF(key->owners);
    Py_XDECREF(key->seen);
}

bool ebb_py_key_grow(ebb_py_key *key) {
    int64_t *words = PyMem_Malloc(4 * key->capacity * sizeof *words);
    if (!words) {
        PyErr_NoMemory();
        return false;
    }
    memcpy(words, key->words, key->count * sizeof *words);
    if (key->words != key->inline_words)
        PyMem_Free(key->words);
    key->words = words;
    key->capacity *= 4;
    return true;
}

static bool append(PyObject **list, PyObject *item) {
    return (*list || (*list = PyList_New(0))) && PyList_Append(*list, item) == 0;
}

static bool add_tag(ebb_py_key *key, int tag, int64_t number) {
    return ebb_py_key_add_word(key, number * (1 << TAG_BITS) + tag);
}

static bool add_address(ebb_py_key *key, const void *address) {
    return ebb_py_key_add_word(key, (int64_t)(intptr_t)address);
}

/* Auxiliary data need not be hashable. */
static bool add_hash(ebb_py_key *key, PyObject *object) {
    Py_hash_t hash = PyObject_Hash(object);
    if (hash == -1)
        ebb_py_dismiss(PyExc_TypeError);
    return !PyErr_Occurred() && ebb_py_key_add_word(key, hash);
}

static bool add_owner(ebb_py_key *key, PyObject *object) {
    return add_address(key, object) && append(&key->seen, object) &&
           (!key->owners || append(&key->owners, object));
}

static bool add_class(ebb_py_key *key, PyTypeObject *class) {
    bool can_die = PyType_GetFlags(class) & Py_TPFLAGS_HEAPTYPE;
    return can_die ? add_owner(key, (PyObject *)class) : add_address(key, class);
}

/* The type is there because 1, 1.0 and True are equal. */
static bool add_value(ebb_py_key *key, PyObject *object) {
    return add_tag(key, TAG_VALUE, 0) && add_address(key, Py_TYPE(object)) &&
           add_hash(key, object) && append(&key->values, object);
}

static bool add_text(ebb_py_key *key, PyObject *text) {
    return add_tag(key, TAG_TEXT, (int32_t)PyObject_Hash(text)) && append(&key->values, text);
}

static bool add_integer(ebb_py_key *key, PyObject *object) {
    int overflow = 0;
    long long number = PyLong_AsLongLongAndOverflow(object, &overflow);
    bool fits = !overflow && number >= INT32_MIN && number <= INT32_MAX;
    return fits ? add_tag(key, TAG_INTEGER, number) : add_value(key, object);
}

/* By its bits, which tell 0.0 from -0.0 and make NaN equal itself. */
static bool add_float(ebb_py_key *key, PyObject *object) {
    double number = PyFloat_AsDouble(object);
    int64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return add_tag(key, TAG_FLOAT, 0) && ebb_py_key_add_word(key, bits);
}

static bool add_tuple(ebb_py_key *key, PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (++key->depth > DEEPEST) {
        PyErr_SetString(PyExc_RecursionError, "a static argument is nested too deeply");
        return false;
    }
    bool ok = add_tag(key, TAG_TUPLE, count);
    for (Py_ssize_t i = 0; ok && i < count; i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        ok = item == Py_None ? add_address(key, item) : ebb_py_key_add(key, item);
    }
    key->depth--;
    return ok;
}

static PyObject *parts_of(const ebb_py_key *key, PyObject *object) {
    PyObject *address = PyLong_FromVoidPtr(Py_TYPE(object));
    if (!address)
        return NULL;
    PyObject *row = PyDict_GetItem(openers, address);
    Py_DECREF(address);
    if (!row)
        return PyObject_CallMethodObjArgs(key->jitted, parts_of_name, object, NULL);
    PyObject *opener = PyTuple_GetItem(row, 0);
    if (opener == Py_None || opener == Py_True)
        return Py_NewRef(opener);
    return PyObject_CallFunctionObjArgs(opener, object, NULL);
}

static bool add_other(ebb_py_key *key, PyObject *object) {
    PyObject *parts = parts_of(key, object);
    bool ok = false;
    if (parts == Py_None)
        ok = add_value(key, object);
    else if (parts == Py_True) /* A hash may follow state that `==` ignores. */
        ok = add_owner(key, object) && add_hash(key, object);
    else if (parts)
        ok = add_tag(key, TAG_OPENED, 0) && append(&key->seen, object) &&
             add_class(key, Py_TYPE(object)) && ebb_py_key_add(key, parts);
    Py_XDECREF(parts);
    return ok;
}

bool ebb_py_key_add(ebb_py_key *key, PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    if (object == Py_None || type == &PyBool_Type)
        return add_address(key, object);
    if (type == &PyTuple_Type)
        return add_tuple(key, object);
    if (type == &PyLong_Type)
        return add_integer(key, object);
    if (type == &PyUnicode_Type)
        return add_text(key, object);
    if (type == &PyFloat_Type)
        return add_float(key, object);
    if (type == &PyType_Type || PyType_Check(object))
        return add_class(key, (PyTypeObject *)object);
    if (type == function_type)
        return add_owner(key, object);
    if (type == reference_type) { /* How `_parts_of` asks for identity. */
        PyObject *target = PyObject_CallNoArgs(object);
        bool ok = target && add_tag(key, TAG_OPENED, 1) &&
                  (target == Py_None ? add_value(key, object) : add_owner(key, target));
        Py_XDECREF(target);
        return ok;
    }
    return add_other(key, object);
}

bool ebb_py_set_up_keys(PyObject *module) {
    return (openers = PyDict_New()) && PyModule_AddObjectRef(module, "openers", openers) == 0 &&
           (function_type = (PyTypeObject *)ebb_py_imported("types", "FunctionType")) &&
           (reference_type = (PyTypeObject *)ebb_py_imported("weakref", "ref")) &&
           (parts_of_name = PyUnicode_InternFromString("_parts_of"));
}
