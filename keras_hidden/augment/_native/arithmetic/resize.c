/* Pillow's resizing of a window: each new pixel is a mean of old ones, under a filter
 * that widens to shrink.
 *
 * For each new row, whole old rows are mixed first, and then that row's columns. Levels
 * are mixed in integers: weights have WEIGHT_BITS, and the mixed row FRACTION_BITS.
 * Pillow clips bicubic levels between the two, so these take its order, which is mostly
 * the other.
 */
#include <math.h>
#include <stdlib.h>

#include "avx2.h"
#include "axis.h"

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
        mixed[i] = (int16_t)clamp(sums[i] >> (WEIGHT_BITS - FRACTION_BITS), 0,
                                  255 << FRACTION_BITS);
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
            row[x * channels + c] =
                (uint8_t)clamp(sum >> (WEIGHT_BITS + FRACTION_BITS), 0, 255);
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
        fetch_row(result, down->skipped + y + 3, true);
        if (source.width < 2 * result.width) {
            fetch_row(source, down->low + down->first[y] + down->taps + 3, false);
        }
        if (source.value_bytes == 1) {
            mix_level_rows(work, y);
            mix_level_columns(work, row);
        } else {
            mix_float_rows(work, y);
            mix_float_columns(work, (float *)row);
        }
    }
}

LOOP widen_loop(const uint8_t *restrict from, int16_t *restrict to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        to[i] = from[i];
    }
}
COMPILE_TWICE(widen,
              (const uint8_t *restrict from, int16_t *restrict to, int64_t count),
              (from, to, count))

static void mix_columns_first(const Work *work, const uint8_t *row, int16_t *mixed) {
    enum { SHIFT = WEIGHT_BITS - FRACTION_BITS };
    const Axis *across = &work->across;
    const int16_t *levels = work->mixed, *weights = across->fixed_weights;
    int64_t channels = work->channels;
    widen(work->avx2, row, work->mixed, work->length);
    int64_t x = IF_AVX2(work->avx2 && channels == 3,
                        mix_columns_first_avx2(levels, across->first, weights,
                                               across->taps, mixed, across->count));
    for (; x < across->count; x++) {
        for (int64_t c = 0; c < channels; c++) {
            const int16_t *values = levels + across->first[x] * channels + c;
            int32_t sum = 1 << (SHIFT - 1);
            for (int64_t tap = 0; tap < across->used[x]; tap++) {
                sum += weights[weight_index(across, x, tap)] * values[tap * channels];
            }
            mixed[x * channels + c] =
                (int16_t)clamp(sum >> SHIFT, 0, 255 << FRACTION_BITS);
        }
    }
}

/* Here `work->rows` hold int16. */
static void mix_rows_last(const Work *work, int64_t y, uint8_t *row) {
    enum { SHIFT = WEIGHT_BITS + FRACTION_BITS };
    const Axis *down = &work->down;
    const int16_t *weights = down->fixed_weights;
    int64_t length = work->across.count * work->channels;
    int64_t i = IF_AVX2(work->avx2,
                        mix_rows_last_avx2(work->rows, weights + 2 * y, 2 * down->count,
                                           down->used[y], row, length));
    for (; i < length; i++) {
        int32_t sum = 1 << (SHIFT - 1);
        for (int64_t tap = 0; tap < down->used[y]; tap++) {
            sum += weights[weight_index(down, y, tap)] *
                   ((const int16_t *)work->rows[tap])[i];
        }
        row[i] = (uint8_t)clamp(sum >> SHIFT, 0, 255);
    }
}

/* Each old row is mixed across once, and kept for as long as new rows need it. */
static bool resize_across_first(const Work *work, Image source, Image result) {
    const Axis *down = &work->down;
    int64_t stride = (work->across.count + 1) * work->channels, next = 0;
    int16_t *kept = malloc((size_t)(down->taps * stride) * sizeof *kept);
    if (!kept) {
        return false;
    }
    for (int64_t y = 0; y < down->count; y++) {
        for (; next < down->first[y] + down->used[y]; next++) {
            mix_columns_first(work,
                              pixel_at(source, down->low + next, work->across.low),
                              kept + next % down->taps * stride);
        }
        int64_t slot = down->first[y] % down->taps;
        for (int64_t tap = 0; tap < down->taps; tap++) {
            work->rows[tap] = (const uint8_t *)(kept + slot * stride);
            if (tap + 1 < down->used[y]) {
                slot = slot + 1 < down->taps ? slot + 1 : 0;
            }
        }
        mix_rows_last(work, y,
                      pixel_at(result, down->skipped + y, work->across.skipped));
    }
    free(kept);
    return true;
}

static bool goes_down_first(const float window[4], Image result) {
    float lost_rows = window[2] - window[0] - (float)result.height;
    float lost_columns = window[3] - window[1] - (float)result.width;
    return lost_rows > 0 && lost_rows > 2 * lost_columns;
}

static bool is_plain_crop(const float window[4], Image result) {
    return window[0] == floorf(window[0]) && window[1] == floorf(window[1]) &&
           (double)window[2] - window[0] == (double)result.height &&
           (double)window[3] - window[1] == (double)result.width;
}

bool resized_crop(Axis *axes, Image source, Image result, const float window[4],
                  const uint8_t *fill, Interpolation interpolation, bool avx2) {
    if (is_plain_crop(window, result)) {
        crop(source, result, to_integer(window[0]), to_integer(window[1]), fill);
        return true;
    }
    bool has_memory = plan_axis(&axes[0], window[0], window[2], source.height,
                                result.height, interpolation) &&
                      plan_axis(&axes[1], window[1], window[3], source.width,
                                result.width, interpolation);
    Work work = {
        .down = axes[0], .across = axes[1], .channels = source.channels, .avx2 = avx2};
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
        if (interpolation == BICUBIC && source.value_bytes == 1 &&
            !goes_down_first(window, result)) {
            has_memory = resize_across_first(&work, source, result);
        } else {
            resize_rows(&work, source, result);
        }
    }
    free(work.rows);
    free(work.mixed);
    free(work.sums);
    return has_memory;
}
