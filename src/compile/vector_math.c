#include "compile/vector_math.h"

#include <float.h>

#include "compile/math/emitter.h"

const float_format ebb_single_format = {
    .real = EBB_F32,
    .integer = EBB_I32,
    .width = 32,
    .fraction_bits = 23,
    .bias = 127,
    .smallest_normal = FLT_MIN,
    .ln2 = {0x1.62e43p-1, -0x1.05c61p-29},
    .half_pi = {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50},
    .exp_range = {-104, 89},
    .saturation = 20,
    .reducible = 0x1p17,
};

const float_format ebb_double_format = {
    .real = EBB_F64,
    .integer = EBB_I64,
    .width = 64,
    .fraction_bits = 52,
    .bias = 1023,
    .smallest_normal = DBL_MIN,
    .ln2 = {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56},
    .half_pi = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110},
    .exp_range = {-746, 710},
    .saturation = 40,
    .reducible = 0x1p40,
};

lir_ref ebb_vector_math(lir_builder *b, ebb_opcode function, lir_ref x, lir_ref y) {
    if (ebb_lir_status(b))
        return 0;
    emitter e = {b, ebb_lir_type(b, x) == EBB_F32 ? &ebb_single_format : &ebb_double_format};
    switch (function) {
    case EBB_OP_EXP: return ebb_emit_scaled_exp(e, x, 0);
    case EBB_OP_EXPM1: return ebb_emit_expm1(e, x);
    case EBB_OP_LOG: return ebb_emit_log(e, x);
    case EBB_OP_LOG1P: return ebb_emit_log1p(e, x);
    case EBB_OP_POW: return ebb_emit_pow(e, x, y);
    case EBB_OP_ERF: return ebb_emit_erf(e, x);
    case EBB_OP_ERFC: return ebb_emit_erfc(e, x);
    case EBB_OP_SINH: return ebb_emit_sinh(e, x);
    case EBB_OP_COSH: return ebb_emit_cosh(e, x);
    case EBB_OP_TANH: return ebb_emit_tanh(e, x);
    case EBB_OP_SECH_SQUARED: return ebb_emit_sech_squared(e, x);
    case EBB_OP_ASINH: return ebb_emit_asinh(e, x);
    case EBB_OP_ACOSH: return ebb_emit_acosh(e, x);
    case EBB_OP_ATANH: return ebb_emit_atanh(e, x);
    case EBB_OP_SIN:
    case EBB_OP_COS: return ebb_emit_sin_or_cos(e, function, x);
    case EBB_OP_TAN: return ebb_emit_tan(e, x);
    case EBB_OP_ASIN: return ebb_emit_asin(e, x);
    case EBB_OP_ACOS: return ebb_emit_acos(e, x);
    case EBB_OP_ATAN: return ebb_emit_atan(e, x);
    case EBB_OP_ATAN2: return ebb_emit_atan2(e, x, y);
    default: return ebb_emit_fmod(e, x, y);
    }
}
