/* Showing an operation's operands to the checks of strict promotion, which are in Python. */
#include "core.h"

bool ebb_py_check_promotion(ebb_graph *g, const char *name, bool is_elementwise,
                            const ebb_val *operands, size_t count) {
    PyObject *types = PyList_New(0);
    bool ok = types;
    for (size_t i = 0; ok && i < count; i++) {
        if (ebb_is_none(operands[i]))
            continue;
        PyObject *type = ebb_py_type_object(ebb_type_of(g, operands[i]));
        ok = type && PyList_Append(types, type) == 0;
        Py_XDECREF(type);
    }
    PyObject *done =
        ok ? ebb_py_support("check_operands", "(siO)", name, is_elementwise, types) : NULL;
    ok = done;
    Py_XDECREF(done);
    Py_XDECREF(types);
    return ok;
}
