#include "operators.h"

#include "core.h"
#include "gp/normal.h"

enum { DEEPEST = 500 };

_Thread_local ebb_jitter ebb_py_jitter = {.tries = 3};

/* These go back as themselves, so that two parts with the same points are still seen to have. */
struct ebb_py_operand {
    PyObject *object;
    ebb_val value;
    struct ebb_py_operand *next;
};

bool ebb_py_operator_begin(ebb_py_operator_call *c) {
    c->operands = NULL;
    c->jitter = ebb_py_jitter;
    return ebb_py_begin(&c->scope);
}

static void note_exception(ebb_graph *g) {
    ebb_graph_fail(g, ebb_py_defer_error(), "an argument could not be read");
}

ebb_val ebb_py_operand(ebb_py_operator_call *c, PyObject *object) {
    ebb_val value = EBB_NONE;
    if (object && object != Py_None && !ebb_graph_failed(c->scope.g) &&
        !ebb_py_value(&c->scope, object, &value))
        note_exception(c->scope.g);
    bool is_ours = !ebb_is_none(value) && ebb_py_is_array(object);
    struct ebb_py_operand *seen = is_ours ? ebb_graph_alloc(c->scope.g, 1, sizeof *seen) : NULL;
    if (seen) {
        *seen = (struct ebb_py_operand){object, value, c->operands};
        c->operands = seen;
    }
    return value;
}

ebb_val ebb_py_covariance(ebb_graph *g, ebb_val x1, ebb_val x2, bool paired, void *function) {
    ebb_val result;
    ebb_py_call_in(g, PyTuple_GetItem(function, paired), (ebb_val[]){x1, x2}, 2, &result, 1);
    return result;
}

/* Borrowed: `parts` holds it, and is never changed. None if there is no such field. */
static PyObject *field(PyObject *parts, const char *name) {
    PyObject *found = PyObject_GetAttrString(parts, name);
    if (!found)
        ebb_py_dismiss(PyExc_AttributeError);
    Py_XDECREF(found);
    return found ? found : Py_None;
}

static bool read_type(ebb_graph *g, PyObject *parts, ebb_type *type) {
    PyObject *shape = field(parts, "shape");
    Py_ssize_t rank = PyTuple_Size(shape);
    int64_t *lengths = rank >= 2 ? ebb_graph_alloc(g, (size_t)rank, sizeof *lengths) : NULL;
    for (Py_ssize_t axis = 0; lengths && axis < rank; axis++)
        lengths[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    *type = ebb_type_make(EBB_F64, (int)rank, lengths);
    return lengths && !PyErr_Occurred() && ebb_py_parse_dtype(field(parts, "dtype"), &type->dtype);
}

/* A pair of Python functions; or the number of a family that takes only a length scale. */
static void read_kernel(ebb_graph *g, PyObject *function, ebb_linop *a) {
    a->covariance = ebb_py_covariance;
    a->payload = function;
    ebb_gp_kernel *kernel = PyLong_Check(function) ? ebb_graph_alloc(g, 1, sizeof *kernel) : NULL;
    if (!kernel)
        return;
    *kernel = (ebb_gp_kernel){(ebb_gp_family)PyLong_AsLong(function), a->z, EBB_NONE};
    a->covariance = ebb_gp_covariance;
    a->payload = kernel;
    a->states = ebb_dim(g, a->x, -1) == 1 ? ebb_gp_states_of(kernel->family) : 0;
}

static PyObject *function_of(const ebb_linop *a) {
    if (a->covariance == ebb_gp_covariance)
        return PyLong_FromLong(((const ebb_gp_kernel *)a->payload)->family);
    return Py_NewRef(a->payload ? a->payload : Py_None);
}

static const ebb_linop *read_operator(ebb_py_operator_call *c, PyObject *object, int depth) {
    ebb_graph *g = c->scope.g;
    if (depth > DEEPEST)
        ebb_graph_fail(g, EBB_ERR_LIMIT, "linear operators may nest at most %d deep", DEEPEST);
    ebb_linop *a = object && object != Py_None ? ebb_graph_alloc(g, 1, sizeof *a) : NULL;
    if (!a)
        return NULL;
    PyObject *parts = PyObject_GetAttrString(object, "_parts");
    if (!parts || !PyTuple_Check(parts) || !read_type(g, parts, &a->type)) {
        ebb_py_dismiss(PyExc_Exception);
        Py_XDECREF(parts);
        ebb_graph_fail(g, EBB_ERR_TYPE, "a LinearOperator is needed; see to_linear_operator");
        return NULL;
    }
    a->kind = (ebb_linop_kind)PyLong_AsLong(field(parts, "kind"));
    a->a = read_operator(c, field(parts, "a"), depth + 1);
    a->b = read_operator(c, field(parts, "b"), depth + 1);
    a->x = ebb_py_operand(c, field(parts, "x"));
    a->y = ebb_py_operand(c, field(parts, "y"));
    a->flag = field(parts, "flag") == Py_True;
    a->z = ebb_py_operand(c, field(parts, "z"));
    if (a->kind == EBB_LINOP_KERNEL)
        read_kernel(g, field(parts, "functions"), a);
    a->origin = object;
    Py_DECREF(parts); /* The object holds it, and is never changed. */
    return ebb_graph_failed(g) ? NULL : a;
}

const ebb_linop *ebb_py_operator(ebb_py_operator_call *c, PyObject *object) {
    return read_operator(c, object, 0);
}

static size_t count_values(const ebb_linop *a) {
    return a && !a->origin ? 3 + count_values(a->a) + count_values(a->b) : 0;
}

typedef struct {
    const struct ebb_py_operand *given;
    ebb_val *values;
    Py_ssize_t count;
} results;

static PyObject *place_of(results *r, ebb_val value) {
    if (ebb_is_none(value))
        return Py_NewRef(Py_None);
    for (const struct ebb_py_operand *given = r->given; given; given = given->next)
        if (ebb_same_val(given->value, value))
            return Py_NewRef(given->object);
    Py_ssize_t place = 0;
    while (place < r->count && !ebb_same_val(r->values[place], value))
        place++;
    if (place == r->count)
        r->values[r->count++] = value;
    return PyLong_FromSsize_t(place);
}

static PyObject *layout_of(const ebb_linop *a, results *r) {
    if (!a || a->origin)
        return Py_NewRef(a ? a->origin : Py_None);
    PyObject *first = layout_of(a->a, r), *second = first ? layout_of(a->b, r) : NULL;
    PyObject *x = second ? place_of(r, a->x) : NULL, *y = x ? place_of(r, a->y) : NULL;
    PyObject *z = y ? place_of(r, a->z) : NULL, *shape = z ? ebb_py_shape(a->type) : NULL;
    PyObject *dtype = shape ? ebb_py_dtype(a->type.dtype) : NULL;
    return Py_BuildValue("{sisNsNsNsNsNsNsNsOsN}", "kind", (int)a->kind, "shape", shape, "dtype",
                         dtype, "a", first, "b", second, "x", x, "y", y, "z", z, "flag",
                         a->flag ? Py_True : Py_False, "functions", dtype ? function_of(a) : NULL);
}

static ebb_status run_warning(EBB_PY_UNUSED ebb_context *ctx,
                              EBB_PY_UNUSED const ebb_kernel *kernel, void *const *buffers) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *module = PyImport_ImportModule("ebbtide.linop._operator");
    PyObject *warn = module ? PyObject_GetAttrString(module, "warn_of_jitter") : NULL;
    ebb_status status =
        warn ? ebb_py_notify(warn, "(d)", *(const double *)buffers[1]) : ebb_py_defer_error();
    Py_XDECREF(warn);
    Py_XDECREF(module);
    PyGILState_Release(gil);
    return status;
}

/* Unlike a general callback it holds no object, so programs that contain it can be reused. */
EBB_PRIM(warning_prim, .name = "jitter_warning", .tuple = true, .effect = true, .guarded = true,
         .run = run_warning);

static void warn_if_added(ebb_graph *g, ebb_val jitter) {
    ebb_val in[2];
    in[1] = ebb_convert(g, jitter, EBB_F64);
    in[0] = ebb_gt(g, in[1], ebb_int(g, 0));
    ebb_emit(g, &(ebb_eqn){.prim = &warning_prim, .in = in, .nin = 2}, NULL);
}

PyObject *ebb_py_operator_end(ebb_py_operator_call *c, ebb_gp_normal result) {
    ebb_graph *g = c->scope.g;
    if (!ebb_is_none(c->jitter.added))
        warn_if_added(g, c->jitter.added);
    ebb_val *values = ebb_graph_alloc(g, 1 + count_values(result.covariance), sizeof *values);
    if (!values)
        return ebb_py_end_many(&c->scope, NULL, 0);
    values[0] = result.mean;
    results r = {c->operands, values, 1};
    PyObject *layout = layout_of(result.covariance, &r);
    if (!layout)
        return ebb_py_abandon(&c->scope);
    return Py_BuildValue("(NN)", ebb_py_end_many(&c->scope, values, (size_t)r.count), layout);
}
