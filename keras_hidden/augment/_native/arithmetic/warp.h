/* What the files of the warps share. */
#ifndef WARP_H
#define WARP_H

#include "avx2.h"
#include "kernels.h"

/* The vector code addresses bytes by int32, and reads four at a time. */
static inline bool fits_avx2(Image source) {
    int64_t bytes = image_bytes(source);
    return 4 <= bytes && bytes <= INT32_MAX && source.width < 1 << 24 &&
           source.height < 1 << 24;
}

/* The same for the code that takes uint8 RGB alone. */
static inline bool suits_avx2(Image source) {
    return source.value_bytes == 1 && source.channels == 3 && fits_avx2(source);
}

/* A slanted read is no pattern that the processor fetches ahead by itself. */
static inline __attribute__((always_inline)) void
fetch_ahead(Image source, Image result, int64_t row) {
    fetch_row(source, row + source.height / 3, false);
    fetch_row(result, row + 4, true);
}

static inline void shift(Image source, Image result, int64_t top, int64_t left,
                         Border border) {
    if (border.reflects) {
        crop_reflected(source, result, top, left);
    } else {
        crop(source, result, top, left, border.fill);
    }
}

/* nearest.c */
void affine_nearest(Image source, Image result, const float matrix[6], Border border,
                    bool avx2);

#endif
