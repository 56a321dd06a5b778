/* The right-hand sides that the C rivals solve. problems.py has the same ones. */
#ifndef BENCH_PROBLEMS_H
#define BENCH_PROBLEMS_H

#include <math.h>

enum { BODIES = 7 };

static inline void lorenz(const double *y, double *dy) {
    dy[0] = 10 * (y[1] - y[0]);
    dy[1] = y[0] * (28 - y[2]) - y[1];
    dy[2] = y[0] * y[1] - 8.0 / 3 * y[2];
}

static inline void lotka_volterra(const double *y, double *dy) {
    dy[0] = 1.5 * y[0] - y[0] * y[1];
    dy[1] = y[0] * y[1] - 3 * y[1];
}

/* Positions x, positions y, then the velocities. Body j has mass j + 1. */
static inline void pleiades(const double *state, double *rates) {
    const double *x = state, *y = state + BODIES;
    double *ax = rates + 2 * BODIES, *ay = rates + 3 * BODIES;
    for (int i = 0; i < 2 * BODIES; i++) {
        rates[i] = state[2 * BODIES + i];
        ax[i] = 0;
    }
    for (int i = 0; i < BODIES; i++) {
        for (int j = 0; j < i; j++) {
            double dx = x[j] - x[i], dy = y[j] - y[i], square = dx * dx + dy * dy;
            double pull = 1 / (square * sqrt(square));
            ax[i] += (j + 1) * (pull * dx);
            ay[i] += (j + 1) * (pull * dy);
            ax[j] -= (i + 1) * (pull * dx);
            ay[j] -= (i + 1) * (pull * dy);
        }
    }
}

static inline void robertson(const double *y, double *dy) {
    double slow = 0.04 * y[0], medium = 1e4 * y[1] * y[2], fast = 3e7 * y[1] * y[1];
    dy[0] = medium - slow;
    dy[1] = slow - medium - fast;
    dy[2] = fast;
}

static inline void hires(const double *y, double *dy) {
    double reaction = 280 * y[5] * y[7];
    dy[0] = -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007;
    dy[1] = 1.71 * y[0] - 8.75 * y[1];
    dy[2] = -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4];
    dy[3] = 8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3];
    dy[4] = -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6];
    dy[5] = -reaction + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6];
    dy[6] = reaction - 1.81 * y[6];
    dy[7] = -dy[6];
}

#endif
