/* Building loop IR. The builder folds constants, merges equal instructions and lifts invariant ones
 * out of loops as they are made. Operands with one lane are splatted to match wider ones.
 * Once out of memory or cancelled, it returns 0 from everything, and ebb_lir_finish says why. */
#ifndef EBB_COMPILE_LIR_BUILDER_H
#define EBB_COMPILE_LIR_BUILDER_H

#include "base/arena.h"
#include "compile/lir.h"

typedef struct lir_builder lir_builder;

lir_builder *ebb_lir_new(ebb_context *ctx); /* NULL when out of memory. */
void ebb_lir_free(lir_builder *b);
void ebb_lir_expect(lir_builder *b, size_t count); /* Makes room for instructions at once. */
ebb_status ebb_lir_status(const lir_builder *b);

/* Drops dead code, fuses each product that has one use into its sum, and gives function 0 followed
 * by one for each task region, all allocated in `arena`. */
ebb_status ebb_lir_finish(lir_builder *b, ebb_arena *arena, lir_function **functions,
                          size_t *nfunctions);

lir_ins ebb_lir_at(const lir_builder *b, lir_ref x);
ebb_dtype ebb_lir_type(const lir_builder *b, lir_ref x);
int ebb_lir_lanes(const lir_builder *b, lir_ref x);
bool ebb_lir_is_in_scope(const lir_builder *b, lir_ref x); /* Its loop or branch is still open. */

/* Constants, with one lane. */
lir_ref ebb_lir_bits(lir_builder *b, ebb_dtype type, uint64_t bits);
lir_ref ebb_lir_int(lir_builder *b, ebb_dtype type, int64_t value);  /* Converted to any type. */
lir_ref ebb_lir_float(lir_builder *b, ebb_dtype type, double value); /* To f32 or f64. */
bool ebb_lir_known_int(const lir_builder *b, lir_ref x, int64_t *value); /* Also of a bool. */
bool ebb_lir_known_float(const lir_builder *b, lir_ref x, double *value);

/* A number that the float x is not below, to within rounding, unless it is NaN. */
double ebb_lir_lower_bound(const lir_builder *b, lir_ref x);
lir_ref ebb_lir_never_negative(lir_builder *b, lir_ref x); /* Notes that of x, and returns it. */

lir_ref ebb_lir_param(lir_builder *b, int index);
lir_ref ebb_lir_lane_ids(lir_builder *b, ebb_dtype type, int lanes);

/* Every operation on one value, but for those below, and every operation on two values, comparisons
 * included. */
lir_ref ebb_lir_unary(lir_builder *b, lir_op op, lir_ref x);
lir_ref ebb_lir_binary(lir_builder *b, lir_op op, lir_ref x, lir_ref y);
lir_ref ebb_lir_round(lir_builder *b, lir_rounding mode, lir_ref x);
lir_ref ebb_lir_fma(lir_builder *b, lir_ref x, lir_ref y, lir_ref addend);

/* A product that is rounded by itself, and never fused into a sum. */
lir_ref ebb_lir_rounded_mul(lir_builder *b, lir_ref x, lir_ref y);

lir_ref ebb_lir_select(lir_builder *b, lir_ref condition, lir_ref x, lir_ref y);
lir_ref ebb_lir_convert(lir_builder *b, ebb_dtype type, lir_ref x);
lir_ref ebb_lir_bitcast(lir_builder *b, ebb_dtype type, lir_ref x);

/* The C library's function, lane by lane. `y` is 0 for functions of one argument. */
lir_ref ebb_lir_libm(lir_builder *b, ebb_opcode function, lir_ref x, lir_ref y);

lir_ref ebb_lir_splat(lir_builder *b, lir_ref x, int lanes); /* x itself if it has the lanes. */
lir_ref ebb_lir_half(lir_builder *b, lir_ref x, int which);
lir_ref ebb_lir_join(lir_builder *b, lir_ref first, lir_ref second);
lir_ref ebb_lir_shuffle(lir_builder *b, lir_shuffle how, lir_ref x, lir_ref y);
lir_ref ebb_lir_piece(lir_builder *b, lir_ref x, int piece, int count); /* Of equal ones. */
lir_ref ebb_lir_lane(lir_builder *b, lir_ref x, int lane);

/* `count` scalars as a vector; the last fills the lanes that are left. */
lir_ref ebb_lir_pack(lir_builder *b, const lir_ref *scalars, int count, int lanes);
void ebb_lir_unpack(lir_builder *b, lir_ref x, int count, lir_ref *scalars);

/* base + index * element bytes + offset. An index with several lanes makes a gather or scatter. */
typedef struct {
    lir_ref base, index;
    int64_t offset;
    bool index_in_bytes; /* Only with several lanes. */
    int narrow_bytes;    /* 1 or 2 for a u32 that is stored in so many; only with one index. */
} lir_address;

/* Marks a point after which some memory is only read. A load that names the epoch may be merged
 * with an equal one and lifted as far as the mark; one with epoch 0 stays where it is. */
lir_ref ebb_lir_epoch(lir_builder *b);
lir_ref ebb_lir_load(lir_builder *b, ebb_dtype type, int lanes, lir_address at, lir_ref epoch);
void ebb_lir_store(lir_builder *b, lir_address at, lir_ref value);

/* Until ebb_lir_resume, instructions go to the epoch's block, ahead of the blocks open in it. */
uint32_t ebb_lir_rewind(lir_builder *b, lir_ref epoch);
void ebb_lir_resume(lir_builder *b, uint32_t block);

lir_ref ebb_lir_var(lir_builder *b, ebb_dtype type, int lanes);
void ebb_lir_set(lir_builder *b, lir_ref var, lir_ref value);
lir_ref ebb_lir_get(lir_builder *b, lir_ref var);

void ebb_lir_loop(lir_builder *b);
void ebb_lir_break_if(lir_builder *b, lir_ref condition);
void ebb_lir_if(lir_builder *b, lir_ref condition); /* Nothing is lifted out of it. */
void ebb_lir_end(lir_builder *b);                   /* Of the innermost loop or if. */

lir_ref ebb_lir_call(lir_builder *b, lir_helper *helper, lir_ref x, lir_ref y, lir_ref z);
void ebb_lir_return_if(lir_builder *b, lir_ref status);
void ebb_lir_poll(lir_builder *b, lir_ref attention);

/* Code between these two becomes a function of its own, whose number the first returns. Inside,
 * ebb_lir_param gives that function's parameters, and no outer variable may be used. Outer values,
 * which must have one lane, reach it through 8-byte slots at the address in its parameter
 * `slots_param`. The second call returns how many slots that takes, and ebb_lir_store_captures,
 * called next, fills them. Regions do not nest. */
size_t ebb_lir_begin_tasks(lir_builder *b, int slots_param);
size_t ebb_lir_end_tasks(lir_builder *b);
void ebb_lir_store_captures(lir_builder *b, lir_address slots);

#endif
