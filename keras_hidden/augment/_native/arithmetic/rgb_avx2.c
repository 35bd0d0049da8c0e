/* Loops over whole RGB pixels, eight at a time. */
#include "avx2.h"

#if WITH_AVX2
#include "luma.h"
#include "registers.h"

static inline AVX2 __m256i luma_of(__m256i pixels) {
    /* The weight of green does not fit into int16, so green counts twice at half. */
    const __m256i red_green = _mm256_set1_epi32(LUMA_RED | LUMA_GREEN / 2 << 16);
    const __m256i green_blue = _mm256_set1_epi32(LUMA_GREEN / 2 | LUMA_BLUE << 16);
    const __m256i first_two = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 1, -1, 4, -1, 5, -1, 8, -1, 9, -1, 12, -1, 13, -1));
    const __m256i last_two = _mm256_add_epi16(first_two, _mm256_set1_epi16(1));
    __m256i sum = _mm256_add_epi32(
        _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first_two), red_green),
        _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, last_two), green_blue));
    return _mm256_srli_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(LUMA_HALF)), 16);
}

AVX2 int64_t sum_luma_avx2(const uint8_t *pixels, int64_t count, int64_t *sum) {
    __m256i zero = _mm256_setzero_si256(), sums = zero;
    int64_t i = 0, parts[4];
    for (; i + 8 <= count; i += 8) {
        __m256i luma = luma_of(load_rgb(pixels + 3 * i));
        sums = _mm256_add_epi64(sums, _mm256_sad_epu8(luma, zero));
    }
    _mm256_storeu_si256((void *)parts, sums);
    *sum = parts[0] + parts[1] + parts[2] + parts[3];
    return i;
}

AVX2 int64_t color_avx2(const uint8_t *pixels, uint8_t *to, int64_t count,
                        float factor) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i eight = load_rgb(pixels + 3 * i);
        __m256 grey = _mm256_cvtepi32_ps(luma_of(eight)), channels[3];
        for (int c = 0; c < 3; c++) {
            __m256 way = _mm256_sub_ps(_mm256_cvtepi32_ps(channel_of(eight, c)), grey);
            channels[c] =
                _mm256_add_ps(grey, _mm256_mul_ps(_mm256_set1_ps(factor), way));
        }
        store_rgb(to + 3 * i, join_channels(channels));
    }
    return i;
}

AVX2 int64_t reverse_rgb_avx2(const uint8_t *from, uint8_t *to, int64_t count) {
    const __m256i reversed = _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0);
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i eight = load_rgb(from + 3 * (count - 8 - i));
        store_rgb(to + 3 * i, _mm256_permutevar8x32_epi32(eight, reversed));
    }
    return i;
}

AVX2 int64_t split_rgb_avx2(const uint8_t *pixels, float planes[3][PLANE],
                            int64_t count, float black) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256i eight = load_rgb(pixels + 3 * i);
        for (int c = 0; c < 3; c++) {
            __m256 values = _mm256_cvtepi32_ps(channel_of(eight, c));
            _mm256_storeu_ps(planes[c] + i,
                             _mm256_sub_ps(values, _mm256_set1_ps(black)));
        }
    }
    return i;
}

AVX2 int64_t join_rgb_avx2(float planes[3][PLANE], uint8_t *pixels, int64_t count,
                           float black) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 channels[3];
        for (int c = 0; c < 3; c++) {
            channels[c] = _mm256_add_ps(_mm256_loadu_ps(planes[c] + i),
                                        _mm256_set1_ps(black + 0.5f));
        }
        store_rgb(pixels + 3 * i, join_channels(channels));
    }
    return i;
}
#endif
