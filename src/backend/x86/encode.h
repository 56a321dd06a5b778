/* Instructions to bytes. */
#ifndef EBB_BACKEND_X86_ENCODE_H
#define EBB_BACKEND_X86_ENCODE_H

#include "backend/machine/code.h"
#include "backend/x86/instructions.h"

/* General registers are 0 to 15, vector registers 16 to 47, and masks 48 to 55. */
enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15 };
enum { XMM0 = 16, XMM16 = 32, K0 = 48, NO_INDEX = 64 };

enum { RM_REGISTER, RM_MEMORY, RM_RELATIVE, RM_BROADCAST /* Relative too. */ };

/* A register, base + index * scale + offset, or the byte at `offset` from the start of the code. */
typedef struct {
    uint8_t kind, base, index, scale;
    int32_t offset;
} x86_rm;

static inline x86_rm x86_register(int reg) {
    return (x86_rm){.kind = RM_REGISTER, .base = (uint8_t)reg, .index = NO_INDEX};
}

static inline x86_rm x86_memory(int base, int32_t offset) {
    return (x86_rm){RM_MEMORY, (uint8_t)base, NO_INDEX, 1, offset};
}

/* `size` is 4 or 8 for general registers, and 16, 32 or 64 for vectors. Unused fields are 0. */
void ebb_x86_encode(mir_code *code, x86_op op, int size, int reg, int vvvv, x86_rm rm, int32_t imm);

void ebb_x86_move_immediate(mir_code *code, int reg, uint64_t bits); /* Keeps the flags. */
void ebb_x86_push(mir_code *code, int reg);
void ebb_x86_pop(mir_code *code, int reg);
void ebb_x86_sign_to_rdx(mir_code *code, int size);
void ebb_x86_zero_upper(mir_code *code);
void ebb_x86_return(mir_code *code);
void ebb_x86_align(mir_code *code, size_t alignment);

void ebb_x86_jump_back(mir_code *code, int condition, size_t target);
void ebb_x86_call_back(mir_code *code, size_t target);

/* Jumps to one place ahead form a chain, which starts as 0. ebb_x86_land aims them all here. */
size_t ebb_x86_jump_ahead(mir_code *code, int condition, size_t chain);
void ebb_x86_land(mir_code *code, size_t chain);
size_t ebb_x86_land_last(mir_code *code, size_t chain); /* Gives the rest of the chain. */

#endif
