/* Noise that is drawn for every value or pixel, from one key. */
#include "avx2.h"
#include "hash.h"
#include "kernels.h"
#include "normal.h"

enum { BLOCK = 512 };

/* As `to_normal`, but each step has a loop of its own, and the tails have none. */
LOOP draw_normal(float *restrict normal, int32_t count, uint32_t key, uint32_t start) {
    float x[BLOCK], rare[BLOCK];
    uint8_t in_tails[BLOCK];
    for (int32_t i = 0; i < count; i++) {
        x[i] = centred(uniform_at(key, start + (uint32_t)i));
    }
    for (int32_t i = 0; i < count; i++) {
        rare[i] = rarity(x[i]);
    }
    for (int32_t i = 0; i < count; i++) {
        normal[i] = in_the_middle(x[i], rare[i]);
    }
    for (int32_t i = 0; i < count; i++) {
        in_tails[i] = rare[i] >= TAILS;
    }
    const uint8_t *next = in_tails, *end = in_tails + count;
    for (; (next = memchr(next, 1, (size_t)(end - next))); next++) {
        normal[next - in_tails] =
            in_the_tails(x[next - in_tails], rare[next - in_tails]);
    }
}

LOOP add_normal_loop(Image source, Image result, uint32_t key, float stddev, float low,
                     float high, bool vectors) {
    float values[BLOCK];
    for (int64_t start = 0; start < value_count(source); start += BLOCK) {
        int32_t count = (int32_t)clamp(value_count(source) - start, 0, BLOCK);
        const uint8_t *from = source.data + start * source.value_bytes;
        draw_normal(values, count, key, (uint32_t)start);
        for (int32_t i = 0; source.value_bytes == 1 && i < count; i++) {
            values[i] = within(from[i] + stddev * values[i], low, high);
        }
        for (int32_t i = 0; source.value_bytes == 4 && i < count; i++) {
            values[i] =
                within(((const float *)from)[i] + stddev * values[i], low, high);
        }
        put_values(values, result.data + start * source.value_bytes, count, result,
                   vectors);
    }
}
COMPILE_TWICE(add_normal,
              (Image source, Image result, uint32_t key, float stddev, float low,
               float high, bool vectors),
              (source, result, key, stddev, low, high, vectors))

void gaussian(Image source, Image result, uint32_t key, float stddev,
              const float limits[2], bool avx2) {
    if (stddev > 0) {
        add_normal(avx2, source, result, key, stddev, limits[0], limits[1], avx2);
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
