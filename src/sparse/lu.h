/* Sparse L D U factors in f64, whose every index is worked out beforehand from the pattern.
 *
 * Pivots are thus fixed, and may turn out poor. Factors note when they look so, and then each solve
 * checks its residual, refines it, and at worst eliminates again with pivoting. */
#ifndef EBB_SPARSE_LU_H
#define EBB_SPARSE_LU_H

#include <math.h>

#include "sparse/pattern.h"

enum { EBB_WIDEST_BAND = 8 };

/* A plan is one vector of int32, so that it can be a program's argument. It starts with this. */
typedef struct {
    int32_t n, nentries;
    int32_t half_width; /* Of a band. 0 if the factors are fronts. */
    int32_t nfronts, largest_front, stack_size;
    int32_t size; /* Of the factors proper. */
    /* Where its lists start. */
    int32_t row_order, column_order; /* The matrix's row and column for each pivot. */
    int32_t starts, columns;         /* The pattern. */
    int32_t places;                  /* Where each entry is read from. */
    int32_t slots; /* Where it goes in a front. Or for each slot of a band, its place, or -1. */
    int32_t fronts, below, in_parent;
} ebb_lu_plan;

static inline const int32_t *ebb_plan_list(const ebb_lu_plan *plan, int32_t start) {
    return (const int32_t *)plan + start;
}

/* `width` pivots from `first`, and the `height` later rows and columns that they touch, which the
 * plan lists from `below` on. Its factors are two panels of `width` by `width + height`: rows of U,
 * and then columns of L. Both have the inverse of D for a diagonal. Children come before parents.
 */
typedef struct {
    int32_t first, width, height, below, panels, nchildren;
} ebb_front;

/* A band has three parts, which a solve reads one at a time. For each pivot, the first has the
 * entries of L to its left, nearest first; the second has those of U above it; and the third, the
 * inverse of D. Each part starts with zeros for `half_width` pivots before the first. */
typedef struct {
    int64_t left, above, diagonal, size; /* Where the first pivot's are; and the whole length. */
} ebb_band;

static inline ebb_band ebb_band_of(int64_t half_width, int64_t n) {
    int64_t part = (n + half_width) * half_width, zeros = half_width * half_width;
    return (ebb_band){zeros, part + zeros, 2 * part + half_width, 2 * part + half_width + n};
}

/* Gives the plan. NULL after an error, and if the factors would have more than `most` elements. */
ebb_array *ebb_plan_lu(ebb_workspace *w, ebb_pattern p, const int32_t *places, int64_t most);

/* The length of the vector that holds the factors, and what goes with them. */
int64_t ebb_lu_length(const ebb_lu_plan *plan);

/* Entry k of the matrix is source[places[k]]. */
ebb_status ebb_lu_factorise(ebb_context *ctx, const ebb_lu_plan *plan, const double *source,
                            double *factors);

/* x is not finite if the matrix is singular, or is not finite itself. */
ebb_status ebb_lu_substitute(ebb_context *ctx, const ebb_lu_plan *plan, const double *factors,
                             bool transposed, const double *b, double *x);

/* ---- What those two call ---- */

/* Pivot i takes b[b_order[i]] and gives x[x_order[i]]. */
typedef struct {
    const ebb_lu_plan *plan;
    bool transposed;
    const int32_t *b_order, *x_order;
    const double *b;
    double *x;
} ebb_lu_system;

/* Whether elimination has changed a diagonal entry so much that rounding may matter. */
static inline bool ebb_is_doubtful(double pivot, double entry) {
    return !(fabs(pivot) > 1e-6 * fabs(entry) && fabs(pivot) < 1e4 * fabs(entry));
}

/* Fill that decays along a mesh would otherwise go on to subnormal numbers, which are slow. */
static inline double ebb_flushed(double multiplier) {
    return fabs(multiplier) < 1e-150 ? 0 : multiplier;
}

/* The second starts with the entries in their slots. */
void ebb_band_factorise(const ebb_lu_plan *plan, const double *source, double *factors,
                        bool *doubtful);
ebb_status ebb_fronts_factorise(ebb_context *ctx, const ebb_lu_plan *plan, double *factors,
                                bool *doubtful);

void ebb_band_substitute(const ebb_lu_system *s, const double *factors);
ebb_status ebb_fronts_substitute(ebb_context *ctx, const ebb_lu_system *s, const double *factors);
ebb_status ebb_solve_with_pivoting(ebb_context *ctx, const ebb_lu_system *s, const double *entries);

#endif
