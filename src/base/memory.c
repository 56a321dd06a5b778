#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#include "base/context.h"
#include "base/error.h"
#include "base/platform.h"

/* From this size a block has its own mapping, so freeing it gives the memory back at once. */
#define MAPPED_BYTES ((size_t)2 << 20)
#define MAX_BYTES ((size_t)1 << 55)

typedef struct {
    ebb_context *ctx;
    uint64_t bytes : 56; /* This header included. */
    uint64_t kind : 8;
} block_header;

bool ebb_inject_fault(ebb_context *ctx, int64_t nth, bool persist) {
    ctx->ledger.fault_persists = persist;
    ctx->ledger.fault_countdown = nth;
    return atomic_exchange(&ctx->ledger.fault_fired, false);
}

bool ebb_fault_due(ebb_context *ctx) {
    ebb_ledger *ledger = &ctx->ledger;
    if (atomic_load_explicit(&ledger->fault_countdown, memory_order_relaxed) <= 0)
        return false;
    if (atomic_fetch_sub(&ledger->fault_countdown, 1) != 1)
        return false;
    if (ledger->fault_persists)
        ledger->fault_countdown = 1;
    ledger->fault_fired = true;
    return true;
}

static ebb_status out_of_memory(size_t bytes) {
    return ebb_fail(EBB_ERR_NOMEM, "out of memory: %zu bytes could not be allocated", bytes);
}

ebb_status ebb_charge(ebb_context *ctx, ebb_memory_kind kind, size_t bytes) {
    ebb_ledger *ledger = &ctx->ledger;
    if (bytes > MAX_BYTES || ebb_fault_due(ctx))
        return out_of_memory(bytes);
    if (kind != EBB_MEM_CONTEXT) {
        size_t live = atomic_fetch_add(&ledger->live, bytes) + bytes;
        size_t limit = ledger->limit;
        if (limit && live > limit) {
            ledger->live -= bytes;
            return ebb_fail(EBB_ERR_NOMEM,
                            "out of memory: %zu more bytes on top of %zu would pass the limit of "
                            "%zu",
                            bytes, live - bytes, limit);
        }
        size_t peak = ledger->peak;
        while (live > peak && !atomic_compare_exchange_weak(&ledger->peak, &peak, live)) {
        }
    }
    ledger->live_by_kind[kind] += bytes;
    return EBB_OK;
}

void ebb_refund(ebb_context *ctx, ebb_memory_kind kind, size_t bytes) {
    if (kind != EBB_MEM_CONTEXT)
        ctx->ledger.live -= bytes;
    ctx->ledger.live_by_kind[kind] -= bytes;
}

void *ebb_alloc(ebb_context *ctx, ebb_memory_kind kind, size_t bytes) {
    size_t total = bytes > MAX_BYTES ? bytes : bytes + sizeof(block_header);
    if (ebb_charge(ctx, kind, total))
        return NULL;
    block_header *header = total >= MAPPED_BYTES ? ebb_map_data(total) : malloc(total);
    if (!header) {
        ebb_refund(ctx, kind, total);
        out_of_memory(bytes);
        return NULL;
    }
    *header = (block_header){.ctx = ctx, .bytes = total, .kind = kind};
    return header + 1;
}

void *ebb_calloc(ebb_context *ctx, ebb_memory_kind kind, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes))
        bytes = SIZE_MAX;
    void *block = ebb_alloc(ctx, kind, bytes);
    if (block && bytes < MAPPED_BYTES) /* Fresh mappings are zero already. */
        memset(block, 0, bytes);
    return block;
}

void ebb_free(void *block) {
    if (!block)
        return;
    block_header *header = (block_header *)block - 1;
    size_t total = header->bytes;
    ebb_refund(header->ctx, (ebb_memory_kind)header->kind, total);
    if (total >= MAPPED_BYTES)
        ebb_unmap_data(header, total);
    else
        free(header);
}

bool ebb_reserve(ebb_context *ctx, ebb_memory_kind kind, void *items, size_t *capacity,
                 size_t needed, size_t item_bytes) {
    if (needed <= *capacity)
        return true;
    size_t grown = *capacity < 8 ? 16 : 2 * *capacity;
    if (grown < needed)
        grown = needed;
    size_t bytes = 0;
    if (__builtin_mul_overflow(grown, item_bytes, &bytes))
        bytes = SIZE_MAX;
    void *block = ebb_alloc(ctx, kind, bytes);
    if (!block)
        return false;
    void *old = NULL;
    memcpy(&old, items, sizeof old);
    if (old)
        memcpy(block, old, *capacity * item_bytes);
    ebb_free(old);
    memcpy(items, &block, sizeof block);
    *capacity = grown;
    return true;
}

size_t ebb_live_bytes(const ebb_context *ctx) {
    return ctx->ledger.live;
}

size_t ebb_peak_bytes(const ebb_context *ctx) {
    return ctx->ledger.peak;
}

void ebb_set_memory_limit(ebb_context *ctx, size_t bytes) {
    ctx->ledger.limit = bytes;
}
