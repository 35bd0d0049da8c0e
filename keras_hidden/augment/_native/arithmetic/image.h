/* One image in memory, and the conversions that all kernels share.
 *
 * Nothing in this folder knows of TensorFlow. Kernels trust their sizes, which the
 * ops check, and no other parameter: any float may be huge or NaN.
 */
#ifndef IMAGE_H
#define IMAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Rows of interleaved channels, without padding. No side is 0, and there are fewer
 * than 2^31 pixels. */
typedef struct {
    uint8_t *data;
    int64_t height, width, channels;
    int64_t value_bytes;
} Image;

/* Whole pixels. The bottom and the right are excluded. */
typedef struct {
    int64_t top, left, bottom, right;
} Box;

/* What lies outside an image: one pixel as a fill, or else the image, mirrored. */
typedef struct {
    const uint8_t *fill;
    bool reflects;
} Border;

static inline int64_t pixel_bytes(Image image) {
    return image.channels * image.value_bytes;
}

static inline int64_t row_bytes(Image image) {
    return image.width * pixel_bytes(image);
}

static inline int64_t image_bytes(Image image) {
    return image.height * row_bytes(image);
}

static inline int64_t value_count(Image image) {
    return image.height * image.width * image.channels;
}

static inline uint8_t *pixel_at(Image image, int64_t row, int64_t column) {
    return image.data + (row * image.width + column) * pixel_bytes(image);
}

/* Of uint8 or float32, counted through the whole image. */
static inline float value_at(Image image, int64_t index) {
    return image.value_bytes == 1 ? image.data[index]
                                  : ((const float *)image.data)[index];
}

static inline int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

/* Reflects a place about the edges of an axis, until it lies within. */
static inline int64_t mirrored(int64_t place, int64_t size) {
    place = place < 0 ? -1 - place : place;
    place = place < 2 * size ? place : place % (2 * size);
    return place < size ? place : 2 * size - 1 - place;
}

/* NaN gives `low`. */
static inline float clamp_float(float value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

/* These two pass a NaN in their second argument on. */
static inline float smaller(float a, float b) { return a < b ? a : b; }
static inline float larger(float a, float b) { return a > b ? a : b; }

static inline float within(float value, float low, float high) {
    return smaller(high, larger(low, value));
}

/* Truncates, and stays within int32. */
static inline int64_t to_integer(float value) {
    return (int64_t)clamp_float(value, -2147483520.0f, 2147483520.0f);
}

/* Truncates, and clips to a uint8 level. */
static inline uint8_t to_level(float value) {
    return (uint8_t)(int32_t)clamp_float(value, 0.0f, 255.0f);
}

/* Has the processor fetch a row that will soon be needed. The rows past an image's end
 * are those of the next image, and asking for them is harmless. */
static inline __attribute__((always_inline)) void fetch_row(Image image, int64_t row,
                                                            bool to_write) {
    uintptr_t start = (uintptr_t)image.data + (uintptr_t)(row * row_bytes(image));
    for (uintptr_t offset = 0; offset < (uintptr_t)row_bytes(image); offset += 64) {
        to_write ? __builtin_prefetch((const void *)(start + offset), 1)
                 : __builtin_prefetch((const void *)(start + offset));
    }
}

/* The two may be the same. */
static inline Image copy_image(Image from, Image to) {
    if (from.data != to.data) {
        memcpy(to.data, from.data, (size_t)image_bytes(to));
    }
    return to;
}

/* The common sizes are constants here, so that they need no call. */
static inline void copy_pixel(uint8_t *to, const uint8_t *from, int64_t bytes) {
    switch (bytes) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 3: memcpy(to, from, 3); break;
    case 4: memcpy(to, from, 4); break;
    case 12: memcpy(to, from, 12); break;
    default: memcpy(to, from, (size_t)bytes);
    }
}

#endif
