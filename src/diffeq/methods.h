/* Methods, as data. */
#ifndef EBB_DIFFEQ_METHODS_H
#define EBB_DIFFEQ_METHODS_H

#include "ebbtide/diffeq.h"

enum { EBB_MAX_STAGES = 14, EBB_MAX_DEGREE = 6 };

typedef double ebb_stage_row[EBB_MAX_STAGES];

/* With increments k_i: stage i is at t + c_i h and y + sum a_ij k_j, the step ends at
 * y + sum b_i k_i, and its error is about sum e_i k_i. */
typedef struct {
    int stages;
    bool fsal;    /* The last stage is at the step's end, so it is the next step's first. */
    double gamma; /* The diagonal of a, after the first stage of an ESDIRK method. */
    ebb_stage_row c, b, e;
    ebb_stage_row a[EBB_MAX_STAGES];
    /* ESDIRK: k_i is first guessed as sum link_ij k_j. Rosenbrock: the matrix C. */
    const ebb_stage_row *link;
    const ebb_stage_row *explicit_a; /* ESDIRK: `a` for a term that is taken explicitly. */
    const double *explicit_b, *explicit_c, *explicit_e; /* NULL: the same as b, c and e. */
    const double *shares; /* If the diagonal varies: each stage's, as a share of gamma. */
    ebb_stage_row d;      /* Rosenbrock: the weights of df/dt. */
    /* A fraction s into the step, k_i has weight sum dense_ij s^(j + 1). With a degree of 0, the
     * interpolant is Hermite's cubic, with the first and last stages for slopes. */
    int degree;
    double dense[EBB_MAX_STAGES][EBB_MAX_DEGREE];
} ebb_tableau;

extern const ebb_tableau ebb_euler, ebb_heun, ebb_midpoint, ebb_ralston, ebb_bosh3, ebb_tsit5,
    ebb_dopri5, ebb_dopri8;
extern const ebb_tableau ebb_implicit_euler, ebb_kvaerno3, ebb_kvaerno4, ebb_kvaerno5, ebb_rodas5p;
/* Only an interpolant, for ESDIRK methods. Its stages are the step's change, the slopes at its two
 * ends, and the size of a bulge that alters neither. */
extern const ebb_tableau ebb_hermite_quartic;

extern const ebb_tableau ebb_kencarp3, ebb_kencarp4, ebb_kencarp5, ebb_sil3;

typedef struct ebb_levy_tableau ebb_levy_tableau;

extern const ebb_levy_tableau ebb_sea, ebb_sra1, ebb_shark, ebb_general_shark, ebb_spark,
    ebb_slow_rk;

#endif
