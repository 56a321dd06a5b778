/* The notation in which densities, supports and transforms are written.
 *
 * A formula is any number of definitions, `name = expression;`, and then an expression. Operators
 * are C's + - * / < <= > >= == != & | and !, with & and | binding loosest, and ^ for a power. The
 * functions are those of functions.c, origins.c and draws.c, and the formulas of terms.c. Reading
 * one emits its operations from left to right, so every compiler builds the same graph.
 *
 * A definition is read when its name is first used, and sees only the names before it. `if(c, a,
 * b)` is `where`, but reads only one side if c is a literal. So what is not needed costs nothing.
 */
#ifndef EBB_DIST_FORMULA_H
#define EBB_DIST_FORMULA_H

#include "graph/prims.h"

enum { EBB_FORMULA_MAX_NAMES = 96, EBB_FORMULA_MAX_ARGUMENTS = 6, EBB_FORMULA_MAX_DEPTH = 24 };

typedef struct {
    const char *text; /* Not terminated. */
    size_t length;
} ebb_word;

typedef struct {
    ebb_graph *g;
    ebb_dtype dtype; /* The float type that everything is computed in. */
    struct {
        ebb_word word;
        const char *unread; /* Its expression, until that has given the value. */
        ebb_val value;
    } names[EBB_FORMULA_MAX_NAMES];
    size_t nnames;
    struct {
        size_t from, to;
    } hidden[EBB_FORMULA_MAX_DEPTH]; /* The names that the definitions being read cannot see. */
    size_t depth;

    /* In a sampler's density, clamp(p) keeps p off 0 and 1, and more counts are small. */
    bool is_for_inference;

    /* For formulas that draw. */
    ebb_val key;
    ebb_type draw;
    int event_rank;
    int ndraws;
} ebb_scope;

/* One of the three ways to call is set. */
typedef struct {
    const char *name;
    ebb_val (*unary)(ebb_graph *g, ebb_val x);
    ebb_val (*binary)(ebb_graph *g, ebb_val x, ebb_val y);
    ebb_val (*general)(ebb_scope *scope, const ebb_val *arguments);
    size_t arity; /* Of `general`. */
} ebb_formula_function;

#define EBB_UNARY(word, function)                                                                  \
    { .name = (word), .unary = (function) }
#define EBB_BINARY(word, function)                                                                 \
    { .name = (word), .binary = (function) }
#define EBB_GENERAL(word, function, count)                                                         \
    { .name = (word), .general = (function), .arity = (count) }

/* A formula with a name, which belongs to no one family. */
typedef struct {
    const char *name, *parameters, *formula;
} ebb_rule;

const ebb_rule *ebb_term_named(ebb_word name); /* NULL if there is none. */

/* Among all functions, those of origins.c, and those that draw. NULL if there is none. */
const ebb_formula_function *ebb_formula_function_named(ebb_word name);
const ebb_formula_function *ebb_formula_by_origin_named(ebb_word name);
const ebb_formula_function *ebb_formula_draw_named(ebb_word name);

/* What a probability is the expit of, or no value. */
ebb_val ebb_logits_of(ebb_graph *g, ebb_val p);

/* The smaller table whose rows x picks, as `transitions[states]` does, or no value. What is
 * computed for each row of that, `ebb_picked_like` then picks as x was. */
ebb_val ebb_table_behind(ebb_graph *g, ebb_val x, int event_rank);
size_t ebb_indices_behind(ebb_graph *g, ebb_val x, ebb_val *indices); /* Returns how many. */
ebb_val ebb_picked_like(ebb_graph *g, ebb_val of_rows, ebb_val x);

/* Whether x is known to hold an integer that a float32 would round. */
bool ebb_is_long_count(ebb_graph *g, ebb_val x);

bool ebb_word_is(ebb_word word, const char *text);

/* Takes the next "name" or "name:support" off a list that spaces divide. False at its end. */
bool ebb_next_parameter(const char **list, ebb_word *name, ebb_word *support);

/* Starts a scope in which `parameters` name `values`, and x, unless it is no value, is "x". All
 * become floats of one type. */
void ebb_scope_open(ebb_scope *scope, ebb_graph *g, const char *parameters, const ebb_val *values,
                    size_t nvalues, ebb_val x);
void ebb_scope_define(ebb_scope *scope, const char *name, ebb_val value);

/* Definitions stay in the scope. A formula of definitions alone gives no value. */
ebb_val ebb_formula(ebb_scope *scope, const char *text);

#endif
