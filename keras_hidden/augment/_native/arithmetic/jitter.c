/* torchvision's colour jitter, in floats and without rounding between its steps.
 *
 * Pixels go through in blocks that stay in the cache, as one plane for each channel, so
 * that the compiler vectorizes every step. The mean for contrast takes a pass before.
 */
#include <math.h>

#include "avx2.h"
#include "kernels.h"

/* Values less `black`, so that white is `top`. */
typedef struct {
    _Alignas(32) float planes[3][PLANE];
    int64_t count, channels;
    float black, top;
    float zero; /* GCC takes a maximum with a constant in two steps, and else in one. */
    bool avx2;
} Block;

static inline float luma_at(const Block *block, int64_t i) {
    return block->planes[0][i] * 0.299f + block->planes[1][i] * 0.587f +
           block->planes[2][i] * 0.114f;
}

/* Inlined with a constant number of channels, these two vectorize. */
LOOP split(Block *restrict block, const uint8_t *restrict pixels, bool are_levels,
           int64_t first, int channels) {
    for (int64_t i = first; i < block->count; i++) {
        for (int c = 0; c < channels; c++) {
            int64_t at = i * channels + c;
            float value = are_levels ? pixels[at] : ((const float *)pixels)[at];
            block->planes[c][i] = value - block->black;
        }
    }
}

LOOP join(const Block *restrict block, uint8_t *restrict pixels, bool are_levels,
          int64_t first, int channels) {
    for (int64_t i = first; i < block->count; i++) {
        for (int c = 0; c < channels; c++) {
            int64_t at = i * channels + c;
            if (are_levels) {
                pixels[at] = to_level(block->planes[c][i] + (block->black + 0.5f));
            } else {
                ((float *)pixels)[at] = block->planes[c][i] + block->black;
            }
        }
    }
}

/* Takes the pixels from `start` on, as many as fit. */
LOOP load(Block *block, Image image, int64_t start) {
    const uint8_t *pixels = image.data + start * pixel_bytes(image);
    bool are_levels = image.value_bytes == 1;
    block->count = clamp(image.height * image.width - start, 0, PLANE);
    if (image.channels == 1) {
        split(block, pixels, are_levels, 0, 1);
        return;
    }
    int64_t done =
        IF_AVX2(block->avx2 && are_levels,
                split_rgb_avx2(pixels, block->planes, block->count, block->black));
    split(block, pixels, are_levels, done, 3);
}

LOOP store(Block *block, Image image, int64_t start) {
    uint8_t *pixels = image.data + start * pixel_bytes(image);
    bool are_levels = image.value_bytes == 1;
    if (image.channels == 1) {
        join(block, pixels, are_levels, 0, 1);
        return;
    }
    int64_t done =
        IF_AVX2(block->avx2 && are_levels,
                join_rgb_avx2(block->planes, pixels, block->count, block->black));
    join(block, pixels, are_levels, done, 3);
}

LOOP blend_with_grey(Block *block, float grey, float amount) {
    float zero = block->zero, top = block->top;
    for (int64_t c = 0; c < block->channels; c++) {
        float *plane = block->planes[c];
        for (int64_t i = 0; i < block->count; i++) {
            plane[i] = within(grey + amount * (plane[i] - grey), zero, top);
        }
    }
}

LOOP saturate(Block *block, float amount) {
    float zero = block->zero, top = block->top;
    for (int64_t i = 0; i < block->count; i++) {
        float grey = luma_at(block, i);
        for (int c = 0; c < 3; c++) {
            block->planes[c][i] =
                within(grey + amount * (block->planes[c][i] - grey), zero, top);
        }
    }
}

/* The hue is in sixths of a turn from -1 to 5, times the chroma, which saves dividing.
 * A channel is at the top within a sixth of its own hue, and falls over the next. */
LOOP turn_hue(Block *block, float turns) {
    float zero = block->zero, sixths = 6 * (turns - floorf(turns));
    for (int64_t i = 0; i < block->count; i++) {
        float red = block->planes[0][i], green = block->planes[1][i],
              blue = block->planes[2][i];
        float top = larger(larger(red, green), blue);
        float chroma = top - smaller(smaller(red, green), blue);
        float near_green = blue - red + 2 * chroma,
              near_blue = red - green + 4 * chroma;
        float near_red = green - blue, hue = green >= top ? near_green : near_blue;
        hue = (red >= top ? near_red : hue) + sixths * chroma;
        hue -= hue >= 5 * chroma ? 6 * chroma : 0;
        float falls[3] = {smaller(hue - chroma, 5 * chroma - hue),
                          larger(hue - 3 * chroma, chroma - hue),
                          smaller(3 * chroma - hue, hue + chroma)};
        for (int c = 0; c < 3; c++) {
            block->planes[c][i] = top - within(falls[c], zero, chroma);
        }
    }
}

/* Applies the first `count` jitters. `means` has the grey of each that is a contrast.
 */
LOOP apply(Block *block, Jitters jitters, int64_t count, const float *means) {
    for (int64_t i = 0; i < count; i++) {
        int32_t kind = jitters.kinds[i];
        float amount = jitters.amounts[i];
        if (kind == JITTER_BRIGHTNESS) {
            blend_with_grey(block, 0, amount);
        } else if (kind == JITTER_CONTRAST) {
            blend_with_grey(block, means[i], amount);
        } else if (kind == JITTER_SATURATION && block->channels == 3) {
            saturate(block, amount);
        } else if (kind == JITTER_SATURATION) {
            blend_with_grey(block, 0, 1); /* Grey is only clipped. */
        } else if (block->channels == 3) {
            turn_hue(block, amount);
        }
    }
}

/* Puts the mean luma after `count` jitters into `means[count]`. */
LOOP find_mean(Block *block, Image source, Jitters jitters, int64_t count,
               float *means) {
    int64_t pixels = source.height * source.width;
    double sums[PLANE] = {0}, total = 0;
    for (int64_t start = 0; start < pixels; start += PLANE) {
        load(block, source, start);
        apply(block, jitters, count, means);
        for (int64_t i = 0; i < block->count; i++) {
            sums[i] += source.channels == 3 ? luma_at(block, i) : block->planes[0][i];
        }
    }
    for (int i = 0; i < PLANE; i++) {
        total += sums[i];
    }
    means[count] = (float)(total / (double)pixels);
}

LOOP jitter_blocks_loop(Block *block, Image source, Image result, Jitters jitters) {
    float means[JITTER_KINDS] = {0};
    for (int64_t i = 0; i < jitters.count; i++) {
        if (jitters.kinds[i] == JITTER_CONTRAST) {
            find_mean(block, source, jitters, i, means);
        }
    }
    for (int64_t start = 0; start < source.height * source.width; start += PLANE) {
        load(block, source, start);
        apply(block, jitters, jitters.count, means);
        store(block, result, start);
    }
}
COMPILE_TWICE(jitter_blocks,
              (Block * block, Image source, Image result, Jitters jitters),
              (block, source, result, jitters))

void jitter(Image source, Image result, Jitters jitters, const float range[2],
            bool avx2) {
    Block block = {.channels = source.channels,
                   .black = range[0],
                   .top = range[1] - range[0],
                   .avx2 = avx2};
    jitter_blocks(avx2, &block, source, result, jitters);
}
