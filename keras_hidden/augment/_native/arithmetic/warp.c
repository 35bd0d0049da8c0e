/* Warps by a matrix. (a, b, c, d, e, f) maps the centre (x, y) of an output pixel to
 * the source point (a x + b y + c, d x + e y + f). A perspective divides that by a
 * third row. */
#include "warp.h"

#include <math.h>

#include "sampling.h"

/* One coordinate of the points for the output pixels from `left` on. */
LOOP along_row_loop(float *restrict points, int64_t left, int64_t count, float step,
                    float start) {
    for (int32_t i = 0; i < count; i++) {
        points[i] = step * ((float)((int32_t)left + i) + 0.5f) + start;
    }
}
COMPILE_TWICE(along_row,
              (float *restrict points, int64_t left, int64_t count, float step,
               float start),
              (points, left, count, step, start))

LOOP divide_loop(Points *points) {
    for (int64_t i = 0, count = points->count; i < count; i++) {
        float depth = fabsf(points->z[i]) < 1e-12f ? 1e-12f : points->z[i];
        points->x[i] /= depth;
        points->y[i] /= depth;
    }
}
COMPILE_TWICE(divide, (Points * points), (points))

static void by_matrix(Image source, Image result, const float *matrix, int rows,
                      Sampling sampling) {
    Sampler sampler = open_sampler(source, 0, sampling);
    Points points;
    float *on_axis[3] = {points.x, points.y, points.z};
    for (int64_t y = 0; y < result.height; y++) {
        fetch_ahead(source, result, y);
        for (int64_t left = 0; left < result.width; left += RUN) {
            points.count = clamp(result.width - left, 0, RUN);
            for (int axis = 0; axis < rows; axis++) {
                const float *row = matrix + 3 * axis;
                float start = row[1] * ((float)y + 0.5f) + row[2];
                along_row(sampling.avx2, on_axis[axis], left, points.count, row[0],
                          start);
            }
            if (rows == 3) {
                divide(sampling.avx2, &points);
            }
            sample(&sampler, &points, pixel_at(result, y, left));
        }
    }
    close_sampler(&sampler);
}

static bool shifts_whole_pixels(const float matrix[6]) {
    return matrix[0] == 1 && matrix[1] == 0 && matrix[2] == floorf(matrix[2]) &&
           matrix[3] == 0 && matrix[4] == 1 && matrix[5] == floorf(matrix[5]);
}

void affine(Image source, Image result, const float matrix[6], Sampling sampling) {
    if (sampling.interpolation == NEAREST) {
        affine_nearest(source, result, matrix, sampling.border, sampling.avx2);
    } else if (shifts_whole_pixels(matrix)) {
        shift(source, result, to_integer(matrix[5]), to_integer(matrix[2]),
              sampling.border);
    } else {
        by_matrix(source, result, matrix, 2, sampling);
    }
}

void perspective(Image source, Image result, const float matrix[9], Sampling sampling) {
    by_matrix(source, result, matrix, 3, sampling);
}

static bool keeps_slices(const float matrix[12]) {
    return matrix[2] == 0 && matrix[6] == 0 && matrix[8] == 0 && matrix[9] == 0 &&
           matrix[10] == 1 && matrix[11] == 0;
}

void affine_of_volume(Image source, int64_t depth, Image result, int64_t new_depth,
                      const float matrix[12], Sampling sampling) {
    /* Levels of a volume are rounded, and those of an image truncated. */
    bool is_as_images = source.value_bytes != 1 || sampling.interpolation == NEAREST;
    if (is_as_images && depth == new_depth && keeps_slices(matrix)) {
        float flat[6] = {matrix[0], matrix[1], matrix[3],
                         matrix[4], matrix[5], matrix[7]};
        source.height /= depth;
        result.height /= depth;
        for (int64_t slice = 0; slice < depth; slice++) {
            by_matrix(source, result, flat, 2, sampling);
            source.data += image_bytes(source);
            result.data += image_bytes(result);
        }
        return;
    }
    Sampler sampler = open_sampler(source, depth, sampling);
    Points points;
    float *on_axis[3] = {points.x, points.y, points.z};
    int64_t height = result.height / new_depth;
    for (int64_t line = 0; line < result.height; line++) {
        float z = (float)(line / height) + 0.5f, y = (float)(line % height) + 0.5f;
        fetch_row(result, line + 4, true);
        for (int64_t left = 0; left < result.width; left += RUN) {
            points.count = clamp(result.width - left, 0, RUN);
            for (int axis = 0; axis < 3; axis++) {
                const float *row = matrix + 4 * axis;
                float start = row[1] * y + (row[2] * z + row[3]);
                along_row(sampling.avx2, on_axis[axis], left, points.count, row[0],
                          start);
            }
            sample(&sampler, &points, pixel_at(result, line, left));
        }
    }
    close_sampler(&sampler);
}
