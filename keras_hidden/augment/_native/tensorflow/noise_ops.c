/* The ops that add noise. */
#include "../arithmetic/kernels.h"
#include "ops.h"

static void run_gaussian(Call *call) {
    call->takes_no_pixels = true;
    Batch source = take_images(call);
    const uint32_t *keys = take_array(call, "keys", SHAPE(source.count)).data;
    const float *stddevs = take_array(call, "stddevs", SHAPE(source.count)).data;
    const float *limits = take_array(call, "limits", SHAPE(2)).data;
    uint32_t salt = (uint32_t)take_integer(call, "salt");
    bool avx2 = take_avx2(call);
    Batch result = new_images_like(call, source);
    int64_t count = value_count(source.first) ? source.count : 0;
    for (int64_t i = 0; !call->failed && i < count; i++) {
        gaussian(image_of(source, i), image_of(result, i), keys[i] ^ salt, stddevs[i],
                 limits, avx2);
    }
}
DEFINE_OP(gaussian, "Gaussian",
          .inputs = {"images: T", "keys: int32", "stddevs: float", "limits: float",
                     "salt: int32", "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});

static void run_salt_and_pepper(Call *call) {
    call->takes_no_pixels = true;
    Batch source = take_images(call);
    const uint32_t *keys = take_array(call, "keys", SHAPE(source.count)).data;
    const float *chances = take_array(call, "chances", SHAPE(source.count, 2)).data;
    const uint8_t *ends = take_array(call, "ends", SHAPE(2)).data;
    int64_t together = take_integer(call, "together");
    require(call, together == 1 || together == source.first.channels,
            "A hit takes one value, or a whole pixel.");
    uint32_t salt = (uint32_t)take_integer(call, "salt");
    bool avx2 = take_avx2(call);
    Batch result = new_images_like(call, source);
    int64_t count = value_count(source.first) ? source.count : 0;
    for (int64_t i = 0; !call->failed && i < count; i++) {
        salt_and_pepper(copy_of(source, result, i), keys[i] ^ salt, chances + 2 * i,
                        together, ends, avx2);
    }
}
DEFINE_OP(salt_and_pepper, "SaltAndPepper",
          .inputs = {"images: T", "keys: int32", "chances: float", "ends: T",
                     "together: int32", "salt: int32", "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});
