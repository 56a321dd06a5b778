/* Outside a trace, the transpose of a large matrix shares that matrix's memory at first. The first
 * operation on it reads the matrix in place, and any other use makes the copy. */
#include "core.h"

#include <string.h>

#include "graph/prims.h"

enum { LEAST_SHARED = 256 }; /* Fewer elements are copied about as soon. */

bool ebb_py_only_transposes(const ebb_body *body) {
    const ebb_node *node = &body->nodes[body->outputs[0]];
    int rank = node->type.rank;
    return body->ninputs == 1 && !body->has_effects && node->prim->op == EBB_OP_TRANSPOSE &&
           node->in[0] == 0 && rank >= 2 && rank <= EBB_PY_INLINE_RANK &&
           node->params[rank - 1] == rank - 2 && node->params[rank - 2] == rank - 1 &&
           ebb_type_size(node->type) >= LEAST_SHARED;
}

PyObject *ebb_py_wrap_transposed(ebb_array *matrix, ebb_type type) {
    ebb_py_array *self = (ebb_py_array *)ebb_py_wrap(ebb_array_retain(matrix));
    if (self) {
        self->type = type;
        self->type.shape = memcpy(self->inline_shape, type.shape, type.rank * sizeof *type.shape);
        self->order = EBB_PY_TRANSPOSED;
    }
    return (PyObject *)self;
}

ebb_val ebb_py_read_transposed(ebb_graph *g, ebb_py_array *self) {
    self->order = EBB_PY_TRANSPOSED_AND_READ;
    return ebb_matrix_transpose(g, ebb_constant(g, self->array));
}

bool ebb_py_copy_transposed(ebb_py_array *self) {
    ebb_graph *g = NULL;
    ebb_closure *f = NULL;
    ebb_status status = ebb_graph_open(ebb_py.ctx, "transpose", &g);
    if (!status) {
        ebb_graph_set_x64(g, true);
        ebb_val transposed = ebb_py_read_transposed(g, self);
        status = ebb_graph_close(g, &transposed, 1, &f);
    }
    PyObject *results = status ? ebb_py_raise(status) : ebb_py_run(f, NULL, NULL);
    ebb_closure_release(f);
    if (results && self->order) { /* Unless another thread has done so meanwhile. */
        ebb_array_release(self->array);
        self->array = ebb_array_retain(((ebb_py_array *)PyTuple_GetItem(results, 0))->array);
        self->order = EBB_PY_IN_ORDER;
    }
    Py_XDECREF(results);
    return results;
}
