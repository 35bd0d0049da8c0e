/* Affine warps. A matrix (a, b, c, d, e, f) maps the centre (x, y) of an output pixel
 * to the source point (u, v) = (a x + b y + c, d x + e y + f). */
#include <math.h>

#include "avx2.h"
#include "kernels.h"

/* The vector code addresses bytes by int32, and reads four at a time. */
static bool suits_avx2(Image source) {
    int64_t bytes = image_bytes(source);
    return source.value_bytes == 1 && source.channels == 3 && 4 <= bytes &&
           bytes <= INT32_MAX && source.width < 1 << 24 && source.height < 1 << 24;
}

/* A slanted read is no pattern that the processor fetches ahead by itself. The rows
 * past an image's end are those of the next image, and asking for them is harmless. */
static inline __attribute__((always_inline)) void
fetch_ahead(Image source, Image result, int64_t row) {
    int64_t bytes = row_bytes(source);
    uintptr_t read =
        (uintptr_t)source.data + (uintptr_t)((row + source.height / 3) * bytes);
    uintptr_t written =
        (uintptr_t)result.data + (uintptr_t)((row + 4) * row_bytes(result));
    for (uintptr_t offset = 0; offset < (uintptr_t)bytes; offset += 64) {
        __builtin_prefetch((const void *)(read + offset));
        __builtin_prefetch((const void *)(written + offset), 1);
    }
}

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

static void nearest_row(Image source, uint8_t *row, int64_t first, int64_t width,
                        FixedLine u, FixedLine v, const uint8_t *fill) {
    int64_t bytes = pixel_bytes(source);
    for (int64_t x = first; x < width; x++) {
        int64_t column = (u.start + u.step * x) >> u.bits;
        int64_t line = (v.start + v.step * x) >> v.bits;
        bool inside =
            0 <= column && column < source.width && 0 <= line && line < source.height;
        copy_pixel(row + x * bytes, inside ? pixel_at(source, line, column) : fill,
                   bytes);
    }
}

void affine_nearest(Image source, Image result, const float matrix[6],
                    const uint8_t *fill, bool avx2) {
    FixedRow across = to_fixed_point(matrix, result);
    FixedRow down = to_fixed_point(matrix + 3, result);
    bool shifts_rows = across.across == 1 << across.bits && down.across == 0;
    if (shifts_rows && across.down == 0 && down.down == 1 << down.bits) {
        crop(source, result, down.origin >> down.bits, across.origin >> across.bits,
             fill);
        return;
    }
    avx2 = avx2 && suits_avx2(source) && across.fits_int32 && down.fits_int32;
    for (int64_t y = 0; y < result.height; y++) {
        FixedLine u = line_in_row(across, y), v = line_in_row(down, y);
        fetch_ahead(source, result, y);
        Image row = result;
        row.data = pixel_at(result, y, 0);
        row.height = 1;
        if (shifts_rows) {
            crop(source, row, v.start >> v.bits, u.start >> u.bits, fill);
        } else {
            int64_t done = IF_AVX2(
                avx2, nearest_row_avx2(source, row.data, row.width, u, v, fill));
            nearest_row(source, row.data, done, row.width, u, v, fill);
        }
    }
}

/* The two pixels about a point on one axis, and the share of the second. */
typedef struct {
    int64_t before, after;
    float share;
} Neighbours;

static Neighbours neighbours(float point, int64_t size) {
    point = clamp_float(point - 0.5f, 0, (float)(size - 1));
    int64_t before = clamp((int64_t)point, 0, size - 1);
    return (Neighbours){before, clamp(before + 1, 0, size - 1), point - (float)before};
}

static inline float value_at(Image image, int64_t row, int64_t column,
                             int64_t channel) {
    int64_t index = (row * image.width + column) * image.channels + channel;
    return image.value_bytes == 1 ? image.data[index]
                                  : ((const float *)image.data)[index];
}

static inline float mix(float start, float end, float share) {
    return start + (end - start) * share;
}

static void bilinear_row(Image source, uint8_t *row, int64_t first, int64_t width,
                         Line u, Line v, const uint8_t *fill) {
    int64_t bytes = pixel_bytes(source);
    for (int64_t x = first; x < width; x++) {
        float centre = (float)x + 0.5f;
        float column = u.step * centre + u.start, line = v.step * centre + v.start;
        uint8_t *pixel = row + x * bytes;
        if (!(column >= 0 && column < (float)source.width && line >= 0 &&
              line < (float)source.height)) {
            copy_pixel(pixel, fill, bytes);
            continue;
        }
        Neighbours across = neighbours(column, source.width);
        Neighbours down = neighbours(line, source.height);
        for (int64_t c = 0; c < source.channels; c++) {
            float upper =
                mix(value_at(source, down.before, across.before, c),
                    value_at(source, down.before, across.after, c), across.share);
            float lower =
                mix(value_at(source, down.after, across.before, c),
                    value_at(source, down.after, across.after, c), across.share);
            float value = mix(upper, lower, down.share);
            if (source.value_bytes == 1) {
                pixel[c] = to_level(value);
            } else {
                ((float *)pixel)[c] = value;
            }
        }
    }
}

static bool shifts_whole_pixels(const float matrix[6]) {
    return matrix[0] == 1 && matrix[1] == 0 && matrix[2] == floorf(matrix[2]) &&
           matrix[3] == 0 && matrix[4] == 1 && matrix[5] == floorf(matrix[5]);
}

void affine_bilinear(Image source, Image result, const float matrix[6],
                     const uint8_t *fill, bool avx2) {
    if (shifts_whole_pixels(matrix)) {
        crop(source, result, to_integer(matrix[5]), to_integer(matrix[2]), fill);
        return;
    }
    avx2 = avx2 && suits_avx2(source);
    for (int64_t y = 0; y < result.height; y++) {
        float centre = (float)y + 0.5f;
        Line u = {matrix[1] * centre + matrix[2], matrix[0]};
        Line v = {matrix[4] * centre + matrix[5], matrix[3]};
        fetch_ahead(source, result, y);
        uint8_t *row = pixel_at(result, y, 0);
        int64_t done =
            IF_AVX2(avx2, bilinear_row_avx2(source, row, result.width, u, v, fill));
        bilinear_row(source, row, done, result.width, u, v, fill);
    }
}
