/* Reads an image or a volume at any points, a run of them at a time. */
#ifndef SAMPLING_H
#define SAMPLING_H

#include "kernels.h"

enum { RUN = 256 };

/* In pixels: the centre of the first is at one half. Only volumes have a z. */
typedef struct {
    _Alignas(32) float x[RUN], y[RUN], z[RUN];
    int64_t count;
} Points;

/* For each point: the number of the first pixel around it, the shares of the next along
 * each axis, and all bits set if it is inside. */
typedef struct {
    _Alignas(32) int32_t first[RUN], inside[RUN];
    _Alignas(32) float across[RUN], down[RUN], deep[RUN];
    int64_t count;
} Taps;

typedef struct {
    Image source;
    int64_t depth; /* The slices of a volume, or 0 for an image. */
    Border border;
    Interpolation interpolation;
    bool avx2;
    Image padded; /* For bicubic vector code. */
} Sampler;

Sampler open_sampler(Image source, int64_t depth, Sampling sampling);
void sample(const Sampler *sampler, const Points *points, uint8_t *to);
void close_sampler(const Sampler *sampler);

/* Folds a point into the image if the border reflects. Returns whether it is inside. */
static inline bool place(float *point, int64_t size, bool reflects) {
    if (!reflects) {
        return (*point >= 0) & (*point < (float)size);
    }
    float period = 2 * (float)size;
    *point = __builtin_fabsf(*point - period * __builtin_rintf(*point / period));
    return *point >= 0;
}

/* bicubic.c */
Image with_margin(Image source, Border border);
void sample_bicubic(const Sampler *sampler, const Points *points, uint8_t *to);

/* sampling_avx2.c counts points. Rows have 8 bytes or more, and there are two. */
int64_t bilinear_rgb_avx2(Image source, const Taps *taps, const uint8_t *fill,
                          uint8_t *to);
int64_t bilinear_grey_avx2(Image source, const Taps *taps, float *values);
/* `padded` has CUBIC_MARGIN pixels around the source, and four bytes after it. */
enum { CUBIC_MARGIN = 2 };
int64_t bicubic_rgb_avx2(Image padded, const Points *points, Border border,
                         uint8_t *to);

#endif
