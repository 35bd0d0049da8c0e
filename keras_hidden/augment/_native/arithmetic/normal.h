/* `to_normal` of _core/seeds.py, without a branch or a call, so that loops vectorize.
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

static inline float polynomial(const float factors[9], float x) {
    float sum = factors[0];
    for (int i = 1; i < 9; i++) {
        sum = sum * x + factors[i];
    }
    return sum;
}

/* The factors are those of Giles, "Approximating the erfinv function", 2010. */
static inline float to_normal(float uniform) {
    static const float middle[9] = {2.81022636e-08f,  3.43273939e-07f, -3.5233877e-06f,
                                    -4.39150654e-06f, 0.00021858087f,  -0.00125372503f,
                                    -0.00417768164f,  0.246640727f,    1.50140941f};
    static const float tails[9] = {-0.000200214257f, 0.000100950558f, 0.00134934322f,
                                   -0.00367342844f,  0.00573950773f,  -0.0076224613f,
                                   0.00943887047f,   1.00167406f,     2.83297682f};
    float x = 2 * uniform - 1 + 1.0f / (1 << 24);
    float w = -logarithm((1 - x) * (1 + x));
    float near = polynomial(middle, w - 2.5f);
    float far = polynomial(tails, sqrtf(fabsf(w)) - 3);
    return 1.41421356f * x * (w < 5 ? near : far);
}

#endif
