/* Moving lanes about, and converting them. */
#include <string.h>

#include "backend/arm64/select.h"

/* Doubles the width. The last part comes first, so that `out` may be `in`. */
static void widen(selector *s, int op, const mir_ref *in, int width, int lanes, mir_ref *out) {
    for (int i = part_count(2 * width, lanes) - 1; i >= 0; i--)
        out[i] = unary(s, op + i % 2, width, in[i / 2]);
}

static void halve(selector *s, const mir_ref *in, int width, int lanes, mir_ref *out) {
    bool pairs = width * lanes > PART_BYTES;
    for (int i = 0; i < part_count(width / 2, lanes); i++)
        out[i] =
            lanes == 1 ? *in : binary(s, ARM64_UZP1_V, width / 2, in[2 * i], in[2 * i + pairs]);
}

void ebb_arm64_resize(selector *s, const mir_ref *in, int from, int to, int lanes, mir_ref *out) {
    mir_ref parts[MAX_PARTS];
    memcpy(parts, in, (size_t)part_count(from, lanes) * sizeof *parts);
    for (; from < to; from *= 2)
        widen(s, ARM64_SSHLL_V, parts, from, lanes, parts);
    for (; from > to; from /= 2)
        halve(s, parts, from, lanes, parts);
    memcpy(out, parts, (size_t)part_count(to, lanes) * sizeof *parts);
}

void ebb_arm64_zero_extend(selector *s, const mir_ref *in, int from, int lanes, mir_ref *out) {
    for (; from < 4; from *= 2, in = out)
        widen(s, ARM64_USHLL_V, in, from, lanes, out);
}

static mir_ref in_vector(selector *s, lir_ref x, int width) {
    mir_ref part = *operand_parts(s, x, width);
    return s->nodes[part].kind == VECTOR ? part : unary(s, ARM64_FMOV_IN, width, part);
}

void ebb_arm64_select_lanes(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    int width = made_width(s, x), bytes = width * ins->lanes;
    mir_ref in = *operand_parts(s, ins->a, width), part = in;
    if (ins->op == LIR_SPLAT) {
        ebb_mir_fill(s, x,
                     unary(s, s->nodes[in].kind == VECTOR ? ARM64_DUP_V : ARM64_DUP_IN, width, in));
        return;
    }
    if (ins->op == LIR_JOIN) {
        mir_ref lower = in_vector(s, ins->a, width);
        part = binary(s, ARM64_ZIP1_V, bytes / 2, lower, in_vector(s, ins->b, width));
    } else if (ins->type != EBB_BOOL && in_general_register(ins)) {
        part = by_immediate(s, ARM64_UMOV, bytes, in, ins->aux);
    } else if (ins->aux) {
        part = by_immediate(s, ARM64_DUP_V, bytes, in, 1);
    }
    *result_parts(s, x, width) = part;
}

/* A shuffle has several parts here, so each takes only even lanes or only odd ones. */
mir_ref ebb_arm64_shuffle(selector *s, lir_shuffle how, int width, int size, mir_ref x, mir_ref y) {
    static const uint16_t ops[] = {[LIR_EVENS] = ARM64_UZP1_V,
                                   [LIR_ODDS] = ARM64_UZP2_V,
                                   [LIR_ZIP_FIRST] = ARM64_ZIP1_V,
                                   [LIR_ZIP_SECOND] = ARM64_ZIP2_V};
    (void)size;
    if (how != LIR_REVERSED)
        return binary(s, ops[how], width, x, y);
    if (width == 4)
        x = unary(s, ARM64_REV64_V, 4, x);
    return binary(s, ARM64_ZIP1_V, 8, by_immediate(s, ARM64_DUP_V, 8, x, 1), x);
}

/* Lane by lane: going through f64 would round twice. */
static void i64_to_f32(selector *s, const mir_ref *in, int lanes, mir_ref *out) {
    for (int lane = 0; lane < lanes; lane++) {
        mir_ref one = unary(s, ARM64_SCVTF_X, 4, ebb_arm64_extract(s, in, 8, lane));
        out[lane / 4] =
            lane % 4 ? with_imm(s, onto(s, ARM64_INS_V, 4, out[lane / 4], one, 0), lane % 4) : one;
    }
}

static void f64_to_f32(selector *s, const mir_ref *in, int lanes, mir_ref *out) {
    for (int i = 0; i < part_count(8, lanes); i++)
        out[i / 2] = i % 2 ? onto(s, ARM64_FCVTN2_V, 8, out[i / 2], in[i], 0)
                           : unary(s, ARM64_FCVTN_V, 8, in[i]);
}

/* A change of width comes first if it widens, and last if it narrows. */
static void convert_lanes(selector *s, ebb_dtype from, ebb_dtype to, const mir_ref *in, int lanes,
                          mir_ref *out) {
    int width = lir_element_bytes(from);
    if (to == EBB_F32 && width == 8) {
        (from == EBB_F64 ? f64_to_f32 : i64_to_f32)(s, in, lanes, out);
        return;
    }
    mir_ref parts[MAX_PARTS];
    memcpy(parts, in, (size_t)part_count(width, lanes) * sizeof *parts);
    if (width < lir_element_bytes(to)) {
        int op = from == EBB_F32 ? ARM64_FCVTL_V : from == EBB_U32 ? ARM64_USHLL_V : ARM64_SSHLL_V;
        widen(s, op, parts, width, lanes, parts);
        width = 8;
    }
    if (ebb_is_float(from) != ebb_is_float(to)) {
        int op =
            ebb_is_float(to) ? ARM64_SCVTF_V + (from == EBB_U32) : ARM64_FCVTZS_V + (to == EBB_U32);
        for (int i = 0; i < part_count(width, lanes); i++)
            parts[i] = unary(s, op, width, parts[i]);
    }
    ebb_arm64_resize(s, parts, width, lir_element_bytes(to), lanes, out);
}

static mir_ref convert_scalar(selector *s, ebb_dtype from, ebb_dtype to, mir_ref x) {
    if (ebb_is_float(from))
        return unary(s, ebb_is_float(to) ? ARM64_FCVT : ARM64_FCVTZS, lir_element_bytes(from), x);
    if (ebb_is_float(to))
        return unary(s, from == EBB_U32 ? ARM64_UCVTF_W : ARM64_SCVTF_W + (from == EBB_I64),
                     lir_element_bytes(to), x);
    return to == EBB_I64 ? unary(s, from == EBB_U32 ? ARM64_MOV : ARM64_SXTW, 4, x) : x;
}

static void convert_bool(selector *s, const lir_ins *ins, mir_ref *out) {
    int width = in_general_register(ins) ? FORM_BIT : lir_element_bytes(ins->type);
    uint64_t one = ins->type == EBB_F64 ? 0x3FFull << 52 : ins->type == EBB_F32 ? 0x7F << 23 : 1;
    const mir_ref *in = ebb_mir_form(s, ins->a, width);
    *out = *in;
    for (int i = 0; i < part_count(width, ins->lanes); i++)
        out[i] =
            binary(s, ARM64_AND_V, 1, in[i], ebb_mir_vector(s, repeated(one, width), PART_BYTES));
}

void ebb_arm64_select_conversion(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x], *operand = &s->code[ins->a];
    ebb_dtype from = (ebb_dtype)operand->type, to = (ebb_dtype)ins->type;
    int width = lir_element_bytes(to);
    mir_ref *in = parts_of(s, ins->a), *out = parts_of(s, x);
    if (ins->op == LIR_BITCAST && in_general_register(ins) == in_general_register(operand))
        memcpy(out, in, (size_t)part_count(width, ins->lanes) * sizeof *out);
    else if (ins->op == LIR_BITCAST)
        *out = unary(s, in_general_register(ins) ? ARM64_FMOV_OUT : ARM64_FMOV_IN, width, *in);
    else if (from == EBB_BOOL)
        convert_bool(s, ins, out);
    else if (ins->lanes == 1)
        *out = convert_scalar(s, from, to, *in);
    else
        convert_lanes(s, from, to, in, ins->lanes, out);
}
