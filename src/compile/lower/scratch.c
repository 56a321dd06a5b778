/* Planning scratch memory: a buffer's bytes are reused as soon as its last reader has run. */
#include "compile/lower/access.h"
#include "graph/profiled.h"

enum { ALIGNMENT = 64 };

/* Beyond any memory, yet small enough that sums of sizes cannot wrap. */
#define IMPOSSIBLE_BYTES ((size_t)1 << 58)

/* In order of offset. A released buffer serves as its own gap. */
struct scratch_gap {
    buffer space;
    struct scratch_gap *next;
};

static size_t take_bytes(scratch_pool *pool, size_t bytes) {
    for (struct scratch_gap **link = &pool->gaps; *link; link = &(*link)->next) {
        buffer *gap = &(*link)->space;
        if (gap->bytes < bytes)
            continue;
        size_t offset = gap->offset;
        gap->offset += bytes;
        gap->bytes -= bytes;
        if (!gap->bytes)
            *link = (*link)->next;
        return offset;
    }
    size_t offset = pool->top;
    pool->top += offset < IMPOSSIBLE_BYTES ? bytes : 0;
    if (pool->top > pool->peak)
        pool->peak = pool->top;
    return offset;
}

static void give_back(buffer *space) {
    scratch_pool *pool = space->pool;
    struct scratch_gap *gap = (struct scratch_gap *)space, **link = &pool->gaps;
    while (*link && (*link)->space.offset + (*link)->space.bytes < space->offset)
        link = &(*link)->next;
    while (*link && (*link)->space.offset <= space->offset + space->bytes) {
        const buffer *neighbour = &(*link)->space;
        if (neighbour->offset < space->offset)
            space->offset = neighbour->offset;
        space->bytes += neighbour->bytes;
        *link = (*link)->next;
    }
    if (space->offset + space->bytes == pool->top) {
        pool->top = space->offset;
    } else {
        gap->next = *link;
        *link = gap;
    }
}

static buffer *new_buffer(lowering *lw) {
    struct scratch_gap *gap = ebb_lowering_alloc(lw, 1, sizeof *gap);
    gap->space.mask_depth = lw->mask_depth;
    return &gap->space;
}

place ebb_new_shared_place(lowering *lw, ebb_dtype dtype, int64_t size) {
    buffer *space = new_buffer(lw);
    space->pool = lw->pool;
    space->bytes = ebb_round_up((size_t)(size ? size : 1) * ebb_dtype_bytes(dtype), ALIGNMENT);
    space->offset = take_bytes(lw->pool, space->bytes);
    space->readers = 1;
    lir_ref offset = ebb_index_constant(lw, (int64_t)space->offset);
    return (place){.base = ebb_lir_binary(lw->b, LIR_ADD, lw->pool->base, offset),
                   .dtype = ebb_machine_type(dtype),
                   .buffer = space};
}

place ebb_new_place(lowering *lw, ebb_dtype dtype, int64_t size) {
    place at = ebb_new_shared_place(lw, dtype, size * lw->members);
    at.interleaved = lw->members > 1;
    return at;
}

place ebb_as_destination(lowering *lw, place at) {
    buffer *space = new_buffer(lw);
    if (at.buffer)
        space->mask_depth = at.buffer->mask_depth;
    at.buffer = space;
    return at;
}

static void release_if_unused(buffer *space) {
    if (space->pool && !space->readers && !space->holds)
        give_back(space);
}

void ebb_add_reader(place at) {
    if (at.buffer)
        at.buffer->readers++;
}

void ebb_drop_reader(place at) {
    if (at.buffer) {
        at.buffer->readers--;
        release_if_unused(at.buffer);
    }
}

void ebb_hold(place at) {
    at.buffer->holds++;
}

void ebb_unhold(place at) {
    at.buffer->holds--;
    release_if_unused(at.buffer);
}

place ebb_place_for(frame *f, uint32_t index) {
    const node_plan *plan = &f->plan.nodes[index];
    if (plan->output && !plan->small) {
        const destination *wanted = &f->destinations[plan->output - 1];
        const buffer *space = wanted->at.buffer;
        if (space && !space->readers && space->holds == wanted->holds &&
            (!wanted->at.narrow_bytes || plan->role == ROLE_FUSED ||
             f->body->nodes[index].prim->op == EBB_OP_CONCAT)) {
            ebb_add_reader(wanted->at);
            return wanted->at;
        }
    }
    place made = ebb_new_place(f->lw, f->body->nodes[index].type.dtype, plan->size);
    if (!plan->small && ebb_profiling(f->lw->ctx))
        ebb_profile_stored_node(f->body, index, made.buffer->bytes);
    return made;
}
