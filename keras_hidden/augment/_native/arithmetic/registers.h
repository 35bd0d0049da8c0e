/* Moves levels into and out of registers. Eight RGB pixels in one register have red,
 * green, blue and a zero in each 32 bits. */
#ifndef REGISTERS_H
#define REGISTERS_H

#include <immintrin.h>

#include "avx2.h"

static inline AVX2 __m256i load_halves(const void *low, const void *high) {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(low)),
                                   _mm_loadu_si128(high), 1);
}

static inline AVX2 __m256i load_levels(const void *from) {
    return _mm256_loadu_si256(from);
}

static inline AVX2 void store_levels(void *to, __m256i levels) {
    _mm256_storeu_si256(to, levels);
}

/* Sixteen levels as int16. */
static inline AVX2 __m256i load_widened(const uint8_t *levels) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)levels));
}

/* At most 255. NaN passes the minimum, and converts to the lowest integer. */
static inline AVX2 __m256i truncated(__m256 values) {
    return _mm256_cvttps_epi32(_mm256_min_ps(_mm256_set1_ps(255), values));
}

/* Reads exactly 24 bytes. */
static inline AVX2 __m256i load_rgb(const uint8_t *from) {
    const __m256i spread =
        _mm256_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1, /**/
                         4, 5, 6, -1, 7, 8, 9, -1, 10, 11, 12, -1, 13, 14, 15, -1);
    return _mm256_shuffle_epi8(load_halves(from, from + 8), spread);
}

/* Writes exactly 24 bytes. */
static inline AVX2 void store_rgb(uint8_t *to, __m256i pixels) {
    const __m256i pack = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
    __m256i packed = _mm256_permutevar8x32_epi32(
        _mm256_shuffle_epi8(pixels, pack), _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7));
    _mm_storeu_si128((void *)to, _mm256_castsi256_si128(packed));
    _mm_storel_epi64((void *)(to + 16), _mm256_extracti128_si256(packed, 1));
}

static inline AVX2 __m256i broadcast_pixel(const uint8_t *rgb) {
    return _mm256_set1_epi32(rgb[0] | rgb[1] << 8 | rgb[2] << 16);
}

/* One byte of each pixel, as int32. */
static inline AVX2 __m256i channel_of(__m256i pixels, int channel) {
    const __m256i first_bytes = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, -1, -1, 4, -1, -1, -1, 8, -1, -1, -1, 12, -1, -1, -1));
    return _mm256_shuffle_epi8(
        pixels, _mm256_add_epi32(first_bytes, _mm256_set1_epi32(channel)));
}

/* The pixels with these channels, truncated and clipped to levels. */
static inline AVX2 __m256i join_channels(const __m256 channels[3]) {
    const __m256i interleave = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, -1, 1, 5, 9, -1, 2, 6, 10, -1, 3, 7, 11, -1));
    __m256i whole[3];
    for (int c = 0; c < 3; c++) {
        whole[c] = truncated(channels[c]);
    }
    __m256i planes = _mm256_packus_epi16(_mm256_packs_epi32(whole[0], whole[1]),
                                         _mm256_packs_epi32(whole[2], whole[2]));
    return _mm256_shuffle_epi8(planes, interleave);
}

/* The same from int32 channels, where `values[i]` has the pixels `i` and `i + 4`. */
static inline AVX2 __m256i join_pixels(const __m256i values[4]) {
    return _mm256_packus_epi16(_mm256_packs_epi32(values[0], values[1]),
                               _mm256_packs_epi32(values[2], values[3]));
}

#endif
