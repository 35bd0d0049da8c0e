/* The ops that make one image from two. */
#include "../arithmetic/kernels.h"
#include "ops.h"

/* For each image, the place of another in its batch. */
static const int32_t *take_partners(Call *call, int64_t count) {
    const int32_t *partners = take_array(call, "partners", SHAPE(count)).data;
    for (int64_t i = 0; !call->failed && i < count; i++) {
        require(call, 0 <= partners[i] && partners[i] < count,
                "A partner must be in the batch.");
    }
    return partners;
}

static void run_blend(Call *call) {
    Batch source = take_images(call);
    const int32_t *partners = take_partners(call, source.count);
    const float *shares = take_array(call, "shares", SHAPE(source.count)).data;
    bool avx2 = take_avx2(call);
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        blend(image_of(source, i), image_of(source, partners[i]), image_of(result, i),
              shares[i], avx2);
    }
}
DEFINE_OP(blend, "Blend",
          .inputs = {"images: T", "partners: int32", "shares: float", "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});

static void run_paste(Call *call) {
    Batch source = take_images(call);
    const int32_t *partners = take_partners(call, source.count);
    const float *boxes = take_array(call, "boxes", SHAPE(source.count, 4)).data;
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        paste(image_of(source, partners[i]), copy_of(source, result, i),
              box_of(boxes + 4 * i));
    }
}
DEFINE_OP(paste, "Paste", .inputs = {"images: T", "partners: int32", "boxes: float"},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS});

static void run_select(Call *call) {
    Batch source = take_images(call), others = source;
    Image first = source.first;
    Shape shape = SHAPE(source.count, first.height, first.width, first.channels);
    others.first.data = take_array(call, "others", shape).data;
    const uint8_t *chosen = take_array(call, "chosen", SHAPE(source.count)).data;
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        copy_of(chosen[i] ? source : others, result, i);
    }
}
DEFINE_OP(select, "Select", .inputs = {"images: T", "others: T", "chosen: bool"},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS});
