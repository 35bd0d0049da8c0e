/* Memory for batches of images, kept for the next batch when TensorFlow lets it go.
 *
 * `malloc` hands blocks of this size back to the system, and having their pages mapped
 * again costs more than augmenting them. The pool takes no lock, and keeps at most
 * 256 MiB.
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
