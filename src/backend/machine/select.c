/* The pass itself, with variables, calls and control flow. */
#include "backend/machine/select.h"

#include "base/context.h"
#include "base/error.h"
#include "base/memory.h"

enum { NODES_FOR_ONE_INSTRUCTION = 8 * LIR_MAX_LANES }; /* A scatter of bools comes closest. */

static mir_ref statement(selector *s, int op, mir_ref target, mir_ref left, mir_ref right) {
    return with_operands(s, ebb_mir_value(s, op, GENERAL, 0), target, left, right);
}

static uint32_t parts_needed(const selector *s, const lir_ins *ins) {
    if (ins->op >= LIR_LOOP && ins->op != LIR_CALL)
        return 0;
    if (ins->type == EBB_BOOL)
        return 4 + (uint32_t)count_parts(s, 4 + 8, LIR_MAX_LANES);
    return (uint32_t)count_parts(s, lir_element_bytes(ins->type), ins->lanes);
}

/* Counts uses, and gives each variable of masks the lane width of what it is set to. */
static size_t survey(selector *s, const lir_function *function) {
    selected_value *values = s->values;
    size_t nparts = 0;
    uint32_t depth = 0;
    values[0] = (selected_value){0};
    for (lir_ref x = 1; x < function->length; x++) {
        const lir_ins *ins = &function->code[x];
        values[x] = (selected_value){.at = (uint32_t)nparts, .form = FORM_ANY};
        if (ins->op == LIR_NOP)
            continue;
        nparts += parts_needed(s, ins);
        values[ins->a].uses += values[ins->a].uses < 2;
        values[ins->b].uses += values[ins->b].uses < 2;
        values[ins->c].uses += values[ins->c].uses < 2;
        if (ins->op == LIR_SET && values[ins->a].form == FORM_ANY)
            values[ins->a].form = values[ins->b].form;
        else if (ins->type == EBB_BOOL && ins->op < LIR_LOOP)
            values[x].form = (uint8_t)ebb_mir_natural_form(s, x);
        if ((ins->op == LIR_LOOP || ins->op == LIR_IF) && ++depth > s->function->max_depth)
            s->function->max_depth = depth;
        depth -= ins->op == LIR_END_LOOP || ins->op == LIR_END_IF;
    }
    return nparts;
}

static int variable_parts(const selector *s, lir_ref variable) {
    int width = made_width(s, variable);
    return width ? count_parts(s, width, s->code[variable].lanes) : 1;
}

static void declare_variable(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    int width = made_width(s, x);
    int kind = in_general_register(ins) ? GENERAL : VECTOR;
    if (kind == VECTOR && ins->type == EBB_BOOL && has_mask_registers(s))
        kind = MASK;
    int bytes = kind == MASK || width * ins->lanes <= 8 ? 8 : vector_size(s, width, ins->lanes);
    s->values[x].form = (uint8_t)width;
    for (int i = 0; i < variable_parts(s, x); i++)
        parts_of(s, x)[i] = ebb_mir_value(s, MIR_VARIABLE, kind, bytes);
}

static void make_twins(selector *s, mir_ref value, mir_ref variable, mir_ref since) {
    s->nodes[value].twin = variable;
    s->nodes[value].twin_since = since;
}

/* The copy is dropped if every use can read the variable itself. */
static void get_variable(selector *s, lir_ref x) {
    lir_ref variable = s->code[x].a;
    mir_ref *out = result_parts(s, x, made_width(s, variable));
    for (int i = 0; i < variable_parts(s, variable); i++) {
        mir_ref part = parts_of(s, variable)[i];
        out[i] = ebb_mir_value(s, MIR_COPY, s->nodes[part].kind, s->nodes[part].bytes);
        s->nodes[out[i]].in[IN_RIGHT] = part;
        make_twins(s, out[i], part, out[i]);
    }
}

static void set_variable(selector *s, const lir_ins *ins) {
    const mir_ref *in = operand_parts(s, ins->b, made_width(s, ins->a));
    for (int i = 0; i < variable_parts(s, ins->a); i++) {
        mir_ref variable = parts_of(s, ins->a)[i];
        if (current(s, in[i]) == variable)
            continue;
        mir_ref set = with_imm(s, statement(s, MIR_SET, variable, 0, in[i]), (int32_t)s->block);
        s->barrier = s->nodes[variable].last_set = set;
        const mir_node *value = &s->nodes[in[i]];
        /* A part may be shared with a wider value, whose other lanes the variable would lose. */
        if (in[i] > s->block && !mir_is_constant(value) && !value->twin &&
            value->bytes <= s->nodes[variable].bytes)
            make_twins(s, in[i], variable, set);
    }
}

static void select_call(selector *s, lir_ref x, uint64_t target) {
    const lir_ins *ins = &s->code[x];
    mir_ref a = ins->a ? *parts_of(s, ins->a) : 0, b = ins->b ? *parts_of(s, ins->b) : 0;
    mir_ref call = statement(s, MIR_CALL, a, b, ins->c ? *parts_of(s, ins->c) : 0);
    s->nodes[call].bits = target;
    s->nodes[call].bytes = 8;
    s->nodes[call].kind = ins->op == LIR_MATH;
    s->barrier = *parts_of(s, x) = call;
}

static mir_ref branch(selector *s, int op, lir_ref condition) {
    mir_test test = ebb_mir_test(s, condition);
    mir_ref ref = statement(s, op, 0, test.flags, 0);
    s->nodes[ref].condition = test.condition;
    return ref;
}

typedef struct {
    mir_ref block, loop;
    lir_ref lir_loop;
} scope;

static scope *open_block(selector *s, scope *outer, lir_ref x) {
    *outer = (scope){s->block, s->loop, s->lir_loop};
    if (s->code[x].op == LIR_IF) {
        s->block = branch(s, MIR_IF, s->code[x].a);
    } else {
        s->block = s->loop = ebb_mir_value(s, MIR_LOOP, GENERAL, 0);
        s->lir_loop = x;
    }
    s->barrier = s->block;
    return outer + 1;
}

static void close_block(selector *s, const scope *outer, int op) {
    s->barrier = with_imm(s, ebb_mir_value(s, op, GENERAL, 0), (int32_t)s->block);
    with_imm(s, s->block, (int32_t)s->barrier);
    s->block = outer->block;
    s->loop = outer->loop;
    s->lir_loop = outer->lir_loop;
}

static void select_arithmetic(selector *s, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    if (ins->type == EBB_BOOL)
        s->target->select_bool(s, x);
    else if (ebb_is_float((ebb_dtype)ins->type))
        s->target->select_float(s, x);
    else if (ins->lanes == 1)
        s->target->select_integer(s, x);
    else
        s->target->select_integer_lanes(s, x);
}

static scope *select_instruction(selector *s, scope *scopes, lir_ref x) {
    const lir_ins *ins = &s->code[x];
    if (ins->type == EBB_BOOL && ins->op && ins->op < LIR_LOOP && ins->op != LIR_VAR) {
        s->values[x].form = (uint8_t)ebb_mir_natural_form(s, x);
        parts_of(s, x)[0] = parts_of(s, x)[1] = parts_of(s, x)[2] = 0; /* No form is made yet. */
    }
    switch (ins->op) {
    case LIR_NOP: break;
    case LIR_CONST:
    case LIR_LANE_IDS:
    case LIR_SPLAT:
    case LIR_HALF:
    case LIR_JOIN: ebb_mir_select_lanes(s, x); break;
    case LIR_SHUFFLE: ebb_mir_select_shuffle(s, x); break;
    case LIR_SELECT: s->target->select_choice(s, x); break;
    case LIR_CONVERT:
    case LIR_BITCAST: s->target->select_conversion(s, x); break;
    case LIR_PARAM:
    case LIR_LOAD:
    case LIR_STORE:
    case LIR_GATHER:
    case LIR_SCATTER: s->target->select_access(s, x); break;
    case LIR_VAR: declare_variable(s, x); break;
    case LIR_SET: set_variable(s, ins); break;
    case LIR_GET: get_variable(s, x); break;
    case LIR_LOOP:
    case LIR_IF: return open_block(s, scopes, x);
    case LIR_END_LOOP: close_block(s, --scopes, MIR_END_LOOP); break;
    case LIR_END_IF: close_block(s, --scopes, MIR_END_IF); break;
    case LIR_BREAK_IF: branch(s, MIR_BREAK, ins->a); break;
    case LIR_MATH: select_call(s, x, (uintptr_t)ebb_libm_function(ins)); break;
    case LIR_CALL: select_call(s, x, (uint64_t)ins->imm); break;
    case LIR_POLL: statement(s, MIR_POLL, *parts_of(s, ins->a), 0, 0); break;
    case LIR_RETURN_IF: statement(s, MIR_RETURN_IF, *parts_of(s, ins->a), 0, 0); break;
    default: select_arithmetic(s, x);
    }
    return scopes;
}

static ebb_status make_room(selector *s, size_t nodes) {
    mir_function *f = s->function;
    if (nodes > INT32_MAX)
        return ebb_fail(EBB_ERR_UNSUPPORTED, "the program is too large for native code");
    if (!ebb_reserve(f->ctx, EBB_MEM_SCRATCH, &f->nodes, &f->capacity, nodes, sizeof *f->nodes))
        return EBB_ERR_NOMEM;
    s->nodes = f->nodes;
    return EBB_OK;
}

static ebb_status select_all(selector *s, const lir_function *function, scope *scopes,
                             size_t nparts) {
    mir_function *f = s->function;
    size_t guess = nparts < 4 * (size_t)function->length ? nparts : 4 * (size_t)function->length;
    ebb_status status = make_room(s, guess + guess / 4 + 2 * (size_t)NODES_FOR_ONE_INSTRUCTION);
    if (status)
        return status;
    ebb_mir_value(s, MIR_NOP, GENERAL, 0);
    ebb_mir_value(s, MIR_PARAMS, GENERAL, 8);
    for (lir_ref x = 1; x < function->length && !status; x++) {
        scopes = select_instruction(s, scopes, x);
        size_t needed = (size_t)f->length + NODES_FOR_ONE_INSTRUCTION;
        if (needed > f->capacity)
            status = make_room(s, needed);
        if (!status && x % MIR_POLL_EVERY == 0)
            status = ebb_poll(f->ctx);
    }
    return status;
}

ebb_status ebb_mir_select(const lir_function *function, mir_function *out) {
    *out = (mir_function){
        .ctx = out->ctx, .target = out->target, .nodes = out->nodes, .capacity = out->capacity};
    selector s = {.target = out->target, .code = function->code, .function = out};
    s.values = ebb_alloc(out->ctx, EBB_MEM_SCRATCH, (function->length + 1) * sizeof *s.values);
    if (!s.values)
        return EBB_ERR_NOMEM;
    size_t nparts = survey(&s, function), scope_bytes = out->max_depth * sizeof(scope);
    ebb_status status = EBB_ERR_NOMEM;
    scope *scopes = NULL;
    if (nparts > INT32_MAX)
        status = make_room(&s, nparts);
    else
        scopes = ebb_alloc(out->ctx, EBB_MEM_SCRATCH, scope_bytes + nparts * sizeof *s.parts);
    if (scopes) {
        s.parts = (mir_ref *)(scopes + out->max_depth);
        status = select_all(&s, function, scopes, nparts);
    }
    ebb_free(scopes);
    ebb_free(s.values);
    return status;
}
