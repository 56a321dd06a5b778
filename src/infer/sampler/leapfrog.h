/* The parts of a leapfrog step before and after its gradient. With inverse mass L L', a position
 * moves by L times the momentum, and the force on that is -L' times the gradient. */
#ifndef EBB_INFER_SAMPLER_LEAPFROG_H
#define EBB_INFER_SAMPLER_LEAPFROG_H

#include "base/vectors.h"
#include "infer/sampler/sampler.h"

/* hamiltonian.c */
void ebb_add_dense_drift(const walker *w, phase_point *point, double step);
void ebb_find_dense_force(const walker *w, phase_point *point);

static inline bool is_diagonal(const walker *w) {
    return !w->run->nblocks && !w->chain->warmup->naxes;
}

/* Applies the force for half the step, and moves. `to` may be `from`. */
EBB_INLINE void drift(const walker *w, const phase_point *from, double step, phase_point *to) {
    const pair *scale = (const pair *)w->chain->scale, *force = (const pair *)from->force;
    const pair *position = (const pair *)from->position, *momentum = (const pair *)from->momentum;
    pair *new_position = (pair *)to->position, *new_momentum = (pair *)to->momentum;
    for (int64_t i = 0, npairs = w->run->npairs; i < npairs; i++) {
        pair halfway = momentum[i] + step / 2 * force[i];
        new_momentum[i] = halfway;
        new_position[i] = position[i] + step * scale[i] * halfway;
    }
    if (!is_diagonal(w))
        ebb_add_dense_drift(w, to, step);
}

/* Finds the force from the gradient, applies it for `time`, and sets the energy. */
EBB_INLINE void kick(const walker *w, phase_point *point, double time) {
    const pair *scale = (const pair *)w->chain->scale, *gradient = (const pair *)point->gradient;
    pair *force = (pair *)point->force, *momentum = (pair *)point->momentum, squares = {0, 0};
    bool diagonal = is_diagonal(w);
    if (!diagonal)
        ebb_find_dense_force(w, point);
    for (int64_t i = 0, npairs = w->run->npairs; i < npairs; i++) {
        if (diagonal)
            force[i] = -scale[i] * gradient[i];
        pair moved = momentum[i] + time * force[i];
        momentum[i] = moved;
        squares += moved * moved;
    }
    double energy = point->potential + (squares[0] + squares[1]) / 2;
    point->energy = isfinite(energy) ? energy : INFINITY;
}

#endif
