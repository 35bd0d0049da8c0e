/* Nearest and linear sampling. The points' pixels are found first, in loops that the
 * compiler vectorizes, and read afterwards. */
#include "sampling.h"

#include <stdlib.h>

#include "warp.h"

Sampler open_sampler(Image source, int64_t depth, Sampling sampling) {
    Sampler sampler = {source,        depth, sampling.border, sampling.interpolation,
                       sampling.avx2, {0}};
    if (sampling.interpolation == BICUBIC && sampling.avx2 && suits_avx2(source)) {
        sampler.padded = with_margin(source, sampling.border);
    }
    return sampler;
}

void close_sampler(const Sampler *sampler) { free(sampler->padded.data); }

/* One axis of the source: its pixels, and how many pixels apart they lie. */
typedef struct {
    int32_t size, stride;
} Side;

/* At the far edge the share is 1, so that the second neighbour is still inside. */
LOOP find_on_side(Taps *restrict taps, const float *restrict points,
                  float *restrict shares, Side side, bool is_first, bool reflects,
                  bool is_linear) {
    float edge = clamp_float((float)(side.size - 1), 0, 2147483520.0f);
    int32_t last = (int32_t)clamp(side.size - 1 - is_linear, 0, INT32_MAX);
    for (int64_t i = 0, count = taps->count; i < count; i++) {
        float point = points[i];
        int32_t inside = -(int32_t)place(&point, side.size, reflects);
        point = clamp_float(is_linear ? point - 0.5f : point, 0, edge);
        int32_t before = (int32_t)point < last ? (int32_t)point : last;
        if (is_linear) {
            shares[i] = point - (float)before;
        }
        taps->first[i] = is_first ? before : taps->first[i] + before * side.stride;
        taps->inside[i] = is_first ? inside : taps->inside[i] & inside;
    }
}

/* Inlined with constant flags, the loops hold no branch. */
LOOP find_on_sides(const Sampler *sampler, const Points *points, Taps *taps,
                   bool reflects, bool is_linear) {
    int32_t width = (int32_t)sampler->source.width, depth = (int32_t)sampler->depth;
    int32_t height = (int32_t)sampler->source.height / (depth ? depth : 1);
    Side across = {width, 1}, down = {height, width}, deep = {depth, height * width};
    find_on_side(taps, points->x, taps->across, across, true, reflects, is_linear);
    find_on_side(taps, points->y, taps->down, down, false, reflects, is_linear);
    if (depth) {
        find_on_side(taps, points->z, taps->deep, deep, false, reflects, is_linear);
    }
}

LOOP find_taps_loop(const Sampler *sampler, const Points *points, Taps *taps) {
    bool reflects = sampler->border.reflects;
    taps->count = points->count;
    if (sampler->interpolation == NEAREST) {
        reflects ? find_on_sides(sampler, points, taps, true, false)
                 : find_on_sides(sampler, points, taps, false, false);
    } else {
        reflects ? find_on_sides(sampler, points, taps, true, true)
                 : find_on_sides(sampler, points, taps, false, true);
    }
}
COMPILE_TWICE(find_taps, (const Sampler *sampler, const Points *points, Taps *taps),
              (sampler, points, taps))

/* Inlined with a constant size, a pixel is one move. */
LOOP copy_pixels(const Sampler *sampler, const Taps *taps, uint8_t *restrict to,
                 int64_t bytes) {
    const uint8_t *from = sampler->source.data, *fill = sampler->border.fill;
    for (int64_t i = 0, count = taps->count; i < count; i++) {
        const uint8_t *pixel = from + taps->first[i] * bytes;
        copy_pixel(to + i * bytes, taps->inside[i] ? pixel : fill, bytes);
    }
}

static void sample_nearest(const Sampler *sampler, const Taps *taps, uint8_t *to) {
    int64_t bytes = pixel_bytes(sampler->source);
    switch (bytes) {
    case 1: copy_pixels(sampler, taps, to, 1); break;
    case 3: copy_pixels(sampler, taps, to, 3); break;
    case 4: copy_pixels(sampler, taps, to, 4); break;
    default: copy_pixels(sampler, taps, to, bytes);
    }
}

static inline float mix(float start, float end, float share) {
    return start + (end - start) * share;
}

static inline bool has_long_rows(Image slice) {
    return row_bytes(slice) >= 8 && slice.height >= 2;
}

/* One channel of the taps from `first` on. In a volume, `slice` is the first. */
static void mix_channel(Image slice, const Taps *taps, int64_t first, int64_t channel,
                        bool avx2, float *values) {
    int64_t right = slice.width > 1 ? slice.channels : 0;
    int64_t below = slice.height > 1 ? slice.width * slice.channels : 0;
    bool suits = avx2 && slice.channels == 1 && has_long_rows(slice);
    first += IF_AVX2(suits, bilinear_grey_avx2(slice, taps, values));
    for (int64_t i = first; i < taps->count; i++) {
        int64_t at = taps->first[i] * slice.channels + channel;
        float share = taps->across[i];
        float upper = mix(value_at(slice, at), value_at(slice, at + right), share);
        float lower = mix(value_at(slice, at + below),
                          value_at(slice, at + below + right), share);
        values[i] = mix(upper, lower, taps->down[i]);
    }
}

/* Inlined with one channel, this vectorizes. */
LOOP put_channel(const Sampler *sampler, const Taps *taps, const float *restrict values,
                 int64_t first, int64_t channel, int64_t channels,
                 uint8_t *restrict to) {
    int64_t count = taps->count;
    if (sampler->source.value_bytes == 1) {
        /* Pillow truncates, but knows no volumes. */
        float rounding = sampler->depth ? 0.5f : 0;
        uint8_t fill = sampler->border.fill[channel];
        for (int64_t i = first; i < count; i++) {
            uint8_t level = to_level(values[i] + rounding);
            to[i * channels + channel] = taps->inside[i] ? level : fill;
        }
    } else {
        float fill = ((const float *)sampler->border.fill)[channel];
        for (int64_t i = first; i < count; i++) {
            float value = values[i];
            ((float *)to)[i * channels + channel] = taps->inside[i] ? value : fill;
        }
    }
}

LOOP sample_linear_loop(const Sampler *sampler, const Taps *taps, uint8_t *to) {
    Image slice = sampler->source;
    int64_t depth = sampler->depth, channels = slice.channels, count = taps->count;
    slice.height /= depth ? depth : 1;
    bool is_rgb = !depth && suits_avx2(slice) && has_long_rows(slice);
    int64_t first = IF_AVX2(sampler->avx2 && is_rgb,
                            bilinear_rgb_avx2(slice, taps, sampler->border.fill, to));
    int32_t between_slices = 0;
    for (int64_t i = 0; depth > 1 && i < count; i++) {
        between_slices |= taps->deep[i] != 0;
    }
    _Alignas(32) float values[RUN], behind[RUN];
    for (int64_t c = 0; first < count && c < channels; c++) {
        mix_channel(slice, taps, first, c, sampler->avx2, values);
        if (between_slices) {
            Image next = slice;
            next.data += image_bytes(slice);
            mix_channel(next, taps, 0, c, sampler->avx2, behind);
            for (int64_t i = 0; i < count; i++) {
                values[i] = mix(values[i], behind[i], taps->deep[i]);
            }
        }
        channels == 1 ? put_channel(sampler, taps, values, first, 0, 1, to)
                      : put_channel(sampler, taps, values, first, c, channels, to);
    }
}
COMPILE_TWICE(sample_linear, (const Sampler *sampler, const Taps *taps, uint8_t *to),
              (sampler, taps, to))

void sample(const Sampler *sampler, const Points *points, uint8_t *to) {
    if (sampler->interpolation == BICUBIC) {
        sample_bicubic(sampler, points, to);
        return;
    }
    Taps taps;
    find_taps(sampler->avx2, sampler, points, &taps);
    if (sampler->interpolation == NEAREST) {
        sample_nearest(sampler, &taps, to);
    } else {
        sample_linear(sampler->avx2, sampler, &taps, to);
    }
}
