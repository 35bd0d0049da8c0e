/* Rows of an affine warp that takes the nearest pixel, eight pixels at a time. */
#include "avx2.h"

#if WITH_AVX2
#include "registers.h"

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

/* Eight pixels of 1, 3 or 4 bytes, each from the start of its 32 bits. */
LOOP AVX2 store_pixels(uint8_t *to, __m256i pixels, int64_t bytes) {
    if (bytes == 1) {
        __m256i levels = _mm256_shuffle_epi8(pixels, _mm256_set1_epi32(0x0C080400));
        __m128i both = _mm_unpacklo_epi32(_mm256_castsi256_si128(levels),
                                          _mm256_extracti128_si256(levels, 1));
        _mm_storel_epi64((void *)to, both);
    } else if (bytes == 3) {
        store_rgb(to, pixels);
    } else {
        store_levels(to, pixels);
    }
}

LOOP AVX2 copy_pixels(Image source, uint8_t *row, int64_t width, FixedLine u,
                      FixedLine v, Border border, int64_t bytes) {
    const __m256i last_word = _mm256_set1_epi32((int32_t)(image_bytes(source) - 4));
    const __m256i stride = _mm256_set1_epi32((int32_t)row_bytes(source));
    int32_t fill = 0;
    memcpy(&fill, border.fill, (size_t)bytes);
    __m256i us = first_points(u), vs = first_points(v);
    for (int64_t x = 0; x + 8 <= width; x += 8) {
        __m256i columns = _mm256_srav_epi32(us, _mm256_set1_epi32(u.bits));
        __m256i lines = _mm256_srav_epi32(vs, _mm256_set1_epi32(v.bits));
        if (border.reflects) {
            columns = mirror(columns, source.width);
            lines = mirror(lines, source.height);
        }
        __m256i inside = _mm256_and_si256(is_below(columns, source.width),
                                          is_below(lines, source.height));
        __m256i within_row = bytes == 1 ? columns : _mm256_slli_epi32(columns, 2);
        within_row = bytes == 3 ? _mm256_sub_epi32(within_row, columns) : within_row;
        __m256i wanted =
            _mm256_add_epi32(_mm256_mullo_epi32(lines, stride), within_row);
        wanted = _mm256_and_si256(wanted, inside);
        /* The last pixels are read from earlier bytes, and shifted back. */
        __m256i safe = _mm256_min_epi32(wanted, last_word);
        __m256i shifts = _mm256_slli_epi32(_mm256_sub_epi32(wanted, safe), 3);
        int32_t offsets[8];
        _mm256_storeu_si256((void *)offsets, safe);
        __m256i pixels = _mm256_srlv_epi32(load_words(source.data, offsets), shifts);
        pixels = _mm256_blendv_epi8(_mm256_set1_epi32(fill), pixels, inside);
        store_pixels(row + bytes * x, pixels, bytes);
        us = _mm256_add_epi32(us, _mm256_set1_epi32((int32_t)(8 * u.step)));
        vs = _mm256_add_epi32(vs, _mm256_set1_epi32((int32_t)(8 * v.step)));
    }
}

AVX2 int64_t nearest_row_avx2(Image source, uint8_t *row, int64_t width, FixedLine u,
                              FixedLine v, Border border) {
    switch (pixel_bytes(source)) {
    case 1: copy_pixels(source, row, width, u, v, border, 1); break;
    case 3: copy_pixels(source, row, width, u, v, border, 3); break;
    case 4: copy_pixels(source, row, width, u, v, border, 4); break;
    default: return 0;
    }
    return width / 8 * 8;
}
#endif
