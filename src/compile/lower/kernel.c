/* Calls to primitives that run as C functions. */
#include "compile/lower/access.h"
#include "compile/lower/slots.h"
#include "compile/lower/steps.h"
#include "compile/lower/writes.h"

typedef struct {
    frame *f;
    const ebb_node *node;
    ebb_kernel *kernel;
    place *places; /* Of the operands, then of the results. */
} kernel_call;

static ebb_type lasting_type(lowering *lw, ebb_type type) {
    type.shape = ebb_program_data(lw, type.shape, type.rank * sizeof *type.shape);
    return type;
}

static ebb_kernel *describe(frame *f, uint32_t index) {
    lowering *lw = f->lw;
    const ebb_node *node = &f->body->nodes[index];
    size_t nout = node->prim->tuple ? node->nresults : 1;
    ebb_type *types = ebb_program_data(lw, NULL, (node->nin + nout) * sizeof *types);
    for (size_t i = 0; i < node->nin + nout; i++) {
        size_t source =
            i < node->nin ? node->in[i] : ebb_first_result(f->body, index) + i - node->nin;
        types[i] = lasting_type(lw, f->body->nodes[source].type);
    }
    ebb_kernel kernel = {.prim = node->prim, .types = types, .nin = node->nin, .nout = nout};
    kernel.params = ebb_program_data(lw, node->params, node->nparams * sizeof *node->params);
    kernel.nparams = node->nparams;
    if (ebb_node_needs_payload(node)) {
        ebb_held_payload *held = ebb_program_data(lw, NULL, sizeof *held);
        kernel.payload = ebb_payload_retain(node->payload);
        *held = (ebb_held_payload){lw->constants->payloads, kernel.payload};
        lw->constants->payloads = held;
    }
    return ebb_program_data(lw, &kernel, sizeof kernel);
}

static void call_with_places(const kernel_call *call) {
    lowering *lw = call->f->lw;
    size_t count = call->kernel->nin + call->kernel->nout;
    place table = ebb_new_shared_place(lw, EBB_I64, (int64_t)count);
    for (size_t i = 0; i < count; i++)
        ebb_store(lw, table, ebb_fixed((int64_t)i), call->places[i].base);
    ebb_call_support(lw, ebb_support_kernel, ebb_address_constant(lw, call->kernel), table.base);
    ebb_drop_reader(table);
}

static void drop_operand_copies(const kernel_call *call) {
    for (uint32_t i = 0; i < call->node->nin; i++)
        ebb_drop_reader(call->places[i]);
}

static void emit_call(const kernel_call *call) {
    frame *f = call->f;
    for (uint32_t i = 0; i < call->node->nin; i++) {
        const value *operand = &f->nodes[call->node->in[i]].value;
        ebb_type type = call->kernel->types[i];
        call->places[i] = ebb_lend(operand).at;
        if (operand->scalars || operand->at.narrow_bytes) {
            call->places[i] = ebb_new_place(f->lw, type.dtype, ebb_type_size(type));
            ebb_copy(f->lw, call->places[i], *operand, ebb_type_size(type), EBB_COMBINE_SET);
        }
    }
    call_with_places(call);
    drop_operand_copies(call);
}

static void copy_member(lowering *lw, place to, place from, int64_t size, lir_ref member) {
    if (!size)
        return;
    lir_ref zero = ebb_index_constant(lw, 0);
    counted_loop loop = ebb_begin_counting(lw, zero, ebb_index_constant(lw, size), 1);
    coord at = ebb_coord_of(lw, loop.index);
    from.interleaved = false;
    coord source = ebb_coord_add(lw, ebb_coord_of(lw, member), at, lw->members);
    ebb_store(lw, to, at, ebb_load(lw, from, source, 0));
    ebb_end_counting(lw, loop);
}

/* Only guarded kernels, whose results are never read, are called from lanes. */
static void call_for_each_member(const kernel_call *call, lir_ref guard) {
    lowering *lw = call->f->lw;
    uint32_t nin = call->node->nin;
    place *gathered = ebb_lowering_alloc(lw, nin, sizeof *gathered);
    for (uint32_t i = 0; i < nin; i++) {
        ebb_type type = call->kernel->types[i];
        value operand = i ? call->f->nodes[call->node->in[i]].value : (value){.scalars = &guard};
        gathered[i] = ebb_new_place(lw, type.dtype, ebb_type_size(type));
        ebb_copy(lw, gathered[i], operand, ebb_type_size(type), EBB_COMBINE_SET);
        call->places[i] = ebb_new_shared_place(lw, type.dtype, ebb_type_size(type));
    }
    lir_ref zero = ebb_index_constant(lw, 0);
    counted_loop loop = ebb_begin_counting(lw, zero, ebb_index_constant(lw, lw->members), 1);
    for (uint32_t i = 0; i < nin; i++)
        copy_member(lw, call->places[i], gathered[i], ebb_type_size(call->kernel->types[i]),
                    loop.index);
    ebb_lir_if(lw->b, ebb_load(lw, call->places[0], ebb_fixed(0), 0));
    call_with_places(call);
    ebb_lir_end(lw->b);
    ebb_end_counting(lw, loop);
    drop_operand_copies(call);
    for (uint32_t i = 0; i < nin; i++)
        ebb_drop_reader(gathered[i]);
}

static void call_if_guard_holds(const kernel_call *call) {
    lowering *lw = call->f->lw;
    lir_ref guard = call->f->nodes[call->node->in[0]].value.scalars[0];
    if (lw->mask)
        guard = ebb_lir_binary(lw->b, LIR_AND, guard, lw->mask);
    if (lw->real_members)
        guard = ebb_lir_binary(lw->b, LIR_AND, guard, lw->real_members);
    ebb_lir_if(lw->b, ebb_lir_unary(lw->b, LIR_ANY, guard));
    if (lw->members > 1)
        call_for_each_member(call, guard);
    else
        emit_call(call);
    ebb_lir_end(lw->b);
}

void ebb_lower_kernel(frame *f, uint32_t index) {
    const ebb_node *node = &f->body->nodes[index];
    kernel_call call = {.f = f, .node = node, .kernel = describe(f, index)};
    uint32_t first = ebb_first_result(f->body, index), nout = (uint32_t)call.kernel->nout;
    call.places = ebb_lowering_alloc(f->lw, node->nin + nout, sizeof(place));
    for (uint32_t i = 0; i < nout; i++)
        call.places[node->nin + i] = ebb_place_for(f, first + i);
    if (node->prim->guarded)
        call_if_guard_holds(&call);
    else
        emit_call(&call);
    for (uint32_t i = 0; i < nout; i++)
        ebb_define(f, first + i, call.places[node->nin + i]);
}
