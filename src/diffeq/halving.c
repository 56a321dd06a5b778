/* An error estimate for any method: how far two half steps end from one whole step. The halves give
 * the result, and the whole step the interpolant. */
#include "diffeq/step.h"

/* The part of `whole` between two times, taken from the results of `before` if there is one. */
static ebb_ode_step half_step(ebb_graph *g, const ebb_ode_plan *plan, const ebb_ode_step *whole,
                              const ebb_ode_step *before) {
    size_t n = plan->ny;
    ebb_ode_step half = *whole;
    half.misfit = NULL;
    half.h = ebb_scale(g, whole->h, 0.5);
    if (before) {
        half.t = before->t_end;
        half.y = before->y1;
        half.lost = before->lost1;
        half.state = before->state1;
        half.memo = before->memo1;
    } else {
        half.t_end = ebb_add(g, whole->t, half.h);
    }
    half.dx = ebb_ode_control(g, plan, half.t, half.t_end);
    half.y1 =
        ebb_ode_list(g, plan, (3 + plan->interpolant->stages) * n + plan->nstate + plan->nmemo);
    half.error = half.y1 + n;
    half.lost1 = half.error + n;
    ebb_copy_values(half.lost1, half.lost, plan->nlost);
    half.state1 = half.lost1 + n;
    half.memo1 = half.state1 + plan->nstate;
    half.stages = half.memo1 + plan->nmemo;
    plan->scheme->step(g, plan, &half);
    return half;
}

void ebb_halved_step(ebb_graph *g, const ebb_ode_plan *plan, ebb_ode_step *step) {
    ebb_ode_step first = half_step(g, plan, step, NULL);
    ebb_ode_step second = half_step(g, plan, step, &first);
    plan->scheme->step(g, plan, step);
    for (size_t i = 0; i < plan->ny; i++)
        step->error[i] = ebb_sub(g, second.y1[i], step->y1[i]);
    ebb_copy_values(step->y1, second.y1, plan->ny);
    ebb_copy_values(step->lost1, second.lost1, plan->nlost);
    ebb_copy_values(step->state1, second.state1, plan->nstate);
    if (!ebb_is_none(step->diverged))
        step->diverged = ebb_or(g, step->diverged, ebb_or(g, first.diverged, second.diverged));
}
