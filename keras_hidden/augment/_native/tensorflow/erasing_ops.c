/* The ops that draw and cover rectangles. */
#include "../arithmetic/draws.h"
#include "../arithmetic/kernels.h"
#include "ops.h"

enum { MOST_TRIES = 1000 };

static void run_draw_rectangles(Call *call) {
    Array regions = take_array(call, "regions", SHAPE(ANY, ANY, 4));
    int64_t count = regions.shape.sizes[0], each = regions.shape.sizes[1];
    const uint32_t *keys = take_array(call, "keys", SHAPE(count)).data;
    const float *ranges = take_array(call, "ranges", SHAPE(4)).data;
    const uint32_t *salts = take_array(call, "salts", SHAPE(4)).data;
    uint32_t tries = (uint32_t)take_integer(call, "tries");
    require(call, tries <= MOST_TRIES, "There are too many tries.");
    float *windows = new_output(call, TF_FLOAT, regions.shape);
    if (call->failed) {
        return;
    }
    RectangleOptions options = {ranges[0], ranges[1], ranges[2], ranges[3], salts[0],
                                salts[1],  salts[2],  salts[3],  tries};
    for (int64_t i = 0; i < count * each; i++) {
        draw_rectangle(&options, keys[i / each], (uint32_t)(i % each),
                       (const float *)regions.data + 4 * i, windows + 4 * i);
    }
}
DEFINE_OP(draw_rectangles, "DrawRectangles",
          .inputs = {"regions: float", "keys: int32", "ranges: float", "salts: int32",
                     "tries: int32"},
          .outputs = {"windows: float"});

static Box window_of(Array windows, int64_t image, int64_t number) {
    return box_of((const float *)windows.data +
                  4 * (image * windows.shape.sizes[1] + number));
}

static void run_erase(Call *call) {
    Batch source = take_images(call);
    Array windows = take_array(call, "windows", SHAPE(source.count, ANY, 4));
    const uint8_t *fill =
        take_array(call, "fill", SHAPE(1, source.first.channels)).data;
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        Image image = copy_of(source, result, i);
        for (int64_t j = 0; j < windows.shape.sizes[1]; j++) {
            cutout(image, window_of(windows, i, j), fill);
        }
    }
}
DEFINE_OP(erase, "Erase", .inputs = {"images: T", "windows: float", "fill: T"},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS});

static void run_erase_with_noise(Call *call) {
    Batch source = take_images(call);
    Array windows = take_array(call, "windows", SHAPE(source.count, ANY, 4));
    const uint32_t *keys = take_array(call, "keys", SHAPE(source.count)).data;
    const float *range = take_array(call, "value_range", SHAPE(2)).data;
    uint32_t salt = (uint32_t)take_integer(call, "salt");
    bool avx2 = take_avx2(call);
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        Image image = copy_of(source, result, i);
        for (int64_t j = 0; j < windows.shape.sizes[1]; j++) {
            erase_with_noise(image, window_of(windows, i, j), keys[i] ^ salt, range,
                             avx2);
        }
    }
}
DEFINE_OP(erase_with_noise, "EraseWithNoise",
          .inputs = {"images: T", "windows: float", "keys: int32", "value_range: float",
                     "salt: int32", "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});
