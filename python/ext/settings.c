/* Switches that change how functions are traced and run. */
#define EBB_PY_MODULE "_core"
#include "core.h"

#include <dlfcn.h>

#include "backend/executable.h"
#include "base/blas.h"
#include "base/context.h"
#include "base/gemm.h"
#include "base/platform.h"

static int switches[EBB_PY_SWITCHES] = {[EBB_PY_X64] = 1};
static _Thread_local int overrides[EBB_PY_SWITCHES]; /* One more than the position, or 0. */

static int position(ebb_py_switch which) {
    return overrides[which] ? overrides[which] - 1 : switches[which];
}

bool ebb_py_switched_on(ebb_py_switch which) {
    return position(which);
}

int ebb_py_strictness(void) {
    return position(EBB_PY_RANK_PROMOTION) << 1 | position(EBB_PY_DTYPE_PROMOTION);
}

int ebb_py_force_strictness(int strictness) {
    int before = overrides[EBB_PY_RANK_PROMOTION] << 2 | overrides[EBB_PY_DTYPE_PROMOTION];
    overrides[EBB_PY_RANK_PROMOTION] = (strictness >> 1) + 1;
    overrides[EBB_PY_DTYPE_PROMOTION] = (strictness & 1) + 1;
    return before;
}

void ebb_py_restore_strictness(int before) {
    overrides[EBB_PY_RANK_PROMOTION] = before >> 2;
    overrides[EBB_PY_DTYPE_PROMOTION] = before & 3;
}

bool ebb_py_x64(void) {
    return ebb_py_switched_on(EBB_PY_X64);
}

static bool is_switch(int64_t which) {
    return (which >= 0 && which < EBB_PY_SWITCHES) ||
           PyErr_Format(PyExc_ValueError, "no such switch");
}

static void follow_x64(void) {
    ebb_py_trace *trace = ebb_py_current_trace();
    ebb_set_x64(ebb_py.ctx, switches[EBB_PY_X64]);
    if (trace)
        ebb_graph_set_x64(trace->g, ebb_py_x64());
}

EBB_PY_FUNCTION(get_switch, "which:i") {
    return is_switch(a[0].integer) ? PyLong_FromLong(position(a[0].integer)) : NULL;
}

EBB_PY_FUNCTION(set_switch, "which:i position:i") {
    if (!is_switch(a[0].integer))
        return NULL;
    switches[a[0].integer] = (int)a[1].integer;
    follow_x64();
    Py_RETURN_NONE;
}

/* For this thread alone; None ends the override. Returns the one before. */
EBB_PY_FUNCTION(override_switch, "which:i position:i?") {
    if (!is_switch(a[0].integer))
        return NULL;
    int before = overrides[a[0].integer];
    overrides[a[0].integer] = a[1].none ? 0 : (int)a[1].integer + 1;
    follow_x64();
    return before ? PyLong_FromLong(before - 1) : Py_NewRef(Py_None);
}

EBB_PY_FUNCTION(x64_enabled, "") {
    return PyBool_FromLong(ebb_py_x64());
}

EBB_PY_FUNCTION(set_checks, "nans:b infs:b indices:b") {
    ebb_py.ctx->float_checks = (a[0].flag ? EBB_CHECK_NANS : 0) | (a[1].flag ? EBB_CHECK_INFS : 0);
    ebb_py.ctx->check_indices = a[2].flag;
    Py_RETURN_NONE;
}

/* Calls nest: nodes remember the user's line until each that turned it on has turned it off. */
EBB_PY_FUNCTION(record_sites, "on:b") {
    ebb_py.record_sites += a[0].flag ? 1 : -1;
    Py_RETURN_NONE;
}

EBB_PY_FUNCTION(set_num_threads, "count:i") {
    ebb_set_num_threads(ebb_py.ctx, a[0].integer > INT_MAX ? INT_MAX : (int)a[0].integer);
    Py_RETURN_NONE;
}

EBB_PY_FUNCTION(get_num_threads, "") {
    return PyLong_FromLong(ebb_get_num_threads(ebb_py.ctx));
}

EBB_PY_FUNCTION(set_backend, "backend:i") {
    ebb_set_backend(ebb_py.ctx, (ebb_backend)a[0].integer);
    Py_RETURN_NONE;
}

EBB_PY_FUNCTION(get_backend, "") {
    return PyLong_FromLong(ebb_get_backend(ebb_py.ctx));
}

EBB_PY_SETUP(settings) {
    return PyModule_AddIntConstant(module, "X64", EBB_PY_X64) == 0 &&
           PyModule_AddIntConstant(module, "CHECK_LEAKS", EBB_PY_CHECK_LEAKS) == 0 &&
           PyModule_AddIntConstant(module, "DISABLE_JIT", EBB_PY_DISABLE_JIT) == 0 &&
           PyModule_AddIntConstant(module, "DTYPE_PROMOTION", EBB_PY_DTYPE_PROMOTION) == 0 &&
           PyModule_AddIntConstant(module, "RANK_PROMOTION", EBB_PY_RANK_PROMOTION) == 0;
}

EBB_PY_FUNCTION(native_supported, "") {
    return PyBool_FromLong(ebb_native_supported());
}

/* The file that holds the BLAS in use, loading it if need be; None if we use our own kernels. */
EBB_PY_FUNCTION(blas_library, "") {
    ebb_py_pause pause = ebb_py_release_gil();
    const ebb_blas *blas = NULL;
    if (!ebb_py_acquire_gil(pause, ebb_blas_table(ebb_py.ctx, &blas)))
        return NULL;
    Dl_info place;
    if (!blas->origin || !dladdr(blas->origin, &place))
        Py_RETURN_NONE;
    return PyUnicode_DecodeFSDefault(place.dli_fname);
}

/* Whether the largest matrix products go to that library. */
EBB_PY_FUNCTION(products_use_blas, "") {
    return PyBool_FromLong(ebb_gemm_wants_blas(EBB_F64, INFINITY));
}

/* The bytes that this process may fill: the machine's, or fewer if a control group says so. */
EBB_PY_FUNCTION(available_memory, "") {
    return PyLong_FromLongLong(ebb_available_memory());
}

EBB_PY_FUNCTION(resident_bytes, "") {
    return PyLong_FromLongLong(ebb_resident_bytes());
}

/* For arithmetic that we leave to NumPy. Every binding runs in the default floating-point mode. */
EBB_PY_FUNCTION(in_default_float_mode, "function:o args:o") {
    return PyObject_CallObject(a[0].object, a[1].object);
}
