/* Rows of an affine warp of uint8 RGB pixels, eight pixels at a time. */
#include "avx2.h"

#if WITH_AVX2
#include "registers.h"

static inline AVX2 __m256i broadcast_pixel(const uint8_t *rgb) {
    return _mm256_set1_epi32(rgb[0] | rgb[1] << 8 | rgb[2] << 16);
}

static inline AVX2 __m256i times_three(__m256i values) {
    return _mm256_add_epi32(values, _mm256_add_epi32(values, values));
}

/* The offset of each pixel's first byte. */
static inline AVX2 __m256i offsets_of(Image source, __m256i lines, __m256i columns) {
    __m256i stride = _mm256_set1_epi32((int32_t)(3 * source.width));
    return _mm256_add_epi32(_mm256_mullo_epi32(lines, stride), times_three(columns));
}

/* Four bytes at each offset. Single loads beat the gather instruction on AMD's
 * processors. */
static inline AVX2 __m256i load_words(const uint8_t *base, const int32_t offsets[8]) {
    int32_t words[8];
    for (int i = 0; i < 8; i++) {
        memcpy(&words[i], base + offsets[i], 4);
    }
    __m256i pairs[4];
    for (int i = 0; i < 4; i++) {
        pairs[i] = _mm256_blend_epi32(_mm256_set1_epi32(words[2 * i]),
                                      _mm256_set1_epi32(words[2 * i + 1]), 0xAA);
    }
    return _mm256_blend_epi32(_mm256_blend_epi32(pairs[0], pairs[1], 0xCC),
                              _mm256_blend_epi32(pairs[2], pairs[3], 0xCC), 0xF0);
}

static inline AVX2 __m256i first_points(FixedLine line) {
    __m256i steps = _mm256_mullo_epi32(_mm256_set1_epi32((int32_t)line.step),
                                       _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return _mm256_add_epi32(_mm256_set1_epi32((int32_t)line.start), steps);
}

/* Whether each is from 0 to `size - 1`. */
static inline AVX2 __m256i is_below(__m256i values, int64_t size) {
    __m256i last = _mm256_set1_epi32((int32_t)(size - 1));
    return _mm256_cmpeq_epi32(_mm256_min_epu32(values, last), values);
}

/* For places from `-2 * size` to `2 * size - 1`. */
static inline AVX2 __m256i mirror(__m256i places, int64_t size) {
    places = _mm256_xor_si256(places, _mm256_srai_epi32(places, 31));
    __m256i last = _mm256_set1_epi32((int32_t)(2 * size - 1));
    return _mm256_min_epi32(places, _mm256_sub_epi32(last, places));
}

AVX2 int64_t nearest_row_avx2(Image source, uint8_t *row, int64_t width, FixedLine u,
                              FixedLine v, Border border) {
    const __m256i last_word = _mm256_set1_epi32((int32_t)(image_bytes(source) - 4));
    const __m256i fills = broadcast_pixel(border.fill);
    __m256i us = first_points(u), vs = first_points(v);
    int64_t x = 0;
    for (; x + 8 <= width; x += 8) {
        __m256i columns = _mm256_srav_epi32(us, _mm256_set1_epi32(u.bits));
        __m256i lines = _mm256_srav_epi32(vs, _mm256_set1_epi32(v.bits));
        if (border.reflects) {
            columns = mirror(columns, source.width);
            lines = mirror(lines, source.height);
        }
        __m256i inside = _mm256_and_si256(is_below(columns, source.width),
                                          is_below(lines, source.height));
        __m256i wanted = _mm256_and_si256(offsets_of(source, lines, columns), inside);
        /* The last pixel is read from one byte earlier, and shifted back. */
        __m256i safe = _mm256_min_epi32(wanted, last_word);
        __m256i shifts = _mm256_slli_epi32(_mm256_sub_epi32(wanted, safe), 3);
        int32_t offsets[8];
        _mm256_storeu_si256((void *)offsets, safe);
        __m256i pixels = _mm256_srlv_epi32(load_words(source.data, offsets), shifts);
        store_rgb(row + 3 * x, _mm256_blendv_epi8(fills, pixels, inside));
        us = _mm256_add_epi32(us, _mm256_set1_epi32((int32_t)(8 * u.step)));
        vs = _mm256_add_epi32(vs, _mm256_set1_epi32((int32_t)(8 * v.step)));
    }
    return x;
}

/* The source points on one axis, as `place` in warp.c leaves them. */
static inline AVX2 __m256 points_of(Line line, __m256 centres, int64_t size,
                                    Border border, __m256 *inside) {
    __m256 zero = _mm256_setzero_ps();
    __m256 points = _mm256_add_ps(_mm256_mul_ps(_mm256_set1_ps(line.step), centres),
                                  _mm256_set1_ps(line.start));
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

/* Along one axis: the first of two neighbours, and the share of the second. At the far
 * edge the share is 1, so that the second is still inside. */
typedef struct {
    __m256i before;
    __m256 share, inside;
} Neighbours;

static inline AVX2 Neighbours neighbours(Line line, __m256 centres, int64_t size,
                                         Border border) {
    __m256 zero = _mm256_setzero_ps(), inside;
    __m256 points = points_of(line, centres, size, border, &inside);
    points = _mm256_max_ps(_mm256_sub_ps(points, _mm256_set1_ps(0.5f)), zero);
    points = _mm256_min_ps(points, _mm256_set1_ps((float)(size - 1)));
    __m256i before = _mm256_min_epi32(_mm256_cvttps_epi32(points),
                                      _mm256_set1_epi32((int32_t)(size - 2)));
    return (Neighbours){before, _mm256_sub_ps(points, _mm256_cvtepi32_ps(before)),
                        inside};
}

static inline AVX2 __m256 mix(__m256 start, __m256 end, __m256 share) {
    return _mm256_add_ps(start, _mm256_mul_ps(_mm256_sub_ps(end, start), share));
}

/* Mixes each pixel with its right neighbour, which ends the word two bytes on. */
static inline AVX2 void mix_across(const uint8_t *base, const int32_t offsets[8],
                                   __m256 share, __m256 channels[3]) {
    __m256i left = load_words(base, offsets), right = load_words(base + 2, offsets);
    for (int c = 0; c < 3; c++) {
        channels[c] = mix(_mm256_cvtepi32_ps(channel_of(left, c)),
                          _mm256_cvtepi32_ps(channel_of(right, c + 1)), share);
    }
}

AVX2 int64_t bilinear_row_avx2(Image source, uint8_t *row, int64_t width, Line u,
                               Line v, Border border) {
    if (source.height < 2 || source.width < 2) {
        return 0;
    }
    const __m256i fills = broadcast_pixel(border.fill);
    __m256 centres = _mm256_setr_ps(0.5f, 1.5f, 2.5f, 3.5f, 4.5f, 5.5f, 6.5f, 7.5f);
    int64_t x = 0;
    for (; x + 8 <= width; x += 8) {
        Neighbours across = neighbours(u, centres, source.width, border);
        Neighbours down = neighbours(v, centres, source.height, border);
        int32_t offsets[8];
        _mm256_storeu_si256((void *)offsets,
                            offsets_of(source, down.before, across.before));
        __m256 upper[3], lower[3], channels[3];
        mix_across(source.data, offsets, across.share, upper);
        mix_across(source.data + 3 * source.width, offsets, across.share, lower);
        for (int c = 0; c < 3; c++) {
            channels[c] = mix(upper[c], lower[c], down.share);
        }
        __m256i inside = _mm256_castps_si256(_mm256_and_ps(across.inside, down.inside));
        store_rgb(row + 3 * x,
                  _mm256_blendv_epi8(fills, join_channels(channels), inside));
        centres = _mm256_add_ps(centres, _mm256_set1_ps(8));
    }
    return x;
}

/* Along one axis: the first of four neighbours in the padded image, and the weights of
 * `Cubic` in warp.c. */
typedef struct {
    __m256i first;
    __m256 weights[3], inside;
} Cubic;

static inline AVX2 Cubic cubic(Line line, __m256 centres, int64_t size, Border border) {
    __m256 inside, points = points_of(line, centres, size, border, &inside);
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

AVX2 int64_t bicubic_row_avx2(Image padded, uint8_t *row, int64_t width, Line u, Line v,
                              Border border) {
    /* Beyond this, half a pixel before the far edge rounds to the edge. */
    if (padded.height >= 1 << 23 || padded.width >= 1 << 23) {
        return 0;
    }
    const __m256i fills = broadcast_pixel(border.fill);
    __m256 centres = _mm256_setr_ps(0.5f, 1.5f, 2.5f, 3.5f, 4.5f, 5.5f, 6.5f, 7.5f);
    int64_t x = 0;
    for (; x + 8 <= width; x += 8) {
        Cubic across = cubic(u, centres, padded.width - 2 * CUBIC_MARGIN, border);
        Cubic down = cubic(v, centres, padded.height - 2 * CUBIC_MARGIN, border);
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
        centres = _mm256_add_ps(centres, _mm256_set1_ps(8));
    }
    return x;
}
#endif
