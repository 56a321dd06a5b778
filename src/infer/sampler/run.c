/* Moving all the chains, on threads and on lanes. */

#include "base/clock.h"
#include "base/context.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/threads.h"
#include "graph/graph.h"
#include "infer/sampler/sampler.h"
#include "runtime/key.h"

#define REPORT_SECONDS 0.1
#define CLOCK_SECONDS 0.001 /* A chain looks at the clock about this often. */

typedef struct {
    ebb_mcmc *run;
    int64_t until;
    _Atomic int64_t steps_taken, next_chain;
    _Atomic double next_report;
    atomic_bool reporting, failed;
} leg;

typedef struct {
    int64_t unreported, stride;
    double checked_at;
} stopwatch;

static ebb_status report_if_due(leg *l, stopwatch *watch) {
    double now = ebb_now_seconds();
    watch->stride =
        now - watch->checked_at < CLOCK_SECONDS ? 2 * watch->stride : (watch->stride + 1) / 2;
    watch->checked_at = now;
    l->steps_taken += watch->unreported;
    watch->unreported = 0;
    if (now < l->next_report || atomic_exchange(&l->reporting, true))
        return EBB_OK;
    const ebb_mcmc_options *o = &l->run->options;
    ebb_status status = o->progress(o->progress_payload, l->steps_taken);
    l->next_report = ebb_now_seconds() + REPORT_SECONDS;
    l->reporting = false;
    return status;
}

/* One chain, for the length of a leg. */
typedef struct {
    leg *leg;
    int64_t chain;
    stopwatch watch;
} errand;

static bool has_steps_left(walker *w, const errand *e) {
    return w->chain->state->step < e->leg->until && !e->leg->failed && !w->status &&
           !(w->status = ebb_poll(w->run->ctx));
}

static void note_step(walker *w, errand *e) {
    if (!w->status)
        ebb_record_draw(w, e->chain);
    if (!w->status && w->run->options.progress && ++e->watch.unreported >= e->watch.stride)
        w->status = report_if_due(e->leg, &e->watch);
}

static ebb_status end_errand(const walker *w, const errand *e) {
    e->leg->steps_taken += e->watch.unreported;
    if (w->status)
        e->leg->failed = true;
    return w->status;
}

static ebb_status run_chain(void *payload, int64_t chain, int thread) {
    errand e = {payload, chain, {.stride = 1}};
    walker w = walker_for(e.leg->run, chain, thread);
    while (has_steps_left(&w, &e)) {
        ebb_walker_step(&w);
        note_step(&w, &e);
    }
    return end_errand(&w, &e);
}

/* The chains on one thread's lanes. A lane whose chain is done takes the next of any leg. */
typedef struct {
    leg *legs, *end;
    int thread;
    ebb_status status;
    errand errands[MOST_LANES];
    walker walkers[MOST_LANES];
} convoy;

/* Gives the first point that it wants, or NULL if no chain is left. */
static phase_point *take_chain(convoy *c, int lane) {
    while (c->legs < c->end && !c->status) {
        const ebb_mcmc *run = c->legs->run;
        int64_t chain = c->legs->next_chain++, nchains = run->options.num_chains;
        if (chain >= nchains) {
            c->legs++;
            continue;
        }
        errand *e = &c->errands[lane];
        walker *w = &c->walkers[lane];
        *e = (errand){c->legs, chain, {.stride = 1}};
        *w = walker_for(run, chain,
                        run->nworkers == nchains ? (int)chain : c->thread * MOST_LANES + lane);
        if (has_steps_left(w, e))
            return ebb_walker_begin_step(w);
        c->status = end_errand(w, e);
    }
    return NULL;
}

static phase_point *next_point(convoy *c, int lane) {
    walker *w = &c->walkers[lane];
    phase_point *point = ebb_walker_resume_step(w);
    if (point)
        return point;
    note_step(w, &c->errands[lane]);
    if (has_steps_left(w, &c->errands[lane]))
        return ebb_walker_begin_step(w);
    c->status = end_errand(w, &c->errands[lane]);
    return take_chain(c, lane);
}

/* No chain waits for another's tree: each round gives every lane the gradient that it wants next.
 */
static ebb_status run_on_lanes(lane_group *group, leg *legs, size_t nlegs, int thread) {
    convoy c = {.legs = legs, .end = legs + nlegs, .thread = thread};
    phase_point *points[MOST_LANES] = {0};
    int nlanes = ebb_lane_group_size(group), nbusy = 0;
    for (int lane = 0; lane < nlanes; lane++)
        nbusy += (points[lane] = take_chain(&c, lane)) != NULL;
    while (nbusy && !c.status && !(c.status = ebb_lane_group_evaluate(group, c.walkers, points))) {
        for (int lane = 0; lane < nlanes; lane++)
            if (points[lane])
                ebb_nuts_arrive(&c.walkers[lane]);
        for (int lane = 0; lane < nlanes && !c.status; lane++)
            if (points[lane])
                nbusy -= !(points[lane] = next_point(&c, lane));
    }
    if (c.status)
        legs->failed = true;
    return c.status;
}

static ebb_status run_group(void *payload, int64_t task, int thread) {
    (void)task;
    leg *l = payload;
    return run_on_lanes(l->run->groups[thread], l, 1, thread);
}

static ebb_status begin_leg(ebb_mcmc *run, leg *l) {
    if (run->broken)
        return ebb_fail(EBB_ERR_VALUE,
                        "the run was stopped by an error or gave up its folder, and cannot go on");
    if (run->is_stepped_by_hand)
        return ebb_fail(EBB_ERR_VALUE, "a run whose chains were stepped by hand cannot be run");
    *l = (leg){
        .run = run, .until = last_step(run), .steps_taken = run->step * run->options.num_chains};
    l->next_report = run->options.progress ? ebb_now_seconds() + REPORT_SECONDS : 0;
    return ebb_mcmc_start_chains(run);
}

ebb_status ebb_mcmc_run_until(ebb_mcmc *run, int64_t step) {
    EBB_DEFAULT_FLOAT_MODE;
    leg l;
    ebb_status status = begin_leg(run, &l);
    if (status)
        return status;
    step = step < last_step(run) ? step : last_step(run);
    status = ebb_flush_draws(run); /* So that a folder that cannot be written is found at once. */
    while (!status && run->step < step) {
        int64_t full = ebb_step_that_fills_rows(run);
        l.until = full < step ? full : step;
        l.next_chain = 0;
        if ((status =
                 ebb_parallel_for(run->ctx, run->groups ? run->nthreads : run->options.num_chains,
                                  run->nthreads, run->groups ? run_group : run_chain, &l)))
            break;
        run->step = l.until;
        status = ebb_flush_draws(run);
    }
    run->broken = status != EBB_OK;
    return status;
}

static bool wants_company(const ebb_mcmc *run) {
    return run->groups && run->options.num_fits > 1 && !is_streamed(run) &&
           run->step < last_step(run);
}

/* Finishes the first run, and those of the others that have its gradient. */
static ebb_status run_with_first(ebb_mcmc *const *runs, size_t count, ebb_cache *cache) {
    ebb_key key = {0};
    lane_group *group = NULL;
    leg *legs = ebb_calloc(runs[0]->ctx, EBB_MEM_SCRATCH, count, sizeof *legs);
    ebb_status status = legs ? ebb_key_of(runs[0]->shared_gradient->body, &key) : EBB_ERR_NOMEM;
    size_t nlegs = 0;
    int64_t nchains = 0;
    for (size_t i = 0; i < count && !status; i++)
        if (wants_company(runs[i]) && runs[i]->ctx == runs[0]->ctx &&
            ebb_key_matches(key, runs[i]->shared_gradient->body)) {
            nchains += runs[i]->options.num_chains;
            status = begin_leg(runs[i], &legs[nlegs++]);
        }
    if (!status &&
        !(status = ebb_lane_group_new(runs[0], ebb_lanes_for_chains(nchains), cache, &group))) {
        status = run_on_lanes(group, legs, nlegs, 0);
        for (const leg *l = legs; l < legs + nlegs; l++) {
            l->run->broken = status != EBB_OK;
            l->run->step = status ? l->run->step : l->until;
        }
    }
    ebb_lane_group_free(group);
    ebb_free(key.words);
    ebb_free(legs);
    return status;
}

ebb_status ebb_mcmc_run_together(ebb_mcmc *const *runs, size_t count, ebb_cache *cache) {
    EBB_DEFAULT_FLOAT_MODE;
    ebb_status status = EBB_OK;
    for (size_t i = 0; i < count && !status; i++)
        status = wants_company(runs[i]) ? run_with_first(runs + i, count - i, cache)
                                        : ebb_mcmc_run(runs[i]);
    return status;
}

bool ebb_mcmc_shares_lanes(const ebb_mcmc *run) {
    return run->groups != NULL;
}

ebb_status ebb_mcmc_run(ebb_mcmc *run) {
    return ebb_mcmc_run_until(run, last_step(run));
}

int64_t ebb_mcmc_step(const ebb_mcmc *run) {
    return run->step;
}
