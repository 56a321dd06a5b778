/* Choosing an order of elimination, and laying out the factors that it gives (Liu 1992). */
#include <stdlib.h>
#include <string.h>

#include "base/context.h"
#include "sparse/lu.h"

/* Below this many multiplications for each node, a better order would not repay the search. */
static const double WORTH_DISSECTING = 300;

/* A front may take in a pivot if that leaves no more zeros than these, and this share. */
enum { FREE_ZEROS = 6, ENTRIES_FOR_EACH_ZERO = 8 };

/* Pivots are numbered in the order of elimination, in which each subtree is contiguous. */
typedef struct {
    int32_t *order, *pivot_of; /* The node of each pivot, and the reverse. */
    int32_t *parent, *height;  /* A pivot's column of L: its first entry, or -1, and its length. */
    double work;               /* Infinite if the factors are too large. */
} tree;

static void find_parents(ebb_pattern graph, tree *t, int32_t *ancestor) {
    for (int32_t i = 0; i < graph.n; i++)
        t->pivot_of[t->order[i]] = i;
    for (int32_t i = 0; i < graph.n; i++) {
        t->parent[i] = ancestor[i] = -1;
        EBB_FOR_ENTRIES(k, graph, t->order[i])
            for (int32_t j = t->pivot_of[graph.items[k]], above; j >= 0 && j < i; j = above) {
                above = ancestor[j];
                ancestor[j] = i;
                if (above < 0)
                    t->parent[j] = i;
            }
    }
}

/* Each subtree takes the last free places in its parent's range. */
static void gather_subtrees(int32_t n, const int32_t *order, tree *t, int32_t *size, int32_t *end) {
    for (int32_t i = 0; i < n; i++)
        if (t->parent[i] >= 0)
            size[t->parent[i]] += size[i];
    for (int32_t i = n - 1, roots_end = n; i >= 0; i--) {
        int32_t *room = t->parent[i] < 0 ? &roots_end : &end[t->parent[i]];
        end[i] = *room - 1;
        t->order[end[i]] = order[i];
        *room -= size[i];
    }
}

static tree tree_of(ebb_workspace *w, ebb_pattern graph, const int32_t *order, int64_t most) {
    int32_t n = graph.n, *size = ebb_integers(w, n, 1), *marks = ebb_integers(w, n, 0);
    tree t = {.work = INFINITY};
    int32_t **lists[] = {&t.order, &t.pivot_of, &t.parent, &t.height};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        if (!(*lists[i] = ebb_integers(w, n, 0)))
            return t;
    memcpy(t.order, order, (size_t)n * sizeof *order);
    find_parents(graph, &t, marks);
    gather_subtrees(n, order, &t, size, marks);
    find_parents(graph, &t, marks);
    double work = 0;
    int64_t count = 0;
    for (int32_t i = 0; i < n && 2 * count <= most; i++) {
        marks[i] = i;
        EBB_FOR_ENTRIES(k, graph, t.order[i])
            for (int32_t j = t.pivot_of[graph.items[k]]; j < i && marks[j] != i; j = t.parent[j]) {
                marks[j] = i;
                work += 2 * t.height[j]++ + 1;
                count++;
            }
    }
    t.work = 2 * count <= most ? work : INFINITY;
    return t;
}

static tree best_tree(ebb_workspace *w, ebb_pattern graph, int64_t most) {
    tree t = tree_of(w, graph, ebb_minimum_degree_order(w, graph), most);
    if (t.work < WORTH_DISSECTING * graph.n)
        return t;
    tree other = tree_of(w, graph, ebb_dissection_order(w, graph), most);
    return other.work < t.work ? other : t;
}

typedef struct {
    ebb_lu_plan head;
    tree t;
    ebb_front *fronts;
    int32_t *front_of, *below, *in_parent, nbelow;
} layout;

/* False if the factors are too large. */
static bool group_pivots(layout *l, int64_t most) {
    int64_t entries = 0, size = 0, nbelow = 0;
    for (int32_t i = 0; i < l->head.n; i++) {
        ebb_front *f = l->fronts + l->head.nfronts - (i > 0);
        int64_t width = f->width + 1, height = l->t.height[i];
        entries += height;
        int64_t zeros = width * (width - 1) / 2 + width * height - entries;
        if (i == 0 || l->t.parent[i - 1] != i ||
            zeros > FREE_ZEROS + entries / ENTRIES_FOR_EACH_ZERO) {
            f = l->fronts + l->head.nfronts++;
            f->first = i;
            entries = height;
        }
        f->width++;
        f->height = (int32_t)height;
        l->front_of[i] = l->head.nfronts - 1;
    }
    for (ebb_front *f = l->fronts; f < l->fronts + l->head.nfronts && size <= most; f++) {
        f->panels = (int32_t)size;
        f->below = (int32_t)nbelow;
        size += 2 * (int64_t)f->width * (f->width + f->height);
        nbelow += f->height;
        if (f->width + f->height > l->head.largest_front)
            l->head.largest_front = f->width + f->height;
    }
    l->head.size = (int32_t)size;
    l->nbelow = (int32_t)nbelow;
    return size <= most;
}

static int32_t parent_front(const layout *l, int32_t front) {
    int32_t parent = l->t.parent[l->fronts[front].first + l->fronts[front].width - 1];
    return parent < 0 ? -1 : l->front_of[parent];
}

static int by_value(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Which row of a front a pivot is. */
static int32_t place_in(const layout *l, const ebb_front *f, int32_t pivot) {
    if (pivot < f->first + f->width)
        return pivot - f->first;
    const int32_t *below = l->below + f->below;
    const int32_t *found = bsearch(&pivot, below, (size_t)f->height, sizeof pivot, by_value);
    return f->width + (int32_t)(found - below);
}

/* Row i reaches every front on the paths from its entries up to itself. */
static bool list_rows(ebb_workspace *w, ebb_pattern graph, layout *l, int64_t most) {
    int32_t nfronts = l->head.nfronts, *count = ebb_integers(w, nfronts, 0);
    int32_t *marks = ebb_integers(w, nfronts, -1), *waiting = ebb_integers(w, nfronts, 0);
    l->below = ebb_integers(w, l->nbelow, 0);
    if (!(l->in_parent = ebb_integers(w, l->nbelow, 0)))
        return false;
    for (int32_t i = 0; i < graph.n; i++)
        EBB_FOR_ENTRIES(k, graph, l->t.order[i])
            for (int32_t f = l->front_of[l->t.pivot_of[graph.items[k]]];
                 f < l->front_of[i] && marks[f] != i; f = parent_front(l, f)) {
                marks[f] = i;
                l->below[l->fronts[f].below + count[f]++] = i;
            }
    int64_t stack = 0;
    for (int32_t i = 0; i < nfronts; i++) {
        const ebb_front *f = &l->fronts[i];
        int64_t update = (int64_t)f->height * f->height;
        if (stack + update > most)
            return false;
        if (stack + update > l->head.stack_size)
            l->head.stack_size = (int32_t)(stack + update);
        stack += update - waiting[i];
        int32_t parent = parent_front(l, i);
        if (parent < 0)
            continue;
        waiting[parent] += (int32_t)update;
        l->fronts[parent].nchildren++;
        for (int32_t k = f->below; k < f->below + f->height; k++)
            l->in_parent[k] = place_in(l, &l->fronts[parent], l->below[k]);
    }
    return true;
}

static bool lay_out(ebb_workspace *w, ebb_pattern graph, layout *l, int64_t most) {
    int32_t n = graph.n, width = 0;
    const int32_t *order = ebb_band_order(w, graph, &width);
    if (order && width <= EBB_WIDEST_BAND && ebb_band_of(EBB_WIDEST_BAND, n).size <= INT32_MAX) {
        l->head.half_width = width ? width : 1;
        l->head.size = (int32_t)ebb_band_of(l->head.half_width, n).size;
        l->t.order = ebb_integers(w, n, 0);
        l->t.pivot_of = ebb_integers(w, n, 0);
        for (int32_t i = 0; l->t.pivot_of && i < n; i++)
            l->t.pivot_of[l->t.order[i] = order[i]] = i;
        return l->t.pivot_of;
    }
    l->t = best_tree(w, graph, most);
    l->fronts = (ebb_front *)ebb_integers(w, n * (int64_t)(sizeof *l->fronts / sizeof n), 0);
    l->front_of = ebb_integers(w, n, 0);
    return l->front_of && isfinite(l->t.work) && group_pivots(l, most) &&
           list_rows(w, graph, l, most);
}

static int32_t slot_of(const layout *l, int32_t row, int32_t column) {
    int32_t early = row < column ? row : column, late = row + column - early;
    if (l->head.half_width) {
        ebb_band band = ebb_band_of(l->head.half_width, l->head.n);
        int64_t place = (int64_t)late * l->head.half_width + late - early - 1;
        return (int32_t)(row == column ? band.diagonal + row
                                       : (row < column ? band.above : band.left) + place);
    }
    const ebb_front *f = &l->fronts[l->front_of[early]];
    int32_t line = early - f->first + (row > column ? f->width : 0);
    return f->panels + line * (f->width + f->height) + place_in(l, f, late);
}

ebb_array *ebb_plan_lu(ebb_workspace *w, ebb_pattern p, const int32_t *places, int64_t most) {
    layout l = {.head = {.n = p.n, .nentries = p.starts[p.n]}};
    const int32_t *match = ebb_match_rows(w, p);
    int32_t *row_order = ebb_integers(w, p.n, 0);
    if (!row_order || !lay_out(w, ebb_pattern_graph(w, p, match), &l, most))
        return NULL;
    int32_t nslots = l.head.half_width ? l.head.size : l.head.nentries;
    int32_t *slots = ebb_integers(w, nslots, -1);
    if (!slots)
        return NULL;
    for (int32_t i = 0; i < p.n; i++) {
        row_order[l.t.pivot_of[match[i]]] = i;
        EBB_FOR_ENTRIES(k, p, i) {
            int32_t slot = slot_of(&l, l.t.pivot_of[match[i]], l.t.pivot_of[p.items[k]]);
            slots[l.head.half_width ? slot : k] = l.head.half_width ? places[k] : slot;
        }
    }
    ebb_lu_plan *head = &l.head;
    const struct {
        int32_t *start;
        const void *items;
        int64_t count;
    } lists[] = {
        {&head->row_order, row_order, p.n},
        {&head->column_order, l.t.order, p.n},
        {&head->starts, p.starts, p.n + 1},
        {&head->columns, p.items, head->nentries},
        {&head->places, places, head->nentries},
        {&head->slots, slots, nslots},
        {&head->fronts, l.fronts, head->nfronts * (int64_t)(sizeof *l.fronts / sizeof p.n)},
        {&head->below, l.below, l.nbelow},
        {&head->in_parent, l.in_parent, l.nbelow}};
    int64_t length = sizeof *head / sizeof p.n;
    for (size_t i = 0; i < sizeof lists / sizeof *lists; length += lists[i++].count)
        *lists[i].start = (int32_t)length;
    ebb_array *plan = NULL;
    if (!ebb_graph_note(
            w->g, ebb_array_new(w->arena.ctx, ebb_type_make(EBB_I32, 1, &length), NULL, &plan)))
        return NULL;
    int32_t *data = ebb_array_data(plan);
    memcpy(data, head, sizeof *head);
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        if (lists[i].count)
            memcpy(data + *lists[i].start, lists[i].items, (size_t)lists[i].count * sizeof *data);
    return plan;
}
