/* Stochastic Runge-Kutta methods that use the space-time Levy area H as well as the increment W.
 *
 * Each stage gives three terms: h f, g W and g H. A method for additive noise takes g only at the
 * unmoved y, in its first stage and its last. Terms that have no weight are never computed. */
#include "diffeq/stages.h"

enum { MOST_STAGES = 7 };
enum { DRIFT = 0, INCREMENT = MOST_STAGES, AREA = 2 * MOST_STAGES, TERMS = 3 * MOST_STAGES };

struct ebb_levy_tableau {
    int stages;
    double c[MOST_STAGES], a[MOST_STAGES][TERMS], b[TERMS], e[TERMS];
};

/* Foster, dos Reis and Strange (2023), like all that follow but SRA1. */
const ebb_levy_tableau ebb_sea = {
    .stages = 3,
    .c = {0, 0, 1},
    .a = {{0}, {[INCREMENT] = 0.5, [AREA] = 1}},
    .b = {0, 1, [INCREMENT] = 0.5, 0, 0.5, [AREA] = 1, 0, -1},
};

/* Roessler (2010). */
const ebb_levy_tableau ebb_sra1 = {
    .stages = 3,
    .c = {0, 0.75, 1},
    .a = {{0}, {0.75, [INCREMENT] = 0.75, [AREA] = 1.5}},
    .b = {1. / 3, 2. / 3, [INCREMENT] = 0.5, 0, 0.5, [AREA] = 1, 0, -1},
    .e = {-2. / 3, 2. / 3},
};

const ebb_levy_tableau ebb_shark = {
    .stages = 4,
    .c = {0, 0, 5. / 6, 1},
    .a = {{0}, {[AREA] = 1}, {0, 5. / 6, [INCREMENT] = 5. / 6, [AREA] = 1}},
    .b = {0, 0.4, 0.6, [INCREMENT] = 0.5, 0, 0, 0.5, [AREA] = 1, 0, 0, -1},
    .e = {0, -0.6, 0.6},
};

const ebb_levy_tableau ebb_general_shark = {
    .stages = 3,
    .c = {0, 0, 5. / 6},
    .a = {{0}, {[AREA] = 1}, {0, 5. / 6, [INCREMENT] = 0, 5. / 6, [AREA] = 1}},
    .b = {0, 0.4, 0.6, [INCREMENT] = 0, 0.4, 0.6, [AREA] = 0, 1.2, -1.2},
};

#define ROOT_3 1.7320508075688772
#define INNER (ROOT_3 / 3)
#define OUTER ((1 - INNER) / 2)

const ebb_levy_tableau ebb_spark = {
    .stages = 3,
    .c = {0, 0.5, 1},
    .a = {{0}, {0.5, [INCREMENT] = 0.5, [AREA] = ROOT_3}, {0, 1, [INCREMENT] = 0, 1}},
    .b = {OUTER, INNER, OUTER, [INCREMENT] = OUTER, INNER, OUTER, [AREA] = 1, 0, -1},
    .e = {-INNER / 2, INNER, -INNER / 2, [INCREMENT] = -INNER / 2, INNER, -INNER / 2, [AREA] = 1, 0,
          -1},
};

const ebb_levy_tableau ebb_slow_rk = {
    .stages = 7,
    .c = {0, 0.5, 0.5, 0.5, 0.5, 0.75, 1},
    .a = {{0},
          {0.5},
          {0.5, [INCREMENT + 1] = 0.5},
          {0.5, [INCREMENT + 2] = 0.5},
          {0.5, [INCREMENT + 3] = 1},
          {0.75, [INCREMENT + 3] = 0.75, [AREA + 3] = 1.5},
          {1, [INCREMENT + 2] = 0.5}},
    .b = {1. / 3, [DRIFT + 5] = 2. / 3, [INCREMENT + 1] = 1. / 6, 1. / 3, 1. / 3, 1. / 6,
          [AREA + 3] = 2, [AREA + 6] = -2},
};

void ebb_levy_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    const ebb_levy_tableau *m = plan->scheme->levy;
    size_t n = plan->ny;
    const ebb_val *area = step->dx + ebb_closure_noutputs(plan->problem->control);
    ebb_val *k = ebb_ode_list(g, plan, (TERMS + 1) * n), *y = k + TERMS * n;
    ebb_copy_values(y, step->y, n);
    for (int stage = 0; stage < m->stages; stage++) {
        for (size_t i = 0; stage && i < n; i++)
            y[i] = ebb_add(g, step->y[i], ebb_weighted_sum(g, m->a[stage], TERMS, k + i, n));
        ebb_val t = ebb_add(g, step->t, ebb_scale(g, step->h, m->c[stage]));
        ebb_val *drift = k + (DRIFT + stage) * n;
        ebb_ode_rates(g, plan, step, t, y, drift);
        for (size_t i = 0; i < n; i++)
            drift[i] = ebb_times_scalar(g, drift[i], step->h);
        ebb_ode_product(g, plan, step, t, y, step->dx, k + (INCREMENT + stage) * n);
        ebb_ode_product(g, plan, step, t, y, area, k + (AREA + stage) * n);
    }
    for (size_t i = 0; i < n; i++) {
        step->stages[i] = ebb_weighted_sum(g, m->b, TERMS, k + i, n);
        step->y1[i] = ebb_add(g, step->y[i], step->stages[i]);
        step->error[i] = ebb_weighted_sum(g, m->e, TERMS, k + i, n);
    }
}
