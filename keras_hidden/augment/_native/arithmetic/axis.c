#include "axis.h"

#include <math.h>
#include <stdlib.h>

#include "avx2.h"

static int64_t floor_within(double value, int64_t low, int64_t high) {
    return value <= (double)low ? low : value >= (double)high ? high : (int64_t)value;
}

static int64_t ceiling_within(double value, int64_t low, int64_t high) {
    int64_t whole = floor_within(value, low, high);
    return whole < high && (double)whole < value ? whole + 1 : whole;
}

/* A triangle, or Keys' cubic with a = -0.5. Either is 0 from `reach` on, and has any
 * scale. */
static double filter(double distance, double reach, Interpolation interpolation) {
    if (interpolation == BILINEAR) {
        return reach - distance > 1e-9 ? reach - distance : 1e-9;
    }
    double x = 2 * distance / reach;
    if (x < 1) {
        return (1.5 * x - 2.5) * x * x + 1;
    }
    return x < 2 ? -0.5 * (x - 1) * (x - 2) * (x - 2) : 0;
}

static void weigh_pixel(Axis *axis, int64_t pixel, double centre, double reach,
                        Interpolation interpolation) {
    /* Rounding can put it outside, where a cubic's weights may add up to nothing. */
    centre = centre > (double)axis->low ? centre : (double)axis->low;
    centre = centre < (double)axis->high ? centre : (double)axis->high;
    int64_t first = floor_within(centre - reach + 0.5, axis->low, axis->high - 1);
    int64_t end = floor_within(centre + reach + 0.5, first + 1, axis->high);
    int64_t used = clamp(end - first, 1, axis->taps);
    axis->first[pixel] = (int32_t)(first - axis->low);
    axis->used[pixel] = (int32_t)used;

    double offset = (double)first + 0.5 - centre, total = 0, so_far = 0;
    for (int64_t tap = 0; tap < used; tap++) {
        axis->weights[weight_index(axis, pixel, tap)] =
            (float)filter(fabs(offset + (double)tap), reach, interpolation);
        total += axis->weights[weight_index(axis, pixel, tap)];
    }
    /* Rounding the running sum makes the fixed weights add up to exactly one. */
    double scale = 1 / total;
    int32_t one = 1 << WEIGHT_BITS, given = 0;
    for (int64_t tap = 0; tap < used; tap++) {
        int64_t index = weight_index(axis, pixel, tap);
        so_far += axis->weights[index];
        /* Adding one keeps a cubic's sum above 0, where the cast rounds down. */
        int32_t due = (int32_t)(so_far * scale * one + (one + 0.5)) - one;
        axis->weights[index] = (float)(axis->weights[index] * scale);
        axis->fixed_weights[index] = (int16_t)(due - given);
        given = due;
    }
}

/* The same for a triangle that does not shrink, between the centres of two pixels. */
static void weigh_two(Axis *axis, int64_t pixel, double centre) {
    int64_t first = (int64_t)(centre - 0.5);
    double share = centre - 0.5 - (double)first;
    int32_t one = 1 << WEIGHT_BITS, due = (int32_t)((1 - share) * one + 0.5);
    axis->first[pixel] = (int32_t)(first - axis->low);
    axis->used[pixel] = 2;
    axis->weights[2 * pixel] = (float)(1 - share);
    axis->weights[2 * pixel + 1] = (float)share;
    axis->fixed_weights[2 * pixel] = (int16_t)due;
    axis->fixed_weights[2 * pixel + 1] = (int16_t)(one - due);
}

bool plan_axis(Axis *axis, double start, double end, int64_t old, int64_t new,
               Interpolation interpolation) {
    if (axis->first && axis->start == start && axis->end == end && axis->old == old) {
        return true;
    }
    free_axis(axis);
    *axis = (Axis){.start = start, .end = end, .old = old};
    double step = (end - start) / (double)new;
    double reach = (step > 1 ? step : 1) * (interpolation == BICUBIC ? 2 : 1);
    axis->low = floor_within(start, 0, old - 1);
    axis->high = ceiling_within(end, axis->low + 1, old);
    axis->skipped = ceiling_within(-start / step - 0.5, 0, new);
    axis->count =
        ceiling_within(((double)old - start) / step - 0.5, axis->skipped, new) -
        axis->skipped;
    axis->taps = (ceiling_within(2 * reach, 1, axis->high - axis->low) + 1) / 2 * 2;

    size_t count = (size_t)axis->count + 1, weights = count * (size_t)axis->taps;
    axis->first = malloc(count * sizeof(int32_t));
    axis->used = malloc(count * sizeof(int32_t));
    axis->weights = calloc(weights, sizeof(float));
    axis->fixed_weights = calloc(weights, sizeof(int16_t));
    if (!axis->first || !axis->used || !axis->weights || !axis->fixed_weights) {
        return false;
    }
    for (int64_t pixel = 0; pixel < axis->count; pixel++) {
        double centre = start + ((double)(axis->skipped + pixel) + 0.5) * step;
        bool is_between =
            (double)axis->low + 0.5 <= centre && centre < (double)axis->high - 0.5;
        if (reach == 1 && is_between) {
            weigh_two(axis, pixel, centre);
        } else {
            weigh_pixel(axis, pixel, centre, reach, interpolation);
        }
    }
    return true;
}

void free_axis(Axis *axis) {
    free(axis->first);
    free(axis->used);
    free(axis->weights);
    free(axis->fixed_weights);
}
