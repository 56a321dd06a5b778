#include "base/spare.h"

#include <pthread.h>
#include <string.h>

#include "base/clock.h"
#include "base/context.h"
#include "base/platform.h"
#include "base/threads.h"

enum {
    MOST_BLOCKS = 32,
    MOST_BYTES = 128 << 20,
    MOST_BYTES_BESIDE_NEW = 16 << 20, /* So the spares raise the process's peak by no more. */
    SWEEP_NS = 100000000              /* A block that two sweeps find unused is unmapped. */
};

typedef struct {
    ebb_context *ctx;
    void *start;
    size_t bytes;
    bool was_seen;
} spare_block;

/* The list is the process's, so that one thread can sweep it and a fork can find that thread. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t emptied = PTHREAD_COND_INITIALIZER, swept = PTHREAD_COND_INITIALIZER;
static spare_block blocks[MOST_BLOCKS]; /* The oldest come first. */
static size_t nblocks, total_bytes;
static pthread_t sweeper;
static enum { ABSENT, SWEEPING, FINISHED } sweeper_state;

/* Eight sizes to each doubling, so that nearly equal requests share blocks. */
static size_t mapped_size(size_t bytes) {
    return ebb_round_up(bytes, (size_t)1 << (60 - __builtin_clzll(bytes)));
}

static spare_block remove_block(size_t index) {
    spare_block block = blocks[index];
    memmove(blocks + index, blocks + index + 1, (--nblocks - index) * sizeof *blocks);
    total_bytes -= block.bytes;
    ebb_refund(block.ctx, EBB_MEM_SPARE, block.bytes);
    return block;
}

static void unmap_block(size_t index) {
    spare_block block = remove_block(index);
    ebb_unmap_data(block.start, block.bytes);
}

static void *sweep(void *unused) {
    pthread_mutex_lock(&mutex);
    while (nblocks) {
        struct timespec time = ebb_time_after(CLOCK_REALTIME, SWEEP_NS);
        pthread_cond_timedwait(&emptied, &mutex, &time);
        while (nblocks && blocks[0].was_seen)
            unmap_block(0);
        for (size_t i = 0; i < nblocks; i++)
            blocks[i].was_seen = true;
        pthread_cond_broadcast(&swept);
    }
    sweeper_state = FINISHED;
    pthread_cond_broadcast(&swept);
    pthread_mutex_unlock(&mutex);
    return unused;
}

static void reap_sweeper(void) {
    if (sweeper_state != FINISHED)
        return;
    pthread_join(sweeper, NULL);
    sweeper_state = ABSENT;
}

/* Those of every context, if `ctx` is NULL. If none are left, the sweeper has ended on return. */
static void unmap_blocks_of(const ebb_context *ctx) {
    for (;;) {
        for (size_t i = nblocks; i--;)
            if (!ctx || blocks[i].ctx == ctx)
                unmap_block(i);
        if (nblocks || sweeper_state != SWEEPING)
            break;
        pthread_cond_signal(&emptied);
        pthread_cond_wait(&swept, &mutex);
    }
    reap_sweeper();
}

/* A child has no sweeper, and Python warns of a fork in a process that has threads. */
static void before_fork(void) {
    pthread_mutex_lock(&mutex);
    unmap_blocks_of(NULL);
}

static void after_fork(void) {
    pthread_mutex_unlock(&mutex);
}

void ebb_guard_spare_blocks_at_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork);
}

/* Rather than unmap pages only to have others cleared. The rest of the block stays spare. */
static void *cut_from_larger(ebb_context *ctx, size_t bytes) {
    spare_block *best = NULL;
    for (spare_block *block = blocks; block < blocks + nblocks; block++)
        if (block->ctx == ctx && block->bytes > bytes && (!best || block->bytes < best->bytes))
            best = block;
    if (!best)
        return NULL;
    void *start = best->start;
    best->start = (char *)start + bytes;
    best->bytes -= bytes;
    total_bytes -= bytes;
    ebb_refund(ctx, EBB_MEM_SPARE, bytes);
    return start;
}

void *ebb_take_block(ebb_context *ctx, size_t bytes, bool *is_zero) {
    bytes = mapped_size(bytes);
    void *start = NULL;
    pthread_mutex_lock(&mutex);
    for (size_t i = nblocks; !start && i--;)
        if (blocks[i].bytes == bytes && blocks[i].ctx == ctx)
            start = remove_block(i).start;
    if (!start && total_bytes > MOST_BYTES_BESIDE_NEW)
        start = cut_from_larger(ctx, bytes);
    while (!start && total_bytes > MOST_BYTES_BESIDE_NEW)
        unmap_block(0);
    pthread_mutex_unlock(&mutex);
    *is_zero = !start;
    return start ? start : ebb_map_data(bytes);
}

static bool is_being_swept(void) {
    reap_sweeper();
    if (sweeper_state == ABSENT && ebb_start_quiet_thread(&sweeper, NULL, sweep, NULL))
        sweeper_state = SWEEPING;
    return sweeper_state == SWEEPING;
}

void ebb_return_block(ebb_context *ctx, void *start, size_t bytes) {
    bytes = mapped_size(bytes);
    pthread_mutex_lock(&mutex);
    bool keeps = bytes <= MOST_BYTES && ebb_spare_fits(ctx, bytes) && is_being_swept();
    if (keeps) {
        while (nblocks == MOST_BLOCKS || total_bytes + bytes > MOST_BYTES)
            unmap_block(0);
        blocks[nblocks++] = (spare_block){ctx, start, bytes, false};
        total_bytes += bytes;
        ctx->ledger.live_by_kind[EBB_MEM_SPARE] += bytes;
    }
    pthread_mutex_unlock(&mutex);
    if (!keeps)
        ebb_unmap_data(start, bytes);
}

void ebb_unmap_spare_blocks(ebb_context *ctx) {
    pthread_mutex_lock(&mutex);
    unmap_blocks_of(ctx);
    pthread_mutex_unlock(&mutex);
}
