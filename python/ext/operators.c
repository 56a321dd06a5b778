/* Array's arithmetic and comparisons. */
#define EBB_PY_MODULE "_core"
#include "shortcut.h"

typedef ebb_val unary_fn(ebb_graph *g, ebb_val x);
typedef ebb_val binary_fn(ebb_graph *g, ebb_val x, ebb_val y);

int ebb_py_is_operand(PyObject *object) {
    if (ebb_py_is_array(object) || PyFloat_Check(object) || PyLong_Check(object) ||
        Py_IS_TYPE(object, ebb_py.ndarray_type) || PyList_CheckExact(object) ||
        PyTuple_CheckExact(object) || PyComplex_CheckExact(object))
        return true;
    PyObject *answer = ebb_py_support("is_operand", "(O)", object);
    int is_operand = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return is_operand;
}

EBB_PY_FUNCTION(is_operand, "x:o") {
    int is_operand = ebb_py_is_operand(a[0].object);
    return is_operand < 0 ? NULL : PyBool_FromLong(is_operand);
}

static PyObject *unary(unary_fn *operation, PyObject *operand) {
    EBB_DEFAULT_FLOAT_MODE;
    ebb_py_spelled_call call;
    PyObject *result = NULL;
    if (ebb_py_take_shortcut(&call, (void *)operation, &operand, 1, 1, &result))
        return result;
    ebb_py_scope scope;
    ebb_val x;
    if (!ebb_py_begin(&scope))
        return NULL;
    scope.call = &call;
    if (!ebb_py_value(&scope, operand, &x))
        return ebb_py_abandon(&scope);
    return ebb_py_end(&scope, operation(scope.g, x));
}

static PyObject *binary(binary_fn *operation, const char *name, PyObject *left, PyObject *right) {
    EBB_DEFAULT_FLOAT_MODE;
    ebb_py_spelled_call call;
    PyObject *result = NULL, *operands[] = {left, right};
    if (ebb_py_take_shortcut(&call, (void *)operation, operands, 2, 3, &result))
        return result;
    int taken = ebb_py_is_operand(left);
    if (taken > 0)
        taken = ebb_py_is_operand(right);
    if (taken <= 0)
        return taken < 0 ? NULL : Py_NewRef(Py_NotImplemented);
    ebb_py_scope scope;
    ebb_val x, y;
    if (!ebb_py_begin(&scope))
        return NULL;
    scope.call = &call;
    if (!ebb_py_value(&scope, left, &x) || !ebb_py_value(&scope, right, &y))
        return ebb_py_abandon(&scope);
    if (ebb_py_strictness() &&
        !ebb_py_check_promotion(scope.g, operation == ebb_matmul ? "matmul" : name, true,
                                (ebb_val[]){x, y}, 2))
        return ebb_py_abandon(&scope);
    return ebb_py_end(&scope, operation(scope.g, x, y));
}

#define UNARY_OPERATORS(X)                                                                         \
    X(negative, ebb_neg)                                                                           \
    X(absolute, ebb_abs)                                                                           \
    X(invert, ebb_not)

#define BINARY_OPERATORS(X)                                                                        \
    X(add, ebb_add)                                                                                \
    X(subtract, ebb_sub)                                                                           \
    X(multiply, ebb_mul)                                                                           \
    X(true_divide, ebb_div)                                                                        \
    X(matrix_multiply, ebb_matmul)                                                                 \
    X(and, ebb_and)                                                                                \
    X(or, ebb_or)                                                                                  \
    X(xor, ebb_xor)                                                                                \
    X(lshift, ebb_shift_left)                                                                      \
    X(rshift, ebb_shift_right)

#define DEFINE_UNARY(slot, operation)                                                              \
    static PyObject *array_##slot(PyObject *x) {                                                   \
        return unary(operation, x);                                                                \
    }
#define DEFINE_BINARY(slot, operation)                                                             \
    static PyObject *array_##slot(PyObject *x, PyObject *y) {                                      \
        return binary(operation, #slot, x, y);                                                     \
    }
UNARY_OPERATORS(DEFINE_UNARY)
BINARY_OPERATORS(DEFINE_BINARY)

static PyObject *array_positive(PyObject *x) {
    return Py_NewRef(x);
}

static PyObject *array_power(PyObject *x, PyObject *y, PyObject *modulus) {
    if (modulus != Py_None)
        Py_RETURN_NOTIMPLEMENTED;
    return binary(ebb_pow, "power", x, y);
}

static PyObject *array_compare(PyObject *x, PyObject *y, int how) {
    static binary_fn *const comparisons[] = {[Py_LT] = ebb_lt, [Py_LE] = ebb_le, [Py_EQ] = ebb_eq,
                                             [Py_NE] = ebb_ne, [Py_GT] = ebb_gt, [Py_GE] = ebb_ge};
    return binary(comparisons[how], "a comparison", x, y);
}

#define NUMBER_SLOT(slot, operation) {Py_nb_##slot, (void *)array_##slot},

const PyType_Slot ebb_py_operator_slots[] = {
    {Py_nb_positive, (void *)array_positive},
    {Py_nb_power, (void *)array_power},
    {Py_tp_richcompare, (void *)array_compare},
    UNARY_OPERATORS(NUMBER_SLOT) BINARY_OPERATORS(NUMBER_SLOT){0, NULL},
};
