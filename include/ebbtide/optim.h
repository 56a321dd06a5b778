/* Gradient-based update rules, clipping and schedules. They build graph, so a whole training loop
 * can be one program, and every hyperparameter may be a traced scalar. */
#ifndef EBBTIDE_OPTIM_H
#define EBBTIDE_OPTIM_H

#include "ebbtide/graph.h"

EBB_BEGIN_DECLS

#define EBB_MAX_SLOTS 2

/* With gradient g and slots m and v; root(v) is sqrt(v + eps_root) + eps. */
typedef enum ebb_update_rule {
    EBB_RULE_SGD,       /* g. No slots. */
    EBB_RULE_MOMENTUM,  /* m = b1 m + g. Slot: m. */
    EBB_RULE_ADAM,      /* Unbiased averages of g and g^2: m / root(v). Slots: m, v. */
    EBB_RULE_ADABELIEF, /* As Adam, but v averages (g - m)^2, and gains eps_root at each step. */
    EBB_RULE_ADAGRAD,   /* v += g^2; g / root(v), or 0 where v is 0. Slot: v. */
    EBB_RULE_RMSPROP,   /* v = b2 v + (1 - b2) g^2; g / root(v). Slot: v. */
    EBB_RULE_ADAMAX,    /* Adam's m over v + eps, where v = max(b2 v, |g| + eps_root). */
    EBB_RULE_RADAM,     /* Adam, held back while v rests on few steps. */
    EBB_RULE_YOGI,      /* As Adam, but v moves towards g^2 by (1 - b2) g^2. */
    EBB_RULE_LION,      /* The sign of b1 m + (1 - b1) g, where m averages g by b2. Slot: m. */
    EBB_RULE_ADADELTA /* RMSprop's step times root(u), where u averages its square. Slots: v, u. */
} ebb_update_rule;

/* Set `size` to sizeof(ebb_optimizer). A scalar left as "no value" takes the default shown. */
typedef struct ebb_optimizer {
    size_t size;
    ebb_update_rule rule;
    bool nesterov;         /* For momentum, and Adam and its kin. */
    ebb_val learning_rate; /* 0.001 */
    ebb_val b1;            /* 0.9 */
    ebb_val b2;            /* 0.999 */
    ebb_val eps;           /* 1e-8 */
    ebb_val eps_root;      /* 0 */
    ebb_val weight_decay;  /* 0. Decoupled from the gradient: with Adam, this is AdamW. */
} ebb_optimizer;

/* How many arrays the rule keeps for each parameter. They have its type and start as zeros. */
EBB_API size_t ebb_rule_nslots(ebb_update_rule rule);

/* The direction to descend against, with the gradient's type, before the learning rate and weight
 * decay. `count` is the number of earlier steps. `slots` are replaced by their next values. */
EBB_API ebb_val ebb_optimizer_direction(ebb_graph *g, const ebb_optimizer *optimizer, ebb_val count,
                                        ebb_val gradient, ebb_val *slots);

/* parameter - learning_rate * (direction + weight_decay * parameter), in the parameter's type. */
EBB_API ebb_val ebb_optimizer_step(ebb_graph *g, const ebb_optimizer *optimizer, ebb_val count,
                                   ebb_val parameter, ebb_val gradient, ebb_val *slots);

/* The Euclidean norm of all elements of all arrays. */
EBB_API ebb_val ebb_global_norm(ebb_graph *g, const ebb_val *arrays, size_t narrays);

/* Replace the gradients: scaled together to a global norm of at most `limit`; or with each element
 * held between -limit and limit. */
EBB_API void ebb_clip_by_global_norm(ebb_graph *g, ebb_val limit, ebb_val *gradients,
                                     size_t ngradients);
EBB_API void ebb_clip_by_value(ebb_graph *g, ebb_val limit, ebb_val *gradients, size_t ngradients);

/* Schedules give a value for step `count`, from 0. For one that begins late, subtract from the
 * count: it is held at 0 from below. Where `steps` is not positive, the value stays at `first`. */

/* last + (first - last) (1 - count / steps)^power, and then `last`. */
EBB_API ebb_val ebb_polynomial_schedule(ebb_graph *g, ebb_val count, ebb_val first, ebb_val last,
                                        ebb_val steps, ebb_val power);

/* last + (first - last) ((1 + cos(pi count / steps)) / 2)^power, and then `last`. */
EBB_API ebb_val ebb_cosine_schedule(ebb_graph *g, ebb_val count, ebb_val first, ebb_val last,
                                    ebb_val steps, ebb_val power);

/* first * rate^(count / steps), with the exponent rounded down for a staircase. */
EBB_API ebb_val ebb_exponential_schedule(ebb_graph *g, ebb_val count, ebb_val first, ebb_val rate,
                                         ebb_val steps, bool staircase);

/* `first` times each of the `factors` whose boundary the count has reached. Both are vectors. */
EBB_API ebb_val ebb_piecewise_schedule(ebb_graph *g, ebb_val count, ebb_val first,
                                       ebb_val boundaries, ebb_val factors);

EBB_END_DECLS
#endif
