/* The draws of _core/seeds.py, from MurmurHash3's 32-bit finalizer. */
#ifndef HASH_H
#define HASH_H

#include <stdint.h>

/* In [0, 1). */
static inline float hashed(uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    bits ^= bits >> 16;
    return (float)(int32_t)(bits >> 8) * (1.0f / (1 << 24));
}

/* `uniform_at`, for a key that has been salted with its purpose. */
static inline float uniform_at(uint32_t key, uint32_t position) {
    return hashed(key ^ position * 0x9E3779B9u);
}

#endif
