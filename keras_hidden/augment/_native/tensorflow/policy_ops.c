/* The ops that draw and apply the steps of policies. */
#include "../arithmetic/draws.h"
#include "../arithmetic/kernels.h"
#include "ops.h"

static void run_draw_steps(Call *call) {
    Array keys = take_array(call, "keys", SHAPE(ANY));
    Array table = take_array(call, "table", SHAPE(ANY, ANY));
    Array salts = take_array(call, "salts", SHAPE(PURPOSE_COUNT, ANY));
    int64_t epoch = take_integer(call, "epoch"), slots = take_integer(call, "slots");
    Size size = take_size(call);
    int64_t count = keys.shape.sizes[0], salt_count = salts.shape.sizes[1];
    int64_t rows = table.shape.sizes[0], columns = table.shape.sizes[1];
    require(call,
            rows > 0 && (columns == FROM_LIST || columns == FROM_LIST_BY_CHANCE ||
                         columns == FROM_POLICY),
            "The table must be a list of steps, or a policy.");
    require(call, 0 <= slots && slots <= salt_count && MOST_IN_BUDGET <= salt_count,
            "There must be a salt for every draw.");
    int32_t *codes = new_output(call, TF_INT32, SHAPE(count, slots));
    float *values = new_output(call, TF_FLOAT, SHAPE(count, slots));
    float *places = new_output(call, TF_FLOAT, SHAPE(count, slots));
    float *chances = new_output(call, TF_FLOAT, SHAPE(count, slots));
    if (call->failed || slots == 0) {
        return;
    }
    StepSource source = {.kind = (TableKind)columns,
                         .table = table.data,
                         .rows = rows,
                         .slots = slots,
                         .epoch = epoch,
                         .salts = salts.data,
                         .salt_count = salt_count,
                         .height = (float)size.height,
                         .width = (float)size.width};
    for (int64_t i = 0; i < count; i++) {
        int64_t at = i * slots;
        draw_steps(&source, ((const int32_t *)keys.data)[i],
                   (DrawnSteps){codes + at, values + at, places + at, chances + at});
    }
}
DEFINE_OP(draw_steps, "DrawSteps",
          .inputs = {"keys: int32", "table: float", "salts: int32", "epoch: int32",
                     "slots: int32", "size: int32"},
          .outputs = {"codes: int32", "values: float", "places: float",
                      "box_chances: float"});

static const uint32_t WARPS =
    1 << SHEAR_X | 1 << SHEAR_Y | 1 << TRANSLATE_X | 1 << TRANSLATE_Y | 1 << ROTATE;

/* A bit for each op that can take so many channels. */
static uint32_t ops_for(int64_t channels) {
    return channels == 1 || channels == 3 ? ~0u : ~(1u << COLOR | 1u << CONTRAST);
}

/* Float images with a uint8 fill go through levels. Any others that are not uint8, as
 * masks may be, can only be warped by nearest sampling. */
static void run_apply_steps(Call *call) {
    Batch source = take_images(call);
    int64_t channels = source.first.channels;
    Array codes = take_array(call, "codes", SHAPE(source.count, ANY));
    const float *values = take_array(call, "values", codes.shape).data;
    const float *places = take_array(call, "places", codes.shape).data;
    Array fill = take_array(call, "fill", SHAPE(1, channels));
    const float *range = take_array(call, "value_range", SHAPE(2)).data;
    StepOptions options = {.fill = fill.data};
    options.enabled = (uint32_t)take_integer(call, "enabled");
    options.interpolation = take_interpolation(call, NEAREST);
    options.avx2 = take_avx2(call);
    options.enabled &= ops_for(channels);
    bool through_levels = source.type == TF_FLOAT && fill.type == TF_UINT8;
    require(call, through_levels || fill.type == source.type,
            "The fill must have the dtype of the images.");
    require(call,
            fill.type == TF_UINT8 ||
                (options.interpolation == NEAREST && !(options.enabled & ~WARPS)),
            "Only levels take other ops than nearest warps.");

    Image levels = source.first;
    levels.value_bytes = through_levels ? 1 : levels.value_bytes;
    levels.data = through_levels ? new_buffer(call, image_bytes(levels)) : NULL;
    options.spare_image = new_buffer(call, image_bytes(levels));
    options.tables = new_buffer(call, 256 * channels);
    Batch result = new_images_like(call, source);
    int64_t slots = codes.shape.sizes[1];
    for (int64_t i = 0; !call->failed && i < source.count; i++) {
        Steps steps = {0};
        if (slots > 0) {
            int64_t at = i * slots;
            steps = (Steps){(const int32_t *)codes.data + at, values + at, places + at,
                            slots};
        }
        if (through_levels && any_step_fires(steps, &options)) {
            to_levels(image_of(source, i), levels, range, options.avx2);
            apply_steps(levels, levels, steps, &options);
            from_levels(levels, image_of(result, i), range, options.avx2);
        } else {
            apply_steps(image_of(source, i), image_of(result, i), steps, &options);
        }
    }
}
DEFINE_OP(apply_steps, "ApplySteps",
          .inputs = {"images: T", "codes: int32", "values: float", "places: float",
                     "fill: F", "value_range: float", "enabled: int32",
                     "interpolation: int32", "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {ANY_PIXELS, "F: realnumbertype"});

/* AugMix: the steps are (count, chains, slots), and `weights` has each image's own and
 * then those of its chains. An image whose own weight is 1 stays as it is. */
static void run_mix_chains(Call *call) {
    Batch source = take_images(call);
    int64_t count = source.count, channels = source.first.channels;
    Array codes = take_array(call, "codes", SHAPE(count, ANY, ANY));
    int64_t chains = codes.shape.sizes[1], slots = codes.shape.sizes[2];
    require(call, 0 < chains && chains <= 1000 && slots > 0,
            "There must be 1 to 1000 chains, with steps.");
    const float *values = take_array(call, "values", codes.shape).data;
    const float *weights = take_array(call, "weights", SHAPE(count, 1 + chains)).data;
    StepOptions options = {.fill = take_array(call, "fill", SHAPE(1, channels)).data};
    const float *range = take_array(call, "value_range", SHAPE(2)).data;
    options.enabled = ~(1u << CUTOUT) & ops_for(channels);
    options.interpolation = take_interpolation(call, NEAREST);
    options.avx2 = take_avx2(call);
    if (call->failed) {
        return;
    }
    Image levels = source.first;
    levels.value_bytes = 1;
    Batch ends = {levels, chains, TF_UINT8};
    uint8_t *rounded = new_buffer(call, image_bytes(levels));
    ends.first.data = new_buffer(call, chains * image_bytes(levels));
    options.spare_image = new_buffer(call, image_bytes(levels));
    options.tables = new_buffer(call, 256 * channels);
    Batch result = new_images_like(call, source);
    for (int64_t i = 0; !call->failed && i < count; i++) {
        Image image = image_of(source, i);
        const float *own_weights = weights + i * (1 + chains);
        if (own_weights[0] == 1) {
            copy_of(source, result, i);
            continue;
        }
        levels.data = source.type == TF_UINT8 ? image.data : rounded;
        if (source.type != TF_UINT8) {
            to_levels(image, levels, range, options.avx2);
        }
        for (int64_t chain = 0; chain < chains; chain++) {
            int64_t at = (i * chains + chain) * slots;
            Steps steps = {(const int32_t *)codes.data + at, values + at, values + at,
                           slots};
            apply_steps(levels, image_of(ends, chain), steps, &options);
        }
        mix_chains(image, ends.first, image_of(result, i), own_weights, chains, range,
                   options.avx2);
    }
}
DEFINE_OP(mix_chains, "MixChains",
          .inputs = {"images: T", "codes: int32", "values: float", "weights: float",
                     "fill: uint8", "value_range: float", "interpolation: int32",
                     "vectors: bool"},
          .outputs = {"result: T"}, .attributes = {LEVELS_OR_FLOATS});
