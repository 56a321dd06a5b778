/* Scratch memory, and loads and stores at computed places. */
#ifndef EBB_COMPILE_LOWER_ACCESS_H
#define EBB_COMPILE_LOWER_ACCESS_H

#include "compile/lower/lowering.h"

/* Scratch with one reader. */
place ebb_new_place(lowering *lw, ebb_dtype dtype, int64_t size);
place ebb_new_shared_place(lowering *lw, ebb_dtype dtype, int64_t size); /* Never interleaved. */

/* `at` as a destination by itself: with a buffer of its own that is not scratch. */
place ebb_as_destination(lowering *lw, place at);
void ebb_add_reader(place at);
void ebb_drop_reader(place at);
void ebb_hold(place at);
void ebb_unhold(place at);

/* Where a node should be made, with the node as a reader: its destination if that is free. */
place ebb_place_for(frame *f, uint32_t index);

reading ebb_begin_reading(lowering *lw); /* Returns what ebb_end_reading restores. */
void ebb_end_reading(lowering *lw, reading outer);

coord ebb_coord_add(lowering *lw, coord a, coord b, int64_t times); /* a + b * times */
lir_ref ebb_coord_value(lowering *lw, coord at);
coord ebb_coord_of(lowering *lw, lir_ref index);
coord ebb_clamped(lowering *lw, lir_ref index, int64_t lowest, int64_t highest);

/* The array that starts `offset` elements further on. */
place ebb_advance(lowering *lw, place at, coord offset);

/* `epoch` is 0 for memory that the current loop also writes. */
lir_ref ebb_load(lowering *lw, place from, coord at, lir_ref epoch);
void ebb_store(lowering *lw, place to, coord at, lir_ref x);

lir_ref *ebb_load_scalars(lowering *lw, place from, int64_t count);
void ebb_store_scalars(lowering *lw, place to, const lir_ref *scalars, int64_t count);

/* The same, as whole vectors: a vector load that follows scalar stores stalls. */
void ebb_store_packed(lowering *lw, place to, const lir_ref *scalars, int64_t count);

#endif
