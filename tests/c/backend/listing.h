/* Loop IR written out by hand, without the builder's folding, and what it compiles to. */
#ifndef EBB_TESTS_LISTING_H
#define EBB_TESTS_LISTING_H

#include "backend/executable.h"

typedef struct {
    lir_ins *code;
    uint32_t length, capacity;
} listing;

lir_ref list(listing *l, lir_op op, ebb_dtype type, int lanes, lir_ref a, lir_ref b, lir_ref c);
lir_ref list_like(listing *l, lir_op op, lir_ref a, lir_ref b); /* Typed as a is. */
lir_ref list_with(listing *l, lir_ref x, int aux, int64_t imm);
lir_ref list_bits(listing *l, ebb_dtype type, int lanes, uint64_t bits);
lir_ref list_number(listing *l, ebb_dtype type, int lanes, double value);
lir_ref list_param(listing *l, int index);
lir_ref list_load(listing *l, ebb_dtype type, int lanes, lir_ref base, lir_ref index, int64_t at);
void list_store(listing *l, lir_ref value, lir_ref base, lir_ref index, int64_t at);
lir_ref list_variable(listing *l, lir_ref start);
void list_control(listing *l, lir_op op, lir_ref condition);
void listing_free(listing *l);

ebb_executable *compile_listing(ebb_context *ctx, const listing *l, ebb_backend backend);
int64_t call_executable(const ebb_executable *executable, const void *first, void *second);
int64_t run_listing(ebb_context *ctx, const listing *l, ebb_backend backend, const void *first,
                    void *second);

/* Runs the tests, and on a processor with AVX-512 runs them again without. Counts the failures. */
struct CMUnitTest;
int run_on_each_target(const struct CMUnitTest *tests, size_t count);

/* Special values and ordinary ones, zero-extended. */
uint64_t interesting_bits(uint64_t *seed, ebb_dtype type);

/* One line for each instruction of a function, or of its last loop alone; the caller frees it.
 * Fails the test on bytes that Zydis or Capstone cannot decode. */
char *disassemble(const ebb_executable *executable, size_t function, bool loop_only);
char *disassemble_arm64(const uint8_t *code, size_t from, size_t to, bool loop_only);

#endif
