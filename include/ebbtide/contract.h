/* Sums of products, as in NumPy. */
#ifndef EBBTIDE_CONTRACT_H
#define EBBTIDE_CONTRACT_H

#include "ebbtide/ops.h"

EBB_BEGIN_DECLS

EBB_API ebb_val ebb_dot(ebb_graph *g, ebb_val x, ebb_val y);
EBB_API ebb_val ebb_outer(ebb_graph *g, ebb_val x, ebb_val y); /* Of the flattened operands. */
EBB_API ebb_val ebb_kron(ebb_graph *g, ebb_val x, ebb_val y);

/* Sums over x_axes[i] paired with y_axes[i]. What is left of x comes first, then what is of y. */
EBB_API ebb_val ebb_tensordot(ebb_graph *g, ebb_val x, ebb_val y, const int *x_axes,
                              const int *y_axes, size_t naxes);

/* Such as "...ij,jk->...ik". Operands are contracted in pairs, smallest result first. */
EBB_API ebb_val ebb_einsum(ebb_graph *g, const char *formula, const ebb_val *operands,
                           size_t noperands);

/* result[i] = sum over j of x[i + j] * weights[j], for vectors, wherever all the weights fit. */
EBB_API ebb_val ebb_correlate(ebb_graph *g, ebb_val x, ebb_val weights);

EBB_END_DECLS
#endif
