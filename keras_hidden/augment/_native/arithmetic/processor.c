/* What this processor can run. */
#include "avx2.h"
#include "kernels.h"

bool has_avx2(void) {
#if WITH_AVX2
    return __builtin_cpu_supports("avx2");
#else
    return false;
#endif
}
