/* Instruction selection for AArch64, where a part has 16 bytes.
 *
 * IN_LEFT, IN_RIGHT and IN_INDEX are an instruction's operands in order. IN_TARGET is the one that
 * it overwrites or stores, or the flags that it reads. */
#ifndef EBB_BACKEND_ARM64_SELECT_H
#define EBB_BACKEND_ARM64_SELECT_H

#include "backend/arm64/encode.h"
#include "backend/machine/select.h"

enum { PART_BYTES = 16, MAX_PARTS = 8 * LIR_MAX_LANES / PART_BYTES };

static inline int part_count(int width, int lanes) {
    return (width * lanes + PART_BYTES - 1) / PART_BYTES;
}

static inline mir_ref onto(selector *s, int op, int size, mir_ref target, mir_ref x, mir_ref y) {
    static const uint8_t bytes[] = {[MAKES_GPR] = 8, [MAKES_LOW] = 8, [MAKES_FULL] = PART_BYTES};
    int makes = ebb_arm64_descriptions[op].makes;
    mir_ref ref = ebb_mir_value(s, op, makes >= MAKES_LOW ? VECTOR : GENERAL, bytes[makes]);
    s->nodes[ref].size = (uint8_t)size;
    return with_operands(s, ref, target, x, y);
}

static inline mir_ref binary(selector *s, int op, int size, mir_ref x, mir_ref y) {
    return onto(s, op, size, 0, x, y);
}

static inline mir_ref unary(selector *s, int op, int size, mir_ref x) {
    return onto(s, op, size, 0, x, 0);
}

static inline mir_ref by_immediate(selector *s, int op, int size, mir_ref x, int32_t imm) {
    return with_imm(s, unary(s, op, size, x), imm);
}

static inline mir_ref multiply_add(selector *s, int op, int size, mir_ref x, mir_ref y,
                                   mir_ref addend) {
    mir_ref ref = binary(s, op, size, x, y);
    s->nodes[ref].in[IN_INDEX] = current(s, addend);
    return ref;
}

static inline mir_ref choose(selector *s, int op, int size, mir_test test, mir_ref yes,
                             mir_ref no) {
    return with_imm(s, onto(s, op, size, test.flags, yes, no), test.condition);
}

static inline mir_ref blend(selector *s, mir_ref mask, mir_ref yes, mir_ref no) {
    return onto(s, ARM64_BSL_V, 1, mask, yes, no);
}

/* arithmetic.c and integers.c */
mir_selection ebb_arm64_select_float, ebb_arm64_select_integer_lanes, ebb_arm64_select_integer;
mir_test ebb_arm64_compare_integers(selector *s, lir_op op, lir_ref x, lir_ref y);
mir_ref ebb_arm64_add_constant(selector *s, int size, mir_ref x, uint64_t term);

/* masks.c */
mir_selection ebb_arm64_select_bool, ebb_arm64_select_choice;
mir_test ebb_arm64_test(selector *s, lir_ref x);
void ebb_arm64_change_form(selector *s, const mir_ref *in, int from, int to, int lanes,
                           mir_ref *out);

/* lanes.c */
mir_selection ebb_arm64_select_lanes, ebb_arm64_select_conversion;
mir_ref ebb_arm64_shuffle(selector *s, lir_shuffle how, int width, int size, mir_ref x, mir_ref y);

/* From lanes of one width to another, sign-extended or cut. `out` may be `in`. */
void ebb_arm64_resize(selector *s, const mir_ref *in, int from, int to, int lanes, mir_ref *out);
void ebb_arm64_zero_extend(selector *s, const mir_ref *in, int from, int lanes,
                           mir_ref *out); /* To 4 bytes. */

/* access.c */
mir_selection ebb_arm64_select_access;

/* A lane of integers, sign-extended into a general register. */
mir_ref ebb_arm64_extract(selector *s, const mir_ref *in, int width, int lane);

/* operands.c */
void ebb_arm64_emit(allocator *a);

#endif
