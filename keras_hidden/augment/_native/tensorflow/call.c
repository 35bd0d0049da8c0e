#include "call.h"

#include <stdio.h>
#include <stdlib.h>

#include "../arithmetic/kernels.h"
#include "pool.h"

/* A terabyte, which also keeps every product of sizes far from overflow. */
static const double MOST_BYTES = 1e12;

void run_op(TF_OpKernelContext *context, void (*op)(Call *)) {
    Call call = {.context = context, .status = tf.NewStatus()};
    op(&call);
    if (call.failed) {
        tf.OpKernelContext_Failure(context, call.status);
    }
    for (int i = 0; i < call.tensor_count; i++) {
        if (call.tensors[i]) {
            tf.DeleteTensor(call.tensors[i]);
        }
    }
    for (int i = 0; i < call.buffer_count; i++) {
        free(call.buffers[i]);
    }
    tf.DeleteStatus(call.status);
}

static void fail(Call *call, int code, const char *message) {
    if (!call->failed) {
        tf.SetStatus(call->status, code, message);
        call->failed = true;
    }
}

void require(Call *call, bool condition, const char *message) {
    if (!condition) {
        fail(call, TF_INVALID_ARGUMENT, message);
    }
}

void require_memory(Call *call, bool has_memory) {
    if (!has_memory) {
        fail(call, TF_RESOURCE_EXHAUSTED,
             "There is too little memory for these images.");
    }
}

void require_size(Call *call, Size size, int64_t channels) {
    int64_t least = call->takes_no_pixels ? 0 : 1;
    require(call, size.height >= least && size.width >= least && channels > 0,
            "Images must not be empty.");
    double pixels = (double)size.height * (double)size.width;
    require(call, pixels <= INT32_MAX && pixels * (double)channels <= MOST_BYTES,
            "An image must have fewer than 2**31 pixels.");
}

void require_levels_or_floats(Call *call, int type) {
    require(call, type == TF_UINT8 || type == TF_FLOAT,
            "Images must be uint8 or float32.");
}

/* Keeps a tensor that TensorFlow has just given, until the call ends. */
static bool hold(Call *call, TF_Tensor *tensor) {
    call->tensors[call->tensor_count++] = tensor;
    call->failed = tf.GetCode(call->status) != TF_OK;
    return !call->failed;
}

Array take_array(Call *call, const char *name, Shape shape) {
    TF_Tensor *tensor = NULL;
    if (call->failed) {
        return (Array){0};
    }
    tf.GetInput(call->context, call->input_count++, &tensor, call->status);
    if (!hold(call, tensor)) {
        return (Array){0};
    }
    bool fits = tf.NumDims(tensor) == shape.rank;
    for (int axis = 0; fits && axis < shape.rank; axis++) {
        int64_t size = tf.Dim(tensor, axis);
        fits = shape.sizes[axis] == ANY || shape.sizes[axis] == size;
        shape.sizes[axis] = size;
    }
    if (!fits) {
        char message[128];
        snprintf(message, sizeof message, "The input `%s` has the wrong shape.", name);
        fail(call, TF_INVALID_ARGUMENT, message);
        return (Array){0};
    }
    return (Array){tf.TensorData(tensor), shape, tf.TensorType(tensor)};
}

static Batch as_batch(void *data, int type, int64_t count, Size size,
                      int64_t channels) {
    Image first = {data, size.height, size.width, channels,
                   (int64_t)tf.DataTypeSize(type)};
    return (Batch){first, count, type};
}

Batch take_images(Call *call) {
    Array array = take_array(call, "images", SHAPE(ANY, ANY, ANY, ANY));
    const int64_t *sizes = array.shape.sizes;
    Size size = {sizes[1], sizes[2]};
    require_size(call, size, sizes[3]);
    return call->failed ? (Batch){0}
                        : as_batch(array.data, array.type, sizes[0], size, sizes[3]);
}

Size take_size(Call *call) {
    const int32_t *size = take_array(call, "size", SHAPE(2)).data;
    return call->failed ? (Size){0} : (Size){size[0], size[1]};
}

int32_t take_integer(Call *call, const char *name) {
    const int32_t *value = take_array(call, name, SCALAR).data;
    return call->failed ? 0 : *value;
}

bool take_flag(Call *call, const char *name) {
    const uint8_t *value = take_array(call, name, SCALAR).data;
    return !call->failed && *value;
}

bool take_avx2(Call *call) { return take_flag(call, "vectors") && has_avx2(); }

void *new_output(Call *call, int type, Shape shape) {
    if (call->failed) {
        return NULL;
    }
    double bytes = (double)tf.DataTypeSize(type), bytes_if_any = bytes;
    for (int axis = 0; axis < shape.rank; axis++) {
        bytes *= (double)shape.sizes[axis];
        bytes_if_any *= (double)clamp(shape.sizes[axis], 1, INT64_MAX);
    }
    require_memory(call, bytes_if_any <= MOST_BYTES);
    if (call->failed) {
        return NULL;
    }
    int index = call->output_count++;
    TF_Tensor *tensor;
    if (suits_pool((size_t)bytes)) {
        void *data = take_from_pool((size_t)bytes);
        require_memory(call, data != NULL);
        if (call->failed) {
            return NULL;
        }
        tensor = tf.NewTensor(type, shape.sizes, shape.rank, data, (size_t)bytes,
                              return_to_pool, NULL);
        tf.SetOutput(call->context, index, tensor, call->status);
    } else {
        tensor = tf.AllocateOutput(call->context, index, type, shape.sizes, shape.rank,
                                   (size_t)bytes, call->status);
    }
    return hold(call, tensor) ? tf.TensorData(tensor) : NULL;
}

Batch new_images(Call *call, int type, int64_t count, Size size, int64_t channels) {
    require_size(call, size, channels);
    void *data =
        new_output(call, type, SHAPE(count, size.height, size.width, channels));
    return call->failed ? (Batch){0} : as_batch(data, type, count, size, channels);
}

Batch new_images_like(Call *call, Batch source) {
    return new_images(call, source.type, source.count, size_of(source),
                      source.first.channels);
}

Image copy_of(Batch source, Batch result, int64_t index) {
    return copy_image(image_of(source, index), image_of(result, index));
}

void *new_buffer(Call *call, int64_t bytes) {
    if (call->failed) {
        return NULL;
    }
    void *buffer = call->buffers[call->buffer_count++] = malloc((size_t)bytes + 1);
    require_memory(call, buffer != NULL);
    return buffer;
}
