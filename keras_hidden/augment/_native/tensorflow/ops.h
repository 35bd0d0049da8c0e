/* The ops, each defined beside the function that computes it. */
#ifndef OPS_H
#define OPS_H

#include "call.h"

/* The lists are in the language of TensorFlow's op definitions, and end with NULL. */
typedef struct {
    const char *name;
    ComputeFunction *compute;
    const char *inputs[12], *outputs[5], *attributes[3];
} Op;

#define ANY_PIXELS "T: {uint8, int32, int64, half, bfloat16, float, double}"
#define LEVELS_OR_FLOATS "T: {uint8, float}"

/* Defines `name_op`, which the function `run_name` computes. */
#define DEFINE_OP(name, tensorflow_name, ...)                                          \
    static void compute_##name(void *kernel, TF_OpKernelContext *context) {            \
        (void)kernel;                                                                  \
        run_op(context, run_##name);                                                   \
    }                                                                                  \
    const Op name##_op = {"KerasHidden" tensorflow_name, compute_##name, __VA_ARGS__}

/* policy_ops.c */
extern const Op draw_steps_op, apply_steps_op;
/* geometry_ops.c */
extern const Op affine_op, crop_op, flip_op, resized_crop_op, resized_crop_packed_op;
/* erasing_ops.c */
extern const Op draw_rectangles_op, erase_op, erase_with_noise_op;
/* mixing_ops.c */
extern const Op blend_op, paste_op, select_op;
/* normalize_op.c */
extern const Op normalize_op;

/* From top, left, bottom and right. */
static inline Box box_of(const float sides[4]) {
    return (Box){to_integer(sides[0]), to_integer(sides[1]), to_integer(sides[2]),
                 to_integer(sides[3])};
}

#endif
