/* Ensembles of Ito equations dx = a(x, t) dt + b(x, t) dW from t = 0, with fixed steps.
 *
 * Solving adds to a graph, so results have derivatives in the starts and in whatever the
 * coefficients capture. Paths run on SIMD lanes and threads, and draw their noise as they go.
 * A path's noise depends on the key and on its number alone. */
#ifndef EBBTIDE_SDE_H
#define EBBTIDE_SDE_H

#include "ebbtide/function.h"

EBB_BEGIN_DECLS

typedef enum ebb_sde_scheme {
    EBB_SDE_EULER,        /* Strong order 0.5. */
    EBB_SDE_MILSTEIN,     /* 1 */
    EBB_SDE_WAGNER_PLATEN /* 1.5 */
} ebb_sde_scheme;

/* Every closure takes a state x[d] and a scalar time, of one float type. Zeros are defaults. */
typedef struct ebb_sde {
    size_t size;              /* sizeof(ebb_sde) */
    const ebb_closure *drift; /* Gives a[d]. */
    const ebb_closure *noise; /* Gives b[d, m]. */
    double dt, tmax;          /* The last step is the last that does not pass tmax. */
    ebb_sde_scheme scheme;

    /* Steps between the rows of a result; the last row may have fewer. 0 keeps only the end. */
    int64_t chunk_size;

    /* Terms of the series for iterated integrals, before its Gaussian tail. 0 is 10. */
    int series_terms;

    /* The columns of b commute, which spares that series. It is checked at the first start. */
    bool commutative;

    const ebb_closure *after_step; /* Gives the state that replaces x after each step. */

    /* Gives a scalar that marks a passage: a boolean by being true, or a float by reaching 0 from
     * below, which is interpolated within the step. */
    const ebb_closure *passage;
} ebb_sde;

/* How many steps a solve takes, and how many rows it keeps.
 * Fails: EBB_ERR_VALUE or EBB_ERR_LIMIT for a bad dt, tmax or chunk_size. */
EBB_API EBB_MUST_USE ebb_status ebb_sde_count(const ebb_sde *sde, int64_t *steps, int64_t *rows);

/* The time of each row. The start is not a row. */
EBB_API ebb_val ebb_sde_times(ebb_graph *g, const ebb_sde *sde, ebb_dtype dtype);

enum {
    EBB_SDE_STATES,    /* [n, rows, d] */
    EBB_SDE_WIENER,    /* [n, rows, m] */
    EBB_SDE_FIRST_NAN, /* [n]: when a path first held a NaN; infinite if it never did. */
    EBB_SDE_PASSAGES,  /* [n]: when it first passed, likewise. */
    EBB_SDE_NRESULTS
};

/* One path from each row of starts[n, d], numbered from the integer scalar `first_path`, or from 0
 * if that is no value. Path numbers are taken modulo 2^32. */
EBB_API void ebb_sde_solve(ebb_graph *g, const ebb_sde *sde, ebb_val key, ebb_val starts,
                           ebb_val first_path, ebb_val results[EBB_SDE_NRESULTS]);

/* The same paths, of which only the mean and the unbiased variance of `observable` at each row are
 * kept. NULL observes the state. One NaN makes both NaN. */
enum { EBB_SDE_MEAN = EBB_SDE_STATES, EBB_SDE_VARIANCE = EBB_SDE_WIENER };
EBB_API void ebb_sde_statistics(ebb_graph *g, const ebb_sde *sde, const ebb_closure *observable,
                                ebb_val key, ebb_val starts, ebb_val first_path,
                                ebb_val results[EBB_SDE_NRESULTS]);

/* Told how many paths are done. A status other than EBB_OK stops the run. */
typedef ebb_status ebb_sde_progress(void *payload, int64_t done);

/* Runs an ensemble a block at a time, straight into the caller's memory.
 * Borrows: `block`, a root closure from an int32 path number to results whose first axis is that
 *          path and those after it; `cache` and `progress`, which may be NULL.
 * Writes:  `npaths` rows, no fewer than a block has, to each of `results`.
 * Fails:   as ebb_run, or with the status of `progress`. Then the results are incomplete. */
EBB_API EBB_MUST_USE ebb_status ebb_sde_fill(ebb_closure *block, ebb_cache *cache, int64_t npaths,
                                             void *const *results, ebb_sde_progress *progress,
                                             void *payload);

EBB_END_DECLS
#endif
