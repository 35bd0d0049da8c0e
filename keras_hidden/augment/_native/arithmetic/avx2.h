/* Vector code for x86-64, which is compiled beside the plain C and chosen at run time.
 *
 * A function here that returns a count does that many items from the start, and
 * leaves the rest to its plain caller. None reads or writes past its arrays.
 */
#ifndef AVX2_H
#define AVX2_H

#include "image.h"

#if defined(__x86_64__) && defined(__GNUC__)
#define WITH_AVX2 1
#define AVX2 __attribute__((target("avx2")))
#define IF_AVX2(avx2, call) ((avx2) ? (call) : 0)
#else
#define WITH_AVX2 0
#define AVX2
#define IF_AVX2(avx2, call) ((void)(avx2), 0)
#endif

/* For a plain loop that the compiler vectorizes by itself. Given `name_loop`, this
 * compiles it twice, and defines `name(avx2, ...)` to choose. */
#define LOOP static inline __attribute__((always_inline)) void
#define UNWRAP(...) __VA_ARGS__
#define COMPILE_TWICE(name, parameters, arguments)                                     \
    static AVX2 void name##_avx2 parameters { name##_loop arguments; }                 \
    static void name(bool avx2, UNWRAP parameters) {                                   \
        if (avx2) {                                                                    \
            name##_avx2 arguments;                                                     \
        } else {                                                                       \
            name##_loop arguments;                                                     \
        }                                                                              \
    }

/* tone_avx2.c counts values. */
int64_t apply_one_table_avx2(const uint8_t *from, uint8_t *to, int64_t count,
                             const uint8_t *table);
int64_t apply_rgb_tables_avx2(const uint8_t *from, uint8_t *to, int64_t count,
                              const uint8_t *tables);

/* blend_avx2.c counts values. */
int64_t blend_avx2(const uint8_t *own, const uint8_t *other, uint8_t *to, int64_t count,
                   float share);
int64_t sharpen_avx2(const uint8_t *from, uint8_t *to, int64_t count, int64_t down,
                     int64_t right, float factor);
int64_t put_levels_avx2(const float *values, uint8_t *to, int64_t count);

/* blur_avx2.c counts values. `rows` points at the middle one, and sums begin at
 * `start`. */
int64_t blur_down_avx2(const uint8_t *const *rows, const uint16_t *weights,
                       int64_t radius, uint16_t start, uint16_t *down, int64_t count);
int64_t blur_across_avx2(const uint16_t *down, int64_t channels,
                         const uint16_t *weights, int64_t radius, uint16_t start,
                         uint8_t *row, int64_t count);

/* rgb_avx2.c counts pixels. */
int64_t color_avx2(const uint8_t *pixels, uint8_t *to, int64_t count, float factor);
int64_t sum_luma_avx2(const uint8_t *pixels, int64_t count, int64_t *sum);
int64_t reverse_rgb_avx2(const uint8_t *from, uint8_t *to, int64_t count);
/* To and from planes of floats, which hold the levels less `black`. */
enum { PLANE = 512 };
int64_t split_rgb_avx2(const uint8_t *pixels, float planes[3][PLANE], int64_t count,
                       float black);
int64_t join_rgb_avx2(float planes[3][PLANE], uint8_t *pixels, int64_t count,
                      float black);

/* shuffle_avx2.c moves the bytes of a row. */
enum { SHUFFLED = 16, SHUFFLE_REACH = 32 };

/* The sources of SHUFFLED bytes in a row: `places` count from `start`. */
typedef struct {
    int64_t start;
    uint8_t places[SHUFFLED];
} Shuffle;

/* Counts bytes. */
int64_t shuffle_row_avx2(const uint8_t *from, uint8_t *to, const Shuffle *shuffles,
                         int64_t count);
/* Counts pixels, whose size must divide 16. */
int64_t reverse_avx2(const uint8_t *from, uint8_t *to, int64_t count, int64_t bytes);

/* nearest_avx2.c counts the pixels of a row. */
typedef struct {
    int64_t start, step; /* In fixed point. */
    int bits;
} FixedLine;

int64_t nearest_row_avx2(Image source, uint8_t *row, int64_t width, FixedLine u,
                         FixedLine v, Border border);

/* resize_avx2.c counts values, then RGB pixels. resize.c explains the numbers. */
enum { WEIGHT_BITS = 14, FRACTION_BITS = 7 };

int64_t mix_rows_avx2(const uint8_t *const *rows, const int16_t *weights,
                      int64_t pair_stride, int64_t taps, int16_t *mixed, int64_t count);
int64_t mix_rgb_columns_avx2(const int16_t *mixed, const int32_t *first,
                             const int16_t *weights, int64_t taps, uint8_t *row,
                             int64_t count);
/* For going across first. The former counts RGB pixels, and needs room for one more. */
int64_t mix_columns_first_avx2(const int16_t *levels, const int32_t *first,
                               const int16_t *weights, int64_t taps, int16_t *mixed,
                               int64_t count);
int64_t mix_rows_last_avx2(const uint8_t *const *rows, const int16_t *weights,
                           int64_t pair_stride, int64_t taps, uint8_t *row,
                           int64_t count);

#endif
