/* Programs by structure, most recently used first. The byte bound keeps the list short. */
#include "base/context.h"
#include "runtime/key.h"
#include "runtime/program.h"

enum { DEFAULT_MAX_BYTES = 4 << 20 };

typedef struct entry {
    struct entry *next;
    uint64_t hash;
    uint64_t matched_serial; /* The last body found equal, which need not be compared again. */
    ebb_compile_options options;
    ebb_key key;
    ebb_program *program;
    size_t bytes;
} entry;

struct ebb_cache {
    ebb_evictable evictable;
    ebb_context *ctx;
    entry *entries;
    size_t max_bytes;
    atomic_size_t bytes, compilations;
};

static void free_entries(void *list) {
    for (entry *next = NULL, *gone = list; gone; gone = next) {
        next = gone->next;
        ebb_program_release(gone->program);
        ebb_free(gone->key.words);
        ebb_free(gone);
    }
}

/* Under the lock. */
static void *detach_entries(ebb_evictable *evictable) {
    ebb_cache *cache = (ebb_cache *)evictable;
    entry *entries = cache->entries;
    cache->entries = NULL;
    cache->bytes = 0;
    return entries;
}

ebb_status ebb_cache_new(ebb_context *ctx, size_t max_bytes, ebb_cache **out) {
    *out = ebb_alloc(ctx, EBB_MEM_PROGRAMS, sizeof **out);
    if (!*out)
        return EBB_ERR_NOMEM;
    **out = (ebb_cache){.evictable = {.detach = detach_entries, .release = free_entries},
                        .ctx = ctx,
                        .max_bytes = max_bytes ? max_bytes : DEFAULT_MAX_BYTES};
    ebb_evictable_add(ctx, &(*out)->evictable);
    return EBB_OK;
}

void ebb_cache_clear(ebb_cache *cache) {
    ebb_lock();
    void *entries = detach_entries(&cache->evictable);
    ebb_unlock();
    free_entries(entries);
}

void ebb_cache_free(ebb_cache *cache) {
    if (!cache)
        return;
    ebb_evictable_remove(&cache->evictable);
    free_entries(cache->entries);
    ebb_free(cache);
}

size_t ebb_cache_bytes(const ebb_cache *cache) {
    return cache->bytes;
}

size_t ebb_cache_compilations(const ebb_cache *cache) {
    return cache->compilations;
}

static bool serves(const entry *candidate, const ebb_body *body, ebb_compile_options options) {
    return candidate->hash == body->hash && candidate->options.backend == options.backend &&
           candidate->options.float_checks == options.float_checks &&
           candidate->options.lanes.count == options.lanes.count &&
           candidate->options.lanes.ninputs == options.lanes.ninputs &&
           candidate->program->ctx == body->ctx &&
           (candidate->matched_serial == body->serial || ebb_key_matches(candidate->key, body));
}

static ebb_program *find(ebb_cache *cache, const ebb_body *body, ebb_compile_options options) {
    ebb_program *program = NULL;
    ebb_lock();
    entry **link = &cache->entries;
    while (*link && !serves(*link, body, options))
        link = &(*link)->next;
    entry *found = *link;
    if (found) {
        *link = found->next;
        found->next = cache->entries;
        cache->entries = found;
        found->matched_serial = body->serial;
        program = ebb_program_retain(found->program);
    }
    ebb_unlock();
    return program;
}

static void insert(ebb_cache *cache, entry *newest) {
    entry *evicted = NULL;
    ebb_lock();
    newest->next = cache->entries;
    cache->entries = newest;
    cache->bytes += newest->bytes;
    if (cache->bytes > cache->max_bytes) {
        entry *last = newest;
        size_t kept = newest->bytes;
        for (; last->next && kept + last->next->bytes <= cache->max_bytes; last = last->next)
            kept += last->next->bytes;
        evicted = last->next;
        last->next = NULL;
        cache->bytes = kept;
    }
    ebb_unlock();
    free_entries(evicted);
}

ebb_status ebb_cache_get(ebb_cache *cache, ebb_body *body, ebb_compile_options options,
                         ebb_program **out) {
    *out = find(cache, body, options);
    if (*out)
        return EBB_OK;
    entry *newest = ebb_alloc(cache->ctx, EBB_MEM_PROGRAMS, sizeof *newest);
    if (!newest)
        return EBB_ERR_NOMEM;
    *newest = (entry){.hash = body->hash, .matched_serial = body->serial, .options = options};
    ebb_status status = ebb_key_of(body, &newest->key);
    if (!status)
        status = ebb_compile(body, options, false, &newest->program);
    if (status) {
        free_entries(newest);
        return status;
    }
    newest->bytes = sizeof *newest + newest->key.count * sizeof(uint64_t) + newest->program->bytes;
    *out = ebb_program_retain(newest->program);
    cache->compilations++;
    insert(cache, newest);
    return EBB_OK;
}
