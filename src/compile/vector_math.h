/* Elementary functions as inline loop IR. */
#ifndef EBB_COMPILE_VECTOR_MATH_H
#define EBB_COMPILE_VECTOR_MATH_H

#include "compile/lir_builder.h"

/* A function in EBB_MATH_FUNCTIONS of f32 or f64 operands with any number of lanes; `y` is 0 for
 * those of one argument. A lane's result depends neither on the others nor on their number. The
 * code needs a worker as its first parameter. */
lir_ref ebb_vector_math(lir_builder *b, ebb_opcode function, lir_ref x, lir_ref y);

#endif
