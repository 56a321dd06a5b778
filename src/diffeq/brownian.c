/* Brownian motion as a function of time. The tree uses its keys as Diffrax's does, so that a seed
 * gives the same path in both. */
#include "diffeq/values.h"
#include "ebbtide/numeric.h"
#include "ebbtide/paths.h"
#include "ebbtide/random.h"

/* The interval of the unit line that holds the time, with W at its start and W's rise across it. */
enum { TREE_GO, TREE_KEY, TREE_START, TREE_WIDTH, TREE_W, TREE_RISE, TREE_COUNT };

static const double FINEST_WIDTH = 0x1p-52;

/* The Brownian bridge's departure from its chord, with this variance. */
static ebb_val bridge(ebb_graph *g, ebb_val key, ebb_type type, ebb_val variance) {
    ebb_val draw = ebb_random_normal(g, key, type);
    return ebb_times_scalar(g, draw, ebb_sqrt(g, variance));
}

static void halve(ebb_graph *g, ebb_type type, ebb_val place, ebb_val tolerance, ebb_val *node) {
    ebb_val keys = ebb_random_split(g, node[TREE_KEY], 3);
    ebb_val variance = ebb_scale(g, node[TREE_WIDTH], 0.25);
    ebb_val noise = bridge(g, ebb_at(g, keys, 1), type, variance);
    ebb_val half = ebb_scale(g, node[TREE_RISE], 0.5);
    ebb_val first = ebb_add(g, half, noise);
    ebb_val second = ebb_sub(g, half, noise);
    node[TREE_WIDTH] = ebb_scale(g, node[TREE_WIDTH], 0.5);
    ebb_val middle = ebb_add(g, node[TREE_START], node[TREE_WIDTH]);
    ebb_val later = ebb_gt(g, place, middle);
    ebb_val later_key = ebb_at(g, keys, 0);
    node[TREE_KEY] = ebb_where(g, later, later_key, ebb_at(g, keys, 2));
    node[TREE_START] = ebb_where(g, later, middle, node[TREE_START]);
    node[TREE_W] = ebb_where(g, later, ebb_add(g, node[TREE_W], first), node[TREE_W]);
    node[TREE_RISE] = ebb_where(g, later, second, first);
    node[TREE_GO] = ebb_gt(g, node[TREE_WIDTH], tolerance);
}

static ebb_val fixed_time(ebb_graph *g, ebb_val t) {
    return ebb_stop_gradient(g, ebb_convert(g, t, EBB_F64));
}

/* Where t lies between the ends, from 0 to 1. It may pass them by the rounding of an f32. */
static ebb_val unit_place(ebb_graph *g, ebb_val t0, ebb_val t1, ebb_val t) {
    ebb_val times[3] = {t, t0, t1};
    ebb_val start = fixed_time(g, t0);
    ebb_val offset = ebb_sub(g, fixed_time(g, t), start);
    ebb_val span = ebb_sub(g, fixed_time(g, t1), start);
    ebb_val place = ebb_div(g, offset, span);
    ebb_val zero = ebb_f64(g, 0);
    ebb_val inside = ebb_clip(g, place, zero, ebb_f64(g, 1));
    ebb_val slack = ebb_scale(g, ebb_add(g, ebb_abs(g, start), span), ebb_epsilon_of(EBB_F32));
    ebb_val near = ebb_le(g, ebb_mul(g, ebb_abs(g, ebb_sub(g, place, inside)), span), slack);
    ebb_val sound = ebb_and(g, near, ebb_gt(g, span, zero));
    ebb_check(g, ebb_not(g, sound), EBB_ERR_VALUE,
              "a Brownian tree was asked for t = {}, but runs from {} to {}", times, 3);
    return inside;
}

/* Li, Wong, Chen and Duvenaud (2020), with a last bridge to t itself. */
ebb_val ebb_brownian_tree(ebb_graph *g, ebb_val key, ebb_type type, ebb_val t0, ebb_val t1,
                          ebb_val tolerance, ebb_val t) {
    ebb_val place = unit_place(g, t0, t1, t);
    ebb_val end = fixed_time(g, t1);
    ebb_val span = ebb_sub(g, end, fixed_time(g, t0));
    ebb_val finest = ebb_div(g, fixed_time(g, tolerance), span);
    finest = ebb_maximum(g, finest, ebb_f64(g, FINEST_WIDTH));
    ebb_val keys = ebb_random_split(g, key, 2), root[TREE_COUNT], node[TREE_COUNT];
    root[TREE_KEY] = ebb_at(g, keys, 0);
    root[TREE_START] = ebb_f64(g, 0);
    root[TREE_WIDTH] = ebb_f64(g, 1);
    root[TREE_W] = ebb_zeros(g, type);
    root[TREE_RISE] = ebb_random_normal(g, ebb_at(g, keys, 1), type);
    root[TREE_GO] = ebb_gt(g, root[TREE_WIDTH], finest);

    ebb_graph *body = ebb_nest(g);
    ebb_inputs_like(body, root, TREE_COUNT, node);
    halve(body, type, place, finest, node);
    ebb_loop(g, ebb_nest_close(body, node, TREE_COUNT), root, node);

    ebb_val passed = ebb_sub(g, place, node[TREE_START]);
    ebb_val fraction = ebb_div(g, passed, node[TREE_WIDTH]);
    ebb_val variance = ebb_mul(g, fraction, ebb_sub(g, node[TREE_WIDTH], passed));
    ebb_val chord = ebb_add(g, node[TREE_W], ebb_times_scalar(g, node[TREE_RISE], fraction));
    ebb_val w = ebb_add(g, chord, bridge(g, node[TREE_KEY], type, variance));
    return ebb_times_scalar(g, w, ebb_sqrt(g, span));
}

/* Every bit of the time goes in: times that are equal as f32 must still give different draws. */
static ebb_val fold_in_time(ebb_graph *g, ebb_val key, ebb_val t) {
    ebb_val bits = ebb_bitcast(g, t, EBB_I64);
    ebb_val high = ebb_shift_right_logical(g, bits, ebb_i64(g, 32));
    key = ebb_random_fold_in(g, key, ebb_convert(g, high, EBB_U32));
    return ebb_random_fold_in(g, key, ebb_convert(g, bits, EBB_U32));
}

ebb_val ebb_brownian_increment(ebb_graph *g, ebb_val key, ebb_type type, ebb_val start,
                               ebb_val end) {
    start = fixed_time(g, start);
    end = fixed_time(g, end);
    key = fold_in_time(g, key, ebb_minimum(g, start, end));
    key = fold_in_time(g, key, ebb_maximum(g, start, end));
    ebb_val span = ebb_sub(g, end, start);
    ebb_val size = bridge(g, key, type, ebb_abs(g, span));
    return ebb_times_scalar(g, size, ebb_sign(g, span));
}
