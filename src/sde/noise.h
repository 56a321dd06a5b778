/* The random part of a step: a fast generator for each path, and the integrals made from it. */
#ifndef EBB_SDE_NOISE_H
#define EBB_SDE_NOISE_H

#include "sde/step.h"

enum { EBB_GENERATOR_WORDS = 4, EBB_SDE_DEFAULT_TERMS = 10, EBB_SDE_MOST_TERMS = 100000 };

/* Independent streams of Doty-Humphrey's SFC32, side by side in uint32 vectors. A loop carries its
 * words. */
typedef struct {
    ebb_val word[EBB_GENERATOR_WORDS];
} ebb_generator;

/* `path` is a uint32 scalar. A path may have a generator for each `family`, from 0 to 3. */
ebb_generator ebb_generator_seed(ebb_graph *g, ebb_val key, ebb_val path, int family,
                                 int64_t streams);

ebb_val ebb_generator_bits(ebb_graph *g, ebb_generator *generator); /* A word from each stream. */

/* Two standard normals from each stream, the same to rounding in f32 and f64. */
ebb_val ebb_generator_normals(ebb_graph *g, ebb_generator *generator, ebb_dtype dtype);

/* Which integrals to draw. */
typedef struct {
    int64_t noises;
    ebb_dtype dtype;
    ebb_sde_scheme scheme;
    int terms; /* Of the series; 0 leaves out `ww` and `www`. */
} ebb_noise_plan;

/* What a path's noise carries from step to step; the parts that it does not need are no value.
 * The increments have generators to themselves, so every scheme sees the same Wiener path. */
typedef struct {
    ebb_generator pairs; /* For the increments, two at a time. */
    ebb_generator odd;   /* For one that is left over, two steps at a time. */
    ebb_val spare;       /* The second of those. */
    ebb_generator series;
} ebb_noise_source;

ebb_noise_source ebb_noise_seed(ebb_graph *g, const ebb_noise_plan *plan, ebb_val key,
                                ebb_val path);

/* For a step of length h. `step` is an int32 scalar that counts the source's draws from 0. */
ebb_sde_integrals ebb_noise_draw(ebb_graph *g, const ebb_noise_plan *plan, ebb_noise_source *source,
                                 ebb_val step, double h);

/* Integrals over `count` independent unit steps, each with that as its first axis. */
ebb_sde_integrals ebb_noise_sample(ebb_graph *g, const ebb_noise_plan *plan, ebb_val key,
                                   int64_t count);

#endif
