/* Families, supports and transforms as tables of formulas; formula.h gives the notation. */
#ifndef EBB_DIST_DIST_H
#define EBB_DIST_DIST_H

#include "dist/formula.h"
#include "ebbtide/distributions.h"

enum { EBB_MAX_PARAMETERS = 4 };

/* The formulas of a family. A density takes x, which is within the support.
 *
 * So do `tail` and `log_tail`, but for a count x is a whole number that may be just below it. They
 * are the probability above x where `upper` holds, and otherwise the rest; `side` is then -1, and
 * otherwise 1. Either follows from the other, but only `tail` is used at the least value itself.
 *
 * `quantile` has the probabilities P below and Q above it, log_P and log_Q, and the standard
 * normal's quantile Z. Without it, the tails are inverted by search, from 0 for a count.
 *
 * Without `sample`, draws are quantiles of uniform draws.
 *
 * All may use `like`, zeros of the shape of one event. */
#define EBB_FAMILY_FORMULAS(X)                                                                     \
    X(log_prob)                                                                                    \
    X(sample)                                                                                      \
    X(mean)                                                                                        \
    X(variance)                                                                                    \
    X(entropy)                                                                                     \
    X(tail)                                                                                        \
    X(log_tail)                                                                                    \
    X(quantile)

typedef enum {
#define EBB_FORMULA_ENUMERATOR(name) EBB_FORMULA_##name,
    EBB_FAMILY_FORMULAS(EBB_FORMULA_ENUMERATOR)
#undef EBB_FORMULA_ENUMERATOR
} ebb_family_formula;

typedef struct {
    const char *name;
    const char *parameters; /* "name:support ..." */
    const char *support;
    const char *bounds[2]; /* Formulas for the support's own parameters. */
    const char *setup;     /* Definitions that every formula may use. */
    const char *base;      /* A family whose parameters `setup` defines; it fills in the gaps. */
    const char *by_logits; /* The same family, but that its first parameter is this one's logit. */
    const char *log_prob, *sample, *mean, *variance, *entropy, *tail, *log_tail, *quantile;
    bool is_delicate; /* Its tails and quantiles need 64 bits, as all moments of scalars do. */
} ebb_family;

/* The tails of a family whose `setup` defines the cumulative hazard H, and its logarithm. */
#define EBB_TAILS_BY_HAZARD                                                                        \
    .tail = "if(upper, exp(-H), -expm1(-H))", .log_tail = "if(upper, -H, log_failure(H, log_H))"

/* How the last axes of x and of y = f(x) are related. */
typedef enum {
    EBB_SAME_SHAPE,
    EBB_ONE_MORE,      /* n - 1 to n */
    EBB_ONE_FEWER,     /* n to n - 1 */
    EBB_FILLS_BELOW,   /* n (n - 1) / 2 to n by n */
    EBB_FILLS_TRIANGLE /* n (n + 1) / 2 to n by n */
} ebb_reshaping;

/* `forward` and `inverse` call their argument x. `log_det` has x and y = forward(x). */
typedef struct {
    const char *name, *parameters;
    const char *forward, *inverse, *log_det;
    ebb_reshaping reshaping;
} ebb_bijector;

typedef struct {
    const char *name, *parameters;
    const char *contains;
    const char *bijector;   /* From the real line, with the same parameters. NULL if discrete. */
    const char *low, *high; /* Of a scalar support. NULL where there is no such bound. */
    int event_rank;
    bool discrete;
    bool shows_in_density; /* A value outside it makes any density NaN, so none need check. */
} ebb_support;

/* Each ends with a row that has no name. */
extern const ebb_family ebb_continuous_families[], ebb_discrete_families[],
    ebb_multivariate_families[];

/* NULL if there is none. */
const ebb_family *ebb_family_named(const char *name);
const ebb_bijector *ebb_bijector_named(const char *name);
const ebb_support *ebb_support_named(ebb_word name);
const ebb_rule *ebb_rule_named(const char *name);

struct ebb_dist {
    const ebb_family *family;
    const ebb_support *support;
    ebb_val parameters[EBB_MAX_PARAMETERS];
    size_t nparameters;
    ebb_type type;
};

/* Of the family, or of one that it is based on. */
bool ebb_family_has(const ebb_family *family, ebb_family_formula which);
bool ebb_family_is_delicate(const ebb_family *family);

/* A formula of d is read in two steps, between which more names may be defined. */
void ebb_dist_open_scope(ebb_scope *scope, ebb_graph *g, const ebb_dist *d, ebb_val x);

/* The same, but in float64 if a total needs that, since what is left of it may be small. Gives the
 * type that results should have. */
ebb_dtype ebb_dist_open_exactly(ebb_scope *scope, ebb_graph *g, const ebb_dist *d, ebb_val x);
ebb_val ebb_dist_apply(ebb_scope *scope, const ebb_dist *d, ebb_family_formula which);

/* x, broadcast against the batch of d. */
ebb_val ebb_dist_over_batch(ebb_graph *g, const ebb_dist *d, ebb_val x);

/* A formula of the support's parameters and of x. */
ebb_val ebb_dist_of_support(ebb_graph *g, const ebb_dist *d, const char *formula, ebb_val x);

ebb_val ebb_no_distribution(ebb_graph *g);

/* The probability above x where `upper` holds, and the rest elsewhere; or its logarithm. */
ebb_val ebb_dist_tail(ebb_graph *g, const ebb_dist *d, ebb_val x, ebb_val upper, bool logged);

/* Whether x is above the median: found from that if it has a formula, and else from a tail. */
ebb_val ebb_dist_is_high(ebb_graph *g, const ebb_dist *d, ebb_val x);

/* The value with these log probabilities below and above it. The lesser of them decides. */
ebb_val ebb_dist_quantile(ebb_graph *g, const ebb_dist *d, ebb_val log_below, ebb_val log_above);

/* The density as inference uses it: the support is not checked, and a probability that has rounded
 * to 0 or 1 rules nothing out. */
ebb_val ebb_dist_log_prob_inside(ebb_graph *g, const ebb_dist *d, ebb_val x);

/* Fills in the parameters of d's support, and returns how many there are. */
size_t ebb_dist_bounds(ebb_graph *g, const ebb_dist *d, ebb_val bounds[2]);

/* A formula of `parameters`, and of x and y unless they are no value. */
ebb_val ebb_formula_of(ebb_graph *g, const char *formula, const char *parameters,
                       const ebb_val *values, size_t nvalues, ebb_val x, ebb_val y);

/* The type of x, given that of y. `shape` has room for EBB_MAX_RANK. */
ebb_type ebb_bijector_input_type(const ebb_bijector *bijector, ebb_type y, int64_t *shape);

#endif
