#include "sde/legendre.h"

#include <math.h>

enum { MOST_NODES = (3 * EBB_LEGENDRE_MOST + 1) / 2 };

/* P_0(x) to P_degree(x). */
static void legendre(double x, int degree, double *p) {
    p[0] = 1;
    p[1] = x;
    for (int n = 1; n < degree; n++)
        p[n + 1] = ((2 * n + 1) * x * p[n] - n * p[n - 1]) / (n + 1);
}

/* One row of each table, at Gauss's node `index` of `nodes`. */
static void fill_row(int index, int nodes, int count, double *heights, double *slopes) {
    double p[MOST_NODES + 1], x = cos(M_PI * (index + 0.75) / (nodes + 0.5)), derivative = 1;
    for (int iteration = 0; iteration < 6; iteration++) {
        legendre(x, nodes, p);
        derivative = nodes * (x * p[nodes] - p[nodes - 1]) / (x * x - 1);
        x -= p[nodes] / derivative;
    }
    double weight = 1 / ((1 - x * x) * derivative * derivative);
    for (int n = 0; n < count; n++) {
        double norm = sqrt(2 * n + 1);
        heights[n] = n == 0 ? (x + 1) / 2 : (p[n + 1] - p[n - 1]) / (2 * norm);
        slopes[n] = weight * norm * p[n];
    }
}

static ebb_val table(ebb_graph *g, int rank, const int64_t *shape, double *data, ebb_dtype dtype) {
    return ebb_convert(g, ebb_table(g, ebb_type_make(EBB_F64, rank, shape), data), dtype);
}

ebb_legendre ebb_legendre_tables(ebb_graph *g, int count, ebb_dtype dtype) {
    int n = count, nodes = (3 * n + 1) / 2; /* Exact for the product of three paths. */
    double *heights = ebb_graph_alloc(g, 2 * nodes * n + n * n * n, sizeof *heights);
    if (!heights)
        return (ebb_legendre){ebb_poison(), ebb_poison(), ebb_poison(), 0};
    double *slopes = heights + nodes * n, *triples = slopes + nodes * n;
#define TRIPLE(a, b, c) triples[((a)*n + (b)) * n + (c)]
    for (int q = 0; q < nodes; q++) {
        const double *before = heights + q * n;
        fill_row(q, nodes, n, heights + q * n, slopes + q * n);
        for (int a = 0; a < n; a++)
            for (int b = 0; b < n; b++)
                for (int c = 0; c < n; c++)
                    TRIPLE(a, b, c) += before[a] * slopes[q * n + b] * ((c == 0) - before[c]);
    }
    /* The Lie part of a triple integral over three different noises has a variance of 1/18. */
    double trace[EBB_LEGENDRE_MOST] = {0.5}, lacking = 1. / 18;
    for (int a = 0; a < n; a++) {
        for (int b = 0; b < n; b++) {
            trace[b] -= TRIPLE(a, a, b) + TRIPLE(b, a, a) - 2 * TRIPLE(a, b, a);
            for (int c = 0; c < n; c++) {
                double lie = 2 * (TRIPLE(a, b, c) + TRIPLE(c, b, a)) - TRIPLE(a, c, b) -
                             TRIPLE(b, a, c) - TRIPLE(b, c, a) - TRIPLE(c, a, b);
                lacking -= lie * lie / 36;
            }
        }
    }
#undef TRIPLE
    /* Taking the Lie part keeps a third of the variance of white noise. */
    ebb_legendre tables = {.tail = sqrt(3 * lacking)};
    int64_t shape[] = {nodes, n};
    tables.heights = table(g, 2, shape, heights, dtype);
    tables.slopes = table(g, 2, shape, slopes, dtype);
    tables.trace = table(g, 1, shape + 1, trace, dtype);
    return tables;
}
