/* A letter is its own label. The axes under "..." are labelled 0, 1, ... from the last. */
#include <math.h>
#include <string.h>

#include "ebbtide/arrange.h"
#include "ebbtide/contract.h"
#include "ops/labelled.h"

typedef struct {
    ebb_graph *g;
    const char *formula, *cursor;
    const ebb_val *operands;
    size_t noperands;
    int64_t sizes[EBB_MAX_LABELS];
    int uses[EBB_MAX_LABELS];
    int broadcast_rank; /* The most axes under any "...". */
} einsum;

static void refuse(einsum *e, ebb_status status, const char *reason, int label) {
    char shapes[400] = "";
    for (size_t i = 0; i < e->noperands && strlen(shapes) < sizeof shapes / 2; i++) {
        size_t used = strlen(shapes);
        ebb_text shape = ebb_shape_text(ebb_type_of(e->g, e->operands[i]));
        shapes[used] = ' ';
        memcpy(shapes + used + 1, shape.text, strlen(shape.text) + 1);
    }
    char quoted[] = {' ', '\'', (char)label, '\'', 0};
    const char *name = label < 0 ? "" : label < EBB_MAX_RANK ? " '...'" : quoted;
    ebb_graph_fail(e->g, status, "einsum '%.200s' on shapes%s: %s%s", e->formula, shapes, reason,
                   name);
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* Reads up to the next comma or arrow. `*ellipsis` is where "..." stood, or -1. */
static ebb_labelled read_letters(einsum *e, int *ellipsis) {
    ebb_labelled term = {0};
    for (*ellipsis = -1; !ebb_graph_failed(e->g); e->cursor++) {
        char c = *e->cursor;
        if (c == 0 || c == ',' || strncmp(e->cursor, "->", 2) == 0)
            break;
        if (is_letter(c) && ebb_rank_fits(e->g, term.rank + 1)) {
            term.labels[term.rank++] = (uint8_t)c;
        } else if (*ellipsis < 0 && strncmp(e->cursor, "...", 3) == 0) {
            *ellipsis = term.rank;
            e->cursor += 2;
        } else if (c != ' ') {
            refuse(e, EBB_ERR_VALUE, "unexpected character", c > ' ' && c <= '~' ? c : -1);
        }
    }
    return term;
}

static void insert_broadcast_labels(einsum *e, ebb_labelled *term, int position, int count) {
    if (!ebb_rank_fits(e->g, term->rank + count))
        return;
    uint8_t *gap = term->labels + position;
    memmove(gap + count, gap, (size_t)(term->rank - position));
    for (int i = 0; i < count; i++)
        gap[i] = (uint8_t)(count - 1 - i);
    term->rank += count;
}

static ebb_labelled read_operand(einsum *e, ebb_val value) {
    int ellipsis;
    ebb_labelled term = read_letters(e, &ellipsis);
    ebb_type type = ebb_type_of(e->g, value);
    int unnamed = type.rank - term.rank;
    term.value = value;
    if (unnamed < 0 || (unnamed > 0 && ellipsis < 0))
        refuse(e, EBB_ERR_SHAPE, "an operand needs one letter for each of its axes", -1);
    else if (unnamed > 0)
        insert_broadcast_labels(e, &term, ellipsis, unnamed);
    if (unnamed > e->broadcast_rank)
        e->broadcast_rank = unnamed;
    for (int d = 0; d < term.rank && !ebb_graph_failed(e->g); d++) {
        int label = term.labels[d];
        if (e->uses[label]++ == 0 || e->sizes[label] == 1)
            e->sizes[label] = type.shape[d];
        else if (type.shape[d] != e->sizes[label] && type.shape[d] != 1)
            refuse(e, EBB_ERR_SHAPE, "sizes differ along", label);
    }
    return term;
}

/* Without an arrow, the result has the letters that occur once, in alphabetical order. */
static ebb_labelled read_result(einsum *e) {
    ebb_labelled result = {0};
    int ellipsis = 0;
    if (*e->cursor == '-') {
        e->cursor += 2;
        result = read_letters(e, &ellipsis);
    } else {
        for (int label = 'A'; label <= 'z'; label++)
            if (e->uses[label] == 1 && ebb_rank_fits(e->g, result.rank + 1))
                result.labels[result.rank++] = (uint8_t)label;
    }
    if (*e->cursor)
        refuse(e, EBB_ERR_VALUE, "it needs one term for each operand, and one result", -1);
    ebb_labels seen = {0};
    for (int d = 0; d < result.rank; d++) {
        if (e->uses[result.labels[d]] == 0)
            refuse(e, EBB_ERR_VALUE, "no operand has the result's", result.labels[d]);
        if (ebb_has_label(seen, result.labels[d]))
            refuse(e, EBB_ERR_VALUE, "the result repeats", result.labels[d]);
        ebb_add_label(&seen, result.labels[d]);
    }
    if (ellipsis >= 0)
        insert_broadcast_labels(e, &result, ellipsis, e->broadcast_rank);
    return result;
}

static void drop_label(ebb_labelled *term, int axis) {
    memmove(term->labels + axis, term->labels + axis + 1, (size_t)(--term->rank - axis));
}

/* Removes axes that only broadcast, and takes the diagonal where a letter is repeated. */
static void make_labels_distinct(einsum *e, ebb_labelled *term) {
    ebb_graph *g = e->g;
    for (int d = term->rank - 1; d >= 0 && !ebb_graph_failed(g); d--) {
        if (ebb_dim(g, term->value, d) != e->sizes[term->labels[d]]) {
            term->value = ebb_squeeze(g, term->value, d);
            drop_label(term, d);
        }
    }
    for (int d = term->rank - 1; d > 0; d--) {
        const uint8_t *twin = memchr(term->labels, term->labels[d], (size_t)d);
        if (!twin)
            continue;
        int first = (int)(twin - term->labels);
        ebb_val matrices = ebb_moveaxis(g, ebb_moveaxis(g, term->value, d, -1), first, -1);
        term->value = ebb_moveaxis(g, ebb_diagonal(g, matrices, 0), -1, first);
        drop_label(term, d);
    }
}

/* The labels that the result, or any term but i and j, still needs. */
static ebb_labels labels_beyond(const ebb_labelled *terms, size_t count, size_t i, size_t j,
                                ebb_labels needed) {
    for (size_t k = 0; k < count; k++)
        for (int d = 0; k != i && k != j && d < terms[k].rank; d++)
            ebb_add_label(&needed, terms[k].labels[d]);
    return needed;
}

/* How many more elements there are to hold once x and y are contracted. */
static double growth(const einsum *e, const ebb_labelled *x, const ebb_labelled *y,
                     ebb_labels kept) {
    ebb_labels in_x = ebb_labels_of(x);
    double size = 1;
    for (int d = 0; d < x->rank; d++)
        if (ebb_has_label(kept, x->labels[d]))
            size *= (double)e->sizes[x->labels[d]];
    for (int d = 0; d < y->rank; d++)
        if (ebb_has_label(kept, y->labels[d]) && !ebb_has_label(in_x, y->labels[d]))
            size *= (double)e->sizes[y->labels[d]];
    return size - (double)ebb_size(e->g, x->value) - (double)ebb_size(e->g, y->value);
}

static void contract_cheapest_pair(einsum *e, ebb_labelled *terms, size_t count,
                                   ebb_labels wanted) {
    size_t first = 0, second = 1;
    double least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        for (size_t j = i + 1; j < count; j++) {
            double cost =
                growth(e, &terms[i], &terms[j], labels_beyond(terms, count, i, j, wanted));
            if (cost < least) {
                least = cost;
                first = i;
                second = j;
            }
        }
    }
    ebb_labels kept = labels_beyond(terms, count, first, second, wanted);
    terms[first] = ebb_contract(e->g, terms[first], terms[second], kept);
    terms[second] = terms[count - 1];
}

ebb_val ebb_einsum(ebb_graph *g, const char *formula, const ebb_val *operands, size_t noperands) {
    if (noperands == 0)
        return ebb_graph_fail(g, EBB_ERR_VALUE, "einsum needs at least one operand");
    einsum e = {.g = g,
                .formula = formula,
                .cursor = formula,
                .operands = operands,
                .noperands = noperands};
    ebb_val *promoted = ebb_graph_alloc(g, noperands, sizeof *promoted);
    ebb_labelled *terms = ebb_graph_alloc(g, noperands, sizeof *terms);
    if (!promoted || !terms)
        return operands[0];
    memcpy(promoted, operands, noperands * sizeof *promoted);
    ebb_promote_all(g, promoted, noperands);
    for (size_t i = 0; i < noperands && !ebb_graph_failed(g); i++) {
        if (i > 0 && *e.cursor++ != ',')
            refuse(&e, EBB_ERR_VALUE, "it needs one term for each operand", -1);
        terms[i] = read_operand(&e, promoted[i]);
    }
    if (ebb_graph_failed(g))
        return operands[0];
    ebb_labelled result = read_result(&e);
    ebb_labels wanted = ebb_labels_of(&result);
    for (size_t i = 0; i < noperands; i++)
        make_labels_distinct(&e, &terms[i]);
    for (size_t i = 0; i < noperands; i++)
        terms[i] = ebb_sum_labels(g, terms[i], labels_beyond(terms, noperands, i, i, wanted));
    for (size_t count = noperands; count > 1 && !ebb_graph_failed(g); count--)
        contract_cheapest_pair(&e, terms, count, wanted);
    return ebb_order_labels(g, &terms[0], result.labels);
}
