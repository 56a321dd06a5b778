/* Defining a probabilistic model in C: name its sites while building a graph.
 *
 * Errors go to the model's graph, and ebb_model_close reports the first. Names are copied, and each
 * may be used once. Sites are made in the model's own graph, not in one nested in it. */
#ifndef EBBTIDE_MODEL_H
#define EBBTIDE_MODEL_H

#include "ebbtide/distributions.h"
#include "ebbtide/posterior.h"

EBB_BEGIN_DECLS

typedef struct ebb_model ebb_model;

/* Gives: *out, which ebb_model_close or ebb_model_abandon frees. */
EBB_API EBB_MUST_USE ebb_status ebb_model_open(ebb_context *ctx, ebb_model **out);
EBB_API ebb_graph *ebb_model_graph(ebb_model *model);

/* A latent variable with prior `d`. Returns its value. A discrete one needs finite bounds that
 * depend on no other site. */
EBB_API ebb_val ebb_sample(ebb_model *model, const char *name, const ebb_dist *d);

/* Data outside the support, like an invalid parameter, is an error that names the site, the index
 * and the value. Where that depends on a latent value, the point is ruled out instead. */
EBB_API void ebb_observe(ebb_model *model, const char *name, const ebb_dist *d, ebb_val value);

/* Adds every element of `log_density` to the model's. */
EBB_API void ebb_factor(ebb_model *model, const char *name, ebb_val log_density);

/* Records `value` with each draw. */
EBB_API void ebb_deterministic(ebb_model *model, const char *name, ebb_val value);

/* Frees the model, whether or not it succeeds.
 * Gives: *out; free it with ebb_posterior_free.
 * Fails: with the graph's first error. Then *out is NULL. */
EBB_API EBB_MUST_USE ebb_status ebb_model_close(ebb_model *model, ebb_posterior **out);
EBB_API void ebb_model_abandon(ebb_model *model); /* Accepts NULL. */

EBB_END_DECLS
#endif
