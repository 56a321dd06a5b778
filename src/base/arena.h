/* Bump allocation for things that are freed together. */
#ifndef EBB_BASE_ARENA_H
#define EBB_BASE_ARENA_H

#include "base/memory.h"

typedef struct ebb_arena_chunk ebb_arena_chunk;

/* Set `ctx` and `kind`, and zero the rest. */
typedef struct {
    ebb_context *ctx;
    ebb_memory_kind kind;
    char *next, *end;
    ebb_arena_chunk *chunks;
    size_t bytes; /* Of all chunks. */
} ebb_arena;

void *ebb_arena_alloc_in_new_chunk(ebb_arena *arena, size_t bytes);

/* Aligned to 8 bytes. NULL only on failure, with the thread's error set. */
static inline void *ebb_arena_alloc(ebb_arena *arena, size_t bytes) {
    char *start = arena->next;
    /* What is left is a multiple of 8, so rounding up cannot pass the end. */
    if (!start || bytes > (size_t)(arena->end - start))
        return ebb_arena_alloc_in_new_chunk(arena, bytes);
    arena->next = start + ((bytes + 7) & ~(size_t)7);
    return start;
}

void *ebb_arena_calloc(ebb_arena *arena, size_t count, size_t size);
void *ebb_arena_copy(ebb_arena *arena, const void *data, size_t bytes);

/* Leaves the arena empty and usable. */
void ebb_arena_free(ebb_arena *arena);

#endif
