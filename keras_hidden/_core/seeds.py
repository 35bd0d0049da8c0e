"""Random draws that agree eagerly, in a graph and under XLA."""

import hashlib
import math
import random
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor

# Every multiple of 1 / RESOLUTION below 1 is a float32.
RESOLUTION = 2**24
_KEYS = 2**30
# For one gamma draw: two in each of eight rounds, and one more.
GAMMA_DRAWS = 17


def make_key(purpose: str, *seeds: int | None) -> int:
    """Hashes users' seeds, so that nearby seeds and other purposes share no draws.

    Without a seed the key comes from Python's generator, as Keras's own do, so
    `keras.utils.set_random_seed` governs it.
    """
    if all(seed is None for seed in seeds):
        return random.randrange(_KEYS)
    digest = hashlib.sha256(repr((purpose, *seeds)).encode()).digest()
    return int.from_bytes(digest[:8]) % _KEYS


def generator(purpose: str, seed: int | None) -> np.random.Generator:
    """NumPy's, from a seed of the user's."""
    return np.random.default_rng(make_key(purpose, checks.seed(seed)))


def for_layer(purpose: str, seed: int | None) -> keras.random.SeedGenerator:
    """Keras's generator, from a seed that was checked."""
    return keras.random.SeedGenerator(make_key(purpose, seed))


def salt(purpose: str) -> int:
    """What `uniform_at` mixes into the keys."""
    return make_key(purpose, 0)


def salts(purpose: str, count: int) -> np.ndarray:
    """What `uniform_from_keys` mixes into the keys. More of them start alike."""
    return np.random.RandomState(salt(purpose)).randint(0, 2**31, count).astype("int32")


def uniform_from_keys(keys: Tensor, count: int, purpose: str) -> Tensor:
    """Float32 `(len(keys), count)` in [0, 1), for draws inside a compiled kernel.

    Each row depends on its own key alone, so it does not matter how a batch is cut
    up. The hash is MurmurHash3's 32-bit finalizer.
    """
    return _hashed(ops.bitwise_xor(keys[:, None], salts(purpose, count)))


def uniform_at(keys: Tensor, positions: Tensor, purpose: str) -> Tensor:
    """As `uniform_from_keys`, with a draw for each int32 in a matrix of `positions`.

    The result has the shape `(len(keys), *positions.shape)`, which may be unknown.
    """
    salted = ops.bitwise_xor(keys, np.int32(salt(purpose)))
    spaced = ops.convert_to_tensor(positions) * (0x9E3779B9 - 2**32)
    return _hashed(ops.bitwise_xor(salted[:, None, None], spaced))


def to_normal(uniform: Tensor) -> Tensor:
    """Turns these draws into standard normal ones. They stay within ±5.5."""
    return math.sqrt(2) * ops.erfinv(2 * uniform - 1 + 1 / RESOLUTION)


def dirichlet_from_keys(
    keys: Tensor, alpha: Tensor, count: int, purpose: str
) -> Tensor:
    """Float32 `(len(keys), count)` from a symmetric Dirichlet distribution.

    For a `count` of 2, each column is Beta(alpha, alpha). Keras's samplers do not
    compile. This is Marsaglia and Tsang's, with a fixed number of rounds that all
    fail less than once in 1e10 draws, and in logarithms, since a small `alpha` would
    underflow.
    """
    rounds = GAMMA_DRAWS // 2
    draws = uniform_from_keys(keys, count * GAMMA_DRAWS, purpose)
    draws = ops.reshape(draws, (-1, count, GAMMA_DRAWS))
    x, logs = to_normal(draws[..., :rounds]), ops.log(1 - draws[..., rounds:])
    d = alpha + 2 / 3
    log_v = 3 * ops.log(ops.maximum(1 + x * ops.rsqrt(9 * d), 1e-12))
    accepted = logs[..., :rounds] < x * x / 2 + d * (1 - ops.exp(log_v) + log_v)
    first = ops.argmax(ops.cast(accepted, "int32"), axis=-1)
    log_v = ops.sum(log_v * ops.one_hot(first, rounds), axis=-1)
    # That was a gamma draw for alpha + 1, and the last draw brings it down to alpha.
    return ops.softmax(log_v + logs[..., rounds] / alpha, axis=-1)


def _needs_unsigned() -> bool:
    """Without XLA, TensorFlow has a GPU send int32 to the CPU to compute with it."""
    return tensorflow_glue.is_backend() and not tensorflow_glue.in_xla()


def product_is_low(left: Tensor, right: Tensor, probability: Tensor) -> Tensor:
    """Whether the overflowing product of int32 keys lies in that share of all int32."""
    quarter = ops.minimum(ops.cast(probability * 2**30, "int32"), 2**30 - 1)
    if not _needs_unsigned():
        return left * right < (quarter - 2**29) * 4
    left, right, quarter = (tf.bitcast(x, tf.uint32) for x in (left, right, quarter))
    return left * right + 2**31 < quarter * 4


def _hashed(bits: Tensor) -> Tensor:
    """Float32 in [0, 1) from int32."""
    is_unsigned = _needs_unsigned()
    bits = tf.bitcast(bits, tf.uint32) if is_unsigned else bits

    def shifted(bits: Tensor, by: int) -> Tensor:
        if is_unsigned:
            return tf.bitwise.right_shift(bits, by)
        return ops.bitwise_and(ops.right_shift(bits, by), 2 ** (32 - by) - 1)

    for by, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        factor = factor if is_unsigned else factor - 2**32
        bits = (bits ^ shifted(bits, by)) * factor
    bits ^= shifted(bits, 16)
    return ops.cast(shifted(bits, 8), "float32") * (1 / RESOLUTION)


class Draws:
    """A sequence of draws that is a pure function of one seed tensor.

    All of them derive from `randint`, the one Keras distribution that gives the
    same values with and without XLA.

    Args:
        generator: Any generator. `keras.random` takes no tensor as a seed, so
            this one's state is shadowed during each draw; it never changes.
        seed: Two integers.
    """

    def __init__(self, generator: keras.random.SeedGenerator, seed: Tensor) -> None:
        self._generator = generator
        self._state = seed
        # Seeds of successive calls differ by one, and so do the states of
        # successive draws. Hashing keeps the two sequences apart.
        self._state = self._randint((2,), _KEYS)

    @classmethod
    def next(cls, generator: keras.random.SeedGenerator) -> "Draws":
        """Advances a layer's generator. Each replica gets draws of its own."""
        return cls(generator, tensorflow_glue.fold_in_replica(generator.next()))

    def _randint(self, shape: Sequence[Any], high: int, low: int = 0) -> Tensor:
        state = self._generator.state
        mapping = [(state, self._state)]
        with keras.StatelessScope(mapping, initialize_variables=False) as scope:
            values = keras.random.randint(shape, low, high, seed=self._generator)
        self._state = scope.get_current_value(state)
        return values

    def keys(self, count: Any) -> Tensor:
        """A positive int32 per example, for `uniform_from_keys`."""
        return self._randint((count,), 2**31 - 1, low=1)

    def uniform(self, shape: Sequence[Any]) -> Tensor:
        """Float32 values in [0, 1)."""
        return ops.cast(self._randint(shape, RESOLUTION), "float32") * (1 / RESOLUTION)

    def between(self, count: Any, ranges: Sequence[Sequence[float]]) -> Tensor:
        """Float32 `(count, len(ranges))`, each column uniform in its range."""
        low, high = np.array(ranges, "float32").T
        # The clip keeps XLA from fusing the two roundings into one.
        return ops.clip(self.uniform((count, len(low))) * (high - low), 0, np.inf) + low

    def below(self, shape: Sequence[Any], count: Tensor) -> Tensor:
        """Int32 values from 0 to `count - 1`. `count` may be a tensor."""
        return self._randint(shape, _KEYS) % count

    def chance(self, shape: Sequence[Any], probability: Tensor) -> Tensor:
        """Booleans, true with a `probability` that may be a tensor."""
        return self.uniform(shape) < probability

    def many_chances(self, shape: Sequence[Any], probability: Tensor) -> Tensor:
        """As `chance`, but faster under XLA for a large mask.

        It draws one key per row and one per column, and hashes each pair.
        """
        rows = self._randint((*shape[:-1], 1), 2**31 - 1)
        columns = self._randint((shape[-1],), 2**31 - 1)
        return _hashed(ops.bitwise_xor(rows, columns)) < probability
