/* The two passes of resizing levels. One multiply-add takes a pair of taps. */
#include "avx2.h"

#if WITH_AVX2
#include "registers.h"

/* Packs int32 levels that have FRACTION_BITS. */
static inline AVX2 __m256i clipped_words(__m256i low, __m256i high) {
    return _mm256_min_epu16(_mm256_packus_epi32(low, high),
                            _mm256_set1_epi16(255 << FRACTION_BITS));
}

/* Inlined with a constant number of taps, the inner loop unrolls. */
static inline __attribute__((always_inline)) AVX2 void
mix_rows(const uint8_t *const *restrict rows, const int16_t *restrict weights,
         int64_t pair_stride, int64_t taps, int16_t *restrict mixed, int64_t count) {
    enum { SHIFT = WEIGHT_BITS - FRACTION_BITS };
    for (int64_t next = 0; next < count; next += 16) {
        int64_t i = next + 16 <= count ? next : count - 16; /* The last ones overlap. */
        __m256i low = _mm256_set1_epi32(1 << (SHIFT - 1)), high = low;
        for (int64_t tap = 0; tap < taps; tap += 2) {
            int32_t both;
            memcpy(&both, weights + tap / 2 * pair_stride, sizeof both);
            __m256i pair = _mm256_set1_epi32(both);
            __m256i one = load_widened(rows[tap] + i),
                    two = load_widened(rows[tap + 1] + i);
            low = _mm256_add_epi32(
                low, _mm256_madd_epi16(_mm256_unpacklo_epi16(one, two), pair));
            high = _mm256_add_epi32(
                high, _mm256_madd_epi16(_mm256_unpackhi_epi16(one, two), pair));
        }
        store_levels(mixed + i, clipped_words(_mm256_srai_epi32(low, SHIFT),
                                              _mm256_srai_epi32(high, SHIFT)));
    }
}

AVX2 int64_t mix_rows_avx2(const uint8_t *const *rows, const int16_t *weights,
                           int64_t pair_stride, int64_t taps, int16_t *mixed,
                           int64_t count) {
    if (count < 16) {
        return 0;
    }
    if (taps <= 2) {
        mix_rows(rows, weights, pair_stride, 2, mixed, count);
    } else if (taps <= 4) {
        mix_rows(rows, weights, pair_stride, 4, mixed, count);
    } else {
        mix_rows(rows, weights, pair_stride, taps, mixed, count);
    }
    return count;
}

/* Adds a pair of taps for two new pixels, one in each half. */
static inline AVX2 __m256i add_pair(__m256i sums, const int16_t *one,
                                    const int16_t *two, __m256i weights) {
    const __m256i by_channel = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11, -1, -1, -1, -1));
    __m256i values = _mm256_shuffle_epi8(load_halves(one, two), by_channel);
    return _mm256_add_epi32(sums, _mm256_madd_epi16(values, weights));
}

/* The eight new pixels from `x` on, as `join_pixels` takes them, less `shift` bits. */
static inline __attribute__((always_inline)) AVX2 void
sum_columns(const int16_t *old, const int32_t *first, const int16_t *weights,
            int64_t taps, int64_t count, int64_t x, int shift, __m256i sums[4]) {
    const int16_t *starts[8];
    for (int i = 0; i < 8; i++) {
        starts[i] = old + 3 * (int64_t)first[x + i];
    }
    for (int i = 0; i < 4; i++) {
        sums[i] = _mm256_set1_epi32(1 << (shift - 1));
    }
    for (int64_t tap = 0; tap < taps; tap += 2) {
        __m256i pairs =
            _mm256_loadu_si256((const void *)(weights + tap * count + 2 * x));
        __m256i own[4] = {
            _mm256_shuffle_epi32(pairs, 0x00), _mm256_shuffle_epi32(pairs, 0x55),
            _mm256_shuffle_epi32(pairs, 0xAA), _mm256_shuffle_epi32(pairs, 0xFF)};
        for (int i = 0; i < 4; i++) {
            sums[i] =
                add_pair(sums[i], starts[i] + 3 * tap, starts[i + 4] + 3 * tap, own[i]);
        }
    }
    for (int i = 0; i < 4; i++) {
        sums[i] = _mm256_srai_epi32(sums[i], shift);
    }
}

static inline __attribute__((always_inline)) AVX2 int64_t
mix_columns(const int16_t *mixed, const int32_t *first, const int16_t *weights,
            int64_t taps, uint8_t *row, int64_t count) {
    int64_t x = 0;
    for (; x + 8 <= count; x += 8) {
        __m256i sums[4];
        sum_columns(mixed, first, weights, taps, count, x, WEIGHT_BITS + FRACTION_BITS,
                    sums);
        store_rgb(row + 3 * x, join_pixels(sums));
    }
    return x;
}

AVX2 int64_t mix_rgb_columns_avx2(const int16_t *mixed, const int32_t *first,
                                  const int16_t *weights, int64_t taps, uint8_t *row,
                                  int64_t count) {
    if (taps == 2) {
        return mix_columns(mixed, first, weights, 2, row, count);
    }
    if (taps == 4) {
        return mix_columns(mixed, first, weights, 4, row, count);
    }
    return mix_columns(mixed, first, weights, taps, row, count);
}

static inline __attribute__((always_inline)) AVX2 int64_t
mix_columns_first(const int16_t *levels, const int32_t *first, const int16_t *weights,
                  int64_t taps, int16_t *mixed, int64_t count) {
    const __m256i close_gap = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13, -1, -1, -1, -1));
    int64_t x = 0;
    for (; x + 8 <= count; x += 8) {
        __m256i sums[4], pairs[2];
        sum_columns(levels, first, weights, taps, count, x, WEIGHT_BITS - FRACTION_BITS,
                    sums);
        for (int i = 0; i < 2; i++) {
            __m256i words = clipped_words(sums[2 * i], sums[2 * i + 1]);
            pairs[i] = _mm256_shuffle_epi8(words, close_gap);
        }
        /* Each store has two pixels, and two zeros that the next one covers. */
        int16_t *to = mixed + 3 * x;
        _mm_storeu_si128((void *)to, _mm256_castsi256_si128(pairs[0]));
        _mm_storeu_si128((void *)(to + 6), _mm256_castsi256_si128(pairs[1]));
        _mm_storeu_si128((void *)(to + 12), _mm256_extracti128_si256(pairs[0], 1));
        _mm_storeu_si128((void *)(to + 18), _mm256_extracti128_si256(pairs[1], 1));
    }
    return x;
}

AVX2 int64_t mix_columns_first_avx2(const int16_t *levels, const int32_t *first,
                                    const int16_t *weights, int64_t taps,
                                    int16_t *mixed, int64_t count) {
    if (taps == 4) {
        return mix_columns_first(levels, first, weights, 4, mixed, count);
    }
    return mix_columns_first(levels, first, weights, taps, mixed, count);
}

AVX2 int64_t mix_rows_last_avx2(const uint8_t *const *rows, const int16_t *weights,
                                int64_t pair_stride, int64_t taps, uint8_t *row,
                                int64_t count) {
    enum { SHIFT = WEIGHT_BITS + FRACTION_BITS };
    int64_t i = 0;
    for (; i + 16 <= count; i += 16) {
        __m256i low = _mm256_set1_epi32(1 << (SHIFT - 1)), high = low;
        for (int64_t tap = 0; tap < taps; tap += 2) {
            int32_t both;
            memcpy(&both, weights + tap / 2 * pair_stride, sizeof both);
            __m256i pair = _mm256_set1_epi32(both);
            __m256i one = load_levels(rows[tap] + 2 * i),
                    two = load_levels(rows[tap + 1] + 2 * i);
            low = _mm256_add_epi32(
                low, _mm256_madd_epi16(_mm256_unpacklo_epi16(one, two), pair));
            high = _mm256_add_epi32(
                high, _mm256_madd_epi16(_mm256_unpackhi_epi16(one, two), pair));
        }
        __m256i words = _mm256_packs_epi32(_mm256_srai_epi32(low, SHIFT),
                                           _mm256_srai_epi32(high, SHIFT));
        _mm_storeu_si128((void *)(row + i),
                         _mm_packus_epi16(_mm256_castsi256_si128(words),
                                          _mm256_extracti128_si256(words, 1)));
    }
    return i;
}
#endif
