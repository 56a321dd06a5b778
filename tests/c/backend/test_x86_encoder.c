/* Zydis reads back every instruction in the table, with every kind of operand. */
#include <Zydis/Zydis.h>
#include <string.h>
#include <strings.h>

#include "backend/x86/encode.h"
#include "support/testing.h"

static const char *const names[] = {
#define NAME(name, prefix, map, opcode, gives, reads, traits) #name,
    X86_INSTRUCTIONS(NAME)
#undef NAME
};

static bool is_among(const char *name, const char *words) {
    size_t length = strlen(name);
    for (const char *at = words; (at = strstr(at, name)); at += length)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static bool decode(const mir_code *code, ZydisDisassembledInstruction *out) {
    size_t bytes = mir_position(code);
    return ZYAN_SUCCESS(
               ZydisDisassembleIntel(ZYDIS_MACHINE_MODE_LONG_64, 0, code->start, bytes, out)) &&
           out->info.length == bytes;
}

static int number(ZydisRegister reg) {
    if (reg == ZYDIS_REGISTER_NONE)
        return NO_INDEX;
    assert_false(reg >= ZYDIS_REGISTER_AH && reg <= ZYDIS_REGISTER_BH);
    return ZydisRegisterGetId(ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg));
}

static void check_memory(const ZydisDisassembledInstruction *d, const ZydisDecodedOperand *operand,
                         int op, int size, x86_rm rm) {
    int bytes = operand->size / 8;
    if (rm.kind == RM_BROADCAST)
        assert_int_equal(bytes, x86_broadcast_bytes(&ebb_x86_descriptions[op]));
    else if (ebb_x86_descriptions[op].reads)
        assert_true(x86_can_read(op, size, bytes) && !x86_can_read(op, size, bytes - 1));
    if (rm.kind >= RM_RELATIVE) {
        assert_int_equal(operand->mem.base, ZYDIS_REGISTER_RIP);
        assert_int_equal(operand->mem.disp.value + d->info.length, rm.offset);
        return;
    }
    assert_int_equal(number(operand->mem.base), rm.base);
    assert_int_equal(number(operand->mem.index), rm.index);
    assert_int_equal(operand->mem.disp.value, rm.offset);
    if (rm.index != NO_INDEX)
        assert_int_equal(operand->mem.scale, rm.scale);
}

static x86_rm some_rm(uint64_t *seed) {
    static const int32_t offsets[] = {0,   1,    8,    -48,  -128,  127,
                                      128, -129, 8128, 8192, -8192, 1 << 20};
    int kind = (int)next_below(seed, 5), base = (int)next_below(seed, 16);
    int index = (int)next_below(seed, 16);
    x86_rm rm = x86_memory(base, offsets[next_below(seed, COUNT(offsets))]);
    if (kind == 0)
        return (x86_rm){.kind = RM_RELATIVE, .index = NO_INDEX, .offset = rm.offset};
    if (kind == 1 && index != RSP)
        return (x86_rm){RM_MEMORY, rm.base, (uint8_t)index, 1 << next_below(seed, 4), rm.offset};
    return kind == 2 ? rm : x86_register(base);
}

/* EVEX has other names for some instructions. */
static bool is_named(const char *mnemonic, int op, bool evex) {
    static const char *const others[][2] = {{"VROUNDPS", "vrndscaleps"},
                                            {"VROUNDPD", "vrndscalepd"},
                                            {"VROUNDSS", "vrndscaless"},
                                            {"VROUNDSD", "vrndscalesd"},
                                            {"VPAND", "vpandd"},
                                            {"VPAND_Q", "vpandq"},
                                            {"VPOR", "vpord"},
                                            {"VPOR_Q", "vporq"},
                                            {"VPXOR", "vpxord"},
                                            {"VPXOR_Q", "vpxorq"},
                                            {"VINSERTF128", "vinsertf32x4"},
                                            {"VEXTRACTF128", "vextractf32x4"}};
    for (size_t i = 0; evex && i < COUNT(others); i++)
        if (strcmp(names[op], others[i][0]) == 0)
            return strcmp(mnemonic, others[i][1]) == 0;
    size_t length = strcspn(names[op], "_");
    return strlen(mnemonic) == length && strncasecmp(mnemonic, names[op], length) == 0;
}

static int some_register(uint64_t *seed, bool evex) {
    return XMM0 + (int)next_below(seed, evex ? 32 : 16);
}

/* Registers are drawn as vectors. Returns false if the operand's class has none of that number. */
static bool check_register(ZydisRegister got, int wanted) {
    ZydisRegisterClass class = ZydisRegisterGetClass(got);
    if (class == ZYDIS_REGCLASS_MASK ? wanted >= XMM0 + 8
                                     : class < ZYDIS_REGCLASS_XMM && wanted >= XMM16)
        return false;
    assert_int_equal(class == ZYDIS_REGCLASS_MASK ? ZydisRegisterGetId(got) : number(got),
                     wanted - XMM0);
    return true;
}

/* Returns whether such an instruction exists: some take no vvvv, no memory, or one size only. */
static bool check_one(int op, bool evex, uint64_t *seed) {
    uint32_t traits = ebb_x86_descriptions[op].traits;
    bool vector = traits & VEX && !(traits & SIZED);
    int size = (vector ? 16 : 4) << next_below(seed, vector && evex ? 3 : 2);
    int reg = some_register(seed, evex),
        vvvv = next_below(seed, 2) ? some_register(seed, evex) : XMM0;
    int32_t imm = traits & CONDITIONAL ? 0 : (int32_t)next_below(seed, traits & IMM32 ? 300 : 8);
    x86_rm rm = some_rm(seed);
    if (rm.kind == RM_REGISTER)
        rm.base = (uint8_t)some_register(seed, evex);
    if (rm.kind == RM_RELATIVE && evex && traits & BROADCASTS)
        rm.kind = RM_BROADCAST;
    if (rm.kind == RM_REGISTER &&
        is_among(names[op], " VMOVHPS VMOVSS VMOVSD VMOVSS_STORE VMOVSD_STORE "))
        return false;
    uint8_t bytes[32];
    mir_code code = {bytes, bytes};
    ebb_x86_encode(&code, (x86_op)op, size, reg, vvvv, rm, traits & MASKED ? imm << 4 : imm);
    ZydisDisassembledInstruction d;
    if (!decode(&code, &d) || evex != (d.info.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX))
        return false;
    if (!is_named(ZydisMnemonicGetString(d.info.mnemonic), op, evex))
        fail_msg("%s came out as %s", names[op], d.text);
    if (evex && ebb_x86_descriptions[op].gives == GIVES_FULL)
        assert_int_equal(d.info.avx.vector_length, 8 * size);
    if (evex)
        assert_int_equal(d.info.avx.mask.reg - ZYDIS_REGISTER_K0, traits & MASKED ? imm : 0);
    if (traits & MASKED)
        assert_int_equal(d.info.raw.evex.z, (traits & ZEROES) != 0);
    bool exists = true;
    for (const ZydisDecodedOperand *o = d.operands; o < d.operands + d.info.operand_count_visible;
         o++) {
        if (o->type == ZYDIS_OPERAND_TYPE_MEMORY)
            check_memory(&d, o, op, size, rm);
        else if (o->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
            assert_int_equal(o->imm.value.s, imm);
        else if (o->encoding == ZYDIS_OPERAND_ENCODING_MODRM_REG)
            exists &= check_register(o->reg.value, reg);
        else if (o->encoding == ZYDIS_OPERAND_ENCODING_MODRM_RM)
            exists &= check_register(o->reg.value, rm.base);
        else if (o->encoding == ZYDIS_OPERAND_ENCODING_NDSNDD)
            exists &= check_register(o->reg.value, vvvv);
    }
    return exists;
}

/* All that AVX-512 code does with vector registers needs an EVEX form. */
static bool needs_evex(int op) {
    return op >= X86_VMOVAPS && names[op][0] == 'V' && (op < X86_VCMPPS || op >= X86_VCMPPS_MASK);
}

static void every_instruction_decodes_to_itself(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int op = 0; op < X86_OP_COUNT; op++)
        for (int evex = (ebb_x86_descriptions[op].traits & ONLY_EVEX) != 0; evex <= needs_evex(op);
             evex++) {
            int decoded = 0;
            for (int trial = 0; trial < 4000; trial++)
                decoded += check_one(op, evex, &seed);
            if (decoded < 20)
                fail_msg("%s decoded only %d times", names[op], decoded);
        }
}

static void immediates_take_the_shortest_move(void **state) {
    (void)state;
    const struct {
        uint64_t bits;
        size_t length;
    } cases[] = {{0, 6}, {UINT32_MAX, 6}, {-(uint64_t)5, 7}, {(uint64_t)1 << 32, 10}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        uint8_t bytes[32];
        mir_code code = {bytes, bytes};
        ZydisDisassembledInstruction d;
        ebb_x86_move_immediate(&code, R13, cases[i].bits);
        assert_true(decode(&code, &d));
        assert_int_equal(d.info.length, cases[i].length);
        assert_int_equal(number(d.operands[0].reg.value), R13);
        assert_int_equal(d.operands[1].imm.value.u << (64 - d.info.operand_width) >>
                             (64 - d.info.operand_width),
                         cases[i].bits);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_instruction_decodes_to_itself),
        cmocka_unit_test(immediates_take_the_shortest_move),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
