#include "diffeq/thresholds.h"

#include <math.h>

#include "base/memory.h"
#include "ebbtide/numeric.h"
#include "ebbtide/statistics.h"
#include "graph/iterate.h"
#include "transform/loops.h"
#include "transform/observe.h"

/* In steps. A step over a jump mixes both sides' rates, and so may cross well before or after its
 * tangent does, or even against it. */
static const double NEAR_SHARE = 2, FURTHEST_SHARE = 1e4;

enum { HIGHEST_ORDER = 2, FEW_CROSSINGS = 4, NARGS = 4 };

/* A step is given by these operands, then y1, y, and what its reader captured. */
enum { START, END, ARRAYS };

typedef struct {
    const ebb_body *reader;
    const ebb_val *captures;
    int order;       /* Of the derivatives that must be right. */
    int64_t watched; /* How many of the thresholds count at that order. */
    ebb_val t, t_end, y, y1;
    ebb_val sides, flipped; /* At the start; and whether they differ at the end. */

    /* With no derivatives: y' at the start, each gap's slope, and the share of the step at which it
     * closes. */
    ebb_val slope, gap_slopes, shares;
} crossing;

/* One of the reader's results, with the thresholds that `flipped` on these sides, if any. */
static ebb_val read_at(ebb_graph *g, const crossing *self, int which, ebb_val t, ebb_val y,
                       ebb_val sides) {
    ebb_val *args = EBB_NEW(g, ebb_val, self->reader->ninputs), results[EBB_READ_COUNT];
    if (!args)
        return ebb_poison();
    ebb_graph *in = ebb_nest(g); /* Closing it drops the other results' work. */
    args[0] = t;
    args[1] = y;
    args[2] = ebb_is_none(sides) ? ebb_zeros(in, self->reader->nodes[2].type) : self->flipped;
    args[3] = ebb_is_none(sides) ? args[2] : sides;
    ebb_copy_values(args + NARGS, self->captures, self->reader->ninputs - NARGS);
    ebb_inline(in, self->reader, args, results);
    ebb_apply(g, ebb_nest_close(in, results + which, 1), NULL, results);
    return results[0];
}

/* The same, a time dt on from (t, y) along `slope`. */
static ebb_val read_after(ebb_graph *g, const crossing *self, int which, const ebb_val *point,
                          ebb_val dt, ebb_val slope, ebb_val sides) {
    ebb_val y = ebb_add(g, point[1], ebb_times_scalar(g, slope, dt));
    return read_at(g, self, which, ebb_add(g, point[0], dt), y, sides);
}

static crossing compare_ends(ebb_graph *g, const ebb_body *reader, int64_t njumps, int order,
                             const ebb_val *operands, size_t n) {
    crossing self = {.reader = reader, .captures = operands + ARRAYS + 2 * n, .order = order};
    int64_t count = ebb_type_size(reader->nodes[2].type);
    self.watched = order == 1 ? njumps : count;
    self.t = operands[START];
    self.t_end = operands[END];
    self.y1 = ebb_join_arrays(g, operands + ARRAYS, n);
    self.y = ebb_join_arrays(g, operands + ARRAYS + n, n);
    self.sides = read_at(g, &self, EBB_READ_SIDES, self.t, self.y, EBB_NONE);
    self.flipped =
        ebb_ne(g, self.sides, read_at(g, &self, EBB_READ_SIDES, self.t_end, self.y1, EBB_NONE));
    if (self.watched < count) {
        ebb_val places = ebb_iota(g, EBB_I64, count);
        self.flipped = ebb_and(g, self.flipped, ebb_lt(g, places, ebb_i64(g, self.watched)));
    }
    return self;
}

static bool has_tangents(const ebb_body *body) {
    for (uint32_t i = body->ninputs; i < body->nnodes; i++) {
        const ebb_node *node = &body->nodes[i];
        const ebb_rules *rules = ebb_is_custom(node->prim) ? ebb_rules_of_call(node) : NULL;
        if (rules && (!rules->jvp || rules->is_reverse))
            return false;
        for (uint32_t j = 0; !rules && j < node->nbodies; j++)
            if (!has_tangents(node->bodies[j]))
                return false;
    }
    return true;
}

/* Finds when the thresholds are crossed. One that stays if the others are held only follows them.
 * False if the gaps may have no forward derivative. */
static bool time_crossings(ebb_graph *outer, crossing *self) {
    ebb_graph *g = ebb_nest(outer);
    ebb_val slope = read_at(g, self, EBB_READ_SLOPE, self->t, self->y, EBB_NONE), slopes = EBB_NONE;
    ebb_graph *in = ebb_nest(g);
    ebb_val dt = ebb_input(in, ebb_scalar_type(EBB_F64)), start[2] = {self->t, self->y};
    ebb_val gaps = read_after(in, self, EBB_READ_GAPS, start, dt, slope, EBB_NONE);
    const ebb_closure *along = ebb_nest_close(in, &gaps, 1);
    if (!along || !has_tangents(along->body)) {
        ebb_nest_close(g, NULL, 0);
        return false;
    }
    ebb_val zero = ebb_f64(g, 0), one = ebb_f64(g, 1);
    ebb_jvp(g, along, &zero, &one, &gaps, &slopes);
    ebb_val h = ebb_sub(g, self->t_end, self->t);
    ebb_val shares = ebb_div(g, ebb_neg(g, gaps), ebb_mul(g, slopes, h));
    ebb_val sides = read_at(g, self, EBB_READ_SIDES, self->t_end, self->y1, self->sides);
    ebb_val is_near = ebb_le(g, ebb_abs(g, shares), ebb_f64(g, FURTHEST_SHARE));
    self->flipped = ebb_and(g, self->flipped, ebb_and(g, is_near, ebb_ne(g, sides, self->sides)));
    ebb_val found[4] = {self->flipped, slope, slopes};
    found[3] = ebb_where(g, self->flipped, shares, ebb_f64(g, INFINITY));
    ebb_close_frozen(outer, g, found, 4, found);
    self->flipped = found[0];
    self->slope = found[1];
    self->gap_slopes = found[2];
    self->shares = found[3];
    return true;
}

/* The time and y at this share of the step. They move as its start does. */
static void point_at(ebb_graph *g, const crossing *self, ebb_val share, ebb_val *point) {
    ebb_val dt = ebb_stop_gradient(g, ebb_mul(g, share, ebb_sub(g, self->t_end, self->t)));
    point[0] = ebb_add(g, self->t, dt);
    point[1] = ebb_add(g, self->y, ebb_times_scalar(g, self->slope, dt));
}

/* y' there on each of two sides, with no derivatives. */
static void slopes_at(ebb_graph *g, const crossing *self, const ebb_val *point,
                      const ebb_val *sides, ebb_val *slopes) {
    ebb_graph *in = ebb_nest(g);
    ebb_dtype dtype = ebb_dtype_of(g, point[1]);
    /* Right on a threshold, the field may test for equality or divide by zero. */
    ebb_val aside[2], ways[2] = {ebb_sub(in, self->t_end, self->t), self->slope};
    for (int k = 0; k < 2; k++) {
        ebb_val ulps = ebb_scale(in, ebb_abs(in, point[k]), 4 * ebb_epsilon_of(dtype));
        ulps = ebb_shift(in, ulps, sqrt(ebb_smallest_normal(EBB_F32)));
        aside[k] = ebb_sub(in, point[k], ebb_mul(in, ulps, ebb_sign(in, ways[k])));
    }
    for (int k = 0; k < 2; k++)
        slopes[k] = read_at(in, self, EBB_READ_SLOPE, aside[0], aside[1], sides[k]);
    ebb_close_frozen(g, in, slopes, 2, slopes);
}

/* A step of Newton's method towards threshold `place`, from a point that is taken to lie on it. */
static ebb_val newton_delay(ebb_graph *g, const crossing *self, ebb_val gaps, ebb_val place) {
    ebb_val gap = ebb_row_at(g, gaps, place), change = ebb_sub(g, ebb_stop_gradient(g, gap), gap);
    return ebb_convert(g, ebb_div(g, change, ebb_row_at(g, self->gap_slopes, place)), EBB_F64);
}

/* How much later that threshold is crossed than at `point`. */
static ebb_val delay_of(ebb_graph *g, const crossing *self, const ebb_val *point, ebb_val place) {
    ebb_val gaps = read_at(g, self, EBB_READ_GAPS, point[0], point[1], EBB_NONE);
    ebb_val delay = newton_delay(g, self, gaps, place);
    if (self->order == 1)
        return delay;
    ebb_val slope = read_after(g, self, EBB_READ_SLOPE, point, ebb_scale(g, delay, 0.5),
                               self->slope, self->sides);
    gaps = read_after(g, self, EBB_READ_GAPS, point, delay, slope, EBB_NONE);
    return ebb_add(g, delay, newton_delay(g, self, gaps, place));
}

/* Far along the tangent, the gap must have closed as foretold. Otherwise the step is a long one,
 * and the field has no jump to shorten it. */
static ebb_val is_reached(ebb_graph *g, const crossing *self, const ebb_val *point, ebb_val place,
                          ebb_val share) {
    ebb_val gap =
        ebb_row_at(g, read_at(g, self, EBB_READ_GAPS, point[0], point[1], EBB_NONE), place);
    ebb_val first =
        ebb_mul(g, ebb_row_at(g, self->gap_slopes, place), ebb_sub(g, point[0], self->t));
    ebb_val has_closed = ebb_le(g, ebb_abs(g, gap), ebb_scale(g, ebb_abs(g, first), 0.1));
    return ebb_or(g, has_closed, ebb_le(g, ebb_abs(g, share), ebb_f64(g, NEAR_SHARE)));
}

enum { GOING, SHARES, SIDES, TERM, NSLOTS };

/* Adds the next crossing's term: y goes on by the delay on the old side, and back on the new. For
 * the second order, both ways follow the midpoint rule. */
static void cross(ebb_graph *g, const crossing *self, ebb_val *now) {
    ebb_val place = ebb_argmin(g, now[SHARES], 0), point[2], slopes[2];
    ebb_val here = ebb_eq(g, ebb_iota(g, ebb_dtype_of(g, place), ebb_size(g, now[SHARES])), place);
    ebb_val sides[2] = {now[SIDES], ebb_xor(g, now[SIDES], here)};
    ebb_val share = ebb_row_at(g, now[SHARES], place);
    point_at(g, self, share, point);
    slopes_at(g, self, point, sides, slopes);
    ebb_val delay = delay_of(g, self, point, place), jump = ebb_sub(g, slopes[0], slopes[1]);
    ebb_val is_sound = ebb_isfinite(g, jump); /* A side may be undefined there, as 0 / 0 is. */
    is_sound = ebb_and(g, is_sound, is_reached(g, self, point, place, share));
    if (self->order > 1) {
        ebb_val half = ebb_scale(g, delay, 0.5);
        ebb_val turned = ebb_where(g, is_sound, ebb_add(g, slopes[0], jump), self->slope);
        ebb_val onward = ebb_where(g, is_sound, slopes[0], self->slope);
        point[1] = ebb_add(g, point[1], now[TERM]);
        jump = read_after(g, self, EBB_READ_SLOPE, point, half, onward, sides[0]);
        jump = ebb_sub(g, jump, read_after(g, self, EBB_READ_SLOPE, point, half, turned, sides[1]));
    }
    ebb_val zero = ebb_float(g, 0), moves = ebb_and(g, is_sound, ebb_ne(g, jump, zero));
    ebb_val term = ebb_times_scalar(g, ebb_where(g, is_sound, jump, zero), delay);
    now[TERM] = ebb_add(g, now[TERM], self->order > 1 ? term : ebb_where(g, moves, term, zero));
    now[SIDES] = sides[1];
    now[SHARES] = ebb_where(g, here, ebb_f64(g, INFINITY), now[SHARES]);
    now[GOING] = ebb_any(g, ebb_isfinite(g, now[SHARES]));
}

static ebb_val cross_all(ebb_graph *g, const crossing *self, ebb_val zeros) {
    ebb_val slots[NSLOTS] = {ebb_any(g, self->flipped), self->shares, self->sides, zeros};
    ebb_val now[NSLOTS];
    ebb_graph *in = ebb_nest(g);
    if (self->watched == 1)
        ebb_copy_values(now, slots, NSLOTS);
    else
        ebb_inputs_like(in, slots, NSLOTS, now);
    cross(in, self, now);
    if (self->watched == 1)
        ebb_close_when(g, slots[GOING], in, now + TERM, 1, slots + TERM);
    else
        ebb_limited_loop(g, ebb_nest_close(in, now, NSLOTS), slots,
                         (ebb_loop_limits){.max_iterations = self->watched}, slots);
    return slots[TERM];
}

/* Each crossing costs a few readings of the field, and a layer of activations makes hundreds in a
 * step. Their sides differ by about as much at both of its ends only if the field does jump. */
static ebb_val is_worth_following(ebb_graph *outer, const crossing *self) {
    if (self->order > 1 || self->watched <= FEW_CROSSINGS)
        return ebb_any(outer, self->flipped);
    ebb_graph *g = ebb_nest(outer);
    ebb_val count = ebb_sum(g, ebb_convert(g, self->flipped, EBB_I64));
    ebb_val is_worth = ebb_gt(g, count, ebb_i64(g, 0));
    ebb_val are_many = ebb_gt(g, count, ebb_i64(g, FEW_CROSSINGS));
    ebb_graph *in = ebb_nest(g);
    ebb_val ends[2][2] = {{self->t, self->y}, {self->t_end, self->y1}}, jumps[2], slopes[2];
    ebb_val sides[2] = {self->sides, ebb_not(in, self->sides)};
    for (int end = 0; end < 2; end++) {
        for (int k = 0; k < 2; k++)
            slopes[k] = read_at(in, self, EBB_READ_SLOPE, ends[end][0], ends[end][1], sides[k]);
        jumps[end] = ebb_sub(in, slopes[1], slopes[0]);
    }
    ebb_val change = ebb_sum(in, ebb_abs(in, ebb_sub(in, jumps[1], jumps[0])));
    ebb_val sum = ebb_sum(in, ebb_abs(in, ebb_add(in, jumps[1], jumps[0])));
    ebb_val is_steady = ebb_not(in, ebb_ge(in, change, ebb_scale(in, sum, 0.25)));
    ebb_close_when(g, are_many, in, &is_steady, 1, &is_worth);
    ebb_close_frozen(outer, g, &is_worth, 1, &is_worth);
    return is_worth;
}

/* ---- Jumps that cannot be followed ---- */

/* An inner iteration makes small jumps wherever its count changes. One that matters is more than
 * this share of the field, and so many times a slight rate. */
static const double LEAST_JUMP_SHARE = 0.01, LEAST_JUMP_RATES = 30;

enum { HALVINGS = 16 };
enum { PERSISTS, LEFT, WIDTH, LEFT_SLOPE, RIGHT_SLOPE, NHALVED };

/* y' at this share of the step's chord. Given `sides`, the thresholds keep them. */
static ebb_val slope_on_chord(ebb_graph *g, const crossing *self, ebb_val share) {
    ebb_val t = ebb_add(g, self->t, ebb_mul(g, share, ebb_sub(g, self->t_end, self->t)));
    ebb_val y = ebb_add(g, self->y, ebb_times_scalar(g, ebb_sub(g, self->y1, self->y), share));
    return read_at(g, self, EBB_READ_SLOPE, t, y, self->sides);
}

static ebb_val distance(ebb_graph *g, ebb_val a, ebb_val b) {
    return ebb_sum(g, ebb_abs(g, ebb_sub(g, a, b)));
}

/* Keeps the half over which y' changes more. That change is half as large, unless it is a jump. */
static void halve(ebb_graph *g, const void *self, ebb_val *now) {
    ebb_val whole = distance(g, now[LEFT_SLOPE], now[RIGHT_SLOPE]);
    now[WIDTH] = ebb_scale(g, now[WIDTH], 0.5);
    ebb_val middle = ebb_add(g, now[LEFT], now[WIDTH]), slope = slope_on_chord(g, self, middle);
    ebb_val left = distance(g, now[LEFT_SLOPE], slope),
            right = distance(g, slope, now[RIGHT_SLOPE]);
    ebb_val is_right = ebb_gt(g, right, left);
    now[LEFT] = ebb_where(g, is_right, middle, now[LEFT]);
    now[LEFT_SLOPE] = ebb_where(g, is_right, slope, now[LEFT_SLOPE]);
    now[RIGHT_SLOPE] = ebb_where(g, is_right, now[RIGHT_SLOPE], slope);
    ebb_val change = ebb_abs(g, ebb_sub(g, ebb_maximum(g, left, right), whole));
    now[PERSISTS] = ebb_lt(g, change, ebb_scale(g, whole, 0.3));
    now[PERSISTS] =
        ebb_and(g, now[PERSISTS], ebb_gt(g, now[WIDTH], ebb_f64(g, ldexp(1, -HALVINGS))));
}

/* From the field's values alone. If the reader's own thresholds are followed, they are held. */
static void refuse_other_jumps(ebb_graph *outer, crossing step, bool are_followed) {
    ebb_graph *g = ebb_nest(outer);
    const crossing *self = &step;
    step.flipped = ebb_eq(g, step.sides, step.sides);
    step.sides = are_followed ? step.sides : EBB_NONE;
    ebb_val now[NHALVED] = {[LEFT] = ebb_f64(g, 0), [WIDTH] = ebb_f64(g, 1)};
    now[LEFT_SLOPE] = slope_on_chord(g, self, now[LEFT]);
    now[RIGHT_SLOPE] = slope_on_chord(g, self, now[WIDTH]);
    ebb_val least = ebb_scale(g, ebb_sum(g, ebb_abs(g, now[LEFT_SLOPE])), LEAST_JUMP_SHARE);
    ebb_val slight = read_at(g, self, EBB_READ_SLIGHT, self->t_end, self->y, EBB_NONE);
    least = ebb_maximum(g, least, ebb_scale(g, slight, LEAST_JUMP_RATES));
    now[PERSISTS] = ebb_gt(g, distance(g, now[LEFT_SLOPE], now[RIGHT_SLOPE]), least);
    ebb_iterate(g, halve, self, now, NHALVED);
    ebb_val found = ebb_le(g, now[WIDTH], ebb_f64(g, ldexp(1, -HALVINGS)));
    found = ebb_and(g, found, ebb_gt(g, distance(g, now[LEFT_SLOPE], now[RIGHT_SLOPE]), least));
    ebb_close_frozen(outer, g, &found, 1, &found);
    ebb_check(outer, found, EBB_ERR_UNSUPPORTED,
              "the equation jumps near t = {}, at a threshold that its derivative cannot follow: "
              "one inside a long loop, or of a value from a custom_vjp. Compare whole arrays "
              "outside the loop, use custom_jvp, or smooth the jump",
              &self->t, 1);
}

/* The term as one vector, or no value if there is none. */
static ebb_val term_of(ebb_graph *g, crossing self) {
    ebb_val any = is_worth_following(g, &self), zeros = ebb_zeros(g, ebb_type_of(g, self.y));
    ebb_graph *in = ebb_nest(g);
    bool is_timed = time_crossings(in, &self);
    ebb_val term = is_timed ? cross_all(in, &self, zeros) : zeros;
    ebb_close_when(g, any, in, &term, 1, &zeros);
    return is_timed ? zeros : EBB_NONE;
}

/* ---- From a step ---- */

static ebb_val *operands_of(ebb_graph *g, const ebb_ode_step *step, size_t n) {
    const ebb_closure *reader = step->thresholds->read;
    ebb_val *operands = EBB_NEW(g, ebb_val, ARRAYS + 2 * n + reader->ncaptures);
    if (!operands)
        return NULL;
    operands[START] = step->t;
    operands[END] = step->t_end;
    ebb_copy_values(operands + ARRAYS, step->y1, n);
    ebb_copy_values(operands + ARRAYS + n, step->y, n);
    ebb_capture_values(g, reader, operands + ARRAYS + 2 * n);
    return operands;
}

bool ebb_ode_threshold_term(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step,
                            ebb_val *terms) {
    const ebb_ode_thresholds *found = step->thresholds;
    const ebb_val *operands = found ? operands_of(g, step, plan->ny) : NULL;
    ebb_flow *flow = operands ? ebb_flow_new(g, found->read->body) : NULL;
    if (!flow)
        return false;
    crossing self = compare_ends(g, flow->body, found->njumps, 1, operands, plan->ny);
    ebb_val term = found->njumps ? term_of(g, self) : EBB_NONE;
    bool are_followed = !found->njumps || !ebb_is_none(term);
    flow->marks[1] = true;
    if (!are_followed || (found->has_hidden && ebb_flow_forward(g, flow, EBB_FLOW_TANGENTS) &&
                          ebb_hides_threshold(flow)))
        refuse_other_jumps(g, self, are_followed);
    if (!ebb_is_none(term))
        ebb_split_arrays(g, term, plan->y0, plan->ny, terms);
    return !ebb_is_none(term);
}

/* It does if the jump exceeds both rounding and the field's change on the way there. */
static ebb_val is_abrupt(ebb_graph *g, crossing self) {
    if (!time_crossings(g, &self))
        return EBB_NONE;
    ebb_val point[2], slopes[2], sides[2] = {self.sides, ebb_not(g, self.sides)};
    point_at(g, &self, ebb_reduce(g, self.shares, EBB_COMBINE_MIN, (int[]){0}, 1), point);
    slopes_at(g, &self, point, sides, slopes);
    ebb_val jump = ebb_abs(g, ebb_sub(g, slopes[1], slopes[0]));
    ebb_val rounding = ebb_abs(g, self.slope);
    rounding = ebb_scale(g, rounding, sqrt(ebb_epsilon_of(ebb_dtype_of(g, jump))));
    jump = ebb_sum(g, ebb_where(g, ebb_gt(g, jump, rounding), jump, ebb_float(g, 0)));
    ebb_val drift = ebb_sum(g, ebb_abs(g, ebb_sub(g, slopes[0], self.slope)));
    ebb_val is_larger = ebb_and(g, ebb_isfinite(g, jump), ebb_gt(g, jump, drift));
    return ebb_and(g, ebb_any(g, self.flipped), is_larger);
}

ebb_val ebb_ode_field_jumps(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *step) {
    const ebb_ode_thresholds *found = step->thresholds;
    const ebb_val *operands = found && found->njumps ? operands_of(g, step, plan->ny) : NULL;
    if (!operands)
        return EBB_NONE;
    return is_abrupt(g, compare_ends(g, found->read->body, found->njumps, 1, operands, plan->ny));
}

/* ---- The call that gives back the ends and y1, and adds the term to its tangents ---- */

enum { UNDECIDED = -1 };

typedef struct {
    ebb_body *reader;
    int64_t njumps;
    size_t ny;
    int highest; /* A control's mean rate serves the first order only. */
    bool is_noisy, has_hidden;
    int orders; /* How many more derivatives the first was prepared for. */
} watch;

static size_t noperands(const watch *self) {
    return ARRAYS + 2 * self->ny + self->reader->ninputs - NARGS;
}

static void emit_watch(ebb_graph *g, watch given, const ebb_val *operands, ebb_val *results);

/* What these tangents move in the reader. NULL after an error. */
static const ebb_flow *moved_by(ebb_graph *g, const watch *self, const ebb_val *tangents) {
    ebb_flow *flow = ebb_flow_new(g, self->reader);
    if (!flow)
        return NULL;
    flow->marks[0] = !ebb_is_none(tangents[START]);
    for (size_t i = 0; i < self->ny; i++)
        flow->marks[1] |= !ebb_is_none(tangents[ARRAYS + self->ny + i]);
    for (size_t i = NARGS; i < self->reader->ninputs; i++)
        flow->marks[i] = !ebb_is_none(tangents[ARRAYS + 2 * self->ny + i - NARGS]);
    return ebb_flow_forward(g, flow, EBB_FLOW_TANGENTS) ? flow : NULL;
}

static bool gaps_move(const ebb_flow *flow, int order) {
    return flow &&
           flow->marks[flow->body->outputs[order == 1 ? EBB_READ_JUMP_GAPS : EBB_READ_GAPS]];
}

/* False if the thresholds cannot be followed. */
static bool add_term(ebb_graph *g, const watch *self, int order, const ebb_val *operands,
                     const ebb_val *tangents, ebb_val *y1_tangents) {
    size_t count = noperands(self), n = self->ny;
    ebb_val *inputs = EBB_NEW(g, ebb_val, count + 2 * n);
    if (!inputs)
        return false;
    ebb_val *terms = inputs + count, *changes = terms + n;
    ebb_graph *in = ebb_nest(g);
    ebb_inputs_like(in, operands, count, inputs);
    ebb_val term = term_of(in, compare_ends(in, self->reader, self->njumps, order, inputs, n));
    if (!ebb_is_none(term))
        ebb_split_arrays(in, term, operands + ARRAYS, n, terms);
    const ebb_closure *f = ebb_nest_close(in, terms, ebb_is_none(term) ? 0 : n);
    const ebb_val *all = ebb_closure_operands(g, f, operands);
    ebb_val *all_tangents = all ? EBB_NEW(g, ebb_val, f->body->ninputs) : NULL;
    if (!all_tangents || ebb_is_none(term))
        return false;
    ebb_copy_values(all_tangents, tangents, count);
    ebb_jvp_where_needed(g, f->body, all, all_tangents, terms, changes);
    for (size_t i = 0; i < n; i++)
        y1_tangents[i] = ebb_tan_add(g, y1_tangents[i], changes[i]);
    return true;
}

static void refuse_jumps(ebb_graph *g, crossing step) {
    ebb_val jumps = is_abrupt(g, step);
    if (!ebb_is_none(jumps))
        ebb_check(g, jumps, EBB_ERR_UNSUPPORTED,
                  "the stochastic equation jumps at t = {}, which no derivative can follow. Smooth "
                  "it, or take constant steps",
                  &step.t, 1);
}

/* Smooth functions such as softmax and hypot choose too, between forms that agree on both sides. */
static ebb_val sides_differ(ebb_graph *outer, const crossing *self) {
    ebb_graph *frozen = ebb_nest(outer);
    ebb_val differ = ebb_any(frozen, self->flipped);
    ebb_graph *g = ebb_nest(frozen);
    ebb_val sides[2] = {self->sides, ebb_not(g, self->sides)}, first[2], last[2];
    for (int k = 0; k < 2; k++) {
        first[k] = read_at(g, self, EBB_READ_SLOPE, self->t, self->y, sides[k]);
        last[k] = read_at(g, self, EBB_READ_SLOPE, self->t_end, self->y1, sides[k]);
    }
    ebb_val apart = ebb_abs(g, ebb_sub(g, first[0], first[1]));
    apart = ebb_add(g, apart, ebb_abs(g, ebb_sub(g, last[0], last[1])));
    ebb_val change = ebb_scale(g, ebb_abs(g, ebb_sub(g, last[1], first[0])), 1e-6);
    ebb_val rounding =
        ebb_scale(g, ebb_abs(g, first[0]), 8 * ebb_epsilon_of(ebb_dtype_of(g, apart)));
    ebb_val found = ebb_not(g, ebb_all(g, ebb_le(g, apart, ebb_add(g, change, rounding))));
    ebb_close_when(frozen, differ, g, &found, 1, &differ);
    ebb_close_frozen(outer, frozen, &differ, 1, &differ);
    return differ;
}

static void differentiate(ebb_graph *g, const ebb_val *operands, const ebb_val *tangents,
                          ebb_val *results, ebb_val *result_tangents, void *payload) {
    watch self = *(watch *)payload;
    int order = self.orders == UNDECIDED ? 1 + ebb_derivatives_to_come(g) : self.orders;
    order = order < self.highest ? order : self.highest;
    ebb_copy_values(result_tangents, tangents, ARRAYS + self.ny);
    const ebb_flow *flow = moved_by(g, &self, tangents);
    bool moves = gaps_move(flow, order), is_real = !ebb_is_observing(g), are_followed = true;
    if (self.is_noisy) { /* Its path crosses unseen within steps, so there is no term to add. */
        if (is_real && gaps_move(flow, 1))
            refuse_jumps(g, compare_ends(g, self.reader, self.njumps, 1, operands, self.ny));
    } else if (moves && order) {
        are_followed = add_term(g, &self, order, operands, tangents, result_tangents + ARRAYS);
    } else if (moves && is_real) {
        crossing step = compare_ends(g, self.reader, self.njumps, 0, operands, self.ny);
        ebb_check(
            g, sides_differ(g, &step), EBB_ERR_UNSUPPORTED,
            "the equation has a jump or a kink at t = {}, which this derivative cannot follow: it "
            "is a third, or a second with a control or inside a nonlinear solve. Smooth the "
            "equation, or take constant steps",
            &step.t, 1);
    }
    bool is_hidden = flow && self.has_hidden && !self.is_noisy && ebb_hides_threshold(flow);
    if (is_real && (is_hidden || !are_followed))
        refuse_other_jumps(g, compare_ends(g, self.reader, self.njumps, 1, operands, self.ny),
                           are_followed);
    if (is_real)
        self.orders = order ? order - 1 : 0;
    emit_watch(g, self, operands, results);
}

static void release(void *payload) {
    ebb_body_release(((watch *)payload)->reader);
    ebb_free(payload);
}

static void emit_watch(ebb_graph *g, watch given, const ebb_val *operands, ebb_val *results) {
    watch *self = ebb_alloc(ebb_graph_context(g), EBB_MEM_GRAPHS, sizeof *self);
    if (!self) {
        ebb_graph_note(g, EBB_ERR_NOMEM);
        return;
    }
    *self = given;
    ebb_body_retain(self->reader);
    ebb_rules rules = {.jvp = differentiate, .payload = self, .destroy = release};
    ebb_emit_observer(g, operands, noperands(self), ARRAYS + self->ny, rules, results);
}

ebb_val *ebb_ode_across_thresholds(ebb_graph *g, const ebb_ode_plan *plan,
                                   const ebb_ode_step *step) {
    const ebb_val *operands = step->thresholds ? operands_of(g, step, plan->ny) : NULL;
    if (!operands)
        return step->y1;
    watch self = {step->thresholds->read->body,
                  step->thresholds->njumps,
                  plan->ny,
                  plan->problem->control ? 1 : HIGHEST_ORDER,
                  plan->problem->stochastic,
                  step->thresholds->has_hidden,
                  UNDECIDED};
    ebb_val *results = ebb_ode_list(g, plan, ARRAYS + plan->ny);
    emit_watch(g, self, operands, results);
    return results + ARRAYS;
}
