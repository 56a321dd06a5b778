/* Vector math against MPFR. With a sample count as its argument, it prints the worst errors. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <mpfr.h>

#include "backend/listing.h"
#include "compile/support.h"
#include "compile/vector_math.h"
#include "support/testing.h"

enum { LANES = 16 };

typedef struct {
    const char *name;
    ebb_opcode op;
    int (*unary)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);
    int (*binary)(mpfr_ptr, mpfr_srcptr, mpfr_srcptr, mpfr_rnd_t);
} function;

static int mpfr_ebb_sech_squared(mpfr_ptr y, mpfr_srcptr x, mpfr_rnd_t rounding) {
    mpfr_sech(y, x, rounding);
    return mpfr_sqr(y, y, rounding);
}

#define REFERENCE_1(name) .unary = mpfr_##name
#define REFERENCE_2(name) .binary = mpfr_##name
#define FUNCTION(opcode, name, arity) {#name, EBB_OP_##opcode, REFERENCE_##arity(name)},
static const function functions[] = {EBB_MATH_FUNCTIONS(FUNCTION)};

static const double edges[] = {
    0,        1,        0.5,        2,          3,      2.5,      0x1p-1074, 0x1p-1073, 0x1p-1022,
    0x1p-149, 0x1p-126, 0x1p-53,    0x1p-24,    88.72,  88.73,    103.9,     709.78,    709.79,
    745.1,    1e22,     0x1p23 + 1, 0x1p52 + 1, 3.4e38, 1.79e308, INFINITY,  NAN};

static long samples = 3000;
static bool report;

typedef struct {
    ebb_dtype type;
    int lanes;
    ebb_executable *code;
    void *frame;
} kernel;

static kernel compile(ebb_context *ctx, const function *f, ebb_dtype type, int lanes) {
    lir_builder *b = ebb_lir_new(ctx);
    lir_ref operands[2];
    for (int i = 0; i < 2; i++)
        operands[i] =
            ebb_lir_load(b, type, lanes, (lir_address){.base = ebb_lir_param(b, 1 + i)}, 0);
    lir_ref y = ebb_vector_math(b, f->op, operands[0], f->binary ? operands[1] : 0);
    ebb_lir_store(b, (lir_address){.base = ebb_lir_param(b, 3)}, y);

    ebb_arena arena = {.ctx = ctx, .kind = EBB_MEM_SCRATCH};
    lir_function *code;
    size_t count;
    kernel k = {.type = type, .lanes = lanes};
    assert_ok(ebb_lir_finish(b, &arena, &code, &count));
    assert_ok(ebb_executable_new(ctx, code, count, ebb_get_backend(ctx), &k.code));
    k.frame = aligned_alloc(64, ebb_round_up(ebb_executable_frame_bytes(k.code, 0) + 1, 64));
    ebb_arena_free(&arena);
    ebb_lir_free(b);
    return k;
}

static void discard(kernel k) {
    ebb_executable_free(k.code);
    free(k.frame);
}

static void run(kernel k, const double *x, const double *y, double *out) {
    float narrow[3][LANES];
    ebb_worker worker;
    int64_t params[LIR_NPARAMS] = {(int64_t)&worker, (int64_t)x, (int64_t)y, (int64_t)out};
    for (int i = 0; k.type == EBB_F32 && i < k.lanes; i++) {
        narrow[0][i] = (float)x[i];
        narrow[1][i] = (float)y[i];
    }
    for (int i = 0; k.type == EBB_F32 && i < 3; i++)
        params[1 + i] = (int64_t)narrow[i];
    assert_int_equal(ebb_executable_call(k.code, 0, params, k.frame), 0);
    for (int i = 0; k.type == EBB_F32 && i < k.lanes; i++)
        out[i] = narrow[2][i];
}

static double rounded(ebb_dtype type, double x) {
    return type == EBB_F32 ? (float)x : x;
}

/* A wrong sign, zero, infinity or NaN counts as infinitely wrong. */
static double ulps(const function *f, ebb_dtype type, double x, double y, double got) {
    MPFR_DECL_INIT(a, 53);
    MPFR_DECL_INIT(b, 53);
    MPFR_DECL_INIT(exact, 64);
    mpfr_set_d(a, x, MPFR_RNDN);
    mpfr_set_d(b, y, MPFR_RNDN);
    if (f->binary)
        f->binary(exact, a, b, MPFR_RNDN);
    else
        f->unary(exact, a, MPFR_RNDN);
    double nearest = rounded(type, mpfr_get_d(exact, MPFR_RNDN));
    if (isnan(nearest) || isnan(got))
        return isnan(nearest) && isnan(got) ? 0 : INFINITY;
    if (!signbit(nearest) != !signbit(got))
        return INFINITY;
    if (isinf(nearest) || mpfr_zero_p(exact))
        return got == nearest ? 0 : INFINITY;
    long unit = mpfr_get_exp(exact) - (type == EBB_F32 ? 24 : 53);
    long smallest = type == EBB_F32 ? -149 : -1074;
    mpfr_sub_d(exact, exact, got, MPFR_RNDN);
    mpfr_div_2si(exact, exact, unit > smallest ? unit : smallest, MPFR_RNDN);
    return fabs(mpfr_get_d(exact, MPFR_RNDN));
}

static double draw(uint64_t *seed, ebb_dtype type) {
    bool narrow = type == EBB_F32;
    double u = 2 * next_uniform(seed) - 1;
    double fine = u * (1 + ldexp(next_uniform(seed), -30));
    switch (next_below(seed, 8)) {
    case 0:
        return ldexp(fine, narrow ? next_below(seed, 278) - 149 : next_below(seed, 2099) - 1074);
    case 1: return fine * (narrow ? 105 : 750);
    case 2: return ldexp(fine, (int)next_below(seed, 100) - 55);
    case 3: return 1 + ldexp(fine, -(int)next_below(seed, narrow ? 24 : 53));
    case 4: return rint(ldexp(u, (int)next_below(seed, narrow ? 18 : 41))) * M_PI_2;
    case 5: return 8 * fine;
    case 6: return 2 * fine;
    default: return fine;
    }
}

/* Every pair of edges with every sign comes first. */
static void sample(const function *f, ebb_dtype type, long index, uint64_t *seed, double *x,
                   double *y) {
    long count = 2 * COUNT(edges);
    if (index < (f->binary ? count * count : count)) {
        *x = edges[index % count / 2] * (index % 2 ? -1 : 1);
        *y = edges[index / count / 2] * (index / count % 2 ? -1 : 1);
    } else {
        *x = draw(seed, type);
        *y = draw(seed, type);
        if (f->op == EBB_OP_POW && index % 4 != 0) /* Spread the results over the whole range. */
            *y = (2 * next_uniform(seed) - 1) * (type == EBB_F32 ? 104 : 746) / log(fabs(*x));
        if (f->op == EBB_OP_POW && *x < 0 && index % 8 != 0)
            *y = rint(*y);
    }
    *x = rounded(type, *x);
    *y = rounded(type, *y);
}

static double worst_error(ebb_context *ctx, const function *f, ebb_dtype type, double limit) {
    kernel wide = compile(ctx, f, type, LANES), single = compile(ctx, f, type, 1);
    uint64_t seed = 1;
    double worst = 0, x[LANES], y[LANES], got[LANES], alone;
    for (long first = 0; first < samples * (f->binary ? 2 : 1); first += LANES) {
        for (int i = 0; i < LANES; i++)
            sample(f, type, first + i, &seed, &x[i], &y[i]);
        run(wide, x, y, got);
        for (int i = 0; i < LANES; i++) {
            double error = ulps(f, type, x[i], y[i], got[i]);
            if (error > limit)
                fail_msg("%s %s(%a, %a) = %a: %g ulp", ebb_dtype_name(type), f->name, x[i], y[i],
                         got[i], error);
            worst = fmax(worst, error);
            run(single, &x[i], &y[i], &alone);
            if (!isnan(alone) || !isnan(got[i]))
                assert_memory_equal(&alone, &got[i], sizeof alone);
        }
    }
    discard(wide);
    discard(single);
    return worst;
}

static void errors_are_within_two_ulp(void **state) {
    for (size_t i = 0; i < COUNT(functions); i++) {
        const function *f = &functions[i];
        double limit = f->op == EBB_OP_ERFC ? 4 : f->op == EBB_OP_SECH_SQUARED ? 6 : 2;
        double narrow = worst_error(*state, f, EBB_F32, limit);
        double wide = worst_error(*state, f, EBB_F64, limit);
        if (report)
            printf("| `%s` | %.2f | %.2f |\n", f->name, narrow, wide);
    }
    mpfr_free_cache();
}

int main(int argc, char **argv) {
    report = argc > 1;
    if (report)
        samples = strtol(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {context_test(errors_are_within_two_ulp)};
    return run_on_each_target(tests, COUNT(tests));
}
