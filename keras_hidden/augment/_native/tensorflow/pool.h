/* Memory for images and batches, kept for the next when TensorFlow lets it go.
 *
 * `malloc` hands large blocks back to the system, and having their pages mapped again
 * costs more than augmenting them. That starts at 128 KiB once a process has used
 * `Dataset.from_generator`. The pool takes no lock, and keeps up to some 256 MiB.
 */
#ifndef POOL_H
#define POOL_H

#include <stdbool.h>
#include <stddef.h>

bool suits_pool(size_t bytes);
/* Aligned as TensorFlow needs it, or NULL. */
void *take_from_pool(size_t bytes);
/* A deallocator for `TF_NewTensor`. */
void return_to_pool(void *data, size_t bytes, void *unused);

#endif
