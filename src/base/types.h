/* Comparing, checking and printing types. */
#ifndef EBB_BASE_TYPES_H
#define EBB_BASE_TYPES_H

#include "ebbtide/array.h"

static inline bool ebb_is_float(ebb_dtype dtype) {
    return dtype == EBB_F32 || dtype == EBB_F64;
}

static inline bool ebb_is_integer(ebb_dtype dtype) {
    return dtype == EBB_I32 || dtype == EBB_I64 || dtype == EBB_U32;
}

static inline ebb_type ebb_scalar_type(ebb_dtype dtype) {
    return (ebb_type){.dtype = dtype};
}

/* The type of one row: without the first axis. */
static inline ebb_type ebb_row_type(ebb_type type) {
    if (type.rank > 0) {
        type.rank--;
        type.shape++;
    }
    return type;
}

size_t ebb_type_bytes(ebb_type type);
bool ebb_same_shape(ebb_type a, ebb_type b);
bool ebb_same_type(ebb_type a, ebb_type b); /* Weakness aside. */

/* Refuses unknown element types, negative sizes, and ranks or counts past the limits. */
ebb_status ebb_type_validate(ebb_type type);

/* Returned by value, so that ebb_type_text(t).text can stand among printf's arguments. */
typedef struct {
    char text[160];
} ebb_text;

ebb_text ebb_type_text(ebb_type type);  /* float32[2,3] */
ebb_text ebb_shape_text(ebb_type type); /* (2, 3), as Python prints it */

#endif
