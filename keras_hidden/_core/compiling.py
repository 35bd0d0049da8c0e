"""Runs a batched kernel under XLA without a compile for every shape it meets.

XLA compiles once per input shape, which takes up to seconds. So on TensorFlow:

- Batches go through in chunks of a fixed size. Any batch size, a short last
  batch included, uses one executable.
- Examples whose size is unknown when tracing run as a plain graph.
- An eager call uses that graph too, until its size has cost about as much time
  as a compile would.
- A large photograph is always compiled: a plain graph keeps each step's result, which
  takes some forty times the image.

Outside tf.data, XLA is asked for and not demanded. A device that has none, such as
Apple's GPU, runs the plain graph.

Executables are keyed on the kernel, not on its caller, so layers share them.

A kernel must not slice or index (`x[i]`, `ops.slice`) at a position that comes from
its tensors: TensorFlow would make those tensors constants, and compile again for
every batch. `ops.take` and `ops.slice_update` are safe.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor

Kernel = Callable[..., Tensor]
Options = tuple[tuple[str, Hashable], ...]
Specs = tuple[Any, ...]  # Of `tf.TensorSpec`.

_CHUNK_VALUES = 2**23
_CHUNK_EXAMPLES = 128
# Eager work is counted in values; an example's fixed cost is worth this many.
_EXAMPLE_OVERHEAD = 2**14
_WORTH_A_COMPILE = 2**26
_LARGE_EXAMPLE = 2**24


class _Xla(enum.Enum):
    OFF = enum.auto()
    ASKED_FOR = enum.auto()
    DEMANDED = enum.auto()


def run(
    kernel: Kernel,
    *tensors: Tensor,
    shared: Sequence[Tensor] = (),
    in_chunks: bool = True,
    **options: Hashable,
) -> Tensor:
    """Computes `kernel(*tensors, *shared, **options)`.

    Args:
        kernel: A module-level function that treats examples independently, and
            accepts examples whose tensors are all zeros.
        *tensors: The examples, then their parameters; all have the batch first.
        shared: Tensors that hold for all examples.
        in_chunks: Off for a GPU, which cannot keep a loop's uint8 results.
        **options: Python constants.
    """
    fixed = tuple(sorted(options.items()))
    if keras.backend.backend() == "jax":
        return _jax_function(kernel, fixed)(*tensors, *shared)
    if not tensorflow_glue.is_backend() or tensorflow_glue.in_xla():
        return kernel(*tensors, *shared, **options)

    arguments = list(map(tf.convert_to_tensor, (*tensors, *shared)))
    examples, batched = arguments[0], len(tensors)
    specs = tuple(
        tf.TensorSpec([None, *t.shape[1:]] if index < batched else t.shape, t.dtype)
        for index, t in enumerate(arguments)
    )
    count, size = examples.shape[0], examples.shape[1:]
    if not size.is_fully_defined() or not _worth_compiling(kernel, examples):
        loose = tf.TensorSpec([None] * (size.rank + 1), examples.dtype)
        # A second batch of images goes with the first.
        first, *others = specs[:batched]
        others = [loose if size.rank == 2 and s == first else s for s in others]
        specs = (loose, *others, *specs[batched:])
        plain = _function(kernel, fixed, specs, _Xla.OFF)
        if not tensorflow_glue.in_dataset():
            return plain(*arguments)
        is_large = tf.reduce_prod(tf.shape(examples, tf.int64)[1:]) >= _LARGE_EXAMPLE
        compiled = _compiled_per_size(plain, specs)
        return tf.cond(
            is_large, lambda: compiled(*arguments), lambda: plain(*arguments)
        )
    # tf.data would pass over a request, and runs on the CPU, which has XLA.
    xla = _Xla.DEMANDED if tensorflow_glue.in_dataset() else _Xla.ASKED_FOR
    if not in_chunks:
        return _function(kernel, fixed, specs, xla)(*arguments)
    fitting = max(1, _CHUNK_VALUES // max(1, size.num_elements()))
    chunk = 1 if count == 1 else min(_CHUNK_EXAMPLES, 2 ** int(math.log2(fitting)))
    return _chunked_function(kernel, fixed, specs, batched, chunk, xla)(*arguments)


def run_uncompiled(kernel: Kernel, *tensors: Tensor) -> Tensor:
    """For a kernel on a few numbers per example, which is not worth a compile."""
    if keras.backend.backend() == "jax":
        return _jax_function(kernel, ())(*tensors)
    return kernel(*tensors)


@functools.lru_cache(maxsize=1024)
def _eager_work(kernel: Kernel, size: tuple[int, ...]) -> list[int]:
    return [0]


def _worth_compiling(kernel: Kernel, examples: Tensor) -> bool:
    if tensorflow_glue.in_graph():
        return True
    count, *size = examples.shape
    work = _eager_work(kernel, tuple(size))
    work[0] += count * (math.prod(size) + _EXAMPLE_OVERHEAD)
    return work[0] >= _WORTH_A_COMPILE or math.prod(size) >= _LARGE_EXAMPLE


@functools.lru_cache(maxsize=256)
def _jax_function(kernel: Kernel, options: Options) -> Kernel:
    import jax

    return jax.jit(functools.partial(kernel, **dict(options)))


@functools.lru_cache(maxsize=256)
def _function(kernel: Kernel, options: Options, specs: Specs, xla: _Xla) -> Any:
    def call(*tensors: Tensor) -> Tensor:
        return kernel(*tensors, **dict(options))

    call.__name__ = kernel.__name__
    return _traced(call, specs, xla)


@functools.lru_cache(maxsize=256)
def _compiled_per_size(plain: Kernel, specs: Specs) -> Kernel:
    return _traced(lambda *tensors: plain(*tensors), specs, _Xla.DEMANDED)


def _traced(function: Kernel, specs: Specs, xla: _Xla) -> Kernel:
    if xla is _Xla.ASKED_FOR:
        # Inlined, its loops and branches would be taken apart before XLA sees them.
        kept = {"_noinline": True}
        whole = tf.function(function, specs, False, experimental_attributes=kept)

        def asking(*tensors: Tensor) -> Tensor:
            with tf.xla.experimental.jit_scope():
                return whole(*tensors)

        return _traced(asking, specs, _Xla.OFF)
    traced = tf.function(function, specs, False, jit_compile=xla is _Xla.DEMANDED)
    # Traces made during calls would add up to a warning about retracing.
    traced.get_concrete_function()
    return traced


@functools.lru_cache(maxsize=256)
def _chunked_function(
    kernel: Kernel, options: Options, specs: Specs, batched: int, chunk: int, xla: _Xla
) -> Kernel:
    pieces = [tf.TensorSpec([chunk, *s.shape[1:]], s.dtype) for s in specs[:batched]]
    compiled = _function(kernel, options, (*pieces, *specs[batched:]), xla)

    def in_chunks(*arguments: Tensor) -> Tensor:
        tensors, shared = arguments[:batched], arguments[batched:]
        count = tf.shape(tensors[0])[0]

        def one_chunk(start: Tensor, results: tf.TensorArray) -> tuple[Tensor, Any]:
            end = start + chunk
            missing = tf.maximum(end - count, 0)
            padded = [
                tf.ensure_shape(_pad(t[start:end], missing), spec.shape)
                for t, spec in zip(tensors, pieces, strict=True)
            ]
            return end, results.write(start // chunk, compiled(*padded, *shared))

        # One chunk at a time: tf.data already runs several batches at once.
        output = compiled.get_concrete_function().structured_outputs
        shape, chunks = output.shape, -(-count // chunk)
        _, results = tf.while_loop(
            lambda start, _: start < count,
            one_chunk,
            (0, tf.TensorArray(output.dtype, chunks, element_shape=shape)),
            parallel_iterations=1,
        )
        # Stacking copies, even a single chunk.
        whole = tf.cond(
            tf.equal(chunks, 1),
            lambda: results.read(0),
            lambda: tf.reshape(results.stack(), [-1, *shape[1:]]),
        )
        return whole[:count]

    return _traced(in_chunks, specs, _Xla.OFF)


def _pad(tensor: Tensor, missing: Tensor) -> Tensor:
    return tf.pad(tensor, [[0, missing]] + [[0, 0]] * (tensor.shape.rank - 1))
