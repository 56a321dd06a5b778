/* Differentiation and batching. Each call writes the transformed operations of a closure into `g`,
 * so they nest in any order. Where a tangent or cotangent is "no value", it is zero. */
#ifndef EBBTIDE_TRANSFORM_H
#define EBBTIDE_TRANSFORM_H

#include "ebbtide/graph.h"

EBB_BEGIN_DECLS

/* results = f(args), and their derivatives along `tangents`. Those of integers are zeros. */
EBB_API void ebb_jvp(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                     const ebb_val *tangents, ebb_val *results, ebb_val *result_tangents);

/* results = f(args). Returns the pullback, which `g` owns: a closure from one cotangent for each
 * result to one for each argument that is `wanted` (NULL: all of them). */
EBB_API ebb_closure *ebb_vjp(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                             const bool *wanted, ebb_val *results);

/* results = f(args), the first of which is a float scalar. gradients[i] is its gradient in
 * argument i if that is `wanted` (NULL: all of them), and otherwise no value. */
EBB_API void ebb_value_and_grad(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                                const bool *wanted, ebb_val *results, ebb_val *gradients);

/* The Jacobian of each result in argument `which`, of shape result.shape + argument.shape. */
EBB_API void ebb_jacfwd(ebb_graph *g, const ebb_closure *f, const ebb_val *args, size_t which,
                        ebb_val *results, ebb_val *jacobians);
EBB_API void ebb_jacrev(ebb_graph *g, const ebb_closure *f, const ebb_val *args, size_t which,
                        ebb_val *results, ebb_val *jacobians);

/* f for each of `size` members. Arguments that are `batched` have an extra first axis of that
 * size. So has every result, unless `results_batched` is given: then a result that is the same for
 * all members is left without it, and reported as false there. */
EBB_API void ebb_vmap(ebb_graph *g, const ebb_closure *f, const ebb_val *args, const bool *batched,
                      int64_t size, ebb_val *results, bool *results_batched);

/* results = f(args); reverse mode recomputes f's intermediate values instead of keeping them. */
EBB_API void ebb_checkpoint(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                            ebb_val *results);

/* Sets the results of a function and their tangents. Tangents that are zero arrive as zeros. */
typedef void ebb_jvp_rule(ebb_graph *g, const ebb_val *args, const ebb_val *tangents,
                          ebb_val *results, ebb_val *result_tangents, void *payload);

/* Sets the results of a function and returns its pullback, as ebb_vjp does with all `wanted`: a
 * closure from ebb_nest_close, which captures whatever it needs from the forward pass. */
typedef ebb_closure *ebb_vjp_rule(ebb_graph *g, const ebb_val *args, ebb_val *results,
                                  void *payload);

/* results = f(args), whose derivative in `args` comes from `rule`; in what f captured, it comes
 * from f itself. The rule is called each time the call is differentiated, perhaps after `g` has
 * closed, so it may use no value but those it is given. Errors go to ebb_graph_fail.
 * `destroy(payload)`, if not NULL, is called once the rule is out of reach, even on failure. */
EBB_API void ebb_custom_jvp(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                            ebb_jvp_rule *rule, void *payload, void (*destroy)(void *payload),
                            ebb_val *results);
EBB_API void ebb_custom_vjp(ebb_graph *g, const ebb_closure *f, const ebb_val *args,
                            ebb_vjp_rule *rule, void *payload, void (*destroy)(void *payload),
                            ebb_val *results);

EBB_END_DECLS
#endif
