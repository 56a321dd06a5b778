#include "base/processor.h"

static _Atomic int limit = 512;

void ebb_limit_vector_bits(int bits) {
    limit = bits;
}

int ebb_vector_bits(void) {
#if defined(__x86_64__)
    /* These also ask whether the system saves the registers. */
    if (limit < 256 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2"))
        return 0;
    if (limit < 512 || !__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512bw"))
        return 256;
    return 512;
#elif defined(__aarch64__)
    return limit < 128 ? 0 : 128;
#else
    return 0;
#endif
}
