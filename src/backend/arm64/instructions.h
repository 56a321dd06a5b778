/* The AArch64 instructions that we emit, but for jumps. A name is the mnemonic, then perhaps _ and
 * a variant: V works on whole vectors. An instruction's size is that of one element, in bytes. */
#ifndef EBB_BACKEND_ARM64_INSTRUCTIONS_H
#define EBB_BACKEND_ARM64_INSTRUCTIONS_H

#include <stdint.h>

/* What an instruction leaves behind. LOW is the first 8 bytes of a vector register. */
enum { MAKES_NOTHING, MAKES_FLAGS, MAKES_GPR, MAKES_LOW, MAKES_FULL };

/* How the size and the immediate are encoded, besides the bits that a size of 8 flips. */
enum {
    FIELD_NONE,
    FIELD_IN_RM,    /* The only operand goes where the second would. */
    FIELD_SCALED,   /* The second operand is shifted left. */
    FIELD_UNSIGNED, /* As arm64_fits_add allows. */
    FIELD_PATTERN,  /* From ebb_arm64_pattern. */
    FIELD_LEFT,     /* Counts of bits. */
    FIELD_RIGHT,
    FIELD_CONDITION,
    FIELD_OPPOSITE, /* A condition, stored negated. */
    FIELD_ELEMENT,  /* Just the size. */
    FIELD_LANE,
    FIELD_LANES_LEFT,
    FIELD_LANES_RIGHT, /* By at least one bit. */
    FIELD_MEMORY
};

/* X(name, bits, those that a size of 8 flips, makes, field, whether it overwrites an operand) */
/* clang-format off */
#define ARM64_INTEGER(X, name, bits, field) X(name, bits, 0x80000000, GPR, field, 0)
#define ARM64_WITH_IMM(X, name, bits, field, imm_bits, imm_field)                                  \
    ARM64_INTEGER(X, name, bits, field) ARM64_INTEGER(X, name##_IMM, imm_bits, imm_field)
#define ARM64_SHIFT(X, name, bits, imm_bits, field)                                                \
    ARM64_INTEGER(X, name, bits, NONE) X(name##_IMM, imm_bits, 0x80400000, GPR, field, 0)
#define ARM64_SCALAR(X, name, bits) X(name, bits, 0x400000, LOW, NONE, 0)
#define ARM64_PACKED(X, name, bits) X(name##_V, bits, 0x400000, FULL, NONE, 0)
#define ARM64_FLOAT(X, name, scalar, packed)                                                       \
    ARM64_SCALAR(X, name, scalar) ARM64_PACKED(X, name, packed)
#define ARM64_LANES(X, name, bits, field) X(name##_V, bits, 0, FULL, field, 0)

#define ARM64_INSTRUCTIONS(X)                                                                      \
    X(LDR, 0x38400000, 0, GPR, MEMORY, 0) X(LDR_V, 0x3C400000, 0, FULL, MEMORY, 0)                 \
    X(STR, 0x38000000, 0, NOTHING, MEMORY, 0) X(STR_V, 0x3C000000, 0, NOTHING, MEMORY, 0)          \
    X(LDRSW, 0x38800000, 0, GPR, MEMORY, 0)                                                        \
                                                                                                   \
    ARM64_WITH_IMM(X, ADD, 0x0B000000, SCALED, 0x11000000, UNSIGNED)                               \
    ARM64_WITH_IMM(X, SUB, 0x4B000000, SCALED, 0x51000000, UNSIGNED)                               \
    ARM64_WITH_IMM(X, AND, 0x0A000000, NONE, 0x12000000, PATTERN)                                  \
    ARM64_WITH_IMM(X, ORR, 0x2A000000, NONE, 0x32000000, PATTERN)                                  \
    ARM64_WITH_IMM(X, EOR, 0x4A000000, NONE, 0x52000000, PATTERN)                                  \
    ARM64_SHIFT(X, LSL, 0x1AC02000, 0x53000000, LEFT)                                              \
    ARM64_SHIFT(X, LSR, 0x1AC02400, 0x53000000, RIGHT)                                             \
    ARM64_SHIFT(X, ASR, 0x1AC02800, 0x13000000, RIGHT)                                             \
    ARM64_INTEGER(X, MUL, 0x1B007C00, NONE)                                                        \
    ARM64_INTEGER(X, MADD, 0x1B000000, NONE) ARM64_INTEGER(X, MSUB, 0x1B008000, NONE)              \
    ARM64_INTEGER(X, SDIV, 0x1AC00C00, NONE) ARM64_INTEGER(X, UDIV, 0x1AC00800, NONE)              \
    ARM64_INTEGER(X, MOV, 0x2A0003E0, IN_RM) ARM64_INTEGER(X, MVN, 0x2A2003E0, IN_RM)              \
    ARM64_INTEGER(X, NEG, 0x4B0003E0, IN_RM) X(SXTW, 0x93407C00, 0, GPR, NONE, 0)                  \
    X(CMP, 0x6B00001F, 0x80000000, FLAGS, NONE, 0)                                                 \
    X(CMP_IMM, 0x7100001F, 0x80000000, FLAGS, UNSIGNED, 0)                                         \
    X(CMN_IMM, 0x3100001F, 0x80000000, FLAGS, UNSIGNED, 0)                                         \
    ARM64_INTEGER(X, CSEL, 0x1A800000, CONDITION) ARM64_INTEGER(X, CSNEG, 0x5A800400, CONDITION)   \
    ARM64_INTEGER(X, CSET, 0x1A9F07E0, OPPOSITE)                                                   \
                                                                                                   \
    /* Each of these is followed by its form for vectors. */                                       \
    ARM64_FLOAT(X, FADD, 0x1E202800, 0x4E20D400) ARM64_FLOAT(X, FSUB, 0x1E203800, 0x4EA0D400)      \
    ARM64_FLOAT(X, FMUL, 0x1E200800, 0x6E20DC00) ARM64_FLOAT(X, FDIV, 0x1E201800, 0x6E20FC00)      \
    ARM64_FLOAT(X, FMIN, 0x1E205800, 0x4EA0F400) ARM64_FLOAT(X, FMAX, 0x1E204800, 0x4E20F400)      \
    ARM64_FLOAT(X, FMINNM, 0x1E207800, 0x4EA0C400) ARM64_FLOAT(X, FMAXNM, 0x1E206800, 0x4E20C400)  \
    ARM64_FLOAT(X, FABS, 0x1E20C000, 0x4EA0F800) ARM64_FLOAT(X, FNEG, 0x1E214000, 0x6EA0F800)      \
    ARM64_FLOAT(X, FSQRT, 0x1E21C000, 0x6EA1F800) ARM64_FLOAT(X, FCMEQ, 0x5E20E400, 0x4E20E400)    \
    ARM64_FLOAT(X, FCMGT, 0x7EA0E400, 0x6EA0E400) ARM64_FLOAT(X, FCMGE, 0x7E20E400, 0x6E20E400)    \
    /* In the order of lir_rounding. */                                                            \
    ARM64_FLOAT(X, FRINTN, 0x1E244000, 0x4E218800) ARM64_FLOAT(X, FRINTM, 0x1E254000, 0x4E219800)  \
    ARM64_FLOAT(X, FRINTP, 0x1E24C000, 0x4EA18800) ARM64_FLOAT(X, FRINTZ, 0x1E25C000, 0x4EA19800)  \
    /* In the order of lir_fma_signs. */                                                           \
    ARM64_SCALAR(X, FMADD, 0x1F000000) ARM64_SCALAR(X, FMSUB, 0x1F008000)                          \
    ARM64_SCALAR(X, FNMSUB, 0x1F208000) ARM64_SCALAR(X, FNMADD, 0x1F200000)                        \
    X(FMLA_V, 0x4E20CC00, 0x400000, FULL, NONE, 1) X(FMLS_V, 0x4EA0CC00, 0x400000, FULL, NONE, 1)  \
    /* The second factor is lane 0, for all lanes. */                                              \
    X(FMLA_LANE, 0x4F801000, 0x400000, FULL, NONE, 1)                                              \
    X(FMLS_LANE, 0x4F805000, 0x400000, FULL, NONE, 1)                                              \
    X(FMUL_LANE, 0x4F809000, 0x400000, FULL, NONE, 0)                                              \
    X(FCMP, 0x1E202000, 0x400000, FLAGS, NONE, 0) X(FCSEL, 0x1E200C00, 0x400000, LOW, CONDITION, 0)\
                                                                                                   \
    /* A conversion has the size of its float; between floats, that of the source. */              \
    X(FCVT, 0x1E22C000, 0x408000, LOW, NONE, 0) X(FCVTZS, 0x9E380000, 0x400000, GPR, NONE, 0)      \
    ARM64_SCALAR(X, SCVTF_W, 0x1E220000) ARM64_SCALAR(X, SCVTF_X, 0x9E220000)                      \
    ARM64_SCALAR(X, UCVTF_W, 0x1E230000)                                                           \
    ARM64_PACKED(X, SCVTF, 0x4E21D800) ARM64_PACKED(X, UCVTF, 0x6E21D800)                          \
    ARM64_PACKED(X, FCVTZS, 0x4EA1B800) ARM64_PACKED(X, FCVTZU, 0x6EA1B800)                        \
    ARM64_LANES(X, FCVTN, 0x0E616800, NONE) X(FCVTN2_V, 0x4E616800, 0, FULL, NONE, 1)              \
    /* Each that widens a lower half is followed by the one for an upper half. */                  \
    ARM64_LANES(X, FCVTL, 0x0E617800, NONE) ARM64_LANES(X, FCVTL2, 0x4E617800, NONE)               \
    ARM64_LANES(X, SSHLL, 0x0F00A400, LANES_LEFT) ARM64_LANES(X, SSHLL2, 0x4F00A400, LANES_LEFT)   \
    ARM64_LANES(X, USHLL, 0x2F00A400, LANES_LEFT) ARM64_LANES(X, USHLL2, 0x6F00A400, LANES_LEFT)   \
                                                                                                   \
    ARM64_LANES(X, ADD, 0x4E208400, ELEMENT) ARM64_LANES(X, SUB, 0x6E208400, ELEMENT)              \
    ARM64_LANES(X, NEG, 0x6E20B800, ELEMENT) ARM64_LANES(X, ABS, 0x4E20B800, ELEMENT)              \
    ARM64_LANES(X, CMEQ, 0x6E208C00, ELEMENT)                                                      \
    ARM64_LANES(X, CMGT, 0x4E203400, ELEMENT) ARM64_LANES(X, CMGE, 0x4E203C00, ELEMENT)            \
    ARM64_LANES(X, CMHI, 0x6E203400, ELEMENT) ARM64_LANES(X, CMHS, 0x6E203C00, ELEMENT)            \
    ARM64_LANES(X, SSHL, 0x4E204400, ELEMENT) ARM64_LANES(X, USHL, 0x6E204400, ELEMENT)            \
    ARM64_LANES(X, SHL, 0x4F005400, LANES_LEFT) ARM64_LANES(X, USHR, 0x6F000400, LANES_RIGHT)      \
    ARM64_LANES(X, SSHR, 0x4F000400, LANES_RIGHT) X(SRI_V, 0x6F004400, 0, FULL, LANES_RIGHT, 1)    \
    /* On lanes of 4 bytes only. */                                                                \
    ARM64_LANES(X, SMIN, 0x4EA06C00, NONE) ARM64_LANES(X, UMIN, 0x6EA06C00, NONE)                  \
    ARM64_LANES(X, SMAX, 0x4EA06400, NONE) ARM64_LANES(X, UMAX, 0x6EA06400, NONE)                  \
    ARM64_LANES(X, MUL, 0x4EA09C00, NONE) X(UMLAL_V, 0x2EA08000, 0, FULL, NONE, 1)                 \
    ARM64_LANES(X, UMAXP, 0x6EA0A400, NONE) ARM64_LANES(X, UADDLP, 0x6EA02800, NONE)               \
    ARM64_LANES(X, REV64, 0x4EA00800, NONE)                                                        \
                                                                                                   \
    ARM64_LANES(X, AND, 0x4E201C00, NONE) ARM64_LANES(X, ORR, 0x4EA01C00, NONE)                    \
    ARM64_LANES(X, EOR, 0x6E201C00, NONE) ARM64_LANES(X, BIC, 0x4E601C00, NONE)                    \
    ARM64_LANES(X, MVN, 0x6E205800, NONE) X(BSL_V, 0x6E601C00, 0, FULL, NONE, 1)                   \
    X(BIT_V, 0x6EA01C00, 0, FULL, NONE, 1) X(BIF_V, 0x6EE01C00, 0, FULL, NONE, 1)                  \
    ARM64_LANES(X, MOVI_ZEROS, 0x6F00E400, NONE) ARM64_LANES(X, MOVI_ONES, 0x6F07E7E0, NONE)       \
                                                                                                   \
    ARM64_LANES(X, ZIP1, 0x4E003800, ELEMENT) ARM64_LANES(X, UZP1, 0x4E001800, ELEMENT)            \
    ARM64_LANES(X, ZIP2, 0x4E007800, ELEMENT) ARM64_LANES(X, UZP2, 0x4E005800, ELEMENT)            \
    ARM64_LANES(X, DUP, 0x4E000400, LANE) X(DUP_IN, 0x4E000C00, 0, FULL, LANE, 0)                  \
    X(INS_V, 0x6E000400, 0, FULL, LANE, 1) /* From lane 0. */                                      \
    X(UMOV, 0x0E003C00, 0x40000000, GPR, LANE, 0) X(SMOV, 0x4E002C00, 0, GPR, LANE, 0)             \
    X(FMOV_IN, 0x1E270000, 0x80400000, LOW, NONE, 0)                                               \
    X(FMOV_OUT, 0x1E260000, 0x80400000, GPR, NONE, 0)
/* clang-format on */

typedef enum {
#define ARM64_ENUMERATOR(name, bits, wide, makes, field, tied) ARM64_##name,
    ARM64_INSTRUCTIONS(ARM64_ENUMERATOR)
#undef ARM64_ENUMERATOR
        ARM64_OP_COUNT
} arm64_op;

typedef struct {
    uint32_t bits, wide;
    uint8_t makes, field, tied;
} arm64_description;

extern const arm64_description ebb_arm64_descriptions[ARM64_OP_COUNT];

/* Flipping the lowest bit negates a condition. Among floats, MI and LS are < and <=. */
enum { COND_EQ, COND_NE, COND_HS, COND_LO, COND_MI, COND_PL, COND_HI = 8, COND_LS };
enum { COND_GE = 10, COND_LT, COND_GT, COND_LE };

#endif
