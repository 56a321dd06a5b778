/* The library's readers of text: sizes, einsum formulas, and a process's list of control groups. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/platform.h"
#include "base/tracking.h"
#include "ebbtide/contract.h"
#include "ebbtide/ops.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* It is either refused, or survives being written and read again. */
static void read_as_size(const char *text) {
    size_t bytes = 0, again = 0;
    if (ebb_parse_bytes(text, &bytes) || bytes < 1024 || bytes >= (size_t)1 << 61)
        return;
    if (ebb_parse_bytes(ebb_bytes_text(bytes).text, &again) ||
        fabs((double)again / (double)bytes - 1) > 0.05)
        abort();
}

/* The bits of `ranks` give the number of operands and the rank of each. */
static void read_as_formula(const char *text, unsigned ranks) {
    ebb_context *ctx = NULL;
    ebb_graph *g = NULL;
    if (ebb_context_new(&ctx) || ebb_graph_open(ctx, "einsum", &g))
        abort();
    ebb_val operands[3];
    size_t count = ranks % 4;
    for (size_t i = 0; i < count; i++)
        operands[i] = ebb_input(
            g, ebb_type_make(EBB_F64, (int)(ranks >> (2 + 2 * i)) % 4, (int64_t[]){2, 2, 1}));
    ebb_val result = ebb_einsum(g, text, operands, count);
    ebb_closure *f = NULL;
    if (!ebb_graph_close(g, &result, 1, &f))
        ebb_closure_release(f);
    if (ebb_context_free(ctx))
        abort();
}

static void read_as_control_groups(const char *text) {
    char path[32];
    FILE *file = tmpfile();
    if (!file || fputs(text, file) < 0 || fflush(file))
        abort();
    snprintf(path, sizeof path, "/dev/fd/%d", fileno(file));
    /* Nothing lies under a file, so no group's path leads anywhere. */
    if (ebb_cgroup_cpus(path, path) != 0)
        abort();
    fclose(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = size ? strndup((const char *)data + 1, size - 1) : NULL;
    if (text) {
        read_as_size(text);
        read_as_formula(text, data[0]);
        read_as_control_groups(text);
    }
    free(text);
    return 0;
}
