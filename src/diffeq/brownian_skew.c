/* A Brownian tree that keeps both Levy areas (Jelincic, Foster and Kidger, 2024), all in f64. */
#include <math.h>

#include "diffeq/brownian.h"
#include "ebbtide/random.h"
#include "graph/iterate.h"

/* The path over an interval. */
enum { RISE, AREA, SKEW, NPARTS };

typedef struct {
    ebb_val part[NPARTS];
} piece;

/* A time, with W there, and the integrals up to it of W and of t W. */
typedef struct {
    ebb_val t, w, integral, moment;
} point;

enum { TREE_AREA = TREE_COUNT, TREE_SKEW, TREE_INTEGRAL, TREE_MOMENT, SKEW_TREE_COUNT };

static ebb_val mix(ebb_graph *g, piece x, double rise, double area, double skew) {
    ebb_val sum = ebb_scale(g, x.part[RISE], rise);
    sum = ebb_add(g, sum, ebb_scale(g, x.part[AREA], area));
    return ebb_add(g, sum, ebb_scale(g, x.part[SKEW], skew));
}

static point extend(ebb_graph *g, point from, ebb_val h, piece x) {
    ebb_val integral = ebb_mul(g, h, ebb_add(g, from.w, mix(g, x, 0.5, 1, 0)));
    ebb_val local = ebb_scale(g, from.w, 0.5);
    local = ebb_add(g, local, mix(g, x, 1. / 3, 0.5, -1));
    ebb_val moment = ebb_mul(g, ebb_square(g, h), local);
    moment = ebb_add(g, moment, ebb_mul(g, from.t, integral));
    point to = {.t = ebb_add(g, from.t, h)};
    to.w = ebb_add(g, from.w, x.part[RISE]);
    to.integral = ebb_add(g, from.integral, integral);
    to.moment = ebb_add(g, from.moment, moment);
    return to;
}

/* The inverse of `extend`. */
static piece between(ebb_graph *g, point from, point to) {
    ebb_val h = ebb_sub(g, to.t, from.t), integral = ebb_sub(g, to.integral, from.integral);
    ebb_val moment = ebb_sub(g, to.moment, from.moment);
    moment = ebb_sub(g, moment, ebb_mul(g, from.t, integral));
    ebb_val mean = ebb_div(g, integral, h);
    piece x = {{ebb_sub(g, to.w, from.w)}};
    x.part[AREA] = ebb_sub(g, mean, ebb_scale(g, ebb_add(g, from.w, to.w), 0.5));
    ebb_val lean = ebb_div(g, moment, ebb_square(g, h));
    lean = ebb_sub(g, ebb_scale(g, mean, 0.5), lean);
    x.part[SKEW] = ebb_add(g, lean, ebb_scale(g, x.part[RISE], 1. / 12));
    return x;
}

/* c[0] + c[1] p + ... */
enum { TERMS = 7 };

static ebb_val polynomial(ebb_graph *g, const double c[TERMS], ebb_val p) {
    ebb_val sum = ebb_f64(g, c[TERMS - 1]);
    for (int i = TERMS - 2; i >= 0; i--)
        sum = ebb_shift(g, ebb_mul(g, sum, p), c[i]);
    return sum;
}

/* Given the whole of a unit interval, its first p has these means, in each part of the whole, and
 * these covariances, which are to be multiplied by p (1 - p). */
static const double means[NPARTS][NPARTS][TERMS] = {
    {{0, 1}, {0, 6, -6}, {0, 60, -180, 120}},
    {{0}, {0, 0, 1}, {0, 0, 30, -30}},
    {{0}, {0}, {0, 0, 0, 1}},
};
static const double covariances[NPARTS][NPARTS][TERMS] = {
    {{1, -8, 28, -40, 20}},
    {{0, 0, -3, 7.5, -5}, {1. / 12, 1. / 12, 1. / 12, -15. / 12, 15. / 12}},
    {{0, 0, 0, -1. / 12, 2. / 12},
     {0, 0, 0, 0, -1. / 24},
     {1. / 720, 1. / 720, 1. / 720, 1. / 720, 1. / 720}},
};

/* Their Cholesky factor. Near p = 1 they lose rank, and its last entries drown in rounding. */
static void factor_covariances(ebb_graph *g, ebb_val p, ebb_val lower[NPARTS][NPARTS]) {
    for (int i = 0; i < NPARTS; i++) {
        for (int j = 0; j <= i; j++) {
            ebb_val rest = polynomial(g, covariances[i][j], p);
            for (int k = 0; k < j; k++)
                rest = ebb_sub(g, rest, ebb_mul(g, lower[i][k], lower[j][k]));
            lower[i][j] = j < i ? ebb_div(g, rest, lower[j][j])
                                : ebb_sqrt(g, ebb_maximum(g, rest, ebb_f64(g, 1e-15)));
        }
    }
}

static piece first_part(ebb_graph *g, ebb_val key, ebb_type type, ebb_val width, piece whole,
                        ebb_val p) {
    ebb_val keys = ebb_random_split(g, key, NPARTS), lower[NPARTS][NPARTS];
    factor_covariances(g, p, lower);
    ebb_val share = ebb_mul(g, p, ebb_shift(g, ebb_neg(g, p), 1));
    ebb_val spread = ebb_sqrt(g, ebb_mul(g, width, share));
    piece first = {0};
    for (int j = 0; j < NPARTS; j++) {
        ebb_val draw = ebb_mul(g, spread, ebb_tree_wide_normal(g, keys, j, type));
        for (int i = j; i < NPARTS; i++)
            first.part[i] = ebb_tan_add(g, first.part[i], ebb_mul(g, lower[i][j], draw));
        for (int i = 0; i <= j; i++) {
            ebb_val mean = ebb_mul(g, polynomial(g, means[i][j], p), whole.part[j]);
            first.part[i] = ebb_add(g, first.part[i], mean);
        }
    }
    return first;
}

static piece piece_of(const ebb_val *node) {
    return (piece){{node[TREE_RISE], node[TREE_AREA], node[TREE_SKEW]}};
}

static point start_of(const ebb_val *node) {
    return (point){node[TREE_START], node[TREE_W], node[TREE_INTEGRAL], node[TREE_MOMENT]};
}

typedef struct {
    ebb_type type;
    ebb_val place, finest;
} search;

static void halve(ebb_graph *g, const void *context, ebb_val *node) {
    const search *s = context;
    ebb_val key = ebb_tree_bridge_key(g, node), zero = ebb_f64(g, 0);
    ebb_val width = node[TREE_WIDTH], half = ebb_scale(g, width, 0.5);
    piece first = first_part(g, key, s->type, width, piece_of(node), ebb_f64(g, 0.5));
    point origin = {zero, zero, zero, zero}, inner_middle = extend(g, origin, half, first);
    piece second = between(g, inner_middle, extend(g, origin, width, piece_of(node)));
    point middle = extend(g, start_of(node), half, first);
    ebb_val later = ebb_tree_descend(g, first.part[RISE], s->place, s->finest, node);
    node[TREE_AREA] = ebb_where(g, later, second.part[AREA], first.part[AREA]);
    node[TREE_SKEW] = ebb_where(g, later, second.part[SKEW], first.part[SKEW]);
    node[TREE_INTEGRAL] = ebb_where(g, later, middle.integral, node[TREE_INTEGRAL]);
    node[TREE_MOMENT] = ebb_where(g, later, middle.moment, node[TREE_MOMENT]);
}

static point find(ebb_graph *g, ebb_val key, const search *s) {
    ebb_val keys = ebb_random_split(g, key, 1 + NPARTS), node[SKEW_TREE_COUNT];
    ebb_val rise = ebb_tree_wide_normal(g, keys, 1, s->type);
    ebb_tree_plant(g, ebb_at(g, keys, 0), rise, s->place, s->finest, node);
    node[TREE_AREA] = ebb_scale(g, ebb_tree_wide_normal(g, keys, 2, s->type), sqrt(1. / 12));
    node[TREE_SKEW] = ebb_scale(g, ebb_tree_wide_normal(g, keys, 3, s->type), sqrt(1. / 720));
    node[TREE_INTEGRAL] = node[TREE_MOMENT] = node[TREE_W];
    ebb_iterate(g, halve, s, node, SKEW_TREE_COUNT);
    ebb_val passed = ebb_sub(g, s->place, node[TREE_START]);
    ebb_val p = ebb_div(g, passed, node[TREE_WIDTH]);
    piece rest = first_part(g, node[TREE_KEY], s->type, node[TREE_WIDTH], piece_of(node), p);
    return extend(g, start_of(node), passed, rest);
}

void ebb_brownian_tree_with_skew(ebb_graph *g, ebb_val key, ebb_type type, ebb_val t0, ebb_val t1,
                                 ebb_val tolerance, ebb_val start, ebb_val end, ebb_val *results) {
    ebb_val span = ebb_tree_span(g, t0, t1), finest = ebb_tree_finest_width(g, tolerance, span);
    point from = find(g, key, &(search){type, ebb_tree_unit_place(g, t0, t1, start), finest});
    point to = find(g, key, &(search){type, ebb_tree_unit_place(g, t0, t1, end), finest});
    piece x = between(g, from, to);
    ebb_val is_empty = ebb_eq(g, from.t, to.t), scale = ebb_sqrt(g, span), zero = ebb_f64(g, 0);
    for (int i = 0; i < NPARTS; i++) {
        ebb_val part = ebb_where(g, is_empty, zero, ebb_mul(g, x.part[i], scale));
        results[i] = ebb_convert(g, part, type.dtype);
    }
}
