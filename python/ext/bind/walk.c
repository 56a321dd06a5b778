/* A read-only walk of traced functions, what depends on what in them, and the registry of
 * primitives. */
#define EBB_PY_MODULE "walk"
#include "core.h"

#include "analysis/dependence.h"
#include "graph/prims.h"

typedef PyObject *item_fn(const void *source, size_t index);

static PyObject *tuple_of(const void *source, size_t count, item_fn *item_at) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = item_at(source, i);
        if (item)
            PyTuple_SetItem(tuple, (Py_ssize_t)i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *index_at(const void *indices, size_t i) {
    return PyLong_FromUnsignedLong(((const uint32_t *)indices)[i]);
}

static PyObject *param_at(const void *params, size_t i) {
    return PyLong_FromLongLong(((const int64_t *)params)[i]);
}

static PyObject *body_at(const void *bodies, size_t i) {
    ebb_closure *f = NULL;
    ebb_status status = ebb_body_as_closure(((ebb_body *const *)bodies)[i], &f);
    return status ? ebb_py_raise(status) : ebb_py_new_closure(f, NULL);
}

static PyObject *traits_of(const ebb_prim *prim) {
    return Py_BuildValue("{sssIsisN}", "name", prim->name, "traits", prim->traits, "core_rank",
                         prim->core_rank, "effect", PyBool_FromLong(prim->effect));
}

static PyObject *node_at(const void *body, size_t i) {
    const ebb_node *node = &((const ebb_body *)body)->nodes[i];
    bool has_type = !node->prim->tuple && node->type.dtype != EBB_STACK;
    PyObject *primitive = traits_of(node->prim);
    PyObject *operands = primitive ? tuple_of(node->in, node->nin, index_at) : NULL;
    PyObject *params = operands ? tuple_of(node->params, node->nparams, param_at) : NULL;
    PyObject *bodies = params ? tuple_of(node->bodies, node->nbodies, body_at) : NULL;
    PyObject *type = !bodies    ? NULL
                     : has_type ? ebb_py_type_object(node->type)
                                : Py_NewRef(Py_None);
    size_t first = ebb_first_result(body, (uint32_t)i);
    return Py_BuildValue("{sNsNsNsNsNs(nn)}", "primitive", primitive, "operands", operands,
                         "params", params, "bodies", bodies, "type", type, "results",
                         (Py_ssize_t)first,
                         (Py_ssize_t)(first + (node->prim->tuple ? node->nresults : 1)));
}

static PyObject *registered_at(EBB_PY_UNUSED const void *unused, size_t i) {
    return traits_of(ebb_registered_prim(i));
}

/* A dictionary for each node, starting with the arguments and then the captures. `operands` and the
 * range `results` number nodes. A node with any number of results but one has no type, nor has a
 * stack. */
EBB_PY_FUNCTION(nodes, "f:f -> tuple[dict[str,Any],...]") {
    return tuple_of(a[0].f->body, a[0].f->body->nnodes, node_at);
}

EBB_PY_FUNCTION(outputs, "f:f -> tuple[int,...]") {
    return tuple_of(a[0].f->body->outputs, a[0].f->body->noutputs, index_at);
}

EBB_PY_OP_MANY(captures, "f:f") {
    ebb_val *values = ebb_py_results(call, a[0].f->ncaptures);
    if (values)
        ebb_capture_values(g, a[0].f, values);
}

/* The results of one node, given operands of its operands' types. */
EBB_PY_OP_MANY(apply_node, "f:f index:i operands:V") {
    const ebb_body *body = a[0].f->body;
    if (a[1].integer < body->ninputs || a[1].integer >= body->nnodes ||
        body->nodes[a[1].integer].prim->op == EBB_OP_RESULT) {
        ebb_graph_fail(g, EBB_ERR_INDEX, "node %lld is no operation", (long long)a[1].integer);
        return;
    }
    const ebb_node *node = &body->nodes[a[1].integer];
    ebb_val *results = ebb_py_results(call, node->prim->tuple ? node->nresults : 1);
    if (results && ebb_py_expect(call, "operands", a[2].n, node->nin))
        ebb_apply_node(g, body, node, a[2].vals, results);
}

EBB_PY_FUNCTION(primitives, "-> tuple[dict[str,Any],...]") {
    size_t count = 0;
    while (ebb_registered_prim(count))
        count++;
    return tuple_of(NULL, count, registered_at);
}

EBB_PY_FUNCTION(trait_bits, "-> dict[str,int]") {
    return Py_BuildValue("{sisisisisi}", "elementwise", EBB_ELEMENTWISE, "only_adds", EBB_ONLY_ADDS,
                         "keeps_columns_apart", EBB_KEEPS_COLUMNS_APART, "calls_its_body",
                         EBB_CALLS_ITS_BODY, "repeatable", EBB_REPEATABLE);
}

/* For each element of the first result, whether it may depend on each of the first argument's. */
EBB_PY_OP_BLOCK(dependence, "f:f") {
    if (!ebb_closure_ninputs(a[0].f) || !ebb_closure_noutputs(a[0].f))
        return ebb_graph_fail(g, EBB_ERR_VALUE, "the function needs an argument and a result");
    int64_t shape[] = {ebb_type_size(ebb_closure_output_type(a[0].f, 0)),
                       ebb_type_size(ebb_closure_input_type(a[0].f, 0))};
    ebb_dependence *d = ebb_find_dependence(
        g, a[0].f, (ebb_dependence_query){.limit = shape[1], .reads_zeros = true});
    bool *table = ebb_graph_alloc(g, (size_t)shape[0], (size_t)shape[1]);
    for (int64_t i = 0; table && i < shape[0]; i++) {
        ebb_sources sources = ebb_sources_of(d, 0, i);
        for (int64_t k = 0; k < (sources.is_all ? shape[1] : sources.count); k++)
            table[i * shape[1] + (sources.is_all ? k : sources.items[k])] = true;
    }
    ebb_dependence_free(d);
    return table ? ebb_table(g, ebb_type_make(EBB_BOOL, 2, shape), table) : ebb_poison();
}
