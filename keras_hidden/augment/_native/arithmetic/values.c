/* Arithmetic on each value by itself, for levels and for floats. */
#include <stdlib.h>

#include "avx2.h"
#include "hash.h"
#include "kernels.h"

void put_values(const float *values, uint8_t *to, int64_t count, Image like,
                bool avx2) {
    if (like.value_bytes == 4) {
        memcpy(to, values, (size_t)count * sizeof *values);
        return;
    }
    for (int64_t i = IF_AVX2(avx2, put_levels_avx2(values, to, count)); i < count;
         i++) {
        to[i] = to_level(values[i] + 0.5f);
    }
}

LOOP round_floats_loop(const float *restrict from, uint8_t *restrict to, int64_t count,
                       float black, float scale) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = to_level((from[i] - black) * scale + 0.5f);
    }
}
COMPILE_TWICE(round_floats,
              (const float *restrict from, uint8_t *restrict to, int64_t count,
               float black, float scale),
              (from, to, count, black, scale))

void to_levels(Image floats, Image levels, const float range[2], bool avx2) {
    float scale = (float)(255 / ((double)range[1] - range[0]));
    round_floats(avx2, (const float *)floats.data, levels.data, value_count(levels),
                 range[0], scale);
}

LOOP scale_levels_loop(const uint8_t *restrict from, float *restrict to, int64_t count,
                       float black, float white) {
    float scale = (float)(((double)white - black) / 255);
    for (int64_t i = 0; i < count; i++) {
        float value = from[i] * scale + black;
        to[i] = value < white ? value : white;
    }
}
COMPILE_TWICE(scale_levels,
              (const uint8_t *restrict from, float *restrict to, int64_t count,
               float black, float white),
              (from, to, count, black, white))

void from_levels(Image levels, Image floats, const float range[2], bool avx2) {
    scale_levels(avx2, levels.data, (float *)floats.data, value_count(levels), range[0],
                 range[1]);
}

void blend(Image own, Image other, Image result, float share, bool avx2) {
    int64_t count = value_count(own);
    if (!(share > 0)) {
        copy_image(own, result);
    } else if (own.value_bytes == 1) {
        const uint8_t *start = own.data, *end = other.data;
        int64_t i = IF_AVX2(avx2, blend_avx2(start, end, result.data, count, share));
        for (; i < count; i++) {
            result.data[i] =
                to_level(start[i] + (float)(end[i] - start[i]) * share + 0.5f);
        }
    } else {
        const float *start = (const float *)own.data, *end = (const float *)other.data;
        for (int64_t i = 0; i < count; i++) {
            ((float *)result.data)[i] = start[i] + (end[i] - start[i]) * share;
        }
    }
}

LOOP scale_rows_loop(Image source, Image floats, const float *restrict scales,
                     const float *restrict offsets) {
    int64_t length = source.width * source.channels;
    for (int64_t row = 0; row < source.height; row++) {
        const uint8_t *restrict from = pixel_at(source, row, 0);
        float *restrict to = (float *)pixel_at(floats, row, 0);
        if (source.value_bytes == 1) {
            for (int64_t i = 0; i < length; i++) {
                to[i] = from[i] * scales[i] + offsets[i];
            }
        } else {
            for (int64_t i = 0; i < length; i++) {
                to[i] = ((const float *)from)[i] * scales[i] + offsets[i];
            }
        }
    }
}
COMPILE_TWICE(scale_rows,
              (Image source, Image floats, const float *restrict scales,
               const float *restrict offsets),
              (source, floats, scales, offsets))

bool normalize(Image source, Image floats, const float *scale, const float *offset,
               bool avx2) {
    /* Repeated along a row, the channels' numbers need no index of their own. */
    float *scales = malloc(2 * (size_t)row_bytes(floats));
    if (!scales) {
        return false;
    }
    float *offsets = scales + source.width * source.channels;
    fill_pixels((uint8_t *)scales, source.width, (const uint8_t *)scale,
                pixel_bytes(floats));
    fill_pixels((uint8_t *)offsets, source.width, (const uint8_t *)offset,
                pixel_bytes(floats));
    scale_rows(avx2, source, floats, scales, offsets);
    free(scales);
    return true;
}

/* `whole` has room for the row of `added`, rounded. */
LOOP shift_rows_loop(Image source, Image result, const float *restrict added,
                     int16_t *restrict whole, float black, float white) {
    int64_t length = source.width * source.channels;
    int16_t low = to_level(black + 0.5f), high = to_level(white + 0.5f);
    for (int64_t i = 0; i < length; i++) {
        whole[i] =
            (int16_t)((int32_t)(clamp_float(added[i], -256, 256) + 256.5f) - 256);
    }
    for (int64_t row = 0; row < source.height; row++) {
        const uint8_t *restrict from = pixel_at(source, row, 0);
        uint8_t *restrict to = pixel_at(result, row, 0);
        for (int64_t i = 0; source.value_bytes == 1 && i < length; i++) {
            int16_t level = (int16_t)(from[i] + whole[i]);
            level = level > low ? level : low;
            to[i] = (uint8_t)(level < high ? level : high);
        }
        for (int64_t i = 0; source.value_bytes == 4 && i < length; i++) {
            ((float *)to)[i] =
                within(((const float *)from)[i] + added[i], black, white);
        }
    }
}
COMPILE_TWICE(shift_rows,
              (Image source, Image result, const float *restrict added,
               int16_t *restrict whole, float black, float white),
              (source, result, added, whole, black, white))

bool shift_values(Image source, Image result, const float *shares, const float range[2],
                  bool avx2) {
    int64_t length = source.width * source.channels;
    float *added = malloc((size_t)length * (sizeof(float) + sizeof(int16_t)));
    if (!added) {
        return false;
    }
    for (int64_t start = 0; start < length; start += source.channels) {
        for (int64_t c = 0; c < source.channels; c++) {
            added[start + c] = shares[c] * (range[1] - range[0]);
        }
    }
    shift_rows(avx2, source, result, added, (int16_t *)(added + length), range[0],
               range[1]);
    free(added);
    return true;
}

enum { BLOCK = 1024 };

LOOP mix_blocks_loop(Image source, Image ends, Image result, const float *weights,
                     int64_t chains, float black, float level, bool vectors) {
    float total[BLOCK], own = weights[0];
    int64_t length = value_count(source);
    for (int64_t start = 0; start < length; start += BLOCK) {
        int64_t count = clamp(length - start, 0, BLOCK);
        const uint8_t *restrict from = source.data + start * source.value_bytes;
        uint8_t *to = result.data + start * source.value_bytes;
        for (int64_t i = 0; source.value_bytes == 1 && i < count; i++) {
            total[i] = (from[i] - black) * own + black;
        }
        for (int64_t i = 0; source.value_bytes == 4 && i < count; i++) {
            total[i] = (((const float *)from)[i] - black) * own + black;
        }
        for (int64_t chain = 0; chain < chains; chain++) {
            const uint8_t *restrict end = ends.data + chain * length + start;
            float weight = weights[1 + chain] * level;
            for (int64_t i = 0; i < count; i++) {
                total[i] += weight * end[i];
            }
        }
        put_values(total, to, count, result, vectors);
    }
}
COMPILE_TWICE(mix_blocks,
              (Image source, Image ends, Image result, const float *weights,
               int64_t chains, float black, float level, bool vectors),
              (source, ends, result, weights, chains, black, level, vectors))

void mix_chains(Image source, Image ends, Image result, const float *weights,
                int64_t count, const float range[2], bool avx2) {
    float level = (float)(((double)range[1] - range[0]) / 255);
    mix_blocks(avx2, source, ends, result, weights, count, range[0], level, avx2);
}

LOOP draw_values_loop(Image image, int64_t start, int64_t end, uint32_t key,
                      float black, float white) {
    if (image.value_bytes == 1) {
        for (int64_t i = start; i < end; i++) {
            image.data[i] = (uint8_t)(int32_t)(uniform_at(key, (uint32_t)i) * 256);
        }
    } else {
        for (int64_t i = start; i < end; i++) {
            ((float *)image.data)[i] =
                black + uniform_at(key, (uint32_t)i) * (white - black);
        }
    }
}
COMPILE_TWICE(draw_values,
              (Image image, int64_t start, int64_t end, uint32_t key, float black,
               float white),
              (image, start, end, key, black, white))

void erase_with_noise(Image image, Box box, uint32_t key, const float range[2],
                      bool avx2) {
    box = clipped(box, image);
    for (int64_t row = box.top; row < box.bottom; row++) {
        int64_t start = (row * image.width + box.left) * image.channels;
        int64_t end = start + (box.right - box.left) * image.channels;
        draw_values(avx2, image, start, end, key, range[0], range[1]);
    }
}
