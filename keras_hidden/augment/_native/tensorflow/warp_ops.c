/* The ops that warp. The slices of a volume stand one below another in its image. */
#include "../arithmetic/kernels.h"
#include "ops.h"

/* The last inputs of each: fill, reflects, interpolation and vectors. */
static Sampling take_sampling(Call *call, Batch source, bool of_volumes) {
    Sampling sampling;
    sampling.border.fill =
        take_array(call, "fill", SHAPE(1, source.first.channels)).data;
    sampling.border.reflects = take_flag(call, "reflects");
    sampling.interpolation = take_interpolation(call, NEAREST);
    sampling.avx2 = take_avx2(call);
    if (sampling.interpolation != NEAREST) {
        require_levels_or_floats(call, source.type);
    }
    require(call, !of_volumes || sampling.interpolation != BICUBIC,
            "This op has no such interpolation for volumes.");
    return sampling;
}
#define SAMPLING "fill: T", "reflects: bool", "interpolation: int32", "vectors: bool"

static int64_t take_depth(Call *call, int64_t height) {
    int64_t depth = take_integer(call, "depth");
    require(call, depth > 0 && height % depth == 0,
            "The depth must divide the height.");
    return call->failed ? 1 : depth;
}

/* An image that is not chosen keeps its pixels, from the top left corner. */
static void run_warp(Call *call) {
    Batch source = take_images(call);
    int64_t count = source.count;
    Array matrices = take_array(call, "matrices", SHAPE(count, ANY));
    int64_t entries = matrices.shape.sizes[1];
    require(call, entries == 6 || entries == 9, "A matrix must have 6 or 9 entries.");
    const uint8_t *chosen = take_array(call, "chosen", SHAPE(count)).data;
    Size size = take_size(call);
    Sampling sampling = take_sampling(call, source, false);
    Batch result = new_images(call, source.type, count, size, source.first.channels);
    for (int64_t i = 0; !call->failed && i < count; i++) {
        Image from = image_of(source, i), to = image_of(result, i);
        const float *matrix = (const float *)matrices.data + entries * i;
        if (!chosen[i]) {
            crop(from, to, 0, 0, sampling.border.fill);
        } else if (entries == 6) {
            affine(from, to, matrix, sampling);
        } else {
            perspective(from, to, matrix, sampling);
        }
    }
}
DEFINE_OP(warp, "Warp",
          .inputs = {"images: T", "matrices: float", "chosen: bool", "size: int32",
                     SAMPLING},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS});

static void run_warp_volumes(Call *call) {
    Batch source = take_images(call);
    int64_t count = source.count, depth = take_depth(call, source.first.height);
    const float *matrices = take_array(call, "matrices", SHAPE(count, 12)).data;
    Size size = take_size(call);
    int64_t new_depth = take_depth(call, size.height);
    Sampling sampling = take_sampling(call, source, true);
    Batch result = new_images(call, source.type, count, size, source.first.channels);
    for (int64_t i = 0; !call->failed && i < count; i++) {
        affine_of_volume(image_of(source, i), depth, image_of(result, i), new_depth,
                         matrices + 12 * i, sampling);
    }
}
DEFINE_OP(warp_volumes, "WarpVolumes",
          .inputs = {"images: T", "depth: int32", "matrices: float", "size: int32",
                     "new_depth: int32", SAMPLING},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS});

/* `shifts` is (count, axes, the nodes of the other axes, those along a row). */
static void run_elastic(Call *call) {
    Batch source = take_images(call);
    Image first = source.first;
    int64_t count = source.count, depth = take_depth(call, first.height);
    Array shifts = take_array(call, "shifts", SHAPE(count, ANY, ANY, ANY));
    const uint8_t *chosen = take_array(call, "chosen", SHAPE(count)).data;
    int64_t axes = shifts.shape.sizes[1], lines = shifts.shape.sizes[2];
    int64_t nodes = shifts.shape.sizes[3];
    require(call, 1 <= axes && axes <= 3 && 2 <= nodes && nodes <= MOST_NODES,
            "The grid has too few or too many axes or nodes.");
    require(call,
            !call->failed && lines == (axes == 3   ? nodes * nodes
                                       : axes == 2 ? nodes
                                                   : 1),
            "The grid must have as many nodes along each axis.");
    require(call, axes == 3 || depth == 1, "Only a volume has a depth.");
    Sampling sampling = take_sampling(call, source, axes == 3);
    Batch result = new_images_like(call, source);
    Grid grid = {.axes = axes, .nodes = nodes};
    int64_t sides[3] = {depth, first.height / depth, first.width};
    for (int axis = 0; !call->failed && axis < 3; axis++) {
        float *weights = new_buffer(call, 4 * nodes * sides[axis]);
        if (weights) {
            weigh_nodes(nodes, sides[axis], weights);
        }
        grid.sides[axis] = sides[axis];
        grid.weights[axis] = weights;
    }
    for (int64_t i = 0; !call->failed && i < count; i++) {
        grid.shifts = (const float *)shifts.data + i * axes * lines * nodes;
        if (chosen[i]) {
            elastic(image_of(source, i), image_of(result, i), grid, sampling);
        } else {
            copy_of(source, result, i);
        }
    }
}
DEFINE_OP(elastic, "Elastic",
          .inputs = {"images: T", "depth: int32", "shifts: float", "chosen: bool",
                     SAMPLING},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS});
