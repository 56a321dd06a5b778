#include "infer/precompute.h"

#include "base/memory.h"
#include "transform/split.h"

/* The body that remains, and an array for each of its captures. */
typedef struct {
    ebb_body *body;
    ebb_array **arrays;
    size_t narrays;
} remainder;

/* Sets r->arrays where a capture is an array already. *work computes the others, in order. */
static ebb_status split_off(const ebb_closure *f, remainder *r, ebb_closure **work) {
    ebb_graph *g;
    ebb_status status = ebb_graph_open(f->body->ctx, "data", &g);
    if (status)
        return status;
    ebb_graph_set_x64(g, f->body->x64);
    size_t nargs = ebb_closure_ninputs(f), nwanted = 0;
    ebb_val *inputs = ebb_graph_alloc(g, f->body->ninputs, sizeof *inputs), *wanted = NULL;
    for (size_t i = 0; inputs && i < f->ncaptures; i++)
        inputs[nargs + i] = ebb_constant(g, f->captures[i].array);
    const ebb_closure *rest = inputs ? ebb_split(g, f->body, inputs) : NULL;
    if (rest) {
        r->body = ebb_body_retain(rest->body);
        r->arrays =
            ebb_calloc(f->body->ctx, EBB_MEM_SCRATCH, 2 * rest->ncaptures, sizeof *r->arrays);
        wanted = ebb_graph_alloc(g, rest->ncaptures, sizeof *wanted);
        if (ebb_graph_note(g, r->arrays ? EBB_OK : EBB_ERR_NOMEM))
            r->narrays = rest->ncaptures;
    }
    for (size_t i = 0; i < r->narrays; i++) {
        const ebb_capture *capture = &rest->captures[i];
        ebb_array *array = capture->array ? capture->array : ebb_constant_array(g, capture->value);
        if (array)
            r->arrays[i] = ebb_array_retain(array);
        else
            wanted[nwanted++] = capture->value;
    }
    return ebb_graph_close(g, wanted, nwanted, work);
}

static ebb_status rejoin(const ebb_closure *f, const remainder *r, ebb_closure **out) {
    ebb_graph *g;
    ebb_status status = ebb_graph_open(f->body->ctx, "model", &g);
    if (status)
        return status;
    ebb_graph_set_x64(g, f->body->x64);
    size_t nargs = ebb_closure_ninputs(f);
    ebb_val *inputs = ebb_graph_alloc(g, r->body->ninputs, sizeof *inputs);
    ebb_val *outputs = ebb_graph_alloc(g, r->body->noutputs, sizeof *outputs);
    if (inputs && outputs) {
        for (size_t i = 0; i < nargs; i++)
            inputs[i] = ebb_input(g, ebb_closure_input_type(f, i));
        for (size_t i = 0; i < r->narrays; i++)
            inputs[nargs + i] = ebb_constant(g, r->arrays[i]);
        ebb_inline(g, r->body, inputs, outputs);
    }
    return ebb_graph_close(g, outputs, outputs ? r->body->noutputs : 0, out);
}

ebb_status ebb_precompute(ebb_closure *f, ebb_cache *cache, ebb_closure **out) {
    remainder r = {0};
    ebb_closure *work = NULL;
    ebb_status status;
    *out = NULL;
    if ((status = split_off(f, &r, &work)))
        goto done;
    if (ebb_closure_noutputs(work) == 0) {
        *out = ebb_closure_retain(f);
        goto done;
    }
    ebb_array **computed = r.arrays + r.narrays;
    if ((status = ebb_run(work, cache, NULL, computed)))
        goto done;
    for (size_t i = 0; i < r.narrays; i++)
        if (!r.arrays[i])
            r.arrays[i] = *computed++;
    status = rejoin(f, &r, out);
done:
    for (size_t i = 0; i < r.narrays; i++)
        ebb_array_release(r.arrays[i]);
    ebb_free(r.arrays);
    ebb_body_release(r.body);
    ebb_closure_release(work);
    return status;
}
