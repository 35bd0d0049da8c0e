/* Moves the bytes of a row, whatever they mean. */
#include "avx2.h"

#if WITH_AVX2
#include "registers.h"

AVX2 int64_t shuffle_row_avx2(const uint8_t *from, uint8_t *to, const Shuffle *shuffles,
                              int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const uint8_t *start = from + shuffles[i].start;
        __m128i places = _mm_loadu_si128((const void *)shuffles[i].places);
        /* A shuffle reads 16 bytes, and gives 0 for a place with its top bit set. */
        __m128i low = _mm_shuffle_epi8(_mm_loadu_si128((const void *)start),
                                       _mm_add_epi8(places, _mm_set1_epi8(128 - 16)));
        __m128i high = _mm_shuffle_epi8(_mm_loadu_si128((const void *)(start + 16)),
                                        _mm_sub_epi8(places, _mm_set1_epi8(16)));
        _mm_storeu_si128((void *)(to + SHUFFLED * i), _mm_or_si128(low, high));
    }
    return SHUFFLED * count;
}

AVX2 int64_t reverse_avx2(const uint8_t *from, uint8_t *to, int64_t count,
                          int64_t bytes) {
    /* This inverts the bits that count the pixels, and keeps those within a pixel. */
    const __m256i places = _mm256_broadcastsi128_si256(_mm_xor_si128(
        _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
        _mm_set1_epi8((char)(16 - bytes))));
    int64_t i = 0, total = count * bytes;
    for (; i + 32 <= total; i += 32) {
        const uint8_t *end = from + total - i;
        store_levels(to + i,
                     _mm256_shuffle_epi8(load_halves(end - 16, end - 32), places));
    }
    return i / bytes;
}
#endif
