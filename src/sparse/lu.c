/* The vector of factors holds how far they can be trusted, the factors proper, and the entries,
 * which a sound band leaves unset. */
#include "sparse/lu.h"

#include <string.h>

#include "base/context.h"

enum { SOUND, DOUBTFUL, NOT_FINITE };
enum { MOST_REFINEMENTS = 3 };

/* A residual may be this share of its row's terms. So that a row whose terms all but vanish can
 * pass, they count as at least the second share of what the largest unknown would make them. */
static const double BACKWARD_ERROR = 1e-13, LEAST_SHARE = 1e-6;

int64_t ebb_lu_length(const ebb_lu_plan *plan) {
    return 1 + (int64_t)plan->size + plan->nentries;
}

ebb_status ebb_lu_factorise(ebb_context *ctx, const ebb_lu_plan *plan, const double *source,
                            double *factors) {
    const int32_t *places = ebb_plan_list(plan, plan->places),
                  *slots = ebb_plan_list(plan, plan->slots);
    double *proper = factors + 1, *entries = proper + plan->size;
    bool is_finite = true, doubtful = false;
    ebb_status status = EBB_OK;
    if (plan->half_width)
        ebb_band_factorise(plan, source, proper, &doubtful);
    for (int32_t k = 0; (doubtful || !plan->half_width) && k < plan->nentries; k++)
        is_finite &= isfinite(entries[k] = source[places[k]]) != 0;
    if (is_finite && !plan->half_width) {
        memset(proper, 0, (size_t)plan->size * sizeof *proper);
        for (int32_t k = 0; k < plan->nentries; k++)
            proper[slots[k]] = entries[k];
        status = ebb_fronts_factorise(ctx, plan, proper, &doubtful);
    }
    factors[0] = !is_finite ? NOT_FINITE : doubtful ? DOUBTFUL : SOUND;
    return status;
}

static ebb_status substitute(ebb_context *ctx, const ebb_lu_system *s, const double *proper) {
    if (!s->plan->half_width)
        return ebb_fronts_substitute(ctx, s, proper);
    ebb_band_substitute(s, proper);
    return EBB_OK;
}

/* Sets the residual, and returns whether it is only rounding. */
static bool is_solved(const ebb_lu_system *s, const double *entries, double *residual,
                      double *terms) {
    const ebb_lu_plan *plan = s->plan;
    ebb_pattern p = {plan->n, ebb_plan_list(plan, plan->starts),
                     ebb_plan_list(plan, plan->columns)};
    double largest = 0;
    for (int32_t i = 0; i < p.n; i++) {
        largest = fabs(s->x[i]) > largest ? fabs(s->x[i]) : largest;
        terms[i] = fabs(residual[i] = s->b[i]);
    }
    for (int32_t i = 0; i < p.n; i++)
        EBB_FOR_ENTRIES(k, p, i) {
            int32_t row = s->transposed ? p.items[k] : i, column = s->transposed ? i : p.items[k];
            residual[row] -= entries[k] * s->x[column];
            terms[row] += fabs(entries[k]) * (fabs(s->x[column]) + LEAST_SHARE * largest);
        }
    bool solved = isfinite(largest);
    for (int32_t i = 0; i < p.n; i++)
        solved &= fabs(residual[i]) <= BACKWARD_ERROR * terms[i];
    return solved;
}

static ebb_status make_sure(ebb_context *ctx, const ebb_lu_system *s, const double *proper) {
    size_t n = (size_t)s->plan->n;
    for (size_t i = 0; i < n; i++)
        if (!isfinite(s->b[i]))
            return EBB_OK;
    double *residual = ebb_alloc(ctx, EBB_MEM_SCRATCH, 2 * n * sizeof *residual);
    if (!residual)
        return EBB_ERR_NOMEM;
    const double *entries = proper + s->plan->size;
    ebb_lu_system correction = *s;
    correction.b = residual;
    correction.x = residual + n;
    ebb_status status = EBB_OK;
    for (int tries = 0; !status && !is_solved(s, entries, residual, residual + n); tries++) {
        if (tries == MOST_REFINEMENTS) {
            status = ebb_solve_with_pivoting(ctx, s, entries);
            break;
        }
        status = substitute(ctx, &correction, proper);
        for (size_t i = 0; !status && i < n; i++)
            s->x[i] += correction.x[i];
    }
    ebb_free(residual);
    return status;
}

ebb_status ebb_lu_substitute(ebb_context *ctx, const ebb_lu_plan *plan, const double *factors,
                             bool transposed, const double *b, double *x) {
    if (factors[0] == NOT_FINITE) {
        for (int32_t i = 0; i < plan->n; i++)
            x[i] = NAN;
        return EBB_OK;
    }
    const int32_t *rows = ebb_plan_list(plan, plan->row_order),
                  *columns = ebb_plan_list(plan, plan->column_order);
    ebb_lu_system s = {plan, transposed, transposed ? columns : rows, transposed ? rows : columns,
                       b,    x};
    ebb_status status = substitute(ctx, &s, factors + 1);
    return status || factors[0] == SOUND ? status : make_sure(ctx, &s, factors + 1);
}
