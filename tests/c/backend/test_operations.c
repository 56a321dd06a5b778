/* Each operation, in each type and lane count, against plain C on both back ends. */
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/lane_kernels.h"
#include "backend/listing.h"
#include "base/platform.h"
#include "base/types.h"
#include "support/testing.h"

typedef union {
    uint64_t bits;
    int64_t i64;
    int32_t i32;
    float f32;
    double f64;
} scalar;

typedef struct {
    lir_op op;
    ebb_dtype from, to;
    int aux;
} operation;

static int64_t as_integer(ebb_dtype type, scalar x) {
    return type == EBB_I32 ? x.i32 : x.i64;
}

static double as_real(ebb_dtype type, scalar x) {
    return type == EBB_F32 ? x.f32 : x.f64;
}

static scalar from_integer(ebb_dtype type, uint64_t x) {
    return (scalar){.bits = type == EBB_I64 || type == EBB_F64 ? x : (uint32_t)x};
}

static scalar from_real(ebb_dtype type, double x) {
    scalar result = {.bits = 0};
    if (type == EBB_F32)
        result.f32 = (float)x;
    else
        result.f64 = x;
    return result;
}

/* Rounding to f64 and then to f32 is exact for all of these but the multiply-add. */
static double real_result(operation o, double a, double b, double c) {
    switch (o.op) {
    case LIR_ADD: return a + b;
    case LIR_SUB: return a - b;
    case LIR_MUL: return a * b;
    case LIR_DIV: return a / b;
    case LIR_MIN: return a < b ? a : b;
    case LIR_MAX: return a > b ? a : b;
    case LIR_NEG: return -a;
    case LIR_ABS: return fabs(a);
    case LIR_SQRT: return sqrt(a);
    case LIR_ROUND: return (double[]){nearbyint(a), floor(a), ceil(a), trunc(a)}[o.aux];
    case LIR_SCALE: return scalbn(a, (int)b);
    case LIR_EXPONENT: return logb(a);
    case LIR_FRACTION: return a > 0 && isfinite(a) ? scalbn(a, -ilogb(a)) : a >= 0 ? 1 : NAN;
    case LIR_MATH: return o.to == EBB_F32 ? atan2f((float)a, (float)b) : atan2(a, b);
    default:
        a = o.aux & LIR_NEGATE_PRODUCT ? -a : a;
        c = o.aux & LIR_NEGATE_ADDEND ? -c : c;
        return o.to == EBB_F32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
    }
}

static uint64_t integer_result(operation o, scalar x, scalar y) {
    int64_t a = as_integer(o.from, x), b = as_integer(o.from, y);
    switch (o.op) {
    case LIR_ADD: return x.bits + y.bits;
    case LIR_SUB: return x.bits - y.bits;
    case LIR_MUL: return x.bits * y.bits;
    case LIR_DIV: return (uint64_t)(a / b);
    case LIR_REM: return (uint64_t)(a % b);
    case LIR_MIN: return a < b ? x.bits : y.bits;
    case LIR_MAX: return a > b ? x.bits : y.bits;
    case LIR_NEG: return -x.bits;
    case LIR_ABS: return a < 0 ? -x.bits : x.bits;
    case LIR_AND: return x.bits & y.bits;
    case LIR_OR: return x.bits | y.bits;
    case LIR_XOR: return x.bits ^ y.bits;
    case LIR_NOT: return o.to == EBB_BOOL ? !x.bits : ~x.bits;
    case LIR_SHL: return x.bits << b;
    case LIR_SHR: return x.bits >> b;
    default: return (uint64_t)((o.to == EBB_I64 ? x.i64 : x.i32) >> b);
    }
}

static scalar converted(operation o, scalar x) {
    if (ebb_is_float(o.from))
        return ebb_is_float(o.to) ? from_real(o.to, as_real(o.from, x))
                                  : from_integer(o.to, (uint64_t)(int64_t)as_real(o.from, x));
    int64_t n = as_integer(o.from, x);
    if (ebb_is_float(o.to))
        return from_real(o.to, o.to == EBB_F32 ? (float)n : (double)n);
    return from_integer(o.to, (uint64_t)n);
}

static scalar expected(operation o, const scalar x[3]) {
    bool real = ebb_is_float(o.from);
    double a = as_real(o.from, x[0]), b = as_real(o.from, x[1]);
    if (o.op >= LIR_EQ && o.op <= LIR_LE) {
        bool equal = real ? a == b : x[0].bits == x[1].bits;
        bool less = real ? a < b : as_integer(o.from, x[0]) < as_integer(o.from, x[1]);
        return (scalar){.bits = (bool[]){equal, !equal, less, less || equal}[o.op - LIR_EQ]};
    }
    if (o.op == LIR_SELECT)
        return x[0].bits ? x[1] : x[2];
    if (o.op == LIR_CONVERT || o.op == LIR_BITCAST)
        return o.op == LIR_CONVERT ? converted(o, x[0]) : x[0];
    if (real && o.op < LIR_AND)
        return from_real(o.to, real_result(o, a, b, as_real(o.from, x[2])));
    return from_integer(o.to, integer_result(o, x[0], x[1]));
}

static bool exists(operation o, int lanes) {
    bool real = ebb_is_float(o.from), whole = ebb_is_integer(o.from);
    if (o.aux && o.op != LIR_ROUND && o.op != LIR_FMA)
        return false;
    if (o.op == LIR_CONVERT || o.op == LIR_BITCAST)
        return o.from != o.to && o.to != EBB_BOOL &&
               (o.op == LIR_CONVERT || lir_element_bytes(o.from) == lir_element_bytes(o.to));
    if (o.op >= LIR_EQ && o.op <= LIR_LE)
        return o.to == EBB_BOOL && o.from != EBB_BOOL;
    if (o.from != o.to)
        return false;
    switch (o.op) {
    case LIR_DIV: return real || (whole && lanes == 1);
    case LIR_REM: return whole && lanes == 1;
    case LIR_ABS: return real || (whole && o.to != EBB_U32);
    case LIR_MATH: return real && lanes == 1;
    case LIR_SCALE:
    case LIR_EXPONENT:
    case LIR_FRACTION: return real && lir_splits_floats();
    case LIR_NOT: return !real;
    default: break;
    }
    if (o.op >= LIR_SHL && o.op <= LIR_SAR)
        return whole;
    return o.op >= LIR_AND || real || (whole && o.op < LIR_SQRT);
}

static int arity(lir_op op) {
    if (op == LIR_FMA || op == LIR_SELECT)
        return 3;
    return (op >= LIR_NEG && op <= LIR_ROUND) || op == LIR_EXPONENT || op == LIR_FRACTION ||
                   op == LIR_NOT || op >= LIR_CONVERT
               ? 1
               : 2;
}

static ebb_dtype operand_type(operation o, int k) {
    return o.op == LIR_SELECT && k == 0 ? EBB_BOOL : o.from;
}

static scalar some_operand(uint64_t *seed, operation o, int k) {
    for (;;) {
        scalar x = {.bits = interesting_bits(seed, operand_type(o, k))};
        if (k == 1 && o.op >= LIR_SHL && o.op <= LIR_SAR)
            x.bits %= 8 * (uint64_t)lir_element_bytes(o.from);
        if (k == 1 && o.op == LIR_SCALE)
            return from_real(o.from,
                             trunc((2 * next_uniform(seed) - 1) * (o.to == EBB_F32 ? 160 : 1200)));
        int64_t n = as_integer(o.from, x);
        if (k == 1 && (o.op == LIR_DIV || o.op == LIR_REM) && (n == 0 || n == -1))
            continue;
        if (o.op != LIR_CONVERT || !ebb_is_float(o.from) || ebb_is_float(o.to))
            return x;
        double real = as_real(o.from, x), limit = o.to == EBB_I64 ? 0x1p63 : 0x1p31;
        if (o.to == EBB_U32 ? real > -1 && real < 0x1p32 : fabs(real) < limit)
            return x;
    }
}

enum { OPERAND_BYTES = 8 * LIR_MAX_LANES };

/* With `constant`, the last operand is one, which takes other instructions. */
static void check(ebb_context *ctx, operation o, int lanes, bool constant, uint64_t *seed) {
    listing l = {0};
    int last = arity(o.op) - 1;
    scalar fixed = some_operand(seed, o, last), operands[LIR_MAX_LANES][3] = {0};
    lir_ref in = list_param(&l, 0), refs[3] = {0};
    for (int k = 0; k <= last; k++)
        refs[k] = constant && k == last
                      ? list_bits(&l, o.from, lanes, fixed.bits)
                      : list_load(&l, operand_type(o, k), lanes, in, 0, k * OPERAND_BYTES);
    lir_ref x = list(&l, o.op, o.to, lanes, refs[0], refs[1], refs[2]);
    list_with(&l, x, o.op == LIR_MATH ? EBB_OP_ATAN2 : o.aux, 0);
    list_store(&l, x, list_param(&l, 1), 0, 0);
    ebb_executable *executable = compile_listing(ctx, &l, ebb_get_backend(ctx));
    for (int round = 0; round < (constant ? 32 : 256) / lanes; round++) {
        uint8_t inputs[3][OPERAND_BYTES], outputs[OPERAND_BYTES];
        for (int k = 0; k <= last; k++)
            for (int lane = 0, bytes = lir_element_bytes(operand_type(o, k)); lane < lanes;
                 lane++) {
                operands[lane][k] = constant && k == last ? fixed : some_operand(seed, o, k);
                memcpy(&inputs[k][lane * bytes], &operands[lane][k], (size_t)bytes);
            }
        assert_int_equal(call_executable(executable, inputs, outputs), 0);
        for (int lane = 0, bytes = lir_element_bytes(o.to); lane < lanes; lane++) {
            scalar got = {.bits = 0}, wanted = expected(o, operands[lane]);
            memcpy(&got, &outputs[lane * bytes], (size_t)bytes);
            if (got.bits != wanted.bits &&
                !(ebb_is_float(o.to) && isnan(as_real(o.to, got)) && isnan(as_real(o.to, wanted))))
                fail_msg("operation %d, %s to %s, %d lanes: %llx gave %llx, not %llx", o.op,
                         ebb_dtype_name(o.from), ebb_dtype_name(o.to), lanes,
                         (unsigned long long)operands[lane][0].bits, (unsigned long long)got.bits,
                         (unsigned long long)wanted.bits);
        }
    }
    ebb_executable_free(executable);
    listing_free(&l);
}

static void check_all(ebb_context *ctx) {
    uint64_t seed = 7;
    for (int op = LIR_ADD; op <= LIR_BITCAST; op++)
        for (int variant = 0; variant < EBB_STACK * EBB_STACK * 4; variant++)
            for (int lanes = 1; lanes <= LIR_MAX_LANES; lanes *= 2) {
                operation o = {(lir_op)op, (ebb_dtype)(variant / 4 % EBB_STACK),
                               (ebb_dtype)(variant / 4 / EBB_STACK), variant % 4};
                for (int trial = 0; exists(o, lanes) && trial < (lanes == 1 ? 8 : 2); trial++)
                    check(ctx, o, lanes, trial > 0, &seed);
            }
}

static void the_interpreter_agrees_with_c(void **state) {
    ebb_set_backend(*state, EBB_BACKEND_INTERPRETER);
    check_all(*state);
}

static void native_code_agrees_with_c(void **state) {
    if (!ebb_native_supported())
        skip();
    ebb_set_backend(*state, EBB_BACKEND_NATIVE);
    check_all(*state);
}

/* Gathers in reverse, swaps the halves, and scatters in order, all against a guard page. */
static void check_moves(ebb_context *ctx, ebb_backend backend, ebb_dtype type, int lanes,
                        uint8_t *end) {
    int bytes = lir_element_bytes(type);
    uint8_t *data = end - bytes * lanes, before[OPERAND_BYTES];
    uint64_t seed = 3;
    for (int i = 0; i < bytes * lanes; i++)
        data[i] = before[i] = (uint8_t)next_below(&seed, type == EBB_BOOL ? 2 : 100);
    listing l = {0};
    lir_ref base = list_param(&l, 1), ids = list(&l, LIR_LANE_IDS, EBB_I32, lanes, 0, 0, 0);
    list_store(&l, list_load(&l, type, lanes, base, 0, 0), base, 0, 0);
    lir_ref x = list(&l, LIR_GATHER, type, lanes, base, list_like(&l, LIR_NEG, ids, 0), 0);
    list_with(&l, x, 0, bytes * (lanes - 1));
    lir_ref first = list(&l, LIR_HALF, type, lanes / 2, x, 0, 0);
    lir_ref second = list_with(&l, list(&l, LIR_HALF, type, lanes / 2, x, 0, 0), 1, 0);
    list(&l, LIR_SCATTER, type, lanes, base, ids,
         list(&l, LIR_JOIN, type, lanes, second, first, 0));
    assert_int_equal(run_listing(ctx, &l, backend, NULL, data), 0);
    for (int lane = 0; lane < lanes; lane++)
        assert_memory_equal(data + lane * bytes,
                            before + (lanes - 1 - (lane + lanes / 2) % lanes) * bytes, bytes);
    listing_free(&l);
}

static void lanes_move_as_stated_and_touch_nothing_beyond(void **state) {
    size_t page = ebb_page_bytes();
    uint8_t *pages = ebb_map_data(2 * page);
    assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);
    for (int type = 0; type < EBB_STACK; type++)
        for (int lanes = 2; lanes <= LIR_MAX_LANES; lanes *= 2) {
            check_moves(*state, EBB_BACKEND_INTERPRETER, (ebb_dtype)type, lanes, pages + page);
            check_moves(*state, EBB_BACKEND_AUTO, (ebb_dtype)type, lanes, pages + page);
        }
    ebb_unmap_data(pages, 2 * page);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        context_test(the_interpreter_agrees_with_c),
        context_test(native_code_agrees_with_c),
        context_test(lanes_move_as_stated_and_touch_nothing_beyond),
    };
    return run_on_each_target(tests, COUNT(tests));
}
