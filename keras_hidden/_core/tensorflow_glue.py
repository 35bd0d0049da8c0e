"""What Keras has no portable call for: tracing state, replicas and counters."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras
import tensorflow as tf

from keras_hidden._core.typing import Tensor

Function = TypeVar("Function", bound=Callable[..., object])

_PHILOX_STEP = 256


def is_backend() -> bool:
    return keras.backend.backend() == "tensorflow"


def in_graph() -> bool:
    """Whether TensorFlow is tracing, as it does for tf.data on every backend."""
    return not tf.executing_eagerly()


def in_dataset() -> bool:
    """Whether tf.data is tracing, which shows only in the name of its graph."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "building_function", False):
        if graph.name.startswith("Dataset_"):
            return True
        graph = graph.outer_graph
    return False


def directly_in_dataset() -> bool:
    """As `in_dataset`, but not in a `tf.function`, which may also run elsewhere."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return getattr(graph, "name", "").startswith("Dataset_")


def in_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def sources_read_once(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Those that it was made from, unless it repeats them. No public call tells."""
    return [] if "Repeat" in type(dataset).__name__ else dataset._inputs()


def drop_cached_kernels() -> None:
    """Frees the 50 kB that TensorFlow keeps for each variable name that it has seen.

    Setting the global seed, here to what it was, is the one public call that does so
    and leaves Keras's settings alone.
    """
    tf.random.set_seed(tf.compat.v1.get_seed(None)[0])


def outside_graphs() -> contextlib.AbstractContextManager[None]:
    """Tensors made in here outlive the function that is being traced."""
    return tf.init_scope()


def without_autograph(function: Function) -> Function:
    """Spares a function and all it calls seconds of source rewriting per trace."""
    return tf.autograph.experimental.do_not_convert(function)


def as_graph(function: Callable[..., Any], specs: Any = None) -> Callable[..., Any]:
    """On TensorFlow, a function of arrays as a graph; with `specs`, just one."""
    if not is_backend():
        return function
    return tf.function(function, specs, autograph=False)


@contextlib.contextmanager
def eager_functions() -> Iterator[None]:
    """Runs the user's `tf.function`s as plain Python for the duration."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


def map_examples(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Loops over a batch. The results have the dtype and shape of `tensors[0]`."""
    if not is_backend():
        return keras.ops.map(lambda example: function(*example), tensors)
    # `keras.ops.map` would trace the function a second time to learn this spec.
    spec = tf.TensorSpec(tensors[0].shape[1:], tensors[0].dtype)
    return tf.map_fn(
        lambda example: function(*example), tensors, fn_output_signature=spec
    )


def fold_in_replica(seed: Tensor) -> Tensor:
    """Offsets a seed by the replica id; mirrored generators hold equal states."""
    context = tf.distribute.get_replica_context() if is_backend() else None
    if context is None or context.num_replicas_in_sync == 1:
        return seed
    replica = tf.cast(context.replica_id_in_sync_group, seed.dtype)
    return seed + replica * tf.constant([1_000_003, 0], seed.dtype)


def replicas() -> int:
    """How many replicas sum their gradients."""
    return tf.distribute.get_strategy().num_replicas_in_sync if is_backend() else 1


def gather_replicas(tensor: Tensor) -> Tensor:
    """The rows of all replicas, so that each can make the same update."""
    context = tf.distribute.get_replica_context() if is_backend() else None
    if context is None or context.num_replicas_in_sync == 1:
        return tensor
    return context.all_gather(tensor, axis=0)


class Counter:
    """Counts 0, 1, 2, ... eagerly, in graphs and under XLA, atomically.

    `assign_add` followed by a read would hand two threads of a parallel `map`
    the same number. The op that advances a Philox state holds the variable's
    lock throughout, and returns the state from before.
    """

    def __init__(self, device: str | None = None) -> None:
        with tf.init_scope(), tf.device(device):
            variable = tf.Variable([0, 0, 0], dtype=tf.int64, trainable=False)
        # Within a strategy's scope the variable is mirrored; one copy is enough.
        strategy = tf.distribute.get_strategy()
        self._state = strategy.experimental_local_results(variable)[0]

    def next(self) -> Tensor:
        before = tf.raw_ops.RngReadAndSkip(
            resource=self._state.handle,
            alg=tf.constant(tf.random.Algorithm.PHILOX.value, tf.int32),
            delta=tf.constant(1, tf.uint64),
        )
        return before[0] // _PHILOX_STEP

    def set(self, count: int) -> None:
        """Makes `count` the next number."""
        self._state.assign([count * _PHILOX_STEP, 0, 0])


def print_once(condition: Tensor, message: str, printed: Counter) -> None:
    """Writes a warning to stderr the first time a running graph meets `condition`."""

    def write() -> Tensor:
        return tf.print(f"WARNING: {message}", output_stream=sys.stderr)

    tf.cond(condition, lambda: tf.cond(printed.next() == 0, write, tf.no_op), tf.no_op)


def require(condition: Tensor, message: str) -> None:
    """Raises now, or when the graph runs if only then is the condition known."""
    if tf.is_symbolic_tensor(condition):
        tf.debugging.Assert(condition, [message])
    elif not condition:
        raise ValueError(message)
