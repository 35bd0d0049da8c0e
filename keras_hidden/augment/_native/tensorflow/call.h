/* One call of an op: its checked inputs, its outputs and its temporary memory.
 *
 * Inputs are taken in the order of the op's definition, which fixes their dtypes. After
 * a failure every function here does nothing and gives zeros, so an op takes all that
 * it needs and then asks `failed` once.
 */
#ifndef CALL_H
#define CALL_H

#include "../arithmetic/image.h"
#include "api.h"

enum { MOST_TENSORS = 16, MOST_BUFFERS = 4, MOST_RANK = 4 };

typedef struct {
    TF_OpKernelContext *context;
    TF_Status *status;
    TF_Tensor *tensors[MOST_TENSORS];
    void *buffers[MOST_BUFFERS];
    int tensor_count, buffer_count, input_count, output_count;
    bool failed;
    bool takes_no_pixels; /* Set by an op that also serves series of no length. */
} Call;

/* A rank and sizes. In the shape that an input must have, a size may be ANY. */
typedef struct {
    int rank;
    int64_t sizes[MOST_RANK];
} Shape;

enum { ANY = -1 };
#define SCALAR ((Shape){0, {0}})
#define SHAPE(...)                                                                     \
    ((Shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

typedef struct {
    void *data;
    Shape shape;
    int type;
} Array;

typedef struct {
    Image first;
    int64_t count;
    int type;
} Batch;

typedef struct {
    int64_t height, width;
} Size;

static inline Image image_of(Batch batch, int64_t index) {
    Image image = batch.first;
    image.data += index * image_bytes(image);
    return image;
}

static inline Size size_of(Batch batch) {
    return (Size){batch.first.height, batch.first.width};
}

void run_op(TF_OpKernelContext *context, void (*op)(Call *));
void require(Call *call, bool condition, const char *message);
void require_memory(Call *call, bool has_memory);
void require_size(Call *call, Size size, int64_t channels);
void require_levels_or_floats(Call *call, int type);

Array take_array(Call *call, const char *name, Shape shape);
Batch take_images(Call *call);
Size take_size(Call *call);
int32_t take_integer(Call *call, const char *name);
bool take_flag(Call *call, const char *name);
/* The last input of an op with vector code. */
bool take_avx2(Call *call);

void *new_output(Call *call, int type, Shape shape);
Batch new_images(Call *call, int type, int64_t count, Size size, int64_t channels);
Batch new_images_like(Call *call, Batch source);
/* An image of `result`, after copying the source's pixels into it. */
Image copy_of(Batch source, Batch result, int64_t index);
void *new_buffer(Call *call, int64_t bytes);

#endif
