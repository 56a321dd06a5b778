#define EBB_PY_MODULE "_core"
#include "shortcut.h"

#include <string.h>

#include "base/profile.h"
#include "base/views.h"
#include "runtime/call.h"
#include "runtime/ready.h"

enum { NSHORTCUTS = 512, MOST_AXES = 6, DEEPEST = 3 };
enum { COMPUTED = -1, TRANSPOSED = -2 };

typedef enum { ARRAY, INTEGER, REAL, SINGLETON, SLICE, TUPLE, LIST } word_tag;

/* It owns nothing, so it need never be dropped. */
typedef struct {
    uint64_t words[EBB_PY_SHORTCUT_WORDS];
    uint8_t nwords, ninputs;
    uint8_t inputs[EBB_PY_SHORTCUT_ARRAYS]; /* Among the call's arrays. */
    ebb_type type;
    int64_t shape[MOST_AXES];
    int64_t part_offset; /* In bytes, if the result is a part of input 0; or one of the above. */
    ebb_ticket ticket;
} shortcut;

static shortcut shortcuts[NSHORTCUTS]; /* Guarded by the GIL. */
static PyObject *slice_fields[3];

static inline bool put(ebb_py_spelled_call *call, uint64_t word) {
    if (call->nwords == EBB_PY_SHORTCUT_WORDS)
        return false;
    call->words[call->nwords++] = word;
    call->hash = (call->hash ^ call->hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
    return true;
}

/* A graph captures an array once, however many arguments it is. */
static bool spell_array(ebb_py_spelled_call *call, const ebb_py_array *x) {
    unsigned first = 0;
    while (first < call->narrays && call->arrays[first] != x->array)
        first++;
    if (!x->array || x->order || first == EBB_PY_SHORTCUT_ARRAYS)
        return false;
    if (first == call->narrays)
        call->arrays[call->narrays++] = x->array;
    bool ok = put(call, ARRAY | first << 4 | (unsigned)x->type.weak << 8 |
                            (unsigned)x->type.rank << 9 | (uint64_t)x->type.dtype << 16);
    for (int axis = 0; ok && axis < x->type.rank; axis++)
        ok = put(call, (uint64_t)x->type.shape[axis]);
    return ok;
}

static bool is_singleton(const PyObject *object) {
    bool found = object == Py_None || object == Py_True || object == Py_False ||
                 object == Py_Ellipsis || object == (PyObject *)&PyFloat_Type ||
                 object == (PyObject *)&PyLong_Type;
    for (size_t i = 0; !found && i < sizeof ebb_py.dtypes / sizeof *ebb_py.dtypes; i++)
        found = object == ebb_py.dtypes[i];
    return found;
}

static bool spell(ebb_py_spelled_call *call, PyObject *object, bool is_operand, int depth) {
    if (ebb_py_is_array(object))
        return is_operand && spell_array(call, (ebb_py_array *)object);
    if (PyLong_CheckExact(object)) {
        int overflow = 0;
        long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
        return !overflow && value > -(1LL << 59) && value < 1LL << 59 &&
               put(call, INTEGER | (uint64_t)value << 4);
    }
    if (PyFloat_CheckExact(object)) {
        uint64_t bits = 0;
        memcpy(&bits, &(double){PyFloat_AsDouble(object)}, sizeof bits);
        return put(call, REAL) && put(call, bits);
    }
    bool is_tuple = PyTuple_CheckExact(object), ok = depth < DEEPEST;
    if (is_tuple || PyList_CheckExact(object)) {
        Py_ssize_t count = Py_SIZE(object);
        ok = ok && put(call, (is_tuple ? TUPLE : LIST) | (uint64_t)count << 4);
        for (Py_ssize_t i = 0; ok && i < count; i++)
            ok = spell(call, (is_tuple ? PyTuple_GetItem : PyList_GetItem)(object, i), is_operand,
                       depth + 1);
        return ok;
    }
    if (!PySlice_Check(object))
        return is_singleton(object) && put(call, SINGLETON | (uint64_t)(uintptr_t)object << 4);
    ok = ok && put(call, SLICE);
    for (int i = 0; ok && i < 3; i++) {
        PyObject *field = PyObject_GetAttr(object, slice_fields[i]); /* It cannot fail. */
        ok = spell(call, field, false, depth + 1);
        Py_DECREF(field);
    }
    return ok;
}

static bool spell_call(ebb_py_spelled_call *call, const void *operation, PyObject *const *args,
                       size_t nargs, uint32_t operands) {
    const ebb_context *ctx = ebb_py.ctx;
    call->hash = call->nwords = call->narrays = 0;
    bool ok = !ebb_py_is_tracing() && !ebb_py.record_sites && !ebb_py_strictness() &&
              !ebb_profiling(ebb_py.ctx) && put(call, (uintptr_t)operation) &&
              put(call, (uint64_t)ctx->backend << 4 | (unsigned)ebb_py_x64() << 3 |
                            ctx->float_checks << 1 | ctx->check_indices);
    for (size_t i = 0; ok && i < nargs; i++)
        ok = spell(call, args[i], operands >> i & 1, 0);
    call->nwords = ok ? call->nwords : 0;
    return ok;
}

/* Each call has two places. */
static shortcut *places_for(const ebb_py_spelled_call *call) {
    return &shortcuts[(call->hash >> 40) % (NSHORTCUTS / 2) * 2];
}

static bool serves(const shortcut *known, const ebb_py_spelled_call *call) {
    bool same = known->nwords == call->nwords;
    for (unsigned i = 0; same && i < call->nwords; i++)
        same = known->words[i] == call->words[i];
    return same;
}

/* False if it was refused memory, which the usual way reports better, or gets after all. */
static bool run_program(const shortcut *known, const ebb_program *program,
                        const ebb_py_spelled_call *call, PyObject **out) {
    /* Copied first, since another thread may take the shortcut's place once the GIL is free. */
    const void *buffers[EBB_PY_SHORTCUT_ARRAYS + EBB_MOST_LIFTED + 1], **next = buffers;
    int64_t scalars[EBB_MOST_LIFTED], shape[MOST_AXES];
    for (unsigned i = 0; i < known->ninputs; i++)
        *next++ = ebb_array_data(call->arrays[known->inputs[i]]);
    for (unsigned i = 0; i < known->ticket.nlifted; i++) {
        scalars[i] = known->ticket.scalars[i];
        *next++ = &scalars[i];
    }
    bool is_brief = known->ticket.is_brief;
    ebb_type type = known->type;
    type.shape = memcpy(shape, known->shape, sizeof shape);
    ebb_array *result = NULL;
    if (ebb_array_new(ebb_py.ctx, type, NULL, &result))
        return false;
    *next = ebb_array_data(result);
    ebb_status status = EBB_OK;
    if (is_brief) {
        status = ebb_call_once(program, buffers);
    } else {
        ebb_py_pause pause = ebb_py_release_gil();
        status = ebb_call_once(program, buffers);
        ebb_py_acquire_gil(pause, status == EBB_ERR_NOMEM ? EBB_OK : status);
    }
    if (status)
        ebb_array_release(result);
    *out = status ? NULL : ebb_py_wrap(result);
    return !status || PyErr_Occurred();
}

static PyObject *share(ebb_array *operand, ebb_type type, int64_t offset) {
    return offset == TRANSPOSED ? ebb_py_wrap_transposed(operand, type)
                                : ebb_py_wrap_part(operand, type, offset);
}

/* An array may have the type of one that was transposed, and yet borrow its memory. */
static bool can_share(const ebb_array *operand, int64_t offset) {
    return offset != TRANSPOSED || !ebb_array_is_wrapped(ebb_array_holder(operand));
}

bool ebb_py_take_shortcut(ebb_py_spelled_call *call, const void *operation, PyObject *const *args,
                          size_t nargs, uint32_t operands, PyObject **out) {
    if (!spell_call(call, operation, args, nargs, operands))
        return false;
    const shortcut *known = places_for(call);
    if (!serves(known, call) && !serves(++known, call))
        return false;
    if (known->part_offset != COMPUTED) {
        if (!can_share(call->arrays[known->inputs[0]], known->part_offset))
            return false;
        int64_t shape[MOST_AXES];
        ebb_type type = known->type;
        type.shape = memcpy(shape, known->shape, sizeof shape);
        *out = share(call->arrays[known->inputs[0]], type, known->part_offset);
        return true;
    }
    ebb_program *program = ebb_redeem(ebb_py.ctx, &known->ticket);
    /* A list may lose its arrays while the GIL is free. */
    unsigned nheld = program && !known->ticket.is_brief ? call->narrays : 0;
    for (unsigned i = 0; i < nheld; i++)
        ebb_array_retain(call->arrays[i]);
    bool is_done = program && run_program(known, program, call, out);
    for (unsigned i = 0; i < nheld; i++)
        ebb_array_release(call->arrays[i]);
    ebb_program_release(program);
    return is_done;
}

static void note_shortcut(const ebb_py_spelled_call *call, const ebb_closure *f, int64_t offset) {
    shortcut made = {.nwords = (uint8_t)call->nwords,
                     .ninputs = (uint8_t)f->ncaptures,
                     .type = ebb_closure_output_type(f, 0),
                     .part_offset = offset};
    if (made.type.rank > MOST_AXES || f->ncaptures > call->narrays)
        return;
    for (size_t i = 0; i < f->ncaptures; i++)
        while (call->arrays[made.inputs[i]] != f->captures[i].array)
            if (++made.inputs[i] == call->narrays)
                return;
    if (offset == COMPUTED && !ebb_ticket_for(f->body, &made.ticket))
        return;
    for (int axis = 0; axis < made.type.rank; axis++)
        made.shape[axis] = made.type.shape[axis];
    memcpy(made.words, call->words, call->nwords * sizeof *call->words);
    shortcut *places = places_for(call);
    if (!serves(places, call))
        places[1] = places[0];
    places[0] = made;
}

/* How many bytes into its operand a slice starts, if its elements are adjacent there; else -1. */
static int64_t slice_offset(const ebb_body *body, const ebb_node *node) {
    ebb_type whole = body->nodes[node->in[0]].type;
    int64_t offset = 0;
    bool started = false;
    for (int axis = 0; axis < whole.rank; axis++) {
        const ebb_node *start = &body->nodes[node->in[1 + axis]];
        int64_t length = node->type.shape[axis];
        if (start->prim->op != EBB_OP_LITERAL || start->params[0] < 0 ||
            start->params[0] > whole.shape[axis] - length ||
            (length > 1 && node->params[axis] != 1) || (started && length != whole.shape[axis]))
            return -1;
        started |= length > 1;
        offset = offset * whole.shape[axis] + start->params[0];
    }
    return offset * (int64_t)ebb_dtype_bytes(whole.dtype);
}

/* The same for the result of a body and its input, through any reshapes and slices. */
static int64_t part_offset(const ebb_body *body) {
    int64_t total = 0;
    if (body->ninputs != 1 || body->has_effects)
        return COMPUTED;
    if (ebb_py_only_transposes(body))
        return TRANSPOSED;
    for (const ebb_node *node = &body->nodes[body->outputs[0]]; node != body->nodes;
         node = &body->nodes[node->in[0]]) {
        ebb_opcode op = node->prim->op;
        bool only_adds_axes =
            op == EBB_OP_BROADCAST &&
            ebb_type_size(node->type) == ebb_type_size(body->nodes[node->in[0]].type);
        int64_t offset = op == EBB_OP_SLICE                       ? slice_offset(body, node)
                         : op == EBB_OP_RESHAPE || only_adds_axes ? 0
                                                                  : -1;
        if (offset < 0)
            return COMPUTED;
        total += offset;
    }
    return total;
}

PyObject *ebb_py_run_eager(const ebb_closure *f, const ebb_py_spelled_call *call) {
    int64_t offset =
        f->ncaptures == 1 && !ebb_profiling(ebb_py.ctx) ? part_offset(f->body) : COMPUTED;
    PyObject *result = NULL;
    if (offset != COMPUTED && !can_share(f->captures[0].array, offset))
        offset = COMPUTED;
    if (offset != COMPUTED) {
        result = share(f->captures[0].array, ebb_closure_output_type(f, 0), offset);
    } else {
        PyObject *results = ebb_py_run(f, NULL, NULL);
        result = results ? Py_NewRef(PyTuple_GetItem(results, 0)) : NULL;
        Py_XDECREF(results);
    }
    if (result && call && call->nwords)
        note_shortcut(call, f, offset);
    return result;
}

EBB_PY_SETUP(shortcut) {
    const char *const names[] = {"start", "stop", "step"};
    for (int i = 0; i < 3; i++)
        if (!(slice_fields[i] = PyUnicode_InternFromString(names[i])))
            return false;
    return true;
}
