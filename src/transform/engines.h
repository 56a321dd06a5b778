/* The transforms as they apply to bodies, whose inputs include what their closures captured. */
#ifndef EBB_TRANSFORM_ENGINES_H
#define EBB_TRANSFORM_ENGINES_H

#include "ebbtide/transform.h"
#include "transform/flow.h"

/* Copies a body, and its derivative along `tangents`. Zero tangents are "no value", out as in. */
void ebb_jvp_body(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                  const ebb_val *tangents, ebb_val *outputs, ebb_val *output_tangents);

/* The same, but only as far as the outputs' tangents need: work that ends in a stop_gradient need
 * have no derivative. */
void ebb_jvp_where_needed(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                          const ebb_val *tangents, ebb_val *outputs, ebb_val *output_tangents);

/* Transposes a body that is linear in the inputs that are "no value". */
void ebb_transpose_body(ebb_graph *g, const ebb_body *body, const ebb_val *inputs,
                        const ebb_val *output_cotangents, ebb_val *input_cotangents);

/* As ebb_vmap. */
void ebb_batch_body(ebb_graph *g, const ebb_body *body, const ebb_val *inputs, const bool *batched,
                    int64_t size, ebb_val *outputs, bool *outputs_batched);

/* Emits `e`, a tuple that stands for f(args), filling in its operands, types and body. */
void ebb_emit_call(ebb_graph *g, ebb_eqn e, const ebb_closure *f, const ebb_val *args,
                   ebb_val *results);

/* What a call does under each transform. One of `jvp` and `vjp` is needed. */
typedef struct {
    ebb_jvp_rule *jvp;
    ebb_vjp_rule *vjp;

    /* As a primitive's. NULL: the body is transposed. */
    void (*transpose)(ebb_graph *g, const ebb_val *args, const ebb_val *ct, ebb_val *cin,
                      void *payload);

    /* Arguments and results that are batched have an extra first axis. NULL: the body is batched.
     */
    void (*batch)(ebb_graph *g, const ebb_val *args, ebb_val *results, void *payload);

    void *payload;
    void (*destroy)(void *payload);
    bool is_reverse; /* The tangents come from a pullback, which also transposes the call. */
    bool sees_zeros; /* `jvp` is given "no value" for a tangent that is zero. */

    /* With `sees_zeros`: loops around the call need not ask which results have tangents. */
    bool moves_every_result;
    bool observes; /* `jvp` may change the results by what it sees; see observe.h. */
} ebb_rules;

/* As ebb_custom_jvp, with any of those rules. */
void ebb_call_with_rules(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                         const ebb_rules *rules, ebb_val *results);

/* Whether nodes of this primitive are such calls. What follows takes only those. */
bool ebb_is_custom(const ebb_prim *prim);

/* A batch of calls has no rules of the user's: they are all NULL. */
const ebb_rules *ebb_rules_of_call(const ebb_node *node);

/* Results that are the same for all members are left without the extra axis. */
void ebb_batch_custom(ebb_graph *g, const ebb_eqn *e, const bool *batched, int64_t size,
                      ebb_val *out, bool *out_batched);

/* The rule gives the results as well as their tangents. */
void ebb_differentiate_custom(ebb_graph *g, const ebb_eqn *e, const ebb_val *d, ebb_val *out,
                              ebb_val *dout);

/* The linear map whose transpose is `pullback`, applied to one tangent for each of its results. */
void ebb_push_forward(ebb_graph *g, const ebb_closure *pullback, const ebb_val *tangents,
                      ebb_val *result_tangents);

/* As ebb_vjp, and as ebb_jacrev in every argument that is `wanted`, for the first `nout` results
 * only. The block of result i in argument j is jacobians[i * nargs + j]. */
ebb_closure *ebb_vjp_of_first(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                              const bool *wanted, size_t nout, ebb_val *results);
void ebb_jacrev_blocks(ebb_graph *g, const ebb_closure *f, const ebb_val *args, const bool *wanted,
                       size_t nout, ebb_val *results, ebb_val *jacobians);

/* Fills `values` with poisoned values if the graph has failed, and returns whether it has. */
bool ebb_poison_if_failed(ebb_graph *g, ebb_val *values, size_t count);

#endif
