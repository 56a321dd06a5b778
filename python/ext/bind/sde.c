#define EBB_PY_MODULE "sde"
#include "binding.h"

#include "sde/noise.h"

#define GRID "dt:d tmax:d chunk_size:i"
#define PROBLEM GRID " scheme:i terms:i commutative:b drift:f noise:f after_step:f? passage:f?"
#define PATHS PROBLEM " key:k starts:v first_path:v"
enum { KEY = 10, STARTS, FIRST_PATH, OBSERVABLE };

static ebb_sde grid_of(const ebb_py_arg *a) {
    return (ebb_sde){
        .size = sizeof(ebb_sde), .dt = a[0].real, .tmax = a[1].real, .chunk_size = a[2].integer};
}

static ebb_sde problem_of(const ebb_py_arg *a) {
    ebb_sde sde = grid_of(a);
    sde.scheme = (ebb_sde_scheme)a[3].integer;
    sde.series_terms = (int)a[4].integer;
    sde.commutative = a[5].flag;
    sde.drift = a[6].f;
    sde.noise = a[7].f;
    sde.after_step = a[8].f;
    sde.passage = a[9].f;
    return sde;
}

EBB_PY_SETUP(limits) {
    return PyModule_AddIntConstant(module, "MOST_TERMS", EBB_SDE_MOST_TERMS) == 0;
}

EBB_PY_FUNCTION(count, GRID " -> tuple[int, int]") {
    ebb_sde sde = grid_of(a);
    int64_t steps = 0, rows = 0;
    ebb_status status = ebb_sde_count(&sde, &steps, &rows);
    return status ? ebb_py_raise(status) : Py_BuildValue("LL", (long long)steps, (long long)rows);
}

EBB_PY_OP_BLOCK(times, GRID " dtype:t") {
    ebb_sde sde = grid_of(a);
    return ebb_sde_times(g, &sde, a[3].dtype);
}

EBB_PY_OP_MANY(solve, PATHS) {
    ebb_sde sde = problem_of(a);
    ebb_val *results = ebb_py_results(call, EBB_SDE_NRESULTS);
    if (results)
        ebb_sde_solve(g, &sde, a[KEY].val, a[STARTS].val, a[FIRST_PATH].val, results);
}

EBB_PY_OP_MANY(statistics, PATHS " observable:f?") {
    ebb_sde sde = problem_of(a);
    ebb_val *results = ebb_py_results(call, EBB_SDE_NRESULTS);
    if (results)
        ebb_sde_statistics(g, &sde, a[OBSERVABLE].f, a[KEY].val, a[STARTS].val, a[FIRST_PATH].val,
                           results);
}

EBB_PY_OP_BLOCK(step, "scheme:i drift:f noise:f x:v t:v h:v w:v wt:v? ww:v? www:v?") {
    ebb_sde sde = {.scheme = (ebb_sde_scheme)a[0].integer, .drift = a[1].f, .noise = a[2].f};
    ebb_sde_integrals integrals = {a[6].val, a[7].val, a[8].val, a[9].val};
    ebb_sde_stepper stepper;
    if (!ebb_sde_stepper_for(g, &sde, ebb_type_of(g, a[3].val), &stepper))
        return ebb_poison();
    return ebb_sde_step(g, &stepper, a[3].val, a[4].val, a[5].val, &integrals);
}

EBB_PY_OP_MANY(integrals, "key:k steps:i noises:i scheme:i terms:i dtype:t") {
    ebb_noise_plan plan = {.noises = a[2].integer,
                           .scheme = (ebb_sde_scheme)a[3].integer,
                           .terms = (int)a[4].integer,
                           .dtype = a[5].dtype};
    ebb_val *results = ebb_py_results(call, 4);
    if (!results)
        return;
    ebb_sde_integrals drawn = ebb_noise_sample(g, &plan, a[0].val, a[1].integer);
    results[0] = drawn.w;
    results[1] = drawn.wt;
    results[2] = drawn.ww;
    results[3] = drawn.www;
}

static ebb_status report(void *function, int64_t done) {
    return ebb_py_notify(function, "L", (long long)done);
}

/* The object that will hold a result, and where its elements go. `given` is None or a buffer. */
static PyObject *destination(PyObject *given, ebb_type type, int64_t npaths, Py_buffer *view,
                             void **place) {
    int64_t shape[EBB_MAX_RANK] = {npaths};
    for (int axis = 1; axis < type.rank; axis++)
        shape[axis] = type.shape[axis];
    type = ebb_type_make(type.dtype, type.rank, shape);
    if (given == Py_None) {
        ebb_array *array = NULL;
        ebb_status status = ebb_array_new(ebb_py_context(), type, NULL, &array);
        *place = status ? NULL : ebb_array_data(array);
        return status ? ebb_py_raise(status) : ebb_py_wrap(array);
    }
    if (PyObject_GetBuffer(given, view, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS) < 0)
        return NULL;
    if ((size_t)view->len != ebb_type_bytes(type))
        return PyErr_Format(PyExc_ValueError, "a buffer of %zd bytes cannot hold a %s", view->len,
                            ebb_type_text(type).text);
    *place = view->buf;
    return Py_NewRef(given);
}

EBB_PY_FUNCTION(fill, "block:f cache:c? npaths:i buffers:o progress:o? -> list[Any]") {
    size_t count = ebb_closure_noutputs(a[0].f);
    Py_buffer *views = ebb_py_scratch(call, count, sizeof *views);
    void **places = views ? ebb_py_scratch(call, count, sizeof *places) : NULL;
    PyObject *results = places ? PyList_New((Py_ssize_t)count) : NULL;
    for (size_t i = 0; results && i < count; i++) {
        PyObject *given = PyList_GetItem(a[3].object, (Py_ssize_t)i), *result = NULL;
        if (given)
            result = destination(given, ebb_closure_output_type(a[0].f, i), a[2].integer, &views[i],
                                 &places[i]);
        if (!result || PyList_SetItem(results, (Py_ssize_t)i, result) < 0)
            Py_CLEAR(results);
    }
    if (results) {
        ebb_py_pause pause = ebb_py_release_gil();
        ebb_status status = ebb_sde_fill(a[0].f, a[1].cache, a[2].integer, places,
                                         a[4].none ? NULL : report, a[4].object);
        if (!ebb_py_acquire_gil(pause, status))
            Py_CLEAR(results);
    }
    for (size_t i = 0; views && i < count; i++)
        if (views[i].obj)
            PyBuffer_Release(&views[i]);
    return results;
}
