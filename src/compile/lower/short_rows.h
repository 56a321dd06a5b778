/* Vectors that run down the columns of an array with short rows. */
#ifndef EBB_COMPILE_LOWER_SHORT_ROWS_H
#define EBB_COMPILE_LOWER_SHORT_ROWS_H

#include "compile/lower/lowering.h"

/* Whether shuffling rows of this length beats taking their elements one at a time. */
bool ebb_shuffles_rows(int64_t length);

/* The elements at a position, which is `flat`, if whole rows can be loaded for them; or else 0. */
lir_ref ebb_load_column(lowering *lw, place from, ebb_type type, const position *at, coord flat);

/* Stores column i at `at` + i. */
void ebb_store_columns(lowering *lw, place to, coord at, const lir_ref *columns, int length);

#endif
