/* Bilinear and bicubic sampling, eight points at a time. */
#include "avx2.h"
#include "sampling.h"

#if WITH_AVX2
#include "registers.h"

static inline AVX2 __m256i repeated(const uint8_t *from) {
    int64_t eight;
    memcpy(&eight, from, sizeof eight);
    return _mm256_set1_epi64x(eight);
}

/* Eight bytes at each of eight pixels: the first four of each, and the last four. */
typedef struct {
    __m256i low, high;
} Words;

static inline AVX2 Words load_words(const uint8_t *base, const int32_t pixels[8],
                                    int64_t bytes) {
    __m256i pairs[4];
    for (int i = 0; i < 4; i++) {
        pairs[i] = _mm256_blend_epi32(repeated(base + pixels[2 * i] * bytes),
                                      repeated(base + pixels[2 * i + 1] * bytes), 0xCC);
    }
    __m256 first = _mm256_castsi256_ps(_mm256_blend_epi32(pairs[0], pairs[2], 0xF0));
    __m256 second = _mm256_castsi256_ps(_mm256_blend_epi32(pairs[1], pairs[3], 0xF0));
    return (Words){_mm256_castps_si256(_mm256_shuffle_ps(first, second, 0x88)),
                   _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0xDD))};
}

/* One of those bytes. */
static inline AVX2 __m256 level_of(Words words, int place) {
    __m256i word = place < 4 ? words.low : words.high;
    switch (place % 4) {
    case 0: return _mm256_cvtepi32_ps(_mm256_and_si256(word, _mm256_set1_epi32(255)));
    case 3: return _mm256_cvtepi32_ps(_mm256_srli_epi32(word, 24));
    default: return _mm256_cvtepi32_ps(channel_of(word, place % 4));
    }
}

static inline AVX2 __m256 mix(__m256 start, __m256 end, const float *shares) {
    __m256 way = _mm256_mul_ps(_mm256_sub_ps(end, start), _mm256_load_ps(shares));
    return _mm256_add_ps(start, way);
}

/* The lower pixels' eight bytes end with the two that are wanted, to stay inside. */
static inline __attribute__((always_inline)) AVX2 void
mix_levels(Image source, const Taps *taps, int64_t i, int channels, __m256 *values) {
    int spare = 8 - 2 * channels;
    const uint8_t *below = source.data + row_bytes(source) - spare;
    Words upper = load_words(source.data, taps->first + i, channels);
    Words lower = load_words(below, taps->first + i, channels);
#pragma GCC unroll 3
    for (int c = 0; c < channels; c++) {
        const float *across = taps->across + i;
        values[c] = mix(mix(level_of(upper, c), level_of(upper, channels + c), across),
                        mix(level_of(lower, spare + c),
                            level_of(lower, spare + channels + c), across),
                        taps->down + i);
    }
}

AVX2 int64_t bilinear_rgb_avx2(Image source, const Taps *taps, const uint8_t *fill,
                               uint8_t *to) {
    const __m256i fills = broadcast_pixel(fill);
    int64_t i = 0;
    for (int64_t count = taps->count; i + 8 <= count; i += 8) {
        __m256i inside = load_levels(taps->inside + i), pixels = fills;
        if (!_mm256_testz_si256(inside, inside)) {
            __m256 channels[3];
            mix_levels(source, taps, i, 3, channels);
            pixels = _mm256_blendv_epi8(fills, join_channels(channels), inside);
        }
        store_rgb(to + 3 * i, pixels);
    }
    return i;
}

static inline AVX2 __m256 mix_floats(const uint8_t *base, const Taps *taps, int64_t i) {
    Words words = load_words(base, taps->first + i, 4);
    return mix(_mm256_castsi256_ps(words.low), _mm256_castsi256_ps(words.high),
               taps->across + i);
}

AVX2 int64_t bilinear_grey_avx2(Image source, const Taps *taps, float *values) {
    const uint8_t *below = source.data + row_bytes(source);
    int64_t i = 0;
    for (int64_t count = taps->count; i + 8 <= count; i += 8) {
        __m256 mixed;
        if (source.value_bytes == 1) {
            mix_levels(source, taps, i, 1, &mixed);
        } else {
            mixed = mix(mix_floats(source.data, taps, i), mix_floats(below, taps, i),
                        taps->down + i);
        }
        _mm256_store_ps(values + i, mixed);
    }
    return i;
}

static inline AVX2 __m256i times_three(__m256i values) {
    return _mm256_add_epi32(values, _mm256_add_epi32(values, values));
}

/* The offset of each pixel's first byte. */
static inline AVX2 __m256i offsets_of(Image source, __m256i lines, __m256i columns) {
    __m256i stride = _mm256_set1_epi32((int32_t)(3 * source.width));
    return _mm256_add_epi32(_mm256_mullo_epi32(lines, stride), times_three(columns));
}

/* The source points on one axis, as `place` in sampling.h leaves them. */
static inline AVX2 __m256 placed(__m256 points, int64_t size, Border border,
                                 __m256 *inside) {
    __m256 zero = _mm256_setzero_ps();
    if (!border.reflects) {
        *inside = _mm256_and_ps(
            _mm256_cmp_ps(points, zero, _CMP_GE_OQ),
            _mm256_cmp_ps(points, _mm256_set1_ps((float)size), _CMP_LT_OQ));
        return points;
    }
    __m256 period = _mm256_set1_ps(2 * (float)size);
    __m256 turns = _mm256_round_ps(_mm256_div_ps(points, period), _MM_FROUND_RINT);
    points = _mm256_sub_ps(points, _mm256_mul_ps(period, turns));
    points = _mm256_andnot_ps(_mm256_set1_ps(-0.0f), points);
    *inside = _mm256_cmp_ps(points, zero, _CMP_GE_OQ);
    return points;
}

/* Along one axis: the first of four neighbours in the padded image, and the weights of
 * `Cubic` in bicubic.c. */
typedef struct {
    __m256i first;
    __m256 weights[3], inside;
} Cubic;

static inline AVX2 Cubic cubic(const float *given, int64_t size, Border border) {
    __m256 inside, points = placed(_mm256_load_ps(given), size, border, &inside);
    points = _mm256_max_ps(points, _mm256_setzero_ps());
    points = _mm256_min_ps(points, _mm256_set1_ps((float)size));
    points = _mm256_sub_ps(points, _mm256_set1_ps(0.5f));
    __m256 before = _mm256_floor_ps(points), share = _mm256_sub_ps(points, before);
    __m256 rest = _mm256_sub_ps(_mm256_set1_ps(1), share),
           both = _mm256_mul_ps(share, rest);
    __m256i first = _mm256_add_epi32(_mm256_cvttps_epi32(before),
                                     _mm256_set1_epi32(CUBIC_MARGIN - 1));
    return (Cubic){
        first, {share, _mm256_mul_ps(both, rest), _mm256_mul_ps(both, share)}, inside};
}

static inline AVX2 __m256i pair_of(__m256i low, __m256i high) {
    return _mm256_blend_epi16(low, _mm256_slli_epi32(high, 16), 0xAA);
}

/* The weights of the four neighbours themselves, as two pairs of int16. */
static inline AVX2 void to_pairs(const __m256 weights[3], __m256i pairs[2]) {
    __m256i zero = _mm256_setzero_si256(), one = _mm256_set1_epi32(1 << WEIGHT_BITS),
            fixed[3];
    for (int i = 0; i < 3; i++) {
        fixed[i] = _mm256_cvtps_epi32(
            _mm256_mul_ps(weights[i], _mm256_set1_ps(1 << WEIGHT_BITS)));
    }
    pairs[0] = pair_of(_mm256_sub_epi32(zero, fixed[1]),
                       _mm256_add_epi32(_mm256_sub_epi32(one, fixed[0]), fixed[1]));
    pairs[1] =
        pair_of(_mm256_add_epi32(fixed[0], fixed[2]), _mm256_sub_epi32(zero, fixed[2]));
}

/* The channels of the pixels `i` and `i + 4` as int32, one pixel in each half. */
static inline AVX2 __m256i bicubic_pair(Image padded, const int32_t offsets[8], int i,
                                        const __m256i across[2], const __m256 down[3]) {
    const __m256i first_two = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, 0, -1, 0, -1));
    const __m256i last_two = _mm256_add_epi16(first_two, _mm256_set1_epi16(6));
    const __m256i own = _mm256_set1_epi32(i);
    __m256i pairs[2];
    for (int k = 0; k < 2; k++) {
        pairs[k] = _mm256_castps_si256(
            _mm256_permutevar_ps(_mm256_castsi256_ps(across[k]), own));
    }
    __m256 rows[4];
    for (int y = 0; y < 4; y++) {
        const uint8_t *line = padded.data + 3 * y * padded.width;
        __m256i four = load_halves(line + offsets[i], line + offsets[i + 4]);
        rows[y] = _mm256_cvtepi32_ps(_mm256_add_epi32(
            _mm256_madd_epi16(_mm256_shuffle_epi8(four, first_two), pairs[0]),
            _mm256_madd_epi16(_mm256_shuffle_epi8(four, last_two), pairs[1])));
    }
    __m256 value = rows[1];
    __m256 differences[3] = {_mm256_sub_ps(rows[2], rows[1]),
                             _mm256_sub_ps(rows[1], rows[0]),
                             _mm256_sub_ps(rows[2], rows[3])};
    for (int k = 0; k < 3; k++) {
        value = _mm256_add_ps(
            value, _mm256_mul_ps(differences[k], _mm256_permutevar_ps(down[k], own)));
    }
    return _mm256_srai_epi32(_mm256_cvttps_epi32(value), WEIGHT_BITS);
}

AVX2 int64_t bicubic_rgb_avx2(Image padded, const Points *points, Border border,
                              uint8_t *row) {
    /* Beyond this, half a pixel before the far edge rounds to the edge. */
    if (padded.height >= 1 << 23 || padded.width >= 1 << 23) {
        return 0;
    }
    const __m256i fills = broadcast_pixel(border.fill);
    int64_t x = 0;
    for (; x + 8 <= points->count; x += 8) {
        Cubic across = cubic(points->x + x, padded.width - 2 * CUBIC_MARGIN, border);
        Cubic down = cubic(points->y + x, padded.height - 2 * CUBIC_MARGIN, border);
        __m256i inside = _mm256_castps_si256(_mm256_and_ps(across.inside, down.inside));
        __m256i pixels = fills;
        if (!_mm256_testz_si256(inside, inside)) {
            int32_t offsets[8];
            _mm256_storeu_si256((void *)offsets,
                                offsets_of(padded, down.first, across.first));
            __m256i pairs[2], values[4];
            to_pairs(across.weights, pairs);
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) {
                values[i] = bicubic_pair(padded, offsets, i, pairs, down.weights);
            }
            pixels = _mm256_blendv_epi8(fills, join_pixels(values), inside);
        }
        store_rgb(row + 3 * x, pixels);
    }
    return x;
}
#endif
