#include "diffeq/turns.h"

#include "ebbtide/arrange.h"
#include "ebbtide/control.h"
#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "graph/iterate.h"

/* A turn must exceed this share of the data's spread, and so many times the floor of its noise,
 * which for white noise is 0.6 standard deviations. */
static const double SPREAD_SHARE = 0.05, NOISE_FLOORS = 60;

enum { GROUPS = 4, SAMPLES = 128 };

static ebb_val finite_part(ebb_graph *g, ebb_val x) {
    x = ebb_convert(g, x, EBB_F64);
    return ebb_where(g, ebb_isfinite(g, x), x, ebb_f64(g, 0));
}

/* For each column, from a sample of the rows. The floor is the least of several bends that lie far
 * apart, so that it is near zero for data that is quiet between its bursts. */
static ebb_val least_turn(ebb_graph *g, ebb_val table) {
    ebb_val places =
        ebb_scale(g, ebb_iota(g, EBB_F64, (int64_t)GROUPS * SAMPLES), 0.6180339887498949);
    places = ebb_scale(g, ebb_sub(g, places, ebb_floor(g, places)), (double)ebb_dim(g, table, 0));
    places = ebb_reshape(g, ebb_convert(g, places, EBB_I64), 2, (int64_t[]){SAMPLES, GROUPS});
    ebb_val x[3];
    for (int k = 0; k < 3; k++)
        x[k] = finite_part(g, ebb_row_at(g, table, ebb_add(g, places, ebb_int(g, k - 1))));
    int axes[2] = {0, 1};
    ebb_val bends = ebb_abs(g, ebb_sub(g, ebb_add(g, x[0], x[2]), ebb_scale(g, x[1], 2)));
    ebb_val noise = ebb_mean(g, ebb_reduce(g, bends, EBB_COMBINE_MIN, axes + 1, 1), axes, 1);
    ebb_val spread = ebb_mean(g, ebb_abs(g, ebb_sub(g, x[1], ebb_mean(g, x[1], axes, 2))), axes, 2);
    spread = ebb_scale(g, spread, SPREAD_SHARE);
    return ebb_maximum(g, spread, ebb_scale(g, noise, NOISE_FLOORS));
}

/* How many turns have shown by each row. One shows once the data is far enough from its extreme. */
static ebb_val turns_by_row(ebb_graph *outer, ebb_val table, int axis) {
    enum { COUNT, IS_RISING, EXTREME, ROW, NARGS };
    ebb_graph *g = ebb_nest(outer);
    int64_t length = ebb_dim(g, table, axis), shape[2] = {length, ebb_size(g, table) / length};
    table = ebb_reshape(g, ebb_moveaxis(g, table, axis, 0), shape[1] > 1 ? 2 : 1, shape);
    ebb_val least = least_turn(g, table), args[NARGS] = {ebb_int_as(g, EBB_I32, 0)}, now[NARGS];
    args[EXTREME] = finite_part(g, ebb_at(g, table, 0));
    args[IS_RISING] = ebb_isfinite(g, args[EXTREME]);
    args[ROW] = ebb_at(g, table, 0);
    ebb_graph *in = ebb_nest(g);
    ebb_inputs_like(in, args, NARGS, now);
    ebb_val x = finite_part(in, now[ROW]), fall = ebb_sub(in, now[EXTREME], x);
    ebb_val retreat = ebb_where(in, now[IS_RISING], fall, ebb_neg(in, fall));
    ebb_val turns = ebb_gt(in, retreat, least);
    ebb_val moves = ebb_or(in, turns, ebb_lt(in, retreat, ebb_f64(in, 0)));
    now[EXTREME] = ebb_where(in, moves, x, now[EXTREME]);
    now[IS_RISING] = ebb_xor(in, now[IS_RISING], turns);
    now[ROW] = now[COUNT] = ebb_add(in, now[COUNT], ebb_convert(in, ebb_any(in, turns), EBB_I32));
    args[ROW] = table;
    ebb_scan(g, ebb_nest_close(in, now, NARGS), args, ROW, length, false, now);
    ebb_close_frozen(outer, g, &now[ROW], 1, &now[ROW]);
    return now[ROW];
}

/* It changes both at the row where a turn shows and at the one before, which is at the peak. */
static ebb_val turns_near(ebb_graph *g, ebb_val by_row, ebb_val place, bool goes_round) {
    ebb_val length = ebb_i64(g, ebb_size(g, by_row)), sum = ebb_i64(g, 0);
    place = ebb_convert(g, place, EBB_I64);
    for (int k = 0; k < 2; k++) {
        ebb_val row = ebb_add(g, place, ebb_i64(g, k));
        if (goes_round) { /* The seam counts too. It may be a turn. */
            ebb_val all = ebb_add(g, ebb_row_at(g, by_row, length), ebb_int(g, 1));
            sum = ebb_add(g, sum, ebb_mul(g, ebb_floor_divide(g, row, length), all));
            row = ebb_mod(g, row, length);
        }
        sum = ebb_add(g, sum, ebb_row_at(g, by_row, row));
    }
    return sum;
}

/* The first of the node's indices that moves, as the number of its axis. */
static int moving_axis(const ebb_node *node, const ebb_time_kind *kinds) {
    int axis = 0;
    while (kinds[node->in[axis + 1]] == EBB_FIXED)
        axis++;
    return axis;
}

const ebb_closure *ebb_ode_count_turns(ebb_graph *outer, const ebb_ode_plan *plan,
                                       const ebb_closure *f, const ebb_time_kind *kinds) {
    const ebb_body *body = f->body;
    const int *traits =
        ebb_find_time_traits(outer, body, kinds, ebb_find_pulses(outer, body, kinds));
    ebb_val *values = EBB_NEW(outer, ebb_val, 2 * (size_t)body->nnodes);
    bool *is_done = EBB_NEW(outer, bool, body->nnodes);
    bool *is_subtracted = EBB_NEW(outer, bool, body->nnodes); /* As in a floored division. */
    if (ebb_graph_failed(outer))
        return NULL;
    ebb_val *by_row = values + body->nnodes;
    bool searches = false;
    ebb_capture_values(outer, f, values + ebb_closure_ninputs(f));
    for (uint32_t i = body->ninputs; i < body->nnodes; i = ebb_next_node(body, i)) {
        const ebb_node *node = &body->nodes[i];
        if (kinds[i] == EBB_FIXED)
            ebb_inline_node(outer, body, i, values);
        if (node->prim->op == EBB_OP_SUB)
            is_subtracted[node->in[1]] = true;
        if (kinds[i] != EBB_TIMED || !ebb_reads_table(node, kinds) || is_done[node->in[0]])
            continue;
        is_done[node->in[0]] = true;
        searches |= (traits[i] & EBB_SEARCHED) != 0;
        bool is_data = traits[i] & EBB_IS_VALUE || !ebb_is_float(node->type.dtype);
        if (is_data && ebb_type_size(node->type) && !ebb_is_complex(node->type.dtype))
            by_row[i] = turns_by_row(outer, values[node->in[0]], moving_axis(node, kinds));
    }
    ebb_graph *g = ebb_nest(outer);
    ebb_val t = ebb_input(g, ebb_scalar_type(plan->time_dtype));
    ebb_list counts = {0};
    for (uint32_t i = 0; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        if (kinds[i] != EBB_TIMED)
            continue;
        if (i < body->ninputs) {
            values[i] = ebb_convert_like(g, t, node->type);
            continue;
        }
        /* Steps may span many rounds of a table, unless it is searched. */
        bool unwinds = !searches && ebb_wraps(node) && kinds[node->in[1]] == EBB_FIXED;
        if (unwinds && !is_subtracted[i])
            values[i] = ebb_conform(g, values[node->in[0]], node->type);
        else
            ebb_inline_node(g, body, i, values);
        if (!ebb_is_none(by_row[i])) {
            uint32_t place = node->in[1 + moving_axis(node, kinds)];
            bool goes_round = !searches && traits[place] & EBB_WRAPS;
            ebb_list_add(g, &counts, turns_near(g, by_row[i], values[place], goes_round));
        }
    }
    ebb_val all = ebb_join_arrays(g, counts.items, counts.count);
    const ebb_closure *found = ebb_nest_close(g, &all, 1);
    return counts.count ? found : NULL;
}

static ebb_val turns_at(ebb_graph *g, const ebb_ode_plan *plan, ebb_val s) {
    ebb_val t = ebb_convert(g, ebb_ode_along(g, plan, s), plan->time_dtype), all[EBB_ODE_SOURCES];
    size_t count = 0;
    for (int i = 0; i < EBB_ODE_SOURCES; i++)
        if (plan->turns[i])
            ebb_apply(g, plan->turns[i], &t, &all[count++]);
    return ebb_join_arrays(g, all, count);
}

enum { GOING, LOW, HIGH, PROBE, TURNS, NSLOTS };

/* The first two probes are the ends. */
static void bisect(ebb_graph *g, const void *plan, ebb_val *now) {
    ebb_val turns = turns_at(g, plan, now[PROBE]), is_first = ebb_eq(g, now[PROBE], now[LOW]);
    now[TURNS] = ebb_where(g, is_first, turns, now[TURNS]);
    ebb_val has_turned = ebb_any(g, ebb_ne(g, turns, now[TURNS]));
    now[LOW] = ebb_where(g, has_turned, now[LOW], now[PROBE]);
    now[HIGH] = ebb_where(g, has_turned, now[PROBE], now[HIGH]);
    ebb_val middle = ebb_scale(g, ebb_add(g, now[LOW], now[HIGH]), 0.5);
    ebb_val has_room = ebb_lt(g, now[LOW], middle);
    now[GOING] = ebb_or(g, is_first, ebb_and(g, has_room, ebb_lt(g, middle, now[HIGH])));
    now[PROBE] = ebb_where(g, is_first, now[HIGH], middle);
}

ebb_val ebb_ode_first_turn(ebb_graph *outer, const ebb_ode_plan *plan, ebb_val from, ebb_val to,
                           ebb_val otherwise) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val now[NSLOTS] = {ebb_lt(g, from, to), from, to, from};
    now[TURNS] = ebb_zeros(g, ebb_type_of(g, turns_at(g, plan, from)));
    ebb_iterate(g, bisect, plan, now, NSLOTS);
    ebb_close_frozen(outer, g, &now[LOW], 2, &now[LOW]);
    return ebb_where(outer, ebb_lt(outer, now[LOW], now[HIGH]), now[HIGH], otherwise);
}
