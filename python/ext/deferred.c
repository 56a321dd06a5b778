/* Each argument puts its length among the node's parameters, or -1 for None, and then a number for
 * each element: the integer, whether there is a value, or how many arguments the closure takes.
 * Values and captures become operands. */
#include "deferred.h"

#include <string.h>

static int64_t length_of(char code, const ebb_py_arg *arg) {
    if (arg->none || !strchr("vVFI", code))
        return -1;
    return code == 'v' ? 1 : (int64_t)arg->n;
}

typedef struct {
    int64_t *params;
    ebb_val *in;
    ebb_body **bodies;
    size_t nparams, nin, nbodies;
} record;

static void write_element(ebb_graph *g, record *r, char code, const ebb_py_arg *arg, int64_t i) {
    if (code == 'I') {
        r->params[r->nparams++] = arg->ints[i];
    } else if (code == 'F') {
        const ebb_closure *f = arg->fs[i];
        r->params[r->nparams++] = (int64_t)ebb_closure_ninputs(f);
        r->bodies[r->nbodies++] = f->body;
        for (const ebb_capture *c = f->captures; c < f->captures + f->ncaptures; c++)
            r->in[r->nin++] = c->array ? ebb_constant(g, c->array) : c->value;
    } else {
        ebb_val value = code == 'v' ? arg->val : arg->vals[i];
        r->params[r->nparams++] = !ebb_is_none(value);
        if (!ebb_is_none(value))
            r->in[r->nin++] = value;
    }
}

void ebb_py_defer(ebb_graph *g, const ebb_prim *prim, const char *codes, const ebb_py_arg *a,
                  const ebb_type *types, size_t nresults, ebb_val *results) {
    size_t most = strlen(codes);
    for (size_t k = 0; codes[k]; k++)
        for (int64_t i = 0; i < length_of(codes[k], &a[k]); i++)
            most += 1 + (codes[k] == 'F' ? a[k].fs[i]->ncaptures : 0);
    record r = {0};
    r.params = ebb_graph_alloc(g, most, sizeof *r.params);
    r.in = ebb_graph_alloc(g, most, sizeof *r.in);
    r.bodies = ebb_graph_alloc(g, most, sizeof *r.bodies);
    if (ebb_graph_failed(g))
        return;
    for (size_t k = 0; codes[k]; k++) {
        int64_t length = r.params[r.nparams++] = length_of(codes[k], &a[k]);
        for (int64_t i = 0; i < length; i++)
            write_element(g, &r, codes[k], &a[k], i);
    }
    ebb_eqn e = {.prim = prim,
                 .in = r.in,
                 .nin = r.nin,
                 .types = types,
                 .nout = nresults,
                 .params = r.params,
                 .nparams = r.nparams,
                 .bodies = r.bodies,
                 .nbodies = r.nbodies};
    ebb_emit(g, &e, results);
}

/* These two take what they read off the front of `rest`. */
static ebb_closure *read_closure(ebb_graph *g, ebb_eqn *rest, int64_t nargs) {
    const ebb_body *body = *rest->bodies++;
    ebb_val *values = ebb_graph_alloc(g, body->ninputs + body->noutputs + 1, sizeof *values);
    if (!values)
        return NULL;
    ebb_graph *inner = ebb_nest(g);
    for (uint32_t i = 0; i < body->ninputs; i++)
        values[i] = i < nargs ? ebb_input(inner, body->nodes[i].type) : *rest->in++;
    ebb_inline(inner, body, values, values + body->ninputs);
    return ebb_nest_close(inner, values + body->ninputs, body->noutputs);
}

static void read_argument(ebb_graph *g, ebb_eqn *rest, char code, ebb_py_arg *arg) {
    int64_t length = *rest->params++;
    arg->none = length < 0;
    void *room = arg->none ? NULL : ebb_graph_alloc(g, length + 1, sizeof(ebb_val));
    if (!room)
        return;
    arg->n = (size_t)length;
    for (int64_t i = 0; i < length; i++) {
        int64_t number = *rest->params++;
        if (code == 'I')
            (arg->ints = room)[i] = number;
        else if (code == 'F')
            (arg->fs = room)[i] = read_closure(g, rest, number);
        else
            (arg->vals = room)[i] = number ? *rest->in++ : EBB_NONE;
    }
    if (code == 'v')
        arg->val = *(ebb_val *)room;
}

const ebb_py_arg *ebb_py_recall(ebb_graph *g, const ebb_eqn *e, const char *codes) {
    ebb_py_arg *a = ebb_graph_alloc(g, strlen(codes), sizeof *a);
    ebb_eqn rest = *e;
    for (size_t k = 0; codes[k] && !ebb_graph_failed(g); k++)
        read_argument(g, &rest, codes[k], &a[k]);
    return ebb_graph_failed(g) ? NULL : a;
}
