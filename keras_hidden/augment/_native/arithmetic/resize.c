/* Pillow's bilinear resizing of a window: each new pixel is a mean of old ones, under a
 * triangle that widens to shrink.
 *
 * For each new row, whole old rows are mixed first, and then that row's columns. Levels
 * are mixed in integers: weights have WEIGHT_BITS, and the mixed row FRACTION_BITS.
 */
#include <math.h>
#include <stdlib.h>

#include "avx2.h"
#include "kernels.h"

/* How the new pixels along one axis come from the old ones. */
typedef struct {
    int64_t skipped, count; /* New pixels before the image begins, and inside it. */
    int64_t low, high;      /* The old pixels that are read. */
    int64_t taps;           /* The most for one new pixel, rounded up to pairs. */
    int32_t *first;         /* Each new pixel's first tap, counted from `low`. */
    int32_t *used;          /* Its number of taps. */
    float *weights;         /* Indexed by `weight_index`. */
    int16_t *fixed_weights;
} Axis;

/* A pair of taps lies side by side for all new pixels, as the vector code reads it. */
static inline int64_t weight_index(const Axis *axis, int64_t pixel, int64_t tap) {
    return (tap / 2 * axis->count + pixel) * 2 + tap % 2;
}

static int64_t floor_within(double value, int64_t low, int64_t high) {
    return value <= (double)low ? low : value >= (double)high ? high : (int64_t)value;
}

static int64_t ceiling_within(double value, int64_t low, int64_t high) {
    int64_t whole = floor_within(value, low, high);
    return whole < high && (double)whole < value ? whole + 1 : whole;
}

static void weigh_pixel(Axis *axis, int64_t pixel, double centre, double reach) {
    int64_t first = floor_within(centre - reach + 0.5, axis->low, axis->high - 1);
    int64_t end = floor_within(centre + reach + 0.5, first + 1, axis->high);
    int64_t used = clamp(end - first, 1, axis->taps);
    axis->first[pixel] = (int32_t)(first - axis->low);
    axis->used[pixel] = (int32_t)used;

    double offset = (double)first + 0.5 - centre, total = 0, so_far = 0;
    for (int64_t tap = 0; tap < used; tap++) {
        double height = reach - fabs(offset + (double)tap);
        height = height > 1e-9 ? height : 1e-9;
        axis->weights[weight_index(axis, pixel, tap)] = (float)(height / reach);
        total += axis->weights[weight_index(axis, pixel, tap)];
    }
    /* Rounding the running sum makes the fixed weights add up to exactly one. */
    double scale = 1 / total;
    int32_t given = 0;
    for (int64_t tap = 0; tap < used; tap++) {
        int64_t index = weight_index(axis, pixel, tap);
        so_far += axis->weights[index];
        int32_t due = (int32_t)(so_far * scale * (1 << WEIGHT_BITS) + 0.5);
        axis->weights[index] = (float)(axis->weights[index] * scale);
        axis->fixed_weights[index] = (int16_t)(due - given);
        given = due;
    }
}

static bool plan_axis(Axis *axis, double start, double end, int64_t old, int64_t new) {
    double step = (end - start) / (double)new, reach = step > 1 ? step : 1;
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
        weigh_pixel(axis, pixel, centre, reach);
    }
    return true;
}

static void free_axis(Axis *axis) {
    free(axis->first);
    free(axis->used);
    free(axis->weights);
    free(axis->fixed_weights);
}

/* What making one new row needs. */
typedef struct {
    Axis down, across;
    int64_t channels, length; /* `length` counts the values read of each old row. */
    const uint8_t **rows;     /* One for each tap. */
    void *mixed;              /* Zeros follow it, for taps without weight. */
    int32_t *sums;
    bool avx2;
} Work;

static void mix_level_rows(const Work *work, int64_t y) {
    const Axis *down = &work->down;
    const int16_t *weights = down->fixed_weights;
    int16_t *mixed = work->mixed;
    int64_t length = work->length;
    int64_t done =
        IF_AVX2(work->avx2, mix_rows_avx2(work->rows, weights + 2 * y, 2 * down->count,
                                          down->used[y], mixed, length));
    if (done == length) {
        return;
    }
    int32_t *restrict sums = work->sums;
    for (int64_t i = 0; i < length; i++) {
        sums[i] = 1 << (WEIGHT_BITS - FRACTION_BITS - 1);
    }
    for (int64_t tap = 0; tap < down->used[y]; tap++) {
        const uint8_t *restrict row = work->rows[tap];
        int16_t weight = weights[weight_index(down, y, tap)];
        for (int64_t i = 0; i < length; i++) {
            sums[i] += weight * row[i];
        }
    }
    for (int64_t i = 0; i < length; i++) {
        mixed[i] = (int16_t)(sums[i] >> (WEIGHT_BITS - FRACTION_BITS));
    }
}

static void mix_level_columns(const Work *work, uint8_t *row) {
    const Axis *across = &work->across;
    const int16_t *mixed = work->mixed, *weights = across->fixed_weights;
    int64_t channels = work->channels;
    int64_t x = IF_AVX2(work->avx2 && channels == 3,
                        mix_rgb_columns_avx2(mixed, across->first, weights,
                                             across->taps, row, across->count));
    for (; x < across->count; x++) {
        for (int64_t c = 0; c < channels; c++) {
            const int16_t *values = mixed + across->first[x] * channels + c;
            int32_t sum = 1 << (WEIGHT_BITS + FRACTION_BITS - 1);
            for (int64_t tap = 0; tap < across->used[x]; tap++) {
                sum += weights[weight_index(across, x, tap)] * values[tap * channels];
            }
            row[x * channels + c] = (uint8_t)(sum >> (WEIGHT_BITS + FRACTION_BITS));
        }
    }
}

LOOP add_weighted_loop(float *restrict sums, const float *restrict row, int64_t count,
                       float weight) {
    for (int64_t i = 0; i < count; i++) {
        sums[i] += weight * row[i];
    }
}
COMPILE_TWICE(add_weighted,
              (float *restrict sums, const float *restrict row, int64_t count,
               float weight),
              (sums, row, count, weight))

static void mix_float_rows(const Work *work, int64_t y) {
    memset(work->mixed, 0, (size_t)work->length * sizeof(float));
    for (int64_t tap = 0; tap < work->down.used[y]; tap++) {
        add_weighted(work->avx2, work->mixed, (const float *)work->rows[tap],
                     work->length,
                     work->down.weights[weight_index(&work->down, y, tap)]);
    }
}

/* Inlined with a constant number of channels, their sums stay in registers. */
LOOP mix_float_channels(const Work *work, float *row, int64_t first, int count) {
    const Axis *across = &work->across;
    int64_t channels = work->channels;
    for (int64_t x = 0; x < across->count; x++) {
        const float *values =
            (const float *)work->mixed + across->first[x] * channels + first;
        float sums[3] = {0, 0, 0};
        for (int64_t tap = 0; tap < across->used[x]; tap++, values += channels) {
            for (int c = 0; c < count; c++) {
                sums[c] += across->weights[weight_index(across, x, tap)] * values[c];
            }
        }
        for (int c = 0; c < count; c++) {
            row[x * channels + first + c] = sums[c];
        }
    }
}

static void mix_float_columns(const Work *work, float *row) {
    int64_t c = 0;
    for (; c + 3 <= work->channels; c += 3) {
        mix_float_channels(work, row, c, 3);
    }
    for (; c < work->channels; c++) {
        mix_float_channels(work, row, c, 1);
    }
}

static void resize_rows(const Work *work, Image source, Image result) {
    const Axis *down = &work->down;
    for (int64_t y = 0; y < down->count; y++) {
        for (int64_t tap = 0; tap < down->taps; tap++) {
            int64_t row = down->low + down->first[y] + clamp(tap, 0, down->used[y] - 1);
            work->rows[tap] = pixel_at(source, row, work->across.low);
        }
        uint8_t *row = pixel_at(result, down->skipped + y, work->across.skipped);
        if (source.value_bytes == 1) {
            mix_level_rows(work, y);
            mix_level_columns(work, row);
        } else {
            mix_float_rows(work, y);
            mix_float_columns(work, (float *)row);
        }
    }
}

static bool is_plain_crop(const float window[4], Image result) {
    return window[0] == floorf(window[0]) && window[1] == floorf(window[1]) &&
           (double)window[2] - window[0] == (double)result.height &&
           (double)window[3] - window[1] == (double)result.width;
}

bool resized_crop(Image source, Image result, const float window[4],
                  const uint8_t *fill, bool avx2) {
    if (is_plain_crop(window, result)) {
        crop(source, result, to_integer(window[0]), to_integer(window[1]), fill);
        return true;
    }
    Work work = {.channels = source.channels, .avx2 = avx2};
    bool has_memory =
        plan_axis(&work.down, window[0], window[2], source.height, result.height) &&
        plan_axis(&work.across, window[1], window[3], source.width, result.width);
    if (has_memory) {
        work.length = (work.across.high - work.across.low) * source.channels;
        int64_t padded = work.length + (work.across.taps + 2) * source.channels;
        work.rows = malloc((size_t)work.down.taps * sizeof *work.rows);
        work.mixed = calloc((size_t)padded, sizeof(float));
        work.sums = malloc((size_t)work.length * sizeof *work.sums);
        has_memory = work.rows && work.mixed && work.sums;
    }
    if (has_memory) {
        if (work.down.count < result.height || work.across.count < result.width) {
            fill_pixels(result.data, result.height * result.width, fill,
                        pixel_bytes(result));
        }
        resize_rows(&work, source, result);
    }
    free_axis(&work.down);
    free_axis(&work.across);
    free(work.rows);
    free(work.mixed);
    free(work.sums);
    return has_memory;
}
