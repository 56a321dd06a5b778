/* Solves with A x B + I x N. In the basis W, where W' N W = I and W' B W is diagonal, it falls into
 * one block for each row of B: A scaled, plus a constant diagonal.
 *
 * Eigenvectors have no derivatives where eigenvalues meet, as they do for tasks that start alike.
 * So the basis is held still, in formulas that do not depend on it to first order. */
#include "ebbtide/transform.h"
#include "linop/structure.h"

/* A Cholesky factor for each block costs less than A's eigenvectors, up to about this many. */
enum { FEW_BLOCKS = 24 };

bool ebb_linop_is_kronecker(const ebb_linop *a) {
    a = ebb_linop_unscaled(a);
    return a->kind == EBB_LINOP_KRONECKER && ebb_linop_rows(a->a) == ebb_linop_columns(a->a);
}

bool ebb_linop_is_noisy_kronecker(const ebb_linop *a) {
    return a->kind == EBB_LINOP_SUM && a->b->kind == EBB_LINOP_KRONECKER && a->b->flag &&
           ebb_linop_is_kronecker(a->a) && ebb_linop_rows(a) > 0;
}

static void without_tangent(ebb_graph *g, const ebb_val *args, const ebb_val *tangents,
                            ebb_val *result, ebb_val *tangent, void *payload) {
    (void)g, (void)tangents, (void)payload;
    *result = args[0];
    *tangent = EBB_NONE;
}

/* x, which a first derivative takes as constant. A derivative of that one sees x change. */
static ebb_val held(ebb_graph *g, ebb_val x) {
    ebb_graph *h = ebb_nest(g);
    ebb_val same = ebb_input(h, ebb_type_of(g, x)), result = ebb_poison();
    ebb_custom_jvp(g, ebb_nest_close(h, &same, 1), &x, without_tangent, NULL, NULL, &result);
    return result;
}

typedef struct {
    const ebb_linop *whole;  /* The same operator, with no kernel left to evaluate twice. */
    const ebb_linop *blocks; /* Along a new first batch axis. */
    ebb_val basis;
    ebb_val noise_volume; /* What the basis takes out of the log determinant. */
    ebb_type batch;
} split;

/* The diagonal of W' x W, with its axis first. */
static ebb_val in_basis(ebb_graph *g, const split *s, ebb_val x) {
    ebb_val products = ebb_mul(g, s->basis, ebb_matmul(g, x, s->basis));
    ebb_val diagonal = ebb_reduce(g, products, EBB_COMBINE_ADD, (int[]){-2}, 1);
    int64_t size = ebb_dim(g, diagonal, -1);
    return ebb_moveaxis(g, ebb_conform(g, diagonal, ebb_ending_in(g, s->batch, 0, 1, &size)), -1,
                        0);
}

/* `b`, if there is one, may add batch axes. */
static split split_of(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter) {
    const ebb_linop *product = ebb_linop_unscaled(a->a), *outer = product->a;
    const ebb_linop *inner =
        product == a->a ? product->b : ebb_linop_scaled(g, product->b, a->a->x);
    if (!ebb_linop_is_kronecker(outer) && !ebb_linop_is_markov_process(outer) &&
        !ebb_linop_is_toeplitz(outer))
        outer = ebb_linop_dense(g, ebb_linop_to_dense(g, outer));
    ebb_val between = ebb_linop_to_dense(g, inner), noise = ebb_linop_to_dense(g, a->b->b), vectors;
    ebb_val batches[] = {ebb_zeros(g, ebb_ending_in(g, a->type, 2, 0, NULL)), ebb_float(g, 0)};
    if (!ebb_is_none(b))
        batches[1] = ebb_zeros(g, ebb_ending_in(g, ebb_type_of(g, b), 2, 0, NULL));
    split s = {
        .batch = ebb_ending_in(g, ebb_type_of(g, ebb_add(g, batches[0], batches[1])), 0, 0, NULL)};
    s.whole = ebb_linop_kronecker(g, outer, ebb_linop_dense(g, between));
    s.whole = ebb_linop_add_repeated(g, s.whole, a->b->b);
    between = ebb_convert(g, between, EBB_F64);
    noise = ebb_convert(g, noise, EBB_F64);
    s.noise_volume = ebb_float(g, 0);
    if (ebb_dim(g, noise, -1) == 1) {
        ebb_eigh(g, between, &vectors);
        noise = ebb_mul(g, noise, ebb_identity_like(g, between));
    } else {
        ebb_val lower = ebb_jittered_cholesky(g, noise, jitter);
        ebb_val whitening = ebb_solve_triangular(g, lower, ebb_identity_like(g, lower), EBB_LOWER);
        ebb_val half = ebb_matmul(g, whitening, between);
        ebb_eigh(g, ebb_matmul(g, half, ebb_matrix_transpose(g, whitening)), &vectors);
        vectors = ebb_matmul_transposed(g, whitening, vectors);
        ebb_val volume = ebb_sum_last(g, ebb_log(g, ebb_diagonal(g, lower, 0)), 1);
        volume = held(g, ebb_scale(g, volume, 2 * (double)ebb_linop_rows(outer)));
        s.noise_volume = ebb_convert(g, volume, s.batch.dtype);
    }
    s.basis = held(g, vectors);
    ebb_val scales = in_basis(g, &s, between), levels = in_basis(g, &s, noise);
    s.basis = ebb_convert(g, s.basis, s.batch.dtype);
    if (ebb_linop_rows(inner) > FEW_BLOCKS && ebb_linop_rows(outer) > 1 &&
        outer->kind == EBB_LINOP_DENSE) {
        ebb_val one = ebb_full(g, ebb_type_make(s.batch.dtype, 2, (int64_t[]){1, 1}), 1);
        outer = ebb_linop_kronecker(g, ebb_linop_dense(g, one), outer);
    }
    /* The scales go on the outer factor, so that all blocks share the inner one's eigenvectors. */
    if (outer && outer->kind == EBB_LINOP_KRONECKER)
        outer = ebb_linop_kronecker(g, ebb_linop_scaled(g, outer->a, scales), outer->b);
    else
        outer = ebb_linop_scaled(g, outer, scales);
    s.blocks = ebb_linop_add_diagonal(g, outer, ebb_expand_dims(g, levels, -1));
    return s;
}

/* Right in value. Its derivatives in the operator lack what the basis would add. */
static ebb_val solve_in_basis(ebb_graph *g, const split *s, ebb_val b, ebb_jitter *jitter) {
    int64_t n = ebb_dim(g, b, -2), k = ebb_dim(g, b, -1), size = ebb_dim(g, s->basis, -1);
    int64_t outer = ebb_linop_rows(s->blocks);
    b = ebb_conform(g, b, ebb_ending_in(g, s->batch, 0, 2, (int64_t[]){n, k}));
    ebb_type parted = ebb_ending_in(g, s->batch, 0, 3, (int64_t[]){outer, size, k});
    ebb_type wide = ebb_ending_in(g, s->batch, 0, 2, (int64_t[]){size, outer * k});
    ebb_type turned = ebb_ending_in(g, s->batch, 0, 3, (int64_t[]){size, outer, k});
    b = ebb_moveaxis(g, ebb_reshape(g, b, parted.rank, parted.shape), -2, -3);
    b = ebb_matmul_transposed(g, s->basis, ebb_reshape(g, b, wide.rank, wide.shape));
    b = ebb_moveaxis(g, ebb_reshape(g, b, turned.rank, turned.shape), -3, 0);
    b = ebb_moveaxis(g, ebb_symmetric_solve(g, s->blocks, b, jitter), 0, -3);
    b = ebb_matmul(g, s->basis, ebb_reshape(g, b, wide.rank, wide.shape));
    b = ebb_moveaxis(g, ebb_reshape(g, b, turned.rank, turned.shape), -3, -2);
    ebb_type joined = ebb_ending_in(g, s->batch, 0, 2, (int64_t[]){n, k});
    return ebb_reshape(g, b, joined.rank, joined.shape);
}

/* One step of refinement, which has the derivative of the solution. */
ebb_val ebb_kronecker_solve(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter) {
    split s = split_of(g, a, b, jitter);
    ebb_val x = held(g, solve_in_basis(g, &s, b, jitter));
    ebb_val residual = ebb_sub(g, b, ebb_linop_matmul(g, s.whole, x));
    return ebb_add(g, x, solve_in_basis(g, &s, residual, jitter));
}

/* x' (2 b - a x) is greatest at the solution. */
ebb_val ebb_kronecker_misfit(ebb_graph *g, const ebb_linop *a, ebb_val column, ebb_jitter *jitter) {
    split s = split_of(g, a, column, jitter);
    ebb_val x = held(g, solve_in_basis(g, &s, column, jitter));
    ebb_val twice = ebb_scale(g, column, 2);
    return ebb_sum_last(g, ebb_mul(g, x, ebb_sub(g, twice, ebb_linop_matmul(g, s.whole, x))), 2);
}

ebb_val ebb_kronecker_logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter) {
    split s = split_of(g, a, EBB_NONE, jitter);
    ebb_val each = ebb_symmetric_logdet(g, s.blocks, jitter);
    return ebb_add(g, ebb_reduce(g, each, EBB_COMBINE_ADD, (int[]){0}, 1), s.noise_volume);
}

const ebb_linop *ebb_kronecker_inverse_root(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter) {
    split s = split_of(g, a, EBB_NONE, jitter);
    if (ebb_graph_failed(g) || s.batch.rank || ebb_linop_is_noisy_kronecker(s.blocks) ||
        ebb_linop_is_markov(s.blocks) || ebb_linop_is_long_toeplitz(s.blocks))
        return NULL;
    int64_t outer = ebb_linop_rows(s.blocks);
    const ebb_linop *upper = ebb_linop_transpose(g, ebb_linop_cholesky(g, s.blocks, jitter));
    const ebb_linop *within = ebb_linop_block_diagonal(g, ebb_linop_inverse(g, upper), true);
    const ebb_linop *ones =
        ebb_linop_diag(g, ebb_full(g, ebb_type_make(s.batch.dtype, 1, &outer), 1));
    return ebb_linop_product(g, ebb_linop_kronecker(g, ones, ebb_linop_dense(g, s.basis)), within);
}
