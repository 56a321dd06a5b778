/* From a simplified body to loop IR. */
#ifndef EBB_COMPILE_LOWER_H
#define EBB_COMPILE_LOWER_H

#include "base/arena.h"
#include "compile/lir.h"
#include "graph/body.h"

typedef struct ebb_held_payload {
    struct ebb_held_payload *next;
    ebb_payload *payload;
} ebb_held_payload;

/* What compiled code points at, and so must live as long as it does. */
typedef struct {
    ebb_arena arena;
    ebb_held_payload *payloads;
} ebb_constants;

void ebb_constants_free(ebb_constants *constants);

/* Functions take the parameters in support.h. Scratch is aligned to 64 bytes. */
typedef struct {
    lir_function *functions;
    size_t nfunctions;
    size_t scratch_bytes, task_scratch_bytes;
} ebb_lowered;

/* For a program that serves `count` callers at once, one on each lane: 2, 4, 8 or 16, or 0 for an
 * ordinary program. Its first `ninputs` inputs and its outputs hold element i of lane l at
 * i * count + l. A lane's bits depend on neither the count nor the other lanes. The body may have
 * no split types, and no kernels but checks. */
typedef struct {
    int count;
    uint32_t ninputs;
} ebb_lanes;

/* `given` is the body before simplifying, whose types the caller's memory has. The functions are
 * allocated in `arena`. `constants` is added to, even on failure. */
ebb_status ebb_lower(const ebb_body *body, const ebb_body *given, ebb_lanes lanes, ebb_arena *arena,
                     ebb_constants *constants, ebb_lowered *out);

#endif
