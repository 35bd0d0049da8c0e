/* Draws policy steps, and the rectangles of Random Erasing. */
#include "draws.h"

#include <math.h>

#include "hash.h"
#include "kernels.h"

/* The columns of a step, then the others of _policies/_policy_table.py. */
enum { CODE, HEADS, TAILS, UNIT, BOX_CHANCE, PROBABILITY, FIRST_STEP, STEP_COUNT };
enum { FIRST_SUB_POLICY = 8, SUB_POLICY_COUNT, BY_BUDGET, EPOCH_COUNT };
enum { PIXELS, SHARE_OF_SIDE, WHOLE_PIXELS_OF_SIDE };

static const float NO_STEP[STEP_COLUMNS] = {0};

static float draw(const StepSource *source, int32_t key, int purpose, int64_t index) {
    return hashed(
        (uint32_t)(key ^ source->salts[purpose * source->salt_count + index]));
}

static const float *row_of(const StepSource *source, int64_t row) {
    return source->table + clamp(row, 0, source->rows - 1) * source->kind;
}

static void put_step(const StepSource *source, int32_t key, int64_t slot,
                     const float *step, DrawnSteps drawn) {
    float value = draw(source, key, FOR_COIN, slot) < 0.5f ? step[HEADS] : step[TAILS];
    float pixels = value * (step[CODE] == TRANSLATE_Y ? source->height : source->width);
    if (step[UNIT] == SHARE_OF_SIDE) {
        value = pixels;
    } else if (step[UNIT] == WHOLE_PIXELS_OF_SIDE) {
        /* The factor undoes float32 rounding where the true product is whole. */
        value = (float)to_integer(pixels * 1.000001f);
    }
    drawn.codes[slot] = key > 0 ? (int32_t)to_integer(step[CODE]) : IDENTITY;
    drawn.values[slot] = value;
    drawn.places[slot] = draw(source, key, FOR_PLACE, slot);
    drawn.box_chances[slot] = step[BOX_CHANCE];
}

/* The steps of one sub-policy. */
typedef struct {
    int64_t first, count;
} SubPolicy;

static bool step_fires(const StepSource *source, int32_t key, SubPolicy steps,
                       int64_t i) {
    return i < steps.count && draw(source, key, FOR_FIRE, i) <
                                  row_of(source, steps.first + i)[PROBABILITY];
}

/* Of all steps that would fire, the two with the highest random priority. */
static void draw_within_budget(const StepSource *source, int32_t key, SubPolicy steps,
                               int64_t budget, DrawnSteps drawn) {
    const float *best[2] = {NO_STEP, NO_STEP};
    float priorities[2] = {-1, -1};
    for (int64_t i = 0; i < MOST_IN_BUDGET; i++) {
        float priority =
            step_fires(source, key, steps, i) ? draw(source, key, FOR_ORDER, i) : -1;
        if (priority > priorities[0]) {
            best[1] = best[0];
            priorities[1] = priorities[0];
            best[0] = row_of(source, steps.first + i);
            priorities[0] = priority;
        } else if (priority > priorities[1]) {
            best[1] = row_of(source, steps.first + i);
            priorities[1] = priority;
        }
    }
    for (int64_t slot = 0; slot < source->slots; slot++) {
        put_step(source, key, slot, slot < budget ? best[slot] : NO_STEP, drawn);
    }
}

static void draw_from_policy(const StepSource *source, int32_t key, DrawnSteps drawn) {
    int64_t last_epoch = to_integer(row_of(source, 0)[EPOCH_COUNT]) - 1;
    const float *policy = row_of(source, clamp(source->epoch, 0, last_epoch));
    float choice = draw(source, key, FOR_SUB_POLICY, 0);
    const float *chosen =
        row_of(source, to_integer(policy[FIRST_SUB_POLICY]) +
                           to_integer(choice * policy[SUB_POLICY_COUNT]));
    SubPolicy steps = {to_integer(chosen[FIRST_STEP]), to_integer(chosen[STEP_COUNT])};
    if (policy[BY_BUDGET] > 0) {
        draw_within_budget(source, key, steps, (choice >= 0.2f) + (choice >= 0.5f),
                           drawn);
        return;
    }
    for (int64_t slot = 0; slot < source->slots; slot++) {
        bool fires = step_fires(source, key, steps, slot);
        put_step(source, key, slot,
                 fires ? row_of(source, steps.first + slot) : NO_STEP, drawn);
    }
}

void draw_steps(const StepSource *source, int32_t key, DrawnSteps drawn) {
    if (source->kind == FROM_POLICY) {
        draw_from_policy(source, key, drawn);
        return;
    }
    for (int64_t slot = 0; slot < source->slots; slot++) {
        int64_t row = to_integer(draw(source, key, FOR_OP, slot) * (float)source->rows);
        const float *step = row_of(source, row);
        bool fires = source->kind == FROM_LIST ||
                     draw(source, key, FOR_FIRE, slot) < step[PROBABILITY];
        put_step(source, key, slot, fires ? step : NO_STEP, drawn);
    }
}

void choose_crop(const float *tries, int64_t count, const float ranges[6], float height,
                 float width, float window[4]) {
    for (const float *drawn = tries; drawn < tries + 4 * count; drawn += 4) {
        float area = (drawn[0] * ranges[1] + ranges[0]) * height * width;
        float log_ratio = drawn[1] * ranges[3] + ranges[2];
        float tall = rintf(sqrtf(area * expf(-log_ratio)));
        float wide = rintf(sqrtf(area * expf(log_ratio)));
        if (0 < tall && tall <= height && 0 < wide && wide <= width) {
            window[0] = floorf(drawn[2] * (height - tall + 1));
            window[1] = floorf(drawn[3] * (width - wide + 1));
            window[2] = window[0] + tall;
            window[3] = window[1] + wide;
            return;
        }
    }
    float ratio = clamp_float(width / height, ranges[4], ranges[5]);
    float tall = fmaxf(rintf(fminf(height, width * (1 / ratio))), 1);
    float wide = fmaxf(rintf(fminf(height * ratio, width)), 1);
    window[0] = floorf((height - tall) / 2);
    window[1] = floorf((width - wide) / 2);
    window[2] = window[0] + tall;
    window[3] = window[1] + wide;
}

void draw_rectangle(const RectangleOptions *options, uint32_t key, uint32_t number,
                    const float region[4], float window[4]) {
    float height = region[2] - region[0], width = region[3] - region[1];
    memset(window, 0, 4 * sizeof *window);
    for (uint32_t i = 0; i < options->tries && height > 0 && width > 0; i++) {
        uint32_t position = number * options->tries + i;
        float share =
            options->area_low +
            uniform_at(key ^ options->area_salt, position) * options->area_span;
        float ratio =
            options->ratio_low +
            uniform_at(key ^ options->ratio_salt, position) * options->ratio_span;
        float tall = rintf(sqrtf(share * height * width * ratio));
        float wide = rintf(sqrtf(share * height * width / ratio));
        if (tall < height && wide < width) {
            float down = uniform_at(key ^ options->top_salt, number);
            float across = uniform_at(key ^ options->left_salt, number);
            window[0] = region[0] + floorf(down * (height - tall + 1));
            window[1] = region[1] + floorf(across * (width - wide + 1));
            window[2] = window[0] + tall;
            window[3] = window[1] + wide;
            return;
        }
    }
}
