/* Exact solves, log determinants and Cholesky factors that use an operator's structure. */
#include <unistd.h>

#include "base/context.h"
#include "ebbtide/control.h"
#include "ebbtide/transform.h"
#include "linop/structure.h"

enum { DEFAULT_TRIES = 3, FEWEST_REMADE_ROWS = 400 };

ebb_jitter ebb_jitter_policy(ebb_graph *g, const ebb_jitter *jitter, ebb_dtype dtype) {
    ebb_jitter policy = jitter ? *jitter : (ebb_jitter){.tries = DEFAULT_TRIES};
    if (!(policy.first >= 0) || policy.tries < 0 || policy.tries > 100)
        ebb_graph_fail(g, EBB_ERR_VALUE, "jitter cannot start at %g and be tried %d times",
                       policy.first, policy.tries);
    if (policy.first == 0)
        policy.first = dtype == EBB_F32 ? 1e-6 : 1e-8;
    return policy;
}

void ebb_note_jitter(ebb_graph *g, ebb_jitter *jitter, ebb_val added) {
    if (jitter && ebb_size(g, added)) {
        added = ebb_reduce(g, ebb_ravel(g, added), EBB_COMBINE_MAX, (int[]){0}, 1);
        jitter->added = ebb_is_none(jitter->added) ? added : ebb_maximum(g, jitter->added, added);
    }
}

ebb_val ebb_jittered_cholesky(ebb_graph *g, ebb_val a, ebb_jitter *jitter) {
    ebb_jitter policy = ebb_jitter_policy(g, jitter, ebb_dtype_of(g, a));
    ebb_val added, lower = ebb_cholesky_with_jitter(g, a, policy.first, policy.tries, &added);
    ebb_note_jitter(g, jitter, added);
    return lower;
}

static double memory_available(const ebb_context *ctx) {
    double physical = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double limit = (double)ctx->ledger.limit;
    return limit > 0 && (limit < physical || physical <= 0) ? limit : physical;
}

static bool is_of_kernels(const ebb_linop *a) {
    if (a->kind == EBB_LINOP_SUM || a->kind == EBB_LINOP_ELEMENTWISE)
        return is_of_kernels(a->a) && is_of_kernels(a->b);
    return a->kind == EBB_LINOP_SCALED ? is_of_kernels(a->a) : a->kind == EBB_LINOP_KERNEL;
}

/* Reverse mode makes a kernel's entries again, which costs less than storing each of their steps.
 */
static const ebb_linop *formed_and_forgotten(ebb_graph *g, const ebb_linop *a) {
    if (!ebb_linop_ends_in_diagonal(a) || !is_of_kernels(a->a) ||
        ebb_linop_rows(a) < FEWEST_REMADE_ROWS)
        return a;
    ebb_graph *h = ebb_nest(g);
    ebb_val matrix = ebb_linop_to_dense(h, a->a);
    ebb_checkpoint(g, ebb_nest_close(h, &matrix, 1), NULL, &matrix);
    return ebb_linop_sum(g, ebb_linop_dense(g, matrix), a->b);
}

/* The matrix and its factor are alive together. */
static ebb_val dense_to_factor(ebb_graph *g, const ebb_linop *a) {
    double needed = 2 * (double)ebb_type_bytes(a->type);
    double available = needed > 1e5 ? memory_available(ebb_graph_context(g)) : 0;
    if (available > 0 && needed > available)
        return ebb_graph_fail(
            g, EBB_ERR_NOMEM,
            "an exact factorisation of a matrix of type %s needs at least %.3g GB, and %.3g GB are "
            "available. Use fewer points, a sparse variational model, or an iterative solve",
            ebb_type_text(a->type).text, needed * 1e-9, available * 1e-9);
    return ebb_linop_to_dense(g, formed_and_forgotten(g, a));
}

static ebb_factored factor_matrix(ebb_graph *g, ebb_val a, ebb_jitter *jitter) {
    return (ebb_factored){.a = a,
                          .factor = ebb_jittered_cholesky(g, ebb_stop_gradient(g, a), jitter)};
}

/* How many columns R has if `a` is R R', by way of sums and scalings of roots; otherwise -1. */
static int64_t rank_of_roots(const ebb_linop *a) {
    if (a->kind == EBB_LINOP_SCALED)
        return rank_of_roots(a->a);
    if (a->kind != EBB_LINOP_SUM)
        return a->kind == EBB_LINOP_ROOT ? ebb_linop_columns(a->a) : -1;
    int64_t first = rank_of_roots(a->a), second = rank_of_roots(a->b);
    return first < 0 || second < 0 ? -1 : first + second;
}

static bool is_low_rank_plus_diagonal(const ebb_linop *a) {
    if (!ebb_linop_ends_in_diagonal(a))
        return false;
    int64_t rank = rank_of_roots(a->a);
    return rank >= 0 && rank < ebb_linop_rows(a);
}

/* Such an operator as left right'. Scales go into `left`, since they may be negative. */
static void low_rank_factors(ebb_graph *g, const ebb_linop *a, ebb_val *left, ebb_val *right) {
    if (a->kind == EBB_LINOP_ROOT) {
        *left = *right = ebb_linop_to_dense(g, a->a);
        return;
    }
    ebb_val lefts[2], rights[2];
    low_rank_factors(g, a->a, &lefts[0], &rights[0]);
    if (a->kind == EBB_LINOP_SCALED) {
        *left = ebb_mul(g, lefts[0], ebb_expand_dims(g, ebb_expand_dims(g, a->x, -1), -1));
        *right = rights[0];
        return;
    }
    low_rank_factors(g, a->b, &lefts[1], &rights[1]);
    ebb_broadcast_batches(g, &lefts[0], &lefts[1]);
    ebb_broadcast_batches(g, &rights[0], &rights[1]);
    *left = ebb_concatenate(g, lefts, 2, -1);
    *right = ebb_concatenate(g, rights, 2, -1);
}

/* Woodbury's identity for D + U V': everything hard is in the small matrix I + V' D^-1 U. */
typedef struct {
    ebb_val diagonal, left, right, capacitance; /* D as a column, D^-1 U, V and that matrix. */
} woodbury;

static woodbury woodbury_of(ebb_graph *g, const ebb_linop *a) {
    woodbury w = {.diagonal = ebb_expand_dims(g, a->b->x, -1)};
    low_rank_factors(g, a->a, &w.left, &w.right);
    w.left = ebb_div(g, w.left, w.diagonal);
    ebb_val inner = ebb_matmul_transposed(g, w.right, w.left);
    w.capacitance = ebb_add(g, inner, ebb_identity_like(g, inner));
    return w;
}

static ebb_val solve_by_woodbury(ebb_graph *g, const ebb_linop *a, ebb_val b) {
    woodbury w = woodbury_of(g, a);
    ebb_val scaled = ebb_div(g, b, w.diagonal);
    ebb_val inner = ebb_solve(g, w.capacitance, ebb_matmul_transposed(g, w.right, scaled));
    return ebb_sub(g, scaled, ebb_matmul(g, w.left, inner));
}

static bool is_triangular(const ebb_linop *a, bool upper) {
    switch (a->kind) {
    case EBB_LINOP_DIAG: return true;
    case EBB_LINOP_TRIANGULAR: return a->flag == upper;
    case EBB_LINOP_SCALED:
    case EBB_LINOP_BLOCKS: return is_triangular(a->a, upper);
    case EBB_LINOP_KRONECKER: return is_triangular(a->a, upper) && is_triangular(a->b, upper);
    default: return false;
    }
}

static bool has_triangular_root(const ebb_linop *a) {
    return a->kind == EBB_LINOP_ROOT && (is_triangular(a->a, false) || is_triangular(a->a, true));
}

/* Whether `a` is made of square parts, each of which can be treated alone. */
static bool splits(const ebb_linop *a) {
    return (a->kind == EBB_LINOP_KRONECKER || a->kind == EBB_LINOP_BLOCKS) &&
           ebb_linop_rows(a->a) == ebb_linop_columns(a->a);
}

static ebb_val solve(ebb_graph *g, const ebb_linop *a, ebb_val b, void *jitter) {
    if (!ebb_linop_usable(g, a))
        return ebb_poison();
    if (a->kind == EBB_LINOP_DIAG)
        return ebb_div(g, b, ebb_expand_dims(g, a->x, -1));
    if (a->kind == EBB_LINOP_TRIANGULAR)
        return ebb_solve_triangular(g, a->x, b, a->flag ? EBB_UPPER : EBB_LOWER);
    if (a->kind == EBB_LINOP_SCALED) {
        ebb_val factor = ebb_expand_dims(g, ebb_expand_dims(g, a->x, -1), -1);
        return ebb_div(g, solve(g, a->a, b, jitter), factor);
    }
    if (has_triangular_root(a)) {
        ebb_val half = solve(g, a->a, b, jitter);
        return solve(g, ebb_linop_transpose(g, a->a), half, jitter);
    }
    if (splits(a))
        return ebb_linop_act_by_parts(g, a, b, solve, jitter);
    if (is_low_rank_plus_diagonal(a))
        return solve_by_woodbury(g, a, b);
    if (ebb_linop_is_markov(a))
        return ebb_markov_solve(g, a, b);
    if (ebb_linop_is_noisy_kronecker(a))
        return ebb_kronecker_solve(g, a, b, jitter);
    if (ebb_linop_is_toeplitz(a))
        return ebb_toeplitz_solve(g, a, b, jitter);
    if (ebb_linop_is_interpolated(a))
        return ebb_interpolated_solve(g, a, b);
    return ebb_factored_solve(g, factor_matrix(g, dense_to_factor(g, a), jitter), b, false);
}

static ebb_val largest_entry(ebb_graph *g, ebb_val matrices) {
    return ebb_reduce(g, ebb_abs(g, matrices), EBB_COMBINE_MAX, (int[]){-2, -1}, 2);
}

/* A factorisation reads one triangle. The slack is for a posterior, whose terms nearly cancel. */
static void require_symmetric(ebb_graph *g, const ebb_linop *a) {
    if (a->kind == EBB_LINOP_SCALED || ebb_linop_ends_in_diagonal(a) || splits(a))
        require_symmetric(g, a->a);
    if (a->kind == EBB_LINOP_KRONECKER && splits(a))
        require_symmetric(g, a->b);
    if (a->kind != EBB_LINOP_DENSE || !ebb_type_bytes(a->type))
        return;
    ebb_val x = ebb_stop_gradient(g, ebb_linop_to_dense(g, a));
    ebb_val gap = largest_entry(g, ebb_sub(g, x, ebb_symmetrise(g, x)));
    ebb_val slack = ebb_scale(g, largest_entry(g, x), a->type.dtype == EBB_F32 ? 1e-2 : 1e-5);
    ebb_val failed = ebb_ravel(g, ebb_gt(g, gap, slack));
    ebb_check(g, ebb_reduce(g, failed, EBB_COMBINE_MAX, (int[]){0}, 1), EBB_ERR_VALUE,
              "the matrix is not symmetric; linalg.solve and linalg.slogdet take any matrix", NULL,
              0);
}

ebb_val ebb_symmetric_solve(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter) {
    return ebb_linop_act(g, "solve", a, b, solve, jitter);
}

ebb_val ebb_linop_solve(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter) {
    if (ebb_linop_is_square(g, "solve", a))
        require_symmetric(g, a);
    return ebb_symmetric_solve(g, a, b, jitter);
}

static ebb_val sum_of_logs(ebb_graph *g, ebb_val x) {
    return ebb_sum_last(g, ebb_log(g, x), 1);
}

static ebb_val logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter) {
    if (a->kind == EBB_LINOP_DIAG)
        return sum_of_logs(g, a->x);
    if (a->kind == EBB_LINOP_TRIANGULAR)
        return sum_of_logs(g, ebb_abs(g, ebb_linop_diagonal(g, a)));
    if (a->kind == EBB_LINOP_SCALED) {
        ebb_val of_factor = ebb_scale(g, ebb_log(g, a->x), (double)ebb_linop_rows(a));
        return ebb_add(g, of_factor, logdet(g, a->a, jitter));
    }
    if (has_triangular_root(a))
        return ebb_scale(g, sum_of_logs(g, ebb_abs(g, ebb_linop_diagonal(g, a->a))), 2);
    if (splits(a) && a->kind == EBB_LINOP_BLOCKS)
        return ebb_sum_last(g, logdet(g, a->a, jitter), 1);
    if (splits(a)) {
        ebb_val outer = ebb_scale(g, logdet(g, a->a, jitter), (double)ebb_linop_rows(a->b));
        ebb_val inner = ebb_scale(g, logdet(g, a->b, jitter), (double)ebb_linop_rows(a->a));
        return ebb_add(g, outer, inner);
    }
    if (is_low_rank_plus_diagonal(a)) {
        ebb_val inner = ebb_slogdet(g, woodbury_of(g, a).capacitance, NULL);
        return ebb_add(g, inner, sum_of_logs(g, a->b->x));
    }
    if (ebb_linop_is_markov(a)) {
        ebb_type column = ebb_type_make(a->type.dtype, 2, (int64_t[]){ebb_linop_rows(a), 1});
        return ebb_markov_misfit_and_volume(g, a, ebb_zeros(g, column));
    }
    if (ebb_linop_is_noisy_kronecker(a))
        return ebb_kronecker_logdet(g, a, jitter);
    if (ebb_linop_is_toeplitz(a))
        return ebb_toeplitz_logdet(g, a, jitter);
    if (ebb_linop_is_interpolated(a))
        return ebb_interpolated_logdet(g, a);
    return ebb_factored_logdet(g, factor_matrix(g, dense_to_factor(g, a), jitter));
}

ebb_val ebb_symmetric_logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter) {
    if (!ebb_linop_is_square(g, "logdet", a))
        return ebb_poison();
    ebb_val value = logdet(g, a, jitter);
    return ebb_conform(g, value, ebb_ending_in(g, a->type, 2, 0, NULL));
}

ebb_val ebb_linop_logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter) {
    if (ebb_linop_is_square(g, "logdet", a))
        require_symmetric(g, a);
    return ebb_symmetric_logdet(g, a, jitter);
}

ebb_val ebb_linop_misfit_and_volume(ebb_graph *g, const ebb_linop *a, ebb_val column,
                                    ebb_jitter *jitter) {
    if (!ebb_linop_is_square(g, "a normal density", a))
        return ebb_poison();
    if (ebb_linop_is_markov(a))
        return ebb_markov_misfit_and_volume(g, a, column);
    a = formed_and_forgotten(g, a); /* Once, so that the gradient passes over it once. */
    if (!a)
        return ebb_poison();
    ebb_val misfit =
        ebb_linop_is_noisy_kronecker(a)
            ? ebb_kronecker_misfit(g, a, column, jitter)
            : ebb_sum_last(g, ebb_mul(g, column, ebb_symmetric_solve(g, a, column, jitter)), 2);
    return ebb_add(g, misfit, ebb_symmetric_logdet(g, a, jitter));
}

const ebb_linop *ebb_linop_cholesky(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter) {
    if (!ebb_linop_is_square(g, "cholesky", a))
        return NULL;
    if (a->kind == EBB_LINOP_DIAG)
        return ebb_linop_diag(g, ebb_sqrt(g, a->x));
    if (a->kind == EBB_LINOP_ROOT && is_triangular(a->a, false))
        return a->a;
    if (a->kind != EBB_LINOP_SCALED && !splits(a)) {
        ebb_val lower = ebb_jittered_cholesky(g, dense_to_factor(g, a), jitter);
        ebb_type batch = ebb_ending_in(g, a->type, 2, 0, NULL);
        return ebb_linop_make(g, (ebb_linop){.kind = EBB_LINOP_TRIANGULAR, .x = lower}, &batch,
                              ebb_linop_rows(a), ebb_linop_rows(a));
    }
    const ebb_linop *first = ebb_linop_cholesky(g, a->a, jitter);
    if (a->kind == EBB_LINOP_SCALED)
        return ebb_linop_scaled(g, first, ebb_sqrt(g, a->x));
    if (a->kind == EBB_LINOP_BLOCKS)
        return ebb_linop_block_diagonal(g, first, a->flag);
    return ebb_linop_kronecker(g, first, ebb_linop_cholesky(g, a->b, jitter));
}
