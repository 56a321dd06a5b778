/* Instruction selection for x86-64, where a part has 32 bytes with AVX2 and 64 with AVX-512. */
#ifndef EBB_BACKEND_X86_SELECT_H
#define EBB_BACKEND_X86_SELECT_H

#include "backend/machine/select.h"
#include "backend/x86/target.h"

enum { MAX_PARTS = 8 * LIR_MAX_LANES / 32 };

static inline bool has_avx512(const selector *s) {
    return s->target->vector_bytes == 64;
}

/* The member of a PS, PD, SS, SD family. */
static inline int float_variant(const lir_ins *ins) {
    return (ins->type == EBB_F64) + 2 * (ins->lanes == 1);
}

/* build.c: appending nodes. */
mir_ref ebb_x86_node(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_ref rm);
mir_ref ebb_x86_unary(selector *s, int op, int size, mir_ref x);
mir_ref ebb_x86_binary(selector *s, int op, int size, mir_ref x, mir_ref y);
mir_ref ebb_x86_fused(selector *s, int op, int size, mir_ref x, mir_ref y, mir_ref addend);
mir_ref ebb_x86_memory(selector *s, int op, int size, mir_ref reg, mir_ref vvvv, mir_address at);

static inline mir_ref by_immediate(selector *s, int op, int size, mir_ref x, int32_t imm) {
    return with_imm(s, ebb_x86_unary(s, op, size, x), imm);
}

static inline mir_test is_nonzero(selector *s, int size, mir_ref x) {
    return (mir_test){ebb_x86_node(s, X86_TEST, size, x, 0, x), CC_NOT_EQUAL};
}

/* arithmetic.c and integers.c */
void ebb_x86_select_float(selector *s, lir_ref x);
void ebb_x86_select_integer_lanes(selector *s, lir_ref x);
void ebb_x86_select_integer(selector *s, lir_ref x);
int ebb_x86_rotation(const selector *s, const lir_ins *ins, lir_ref *rotated); /* Left, or 0. */
mir_test ebb_x86_compare_integers(selector *s, lir_op op, lir_ref x, lir_ref y);
mir_ref ebb_x86_choose(selector *s, int size, mir_test test, mir_ref yes, mir_ref no);

/* masks.c: the two kinds of mask. A width is that of the lanes that a mask is for. */
void ebb_avx2_change_form(selector *s, const mir_ref *in, int from, int to, int lanes,
                          mir_ref *out);
void ebb_avx512_change_form(selector *s, const mir_ref *in, int from, int to, int lanes,
                            mir_ref *out);
mir_ref ebb_x86_compare(selector *s, lir_op op, const lir_ins *operand, mir_ref a, mir_ref b);
mir_ref ebb_x86_invert(selector *s, int size, mir_ref mask);
mir_test ebb_x86_test_mask(selector *s, const mir_ref *in, int width, int lanes);
mir_ref ebb_x86_blend(selector *s, int width, int size, mir_ref mask, mir_ref yes, mir_ref no);
mir_ref ebb_x86_mask_from_ones(selector *s, int width, int size, mir_ref ones);
mir_ref ebb_x86_bytes_from_mask(selector *s, mir_ref mask, int lanes); /* Of width 4; 0 or 1. */

/* bools.c */
mir_test ebb_x86_test(selector *s, lir_ref x);
void ebb_x86_select_bool(selector *s, lir_ref x);
void ebb_x86_select_choice(selector *s, lir_ref x);

/* lanes.c. A piece has 16 or 32 bytes, and pieces are joined into one part. */
mir_ref ebb_x86_piece(selector *s, mir_ref x, int bytes, int index);
mir_ref ebb_x86_join_pieces(selector *s, const mir_ref *pieces, int count, int bytes);
mir_ref ebb_x86_shuffle(selector *s, lir_shuffle how, int width, int size, mir_ref x, mir_ref y);
void ebb_x86_widen(selector *s, int op, const mir_ref *in, int lanes, mir_ref *out);
void ebb_x86_narrow(selector *s, const mir_ref *in, int lanes, mir_ref *out);

/* A lane of integers, sign-extended into a general register. */
mir_ref ebb_x86_extract(selector *s, const mir_ref *in, int width, int lane);
void ebb_x86_select_lanes(selector *s, lir_ref x);

/* convert.c and access.c */
void ebb_x86_select_conversion(selector *s, lir_ref x);
void ebb_x86_select_access(selector *s, lir_ref x);

#endif
