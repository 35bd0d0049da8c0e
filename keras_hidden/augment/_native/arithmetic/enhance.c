/* Pillow's four enhancements: blends of an image with a degenerate one. */
#include "avx2.h"
#include "kernels.h"
#include "luma.h"

static inline uint8_t enhanced(float degenerate, float level, float factor) {
    return to_level(degenerate + factor * (level - degenerate));
}

static inline int32_t luma_of(const uint8_t *rgb) {
    return (rgb[0] * LUMA_RED + rgb[1] * LUMA_GREEN + rgb[2] * LUMA_BLUE + LUMA_HALF) >>
           16;
}

LOOP blend_table_loop(uint8_t *table, float grey, float factor) {
    for (int level = 0; level < 256; level++) {
        table[level] = enhanced(grey, (float)level, factor);
    }
}
COMPILE_TWICE(blend_table, (uint8_t *table, float grey, float factor),
              (table, grey, factor))

void brightness(Image image, Image result, float factor, bool avx2) {
    uint8_t table[256];
    blend_table(avx2, table, 0, factor);
    apply_one_table(image, result, table, avx2);
}

void contrast_table(Image image, uint8_t table[256], float factor, bool avx2) {
    int64_t count = image.height * image.width, sum = 0;
    if (image.channels == 3) {
        int64_t i = IF_AVX2(avx2, sum_luma_avx2(image.data, count, &sum));
        for (; i < count; i++) {
            sum += luma_of(image.data + 3 * i);
        }
    } else {
        for (int64_t i = 0; i < count; i++) {
            sum += image.data[i];
        }
    }
    blend_table(avx2, table, (float)((2 * sum + count) / (2 * count)), factor);
}

void color(Image image, Image result, float factor, bool avx2) {
    if (image.channels != 3) {
        copy_image(image, result);
        return;
    }
    int64_t count = image.height * image.width;
    for (int64_t i = IF_AVX2(avx2, color_avx2(image.data, result.data, count, factor));
         i < count; i++) {
        const uint8_t *pixel = image.data + 3 * i;
        float grey = (float)luma_of(pixel);
        for (int c = 0; c < 3; c++) {
            result.data[3 * i + c] = enhanced(grey, pixel[c], factor);
        }
    }
}

/* Along the flattened image, where each neighbour is a fixed distance away. */
static void sharpen(const uint8_t *restrict from, uint8_t *restrict to, int64_t count,
                    int64_t down, int64_t right, float factor, bool avx2) {
    const uint8_t *above = from - down, *below = from + down;
    int64_t i = IF_AVX2(avx2, sharpen_avx2(from, to, count, down, right, factor));
    for (; i < count; i++) {
        uint16_t total = (uint16_t)(above[i - right] + above[i] + above[i + right] +
                                    from[i - right] + 5 * from[i] + from[i + right] +
                                    below[i - right] + below[i] + below[i + right] + 6);
        to[i] = enhanced((uint16_t)(total / 13), from[i], factor);
    }
}

void sharpness(Image source, Image result, float factor, bool avx2) {
    int64_t row = row_bytes(source), pixel = source.channels,
            count = value_count(source);
    if (source.height < 3 || source.width < 3) {
        memcpy(result.data, source.data, (size_t)count);
        return;
    }
    int64_t first = row + pixel;
    sharpen(source.data + first, result.data + first, count - 2 * first, row, pixel,
            factor, avx2);
    /* The border stays as it was. */
    memcpy(result.data, source.data, (size_t)row);
    memcpy(result.data + count - row, source.data + count - row, (size_t)row);
    for (int64_t start = row; start < count - row; start += row) {
        int64_t last = start + row - pixel;
        copy_pixel(result.data + start, source.data + start, pixel);
        copy_pixel(result.data + last, source.data + last, pixel);
    }
}
