/* The op that jitters colours. */
#include "../arithmetic/kernels.h"
#include "ops.h"

static void run_jitter(Call *call) {
    Batch source = take_images(call);
    int64_t channels = source.first.channels;
    require(call, channels == 1 || channels == 3, "Images must have 1 or 3 channels.");
    Array kinds = take_array(call, "kinds", SHAPE(ANY));
    Jitters jitters = {.kinds = kinds.data, .count = kinds.shape.sizes[0]};
    require(call, jitters.count <= JITTER_KINDS, "There are too many jitters.");
    for (int64_t i = 0; !call->failed && i < jitters.count; i++) {
        require(call, 0 <= jitters.kinds[i] && jitters.kinds[i] < JITTER_KINDS,
                "A jitter is unknown.");
    }
    const float *amounts =
        take_array(call, "amounts", SHAPE(source.count, jitters.count)).data;
    const uint8_t *chosen = take_array(call, "chosen", SHAPE(source.count)).data;
    const float *range = take_array(call, "value_range", SHAPE(2)).data;
    bool avx2 = take_avx2(call);
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        if (chosen[i] && jitters.count > 0) {
            jitters.amounts = amounts + i * jitters.count;
            jitter(image_of(source, i), image_of(result, i), jitters, range, avx2);
        } else {
            copy_of(source, result, i);
        }
    }
}
DEFINE_OP(jitter, "Jitter",
          .inputs = {"images: T", "kinds: int32", "amounts: float", "chosen: bool",
                     "value_range: float", "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});
