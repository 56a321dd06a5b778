/* Primitives and their rules. Rules build graph by calling ordinary operations. */
#ifndef EBB_GRAPH_PRIM_H
#define EBB_GRAPH_PRIM_H

#include <stdatomic.h>

#include "ebbtide/graph.h"
#include "graph/opcodes.h"

typedef struct ebb_prim ebb_prim;
typedef struct ebb_body ebb_body;

/* The head of an object that a node holds, such as a callback. Nodes that differ in it differ. */
typedef struct ebb_payload {
    atomic_size_t references;
    void (*destroy)(struct ebb_payload *self);
} ebb_payload;

ebb_payload *ebb_payload_retain(ebb_payload *payload); /* Both accept NULL. */
void ebb_payload_release(ebb_payload *payload);

/* One use of a primitive, as it is emitted and as rules see it. Everything is borrowed. */
typedef struct {
    const ebb_prim *prim;
    const ebb_val *in;
    size_t nin;
    const ebb_type *types; /* Of the results. In a batch rule, of one member's. */
    size_t nout;           /* 1 unless the primitive is a tuple. */
    const int64_t *params;
    size_t nparams;
    ebb_body *const *bodies;
    size_t nbodies;
    ebb_payload *payload;
    const ebb_val *out;       /* For jvp rules: the results, already emitted. */
    const ebb_type *in_types; /* For transpose rules, where linear operands are "no value". */
} ebb_eqn;

/* What a kernel knows when it runs. */
typedef struct {
    const ebb_prim *prim;
    const ebb_type *types; /* Of the operands, then of the results. */
    size_t nin, nout;
    const int64_t *params;
    size_t nparams;
    ebb_payload *payload;
} ebb_kernel;

/* What a primitive says of itself. Where it says nothing, analyses take every element of its
 * results to depend on every element of its operands. */
typedef enum {
    EBB_ELEMENTWISE = 1, /* All have one shape, and an element reads only those at its place. */
    EBB_ONLY_ADDS = 2,   /* Each element is a plain sum of elements of the one operand. */
    EBB_KEEPS_COLUMNS_APART = 4, /* Column j of the result reads only column j of operand 0. */
    EBB_CALLS_ITS_BODY = 8,      /* The results are those of its one body, given the operands. */
    EBB_REPEATABLE = 16,         /* Its effect does no harm if it happens twice. */
    EBB_MOVES_PARTS = 32,        /* It only joins the parts of complex numbers, or takes one. */
    EBB_HAS_OWN_RULES = 64       /* Its rules decide which results are batched or have a tangent. */
} ebb_trait;

struct ebb_prim {
    const char *name;
    ebb_opcode op;
    bool tuple; /* Its node has no value; a RESULT node for each result follows it directly. */
    bool may_give_one; /* Its kernel is quicker if the node has only the first result. */
    bool effect;  /* Never dropped, merged or reordered; so too is any node whose body has one. */
    bool guarded; /* The kernel runs only where operand 0, a boolean scalar, is true. */
    bool payload_is_for_rules; /* The payload cannot change the value, so keys leave it out. */
    unsigned traits;

    /* If not 0, the axes of operand 0 before this many last ones index independent problems. Every
     * operand and result starts with those axes. */
    int core_rank;

    /* Rewrites on emit, to existing or simpler nodes, with the same types. False declines. */
    bool (*fold)(ebb_graph *g, const ebb_eqn *e, ebb_val *out);

    /* Tangents of the results from those of the operands, `d`, at least one of which is not zero.
     * "No value" is zero, and `dout` starts so. NULL: the derivative is zero. */
    void (*jvp)(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *dout);

    /* Cotangents of the linear operands from those of the results. `cin` starts as zero. */
    void (*transpose)(ebb_graph *g, const ebb_eqn *e, const ebb_val *ct, ebb_val *cin);

    /* Operands that are `batched`, at least one, have an extra first axis of `size`; all results
     * get it too. NULL, or false before emitting anything: the node goes into a map. */
    bool (*batch)(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size, ebb_val *out);

    /* Called just before lowering, to replace the node by simpler ones. False keeps it. */
    bool (*expand)(ebb_graph *g, const ebb_eqn *e, ebb_val *out);

    /* Computes a node that did not expand. `buffers` holds the operands and then the results,
     * each contiguous. May be called on any thread, and on several at once. */
    ebb_status (*run)(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers);

    /* The same, where an operand or result has a type that back ends lack. NULL: `run` gets narrow
     * types widened and u64 as i64, and complex ones are refused. */
    ebb_status (*run_unsplit)(ebb_context *ctx, const ebb_kernel *kernel, void *const *buffers);
};

static inline bool ebb_has_trait(const ebb_prim *prim, ebb_trait trait) {
    return prim->traits & trait;
}

/* The registry lists the primitives that have opcodes, and then those that the linker gathers from
 * these definitions. NULL past its end. */
const ebb_prim *ebb_registered_prim(size_t index);

#ifdef __APPLE__
#define EBB_REGISTRY_SECTION "__DATA,ebb_prims"
#else
#define EBB_REGISTRY_SECTION "ebb_prims"
#endif
#define EBB_REGISTER(id, prim)                                                                     \
    __attribute__((used, section(EBB_REGISTRY_SECTION))) static const ebb_prim *id##_entry = (prim)
#define EBB_SHARED_PRIM(id, ...)                                                                   \
    const ebb_prim id = {__VA_ARGS__};                                                             \
    EBB_REGISTER(id, &(id))
#define EBB_PRIM(id, ...) static EBB_SHARED_PRIM(id, __VA_ARGS__)

/* Adds a node, or finds an equal one, capturing operands of enclosing graphs. Copies what it needs
 * of `e`, retains its bodies and payload, and trusts its types. Fills e->nout values. */
void ebb_emit(ebb_graph *g, const ebb_eqn *e, ebb_val *out);

/* The same for a primitive with one result and no bodies. */
ebb_val ebb_emit_one(ebb_graph *g, const ebb_prim *prim, ebb_type type, const ebb_val *in,
                     size_t nin, const int64_t *params, size_t nparams);

/* The batch rule of any elementwise primitive. */
bool ebb_batch_elementwise(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                           ebb_val *out);

/* Arithmetic on tangents, where "no value" is zero and emits nothing. */
ebb_val ebb_tan_add(ebb_graph *g, ebb_val a, ebb_val b);
ebb_val ebb_tan_neg(ebb_graph *g, ebb_val tangent);
ebb_val ebb_tan_mul(ebb_graph *g, ebb_val tangent, ebb_val factor);
ebb_val ebb_tan_or_zeros(ebb_graph *g, ebb_val tangent, ebb_type type);

/* x y, with their constant factors merged. It rounds differently, so it is only for derivatives,
 * whose formulas are ours to choose. */
ebb_val ebb_regrouped_product(ebb_graph *g, ebb_val x, ebb_val y);

/* weight x, which is 0 wherever the weight is, as 0 log 0 is in a density. */
ebb_val ebb_weigh(ebb_graph *g, ebb_val weight, ebb_val x);

#endif
