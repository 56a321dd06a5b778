/* The x86-64 instructions that we emit. A name is the mnemonic, then perhaps _ and a variant. */
#ifndef EBB_BACKEND_X86_INSTRUCTIONS_H
#define EBB_BACKEND_X86_INSTRUCTIONS_H

#include <stdint.h>

enum { PREFIX_NONE, PREFIX_66, PREFIX_F3, PREFIX_F2 };
enum { MAP_NONE, MAP_0F, MAP_0F38, MAP_0F3A };

/* What an instruction leaves behind. LOW is the first 8 bytes of a vector register. */
enum {
    GIVES_NOTHING,
    GIVES_FLAGS,
    GIVES_GPR,
    GIVES_MASK,
    GIVES_LOW,
    GIVES_XMM,
    GIVES_HALF,
    GIVES_FULL
};

/* Bytes of the r/m operand in memory, where that is not a plain number. 0 is for instructions in
 * which memory cannot stand in for a register. */
enum { READS_HALF = 254, READS_FULL = 255 };

enum {
    VEX = 1 << 0, /* Or EVEX, where the operands need that. */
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
    HAS_DIGIT = 1 << 14,
    L1 = 1 << 15,
    ONLY_EVEX = 1 << 19,
    EVEX_W1 = 1 << 20,
    BROADCASTS = 1 << 21, /* Under EVEX, memory may be one element: 8 bytes with W, or else 4. */
    MASKED = 1 << 22,     /* The upper half of the immediate is a mask register. */
    ZEROES = 1 << 23,     /* The lanes that the mask leaves out. */
    FROM_SLOT = 1 << 24,  /* Reads a vector where it is spilled, at the node's offset. */

    EVEX = VEX | ONLY_EVEX,
    OF_4 = BROADCASTS,
    OF_8 = BROADCASTS | EVEX_W1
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
#define X86_PACKED_SHIFT(X, name, opcode, digit, traits)                                           \
    X(name, 66, 0F, opcode, FULL, 0, VEX | INTO_VVVV | DIGIT(digit) | IMM8 | (traits))
#define X86_BITWISE(X, name, opcode, traits)                                                       \
    X(name##PS, NONE, 0F, opcode, FULL, READS_FULL, VEX | OF_4 | (traits))                         \
    X(name##PD, 66, 0F, opcode, FULL, READS_FULL, VEX | OF_8 | (traits))
#define X86_TWINS(X, first, second, prefix, map, opcode, gives, reads, traits)                     \
    X(first, prefix, map, opcode, gives, reads, traits)                                            \
    X(second, prefix, map, opcode, gives, reads, W1 | (traits))

/* Families are in the order PS, PD, SS, SD. */
#define X86_FLOAT(X, name, opcode, traits)                                                         \
    X(name##PS, NONE, 0F, opcode, FULL, READS_FULL, VEX | OF_4 | (traits))                         \
    X(name##PD, 66, 0F, opcode, FULL, READS_FULL, VEX | OF_8 | (traits))                           \
    X(name##SS, F3, 0F, opcode, LOW, 4, VEX | (traits))                                            \
    X(name##SD, F2, 0F, opcode, LOW, 8, VEX | EVEX_W1 | (traits))
#define X86_PARTS_OF_FLOATS(X, name, map, opcode, traits)                                          \
    X86_TWINS(X, name##PS, name##PD, 66, map, opcode, FULL, READS_FULL, EVEX | (traits))           \
    X(name##SS, 66, map, (opcode) + 1, LOW, 4, EVEX | (traits))                                    \
    X(name##SD, 66, map, (opcode) + 1, LOW, 8, EVEX | W1 | (traits))

/* The forms have the addend first, second and third. */
#define X86_FUSED_FORMS(X, name, type, opcode, gives, reads, w)                                    \
    X(name##231##type, 66, 0F38, (opcode) + 0x20, gives, reads, VEX | TIED | FUSED | (w))          \
    X(name##132##type, 66, 0F38, opcode, gives, reads, VEX | TIED | FUSED | (w))                   \
    X(name##213##type, 66, 0F38, (opcode) + 0x10, gives, reads, VEX | TIED | FUSED | (w))
#define X86_FUSED(X, name, opcode)                                                                 \
    X86_FUSED_FORMS(X, name, PS, opcode, FULL, READS_FULL, OF_4)                                   \
    X86_FUSED_FORMS(X, name, PD, opcode, FULL, READS_FULL, W1 | OF_8)                              \
    X86_FUSED_FORMS(X, name, SS, (opcode) + 1, LOW, 4, 0)                                          \
    X86_FUSED_FORMS(X, name, SD, (opcode) + 1, LOW, 8, W1)

#define X86_INSTRUCTIONS(X)                                                                        \
    X86_INTEGER(X, MOV, NONE, 0x8B, GPR, READS_FULL, 0)                                            \
    X86_INTEGER(X, MOV_IMM, NONE, 0xC7, GPR, 0, INTO_RM | DIGIT(0) | IMM32)                        \
    X86_INTEGER(X, MOV_STORE, NONE, 0x89, NOTHING, 0, 0)                                           \
    X(MOV_STORE_BYTE, NONE, NONE, 0x88, NOTHING, 0, BYTE_REGISTER)                                 \
    X(MOVZX, NONE, 0F, 0xB6, GPR, 1, BYTE_REGISTER)                                                \
    X(MOV_STORE_WORD, 66, NONE, 0x89, NOTHING, 0, 0) X(MOVZX_WORD, NONE, 0F, 0xB7, GPR, 2, 0)      \
    X(MOVSXD, NONE, NONE, 0x63, GPR, 4, W1)                                                        \
    X(MOV_LANE, NONE, NONE, 0x8B, GPR, 8, W1 | FROM_SLOT)                                          \
    X(MOVSXD_LANE, NONE, NONE, 0x63, GPR, 4, W1 | FROM_SLOT)                                       \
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
    X(RORX, F2, 0F3A, 0xF0, GPR, 0, VEX | SIZED | IMM8) /* Valgrind misreads it on constants. */   \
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
    X(VMOVSD, F2, 0F, 0x10, LOW, 8, VEX | EVEX_W1)                                                 \
    X(VMOVHPS, NONE, 0F, 0x16, XMM, 8, VEX)                                                        \
    X(VMOVUPS_STORE, NONE, 0F, 0x11, NOTHING, READS_FULL, VEX)                                     \
    X(VMOVSS_STORE, F3, 0F, 0x11, NOTHING, 4, VEX)                                                 \
    X(VMOVSD_STORE, F2, 0F, 0x11, NOTHING, 8, VEX | EVEX_W1)                                       \
    X(VMOVHPS_STORE, NONE, 0F, 0x17, NOTHING, 8, VEX)                                              \
    X(VPEXTRB_STORE, 66, 0F3A, 0x14, NOTHING, 1, VEX | IMM8)                                       \
    X(VPEXTRW_STORE, 66, 0F3A, 0x15, NOTHING, 2, VEX | IMM8)                                       \
    X(VEXTRACTPS_STORE, 66, 0F3A, 0x17, NOTHING, 4, VEX | IMM8)                                    \
    X(VMOVD, 66, 0F, 0x6E, LOW, 4, VEX)                                                            \
    X(VMOVQ, 66, 0F, 0x6E, LOW, 8, VEX | W1)                                                       \
    X86_TWINS(X, VMOVD_OUT, VMOVQ_OUT, 66, 0F, 0x7E, GPR, 0, VEX | INTO_RM)                        \
                                                                                                   \
    X86_FLOAT(X, VADD, 0x58, COMMUTES) X86_FLOAT(X, VMUL, 0x59, COMMUTES)                          \
    X86_FLOAT(X, VSUB, 0x5C, 0) X86_FLOAT(X, VMIN, 0x5D, 0) X86_FLOAT(X, VDIV, 0x5E, 0)            \
    X86_FLOAT(X, VMAX, 0x5F, 0) X86_FLOAT(X, VSQRT, 0x51, 0)                                       \
    X86_PACKED(X, VROUNDPS, 0F3A, 0x08, IMM8) X86_PACKED(X, VROUNDPD, 0F3A, 0x09, EVEX_W1 | IMM8)  \
    X(VROUNDSS, 66, 0F3A, 0x0A, LOW, 4, VEX | IMM8)                                                \
    X(VROUNDSD, 66, 0F3A, 0x0B, LOW, 8, VEX | EVEX_W1 | IMM8)                                      \
    /* In the order of lir_fma_signs. */                                                           \
    X86_FUSED(X, VFMADD, 0x98) X86_FUSED(X, VFNMADD, 0x9C)                                         \
    X86_FUSED(X, VFMSUB, 0x9A) X86_FUSED(X, VFNMSUB, 0x9E)                                         \
    X(VUCOMISS, NONE, 0F, 0x2E, FLAGS, 4, VEX) X(VUCOMISD, 66, 0F, 0x2E, FLAGS, 8, VEX | EVEX_W1)  \
                                                                                                   \
    /* Each instruction on 32-bit lanes is followed by its 64-bit twin, if it has one. */          \
    X86_BITWISE(X, VAND, 0x54, COMMUTES) X86_BITWISE(X, VOR, 0x56, COMMUTES)                       \
    X86_BITWISE(X, VXOR, 0x57, COMMUTES)                                                           \
    X86_PACKED(X, VPAND, 0F, 0xDB, OF_4 | COMMUTES)                                                \
    X86_PACKED(X, VPAND_Q, 0F, 0xDB, OF_8 | COMMUTES)                                              \
    X86_PACKED(X, VPOR, 0F, 0xEB, OF_4 | COMMUTES)                                                 \
    X86_PACKED(X, VPOR_Q, 0F, 0xEB, OF_8 | COMMUTES)                                               \
    X86_PACKED(X, VPXOR, 0F, 0xEF, OF_4 | COMMUTES)                                                \
    X86_PACKED(X, VPXOR_Q, 0F, 0xEF, OF_8 | COMMUTES)                                              \
    X86_PACKED(X, VPADDD, 0F, 0xFE, OF_4 | COMMUTES)                                               \
    X86_PACKED(X, VPADDQ, 0F, 0xD4, OF_8 | COMMUTES)                                               \
    X86_PACKED(X, VPSUBD, 0F, 0xFA, OF_4) X86_PACKED(X, VPSUBQ, 0F, 0xFB, OF_8)                    \
    X86_TWINS(X, VPSLLVD, VPSLLVQ, 66, 0F38, 0x47, FULL, READS_FULL, VEX)                          \
    X86_TWINS(X, VPSRLVD, VPSRLVQ, 66, 0F38, 0x45, FULL, READS_FULL, VEX)                          \
    X86_PACKED(X, VPSRAVD, 0F38, 0x46, 0) X86_PACKED(X, VPSRAVQ, 0F38, 0x46, EVEX | W1)            \
    X86_PACKED_SHIFT(X, VPSLLD, 0x72, 6, 0) X86_PACKED_SHIFT(X, VPSLLQ, 0x73, 6, EVEX_W1)          \
    X86_PACKED_SHIFT(X, VPSRLD, 0x72, 2, 0) X86_PACKED_SHIFT(X, VPSRLQ, 0x73, 2, EVEX_W1)          \
    X86_PACKED_SHIFT(X, VPSRAD, 0x72, 4, 0) X86_PACKED_SHIFT(X, VPSRAQ, 0x72, 4, EVEX | W1)        \
    X86_PACKED(X, VPMULLD, 0F38, 0x40, OF_4 | COMMUTES)                                            \
    X86_PACKED(X, VPMULLQ, 0F38, 0x40, EVEX | OF_8 | COMMUTES)                                     \
    X86_PACKED(X, VPMINSD, 0F38, 0x39, OF_4 | COMMUTES)                                            \
    X86_PACKED(X, VPMINSQ, 0F38, 0x39, EVEX | OF_8 | COMMUTES)                                     \
    X86_PACKED(X, VPMINUD, 0F38, 0x3B, OF_4 | COMMUTES)                                            \
    X86_PACKED(X, VPMAXSD, 0F38, 0x3D, OF_4 | COMMUTES)                                            \
    X86_PACKED(X, VPMAXSQ, 0F38, 0x3D, EVEX | OF_8 | COMMUTES)                                     \
    X86_PACKED(X, VPMAXUD, 0F38, 0x3F, OF_4 | COMMUTES)                                            \
    X86_PACKED(X, VPABSD, 0F38, 0x1E, 0) X86_PACKED(X, VPABSQ, 0F38, 0x1F, EVEX | W1)              \
    X86_PACKED(X, VPABSB, 0F38, 0x1C, 0)                                                           \
                                                                                                   \
    X(VPBROADCASTD, 66, 0F38, 0x58, FULL, 4, VEX)                                                  \
    X(VPBROADCASTQ, 66, 0F38, 0x59, FULL, 8, VEX | EVEX_W1)                                        \
    X86_PACKED(X, VPUNPCKLDQ, 0F, 0x62, 0) X86_PACKED(X, VPUNPCKLQDQ, 0F, 0x6C, EVEX_W1)           \
    X86_PACKED(X, VPUNPCKHDQ, 0F, 0x6A, 0) X86_PACKED(X, VPUNPCKHQDQ, 0F, 0x6D, EVEX_W1)           \
    X86_PACKED(X, VPSHUFD, 0F, 0x70, IMM8) X86_PACKED(X, VPERMQ, 0F3A, 0x00, W1 | IMM8)            \
    X(VSHUFPS, NONE, 0F, 0xC6, FULL, READS_FULL, VEX | IMM8)                                       \
    X(VINSERTPS, 66, 0F3A, 0x21, XMM, 4, VEX | IMM8)                                               \
    X(VPINSRB, 66, 0F3A, 0x20, XMM, 1, VEX | IMM8)                                                 \
    X(VINSERTF128, 66, 0F3A, 0x18, FULL, 16, VEX | IMM8)                                           \
    X(VEXTRACTF128, 66, 0F3A, 0x19, XMM, 0, VEX | INTO_RM | IMM8)                                  \
                                                                                                   \
    X(VPMOVZXBD, 66, 0F38, 0x31, FULL, 0, VEX) X(VPMOVZXBQ, 66, 0F38, 0x32, FULL, 0, VEX)          \
    X(VPMOVZXWD, 66, 0F38, 0x33, FULL, READS_HALF, VEX)                                            \
    X(VPMOVSXDQ, 66, 0F38, 0x25, FULL, READS_HALF, VEX)                                            \
    X(VPMOVZXDQ, 66, 0F38, 0x35, FULL, READS_HALF, VEX)                                            \
    X(VCVTPS2PD, NONE, 0F, 0x5A, FULL, READS_HALF, VEX)                                            \
    X(VCVTDQ2PD, F3, 0F, 0xE6, FULL, READS_HALF, VEX)                                              \
    X(VCVTPD2PS, 66, 0F, 0x5A, HALF, READS_FULL, VEX | EVEX_W1)                                    \
    X(VCVTTPD2DQ, 66, 0F, 0xE6, HALF, READS_FULL, VEX | EVEX_W1)                                   \
    X(VCVTDQ2PS, NONE, 0F, 0x5B, FULL, READS_FULL, VEX)                                            \
    X(VCVTTPS2DQ, F3, 0F, 0x5B, FULL, READS_FULL, VEX)                                             \
    X(VCVTSS2SD, F3, 0F, 0x5A, LOW, 4, VEX) X(VCVTSD2SS, F2, 0F, 0x5A, LOW, 8, VEX | EVEX_W1)      \
    X(VCVTSI2SS, F3, 0F, 0x2A, LOW, READS_FULL, VEX | SIZED)                                       \
    X(VCVTSI2SD, F2, 0F, 0x2A, LOW, READS_FULL, VEX | SIZED)                                       \
    X(VCVTTSS2SI, F3, 0F, 0x2C, GPR, 4, VEX | SIZED)                                               \
    X(VCVTTSD2SI, F2, 0F, 0x2C, GPR, 8, VEX | SIZED)                                               \
    X86_AVX2_INSTRUCTIONS(X) X86_AVX512_INSTRUCTIONS(X)

/* AVX-512 has no use for these, and most have no EVEX form. */
#define X86_AVX2_INSTRUCTIONS(X)                                                                   \
    X86_FLOAT(X, VCMP, 0xC2, IMM8)                                                                 \
    X86_PACKED(X, VPCMPEQD, 0F, 0x76, COMMUTES) X86_PACKED(X, VPCMPEQQ, 0F38, 0x29, COMMUTES)      \
    X86_PACKED(X, VPCMPGTD, 0F, 0x66, 0) X86_PACKED(X, VPCMPGTQ, 0F38, 0x37, 0)                    \
    X86_PACKED(X, VBLENDVPS, 0F3A, 0x4A, IMM8) X86_PACKED(X, VBLENDVPD, 0F3A, 0x4B, IMM8)          \
    X(VANDNPS, NONE, 0F, 0x55, FULL, READS_FULL, VEX) X(VMOVMSKPS, NONE, 0F, 0x50, GPR, 0, VEX)    \
    X86_PACKED(X, VPACKSSDW, 0F, 0x6B, 0) X86_PACKED(X, VPACKSSWB, 0F, 0x63, 0)                    \
    X86_PACKED(X, VPBLENDD, 0F3A, 0x02, IMM8) X86_PACKED(X, VPSHUFB, 0F38, 0x00, 0)                \
    X86_PACKED(X, VPMULUDQ, 0F, 0xF4, COMMUTES)

#define X86_AVX512_INSTRUCTIONS(X)                                                                 \
    X(VCMPPS_MASK, NONE, 0F, 0xC2, MASK, READS_FULL, EVEX | OF_4 | IMM8)                           \
    X(VCMPPD_MASK, 66, 0F, 0xC2, MASK, READS_FULL, EVEX | OF_8 | IMM8)                             \
    X(VCMPSS_MASK, F3, 0F, 0xC2, MASK, 4, EVEX | IMM8)                                             \
    X(VCMPSD_MASK, F2, 0F, 0xC2, MASK, 8, EVEX | W1 | IMM8)                                        \
    X86_TWINS(X, VPCMPD, VPCMPQ, 66, 0F3A, 0x1F, MASK, READS_FULL, EVEX | BROADCASTS | IMM8)       \
    X(VPCMPUD, 66, 0F3A, 0x1E, MASK, READS_FULL, EVEX | OF_4 | IMM8)                               \
    X86_TWINS(X, VPTESTMD, VPTESTMQ, 66, 0F38, 0x27, MASK, READS_FULL, EVEX)                       \
    X86_TWINS(X, VBLENDMPS, VBLENDMPD, 66, 0F38, 0x65, FULL, READS_FULL, EVEX | BROADCASTS | MASKED)\
    X86_TWINS(X, VMOVDQU32, VMOVDQU64, F3, 0F, 0x6F, FULL, READS_FULL, EVEX | MASKED | ZEROES)     \
    X(VPMOVM2B, F3, 0F38, 0x28, FULL, 0, EVEX)                                                     \
                                                                                                   \
    X(KMOVW, NONE, 0F, 0x90, MASK, 2, VEX) X(KMOVW_STORE, NONE, 0F, 0x91, NOTHING, 2, VEX)         \
    X(KMOVW_IN, NONE, 0F, 0x92, MASK, 0, VEX) X(KMOVW_OUT, NONE, 0F, 0x93, GPR, 0, VEX)            \
    X(KANDW, NONE, 0F, 0x41, MASK, 0, VEX | L1) X(KORW, NONE, 0F, 0x45, MASK, 0, VEX | L1)         \
    X(KXORW, NONE, 0F, 0x47, MASK, 0, VEX | L1) X(KANDNW, NONE, 0F, 0x42, MASK, 0, VEX | L1)       \
    X(KNOTW, NONE, 0F, 0x44, MASK, 0, VEX) X(KUNPCKBW, 66, 0F, 0x4B, MASK, 0, VEX | L1)            \
    X(KSHIFTLW, 66, 0F3A, 0x32, MASK, 0, VEX | W1 | IMM8)                                          \
    X(KSHIFTRW, 66, 0F3A, 0x30, MASK, 0, VEX | W1 | IMM8)                                          \
    X(KORTESTB, 66, 0F, 0x98, FLAGS, 0, VEX) X(KORTESTW, NONE, 0F, 0x98, FLAGS, 0, VEX)            \
                                                                                                   \
    X86_PARTS_OF_FLOATS(X, VSCALEF, 0F38, 0x2C, 0) X86_PARTS_OF_FLOATS(X, VGETEXP, 0F38, 0x42, 0)  \
    X86_PARTS_OF_FLOATS(X, VGETMANT, 0F3A, 0x26, IMM8)                                             \
    X86_PACKED_SHIFT(X, VPROLD, 0x72, 1, EVEX) X86_PACKED_SHIFT(X, VPROLQ, 0x72, 1, EVEX | W1)     \
    X86_TWINS(X, VPTERNLOGD, VPTERNLOGQ, 66, 0F3A, 0x25, FULL, READS_FULL,                         \
              EVEX | BROADCASTS | TIED | IMM8)                                                     \
    X86_PACKED(X, VPERMT2D, 0F38, 0x7E, EVEX | TIED)                                               \
    X(VPMOVQD, F3, 0F38, 0x35, HALF, 0, EVEX | INTO_RM)                                            \
    X(VPMOVDB_STORE, F3, 0F38, 0x31, NOTHING, 0, EVEX)                                             \
    X(VPMOVDW_STORE, F3, 0F38, 0x33, NOTHING, READS_HALF, EVEX)                                    \
    X86_TWINS(X, VPBROADCASTD_IN, VPBROADCASTQ_IN, 66, 0F38, 0x7C, FULL, 0, EVEX)                  \
    X(VINSERTF32X8, 66, 0F3A, 0x1A, FULL, 32, EVEX | IMM8)                                         \
    X(VEXTRACTF32X8, 66, 0F3A, 0x1B, HALF, 0, EVEX | INTO_RM | IMM8)                               \
                                                                                                   \
    X(VCVTQQ2PS, NONE, 0F, 0x5B, HALF, READS_FULL, EVEX | W1)                                      \
    X(VCVTQQ2PD, F3, 0F, 0xE6, FULL, READS_FULL, EVEX | W1)                                        \
    X(VCVTUDQ2PS, F2, 0F, 0x7A, FULL, READS_FULL, EVEX)                                            \
    X(VCVTUDQ2PD, F3, 0F, 0x7A, FULL, READS_HALF, EVEX)                                            \
    X(VCVTTPS2QQ, 66, 0F, 0x7A, FULL, READS_HALF, EVEX)                                            \
    X(VCVTTPD2QQ, 66, 0F, 0x7A, FULL, READS_FULL, EVEX | W1)                                       \
    X(VCVTTPS2UDQ, NONE, 0F, 0x78, FULL, READS_FULL, EVEX)                                         \
    X(VCVTTPD2UDQ, NONE, 0F, 0x78, HALF, READS_FULL, EVEX | W1)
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

static inline int x86_bytes_read(const x86_description *d, int size) {
    return d->reads < READS_HALF ? d->reads : d->reads == READS_FULL ? size : size / 2;
}

static inline int x86_broadcast_bytes(const x86_description *d) {
    return !(d->traits & BROADCASTS) ? 0 : d->traits & (W1 | EVEX_W1) ? 8 : 4;
}

/* Whether a value of `bytes` in memory can be the r/m operand of `op` at this size. */
static inline int x86_can_read(int op, int size, int bytes) {
    int reads = x86_bytes_read(&ebb_x86_descriptions[op], size);
    return reads && reads <= bytes;
}

#endif
