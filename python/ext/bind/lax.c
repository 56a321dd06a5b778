/* Control flow, and the operations of ebbtide.lax that NumPy has no name for. */
#define EBB_PY_MODULE "lax"
#include "binding.h"

#include "ops/axes.h"
#include "ops/integers.h"

/* Room for the results of `f`, if `args` suit it in number. */
static ebb_val *results_of(ebb_py_call *call, const ebb_closure *f, const ebb_py_arg *args) {
    if (!ebb_py_expect(call, "arguments", args->n, ebb_closure_ninputs(f)))
        return NULL;
    return ebb_py_results(call, ebb_closure_noutputs(f));
}

EBB_PY_OP_MANY(scan, "body:f args:V ncarry:i length:i reverse:b") {
    ebb_val *results = results_of(call, a[0].f, &a[1]);
    if (results)
        ebb_scan(g, a[0].f, a[1].vals, (size_t)a[2].integer, a[3].integer, a[4].flag, results);
}

EBB_PY_OP_MANY(map, "body:f xs:V length:i nsums:i") {
    ebb_val *results = results_of(call, a[0].f, &a[1]);
    if (results)
        ebb_map(g, a[0].f, a[1].vals, a[2].integer, (size_t)a[3].integer, results);
}

EBB_PY_OP_MANY(while_loop, "test:f body:f carry:V") {
    ebb_val *results = results_of(call, a[1].f, &a[2]);
    if (results && ebb_py_expect(call, "results", ebb_closure_noutputs(a[1].f), a[2].n))
        ebb_while(g, a[0].f, a[1].f, a[2].vals, results);
}

EBB_PY_OP_MANY(switch, "index:v branches:F args:V") {
    ebb_val *results = a[1].n ? results_of(call, a[1].fs[0], &a[2]) : ebb_py_results(call, 0);
    if (!results)
        return;
    ebb_switch(g, a[0].val, a[1].fs, a[1].n, a[2].vals, results);
    /* As in JAX, so that a check whose other branch raises leaves an untyped number untyped. */
    for (size_t i = 0; !ebb_graph_failed(g) && i < ebb_closure_noutputs(a[1].fs[0]); i++) {
        ebb_type first = ebb_closure_output_type(a[1].fs[0], i);
        if (first.weak && first.dtype == ebb_dtype_of(g, results[i]))
            results[i] = ebb_convert_like(g, results[i], first);
    }
}

/* Which of the first `count` results differ in type from the argument in their place. */
EBB_PY_FUNCTION(changed_results, "body:f count:i -> list[int]") {
    const ebb_closure *f = a[0].f;
    size_t count = (size_t)a[1].integer;
    if (count > ebb_closure_ninputs(f) || count > ebb_closure_noutputs(f))
        return PyErr_Format(PyExc_ValueError, "the body has no carry of %zu values", count);
    PyObject *changed = PyList_New(0);
    for (size_t i = 0; changed && i < count; i++) {
        if (ebb_same_type(ebb_closure_input_type(f, i), ebb_closure_output_type(f, i)))
            continue;
        PyObject *index = PyLong_FromSize_t(i);
        if (!index || PyList_Append(changed, index) < 0)
            Py_CLEAR(changed);
        Py_XDECREF(index);
    }
    return changed;
}

EBB_PY_OP_BLOCK(convert, "x:v dtype:t weak:b?") {
    return ebb_convert_like(g, a[0].val, (ebb_type){.dtype = a[1].dtype, .weak = a[2].flag});
}

EBB_PY_OP(iota, "dtype:t size:i", ebb_iota(g, a[0].dtype, a[1].integer))
EBB_PY_OP(bitcast_convert_type, "operand:v new_dtype:t", ebb_reinterpret(g, a[0].val, a[1].dtype))
EBB_PY_UNARY(stop_gradient, ebb_stop_gradient)
EBB_PY_UNARY(erf, ebb_erf)
EBB_PY_UNARY(erfc, ebb_erfc)
EBB_PY_BINARY(rem, ebb_fmod)
EBB_PY_BINARY(shift_right_logical, ebb_shift_right_logical)

EBB_PY_OP_BLOCK(div, "x:v y:v") {
    ebb_type type = ebb_promote_types(g, ebb_type_of(g, a[0].val), ebb_type_of(g, a[1].val));
    return (ebb_is_inexact(type.dtype) ? ebb_div : ebb_quotient)(g, a[0].val, a[1].val);
}

EBB_PY_OP_BLOCK(broadcast_in_dim, "operand:m shape:I broadcast_dimensions:I") {
    if (!ebb_py_expect(call, "broadcast_dimensions", a[2].n, (size_t)ebb_rank(g, a[0].val)))
        return EBB_NONE;
    return ebb_broadcast_in_dim(g, a[0].val, (int)a[1].n, a[1].ints, a[2].axes);
}

/* One start for each axis of x. Negative ones count from the end. */
static bool wrap_starts(ebb_graph *g, ebb_py_call *call, ebb_val x, const ebb_py_arg *starts) {
    if (!ebb_py_expect(call, "start indices", starts->n, (size_t)ebb_rank(g, x)))
        return false;
    for (size_t axis = 0; axis < starts->n; axis++) {
        ebb_val start = starts->vals[axis];
        if (!ebb_is_integer(ebb_dtype_of(g, start)))
            continue;
        start = ebb_as_position(g, start, ebb_dim(g, x, (int)axis));
        ebb_val negative = ebb_lt(g, start, ebb_int(g, 0));
        ebb_val from_end = ebb_add(g, start, ebb_int(g, ebb_dim(g, x, (int)axis)));
        starts->vals[axis] = ebb_where(g, negative, from_end, start);
    }
    return true;
}

EBB_PY_OP_BLOCK(dynamic_slice, "operand:m start_indices:V slice_sizes:I") {
    if (!wrap_starts(g, call, a[0].val, &a[1]) || !ebb_py_expect(call, "sizes", a[2].n, a[1].n))
        return EBB_NONE;
    return ebb_slice(g, a[0].val, a[1].vals, a[2].ints, NULL);
}

EBB_PY_OP_BLOCK(dynamic_update_slice, "operand:m update:m start_indices:V") {
    if (!wrap_starts(g, call, a[0].val, &a[2]))
        return EBB_NONE;
    return ebb_update(g, a[0].val, a[1].val, a[2].vals, NULL, EBB_COMBINE_SET);
}
