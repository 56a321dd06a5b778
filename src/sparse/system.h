/* Linear systems whose matrix is a Jacobian, solved as its pattern allows. A matrix is given as a
 * map: a closure that is linear in its one argument, a vector, and gives one of the same type. */
#ifndef EBB_SPARSE_SYSTEM_H
#define EBB_SPARSE_SYSTEM_H

#include "ebbtide/linalg.h"
#include "graph/graph.h"

typedef enum {
    EBB_STRUCTURE_DENSE, /* These are left to the caller. */
    EBB_STRUCTURE_SPARSE,
    EBB_STRUCTURE_FREE, /* Of matrices: it is solved by GMRES. */
    EBB_STRUCTURE_LOCAL /* Likewise, with sparse factors of its local part for a preconditioner. */
} ebb_structure_kind;

/* How to solve systems of one pattern. */
typedef struct {
    ebb_structure_kind kind;
    int64_t nfactors, ncolours; /* These and the constants below are for those with factors. */
    ebb_val plan, colours, long_rows;
} ebb_structure;

static inline bool ebb_has_factors(const ebb_structure *s) {
    return s->kind == EBB_STRUCTURE_SPARSE || s->kind == EBB_STRUCTURE_LOCAL;
}

static inline bool ebb_is_dense_solver(ebb_linear_solver choice) {
    return choice == EBB_LINEAR_DENSE || (choice >= EBB_LINEAR_QR && choice <= EBB_LINEAR_SVD);
}

/* Whether a system of this size is worth analysing. If not, it is dense. */
bool ebb_seeks_structure(int64_t size, ebb_linear_solver choice);

/* For the Jacobian of f's one result in its first argument, whatever its arguments are. */
ebb_structure ebb_structure_of(ebb_graph *g, const ebb_closure *f, ebb_linear_solver choice);

/* Likewise, for a caller that can recover from a solve that fails, and so may iterate sooner. */
ebb_structure ebb_structure_for_steps(ebb_graph *g, const ebb_closure *f, ebb_linear_solver choice);

/* Likewise, if the Jacobian has at most so many entries; and otherwise dense. */
ebb_structure ebb_structure_within(ebb_graph *g, const ebb_closure *f, int64_t most_entries);

/* That Jacobian at `args`, as a map. */
ebb_closure *ebb_linearised(ebb_graph *outer, const ebb_closure *f, const ebb_val *args);

/* The few products that hold every entry of a map that has the pattern, or part of it. They are
 * linear in the map, so those of a sum are a sum. A scalar if the structure is free of matrices. */
ebb_val ebb_compress(ebb_graph *g, const ebb_structure *s, const ebb_closure *map);

/* A vector of f64, through which no derivative passes. */
ebb_val ebb_factorise_compressed(ebb_graph *g, const ebb_structure *s, ebb_val products);
ebb_val ebb_blank_sparse_factors(ebb_graph *g, const ebb_structure *s);

/* map^-1 b, which is not finite if that fails. A sparse solve needs the map only for its
 * derivative: if it is NULL, the matrix is a constant. */
ebb_val ebb_solve_structured(ebb_graph *g, const ebb_structure *s, ebb_val factors,
                             const ebb_closure *map, ebb_val b);

/* The shortest x that brings a x nearest to b, a vector or a matrix. It is not finite if `a` does
 * not suit the solver. LU and Cholesky take a tall matrix by its normal equations. */
ebb_val ebb_solve_dense(ebb_graph *g, ebb_linear_solver solver, double cutoff, ebb_val a,
                        ebb_val b);

/* All three steps for a map. */
ebb_val ebb_solve_map(ebb_graph *g, const ebb_structure *s, const ebb_closure *map, ebb_val b);

#endif
