/* The functions of formulas that look at how their arguments were made. */
#include <math.h>

#include "dist/formula.h"
#include "ebbtide/arrange.h"
#include "ebbtide/numeric.h"
#include "ebbtide/special.h"
#include "rewrite/logarithms.h"
#include "rewrite/producers.h"
#include "special/composed.h"

/* A product that is 0 wherever the weight is. The logarithm stays a node of its own, so that one of
 * data is computed once. */
static ebb_val weighed(ebb_graph *g, ebb_val weight, ebb_val x) {
    ebb_val both[] = {weight, x};
    ebb_promote_all(g, both, 2);
    ebb_broadcast_all(g, "a density", both, 2);
    return ebb_weigh(g, both[0], both[1]);
}

/* Whether x has its operand's elements in another shape, as a mixture's components get them. */
static bool is_reshaped(ebb_graph *g, ebb_val x) {
    return ebb_made_by(g, x, EBB_OP_RESHAPE) ||
           (ebb_made_by(g, x, EBB_OP_BROADCAST) && ebb_size(g, ebb_operand(g, x, 0)) == 1);
}

static ebb_val shaped_like(ebb_graph *g, ebb_val x, ebb_val like) {
    ebb_type type = ebb_type_of(g, like);
    if (ebb_size(g, x) == 1)
        return ebb_broadcast_to(g, ebb_reshape(g, x, 0, NULL), type.rank, type.shape);
    return ebb_reshape(g, x, type.rank, type.shape);
}

ebb_val ebb_logits_of(ebb_graph *g, ebb_val p) {
    if (is_reshaped(g, p)) {
        ebb_val logits = ebb_logits_of(g, ebb_operand(g, p, 0));
        return ebb_is_none(logits) ? logits : shaped_like(g, logits, p);
    }
    ebb_val logits = ebb_argument_of(g, "expit", p);
    return ebb_is_none(logits) ? ebb_argument_of(g, "squash", p) : logits;
}

ebb_val ebb_table_behind(ebb_graph *g, ebb_val x, int event_rank) {
    if (event_rank == 0 || !ebb_made_by(g, x, EBB_OP_GATHER))
        return EBB_NONE;
    ebb_val table = ebb_operand(g, x, 0);
    bool picks_rows = ebb_producer(g, x)->nin - 1 + event_rank == (uint32_t)ebb_rank(g, table);
    return picks_rows && ebb_size(g, table) < ebb_size(g, x) ? table : EBB_NONE;
}

size_t ebb_indices_behind(ebb_graph *g, ebb_val x, ebb_val *indices) {
    size_t count = ebb_made_by(g, x, EBB_OP_GATHER) ? ebb_producer(g, x)->nin - 1 : 0;
    for (size_t i = 0; i < count; i++)
        indices[i] = ebb_operand(g, x, i + 1);
    return count;
}

ebb_val ebb_picked_like(ebb_graph *g, ebb_val of_rows, ebb_val x) {
    ebb_val indices[EBB_MAX_RANK];
    return ebb_gather(g, of_rows, indices, ebb_indices_behind(g, x, indices));
}

/* An operand of x if `op` made it, and otherwise x itself. */
static ebb_val part_of(ebb_graph *g, ebb_val x, ebb_opcode op, int which) {
    return ebb_made_by(g, x, op) ? ebb_operand(g, x, which) : x;
}

/* low + rest, as the maps onto bounded supports make it. With two bounds, the rest is width *
 * squash(logits). `low` is NaN unless it is a literal, and `logits` may be no value. */
typedef struct {
    double low;
    ebb_val rest, width, logits;
} bounded;

static bounded as_bounded(ebb_graph *g, ebb_val x) {
    for (int side = 0; side < 2 && ebb_made_by(g, x, EBB_OP_ADD); side++) {
        bounded b = {.rest = ebb_operand(g, x, !side), .logits = EBB_NONE};
        if (!ebb_uniform_value(g, ebb_operand(g, x, side), &b.low))
            continue;
        for (int i = 0; i < 2 && ebb_made_by(g, b.rest, EBB_OP_MUL) && ebb_is_none(b.logits); i++) {
            b.logits = ebb_argument_of(g, "squash", ebb_operand(g, b.rest, i));
            b.width = ebb_operand(g, b.rest, !i);
        }
        return b;
    }
    return (bounded){.low = NAN, .logits = EBB_NONE};
}

static ebb_val log_share(ebb_graph *g, ebb_val width, ebb_val logits) {
    ebb_val log_width = ebb_log(g, width);
    return ebb_add(g, log_width, ebb_log_expit(g, logits));
}

/* log(x) and log(1 - x), which stay right where a value has rounded to an end of its support. */
static ebb_val logarithm(ebb_graph *g, ebb_val x) {
    bounded b = as_bounded(g, x);
    if (b.low == 0)
        return ebb_is_none(b.logits) ? logarithm(g, b.rest) : log_share(g, b.width, b.logits);
    ebb_val logits = ebb_logits_of(g, x);
    if (!ebb_is_none(logits))
        return ebb_log_expit(g, logits);
    return is_reshaped(g, x) ? shaped_like(g, logarithm(g, ebb_operand(g, x, 0)), x)
                             : ebb_short_log(g, x);
}

static ebb_val log1m(ebb_graph *g, ebb_val x) {
    bounded b = as_bounded(g, x);
    double width;
    if (!ebb_is_none(b.logits) && ebb_uniform_value(g, b.width, &width) &&
        (width == 1 - b.low || width == (float)(1 - b.low)))
        return log_share(g, b.width, ebb_neg(g, b.logits));
    ebb_val logits = ebb_logits_of(g, b.low == 0 ? b.rest : x);
    return ebb_is_none(logits) ? ebb_log1p(g, ebb_neg(g, x)) : ebb_log_expit(g, ebb_neg(g, logits));
}

static ebb_val logit(ebb_graph *g, ebb_val x) {
    ebb_val logits = ebb_logits_of(g, x);
    return ebb_is_none(logits) ? ebb_logit(g, x) : logits;
}

/* (y - loc) / scale. Where y was made as loc + scale * x, it is that x, whose digits near an end of
 * its support the sum has lost. */
static ebb_val unshifted(ebb_scope *s, const ebb_val *a) {
    ebb_graph *g = s->g;
    for (int path = 0; path < 4 && ebb_producer(g, a[0]); path++) {
        ebb_val x = part_of(g, part_of(g, a[0], EBB_OP_ADD, path / 2), EBB_OP_MUL, path % 2);
        if (ebb_same_val(ebb_add(g, a[1], ebb_mul(g, a[2], x)), a[0]))
            return x;
    }
    return ebb_div(g, ebb_sub(g, a[0], a[1]), a[2]);
}

static ebb_val xlogy(ebb_graph *g, ebb_val x, ebb_val y) {
    return weighed(g, x, logarithm(g, y));
}

#define ALL_AT_MOST(type)                                                                          \
    for (int64_t i = 0; i < size; i++)                                                             \
        exceeds |= ((const type *)ebb_array_data(array))[i] > (type)bound;                         \
    return !exceeds

static ebb_val source_of(ebb_graph *g, ebb_val x) {
    while (ebb_made_by(g, x, EBB_OP_CONVERT) || ebb_made_by(g, x, EBB_OP_BROADCAST) ||
           ebb_made_by(g, x, EBB_OP_RESHAPE))
        x = ebb_operand(g, x, 0);
    return x;
}

/* A literal: whether x is given outright, and so has no derivative. */
static ebb_val is_known(ebb_graph *g, ebb_val x) {
    x = source_of(g, x);
    return ebb_int_as(g, EBB_BOOL,
                      ebb_uniform_value(g, x, &(double){0}) || ebb_constant_array(g, x));
}

/* A literal: whether the logarithm of x can be read off. */
static ebb_val is_exponential(ebb_graph *g, ebb_val x) {
    return ebb_int_as(g, EBB_BOOL, ebb_made_by(g, x, EBB_OP_EXP));
}

static bool is_known_at_most(ebb_graph *g, ebb_val x, double bound) {
    x = source_of(g, x);
    double value;
    if (ebb_uniform_value(g, x, &value))
        return value <= bound;
    const ebb_array *array = ebb_constant_array(g, x);
    int64_t size = array ? ebb_size(g, x) : -1;
    int exceeds = !array;
    switch (ebb_dtype_of(g, x)) {
    case EBB_I32: ALL_AT_MOST(int32_t);
    case EBB_I64: ALL_AT_MOST(int64_t);
    case EBB_F32: ALL_AT_MOST(float);
    case EBB_F64: ALL_AT_MOST(double);
    default: return ebb_dtype_of(g, x) == EBB_BOOL;
    }
}

bool ebb_is_long_count(ebb_graph *g, ebb_val x) {
    x = source_of(g, x);
    ebb_dtype dtype = ebb_dtype_of(g, x);
    bool is_given = ebb_uniform_value(g, x, &(double){0}) || ebb_constant_array(g, x);
    return (dtype == EBB_I32 || dtype == EBB_I64) && is_given && !is_known_at_most(g, x, 0x1p24);
}

#define ALL_BINARY(type)                                                                           \
    for (const type *y = ebb_array_data(array), *end = y + size; y < end; y++)                     \
    holds &= *y * (1 - *y) == 0

/* A literal: whether x is known to hold no soft label, such as the grey of a pixel. */
static ebb_val is_hard(ebb_graph *g, ebb_val x) {
    x = source_of(g, x);
    ebb_dtype dtype = ebb_dtype_of(g, x);
    const ebb_array *array = ebb_constant_array(g, x);
    int64_t size = ebb_size(g, x);
    double value;
    int holds = array && (dtype == EBB_F32 || dtype == EBB_F64);
    if (ebb_uniform_value(g, x, &value))
        holds = value == 0 || value == 1;
    else if (array && dtype == EBB_F32)
        ALL_BINARY(float);
    else if (array && dtype == EBB_F64)
        ALL_BINARY(double);
    return ebb_int_as(g, EBB_BOOL, holds || dtype == EBB_BOOL || ebb_is_integer(dtype));
}

/* A literal: whether counts or shapes are known to be so small that terms of size x log(x) may
 * cancel. A sampler bears an error of 0.003, and so keeps the cheaper formulas for longer. */
static ebb_val is_small(ebb_scope *s, const ebb_val *a) {
    double bound = !s->is_for_inference ? 32 : s->dtype == EBB_F32 ? 0x1p12 : 0x1p24;
    return ebb_int_as(s->g, EBB_BOOL, is_known_at_most(s->g, a[0], bound));
}

static ebb_val is_for_inference(ebb_scope *s, const ebb_val *a) {
    (void)a;
    return ebb_int_as(s->g, EBB_BOOL, s->is_for_inference);
}

/* A literal: whether a sampler meets many known values, which share two parameters of one event. */
static ebb_val shares(ebb_scope *s, const ebb_val *a) {
    bool is_shared = ebb_rank(s->g, a[0]) > s->event_rank &&
                     ebb_rank(s->g, a[1]) <= s->event_rank && ebb_rank(s->g, a[2]) <= s->event_rank;
    return ebb_int_as(s->g, EBB_BOOL,
                      s->is_for_inference && is_shared &&
                          ebb_constant_array(s->g, source_of(s->g, a[0])));
}

static ebb_val is_probability(ebb_graph *g, ebb_val x) {
    ebb_val logits = ebb_logits_of(g, x);
    if (!ebb_is_none(logits))
        return ebb_eq(g, logits, logits);
    ebb_val above = ebb_ge(g, x, ebb_float(g, 0));
    return ebb_and(g, above, ebb_le(g, x, ebb_float(g, 1)));
}

static const ebb_formula_function functions[] = {
    EBB_UNARY("log", logarithm),
    EBB_UNARY("log1m", log1m),
    EBB_UNARY("logit", logit),
    EBB_GENERAL("unshifted", unshifted, 3),
    EBB_BINARY("xlogy", xlogy),
    EBB_BINARY("weigh", weighed),
    EBB_UNARY("is_probability", is_probability),
    EBB_UNARY("is_known", is_known),
    EBB_UNARY("is_exponential", is_exponential),
    EBB_UNARY("is_hard", is_hard),
    EBB_GENERAL("is_small", is_small, 1),
    EBB_GENERAL("is_for_inference", is_for_inference, 0),
    EBB_GENERAL("shares", shares, 3),
};

const ebb_formula_function *ebb_formula_by_origin_named(ebb_word name) {
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (ebb_word_is(name, functions[i].name))
            return &functions[i];
    return NULL;
}
