#include "backend/listing.h"

#include <Zydis/Zydis.h>
#include <capstone/capstone.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/machine/target.h"
#include "backend/native.h"
#include "base/processor.h"
#include "support/testing.h"

lir_ref list(listing *l, lir_op op, ebb_dtype type, int lanes, lir_ref a, lir_ref b, lir_ref c) {
    if (l->length + 2 > l->capacity) {
        l->capacity = 2 * l->capacity + 64;
        lir_ins *grown = realloc(l->code, l->capacity * sizeof *l->code);
        assert_non_null(grown);
        l->code = grown;
    }
    if (!l->length)
        l->code[l->length++] = (lir_ins){0};
    l->code[l->length] = (lir_ins){(uint8_t)op, (uint8_t)type, (uint8_t)lanes, 0, a, b, c, 0};
    return l->length++;
}

lir_ref list_like(listing *l, lir_op op, lir_ref a, lir_ref b) {
    ebb_dtype type = op >= LIR_EQ && op <= LIR_LE ? EBB_BOOL : (ebb_dtype)l->code[a].type;
    return list(l, op, type, l->code[a].lanes, a, b, 0);
}

lir_ref list_with(listing *l, lir_ref x, int aux, int64_t imm) {
    l->code[x].aux = (uint8_t)aux;
    l->code[x].imm = imm;
    return x;
}

lir_ref list_bits(listing *l, ebb_dtype type, int lanes, uint64_t bits) {
    return list_with(l, list(l, LIR_CONST, type, lanes, 0, 0, 0), 0, (int64_t)bits);
}

static uint64_t number_bits(ebb_dtype type, double value) {
    uint64_t bits = 0;
    if (type == EBB_F64)
        memcpy(&bits, &value, 8);
    else if (type == EBB_F32)
        memcpy(&bits, &(float){(float)value}, 4);
    else
        bits = type == EBB_I64 ? (uint64_t)(int64_t)value : (uint32_t)(int64_t)value;
    return bits;
}

lir_ref list_number(listing *l, ebb_dtype type, int lanes, double value) {
    return list_bits(l, type, lanes, number_bits(type, value));
}

lir_ref list_param(listing *l, int index) {
    return list_with(l, list(l, LIR_PARAM, EBB_I64, 1, 0, 0, 0), 0, index);
}

lir_ref list_load(listing *l, ebb_dtype type, int lanes, lir_ref base, lir_ref index, int64_t at) {
    return list_with(l, list(l, LIR_LOAD, type, lanes, base, index, 0), 0, at);
}

void list_store(listing *l, lir_ref value, lir_ref base, lir_ref index, int64_t at) {
    lir_ins stored = l->code[value];
    list_with(l, list(l, LIR_STORE, (ebb_dtype)stored.type, stored.lanes, base, index, value), 0,
              at);
}

lir_ref list_variable(listing *l, lir_ref start) {
    lir_ref variable =
        list(l, LIR_VAR, (ebb_dtype)l->code[start].type, l->code[start].lanes, 0, 0, 0);
    list_like(l, LIR_SET, variable, start);
    return variable;
}

void list_control(listing *l, lir_op op, lir_ref condition) {
    list(l, op, EBB_BOOL, 0, condition, 0, 0);
}

void listing_free(listing *l) {
    free(l->code);
    *l = (listing){0};
}

ebb_executable *compile_listing(ebb_context *ctx, const listing *l, ebb_backend backend) {
    ebb_executable *executable = NULL;
    assert_ok(
        ebb_executable_new(ctx, &(lir_function){l->code, l->length}, 1, backend, &executable));
    return executable;
}

int64_t call_executable(const ebb_executable *executable, const void *first, void *second) {
    enum { GUARD = 64, JUNK = 0xA5 };
    size_t bytes = ebb_executable_frame_bytes(executable, 0), total = bytes / 64 * 64 + 2 * GUARD;
    unsigned char *frame = aligned_alloc(64, total);
    memset(frame, JUNK, total);
    int64_t params[LIR_NPARAMS] = {(int64_t)(intptr_t)first, (int64_t)(intptr_t)second, 3, -5};
    int64_t result = ebb_executable_call(executable, 0, params, frame);
    for (size_t i = bytes; i < total; i++)
        assert_int_equal(frame[i], JUNK);
    free(frame);
    return result;
}

int64_t run_listing(ebb_context *ctx, const listing *l, ebb_backend backend, const void *first,
                    void *second) {
    ebb_executable *executable = compile_listing(ctx, l, backend);
    int64_t result = call_executable(executable, first, second);
    ebb_executable_free(executable);
    return result;
}

int run_on_each_target(const struct CMUnitTest *tests, size_t count) {
    int failures = _cmocka_run_group_tests("widest", tests, count, NULL, NULL);
    if (ebb_vector_bits() < 512)
        return failures;
    ebb_limit_vector_bits(256);
    return failures + _cmocka_run_group_tests("AVX2", tests, count, NULL, NULL);
}

uint64_t interesting_bits(uint64_t *seed, ebb_dtype type) {
    static const double floats[] = {0,      1,      0.5,    1.5,     2.5,      0x1p31, 0x1p32 - 256,
                                    0x1p52, 0x1p62, 1e-310, FLT_MIN, INFINITY, NAN,    DBL_MAX};
    int kind = (int)next_below(seed, 4), shift = (int)next_below(seed, 64);
    uint64_t bits = next_bits(seed);
    if (type == EBB_BOOL)
        return bits & 1;
    if (type == EBB_F32 || type == EBB_F64) {
        double size = kind == 1 ? ldexp(next_uniform(seed), shift) : 4 * next_uniform(seed);
        size = kind == 0 ? floats[bits / 2 % COUNT(floats)] : size;
        uint64_t signalling = type == EBB_F64 ? 0x7FF00000000007A2 : 0x7F8007A2;
        return isnan(size) && shift % 2 ? signalling : number_bits(type, bits & 1 ? -size : size);
    }
    /* The second kind has ties for conversions to round. */
    uint64_t choices[] = {bits % 9 - 4, (1ull << shift) + (1ull << shift >> 24) + bits % 3 - 1,
                          bits >> shift, bits};
    return type == EBB_I64 ? choices[kind] : (uint32_t)choices[kind];
}

/* Prints the instruction at `at`. Gives its length, and where it jumps to, or else -1. */
typedef size_t decoder(const uint8_t *code, size_t at, size_t end, FILE *out, int64_t *target);

static size_t decode_x86(const uint8_t *code, size_t at, size_t end, FILE *out, int64_t *target) {
    ZydisDisassembledInstruction decoded;
    assert_true(ZYAN_SUCCESS(
        ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, at, code + at, end - at, &decoded)));
    fprintf(out, "%s\n", decoded.text);
    *target = decoded.text[0] == 'j'
                  ? (int64_t)at + decoded.info.length + decoded.operands[0].imm.value.s
                  : -1;
    return decoded.info.length;
}

static size_t decode_arm64(const uint8_t *code, size_t at, size_t end, FILE *out, int64_t *target) {
    static csh capstone;
    if (!capstone)
        assert_int_equal(cs_open(CS_ARCH_ARM64, CS_MODE_ARM, &capstone), CS_ERR_OK);
    cs_insn *decoded = NULL;
    assert_int_equal(cs_disasm(capstone, code + at, end - at, at, 1, &decoded), 1);
    fprintf(out, "%s%s%s\n", decoded->mnemonic, decoded->op_str[0] ? " " : "", decoded->op_str);
    *target = decoded->id == ARM64_INS_B ? (int64_t)strtoull(decoded->op_str + 1, NULL, 0) : -1;
    cs_free(decoded, 1);
    return 4;
}

static char *decode_all(decoder *decode, const uint8_t *code, size_t from, size_t to,
                        bool loop_only) {
    size_t length = 0, loop_start = 0, loop_end = 0;
    size_t *line_at = calloc(to - from + 1, sizeof *line_at);
    char *text = NULL;
    FILE *out = open_memstream(&text, &length);
    for (size_t at = from, next; at < to; at = next) {
        int64_t target = -1;
        line_at[at - from] = (size_t)ftell(out);
        next = at + decode(code, at, to, out, &target);
        if (target >= (int64_t)from && target <= (int64_t)at) {
            loop_start = line_at[(size_t)target - from];
            loop_end = (size_t)ftell(out);
        }
    }
    fclose(out);
    free(line_at);
    if (loop_only) {
        text[loop_end] = '\0';
        memmove(text, text + loop_start, loop_end - loop_start + 1);
    }
    return text;
}

char *disassemble_arm64(const uint8_t *code, size_t from, size_t to, bool loop_only) {
    return decode_all(decode_arm64, code, from, to, loop_only);
}

char *disassemble(const ebb_executable *executable, size_t function, bool loop_only) {
    size_t bytes = 0;
    const uint8_t *code = ebb_executable_code(executable, function, &bytes);
    return decode_all(ebb_native_target() == &ebb_arm64_target ? decode_arm64 : decode_x86, code, 0,
                      bytes, loop_only);
}
