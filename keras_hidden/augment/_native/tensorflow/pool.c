#define _POSIX_C_SOURCE 200112L
#include "pool.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 16, ALIGNMENT = 64 };
enum { FEWEST_BYTES = 1 << 17, LARGE_BYTES = 1 << 20, MOST_BYTES = 1 << 28 };

/* A block belongs to whoever takes it out of its slot. It starts with its size. */
typedef _Atomic(void *) Slot;
/* Apart, so that single images of many sizes do not push the batches out. */
static Slot small_slots[SLOTS], large_slots[SLOTS];
static atomic_size_t kept_bytes, next_to_evict;

static Slot *slots_for(size_t bytes) {
    return bytes < LARGE_BYTES ? small_slots : large_slots;
}

bool suits_pool(size_t bytes) { return FEWEST_BYTES <= bytes && bytes <= MOST_BYTES; }

static size_t size_of_block(const void *block) {
    size_t bytes;
    memcpy(&bytes, block, sizeof bytes);
    return bytes;
}

static void release(void *block) {
    if (block) {
        kept_bytes -= size_of_block(block);
        free(block);
    }
}

void *take_from_pool(size_t bytes) {
    Slot *slots = slots_for(bytes);
    void *block;
    for (int i = 0; i < SLOTS; i++) {
        block = slots[i] ? atomic_exchange(&slots[i], NULL) : NULL;
        if (block && size_of_block(block) == bytes) {
            kept_bytes -= bytes;
            return block;
        }
        if (block) {
            release(atomic_exchange(&slots[i], block));
        }
    }
    return posix_memalign(&block, ALIGNMENT, bytes) == 0 ? block : NULL;
}

void return_to_pool(void *data, size_t bytes, void *unused) {
    (void)unused;
    memcpy(data, &bytes, sizeof bytes);
    kept_bytes += bytes;
    for (int i = 0; i < SLOTS && kept_bytes > MOST_BYTES; i++) {
        release(atomic_exchange(&large_slots[next_to_evict++ % SLOTS], NULL));
    }
    Slot *slots = slots_for(bytes);
    for (int i = 0; i < SLOTS; i++) {
        void *empty = NULL;
        if (atomic_compare_exchange_strong(&slots[i], &empty, data)) {
            return;
        }
    }
    release(atomic_exchange(&slots[next_to_evict++ % SLOTS], data));
}
