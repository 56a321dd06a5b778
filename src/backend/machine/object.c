/* Compiling a set of functions, and installing them in executable pages. */
#include "backend/native.h"

#include <string.h>

#include "backend/machine/target.h"
#include "base/memory.h"
#include "base/processor.h"
#include "base/profile.h"

const mir_target *ebb_native_target(void) {
#if defined(__x86_64__) && defined(__LP64__) && !defined(__CYGWIN__)
    int bits = ebb_vector_bits();
    return bits == 512 ? &ebb_avx512_target : bits ? &ebb_avx2_target : NULL;
#elif defined(__AARCH64EL__) && defined(__LP64__) && !defined(__arm64e__)
    return &ebb_arm64_target;
#else
    return NULL;
#endif
}

/* Clang's check of function types reads a signature that generated code does not have. */
#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
int64_t
ebb_native_call(const void *start, const int64_t params[LIR_NPARAMS], void *frame) {
    return ((int64_t(*)(const int64_t *, void *))start)(params, frame);
}

/* The functions follow one another, and the first starts at `first`. */
static ebb_status install(const mir_object *object, size_t first, entry_point *entries,
                          size_t nfunctions, code_block *out) {
    size_t row = (size_t)object->target->vector_bytes,
           pool_bytes = ebb_round_up(object->pool_bytes, 64);
    size_t code_bytes = mir_position(&object->code);
    ebb_status status = ebb_code_open(object->ctx, pool_bytes + code_bytes, out);
    if (status)
        return status;
    uint8_t *origin = out->start + pool_bytes;
    for (size_t at = 0; at < object->pool_bytes; at += row)
        memcpy(origin - at - row, object->pool + at, row);
    memcpy(origin, object->code.start, code_bytes);
    for (size_t i = 0; i < nfunctions; i++) {
        entries[i].start = origin + first;
        first += entries[i].code_bytes;
    }
    if ((status = ebb_code_seal(out))) {
        ebb_code_free(out);
        *out = (code_block){0};
    }
    return status;
}

ebb_status ebb_native_compile(ebb_context *ctx, const mir_target *target,
                              const lir_function *functions, size_t nfunctions,
                              entry_point *entries, code_block *out) {
    mir_function machine = {.ctx = ctx, .target = target};
    mir_object object = {.ctx = ctx, .target = target};
    ebb_status status = ebb_mir_make_room(&object, 0, NODE_CODE_BYTES);
    if (!status) {
        target->begin(&object);
        target->align(&object.code);
    }
    size_t first = status ? 0 : mir_position(&object.code);
    for (size_t i = 0; i < nfunctions && !status; i++) {
        size_t start = mir_position(&object.code);
        if (!(status = ebb_mir_select(&functions[i], &machine)) &&
            !(status = ebb_mir_find_uses(&machine)))
            status = ebb_mir_emit(&machine, &object, &entries[i].frame_bytes);
        entries[i].code_bytes = mir_position(&object.code) - start;
    }
    ebb_free(machine.nodes);
    if (!status) {
        ebb_span span;
        bool profiled = ebb_span_begin(ctx, &span);
        status = install(&object, first, entries, nfunctions, out);
        if (profiled)
            ebb_span_end(&span, &(ebb_span_label){.name = "map pages"});
    }
    ebb_free(object.code.start);
    ebb_free(object.pool);
    return status;
}
