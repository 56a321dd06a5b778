/* A traced model, in the form that samplers need.
 *
 * A point is a pair. Its `position` is a vector of doubles: the continuous latent sites, each
 * mapped to the real line and flattened, in the order of the sites. Its `choices` are a vector of
 * 32-bit integers: the discrete latent sites, likewise. Either may be empty. */
#ifndef EBBTIDE_POSTERIOR_H
#define EBBTIDE_POSTERIOR_H

#include "ebbtide/function.h"

EBB_BEGIN_DECLS

/* Immutable, so any number of threads may use one. See model.h for how to make it. */
typedef struct ebb_posterior ebb_posterior;

typedef enum ebb_site_kind {
    EBB_SITE_CONTINUOUS,
    EBB_SITE_DISCRETE,
    EBB_SITE_DETERMINISTIC,
    EBB_SITE_OBSERVED /* Factors too. These have no value in a draw. */
} ebb_site_kind;

/* Belongs to its posterior. New fields go at the end. */
typedef struct ebb_site_info {
    const char *name;
    ebb_site_kind kind;
    ebb_type type;        /* Of the value, within its support. */
    int64_t offset, size; /* A latent site's part of the position or of the choices. */
    int32_t low, high;    /* A discrete site's values lie in low..high, both included. */
} ebb_site_info;

EBB_API ebb_context *ebb_posterior_context(const ebb_posterior *p);
EBB_API int64_t ebb_posterior_dimension(const ebb_posterior *p); /* The length of a position. */
EBB_API int64_t ebb_posterior_nchoices(const ebb_posterior *p);
EBB_API size_t ebb_posterior_nsites(const ebb_posterior *p);
EBB_API const ebb_site_info *ebb_posterior_site(const ebb_posterior *p, size_t index);

/* The next four give a closure of (position, choices), one reference, in which work that depends
 * on data alone is already done. `cache`, which may be NULL, keeps the program that did it.
 * A potential is minus the log density, Jacobians included. It is NaN or infinite at a point that
 * the model rules out, and running it fails with the status of any check inside the model. */

/* -> (the potential, its gradient in the position), in doubles. */
EBB_API EBB_MUST_USE ebb_status ebb_posterior_gradient(const ebb_posterior *p, ebb_cache *cache,
                                                       bool forward_mode, ebb_closure **out);

/* -> (the potential) */
EBB_API EBB_MUST_USE ebb_status ebb_posterior_potential(const ebb_posterior *p, ebb_cache *cache,
                                                        ebb_closure **out);

/* -> (a double for each element of the discrete `site`): the part of the potential that depends on
 * that element. One run then serves a proposal for all of them at once. Succeeds with *out NULL
 * unless the trace proves that no term depends on two elements of the site. */
EBB_API EBB_MUST_USE ebb_status ebb_posterior_member_potentials(const ebb_posterior *p,
                                                                ebb_cache *cache, size_t site,
                                                                ebb_closure **out);

/* -> (the value of each of `sites`), none of which is observed. */
EBB_API EBB_MUST_USE ebb_status ebb_posterior_values(const ebb_posterior *p, ebb_cache *cache,
                                                     const size_t *sites, size_t nsites,
                                                     ebb_closure **out);

/* For a point that cannot start a chain: fails with EBB_ERR_VALUE and names the first site whose
 * density or gradient is not finite there. Succeeds if there is none. */
EBB_API EBB_MUST_USE ebb_status ebb_posterior_diagnose(const ebb_posterior *p,
                                                       const double *position,
                                                       const int32_t *choices);

EBB_API void ebb_posterior_free(ebb_posterior *p); /* Accepts NULL. */

EBB_END_DECLS
#endif
