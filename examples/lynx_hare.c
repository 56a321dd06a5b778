/* Fits 2,304 different predator-prey models to the Hudson's Bay lynx and hare counts: the search of
 * lynx_hare.py, from C. An argument limits the number of models.
 *
 * The counts are thousands of pelts bought by the Hudson's Bay Company from 1900 to 1920, as
 * posteriordb gives them (BSD 3-Clause licence, copyright 2011-2024 the Stan Developers and their
 * Assignees). */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <ebbtide/control.h>
#include <ebbtide/diffeq.h>
#include <ebbtide/function.h>
#include <ebbtide/linalg.h>
#include <ebbtide/ops.h>
#include <ebbtide/transform.h>

enum { YEARS = 21, PARTS = 4, PARAMETERS = 10, ITERATIONS = 12, MODELS = 6 * 8 * 8 * 6 };

static const double pelts[YEARS][2] = {
    {30, 4},     {47.2, 6.1},  {70.2, 9.8},  {77.4, 35.2}, {36.3, 59.4}, {20.6, 41.7},
    {18.1, 19},  {21.4, 13},   {22, 8.3},    {25.4, 9.1},  {27.1, 7.4},  {40.3, 8},
    {57, 12.3},  {76.6, 19.5}, {52.3, 45.7}, {19.5, 51.1}, {11.2, 29.7}, {7.6, 15.8},
    {14.6, 9.7}, {16.2, 10.1}, {24.7, 8.6}};
static const double units[2] = {30, 20}; /* Thousands of hares in x = 1, and of lynxes in y = 1. */

/* x'/x = a growth - b y losses, and y'/y = c x meals - d deaths. These are a, b, c, d, the k of
 * each factor, and the first x and y. */
static const double guess[PARAMETERS] = {0.55, 0.55, 0.8, 0.8, 0.05, 0.05, 0.05, 0.05, 1.1, 0.3};

/* A factor is a form applied to one measure z of the populations. */
typedef enum { ONE, FALLING, RISING, SATURATING, THRESHOLD, DECAYING } form;
typedef enum { X, Y, X_PLUS_Y, X_SQUARED, Y_SQUARED, ROOT_X, LOG_X, OVER_X } measure;
typedef struct {
    form form;
    measure measure;
    const char *text;
} factor;

static const factor growth[] = {{ONE, X, "1"},
                                {FALLING, X, "1 - k x"},
                                {FALLING, X_SQUARED, "1 - k x^2"},
                                {FALLING, ROOT_X, "1 - k sqrt x"},
                                {FALLING, LOG_X, "1 - k log x"},
                                {THRESHOLD, X, "x / (k + x)"}};
static const factor encounters[] = {{ONE, X, "1"},
                                    {SATURATING, X, "1 / (1 + k x)"},
                                    {SATURATING, Y, "1 / (1 + k y)"},
                                    {SATURATING, X_PLUS_Y, "1 / (1 + k (x + y))"},
                                    {THRESHOLD, X, "x / (k + x)"},
                                    {THRESHOLD, Y, "y / (k + y)"},
                                    {DECAYING, X, "exp(-k x)"},
                                    {DECAYING, Y, "exp(-k y)"}};
static const factor deaths[] = {{ONE, X, "1"},
                                {RISING, Y, "1 + k y"},
                                {RISING, Y_SQUARED, "1 + k y^2"},
                                {RISING, OVER_X, "1 + k / x"},
                                {SATURATING, X, "1 / (1 + k x)"},
                                {SATURATING, Y, "1 / (1 + k y)"}};

typedef struct {
    const factor *parts[PARTS];
    double score, parameters[PARAMETERS];
} model;

static model numbered(int n) {
    return (model){.parts = {&growth[n / 384], &encounters[n / 48 % 8], &encounters[n / 6 % 8],
                             &deaths[n % 6]}};
}

static ebb_val measured(ebb_graph *g, measure which, ebb_val x, ebb_val y) {
    switch (which) {
    case X: return x;
    case Y: return y;
    case X_PLUS_Y: return ebb_add(g, x, y);
    case X_SQUARED: return ebb_square(g, x);
    case Y_SQUARED: return ebb_square(g, y);
    case ROOT_X: return ebb_sqrt(g, x);
    case LOG_X: return ebb_log(g, x);
    default: return ebb_div(g, ebb_float(g, 1), x);
    }
}

static ebb_val factor_value(ebb_graph *g, const factor *f, ebb_val x, ebb_val y, ebb_val k) {
    ebb_val one = ebb_float(g, 1), z = measured(g, f->measure, x, y), kz = ebb_mul(g, k, z);
    switch (f->form) {
    case FALLING: return ebb_sub(g, one, kz);
    case RISING: return ebb_add(g, one, kz);
    case SATURATING: return ebb_div(g, one, ebb_add(g, one, kz));
    case THRESHOLD: return ebb_div(g, z, ebb_add(g, k, z));
    case DECAYING: return ebb_exp(g, ebb_neg(g, kz));
    default: return one;
    }
}

static ebb_val vector(ebb_graph *g, int64_t length, const double *values) {
    return ebb_table(g, ebb_type_make(EBB_F64, 1, &length), values);
}

/* (t, log x and log y) -> their rates. It captures the parameters `p`. */
static ebb_closure *trace_field(ebb_graph *outer, const model *m, ebb_val p) {
    ebb_graph *g = ebb_nest(outer);
    ebb_input(g, ebb_type_make(EBB_F64, 0, NULL));
    ebb_val state = ebb_exp(g, ebb_input(g, ebb_type_make(EBB_F64, 1, (int64_t[]){2})));
    ebb_val x = ebb_at(g, state, 0), y = ebb_at(g, state, 1), terms[PARTS], rates[2];
    for (int i = 0; i < PARTS; i++) {
        ebb_val value = factor_value(g, m->parts[i], x, y, ebb_at(g, p, PARTS + i));
        terms[i] = ebb_mul(g, ebb_at(g, p, i), value);
    }
    rates[0] = ebb_sub(g, terms[0], ebb_mul(g, y, terms[1]));
    rates[1] = ebb_sub(g, ebb_mul(g, x, terms[2]), terms[3]);
    ebb_val both = ebb_stack(g, rates, 2, 0);
    return ebb_nest_close(g, &both, 1);
}

/* The logarithms of the parameters -> the misfit in the logarithm of each count. */
static ebb_closure *trace_residuals(ebb_graph *outer, const model *m) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val logs = ebb_input(g, ebb_type_make(EBB_F64, 1, (int64_t[]){PARAMETERS}));
    ebb_val y0 = ebb_slice_axis(g, logs, 0, PARAMETERS - 2, PARAMETERS);
    ebb_ode_problem problem = {.size = sizeof problem, .y0 = &y0, .ny = 1};
    problem.field = trace_field(g, m, ebb_exp(g, logs));
    problem.t0 = ebb_float(g, 0);
    problem.t1 = ebb_float(g, YEARS - 1);
    ebb_ode_save save = {.size = sizeof save, .ts = ebb_iota(g, EBB_F64, YEARS)};
    ebb_ode_options options = {.size = sizeof options,
                               .method = EBB_ODE_BOSH3,
                               .dt0 = ebb_float(g, 0.25),
                               .saves = &save,
                               .nsaves = 1,
                               .quietly = true};
    const ebb_ode_solution *solution = ebb_ode_solve(g, &problem, &options);

    double observed[2 * YEARS];
    for (int i = 0; i < 2 * YEARS; i++)
        observed[i] = log(pelts[i / 2][i % 2] / units[i % 2]);
    ebb_val path = solution ? ebb_ravel(g, solution->saved[0].ys[0]) : y0;
    ebb_val misfit = ebb_sub(g, path, vector(g, 2 * YEARS, observed));
    return ebb_nest_close(g, &misfit, 1);
}

enum { LEAST, BEST, TRIAL, DAMPING, CURVATURE, SLOPE, FIT_VALUES };

/* One step of Levenberg and Marquardt's method. */
static void improve(ebb_graph *g, const model *m, ebb_val *fit) {
    ebb_val misfit = {0}, jacobian = {0};
    ebb_jacfwd(g, trace_residuals(g, m), &fit[TRIAL], 0, &misfit, &jacobian);
    ebb_val squares = ebb_sum(g, ebb_square(g, misfit));
    ebb_val transposed = ebb_transpose(g, jacobian, NULL);
    ebb_val better = ebb_lt(g, squares, fit[LEAST]);
    ebb_val eased = ebb_scale(g, fit[DAMPING], 1. / 3);
    fit[DAMPING] = ebb_where(g, better, eased, ebb_scale(g, fit[DAMPING], 10));
    fit[LEAST] = ebb_where(g, better, squares, fit[LEAST]);
    fit[BEST] = ebb_where(g, better, fit[TRIAL], fit[BEST]);
    fit[CURVATURE] = ebb_where(g, better, ebb_matmul(g, transposed, jacobian), fit[CURVATURE]);
    fit[SLOPE] = ebb_where(g, better, ebb_matmul(g, transposed, misfit), fit[SLOPE]);
    ebb_val ridge = ebb_mul(g, fit[DAMPING], ebb_eye(g, EBB_F64, PARAMETERS, PARAMETERS, 0));
    fit[TRIAL] = ebb_sub(g, fit[BEST], ebb_solve(g, ebb_add(g, fit[CURVATURE], ridge), fit[SLOPE]));
}

/* The whole fit is one program, with no arguments. */
static void trace_fit(ebb_graph *g, const ebb_val *args, ebb_val *results, void *payload) {
    (void)args;
    ebb_val start[FIT_VALUES], fit[FIT_VALUES];
    start[LEAST] = ebb_float_as(g, EBB_F64, INFINITY);
    start[BEST] = start[TRIAL] = start[SLOPE] = ebb_log(g, vector(g, PARAMETERS, guess));
    start[DAMPING] = ebb_float_as(g, EBB_F64, 0.3);
    start[CURVATURE] = ebb_eye(g, EBB_F64, PARAMETERS, PARAMETERS, 0);
    ebb_graph *body = ebb_nest(g);
    for (int i = 0; i < FIT_VALUES; i++)
        fit[i] = ebb_input(body, ebb_type_of(g, start[i]));
    improve(body, payload, fit);
    ebb_scan(g, ebb_nest_close(body, fit, FIT_VALUES), start, FIT_VALUES, ITERATIONS, false, fit);
    results[0] = fit[LEAST];
    results[1] = ebb_exp(g, fit[BEST]);
}

/* Sets the model's parameters, and its score by Akaike's criterion. */
static ebb_status fit_model(ebb_context *ctx, model *m) {
    ebb_fn *fn = NULL;
    ebb_array *results[2] = {NULL, NULL};
    ebb_status status = ebb_fn_new(ctx, "fit", trace_fit, 0, 2, m, NULL, &fn);
    if (status == EBB_OK)
        status = ebb_fn_call(fn, NULL, results);
    if (status == EBB_OK) {
        m->score = 2 * YEARS * log(*(double *)ebb_array_data(results[0]) / (2 * YEARS)) + 2 * 6;
        for (int i = 0; i < PARTS; i++)
            m->score += m->parts[i]->form == ONE ? 0 : 2;
        for (int i = 0; i < PARAMETERS; i++)
            m->parameters[i] = ((double *)ebb_array_data(results[1]))[i];
    }
    ebb_array_release(results[0]);
    ebb_array_release(results[1]);
    ebb_fn_free(fn);
    return status;
}

static void describe(const model *m) {
    static const char *const names[PARTS] = {"growth", "losses", "meals", "deaths"};
    puts("  x'/x = growth - y losses, for x = hare pelts / 30,000");
    puts("  y'/y = x meals - deaths,  for y = lynx pelts / 20,000");
    for (int i = 0; i < PARTS; i++) {
        printf("  %-6s = %.3g", names[i], m->parameters[i]);
        if (m->parts[i]->form != ONE)
            printf(" (%s), k = %.3g", m->parts[i]->text, m->parameters[PARTS + i]);
        putchar('\n');
    }
}

int main(int argc, char **argv) {
    long count = argc > 1 ? strtol(argv[1], NULL, 10) : MODELS;
    if (count < 1 || count > MODELS) {
        fprintf(stderr, "usage: %s [a number of models, from 1 to %d]\n", argv[0], MODELS);
        return 2;
    }
    ebb_context *ctx = NULL;
    ebb_status status = ebb_context_new(&ctx);
    model best = numbered(0);
    best.score = INFINITY;
    clock_t start = clock();
    for (int n = 0; n < count && status == EBB_OK; n++) {
        model m = numbered(n);
        status = fit_model(ctx, &m);
        if (status == EBB_OK && m.score < best.score)
            best = m;
        if (n % 64 == 0 || n + 1 == count)
            fprintf(stderr, "\r%d of %ld models", n + 1, count);
    }
    if (status == EBB_OK) {
        printf("\nThe best model has an AIC of %.1f.\n", best.score);
        describe(&best);
        printf("Each model took %.1f ms of processor time. At most %zu kB were in use, and %zu "
               "bytes are now.\n",
               1000.0 * (double)(clock() - start) / CLOCKS_PER_SEC / (double)count,
               ebb_peak_bytes(ctx) / 1024, ebb_live_bytes(ctx));
    } else {
        fprintf(stderr, "\n%s\n", ebb_last_error());
    }
    if (ctx)
        ebb_context_free(ctx);
    return status != EBB_OK;
}
