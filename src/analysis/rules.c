/* How each operation passes on its operands' sets. Those with opcodes are followed element by
 * element, and the rest by their traits. */
#include "analysis/sets.h"
#include "base/memory.h"
#include "graph/literal.h"
#include "graph/masked_matmul.h"

/* A product with more terms than this is followed by rows and columns, ignoring its zeros. */
static const double MOST_TERMS = 1 << 28;

typedef struct {
    ebb_sets *s;
    const ebb_body *body;
    const ebb_node *node;
    const ebb_node_facts *facts;
    ebb_type type; /* Of the result, as is the size. */
    int64_t size;
    bool takes_first;
} rule;

static ebb_set_array operand(const rule *r, uint32_t k) {
    return r->facts[r->node->in[k]].sets;
}

static ebb_type operand_type(const rule *r, uint32_t k) {
    return r->body->nodes[r->node->in[k]].type;
}

static bool is_known(const rule *r, uint32_t k) {
    return r->facts[r->node->in[k]].value ||
           r->body->nodes[r->node->in[k]].prim->op == EBB_OP_LITERAL;
}

static int64_t known_integer(const rule *r, uint32_t k, int64_t i) {
    const ebb_array *value = r->facts[r->node->in[k]].value;
    ebb_dtype dtype = operand_type(r, k).dtype;
    return value ? ebb_number_load(dtype, ebb_array_data(value), i).integer
                 : r->body->nodes[r->node->in[k]].params[0];
}

static int64_t clamped(int64_t x, int64_t lowest, int64_t highest) {
    return x < lowest ? lowest : x > highest ? highest : x;
}

static ebb_set_array uniform(ebb_set set) {
    return (ebb_set_array){.same = set};
}

static ebb_set_array blank(const rule *r, int64_t size) {
    return (ebb_set_array){ebb_new_set_array(r->s, size), EBB_SET_ALL};
}

/* Takes over a. */
static ebb_set_array with(const rule *r, ebb_set_array a, ebb_set_array b) {
    ebb_set_array both = ebb_joined_sets(r->s, a, b, r->size);
    ebb_free(a.at);
    return both;
}

/* ---- Places in arrays ---- */

/* Visits offsets in row-major order of `shape`, and then starts again. */
typedef struct {
    int rank;
    int64_t shape[EBB_MAX_RANK], strides[EBB_MAX_RANK], index[EBB_MAX_RANK], offset;
} cursor;

static cursor cursor_over(ebb_type type) {
    cursor c = {.rank = type.rank};
    for (int64_t axis = type.rank - 1, stride = 1; axis >= 0; stride *= type.shape[axis--]) {
        c.shape[axis] = type.shape[axis];
        c.strides[axis] = stride;
    }
    return c;
}

static int64_t next(cursor *c) {
    int64_t offset = c->offset;
    for (int axis = c->rank - 1; axis >= 0; axis--) {
        c->offset += c->strides[axis];
        if (++c->index[axis] < c->shape[axis])
            break;
        c->offset -= c->strides[axis] * c->shape[axis];
        c->index[axis] = 0;
    }
    return offset;
}

static ebb_set_array read_at(const rule *r, ebb_set_array from, cursor c) {
    if (!from.at)
        return from;
    ebb_set_array out = blank(r, r->size);
    for (int64_t i = 0; out.at && i < r->size; i++)
        out.at[i] = from.at[next(&c)];
    return out;
}

/* Operand k joined over the axes in `mask`. *places reads it as if it had kept its shape. */
static ebb_set_array collapse(const rule *r, uint32_t k, uint64_t mask, cursor *places) {
    ebb_set_array from = operand(r, k);
    cursor kept = cursor_over(operand_type(r, k)), joined = kept;
    int64_t nkept = 1, njoined = 1;
    *places = kept;
    for (int axis = kept.rank - 1; axis >= 0; axis--) {
        bool joins = mask >> axis & 1;
        places->strides[axis] = joins ? 0 : nkept;
        *(joins ? &njoined : &nkept) *= kept.shape[axis];
        (joins ? &kept : &joined)->shape[axis] = 1;
    }
    if (!from.at || njoined == 0 || nkept == 0)
        return uniform(njoined && nkept ? from.same : EBB_SET_CONSTANT);
    ebb_set_array out = blank(r, nkept);
    for (int64_t i = 0; out.at && i < nkept; i++) {
        int64_t start = next(&kept);
        ebb_union_begin(r->s);
        for (int64_t j = 0; j < njoined; j++)
            ebb_union_add(r->s, from.at[start + next(&joined)]);
        out.at[i] = ebb_union_end(r->s);
    }
    if (nkept > 1 || !out.at)
        return out;
    ebb_set only = out.at[0];
    ebb_free(out.at);
    return uniform(only);
}

/* Joins to `out`, which it takes over, all of operand k that has the same place along the axes in
 * `kept`. The result has those axes too. */
static ebb_set_array mix_in(const rule *r, ebb_set_array out, uint32_t k, uint64_t kept) {
    cursor places, c = cursor_over(r->type);
    ebb_set_array joined = collapse(r, k, ~kept, &places);
    for (int axis = 0; axis < c.rank; axis++)
        c.strides[axis] = kept >> axis & 1 ? places.strides[axis] : 0;
    ebb_set_array spread = read_at(r, joined, c);
    out = with(r, out, spread);
    ebb_free(joined.at);
    ebb_free(spread.at);
    return out;
}

static ebb_set_array mix_in_from(const rule *r, ebb_set_array out, uint32_t first) {
    for (uint32_t k = first; k < r->node->nin; k++)
        if (!is_known(r, k))
            out = mix_in(r, out, k, 0);
    return out;
}

/* ---- Moving elements ---- */

static ebb_set_array of_view(const rule *r) {
    cursor from = cursor_over(operand_type(r, 0)), c = cursor_over(r->type);
    const int64_t *axes = r->node->params;
    if (r->node->prim->op == EBB_OP_RESHAPE)
        return read_at(r, operand(r, 0), from);
    bool spreads = r->node->prim->op == EBB_OP_BROADCAST;
    for (int axis = 0; axis < c.rank; axis++)
        c.strides[axis] = spreads ? 0 : from.strides[axes[axis]];
    for (int axis = 0; spreads && axis < from.rank; axis++)
        c.strides[axes[axis]] = from.shape[axis] == 1 ? 0 : from.strides[axis];
    return read_at(r, operand(r, 0), c);
}

/* A bit for each operand from `first` on whose value is not known. */
static uint64_t unknown_from(const rule *r, uint32_t first) {
    uint64_t mask = 0;
    for (uint32_t k = first; k < r->node->nin; k++)
        mask |= (uint64_t)!is_known(r, k) << (k - first);
    return mask;
}

/* Narrows a cursor to a window whose starts are the operands from `first` on. */
static cursor window_in(const rule *r, cursor c, ebb_type part, uint32_t first,
                        const int64_t *steps) {
    for (int axis = 0; axis < c.rank; axis++) {
        int64_t reach = (part.shape[axis] - 1) * steps[axis];
        int64_t start = is_known(r, first + axis) ? known_integer(r, first + axis, 0) : 0;
        start = clamped(start, reach < 0 ? -reach : 0, c.shape[axis] - 1 - (reach > 0 ? reach : 0));
        c.offset += start * c.strides[axis];
        c.strides[axis] *= steps[axis];
        c.shape[axis] = part.shape[axis];
    }
    return c;
}

/* The first operand, joined over the axes whose indices are not known. */
static ebb_set_array open_indexed(const rule *r, cursor *places) {
    *places = cursor_over(operand_type(r, 0));
    return unknown_from(r, 1) ? collapse(r, 0, unknown_from(r, 1), places) : operand(r, 0);
}

static void close_indexed(const rule *r, ebb_set_array from) {
    if (unknown_from(r, 1))
        ebb_free(from.at);
}

static ebb_set_array of_slice(const rule *r) {
    cursor places;
    ebb_set_array from = open_indexed(r, &places);
    ebb_set_array out = read_at(r, from, window_in(r, places, r->type, 1, r->node->params));
    close_indexed(r, from);
    return mix_in_from(r, out, 1);
}

static ebb_set_array copy_of_first(const rule *r) {
    if (r->takes_first && operand(r, 0).at)
        return operand(r, 0);
    ebb_set_array out = blank(r, r->size);
    for (int64_t i = 0; out.at && i < r->size; i++)
        out.at[i] = ebb_set_at(operand(r, 0), i);
    return out;
}

static void write_at(const rule *r, ebb_set *out, cursor c, uint32_t k, bool replaces) {
    ebb_set_array part = operand(r, k);
    for (int64_t i = 0, size = ebb_type_size(operand_type(r, k)); out && i < size; i++) {
        ebb_set *place = &out[next(&c)];
        *place = replaces ? ebb_set_at(part, i) : ebb_union_of(r->s, *place, ebb_set_at(part, i));
    }
}

static ebb_set_array of_update(const rule *r) {
    ebb_set_array out = copy_of_first(r);
    const int64_t *params = r->node->params;
    write_at(r, out.at, window_in(r, cursor_over(r->type), operand_type(r, 1), 2, params + 1), 1,
             params[0] == EBB_COMBINE_SET);
    return out;
}

static ebb_set_array of_concat(const rule *r) {
    ebb_set_array out = blank(r, r->size);
    cursor c = cursor_over(r->type);
    int64_t axis = r->node->params[0];
    for (uint32_t k = 0; k < r->node->nin; k++) {
        c.shape[axis] = operand_type(r, k).shape[axis];
        write_at(r, out.at, c, k, true);
        c.offset += c.shape[axis] * c.strides[axis];
    }
    return out;
}

static ebb_set_array of_gather(const rule *r) {
    cursor places;
    ebb_set_array from = open_indexed(r, &places), out = blank(r, r->size);
    int64_t nrows = ebb_type_size(operand_type(r, 1)), width = r->size / nrows;
    for (int64_t row = 0; out.at && row < nrows; row++) {
        int64_t start = 0;
        ebb_set choice = EBB_SET_ZERO;
        for (uint32_t k = 1; k < r->node->nin; k++)
            if (is_known(r, k))
                start += places.strides[k - 1] *
                         clamped(known_integer(r, k, row), 0, places.shape[k - 1] - 1);
            else
                choice = ebb_union_of(r->s, choice, ebb_set_at(operand(r, k), row));
        for (int64_t i = 0; i < width; i++) {
            ebb_set set = ebb_set_at(from, start + i);
            out.at[row * width + i] = set == EBB_SET_ZERO ? set : ebb_union_of(r->s, set, choice);
        }
    }
    close_indexed(r, from);
    return out;
}

/* -1 if the update falls outside. */
static int64_t row_of_update(const rule *r, int64_t u) {
    int64_t row = 0;
    for (uint32_t k = 2; k < r->node->nin && row >= 0; k++) {
        int64_t index = known_integer(r, k, u), length = r->type.shape[k - 2];
        row = index < 0 || index >= length ? -1 : row * length + index;
    }
    return row;
}

/* The updates to each row are chained, from the last, so that each element needs one union. */
static ebb_set_array of_scatter(const rule *r) {
    cursor places = cursor_over(r->type);
    int64_t nupdates = ebb_type_size(operand_type(r, 2)), width = places.strides[r->node->nin - 3];
    int64_t nrows = r->size / width;
    if (nupdates == 1) {
        ebb_set_array out = copy_of_first(r);
        places.offset = row_of_update(r, 0) * width;
        write_at(r, places.offset < 0 ? NULL : out.at, places, 1,
                 r->node->params[0] == EBB_COMBINE_SET);
        return out;
    }
    int32_t *last = ebb_new_set_array(r->s, nrows + nupdates);
    ebb_set_array out = last ? copy_of_first(r) : uniform(EBB_SET_ALL);
    for (int64_t row = 0; out.at && row < nrows; row++)
        last[row] = -1;
    for (int64_t u = 0; out.at && u < nupdates; u++) {
        int64_t row = row_of_update(r, u);
        if (row >= 0) {
            last[nrows + u] = last[row];
            last[row] = (int32_t)u;
        }
    }
    for (int64_t i = 0; out.at && i < r->size; i++) {
        ebb_union_begin(r->s);
        if (r->node->params[0] != EBB_COMBINE_SET || last[i / width] < 0)
            ebb_union_add(r->s, out.at[i]);
        for (int64_t u = last[i / width]; u >= 0; u = last[nrows + u])
            ebb_union_add(r->s, ebb_set_at(operand(r, 1), u * width + i % width));
        out.at[i] = ebb_union_end(r->s);
    }
    ebb_free(last);
    return out;
}

/* ---- Arithmetic ---- */

static ebb_set_array of_elementwise(const rule *r, ebb_set least) {
    ebb_set_array out = uniform(least);
    for (uint32_t k = 0; k < r->node->nin; k++)
        out = with(r, out, operand(r, k));
    return out;
}

/* Takes over `out`, and makes it zero wherever both a and b are. */
static ebb_set_array vanishing(const rule *r, ebb_set_array out, ebb_set_array a, ebb_set_array b) {
    if (!out.at)
        return !a.at && !b.at && a.same == EBB_SET_ZERO && b.same == EBB_SET_ZERO ? a : out;
    for (int64_t i = 0; i < r->size; i++)
        if (ebb_set_at(a, i) == EBB_SET_ZERO && ebb_set_at(b, i) == EBB_SET_ZERO)
            out.at[i] = EBB_SET_ZERO;
    return out;
}

static ebb_set_array of_product(const rule *r, uint32_t nfactors) {
    ebb_set_array out = of_elementwise(r, EBB_SET_CONSTANT);
    for (uint32_t k = 0; k < nfactors; k++)
        out = vanishing(r, out, operand(r, k), operand(r, k));
    return out;
}

static ebb_set_array of_select(const rule *r) {
    if (!is_known(r, 0))
        return vanishing(r, of_elementwise(r, EBB_SET_CONSTANT), operand(r, 1), operand(r, 2));
    ebb_set_array out = blank(r, r->size);
    for (int64_t i = 0; out.at && i < r->size; i++)
        out.at[i] = ebb_set_at(operand(r, known_integer(r, 0, i) ? 1 : 2), i);
    return out;
}

static bool has_zeros(const rule *r, uint32_t k) {
    ebb_set_array a = operand(r, k);
    for (int64_t i = 0, size = a.at ? ebb_type_size(operand_type(r, k)) : 1; i < size; i++)
        if (ebb_set_at(a, i) == EBB_SET_ZERO)
            return true;
    return false;
}

static ebb_set_array of_matmul(const rule *r) {
    int last = r->type.rank - 1;
    int64_t m = r->type.shape[last - 1], n = r->type.shape[last];
    int64_t depth = operand_type(r, 0).shape[last];
    if ((double)r->size * (double)depth > MOST_TERMS || !(has_zeros(r, 0) || has_zeros(r, 1))) {
        ebb_set_array rows = mix_in(r, uniform(EBB_SET_CONSTANT), 0, ~((uint64_t)1 << last));
        return mix_in(r, rows, 1, ~((uint64_t)1 << (last - 1)));
    }
    ebb_set_array a = operand(r, 0), b = operand(r, 1), out = blank(r, r->size);
    for (int64_t i = 0; out.at && i < r->size; i++) {
        int64_t row = i / n * depth, column = i / (m * n) * depth * n + i % n;
        ebb_union_begin(r->s);
        for (int64_t k = 0; k < depth; k++) {
            ebb_set left = ebb_set_at(a, row + k), right = ebb_set_at(b, column + k * n);
            if (left != EBB_SET_ZERO && right != EBB_SET_ZERO) {
                ebb_union_add(r->s, left);
                ebb_union_add(r->s, right);
            }
        }
        out.at[i] = ebb_union_end(r->s);
    }
    return out;
}

/* Derivatives make these of products with padded or selected operands. Masks only drop terms. */
static ebb_set_array of_masked_matmul(const rule *r) {
    int last = r->type.rank - 1;
    ebb_set_array rows = mix_in(r, of_matmul(r), 2, ~((uint64_t)1 << last));
    return mix_in(r, rows, 3, ~((uint64_t)1 << (last - 1)));
}

/* ---- The rest ---- */

static uint64_t first_axes(int count) {
    return count > 0 ? ((uint64_t)1 << count) - 1 : 0;
}

static ebb_set_array by_traits(const rule *r) {
    const ebb_prim *prim = r->node->prim;
    if (ebb_has_trait(prim, EBB_ELEMENTWISE))
        return of_elementwise(r, EBB_SET_CONSTANT);
    ebb_set_array out =
        uniform(ebb_has_trait(prim, EBB_ONLY_ADDS) ? EBB_SET_ZERO : EBB_SET_CONSTANT);
    for (uint32_t k = 0; k < r->node->nin; k++) {
        uint64_t kept = prim->core_rank ? first_axes(operand_type(r, 0).rank - prim->core_rank) : 0;
        if (k == 0 && ebb_has_trait(prim, EBB_KEEPS_COLUMNS_APART))
            kept |= (uint64_t)1 << (r->type.rank - 1);
        out = mix_in(r, out, k, kept);
    }
    return out;
}

/* A member reads its own rows, and all that is shared. */
static ebb_set_array of_map(const rule *r) {
    ebb_set_array out = uniform(EBB_SET_CONSTANT);
    const int64_t *params = r->node->params;
    for (uint32_t k = 0; k < r->node->nin; k++)
        out = mix_in(r, out, k, k < params[EBB_MAP_NXS] && params[EBB_MAP_NSUMS] == 0);
    return out;
}

static ebb_set_array of_node(const rule *r) {
    const ebb_node *node = r->node;
    switch (node->prim->op) {
    case EBB_OP_LITERAL: return uniform(node->params[0] == 0 ? EBB_SET_ZERO : EBB_SET_CONSTANT);
    case EBB_OP_CONVERT:
    case EBB_OP_STOP_GRADIENT:
    case EBB_OP_NEG:
    case EBB_OP_ABS:
    case EBB_OP_SQRT:
    case EBB_OP_ADD:
    case EBB_OP_SUB:
    case EBB_OP_MIN:
    case EBB_OP_MAX: return of_elementwise(r, EBB_SET_ZERO);
    case EBB_OP_MUL:
    case EBB_OP_WEIGH: return of_product(r, 2);
    case EBB_OP_DIV: return of_product(r, ebb_is_float(r->type.dtype));
    case EBB_OP_SELECT: return of_select(r);
    case EBB_OP_BROADCAST:
    case EBB_OP_RESHAPE:
    case EBB_OP_TRANSPOSE: return of_view(r);
    case EBB_OP_SLICE: return of_slice(r);
    case EBB_OP_GATHER: return of_gather(r);
    case EBB_OP_CONCAT: return of_concat(r);
    case EBB_OP_UPDATE:
    case EBB_OP_SCATTER:
        if (unknown_from(r, 2))
            return mix_in_from(r, mix_in(r, with(r, uniform(EBB_SET_ZERO), operand(r, 0)), 1, 0),
                               2);
        return node->prim->op == EBB_OP_UPDATE ? of_update(r) : of_scatter(r);
    case EBB_OP_REDUCE: return collapse(r, 0, (uint64_t)node->params[1], &(cursor){0});
    case EBB_OP_MATMUL: return of_matmul(r);
    case EBB_OP_MAP: return of_map(r);
    default: return node->prim == &ebb_prim_masked_matmul ? of_masked_matmul(r) : by_traits(r);
    }
}

ebb_set_array ebb_sets_of_node(ebb_sets *s, const ebb_body *body, const ebb_node *node,
                               const ebb_node_facts *facts, ebb_type result, bool takes) {
    rule r = {s, body, node, facts, result, ebb_type_size(result), takes};
    bool may_vary = node->nin == 0;
    for (uint32_t k = 0; k < node->nin; k++)
        may_vary |= operand(&r, k).at || operand(&r, k).same != EBB_SET_CONSTANT;
    return r.size && may_vary ? of_node(&r) : uniform(EBB_SET_CONSTANT);
}
