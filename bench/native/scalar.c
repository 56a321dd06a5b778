/* Scalar work in plain C. Each loop feeds on its last result, as a solver or a sampler does. */
#include "problems.h"

static inline void rk4(void (*rates)(const double *, double *), int n, double *y, double h,
                       int steps) {
    double k[4][4 * BODIES], at[4 * BODIES];
    for (int step = 0; step < steps; step++) {
        rates(y, k[0]);
        for (int stage = 1; stage < 4; stage++) {
            for (int i = 0; i < n; i++)
                at[i] = y[i] + (stage == 3 ? h : h / 2) * k[stage - 1][i];
            rates(at, k[stage]);
        }
        for (int i = 0; i < n; i++)
            y[i] += h / 6 * (k[0][i] + 2 * k[1][i] + 2 * k[2][i] + k[3][i]);
    }
}

void lorenz_steps(double *restrict y, int steps) {
    rk4(lorenz, 3, y, 1e-4, steps);
}

void pleiades_steps(double *restrict y, int steps) {
    rk4(pleiades, 4 * BODIES, y, 1e-5, steps);
}

/* Gradient ascent on the density of against_c.py, differentiated by hand. */
void density_steps(double *restrict p, int steps) {
    for (int step = 0; step < steps; step++) {
        double rate = exp(p[1]), z = (p[0] - 1.5) * rate, odds = exp(p[2] + p[0]);
        double pull = -5 * z / (4 + z * z), chance = odds / (1 + odds);
        double slopes[] = {pull * rate + 3 - 10 * chance, pull * z + 3 - 2 * rate,
                           3 - 10 * chance - p[2]};
        for (int i = 0; i < 3; i++)
            p[i] += 1e-5 * slopes[i];
    }
}
