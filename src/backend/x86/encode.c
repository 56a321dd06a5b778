#include "backend/x86/encode.h"

#include <stdbool.h>
#include <string.h>

const x86_description ebb_x86_descriptions[X86_OP_COUNT] = {
#define X86_DESCRIPTION(name, prefix, map, opcode, gives, reads, traits)                           \
    {PREFIX_##prefix, MAP_##map, opcode, GIVES_##gives, reads, traits},
    X86_INSTRUCTIONS(X86_DESCRIPTION)
#undef X86_DESCRIPTION
};

enum { REX = 0x40, REX_W = 8, REX_R = 4, REX_X = 2, REX_B = 1, SIB_FOLLOWS = 4 };

static bool fits_byte(int64_t value) {
    return value >= INT8_MIN && value <= INT8_MAX;
}

static uint8_t *put32(uint8_t *at, int32_t value) {
    memcpy(at, &value, 4);
    return at + 4;
}

static uint8_t *put_prefixes(uint8_t *at, const x86_description *d, int size, int rex, int vvvv) {
    if (!(d->traits & VEX)) {
        if (d->prefix == PREFIX_66)
            *at++ = 0x66;
        if (rex || d->traits & BYTE_REGISTER)
            *at++ = (uint8_t)(REX | rex);
        if (d->map == MAP_0F)
            *at++ = 0x0F;
        return at;
    }
    int tail = (~vvvv & 15) << 3 | (size == 32 || d->traits & L1) << 2 | d->prefix;
    if (d->map == MAP_0F && !(rex & ~REX_R)) {
        *at++ = 0xC5;
        *at++ = (uint8_t)((~rex & REX_R) << 5 | tail);
    } else {
        *at++ = 0xC4;
        *at++ = (uint8_t)((~rex & 7) << 5 | d->map);
        *at++ = (uint8_t)((rex & REX_W) << 4 | tail);
    }
    return at;
}

static int is_upper(int reg) {
    return reg >> 4 == XMM16 >> 4;
}

/* `upper` has a bit each for reg, vvvv and r/m, if they are among the last 16 vector registers. */
static uint8_t *put_evex(uint8_t *at, const x86_description *d, int size, int rex, int vvvv,
                         int upper, int options) {
    rex |= (d->traits & EVEX_W1 ? REX_W : 0) | (upper & 4 ? REX_X : 0);
    *at++ = 0x62;
    *at++ = (uint8_t)((~rex & 7) << 5 | (~upper & 1) << 4 | d->map);
    *at++ = (uint8_t)((rex & REX_W) << 4 | (~vvvv & 15) << 3 | 4 | d->prefix);
    *at++ =
        (uint8_t)((d->traits & ZEROES ? 0x80 : 0) | (size & 0x60) | (~upper & 2) << 2 | options);
    return at;
}

/* A short offset counts in units of so many bytes, a power of two. With 0, none is used. */
static uint8_t *put_address(uint8_t *at, int reg_field, x86_rm rm, int unit) {
    int32_t units = rm.offset >> __builtin_ctz((unsigned)unit | 64);
    int base = rm.base & 7, mode = fits_byte(units) && units * unit == rm.offset ? 0x40 : 0x80;
    if (rm.offset == 0 && base != RBP)
        mode = 0;
    if (rm.index != NO_INDEX || base == RSP) {
        int index = rm.index == NO_INDEX ? RSP : rm.index & 7;
        *at++ = (uint8_t)(mode | reg_field | SIB_FOLLOWS);
        *at++ = (uint8_t)(__builtin_ctz(rm.scale) << 6 | index << 3 | base);
    } else {
        *at++ = (uint8_t)(mode | reg_field | base);
    }
    if (mode == 0x40)
        *at++ = (uint8_t)units;
    return mode == 0x80 ? put32(at, rm.offset) : at;
}

void ebb_x86_encode(mir_code *code, x86_op op, int size, int reg, int vvvv, x86_rm rm,
                    int32_t imm) {
    const x86_description *d = &ebb_x86_descriptions[op];
    uint32_t traits = d->traits;
    int opcode = d->opcode, imm_bytes = traits & IMM32 ? 4 : (traits & IMM8) != 0;
    if (traits & SHORT_IMM && fits_byte(imm)) {
        opcode += 2;
        imm_bytes = 1;
    }
    if (traits & CONDITIONAL)
        opcode += imm;
    if (traits & HAS_DIGIT)
        reg = (int)(traits >> 16 & 7);
    bool wide = traits & W1 || (traits & SIZED && size == 8);
    int rex = wide << 3 | (reg & 8) >> 1 | (rm.index & 8) >> 2 | (rm.base & 8) >> 3;
    int upper = is_upper(reg) | is_upper(vvvv) << 1 | is_upper(rm.base) << 2, unit = 1;

    uint8_t *at = code->at;
    if (upper || size == 64 || traits & ONLY_EVEX || rm.kind == RM_BROADCAST) {
        int options = (rm.kind == RM_BROADCAST) << 4 | (traits & MASKED ? imm >> 4 : 0);
        at = put_evex(at, d, size, rex, vvvv, upper, options);
        unit = x86_bytes_read(d, size);
    } else {
        at = put_prefixes(at, d, size, rex, vvvv);
    }
    *at++ = (uint8_t)opcode;
    int reg_field = (reg & 7) << 3;
    if (rm.kind == RM_REGISTER) {
        *at++ = (uint8_t)(0xC0 | reg_field | (rm.base & 7));
    } else if (rm.kind == RM_MEMORY) {
        at = put_address(at, reg_field, rm, unit);
    } else {
        *at++ = (uint8_t)(reg_field | RBP);
        at = put32(at, rm.offset - (int32_t)(at - code->start) - 4 - imm_bytes);
    }
    put32(at, imm);
    code->at = at + imm_bytes;
}

static void put_with_register(mir_code *code, int rex, int opcode, int reg) {
    rex |= (reg & 8) >> 3;
    if (rex)
        *code->at++ = (uint8_t)(REX | rex);
    *code->at++ = (uint8_t)(opcode | (reg & 7));
}

void ebb_x86_move_immediate(mir_code *code, int reg, uint64_t bits) {
    bool wide = bits > UINT32_MAX;
    if (wide && (int64_t)bits == (int32_t)bits) {
        ebb_x86_encode(code, X86_MOV_IMM, 8, 0, 0, x86_register(reg), (int32_t)bits);
        return;
    }
    put_with_register(code, wide ? REX_W : 0, 0xB8, reg);
    memcpy(code->at, &bits, 8);
    code->at += wide ? 8 : 4;
}

void ebb_x86_push(mir_code *code, int reg) {
    put_with_register(code, 0, 0x50, reg);
}

void ebb_x86_pop(mir_code *code, int reg) {
    put_with_register(code, 0, 0x58, reg);
}

void ebb_x86_sign_to_rdx(mir_code *code, int size) {
    put_with_register(code, size == 8 ? REX_W : 0, 0x99, 0);
}

static void put_bytes(mir_code *code, const uint8_t *bytes, size_t count) {
    memcpy(code->at, bytes, count);
    code->at += count;
}

void ebb_x86_zero_upper(mir_code *code) {
    put_bytes(code, (const uint8_t[]){0xC5, 0xF8, 0x77}, 3);
}

void ebb_x86_return(mir_code *code) {
    *code->at++ = 0xC3;
}

void ebb_x86_align(mir_code *code, size_t alignment) {
    static const uint8_t nops[8][8] = {{0x90},
                                       {0x66, 0x90},
                                       {0x0F, 0x1F, 0x00},
                                       {0x0F, 0x1F, 0x40},
                                       {0x0F, 0x1F, 0x44},
                                       {0x66, 0x0F, 0x1F, 0x44},
                                       {0x0F, 0x1F, 0x80},
                                       {0x0F, 0x1F, 0x84}};
    for (size_t gap; (gap = -mir_position(code) & (alignment - 1));) {
        size_t count = gap < 8 ? gap : 8;
        put_bytes(code, nops[count - 1], count);
    }
}

static void put_long_jump(mir_code *code, int condition) {
    if (condition != CC_ALWAYS)
        *code->at++ = 0x0F;
    *code->at++ = condition == CC_ALWAYS ? 0xE9 : (uint8_t)(0x80 + condition);
}

void ebb_x86_jump_back(mir_code *code, int condition, size_t target) {
    int64_t distance = (int64_t)target - (int64_t)mir_position(code) - 2;
    if (fits_byte(distance)) {
        *code->at++ = condition == CC_ALWAYS ? 0xEB : (uint8_t)(0x70 + condition);
        *code->at++ = (uint8_t)distance;
        return;
    }
    put_long_jump(code, condition);
    code->at = put32(code->at, (int32_t)target - (int32_t)mir_position(code) - 4);
}

size_t ebb_x86_jump_ahead(mir_code *code, int condition, size_t chain) {
    put_long_jump(code, condition);
    code->at = put32(code->at, (int32_t)chain);
    return mir_position(code);
}

size_t ebb_x86_land_last(mir_code *code, size_t chain) {
    uint8_t *field = code->start + chain - 4;
    uint32_t earlier = 0;
    memcpy(&earlier, field, 4);
    put32(field, (int32_t)(mir_position(code) - chain));
    return earlier;
}

void ebb_x86_land(mir_code *code, size_t chain) {
    while (chain)
        chain = ebb_x86_land_last(code, chain);
}

void ebb_x86_call_back(mir_code *code, size_t target) {
    *code->at++ = 0xE8;
    code->at = put32(code->at, (int32_t)target - (int32_t)mir_position(code) - 4);
}
