/* Walking the records of deferred tensors; see ebbtide/_tensors/deferred.py.
 *
 * A record that calls only the package's own functions, on plain values, traces alike whenever it
 * is spelt alike. Anything else may read what we cannot see, and has no spelling. */
#define EBB_PY_MODULE "records"
#include <string.h>

#include "base/context.h"
#include "jit_key.h"

enum { DEEPEST = 64 };
enum { SEEN = 1, ARRAY, VALUE, STEP, SEQUENCE, TABLE, NUMBER, TEXT, FUNCTION, OPERATOR };

#define NAMES(X)                                                                                   \
    X(value)                                                                                       \
    X(function)                                                                                    \
    X(operands)                                                                                    \
    X(tracked)                                                                                     \
    X(_parts)                                                                                      \
    X(__code__)                                                                                    \
    X(__closure__)                                                                                 \
    X(__name__)                                                                                    \
    X(__globals__)                                                                                 \
    X(__defaults__)                                                                                \
    X(__kwdefaults__)                                                                              \
    X(__module__)                                                                                  \
    X(cell_contents)                                                                               \
    X(start)                                                                                       \
    X(stop)                                                                                        \
    X(step)                                                                                        \
    X(func)                                                                                        \
    X(args)                                                                                        \
    X(keywords)
#define DECLARE(id) PyObject *id;
static struct { NAMES(DECLARE) } names;

static PyObject *function_type, *cell_type, *partial_type, *dtype_type;

EBB_PY_SETUP(records) {
#define INTERN(id) (names.id = PyUnicode_InternFromString(#id)) &&
    return NAMES(INTERN)(function_type = ebb_py_imported("types", "FunctionType")) &&
           (cell_type = ebb_py_imported("types", "CellType")) &&
           (partial_type = ebb_py_imported("functools", "partial")) &&
           (dtype_type = ebb_py_imported("numpy", "dtype"));
}

/* ---- Order ---- */

/* Puts the node on the stack again, under None and its operands, if it is to be opened. */
static bool visit(PyObject *node, bool through_tracked, PyObject *stack, PyObject *order) {
    PyObject *mark = PyObject_GetAttr(node, through_tracked ? names.tracked : names.value);
    if (!mark)
        return false;
    bool opens = mark == (through_tracked ? Py_True : Py_None);
    Py_DECREF(mark);
    if (!opens)
        return through_tracked || PyList_Append(order, node) == 0;
    PyObject *operands = PyObject_GetAttr(node, names.operands);
    bool ok = operands && PyList_Append(stack, node) == 0 && PyList_Append(stack, Py_None) == 0 &&
              PyList_SetSlice(stack, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, operands) == 0;
    Py_XDECREF(operands);
    return ok;
}

/* Operands before their users: the tracked nodes that tracked ones lead to, or else all the nodes
 * that the values of `roots` need. A loop, since a sum of many losses is a long chain. */
EBB_PY_FUNCTION(in_order, "roots:o through_tracked:b -> list[Any]") {
    PyObject *stack = PySequence_List(a[0].object), *seen = stack ? PySet_New(NULL) : NULL;
    PyObject *order = seen ? PyList_New(0) : NULL;
    for (Py_ssize_t top; order && (top = PyList_Size(stack) - 1) >= 0;) {
        bool is_finished = PyList_GetItem(stack, top) == Py_None;
        PyObject *node = Py_NewRef(PyList_GetItem(stack, top - is_finished));
        bool ok = PyList_SetSlice(stack, top - is_finished, top + 1, NULL) == 0;
        if (ok && is_finished)
            ok = PyList_Append(order, node) == 0;
        else if (ok && PySet_Contains(seen, node) != 1)
            ok = PySet_Add(seen, node) == 0 && visit(node, a[1].flag, stack, order);
        Py_DECREF(node);
        if (!ok)
            Py_CLEAR(order);
    }
    Py_XDECREF(stack);
    Py_XDECREF(seen);
    return order;
}

/* ---- Spelling ---- */

/* Its functions give false if there is no spelling, with an exception only if something failed. */
typedef struct {
    ebb_py_key key;
    PyObject *places; /* Of the nodes and arrays so far, by address. */
    PyObject *arrays, *named;
    bool is_in_value; /* An array that a function holds could not be made an input. */
} speller;

static bool spell(speller *s, PyObject *object);

static bool add(speller *s, int tag, int64_t number) {
    return ebb_py_key_add_word(&s->key, tag) && ebb_py_key_add_word(&s->key, number);
}

/* Whoever keeps the spelling keeps these, so that nothing else takes their addresses. */
static bool add_named(speller *s, PyObject *object) {
    return ebb_py_key_add_word(&s->key, (int64_t)(intptr_t)object) &&
           PyList_Append(s->named, object) == 0;
}

static bool spell_attribute(speller *s, PyObject *object, PyObject *name) {
    PyObject *found = PyObject_GetAttr(object, name);
    if (!found)
        ebb_py_dismiss(PyExc_ValueError); /* An empty cell. */
    bool ok = found && spell(s, found);
    Py_XDECREF(found);
    return ok;
}

static bool is_our_module(PyObject *name) {
    const char *text = name && PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    return text && (!strncmp(text, "ebbtide.", strlen("ebbtide.")) || !strcmp(text, "_operator"));
}

static bool is_ours(PyObject *object) {
    PyObject *module = PyObject_GetAttr(object, names.__module__);
    bool found = is_our_module(module);
    Py_XDECREF(module);
    ebb_py_dismiss(PyExc_AttributeError);
    return found;
}

/* By its globals, since a wrapper takes the `__module__` of what it wraps. */
static bool spell_function(speller *s, PyObject *function) {
    PyObject *globals = PyObject_GetAttr(function, names.__globals__);
    PyObject *code = globals ? PyObject_GetAttr(function, names.__code__) : NULL;
    bool was_in_value = s->is_in_value;
    s->is_in_value = false;
    bool ok = code && is_our_module(PyDict_GetItem(globals, names.__name__)) &&
              add(s, FUNCTION, 0) && add_named(s, code) &&
              spell_attribute(s, function, names.__closure__) &&
              spell_attribute(s, function, names.__defaults__) &&
              spell_attribute(s, function, names.__kwdefaults__);
    s->is_in_value = was_in_value;
    Py_XDECREF(globals);
    Py_XDECREF(code);
    return ok;
}

static bool spell_partial(speller *s, PyObject *partial) {
    bool was_in_value = s->is_in_value;
    s->is_in_value = false;
    bool ok = add(s, FUNCTION, 1) && spell_attribute(s, partial, names.func) &&
              spell_attribute(s, partial, names.args) &&
              spell_attribute(s, partial, names.keywords);
    s->is_in_value = was_in_value;
    return ok;
}

/* The place of an object that has been met, or -1. It is given the next if it has none. */
static bool find_place(speller *s, PyObject *object, int64_t *place) {
    PyObject *address = PyLong_FromVoidPtr(object);
    PyObject *found = address ? PyDict_GetItem(s->places, address) : NULL;
    PyObject *next = address && !found ? PyLong_FromSsize_t(PyDict_Size(s->places)) : NULL;
    bool ok = found || (next && PyDict_SetItem(s->places, address, next) == 0);
    *place = found ? PyLong_AsLongLong(found) : -1;
    Py_XDECREF(address);
    Py_XDECREF(next);
    return ok;
}

/* Booleans may be masks, whose values decide shapes. */
static bool spell_array(speller *s, PyObject *object) {
    const ebb_py_array *array = (ebb_py_array *)object;
    ebb_type type = array->type;
    int64_t place;
    if (!s->is_in_value || !array->array || type.dtype == EBB_BOOL ||
        !find_place(s, object, &place))
        return false;
    if (place >= 0)
        return add(s, SEEN, place);
    bool ok = add(s, ARRAY, type.dtype | type.weak << 8 | type.rank << 16);
    for (int axis = 0; ok && axis < type.rank; axis++)
        ok = ebb_py_key_add_word(&s->key, type.shape[axis]);
    return ok && PyList_Append(s->arrays, object) == 0;
}

static bool spell_sequence(speller *s, PyObject *items, bool is_list) {
    Py_ssize_t count = is_list ? PyList_Size(items) : PyTuple_Size(items);
    bool is_plain = PyTuple_CheckExact(items) || PyList_CheckExact(items);
    bool ok = add(s, SEQUENCE, 4 * count + (is_list ? 2 : 0) + is_plain) &&
              (is_plain ||
               (is_ours((PyObject *)Py_TYPE(items)) && add_named(s, (PyObject *)Py_TYPE(items))));
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = spell(s, is_list ? PyList_GetItem(items, i) : PyTuple_GetItem(items, i));
    return ok;
}

static bool spell_table(speller *s, PyObject *table) {
    bool ok = add(s, TABLE, PyDict_Size(table));
    PyObject *key, *item;
    for (Py_ssize_t at = 0; ok && PyDict_Next(table, &at, &key, &item);)
        ok = spell(s, key) && spell(s, item);
    return ok;
}

static bool spell_text(speller *s, PyObject *object) {
    Py_ssize_t length = 0;
    const char *text = PyUnicode_AsUTF8AndSize(object, &length);
    bool ok = text && add(s, TEXT, length);
    for (Py_ssize_t at = 0; ok && at < length; at += sizeof(int64_t)) {
        int64_t word = 0;
        size_t left = (size_t)(length - at);
        memcpy(&word, text + at, left < sizeof word ? left : sizeof word);
        ok = ebb_py_key_add_word(&s->key, word);
    }
    return ok;
}

static bool spell_number(speller *s, PyObject *number) {
    int overflow = 0;
    bool is_whole = PyLong_CheckExact(number);
    double real = is_whole ? 0 : PyFloat_AsDouble(number);
    int64_t bits = is_whole ? PyLong_AsLongLongAndOverflow(number, &overflow) : 0;
    if (!is_whole)
        memcpy(&bits, &real, sizeof bits);
    return !overflow && add(s, NUMBER, is_whole) && ebb_py_key_add_word(&s->key, bits);
}

static bool spell_other(speller *s, PyObject *object) {
    if (PyObject_TypeCheck(object, (PyTypeObject *)dtype_type))
        return add_named(s, object);
    if (PyType_Check(object) || PyCFunction_Check(object))
        return is_ours(object) && add_named(s, object);
    if (PySlice_Check(object))
        return add(s, SEQUENCE, -1) && spell_attribute(s, object, names.start) &&
               spell_attribute(s, object, names.stop) && spell_attribute(s, object, names.step);
    if (Py_IS_TYPE(object, (PyTypeObject *)partial_type))
        return spell_partial(s, object);
    return s->is_in_value && is_ours((PyObject *)Py_TYPE(object)) &&
           PyObject_HasAttr(object, names._parts) && add(s, OPERATOR, 0) &&
           add_named(s, (PyObject *)Py_TYPE(object)) && spell_attribute(s, object, names._parts);
}

static bool spell_by_type(speller *s, PyObject *object) {
    if (PyLong_CheckExact(object) || PyFloat_CheckExact(object))
        return spell_number(s, object);
    if (PyTuple_Check(object) || PyList_Check(object))
        return spell_sequence(s, object, PyList_Check(object));
    if (Py_IS_TYPE(object, (PyTypeObject *)cell_type))
        return spell_attribute(s, object, names.cell_contents);
    if (Py_IS_TYPE(object, (PyTypeObject *)function_type))
        return spell_function(s, object);
    if (ebb_py_is_array(object))
        return spell_array(s, object);
    if (PyUnicode_CheckExact(object))
        return spell_text(s, object);
    return PyDict_CheckExact(object) ? spell_table(s, object) : spell_other(s, object);
}

static bool spell(speller *s, PyObject *object) {
    if (object == Py_None || object == Py_Ellipsis || PyBool_Check(object))
        return ebb_py_key_add_word(&s->key, (int64_t)(intptr_t)object);
    bool ok = ++s->key.depth <= DEEPEST && spell_by_type(s, object);
    s->key.depth--;
    return ok;
}

static bool spell_places(speller *s, PyObject *nodes) {
    PyObject *items = nodes ? PySequence_Tuple(nodes) : NULL;
    bool ok = items && add(s, STEP, PyTuple_Size(items));
    for (Py_ssize_t i = 0; ok && i < PyTuple_Size(items); i++) {
        int64_t place;
        ok =
            find_place(s, PyTuple_GetItem(items, i), &place) && ebb_py_key_add_word(&s->key, place);
    }
    Py_XDECREF(items);
    return ok;
}

static bool spell_node(speller *s, PyObject *node) {
    int64_t place;
    PyObject *value = find_place(s, node, &place) ? PyObject_GetAttr(node, names.value) : NULL;
    PyObject *operands = value == Py_None ? PyObject_GetAttr(node, names.operands) : NULL;
    s->is_in_value = value != Py_None;
    bool ok = value && (s->is_in_value ? add(s, VALUE, 0) && spell(s, value)
                                       : spell_places(s, operands) &&
                                             spell_attribute(s, node, names.function));
    Py_XDECREF(value);
    Py_XDECREF(operands);
    return ok;
}

/* For nodes in order, of which `wanted` are the results: bytes that say all but the elements of
 * their arrays; those arrays; and the objects that the bytes name by address. Or else None. */
EBB_PY_FUNCTION(spelling, "order:o wanted:o settings:o -> Any") {
    speller s = {.places = PyDict_New(), .arrays = PyList_New(0), .named = PyList_New(0)};
    ebb_py_key_start(&s.key, NULL);
    bool ok = s.places && s.arrays && s.named && spell(&s, a[2].object) &&
              add(&s, ebb_py.ctx->float_checks, ebb_py.ctx->check_indices);
    for (Py_ssize_t i = 0; ok && i < PyList_Size(a[0].object); i++)
        ok = spell_node(&s, PyList_GetItem(a[0].object, i));
    PyObject *result = NULL;
    if (ok && spell_places(&s, a[1].object))
        result = Py_BuildValue("(y#OO)", (const char *)s.key.words,
                               (Py_ssize_t)(s.key.count * sizeof *s.key.words), s.arrays, s.named);
    ebb_py_key_release(&s.key);
    Py_XDECREF(s.places);
    Py_XDECREF(s.arrays);
    Py_XDECREF(s.named);
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_None);
}
