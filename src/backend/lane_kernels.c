#include "backend/lane_kernels.h"

#include <dlfcn.h>
#include <math.h>

/* Floats are also read as their bits, and signed integers as unsigned. */
typedef uint8_t u8;
typedef int32_t __attribute__((may_alias)) i32;
typedef uint32_t __attribute__((may_alias)) u32;
typedef int64_t __attribute__((may_alias)) i64;
typedef uint64_t __attribute__((may_alias)) u64;
typedef float __attribute__((may_alias)) f32;
typedef double __attribute__((may_alias)) f64;

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */

/* Groups of four lanes have a fixed trip count, which compilers vectorise at -O2. */
#define KERNEL_OF(name, Out, First, Rest, expression)                                              \
    static void name(void *restrict out, const void *first, const void *second, const void *third, \
                     int lanes) {                                                                  \
        const First *a = first;                                                                    \
        const Rest *b = second, *c = third;                                                        \
        (void)a, (void)b, (void)c;                                                                 \
        if (lanes < 4) {                                                                           \
            for (ptrdiff_t i = 0; i < lanes; i++)                                                  \
                ((Out *)out)[i] = (Out)(expression);                                               \
            return;                                                                                \
        }                                                                                          \
        for (ptrdiff_t group = 0; group < lanes; group += 4)                                       \
            for (ptrdiff_t i = group; i < group + 4; i++)                                          \
                ((Out *)out)[i] = (Out)(expression);                                               \
    }
#define KERNEL(name, T, expression) KERNEL_OF(name##_##T, T, T, T, expression)

#define BIT_KERNELS(T)                                                                             \
    KERNEL(both, T, a[i] & b[i])                                                                   \
    KERNEL(either, T, a[i] | b[i])                                                                 \
    KERNEL(differ, T, a[i] ^ b[i])                                                                 \
    KERNEL(splat, T, a[0])                                                                         \
    KERNEL_OF(select_##T, T, u8, T, (b[i] & -(T)a[i]) | (c[i] & ((T)a[i] - 1)))

#define RING_KERNELS(T)                                                                            \
    KERNEL(add, T, a[i] + b[i])                                                                    \
    KERNEL(sub, T, a[i] - b[i])                                                                    \
    KERNEL(mul, T, a[i] * b[i])                                                                    \
    KERNEL(neg, T, -a[i])

#define NUMBER_KERNELS(T)                                                                          \
    KERNEL(div, T, a[i] / b[i])                                                                    \
    KERNEL(min, T, a[i] < b[i] ? a[i] : b[i])                                                      \
    KERNEL(max, T, a[i] > b[i] ? a[i] : b[i])                                                      \
    KERNEL_OF(eq_##T, u8, T, T, a[i] == b[i])                                                      \
    KERNEL_OF(ne_##T, u8, T, T, a[i] != b[i])                                                      \
    KERNEL_OF(lt_##T, u8, T, T, a[i] < b[i])                                                       \
    KERNEL_OF(le_##T, u8, T, T, a[i] <= b[i])

#define INTEGER_KERNELS(S, U, top)                                                                 \
    KERNEL(rem, S, a[i] % b[i])                                                                    \
    KERNEL(abs, S, a[i] < 0 ? -(U)a[i] : (U)a[i])                                                  \
    KERNEL(sar, S, a[i] >> (b[i] & (top)))                                                         \
    KERNEL(ids, S, i)                                                                              \
    KERNEL(shl, U, a[i] << (b[i] & (top)))                                                         \
    KERNEL(shr, U, a[i] >> (b[i] & (top)))                                                         \
    KERNEL(invert, U, ~a[i])

#define FLOAT_KERNELS(T, f)                                                                        \
    KERNEL(abs, T, fabs##f(a[i]))                                                                  \
    KERNEL(sqrt, T, sqrt##f(a[i]))                                                                 \
    KERNEL(rint, T, rint##f(a[i]))                                                                 \
    KERNEL(floor, T, floor##f(a[i]))                                                               \
    KERNEL(ceil, T, ceil##f(a[i]))                                                                 \
    KERNEL(trunc, T, trunc##f(a[i]))                                                               \
    KERNEL(scale, T, scaled(a[i], b[i]))                                                           \
    KERNEL(exponent, T, logb##f(a[i]))                                                             \
    KERNEL(fraction, T, fraction(a[i]))                                                            \
    KERNEL(fmadd, T, fma##f(a[i], b[i], c[i]))                                                     \
    KERNEL(fnmadd, T, fma##f(-a[i], b[i], c[i]))                                                   \
    KERNEL(fmsub, T, fma##f(a[i], b[i], -c[i]))                                                    \
    KERNEL(fnmsub, T, fma##f(-a[i], b[i], -c[i]))

/* An integer result goes through i64, where C defines the cast. */
#define CONVERSIONS(T, whole)                                                                      \
    KERNEL_OF(T##_to_u32, u32, T, T, whole)                                                        \
    KERNEL_OF(T##_to_i64, i64, T, T, whole)                                                        \
    KERNEL_OF(T##_to_f32, f32, T, T, a[i])                                                         \
    KERNEL_OF(T##_to_f64, f64, T, T, a[i])

/* NOLINTEND(bugprone-macro-parentheses) */

static int64_t truncated(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : INT64_MIN;
}

/* Exact for a float, which is thus rounded once, when it is narrowed again. */
static double scaled(double x, double n) {
    return isnan(n) ? n : ldexp(x, n < -4096 ? -4096 : n > 4096 ? 4096 : (int)n);
}

static double fraction(double x) {
    int exponent = 0;
    return x < 0 ? NAN : x == 0 || isinf(x) ? 1 : 2 * frexp(x, &exponent);
}

/* clang-format off */
BIT_KERNELS(u8) BIT_KERNELS(u32) BIT_KERNELS(u64)
RING_KERNELS(u32) RING_KERNELS(u64) RING_KERNELS(f32) RING_KERNELS(f64)
NUMBER_KERNELS(i32) NUMBER_KERNELS(i64) NUMBER_KERNELS(u32) NUMBER_KERNELS(f32) NUMBER_KERNELS(f64)
INTEGER_KERNELS(i32, u32, 31) INTEGER_KERNELS(i64, u64, 63)
FLOAT_KERNELS(f32, f) FLOAT_KERNELS(f64, )
CONVERSIONS(u8, a[i]) CONVERSIONS(i32, a[i]) CONVERSIONS(i64, a[i]) CONVERSIONS(u32, a[i])
CONVERSIONS(f32, truncated(a[i])) CONVERSIONS(f64, truncated(a[i]))
KERNEL(invert, u8, a[i] ^ 1)
KERNEL(rem, u32, a[i] % b[i])

/* Rows are in the order of ebb_dtype. */
#define BY_WIDTH(name) {name##_u8, name##_u32, name##_u64, name##_u32, name##_u32, name##_u64}
#define WRAPPING(name) {NULL, name##_u32, name##_u64, name##_u32, name##_f32, name##_f64}
#define BY_NUMBER(name) {NULL, name##_i32, name##_i64, name##_u32, name##_f32, name##_f64}
#define FLOATS(name) {[EBB_F32] = name##_f32, [EBB_F64] = name##_f64}
#define FROM(T) {NULL, T##_to_u32, T##_to_i64, T##_to_u32, T##_to_f32, T##_to_f64}

static lane_kernel *const by_operation[LIR_OP_COUNT][EBB_STACK] = {
    [LIR_LANE_IDS] = {NULL, ids_i32, ids_i64, ids_i32},
    [LIR_ADD] = WRAPPING(add), [LIR_SUB] = WRAPPING(sub),
    [LIR_MUL] = WRAPPING(mul), [LIR_NEG] = WRAPPING(neg),
    [LIR_DIV] = BY_NUMBER(div), [LIR_REM] = {NULL, rem_i32, rem_i64, rem_u32},
    [LIR_MIN] = BY_NUMBER(min), [LIR_MAX] = BY_NUMBER(max),
    [LIR_ABS] = {NULL, abs_i32, abs_i64, NULL, abs_f32, abs_f64},
    [LIR_SQRT] = FLOATS(sqrt), [LIR_SCALE] = FLOATS(scale),
    [LIR_EXPONENT] = FLOATS(exponent), [LIR_FRACTION] = FLOATS(fraction),
    [LIR_AND] = BY_WIDTH(both), [LIR_OR] = BY_WIDTH(either), [LIR_XOR] = BY_WIDTH(differ),
    [LIR_NOT] = BY_WIDTH(invert),
    [LIR_SHL] = {NULL, shl_u32, shl_u64, shl_u32},
    [LIR_SHR] = {NULL, shr_u32, shr_u64, shr_u32},
    [LIR_SAR] = {NULL, sar_i32, sar_i64, sar_i32},
    [LIR_EQ] = BY_NUMBER(eq), [LIR_NE] = BY_NUMBER(ne),
    [LIR_LT] = BY_NUMBER(lt), [LIR_LE] = BY_NUMBER(le),
    [LIR_SELECT] = BY_WIDTH(select), [LIR_SPLAT] = BY_WIDTH(splat),
};
static lane_kernel *const by_rounding[][EBB_STACK] = {
    FLOATS(rint), FLOATS(floor), FLOATS(ceil), FLOATS(trunc)};
static lane_kernel *const by_signs[][EBB_STACK] = {
    FLOATS(fmadd), FLOATS(fnmadd), FLOATS(fmsub), FLOATS(fnmsub)};
static lane_kernel *const by_source[][EBB_STACK] = {
    FROM(u8), FROM(i32), FROM(i64), FROM(u32), FROM(f32), FROM(f64)};
/* clang-format on */

lane_kernel *ebb_lane_kernel(const lir_ins *ins, ebb_dtype operand) {
    switch (ins->op) {
    case LIR_ROUND: return by_rounding[ins->aux][ins->type];
    case LIR_FMA: return by_signs[ins->aux][ins->type];
    case LIR_CONVERT: return by_source[operand][ins->type];
    case LIR_EQ:
    case LIR_NE:
    case LIR_LT:
    case LIR_LE: return by_operation[ins->op][operand];
    default: return by_operation[ins->op][ins->type];
    }
}

/* Built for glibc before 2.29, as the wheels are, we link these three through wrappers that add
 * half to their cost. Asked by name, a later glibc gives the same functions without them. */
static libm_function *unwrapped[EBB_OP_POW + 1];

#if defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ < 29
__attribute__((constructor)) static void find_unwrapped(void) {
    unwrapped[EBB_OP_EXP] = (libm_function *)dlsym(RTLD_DEFAULT, "exp");
    unwrapped[EBB_OP_LOG] = (libm_function *)dlsym(RTLD_DEFAULT, "log");
    unwrapped[EBB_OP_POW] = (libm_function *)dlsym(RTLD_DEFAULT, "pow");
}
#endif

libm_function *ebb_libm_function(const lir_ins *ins) {
    if (ins->type == EBB_F64 && ins->aux <= EBB_OP_POW && unwrapped[ins->aux])
        return unwrapped[ins->aux];
    switch (ins->aux) {
#define LIBM_CASE(opcode, name, arity)                                                             \
    case EBB_OP_##opcode:                                                                          \
        return ins->type == EBB_F32 ? (libm_function *)name##f : (libm_function *)(name);
        EBB_MATH_FUNCTIONS(LIBM_CASE)
#undef LIBM_CASE
    default: return NULL;
    }
}
