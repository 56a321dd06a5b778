/* An outside program: it exits with 0 if the slope of sin at 1 is cos 1. */
#include <math.h>
#include <stdio.h>

#include <ebbtide/function.h>
#include <ebbtide/ops.h>
#include <ebbtide/transform.h>

static void slope_of_sin(ebb_graph *g, const ebb_val *args, ebb_val *results, void *unused) {
    (void)unused;
    ebb_graph *inner = ebb_nest(g);
    ebb_val y = ebb_sin(inner, ebb_input(inner, ebb_type_of(g, args[0])));
    ebb_value_and_grad(g, ebb_nest_close(inner, &y, 1), args, NULL, &y, results);
}

int main(void) {
    ebb_context *ctx = NULL;
    ebb_fn *fn = NULL;
    ebb_array *x = NULL, *slope = NULL;
    const double one = 1;
    bool failed = ebb_context_new(&ctx) ||
                  ebb_fn_new(ctx, "slope_of_sin", slope_of_sin, 1, 1, NULL, NULL, &fn) ||
                  ebb_array_new(ctx, ebb_type_make(EBB_F64, 0, NULL), &one, &x) ||
                  ebb_fn_call(fn, &x, &slope);
    if (failed)
        fprintf(stderr, "%s\n", ebb_last_error());
    else
        failed = fabs(*(double *)ebb_array_data(slope) - cos(1)) > 1e-15;
    ebb_array_release(slope);
    ebb_array_release(x);
    ebb_fn_free(fn);
    return ebb_context_free(ctx) || failed;
}
