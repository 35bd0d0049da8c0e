/* `to_normal` of _core/seeds.py, in steps without a call, so that loops vectorize.
 */
#ifndef NORMAL_H
#define NORMAL_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* For positive, normal floats: the exponent, and the series of atanh for the rest. */
static inline float logarithm(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    int32_t exponent = (bits - 0x3F3504F3) >> 23; /* Those bits are the root of 1/2. */
    bits -= exponent * (1 << 23);
    memcpy(&value, &bits, sizeof bits);
    float s = (value - 1) / (value + 1), t = s * s;
    float series = 2 + t * (2.0f / 3 + t * (2.0f / 5 + t * (2.0f / 7)));
    return s * series + (float)exponent * 0.69314718f;
}

/* Of degree 8, from the highest factor down. In halves, no step waits for seven. */
static inline float polynomial(const float f[9], float x) {
    float square = x * x, even = f[0], odd = f[1];
    for (int i = 2; i < 8; i += 2) {
        even = even * square + f[i];
        odd = odd * square + f[i + 1];
    }
    return (even * square + f[8]) + odd * x;
}

/* The steps and factors are those of Giles, "Approximating the erfinv function", 2010.
 * One draw in 300 lies in the tails, where its `rarity` is at least TAILS. */
static const float TAILS = 5;

static inline float centred(float uniform) {
    return 2 * uniform - 1 + 1.0f / (1 << 24);
}

static inline float rarity(float x) { return -logarithm((1 - x) * (1 + x)); }

static inline float in_the_middle(float x, float rare) {
    static const float factors[9] = {2.81022636e-08f,  3.43273939e-07f, -3.5233877e-06f,
                                     -4.39150654e-06f, 0.00021858087f,  -0.00125372503f,
                                     -0.00417768164f,  0.246640727f,    1.50140941f};
    return 1.41421356f * x * polynomial(factors, rare - 2.5f);
}

static inline float in_the_tails(float x, float rare) {
    static const float factors[9] = {-0.000200214257f, 0.000100950558f, 0.00134934322f,
                                     -0.00367342844f,  0.00573950773f,  -0.0076224613f,
                                     0.00943887047f,   1.00167406f,     2.83297682f};
    return 1.41421356f * x * polynomial(factors, sqrtf(rare) - 3);
}

static inline float to_normal(float uniform) {
    float x = centred(uniform), rare = rarity(x);
    return rare < TAILS ? in_the_middle(x, rare) : in_the_tails(x, rare);
}

#endif
