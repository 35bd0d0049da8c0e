/* The ops that crop, flip and resize. */
#include <math.h>

#include "../arithmetic/axis.h"
#include "ops.h"

static void run_crop(Call *call) {
    Batch source = take_images(call);
    int64_t count = source.count, channels = source.first.channels;
    const int32_t *tops = take_array(call, "tops", SHAPE(count)).data;
    const int32_t *lefts = take_array(call, "lefts", SHAPE(count)).data;
    const uint8_t *fill = take_array(call, "fill", SHAPE(1, channels)).data;
    Batch result = new_images(call, source.type, count, take_size(call), channels);
    bool reflects = take_flag(call, "reflects");
    for (int64_t i = 0; !call->failed && i < count; i++) {
        Image from = image_of(source, i), to = image_of(result, i);
        if (reflects) {
            crop_reflected(from, to, tops[i], lefts[i]);
        } else {
            crop(from, to, tops[i], lefts[i], fill);
        }
    }
}
DEFINE_OP(crop, "Crop",
          .inputs = {"images: T", "tops: int32", "lefts: int32", "fill: T",
                     "size: int32", "reflects: bool"},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS});

static void run_flip(Call *call) {
    Batch source = take_images(call);
    const uint8_t *chosen = take_array(call, "chosen", SHAPE(source.count)).data;
    bool vertical = take_flag(call, "vertical"), avx2 = take_avx2(call);
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        if (!chosen[i]) {
            copy_of(source, result, i);
        } else if (vertical) {
            flip_vertically(image_of(source, i), image_of(result, i));
        } else {
            flip_horizontally(image_of(source, i), image_of(result, i), avx2);
        }
    }
}
DEFINE_OP(flip, "Flip",
          .inputs = {"images: T", "chosen: bool", "vertical: bool", "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS});

static void resize_one(Call *call, Axis axes[2], Image from, Image to,
                       const float window[4], const uint8_t *fill,
                       Interpolation interpolation, bool avx2) {
    bool is_finite = isfinite(window[2] - window[0]) && isfinite(window[3] - window[1]);
    require(call, is_finite && window[0] < window[2] && window[1] < window[3],
            "A window must be finite, and not empty.");
    if (!call->failed) {
        require_memory(call,
                       resized_crop(axes, from, to, window, fill, interpolation, avx2));
    }
}

static void run_resized_crop(Call *call) {
    Batch source = take_images(call);
    int64_t count = source.count, channels = source.first.channels;
    const float *windows = take_array(call, "windows", SHAPE(count, 4)).data;
    const uint8_t *fill = take_array(call, "fill", SHAPE(1, channels)).data;
    Batch result = new_images(call, source.type, count, take_size(call), channels);
    Interpolation interpolation = take_interpolation(call, BILINEAR);
    bool avx2 = take_avx2(call);
    Axis axes[2] = {0};
    for (int64_t i = 0; !call->failed && i < count; i++) {
        resize_one(call, axes, image_of(source, i), image_of(result, i),
                   windows + 4 * i, fill, interpolation, avx2);
    }
    free_axis(&axes[0]);
    free_axis(&axes[1]);
}
DEFINE_OP(resized_crop, "ResizedCrop",
          .inputs = {"images: T", "windows: float", "fill: T", "size: int32",
                     "interpolation: int32", "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});

/* The same for images of any sizes, which lie one after another in `pixels`. */
static void run_resized_crop_packed(Call *call) {
    Array pixels = take_array(call, "pixels", SHAPE(ANY));
    Array starts = take_array(call, "starts", SHAPE(ANY));
    int64_t count = starts.shape.sizes[0], length = pixels.shape.sizes[0];
    const int32_t *sizes = take_array(call, "sizes", SHAPE(count, 2)).data;
    const float *windows = take_array(call, "windows", SHAPE(count, 4)).data;
    Array fill = take_array(call, "fill", SHAPE(1, ANY));
    int64_t channels = fill.shape.sizes[1];
    Batch result = new_images(call, TF_UINT8, count, take_size(call), channels);
    Interpolation interpolation = take_interpolation(call, BILINEAR);
    bool avx2 = take_avx2(call);
    Axis axes[2] = {0};
    for (int64_t i = 0; !call->failed && i < count; i++) {
        int64_t start = ((const int64_t *)starts.data)[i];
        Image from = {NULL, sizes[2 * i], sizes[2 * i + 1], channels, 1};
        require_size(call, (Size){from.height, from.width}, channels);
        require(call,
                !call->failed && 0 <= start && start <= length - image_bytes(from),
                "An image must lie within the pixels.");
        if (!call->failed) {
            from.data = (uint8_t *)pixels.data + start;
            resize_one(call, axes, from, image_of(result, i), windows + 4 * i,
                       fill.data, interpolation, avx2);
        }
    }
    free_axis(&axes[0]);
    free_axis(&axes[1]);
}
DEFINE_OP(resized_crop_packed, "ResizedCropPacked",
          .inputs = {"pixels: uint8", "starts: int64", "sizes: int32", "windows: float",
                     "fill: uint8", "size: int32", "interpolation: int32",
                     "vectors: bool"},
          .outputs = {"result: uint8"});
