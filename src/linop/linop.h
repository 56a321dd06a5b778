/* The inside of a linear operator. */
#ifndef EBB_LINOP_LINOP_H
#define EBB_LINOP_LINOP_H

#include "ebbtide/linop.h"
#include "linalg/matrices.h"

/* The Python package lists these in the same order. */
typedef enum {
    EBB_LINOP_DENSE,         /* x */
    EBB_LINOP_DIAG,          /* x is the diagonal. */
    EBB_LINOP_TRIANGULAR,    /* x, with zeros in its other half. flag: upper. */
    EBB_LINOP_ROOT,          /* a a' */
    EBB_LINOP_SCALED,        /* x a */
    EBB_LINOP_SUM,           /* a + b */
    EBB_LINOP_PRODUCT,       /* a b */
    EBB_LINOP_ELEMENTWISE,   /* a * b */
    EBB_LINOP_KRONECKER,     /* of a and b. flag: a is the identity. */
    EBB_LINOP_BLOCKS,        /* of a. flag: interleaved. */
    EBB_LINOP_KERNEL,        /* covariance(x, y), with any length scale as z. flag: swapped. */
    EBB_LINOP_VIEW,          /* a at the rows x and the columns y, which are index vectors. */
    EBB_LINOP_INVERSE,       /* of a, which can be solved with. */
    EBB_LINOP_INTERPOLATION, /* First columns x, weights y and offsets z. flag: transposed. */
    EBB_LINOP_WITH_DIAGONAL, /* a, whose diagonal is known to be x. */
    EBB_LINOP_TOEPLITZ,      /* x is its first column. Any y is that of the inverse of it + z I. */
    EBB_LINOP_KINDS
} ebb_linop_kind;

struct ebb_linop {
    ebb_linop_kind kind;
    ebb_type type;
    const ebb_linop *a, *b;
    ebb_val x, y, z;
    bool flag;
    int states; /* Of a Matérn kernel on one dimension, its order plus 1/2. Otherwise 0. */
    ebb_covariance_fn *covariance;
    void *payload;
    void *origin; /* For a language binding: the object that this was read from. */
};

static inline int64_t ebb_linop_rows(const ebb_linop *a) {
    return a ? a->type.shape[a->type.rank - 2] : 0;
}

static inline int64_t ebb_linop_columns(const ebb_linop *a) {
    return a ? a->type.shape[a->type.rank - 1] : 0;
}

static inline const ebb_linop *ebb_linop_unscaled(const ebb_linop *a) {
    return a->kind == EBB_LINOP_SCALED ? a->a : a;
}

static inline bool ebb_linop_ends_in_diagonal(const ebb_linop *a) {
    return a->kind == EBB_LINOP_SUM && a->b->kind == EBB_LINOP_DIAG;
}

/* Whether `a` is there and the graph is sound; and whether it is square too. */
bool ebb_linop_usable(ebb_graph *g, const ebb_linop *a);
bool ebb_linop_is_square(ebb_graph *g, const char *operation, const ebb_linop *a);

/* A copy of `parts`, `rows` by `columns`. Its batch axes and element type are those of its
 * children and of `own`, the type of its values without their matrix axes, taken together. */
const ebb_linop *ebb_linop_make(ebb_graph *g, ebb_linop parts, const ebb_type *own, int64_t rows,
                                int64_t columns);

/* lower lower', where `lower` already has zeros above its diagonal, and so is not copied. */
const ebb_linop *ebb_linop_of_factor(ebb_graph *g, ebb_val lower);

const ebb_linop *ebb_linop_inverse(ebb_graph *g, const ebb_linop *a);
const ebb_linop *ebb_linop_with_diagonal(ebb_graph *g, const ebb_linop *a, ebb_val diagonal);

/* The part of x that `selection` picks along a negative `axis`. */
ebb_val ebb_take_selection(ebb_graph *g, ebb_val x, ebb_selection selection, int axis);
ebb_val ebb_selection_indices(ebb_graph *g, ebb_selection selection);

/* Some rows, with every column; and the same rows and columns. */
const ebb_linop *ebb_linop_take_rows(ebb_graph *g, const ebb_linop *a, ebb_selection rows);
const ebb_linop *ebb_linop_take_square(ebb_graph *g, const ebb_linop *a, ebb_selection both);

/* Applies `a` or its inverse to a matrix (..., n, k). */
typedef ebb_val ebb_linop_action(ebb_graph *g, const ebb_linop *a, ebb_val b, void *payload);

/* The action of a Kronecker product or of diagonal blocks, from that of their parts. */
ebb_val ebb_linop_act_by_parts(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_linop_action *act,
                               void *payload);

/* Checks b against `a`, and acts on it as a matrix even if it is a vector. */
ebb_val ebb_linop_act(ebb_graph *g, const char *operation, const ebb_linop *a, ebb_val b,
                      ebb_linop_action *act, void *payload);

/* The caller's policy, checked and with its defaults; and the way to tell it what was added. */
ebb_jitter ebb_jitter_policy(ebb_graph *g, const ebb_jitter *jitter, ebb_dtype dtype);
void ebb_note_jitter(ebb_graph *g, ebb_jitter *jitter, ebb_val added);

/* The Cholesky factor of a dense matrix under this policy, which may be NULL. */
ebb_val ebb_jittered_cholesky(ebb_graph *g, ebb_val a, ebb_jitter *jitter);

/* As ebb_linop_solve and ebb_linop_logdet, but a covariance is taken on trust to be symmetric. */
ebb_val ebb_symmetric_solve(ebb_graph *g, const ebb_linop *a, ebb_val b, ebb_jitter *jitter);
ebb_val ebb_symmetric_logdet(ebb_graph *g, const ebb_linop *a, ebb_jitter *jitter);

/* `matrix` gives (..., n, n), for n above 1, from `args`, of which the first is the n points. This
 * is its block at some of those points; or "no value" if its graph does not show that an entry
 * depends on its place only through its own two points. */
ebb_val ebb_pairwise_block(ebb_graph *g, const ebb_closure *matrix, const ebb_val *args,
                           ebb_val rows, ebb_val columns);

/* The result for one block of rows. */
typedef ebb_val ebb_block_fn(ebb_graph *g, ebb_selection rows, void *payload);

/* Both run `block` over `rows` rows, as many at a time as keep `width` elements a row in cache, and
 * keep nothing of a block for reverse mode. One sums its results; the other joins them along a
 * negative axis. */
ebb_val ebb_stream_sum(ebb_graph *g, int64_t rows, int64_t width, ebb_block_fn *block,
                       void *payload);
ebb_val ebb_stream_rows(ebb_graph *g, int64_t rows, int64_t width, ebb_block_fn *block,
                        void *payload, int axis);

#endif
