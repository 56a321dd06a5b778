/* Brownian motion as a function of time. The tree uses its keys as Diffrax's does, so that a seed
 * gives the same path in both. */
#include "diffeq/brownian.h"

#include <math.h>

#include "ebbtide/numeric.h"
#include "ebbtide/paths.h"
#include "ebbtide/random.h"
#include "optim/state_arrays.h"

static const double FINEST_WIDTH = 0x1p-52;

/* The Brownian bridge's departure from its chord, with this variance. */
static ebb_val bridge(ebb_graph *g, ebb_val key, ebb_type type, ebb_val variance) {
    ebb_val draw = ebb_random_normal(g, key, type);
    return ebb_times_scalar(g, draw, ebb_sqrt(g, variance));
}

/* A node's key is split in three, and part i is the key with i folded in. The middle part draws the
 * bridge, and of the others only that of the half which is entered is made. */
ebb_val ebb_tree_bridge_key(ebb_graph *g, const ebb_val *node) {
    return ebb_random_fold_in(g, node[TREE_KEY], ebb_int_as(g, EBB_U32, 1));
}

ebb_val ebb_tree_descend(ebb_graph *g, ebb_val first, ebb_val place, ebb_val tolerance,
                         ebb_val *node) {
    node[TREE_WIDTH] = ebb_scale(g, node[TREE_WIDTH], 0.5);
    ebb_val middle = ebb_add(g, node[TREE_START], node[TREE_WIDTH]);
    ebb_val later = ebb_gt(g, place, middle);
    ebb_val first_part = ebb_int_as(g, EBB_U32, 0), last_part = ebb_int_as(g, EBB_U32, 2);
    node[TREE_KEY] =
        ebb_random_fold_in(g, node[TREE_KEY], ebb_where(g, later, first_part, last_part));
    node[TREE_START] = ebb_where(g, later, middle, node[TREE_START]);
    node[TREE_W] = ebb_where(g, later, ebb_add(g, node[TREE_W], first), node[TREE_W]);
    node[TREE_RISE] = ebb_where(g, later, ebb_sub(g, node[TREE_RISE], first), first);
    node[TREE_GO] = ebb_gt(g, node[TREE_WIDTH], tolerance);
    return later;
}

void ebb_tree_plant(ebb_graph *g, ebb_val key, ebb_val rise, ebb_val place, ebb_val tolerance,
                    ebb_val *root) {
    root[TREE_KEY] = key;
    root[TREE_START] = ebb_f64(g, 0);
    root[TREE_WIDTH] = ebb_f64(g, 1);
    root[TREE_W] = ebb_zeros(g, ebb_type_of(g, rise));
    root[TREE_RISE] = rise;
    ebb_val is_past_start = ebb_gt(g, place, root[TREE_START]); /* All is 0 there. */
    root[TREE_GO] = ebb_and(g, is_past_start, ebb_gt(g, root[TREE_WIDTH], tolerance));
}

static void halve(ebb_graph *g, ebb_type type, ebb_val place, ebb_val tolerance, ebb_val *node) {
    ebb_val variance = ebb_scale(g, node[TREE_WIDTH], 0.25);
    ebb_val noise = bridge(g, ebb_tree_bridge_key(g, node), type, variance);
    ebb_val first = ebb_add(g, ebb_scale(g, node[TREE_RISE], 0.5), noise);
    ebb_tree_descend(g, first, place, tolerance, node);
}

static ebb_val fixed_time(ebb_graph *g, ebb_val t) {
    return ebb_stop_gradient(g, ebb_convert(g, t, EBB_F64));
}

ebb_val ebb_tree_unit_place(ebb_graph *g, ebb_val t0, ebb_val t1, ebb_val t) {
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

ebb_val ebb_tree_span(ebb_graph *g, ebb_val t0, ebb_val t1) {
    ebb_val end = fixed_time(g, t1);
    return ebb_sub(g, end, fixed_time(g, t0));
}

ebb_val ebb_tree_finest_width(ebb_graph *g, ebb_val tolerance, ebb_val span) {
    ebb_val width = ebb_div(g, fixed_time(g, tolerance), span);
    return ebb_maximum(g, width, ebb_f64(g, FINEST_WIDTH));
}

/* Li, Wong, Chen and Duvenaud (2020), with a last bridge to t itself. */
ebb_val ebb_brownian_tree(ebb_graph *g, ebb_val key, ebb_type type, ebb_val t0, ebb_val t1,
                          ebb_val tolerance, ebb_val t) {
    ebb_val place = ebb_tree_unit_place(g, t0, t1, t);
    ebb_val span = ebb_tree_span(g, t0, t1);
    ebb_val finest = ebb_tree_finest_width(g, tolerance, span);
    ebb_val keys = ebb_random_split(g, key, 2), root[TREE_COUNT], node[TREE_COUNT];
    ebb_val rise = ebb_random_normal(g, ebb_at(g, keys, 1), type);
    ebb_tree_plant(g, ebb_at(g, keys, 0), rise, place, finest, root);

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

/* ---- A tree that keeps areas too (Jelincic, Foster and Kidger, 2024) ---- */

/* After the tree's own: the area between the path and its chord across the interval, and the
 * integral of W up to its start. Areas are small differences of integrals, so all is in f64. */
enum { TREE_BULGE = TREE_COUNT, TREE_INTEGRAL, AREA_TREE_COUNT };

ebb_val ebb_tree_wide_normal(ebb_graph *g, ebb_val keys, int64_t which, ebb_type type) {
    return ebb_convert(g, ebb_random_normal(g, ebb_at(g, keys, which), type), EBB_F64);
}

/* The integral of W to `width` past the node's start, given the rise and the bulge over that. */
static ebb_val integral_to(ebb_graph *g, const ebb_val *node, ebb_val width, ebb_val rise,
                           ebb_val bulge) {
    ebb_val height = ebb_add(g, node[TREE_W], ebb_scale(g, rise, 0.5));
    return ebb_add(g, node[TREE_INTEGRAL], ebb_add(g, ebb_mul(g, width, height), bulge));
}

static void halve_with_area(ebb_graph *g, ebb_type type, ebb_val place, ebb_val tolerance,
                            ebb_val *node) {
    ebb_val pair = ebb_random_split(g, ebb_tree_bridge_key(g, node), 2);
    ebb_val width = node[TREE_WIDTH], root = ebb_sqrt(g, width);
    ebb_val z = ebb_scale(g, ebb_mul(g, root, ebb_tree_wide_normal(g, pair, 0, type)), 0.25);
    ebb_val n =
        ebb_scale(g, ebb_mul(g, root, ebb_tree_wide_normal(g, pair, 1, type)), sqrt(1. / 12));
    ebb_val area = ebb_div(g, node[TREE_BULGE], width);
    ebb_val lift = ebb_add(g, ebb_scale(g, area, 1.5), z);
    ebb_val first = ebb_add(g, ebb_scale(g, node[TREE_RISE], 0.5), lift);
    ebb_val shared = ebb_sub(g, ebb_scale(g, area, 0.5), z);
    ebb_val quarter = ebb_scale(g, width, 0.25);
    ebb_val first_bulge = ebb_mul(g, quarter, ebb_add(g, shared, n));
    ebb_val second_bulge = ebb_mul(g, quarter, ebb_sub(g, shared, n));
    ebb_val integral = integral_to(g, node, ebb_scale(g, width, 0.5), first, first_bulge);
    ebb_val later = ebb_tree_descend(g, first, place, tolerance, node);
    node[TREE_BULGE] = ebb_where(g, later, second_bulge, first_bulge);
    node[TREE_INTEGRAL] = ebb_where(g, later, integral, node[TREE_INTEGRAL]);
}

typedef struct {
    ebb_val w, integral;
} tree_point;

/* The last bridge, to a fraction p of the way across the leaf, with q = 1 - p. */
static tree_point bridge_with_area(ebb_graph *g, ebb_type type, ebb_val place,
                                   const ebb_val *leaf) {
    ebb_val width = leaf[TREE_WIDTH], passed = ebb_sub(g, place, leaf[TREE_START]);
    ebb_val p = ebb_div(g, passed, width), q = ebb_shift(g, ebb_neg(g, p), 1);
    ebb_val pq = ebb_mul(g, p, q), p3 = ebb_mul(g, p, ebb_square(g, p));
    ebb_val cubes = ebb_shift(g, ebb_scale(g, pq, -3), 1); /* p^3 + q^3 */
    ebb_val spread = ebb_sqrt(g, ebb_div(g, ebb_mul(g, width, pq), cubes));
    ebb_val pair = ebb_random_split(g, leaf[TREE_KEY], 2);
    ebb_val x = ebb_mul(g, spread, ebb_tree_wide_normal(g, pair, 0, type));
    ebb_val y = ebb_mul(g, spread, ebb_tree_wide_normal(g, pair, 1, type));
    ebb_val area = ebb_div(g, leaf[TREE_BULGE], width);

    ebb_val rise = ebb_mul(g, p, leaf[TREE_RISE]);
    rise = ebb_add(g, rise, ebb_scale(g, ebb_mul(g, pq, area), 6));
    rise = ebb_add(g, rise, ebb_mul(g, cubes, x));
    ebb_val bulge = ebb_mul(g, p3, ebb_sub(g, area, ebb_scale(g, x, 0.5)));
    bulge = ebb_add(g, bulge, ebb_scale(g, ebb_mul(g, pq, y), sqrt(1. / 12)));
    ebb_val integral = integral_to(g, leaf, passed, rise, ebb_mul(g, width, bulge));
    return (tree_point){ebb_add(g, leaf[TREE_W], rise), integral};
}

static tree_point point_with_area(ebb_graph *g, ebb_val key, ebb_type type, ebb_val finest,
                                  ebb_val place) {
    ebb_val keys = ebb_random_split(g, key, 3), root[AREA_TREE_COUNT], node[AREA_TREE_COUNT];
    ebb_val rise = ebb_tree_wide_normal(g, keys, 1, type);
    ebb_tree_plant(g, ebb_at(g, keys, 0), rise, place, finest, root);
    root[TREE_BULGE] = ebb_scale(g, ebb_tree_wide_normal(g, keys, 2, type), sqrt(1. / 12));
    root[TREE_INTEGRAL] = root[TREE_W];
    ebb_graph *body = ebb_nest(g);
    ebb_inputs_like(body, root, AREA_TREE_COUNT, node);
    halve_with_area(body, type, place, finest, node);
    ebb_loop(g, ebb_nest_close(body, node, AREA_TREE_COUNT), root, node);
    return bridge_with_area(g, type, place, node);
}

void ebb_brownian_tree_with_area(ebb_graph *g, ebb_val key, ebb_type type, ebb_val t0, ebb_val t1,
                                 ebb_val tolerance, ebb_val start, ebb_val end, ebb_val *results) {
    ebb_val span = ebb_tree_span(g, t0, t1), finest = ebb_tree_finest_width(g, tolerance, span);
    ebb_val from = ebb_tree_unit_place(g, t0, t1, start), to = ebb_tree_unit_place(g, t0, t1, end);
    tree_point first = point_with_area(g, key, type, finest, from);
    tree_point last = point_with_area(g, key, type, finest, to);
    ebb_val width = ebb_sub(g, to, from), zero = ebb_f64(g, 0);
    ebb_val mean = ebb_div(g, ebb_sub(g, last.integral, first.integral), width);
    ebb_val area = ebb_sub(g, mean, ebb_scale(g, ebb_add(g, first.w, last.w), 0.5));
    area = ebb_where(g, ebb_eq(g, width, zero), zero, area);
    ebb_val scale = ebb_sqrt(g, span);
    results[0] = ebb_convert(g, ebb_mul(g, ebb_sub(g, last.w, first.w), scale), type.dtype);
    results[1] = ebb_convert(g, ebb_mul(g, area, scale), type.dtype);
}

/* ---- Independent increments ---- */

/* Every bit of the time goes in: times that are equal as f32 must still give different draws. */
static ebb_val fold_in_time(ebb_graph *g, ebb_val key, ebb_val t) {
    ebb_val bits = ebb_bitcast(g, t, EBB_I64);
    ebb_val high = ebb_shift_right_logical(g, bits, ebb_i64(g, 32));
    key = ebb_random_fold_in(g, key, ebb_convert(g, high, EBB_U32));
    return ebb_random_fold_in(g, key, ebb_convert(g, bits, EBB_U32));
}

static ebb_val interval_key(ebb_graph *g, ebb_val key, ebb_val start, ebb_val end) {
    start = fixed_time(g, start);
    end = fixed_time(g, end);
    key = fold_in_time(g, key, ebb_minimum(g, start, end));
    return fold_in_time(g, key, ebb_maximum(g, start, end));
}

ebb_val ebb_brownian_increment(ebb_graph *g, ebb_val key, ebb_type type, ebb_val start,
                               ebb_val end) {
    key = interval_key(g, key, start, end);
    ebb_val span = ebb_tree_span(g, start, end);
    ebb_val size = bridge(g, key, type, ebb_abs(g, span));
    return ebb_times_scalar(g, size, ebb_sign(g, span));
}

/* The first area has a variance of 1/12 of the span, and the second of 1/720. */
static ebb_val fresh_area(ebb_graph *g, ebb_val key, ebb_type type, ebb_val start, ebb_val end,
                          int which) {
    key = interval_key(g, key, start, end);
    key = ebb_random_fold_in(g, key, ebb_int_as(g, EBB_U32, which));
    ebb_val span = ebb_abs(g, ebb_tree_span(g, start, end));
    return bridge(g, key, type, ebb_scale(g, span, which == 1 ? 1. / 12 : 1. / 720));
}

ebb_val ebb_brownian_area(ebb_graph *g, ebb_val key, ebb_type type, ebb_val start, ebb_val end) {
    return fresh_area(g, key, type, start, end, 1);
}

ebb_val ebb_brownian_skew(ebb_graph *g, ebb_val key, ebb_type type, ebb_val start, ebb_val end) {
    ebb_val skew = fresh_area(g, key, type, start, end, 2);
    return ebb_times_scalar(g, skew, ebb_sign(g, ebb_tree_span(g, start, end)));
}
