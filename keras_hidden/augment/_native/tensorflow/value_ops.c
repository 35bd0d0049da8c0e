/* The ops that scale and shift each channel. */
#include "../arithmetic/kernels.h"
#include "ops.h"

static void run_normalize(Call *call) {
    Batch source = take_images(call);
    int64_t channels = source.first.channels;
    const float *scale = take_array(call, "scale", SHAPE(1, channels)).data;
    const float *offset = take_array(call, "offset", SHAPE(1, channels)).data;
    bool avx2 = take_avx2(call);
    Batch result = new_images(call, TF_FLOAT, source.count, size_of(source), channels);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        Image from = image_of(source, i), to = image_of(result, i);
        require_memory(call, normalize(from, to, scale, offset, avx2));
    }
}
DEFINE_OP(normalize, "Normalize",
          .inputs = {"images: T", "scale: float", "offset: float", "vectors: bool"},
          .outputs = {"result: float"}, .attributes = {LEVELS_OR_FLOATS});

static void run_shift(Call *call) {
    Batch source = take_images(call);
    int64_t channels = source.first.channels;
    const float *shares =
        take_array(call, "shares", SHAPE(source.count, channels)).data;
    const uint8_t *chosen = take_array(call, "chosen", SHAPE(source.count)).data;
    const float *range = take_array(call, "value_range", SHAPE(2)).data;
    bool avx2 = take_avx2(call);
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        Image from = image_of(source, i), to = image_of(result, i);
        if (chosen[i]) {
            require_memory(call,
                           shift_values(from, to, shares + i * channels, range, avx2));
        } else {
            copy_image(from, to);
        }
    }
}
DEFINE_OP(shift, "Shift",
          .inputs = {"images: T", "shares: float", "chosen: bool", "value_range: float",
                     "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});
