/* A correlation is a sum of shifted windows, one for each place in the weights. */
#include "ops/convolution.h"

#include "graph/prims.h"

enum { GROUP, MEMBER, CHANNEL, FIRST_SLIDING };

/* Up to this many terms are written out, so that a stencil is one fused loop. */
enum { MOST_UNROLLED_TAPS = 32 };

typedef struct {
    ebb_val x, weights;
    ebb_dims widths, window; /* The shapes of the weights, and of what one of them meets. */
    int64_t steps[EBB_MAX_RANK];
    const int64_t *spacings;
} sliding;

/* The term of the weights at flat place `tap`, with the shape of the result. */
static ebb_val term_at(ebb_graph *g, const sliding *s, ebb_val tap) {
    ebb_val zero = ebb_int(g, 0), starts[EBB_MAX_RANK], places[EBB_MAX_RANK];
    ebb_dims one = s->widths;
    for (int d = 0; d < FIRST_SLIDING; d++)
        starts[d] = places[d] = zero;
    for (int d = one.rank - 1; d >= FIRST_SLIDING; d--) {
        ebb_val width = ebb_int(g, one.dims[d]);
        places[d] = ebb_fmod(g, tap, width);
        starts[d] = ebb_mul(g, places[d], ebb_int(g, s->spacings[d - FIRST_SLIDING]));
        tap = ebb_quotient(g, tap, width);
        one.dims[d] = 1;
    }
    ebb_val window = ebb_slice(g, s->x, starts, s->window.dims, s->steps);
    ebb_val weight = ebb_slice(g, s->weights, places, one.dims, NULL);
    int64_t groups = one.dims[GROUP], features = one.dims[1], channels = one.dims[CHANNEL];
    if (channels == 1)
        return ebb_mul(g, window, ebb_moveaxis(g, weight, 1, CHANNEL));
    int64_t flat[] = {groups, s->window.dims[MEMBER], channels, -1};
    weight = ebb_reshape(g, weight, 4, (int64_t[]){groups, 1, features, channels});
    ebb_dims shape = s->window;
    shape.dims[CHANNEL] = features;
    return ebb_reshape_to(g, ebb_matmul(g, weight, ebb_reshape(g, window, 4, flat)), &shape);
}

static bool plan_sliding(ebb_graph *g, sliding *s, const int64_t *strides) {
    s->window = ebb_dims_of(g, s->x);
    s->widths = ebb_dims_of(g, s->weights);
    int64_t *sizes = s->window.dims, *widths = s->widths.dims;
    bool fits = s->window.rank == s->widths.rank && s->window.rank >= FIRST_SLIDING &&
                sizes[GROUP] == widths[GROUP] && sizes[CHANNEL] == widths[CHANNEL];
    for (int d = 0; d < FIRST_SLIDING; d++)
        s->steps[d] = 1;
    for (int d = FIRST_SLIDING; fits && d < s->window.rank; d++) {
        int64_t stride = strides[d - FIRST_SLIDING], spacing = s->spacings[d - FIRST_SLIDING];
        if (stride < 1 || spacing < 1 || spacing > INT32_MAX) {
            ebb_graph_fail(g, EBB_ERR_VALUE, "strides and dilations must be positive");
            return false;
        }
        bool has_room = widths[d] > 0 && sizes[d] > 0 && widths[d] - 1 <= (sizes[d] - 1) / spacing;
        sizes[d] = has_room ? (sizes[d] - 1 - (widths[d] - 1) * spacing) / stride + 1 : 0;
        s->steps[d] = stride;
    }
    if (!fits)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "cannot slide weights of shape %s along shape %s",
                       ebb_shape_text(ebb_type_of(g, s->weights)).text,
                       ebb_shape_text(ebb_type_of(g, s->x)).text);
    return !ebb_graph_failed(g);
}

ebb_val ebb_slide(ebb_graph *g, ebb_val x, ebb_val weights, const int64_t *strides,
                  const int64_t *spacings) {
    ebb_val pair[] = {x, weights};
    ebb_promote_all(g, pair, 2);
    sliding s = {.x = pair[0], .weights = pair[1], .spacings = spacings};
    if (!plan_sliding(g, &s, strides))
        return ebb_poison();
    ebb_dims shape = s.window;
    shape.dims[CHANNEL] = s.widths.dims[1];
    ebb_type type = ebb_type_make(ebb_dtype_of(g, s.x), shape.rank, shape.dims);
    ebb_val sum = ebb_zeros(g, type);
    if (ebb_size(g, sum) == 0 || ebb_size(g, s.weights) == 0)
        return sum;
    int64_t taps = 1;
    for (int d = FIRST_SLIDING; d < shape.rank; d++)
        taps *= s.widths.dims[d];
    if (taps <= MOST_UNROLLED_TAPS) {
        for (int64_t tap = 0; tap < taps; tap++)
            sum = ebb_add(g, sum, term_at(g, &s, ebb_int(g, tap)));
        return sum;
    }
    ebb_graph *step = ebb_nest(g);
    ebb_val next = ebb_input(step, type);
    next = ebb_add(step, next, term_at(step, &s, ebb_input(step, ebb_scalar_type(EBB_I64))));
    ebb_val args[] = {sum, ebb_iota(g, EBB_I64, taps)};
    ebb_scan(g, ebb_nest_close(step, &next, 1), args, 1, taps, false, &sum);
    return sum;
}
