/* Bicubic sampling, as Pillow's `transform` has it. */
#include <math.h>
#include <stdlib.h>

#include "sampling.h"
#include "warp.h"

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
                int64_t at = down.places[y] * source.width + across.places[x];
                values[x] = value_at(source, at * source.channels + c);
            }
            mixed[y] = bend(values, across.weights);
        }
        float value = bend(mixed, down.weights);
        if (source.value_bytes == 1) {
            pixel[c] = to_level(value);
        } else {
            ((float *)pixel)[c] = value;
        }
    }
}

/* A copy for `bicubic_rgb_avx2`, which so need not mind the edges. It has no data if it
 * is too large, and then the plain code does the work. */
Image with_margin(Image source, Border border) {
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

void sample_bicubic(const Sampler *sampler, const Points *points, uint8_t *to) {
    Image source = sampler->source, padded = sampler->padded;
    Border border = sampler->border;
    int64_t bytes = pixel_bytes(source);
    int64_t i = IF_AVX2(padded.data, bicubic_rgb_avx2(padded, points, border, to));
    for (; i < points->count; i++) {
        float column = points->x[i], line = points->y[i];
        if (place(&column, source.width, border.reflects) &&
            place(&line, source.height, border.reflects)) {
            bicubic_pixel(source, column, line, border, to + i * bytes);
        } else {
            copy_pixel(to + i * bytes, border.fill, bytes);
        }
    }
}
