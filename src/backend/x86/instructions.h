/* The x86-64 instructions that we emit. A name is the mnemonic, then perhaps _ and a variant. */
#ifndef EBB_BACKEND_X86_INSTRUCTIONS_H
#define EBB_BACKEND_X86_INSTRUCTIONS_H

#include <stdint.h>

enum { PREFIX_NONE, PREFIX_66, PREFIX_F3, PREFIX_F2 };
enum { MAP_NONE, MAP_0F, MAP_0F38, MAP_0F3A };

/* What an instruction leaves behind. LOW is the first 8 bytes of a vector register. */
enum { GIVES_NOTHING, GIVES_FLAGS, GIVES_GPR, GIVES_LOW, GIVES_XMM, GIVES_FULL };

/* Bytes that the r/m operand reads from memory, where that is not a plain number. 0 is for
 * instructions in which memory cannot stand in for a register. */
enum { READS_HALF = 254, READS_FULL = 255 };

enum {
    VEX = 1 << 0,
    W1 = 1 << 1,
    SIZED = 1 << 2, /* W is set for a size of 8. */
    TIED = 1 << 3,  /* The result overwrites the first operand. */
    COMMUTES = 1 << 4,
    INTO_RM = 1 << 5, /* The result goes to r/m, or to vvvv, rather than to reg. */
    INTO_VVVV = 1 << 6,
    IMM8 = 1 << 7,
    IMM32 = 1 << 8,
    SHORT_IMM = 1 << 9,    /* Opcode + 2 takes an 8-bit immediate. */
    CONDITIONAL = 1 << 10, /* The immediate is a condition code, added to the opcode. */
    BYTE_REGISTER = 1 << 11,
    FUSED = 1 << 12,   /* A multiply-add, whose three forms follow one another. */
    RDX_RAX = 1 << 13, /* Works on that pair. */
    HAS_DIGIT = 1 << 14
};
#define DIGIT(n) (HAS_DIGIT | (n) << 16) /* The reg field extends the opcode. */

/* X(name, prefix, map, opcode, gives, reads, traits) */
/* clang-format off */
#define X86_INTEGER(X, name, map, opcode, gives, reads, traits)                                    \
    X(name, NONE, map, opcode, gives, reads, SIZED | (traits))
#define X86_ALU(X, name, digit, traits)                                                            \
    X86_INTEGER(X, name, NONE, (digit) * 8 + 3, GPR, READS_FULL, TIED | (traits))                  \
    X86_INTEGER(X, name##_IMM, NONE, 0x81, GPR, 0, TIED | INTO_RM | DIGIT(digit) | IMM32 | SHORT_IMM)
#define X86_SHIFT(X, name, by_register, prefix, digit)                                             \
    X(by_register, prefix, 0F38, 0xF7, GPR, READS_FULL, VEX | SIZED)                               \
    X86_INTEGER(X, name##_IMM, NONE, 0xC1, GPR, 0, TIED | INTO_RM | DIGIT(digit) | IMM8)
#define X86_PACKED(X, name, map, opcode, traits)                                                   \
    X(name, 66, map, opcode, FULL, READS_FULL, VEX | (traits))
#define X86_PACKED_SHIFT(X, name, opcode, digit)                                                   \
    X(name, 66, 0F, opcode, FULL, 0, VEX | INTO_VVVV | DIGIT(digit) | IMM8)

/* Families are in the order PS, PD, SS, SD. */
#define X86_FLOAT(X, name, opcode, traits)                                                         \
    X(name##PS, NONE, 0F, opcode, FULL, READS_FULL, VEX | (traits))                                \
    X(name##PD, 66, 0F, opcode, FULL, READS_FULL, VEX | (traits))                                  \
    X(name##SS, F3, 0F, opcode, LOW, 4, VEX | (traits))                                            \
    X(name##SD, F2, 0F, opcode, LOW, 8, VEX | (traits))

/* The forms have the addend first, second and third. */
#define X86_FUSED_FORMS(X, name, type, opcode, gives, reads, w)                                    \
    X(name##231##type, 66, 0F38, (opcode) + 0x20, gives, reads, VEX | TIED | FUSED | (w))          \
    X(name##132##type, 66, 0F38, opcode, gives, reads, VEX | TIED | FUSED | (w))                   \
    X(name##213##type, 66, 0F38, (opcode) + 0x10, gives, reads, VEX | TIED | FUSED | (w))
#define X86_FUSED(X, name, opcode)                                                                 \
    X86_FUSED_FORMS(X, name, PS, opcode, FULL, READS_FULL, 0)                                      \
    X86_FUSED_FORMS(X, name, PD, opcode, FULL, READS_FULL, W1)                                     \
    X86_FUSED_FORMS(X, name, SS, (opcode) + 1, LOW, 4, 0)                                          \
    X86_FUSED_FORMS(X, name, SD, (opcode) + 1, LOW, 8, W1)

#define X86_INSTRUCTIONS(X)                                                                        \
    X86_INTEGER(X, MOV, NONE, 0x8B, GPR, READS_FULL, 0)                                            \
    X86_INTEGER(X, MOV_IMM, NONE, 0xC7, GPR, 0, INTO_RM | DIGIT(0) | IMM32)                        \
    X86_INTEGER(X, MOV_STORE, NONE, 0x89, NOTHING, 0, 0)                                           \
    X(MOV_STORE_BYTE, NONE, NONE, 0x88, NOTHING, 0, BYTE_REGISTER)                                 \
    X(MOVZX, NONE, 0F, 0xB6, GPR, 1, BYTE_REGISTER)                                                \
    X(MOVSXD, NONE, NONE, 0x63, GPR, 4, W1)                                                        \
    X86_INTEGER(X, LEA, NONE, 0x8D, GPR, 0, 0)                                                     \
    X86_ALU(X, ADD, 0, COMMUTES) X86_ALU(X, OR, 1, COMMUTES) X86_ALU(X, AND, 4, COMMUTES)          \
    X86_ALU(X, SUB, 5, 0) X86_ALU(X, XOR, 6, COMMUTES)                                             \
    X86_INTEGER(X, IMUL, 0F, 0xAF, GPR, READS_FULL, TIED | COMMUTES)                               \
    X86_INTEGER(X, IMUL_IMM, NONE, 0x69, GPR, READS_FULL, IMM32 | SHORT_IMM)                       \
    X86_INTEGER(X, NOT, NONE, 0xF7, GPR, 0, TIED | INTO_RM | DIGIT(2))                             \
    X86_INTEGER(X, NEG, NONE, 0xF7, GPR, 0, TIED | INTO_RM | DIGIT(3))                             \
    X86_INTEGER(X, IMUL_WIDE, NONE, 0xF7, GPR, READS_FULL, RDX_RAX | DIGIT(5))                     \
    X86_INTEGER(X, DIV, NONE, 0xF7, GPR, READS_FULL, RDX_RAX | DIGIT(6))                           \
    X86_INTEGER(X, IDIV, NONE, 0xF7, GPR, READS_FULL, RDX_RAX | DIGIT(7))                          \
    X86_SHIFT(X, SHL, SHLX, 66, 4) X86_SHIFT(X, SHR, SHRX, F2, 5) X86_SHIFT(X, SAR, SARX, F3, 7)   \
    X86_INTEGER(X, CMP, NONE, 0x3B, FLAGS, READS_FULL, 0)                                          \
    X86_INTEGER(X, CMP_IMM, NONE, 0x81, FLAGS, READS_FULL, DIGIT(7) | IMM32 | SHORT_IMM)           \
    X86_INTEGER(X, TEST, NONE, 0x85, FLAGS, READS_FULL, 0)                                         \
    X86_INTEGER(X, CMOVO, 0F, 0x40, GPR, READS_FULL, TIED | CONDITIONAL)                           \
    X(SETO, NONE, 0F, 0x90, GPR, 0, TIED | INTO_RM | DIGIT(0) | CONDITIONAL | BYTE_REGISTER)       \
    X(CALL, NONE, NONE, 0xFF, NOTHING, 8, DIGIT(2))                                                \
                                                                                                   \
    X(VMOVAPS, NONE, 0F, 0x28, FULL, 0, VEX)                                                       \
    X(VMOVUPS, NONE, 0F, 0x10, FULL, READS_FULL, VEX)                                              \
    X(VMOVSS, F3, 0F, 0x10, LOW, 4, VEX)                                                           \
    X(VMOVSD, F2, 0F, 0x10, LOW, 8, VEX)                                                           \
    X(VMOVHPS, NONE, 0F, 0x16, XMM, 8, VEX)                                                        \
    X(VMOVUPS_STORE, NONE, 0F, 0x11, NOTHING, 0, VEX)                                              \
    X(VMOVSS_STORE, F3, 0F, 0x11, NOTHING, 0, VEX)                                                 \
    X(VMOVSD_STORE, F2, 0F, 0x11, NOTHING, 0, VEX)                                                 \
    X(VMOVHPS_STORE, NONE, 0F, 0x17, NOTHING, 0, VEX)                                              \
    X(VPEXTRB_STORE, 66, 0F3A, 0x14, NOTHING, 0, VEX | IMM8)                                       \
    X(VPEXTRW_STORE, 66, 0F3A, 0x15, NOTHING, 0, VEX | IMM8)                                       \
    X(VEXTRACTPS_STORE, 66, 0F3A, 0x17, NOTHING, 0, VEX | IMM8)                                    \
    X(VMOVD, 66, 0F, 0x6E, LOW, 4, VEX)                                                            \
    X(VMOVQ, 66, 0F, 0x6E, LOW, 8, VEX | W1)                                                       \
    X(VMOVD_OUT, 66, 0F, 0x7E, GPR, 0, VEX | INTO_RM)                                              \
    X(VMOVQ_OUT, 66, 0F, 0x7E, GPR, 0, VEX | W1 | INTO_RM)                                         \
    X(VPEXTRQ, 66, 0F3A, 0x16, GPR, 0, VEX | W1 | INTO_RM | IMM8)                                  \
    X(VMOVMSKPS, NONE, 0F, 0x50, GPR, 0, VEX)                                                      \
                                                                                                   \
    X86_FLOAT(X, VADD, 0x58, COMMUTES) X86_FLOAT(X, VMUL, 0x59, COMMUTES)                          \
    X86_FLOAT(X, VSUB, 0x5C, 0) X86_FLOAT(X, VMIN, 0x5D, 0) X86_FLOAT(X, VDIV, 0x5E, 0)            \
    X86_FLOAT(X, VMAX, 0x5F, 0) X86_FLOAT(X, VSQRT, 0x51, 0) X86_FLOAT(X, VCMP, 0xC2, IMM8)        \
    X86_PACKED(X, VROUNDPS, 0F3A, 0x08, IMM8) X86_PACKED(X, VROUNDPD, 0F3A, 0x09, IMM8)            \
    X(VROUNDSS, 66, 0F3A, 0x0A, LOW, 4, VEX | IMM8) X(VROUNDSD, 66, 0F3A, 0x0B, LOW, 8, VEX | IMM8)\
    /* In the order of lir_fma_signs. */                                                           \
    X86_FUSED(X, VFMADD, 0x98) X86_FUSED(X, VFNMADD, 0x9C)                                         \
    X86_FUSED(X, VFMSUB, 0x9A) X86_FUSED(X, VFNMSUB, 0x9E)                                         \
    X(VUCOMISS, NONE, 0F, 0x2E, FLAGS, 4, VEX) X(VUCOMISD, 66, 0F, 0x2E, FLAGS, 8, VEX)            \
    X(VANDPS, NONE, 0F, 0x54, FULL, READS_FULL, VEX | COMMUTES)                                    \
    X(VANDNPS, NONE, 0F, 0x55, FULL, READS_FULL, VEX)                                              \
    X(VORPS, NONE, 0F, 0x56, FULL, READS_FULL, VEX | COMMUTES)                                     \
    X(VXORPS, NONE, 0F, 0x57, FULL, READS_FULL, VEX | COMMUTES)                                    \
    X86_PACKED(X, VBLENDVPS, 0F3A, 0x4A, IMM8) X86_PACKED(X, VBLENDVPD, 0F3A, 0x4B, IMM8)          \
                                                                                                   \
    /* Each instruction on 32-bit lanes is followed by its 64-bit twin, if it has one. */          \
    X86_PACKED(X, VPADDD, 0F, 0xFE, COMMUTES) X86_PACKED(X, VPADDQ, 0F, 0xD4, COMMUTES)            \
    X86_PACKED(X, VPSUBD, 0F, 0xFA, 0) X86_PACKED(X, VPSUBQ, 0F, 0xFB, 0)                          \
    X86_PACKED(X, VPCMPEQD, 0F, 0x76, COMMUTES) X86_PACKED(X, VPCMPEQQ, 0F38, 0x29, COMMUTES)      \
    X86_PACKED(X, VPCMPGTD, 0F, 0x66, 0) X86_PACKED(X, VPCMPGTQ, 0F38, 0x37, 0)                    \
    X86_PACKED(X, VPSLLVD, 0F38, 0x47, 0) X86_PACKED(X, VPSLLVQ, 0F38, 0x47, W1)                   \
    X86_PACKED(X, VPSRLVD, 0F38, 0x45, 0) X86_PACKED(X, VPSRLVQ, 0F38, 0x45, W1)                   \
    X86_PACKED_SHIFT(X, VPSLLD, 0x72, 6) X86_PACKED_SHIFT(X, VPSLLQ, 0x73, 6)                      \
    X86_PACKED_SHIFT(X, VPSRLD, 0x72, 2) X86_PACKED_SHIFT(X, VPSRLQ, 0x73, 2)                      \
    X86_PACKED(X, VPSRAVD, 0F38, 0x46, 0) X86_PACKED_SHIFT(X, VPSRAD, 0x72, 4)                     \
    X86_PACKED(X, VPMULLD, 0F38, 0x40, COMMUTES) X86_PACKED(X, VPMULUDQ, 0F, 0xF4, COMMUTES)       \
    X86_PACKED(X, VPMINSD, 0F38, 0x39, COMMUTES) X86_PACKED(X, VPMINUD, 0F38, 0x3B, COMMUTES)      \
    X86_PACKED(X, VPMAXSD, 0F38, 0x3D, COMMUTES) X86_PACKED(X, VPMAXUD, 0F38, 0x3F, COMMUTES)      \
    X86_PACKED(X, VPABSB, 0F38, 0x1C, 0) X86_PACKED(X, VPABSD, 0F38, 0x1E, 0)                      \
    X86_PACKED(X, VPAND, 0F, 0xDB, COMMUTES) X86_PACKED(X, VPOR, 0F, 0xEB, COMMUTES)               \
    X86_PACKED(X, VPXOR, 0F, 0xEF, COMMUTES)                                                       \
                                                                                                   \
    X(VPBROADCASTD, 66, 0F38, 0x58, FULL, 4, VEX) X(VPBROADCASTQ, 66, 0F38, 0x59, FULL, 8, VEX)    \
    X86_PACKED(X, VPUNPCKLDQ, 0F, 0x62, 0) X86_PACKED(X, VPUNPCKLQDQ, 0F, 0x6C, 0)                 \
    X86_PACKED(X, VPACKSSDW, 0F, 0x6B, 0) X86_PACKED(X, VPACKSSWB, 0F, 0x63, 0)                    \
    X86_PACKED(X, VPSHUFD, 0F, 0x70, IMM8) X86_PACKED(X, VPERMQ, 0F3A, 0x00, W1 | IMM8)            \
    X86_PACKED(X, VPBLENDD, 0F3A, 0x02, IMM8)                                                      \
    X(VSHUFPS, NONE, 0F, 0xC6, FULL, READS_FULL, VEX | IMM8)                                       \
    X(VINSERTPS, 66, 0F3A, 0x21, XMM, 4, VEX | IMM8)                                               \
    X(VPINSRB, 66, 0F3A, 0x20, XMM, 1, VEX | IMM8)                                                 \
    X(VINSERTF128, 66, 0F3A, 0x18, FULL, 16, VEX | IMM8)                                           \
    X(VEXTRACTF128, 66, 0F3A, 0x19, XMM, 0, VEX | INTO_RM | IMM8)                                  \
                                                                                                   \
    X(VPMOVZXBD, 66, 0F38, 0x31, FULL, 0, VEX) X(VPMOVZXBQ, 66, 0F38, 0x32, FULL, 0, VEX)          \
    X(VPMOVSXDQ, 66, 0F38, 0x25, FULL, READS_HALF, VEX)                                            \
    X(VPMOVZXDQ, 66, 0F38, 0x35, FULL, READS_HALF, VEX)                                            \
    X(VCVTPS2PD, NONE, 0F, 0x5A, FULL, READS_HALF, VEX)                                            \
    X(VCVTDQ2PD, F3, 0F, 0xE6, FULL, READS_HALF, VEX)                                              \
    X(VCVTPD2PS, 66, 0F, 0x5A, XMM, READS_FULL, VEX)                                               \
    X(VCVTTPD2DQ, 66, 0F, 0xE6, XMM, READS_FULL, VEX)                                              \
    X(VCVTDQ2PS, NONE, 0F, 0x5B, FULL, READS_FULL, VEX)                                            \
    X(VCVTTPS2DQ, F3, 0F, 0x5B, FULL, READS_FULL, VEX)                                             \
    X(VCVTSS2SD, F3, 0F, 0x5A, LOW, 4, VEX) X(VCVTSD2SS, F2, 0F, 0x5A, LOW, 8, VEX)                \
    X(VCVTSI2SS, F3, 0F, 0x2A, LOW, READS_FULL, VEX | SIZED)                                       \
    X(VCVTSI2SD, F2, 0F, 0x2A, LOW, READS_FULL, VEX | SIZED)                                       \
    X(VCVTTSS2SI, F3, 0F, 0x2C, GPR, 4, VEX | SIZED)                                               \
    X(VCVTTSD2SI, F2, 0F, 0x2C, GPR, 8, VEX | SIZED)
/* clang-format on */

typedef enum {
#define X86_ENUMERATOR(name, prefix, map, opcode, gives, reads, traits) X86_##name,
    X86_INSTRUCTIONS(X86_ENUMERATOR)
#undef X86_ENUMERATOR
        X86_OP_COUNT
} x86_op;

typedef struct {
    uint8_t prefix : 2, map : 2;
    uint8_t opcode, gives, reads;
    uint32_t traits;
} x86_description;

extern const x86_description ebb_x86_descriptions[X86_OP_COUNT];

/* Flipping the lowest bit negates a condition. */
typedef enum {
    CC_BELOW = 2,
    CC_ABOVE_EQUAL,
    CC_EQUAL,
    CC_NOT_EQUAL,
    CC_BELOW_EQUAL,
    CC_ABOVE,
    CC_LESS = 12,
    CC_GREATER_EQUAL,
    CC_LESS_EQUAL,
    CC_GREATER,
    CC_ALWAYS
} x86_condition;

/* Whether a value of `bytes` in memory can be the r/m operand of `op` at this size. */
static inline int x86_can_read(int op, int size, int bytes) {
    int reads = ebb_x86_descriptions[op].reads;
    if (reads >= READS_HALF)
        reads = reads == READS_FULL ? size : size / 2;
    return reads && reads <= bytes;
}

#endif
