"""Keeps what tf.data reads on the CPU, when the default device is another."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator
from concurrent import futures
from typing import Any

import keras
import numpy as np

from keras_hidden._core import compat
from keras_hidden._core.lazy import has_tensorflow, tf
from keras_hidden._core.model import overrides
from keras_hidden._core.tensorflow_glue import in_dataset, in_xla, is_backend
from keras_hidden._core.typing import Tensor

_PHILOX_STEP = 256


def host_variable(value: Any, dtype: str) -> Any:
    """A variable on the first CPU, where tf.data runs, whatever scope this is in."""

    def make() -> Any:
        with tf.init_scope(), tf.device("CPU:0"):
            return tf.Variable(value, dtype=dtype, trainable=False)

    if not tf.distribute.has_strategy():
        return make()
    # A strategy's scope would mirror it, but holds for this thread only.
    with futures.ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


def current_device() -> str:
    """Where TensorFlow would now make a weight, or compile a function."""
    with tf.init_scope():
        return str(tf.identity(0.0).device)


def is_host(device: str) -> bool:
    place = tf.DeviceSpec.from_string(device)
    return (place.device_type, place.device_index) == ("CPU", 0)


def shares_gpu_memory() -> bool:
    """Whether the backend leaves a GPU's memory to others until it needs it."""
    if keras.backend.backend() == "jax":
        import jax

        reserves = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
        return jax.default_backend() == "cpu" or reserves.lower() in ("false", "0")
    if not is_backend() or os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true":
        return True
    gpus = tf.config.get_visible_devices("GPU")
    return all(map(tf.config.experimental.get_memory_growth, gpus))


def on_host() -> contextlib.AbstractContextManager[Any]:
    """Puts TensorFlow's ops on the CPU, unless XLA compiles them for another device."""
    if not is_backend() or in_xla() or in_dataset():
        return contextlib.nullcontext()
    return tf.device("CPU:0")


@contextlib.contextmanager
def datasets_for_the_host() -> Iterator[None]:
    """The functions that this thread gives tf.data in here use nothing but the CPU.

    Any other is placed and optimized again for each iterator, and so for each epoch,
    which takes from 10 ms to a tenth of a second per function.
    """
    with overrides.changed(*compat.function_attributes(), compat.for_one_device):
        yield


class HostCopy:
    """Lets tf.data read a weight that may be on a GPU, from a copy on the CPU."""

    def __init__(self, weight: keras.Variable) -> None:
        # In a function, so that nothing takes the weight for a second one.
        self._weight, self._copy = lambda: weight, None

    def read(self) -> Tensor:
        weight = self._weight()
        if not (is_backend() and in_dataset()) or is_host(weight.value.device):
            return keras.ops.convert_to_tensor(weight)
        if self._copy is None:
            self._copy = host_variable(np.zeros(weight.shape), weight.dtype)
        self.refresh()
        return tf.convert_to_tensor(self._copy)

    def refresh(self) -> None:
        """To be called when the weight has changed."""
        if self._copy is not None:
            with tf.init_scope():
                self._copy.assign(self._weight().numpy())


class Counter:
    """Counts 0, 1, 2, ... eagerly, in graphs and under XLA, atomically.

    `assign_add` followed by a read would hand two threads of a parallel `map`
    the same number. The op that advances a Philox state holds the variable's
    lock throughout, and returns the state from before.

    Args:
        device: Where it is kept, if not on the CPU. XLA reads only its own device.
    """

    def __init__(self, device: str | None = None) -> None:
        self._device, self._state = device, None
        # Until TensorFlow is imported there is no graph, and Python can count.
        self._count = itertools.count()
        if has_tensorflow():
            self._variable()

    def _variable(self) -> Any:
        if self._state is not None:
            return self._state
        start = [next(self._count) * _PHILOX_STEP, 0, 0]
        if self._device is None:
            self._state = host_variable(start, "int64")
            return self._state
        with tf.init_scope(), tf.device(self._device):
            variable = tf.Variable(start, dtype=tf.int64, trainable=False)
        # Within a strategy's scope the variable is mirrored; one copy is enough.
        strategy = tf.distribute.get_strategy()
        self._state = strategy.experimental_local_results(variable)[0]
        return self._state

    def _advance(self, by: int) -> Tensor:
        before = tf.raw_ops.RngReadAndSkip(
            resource=self._variable().handle,
            alg=tf.constant(tf.random.Algorithm.PHILOX.value, tf.int32),
            delta=tf.constant(by, tf.uint64),
        )
        return before[0] // _PHILOX_STEP

    def next(self) -> Tensor:
        return self._advance(1) if has_tensorflow() else next(self._count)

    def upcoming(self) -> Tensor:
        """What `next` would give."""
        return self._advance(0)

    def set(self, count: Any) -> None:
        """Makes `count` the next number."""
        step = tf.constant([_PHILOX_STEP, 0, 0], tf.int64)
        self._variable().assign(step * count)


class CountersByDevice:
    """A `Counter` on the CPU, and one for each other device that XLA compiles for."""

    def __init__(self) -> None:
        self._on_host = Counter()
        self._in_use: dict[str, Counter] = {}

    def next(self) -> tuple[int, Tensor]:
        """The counter's number, in the order of first use, and its next count."""
        device = current_device() if in_xla() and not in_dataset() else ""
        if not device or is_host(device):
            device = ""
        if device not in self._in_use:
            self._in_use.setdefault(
                device, Counter(device) if device else self._on_host
            )
        return list(self._in_use).index(device), self._in_use[device].next()
