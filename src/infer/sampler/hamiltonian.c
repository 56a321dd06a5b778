/* Leapfrog dynamics, and plain HMC. With inverse mass L L', a position moves by L times the
 * momentum, and the force on that is -L' times the gradient. */
#include <string.h>

#include "base/context.h"
#include "infer/sampler/sampler.h"

enum { MAX_HMC_STEPS = 1 << 20, MAX_DOUBLINGS = 100 };

static void block_forces(const walker *w, phase_point *point) {
    for (const mass_block *block = w->run->blocks; block < w->run->blocks + w->run->nblocks;
         block++) {
        const double *row = w->chain->factors + block->offset;
        for (int64_t i = 0; i < block->size; i++, row += block->size) {
            double slope = point->gradient[block->members[i]];
            for (int64_t j = 0; j <= i; j++)
                point->force[block->members[j]] -= row[j] * slope;
        }
    }
}

static void block_drifts(const walker *w, phase_point *point, double step) {
    for (const mass_block *block = w->run->blocks; block < w->run->blocks + w->run->nblocks;
         block++) {
        const double *row = w->chain->factors + block->offset;
        for (int64_t i = 0; i < block->size; i++, row += block->size) {
            double velocity = 0;
            for (int64_t j = 0; j <= i; j++)
                velocity += row[j] * point->momentum[block->members[j]];
            point->position[block->members[i]] += step * velocity;
        }
    }
}

/* Finds the force from the gradient, applies it for `time`, and sets the energy. */
static inline void kick(const walker *w, phase_point *point, double time) {
    const pair *scale = (const pair *)w->chain->scale, *gradient = (const pair *)point->gradient;
    pair *force = (pair *)point->force, *momentum = (pair *)point->momentum, squares = {0, 0};
    int64_t npairs = w->run->npairs;
    bool dense = w->run->nblocks;
    if (dense) {
        memset(force, 0, vector_bytes(w->run));
        block_forces(w, point);
    }
    for (int64_t i = 0; i < npairs; i++) {
        pair pull = -scale[i] * gradient[i];
        if (dense)
            pull += force[i];
        force[i] = pull;
        pair moved = momentum[i] + time * pull;
        momentum[i] = moved;
        squares += moved * moved;
    }
    point->energy = point->potential + (squares[0] + squares[1]) / 2;
}

void ebb_start_trajectory(walker *w, phase_point *point) {
    memcpy(point->position, w->chain->position, vector_bytes(w->run));
    memcpy(point->gradient, w->chain->gradient, vector_bytes(w->run));
    point->potential = w->chain->state->potential;
    draw_normals(&w->chain->state->random, point->momentum, w->run->dimension);
    kick(w, point, 0);
}

void ebb_leapfrog(walker *w, const phase_point *from, double step, phase_point *to) {
    const pair *scale = (const pair *)w->chain->scale, *force = (const pair *)from->force;
    const pair *position = (const pair *)from->position, *momentum = (const pair *)from->momentum;
    pair *new_position = (pair *)to->position, *new_momentum = (pair *)to->momentum;
    for (int64_t i = 0, npairs = w->run->npairs; i < npairs; i++) {
        pair halfway = momentum[i] + step / 2 * force[i];
        new_momentum[i] = halfway;
        new_position[i] = position[i] + step * scale[i] * halfway;
    }
    block_drifts(w, to, step);
    to->potential = ebb_walker_potential(w, to->position, to->gradient);
    kick(w, to, step / 2);
    if (!isfinite(to->energy))
        to->energy = INFINITY;
}

void ebb_move_chain(walker *w, const phase_point *point) {
    memcpy(w->chain->position, point->position, vector_bytes(w->run));
    memcpy(w->chain->gradient, point->gradient, vector_bytes(w->run));
    w->chain->state->potential = point->potential;
    w->chain->state->energy = point->energy;
}

void ebb_hmc_step(walker *w) {
    const ebb_mcmc_options *o = &w->run->options;
    chain_state *state = w->chain->state;
    double step = state->step_size;
    double count = o->num_steps ? (double)o->num_steps : fmax(1, ceil(o->trajectory_length / step));
    if (!o->num_steps && count > MAX_HMC_STEPS)
        count = MAX_HMC_STEPS;
    else if (o->trajectory_length)
        step = o->trajectory_length / count;

    phase_point *point = w->worker->points;
    ebb_start_trajectory(w, point);
    double start_energy = state->energy = point->energy;
    for (state->num_steps = 0;
         state->num_steps < (int64_t)count && isfinite(point->energy) && !w->status;
         state->num_steps++) {
        ebb_leapfrog(w, point, step, point);
        if (w->run->ctx->cancelled)
            w->status = ebb_poll(w->run->ctx);
    }
    double error = point->energy - start_energy;
    state->num_failures += !isfinite(point->energy);
    state->diverging = !(error <= MAX_ENERGY_ERROR);
    state->accept_prob = state->diverging ? 0 : fmin(1, exp(-error));
    if (draw_uniform(&state->random) < state->accept_prob)
        ebb_move_chain(w, point);
}

/* Doubles or halves the step until one leapfrog's acceptance crosses the target. */
void ebb_search_step_size(walker *w) {
    chain_state *state = w->chain->state;
    phase_point *start = w->worker->points, *end = start + 1;
    double allowed_error = -log(w->run->options.target_accept_prob);
    bool growing = false;
    for (int tries = 0; tries < MAX_DOUBLINGS && !w->status; tries++) {
        ebb_start_trajectory(w, start);
        ebb_leapfrog(w, start, state->step_size, end);
        bool good = end->energy - start->energy < allowed_error;
        if (tries && good != growing)
            break;
        growing = good;
        state->step_size *= good ? 2 : 0.5;
    }
}
