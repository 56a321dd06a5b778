/* Work on blocks of rows, so that memory does not grow with their number. */
#include "ebbtide/transform.h"
#include "linop/linop.h"

enum { BLOCK_ELEMENTS = 1 << 16, FEWEST_ROWS = 96, ROW_MULTIPLE = 32, MOST_RESULTS = 2 };

/* Blocks are chosen by shape alone, so results do not depend on the thread count. */
static int64_t rows_in_a_block(int64_t rows, int64_t width) {
    int64_t size = BLOCK_ELEMENTS / (width > 1 ? width : 1) / ROW_MULTIPLE * ROW_MULTIPLE;
    size = size > FEWEST_ROWS ? size : FEWEST_ROWS;
    return rows < 3 * size ? rows : size;
}

static void map_blocks(ebb_graph *g, int64_t count, int64_t size, ebb_block_fn *block,
                       void *payload, size_t nresults, size_t nsums, ebb_val *results) {
    ebb_poison_all(results, nresults);
    ebb_graph *member = ebb_nest(g), *recomputed = ebb_nest(member);
    ebb_val first = ebb_input(member, ebb_scalar_type(EBB_I64));
    block(recomputed, (ebb_selection){first, size, 1}, payload, results);
    ebb_checkpoint(member, ebb_nest_close(recomputed, results, nresults), NULL, results);
    ebb_val numbers = ebb_iota(g, EBB_I64, count);
    ebb_val firsts = ebb_mul(g, numbers, ebb_int_as(g, EBB_I64, size));
    ebb_map(g, ebb_nest_close(member, results, nresults), &firsts, count, nsums, results);
}

void ebb_stream_sums(ebb_graph *g, int64_t rows, int64_t width, ebb_block_fn *block, void *payload,
                     size_t nresults, ebb_val *sums) {
    int64_t size = rows_in_a_block(rows, width), whole = size < rows ? rows / size * size : 0;
    ebb_val rest[MOST_RESULTS];
    if (whole)
        map_blocks(g, whole / size, size, block, payload, nresults, nresults, sums);
    if (whole && whole == rows)
        return;
    block(g, ebb_select_range(g, whole, rows - whole, 1), payload, rest);
    for (size_t i = 0; i < nresults; i++)
        sums[i] = whole ? ebb_add(g, sums[i], rest[i]) : rest[i];
}

ebb_val ebb_stream_rows(ebb_graph *g, int64_t rows, int64_t width, ebb_block_fn *block,
                        void *payload, int axis) {
    int64_t size = rows_in_a_block(rows, width), whole = size < rows ? rows / size * size : 0;
    ebb_val parts[2];
    size_t count = 0;
    if (whole) {
        map_blocks(g, whole / size, size, block, payload, 1, 0, parts);
        ebb_val grouped = ebb_moveaxis(g, parts[0], 0, axis - 1);
        int64_t tail[] = {whole, ebb_dim(g, grouped, -1)};
        ebb_type joined = ebb_ending_in(g, ebb_type_of(g, grouped), 1 - axis, -axis, tail);
        parts[count++] = ebb_reshape(g, grouped, joined.rank, joined.shape);
    }
    if (!whole || whole < rows)
        block(g, ebb_select_range(g, whole, rows - whole, 1), payload, &parts[count++]);
    return ebb_concatenate(g, parts, count, axis);
}
