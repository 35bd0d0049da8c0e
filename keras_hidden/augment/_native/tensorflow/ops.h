/* The ops, each defined beside the function that computes it. */
#ifndef OPS_H
#define OPS_H

#include "../arithmetic/kernels.h"
#include "call.h"

/* The lists are in the language of TensorFlow's op definitions, and end with NULL. */
typedef struct {
    const char *name;
    ComputeFunction *compute;
    const char *inputs[12], *outputs[5], *attributes[3];
} Op;

#define ANY_PIXELS                                                                     \
    "T: {bool, uint8, int8, uint16, int16, uint32, int32, uint64, int64, half, "       \
    "bfloat16, float, double}"
#define LEVELS_OR_FLOATS "T: {uint8, float}"

/* Defines `name_op`, which the function `run_name` computes. */
#define DEFINE_OP(name, tensorflow_name, ...)                                          \
    static void compute_##name(void *kernel, TF_OpKernelContext *context) {            \
        (void)kernel;                                                                  \
        run_op(context, run_##name);                                                   \
    }                                                                                  \
    const Op name##_op = {"KerasHidden" tensorflow_name, compute_##name, __VA_ARGS__}

/* policy_ops.c */
extern const Op draw_steps_op, apply_steps_op, mix_chains_op;
/* geometry_ops.c */
extern const Op crop_op, flip_op, resized_crop_op, resized_crop_packed_op;
/* erasing_ops.c */
extern const Op draw_rectangles_op, erase_op, erase_with_noise_op;
/* mixing_ops.c */
extern const Op blend_op, paste_op, select_op;
/* jitter_op.c */
extern const Op jitter_op;
/* value_ops.c */
extern const Op normalize_op, shift_op;
/* warp_ops.c */
extern const Op warp_op, warp_volumes_op, elastic_op;
/* noise_ops.c */
extern const Op gaussian_op, salt_and_pepper_op;
/* blur_op.c */
extern const Op blur_op;
/* random_ops.c */
extern const Op draw_integers_op, draw_dirichlet_op, choose_crops_op;

/* Resizing has no nearest, so its `lowest` is BILINEAR. */
static inline Interpolation take_interpolation(Call *call, Interpolation lowest) {
    int32_t code = take_integer(call, "interpolation");
    require(call, (int32_t)lowest <= code && code <= BICUBIC,
            "This op has no such interpolation.");
    return call->failed ? lowest : (Interpolation)code;
}

/* From top, left, bottom and right. */
static inline Box box_of(const float sides[4]) {
    return (Box){to_integer(sides[0]), to_integer(sides[1]), to_integer(sides[2]),
                 to_integer(sides[3])};
}

#endif
