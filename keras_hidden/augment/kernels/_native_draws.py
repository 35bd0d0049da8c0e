"""Draws in one native op each. TensorFlow's own cost more than small images do."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_hidden._core import seeds, tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _form, _native_calls

_MOST_AXES = 4


class NativeDraws(seeds.Draws):
    """The op repeats what Keras and TensorFlow do with a seed."""

    def __init__(self, seed: Tensor) -> None:
        self._seed, self._count = tf.cast(seed, tf.int64), 0

    def _randint(self, shape: Sequence[Any], high: int, low: int = 0) -> Tensor:
        if len(shape) > _MOST_AXES:
            return tf.reshape(self._randint([tf.reduce_prod(shape)], high, low), shape)
        arguments = (self._seed, self._count, tf.cast(shape, tf.int32), low, high)
        values = _native_calls.call("draw_integers", *arguments)
        values.set_shape([size if isinstance(size, int) else None for size in shape])
        self._count += 1
        return values


def draws(generator: keras.random.SeedGenerator, seed: Tensor) -> seeds.Draws:
    """Outside a model. Both forms give the same numbers."""
    if tensorflow_glue.is_backend() and _form.is_native(seed):
        return NativeDraws(seed)
    return seeds.Draws(generator, seed)


def dirichlet_from_keys(
    keys: Tensor, alpha: Tensor, count: int, purpose: str
) -> Tensor:
    """The counterpart of the function in `seeds`."""
    salts = seeds.salts(purpose, count * seeds.GAMMA_DRAWS).reshape(count, -1)
    shares = _native_calls.call("draw_dirichlet", keys, alpha, salts)
    if tensorflow_glue.in_graph():
        shares.set_shape((keys.shape[0], count))
    return shares
