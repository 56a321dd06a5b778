#include "base/context.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/platform.h"
#include "base/processor.h"
#include "base/spare.h"
#include "base/tracking.h"

enum { MAX_THREADS = 1024 };

static pthread_mutex_t process_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t fork_handlers = PTHREAD_ONCE_INIT;
static _Thread_local bool holds_lock;

void ebb_lock(void) {
    pthread_mutex_lock(&process_lock);
    holds_lock = true;
}

bool ebb_lock_unless_held(void) {
    if (holds_lock)
        return false;
    ebb_lock();
    return true;
}

void ebb_unlock(void) {
    holds_lock = false;
    pthread_mutex_unlock(&process_lock);
}

static void install_fork_handlers(void) {
    ebb_guard_spare_blocks_at_forks();
    pthread_atfork(ebb_lock, ebb_unlock, ebb_unlock);
}

static ebb_status backend_from_environment(ebb_backend *backend) {
    const char *text = getenv("EBBTIDE_BACKEND");
    if (!text || !*text || strcmp(text, "auto") == 0)
        *backend = EBB_BACKEND_AUTO;
    else if (strcmp(text, "interpreter") == 0)
        *backend = EBB_BACKEND_INTERPRETER;
    else if (strcmp(text, "native") == 0)
        *backend = EBB_BACKEND_NATIVE;
    else
        return ebb_fail(EBB_ERR_VALUE, "EBBTIDE_BACKEND is '%s'; use auto, interpreter or native",
                        text);
    return EBB_OK;
}

static ebb_status heed_vector_bits(void) {
    const char *text = getenv("EBBTIDE_VECTOR_BITS");
    if (!text || !*text || strcmp(text, "512") == 0)
        return EBB_OK;
    if (strcmp(text, "256") != 0)
        return ebb_fail(EBB_ERR_VALUE, "EBBTIDE_VECTOR_BITS is '%s'; use 256 or 512", text);
    ebb_limit_vector_bits(256);
    return EBB_OK;
}

/* Schedulers and joblib share out cores with this. It lists a count for each level of nesting, and
 * is not ours, so a value that makes no sense is passed over. */
static int within_openmp_limit(int count) {
    const char *text = getenv("OMP_NUM_THREADS");
    char *end = NULL;
    long limit = text ? strtol(text, &end, 10) : 0;
    if (limit < 1 || limit > count)
        return count;
    end += strspn(end, " \t\r\n");
    return !*end || *end == ',' ? (int)limit : count;
}

static ebb_status threads_from_environment(int *count) {
    const char *text = getenv("EBBTIDE_NUM_THREADS");
    if (!text || !*text) {
        *count = within_openmp_limit(ebb_available_cpus());
        return EBB_OK;
    }
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (*end || value < 1 || value > MAX_THREADS)
        return ebb_fail(EBB_ERR_VALUE, "EBBTIDE_NUM_THREADS is '%s'; use a number from 1 to %d",
                        text, MAX_THREADS);
    *count = (int)value;
    return EBB_OK;
}

static ebb_status limit_from_environment(size_t *bytes) {
    const char *text = getenv("EBBTIDE_MEMORY_LIMIT");
    if (text && *text && ebb_parse_bytes(text, bytes))
        return ebb_fail(EBB_ERR_VALUE, "EBBTIDE_MEMORY_LIMIT: %s", ebb_last_error());
    return EBB_OK;
}

/* Programs poll the flag with an ordinary load, which is atomic in native code. The interpreter
 * does the same load in C, where ThreadSanitizer cannot tell it from any other. */
static void excuse_polling(const ebb_context *ctx) {
#ifdef __SANITIZE_THREAD__
    void AnnotateBenignRaceSized(const char *, int, const volatile void *, size_t, const char *);
    AnnotateBenignRaceSized(__FILE__, __LINE__, &ctx->attention, sizeof ctx->attention, "polled");
#else
    (void)ctx;
#endif
}

ebb_status ebb_context_new(ebb_context **out) {
    *out = NULL;
    ebb_backend backend = EBB_BACKEND_AUTO;
    int threads = 1;
    size_t limit = 0;
    ebb_status status = backend_from_environment(&backend);
    if (!status)
        status = heed_vector_bits();
    if (!status)
        status = threads_from_environment(&threads);
    if (!status)
        status = limit_from_environment(&limit);
    if (status)
        return status;
    ebb_context *ctx = calloc(1, sizeof *ctx);
    if (!ctx)
        return ebb_fail(EBB_ERR_NOMEM, "out of memory for a context");
    pthread_once(&fork_handlers, install_fork_handlers);
    ebb_steady_heap();
    ctx->backend = (int)backend;
    ctx->default_threads = threads;
    ctx->num_threads = threads;
    ctx->x64 = true;
    ctx->ledger.limit = limit;
    excuse_polling(ctx);
    *out = ctx;
    return EBB_OK;
}

ebb_status ebb_context_free(ebb_context *ctx) {
    if (!ctx)
        return EBB_OK;
    if (ctx->ledger.live)
        return ebb_fail(EBB_ERR_VALUE, "the context cannot be freed with %s",
                        ebb_holders_text(ctx, 0).text);
    ebb_release_spare(ctx);
    for (int id = 0; id < EBB_SERVICE_COUNT; id++) {
        void *state = ctx->services[id].state;
        if (state)
            ctx->services[id].destroy(state);
    }
    ebb_unmap_spare_blocks(ctx);
    free(ctx);
    return EBB_OK;
}

void *ebb_service_get(ebb_context *ctx, ebb_service_id id, void *(*create)(ebb_context *ctx),
                      void (*destroy)(void *state)) {
    ebb_service *service = &ctx->services[id];
    void *existing = service->state;
    if (existing)
        return existing;
    void *state = create(ctx);
    if (!state)
        return NULL;
    if (!atomic_compare_exchange_strong(&service->state, &existing, state)) {
        destroy(state);
        return existing;
    }
    service->destroy = destroy;
    return state;
}

void ebb_set_backend(ebb_context *ctx, ebb_backend backend) {
    ctx->backend = (int)backend;
}

ebb_backend ebb_get_backend(const ebb_context *ctx) {
    return (ebb_backend)ctx->backend;
}

void ebb_set_x64(ebb_context *ctx, bool enabled) {
    ctx->x64 = enabled;
}

bool ebb_get_x64(const ebb_context *ctx) {
    return ctx->x64;
}

void ebb_set_num_threads(ebb_context *ctx, int count) {
    if (count > MAX_THREADS)
        count = MAX_THREADS;
    ctx->num_threads = count > 0 ? count : ctx->default_threads;
}

int ebb_get_num_threads(const ebb_context *ctx) {
    return ctx->num_threads;
}
