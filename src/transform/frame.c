#include "transform/frame.h"

#include <string.h>

void ebb_list_add(ebb_graph *g, ebb_list *list, ebb_val x) {
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 8;
        ebb_val *items = EBB_NEW(g, ebb_val, capacity);
        if (!items)
            return;
        if (list->count)
            memcpy(items, list->items, list->count * sizeof *items);
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = x;
}

ebb_eqn ebb_node_form(const ebb_node *node) {
    return (ebb_eqn){.prim = node->prim,
                     .nin = node->nin,
                     .nout = ebb_node_nresults(node),
                     .params = node->params,
                     .nparams = node->nparams,
                     .bodies = node->bodies,
                     .nbodies = node->nbodies,
                     .payload = node->payload};
}

ebb_val ebb_capture_value(ebb_graph *g, const ebb_closure *f, size_t index) {
    const ebb_capture *capture = &f->captures[index];
    return capture->array ? ebb_constant(g, capture->array) : capture->value;
}

ebb_layout ebb_layout_of(const ebb_eqn *e) {
    switch (e->prim->op) {
    case EBB_OP_SCAN:
        return (ebb_layout){.ncarry = (size_t)e->params[EBB_SCAN_NCARRY],
                            .nxs = (size_t)e->params[EBB_SCAN_NXS],
                            .length = e->params[EBB_SCAN_LENGTH]};
    case EBB_OP_MAP:
        return (ebb_layout){.nxs = (size_t)e->params[EBB_MAP_NXS],
                            .nsums = (size_t)e->params[EBB_MAP_NSUMS],
                            .length = e->params[EBB_MAP_LENGTH]};
    case EBB_OP_WHILE: return (ebb_layout){.ncarry = e->nout};
    case EBB_OP_SWITCH: return (ebb_layout){.first_operand = 1};
    default: return (ebb_layout){0};
    }
}

ebb_val ebb_repeat_rows(ebb_graph *g, ebb_val x, int64_t length) {
    if (ebb_dtype_of(g, x) != EBB_STACK)
        return ebb_as_batched(g, x, false, length);
    /* A broadcast would transpose to a reduction, and there is none of stacks. */
    ebb_frame map = ebb_frame_map(g, length);
    ebb_frame_begin(&map);
    ebb_frame_yield(&map, x);
    ebb_frame_end(&map);
    const ebb_val *results = ebb_frame_emit(&map);
    return results ? results[0] : x;
}

ebb_val ebb_with_weakness(ebb_graph *g, ebb_val x, ebb_type like) {
    if (like.dtype == EBB_STACK || ebb_type_of(g, x).weak == like.weak)
        return x;
    return ebb_convert_like(g, x, like);
}

static ebb_frame new_frame(ebb_graph *outer, const ebb_prim *prim, size_t nbodies, int64_t length) {
    return (ebb_frame){.outer = outer,
                       .prim = prim,
                       .layout.length = length,
                       .bodies = EBB_NEW(outer, ebb_body *, nbodies)};
}

ebb_frame ebb_frame_like(ebb_graph *outer, const ebb_eqn *e) {
    ebb_frame frame = new_frame(outer, e->prim, e->nbodies, ebb_layout_of(e).length);
    for (; frame.nparams < e->nparams; frame.nparams++)
        frame.params[frame.nparams] = e->params[frame.nparams];
    if (e->prim->op == EBB_OP_SWITCH)
        ebb_list_add(outer, &frame.operands, e->in[0]);
    return frame;
}

ebb_frame ebb_frame_map(ebb_graph *outer, int64_t length) {
    ebb_frame frame = new_frame(outer, &ebb_prim_map, 1, length);
    frame.params[EBB_MAP_LENGTH] = length;
    frame.nparams = EBB_MAP_NPARAMS;
    return frame;
}

ebb_frame ebb_frame_scan(ebb_graph *outer, int64_t length, bool reverse) {
    ebb_frame frame = new_frame(outer, &ebb_prim_scan, 1, length);
    frame.params[EBB_SCAN_LENGTH] = length;
    frame.params[EBB_SCAN_REVERSE] = reverse;
    frame.nparams = EBB_SCAN_NPARAMS;
    return frame;
}

ebb_graph *ebb_frame_begin(ebb_frame *frame) {
    frame->outputs.count = 0;
    frame->g = ebb_nest(frame->outer);
    return frame->g;
}

ebb_val ebb_frame_carry(ebb_frame *frame, ebb_val first) {
    frame->layout.ncarry++;
    ebb_list_add(frame->outer, &frame->operands, first);
    return ebb_input(frame->g, ebb_type_of(frame->outer, first));
}

bool ebb_is_broadcast(ebb_graph *g, ebb_val x) {
    const ebb_node *node = ebb_producer(g, x);
    return node && node->prim->op == EBB_OP_BROADCAST;
}

bool ebb_rows_are_equal(ebb_graph *g, ebb_val rows) {
    const ebb_node *node = ebb_producer(g, rows);
    return node && node->prim->op == EBB_OP_BROADCAST && ebb_dim(g, rows, 0) > 1 &&
           (node->nparams == 0 || node->params[0] > 0);
}

/* Makes the broadcast x again in the body, without its first `dropped` axes. */
static ebb_val broadcast_inside(ebb_frame *frame, ebb_val x, int dropped) {
    const ebb_node *node = ebb_producer(frame->outer, x);
    ebb_type type = dropped ? ebb_row_type(node->type) : node->type;
    int axes[EBB_MAX_RANK];
    for (uint32_t i = 0; i < node->nparams; i++)
        axes[i] = (int)node->params[i] - dropped;
    ebb_val source = ebb_operand(frame->outer, x, 0);
    return ebb_broadcast_in_dim(frame->g, source, type.rank, type.shape, axes);
}

ebb_val ebb_frame_row(ebb_frame *frame, ebb_val rows) {
    if (ebb_rows_are_equal(frame->outer, rows))
        return broadcast_inside(frame, rows, 1);
    frame->layout.nxs++;
    ebb_list_add(frame->outer, &frame->operands, rows);
    return ebb_input(frame->g, ebb_row_type(ebb_type_of(frame->outer, rows)));
}

ebb_val ebb_frame_share(ebb_frame *frame, ebb_val x) {
    return ebb_is_broadcast(frame->outer, x) ? broadcast_inside(frame, x, 0) : x;
}

void ebb_frame_yield(ebb_frame *frame, ebb_val x) {
    ebb_list_add(frame->outer, &frame->outputs, x);
}

void ebb_frame_sum(ebb_frame *frame, ebb_val term) {
    frame->layout.nsums++;
    ebb_frame_yield(frame, term);
}

ebb_val ebb_frame_enter(ebb_frame *frame, const ebb_eqn *e, size_t k, ebb_val x) {
    ebb_layout layout = ebb_layout_of(e);
    if (k < layout.ncarry)
        return ebb_frame_carry(frame, x);
    return k < layout.ncarry + layout.nxs ? ebb_frame_row(frame, x) : ebb_frame_share(frame, x);
}

void ebb_frame_leave(ebb_frame *frame, const ebb_eqn *e, size_t k, ebb_val x) {
    if (k >= e->nout - ebb_layout_of(e).nsums)
        ebb_frame_sum(frame, x);
    else
        ebb_frame_yield(frame, x);
}

void ebb_frame_end(ebb_frame *frame) {
    const ebb_closure *f = ebb_nest_close(frame->g, frame->outputs.items, frame->outputs.count);
    frame->g = NULL;
    if (!f || !frame->bodies)
        return;
    frame->bodies[frame->nbodies++] = f->body;
    for (size_t i = 0; i < f->ncaptures; i++)
        ebb_list_add(frame->outer, &frame->operands, ebb_capture_value(frame->outer, f, i));
}

bool ebb_frame_equation(ebb_frame *frame, ebb_eqn *e) {
    ebb_graph *g = frame->outer;
    ebb_layout layout = frame->layout;
    size_t nout = frame->outputs.count;
    ebb_type *types = EBB_NEW(g, ebb_type, nout);
    if (ebb_graph_failed(g))
        return false;
    ebb_opcode op = frame->prim->op;
    for (size_t k = 0; k < nout; k++) {
        types[k] = ebb_body_output_type(frame->bodies[0], k);
        if (k < layout.ncarry)
            types[k] = frame->bodies[0]->nodes[k].type;
        else if ((op == EBB_OP_SCAN || op == EBB_OP_MAP) && k < nout - layout.nsums)
            types[k] = ebb_stacked_type(g, types[k], layout.length);
    }
    if (op == EBB_OP_SCAN) {
        frame->params[EBB_SCAN_NCARRY] = (int64_t)layout.ncarry;
        frame->params[EBB_SCAN_NXS] = (int64_t)layout.nxs;
    } else if (op == EBB_OP_MAP) {
        frame->params[EBB_MAP_NXS] = (int64_t)layout.nxs;
        frame->params[EBB_MAP_NSUMS] = (int64_t)layout.nsums;
    }
    *e = (ebb_eqn){.prim = frame->prim,
                   .in = frame->operands.items,
                   .nin = frame->operands.count,
                   .types = types,
                   .nout = nout,
                   .params = frame->params,
                   .nparams = frame->nparams,
                   .bodies = frame->bodies,
                   .nbodies = frame->nbodies};
    return !ebb_graph_failed(g);
}

ebb_val *ebb_frame_emit(ebb_frame *frame) {
    ebb_eqn e;
    ebb_val *results = EBB_NEW(frame->outer, ebb_val, frame->outputs.count);
    if (!ebb_frame_equation(frame, &e))
        return NULL;
    ebb_emit(frame->outer, &e, results);
    return ebb_graph_failed(frame->outer) ? NULL : results;
}
