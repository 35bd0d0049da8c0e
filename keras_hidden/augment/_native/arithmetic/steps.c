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
    affine(source, result, matrix, (Border){options->fill, false},
           options->interpolation, options->avx2);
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
    case CONTRAST: contrast(from, to, value, avx2); break;
    case SHARPNESS: sharpness(from, to, value, avx2); break;
    case POSTERIZE: posterize(copy_image(from, to), value, avx2); break;
    case SOLARIZE: solarize(copy_image(from, to), value, avx2); break;
    case SOLARIZE_ADD: solarize_add(from, to, value, avx2); break;
    case AUTO_CONTRAST: auto_contrast(from, to, options->tables, avx2); break;
    case EQUALIZE: equalize(from, to, options->tables, avx2); break;
    case INVERT: invert(copy_image(from, to), avx2); break;
    case CUTOUT:
        cutout(copy_image(from, to), placed_square(place, value, to), options->fill);
        break;
    default: warp(code, value, from, to, options);
    }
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
        apply_step(code, steps.values[i], steps.places[i], current, next, options);
        current = next;
    }
    copy_image(current, result);
}
