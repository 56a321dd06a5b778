/* The calling of a jitted function. Its Python subclass does the rest: `_split` takes the static
 * arguments out, `_trace` makes a closure, and `_call_unjitted` runs the function as it is. */
#define EBB_PY_MODULE "_core"
#include "jit_key.h"

#include <structmember.h>

#include "base/context.h"
#include "base/views.h"
#include "ops/data_indices.h"

/* `traces` maps the bytes of a key to a list of entries, each a list of these; see _trace_store.py.
 */
enum { ENTRY_VALUES, ENTRY_CLOSURE, ENTRY_RESULT, ENTRY_HOLES, ENTRY_CACHE, ENTRY_USED };
EBB_PY_ENUM(EntryPart, ENTRY_, ENTRY_VALUES, ENTRY_CLOSURE, ENTRY_RESULT, ENTRY_HOLES, ENTRY_CACHE,
            ENTRY_USED)

typedef struct {
    PyObject_HEAD
    PyObject *traces, *cache;
    char has_statics;
} jit;

/* The arguments of one call. `nodes` is None if they are all positional leaves. */
typedef struct {
    PyObject *leaves, *nodes, *statics;
} arguments;

static PyObject *split_name;

static bool are_plain_leaves(PyObject *args) {
    for (Py_ssize_t i = 0, count = PyTuple_Size(args); i < count; i++) {
        PyObject *arg = PyTuple_GetItem(args, i);
        if (!ebb_py_is_array(arg) && !Py_IS_TYPE(arg, ebb_py.ndarray_type) &&
            !PyFloat_CheckExact(arg) && !PyLong_CheckExact(arg))
            return false;
    }
    return true;
}

static PyObject *leaf_array(PyObject *self, PyObject *leaf) {
    if (ebb_py_is_array(leaf))
        return Py_NewRef(leaf);
    if (Py_IS_TYPE(leaf, ebb_py.ndarray_type) || PyFloat_Check(leaf) || PyLong_Check(leaf)) {
        ebb_array *array = ebb_py_is_tracing() ? NULL : ebb_py_borrow(leaf);
        array = array ? array : ebb_py_concrete(leaf);
        return array ? ebb_py_wrap_unsited(array) : NULL;
    }
    return PyObject_CallMethod(self, "_leaf_array", "(O)", leaf);
}

static PyObject *leaf_arrays(PyObject *self, PyObject *leaves) {
    Py_ssize_t count = PyTuple_Size(leaves);
    PyObject *arrays = PyTuple_New(count);
    for (Py_ssize_t i = 0; arrays && i < count; i++) {
        PyObject *array = leaf_array(self, PyTuple_GetItem(leaves, i));
        if (array && !ebb_py_is_array(array)) {
            Py_CLEAR(array);
            PyErr_SetString(PyExc_TypeError, "an argument is not an array");
        }
        if (array)
            PyTuple_SetItem(arrays, i, array);
        else
            Py_CLEAR(arrays);
    }
    return arrays;
}

static bool flatten_arguments(PyObject *self, PyObject *args, PyObject *keywords, arguments *out) {
    if ((!keywords || PyDict_Size(keywords) == 0) && are_plain_leaves(args)) {
        out->nodes = Py_NewRef(Py_None);
        return (out->leaves = leaf_arrays(self, args));
    }
    bool has_keywords = keywords && PyDict_Size(keywords) > 0;
    PyObject *tree = PyTuple_Pack(2, args, has_keywords ? keywords : Py_None), *list = NULL;
    bool ok = tree && ebb_py_flatten(tree, NULL, true, &list, &out->nodes);
    PyObject *leaves = ok ? PyList_AsTuple(list) : NULL;
    out->leaves = leaves ? leaf_arrays(self, leaves) : NULL;
    Py_XDECREF(leaves);
    Py_XDECREF(list);
    Py_XDECREF(tree);
    return out->leaves;
}

static bool read_arguments(PyObject *self, PyObject *args, PyObject *keywords, arguments *out) {
    if (!((jit *)self)->has_statics) {
        out->statics = Py_NewRef(Py_None);
        return flatten_arguments(self, args, keywords, out);
    }
    PyObject *parts =
        PyObject_CallMethodObjArgs(self, split_name, args, keywords ? keywords : Py_None, NULL);
    PyObject *statics = NULL;
    bool ok = parts && PyArg_ParseTuple(parts, "O!O!O", &PyTuple_Type, &args, &PyDict_Type,
                                        &keywords, &statics);
    out->statics = Py_XNewRef(statics);
    ok = ok && flatten_arguments(self, args, keywords, out);
    Py_XDECREF(parts);
    return ok;
}

static PyObject *or_none(PyObject *object) {
    return object ? object : Py_None;
}

static bool spell_call(const arguments *call, ebb_py_key *key) {
    int settings = ebb_py_x64() | ebb_py.ctx->float_checks << 1 | ebb_py.ctx->check_indices << 3 |
                   ebb_is_tracing_a_model() << 4 | ebb_py_strictness() << 5;
    bool is_plain = call->nodes == Py_None && call->statics == Py_None;
    bool ok =
        ebb_py_key_add_word(key, settings << 1 | is_plain) &&
        (is_plain || (ebb_py_key_add(key, call->nodes) && ebb_py_key_add(key, call->statics)));
    for (Py_ssize_t i = 0, count = PyTuple_Size(call->leaves); ok && i < count; i++) {
        ebb_type type = ((ebb_py_array *)PyTuple_GetItem(call->leaves, i))->type;
        ok = ebb_py_key_add_word(key, type.dtype | type.weak << 8 | type.rank << 16);
        for (int axis = 0; ok && axis < type.rank; axis++)
            ok = ebb_py_key_add_word(key, type.shape[axis]);
    }
    return ok;
}

/* NULL with no exception if there is none. A list of entries is replaced, and never changed. */
static PyObject *find_entry(const jit *self, PyObject *signature, PyObject *values) {
    PyObject *entries = Py_XNewRef(PyDict_GetItemWithError(self->traces, signature));
    PyObject *found = NULL;
    int same = 0;
    for (Py_ssize_t i = 0; entries && same == 0 && i < PyList_Size(entries); i++) {
        PyObject *entry = PyList_GetItem(entries, i);
        same = PyObject_RichCompareBool(PyList_GetItem(entry, ENTRY_VALUES), values, Py_EQ);
        if (same > 0) {
            found = Py_NewRef(entry);
            PyList_SetItem(entry, ENTRY_USED, Py_NewRef(Py_True));
        }
    }
    Py_XDECREF(entries);
    return found;
}

static PyObject *signature_of(const arguments *call, ebb_py_key *key) {
    if (!spell_call(call, key))
        return NULL;
    return PyBytes_FromStringAndSize((const char *)key->words,
                                     (Py_ssize_t)(key->count * sizeof *key->words));
}

/* Spells the key again, this time with its owners. */
static PyObject *new_entry(PyObject *self, const arguments *call, ebb_py_key *key) {
    ebb_py_key_release(key);
    ebb_py_key_start(key, self);
    PyObject *signature = (key->owners = PyList_New(0)) ? signature_of(call, key) : NULL;
    if (!signature)
        return NULL;
    return PyObject_CallMethod(self, "_trace", "(NOOO)OOO", signature, or_none(key->values),
                               key->owners, or_none(key->seen), call->nodes, call->statics,
                               call->leaves);
}

/* Tracing may keep the arguments, and an effect may write to them. */
static bool copy_borrowed(PyObject *leaves) {
    for (Py_ssize_t i = 0, count = PyTuple_Size(leaves); i < count; i++) {
        const ebb_py_array *leaf = (ebb_py_array *)PyTuple_GetItem(leaves, i);
        if (!leaf->array || !ebb_array_is_wrapped(ebb_array_holder(leaf->array)))
            continue;
        ebb_array *copy = NULL;
        ebb_status status =
            ebb_array_new(ebb_py.ctx, leaf->type, ebb_array_data(leaf->array), &copy);
        PyObject *own = status ? ebb_py_raise(status) : ebb_py_wrap_unsited(copy);
        if (!own)
            return false;
        PyTuple_SetItem(leaves, i, own);
    }
    return true;
}

static PyObject *entry_for(PyObject *self, const arguments *call, ebb_py_key *key) {
    PyObject *signature = signature_of(call, key);
    PyObject *entry = signature ? find_entry((jit *)self, signature, or_none(key->values)) : NULL;
    Py_XDECREF(signature);
    if (!entry)
        return PyErr_Occurred() || !copy_borrowed(call->leaves) ? NULL : new_entry(self, call, key);
    const ebb_closure *f = ((ebb_py_closure *)PyList_GetItem(entry, ENTRY_CLOSURE))->f;
    if (f->body->has_effects && !copy_borrowed(call->leaves))
        Py_CLEAR(entry);
    return entry;
}

/* Puts this call's own objects where the result repeats parts of the arguments. */
static PyObject *filled(PyObject *form, PyObject *holes, PyObject *seen) {
    if (holes == Py_None)
        return Py_NewRef(form);
    if (PyLong_CheckExact(holes))
        return Py_XNewRef(PyList_GetItem(seen, PyLong_AsSsize_t(holes)));
    if (PyList_CheckExact(holes)) { /* [builder, the holes of its arguments] */
        PyObject *parts = filled(form, PyList_GetItem(holes, 1), seen);
        PyObject *built = parts ? PyObject_CallObject(PyList_GetItem(holes, 0), parts) : NULL;
        Py_XDECREF(parts);
        return built;
    }
    Py_ssize_t count = PyTuple_Size(form), nholes = PyTuple_Size(holes);
    PyObject *whole = PyTuple_New(count);
    for (Py_ssize_t i = 0; whole && i < count; i++)
        PyTuple_SetItem(whole, i, Py_NewRef(PyTuple_GetItem(form, i)));
    for (Py_ssize_t i = 0; whole && i < nholes; i++) {
        PyObject *hole = PyTuple_GetItem(holes, i);
        Py_ssize_t index = PyLong_AsSsize_t(PyTuple_GetItem(hole, 0));
        PyObject *item = filled(PyTuple_GetItem(form, index), PyTuple_GetItem(hole, 1), seen);
        if (item)
            PyTuple_SetItem(whole, index, item);
        else
            Py_CLEAR(whole);
    }
    return whole;
}

static PyObject *run_entry(PyObject *entry, PyObject *leaves, PyObject *seen) {
    PyObject *results =
        ebb_py_call_closure((ebb_py_closure *)PyList_GetItem(entry, ENTRY_CLOSURE), leaves,
                            ((ebb_py_cache *)PyList_GetItem(entry, ENTRY_CACHE))->cache);
    if (!results)
        return NULL;
    PyObject *nodes =
        filled(PyList_GetItem(entry, ENTRY_RESULT), PyList_GetItem(entry, ENTRY_HOLES), seen);
    PyObject *tree = nodes ? ebb_py_unflatten(nodes, results) : NULL;
    Py_XDECREF(nodes);
    Py_DECREF(results);
    return tree;
}

static PyObject *jit_call(PyObject *self, PyObject *args, PyObject *keywords) {
    if (ebb_py_switched_on(EBB_PY_DISABLE_JIT))
        return PyObject_CallMethod(self, "_call_unjitted", "OO", args,
                                   keywords ? keywords : Py_None);
    arguments call = {0};
    ebb_py_key key;
    ebb_py_key_start(&key, self);
    PyObject *entry =
        read_arguments(self, args, keywords, &call) ? entry_for(self, &call, &key) : NULL;
    PyObject *tree = entry ? run_entry(entry, call.leaves, key.seen) : NULL;
    ebb_py_key_release(&key);
    Py_XDECREF(entry);
    Py_XDECREF(call.leaves);
    Py_XDECREF(call.nodes);
    Py_XDECREF(call.statics);
    return tree;
}

static PyObject *jit_new(PyTypeObject *type, EBB_PY_UNUSED PyObject *args,
                         EBB_PY_UNUSED PyObject *keywords) {
    jit *self = (jit *)PyType_GenericAlloc(type, 0);
    if (self && (!(self->traces = PyDict_New()) ||
                 !(self->cache = PyObject_CallNoArgs((PyObject *)ebb_py.cache_type))))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* There is no tp_clear: any cycle runs through `traces`, which the collector can empty. */
static int jit_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((jit *)self)->traces);
    return 0;
}

static void jit_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    if (((jit *)self)->traces) /* Its entries refer to it, to remove themselves. */
        PyDict_Clear(((jit *)self)->traces);
    Py_XDECREF(((jit *)self)->traces);
    Py_XDECREF(((jit *)self)->cache);
    ebb_py_free_instance(self);
}

static PyMemberDef members[] = {
    {"_traces", T_OBJECT, offsetof(jit, traces), READONLY, NULL},
    {"_cache", T_OBJECT, offsetof(jit, cache), READONLY, NULL},
    {"_has_statics", T_BOOL, offsetof(jit, has_statics), 0, NULL},
    {0},
};

EBB_PY_SETUP(jit) {
    PyType_Slot slots[] = {
        {Py_tp_new, (void *)jit_new},
        {Py_tp_call, (void *)jit_call},
        {Py_tp_dealloc, (void *)jit_dealloc},
        {Py_tp_traverse, (void *)jit_traverse},
        {Py_tp_members, members},
        {0, NULL},
    };
    PyType_Spec spec = {"ebbtide._core.Jit", sizeof(jit), 0,
                        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots};
    PyTypeObject *type = ebb_py_add_type(module, &spec);
    Py_XDECREF((PyObject *)type);
    return type && (split_name = PyUnicode_InternFromString("_split")) &&
           ebb_py_set_up_keys(module);
}
