/* The explicit Runge-Kutta step. With a control, its stages are increments and not rates. */
#include "diffeq/stages.h"

typedef struct {
    const ebb_ode_plan *plan;
    const ebb_ode_step *step;
    ebb_val scale; /* What turns a stage into an increment. */
} explicit_step;

static void evaluate(ebb_graph *g, const explicit_step *self, ebb_val t, const ebb_val *y,
                     ebb_val *k) {
    if (self->plan->stages_are_rates)
        ebb_ode_rates(g, self->plan, self->step, t, y, k);
    else
        ebb_ode_increments(g, self->plan, self->step, t, y, k);
}

/* The latest stage comes in last, by one multiply-add, as each stage waits for the one before. That
 * rounds twice, which neither float32 nor the stage that is also the step's result can afford. */
static ebb_val stage_state(ebb_graph *g, const explicit_step *self, const ebb_stage *stage,
                           size_t array) {
    const ebb_tableau *m = self->plan->tableau;
    ebb_val y = self->step->y[array];
    int latest = stage->number - 1;
    bool rounds_once = (m->fsal && stage->number == m->stages - 1) || ebb_dtype_of(g, y) != EBB_F64;
    if (rounds_once || !ebb_is_none(stage->index) || ebb_is_none(self->scale) ||
        m->a[stage->number][latest] == 0)
        return ebb_add(g, y,
                       ebb_times_scalar(g, ebb_stage_sum(g, stage, m->a, array), self->scale));
    const double *weights = m->a[stage->number];
    const ebb_val *k = stage->k + array;
    if (latest > 0) {
        ebb_val earlier = ebb_weighted_sum(g, weights, latest, k, stage->narrays);
        y = ebb_add(g, y, ebb_times_scalar(g, earlier, self->scale));
    }
    ebb_val weight = ebb_scale(g, self->scale, weights[latest]);
    return ebb_add(g, y, ebb_times_scalar(g, k[latest * stage->narrays], weight));
}

static void explicit_stage(ebb_graph *g, const ebb_stage *stage, ebb_val *k, ebb_val *passed,
                           const void *data) {
    (void)passed;
    const explicit_step *self = data;
    const ebb_tableau *m = self->plan->tableau;
    ebb_val *y = ebb_ode_list(g, self->plan, stage->narrays);
    for (size_t i = 0; i < stage->narrays; i++)
        y[i] = stage_state(g, self, stage, i);
    evaluate(g, self, ebb_stage_time(g, stage, m->c, self->step), y, k);
}

void ebb_explicit_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    const ebb_tableau *m = plan->tableau;
    size_t n = plan->ny;
    explicit_step self = {plan, step, plan->stages_are_rates ? step->h : EBB_NONE};
    ebb_val *k = step->stages;
    if (plan->nstate)
        ebb_copy_values(k, step->state, n);
    else
        evaluate(g, &self, step->t, step->y, k);
    ebb_run_stages(g, plan, &(ebb_stage_rule){.build = explicit_stage, .data = &self, .narrays = n},
                   k);
    for (size_t i = 0; i < n; i++) {
        ebb_val sum = ebb_weighted_sum(g, m->b, m->stages, k + i, n);
        step->y1[i] = ebb_times_scalar(g, sum, self.scale);
        if (plan->options->controller || plan->options->chooser || plan->error)
            step->error[i] =
                ebb_times_scalar(g, ebb_weighted_sum(g, m->e, m->stages, k + i, n), self.scale);
    }
    ebb_ode_advance(g, plan, step->y1, step);
    ebb_copy_values(step->state1, k + (m->stages - 1) * n, plan->nstate);
}
