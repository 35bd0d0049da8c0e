/* The op that blurs. */
#include "../arithmetic/kernels.h"
#include "ops.h"

static void run_blur(Call *call) {
    Batch source = take_images(call);
    const float *sigmas = take_array(call, "sigmas", SHAPE(source.count)).data;
    const uint8_t *chosen = take_array(call, "chosen", SHAPE(source.count)).data;
    int64_t radius = take_integer(call, "radius");
    require(call, 0 <= radius && radius <= MOST_RADIUS, "The radius is out of range.");
    bool avx2 = take_avx2(call);
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        Image from = image_of(source, i), to = image_of(result, i);
        require_memory(call, blur(from, to, sigmas[i], chosen[i] ? radius : 0, avx2));
    }
}
DEFINE_OP(blur, "Blur",
          .inputs = {"images: T", "sigmas: float", "chosen: bool", "radius: int32",
                     "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});
