/* The draws of _core/seeds.py that would take many small ops of TensorFlow's. */
#include "draws.h"
#include "hash.h"
#include "normal.h"

/* Philox 4x32 with ten rounds, of Salmon, Moraes, Dror and Shaw, 2011. */
typedef struct {
    uint32_t counter[4], key[2];
} Philox;

static void philox(Philox state, uint32_t words[4]) {
    uint32_t *c = state.counter;
    for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)c[0] * 0xD2511F53u,
                 second = (uint64_t)c[2] * 0xCD9E8D57u;
        c[0] = (uint32_t)(second >> 32) ^ c[1] ^ state.key[0];
        c[1] = (uint32_t)second;
        c[2] = (uint32_t)(first >> 32) ^ c[3] ^ state.key[1];
        c[3] = (uint32_t)first;
        state.key[0] += 0x9E3779B9u;
        state.key[1] += 0xBB67AE85u;
    }
    memcpy(words, c, sizeof state.counter);
}

/* `tf.random.stateless_uniform`, for a seed of two int32 that are not negative. */
static void stateless_integers(uint32_t first, uint32_t second, int32_t low,
                               int32_t high, int32_t *values, int64_t count) {
    uint32_t words[4], span = (uint32_t)high - (uint32_t)low;
    philox((Philox){{first, 0, second, 0}, {0x3EC8F720u, 0x02461E29u}}, words);
    Philox state = {{0, 0, words[2], words[3]}, {words[0], words[1]}};
    for (int64_t i = 0; i < count; i++) {
        if (i % 4 == 0) {
            state.counter[0] = (uint32_t)(i / 4);
            state.counter[1] = (uint32_t)(i / 4 >> 32);
            philox(state, words);
        }
        uint32_t word = words[i % 4];
        values[i] = (int32_t)((int64_t)low +
                              (span & (span - 1) ? word % span : word & (span - 1)));
    }
}

/* As Keras makes an int32 of a seed. */
static uint32_t narrowed(int64_t seed) {
    int64_t rest = seed % (INT32_MAX - 1);
    return (uint32_t)(rest < 0 ? rest + (INT32_MAX - 1) : rest);
}

void draw_integers(const int64_t seed[2], int32_t number, int32_t low, int32_t high,
                   int32_t *values, int64_t count) {
    int32_t state[2];
    stateless_integers(narrowed(seed[0]), narrowed(seed[1]), 0, 1 << 30, state, 2);
    stateless_integers((uint32_t)state[0], narrowed((int64_t)state[1] + number), low,
                       high, values, count);
}

/* Of a gamma draw, without the factor that all draws for one `alpha` share. */
static float log_gamma(uint32_t key, float alpha, const uint32_t *salts) {
    float d = alpha + 2.0f / 3, log_v = 0;
    /* If every round fails, the first counts. */
    for (int round = 0; round <= GAMMA_ROUNDS; round++) {
        int own = round % GAMMA_ROUNDS;
        float x = to_normal(hashed(key ^ salts[own]));
        float bar = logf(1 - hashed(key ^ salts[GAMMA_ROUNDS + own]));
        log_v = 3 * logf(fmaxf(1 + x / sqrtf(9 * d), 1e-12f));
        if (bar < x * x / 2 + d * (1 - expf(log_v) + log_v)) {
            break;
        }
    }
    return log_v + logf(1 - hashed(key ^ salts[2 * GAMMA_ROUNDS])) / alpha;
}

void draw_dirichlet(uint32_t key, float alpha, const uint32_t *salts, float *shares,
                    int64_t count) {
    float largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++) {
        shares[i] = log_gamma(key, alpha, salts + i * GAMMA_DRAWS);
        largest = fmaxf(largest, shares[i]);
    }
    for (int64_t i = 0; i < count; i++) {
        total += shares[i] = expf(shares[i] - largest);
    }
    for (int64_t i = 0; i < count; i++) {
        shares[i] /= total;
    }
}
