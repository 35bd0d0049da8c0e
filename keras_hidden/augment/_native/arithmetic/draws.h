/* The draws that the XLA form makes inside its kernels, with the same results. As
 * TensorFlow ops they would cost more than a small image's pixels do. */
#ifndef DRAWS_H
#define DRAWS_H

#include "image.h"

/* Where steps come from: a `Source` of _policies/_drawn_steps.py. The kind of a table
 * is its number of columns. */
typedef enum { FROM_LIST = 5, FROM_LIST_BY_CHANCE = 6, FROM_POLICY = 12 } TableKind;

enum { STEP_COLUMNS = 5, MOST_IN_BUDGET = 128 };

/* The rows of `salts`, in the order of `_PURPOSES` there. */
enum {
    FOR_OP,
    FOR_SUB_POLICY,
    FOR_FIRE,
    FOR_ORDER,
    FOR_COIN,
    FOR_PLACE,
    PURPOSE_COUNT
};

typedef struct {
    TableKind kind;
    const float *table;
    int64_t rows, slots, epoch;
    const int32_t *salts;
    int64_t salt_count; /* Per purpose: at least `slots` and MOST_IN_BUDGET. */
    float height, width;
} StepSource;

/* Each array has `slots` entries. */
typedef struct {
    int32_t *codes;
    float *values, *places, *box_chances;
} DrawnSteps;

void draw_steps(const StepSource *source, int32_t key, DrawnSteps drawn);

/* The draw that is the `number`th of a `Draws` with this seed. */
void draw_integers(const int64_t seed[2], int32_t number, int32_t low, int32_t high,
                   int32_t *values, int64_t count);

/* `dirichlet_from_keys`, with GAMMA_DRAWS salts for each share. */
enum { GAMMA_ROUNDS = 8, GAMMA_DRAWS = 2 * GAMMA_ROUNDS + 1 };

void draw_dirichlet(uint32_t key, float alpha, const uint32_t *salts, float *shares,
                    int64_t count);

/* `_windows_in_images` of _layers/_resized_crop.py. `ranges` has the low end and the
 * span of the area and of the ratio's logarithm, and then the ends of the ratio. Each
 * try has four uniform draws. */
void choose_crop(const float *tries, int64_t count, const float ranges[6], float height,
                 float width, float window[4]);

/* `_rectangles` of _layers/_erasing.py. */
typedef struct {
    float area_low, area_span, ratio_low, ratio_span;
    uint32_t area_salt, ratio_salt, top_salt, left_salt;
    uint32_t tries;
} RectangleOptions;

void draw_rectangle(const RectangleOptions *options, uint32_t key, uint32_t number,
                    const float region[4], float window[4]);

#endif
