/* The gradient of a logistic likelihood through the C interface, for bench/wide/c_cases.py. */
#include <string.h>

#include <ebbtide/function.h>
#include <ebbtide/ops.h>
#include <ebbtide/special.h>
#include <ebbtide/transform.h>

enum { WEIGHTS, DESIGN, NARGS };

/* They last as long as the process. */
static ebb_context *ctx;
static ebb_array *arrays[NARGS];
static ebb_fn *function;
static ebb_runner *runner;

static void gradient(ebb_graph *g, const ebb_val *args, ebb_val *results, void *unused) {
    (void)unused;
    ebb_graph *f = ebb_nest(g);
    ebb_val weights = ebb_input(f, ebb_type_of(g, args[WEIGHTS]));
    ebb_val loss = ebb_sum(f, ebb_softplus(f, ebb_matmul(f, args[DESIGN], weights)));
    ebb_value_and_grad(g, ebb_nest_close(f, &loss, 1), args, NULL, &loss, results);
}

static ebb_status make_runner(void) {
    ebb_graph *g = NULL;
    ebb_closure *closure = NULL;
    ebb_val args[NARGS], result;
    ebb_status status = ebb_graph_open(ctx, "gradient", &g);
    if (status)
        return status;
    for (int i = 0; i < NARGS; i++)
        args[i] = ebb_input(g, ebb_array_type(arrays[i]));
    gradient(g, args, &result, NULL);
    if (!(status = ebb_graph_close(g, &result, 1, &closure)))
        status = ebb_runner_new(closure, NULL, &runner);
    ebb_closure_release(closure);
    return status;
}

int prepare(const double *weights, const double *design, int rows, int columns) {
    const int64_t shape[] = {rows, columns};
    return (!ctx && ebb_context_new(&ctx)) ||
           ebb_array_new(ctx, ebb_type_make(EBB_F64, 1, shape + 1), weights, &arrays[WEIGHTS]) ||
           ebb_array_new(ctx, ebb_type_make(EBB_F64, 2, shape), design, &arrays[DESIGN]) ||
           ebb_fn_new(ctx, "gradient", gradient, NARGS, 1, NULL, NULL, &function) || make_runner();
}

int by_runner(void *slopes) {
    const void *args[] = {ebb_array_data(arrays[WEIGHTS]), ebb_array_data(arrays[DESIGN])};
    return ebb_runner_call(runner, args, &slopes);
}

/* This traces and differentiates at every call. */
int by_function(void *slopes) {
    ebb_array *result = NULL;
    ebb_status status = ebb_fn_call(function, arrays, &result);
    if (!status)
        memcpy(slopes, ebb_array_data(result),
               (size_t)ebb_type_size(ebb_array_type(result)) * sizeof(double));
    ebb_array_release(result);
    return status;
}
