/* Bytes choose a sequence of graph-building calls, valid or not. Whatever is accepted must compile,
 * give the same results on both back ends, and leave no memory behind. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ebbtide/arrange.h"
#include "ebbtide/function.h"
#include "ebbtide/index.h"
#include "ebbtide/statistics.h"
#include "ebbtide/transform.h"
#include "graph/graph.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { POOL = 12, MOST_ELEMENTS = 3000, MOST_DEPTH = 3, MOST_STEPS = 40, OUTPUTS = 3, AXES = 3 };

typedef struct {
    ebb_graph *g;
    const uint8_t **next, *end;
    ebb_val pool[POOL]; /* The newest comes first. */
    int depth;
} builder;

static int choose(builder *b, size_t count) {
    return *b->next < b->end ? (int)(*(*b->next)++ % count) : 0;
}

static ebb_val pick(builder *b) {
    return b->pool[choose(b, POOL)];
}

static int64_t any_size(builder *b) {
    static const int64_t sizes[] = {1, 2, 3, 0, 4, 7, 13, 33, 70, -1};
    return sizes[choose(b, COUNT(sizes))];
}

static int any_axis(builder *b) {
    return choose(b, 2 * AXES + 1) - AXES;
}

static double any_number(builder *b) {
    static const double numbers[] = {1, 0, -0.0, -1, 2, 0.5, -7, 31, 3e9, 1e300, INFINITY, NAN};
    return numbers[choose(b, COUNT(numbers))];
}

static ebb_type any_type(builder *b, int64_t shape[AXES]) {
    ebb_dtype dtype = (ebb_dtype)(EBB_F64 - choose(b, EBB_STACK));
    int rank = choose(b, AXES + 1);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = any_size(b);
    return ebb_type_make(dtype, rank, shape);
}

static ebb_val any_constant(builder *b) {
    int64_t shape[AXES];
    ebb_type type = any_type(b, shape);
    ebb_array *array = NULL;
    if (ebb_type_size(type) > MOST_ELEMENTS ||
        ebb_array_new(ebb_graph_context(b->g), type, NULL, &array))
        return pick(b);
    void *data = ebb_array_data(array);
    for (int64_t i = 0, seed = choose(b, 256); i < ebb_type_size(type); i++) {
        int64_t value = (i * 7 + seed) % 23 - 5;
        switch (type.dtype) {
        case EBB_BOOL: ((uint8_t *)data)[i] = value & 1; break;
        case EBB_I64: ((int64_t *)data)[i] = value; break;
        case EBB_F32: ((float *)data)[i] = (float)value / 4; break;
        case EBB_F64: ((double *)data)[i] = (double)value / 4; break;
        default: ((int32_t *)data)[i] = (int32_t)value;
        }
    }
    ebb_val constant = ebb_constant(b->g, array);
    ebb_array_release(array);
    return constant;
}

/* Those that would expose the sign or payload of a NaN, on which back ends may differ, are left
 * out. */
static ebb_val (*const unary[])(ebb_graph *, ebb_val) = {
    ebb_neg,  ebb_abs, ebb_sign, ebb_floor, ebb_rint, ebb_sqrt,  ebb_exp, ebb_log,
    ebb_tanh, ebb_sin, ebb_not,  ebb_isnan, ebb_sum,  ebb_ravel, ebb_any, ebb_stop_gradient};

static ebb_val (*const binary[])(ebb_graph *, ebb_val, ebb_val) = {
    ebb_add, ebb_sub, ebb_mul, ebb_div, ebb_pow,        ebb_quotient,    ebb_fmod,   ebb_minimum,
    ebb_and, ebb_xor, ebb_lt,  ebb_eq,  ebb_shift_left, ebb_shift_right, ebb_matmul, ebb_maximum};

static ebb_val (*const along_axis[])(ebb_graph *, ebb_val, int) = {
    ebb_expand_dims, ebb_flip, ebb_cumsum, ebb_sort, ebb_argmax, ebb_diff};

static ebb_val window(builder *b, ebb_val x, ebb_val part, bool updates) {
    ebb_val starts[EBB_MAX_RANK];
    int64_t sizes[EBB_MAX_RANK], steps[EBB_MAX_RANK];
    for (int axis = 0; axis < ebb_rank(b->g, x); axis++) {
        starts[axis] = choose(b, 2) ? pick(b) : ebb_int(b->g, any_size(b));
        sizes[axis] = any_size(b);
        steps[axis] = any_size(b);
    }
    return updates ? ebb_update(b->g, x, part, starts, steps, (ebb_combine)choose(b, 5))
                   : ebb_slice(b->g, x, starts, sizes, steps);
}

static void build(builder *b, int steps);

/* A body of two arguments. It returns a value like its first argument, and any other. */
static ebb_closure *any_body(builder *b, ebb_type first, ebb_type second, size_t nresults) {
    builder inner = *b;
    inner.g = ebb_nest(b->g);
    inner.depth++;
    inner.pool[0] = ebb_input(inner.g, first);
    inner.pool[1] = ebb_input(inner.g, second);
    ebb_val results[2] = {inner.pool[0]};
    build(&inner, choose(b, 8));
    results[1] = pick(&inner);
    ebb_val fitted = ebb_conform(inner.g, inner.pool[0], first);
    if (ebb_graph_failed(inner.g))
        ebb_graph_recover(inner.g);
    else
        results[0] = fitted;
    return ebb_nest_close(inner.g, results, nresults);
}

static ebb_val bounded_while(builder *b, ebb_val x, ebb_val y) {
    ebb_graph *g = b->g;
    ebb_type types[] = {ebb_type_of(g, x), ebb_scalar_type(EBB_I32)};
    ebb_closure *step = any_body(b, types[0], types[1], 1);
    ebb_graph *test = ebb_nest(g), *body = ebb_nest(g);
    ebb_input(test, types[0]);
    ebb_val left = ebb_input(test, types[1]);
    ebb_val more = ebb_gt(test, left, ebb_int(test, 0));
    ebb_val carry[2], next[2] = {x}, results[2];
    for (int i = 0; i < 2; i++)
        carry[i] = ebb_input(body, types[i]);
    ebb_apply(body, step, carry, next);
    next[1] = ebb_sub(body, carry[1], ebb_int(body, 1));
    ebb_val total = ebb_convert(g, ebb_sum(g, y), EBB_I32);
    ebb_val first[] = {x, ebb_and(g, total, ebb_int(g, 3))};
    ebb_closure *condition = ebb_nest_close(test, &more, 1);
    results[0] = x;
    ebb_while(g, condition, ebb_nest_close(body, next, 2), first, results);
    return results[0];
}

static ebb_val compound(builder *b, ebb_val x, ebb_val y) {
    ebb_graph *g = b->g;
    ebb_type x_type = ebb_type_of(g, x), y_type = ebb_type_of(g, y), row = ebb_row_type(y_type);
    int64_t length = y_type.rank ? y_type.shape[0] : 1;
    ebb_val args[] = {x, y}, results[] = {x, y}, tangents[] = {x, y};
    int kind = choose(b, 7), which = choose(b, 2);
    if (kind == 0)
        return bounded_while(b, x, y);
    ebb_closure *f = any_body(b, kind == 1 ? row : x_type, kind <= 3 ? row : y_type, 2);
    if (kind == 1) {
        ebb_map(g, f, (ebb_val[]){y, y}, length, (size_t)choose(b, 3), results);
    } else if (kind == 2) {
        ebb_scan(g, f, args, 1, length, choose(b, 2), results);
    } else if (kind == 3) {
        ebb_vmap(g, f, args, (bool[]){false, true}, length, results, NULL);
    } else if (kind == 4) {
        ebb_closure *branches[] = {f, any_body(b, x_type, y_type, 2)};
        ebb_switch(g, pick(b), branches, 2, args, results);
    } else if (kind == 5) {
        ebb_jvp(g, f, args, args, tangents, results);
    } else {
        ebb_closure *pullback = ebb_vjp(g, f, args, NULL, tangents);
        ebb_apply(g, pullback, tangents, results);
    }
    return results[which];
}

static ebb_val any_operation(builder *b) {
    ebb_graph *g = b->g;
    int kind = choose(b, 24), axis = any_axis(b);
    ebb_val x = pick(b), y = pick(b);
    int64_t shape[AXES];
    switch (kind) {
    case 0: return any_constant(b);
    case 1: return ebb_float(g, any_number(b));
    case 2: return ebb_iota(g, (ebb_dtype)(axis + AXES), any_size(b));
    case 3: return ebb_convert(g, x, (ebb_dtype)choose(b, EBB_STACK));
    case 4: return ebb_where(g, pick(b), x, y);
    case 5: return ebb_conform(g, x, any_type(b, shape));
    case 6: return ebb_reshape(g, x, any_type(b, shape).rank, shape);
    case 7: return ebb_moveaxis(g, x, axis, any_axis(b));
    case 8: return ebb_concatenate(g, (ebb_val[]){x, y}, 2, axis);
    case 9: return ebb_reduce(g, x, (ebb_combine)choose(b, 5), &axis, 1);
    case 10: return window(b, x, y, false);
    case 11: return window(b, x, y, true);
    case 12: return ebb_take(g, x, y, axis, (ebb_bounds)(EBB_BOUNDS_CLIP + choose(b, 3)));
    case 13: return ebb_scatter(g, x, pick(b), &y, 1, (ebb_combine)(axis + AXES) % 5);
    case 14: return along_axis[choose(b, COUNT(along_axis))](g, x, axis);
    case 15:
    case 16: return unary[choose(b, COUNT(unary))](g, x);
    case 17:
    case 18:
    case 19: return b->depth < MOST_DEPTH ? compound(b, x, y) : x;
    default: return binary[choose(b, COUNT(binary))](g, x, y);
    }
}

static void build(builder *b, int steps) {
    for (; steps > 0 && *b->next < b->end; steps--) {
        ebb_val made = any_operation(b);
        if (ebb_graph_failed(b->g) || ebb_is_none(made) || ebb_size(b->g, made) > MOST_ELEMENTS) {
            ebb_graph_recover(b->g);
            continue;
        }
        memmove(b->pool + 1, b->pool, (POOL - 1) * sizeof *b->pool);
        b->pool[0] = made;
    }
}

static void require(bool holds, const char *what) {
    if (holds)
        return;
    (void)fprintf(stderr, "%s; the last error was: %s\n", what, ebb_last_error());
    abort();
}

static bool same_elements(const ebb_array *a, const ebb_array *b) {
    ebb_type type = ebb_array_type(a);
    const void *x = ebb_array_data(a), *y = ebb_array_data(b);
    if (!ebb_is_float(type.dtype))
        return memcmp(x, y, ebb_type_bytes(type)) == 0;
    for (int64_t i = 0; i < ebb_type_size(type); i++) {
        double first = type.dtype == EBB_F64 ? ((const double *)x)[i] : ((const float *)x)[i];
        double second = type.dtype == EBB_F64 ? ((const double *)y)[i] : ((const float *)y)[i];
        if (first != second && !(isnan(first) && isnan(second)))
            return false;
    }
    return true;
}

static void compare_back_ends(ebb_context *ctx, const ebb_closure *f) {
    ebb_array *interpreted[OUTPUTS], *native[OUTPUTS];
    ebb_set_backend(ctx, EBB_BACKEND_INTERPRETER);
    ebb_status first = ebb_run(f, NULL, NULL, interpreted);
    require(!first || first == EBB_ERR_NOMEM || first == EBB_ERR_CANCELLED, "it did not run");
    ebb_set_backend(ctx, EBB_BACKEND_NATIVE);
    ebb_status second = ebb_run(f, NULL, NULL, native);
    require(!second || second == EBB_ERR_NOMEM || second == EBB_ERR_CANCELLED, "no native code");
    for (int i = 0; i < OUTPUTS; i++) {
        require(first || second || same_elements(interpreted[i], native[i]), "back ends disagree");
        ebb_array_release(interpreted[i]);
        ebb_array_release(native[i]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    ebb_context *ctx = NULL;
    builder b = {.next = &data, .end = data + size};
    require(!ebb_context_new(&ctx) && !ebb_graph_open(ctx, "fuzz", &b.g), "no graph");
    ebb_set_num_threads(ctx, 1);
    ebb_set_memory_limit(ctx, (size_t)256 << 20);
    for (int i = 0; i < POOL; i++)
        b.pool[i] = ebb_float_as(b.g, EBB_F64, i);
    for (int i = 0; i < 3; i++)
        b.pool[i] = any_constant(&b);
    build(&b, MOST_STEPS);
    ebb_closure *f = NULL;
    require(!ebb_graph_close(b.g, b.pool, OUTPUTS, &f), "the graph did not close");
    require(!ebb_set_deadline(ctx, 2), "no deadline");
    compare_back_ends(ctx, f);
    ebb_closure_release(f);
    require(!ebb_context_free(ctx), "memory was left behind");
    return 0;
}
