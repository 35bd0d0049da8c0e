/* The two passes of blurring levels, 32 values at a time. blur.c has the arithmetic. */
#include "avx2.h"

#if WITH_AVX2
#include "registers.h"

static inline AVX2 __m256i weighed(__m256i sums, uint16_t weight) {
    return _mm256_mulhi_epu16(sums, _mm256_set1_epi16((int16_t)weight));
}

AVX2 int64_t blur_down_avx2(const uint8_t *const *rows, const uint16_t *weights,
                            int64_t radius, uint16_t start, uint16_t *down,
                            int64_t count) {
    const __m256i unit = _mm256_set1_epi8((char)(1 << FRACTION_BITS));
    /* One multiply-add widens, adds and scales a pair, but takes signed levels. */
    const __m256i middle = _mm256_set1_epi16(INT16_MIN);
    int64_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i low = _mm256_set1_epi16((int16_t)start), high = low;
        for (int64_t tap = 0; tap <= radius; tap++) {
            __m256i above = _mm256_xor_si256(load_levels(rows[-tap] + i), unit);
            __m256i below =
                tap ? _mm256_xor_si256(load_levels(rows[tap] + i), unit) : unit;
            __m256i first =
                _mm256_maddubs_epi16(unit, _mm256_unpacklo_epi8(above, below));
            __m256i second =
                _mm256_maddubs_epi16(unit, _mm256_unpackhi_epi8(above, below));
            low = _mm256_add_epi16(
                low, weighed(_mm256_xor_si256(first, middle), weights[tap]));
            high = _mm256_add_epi16(
                high, weighed(_mm256_xor_si256(second, middle), weights[tap]));
        }
        store_levels(down + i, _mm256_permute2x128_si256(low, high, 0x20));
        store_levels(down + i + 16, _mm256_permute2x128_si256(low, high, 0x31));
    }
    return i;
}

AVX2 int64_t blur_across_avx2(const uint16_t *down, int64_t channels,
                              const uint16_t *weights, int64_t radius, uint16_t start,
                              uint8_t *row, int64_t count) {
    int64_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i sums[2];
        for (int half = 0; half < 2; half++) {
            sums[half] = _mm256_add_epi16(
                _mm256_set1_epi16((int16_t)start),
                weighed(load_levels(down + i + 16 * half), weights[0]));
        }
        for (int64_t tap = 1; tap <= radius; tap++) {
            for (int half = 0; half < 2; half++) {
                const uint16_t *own = down + i + 16 * half;
                __m256i pair = _mm256_add_epi16(load_levels(own - tap * channels),
                                                load_levels(own + tap * channels));
                sums[half] = _mm256_add_epi16(sums[half], weighed(pair, weights[tap]));
            }
        }
        __m256i levels = _mm256_packus_epi16(_mm256_srli_epi16(sums[0], FRACTION_BITS),
                                             _mm256_srli_epi16(sums[1], FRACTION_BITS));
        store_levels(row + i, _mm256_permute4x64_epi64(levels, 0xD8));
    }
    return i;
}
#endif
