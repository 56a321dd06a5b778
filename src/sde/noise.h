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

/* Enough streams for `normals` at a draw. `path` is a uint32 scalar; a path may have a generator
 * for each `family`, 0 or 1. */
ebb_generator ebb_generator_seed(ebb_graph *g, ebb_val key, ebb_val path, int family,
                                 int64_t normals);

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

/* The increments have a generator to themselves, so every scheme sees the same Wiener path. */
typedef struct {
    ebb_generator generators[2];
    int count;
} ebb_noise_source;

ebb_noise_source ebb_noise_seed(ebb_graph *g, const ebb_noise_plan *plan, ebb_val key,
                                ebb_val path);
ebb_sde_integrals ebb_noise_draw(ebb_graph *g, const ebb_noise_plan *plan, ebb_noise_source *source,
                                 double h);

/* Integrals over `count` independent unit steps, each with that as its first axis. */
ebb_sde_integrals ebb_noise_sample(ebb_graph *g, const ebb_noise_plan *plan, ebb_val key,
                                   int64_t count);

#endif
