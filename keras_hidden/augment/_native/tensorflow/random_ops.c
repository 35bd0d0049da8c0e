/* The ops that draw plain numbers, and the one that makes crops of them. */
#include "../arithmetic/draws.h"
#include "ops.h"

static void run_draw_integers(Call *call) {
    const int64_t *seed = take_array(call, "seed", SHAPE(2)).data;
    int32_t number = take_integer(call, "number");
    Array sizes = take_array(call, "shape", SHAPE(ANY));
    int32_t low = take_integer(call, "low"), high = take_integer(call, "high");
    require(call, low < high, "The range must not be empty.");
    require(call, sizes.shape.sizes[0] <= MOST_RANK, "The shape has too many axes.");
    Shape shape = SCALAR;
    for (; !call->failed && shape.rank < sizes.shape.sizes[0]; shape.rank++) {
        shape.sizes[shape.rank] = ((const int32_t *)sizes.data)[shape.rank];
        require(call, shape.sizes[shape.rank] >= 0, "A size must not be negative.");
    }
    int32_t *values = new_output(call, TF_INT32, shape);
    if (call->failed) {
        return;
    }
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        count *= shape.sizes[axis];
    }
    draw_integers(seed, number, low, high, values, count);
}
DEFINE_OP(draw_integers, "DrawIntegers",
          .inputs = {"seed: int64", "number: int32", "shape: int32", "low: int32",
                     "high: int32"},
          .outputs = {"values: int32"});

static void run_draw_dirichlet(Call *call) {
    Array keys = take_array(call, "keys", SHAPE(ANY));
    const float *alpha = take_array(call, "alpha", SCALAR).data;
    Array salts = take_array(call, "salts", SHAPE(ANY, GAMMA_DRAWS));
    int64_t count = keys.shape.sizes[0], each = salts.shape.sizes[0];
    require(call, each > 0, "There must be a salt for every draw.");
    float *shares = new_output(call, TF_FLOAT, SHAPE(count, each));
    for (int64_t i = 0; !call->failed && i < count; i++) {
        uint32_t key = ((const uint32_t *)keys.data)[i];
        draw_dirichlet(key, *alpha, salts.data, shares + i * each, each);
    }
}
DEFINE_OP(draw_dirichlet, "DrawDirichlet",
          .inputs = {"keys: int32", "alpha: float", "salts: int32"},
          .outputs = {"shares: float"});

static void run_choose_crops(Call *call) {
    Array tries = take_array(call, "tries", SHAPE(ANY, ANY, 4));
    int64_t count = tries.shape.sizes[0], each = tries.shape.sizes[1];
    require(call, each > 0, "There must be a try.");
    const float *heights = take_array(call, "heights", SHAPE(count)).data;
    const float *widths = take_array(call, "widths", SHAPE(count)).data;
    const float *ranges = take_array(call, "ranges", SHAPE(6)).data;
    float *windows = new_output(call, TF_FLOAT, SHAPE(count, 4));
    for (int64_t i = 0; !call->failed && i < count; i++) {
        choose_crop((const float *)tries.data + 4 * i * each, each, ranges, heights[i],
                    widths[i], windows + 4 * i);
    }
}
DEFINE_OP(choose_crops, "ChooseCrops",
          .inputs = {"tries: float", "heights: float", "widths: float",
                     "ranges: float"},
          .outputs = {"windows: float"});
