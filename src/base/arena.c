#include "base/arena.h"

#include <string.h>

/* The largest, with its headers, is one huge page. */
enum { FIRST_CHUNK_BYTES = 960, LARGEST_CHUNK_BYTES = (2 << 20) - 256 };

struct ebb_arena_chunk {
    ebb_arena_chunk *previous;
};

void *ebb_arena_alloc_in_new_chunk(ebb_arena *arena, size_t bytes) {
    bytes = ebb_round_up(bytes > SIZE_MAX / 2 ? SIZE_MAX / 2 : bytes, 8);
    size_t usual = arena->bytes ? 2 * arena->bytes : FIRST_CHUNK_BYTES;
    if (usual > LARGEST_CHUNK_BYTES)
        usual = LARGEST_CHUNK_BYTES;
    size_t room = bytes > usual ? bytes : usual;
    ebb_arena_chunk *chunk = ebb_alloc(arena->ctx, arena->kind, sizeof *chunk + room);
    if (!chunk)
        return NULL;
    chunk->previous = arena->chunks;
    arena->chunks = chunk;
    arena->bytes += room;
    char *start = (char *)(chunk + 1);
    if (room > bytes) {
        arena->next = start + bytes;
        arena->end = start + room;
    }
    return start;
}

void *ebb_arena_calloc(ebb_arena *arena, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes))
        bytes = SIZE_MAX;
    void *block = ebb_arena_alloc(arena, bytes);
    return block ? memset(block, 0, bytes) : NULL;
}

void *ebb_arena_copy(ebb_arena *arena, const void *data, size_t bytes) {
    void *block = ebb_arena_alloc(arena, bytes);
    if (block && bytes)
        memcpy(block, data, bytes);
    return block;
}

void ebb_arena_free(ebb_arena *arena) {
    while (arena->chunks) {
        ebb_arena_chunk *previous = arena->chunks->previous;
        ebb_free(arena->chunks);
        arena->chunks = previous;
    }
    *arena = (ebb_arena){.ctx = arena->ctx, .kind = arena->kind};
}
