/* The kernels. Each mirrors the function of its name in augment/kernels.
 *
 * A kernel with one image changes it in place. With `avx2`, which the caller takes
 * from `has_avx2`, it gives the same values as without. Those that return a bool
 * return false when memory runs out.
 */
#ifndef KERNELS_H
#define KERNELS_H

#include "image.h"

bool has_avx2(void);

/* tone.c: uint8 levels. `result` may be `image`, and `tables` is room for 256 levels
 * per channel. */

void apply_tables(Image image, Image result, const uint8_t *tables, bool avx2);
void apply_one_table(Image image, Image result, const uint8_t table[256], bool avx2);
void invert(Image image, bool avx2);
void solarize(Image image, float threshold, bool avx2);
void solarize_add(Image image, Image result, float addition, bool avx2);
void posterize(Image image, float bits, bool avx2);
void auto_contrast_tables(Image image, uint8_t *tables, bool avx2);
void equalize_tables(Image image, uint8_t *tables, bool avx2);

/* enhance.c: uint8 levels. Color and contrast need 1 or 3 channels. `result` may be
 * `image`, except for sharpness. */

void brightness(Image image, Image result, float factor, bool avx2);
void color(Image image, Image result, float factor, bool avx2);
void contrast_table(Image image, uint8_t table[256], float factor, bool avx2);
void sharpness(Image source, Image result, float factor, bool avx2);

/* window.c: any values. `fill` is one pixel. */

void fill_pixels(uint8_t *to, int64_t count, const uint8_t *fill, int64_t bytes);
Box clipped(Box box, Image image);
void cutout(Image image, Box box, const uint8_t *fill);
void paste(Image other, Image image, Box box);
void crop(Image source, Image result, int64_t top, int64_t left, const uint8_t *fill);
void crop_reflected(Image source, Image result, int64_t top, int64_t left);
void flip_vertically(Image source, Image result);
void flip_horizontally(Image source, Image result, bool avx2);

/* warp.c: any values if nearest, else uint8 or float32. */

typedef enum { NEAREST, BILINEAR, BICUBIC } Interpolation;

typedef struct {
    Border border;
    Interpolation interpolation;
    bool avx2;
} Sampling;

void affine(Image source, Image result, const float matrix[6], Sampling sampling);
void perspective(Image source, Image result, const float matrix[9], Sampling sampling);
/* The slices of a volume stand one below another. It is not sampled bicubically. */
void affine_of_volume(Image source, int64_t depth, Image result, int64_t new_depth,
                      const float matrix[12], Sampling sampling);

/* elastic.c: the same values. */

enum { MOST_NODES = 65 };

/* The shifts of one example along the last `axes` of depth, height and width. */
typedef struct {
    const float *shifts;
    int64_t axes, nodes, sides[3];
    const float *weights[3]; /* For each node, a weight for each pixel of that side. */
} Grid;

void weigh_nodes(int64_t nodes, int64_t side, float *weights);
void elastic(Image source, Image result, Grid grid, Sampling sampling);

/* blur.c: uint8 or float32. */

enum { MOST_RADIUS = 150 };

bool blur(Image source, Image result, float sigma, int64_t radius, bool avx2);

/* noise.c: uint8 or float32. `chances` are those of a hit and of salt, and `ends` the
 * values of pepper and of salt. */

void gaussian(Image source, Image result, uint32_t key, float stddev,
              const float limits[2], bool avx2);
void salt_and_pepper(Image image, uint32_t key, const float chances[2],
                     int64_t together, const uint8_t *ends, bool avx2);

/* resize.c: uint8 or float32, bilinear or bicubic. The window is finite and not
 * empty. */

/* `axes` start as zeros, and keep the weights for the next image; see axis.h. */
typedef struct Axis Axis;
bool resized_crop(Axis *axes, Image source, Image result, const float window[4],
                  const uint8_t *fill, Interpolation interpolation, bool avx2);

/* jitter.c: uint8 or float32, with 1 or 3 channels. `range` is black and white. */

/* In the order of `JITTERS` in kernels/_colour.py. */
enum {
    JITTER_BRIGHTNESS,
    JITTER_CONTRAST,
    JITTER_SATURATION,
    JITTER_HUE,
    JITTER_KINDS
};

/* One image's jitters, at most JITTER_KINDS. */
typedef struct {
    const int32_t *kinds;
    const float *amounts;
    int64_t count;
} Jitters;

void jitter(Image source, Image result, Jitters jitters, const float range[2],
            bool avx2);

/* values.c: uint8 or float32. `range` is black and white. */

/* Stores `count` floats in the dtype of `like`; levels are rounded. */
void put_values(const float *values, uint8_t *to, int64_t count, Image like, bool avx2);
void to_levels(Image floats, Image levels, const float range[2], bool avx2);
void from_levels(Image levels, Image floats, const float range[2], bool avx2);
void blend(Image own, Image other, Image result, float share, bool avx2);
bool normalize(Image source, Image floats, const float *scale, const float *offset,
               bool avx2);
bool shift_values(Image source, Image result, const float *shares, const float range[2],
                  bool avx2);
/* The `count` images of `ends` are levels, which lie one after another. `weights` has
 * that of the source, and then theirs. */
void mix_chains(Image source, Image ends, Image result, const float *weights,
                int64_t count, const float range[2], bool avx2);
void erase_with_noise(Image image, Box box, uint32_t key, const float range[2],
                      bool avx2);

/* steps.c: the ops of policies, in the order of `OPS` in kernels/_steps.py. */

typedef enum {
    IDENTITY,
    SHEAR_X,
    SHEAR_Y,
    TRANSLATE_X,
    TRANSLATE_Y,
    ROTATE,
    BRIGHTNESS,
    COLOR,
    CONTRAST,
    SHARPNESS,
    POSTERIZE,
    SOLARIZE,
    SOLARIZE_ADD,
    AUTO_CONTRAST,
    EQUALIZE,
    INVERT,
    CUTOUT,
    OP_COUNT
} OpCode;

/* One image's steps. */
typedef struct {
    const int32_t *codes;
    const float *values, *places;
    int64_t count;
} Steps;

typedef struct {
    uint32_t enabled; /* A bit for each code. Other steps are left out. */
    Interpolation interpolation;
    bool avx2;
    const uint8_t *fill;
    uint8_t *spare_image, *tables;
} StepOptions;

bool any_step_fires(Steps steps, const StepOptions *options);
/* `source` may be `result`. */
void apply_steps(Image source, Image result, Steps steps, const StepOptions *options);

#endif
