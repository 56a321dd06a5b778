/* Capstone reads back every AArch64 instruction form, with random registers and immediates. */
#include <capstone/capstone.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/arm64/encode.h"
#include "backend/listing.h"
#include "support/testing.h"

/* The assembly for each instruction. A capital is a register, and the next letter says which
 * operand: R is general, F a scalar float, and V a vector, all in the instruction's size; W and X
 * are general, B is a vector of bytes, L of wider lanes and H its own lower half; E is one lane,
 * and U a vector that has no suffix yet. % is the immediate, and ? a condition. */
/* clang-format off */
#define THREE(name, text) [ARM64_##name] = {#text " Rd, Rn, Rm", 4 | 8}
#define WITH_IMM(name, text) [ARM64_##name##_IMM] = {#text " Rd, Rn, %", 4 | 8}
#define PACKED(name, text, sizes) [ARM64_##name##_V] = {#text " Vd, Vn, Vm", sizes}
#define PACKED_UNARY(name, text, sizes) [ARM64_##name##_V] = {#text " Vd, Vn", sizes}
#define FLOAT(name, text) [ARM64_##name] = {#text " Fd, Fn, Fm", 4 | 8}, PACKED(name, text, 4 | 8)
#define UNARY(name, text) [ARM64_##name] = {#text " Fd, Fn", 4 | 8}, PACKED_UNARY(name, text, 4 | 8)
#define FUSED(name, text) [ARM64_##name] = {#text " Fd, Fn, Fm, Fa", 4 | 8}
#define BITS(name, text) [ARM64_##name##_V] = {#text " Bd, Bn, Bm", ANY}
#define SHIFT(name, text) [ARM64_##name##_V] = {#text " Vd, Vn, %", ANY}
enum { ANY = 1 | 2 | 4 | 8 };
static const struct {
    const char *text;
    int sizes;
} forms[ARM64_OP_COUNT] = {
    [ARM64_ADD] = {"add Rd, Rn, Rm, lsl %", 4 | 8}, [ARM64_SUB] = {"sub Rd, Rn, Rm, lsl %", 4 | 8},
    THREE(AND, and), THREE(ORR, orr), THREE(EOR, eor), THREE(LSL, lsl), THREE(LSR, lsr),
    THREE(ASR, asr), THREE(MUL, mul), THREE(SDIV, sdiv), THREE(UDIV, udiv),
    WITH_IMM(ADD, add), WITH_IMM(SUB, sub), WITH_IMM(AND, and), WITH_IMM(ORR, orr),
    WITH_IMM(EOR, eor), WITH_IMM(LSL, lsl), WITH_IMM(LSR, lsr), WITH_IMM(ASR, asr),
    [ARM64_MADD] = {"madd Rd, Rn, Rm, Ra", 4 | 8}, [ARM64_MSUB] = {"msub Rd, Rn, Rm, Ra", 4 | 8},
    [ARM64_MOV] = {"mov Rd, Rn", 4 | 8}, [ARM64_MVN] = {"mvn Rd, Rn", 4 | 8},
    [ARM64_NEG] = {"neg Rd, Rn", 4 | 8}, [ARM64_SXTW] = {"sxtw Xd, Wn", 4},
    [ARM64_CMP] = {"cmp Rn, Rm", 4 | 8}, [ARM64_CMP_IMM] = {"cmp Rn, %", 4 | 8},
    [ARM64_CMN_IMM] = {"cmn Rn, %", 4 | 8}, [ARM64_CSEL] = {"csel Rd, Rn, Rm, ?", 4 | 8},
    [ARM64_CSNEG] = {"csneg Rd, Rn, Rm, ?", 4 | 8}, [ARM64_CSET] = {"cset Rd, ?", 4 | 8},
    FLOAT(FADD, fadd), FLOAT(FSUB, fsub), FLOAT(FMUL, fmul), FLOAT(FDIV, fdiv), FLOAT(FMIN, fmin),
    FLOAT(FMAX, fmax), FLOAT(FMINNM, fminnm), FLOAT(FMAXNM, fmaxnm), FLOAT(FCMEQ, fcmeq),
    FLOAT(FCMGT, fcmgt), FLOAT(FCMGE, fcmge), UNARY(FABS, fabs), UNARY(FNEG, fneg),
    UNARY(FSQRT, fsqrt), UNARY(FRINTN, frintn), UNARY(FRINTM, frintm), UNARY(FRINTP, frintp),
    UNARY(FRINTZ, frintz), FUSED(FMADD, fmadd), FUSED(FMSUB, fmsub), FUSED(FNMSUB, fnmsub),
    FUSED(FNMADD, fnmadd), PACKED(FMLA, fmla, 4 | 8), PACKED(FMLS, fmls, 4 | 8),
    [ARM64_FMLA_LANE] = {"fmla Vd, Vn, Zm", 4 | 8}, [ARM64_FMLS_LANE] = {"fmls Vd, Vn, Zm", 4 | 8},
    [ARM64_FMUL_LANE] = {"fmul Vd, Vn, Zm", 4 | 8}, /* Z is lane 0. */
    [ARM64_FCMP] = {"fcmp Fn, Fm", 4 | 8}, [ARM64_FCSEL] = {"fcsel Fd, Fn, Fm, ?", 4 | 8},
    [ARM64_FCVT] = {"fcvt Od, Fn", 4 | 8}, /* O is the other size of float. */
    [ARM64_FCVTZS] = {"fcvtzs Xd, Fn", 4 | 8}, [ARM64_SCVTF_W] = {"scvtf Fd, Wn", 4 | 8},
    [ARM64_SCVTF_X] = {"scvtf Fd, Xn", 4 | 8}, [ARM64_UCVTF_W] = {"ucvtf Fd, Wn", 4 | 8},
    PACKED_UNARY(SCVTF, scvtf, 4 | 8), PACKED_UNARY(UCVTF, ucvtf, 4 | 8),
    PACKED_UNARY(FCVTZS, fcvtzs, 4 | 8), PACKED_UNARY(FCVTZU, fcvtzu, 4 | 8),
    [ARM64_FCVTN_V] = {"fcvtn Ud.2s, Vn", 8}, [ARM64_FCVTN2_V] = {"fcvtn2 Ud.4s, Vn", 8},
    [ARM64_FCVTL_V] = {"fcvtl Ld, Hn", 4}, [ARM64_FCVTL2_V] = {"fcvtl2 Ld, Vn", 4},
    [ARM64_SSHLL_V] = {"sshll Ld, Hn, %", 1 | 2 | 4}, [ARM64_SSHLL2_V] = {"sshll2 Ld, Vn, %", 1 | 2 | 4},
    [ARM64_USHLL_V] = {"ushll Ld, Hn, %", 1 | 2 | 4}, [ARM64_USHLL2_V] = {"ushll2 Ld, Vn, %", 1 | 2 | 4},
    PACKED(ADD, add, ANY), PACKED(SUB, sub, ANY), PACKED_UNARY(NEG, neg, ANY),
    PACKED_UNARY(ABS, abs, ANY), PACKED(CMEQ, cmeq, ANY), PACKED(CMGT, cmgt, ANY),
    PACKED(CMGE, cmge, ANY), PACKED(CMHI, cmhi, ANY), PACKED(CMHS, cmhs, ANY),
    PACKED(SSHL, sshl, ANY), PACKED(USHL, ushl, ANY), SHIFT(SHL, shl), SHIFT(USHR, ushr),
    SHIFT(SSHR, sshr), SHIFT(SRI, sri), PACKED(SMIN, smin, 4), PACKED(UMIN, umin, 4),
    PACKED(SMAX, smax, 4), PACKED(UMAX, umax, 4), PACKED(MUL, mul, 4), PACKED(UMAXP, umaxp, 4),
    [ARM64_UMLAL_V] = {"umlal Ld, Hn, Hm", 4}, [ARM64_UADDLP_V] = {"uaddlp Ld, Vn", 4},
    PACKED_UNARY(REV64, rev64, 4), BITS(AND, and), BITS(ORR, orr), BITS(EOR, eor), BITS(BIC, bic),
    BITS(BSL, bsl), BITS(BIT, bit), BITS(BIF, bif), [ARM64_MVN_V] = {"mvn Bd, Bn", ANY},
    [ARM64_MOVI_ZEROS_V] = {"movi Vd, #0000000000000000", 8},
    [ARM64_MOVI_ONES_V] = {"movi Vd, #0xffffffffffffffff", 8},
    PACKED(ZIP2, zip2, ANY), PACKED(UZP2, uzp2, ANY),
    PACKED(ZIP1, zip1, ANY), PACKED(UZP1, uzp1, ANY), [ARM64_DUP_V] = {"dup Vd, En", ANY},
    [ARM64_DUP_IN] = {"dup Vd, Rn", 4 | 8}, [ARM64_INS_V] = {"ins Ed, Zn", ANY},
    [ARM64_UMOV] = {"mov Rd, En", 4 | 8}, [ARM64_SMOV] = {"smov Xd, En", 4},
    [ARM64_FMOV_IN] = {"fmov Fd, Rn", 4 | 8}, [ARM64_FMOV_OUT] = {"fmov Rd, Fn", 4 | 8}};
/* clang-format on */

static const char *const conditions[] = {"eq", "ne", "hs", "lo", "mi", "pl", "vs",
                                         "vc", "hi", "ls", "ge", "lt", "gt", "le"};

static uint8_t buffer[3 * ARM64_NEAR];

static mir_code code_at(size_t position) {
    return (mir_code){buffer, buffer + position};
}

__attribute__((format(printf, 3, 4))) static void reads(size_t from, size_t to, const char *format,
                                                        ...) {
    if (CS_API_MAJOR != 4) /* Each version spells aliases and numbers in its own way. */
        skip();
    char wanted[256];
    va_list values;
    va_start(values, format);
    vsnprintf(wanted, sizeof wanted, format, values);
    va_end(values);
    char *got = disassemble_arm64(buffer, from, to, false);
    assert_string_equal(got, wanted);
    free(got);
}

static void spell_register(FILE *out, char kind, int reg, int size, int lane) {
    char letter = "?bh?s???d"[size];
    lane = kind == 'E' ? lane : 0;
    if (strchr("RWX", kind))
        fprintf(out, "%c%d", kind == 'X' || (kind == 'R' && size == 8) ? 'x' : 'w', reg);
    else if (strchr("FO", kind))
        fprintf(out, "%c%d", (kind == 'F') == (size == 8) ? 'd' : 's', reg);
    else if (strchr("EZ", kind))
        fprintf(out, lane > 9 ? "v%d.%c[%#x]" : "v%d.%c[%d]", reg, letter, lane);
    else if (strchr("BL", kind))
        spell_register(out, 'V', reg, kind == 'B' ? 1 : 2 * size, 0);
    else if (kind == 'U')
        fprintf(out, "v%d", reg);
    else
        fprintf(out, "v%d.%d%c", reg, (kind == 'H' ? 8 : 16) / size, letter);
}

/* A run of ones, rotated and repeated. */
static uint64_t some_pattern(uint64_t *seed, int size) {
    int period = 2 << next_below(seed, size == 8 ? 6 : 5);
    int64_t ones = 1 + next_below(seed, period - 1), turn = next_below(seed, period);
    uint64_t bits = 0;
    for (int i = 0; i < 8 * size; i++)
        bits |= (uint64_t)((i + turn) % period < ones) << i;
    return bits;
}

static uint64_t some_immediate(uint64_t *seed, int op, int size) {
    switch (ebb_arm64_descriptions[op].field) {
    case FIELD_PATTERN: return some_pattern(seed, size);
    case FIELD_UNSIGNED:
        return (uint64_t)(1 + next_below(seed, 4095)) << (next_below(seed, 2) ? 12 : 0);
    case FIELD_CONDITION:
    case FIELD_OPPOSITE: return (uint64_t)next_below(seed, COUNT(conditions));
    case FIELD_LANE: return op == ARM64_DUP_IN ? 0 : (uint64_t)next_below(seed, 16 / size);
    default: return 1 + (uint64_t)next_below(seed, 8 * size - 1);
    }
}

static void check_form(uint64_t *seed, int op, int size) {
    int field = ebb_arm64_descriptions[op].field, first = (int)next_below(seed, 31), reg[4] = {0};
    uint64_t imm = some_immediate(seed, op, size);
    bool shifted = field == FIELD_UNSIGNED && imm > 4095;
    char wanted[100] = "";
    FILE *out = fmemopen(wanted, sizeof wanted, "w");
    for (const char *at = forms[op].text; *at; at++) {
        if (*at >= 'A' && *at <= 'Z') {
            int k = (int)strcspn("dnma", (char[]){at[1], 0});
            reg[k] = (first + 7 * k) % 31;
            spell_register(out, *at++, reg[k], size, (int)imm);
        } else if (*at == '%') {
            uint64_t shown = shifted ? imm >> 12 : imm;
            fprintf(out, shown > 9 && field != FIELD_SCALED ? "#0x%" PRIx64 "%s" : "#%" PRIu64 "%s",
                    shown, shifted ? ", lsl #12" : "");
        } else {
            fputs(*at == '?' ? conditions[imm] : (char[]){*at, 0}, out);
        }
    }
    fclose(out);
    mir_code code = code_at(0);
    ebb_arm64_encode(&code, (arm64_op)op, size, reg[0], reg[1], reg[2], reg[3],
                     field == FIELD_PATTERN ? ebb_arm64_pattern(imm, size) : (int32_t)imm);
    reads(0, mir_position(&code), "%s\n", wanted);
}

static void every_instruction_decodes_to_itself(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int op = 0; op < ARM64_OP_COUNT; op++) {
        int field = ebb_arm64_descriptions[op].field;
        assert_true(forms[op].sizes || field == FIELD_MEMORY);
        for (int size = 1; size <= 8; size *= 2)
            for (int trial = 0;
                 forms[op].sizes & size && trial < (field == FIELD_PATTERN ? 200 : 10); trial++)
                check_form(&seed, op, size);
    }
}

static void other_bits_are_no_pattern(void **state) {
    (void)state;
    const uint64_t others[] = {0, UINT64_MAX, 5, 0x00FF00FF00FF00FE, 0x0000000100000003};
    for (size_t i = 0; i < COUNT(others); i++)
        assert_int_equal(ebb_arm64_pattern(others[i], 8), -1);
    assert_int_equal(ebb_arm64_pattern(UINT32_MAX, 4), -1);
}

#define CHECK(call, ...)                                                                           \
    do {                                                                                           \
        mir_code code = code_at(start);                                                            \
        call;                                                                                      \
        reads(start, mir_position(&code), __VA_ARGS__);                                            \
    } while (0)

static void every_access_takes_every_address(void **state) {
    (void)state;
    const struct {
        arm64_op op;
        int size;
        const char *head, *tail; /* The unscaled form has a "u" between them. */
    } cases[] = {{ARM64_LDR, 1, "ld", "rb w3"},  {ARM64_LDR, 4, "ld", "r w3"},
                 {ARM64_LDR, 8, "ld", "r x3"},   {ARM64_LDRSW, 4, "ld", "rsw x3"},
                 {ARM64_STR, 1, "st", "rb w3"},  {ARM64_STR, 4, "st", "r w3"},
                 {ARM64_STR, 8, "st", "r x3"},   {ARM64_LDR_V, 1, "ld", "r b3"},
                 {ARM64_LDR_V, 2, "ld", "r h3"}, {ARM64_LDR_V, 4, "ld", "r s3"},
                 {ARM64_LDR_V, 8, "ld", "r d3"}, {ARM64_LDR_V, 16, "ld", "r q3"},
                 {ARM64_STR_V, 1, "st", "r b3"}, {ARM64_STR_V, 2, "st", "r h3"},
                 {ARM64_STR_V, 4, "st", "r s3"}, {ARM64_STR_V, 8, "st", "r d3"},
                 {ARM64_STR_V, 16, "st", "r q3"}};
    const size_t start = 0;
    for (size_t i = 0; i < COUNT(cases); i++) {
        int size = cases[i].size;
#define ACCESS(index, scale, offset)                                                               \
    ebb_arm64_access(&code, cases[i].op, size, 3,                                                  \
                     (arm64_address){X0 + 21, index, (uint8_t)(scale), offset})
#define NAME cases[i].head, cases[i].tail
        CHECK(ACCESS(NO_REGISTER, 1, 4095 * size), "%s%s, [x21, #0x%x]\n", NAME, 4095 * size);
        CHECK(ACCESS(NO_REGISTER, 1, -256), "%su%s, [x21, #-0x100]\n", NAME);
        CHECK(ACCESS(NO_REGISTER, 1, -257), "movn x16, #0x100\n%s%s, [x21, x16]\n", NAME);
        CHECK(ACCESS(X0 + 9, 1, 0), "%s%s, [x21, x9]\n", NAME);
        CHECK(ACCESS(X0 + 9, 8, 32), "add x17, x21, x9, lsl #3\n%s%s, [x17, #0x20]\n", NAME);
        if (size == 1)
            continue;
        CHECK(ACCESS(NO_REGISTER, 1, 255), "%su%s, [x21, #0xff]\n", NAME);
        CHECK(ACCESS(X0 + 9, size, 0), "%s%s, [x21, x9, lsl #%d]\n", NAME,
              __builtin_ctz((unsigned)size));
    }
}

static void neighbours_become_pairs(void **state) {
    (void)state;
    const size_t start = 0;
    CHECK(ebb_arm64_access_pair(&code, ARM64_STR, 8, X29, X30, arm64_memory(SP, 16)),
          "stp x29, x30, [sp, #0x10]\n");
    CHECK(ebb_arm64_access_pair(&code, ARM64_LDR, 8, X29, X30, arm64_memory(SP, 16)),
          "ldp x29, x30, [sp, #0x10]\n");
    for (int size = 8; size <= 16; size += 8)
        for (arm64_op op = ARM64_LDR_V; op <= ARM64_STR_V; op += 2) {
            mir_code code = code_at(0);
            ebb_arm64_access(&code, op, size, 30, arm64_memory(X0, -32));
            assert_false(ebb_arm64_join_access(&code, op, size, 2, arm64_memory(X0, 0)));
            assert_false(ebb_arm64_join_access(&code, op, size, 2, arm64_memory(X17, size - 32)));
            assert_true(ebb_arm64_join_access(&code, op, size, 2, arm64_memory(X0, size - 32)));
            char kind = size == 8 ? 'd' : 'q';
            reads(0, mir_position(&code), "%s %c30, %c2, [x0, #-0x20]\n",
                  op == ARM64_LDR_V ? "ldp" : "stp", kind, kind);
        }
}

static void constants_and_calls(void **state) {
    (void)state;
    size_t start = 0x100;
    CHECK(ebb_arm64_move_immediate(&code, X0, 0), "movz x0, #0\n");
    CHECK(ebb_arm64_move_immediate(&code, X0, -(uint64_t)5), "movn x0, #0x4\n");
    CHECK(ebb_arm64_move_immediate(&code, X30, 0xFFFF0000ABCDFFFF),
          "movn x30, #0x5432, lsl #16\nmovk x30, #0, lsl #32\n");
    CHECK(ebb_arm64_call(&code, 0x7F0000001234),
          "movz x16, #0x1234\nmovk x16, #0x7f00, lsl #32\nblr x16\n");
    CHECK(ebb_arm64_call_back_unless_zero(&code, X0 + 4, 0x40), "cbz x4, #0x108\nbl #0x40\n");
    CHECK(ebb_arm64_return(&code), "ret\n");
    CHECK(ebb_arm64_load_literal(&code, 8, 5, 0x20), "ldr d5, #0x20\n");
    CHECK(ebb_arm64_load_literal(&code, 16, 5, 0x20), "ldr q5, #0x20\n");
    start = ARM64_NEAR + 8;
    CHECK(ebb_arm64_align(&code), "nop\nnop\n");
    CHECK(ebb_arm64_load_literal(&code, 16, 5, 0),
          "adr x17, #0x100008\nmovn x16, #0x7\nmovk x16, #0xffef, lsl #16\nldr q5, [x17, x16]\n");
}

static void jumps_reach_near_and_far(void **state) {
    (void)state;
    size_t start = ARM64_NEAR + 0x10;
    for (int condition = 0; condition < (int)COUNT(conditions); condition++)
        CHECK(ebb_arm64_jump_back(&code, condition, 0x10), "b.%s #0x10\n", conditions[condition]);
    CHECK(ebb_arm64_jump_back(&code, COND_LT, 0xC), "b.ge #0x100018\nb #0xc\n");
    CHECK(ebb_arm64_jump_back(&code, MIR_ALWAYS, 0xC), "b #0xc\n");
    CHECK(ebb_arm64_jump_back_unless_zero(&code, X0, 0x10), "cbnz x0, #0x10\n");
    CHECK(ebb_arm64_jump_back_unless_zero(&code, X0, 0xC), "cbz x0, #0x100018\nb #0xc\n");
    for (int near = 0; near < 2; near++) {
        mir_code code = code_at(0);
        size_t chain = ebb_arm64_jump_ahead(&code, COND_EQ, 0, near);
        chain = ebb_arm64_jump_ahead(&code, MIR_ALWAYS, chain, near);
        chain = ebb_arm64_jump_ahead(&code, COND_HI, chain, near);
        code = code_at(near ? 0x40 : 2 * ARM64_NEAR);
        ebb_arm64_land(&code, chain);
        reads(0, chain, "%s",
              near ? "b.eq #0x40\nb #0x40\nb.hi #0x40\n"
                   : "b.ne #8\nb #0x200000\nb #0x200000\nb.ls #0x14\nb #0x200000\n");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_decodes_to_itself),
        cmocka_unit_test(other_bits_are_no_pattern),
        cmocka_unit_test(every_access_takes_every_address),
        cmocka_unit_test(neighbours_become_pairs),
        cmocka_unit_test(constants_and_calls),
        cmocka_unit_test(jumps_reach_near_and_far),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
