/* Ops that move or cover whole pixels. */
#include "avx2.h"
#include "kernels.h"

void fill_pixels(uint8_t *to, int64_t count, const uint8_t *fill, int64_t bytes) {
    if (count <= 0) {
        return;
    }
    int64_t total = count * bytes;
    if (memcmp(fill, fill + 1, (size_t)bytes - 1) == 0) {
        memset(to, fill[0], (size_t)total);
        return;
    }
    copy_pixel(to, fill, bytes);
    for (int64_t done = bytes; done < total; done *= 2) {
        memcpy(to + done, to, (size_t)clamp(total - done, 0, done));
    }
}

/* The part inside the image. An empty one has no rows. */
Box clipped(Box box, Image image) {
    Box inside = {clamp(box.top, 0, image.height), clamp(box.left, 0, image.width),
                  clamp(box.bottom, 0, image.height), clamp(box.right, 0, image.width)};
    bool is_empty = inside.bottom <= inside.top || inside.right <= inside.left;
    return is_empty ? (Box){0, 0, 0, 0} : inside;
}

void cutout(Image image, Box box, const uint8_t *fill) {
    box = clipped(box, image);
    for (int64_t row = box.top; row < box.bottom; row++) {
        fill_pixels(pixel_at(image, row, box.left), box.right - box.left, fill,
                    pixel_bytes(image));
    }
}

void paste(Image other, Image image, Box box) {
    box = clipped(box, image);
    size_t bytes = (size_t)((box.right - box.left) * pixel_bytes(image));
    for (int64_t row = box.top; row < box.bottom; row++) {
        memcpy(pixel_at(image, row, box.left), pixel_at(other, row, box.left), bytes);
    }
}

void crop(Image source, Image result, int64_t top, int64_t left, const uint8_t *fill) {
    Box seen =
        clipped((Box){-top, -left, source.height - top, source.width - left}, result);
    int64_t bytes = pixel_bytes(result);
    fill_pixels(result.data, seen.top * result.width, fill, bytes);
    for (int64_t row = seen.top; row < seen.bottom; row++) {
        fill_pixels(pixel_at(result, row, 0), seen.left, fill, bytes);
        memcpy(pixel_at(result, row, seen.left),
               pixel_at(source, top + row, left + seen.left),
               (size_t)((seen.right - seen.left) * bytes));
        fill_pixels(pixel_at(result, row, seen.right), result.width - seen.right, fill,
                    bytes);
    }
    fill_pixels(pixel_at(result, seen.bottom, 0),
                (result.height - seen.bottom) * result.width, fill, bytes);
}

void flip_vertically(Image source, Image result) {
    for (int64_t row = 0; row < source.height; row++) {
        memcpy(pixel_at(result, row, 0), pixel_at(source, source.height - 1 - row, 0),
               (size_t)row_bytes(source));
    }
}

static void reverse_pixels(const uint8_t *from, uint8_t *to, int64_t count,
                           int64_t bytes, bool avx2) {
    int64_t i = bytes == 3 ? IF_AVX2(avx2, reverse_rgb_avx2(from, to, count))
                           : IF_AVX2(avx2 && 16 % bytes == 0,
                                     reverse_avx2(from, to, count, bytes));
    for (; i < count; i++) {
        copy_pixel(to + i * bytes, from + (count - 1 - i) * bytes, bytes);
    }
}

void flip_horizontally(Image source, Image result, bool avx2) {
    for (int64_t row = 0; row < source.height; row++) {
        reverse_pixels(pixel_at(source, row, 0), pixel_at(result, row, 0), source.width,
                       pixel_bytes(source), avx2);
    }
}

void crop_reflected(Image source, Image result, int64_t top, int64_t left) {
    int64_t bytes = pixel_bytes(source), period = 2 * source.width;
    int64_t start = (left % period + period) % period;
    for (int64_t y = 0; y < result.height; y++) {
        const uint8_t *from = pixel_at(source, mirrored(top + y, source.height), 0);
        /* A row is made of runs that go forwards and backwards in turn. */
        for (int64_t x = 0, place = start, run; x < result.width; x += run) {
            bool forwards = place < source.width;
            int64_t end = forwards ? source.width : period;
            run = clamp(end - place, 0, result.width - x);
            uint8_t *to = pixel_at(result, y, x);
            if (forwards) {
                memcpy(to, from + place * bytes, (size_t)(run * bytes));
            } else {
                reverse_pixels(from + (period - place - run) * bytes, to, run, bytes,
                               false);
            }
            place = forwards ? source.width : 0;
        }
    }
}
