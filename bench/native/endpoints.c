/* Euler steps of dx = -x dt + dW, vectorised by hand with Ebbtide's generator: SFC32 and Box-Muller
 * over half a turn. Like the workload, it also sums the noise. */
#include <stdint.h>

#ifdef __aarch64__
#include <arm_neon.h>
#define WIDTH 4
#define LANE_IDS 0, 1, 2, 3
#define SQRT vsqrtq_f32
#define LOAD vld1q_f32
#define STORE vst1q_f32
#elif defined(__AVX512F__)
#include <immintrin.h>
#define WIDTH 16
#define LANE_IDS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define SQRT _mm512_sqrt_ps
#define LOAD _mm512_loadu_ps
#define STORE _mm512_storeu_ps
#else
#include <immintrin.h>
#define WIDTH 8
#define LANE_IDS 0, 1, 2, 3, 4, 5, 6, 7
#define SQRT _mm256_sqrt_ps
#define LOAD _mm256_loadu_ps
#define STORE _mm256_storeu_ps
#endif

enum { LANES = 2 * WIDTH, DIMENSIONS = 3 };

typedef float floats __attribute__((vector_size(4 * WIDTH)));
typedef uint32_t words __attribute__((vector_size(4 * WIDTH)));
typedef int32_t ints __attribute__((vector_size(4 * WIDTH)));

typedef struct {
    words a, b, c, counter;
} generator;

static inline ints next_bits(generator *s) {
    words bits = s->a + s->b + s->counter;
    s->counter += 1;
    s->a = s->b ^ (s->b >> 9);
    s->b = s->c + (s->c << 3);
    s->c = ((s->c << 21) | (s->c >> 11)) + bits;
    return (ints)bits;
}

static inline floats sinpi(floats r) {
    floats q = r * r;
    return r * (3.14159265F + q * (-5.1677128F + q * (2.550164F + q * (-0.59926F + q * 0.0776F))));
}

static inline void next_normals(generator *s, floats *pair) {
    const uint32_t root_half = 0x3f3504f3, sign = 0x80000000;
    words x = (words) __builtin_convertvector(next_bits(s) | 1, floats);
    words shifted = (x & ~sign) - root_half;
    floats halvings = __builtin_convertvector(31 - (ints)(shifted >> 23), floats);
    floats y = (floats)((shifted & 0x7fffff) + root_half), t = (y - 1) / (y + 1), q = t * t;
    floats square = halvings * 1.38629436F - t * (4 + q * (1.333335F + q * (0.7995F + q * 0.599F)));
    floats radius = (floats)((words)SQRT(square) | (x & sign));
    floats r = __builtin_convertvector(next_bits(s), floats) * 0x1p-32F;
    pair[0] = radius * sinpi(r);
    pair[1] = radius * sinpi(0.5F - (floats)((words)r & ~sign));
}

static generator seeded(uint32_t first) {
    words lane = {LANE_IDS};
    generator s = {(lane + first) * 0x9e3779b9U, lane + first, lane ^ 0x85ebca6bU, lane};
    for (int i = 0; i < 12; i++)
        next_bits(&s);
    return s;
}

/* `states` and `wiener` hold 3 * paths numbers, a multiple of 96. The coordinates are independent,
 * so any six vectors of them advance together and no draw is wasted. */
void endpoints(float *states, float *wiener, int paths, int steps) {
    for (int first = 0; first < DIMENSIONS * paths; first += DIMENSIONS * LANES) {
        generator streams[DIMENSIONS];
        floats x[2 * DIMENSIONS], w[2 * DIMENSIONS] = {0}, noise[2];
        for (int i = 0; i < 2 * DIMENSIONS; i++) {
            streams[i / 2] = seeded((uint32_t)(first + WIDTH * i));
            x[i] = LOAD(states + first + WIDTH * i);
        }
        for (int step = 0; step < steps; step++) {
            for (int i = 0; i < 2 * DIMENSIONS; i++) {
                if (i % 2 == 0)
                    next_normals(&streams[i / 2], noise);
                x[i] += 0.1F * noise[i % 2] - 0.01F * x[i];
                w[i] += 0.1F * noise[i % 2];
            }
        }
        for (int i = 0; i < 2 * DIMENSIONS; i++) {
            STORE(states + first + WIDTH * i, x[i]);
            STORE(wiener + first + WIDTH * i, w[i]);
        }
    }
}
