/* Registers the ops when `tf.load_op_library` loads this library. */
#include "../arithmetic/kernels.h"
#include "ops.h"

static void run_has_avx2(Call *call) {
    int32_t *answer = new_output(call, TF_INT32, SCALAR);
    if (!call->failed) {
        *answer = has_avx2();
    }
}
DEFINE_OP(has_avx2, "HasAvx2", .outputs = {"answer: int32"});

static void register_op(const Op *op, TF_Status *status) {
    TF_OpDefinitionBuilder *builder = tf.NewOpDefinitionBuilder(op->name);
    for (int i = 0; op->attributes[i]; i++) {
        tf.OpDefinitionBuilderAddAttr(builder, op->attributes[i]);
    }
    for (int i = 0; op->inputs[i]; i++) {
        tf.OpDefinitionBuilderAddInput(builder, op->inputs[i]);
    }
    for (int i = 0; op->outputs[i]; i++) {
        tf.OpDefinitionBuilderAddOutput(builder, op->outputs[i]);
    }
    tf.OpDefinitionBuilderSetShapeInferenceFunction(
        builder, tf.ShapeInferenceContextSetUnknownShape);
    tf.RegisterOpDefinition(builder, status);
    tf.RegisterKernelBuilder(
        op->name, tf.NewKernelBuilder(op->name, "CPU", NULL, op->compute, NULL),
        status);
}

/* Without the API no op appears, and Python tells the user so. */
__attribute__((constructor)) static void register_ops(void) {
    static const Op *const ops[] = {
        &apply_steps_op,
        &blend_op,
        &blur_op,
        &choose_crops_op,
        &crop_op,
        &draw_dirichlet_op,
        &draw_integers_op,
        &draw_rectangles_op,
        &draw_steps_op,
        &elastic_op,
        &erase_op,
        &erase_with_noise_op,
        &flip_op,
        &gaussian_op,
        &has_avx2_op,
        &jitter_op,
        &mix_chains_op,
        &normalize_op,
        &paste_op,
        &resized_crop_op,
        &resized_crop_packed_op,
        &salt_and_pepper_op,
        &select_op,
        &shift_op,
        &warp_op,
        &warp_volumes_op,
    };
    if (!find_tensorflow()) {
        return;
    }
    TF_Status *status = tf.NewStatus();
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        register_op(ops[i], status);
    }
    tf.DeleteStatus(status);
}
