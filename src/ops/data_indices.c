#include "ops/data_indices.h"

#include <inttypes.h>

#include "ebbtide/function.h"
#include "graph/literal.h"
#include "transform/frame.h"

enum { NODES_FROM_DATA = 1000 }; /* The most that are searched for where an index came from. */

static _Thread_local int models_in_trace;
static _Thread_local bool (*counts_on_clamping)(void);

void ebb_count_models_in_trace(int change, bool (*may_clamp)(void)) {
    models_in_trace += change;
    counts_on_clamping = may_clamp;
}

bool ebb_is_tracing_a_model(void) {
    return models_in_trace > 0;
}

static bool mark_expand(ebb_graph *g, const ebb_eqn *e, ebb_val *out) {
    (void)g;
    *out = e->in[0];
    return true;
}

enum { MARK_AXIS, MARK_SIZE, MARK_IS_SUM, MARK_NPARAMS };
EBB_PRIM(mark, .name = "subscript", .traits = EBB_ELEMENTWISE, .batch = ebb_batch_elementwise,
         .expand = mark_expand);

static bool only_moves_elements(const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    return op == EBB_OP_RESHAPE || op == EBB_OP_BROADCAST || op == EBB_OP_TRANSPOSE;
}

static bool is_rearranged(const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    return only_moves_elements(node) || op == EBB_OP_SLICE || op == EBB_OP_CONVERT ||
           op == EBB_OP_LITERAL || op == EBB_OP_TABLE;
}

/* Whether codes are still codes after `node`. A place that is found by comparing or scaling
 * measurements, as a bin is, may count on being clamped. */
static bool passes_codes(const ebb_node *node, ebb_dtype operand) {
    ebb_opcode op = node->prim->op;
    bool keeps_floats = is_rearranged(node) || op == EBB_OP_GATHER || op == EBB_OP_CONCAT ||
                        op == EBB_OP_ADD || op == EBB_OP_SUB ||
                        (op >= EBB_OP_FLOOR && op <= EBB_OP_RINT);
    return operand != EBB_BOOL && (keeps_floats || !ebb_is_inexact(operand));
}

static ebb_val before_moves(ebb_graph *g, ebb_val x) {
    const ebb_node *node;
    while ((node = ebb_producer(g, x)) && only_moves_elements(node))
        x = ebb_operand(g, x, 0);
    return x;
}

typedef struct {
    ebb_graph *g;
    int nodes_left;
    bool has_arithmetic, has_data;
} origin_search;

static bool needs_only_constants(origin_search *s, ebb_val x) {
    const ebb_node *node = ebb_producer(s->g, x);
    if (ebb_constant_array(s->g, x))
        return s->has_data = true;
    if (!node || s->nodes_left-- <= 0)
        return false;
    ebb_opcode op = node->prim->op;
    bool computes = ebb_has_trait(node->prim, EBB_ELEMENTWISE) || op == EBB_OP_GATHER ||
                    op == EBB_OP_CONCAT || op == EBB_OP_REDUCE || op == EBB_OP_IOTA;
    bool given = is_rearranged(node);
    s->has_data |= op == EBB_OP_TABLE;
    s->has_arithmetic |= !given;
    given |= computes && models_in_trace;
    ebb_node user = *node;
    for (uint32_t i = 0; given && i < user.nin; i++) {
        ebb_val operand = ebb_operand(s->g, x, i);
        bool had_data = s->has_data;
        given = needs_only_constants(s, operand);
        s->has_data &= had_data || passes_codes(&user, ebb_dtype_of(s->g, operand));
    }
    return given;
}

/* These give an element that is out of range, or else 0. A counter that looks ahead, as `t + 1`
 * does, is let off. */
static int64_t stray_element(const void *data, ebb_type type, const int64_t *limits) {
    int64_t size = limits[MARK_SIZE], count = ebb_type_size(type), stray = 0, last = 0;
    bool looks_ahead = limits[MARK_IS_SUM] && count > 1;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = type.dtype == EBB_I64   ? ((const int64_t *)data)[i]
                        : type.dtype == EBB_I32 ? ((const int32_t *)data)[i]
                                                : ebb_number_load(type.dtype, data, i).integer;
        if (type.dtype == EBB_U64 && value < 0)
            value = INT64_MAX;
        if (!stray && (value < -size || value >= size))
            stray = value;
        looks_ahead &= i == 0 || (value > last && value - 1 == last);
        last = value;
    }
    return looks_ahead ? 0 : stray;
}

static int64_t stray_of(ebb_graph *g, ebb_val index, const int64_t *limits) {
    const ebb_node *node = ebb_producer(g, index);
    ebb_array *array = ebb_constant_array(g, index);
    if (array)
        return stray_element(ebb_array_data(array), ebb_type_of(g, index), limits);
    if (node->prim->op == EBB_OP_LITERAL)
        return stray_element(node->params, ebb_scalar_type(EBB_I64), limits);
    if (!ebb_graph_note(g, ebb_evaluate(g, index, &array)))
        return 0;
    int64_t stray = stray_element(ebb_array_data(array), ebb_array_type(array), limits);
    ebb_array_release(array);
    return stray;
}

static void refuse(ebb_graph *g, int64_t stray, const int64_t *limits) {
    ebb_graph_fail(g, EBB_ERR_INDEX,
                   "index %" PRId64 " is out of bounds for axis %d with size %" PRId64, stray,
                   (int)limits[MARK_AXIS], limits[MARK_SIZE]);
}

/* Data may have been cut or converted, as a column of codes is. A stencil's `arange(n) + 1` is no
 * data, and may count on being clamped. */
static bool is_data(const origin_search *s) {
    return s->has_data || !s->has_arithmetic;
}

ebb_val ebb_checked_index(ebb_graph *g, ebb_val index, int axis, int64_t size) {
    if (ebb_size(g, index) == 0)
        return index;
    ebb_val source = before_moves(g, index);
    const ebb_node *node = ebb_producer(g, source);
    bool is_sum = node && node->prim->op == EBB_OP_ADD;
    int64_t limits[MARK_NPARAMS] = {[MARK_AXIS] = axis, [MARK_SIZE] = size, [MARK_IS_SUM] = is_sum};
    origin_search s = {.g = g, .nodes_left = NODES_FROM_DATA};
    if (needs_only_constants(&s, source)) {
        int64_t stray = is_data(&s) ? stray_of(g, source, limits) : 0;
        if (stray && !s.has_arithmetic)
            refuse(g, stray, limits);
        if (!stray || !s.has_arithmetic)
            return index;
    }
    if (!models_in_trace || counts_on_clamping())
        return index;
    return ebb_emit_one(g, &mark, ebb_type_of(g, index), &index, 1, limits, MARK_NPARAMS);
}

/* ---- Masks: what is read out of range may be thrown away ---- */

static bool is_entered(const ebb_node *node) {
    ebb_opcode op = node->prim->op;
    return op == EBB_OP_SCAN || op == EBB_OP_MAP || ebb_has_trait(node->prim, EBB_CALLS_ITS_BODY);
}

static bool is_made_of_flags(const ebb_body *body, uint32_t i) {
    while (is_rearranged(&body->nodes[i]) && body->nodes[i].nin)
        i = body->nodes[i].in[0];
    return body->nodes[i].type.dtype == EBB_BOOL;
}

/* The operand by whose flags the node keeps or drops what was read; or -1. */
static int mask_operand(const ebb_body *body, const ebb_node *node, const bool *reads) {
    if (node->prim->op == EBB_OP_SELECT)
        return !reads[node->in[0]] && reads[node->in[1]] != reads[node->in[2]] ? 0 : -1;
    for (int k = 0; node->prim->op == EBB_OP_MUL && k < 2; k++)
        if (!reads[node->in[k]] && reads[node->in[!k]] && is_made_of_flags(body, node->in[k]))
            return k;
    return -1;
}

typedef enum { DROPS, KEEPS, UNKNOWN } verdict;

/* What the flags of node `mask` do with the elements that are out of range. */
static verdict judge_mask(ebb_graph *g, ebb_val index, const int64_t *limits, uint32_t mask,
                          bool keeps_true) {
    ebb_val flags = ebb_int(g, 0);
    flags.node = mask;
    flags = ebb_ravel(g, ebb_convert(g, before_moves(g, flags), EBB_BOOL));
    origin_search s = {.g = g, .nodes_left = NODES_FROM_DATA};
    if (ebb_size(g, flags) != ebb_size(g, index) || !needs_only_constants(&s, flags))
        return UNKNOWN;
    int64_t size = limits[MARK_SIZE];
    index = ebb_ravel(g, ebb_convert(g, index, EBB_I64));
    ebb_val is_out = ebb_ge(g, index, ebb_int(g, size));
    is_out = ebb_or(g, is_out, ebb_lt(g, index, ebb_int(g, -size)));
    ebb_val is_kept = ebb_any(g, ebb_and(g, is_out, keeps_true ? flags : ebb_not(g, flags)));
    ebb_array *found;
    if (!ebb_graph_note(g, ebb_evaluate(g, is_kept, &found)))
        return UNKNOWN;
    bool keeps = *(const bool *)ebb_array_data(found);
    ebb_array_release(found);
    return keeps ? KEEPS : DROPS;
}

/* Marks what depends on the mark with these params, in `reads`, which has a flag for each node.
 * Returns whether some of it meets a mask inside a loop or a function. */
static bool follow_read(ebb_graph *g, const ebb_body *body, bool *reads, const int64_t *limits,
                        bool is_inner) {
    bool meets = false;
    for (uint32_t i = body->ninputs; reads && i < body->nnodes; i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        bool reached = node->prim == &mark && node->params == limits;
        bool *inner = is_entered(node) ? EBB_NEW(g, bool, node->bodies[0]->nnodes) : NULL;
        for (uint32_t k = 0; k < node->nin; k++) {
            reached |= reads[node->in[k]];
            if (inner)
                inner[k] = reads[node->in[k]];
        }
        meets |= inner ? follow_read(g, node->bodies[0], inner, limits, true)
                       : is_inner && mask_operand(body, node, reads) >= 0;
        for (uint32_t first = ebb_first_result(body, i), k = 0; k < ebb_node_nresults(node); k++)
            reads[first + k] = inner ? inner[node->bodies[0]->outputs[k]] : reached;
    }
    return meets;
}

/* A mask that cannot be judged is trusted only if it or the read is inside a loop or function. */
static void check_marked(ebb_graph *g, ebb_val index, const int64_t *limits, bool is_inner) {
    int64_t stray = stray_of(g, index, limits);
    ebb_body body = ebb_graph_so_far(g);
    bool *reads = stray ? EBB_NEW(g, bool, body.nnodes) : NULL;
    if (!reads || follow_read(g, &body, reads, limits, false))
        return;
    for (uint32_t i = 0, count = body.nnodes; i < count; i++) {
        body = ebb_graph_so_far(g);
        const ebb_node *node = &body.nodes[i];
        int k = mask_operand(&body, node, reads);
        if (k < 0)
            continue;
        bool keeps_true = node->prim->op == EBB_OP_MUL || reads[node->in[1]];
        verdict found = judge_mask(g, index, limits, node->in[k], keeps_true);
        if (found == DROPS || (found == UNKNOWN && is_inner))
            return;
    }
    refuse(g, stray, limits);
}

/* ---- Loops: the part of each that needs only constants is copied, and stacks its indices ---- */

typedef struct {
    ebb_val *values; /* Of each node of a body, or none where it is no constant. */
    bool *has_data;
} constants;

typedef struct {
    ebb_val *indices;
    const int64_t **limits;
    size_t count;
} findings;

static constants new_constants(ebb_graph *g, size_t count) {
    return (constants){EBB_NEW(g, ebb_val, count), EBB_NEW(g, bool, count)};
}

static size_t count_marks(const ebb_node *node) {
    size_t count = node->prim == &mark;
    for (uint32_t i = 0; is_entered(node) && i < node->bodies[0]->nnodes; i++)
        count += count_marks(&node->bodies[0]->nodes[i]);
    return count;
}

static void search_node(ebb_graph *g, const ebb_node *node, constants operands, findings *found);

static void search_body(ebb_graph *g, const ebb_body *body, constants c, findings *found) {
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        constants operands = new_constants(g, node->nin);
        if (ebb_graph_failed(g))
            return;
        bool is_constant = !node->payload && !ebb_node_has_effect(node);
        bool has_data = node->prim->op == EBB_OP_TABLE;
        for (uint32_t k = 0; k < node->nin; k++) {
            is_constant &= !ebb_is_none(operands.values[k] = c.values[node->in[k]]);
            operands.has_data[k] = c.has_data[node->in[k]];
            has_data |=
                operands.has_data[k] && passes_codes(node, body->nodes[node->in[k]].type.dtype);
        }
        search_node(g, node, operands, found);
        if (is_constant)
            ebb_inline_node(g, body, i, c.values);
        for (uint32_t k = i; k < ebb_next_node(body, i); k++)
            c.has_data[k] = has_data;
    }
}

/* A call counts as a loop of one step. False if a carry that starts as a constant does not stay
 * one: it is then taken out of `operands`. */
static bool search_rows(ebb_graph *g, const ebb_node *node, constants operands, findings *found) {
    const ebb_body *body = node->bodies[0];
    ebb_eqn form = ebb_node_form(node);
    ebb_layout layout = ebb_layout_of(&form);
    size_t first = found->count;
    bool holds = true;
    constants c = new_constants(g, body->nnodes);
    ebb_list args = {0}, outputs = {0};
    ebb_graph *inner = ebb_nest(g);
    for (size_t k = 0; k < node->nin && !ebb_graph_failed(g); k++) {
        c.values[k] = operands.values[k];
        c.has_data[k] = operands.has_data[k];
        if (k < layout.ncarry + layout.nxs && !ebb_is_none(c.values[k])) {
            ebb_list_add(g, &args, c.values[k]);
            c.values[k] = ebb_input(inner, body->nodes[k].type);
        }
    }
    search_body(inner, body, c, found);
    for (size_t k = 0; k < layout.ncarry && !ebb_graph_failed(g); k++) {
        if (ebb_is_none(c.values[k]))
            continue;
        if (ebb_is_none(c.values[body->outputs[k]])) {
            operands.values[k] = EBB_NONE;
            holds = false;
        }
        ebb_list_add(g, &outputs, c.values[body->outputs[k]]);
    }
    size_t nkept = outputs.count;
    for (size_t i = first; i < found->count; i++)
        ebb_list_add(g, &outputs, found->indices[i]);
    ebb_closure *step = ebb_nest_close(inner, outputs.items, holds ? outputs.count : 0);
    if (!holds || !step || found->count == first) {
        found->count = first;
        return holds;
    }
    bool reverse = node->prim->op == EBB_OP_SCAN && node->params[EBB_SCAN_REVERSE];
    ebb_scan(g, step, args.items, nkept, ebb_is_loop(node->prim) ? layout.length : 1, reverse,
             outputs.items);
    for (size_t i = first; i < found->count; i++)
        found->indices[i] = outputs.items[nkept + i - first];
    return true;
}

static void search_node(ebb_graph *g, const ebb_node *node, constants operands, findings *found) {
    if (node->prim == &mark) {
        if (!ebb_is_none(operands.values[0]) && operands.has_data[0]) {
            found->indices[found->count] = operands.values[0];
            found->limits[found->count++] = node->params;
        }
    } else if (count_marks(node)) {
        while (!search_rows(g, node, operands, found) && !ebb_graph_failed(g))
            continue;
    }
}

static void check_inside(ebb_graph *g, ebb_val x, size_t nmarks) {
    ebb_node node = *ebb_producer(g, x);
    constants operands = new_constants(g, node.nin);
    findings found = {EBB_NEW(g, ebb_val, nmarks), EBB_NEW(g, const int64_t *, nmarks), 0};
    for (uint32_t k = 0; k < node.nin && !ebb_graph_failed(g); k++) {
        origin_search s = {.g = g, .nodes_left = NODES_FROM_DATA};
        ebb_val operand = ebb_operand(g, x, k);
        operands.values[k] = needs_only_constants(&s, operand) ? operand : EBB_NONE;
        operands.has_data[k] = s.has_data && ebb_rank(g, operand) > 0; /* Not a counter's start. */
    }
    if (!ebb_graph_failed(g))
        search_node(g, &node, operands, &found);
    for (size_t i = 0; i < found.count && !ebb_graph_failed(g); i++)
        check_marked(g, found.indices[i], found.limits[i], true);
}

void ebb_check_marked_indices(ebb_graph *g) {
    ebb_val x = ebb_int(g, 0);
    uint32_t count = ebb_graph_so_far(g).nnodes;
    for (x.node = 0; x.node < count && !ebb_graph_failed(g); x.node++) {
        const ebb_node *node = &ebb_graph_so_far(g).nodes[x.node];
        size_t nmarks = count_marks(node);
        if (node->prim == &mark) {
            const int64_t *limits = node->params;
            ebb_val index = before_moves(g, ebb_operand(g, x, 0));
            origin_search s = {.g = g, .nodes_left = NODES_FROM_DATA};
            if (needs_only_constants(&s, index) && is_data(&s))
                check_marked(g, index, limits, false);
        } else if (nmarks) {
            check_inside(g, x, nmarks);
        }
    }
}
