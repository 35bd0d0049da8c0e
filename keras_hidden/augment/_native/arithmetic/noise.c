/* Noise that is drawn for every value or pixel, from one key. */
#include "avx2.h"
#include "hash.h"
#include "kernels.h"
#include "normal.h"

enum { BLOCK = 512 };

LOOP add_normal_loop(Image source, Image result, uint32_t key, float stddev, float low,
                     float high) {
    float noise[BLOCK];
    for (int64_t start = 0; start < value_count(source); start += BLOCK) {
        int32_t count = (int32_t)clamp(value_count(source) - start, 0, BLOCK);
        for (int32_t i = 0; i < count; i++) {
            noise[i] =
                stddev * to_normal(uniform_at(key, (uint32_t)start + (uint32_t)i));
        }
        const uint8_t *restrict from = source.data + start * source.value_bytes;
        uint8_t *restrict to = result.data + start * source.value_bytes;
        for (int32_t i = 0; source.value_bytes == 1 && i < count; i++) {
            to[i] = to_level(within(from[i] + noise[i], low, high) + 0.5f);
        }
        for (int32_t i = 0; source.value_bytes == 4 && i < count; i++) {
            ((float *)to)[i] = within(((const float *)from)[i] + noise[i], low, high);
        }
    }
}
COMPILE_TWICE(add_normal,
              (Image source, Image result, uint32_t key, float stddev, float low,
               float high),
              (source, result, key, stddev, low, high))

void gaussian(Image source, Image result, uint32_t key, float stddev,
              const float limits[2], bool avx2) {
    if (stddev > 0) {
        add_normal(avx2, source, result, key, stddev, limits[0], limits[1]);
    } else {
        copy_image(source, result);
    }
}

/* 0 for no hit, 1 for pepper and 2 for salt. */
LOOP draw_hits_loop(uint8_t *restrict hits, int32_t count, uint32_t key, uint32_t start,
                    float amount, float salted) {
    for (int32_t i = 0; i < count; i++) {
        float drawn = uniform_at(key, start + (uint32_t)i);
        hits[i] = drawn < salted ? 2 : drawn < amount;
    }
}
COMPILE_TWICE(draw_hits,
              (uint8_t *restrict hits, int32_t count, uint32_t key, uint32_t start,
               float amount, float salted),
              (hits, count, key, start, amount, salted))

void salt_and_pepper(Image image, uint32_t key, const float chances[2],
                     int64_t together, const uint8_t *ends, bool avx2) {
    int64_t length = image.width * image.channels, runs = length / together;
    int64_t bytes = image.value_bytes;
    uint8_t hits[BLOCK];
    int16_t places[BLOCK];
    for (int64_t y = 0; y < image.height; y++) {
        for (int64_t start = 0; start < runs; start += BLOCK) {
            int32_t count = (int32_t)clamp(runs - start, 0, BLOCK), found = 0;
            uint32_t position = (uint32_t)(y * length + start);
            draw_hits(avx2, hits, count, key, position, chances[0], chances[1]);
            /* Listing them needs no branch, which the processor could not foresee. */
            for (int32_t i = 0; i < count; i++) {
                places[found] = (int16_t)i;
                found += hits[i] != 0;
            }
            for (int32_t i = 0; i < found; i++) {
                uint8_t *to =
                    pixel_at(image, y, 0) + (start + places[i]) * together * bytes;
                for (int64_t j = 0; j < together; j++) {
                    copy_pixel(to + j * bytes, ends + (hits[places[i]] - 1) * bytes,
                               bytes);
                }
            }
        }
    }
}
