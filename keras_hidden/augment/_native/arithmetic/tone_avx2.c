/* Looks up 32 levels at once in a table of 256. */
#include "avx2.h"

#if WITH_AVX2
#include "registers.h"

/* A shuffle reads a table of 16, and gives 0 for a negative index. So each half of the
 * table is kept as eight differences, by exclusive or, between its rows of 16. An index
 * that drops by 16 per row collects just those up to its own row. */
typedef struct {
    __m256i rows[2][8];
} Differences;

static inline AVX2 void prepare(const uint8_t *table, Differences *differences) {
    for (int half = 0; half < 2; half++) {
        __m256i before = _mm256_setzero_si256();
        for (int row = 0; row < 8; row++) {
            const void *start = table + 128 * half + 16 * row;
            __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128(start));
            differences->rows[half][row] = _mm256_xor_si256(entries, before);
            before = entries;
        }
    }
}

static inline AVX2 __m256i look_up(const Differences *differences, __m256i levels) {
    __m256i index = _mm256_and_si256(levels, _mm256_set1_epi8(127));
    __m256i low = _mm256_setzero_si256(), high = low;
    for (int row = 0; row < 8; row++) {
        low = _mm256_xor_si256(low,
                               _mm256_shuffle_epi8(differences->rows[0][row], index));
        high = _mm256_xor_si256(high,
                                _mm256_shuffle_epi8(differences->rows[1][row], index));
        index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
    }
    return _mm256_blendv_epi8(low, high, levels);
}

AVX2 int64_t apply_one_table_avx2(const uint8_t *from, uint8_t *to, int64_t count,
                                  const uint8_t *table) {
    Differences differences;
    prepare(table, &differences);
    int64_t i = 0;
    for (; i + 32 <= count; i += 32) {
        store_levels(to + i, look_up(&differences, load_levels(from + i)));
    }
    return i;
}

/* At each place, takes from the register that the place's number modulo 3 names. */
static inline AVX2 __m256i by_place(__m256i zero, __m256i one, __m256i two) {
    const __m256i ones =
        _mm256_setr_epi8(0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0,
                         -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1);
    const __m256i twos =
        _mm256_setr_epi8(0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0,
                         0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0);
    return _mm256_blendv_epi8(_mm256_blendv_epi8(zero, one, ones), two, twos);
}

/* In three registers of RGB values, each place holds every channel once. So selecting
 * gathers a channel into one register, and selecting again puts it back. */
AVX2 int64_t apply_rgb_tables_avx2(const uint8_t *from, uint8_t *to, int64_t count,
                                   const uint8_t *tables) {
    Differences differences[3];
    for (int c = 0; c < 3; c++) {
        prepare(tables + 256 * c, &differences[c]);
    }
    int64_t i = 0;
    for (; i + 96 <= count; i += 96) {
        __m256i first = load_levels(from + i);
        __m256i second = load_levels(from + i + 32);
        __m256i third = load_levels(from + i + 64);
        __m256i red = look_up(&differences[0], by_place(first, second, third));
        __m256i green = look_up(&differences[1], by_place(third, first, second));
        __m256i blue = look_up(&differences[2], by_place(second, third, first));
        store_levels(to + i, by_place(red, green, blue));
        store_levels(to + i + 32, by_place(blue, red, green));
        store_levels(to + i + 64, by_place(green, blue, red));
    }
    return i;
}
#endif
