#include "analysis/sets.h"

#include <string.h>

#include "base/context.h"
#include "graph/literal.h"

/* These bound the analysis at a few hundred megabytes. Past them it only loses precision. */
enum { LARGEST_POOL = 1 << 26, LARGEST_ARRAY = 1 << 25 };

static bool reserve(ebb_sets *s, size_t needed) {
    return needed <= s->capacity ||
           (!ebb_graph_failed(s->g) &&
            ebb_graph_note(s->g, ebb_reserve(ebb_graph_context(s->g), EBB_MEM_SCRATCH, &s->pool,
                                             &s->capacity, needed, sizeof *s->pool)
                                     ? EBB_OK
                                     : EBB_ERR_NOMEM));
}

bool ebb_sets_start(ebb_graph *g, ebb_sets *s, int64_t nsources, int64_t limit) {
    nsources = nsources > LARGEST_ARRAY ? 0 : nsources;
    *s = (ebb_sets){.g = g, .nsources = (int32_t)nsources, .used = (size_t)nsources};
    s->limit = (int32_t)(limit < nsources ? limit : nsources);
    s->seen = ebb_calloc(ebb_graph_context(g), EBB_MEM_SCRATCH, s->used + 1, sizeof *s->seen);
    if (!ebb_graph_note(g, s->seen ? EBB_OK : EBB_ERR_NOMEM) || !reserve(s, s->used + 1))
        return false;
    for (int32_t i = 0; i < s->nsources; i++)
        s->pool[i] = i;
    return true;
}

void ebb_sets_free(ebb_sets *s) {
    ebb_free(s->pool);
    ebb_free(s->seen);
}

void ebb_union_begin(ebb_sets *s) {
    if (++s->stamp == 0) {
        memset(s->seen, 0, (size_t)s->nsources * sizeof *s->seen);
        s->stamp = 1;
    }
    s->count = 0;
    s->largest = EBB_SET_ZERO;
}

void ebb_union_add(ebb_sets *s, ebb_set set) {
    if (s->largest == EBB_SET_ALL || set == s->largest)
        return;
    int32_t size = ebb_set_size(s, set);
    if (set == EBB_SET_ALL || !reserve(s, s->used + 1 + (size_t)s->count + (size_t)size)) {
        s->largest = EBB_SET_ALL;
        return;
    }
    if (size > ebb_set_size(s, s->largest) || s->largest == EBB_SET_ZERO)
        s->largest = set;
    const int32_t *items = ebb_set_items(s, set);
    int32_t *gathered = s->pool + s->used + 1, count = s->count;
    for (int32_t i = 0; i < size; i++) {
        gathered[count] = items[i];
        count += s->seen[items[i]] != s->stamp;
        s->seen[items[i]] = s->stamp;
    }
    s->count = count;
    if (count > s->limit)
        s->largest = EBB_SET_ALL;
}

ebb_set ebb_union_end(ebb_sets *s) {
    if (s->count > s->limit)
        return s->overflow;
    if (s->largest < 0 || s->count == ebb_set_size(s, s->largest))
        return s->largest;
    if (s->used > LARGEST_POOL)
        return EBB_SET_ALL;
    ebb_set set = (ebb_set)s->used;
    s->pool[set] = s->count;
    s->used += 1 + (size_t)s->count;
    return set;
}

ebb_set ebb_union_of(ebb_sets *s, ebb_set a, ebb_set b) {
    if (a == b || a < EBB_SET_ALL || b < EBB_SET_ALL)
        return a > b ? a : b;
    ebb_union_begin(s);
    ebb_union_add(s, a);
    ebb_union_add(s, b);
    return ebb_union_end(s);
}

ebb_set *ebb_new_set_array(ebb_sets *s, int64_t size) {
    ebb_context *ctx = ebb_graph_context(s->g);
    if (size == 0 || size > LARGEST_ARRAY || !ebb_graph_note(s->g, ebb_poll(ctx)))
        return NULL;
    ebb_set *at = ebb_alloc(ctx, EBB_MEM_SCRATCH, (size_t)size * sizeof *at);
    ebb_graph_note(s->g, at ? EBB_OK : EBB_ERR_NOMEM);
    return at;
}

ebb_set_array ebb_sets_of_constant(ebb_sets *s, const ebb_array *array) {
    ebb_type type = ebb_array_type(array);
    const void *data = ebb_array_data(array);
    bool is_float = ebb_is_inexact(type.dtype);
    ebb_set_array out = {.same = EBB_SET_CONSTANT};
    for (int64_t i = 0, size = ebb_type_size(type); i < size; i++) {
        ebb_number number = ebb_number_load(type.dtype, data, i);
        bool is_zero = is_float ? number.real == 0 : number.integer == 0;
        if (is_zero && ebb_is_complex(type.dtype))
            is_zero = ebb_number_load(ebb_part_of(type.dtype), data, 2 * i + 1).real == 0;
        if (is_zero && !out.at) {
            if (!(out.at = ebb_new_set_array(s, size)))
                break;
            for (int64_t k = 0; k < size; k++)
                out.at[k] = EBB_SET_CONSTANT;
        }
        if (is_zero)
            out.at[i] = EBB_SET_ZERO;
    }
    return out;
}

ebb_set_array ebb_joined_sets(ebb_sets *s, ebb_set_array a, ebb_set_array b, int64_t size) {
    if (!a.at && !b.at)
        return (ebb_set_array){.same = ebb_union_of(s, a.same, b.same)};
    ebb_set_array out = {ebb_new_set_array(s, size), EBB_SET_ALL};
    ebb_set left = EBB_SET_ZERO, right = EBB_SET_ZERO, both = EBB_SET_ZERO;
    for (int64_t i = 0; out.at && i < size; i++) {
        if (ebb_set_at(a, i) != left || ebb_set_at(b, i) != right) {
            left = ebb_set_at(a, i);
            right = ebb_set_at(b, i);
            both = ebb_union_of(s, left, right);
        }
        out.at[i] = both;
    }
    return out;
}
