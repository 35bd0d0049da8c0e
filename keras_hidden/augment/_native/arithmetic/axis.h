/* The weights of resizing, along one axis. */
#ifndef AXIS_H
#define AXIS_H

#include "kernels.h"

/* How the new pixels along one axis come from the old ones. */
struct Axis {
    double start, end; /* What it was planned for. */
    int64_t old;
    int64_t skipped, count; /* New pixels before the image begins, and inside it. */
    int64_t low, high;      /* The old pixels that are read. */
    int64_t taps;           /* The most for one new pixel, rounded up to pairs. */
    int32_t *first;         /* Each new pixel's first tap, counted from `low`. */
    int32_t *used;          /* Its number of taps. */
    float *weights;         /* Indexed by `weight_index`. */
    int16_t *fixed_weights;
};

/* A pair of taps lies side by side for all new pixels, as the vector code reads it. */
static inline int64_t weight_index(const Axis *axis, int64_t pixel, int64_t tap) {
    return (tap / 2 * axis->count + pixel) * 2 + tap % 2;
}

/* For the span from `start` to `end` of `old` pixels. Returns false without memory.
 * An axis is zeros, or has been planned for the same `new` and `interpolation`. */
bool plan_axis(Axis *axis, double start, double end, int64_t old, int64_t new,
               Interpolation interpolation);
void free_axis(Axis *axis);

#endif
