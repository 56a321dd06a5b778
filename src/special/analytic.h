/* Special functions that go on into the complex plane, and spherical harmonics. A real argument
 * gives the real function. */
#ifndef EBB_SPECIAL_ANALYTIC_H
#define EBB_SPECIAL_ANALYTIC_H

#include "graph/graph.h"

/* The branch that is cut along the negative axis alone, so NaN for a negative real number. */
ebb_val ebb_loggamma(ebb_graph *g, ebb_val z);

ebb_val ebb_analytic_gamma(ebb_graph *g, ebb_val z);
ebb_val ebb_analytic_digamma(ebb_graph *g, ebb_val z);
ebb_val ebb_analytic_erf(ebb_graph *g, ebb_val z);
ebb_val ebb_analytic_erfc(ebb_graph *g, ebb_val z);
ebb_val ebb_analytic_erfcx(ebb_graph *g, ebb_val z);

ebb_val ebb_wofz(ebb_graph *g, ebb_val z); /* exp(-z^2) erfc(-i z), which is always complex. */

/* With Condon and Shortley's phase. 0 where |m| > n, and NaN past a degree of a million. */
ebb_val ebb_spherical_harmonic(ebb_graph *g, ebb_val n, ebb_val m, ebb_val polar, ebb_val azimuth);

#endif
