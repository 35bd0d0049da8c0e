/* Ops that map each level to another, channel by channel. */
#include <math.h>

#include "avx2.h"
#include "kernels.h"

void apply_one_table(Image image, Image result, const uint8_t table[256], bool avx2) {
    int64_t count = value_count(image);
    int64_t i =
        IF_AVX2(avx2, apply_one_table_avx2(image.data, result.data, count, table));
    for (; i < count; i++) {
        result.data[i] = table[image.data[i]];
    }
}

void apply_tables(Image image, Image result, const uint8_t *tables, bool avx2) {
    int64_t count = value_count(image), channels = image.channels;
    if (channels == 1) {
        apply_one_table(image, result, tables, avx2);
        return;
    }
    int64_t done =
        IF_AVX2(avx2 && channels == 3,
                apply_rgb_tables_avx2(image.data, result.data, count, tables));
    for (int64_t c = 0; c < channels; c++) {
        for (int64_t i = done + c; i < count; i += channels) {
            result.data[i] = tables[256 * c + image.data[i]];
        }
    }
}

LOOP invert_from_loop(uint8_t *values, int64_t count, uint8_t first) {
    for (int64_t i = 0; i < count; i++) {
        values[i] = values[i] >= first ? (uint8_t)~values[i] : values[i];
    }
}
COMPILE_TWICE(invert_from, (uint8_t *values, int64_t count, uint8_t first),
              (values, count, first))

void invert(Image image, bool avx2) {
    invert_from(avx2, image.data, value_count(image), 0);
}

void solarize(Image image, float threshold, bool avx2) {
    if (threshold <= 255) {
        invert_from(avx2, image.data, value_count(image), to_level(ceilf(threshold)));
    }
}

void solarize_add(Image image, Image result, float addition, bool avx2) {
    uint8_t table[256];
    for (int level = 0; level < 256; level++) {
        int64_t added = level < 128 ? level + to_integer(addition) : level;
        table[level] = (uint8_t)clamp(added, 0, 255);
    }
    apply_one_table(image, result, table, avx2);
}

LOOP keep_bits_loop(uint8_t *values, int64_t count, uint8_t mask) {
    for (int64_t i = 0; i < count; i++) {
        values[i] &= mask;
    }
}
COMPILE_TWICE(keep_bits, (uint8_t *values, int64_t count, uint8_t mask),
              (values, count, mask))

void posterize(Image image, float bits, bool avx2) {
    int kept = (int)clamp_float(bits, 0, 8);
    keep_bits(avx2, image.data, value_count(image), (uint8_t)(256 - (256 >> kept)));
}

/* Three registers, in which each place keeps its channel for up to four channels. */
enum { BLOCK = 96 };

LOOP block_extremes_loop(const uint8_t *restrict values, int64_t blocks,
                         uint8_t *restrict low, uint8_t *restrict high) {
    for (int64_t block = 0; block < blocks; block++, values += BLOCK) {
        for (int i = 0; i < BLOCK; i++) {
            low[i] = values[i] < low[i] ? values[i] : low[i];
            high[i] = values[i] > high[i] ? values[i] : high[i];
        }
    }
}
COMPILE_TWICE(block_extremes,
              (const uint8_t *restrict values, int64_t blocks, uint8_t *restrict low,
               uint8_t *restrict high),
              (values, blocks, low, high))

LOOP stretch_table_loop(uint8_t *table, float low, float high) {
    float scale = low == high ? 1 : 255 / (high - low), start = low == high ? 0 : low;
    for (int level = 0; level < 256; level++) {
        /* True values are 1/255 or more apart, so 1e-3 undoes rounding and no more. */
        table[level] = to_level(((float)level - start) * scale + 1e-3f);
    }
}
COMPILE_TWICE(stretch_table, (uint8_t *table, float low, float high),
              (table, low, high))

void auto_contrast_tables(Image image, uint8_t *tables, bool avx2) {
    int64_t count = value_count(image), channels = image.channels;
    int64_t blocks = BLOCK % channels ? 0 : count / BLOCK;
    uint8_t lows[BLOCK], highs[BLOCK];
    memset(lows, 255, BLOCK);
    memset(highs, 0, BLOCK);
    block_extremes(avx2, image.data, blocks, lows, highs);
    for (int64_t c = 0; c < channels; c++) {
        uint8_t low = 255, high = 0;
        for (int64_t i = c; i < BLOCK; i += channels) {
            low = lows[i] < low ? lows[i] : low;
            high = highs[i] > high ? highs[i] : high;
        }
        for (int64_t i = blocks * BLOCK + c; i < count; i += channels) {
            low = image.data[i] < low ? image.data[i] : low;
            high = image.data[i] > high ? image.data[i] : high;
        }
        stretch_table(avx2, tables + 256 * c, low, high);
    }
}

/* Neighbours often share a level. Counting even and odd pixels apart spares each
 * count the wait for the one before. */
typedef struct {
    int32_t even[256], odd[256];
} Histogram;

static void count_channel(Image image, int64_t channel, Histogram *histogram) {
    int64_t count = value_count(image), step = image.channels, i = channel;
    for (; i + step < count; i += 2 * step) {
        histogram->even[image.data[i]]++;
        histogram->odd[image.data[i + step]]++;
    }
    if (i < count) {
        histogram->even[image.data[i]]++;
    }
}

static void count_rgb(Image image, Histogram histograms[3]) {
    const uint8_t *pixel = image.data, *end = image.data + value_count(image);
    for (; end - pixel >= 6; pixel += 6) {
        for (int c = 0; c < 3; c++) {
            histograms[c].even[pixel[c]]++;
            histograms[c].odd[pixel[3 + c]]++;
        }
    }
    for (int c = 0; c < end - pixel; c++) {
        histograms[c].even[pixel[c]]++;
    }
}

LOOP flatten_table_loop(const Histogram *restrict histogram, uint8_t *restrict table) {
    int32_t darker[256], total = 0;
    for (int level = 0; level < 256; level++) {
        darker[level] = total;
        total += histogram->even[level] + histogram->odd[level];
    }
    int brightest = 255;
    while (darker[brightest] == total) {
        brightest--;
    }
    int32_t step = darker[brightest] / 255;
    if (step == 0) {
        for (int level = 0; level < 256; level++) {
            table[level] = (uint8_t)level;
        }
        return;
    }
    /* With the extra half, the product truncates as the integer division would. */
    double start = step / 2 + 0.5, inverse = 1.0 / step;
    for (int level = 0; level < 256; level++) {
        double quotient = (darker[level] + start) * inverse;
        table[level] = (uint8_t)(int32_t)(quotient < 255 ? quotient : 255);
    }
}
COMPILE_TWICE(flatten_table,
              (const Histogram *restrict histogram, uint8_t *restrict table),
              (histogram, table))

void equalize_tables(Image image, uint8_t *tables, bool avx2) {
    if (image.channels == 3) {
        Histogram histograms[3] = {0};
        count_rgb(image, histograms);
        for (int c = 0; c < 3; c++) {
            flatten_table(avx2, &histograms[c], tables + 256 * c);
        }
    } else {
        for (int64_t c = 0; c < image.channels; c++) {
            Histogram histogram = {0};
            count_channel(image, c, &histogram);
            flatten_table(avx2, &histogram, tables + 256 * c);
        }
    }
}
