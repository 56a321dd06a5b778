/* Elementwise operations on numbers known at trace time, as a program would do them. */
#include <math.h>

#include "graph/literal.h"

#define CALL_WITH_1(name) name(a)
#define CALL_WITH_2(name) name(a, b)

/* 4 e / (1 + e)^2, with what rounding takes from the sum put back. */
double ebb_sech_squared(double x) {
    double e = exp(-2 * fabs(x)), sum = 1 + e, lost = e - (sum - 1);
    return 4 * e / (sum * (sum + 2 * lost));
}

float ebb_sech_squaredf(float x) {
    double e = exp(-2 * fabs((double)x));
    return (float)(4 * e / ((1 + e) * (1 + e)));
}

static bool apply_real(ebb_opcode op, double a, double b, double *out) {
    switch (op) {
    case EBB_OP_NEG: *out = -a; break;
    case EBB_OP_ABS: *out = fabs(a); break;
    case EBB_OP_FLOOR: *out = floor(a); break;
    case EBB_OP_CEIL: *out = ceil(a); break;
    case EBB_OP_TRUNC: *out = trunc(a); break;
    case EBB_OP_RINT: *out = rint(a); break;
    case EBB_OP_SQRT: *out = sqrt(a); break;
    case EBB_OP_ADD: *out = a + b; break;
    case EBB_OP_SUB: *out = a - b; break;
    case EBB_OP_MUL: *out = a * b; break;
    case EBB_OP_DIV: *out = a / b; break;
    case EBB_OP_WEIGH: *out = a == 0 ? 0 : a * b; break;
    case EBB_OP_MIN: *out = isnan(a) || a < b ? a : b; break;
    case EBB_OP_MAX: *out = isnan(a) || a > b ? a : b; break;
#define MATH_CASE(opcode, name, arity)                                                             \
    case EBB_OP_##opcode: *out = CALL_WITH_##arity(name); break;
        EBB_MATH_FUNCTIONS(MATH_CASE)
#undef MATH_CASE
    default: return false;
    }
    /* A new NaN is left for the program to make, where the NaN check can name it. */
    return !isnan(*out) || isnan(a) || isnan(b);
}

static bool apply_integer(ebb_opcode op, ebb_dtype dtype, int64_t a, int64_t b, int64_t *out) {
    uint64_t x = (uint64_t)a, y = (uint64_t)b, width = 8 * ebb_dtype_bytes(dtype);
    switch (op) {
    case EBB_OP_NEG: *out = (int64_t)-x; break;
    case EBB_OP_ABS: *out = a < 0 ? (int64_t)-x : a; break;
    case EBB_OP_ADD: *out = (int64_t)(x + y); break;
    case EBB_OP_SUB: *out = (int64_t)(x - y); break;
    case EBB_OP_MUL: *out = (int64_t)(x * y); break;
    case EBB_OP_DIV: *out = b == 0 ? -1 : b == -1 ? (int64_t)-x : a / b; break;
    case EBB_OP_REM: *out = b == 0 ? a : b == -1 ? 0 : a % b; break;
    case EBB_OP_MIN: *out = a < b ? a : b; break;
    case EBB_OP_MAX: *out = a > b ? a : b; break;
    case EBB_OP_NOT: *out = dtype == EBB_BOOL ? !a : ~a; break;
    case EBB_OP_AND: *out = a & b; break;
    case EBB_OP_OR: *out = a | b; break;
    case EBB_OP_XOR: *out = a ^ b; break;
    case EBB_OP_SHL: *out = y < width ? (int64_t)(x << y) : 0; break;
    case EBB_OP_SHR:
        *out = y < width ? (int64_t)(x << (64 - width) >> (64 - width) >> y) : 0;
        break;
    case EBB_OP_SAR: *out = a >> (y < width ? y : 63); break;
    default: return false;
    }
    return true;
}

static bool compare(ebb_opcode op, ebb_dtype dtype, ebb_number a, ebb_number b) {
    bool equal = ebb_is_float(dtype) ? a.real == b.real : a.integer == b.integer;
    bool less = ebb_is_float(dtype) ? a.real < b.real : a.integer < b.integer;
    return op == EBB_OP_EQ ? equal : op == EBB_OP_NE ? !equal : less || (op == EBB_OP_LE && equal);
}

bool ebb_number_apply(ebb_opcode op, ebb_dtype dtype, const ebb_number *in, ebb_number *out) {
    if (op >= EBB_OP_EQ && op <= EBB_OP_LE) {
        out->integer = compare(op, dtype, in[0], in[1]);
        return true;
    }
    bool done = ebb_is_float(dtype)
                    ? apply_real(op, in[0].real, in[1].real, &out->real)
                    : apply_integer(op, dtype, in[0].integer, in[1].integer, &out->integer);
    if (done)
        *out = ebb_number_fit(dtype, *out);
    return done;
}
