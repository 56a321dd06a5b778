/* An ensemble is a map over paths, of a scan over rows, of a loop over the steps of a row. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/float_mode.h"
#include "sde/noise.h"
#include "special/elementwise.h"

typedef struct {
    const ebb_sde *sde;
    ebb_sde_stepper stepper;
    ebb_noise_plan noise;
    int64_t steps, rows, chunk;
    bool summarises;
    const ebb_closure *observable;
} plan;

/* What a path carries from step to step; the parts that it does not need are no value. */
enum {
    STATE,
    WIENER,
    FIRST_NAN, /* The index of the step. */
    PASSED_AT,
    LEVEL, /* The passage function's latest value. */
    SOURCE,
    NPARTS = SOURCE + sizeof(ebb_noise_source) / sizeof(ebb_val),
    MOST_VALUES = NPARTS + 3,
    NEVER = INT32_MAX
};

typedef struct {
    ebb_val part[NPARTS];
} walker;

static size_t pack(const walker *w, ebb_val *values) {
    size_t count = 0;
    for (int i = 0; i < NPARTS; i++)
        if (!ebb_is_none(w->part[i]))
            values[count++] = w->part[i];
    return count;
}

static void unpack(walker *w, const ebb_val *values) {
    for (int i = 0; i < NPARTS; i++)
        if (!ebb_is_none(w->part[i]))
            w->part[i] = *values++;
}

static walker inputs_like(ebb_graph *body, walker w) {
    for (int i = 0; i < NPARTS; i++)
        if (!ebb_is_none(w.part[i]))
            w.part[i] = ebb_input(body, ebb_type_of(body, w.part[i]));
    return w;
}

static ebb_val counter(ebb_graph *g, int64_t value) {
    return ebb_int_as(g, EBB_I32, value);
}

static ebb_val time_after(ebb_graph *g, ebb_val steps, double dt, ebb_dtype dtype) {
    return ebb_convert(g, ebb_scale(g, ebb_convert(g, steps, EBB_F64), dt), dtype);
}

static void note_passage(ebb_graph *g, const plan *p, walker *w, ebb_val t) {
    ebb_val level = ebb_sde_evaluate(g, p->sde->passage, w->part[STATE], t), passed = level;
    if (ebb_dtype_of(g, level) != EBB_BOOL) {
        passed = ebb_ge(g, level, ebb_number_like(g, level, 0));
        if (!ebb_is_none(w->part[LEVEL])) {
            ebb_val overshoot = ebb_div(g, level, ebb_sub(g, level, w->part[LEVEL]));
            overshoot = only_where(g, overshoot, ebb_isfinite(g, overshoot), 0);
            overshoot = ebb_convert(g, overshoot, p->noise.dtype);
            t = ebb_sub(g, t, ebb_scale(g, overshoot, p->sde->dt));
        }
        w->part[LEVEL] = level;
    }
    ebb_val is_first = ebb_and(g, passed, is_exactly(g, w->part[PASSED_AT], INFINITY));
    w->part[PASSED_AT] = ebb_where(g, is_first, t, w->part[PASSED_AT]);
}

static walker set_out(ebb_graph *g, const plan *p, ebb_val key, ebb_val path, ebb_val start) {
    ebb_dtype dtype = p->noise.dtype;
    walker w = {{[STATE] = start}};
    if (!p->summarises)
        w.part[WIENER] = ebb_zeros(g, ebb_type_make(dtype, 1, &p->noise.noises));
    w.part[FIRST_NAN] = counter(g, NEVER);
    if (p->sde->passage) {
        w.part[PASSED_AT] = ebb_float_as(g, dtype, INFINITY);
        note_passage(g, p, &w, ebb_float_as(g, dtype, 0));
    }
    ebb_noise_source source = ebb_noise_seed(g, &p->noise, key, path);
    memcpy(w.part + SOURCE, &source, sizeof source);
    return w;
}

static void take_step(ebb_graph *g, const plan *p, walker *w, ebb_val index) {
    const ebb_sde *sde = p->sde;
    ebb_dtype dtype = p->noise.dtype;
    ebb_noise_source source = {0};
    memcpy(&source, w->part + SOURCE, sizeof source);
    ebb_sde_integrals integrals = ebb_noise_draw(g, &p->noise, &source, index, sde->dt);
    memcpy(w->part + SOURCE, &source, sizeof source);

    ebb_val t = time_after(g, index, sde->dt, dtype), h = ebb_float_as(g, dtype, sde->dt);
    ebb_val x = ebb_sde_step(g, &p->stepper, w->part[STATE], t, h, &integrals);
    t = time_after(g, ebb_add(g, index, counter(g, 1)), sde->dt, dtype);
    w->part[STATE] = sde->after_step ? ebb_sde_evaluate(g, sde->after_step, x, t) : x;
    if (!p->summarises)
        w->part[WIENER] = ebb_add(g, w->part[WIENER], integrals.w);
    ebb_val spoiled = only_where(g, index, ebb_any(g, ebb_isnan(g, w->part[STATE])), NEVER);
    w->part[FIRST_NAN] = ebb_minimum(g, w->part[FIRST_NAN], spoiled);
    if (sde->passage)
        note_passage(g, p, w, t);
}

static void take_counted_steps(ebb_graph *g, const plan *p, walker *w, ebb_val first) {
    ebb_val values[MOST_VALUES], results[MOST_VALUES];
    ebb_graph *body = ebb_nest(g);
    walker moving = inputs_like(body, *w);
    take_step(body, p, &moving, ebb_add(body, first, ebb_input(body, ebb_scalar_type(EBB_I32))));
    ebb_closure *step = ebb_nest_close(body, values, pack(&moving, values));
    size_t count = pack(w, values);
    values[count] = ebb_iota(g, EBB_I32, p->chunk);
    ebb_poison_all(results, MOST_VALUES);
    ebb_scan(g, step, values, count, p->chunk, false, results);
    unpack(w, results);
}

static void take_steps_until(ebb_graph *g, const plan *p, walker *w, ebb_val first, ebb_val end) {
    ebb_val values[MOST_VALUES], results[MOST_VALUES];
    ebb_graph *body = ebb_nest(g);
    ebb_input(body, ebb_scalar_type(EBB_BOOL));
    ebb_val index = ebb_input(body, ebb_scalar_type(EBB_I32));
    walker moving = inputs_like(body, *w);
    take_step(body, p, &moving, index);
    values[1] = ebb_add(body, index, counter(body, 1));
    values[0] = ebb_lt(body, values[1], end);
    ebb_closure *step = ebb_nest_close(body, values, 2 + pack(&moving, values + 2));
    values[0] = ebb_bool(g, true);
    values[1] = first;
    pack(w, values + 2);
    ebb_poison_all(results, MOST_VALUES);
    ebb_loop(g, step, values, results);
    unpack(w, results + 2);
}

/* How many steps are done by the end of a row. */
static ebb_val end_of_row(ebb_graph *g, const plan *p, ebb_val row) {
    ebb_val chunk = counter(g, p->chunk), first = ebb_mul(g, row, chunk);
    ebb_val left = ebb_sub(g, counter(g, p->steps), first);
    return ebb_add(g, first, ebb_minimum(g, chunk, left));
}

/* Takes a row's steps, and gives what is kept of it: one or two values. */
static size_t walk_row(ebb_graph *g, const plan *p, walker *w, ebb_val row, ebb_val *kept) {
    ebb_val first = ebb_mul(g, row, counter(g, p->chunk)), end = end_of_row(g, p, row);
    if (p->chunk == 1)
        take_step(g, p, w, first);
    else if (p->steps % p->chunk == 0)
        take_counted_steps(g, p, w, first);
    else
        take_steps_until(g, p, w, first, end);
    kept[0] = w->part[STATE];
    kept[1] = w->part[WIENER];
    if (p->observable)
        kept[0] = ebb_sde_evaluate(g, p->observable, kept[0],
                                   time_after(g, end, p->sde->dt, p->noise.dtype));
    return p->summarises ? 1 : 2;
}

/* One path's results, with observations for its states, and a step for its first NaN. */
static void walk(ebb_graph *g, const plan *p, ebb_val key, ebb_val path, ebb_val start,
                 ebb_val results[EBB_SDE_NRESULTS]) {
    ebb_val values[MOST_VALUES], ends[MOST_VALUES];
    walker w = set_out(g, p, key, path, start);
    ebb_graph *body = ebb_nest(g);
    walker moving = inputs_like(body, w);
    size_t count = pack(&w, values);
    ebb_val row = ebb_input(body, ebb_scalar_type(EBB_I32));
    size_t nkept = walk_row(body, p, &moving, row, ends + count);
    pack(&moving, ends);
    ebb_closure *next_row = ebb_nest_close(body, ends, count + nkept);
    values[count] = ebb_iota(g, EBB_I32, p->rows);
    ebb_poison_all(ends, MOST_VALUES);
    ebb_scan(g, next_row, values, count, p->rows, false, ends);
    unpack(&w, ends);

    results[EBB_SDE_STATES] = ends[count];
    results[EBB_SDE_WIENER] = ends[count + 1];
    results[EBB_SDE_FIRST_NAN] = w.part[FIRST_NAN];
    results[EBB_SDE_PASSAGES] =
        p->sde->passage ? w.part[PASSED_AT] : ebb_float_as(g, p->noise.dtype, INFINITY);
}

ebb_status ebb_sde_count(const ebb_sde *sde, int64_t *steps, int64_t *rows) {
    EBB_DEFAULT_FLOAT_MODE;
    if (sde->size != sizeof *sde)
        return ebb_fail(EBB_ERR_VALUE, "an ebb_sde must have sizeof(ebb_sde) as its size");
    if (!(sde->dt > 0 && isfinite(sde->dt)))
        return ebb_fail(EBB_ERR_VALUE, "dt must be positive and finite, not %g", sde->dt);
    if (!(sde->tmax > 0 && isfinite(sde->tmax)))
        return ebb_fail(EBB_ERR_VALUE, "tmax must be positive and finite, not %g", sde->tmax);
    if (sde->chunk_size < 0)
        return ebb_fail(EBB_ERR_VALUE, "chunk_size is negative: %" PRId64, sde->chunk_size);
    /* A ratio that rounding, even to f32, has left just short of a whole number counts as that. */
    double ratio = sde->tmax / sde->dt, whole = floor(ratio + fmin(ratio * 0x1p-22, 0.01));
    if (whole < 1)
        return ebb_fail(EBB_ERR_VALUE, "dt = %g is longer than tmax = %g", sde->dt, sde->tmax);
    if (whole >= NEVER)
        return ebb_fail(EBB_ERR_LIMIT, "a path may have fewer than 2^31 steps, not %g", whole);
    *steps = (int64_t)whole;
    *rows = sde->chunk_size ? (*steps - 1) / sde->chunk_size + 1 : 1;
    return EBB_OK;
}

static bool plan_rows(ebb_graph *g, const ebb_sde *sde, plan *p) {
    *p = (plan){.sde = sde};
    if (!ebb_graph_failed(g) && ebb_graph_note(g, ebb_sde_count(sde, &p->steps, &p->rows)))
        p->chunk = p->rows == 1 ? p->steps : sde->chunk_size;
    return !ebb_graph_failed(g);
}

ebb_val ebb_sde_times(ebb_graph *g, const ebb_sde *sde, ebb_dtype dtype) {
    plan p;
    if (!plan_rows(g, sde, &p))
        return ebb_poison();
    ebb_val t = time_after(g, end_of_row(g, &p, ebb_iota(g, EBB_I32, p.rows)), sde->dt, dtype);
    return ebb_minimum(g, t, ebb_float_as(g, dtype, sde->tmax));
}

static void check_hooks(ebb_graph *g, const ebb_sde *sde, ebb_type state) {
    if (sde->after_step && ebb_sde_accepts(g, "post-processing", sde->after_step, state)) {
        ebb_type result = ebb_closure_output_type(sde->after_step, 0);
        if (!ebb_same_type(result, state))
            ebb_graph_fail(g, EBB_ERR_SHAPE, "post-processing turns a state %s into a %s",
                           ebb_type_text(state).text, ebb_type_text(result).text);
    }
    if (sde->passage && ebb_sde_accepts(g, "the passage function", sde->passage, state)) {
        ebb_type result = ebb_closure_output_type(sde->passage, 0);
        if (result.rank != 0 || ebb_is_integer(result.dtype))
            ebb_graph_fail(g, EBB_ERR_SHAPE, "a passage is marked by one float or boolean, not %s",
                           ebb_type_text(result).text);
    }
}

static void check_commuting(ebb_graph *g, const plan *p, ebb_val starts) {
    ebb_dtype dtype = p->noise.dtype;
    ebb_val x = ebb_convert(g, ebb_at(g, starts, 0), dtype), times[2] = {ebb_float_as(g, dtype, 0)};
    times[1] = ebb_float_as(g, dtype, p->sde->tmax / 2);
    ebb_graph *in = ebb_nest(g);
    ebb_val state = ebb_input(in, ebb_type_of(g, x));
    ebb_val w = ebb_input(in, ebb_type_make(dtype, 1, &p->noise.noises));
    ebb_val b = ebb_sde_evaluate(in, p->sde->noise, state, ebb_input(in, ebb_scalar_type(dtype)));
    ebb_val change = ebb_matmul(in, b, w);
    ebb_check(g, ebb_fails_to_commute(g, ebb_nest_close(in, &change, 1), x, times), EBB_ERR_VALUE,
              "the noise was said to commute, but does not; leave `commutative` unset", NULL, 0);
}

static bool make_plan(ebb_graph *g, const ebb_sde *sde, ebb_val starts, plan *p) {
    ebb_type type = ebb_type_of(g, starts), state = ebb_row_type(type);
    if (type.rank != 2 || type.shape[0] > INT32_MAX)
        ebb_graph_fail(g, EBB_ERR_SHAPE, "the starts must be a matrix of under 2^31 rows, not %s",
                       ebb_type_text(type).text);
    if (!plan_rows(g, sde, p) || !ebb_sde_stepper_for(g, sde, state, &p->stepper))
        return false;
    if (sde->series_terms < 0 || sde->series_terms > EBB_SDE_MOST_TERMS)
        ebb_graph_fail(g, EBB_ERR_VALUE, "a series has from 1 to %d terms, not %d",
                       EBB_SDE_MOST_TERMS, sde->series_terms);
    check_hooks(g, sde, state);
    p->noise = (ebb_noise_plan){.noises = ebb_closure_output_type(sde->noise, 0).shape[1],
                                .dtype = state.dtype,
                                .scheme = sde->scheme};
    if (!sde->commutative && !p->stepper.structure.decoupled)
        p->noise.terms = sde->series_terms ? sde->series_terms : EBB_SDE_DEFAULT_TERMS;
    else if (!p->stepper.structure.decoupled && sde->scheme != EBB_SDE_EULER && type.shape[0])
        check_commuting(g, p, starts);
    return !ebb_graph_failed(g);
}

/* Without a reference, the paths' results. With one, their NaN and passage times, and then the sums
 * of their deviations from it and of the squares of those. */
static void map_paths(ebb_graph *g, const plan *p, ebb_val key, ebb_val starts, ebb_val first_path,
                      ebb_val reference, ebb_val *results) {
    int64_t n = ebb_dim(g, starts, 0);
    ebb_val xs[] = {ebb_iota(g, EBB_U32, n), starts}, own[EBB_SDE_NRESULTS];
    if (!ebb_is_none(first_path))
        xs[0] = ebb_add(g, xs[0], ebb_convert(g, first_path, EBB_U32));
    xs[1] = ebb_convert(g, starts, p->noise.dtype);
    ebb_graph *body = ebb_nest(g);
    ebb_val path = ebb_input(body, ebb_scalar_type(EBB_U32));
    walk(body, p, key, path, ebb_input(body, ebb_row_type(ebb_type_of(g, xs[1]))), own);
    if (ebb_is_none(reference)) {
        ebb_map(g, ebb_nest_close(body, own, p->summarises ? 1 : EBB_SDE_NRESULTS), xs, n, 0,
                results);
        return;
    }
    ebb_val deviation = ebb_sub(body, ebb_convert(body, own[EBB_SDE_STATES], EBB_F64), reference);
    ebb_val outputs[] = {own[EBB_SDE_FIRST_NAN], own[EBB_SDE_PASSAGES], deviation,
                         ebb_square(body, deviation)};
    ebb_map(g, ebb_nest_close(body, outputs, 4), xs, n, 2, results);
}

/* Outside the map, where f64 would halve the lanes of an ensemble in f32. */
static ebb_val nan_times(ebb_graph *g, const plan *p, ebb_val first_nan) {
    ebb_val steps = ebb_shift(g, ebb_convert(g, first_nan, EBB_F64), 1);
    ebb_val when = time_after(g, steps, p->sde->dt, p->noise.dtype);
    return except_where(g, when, is_exactly(g, first_nan, NEVER), INFINITY);
}

void ebb_sde_solve(ebb_graph *g, const ebb_sde *sde, ebb_val key, ebb_val starts,
                   ebb_val first_path, ebb_val results[EBB_SDE_NRESULTS]) {
    plan p;
    ebb_poison_all(results, EBB_SDE_NRESULTS);
    if (!make_plan(g, sde, starts, &p))
        return;
    map_paths(g, &p, key, starts, first_path, EBB_NONE, results);
    results[EBB_SDE_FIRST_NAN] = nan_times(g, &p, results[EBB_SDE_FIRST_NAN]);
}

void ebb_sde_statistics(ebb_graph *g, const ebb_sde *sde, const ebb_closure *observable,
                        ebb_val key, ebb_val starts, ebb_val first_path,
                        ebb_val results[EBB_SDE_NRESULTS]) {
    plan p;
    ebb_poison_all(results, EBB_SDE_NRESULTS);
    ebb_type state = ebb_row_type(ebb_type_of(g, starts));
    if (!make_plan(g, sde, starts, &p) ||
        (observable && !ebb_sde_accepts(g, "the observable", observable, state)))
        return;
    p.summarises = true;
    p.observable = observable;

    /* Sums are taken about the first path, so that a large mean does not swamp the variance. */
    ebb_val sums[4];
    ebb_poison_all(sums, 4);
    map_paths(g, &p, key, ebb_slice_axis(g, starts, 0, 0, 1), first_path, EBB_NONE, sums);
    ebb_val reference = ebb_convert(g, ebb_stop_gradient(g, ebb_at(g, sums[0], 0)), EBB_F64);
    reference = only_where(g, reference, ebb_isfinite(g, reference), 0);
    map_paths(g, &p, key, starts, first_path, reference, sums);

    ebb_val count = ebb_float_as(g, EBB_F64, (double)ebb_dim(g, starts, 0));
    ebb_val offset = ebb_div(g, sums[2], count);
    ebb_val squares = ebb_sub(g, sums[3], ebb_mul(g, offset, sums[2]));
    squares = except_where(g, squares, is_below(g, squares, 0), 0);
    ebb_val variance = ebb_div(g, squares, ebb_shift(g, count, -1));
    results[EBB_SDE_MEAN] = ebb_convert(g, ebb_add(g, reference, offset), state.dtype);
    results[EBB_SDE_VARIANCE] = ebb_convert(g, variance, state.dtype);
    results[EBB_SDE_FIRST_NAN] = nan_times(g, &p, sums[0]);
    results[EBB_SDE_PASSAGES] = sums[1];
}
