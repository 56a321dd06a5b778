/* Likelihoods and their gradients in plain C, for gcc to vectorise with libmvec. Each takes steps
 * of gradient ascent on an intercept and a slope, and leaves the last log likelihood in p[2]. */
#include <math.h>

void logistic_steps(double *p, const double *restrict x, const double *restrict y, int n,
                    int steps) {
    for (int step = 0; step < steps; step++) {
        double a = p[0], b = p[1], total = 0, da = 0, db = 0;
        for (int i = 0; i < n; i++) {
            double logit = a + b * x[i], odds = exp(logit), miss = y[i] - odds / (1 + odds);
            total += y[i] * logit - log1p(odds);
            da += miss;
            db += miss * x[i];
        }
        p[0] += da / n;
        p[1] += db / n;
        p[2] = total;
    }
}

void student_steps(double *p, const double *restrict x, const double *restrict y, int n,
                   int steps) {
    for (int step = 0; step < steps; step++) {
        double a = p[0], b = p[1], total = 0, da = 0, db = 0;
        for (int i = 0; i < n; i++) {
            double miss = y[i] - a - b * x[i], spread = 1 + miss * miss / 4;
            double pull = 1.25 * miss / spread;
            total -= 2.5 * log(spread);
            da += pull;
            db += pull * x[i];
        }
        p[0] += da / n;
        p[1] += db / n;
        p[2] = total;
    }
}
