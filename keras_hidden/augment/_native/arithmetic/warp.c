/* Affine warps. A matrix (a, b, c, d, e, f) maps the centre (x, y) of an output pixel
 * to the source point (u, v) = (a x + b y + c, d x + e y + f). */
#include "warp.h"

#include <math.h>
#include <stdlib.h>

/* Folds a point into the image if the border reflects. Returns whether it is inside. */
static inline bool place(float *point, int64_t size, Border border) {
    if (!border.reflects) {
        return *point >= 0 && *point < (float)size;
    }
    float period = 2 * (float)size;
    *point = fabsf(*point - period * rintf(*point / period));
    return *point >= 0;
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

static inline void put_value(Image image, uint8_t *pixel, int64_t channel,
                             float value) {
    if (image.value_bytes == 1) {
        pixel[channel] = to_level(value);
    } else {
        ((float *)pixel)[channel] = value;
    }
}

static inline float mix(float start, float end, float share) {
    return start + (end - start) * share;
}

static inline void bilinear_pixel(Image source, float column, float line,
                                  uint8_t *pixel) {
    Neighbours across = neighbours(column, source.width);
    Neighbours down = neighbours(line, source.height);
    for (int64_t c = 0; c < source.channels; c++) {
        float upper = mix(value_at(source, down.before, across.before, c),
                          value_at(source, down.before, across.after, c), across.share);
        float lower = mix(value_at(source, down.after, across.before, c),
                          value_at(source, down.after, across.after, c), across.share);
        put_value(source, pixel, c, mix(upper, lower, down.share));
    }
}

/* For a neighbour past the edge, the pixel that stands in. */
static inline int64_t stand_in(int64_t index, int64_t size, Border border) {
    return border.reflects ? mirrored(index, size) : clamp(index, 0, size - 1);
}

/* The four pixels about a point on one axis, and the weights that `bend` takes. */
typedef struct {
    int64_t places[4];
    float weights[3];
} Cubic;

static inline Cubic cubic(float point, int64_t size, Border border) {
    point = clamp_float(point, 0, (float)size) - 0.5f;
    float before = floorf(point), share = point - before, both = share * (1 - share);
    Cubic result = {.weights = {share, both * (1 - share), both * share}};
    for (int i = 0; i < 4; i++) {
        result.places[i] = stand_in((int64_t)before - 1 + i, size, border);
    }
    return result;
}

/* Keys' cubic with a = -1: the line between the middle two values, bent away from the
 * outer two. */
static inline float bend(const float values[4], const float weights[3]) {
    return values[1] + (values[2] - values[1]) * weights[0] +
           (values[1] - values[0]) * weights[1] + (values[2] - values[3]) * weights[2];
}

static inline void bicubic_pixel(Image source, float column, float line, Border border,
                                 uint8_t *pixel) {
    Cubic across = cubic(column, source.width, border);
    Cubic down = cubic(line, source.height, border);
    /* The vector code goes across in integers. */
    for (int i = 0; i < 3 && source.value_bytes == 1; i++) {
        across.weights[i] =
            rintf(across.weights[i] * (1 << WEIGHT_BITS)) / (1 << WEIGHT_BITS);
    }
    for (int64_t c = 0; c < source.channels; c++) {
        float values[4], mixed[4];
        for (int y = 0; y < 4; y++) {
            for (int x = 0; x < 4; x++) {
                values[x] = value_at(source, down.places[y], across.places[x], c);
            }
            mixed[y] = bend(values, across.weights);
        }
        put_value(source, pixel, c, bend(mixed, down.weights));
    }
}

/* Inlined with a constant interpolation, the loop holds only that one. */
LOOP smooth_row(Image source, uint8_t *row, int64_t first, int64_t width, Line u,
                Line v, Border border, Interpolation interpolation) {
    int64_t bytes = pixel_bytes(source);
    for (int64_t x = first; x < width; x++) {
        float centre = (float)x + 0.5f;
        float column = u.step * centre + u.start, line = v.step * centre + v.start;
        uint8_t *pixel = row + x * bytes;
        if (!place(&column, source.width, border) ||
            !place(&line, source.height, border)) {
            copy_pixel(pixel, border.fill, bytes);
        } else if (interpolation == BILINEAR) {
            bilinear_pixel(source, column, line, pixel);
        } else {
            bicubic_pixel(source, column, line, border, pixel);
        }
    }
}

/* A copy for `bicubic_row_avx2`, which so need not mind the edges. It has no data if it
 * is too large, and then the plain code does the work. */
static Image with_margin(Image source, Border border) {
    Image padded = source;
    padded.height += 2 * CUBIC_MARGIN;
    padded.width += 2 * CUBIC_MARGIN;
    padded.data = suits_avx2(padded) ? malloc((size_t)image_bytes(padded) + 4) : NULL;
    for (int64_t y = 0; padded.data && y < padded.height; y++) {
        const uint8_t *from =
            pixel_at(source, stand_in(y - CUBIC_MARGIN, source.height, border), 0);
        uint8_t *to = pixel_at(padded, y, CUBIC_MARGIN);
        memcpy(to, from, (size_t)row_bytes(source));
        for (int64_t i = 0; i < CUBIC_MARGIN; i++) {
            int64_t left = -1 - i, right = source.width + i;
            memcpy(to + 3 * left, from + 3 * stand_in(left, source.width, border), 3);
            memcpy(to + 3 * right, from + 3 * stand_in(right, source.width, border), 3);
        }
    }
    return padded;
}

static bool shifts_whole_pixels(const float matrix[6]) {
    return matrix[0] == 1 && matrix[1] == 0 && matrix[2] == floorf(matrix[2]) &&
           matrix[3] == 0 && matrix[4] == 1 && matrix[5] == floorf(matrix[5]);
}

void affine(Image source, Image result, const float matrix[6], Border border,
            Interpolation interpolation, bool avx2) {
    if (interpolation == NEAREST) {
        affine_nearest(source, result, matrix, border, avx2);
        return;
    }
    if (shifts_whole_pixels(matrix)) {
        shift(source, result, to_integer(matrix[5]), to_integer(matrix[2]), border);
        return;
    }
    /* Further right, float32 has no halves for the centres. */
    avx2 = avx2 && suits_avx2(source) && result.width < 1 << 23;
    Image padded =
        avx2 && interpolation == BICUBIC ? with_margin(source, border) : (Image){0};
    int64_t width = result.width;
    for (int64_t y = 0; y < result.height; y++) {
        float centre = (float)y + 0.5f;
        Line u = {matrix[1] * centre + matrix[2], matrix[0]};
        Line v = {matrix[4] * centre + matrix[5], matrix[3]};
        uint8_t *row = pixel_at(result, y, 0);
        if (interpolation == BILINEAR) {
            fetch_ahead(source, result, y);
            int64_t done =
                IF_AVX2(avx2, bilinear_row_avx2(source, row, width, u, v, border));
            smooth_row(source, row, done, width, u, v, border, BILINEAR);
        } else {
            int64_t done = IF_AVX2(padded.data,
                                   bicubic_row_avx2(padded, row, width, u, v, border));
            smooth_row(source, row, done, width, u, v, border, BICUBIC);
        }
    }
    free(padded.data);
}
