/* The op that scales and shifts each channel into float32. */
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
