/* Paths of geometric Brownian motion, dx = r x dt + x dW / 2, of which only the mean and
 * variance are kept, and the mean's derivative in r. The argument is the number of paths. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "ebbtide/ops.h"
#include "ebbtide/random.h"
#include "ebbtide/sde.h"
#include "ebbtide/transform.h"

enum { ROWS = 4 };

/* (x, t) -> factor x, with the given rank. */
static ebb_closure *proportional(ebb_graph *g, ebb_val factor, int rank) {
    const int64_t ones[] = {1, 1};
    ebb_graph *inner = ebb_nest(g);
    ebb_val x = ebb_input(inner, ebb_type_make(EBB_F64, 1, ones));
    ebb_input(inner, ebb_type_make(EBB_F64, 0, NULL));
    ebb_val value = ebb_reshape(inner, ebb_mul(inner, factor, x), rank, ones);
    return ebb_nest_close(inner, &value, 1);
}

/* r -> (means, variances) */
static ebb_closure *moments(ebb_graph *outer, int64_t paths) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val rate = ebb_input(g, ebb_type_make(EBB_F64, 0, NULL));
    ebb_sde sde = {.size = sizeof sde, .dt = 1. / 32, .tmax = 1, .chunk_size = 32 / ROWS};
    sde.scheme = EBB_SDE_WAGNER_PLATEN;
    sde.drift = proportional(g, rate, 1);
    sde.noise = proportional(g, ebb_float(g, 0.5), 2);
    ebb_val key = ebb_random_key(g, ebb_int(g, 0));
    ebb_val starts = ebb_full(g, ebb_type_make(EBB_F64, 2, (int64_t[]){paths, 1}), 1);
    ebb_val results[EBB_SDE_NRESULTS];
    ebb_sde_statistics(g, &sde, NULL, key, starts, (ebb_val){0}, results);
    return ebb_nest_close(g, (ebb_val[]){results[EBB_SDE_MEAN], results[EBB_SDE_VARIANCE]}, 2);
}

static ebb_status simulate(ebb_context *ctx, double rate, int64_t paths, ebb_array *results[3]) {
    ebb_graph *g = NULL;
    ebb_status status = ebb_graph_open(ctx, "simulate", &g);
    if (status)
        return status;
    ebb_val argument = ebb_float_as(g, EBB_F64, rate), direction = ebb_float_as(g, EBB_F64, 1);
    ebb_val outputs[4] = {{0}}; /* The two results, then their derivatives. */
    ebb_jvp(g, moments(g, paths), &argument, &direction, outputs, outputs + 2);
    ebb_closure *program = NULL;
    status = ebb_graph_close(g, outputs, 3, &program);
    if (!status)
        status = ebb_run(program, NULL, NULL, results);
    ebb_closure_release(program);
    return status;
}

int main(int argc, char **argv) {
    const int64_t paths = argc > 1 ? strtol(argv[1], NULL, 10) : 100000;
    const double rate = 0.25;
    ebb_context *ctx = NULL;
    ebb_array *results[3] = {NULL};
    if (ebb_context_new(&ctx) || simulate(ctx, rate, paths, results)) {
        fprintf(stderr, "%s\n", ebb_last_error());
        ebb_context_free(ctx);
        return 1;
    }
    const double *mean = ebb_array_data(results[0]), *variance = ebb_array_data(results[1]);
    const double *slope = ebb_array_data(results[2]);
    printf("time  mean (exact)     variance (exact)  d mean / dr (exact)\n");
    for (int row = 0; row < ROWS; row++) {
        double t = (row + 1.0) / ROWS, growth = exp(rate * t);
        printf("%.2f  %.4f (%.4f)  %.4f (%.4f)   %.4f (%.4f)\n", t, mean[row], growth,
               variance[row], growth * growth * expm1(t / 4), slope[row], t * growth);
    }
    for (int i = 0; i < 3; i++)
        ebb_array_release(results[i]);
    ebb_context_free(ctx);
    return 0;
}
