/* The parts of a leapfrog step before and after its gradient. With inverse mass L L', a position
 * moves by L times the momentum, and the force on that is -L' times the gradient. */
#ifndef EBB_INFER_SAMPLER_LEAPFROG_H
#define EBB_INFER_SAMPLER_LEAPFROG_H

#include "base/vectors.h"
#include "infer/sampler/sampler.h"

/* Short loops cost as much again to count. So WITH_PAIRS runs `statement` with `npairs` as a
 * constant where that is small, and FOR_PAIRS is then unrolled. */
#define FOR_PAIRS(i, npairs) _Pragma("GCC unroll 6") for (int64_t i = 0; (i) < (npairs); (i)++)
#define PAIRS_CASE(count, statement)                                                               \
    {                                                                                              \
        const int64_t npairs = (count);                                                            \
        statement;                                                                                 \
        break;                                                                                     \
    }
#define WITH_PAIRS(run, statement)                                                                 \
    switch ((run)->npairs) {                                                                       \
    case 1: PAIRS_CASE(1, statement)                                                               \
    case 2: PAIRS_CASE(2, statement)                                                               \
    case 3: PAIRS_CASE(3, statement)                                                               \
    case 4: PAIRS_CASE(4, statement)                                                               \
    case 5: PAIRS_CASE(5, statement)                                                               \
    case 6: PAIRS_CASE(6, statement)                                                               \
    default: PAIRS_CASE((run)->npairs, statement)                                                  \
    }

/* dense.c */
void ebb_add_block_drifts(const walker *w, phase_point *point, double step);
void ebb_add_block_forces(const walker *w, phase_point *point);

/* With a low rank, L = scale (I + sum of stretch axis axis'). Adds the sum's part of factor x,
 * times any `scale`. Axes go two at a time, which halves
 * the passes. */
EBB_INLINE void add_stretches(const markov_chain *chain, const pair *x, double factor,
                              const pair *scale, pair *out, int64_t npairs) {
    for (int64_t k = 0, naxes = chain->warmup->naxes; k < naxes; k += 2) {
        bool both = k + 1 < naxes;
        const pair *a = (const pair *)chain->axes + k * npairs, *b = both ? a + npairs : a;
        pair along_a = {0, 0}, along_b = {0, 0};
        for (int64_t i = 0; i < npairs; i++) {
            along_a += a[i] * x[i];
            along_b += b[i] * x[i];
        }
        double of_a = factor * chain->stretches[k] * (along_a[0] + along_a[1]);
        double of_b = both ? factor * chain->stretches[k + 1] * (along_b[0] + along_b[1]) : 0;
        for (int64_t i = 0; i < npairs; i++)
            out[i] += scale ? scale[i] * (of_a * a[i] + of_b * b[i]) : of_a * a[i] + of_b * b[i];
    }
}

/* Applies the force for half the step, and moves. `to` may be `from`. */
EBB_INLINE void drift(const walker *w, const phase_point *from, double step, phase_point *to,
                      int64_t npairs) {
    const pair *scale = (const pair *)w->chain->scale, *force = (const pair *)from->force;
    const pair *position = (const pair *)from->position, *momentum = (const pair *)from->momentum;
    pair *new_position = (pair *)to->position, *new_momentum = (pair *)to->momentum;
    FOR_PAIRS(i, npairs) {
        pair halfway = momentum[i] + step / 2 * force[i];
        new_momentum[i] = halfway;
        new_position[i] = position[i] + step * scale[i] * halfway;
    }
    add_stretches(w->chain, new_momentum, step, scale, new_position, npairs);
    if (w->run->nblocks)
        ebb_add_block_drifts(w, to, step);
}

/* Finds the force from the gradient, applies it for `time`, and sets the energy. */
EBB_INLINE void kick(const walker *w, phase_point *point, double time, int64_t npairs) {
    const pair *scale = (const pair *)w->chain->scale, *gradient = (const pair *)point->gradient;
    pair *force = (pair *)point->force, *momentum = (pair *)point->momentum, squares = {0, 0};
    if (!w->run->nblocks && !w->chain->warmup->naxes) {
        FOR_PAIRS(i, npairs)
            force[i] = -scale[i] * gradient[i];
    } else {
        pair *plain = (pair *)w->worker->spare;
        for (int64_t i = 0; i < npairs; i++)
            force[i] = plain[i] = -scale[i] * gradient[i];
        add_stretches(w->chain, plain, 1, NULL, force, npairs);
        if (w->run->nblocks)
            ebb_add_block_forces(w, point);
    }
    FOR_PAIRS(i, npairs) {
        pair moved = momentum[i] + time * force[i];
        momentum[i] = moved;
        squares += moved * moved;
    }
    double energy = point->potential + (squares[0] + squares[1]) / 2;
    point->energy = isfinite(energy) ? energy : INFINITY;
}

#endif
