/* The counter-based generator under every sampler, and the samplers' shared checks. */
#ifndef EBB_RANDOM_THREEFRY_H
#define EBB_RANDOM_THREEFRY_H

#include "ebbtide/random.h"
#include "special/elementwise.h"

typedef struct {
    ebb_val word[2]; /* uint32, of one shape. */
} ebb_block;

/* Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011). The words broadcast. */
ebb_block ebb_threefry(ebb_graph *g, ebb_block key, ebb_block counter);

ebb_block ebb_key_words(ebb_graph *g, ebb_val key);

/* A block for each element of the type's shape, with its row-major position as the counter. */
ebb_block ebb_random_blocks(ebb_graph *g, ebb_val key, ebb_type type);

/* Both words as an int64, the first on top; and back. */
ebb_val ebb_join_words(ebb_graph *g, ebb_block block);
ebb_block ebb_split_words(ebb_graph *g, ebb_val wide);

/* A float in [1, 2) from the top bits of an integer of its width. */
ebb_val ebb_mantissa_float(ebb_graph *g, ebb_val bits);

/* uint32 x, rotated left. */
ebb_val ebb_rotate_left(ebb_graph *g, ebb_val x, int count);

/* A parameter of `sampler` with the shape and element type of `type`. */
ebb_val ebb_random_parameter(ebb_graph *g, const char *sampler, ebb_val x, ebb_type type);

/* Records an error unless the type is of floats. */
void ebb_random_require_float(ebb_graph *g, const char *sampler, ebb_type type);

/* A whole float as `dtype`, where an integer has -1 for NaN. */
ebb_val ebb_random_count(ebb_graph *g, ebb_val count, ebb_dtype dtype);

static inline ebb_type with_dtype(ebb_type type, ebb_dtype dtype) {
    return (ebb_type){.dtype = dtype, .rank = type.rank, .shape = type.shape};
}

#endif
