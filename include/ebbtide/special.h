/* Special functions, as graph operations with derivatives. All but gamma, zeta, polygamma and
 * the incomplete functions fuse and vectorise.
 *
 * Operands broadcast and are promoted, and integers become floats. Names and values at the edges
 * follow SciPy; outside its domain a function gives NaN. */
#ifndef EBBTIDE_SPECIAL_H
#define EBBTIDE_SPECIAL_H

#include "ebbtide/graph.h"

EBB_BEGIN_DECLS

EBB_API ebb_val ebb_expit(ebb_graph *g, ebb_val x); /* 1 / (1 + exp(-x)) */
EBB_API ebb_val ebb_log_expit(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_logit(ebb_graph *g, ebb_val p);
EBB_API ebb_val ebb_softplus(ebb_graph *g, ebb_val x); /* log(1 + exp(x)) */
EBB_API ebb_val ebb_log1mexp(ebb_graph *g, ebb_val x); /* log(1 - exp(-x)), for x >= 0 */

/* Over the given axes, which only logsumexp removes. Terms of minus infinity count for nothing,
 * in derivatives too. */
EBB_API ebb_val ebb_logsumexp(ebb_graph *g, ebb_val x, const int *axes, size_t naxes);
EBB_API ebb_val ebb_softmax(ebb_graph *g, ebb_val x, const int *axes, size_t naxes);
EBB_API ebb_val ebb_log_softmax(ebb_graph *g, ebb_val x, const int *axes, size_t naxes);

/* x log(y) and x log(1 + y), which are 0 where x is 0; -x log(x); and x log(x / y). */
EBB_API ebb_val ebb_xlogy(ebb_graph *g, ebb_val x, ebb_val y);
EBB_API ebb_val ebb_xlog1py(ebb_graph *g, ebb_val x, ebb_val y);
EBB_API ebb_val ebb_entr(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_rel_entr(ebb_graph *g, ebb_val x, ebb_val y);

EBB_API ebb_val ebb_erfinv(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_erfcx(ebb_graph *g, ebb_val x); /* exp(x^2) erfc(x) */

/* The standard normal's distribution function, its logarithm, and the inverses of the two. */
EBB_API ebb_val ebb_ndtr(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_log_ndtr(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_ndtri(ebb_graph *g, ebb_val p);
EBB_API ebb_val ebb_ndtri_exp(ebb_graph *g, ebb_val log_p);

/* log(ndtr(high) - ndtr(low)), right in both tails. */
EBB_API ebb_val ebb_log_ndtr_between(ebb_graph *g, ebb_val low, ebb_val high);

EBB_API ebb_val ebb_lgamma(ebb_graph *g, ebb_val x); /* log |gamma(x)| */
EBB_API ebb_val ebb_gammasgn(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_gamma(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_digamma(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_polygamma(ebb_graph *g, int order, ebb_val x);
EBB_API ebb_val ebb_zeta(ebb_graph *g, ebb_val s, ebb_val q); /* Hurwitz's, for s > 1 and q > 0. */
EBB_API ebb_val ebb_betaln(ebb_graph *g, ebb_val a, ebb_val b);
EBB_API ebb_val ebb_multigammaln(ebb_graph *g, ebb_val a, int dimension);

/* Regularised incomplete functions, whose shapes have first derivatives only. */
EBB_API ebb_val ebb_gammainc(ebb_graph *g, ebb_val a, ebb_val x);
EBB_API ebb_val ebb_gammaincc(ebb_graph *g, ebb_val a, ebb_val x);
EBB_API ebb_val ebb_betainc(ebb_graph *g, ebb_val a, ebb_val b, ebb_val x);

/* Modified Bessel functions times exp(-|x|). */
EBB_API ebb_val ebb_i0e(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_i1e(ebb_graph *g, ebb_val x);

/* Activations. The derivative of relu at 0 is 0, and relu keeps an integer type. */
EBB_API ebb_val ebb_relu(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_silu(ebb_graph *g, ebb_val x);
EBB_API ebb_val ebb_elu(ebb_graph *g, ebb_val x, ebb_val alpha);
EBB_API ebb_val ebb_gelu(ebb_graph *g, ebb_val x, bool approximate);

EBB_END_DECLS
#endif
