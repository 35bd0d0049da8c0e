/* Applies one image's sequence of policy ops. */
#include <math.h>

#include "kernels.h"

static bool fires(int32_t code, const StepOptions *options) {
    return IDENTITY < code && code < OP_COUNT && options->enabled >> code & 1;
}

bool any_step_fires(Steps steps, const StepOptions *options) {
    for (int64_t i = 0; i < steps.count; i++) {
        if (fires(steps.codes[i], options)) {
            return true;
        }
    }
    return false;
}

/* About the centre. Whole quarter turns are taken out first, to come out exact. */
static void rotation(float degrees, Image image, float matrix[6]) {
    float quarters = rintf(degrees / 90);
    float angle = (degrees - 90 * quarters) * 0.017453292519943295f;
    float cosine = cosf(angle), sine = sinf(angle);
    for (int64_t turns = to_integer(quarters) & 3; turns > 0; turns--) {
        float before = cosine;
        cosine = -sine;
        sine = before;
    }
    float u = (float)image.width / 2, v = (float)image.height / 2;
    float entries[6] = {cosine, -sine,  (1 - cosine) * u + sine * v,
                        sine,   cosine, (1 - cosine) * v - sine * u};
    memcpy(matrix, entries, sizeof entries);
}

static void warp(OpCode code, float value, Image source, Image result,
                 const StepOptions *options) {
    static const int entry[] = {
        [SHEAR_X] = 1, [SHEAR_Y] = 3, [TRANSLATE_X] = 2, [TRANSLATE_Y] = 5};
    float matrix[6] = {1, 0, 0, 0, 1, 0};
    if (code == ROTATE) {
        rotation(value, source, matrix);
    } else {
        matrix[entry[code]] = value;
    }
    Sampling sampling = {{options->fill, false}, options->interpolation, options->avx2};
    affine(source, result, matrix, sampling);
}

/* Cutout's hole, about the pixel at `place`, from 0 to 1, among all pixels. */
static Box placed_square(float place, float side, Image image) {
    int64_t centre = to_integer(place * (float)(image.height * image.width));
    int64_t row = centre / image.width, column = centre % image.width;
    int64_t half = to_integer(side) / 2;
    return (Box){row - half, column - half, row + half, column + half};
}

static bool reads_neighbours(OpCode code) {
    return code <= ROTATE || code == SHARPNESS;
}

/* `from` and `to` may be the same, unless the op reads neighbours. */
static void apply_step(OpCode code, float value, float place, Image from, Image to,
                       const StepOptions *options) {
    bool avx2 = options->avx2;
    switch (code) {
    case BRIGHTNESS: brightness(from, to, value, avx2); break;
    case COLOR: color(from, to, value, avx2); break;
    case SHARPNESS: sharpness(from, to, value, avx2); break;
    case POSTERIZE: posterize(copy_image(from, to), value, avx2); break;
    case SOLARIZE: solarize(copy_image(from, to), value, avx2); break;
    case SOLARIZE_ADD: solarize_add(from, to, value, avx2); break;
    case INVERT: invert(copy_image(from, to), avx2); break;
    case CUTOUT:
        cutout(copy_image(from, to), placed_square(place, value, to), options->fill);
        break;
    default: warp(code, value, from, to, options);
    }
}

static bool needs_table(OpCode code) {
    return code == BRIGHTNESS || code == SOLARIZE_ADD || code == CONTRAST ||
           code == AUTO_CONTRAST || code == EQUALIZE;
}

/* Whether it maps each level to another, whatever the image. */
static bool maps_levels(OpCode code) {
    return code == BRIGHTNESS || code == SOLARIZE_ADD || code == POSTERIZE ||
           code == SOLARIZE || code == INVERT;
}

/* Applies the step at `first`, which needs a table. Those after it that map levels
 * change that table, and not the image. Returns the place of the last that it took. */
static int64_t apply_as_one_table(Steps steps, int64_t first, Image from, Image to,
                                  const StepOptions *options) {
    OpCode code = (OpCode)steps.codes[first];
    bool avx2 = options->avx2, by_channel = code == AUTO_CONTRAST || code == EQUALIZE;
    Image tables = {options->tables, by_channel ? from.channels : 1, 256, 1, 1};
    int64_t next = first + 1;
    switch (code) {
    case CONTRAST: contrast_table(from, tables.data, steps.values[first], avx2); break;
    case AUTO_CONTRAST: auto_contrast_tables(from, tables.data, avx2); break;
    case EQUALIZE: equalize_tables(from, tables.data, avx2); break;
    default:
        for (int level = 0; level < 256; level++) {
            tables.data[level] = (uint8_t)level;
        }
        next = first;
    }
    for (; next < steps.count; next++) {
        if (!fires(steps.codes[next], options)) {
            continue;
        }
        if (!maps_levels((OpCode)steps.codes[next])) {
            break;
        }
        apply_step((OpCode)steps.codes[next], steps.values[next], 0, tables, tables,
                   options);
    }
    (by_channel ? apply_tables : apply_one_table)(from, to, tables.data, avx2);
    return next - 1;
}

void apply_steps(Image source, Image result, Steps steps, const StepOptions *options) {
    Image spare = result;
    spare.data = options->spare_image;
    /* Steps that read neighbours write into the other of `result` and `spare`. Counting
     * them shows where to start, so that the last one ends in `result`. */
    int64_t moves = 0;
    for (int64_t i = 0; i < steps.count; i++) {
        moves +=
            fires(steps.codes[i], options) && reads_neighbours((OpCode)steps.codes[i]);
    }
    Image current = source;
    for (int64_t i = 0; i < steps.count; i++) {
        OpCode code = (OpCode)steps.codes[i];
        if (!fires(steps.codes[i], options)) {
            continue;
        }
        moves -= reads_neighbours(code);
        Image next = moves % 2 ? spare : result;
        if (reads_neighbours(code) && current.data == next.data) {
            current = copy_image(current, spare);
        }
        if (needs_table(code)) {
            i = apply_as_one_table(steps, i, current, next, options);
        } else {
            apply_step(code, steps.values[i], steps.places[i], current, next, options);
        }
        current = next;
    }
    copy_image(current, result);
}
