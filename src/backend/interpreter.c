#include "backend/interpreter.h"

#include <string.h>

#include "base/context.h"
#include "base/error.h"

enum { STEP_KERNEL = LIR_OP_COUNT, STEP_COPY, STEP_WIDEN, STEP_CUT, STEP_RETURN };

typedef union __attribute__((may_alias)) {
    int64_t i64;
    uint32_t u32;
    uint8_t flag;
    double f64;
    float f32;
} word;

static size_t value_bytes(const interpreter_step *step) {
    return (size_t)step->lanes * step->element_bytes;
}

static bool needs_storage(lir_op op) {
    switch (op) {
    case LIR_NOP:
    case LIR_BITCAST:
    case LIR_STORE:
    case LIR_SCATTER:
    case LIR_SET: return false;
    default: return op < LIR_LOOP || op == LIR_CALL;
    }
}

static void specialise(interpreter_step *step, const lir_ins *ins, const interpreter_step *steps) {
    const interpreter_step *a = &steps[ins->a], *b = &steps[ins->b];
    switch (ins->op) {
    case LIR_BITCAST: step->out = a->out; break;
    case LIR_MATH:
        step->libm = ebb_libm_function(ins);
        step->aux = ins->b != 0;
        break;
    case LIR_ANY: step->imm = a->lanes; break;
    case LIR_LOAD: step->op = ins->aux ? STEP_WIDEN : LIR_LOAD; break;
    case LIR_STORE: step->op = ins->aux ? STEP_CUT : LIR_STORE; break;
    case LIR_GATHER:
    case LIR_SCATTER: step->index_bytes = b->element_bytes; break;
    case LIR_SET:
        step->op = STEP_COPY;
        step->out = a->out;
        step->a = b->out;
        step->imm = (int64_t)value_bytes(a);
        break;
    case LIR_GET:
        step->op = STEP_COPY;
        step->imm = (int64_t)value_bytes(a);
        break;
    default: {
        lane_kernel *kernel = ebb_lane_kernel(ins, (ebb_dtype)a->type);
        if (kernel) {
            step->op = STEP_KERNEL;
            step->kernel = kernel;
        }
    }
    }
}

/* LOOP and IF get the position of their end, END_LOOP and BREAK_IF that of their LOOP. While a
 * block is open, its first step names the block around it. Returns the innermost open block. */
static uint32_t link_blocks(interpreter_step *steps, uint32_t here, uint32_t open) {
    switch (steps[here].op) {
    case LIR_LOOP:
    case LIR_IF: steps[here].imm = open; return here;
    case LIR_BREAK_IF: steps[here].imm = open; return open;
    case LIR_END_LOOP:
    case LIR_END_IF: {
        uint32_t outer = (uint32_t)steps[open].imm;
        steps[open].imm = here;
        steps[here].imm = open;
        return outer;
    }
    default: return open;
    }
}

ebb_status ebb_interpreter_prepare(const lir_function *function, interpreter_step *steps,
                                   size_t *frame_bytes) {
    size_t words = 1; /* The first holds the 0 that a missing index reads. */
    uint32_t open = 0;
    steps[0] = (interpreter_step){.op = LIR_NOP};
    for (uint32_t i = 1; i < function->length; i++) {
        const lir_ins *ins = &function->code[i];
        interpreter_step *step = &steps[i];
        if (ins->op == LIR_NOP) {
            *step = steps[0];
            continue;
        }
        *step = (interpreter_step){.op = ins->op,
                                   .type = ins->type,
                                   .lanes = ins->lanes,
                                   .aux = ins->aux,
                                   .element_bytes = (uint8_t)lir_element_bytes(ins->type),
                                   .out = (uint32_t)words,
                                   .a = steps[ins->a].out,
                                   .b = steps[ins->b].out,
                                   .c = steps[ins->c].out,
                                   .imm = ins->imm};
        if (needs_storage((lir_op)ins->op))
            words += value_bytes(step) > sizeof(word) ? value_bytes(step) / sizeof(word) : 1;
        specialise(step, ins, steps);
        open = link_blocks(steps, i, open);
    }
    steps[function->length] = (interpreter_step){.op = STEP_RETURN};
    *frame_bytes = words * sizeof(word);
    if (words > UINT32_MAX)
        return ebb_fail(EBB_ERR_LIMIT, "a program of %u instructions is too large to interpret",
                        function->length);
    return EBB_OK;
}

/* Spares a single element the call to memcpy. */
static inline void copy(void *to, const void *from, size_t bytes) {
    if (bytes == 8)
        memcpy(to, from, 8);
    else if (bytes == 4)
        memcpy(to, from, 4);
    else if (bytes == 1)
        memcpy(to, from, 1);
    else
        memcpy(to, from, bytes);
}

static void fill(const interpreter_step *step, char *out) {
    word element = {.i64 = step->imm};
    if (step->element_bytes == 4)
        element.u32 = (uint32_t)step->imm;
    else if (step->element_bytes == 1)
        element.flag = (uint8_t)step->imm;
    for (size_t at = 0; at < value_bytes(step); at += step->element_bytes)
        copy(out + at, &element, step->element_bytes);
}

/* In wrapping integers: the base alone need not point at anything. */
static inline void *address(const interpreter_step *step, const word *base, int64_t index,
                            size_t scale) {
    return (void *)(uintptr_t)((uint64_t)base->i64 + (uint64_t)index * scale + (uint64_t)step->imm);
}

static void move_lanes(const interpreter_step *step, word *frame) {
    size_t bytes = step->element_bytes, scale = step->aux ? 1 : bytes;
    const word *indices = &frame[step->b];
    for (size_t lane = 0; lane < step->lanes; lane++) {
        int32_t narrow = 0;
        memcpy(&narrow, (const char *)indices + 4 * lane, 4);
        int64_t index = step->index_bytes == 8 ? indices[lane].i64 : narrow;
        void *element = address(step, &frame[step->a], index, scale);
        if (step->op == LIR_GATHER)
            copy((char *)&frame[step->out] + lane * bytes, element, bytes);
        else
            copy(element, (char *)&frame[step->c] + lane * bytes, bytes);
    }
}

static void move_narrow(const interpreter_step *step, word *frame) {
    uint8_t *bytes = address(step, &frame[step->a], frame[step->b].i64, step->aux);
    uint16_t *pairs = (void *)bytes;
    char *words = (char *)&frame[step->op == STEP_WIDEN ? step->out : step->c];
    for (size_t lane = 0; lane < step->lanes; lane++, words += 4) {
        uint32_t x = 0;
        if (step->op == STEP_WIDEN) {
            x = step->aux == 1 ? bytes[lane] : pairs[lane];
            memcpy(words, &x, 4);
            continue;
        }
        memcpy(&x, words, 4);
        if (step->aux == 1)
            bytes[lane] = (uint8_t)x;
        else
            pairs[lane] = (uint16_t)x;
    }
}

static void shuffle(const interpreter_step *step, char *out, const char *a, const char *b) {
    size_t bytes = step->element_bytes;
    for (int i = 0, lanes = step->lanes; i < lanes; i++) {
        int from = LIR_SHUFFLED(step->aux, lanes, i);
        copy(out + (size_t)i * bytes, (from < lanes ? a : b) + (size_t)(from & (lanes - 1)) * bytes,
             bytes);
    }
}

static void call_libm(const interpreter_step *step, word *out, const word *a, const word *b) {
    bool binary = step->aux;
    if (step->type == EBB_F64)
        out->f64 = binary ? ((double (*)(double, double))step->libm)(a->f64, b->f64)
                          : ((double (*)(double))step->libm)(a->f64);
    else
        out->f32 = binary ? ((float (*)(float, float))step->libm)(a->f32, b->f32)
                          : ((float (*)(float))step->libm)(a->f32);
}

int64_t ebb_interpret(const interpreter_step *steps, const int64_t params[LIR_NPARAMS],
                      void *memory) {
    word *frame = memory;
    frame[0].i64 = 0;
    for (const interpreter_step *step = steps;; step++) {
        word *out = &frame[step->out], *a = &frame[step->a], *b = &frame[step->b];
        if (step->op == STEP_KERNEL) {
            step->kernel(out, a, b, &frame[step->c], step->lanes);
            continue;
        }
        size_t bytes = value_bytes(step);
        switch (step->op) {
        case STEP_RETURN: return 0;
        case STEP_COPY: copy(out, a, (size_t)step->imm); break;
        case LIR_CONST: fill(step, (char *)out); break;
        case LIR_PARAM: out->i64 = params[step->imm]; break;
        case LIR_MATH: call_libm(step, out, a, b); break;
        case LIR_HALF: copy(out, (char *)a + step->aux * bytes, bytes); break;
        case LIR_JOIN:
            copy(out, a, bytes / 2);
            copy((char *)out + bytes / 2, b, bytes / 2);
            break;
        case LIR_SHUFFLE: shuffle(step, (char *)out, (char *)a, (char *)b); break;
        case LIR_ANY: out->flag = memchr(a, 1, (size_t)step->imm) != NULL; break;
        case LIR_LOAD: copy(out, address(step, a, b->i64, step->element_bytes), bytes); break;
        case LIR_STORE:
            copy(address(step, a, b->i64, step->element_bytes), &frame[step->c], bytes);
            break;
        case STEP_WIDEN:
        case STEP_CUT: move_narrow(step, frame); break;
        case LIR_GATHER:
        case LIR_SCATTER: move_lanes(step, frame); break;
        case LIR_BREAK_IF: step = a->flag ? &steps[steps[step->imm].imm] : step; break;
        case LIR_END_LOOP: step = &steps[step->imm]; break;
        case LIR_IF: step = a->flag ? step : &steps[step->imm]; break;
        case LIR_CALL: out->i64 = step->helper(a->i64, b->i64, frame[step->c].i64); break;
        case LIR_RETURN_IF:
            if (a->i64)
                return a->i64;
            break;
        case LIR_POLL: {
            ebb_status status = a->i64 ? ebb_attend((ebb_context *)(intptr_t)step->imm) : EBB_OK;
            if (status)
                return status;
            break;
        }
        default: break;
        }
    }
}
