/* The sampler's vectors are padded with a zero to whole pairs, and worked on as such. */
#ifndef EBB_INFER_SAMPLER_VECTORS_H
#define EBB_INFER_SAMPLER_VECTORS_H

#include <stdint.h>

typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));

static inline double dot_pairs(const double *x, const double *y, int64_t npairs) {
    const pair *a = (const pair *)x, *b = (const pair *)y;
    pair even = {0, 0}, odd = {0, 0};
    if (npairs % 2)
        odd = a[npairs - 1] * b[npairs - 1];
    for (int64_t i = 0; i + 1 < npairs; i += 2) {
        even += a[i] * b[i];
        odd += a[i + 1] * b[i + 1];
    }
    even += odd;
    return even[0] + even[1];
}

/* y += factor x */
static inline void add_pairs(double *y, double factor, const double *x, int64_t npairs) {
    for (int64_t i = 0; i < npairs; i++)
        ((pair *)y)[i] += factor * ((const pair *)x)[i];
}

/* The next `count` doubles of a block. */
static inline double *carve(double **next, int64_t count) {
    *next += count;
    return *next - count;
}

#endif
