/* Where split values meet memory that holds their own types: a program's arguments and results,
 * tables, and kernels. */
#include <string.h>

#include "base/context.h"
#include "base/memory.h"
#include "base/vectors.h"
#include "rewrite/split_types.h"
#include "rewrite/types/parts.h"

enum { RUN = 64 }; /* Compilers make vectors of a loop whose length is fixed. */

EBB_INLINE void widen_some(uint32_t *restrict words, const char *restrict narrow, size_t bytes,
                           int64_t count) {
    for (int64_t i = 0; bytes == 1 && i < count; i++)
        words[i] = ((const uint8_t *)narrow)[i];
    for (int64_t i = 0; bytes == 2 && i < count; i++)
        words[i] = ((const uint16_t *)narrow)[i];
}

EBB_INLINE void pack_some(char *restrict narrow, const uint32_t *restrict words, size_t bytes,
                          int64_t count) {
    for (int64_t i = 0; bytes == 1 && i < count; i++)
        ((uint8_t *)narrow)[i] = (uint8_t)words[i];
    for (int64_t i = 0; bytes == 2 && i < count; i++)
        ((uint16_t *)narrow)[i] = (uint16_t)words[i];
}

EBB_WIDE static void widen(uint32_t *words, const char *narrow, size_t bytes, int64_t count) {
    for (; count >= RUN; count -= RUN, words += RUN, narrow += RUN * bytes)
        widen_some(words, narrow, bytes, RUN);
    widen_some(words, narrow, bytes, count);
}

EBB_WIDE static void pack(char *narrow, const uint32_t *words, size_t bytes, int64_t count) {
    for (; count >= RUN; count -= RUN, words += RUN, narrow += RUN * bytes)
        pack_some(narrow, words, bytes, RUN);
    pack_some(narrow, words, bytes, count);
}

ebb_type ebb_memory_type(ebb_graph *g, ebb_type type) {
    if (!ebb_is_complex(type.dtype))
        return ebb_is_narrow(type.dtype) ? ebb_type_make(EBB_U32, type.rank, type.shape)
                                         : part_type(type);
    int64_t *shape = ebb_graph_alloc(g, type.rank + 1u, sizeof *shape);
    if (!shape)
        return ebb_scalar_type(EBB_F64);
    for (int axis = 0; axis <= type.rank; axis++)
        shape[axis] = axis < type.rank ? type.shape[axis] : 2;
    return ebb_type_make(ebb_part_of(type.dtype), type.rank + 1, shape);
}

static bool is_packed(ebb_type type) {
    return ebb_is_narrow(type.dtype) && ebb_type_size(type);
}

parts ebb_from_words(ebb_graph *g, ebb_val words, ebb_dtype dtype) {
    if (!ebb_is_complex(dtype))
        return (parts){.re = ebb_is_narrow(dtype) ? ebb_narrow_from_bits(g, words, dtype) : words};
    ebb_val re = ebb_part_of_pairs(g, words, 0);
    return (parts){re, ebb_part_of_pairs(g, words, 1)};
}

ebb_val ebb_to_words(ebb_graph *g, parts x, ebb_dtype dtype) {
    if (ebb_is_complex(dtype))
        return ebb_joined_pairs(g, x);
    return ebb_is_narrow(dtype) ? ebb_narrow_bits(g, x.re, dtype) : x.re;
}

/* The array of pairs that x might be a part of, or else x. */
static ebb_val sliced_source(ebb_graph *g, ebb_val x) {
    const ebb_node *node = ebb_producer(g, x);
    if (node && node->prim->op == EBB_OP_RESHAPE)
        return sliced_source(g, ebb_operand(g, x, 0));
    return node && node->prim->op == EBB_OP_SLICE ? ebb_operand(g, x, 0) : x;
}

ebb_val ebb_joined_pairs(ebb_graph *g, parts z) {
    ebb_val source = sliced_source(g, z.re);
    int rank = ebb_rank(g, source);
    if (rank == ebb_rank(g, z.re) + 1 && ebb_dim(g, source, -1) == 2 &&
        ebb_same_val(z.re, ebb_part_of_pairs(g, source, 0)) &&
        ebb_same_val(z.im, ebb_part_of_pairs(g, source, 1)))
        return source;
    return ebb_stack(g, (ebb_val[]){z.re, z.im}, 2, -1);
}

parts ebb_split_table(ebb_graph *g, ebb_type type, const void *data) {
    int64_t size = ebb_type_size(type);
    uint32_t *words = is_packed(type) ? ebb_graph_alloc(g, (size_t)size, sizeof *words) : NULL;
    if (words)
        widen(words, data, ebb_dtype_bytes(type.dtype), size);
    return ebb_from_words(g, ebb_table(g, ebb_memory_type(g, type), words ? words : data),
                          type.dtype);
}

/* The params of a call: the primitive, the element types of its operands and results, its own. */
static ebb_kernel as_it_was(const ebb_kernel *call, ebb_type *types) {
    size_t count = call->nin + call->nout;
    ebb_kernel kernel = *call;
    memcpy((void *)&kernel.prim, call->params, sizeof(const ebb_prim *));
    for (size_t i = 0; i < count; i++) {
        types[i] = call->types[i];
        types[i].dtype = (ebb_dtype)call->params[1 + i];
        types[i].rank -= ebb_is_complex(types[i].dtype);
    }
    kernel.types = types;
    kernel.params += 1 + count;
    kernel.nparams -= 1 + count;
    return kernel;
}

static ebb_status call_run(ebb_context *ctx, const ebb_kernel *call, void *const *buffers) {
    size_t count = call->nin + call->nout;
    ebb_type *types = ebb_calloc(ctx, EBB_MEM_SCRATCH, count, sizeof *types + sizeof *buffers);
    if (!types)
        return EBB_ERR_NOMEM;
    void **own = (void **)(types + count);
    ebb_kernel kernel = as_it_was(call, types);
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < count && !status; i++) {
        own[i] = is_packed(types[i]) ? ebb_alloc(ctx, EBB_MEM_SCRATCH, ebb_type_bytes(types[i]))
                                     : buffers[i];
        if (is_packed(types[i]) && !own[i])
            status = EBB_ERR_NOMEM;
        else if (is_packed(types[i]) && i < call->nin)
            pack(own[i], buffers[i], ebb_dtype_bytes(types[i].dtype), ebb_type_size(types[i]));
    }
    status = status ? status : kernel.prim->run_unsplit(ctx, &kernel, own);
    for (size_t i = 0; i < count; i++) {
        if (is_packed(types[i]) && i >= call->nin && !status)
            widen(buffers[i], own[i], ebb_dtype_bytes(types[i].dtype), ebb_type_size(types[i]));
        if (is_packed(types[i]))
            ebb_free(own[i]);
    }
    ebb_free(types);
    return status;
}

#define CALL(...)                                                                                  \
    { .name = "kernel", .tuple = true, .run = call_run, __VA_ARGS__ }
static const ebb_prim call_prims[2][2] = {
    {CALL(.effect = false), CALL(.guarded = true)},
    {CALL(.effect = true), CALL(.effect = true, .guarded = true)}};

void ebb_call_unsplit(ebb_graph *g, const ebb_eqn *e, const parts *in, parts *out) {
    size_t count = e->nin + e->nout;
    ebb_val *words = ebb_graph_alloc(g, count, sizeof *words);
    ebb_type *types = ebb_graph_alloc(g, e->nout, sizeof *types);
    int64_t *params = ebb_graph_alloc(g, 1 + count + e->nparams, sizeof *params);
    if (ebb_graph_failed(g))
        return;
    memcpy(params, (const void *)&e->prim, sizeof(const ebb_prim *));
    for (size_t i = 0; i < e->nin; i++) {
        words[i] = ebb_to_words(g, in[i], e->in_types[i].dtype);
        params[1 + i] = e->in_types[i].dtype;
    }
    for (size_t i = 0; i < e->nout; i++) {
        types[i] = ebb_memory_type(g, e->types[i]);
        params[1 + e->nin + i] = e->types[i].dtype;
    }
    for (size_t i = 0; i < e->nparams; i++)
        params[1 + count + i] = e->params[i];
    ebb_eqn call = {.prim = &call_prims[e->prim->effect][e->prim->guarded],
                    .in = words,
                    .nin = e->nin,
                    .types = types,
                    .nout = e->nout,
                    .params = params,
                    .nparams = 1 + count + e->nparams,
                    .payload = e->payload};
    ebb_emit(g, &call, words + e->nin);
    for (size_t i = 0; i < e->nout; i++)
        out[i] = ebb_from_words(g, words[e->nin + i], e->types[i].dtype);
}
