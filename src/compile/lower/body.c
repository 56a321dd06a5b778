/* Lowering a body, step by step. */
#include <string.h>

#include "compile/lower/access.h"
#include "compile/lower/element.h"
#include "compile/lower/slots.h"
#include "compile/lower/steps.h"
#include "compile/lower/writes.h"

static void *checked(lowering *lw, void *block) {
    if (!block || ebb_lir_status(lw->b))
        longjmp(lw->give_up, 1);
    return block;
}

void *ebb_lowering_alloc(lowering *lw, size_t count, size_t size) {
    return checked(lw, ebb_arena_calloc(lw->arena, count, size));
}

void *ebb_program_data(lowering *lw, const void *contents, size_t bytes) {
    ebb_arena *arena = &lw->constants->arena;
    return checked(lw, contents ? ebb_arena_copy(arena, contents, bytes)
                                : ebb_arena_calloc(arena, bytes, 1));
}

void ebb_constants_free(ebb_constants *constants) {
    for (ebb_held_payload *held = constants->payloads; held; held = held->next)
        ebb_payload_release(held->payload);
    constants->payloads = NULL;
    ebb_arena_free(&constants->arena);
}

void ebb_define(frame *f, uint32_t index, place at) {
    value *defined = &f->nodes[index].value;
    if (f->plan.nodes[index].small) {
        *defined = (value){.scalars = ebb_load_scalars(f->lw, at, f->plan.nodes[index].size)};
        ebb_drop_reader(at);
    } else {
        *defined = (value){.at = at};
    }
}

static void lower_table(frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    const void *data = ebb_program_data(f->lw, node->params, ebb_type_bytes(node->type));
    ebb_define(f, index,
               (place){.base = ebb_address_constant(f->lw, data),
                       .dtype = ebb_machine_type(node->type.dtype)});
}

/* A reshape, or a slice whose elements are adjacent, shares its operand's memory. */
static void lower_alias(frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    ebb_type whole = f->body->nodes[node->in[0]].type;
    place at = ebb_operand_value(f, index, 0)->at;
    if (node->prim->op == EBB_OP_SLICE) {
        position first;
        ebb_new_position(f->lw, &first);
        for (int axis = 0; axis < whole.rank; axis++)
            first.axis[axis] = ebb_window_start(f, node->in[axis + 1], whole.shape[axis],
                                                node->type.shape[axis], 1);
        at = ebb_advance(f->lw, at, ebb_flatten(f->lw, &first, whole));
    }
    ebb_add_reader(at);
    ebb_define(f, index, at);
}

static void lower_serial(frame *f, uint32_t index) {
    ebb_opcode op = f->body->nodes[index].prim->op;
    switch (op) {
    case EBB_OP_OTHER: ebb_lower_kernel(f, index); break;
    case EBB_OP_CONCAT: ebb_lower_concat(f, index); break;
    case EBB_OP_UPDATE: ebb_lower_update(f, index); break;
    case EBB_OP_SCATTER: ebb_lower_scatter(f, index); break;
    case EBB_OP_MATMUL: ebb_lower_matmul(f, index); break;
    case EBB_OP_SCAN: ebb_lower_scan(f, index); break;
    case EBB_OP_WHILE: ebb_lower_while(f, index); break;
    case EBB_OP_SWITCH: ebb_lower_switch(f, index); break;
    case EBB_OP_MAP: ebb_lower_map(f, index); break;
    case EBB_OP_PUSH: ebb_lower_push(f, index); break;
    case EBB_OP_POP: ebb_lower_pop(f, index); break;
    case EBB_OP_STACK_ADD: ebb_lower_stack_add(f, index); break;
    default:
        if (f->plan.nodes[index].small)
            ebb_lower_small(f, index);
        else if (op == EBB_OP_TABLE)
            lower_table(f, index);
        else
            lower_alias(f, index);
    }
}

static int64_t largest_serial_loop(const frame *f) {
    int64_t largest = 0;
    for (uint32_t step = 1; step <= f->plan.nsteps; step++) {
        const ebb_node *node = &f->body->nodes[f->plan.order[f->plan.step_start[step]]];
        bool is_serial = node->prim->op == EBB_OP_SCATTER || node->prim->op == EBB_OP_SCAN;
        for (uint32_t i = 0; is_serial && i < node->nin; i++)
            if (f->plan.nodes[node->in[i]].size > largest)
                largest = f->plan.nodes[node->in[i]].size;
    }
    return largest;
}

static void release_dying(frame *f) {
    for (uint32_t dying = f->plan.first_dying[f->step]; dying;
         dying = f->plan.nodes[dying - 1].next_dying)
        ebb_drop_reader(f->nodes[dying - 1].value.at);
}

value *ebb_lower_body(lowering *lw, const ebb_body *body, const value *inputs,
                      const destination *destinations) {
    frame f = {.lw = lw, .body = body, .destinations = destinations};
    plan_options options = {.vectorises = lw->members == 1,
                            .bundles = lw->members == 1 && body != lw->cold_body};
    checked(lw, ebb_plan_body(lw->arena, body, options, &f.plan) ? &f : NULL);
    f.nodes = ebb_lowering_alloc(lw, body->nnodes, sizeof *f.nodes);
    for (uint32_t i = 0; i < body->ninputs; i++) {
        f.nodes[i].value = inputs[i];
        ebb_add_reader(inputs[i].at);
    }
    release_dying(&f);
    int64_t serial_size = largest_serial_loop(&f);
    for (f.step = 1; f.step <= f.plan.nsteps; f.step++) {
        const uint32_t *first = &f.plan.order[f.plan.step_start[f.step]];
        uint32_t count = f.plan.step_start[f.step + 1] - f.plan.step_start[f.step];
        lw->serial_size = serial_size;
        if (f.plan.nodes[*first].role == ROLE_FUSED)
            ebb_lower_fused(&f, first, count);
        else if (f.plan.nodes[*first].bundled)
            ebb_lower_bundle(&f, first, count);
        else
            lower_serial(&f, *first);
        release_dying(&f);
    }
    value *outputs = ebb_lowering_alloc(lw, body->noutputs, sizeof *outputs);
    for (uint32_t i = 0; i < body->noutputs; i++) {
        outputs[i] = f.nodes[body->outputs[i]].value;
        ebb_add_reader(outputs[i].at);
    }
    release_dying(&f);
    return outputs;
}

static place argument_place(lowering *lw, uint32_t number, ebb_dtype dtype, ebb_dtype given) {
    lir_address entry = {.base = ebb_lir_param(lw->b, EBB_PARAM_SLOTS),
                         .offset = 8 * (int64_t)number};
    return (place){.base = ebb_lir_load(lw->b, EBB_I64, 1, entry, lw->reads.epoch),
                   .narrow_bytes = ebb_is_narrow(given) ? (uint8_t)ebb_dtype_bytes(given) : 0,
                   .dtype = dtype};
}

static bool has_while(const ebb_body *body) {
    for (uint32_t index = body->ninputs; index < body->nnodes; index++)
        if (body->nodes[index].prim->op == EBB_OP_WHILE)
            return true;
    return false;
}

static bool lower_entry(lowering *lw, const ebb_body *body, const ebb_body *given,
                        ebb_lanes lanes) {
    if (setjmp(lw->give_up))
        return false;
    ebb_lir_expect(lw->b, body->nnodes);
    lw->main_pool.base = ebb_lir_param(lw->b, EBB_PARAM_SCRATCH);
    lw->pool = &lw->main_pool;
    ebb_begin_reading(lw);
    value *inputs = ebb_lowering_alloc(lw, body->ninputs, sizeof *inputs);
    for (uint32_t i = 0; i < body->ninputs; i++) {
        ebb_type type = body->nodes[i].type;
        inputs[i].at = argument_place(lw, i, type.dtype, given->nodes[i].type.dtype);
        inputs[i].at.interleaved = i < lanes.ninputs;
        if (ebb_is_small(type))
            inputs[i].scalars = ebb_load_scalars(lw, inputs[i].at, ebb_type_size(type));
    }
    slot *slots = ebb_lowering_alloc(lw, body->noutputs, sizeof *slots);
    for (uint32_t i = 0; i < body->noutputs; i++) {
        ebb_type type = ebb_body_output_type(body, i);
        place result =
            argument_place(lw, body->ninputs + i, type.dtype, ebb_body_output_type(given, i).dtype);
        result.interleaved = lanes.count;
        slots[i] = (slot){.type = type, .at = ebb_as_destination(lw, result)};
    }
    ebb_lower_into(lw, body, inputs, slots);
    return true;
}

ebb_status ebb_lower(const ebb_body *body, const ebb_body *given, ebb_lanes lanes, ebb_arena *arena,
                     ebb_constants *constants, ebb_lowered *out) {
    ebb_arena plans = {.ctx = body->ctx, .kind = EBB_MEM_SCRATCH};
    lowering lw = {.ctx = body->ctx,
                   .arena = &plans,
                   .constants = constants,
                   .members = lanes.count ? lanes.count : 1};
    lw.cold_body = has_while(body) ? body : NULL;
    lw.b = ebb_lir_new(body->ctx);
    ebb_status status = EBB_ERR_NOMEM;
    bool lowered = lw.b && (lower_entry(&lw, body, given, lanes) || ebb_lir_status(lw.b));
    ebb_arena_free(&plans); /* Now, so that the later stages find its memory in the cache. */
    if (lowered)
        status = ebb_lir_finish(lw.b, arena, &out->functions, &out->nfunctions);
    out->scratch_bytes = lw.main_pool.peak;
    out->task_scratch_bytes = lw.task_scratch_bytes;
    ebb_lir_free(lw.b);
    return status;
}
