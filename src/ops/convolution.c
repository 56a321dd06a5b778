/* A correlation is a sum of shifted windows, one for each place in the weights. */
#include "ops/convolution.h"

#include "ebbtide/arrange.h"
#include "ebbtide/contract.h"
#include "graph/prims.h"

enum { GROUP, MEMBER, FEATURE = MEMBER, CHANNEL, FIRST_SLIDING };

enum {
    MOST_UNROLLED_TAPS = 32, /* So many are written out, so that a stencil is one fused loop. */
    MOST_LOOPED_TAPS = 6,    /* In each step of a longer sum: their addresses fit in registers. */
    MOST_JOINED_RESULTS = 4, /* Windows are joined for a product up to so many times its size, */
    MOST_JOINED = 1 << 20,   /* or up to so many elements for each member. */
    FEWEST_MULTIPLIED = 8    /* Channels times features. Fewer terms are added as they are. */
};

typedef struct {
    ebb_val x, weights;
    ebb_val present; /* Optional, for one channel and feature: false where x is only padding. */
    int channel;     /* The axis of x and of the result. */
    ebb_dims widths, window; /* The shapes of the weights, and of what one of them meets. */
    int64_t steps[EBB_MAX_RANK];
    const int64_t *spacings;
    bool by_products;
} sliding;

/* The axis of x along which axis d of the weights slides. */
static int slid_axis(const sliding *s, int d) {
    return d - (s->channel != CHANNEL);
}

static ebb_dims result_shape(const sliding *s) {
    ebb_dims shape = s->window;
    shape.dims[s->channel] = s->widths.dims[FEATURE];
    return shape;
}

/* The weights at flat place `tap`, and the window of x that they meet. */
static ebb_val weights_at(ebb_graph *g, const sliding *s, ebb_val tap, ebb_val *window) {
    ebb_val zero = ebb_int(g, 0), starts[EBB_MAX_RANK], places[EBB_MAX_RANK];
    ebb_dims one = s->widths;
    for (int d = 0; d < one.rank; d++)
        starts[d] = places[d] = zero;
    for (int d = one.rank - 1; d >= FIRST_SLIDING; d--) {
        ebb_val width = ebb_int(g, one.dims[d]);
        places[d] = d == FIRST_SLIDING ? tap : ebb_fmod(g, tap, width);
        starts[slid_axis(s, d)] = ebb_mul(g, places[d], ebb_int(g, s->spacings[d - FIRST_SLIDING]));
        tap = ebb_quotient(g, tap, width);
        one.dims[d] = 1;
    }
    *window = ebb_slice(g, s->x, starts, s->window.dims, s->steps);
    ebb_val weights = ebb_slice(g, s->weights, places, one.dims, NULL);
    if (ebb_is_none(s->present))
        return weights;
    ebb_val meets = ebb_slice(g, s->present, starts, s->window.dims, s->steps);
    return ebb_where(g, meets, weights, ebb_int(g, 0));
}

/* The terms of one tap, channel by channel. Its weights are brought to the axes of the result. */
static ebb_val plain_terms(ebb_graph *g, const sliding *s, ebb_val window, ebb_val weights) {
    ebb_val sum = EBB_NONE;
    weights = ebb_moveaxis(g, weights, FEATURE, s->channel);
    for (int64_t c = 0; c < s->widths.dims[CHANNEL]; c++) {
        ebb_val part = ebb_slice_axis(g, window, s->channel, c, c + 1);
        sum = ebb_tan_add(g, sum, ebb_mul(g, part, ebb_slice_axis(g, weights, MEMBER, c, c + 1)));
    }
    return sum;
}

/* The terms of several taps, as one product with their windows side by side. */
static ebb_val joined_terms(ebb_graph *g, const sliding *s, const ebb_val *windows,
                            const ebb_val *weights, size_t count) {
    ebb_dims shape = result_shape(s);
    ebb_val patches = ebb_concatenate(g, windows, count, s->channel);
    int64_t groups = shape.dims[GROUP], terms = ebb_dim(g, patches, s->channel);
    if (s->channel == CHANNEL) {
        ebb_val joined = ebb_concatenate(g, weights, count, CHANNEL);
        patches = ebb_reshape(g, patches, 4, (int64_t[]){groups, shape.dims[MEMBER], terms, -1});
        joined = ebb_reshape(g, joined, 4, (int64_t[]){groups, 1, -1, terms});
        return ebb_reshape_to(g, ebb_matmul(g, joined, patches), &shape);
    }
    int lone = groups == 1; /* Under vmap, a plain matrix is shared and not repeated. */
    int64_t matrices[] = {groups, -1, terms};
    patches = ebb_reshape(g, patches, 3 - lone, matrices + lone);
    /* With channels last, weights are mostly stored with their features last as well. */
    ebb_val rows[MOST_UNROLLED_TAPS];
    for (size_t i = 0; i < count; i++)
        rows[i] = ebb_moveaxis(g, weights[i], FEATURE, -1);
    int64_t factors[] = {groups, terms, -1};
    ebb_val joined = ebb_reshape(g, ebb_concatenate(g, rows, count, 1), 3 - lone, factors + lone);
    return ebb_reshape_to(g, ebb_matmul(g, patches, joined), &shape);
}

/* Adds the terms of `count` taps from `first` on to `sum`, which may be no value. */
static ebb_val add_terms(ebb_graph *g, const sliding *s, ebb_val sum, ebb_val first,
                         int64_t count) {
    ebb_val windows[MOST_UNROLLED_TAPS], weights[MOST_UNROLLED_TAPS];
    for (int64_t i = 0; i < count; i++) {
        weights[i] = weights_at(g, s, ebb_add(g, first, ebb_int(g, i)), &windows[i]);
        if (!s->by_products)
            sum = ebb_tan_add(g, sum, plain_terms(g, s, windows[i], weights[i]));
    }
    if (!s->by_products || count == 0)
        return sum;
    return ebb_tan_add(g, sum, joined_terms(g, s, windows, weights, (size_t)count));
}

static int64_t taps_at_once(ebb_graph *g, const sliding *s, int64_t taps) {
    int64_t most = MOST_UNROLLED_TAPS, member = ebb_size(g, s->x) / s->window.dims[MEMBER];
    if (s->by_products && member > MOST_JOINED / taps)
        most = MOST_JOINED_RESULTS * s->widths.dims[FEATURE] / s->widths.dims[CHANNEL];
    most = most < 1 ? 1 : most > MOST_UNROLLED_TAPS ? MOST_UNROLLED_TAPS : most;
    if (taps > MOST_UNROLLED_TAPS && most > MOST_LOOPED_TAPS)
        most = MOST_LOOPED_TAPS;
    int64_t rounds = (taps + most - 1) / most;
    return (taps + rounds - 1) / rounds;
}

static bool plan_sliding(ebb_graph *g, sliding *s, const int64_t *strides) {
    s->window = ebb_dims_of(g, s->x);
    s->widths = ebb_dims_of(g, s->weights);
    int64_t *sizes = s->window.dims, *widths = s->widths.dims;
    bool fits = s->window.rank == s->widths.rank && s->window.rank >= FIRST_SLIDING &&
                sizes[GROUP] == widths[GROUP] && sizes[s->channel] == widths[CHANNEL];
    for (int d = 0; d < s->window.rank; d++)
        s->steps[d] = 1;
    for (int d = FIRST_SLIDING; fits && d < s->window.rank; d++) {
        int64_t stride = strides[d - FIRST_SLIDING], spacing = s->spacings[d - FIRST_SLIDING];
        if (stride < 1 || spacing < 1 || spacing > INT32_MAX) {
            ebb_graph_fail(g, EBB_ERR_VALUE, "strides and dilations must be positive");
            return false;
        }
        int64_t *size = &sizes[slid_axis(s, d)];
        bool has_room = widths[d] > 0 && *size > 0 && widths[d] - 1 <= (*size - 1) / spacing;
        *size = has_room ? (*size - 1 - (widths[d] - 1) * spacing) / stride + 1 : 0;
        s->steps[slid_axis(s, d)] = stride;
    }
    if (!fits)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "cannot slide weights of shape %s along shape %s",
                       ebb_shape_text(ebb_type_of(g, s->weights)).text,
                       ebb_shape_text(ebb_type_of(g, s->x)).text);
    return !ebb_graph_failed(g);
}

static ebb_val slide(ebb_graph *g, sliding s, const int64_t *strides) {
    ebb_val pair[] = {s.x, s.weights};
    ebb_promote_all(g, pair, 2);
    s.x = pair[0];
    s.weights = pair[1];
    if (!plan_sliding(g, &s, strides))
        return ebb_poison();
    ebb_dims shape = result_shape(&s);
    ebb_type type = ebb_type_make(ebb_dtype_of(g, s.x), shape.rank, shape.dims);
    ebb_val sum = ebb_zeros(g, type);
    if (ebb_size(g, sum) == 0 || ebb_size(g, s.weights) == 0)
        return sum;
    int64_t taps = 1;
    for (int d = FIRST_SLIDING; d < shape.rank; d++)
        taps *= s.widths.dims[d];
    s.by_products = s.widths.dims[CHANNEL] * s.widths.dims[FEATURE] >= FEWEST_MULTIPLIED;
    int64_t count = taps_at_once(g, &s, taps), done = 0;
    if (taps <= MOST_UNROLLED_TAPS) {
        sum = s.by_products ? EBB_NONE : sum;
    } else {
        ebb_graph *step = ebb_nest(g);
        ebb_val next = ebb_input(step, type), round = ebb_input(step, ebb_scalar_type(EBB_I64));
        next = add_terms(step, &s, next, ebb_mul(step, round, ebb_int(step, count)), count);
        ebb_val args[] = {sum, ebb_iota(g, EBB_I64, taps / count)};
        ebb_scan(g, ebb_nest_close(step, &next, 1), args, 1, taps / count, false, &sum);
        done = taps / count * count;
    }
    for (; done < taps; done += count)
        sum = add_terms(g, &s, sum, ebb_int(g, done), taps - done < count ? taps - done : count);
    return sum;
}

ebb_val ebb_slide(ebb_graph *g, ebb_val x, ebb_val weights, const int64_t *strides,
                  const int64_t *spacings, bool channels_last) {
    int channel = channels_last ? ebb_rank(g, x) - 1 : CHANNEL;
    return slide(g, (sliding){x, weights, .channel = channel, .spacings = spacings}, strides);
}

/* Of vectors. `present` is as in a sliding. */
static ebb_val correlate(ebb_graph *g, ebb_val x, ebb_val weights, ebb_val present) {
    enum { FEWEST_SLID = 64 }; /* Fewer results are better off as dot products. */
    int64_t size = ebb_size(g, x), width = ebb_size(g, weights), count = size - width + 1;
    bool is_masked = !ebb_is_none(present);
    if (count >= FEWEST_SLID && (count >= width || is_masked)) {
        const int64_t row[] = {1, 1, 1, -1}, one[] = {1};
        sliding s = {.x = ebb_reshape(g, x, 4, row), .channel = CHANNEL, .spacings = one};
        s.weights = ebb_reshape(g, weights, 4, row);
        s.present = is_masked ? ebb_reshape(g, present, 4, row) : EBB_NONE;
        return ebb_ravel(g, slide(g, s, one));
    }
    ebb_val start = ebb_axis_positions(g, count, 0, 2);
    ebb_val position = ebb_add(g, start, ebb_axis_positions(g, width, 1, 2));
    if (is_masked)
        weights = ebb_where(g, ebb_gather(g, present, &position, 1), weights, ebb_int(g, 0));
    ebb_val terms = ebb_mul(g, ebb_gather(g, x, &position, 1), weights);
    return ebb_reduce(g, terms, EBB_COMBINE_ADD, (int[]){1}, 1);
}

ebb_val ebb_correlate(ebb_graph *g, ebb_val x, ebb_val weights) {
    int64_t size = ebb_size(g, x), width = ebb_size(g, weights);
    if (ebb_rank(g, x) != 1 || ebb_rank(g, weights) != 1 || width == 0 || width > size)
        return ebb_graph_fail(g, EBB_ERR_SHAPE, "cannot slide weights of shape %s along shape %s",
                              ebb_shape_text(ebb_type_of(g, weights)).text,
                              ebb_shape_text(ebb_type_of(g, x)).text);
    return correlate(g, x, weights, EBB_NONE);
}

static ebb_val overhanging(ebb_graph *g, ebb_val end, ebb_val weights, int64_t before,
                           int64_t after) {
    ebb_val place = ebb_iota(g, EBB_I64, before + ebb_size(g, end) + after);
    ebb_val present = before ? ebb_ge(g, place, ebb_int(g, before))
                             : ebb_lt(g, place, ebb_int(g, ebb_size(g, end)));
    return correlate(g, ebb_pad(g, end, 0, before, after, ebb_int(g, 0)), weights, present);
}

ebb_val ebb_correlate_past_ends(ebb_graph *g, ebb_val x, ebb_val weights, int64_t before,
                                int64_t after) {
    int64_t size = ebb_size(g, x), met = ebb_size(g, weights) - 1;
    ebb_val middle = ebb_correlate(g, x, weights);
    ebb_val head = overhanging(g, ebb_slice_axis(g, x, 0, 0, met), weights, before, 0);
    ebb_val tail = overhanging(g, ebb_slice_axis(g, x, 0, size - met, size), weights, 0, after);
    return ebb_concatenate(g, (ebb_val[]){head, middle, tail}, 3, 0);
}
