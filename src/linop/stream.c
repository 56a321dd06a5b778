/* Work on blocks of rows, so that memory does not grow with their number. */
#include <string.h>

#include "ebbtide/transform.h"
#include "graph/body.h"
#include "linop/linop.h"

enum { BLOCK_ELEMENTS = 1 << 16, FEWEST_ROWS = 96, FEW_BLOCKS = 32 };
enum { VECTOR_ROWS = 16, ROW_MULTIPLE = 2 * VECTOR_ROWS };

/* Blocks are chosen by shape alone, so results do not depend on the thread count. */
static int64_t rows_in_a_block(int64_t rows, int64_t width) {
    int64_t size = BLOCK_ELEMENTS / (width > 1 ? width : 1) / ROW_MULTIPLE * ROW_MULTIPLE;
    size = size > FEWEST_ROWS ? size : FEWEST_ROWS;
    if (rows < 3 * size)
        return rows;
    /* What is left over runs on one thread, so a few blocks are evened out to leave little.
     * Rows that are whole vectors long stay aligned, and their loops have no tail. */
    int64_t pairs = (rows + 2 * size - 1) / (2 * size);
    return rows < FEW_BLOCKS * size ? rows / (2 * pairs) / VECTOR_ROWS * VECTOR_ROWS : size;
}

/* As a function of the block's first row. */
static const ebb_closure *trace_block(ebb_graph *g, int64_t size, ebb_block_fn *block,
                                      void *payload) {
    ebb_graph *h = ebb_nest(g);
    ebb_val first = ebb_input(h, ebb_scalar_type(EBB_I64));
    ebb_val result = block(h, (ebb_selection){first, size, 1}, payload);
    return ebb_nest_close(h, &result, 1);
}

static ebb_val first_rows(ebb_graph *g, int64_t count, int64_t size) {
    ebb_val numbers = ebb_iota(g, EBB_I64, count);
    return ebb_mul(g, numbers, ebb_int_as(g, EBB_I64, size));
}

/* Sums or stacks the results of `block` at each of `firsts`. Reverse mode runs it again. */
static void map_blocks(ebb_graph *g, const ebb_closure *block, ebb_val firsts, bool summed,
                       ebb_val *results) {
    size_t count = ebb_closure_noutputs(block);
    ebb_graph *member = ebb_nest(g);
    ebb_val first = ebb_input(member, ebb_scalar_type(EBB_I64));
    ebb_checkpoint(member, block, &first, results);
    ebb_map(g, ebb_nest_close(member, results, count), &firsts, ebb_dim(g, firsts, 0),
            summed ? count : 0, results);
}

static bool is_zero(ebb_graph *g, ebb_val x) {
    double value;
    return ebb_is_none(x) || (ebb_uniform_value(g, x, &value) && value == 0);
}

/* A function of all that `body` takes. */
static const ebb_closure *with_explicit_inputs(ebb_graph *g, const ebb_body *body) {
    ebb_graph *h = ebb_nest(g);
    ebb_val *inputs = ebb_graph_alloc(g, body->ninputs, sizeof *inputs), result = ebb_poison();
    for (uint32_t k = 0; inputs && k < body->ninputs; k++)
        inputs[k] = ebb_input(h, body->nodes[k].type);
    if (inputs)
        ebb_inline(h, body, inputs, &result);
    return ebb_nest_close(h, &result, 1);
}

/* The gradient of a scalar sum needs no cotangent, so each block gives its share along with its
 * value, and is not run a second time. The arguments are the first rows and the block's captures.
 */
static void sum_with_gradient(ebb_graph *g, const ebb_val *args, const ebb_val *tangents,
                              ebb_val *sum, ebb_val *sum_tangent, void *block) {
    size_t nargs = ((const ebb_body *)block)->ninputs, count = 1;
    ebb_val *inputs = ebb_graph_alloc(g, 3 * nargs, sizeof *inputs);
    bool *wanted = ebb_graph_alloc(g, nargs, sizeof *wanted);
    if (!inputs || !wanted)
        return;
    ebb_val *gradients = inputs + nargs, *sums = gradients + nargs;
    const ebb_closure *f = with_explicit_inputs(g, block);
    ebb_graph *h = ebb_nest(g);
    memcpy(inputs, args, nargs * sizeof *inputs);
    inputs[0] = ebb_input(h, ebb_scalar_type(EBB_I64));
    for (size_t k = 1; k < nargs; k++)
        wanted[k] = !is_zero(g, tangents[k]);
    ebb_value_and_grad(h, f, inputs, wanted, sums, gradients);
    for (size_t k = 1; k < nargs; k++) {
        wanted[k] = wanted[k] && !is_zero(h, gradients[k]);
        if (wanted[k])
            sums[count++] = gradients[k];
    }
    map_blocks(g, ebb_nest_close(h, sums, count), args[0], true, sums);
    *sum = sums[0];
    *sum_tangent = EBB_NONE;
    for (size_t k = 1, next = 1; k < nargs; k++) {
        if (!wanted[k])
            continue;
        ebb_val share = ebb_sum(g, ebb_tan_mul(g, tangents[k], sums[next++]));
        *sum_tangent = ebb_tan_add(g, *sum_tangent, ebb_convert(g, share, ebb_dtype_of(g, *sum)));
    }
}

static void release_block(void *block) {
    ebb_body_release(block);
}

static ebb_val scalar_sum(ebb_graph *g, const ebb_closure *block, ebb_val firsts) {
    ebb_body *body = block->body;
    ebb_val sum, any_row = ebb_int_as(g, EBB_I64, 0);
    ebb_val *args = ebb_closure_operands(g, block, &any_row);
    ebb_val *inputs = ebb_graph_alloc(g, body->ninputs, sizeof *inputs);
    if (!args || !inputs)
        return ebb_poison();
    args[0] = firsts;
    ebb_graph *whole = ebb_nest(g);
    for (uint32_t k = 0; k < body->ninputs; k++)
        inputs[k] = ebb_input(whole, ebb_type_of(g, args[k]));
    firsts = inputs[0];
    ebb_graph *member = ebb_nest(whole);
    inputs[0] = ebb_input(member, ebb_scalar_type(EBB_I64));
    ebb_inline(member, body, inputs, &sum);
    ebb_map(whole, ebb_nest_close(member, &sum, 1), &firsts, ebb_dim(whole, firsts, 0), 1, &sum);
    ebb_custom_jvp(g, ebb_nest_close(whole, &sum, 1), args, sum_with_gradient,
                   ebb_body_retain(body), release_block, &sum);
    return sum;
}

ebb_val ebb_stream_sum(ebb_graph *g, int64_t rows, int64_t width, ebb_block_fn *block,
                       void *payload) {
    int64_t size = rows_in_a_block(rows, width), whole = size < rows ? rows / size * size : 0;
    if (!whole)
        return block(g, ebb_select_range(g, 0, rows, 1), payload);
    ebb_val firsts = first_rows(g, whole / size, size), sum;
    const ebb_closure *traced = trace_block(g, size, block, payload);
    if (ebb_graph_failed(g))
        return ebb_poison();
    ebb_type type = ebb_closure_output_type(traced, 0);
    if (type.rank == 0 && ebb_is_float(type.dtype))
        sum = scalar_sum(g, traced, firsts);
    else
        map_blocks(g, traced, firsts, true, &sum);
    if (whole == rows)
        return sum;
    return ebb_add(g, sum, block(g, ebb_select_range(g, whole, rows - whole, 1), payload));
}

ebb_val ebb_stream_rows(ebb_graph *g, int64_t rows, int64_t width, ebb_block_fn *block,
                        void *payload, int axis) {
    int64_t size = rows_in_a_block(rows, width), whole = size < rows ? rows / size * size : 0;
    ebb_val parts[2] = {ebb_poison(), ebb_poison()};
    size_t count = 0;
    if (whole) {
        ebb_val firsts = first_rows(g, whole / size, size);
        map_blocks(g, trace_block(g, size, block, payload), firsts, false, parts);
        ebb_val grouped = ebb_moveaxis(g, parts[0], 0, axis - 1);
        int64_t tail[] = {whole, ebb_dim(g, grouped, -1)};
        ebb_type joined = ebb_ending_in(g, ebb_type_of(g, grouped), 1 - axis, -axis, tail);
        parts[count++] = ebb_reshape(g, grouped, joined.rank, joined.shape);
    }
    if (!whole || whole < rows)
        parts[count++] = block(g, ebb_select_range(g, whole, rows - whole, 1), payload);
    return ebb_concatenate(g, parts, count, axis);
}
