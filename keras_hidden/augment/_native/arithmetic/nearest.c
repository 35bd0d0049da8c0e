/* Affine warps that take the nearest pixel, for any values. */
#include <math.h>

#include "warp.h"

/* One row of the matrix in Pillow's 16.16 fixed point, with its ties. Points beyond
 * 32,768 would overflow, and get fewer fractional bits. */
typedef struct {
    int64_t across, down, origin;
    int bits;
    bool fits_int32;
} FixedRow;

static FixedRow to_fixed_point(const float entries[3], Image result) {
    float a = entries[0], b = entries[1], c = entries[2];
    float reach =
        fabsf(a) * (float)result.width + fabsf(b) * (float)result.height + fabsf(c);
    int bits = (int)clamp_float(30.9f - log2f(reach + 1), 0, 16);
    float one = (float)(1 << bits);
    return (FixedRow){
        to_integer(floorf(a * one + 0.5f)), to_integer(floorf(b * one + 0.5f)),
        to_integer(floorf((c + a / 2 + b / 2) * one + 0.5f)), bits, reach < 1e9f};
}

static FixedLine line_in_row(FixedRow fixed, int64_t row) {
    return (FixedLine){fixed.down * row + fixed.origin, fixed.across, fixed.bits};
}

static inline int64_t point_at(FixedLine line, int64_t x) {
    return (line.start + line.step * x) >> line.bits;
}

enum { OUTSIDE = -1 };

static inline int64_t place_of(int64_t point, int64_t size, Border border) {
    if (0 <= point && point < size) {
        return point;
    }
    return border.reflects ? mirrored(point, size) : OUTSIDE;
}

static void nearest_row(Image source, uint8_t *row, int64_t first, int64_t width,
                        FixedLine u, FixedLine v, Border border) {
    int64_t bytes = pixel_bytes(source);
    for (int64_t x = first; x < width; x++) {
        int64_t column = place_of(point_at(u, x), source.width, border);
        int64_t line = place_of(point_at(v, x), source.height, border);
        bool inside = column != OUTSIDE && line != OUTSIDE;
        copy_pixel(row + x * bytes,
                   inside ? pixel_at(source, line, column) : border.fill, bytes);
    }
}

/* The vector code mirrors at most twice. */
static bool stays_near(FixedLine line, int64_t width, int64_t size) {
    int64_t first = point_at(line, 0), last = point_at(line, width - 1);
    return -2 * size <= first && first < 2 * size && -2 * size <= last &&
           last < 2 * size;
}

/* Where the axes are only scaled, all rows read the same columns. These are worked out
 * once, for a strip of the result at a time. */
enum { STRIP = 1024, MOST_SHUFFLES = STRIP * 4 / SHUFFLED };

typedef struct {
    int64_t before, inside, after; /* Pixels to fill, to read, and to fill again. */
    int32_t columns[STRIP];        /* Of those to read. */
    Shuffle shuffles[MOST_SHUFFLES];
    int64_t shuffle_count;
} Strip;

static void plan_columns(Strip *strip, Image source, FixedLine u, int64_t left,
                         int64_t width, Border border) {
    strip->before = strip->inside = strip->after = strip->shuffle_count = 0;
    for (int64_t x = left; x < left + width; x++) {
        int64_t column = place_of(point_at(u, x), source.width, border);
        if (column != OUTSIDE) {
            strip->columns[strip->inside++] = (int32_t)column;
        } else if (strip->inside == 0) {
            strip->before++;
        } else {
            strip->after++;
        }
    }
}

/* Plans as many shuffles as find their bytes within reach. */
static void plan_shuffles(Strip *strip, Image source) {
    int64_t bytes = pixel_bytes(source), last_start = row_bytes(source) - SHUFFLE_REACH;
    int64_t most = clamp(strip->inside * bytes / SHUFFLED, 0, MOST_SHUFFLES);
    int64_t pixel = 0, byte = 0;
    for (; last_start >= 0 && strip->shuffle_count < most; strip->shuffle_count++) {
        Shuffle *shuffle = &strip->shuffles[strip->shuffle_count];
        int64_t sources[SHUFFLED];
        shuffle->start = last_start;
        for (int i = 0; i < SHUFFLED; i++) {
            sources[i] = strip->columns[pixel] * bytes + byte;
            shuffle->start = clamp(sources[i], 0, shuffle->start);
            if (++byte == bytes) {
                byte = 0;
                pixel++;
            }
        }
        for (int i = 0; i < SHUFFLED; i++) {
            if (sources[i] - shuffle->start >= SHUFFLE_REACH) {
                return;
            }
            shuffle->places[i] = (uint8_t)(sources[i] - shuffle->start);
        }
    }
}

/* Inlined with a constant size, a pixel is one move. */
LOOP gather(const uint8_t *restrict from, uint8_t *restrict to,
            const int32_t *restrict columns, int64_t first, int64_t end,
            int64_t bytes) {
    for (int64_t x = first; x < end; x++) {
        copy_pixel(to + x * bytes, from + columns[x] * bytes, bytes);
    }
}

static void scale_row(const Strip *strip, const uint8_t *from, uint8_t *to,
                      int64_t bytes, Border border) {
    int64_t end = strip->inside, shuffles = strip->shuffle_count;
    fill_pixels(to, strip->before, border.fill, bytes);
    to += strip->before * bytes;
    int64_t done =
        IF_AVX2(shuffles > 0, shuffle_row_avx2(from, to, strip->shuffles, shuffles)) /
        bytes;
    switch (bytes) {
    case 1: gather(from, to, strip->columns, done, end, 1); break;
    case 2: gather(from, to, strip->columns, done, end, 2); break;
    case 4: gather(from, to, strip->columns, done, end, 4); break;
    default: gather(from, to, strip->columns, done, end, bytes);
    }
    fill_pixels(to + end * bytes, strip->after, border.fill, bytes);
}

static void scale_axes(Image source, Image result, FixedRow across, FixedRow down,
                       Border border, bool avx2) {
    int64_t bytes = pixel_bytes(source);
    Strip strip;
    for (int64_t left = 0; left < result.width; left += STRIP) {
        int64_t width = clamp(result.width - left, 0, STRIP), previous = OUTSIDE;
        plan_columns(&strip, source, line_in_row(across, 0), left, width, border);
        if (avx2) {
            plan_shuffles(&strip, source);
        }
        for (int64_t y = 0; y < result.height; y++) {
            int64_t line =
                place_of(point_at(line_in_row(down, y), 0), source.height, border);
            uint8_t *row = pixel_at(result, y, left);
            if (line == OUTSIDE) {
                fill_pixels(row, width, border.fill, bytes);
            } else if (line == previous) {
                memcpy(row, row - row_bytes(result), (size_t)(width * bytes));
            } else {
                scale_row(&strip, pixel_at(source, line, 0), row, bytes, border);
            }
            previous = line;
        }
    }
}

void affine_nearest(Image source, Image result, const float matrix[6], Border border,
                    bool avx2) {
    FixedRow across = to_fixed_point(matrix, result);
    FixedRow down = to_fixed_point(matrix + 3, result);
    bool shifts_rows = across.across == 1 << across.bits && down.across == 0;
    if (shifts_rows && across.down == 0 && down.down == 1 << down.bits) {
        shift(source, result, down.origin >> down.bits, across.origin >> across.bits,
              border);
        return;
    }
    if (across.down == 0 && down.across == 0) {
        scale_axes(source, result, across, down, border, avx2);
        return;
    }
    avx2 = avx2 && fits_avx2(source) && across.fits_int32 && down.fits_int32;
    for (int64_t y = 0; y < result.height; y++) {
        FixedLine u = line_in_row(across, y), v = line_in_row(down, y);
        fetch_ahead(source, result, y);
        Image row = result;
        row.data = pixel_at(result, y, 0);
        row.height = 1;
        if (shifts_rows) {
            shift(source, row, point_at(v, 0), point_at(u, 0), border);
            continue;
        }
        bool is_near = !border.reflects || (stays_near(u, row.width, source.width) &&
                                            stays_near(v, row.width, source.height));
        int64_t done =
            IF_AVX2(avx2 && is_near,
                    nearest_row_avx2(source, row.data, row.width, u, v, border));
        nearest_row(source, row.data, done, row.width, u, v, border);
    }
}
