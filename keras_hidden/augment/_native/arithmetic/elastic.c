/* Elastic warps: each pixel is displaced by a mean of the shifts on a coarse grid. */
#include <math.h>

#include "sampling.h"
#include "warp.h"

/* Gaussians of half a cell, which sum to 1 for each pixel. */
void weigh_nodes(int64_t nodes, int64_t side, float *weights) {
    for (int64_t pixel = 0; pixel < side; pixel++) {
        float place = ((float)pixel + 0.5f) / (float)side * (float)(nodes - 1);
        float total = 0, *own = weights + pixel;
        for (int64_t node = 0; node < nodes; node++) {
            float distance = place - (float)node;
            /* Far nodes would get subnormal weights, which are slow. */
            total += own[node * side] =
                fabsf(distance) < 4 ? expf(-2 * distance * distance) : 0;
        }
        for (int64_t node = 0; node < nodes; node++) {
            own[node * side] /= total;
        }
    }
}

/* Mixes the `nodes` parts of a grid, each of `count` shifts, for one pixel of a side.
 */
static void mix_parts(const float *grid, int64_t nodes, int64_t count,
                      const float *weights, int64_t side, float *mixed) {
    memset(mixed, 0, (size_t)count * sizeof *mixed);
    for (int64_t node = 0; node < nodes; node++) {
        for (int64_t i = 0; i < count; i++) {
            mixed[i] += weights[node * side] * grid[node * count + i];
        }
    }
}

/* Adds a row's shifts, in pixels, to a run of points on one axis. */
LOOP displace_loop(float *restrict points, int64_t count, const float *shifts,
                   int64_t nodes, float side, const float *restrict weights,
                   int64_t width) {
    for (int64_t node = 0; node < nodes; node++) {
        float shift = shifts[node] * side;
        for (int64_t i = 0; i < count; i++) {
            points[i] += shift * weights[node * width + i];
        }
    }
}
COMPILE_TWICE(displace,
              (float *restrict points, int64_t count, const float *shifts,
               int64_t nodes, float side, const float *restrict weights, int64_t width),
              (points, count, shifts, nodes, side, weights, width))

LOOP centre_points_loop(Points *points, int64_t left, int64_t y, int64_t z) {
    for (int32_t i = 0; i < points->count; i++) {
        points->x[i] = (float)((int32_t)left + i) + 0.5f;
        points->y[i] = (float)y + 0.5f;
        points->z[i] = (float)z + 0.5f;
    }
}
COMPILE_TWICE(centre_points, (Points * points, int64_t left, int64_t y, int64_t z),
              (points, left, y, z))

void elastic(Image source, Image result, Grid grid, Sampling sampling) {
    int64_t nodes = grid.nodes, depth = grid.sides[0], height = grid.sides[1];
    int64_t width = source.width, first_axis = 3 - grid.axes;
    Sampler sampler = open_sampler(source, grid.axes == 3 ? depth : 0, sampling);
    /* The grid has one node along an axis that the pictures lack. */
    int64_t slices = grid.axes == 3 ? nodes : 1, rows = grid.axes > 1 ? nodes : 1;
    float in_slice[3][MOST_NODES * MOST_NODES], in_row[3][MOST_NODES], one = 1;
    Points points;
    float *on_axis[3] = {points.z, points.y, points.x};
    for (int64_t line = 0; line < depth * height; line++) {
        int64_t z = line / height, y = line % height;
        const float *of_z = grid.axes == 3 ? grid.weights[0] + z : &one;
        const float *of_y = grid.axes > 1 ? grid.weights[1] + y : &one;
        for (int64_t axis = first_axis; axis < 3; axis++) {
            const float *own =
                grid.shifts + (axis - first_axis) * slices * rows * nodes;
            if (y == 0) {
                mix_parts(own, slices, rows * nodes, of_z, depth, in_slice[axis]);
            }
            mix_parts(in_slice[axis], rows, nodes, of_y, height, in_row[axis]);
        }
        fetch_ahead(source, result, line);
        for (int64_t left = 0; left < width; left += RUN) {
            points.count = clamp(width - left, 0, RUN);
            centre_points(sampling.avx2, &points, left, y, z);
            for (int64_t axis = first_axis; axis < 3; axis++) {
                displace(sampling.avx2, on_axis[axis], points.count, in_row[axis],
                         nodes, (float)grid.sides[axis], grid.weights[2] + left, width);
            }
            sample(&sampler, &points, pixel_at(result, line, left));
        }
    }
    close_sampler(&sampler);
}
