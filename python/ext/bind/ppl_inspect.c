/* Which values of an open trace another is computed from. */
#define EBB_PY_MODULE "ppl_inspect"
#include "binding.h"

#include "base/memory.h"

/* Whether `node` is new to the set. */
static bool first_visit(PyObject *seen, const ebb_node *node) {
    PyObject *key = PyLong_FromVoidPtr((void *)node);
    bool is_new = key && PySet_Contains(seen, key) == 0 && PySet_Add(seen, key) == 0;
    Py_XDECREF(key);
    return is_new;
}

static bool visit_ancestors(ebb_graph *g, PyObject *seen, const ebb_val *values, size_t nvalues,
                            bool surely) {
    ebb_val *pending = NULL;
    size_t count = 0, room = 0;
    bool sound = true;
    while (sound && (count > 0 || nvalues > 0)) {
        ebb_val x = count > 0 ? pending[--count] : values[--nvalues];
        const ebb_node *node = ebb_producer(g, x);
        if (!node || !first_visit(seen, node) || (surely && node->prim->tuple))
            continue;
        sound = ebb_reserve(ebb_graph_context(g), EBB_MEM_SCRATCH, &pending, &room,
                            count + node->nin + 1, sizeof *pending);
        for (uint32_t i = 0; sound && i < node->nin; i++)
            pending[count++] = ebb_operand(g, x, i);
    }
    ebb_free(pending);
    return ebb_graph_note(g, sound ? EBB_OK : EBB_ERR_NOMEM);
}

/* `sources`, with None for each that none of `values` depends on. Each result of an
 * operation seems to use all its operands, so `surely` stops at those with several. */
EBB_PY_OP_MANY(used_sources, "values:V sources:V surely:b?") {
    ebb_val *results = ebb_py_results(call, a[1].n);
    PyObject *seen = results ? PySet_New(NULL) : NULL;
    if (seen && visit_ancestors(g, seen, a[0].vals, a[0].n, a[2].flag))
        for (size_t i = 0; i < a[1].n; i++)
            if (!first_visit(seen, ebb_producer(g, a[1].vals[i])))
                results[i] = a[1].vals[i];
    Py_XDECREF(seen);
}
