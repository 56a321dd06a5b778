/* Rows and columns of operators, pushed down to the values that they hold. */
#include <inttypes.h>

#include "ebbtide/index.h"
#include "graph/indexing.h"
#include "linop/linop.h"

ebb_selection ebb_select_range(ebb_graph *g, int64_t first, int64_t count, int64_t step) {
    return (ebb_selection){ebb_int_as(g, EBB_I64, first), count, step};
}

ebb_selection ebb_select_indices(ebb_graph *g, ebb_val indices) {
    ebb_type type = ebb_type_of(g, indices);
    if (type.rank != 1 || !ebb_is_integer(type.dtype))
        ebb_graph_fail(g, EBB_ERR_TYPE,
                       "rows and columns are picked by a vector of integers, not %s",
                       ebb_type_text(type).text);
    return (ebb_selection){indices, ebb_size(g, indices), 1};
}

static bool is_range(ebb_graph *g, ebb_selection s) {
    return ebb_rank(g, s.first) == 0;
}

static bool is_everything(ebb_graph *g, ebb_selection s, int64_t length) {
    return is_range(g, s) && s.count == length && s.step == 1;
}

static bool same_selection(ebb_graph *g, ebb_selection a, ebb_selection b) {
    double first_a = 0, first_b = 1;
    bool same_number = ebb_uniform_value(g, a.first, &first_a) &&
                       ebb_uniform_value(g, b.first, &first_b) && first_a == first_b &&
                       ebb_rank(g, a.first) == ebb_rank(g, b.first);
    return (same_number || ebb_same_val(a.first, b.first)) && a.count == b.count &&
           a.step == b.step;
}

/* Brings a selection inside an axis, once, so that all the parts of an operator agree on it. */
static ebb_selection within(ebb_graph *g, ebb_selection s, int64_t length) {
    int64_t reach = 0;
    if (!is_range(g, s))
        s = ebb_select_indices(g, s.first);
    else if (s.count < 0 || s.step == 0 ||
             __builtin_mul_overflow(s.count ? s.count - 1 : 0, s.step, &reach))
        reach = INT64_MAX;
    if (s.count && (reach >= length || reach <= -length))
        ebb_graph_fail(g, EBB_ERR_INDEX,
                       "%" PRId64 " rows or columns, %" PRId64 " apart, do not fit in %" PRId64,
                       s.count, s.step, length);
    else if (s.count)
        s.first = ebb_clamp_index(g, s.first, reach < 0 ? -reach : 0,
                                  length - 1 - (reach > 0 ? reach : 0));
    return s;
}

ebb_val ebb_selection_indices(ebb_graph *g, ebb_selection s) {
    if (!is_range(g, s))
        return s.first;
    ebb_val steps = ebb_iota(g, EBB_I64, s.count);
    return ebb_add(g, s.first, ebb_mul(g, steps, ebb_int(g, s.step)));
}

ebb_val ebb_take_selection(ebb_graph *g, ebb_val x, ebb_selection s, int axis) {
    if (!is_range(g, s))
        return ebb_take(g, x, s.first, axis, EBB_BOUNDS_CLIP);
    ebb_type type = ebb_type_of(g, x);
    ebb_val starts[EBB_MAX_RANK];
    int64_t sizes[EBB_MAX_RANK], steps[EBB_MAX_RANK];
    axis = ebb_normalise_axis(g, axis, type.rank);
    for (int i = 0; i < type.rank; i++) {
        starts[i] = i == axis ? s.first : ebb_int_as(g, EBB_I64, 0);
        sizes[i] = i == axis ? s.count : type.shape[i];
        steps[i] = i == axis ? s.step : 1;
    }
    return ebb_slice(g, x, starts, sizes, steps);
}

static const ebb_linop *slice(ebb_graph *g, const ebb_linop *a, ebb_selection rows,
                              ebb_selection columns);

static ebb_selection everything(ebb_graph *g, int64_t length) {
    return ebb_select_range(g, 0, length, 1);
}

static const ebb_linop *slice_product(ebb_graph *g, const ebb_linop *a, const ebb_linop *b,
                                      ebb_selection rows, ebb_selection columns) {
    if (!ebb_linop_usable(g, a) || !ebb_linop_usable(g, b))
        return NULL;
    if (a->kind == EBB_LINOP_DIAG) {
        const ebb_linop *scales = ebb_linop_diag(g, ebb_take_selection(g, a->x, rows, -1));
        return ebb_linop_product(g, scales, slice(g, b, rows, columns));
    }
    if (b->kind == EBB_LINOP_DIAG) {
        const ebb_linop *scales = ebb_linop_diag(g, ebb_take_selection(g, b->x, columns, -1));
        return ebb_linop_product(g, slice(g, a, rows, columns), scales);
    }
    ebb_selection inner = everything(g, ebb_linop_columns(a));
    const ebb_linop *left = slice(g, a, rows, inner);
    return ebb_linop_product(g, left, slice(g, b, inner, columns));
}

/* Whether all the columns of an interpolation, as it was before any transposing, are kept. */
static bool keeps_the_grid(ebb_graph *g, const ebb_linop *a, ebb_selection rows,
                           ebb_selection columns) {
    return a->flag ? is_everything(g, rows, ebb_linop_rows(a))
                   : is_everything(g, columns, ebb_linop_columns(a));
}

static const ebb_linop *slice(ebb_graph *g, const ebb_linop *a, ebb_selection rows,
                              ebb_selection columns) {
    if (!ebb_linop_usable(g, a))
        return NULL;
    if (is_everything(g, rows, ebb_linop_rows(a)) &&
        is_everything(g, columns, ebb_linop_columns(a)))
        return a;
    bool same = same_selection(g, rows, columns);
    ebb_linop parts = *a;
    switch (a->kind) {
    case EBB_LINOP_DENSE:
    case EBB_LINOP_TRIANGULAR:
        parts.x = ebb_take_selection(g, a->x, rows, -2);
        return ebb_linop_dense(g, ebb_take_selection(g, parts.x, columns, -1));
    case EBB_LINOP_ROOT:
        if (same)
            return ebb_linop_root(g, slice(g, a->a, rows, everything(g, ebb_linop_columns(a->a))));
        return slice_product(g, a->a, ebb_linop_transpose(g, a->a), rows, columns);
    case EBB_LINOP_PRODUCT: return slice_product(g, a->a, a->b, rows, columns);
    case EBB_LINOP_SCALED:
    case EBB_LINOP_SUM:
    case EBB_LINOP_ELEMENTWISE:
        parts.a = slice(g, a->a, rows, columns);
        parts.b = a->b ? slice(g, a->b, rows, columns) : NULL;
        break;
    case EBB_LINOP_KERNEL:
    case EBB_LINOP_VIEW:
        parts.x = ebb_take_selection(g, a->x, rows, a->kind == EBB_LINOP_VIEW ? -1 : -2);
        parts.y = ebb_take_selection(g, a->y, columns, a->kind == EBB_LINOP_VIEW ? -1 : -2);
        break;
    case EBB_LINOP_WITH_DIAGONAL:
        parts.a = slice(g, a->a, rows, columns);
        return same ? ebb_linop_with_diagonal(g, parts.a, ebb_take_selection(g, a->x, rows, -1))
                    : parts.a;
    default:
        if (a->kind == EBB_LINOP_INTERPOLATION && keeps_the_grid(g, a, rows, columns)) {
            parts.x = ebb_take_selection(g, a->x, a->flag ? columns : rows, -1);
            parts.y = ebb_take_selection(g, a->y, a->flag ? columns : rows, -2);
            break;
        }
        if (a->kind == EBB_LINOP_DIAG && same && is_range(g, rows))
            return ebb_linop_diag(g, ebb_take_selection(g, a->x, rows, -1));
        if (a->kind == EBB_LINOP_TOEPLITZ && same && is_range(g, rows) && rows.step == 1)
            return ebb_linop_toeplitz(g, ebb_slice_axis(g, a->x, -1, 0, rows.count));
        parts = (ebb_linop){.kind = EBB_LINOP_VIEW, .a = a};
        parts.x = ebb_selection_indices(g, rows);
        parts.y = ebb_selection_indices(g, columns);
    }
    ebb_type batch = ebb_ending_in(g, a->type, 2, 0, NULL);
    return ebb_linop_make(g, parts, &batch, rows.count, columns.count);
}

const ebb_linop *ebb_linop_slice(ebb_graph *g, const ebb_linop *a, ebb_selection rows,
                                 ebb_selection columns) {
    rows = within(g, rows, ebb_linop_rows(a));
    return slice(g, a, rows, within(g, columns, ebb_linop_columns(a)));
}

const ebb_linop *ebb_linop_take_rows(ebb_graph *g, const ebb_linop *a, ebb_selection rows) {
    return slice(g, a, rows, everything(g, ebb_linop_columns(a)));
}

const ebb_linop *ebb_linop_take_square(ebb_graph *g, const ebb_linop *a, ebb_selection both) {
    return slice(g, a, both, both);
}
