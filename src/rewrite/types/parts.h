/* What the files of the splitting pass share. */
#ifndef EBB_REWRITE_TYPES_PARTS_H
#define EBB_REWRITE_TYPES_PARTS_H

#include "graph/complex.h"
#include "graph/literal.h"

/* A value after splitting. Only a complex one has `im`. */
typedef struct {
    ebb_val re, im;
} parts;

static inline ebb_type part_type(ebb_type type) {
    if (ebb_is_split(type.dtype))
        return ebb_type_make(ebb_part_of(type.dtype), type.rank, type.shape);
    return type;
}

static inline bool is_literal_zero(ebb_graph *g, ebb_val x) {
    double value = 1;
    return ebb_uniform_value(g, x, &value) && value == 0;
}

/* ---- complex_math.c ---- */

/* Arithmetic and functions; `y` is unused by those of one operand. A comparison gives `re` alone.
 */
parts ebb_complex_operation(ebb_graph *g, ebb_opcode op, parts x, parts y);
ebb_val ebb_modulus_of_parts(ebb_graph *g, parts z);

/* ---- narrow_math.c ---- */

/* x, held in the wider type of `dtype`, wrapped or rounded to `dtype`. */
ebb_val ebb_fitted(ebb_graph *g, ebb_val x, ebb_dtype dtype);

/* For work that needs only the low bits of a narrow integer: x, if possible before its wrapping. */
ebb_val ebb_unwrapped(ebb_graph *g, ebb_val x, ebb_dtype dtype);

ebb_val ebb_narrow_convert(ebb_graph *g, ebb_val x, ebb_dtype from, ebb_dtype to);

/* Between a value of one or two bytes and its bits, as a u32 whose other bits are 0. */
ebb_val ebb_narrow_bits(ebb_graph *g, ebb_val x, ebb_dtype dtype);
ebb_val ebb_narrow_from_bits(ebb_graph *g, ebb_val bits, ebb_dtype dtype);

/* Turns the order of u64 into that of i64, and back. */
ebb_val ebb_flip_top_bit(ebb_graph *g, ebb_val x);

/* An elementwise operation on `dtype` that differs in the wider type; otherwise no value. */
ebb_val ebb_narrow_operation(ebb_graph *g, ebb_opcode op, ebb_dtype dtype, const ebb_val *in);

/* ---- memory.c ---- */

/* Between a value of `dtype` and its memory type. */
parts ebb_from_words(ebb_graph *g, ebb_val words, ebb_dtype dtype);
ebb_val ebb_to_words(ebb_graph *g, parts x, ebb_dtype dtype);

parts ebb_split_table(ebb_graph *g, ebb_type type, const void *data);

/* As ebb_as_pairs, but parts that were taken from pairs give those. */
ebb_val ebb_joined_pairs(ebb_graph *g, parts z);

/* Emits a call of the primitive's `run_unsplit`, which sees the types as they were. */
void ebb_call_unsplit(ebb_graph *g, const ebb_eqn *e, const parts *in, parts *out);

/* ---- combining.c ---- */

/* A reduction, update or scatter, in operations that only set or work element by element. */
bool ebb_expand_combining(ebb_graph *g, const ebb_eqn *e, ebb_val *out);

#endif
