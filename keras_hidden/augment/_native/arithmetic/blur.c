/* Gaussian blur: each row is mixed from its neighbours, and then along itself. */
#include <math.h>
#include <stdlib.h>

#include "avx2.h"
#include "kernels.h"

/* Levels under a short filter are mixed as uint16, with FRACTION_BITS after the point.
 */
enum { LONGEST_IN_INTEGERS = 16 };

/* The weights from the middle outwards. */
typedef struct {
    float weights[MOST_RADIUS + 1];
    uint16_t whole[LONGEST_IN_INTEGERS + 1];
    int64_t radius;
    bool in_integers;
} Filter;

static void weigh(Filter *filter, float sigma, int64_t radius, bool are_levels) {
    float *weights = filter->weights, total = 0, left_out = 0;
    sigma = clamp_float(sigma, 1e-3f, 1e9f);
    for (int64_t i = 0; i <= radius; i++) {
        float distance = (float)i / sigma;
        weights[i] = expf(-0.5f * distance * distance);
        total += i ? 2 * weights[i] : weights[i];
    }
    for (int64_t i = 0; i <= radius; i++) {
        weights[i] /= total;
    }
    /* Taps that together change no level by an eighth. */
    float spare = are_levels ? 1.0f / 2048 : 0;
    while (radius > 0 && left_out + 2 * weights[radius] <= spare) {
        left_out += 2 * weights[radius--];
    }
    weights[0] += left_out;
    filter->radius = radius;
    filter->in_integers = are_levels && radius <= LONGEST_IN_INTEGERS;
    for (int64_t i = 0; filter->in_integers && i <= radius; i++) {
        filter->whole[i] = (uint16_t)clamp_float(weights[i] * 65536 + 0.5f, 0, 65535);
    }
}

static inline uint16_t weighed(int sum, uint16_t weight) {
    return (uint16_t)((uint32_t)(uint16_t)sum * weight >> 16);
}

/* Puts the mirrored pixels before and after a row, which starts at `row`. */
LOOP mirror_ends(uint8_t *row, int64_t width, int64_t radius, int64_t bytes) {
    for (int64_t i = 0; i < radius; i++) {
        int64_t left = -1 - i, right = width + i;
        memcpy(row + left * bytes, row + mirrored(left, width) * bytes, (size_t)bytes);
        memcpy(row + right * bytes, row + mirrored(right, width) * bytes,
               (size_t)bytes);
    }
}

static inline const uint8_t *row_at(Image image, int64_t y) {
    return pixel_at(image, mirrored(y, image.height), 0);
}

static void blur_levels(Image source, int64_t y, const Filter *filter, bool avx2,
                        uint16_t *restrict down, uint16_t *restrict across,
                        uint8_t *restrict to) {
    int64_t length = row_bytes(source), radius = filter->radius;
    const uint16_t *weights = filter->whole;
    const uint8_t *around[2 * LONGEST_IN_INTEGERS + 1], **rows = around + radius;
    for (int64_t tap = -radius; tap <= radius; tap++) {
        rows[tap] = row_at(source, y + tap);
    }
    /* Each product loses half a unit on average. */
    uint16_t lost = (uint16_t)((radius + 1) / 2);
    int64_t done =
        IF_AVX2(avx2, blur_down_avx2(rows, weights, radius, lost, down, length));
    for (int64_t i = done; i < length; i++) {
        down[i] = (uint16_t)(lost + weighed(rows[0][i] << FRACTION_BITS, weights[0]));
    }
    for (int64_t tap = 1; done < length && tap <= radius; tap++) {
        const uint8_t *above = rows[-tap], *below = rows[tap];
        for (int64_t i = done; i < length; i++) {
            down[i] += weighed((above[i] + below[i]) << FRACTION_BITS, weights[tap]);
        }
    }
    source.channels == 3
        ? mirror_ends((uint8_t *)down, source.width, radius, 6)
        : mirror_ends((uint8_t *)down, source.width, radius, 2 * source.channels);
    uint16_t start = (uint16_t)(lost + (1 << (FRACTION_BITS - 1)));
    done = IF_AVX2(avx2, blur_across_avx2(down, source.channels, weights, radius, start,
                                          to, length));
    for (int64_t i = done; i < length; i++) {
        across[i] = (uint16_t)(start + weighed(down[i], weights[0]));
    }
    for (int64_t tap = 1; done < length && tap <= radius; tap++) {
        int64_t away = tap * source.channels;
        for (int64_t i = done; i < length; i++) {
            across[i] += weighed(down[i - away] + down[i + away], weights[tap]);
        }
    }
    for (int64_t i = done; i < length; i++) {
        to[i] = (uint8_t)(across[i] >> FRACTION_BITS);
    }
}

LOOP add_row(Image source, int64_t y, float weight, float *restrict down) {
    const uint8_t *from = row_at(source, y);
    int64_t length = source.width * source.channels;
    for (int64_t i = 0; source.value_bytes == 1 && i < length; i++) {
        down[i] += weight * from[i];
    }
    for (int64_t i = 0; source.value_bytes == 4 && i < length; i++) {
        down[i] += weight * ((const float *)from)[i];
    }
}

LOOP blur_floats_loop(Image source, int64_t y, const Filter *filter,
                      float *restrict down, float *restrict across) {
    int64_t length = source.width * source.channels, radius = filter->radius;
    memset(down, 0, (size_t)length * sizeof *down);
    memset(across, 0, (size_t)length * sizeof *across);
    /* The one row of a series is all of its own neighbours. */
    int64_t reach = source.height > 1 ? radius : 0;
    for (int64_t tap = -reach; tap <= reach; tap++) {
        add_row(source, y + tap, reach ? filter->weights[llabs(tap)] : 1, down);
    }
    mirror_ends((uint8_t *)down, source.width, radius, 4 * source.channels);
    for (int64_t tap = -radius; tap <= radius; tap++) {
        float weight = filter->weights[llabs(tap)];
        for (int64_t i = 0; i < length; i++) {
            across[i] += weight * down[i + tap * source.channels];
        }
    }
}
COMPILE_TWICE(blur_floats,
              (Image source, int64_t y, const Filter *filter, float *restrict down,
               float *restrict across),
              (source, y, filter, down, across))

bool blur(Image source, Image result, float sigma, int64_t radius, bool avx2) {
    Filter filter = {0};
    weigh(&filter, sigma, radius, source.value_bytes == 1);
    if (filter.radius == 0) {
        copy_image(source, result);
        return true;
    }
    /* In floats, and in whole cache lines. */
    int64_t margin = (filter.radius * source.channels + 15) / 16 * 16;
    int64_t length = (source.width * source.channels + 15) / 16 * 16;
    float *room = aligned_alloc(64, (size_t)(2 * (margin + length)) * sizeof *room);
    if (!room) {
        return false;
    }
    void *down = room + margin, *across = room + 2 * margin + length;
    for (int64_t y = 0; y < source.height; y++) {
        uint8_t *to = pixel_at(result, y, 0);
        fetch_row(source, y + filter.radius + 3, false);
        fetch_row(result, y + 3, true);
        if (filter.in_integers) {
            blur_levels(source, y, &filter, avx2, down, across, to);
        } else {
            blur_floats(avx2, source, y, &filter, down, across);
            put_values(across, to, source.width * source.channels, result, avx2);
        }
    }
    free(room);
    return true;
}
