/* Finding a region, and judging whether blocks pay. */
#include "rewrite/rows/region.h"

#include "rewrite/borders.h"
#include "rewrite/layout.h"
#include "rewrite/narrow/narrowing.h"
#include "rewrite/rows.h"

static bool is_product(const ebb_node *node) {
    return node->prim->op == EBB_OP_MATMUL || node->prim == &ebb_prim_masked_matmul;
}

static bool is_scatter(const ebb_node *node) {
    return node->prim->op == EBB_OP_SCATTER;
}

/* With what is made of it, such an array overflows the second cache. */
static bool is_large(ebb_type type) {
    return ebb_type_bytes(type) >= UNCACHED_BYTES / 2;
}

bool ebb_has_many_rows(const ebb_body *body) {
    for (uint32_t index = body->ninputs; index < body->nnodes; index++) {
        const ebb_node *node = &body->nodes[index];
        if (!node->nin || node->nbodies)
            continue;
        ebb_type read = body->nodes[node->in[is_scatter(node)]].type;
        if (is_large(read) && (read.rank > 1 || is_scatter(node)))
            return true;
    }
    return false;
}

static extent loop_of(const ebb_body *body, const ebb_node *node) {
    if (node->prim->op == EBB_OP_REDUCE || is_scatter(node))
        return ebb_extent(body->nodes[node->in[is_scatter(node)]].type);
    extent loop = ebb_extent(node->type);
    if (is_product(node) && loop.rank < EBB_MAX_RANK) {
        loop.of[loop.rank] = body->nodes[node->in[0]].type.shape[loop.rank - 1];
        loop.rank++;
    }
    return loop;
}

uint32_t ebb_row_counter(const ebb_body *body, const ebb_node *node) {
    uint32_t i = 1 + is_scatter(node);
    if ((node->prim->op != EBB_OP_GATHER && !is_scatter(node)) || node->nin <= i)
        return 0;
    int64_t first = 0;
    bool counts = ebb_counting_axis(body, node->in[i], &first) == 0 && first == 0 &&
                  body->nodes[node->in[i]].type.shape[0] == body->nodes[node->in[0]].type.shape[0];
    return counts ? i : 0;
}

int ebb_cut_of_result(const ebb_body *body, const ebb_node *node, int cut) {
    if (is_scatter(node))
        return cut == 0 && ebb_row_counter(body, node) ? 0 : UNCUT;
    if (node->prim->op != EBB_OP_REDUCE)
        return cut < node->type.rank ? cut : UNCUT;
    axis_set folded = (axis_set)node->params[1];
    return has_axis(folded, cut) ? UNCUT
                                 : cut - __builtin_popcountll(folded & (only_axis(cut) - 1));
}

static int cut_of_reshaped(ebb_type from, ebb_type to, int cut, int64_t length) {
    for (int axis = 0; axis < from.rank; axis++)
        if (pieces_of_block(from, axis) == pieces_of_block(to, cut) &&
            from.shape[axis] % length == 0)
            return axis;
    return UNCUTTABLE;
}

static int cut_of_broadcast(const ebb_node *node, ebb_type from, int cut) {
    for (int axis = 0; axis < from.rank; axis++)
        if (node->params[axis] == cut && from.shape[axis] > 1)
            return axis;
    return UNCUT;
}

static int cut_of_factor(int rank, bool is_right, int cut) {
    if (cut == rank)
        return rank - 1 - is_right;
    return cut == rank - 1 - is_right ? UNCUT : cut;
}

static int cut_of_gathered(const ebb_node *node, ebb_type from, uint32_t i, int cut) {
    int nindices = (int)node->nin - 1;
    if (i)
        return cut < from.rank ? cut : UNCUT;
    int axis = cut - (node->type.rank - from.rank);
    return axis < nindices ? UNCUT : axis;
}

/* Each block adds its terms into zeros of its own, which must be few. */
static int cut_of_scattered(const ebb_body *body, const ebb_node *node, uint32_t i, int cut) {
    const ebb_node *start = ebb_body_literal(body, node->in[0]);
    if (node->params[0] != EBB_COMBINE_ADD || !start || start->params[0] || node->nin < 3 ||
        cut >= body->nodes[node->in[2]].type.rank ||
        ebb_type_bytes(node->type) > MOST_SCATTERED_BYTES)
        return UNCUTTABLE;
    return i ? cut : UNCUT;
}

int ebb_cut_of_operand(const region *r, const ebb_node *node, uint32_t i, int cut) {
    const ebb_body *body = r->body;
    ebb_type from = body->nodes[node->in[i]].type;
    if (is_product(node))
        return cut_of_factor(node->type.rank, i % 2, cut);
    if (cut == 0 && ebb_row_counter(body, node))
        return 0;
    switch (node->prim->op) {
    case EBB_OP_REDUCE: return cut;
    case EBB_OP_BROADCAST: return cut_of_broadcast(node, from, cut);
    case EBB_OP_RESHAPE: return cut_of_reshaped(from, node->type, cut, r->length);
    case EBB_OP_TRANSPOSE: return (int)node->params[cut];
    case EBB_OP_GATHER: return cut_of_gathered(node, from, i, cut);
    case EBB_OP_SCATTER: return cut_of_scattered(body, node, i, cut);
    case EBB_OP_CONCAT: return cut == node->params[0] ? UNCUTTABLE : cut;
    case EBB_OP_SLICE:
    case EBB_OP_UPDATE: {
        if (!from.rank)
            return UNCUT;
        int64_t step = node->params[cut + (node->prim->op == EBB_OP_UPDATE)];
        return step == 1 && from.shape[cut] == node->type.shape[cut] ? cut : UNCUTTABLE;
    }
    case EBB_OP_OTHER: {
        int problems = body->nodes[node->in[0]].type.rank - node->prim->core_rank;
        bool is_kernel = !node->prim->tuple && !node->nbodies && !node->payload;
        return is_kernel && node->prim->core_rank && cut < problems ? cut : UNCUTTABLE;
    }
    default: return ebb_op_is_elementwise(node->prim->op) ? cut : UNCUTTABLE;
    }
}

bool ebb_is_made_in_blocks(const region *r, const ebb_node *node, int axis) {
    return ebb_op_is_view(node->prim->op) && ebb_cut_of_operand(r, node, 0, axis) != UNCUTTABLE;
}

bool ebb_adds_blocks(const ebb_node *node) {
    return is_product(node) || node->params[0] == EBB_COMBINE_ADD ||
           (node->params[0] == EBB_COMBINE_MAX && node->type.dtype == EBB_BOOL);
}

typedef struct {
    region r;
    const node_facts *facts;
    uint32_t seed;
    int seed_cut;
} search;

/* The node itself, or else the largest array that it reads. */
static ebb_type widest_type(const ebb_body *body, const ebb_node *node) {
    ebb_type widest = node->type;
    for (uint32_t i = 0;
         i < node->nin && (is_product(node) || is_scatter(node) || node->prim->op == EBB_OP_REDUCE);
         i++)
        if (ebb_type_size(body->nodes[node->in[i]].type) > ebb_type_size(widest))
            widest = body->nodes[node->in[i]].type;
    return widest;
}

static bool is_large_work(const ebb_body *body, const ebb_node *node) {
    return node->nin && !node->prim->tuple && node->prim->op != EBB_OP_RESULT &&
           !ebb_op_is_view(node->prim->op) && is_large(widest_type(body, node));
}

static bool fits(const region *r, const ebb_node *node, int cut) {
    for (uint32_t i = 0; i < node->nin; i++) {
        const ebb_node *operand = &r->body->nodes[node->in[i]];
        const row_facts *known = &r->nodes[node->in[i]];
        int axis = ebb_cut_of_operand(r, node, i, cut);
        if (axis == UNCUTTABLE || !ebb_type_size(operand->type) ||
            (known->standing == INSIDE && axis != ebb_cut_of_result(r->body, operand, known->cut)))
            return false;
    }
    /* Terms that are not added wait in a stack. */
    return ebb_cut_of_result(r->body, node, cut) != UNCUT || ebb_adds_blocks(node) ||
           ebb_type_size(node->type) <= SHORT_FOLD;
}

static int find_cut(const search *s, const ebb_node *node, bool starts) {
    if (node->prim->tuple || !ebb_type_size(node->type) || node->type.dtype == EBB_STACK)
        return UNCUTTABLE;
    extent loop = loop_of(s->r.body, node);
    for (int tried = 0; tried < loop.rank; tried++) {
        int cut = (s->seed_cut + tried) % loop.rank;
        bool suits = starts ? loop.of[cut] == s->r.length : loop.of[cut] % s->r.length == 0;
        if (suits && fits(&s->r, node, cut))
            return cut;
    }
    return UNCUTTABLE;
}

/* Whether the reader cannot share its loop. */
static bool ends_sweep(const ebb_body *body, const ebb_node *node, const ebb_node *reader) {
    if (node->prim->op == EBB_OP_REDUCE)
        return ebb_type_size(body->nodes[node->in[0]].type) >
               SHORT_FOLD * ebb_type_size(node->type);
    ebb_opcode op = node->prim->op;
    return op == EBB_OP_OTHER || op == EBB_OP_MATMUL ||
           (op == EBB_OP_CONCAT && reader->prim->op != op && !ebb_has_thin_border(body, node));
}

/* Large work with the axis starts the region, and it spreads to whatever can read it in blocks. */
static void spread(const search *s) {
    const ebb_body *body = s->r.body;
    for (uint32_t index = 0; index < body->nnodes; index++) {
        const ebb_node *node = &body->nodes[index];
        row_facts f = {.standing = ebb_node_has_effect(node) ? AFTER : BEFORE};
        for (uint32_t i = 0; i < node->nin; i++) {
            row_facts operand = s->r.nodes[node->in[i]];
            f.standing = operand.standing > f.standing ? operand.standing : f.standing;
            f.follows_sweep |=
                operand.standing == INSIDE &&
                (operand.follows_sweep || ends_sweep(body, &body->nodes[node->in[i]], node));
        }
        bool starts = f.standing == BEFORE && index >= s->seed && is_large_work(body, node);
        int cut = starts || f.standing == INSIDE ? find_cut(s, node, starts) : UNCUTTABLE;
        if (cut >= 0)
            f.standing = ebb_cut_of_result(body, node, cut) == UNCUT ? FOLDED : INSIDE;
        else if (f.standing != BEFORE)
            f.standing = AFTER;
        f.cut = (int8_t)cut;
        s->r.nodes[index] = f;
    }
}

static bool is_huge_expansion(const node_facts *f, int64_t least_size) {
    return f->size >= least_size && f->footprint <= f->size / HUGE_EXPANSION;
}

/* Whether the node might look in its operand for a number that the region found there. */
static bool seeks_result(const region *r, const ebb_node *node, uint32_t operand) {
    if (node->prim->op != EBB_OP_EQ || !ebb_is_float(r->body->nodes[operand].type.dtype))
        return false;
    uint32_t sought = node->in[node->in[0] == operand];
    while (ebb_op_is_view(r->body->nodes[sought].prim->op))
        sought = r->body->nodes[sought].in[0];
    const ebb_node *finder = &r->body->nodes[sought];
    return r->nodes[sought].standing != BEFORE &&
           !(r->nodes[sought].standing == AFTER && finder->prim->op == EBB_OP_REDUCE &&
             finder->in[0] == operand);
}

/* A reader after the region takes a result of the map, or else makes a huge array again. False if
 * that will not do, as the two may be rounded differently. */
static bool want(const search *s, uint32_t index, const ebb_node *reader) {
    row_facts *f = &s->r.nodes[index];
    const ebb_node *node = &s->r.body->nodes[index];
    if (f->standing != INSIDE && f->standing != FOLDED)
        return true;
    if (f->standing == INSIDE && ebb_op_is_view(node->prim->op))
        return want(s, node->in[0], reader);
    bool remade =
        f->standing == INSIDE && reader && is_huge_expansion(&s->facts[index], RECOMPUTED_SIZE);
    f->leaves |= !remade;
    return !remade || !seeks_result(&s->r, reader, index);
}

static bool find_results(const search *s) {
    const ebb_body *body = s->r.body;
    for (uint32_t i = 0; i < body->noutputs; i++)
        want(s, body->outputs[i], NULL);
    for (uint32_t index = body->nnodes; index--;) {
        const ebb_node *node = &body->nodes[index];
        row_facts *f = &s->r.nodes[index];
        f->live |= f->leaves;
        for (uint32_t i = 0; i < node->nin; i++) {
            row_facts *operand = &s->r.nodes[node->in[i]];
            operand->live |= f->live && operand->standing == INSIDE;
            if (f->standing == AFTER && !want(s, node->in[i], node))
                return false;
        }
    }
    return true;
}

/* What the live nodes of a region come to. */
typedef struct {
    int nlarge;
    bool sweeps_again;
    int64_t row_bytes;
    bool saves_memory;
    int64_t fewest_rows; /* That repay reading a whole matrix for each block of a product. */
    bool is_spread;      /* A block of a large array lies in short pieces. */
    bool gives_large;    /* Such a result, */
    bool turns_large;    /* along another axis than its first. */
    bool stores_huge;    /* An operand, which other passes could have left unbuilt. */
} summary;

static void note_source(const search *s, uint32_t index, int axis, summary *sum) {
    const ebb_body *body = s->r.body;
    const ebb_node *node = &body->nodes[index];
    if (s->r.nodes[index].standing == INSIDE)
        return;
    if (axis >= 0 && ebb_is_made_in_blocks(&s->r, node, axis)) {
        note_source(s, node->in[0], ebb_cut_of_operand(&s->r, node, 0, axis), sum);
        return;
    }
    const node_facts *f = &s->facts[index];
    sum->stores_huge |= f->costly && !f->whole && f->size >= RECOMPUTED_SIZE;
    sum->is_spread |= is_large(node->type) && pieces_of_block(node->type, axis) > MOST_STREAMS;
}

static summary summarise(const search *s) {
    const ebb_body *body = s->r.body;
    summary sum = {.fewest_rows = 1};
    for (uint32_t index = s->seed; index < body->nnodes; index++) {
        const ebb_node *node = &body->nodes[index];
        const row_facts *f = &s->r.nodes[index];
        if (!f->live)
            continue;
        for (uint32_t i = 0; i < node->nin; i++)
            note_source(s, node->in[i], ebb_cut_of_operand(&s->r, node, i, f->cut), &sum);
        int rank = node->type.rank;
        if (is_product(node) && f->cut >= rank - 2 && node->type.shape[rank - 1] > 1 &&
            node->type.shape[rank - 2] > 1) {
            int64_t rows = FEWEST_PACKED_ROWS * s->r.length / loop_of(body, node).of[f->cut];
            sum.fewest_rows = rows > sum.fewest_rows ? rows : sum.fewest_rows;
        }
        if (!is_large_work(body, node))
            continue;
        int64_t row_bytes = (int64_t)ebb_type_bytes(widest_type(body, node)) / s->r.length;
        sum.nlarge++;
        sum.sweeps_again |= f->follows_sweep || is_scatter(node);
        sum.row_bytes = row_bytes > sum.row_bytes ? row_bytes : sum.row_bytes;
        sum.saves_memory |= (s->facts[index].stored || is_product(node)) && !f->leaves &&
                            is_huge_expansion(&s->facts[index], HUGE_SIZE);
        bool is_large_result = f->leaves && is_large(node->type);
        sum.gives_large |= is_large_result;
        sum.turns_large |= is_large_result &&
                           (f->standing == FOLDED ||
                            pieces_of_block(node->type, ebb_cut_of_result(body, node, f->cut)) > 1);
    }
    return sum;
}

/* Near `wanted`, and a divisor of the length if there is one. Multiples of 16 fill vectors. */
static int64_t choose_rows(int64_t length, int64_t wanted) {
    int64_t best = 0;
    for (int64_t rows = (wanted + 1) / 2; rows < 2 * wanted && rows < length; rows++)
        if (length % rows == 0 && (!best || rows <= wanted || rows % 16 == 0) &&
            (!best || best % 16 || rows % 16 == 0))
            best = rows;
    return best ? best : wanted;
}

/* How much large work the region takes into blocks; 0 if they would not pay. */
static int judge(search *s) {
    if (!find_results(s))
        return 0;
    summary sum = summarise(s);
    if (!sum.sweeps_again || sum.stores_huge)
        return 0;
    int64_t rows = CACHED_BLOCK_BYTES / sum.row_bytes, least = sum.fewest_rows;
    if (least > FEWEST_LONG_ROWS && least * sum.row_bytes > UNCACHED_BYTES)
        least = FEWEST_LONG_ROWS;
    s->r.rows = choose_rows(s->r.length, rows < least ? least : rows);
    bool copies = sum.turns_large || (sum.gives_large && s->r.length % s->r.rows);
    bool uses_cache = 2 * rows + 1 >= sum.fewest_rows && !copies && !sum.is_spread &&
                      !ebb_has_short_rows(s->r.body);
    return s->r.length >= FEWEST_BLOCKS * s->r.rows && (sum.saves_memory || uses_cache) ? sum.nlarge
                                                                                        : 0;
}

/* The best region that starts at the seed. Marks the nodes that any of them took in. */
static bool try_seed(search *s, bool *tried) {
    const ebb_body *body = s->r.body;
    extent loop = loop_of(body, &body->nodes[s->seed]);
    int most = 0, best = 0;
    for (s->seed_cut = 0; s->seed_cut < loop.rank; s->seed_cut++) {
        if ((s->r.length = loop.of[s->seed_cut]) < 2 * FEWEST_BLOCKS)
            continue;
        spread(s);
        for (uint32_t index = s->seed; index < body->nnodes; index++)
            tried[index] |=
                s->r.nodes[index].standing == INSIDE && !s->r.nodes[index].follows_sweep;
        int gain = judge(s);
        best = gain > most ? s->seed_cut : best;
        most = gain > most ? gain : most;
    }
    if (!most)
        return false;
    s->r.length = loop.of[s->seed_cut = best];
    spread(s);
    return judge(s);
}

bool ebb_find_region(ebb_graph *g, const ebb_body *body, region *found) {
    node_facts *facts = ebb_graph_alloc(g, body->nnodes, sizeof *facts);
    bool *tried = ebb_graph_alloc(g, body->nnodes, sizeof *tried);
    search s = {{body, ebb_graph_alloc(g, body->nnodes, sizeof(row_facts)), 0, 0}, facts, 0, 0};
    if (ebb_graph_failed(g))
        return false;
    ebb_survey(body, facts);
    for (int tries = 0; s.seed < body->nnodes && tries < MOST_SEEDS; s.seed++) {
        if (tried[s.seed] || !is_large_work(body, &body->nodes[s.seed]))
            continue;
        if (try_seed(&s, tried)) {
            *found = s.r;
            return true;
        }
        tries++;
    }
    return false;
}
