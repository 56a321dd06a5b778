/* Values that take no operands: literals, tables and ranges. */
#include "graph/literal.h"

#include <math.h>
#include <string.h>

#include "base/half.h"
#include "graph/complex.h"

const ebb_prim ebb_prim_literal = {.name = "literal", .op = EBB_OP_LITERAL};
const ebb_prim ebb_prim_table = {.name = "table", .op = EBB_OP_TABLE};
const ebb_prim ebb_prim_iota = {.name = "iota", .op = EBB_OP_IOTA};

ebb_number ebb_number_fit(ebb_dtype dtype, ebb_number number) {
    int spare = 64 - 8 * ebb_element_of(dtype)->bytes;
    switch (ebb_element_of(dtype)->kind) {
    case EBB_BOOLEANS: return (ebb_number){.integer = number.integer != 0};
    case EBB_UNSIGNED: return (ebb_number){.bits = number.bits << spare >> spare};
    case EBB_SIGNED: return (ebb_number){.integer = (int64_t)(number.bits << spare) >> spare};
    default: break;
    }
    if (ebb_is_half(dtype))
        return (ebb_number){.real = ebb_half_value(dtype, ebb_half_bits(dtype, number.real))};
    return ebb_part_of(dtype) == EBB_F32 ? (ebb_number){.real = (float)number.real} : number;
}

static int64_t saturate(double value, ebb_dtype dtype) {
    int64_t lowest = ebb_lowest_integer(dtype), highest = ebb_highest_integer(dtype);
    if (isnan(value))
        return 0;
    if (dtype == EBB_U64)
        return value <= 0 ? 0 : value >= 0x1p64 ? highest : (int64_t)(uint64_t)value;
    return value <= (double)lowest ? lowest : value >= (double)highest ? highest : (int64_t)value;
}

ebb_number ebb_number_convert(ebb_number number, ebb_dtype from, ebb_type to) {
    bool single = ebb_part_of(to.dtype) == EBB_F32 && !to.weak;
    if (from == EBB_U64 && ebb_is_inexact(to.dtype))
        number.real = single ? (double)(float)number.bits : (double)number.bits;
    else if (!ebb_is_inexact(from) && ebb_is_inexact(to.dtype))
        number.real = single ? (double)(float)number.integer : (double)number.integer;
    else if (ebb_is_inexact(from) && !ebb_is_inexact(to.dtype)) {
        double real = ebb_number_fit(from, number).real;
        number.integer = to.dtype == EBB_BOOL ? real != 0 : saturate(real, to.dtype);
    }
    return to.weak ? number : ebb_number_fit(to.dtype, number);
}

/* An integer's low bytes come first. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are little-endian");

/* A copy of a known size takes no call. */
static inline void copy_element(void *to, const void *from, size_t bytes) {
    if (bytes == 8)
        memcpy(to, from, 8);
    else if (bytes == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, bytes);
}

ebb_number ebb_number_load(ebb_dtype dtype, const void *data, int64_t index) {
    union {
        float single;
        uint16_t half;
        ebb_number number;
    } element = {.number = {0}};
    size_t bytes = ebb_element_of(dtype)->bytes;
    copy_element(&element, (const char *)data + (size_t)index * bytes, bytes < 8 ? bytes : 8);
    if (ebb_is_half(dtype))
        return (ebb_number){.real = ebb_half_value(dtype, element.half)};
    bool is_single = dtype == EBB_F32 || dtype == EBB_C64;
    return is_single ? (ebb_number){.real = element.single} : ebb_number_fit(dtype, element.number);
}

void ebb_number_store(ebb_dtype dtype, void *data, int64_t index, ebb_number fitted) {
    size_t bytes = ebb_element_of(dtype)->bytes;
    if (dtype == EBB_F32)
        ((float *)data)[index] = (float)fitted.real;
    else
        copy_element((char *)data + (size_t)index * bytes, &fitted, bytes);
}

ebb_val ebb_literal(ebb_graph *g, ebb_type like, ebb_number number) {
    ebb_type type = {.dtype = like.dtype, .weak = like.weak};
    if (!ebb_element_of(type.dtype)->bytes)
        return ebb_graph_fail(g, EBB_ERR_TYPE, "unknown element type %d", (int)type.dtype);
    if (type.dtype == EBB_STACK && number.integer)
        return ebb_graph_fail(g, EBB_ERR_TYPE, "a number cannot be a stack");
    if (!type.weak && type.dtype != EBB_F64 && type.dtype != EBB_I64)
        number = ebb_number_fit(type.dtype, number);
    return ebb_emit_one(g, &ebb_prim_literal, type, NULL, 0, &number.integer, 1);
}

static ebb_val float_literal(ebb_graph *g, ebb_type like, double value) {
    ebb_number number = {.real = value};
    return ebb_literal(g, like,
                       like.dtype == EBB_F64 ? number : ebb_number_convert(number, EBB_F64, like));
}

ebb_val ebb_float(ebb_graph *g, double value) {
    ebb_type type = {.dtype = ebb_default_float(g), .weak = true};
    return ebb_literal(g, type, (ebb_number){.real = value});
}

ebb_val ebb_int(ebb_graph *g, int64_t value) {
    ebb_type type = {.dtype = ebb_default_int(g), .weak = true};
    return ebb_literal(g, type, (ebb_number){.integer = value});
}

ebb_val ebb_bool(ebb_graph *g, bool value) {
    return ebb_int_as(g, EBB_BOOL, value);
}

ebb_val ebb_float_as(ebb_graph *g, ebb_dtype dtype, double value) {
    return float_literal(g, ebb_scalar_type(dtype), value);
}

ebb_val ebb_int_as(ebb_graph *g, ebb_dtype dtype, int64_t value) {
    ebb_type type = ebb_scalar_type(dtype);
    ebb_number number = {.integer = value};
    return ebb_literal(g, type,
                       dtype == EBB_I64 ? number : ebb_number_convert(number, EBB_I64, type));
}

ebb_val ebb_number_like(ebb_graph *g, ebb_val x, double value) {
    return float_literal(g, ebb_type_of(g, x), value);
}

ebb_val ebb_full(ebb_graph *g, ebb_type type, double value) {
    return ebb_broadcast_to(g, float_literal(g, type, value), type.rank, type.shape);
}

ebb_val ebb_zeros(ebb_graph *g, ebb_type type) {
    return ebb_full(g, type, 0);
}

ebb_val ebb_table(ebb_graph *g, ebb_type type, const void *data) {
    if (!ebb_graph_note(g, ebb_type_validate(type)))
        return ebb_poison();
    int64_t size = ebb_type_size(type);
    if (size == 0)
        return ebb_zeros(g, type);
    if (type.dtype == EBB_STACK || !data)
        return ebb_graph_fail(g, EBB_ERR_VALUE, "a table needs numbers");
    if (size == 1) {
        ebb_val only = ebb_literal(g, type, ebb_number_load(type.dtype, data, 0));
        if (ebb_is_complex(type.dtype)) {
            ebb_type part = {.dtype = ebb_part_of(type.dtype), .weak = type.weak};
            only = ebb_literal(g, part, ebb_number_load(part.dtype, data, 0));
            only = ebb_complex(g, only, ebb_literal(g, part, ebb_number_load(part.dtype, data, 1)));
        }
        return ebb_broadcast_to(g, only, type.rank, type.shape);
    }
    size_t bytes = ebb_type_bytes(type), nwords = (bytes + 7) / 8;
    int64_t *words = ebb_graph_alloc(g, nwords, sizeof *words);
    if (!words)
        return ebb_poison();
    memcpy(words, data, bytes);
    return ebb_emit_one(g, &ebb_prim_table, type, NULL, 0, words, nwords);
}

ebb_val ebb_iota(ebb_graph *g, ebb_dtype dtype, int64_t length) {
    if (ebb_is_complex(dtype))
        return ebb_convert(g, ebb_iota(g, ebb_part_of(dtype), length), dtype);
    if (!ebb_is_kind(dtype, EBB_REALS))
        return ebb_graph_fail(g, EBB_ERR_TYPE, "a range cannot hold %s", ebb_dtype_name(dtype));
    ebb_type type = ebb_type_make(dtype, 1, &length);
    if (length <= 1)
        return ebb_zeros(g, type);
    return ebb_emit_one(g, &ebb_prim_iota, type, NULL, 0, NULL, 0);
}

ebb_val ebb_eye(ebb_graph *g, ebb_dtype dtype, int64_t rows, int64_t columns, int64_t k) {
    int64_t shape[] = {rows, columns};
    if (rows <= 0 || columns <= 0 || k >= columns || k <= -rows)
        return ebb_zeros(g, ebb_type_make(dtype, 2, shape));
    ebb_dtype counter = rows < INT32_MAX / 2 && columns < INT32_MAX / 2 ? EBB_I32 : EBB_I64;
    ebb_val row = ebb_iota(g, counter, rows);
    row = ebb_add(g, row, ebb_int_as(g, counter, k));
    row = ebb_broadcast_in_dim(g, row, 2, shape, (int[]){0});
    ebb_val column = ebb_iota(g, counter, columns);
    return ebb_convert(g, ebb_eq(g, row, column), dtype);
}
