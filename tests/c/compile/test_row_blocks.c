/* Work in blocks of rows, when memory fails. */
#include "ebbtide/function.h"
#include "ebbtide/ops.h"
#include "ebbtide/special.h"
#include "support/testing.h"

enum { ROWS = 4001, COLUMNS = 40 };

/* Each row of a softmax adds up to 1. */
static ebb_status count_rows(ebb_context *ctx) {
    ebb_graph *g = NULL;
    ebb_array *total = NULL;
    ebb_status status = ebb_graph_open(ctx, "rows", &g);
    if (status)
        return status;
    ebb_val x = ebb_sin(g, ebb_iota(g, EBB_F64, (int64_t)ROWS * COLUMNS));
    x = ebb_reshape(g, x, 2, (int64_t[]){ROWS, COLUMNS});
    if (!(status = ebb_evaluate(g, ebb_sum(g, ebb_softmax(g, x, (int[]){1}, 1)), &total)))
        assert_close(element(total, 0), ROWS, 1e-8);
    ebb_array_release(total);
    ebb_graph_abandon(g);
    return status;
}

static void blocks_survive_every_fault(void **state) {
    survive_every_fault(*state, count_rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {context_test(blocks_survive_every_fault)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
