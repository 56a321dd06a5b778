/* Loops over doubles for C kernels. They fuse no products and sum in a fixed order, so their bits
 * are the same whatever the processor's vectors. */
#ifndef EBB_BASE_VECTORS_H
#define EBB_BASE_VECTORS_H

#include <stdint.h>

/* Has a static function compiled for AVX2 and AVX-512 too, where the loader can choose. Clang is
 * trusted with that from the version that builds the wheels. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__) &&                  \
    (!defined(__clang__) || __clang_major__ >= 22)
#define EBB_WIDE __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define EBB_WIDE
#endif

#define EBB_INLINE static inline __attribute__((always_inline))

/* Functions take it by address, since passing it by value depends on the processor. */
typedef double ebb_quad __attribute__((vector_size(32), aligned(8), may_alias));

/* Four of the eight elements of two vectors. Given them one by one, gcc loads them so too. */
#if defined(__clang__) || __GNUC__ >= 12
#define EBB_SHUFFLE __builtin_shufflevector
#else
#define EBB_PICK(a, b, i) ((i) < 4 ? (a) : (b))[(i) % 4]
#define EBB_SHUFFLE(a, b, i, j, k, l)                                                              \
    ((__typeof__(a)){EBB_PICK(a, b, i), EBB_PICK(a, b, j), EBB_PICK(a, b, k), EBB_PICK(a, b, l)})
#endif

/* Here and below, the compiler makes vectors of any width from the innermost loop. */
EBB_INLINE double ebb_dot_doubles(const double *x, const double *y, int64_t n) {
    int64_t i = 0;
    double rest = 0;
    if (n >= 4) {
        double sums[16] = {0};
        for (; i + 16 <= n; i += 16)
#pragma GCC unroll 16
            for (int k = 0; k < 16; k++)
                sums[k] += x[i + k] * y[i + k];
        const ebb_quad *part = (const ebb_quad *)sums;
        ebb_quad a = part[0];
        for (; i + 4 <= n; i += 4)
            a += *(const ebb_quad *)(x + i) * *(const ebb_quad *)(y + i);
        a = (a + part[1]) + (part[2] + part[3]);
        rest = (a[0] + a[2]) + (a[1] + a[3]);
    }
    for (; i < n; i++)
        rest += x[i] * y[i];
    return rest;
}

/* y += factor x */
EBB_INLINE void ebb_add_doubles(double *restrict y, double factor, const double *restrict x,
                                int64_t n) {
    int64_t i = 0;
    for (; i + 8 <= n; i += 8)
#pragma GCC unroll 8
        for (int k = 0; k < 8; k++)
            y[i + k] += factor * x[i + k];
    if (i + 4 <= n) {
        *(ebb_quad *)(y + i) += factor * *(const ebb_quad *)(x + i);
        i += 4;
    }
    for (; i < n; i++)
        y[i] += factor * x[i];
}

#endif
