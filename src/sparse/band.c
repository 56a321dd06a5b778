/* Narrow bands. Each width has its own copy of the loops, whose few live values stay in registers.
 */
#include <string.h>

#include "base/vectors.h"
#include "sparse/lu.h"

#define UNROLL _Pragma("GCC unroll 8")
#define FOR_EACH_WIDTH(X)                                                                          \
    X(1)                                                                                           \
    X(2)                                                                                           \
    X(3)                                                                                           \
    X(4)                                                                                           \
    X(5)                                                                                           \
    X(6)                                                                                           \
    X(7)                                                                                           \
    X(8)

/* How many pivots ahead a solve asks for its data, which in a long band come from main memory. */
enum { AHEAD = 127 };

EBB_INLINE double entry_at(const double *source, int32_t place) {
    return place < 0 ? 0 : source[place];
}

/* Entries are fetched as they are needed, so that the factors take one pass over memory. One that
 * is not finite spoils a pivot, even through a zero. */
EBB_INLINE bool factorise(int64_t width, const ebb_lu_plan *plan, const double *source,
                          double *factors) {
    bool doubtful = false;
    int64_t n = plan->n;
    ebb_band band = ebb_band_of(width, n);
    const int32_t *places = ebb_plan_list(plan, plan->slots);
    memset(factors, 0, (size_t)band.left * sizeof *factors);
    memset(factors + band.above - band.left, 0, (size_t)band.left * sizeof *factors);
    memset(factors + band.diagonal - width, 0, (size_t)width * sizeof *factors);
    double *lower = factors + band.left, *upper = factors + band.above,
           *diagonal = factors + band.diagonal;
    for (; n > 0; n--, lower += width, upper += width, diagonal++) {
        double left[EBB_WIDEST_BAND], above[EBB_WIDEST_BAND],
            entry = entry_at(source, places[diagonal - factors]), pivot = entry;
        UNROLL for (int64_t d = width - 1; d >= 0; d--) {
            int64_t earlier = -(d + 1) * width;
            left[d] = entry_at(source, places[lower - factors + d]);
            above[d] = entry_at(source, places[upper - factors + d]);
            UNROLL for (int64_t e = width - 1; e > d; e--) {
                left[d] -= left[e] * upper[earlier + e - d - 1];
                above[d] -= above[e] * lower[earlier + e - d - 1];
            }
            double inverse = diagonal[-d - 1];
            lower[d] = ebb_flushed(left[d] * inverse);
            upper[d] = ebb_flushed(above[d] * inverse);
            pivot -= left[d] * above[d] * inverse;
        }
        doubtful |= ebb_is_doubtful(pivot, entry);
        *diagonal = 1 / pivot;
    }
    return doubtful;
}

EBB_INLINE void substitute(int width, const ebb_lu_system *s, const double *factors) {
    int64_t n = s->plan->n;
    const int32_t *b_order = s->b_order, *x_order = s->x_order;
    ebb_band band = ebb_band_of(width, n);
    const double *diagonal = factors + band.diagonal, *b = s->b;
    const double *left = factors + (s->transposed ? band.above : band.left);
    const double *above = factors + (s->transposed ? band.left : band.above);
    double near[EBB_WIDEST_BAND + 1] = {0}, *x = s->x;
    for (int64_t i = 0; i < n; i++) {
        if (i + AHEAD < n) {
            __builtin_prefetch(left + (i + AHEAD) * width);
            __builtin_prefetch(diagonal + i + AHEAD);
            __builtin_prefetch(b + b_order[i + AHEAD]);
            __builtin_prefetch(x + x_order[i + AHEAD], 1);
        }
        double value = b[b_order[i]];
        UNROLL for (int d = width - 1; d >= 0; d--) {
            value -= left[i * width + d] * near[d];
            near[d + 1] = near[d];
        }
        near[0] = value;
        x[x_order[i]] = value * diagonal[i];
    }
    UNROLL for (int d = 0; d < width; d++) near[d] = d < n ? x[x_order[n - 1 - d]] : 0;
    for (int64_t i = n - 1; i >= 0; i--) {
        if (i >= AHEAD)
            __builtin_prefetch(above + (i - AHEAD) * width);
        double value = x[x_order[i]] = near[0];
        near[width] = i >= width ? x[x_order[i - width]] : 0;
        UNROLL for (int d = 0; d < width; d++) near[d] = near[d + 1] - above[i * width + d] * value;
    }
}

void ebb_band_factorise(const ebb_lu_plan *plan, const double *source, double *factors,
                        bool *doubtful) {
#define CASE(width)                                                                                \
    case width: *doubtful = factorise(width, plan, source, factors); return;
    switch (plan->half_width) {
        FOR_EACH_WIDTH(CASE)
    default: return;
    }
#undef CASE
}

void ebb_band_substitute(const ebb_lu_system *s, const double *factors) {
#define CASE(width)                                                                                \
    case width: substitute(width, s, factors); return;
    switch (s->plan->half_width) {
        FOR_EACH_WIDTH(CASE)
    default: return;
    }
#undef CASE
}
