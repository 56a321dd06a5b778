#include "ebbtide/sde.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/types.h"
#include "graph/body.h"

/* The number of paths in a block, or 0 if the closure is not one. */
static int64_t block_size(const ebb_closure *block) {
    if (ebb_closure_ninputs(block) != 1 ||
        !ebb_same_type(ebb_closure_input_type(block, 0), ebb_scalar_type(EBB_I32)))
        return 0;
    int64_t size = 0;
    for (size_t i = 0; i < ebb_closure_noutputs(block); i++) {
        ebb_type type = ebb_closure_output_type(block, i);
        if (type.rank == 0 || (i > 0 && type.shape[0] != size))
            return 0;
        size = type.shape[0];
    }
    return size;
}

ebb_status ebb_sde_fill(ebb_closure *block, ebb_cache *cache, int64_t npaths, void *const *results,
                        ebb_sde_progress *progress, void *payload) {
    int64_t size = block_size(block);
    if (size == 0 || size > npaths || npaths > INT32_MAX)
        return ebb_fail(EBB_ERR_SHAPE,
                        "a block must take an int32 and give 1 to %" PRId64 " rows of each result",
                        npaths);
    size_t nresults = ebb_closure_noutputs(block);
    void **places = ebb_calloc(block->body->ctx, EBB_MEM_SCRATCH, nresults, sizeof *places);
    ebb_runner *runner = NULL;
    ebb_status status = places ? ebb_runner_new(block, cache, &runner) : EBB_ERR_NOMEM;
    for (int64_t done = 0; !status && done < npaths;) {
        /* The last block repeats some paths, so that one program serves. */
        int32_t first = (int32_t)(done + size <= npaths ? done : npaths - size);
        for (size_t i = 0; i < nresults; i++) {
            ebb_type row = ebb_row_type(ebb_closure_output_type(block, i));
            places[i] = (char *)results[i] + first * ebb_type_bytes(row);
        }
        status = ebb_runner_call(runner, (const void *[]){&first}, places);
        done = first + size;
        if (!status && progress)
            status = progress(payload, done);
    }
    ebb_runner_free(runner);
    ebb_free(places);
    return status;
}
