/* Blends of two images' levels, 16 at a time, in float32 as Pillow blends. */
#include "avx2.h"

#if WITH_AVX2
#include "registers.h"

/* `start + factor * (end - start) + rounding`, truncated and clipped, from int16. */
static inline AVX2 void store_blend(uint8_t *to, __m256i start, __m256i end,
                                    float factor, float rounding) {
    __m256i zero = _mm256_setzero_si256(), halves[2];
    __m256i starts[2] = {_mm256_unpacklo_epi16(start, zero),
                         _mm256_unpackhi_epi16(start, zero)};
    __m256i ends[2] = {_mm256_unpacklo_epi16(end, zero),
                       _mm256_unpackhi_epi16(end, zero)};
    for (int i = 0; i < 2; i++) {
        __m256 from = _mm256_cvtepi32_ps(starts[i]);
        __m256 way = _mm256_sub_ps(_mm256_cvtepi32_ps(ends[i]), from);
        __m256 value = _mm256_add_ps(from, _mm256_mul_ps(_mm256_set1_ps(factor), way));
        if (rounding != 0) {
            value = _mm256_add_ps(value, _mm256_set1_ps(rounding));
        }
        halves[i] = truncated(value);
    }
    __m256i words = _mm256_packs_epi32(halves[0], halves[1]);
    _mm_storeu_si128((void *)to, _mm_packus_epi16(_mm256_castsi256_si128(words),
                                                  _mm256_extracti128_si256(words, 1)));
}

AVX2 int64_t blend_avx2(const uint8_t *own, const uint8_t *other, uint8_t *to,
                        int64_t count, float share) {
    int64_t i = 0;
    for (; i + 16 <= count; i += 16) {
        store_blend(to + i, load_widened(own + i), load_widened(other + i), share,
                    0.5f);
    }
    return i;
}

AVX2 int64_t put_levels_avx2(const float *values, uint8_t *to, int64_t count) {
    const __m256i in_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    int64_t i = 0;
    for (; i + 32 <= count; i += 32) {
        __m256i whole[4];
        for (int part = 0; part < 4; part++) {
            __m256 value = _mm256_loadu_ps(values + i + 8 * part);
            whole[part] = truncated(_mm256_add_ps(value, _mm256_set1_ps(0.5f)));
        }
        store_levels(to + i, _mm256_permutevar8x32_epi32(join_pixels(whole), in_order));
    }
    return i;
}

static inline AVX2 __m256i sum_of_three(const uint8_t *middle, int64_t right) {
    __m256i sides =
        _mm256_add_epi16(load_widened(middle - right), load_widened(middle + right));
    return _mm256_add_epi16(sides, load_widened(middle));
}

AVX2 int64_t sharpen_avx2(const uint8_t *from, uint8_t *to, int64_t count, int64_t down,
                          int64_t right, float factor) {
    int64_t i = 0;
    for (; i + 16 <= count; i += 16) {
        __m256i own = load_widened(from + i);
        __m256i total =
            _mm256_add_epi16(_mm256_slli_epi16(own, 2), _mm256_set1_epi16(6));
        for (int row = -1; row <= 1; row++) {
            total = _mm256_add_epi16(total, sum_of_three(from + i + row * down, right));
        }
        /* This divides by 13, exactly for every total up to 13 * 255 + 6. */
        __m256i smooth = _mm256_mulhi_epu16(total, _mm256_set1_epi16(5042));
        store_blend(to + i, smooth, own, factor, 0);
    }
    return i;
}
#endif
