"""What Keras has no portable call for: tracing state, replicas and warnings."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

import keras

from keras_hidden._core import compat
from keras_hidden._core.lazy import has_tensorflow, tf
from keras_hidden._core.model import overrides
from keras_hidden._core.typing import Tensor

if TYPE_CHECKING:
    from keras_hidden._core.devices import Counter

Function = TypeVar("Function", bound=Callable[..., object])


def is_backend() -> bool:
    return keras.backend.backend() == "tensorflow"


def is_tensor(value: Any) -> bool:
    """Whether it is one of TensorFlow's, whatever the backend."""
    return has_tensorflow() and tf.is_tensor(value)


def is_ragged(value: Any) -> bool:
    return has_tensorflow() and isinstance(value, tf.RaggedTensor)


def is_dataset(value: Any) -> bool:
    return has_tensorflow() and isinstance(value, tf.data.Dataset)


def in_graph() -> bool:
    """Whether TensorFlow is tracing, as it does for tf.data on every backend."""
    return has_tensorflow() and not tf.executing_eagerly()


def in_dataset() -> bool:
    """Whether tf.data is tracing."""
    return in_graph() and any(compat.enclosing_functions())


def directly_in_dataset() -> bool:
    """As `in_dataset`, but not in a `tf.function`, which may also run elsewhere."""
    return in_graph() and any(compat.enclosing_functions()[:1])


def in_xla() -> bool:
    return in_graph() and compat.in_xla()


def one_variable_name() -> contextlib.AbstractContextManager[None]:
    """Has the variables that this thread makes share one name within TensorFlow.

    It keeps 50 kB of kernels for each name that it has seen, and the only public way
    to free them restarts the random ops of the whole process.
    """

    def create(make: Callable[..., Any], **options: Any) -> Any:
        # With the slash at its end, no scope is put before the name.
        return make(**{**options, "name": "variable/"})

    if not is_backend():
        return contextlib.nullcontext()
    return tf.variable_creator_scope(create)


def strategy_scope(model: keras.Layer) -> contextlib.AbstractContextManager[Any]:
    """The scope of the strategy under which a model was made, if any."""
    strategy = getattr(model, "distribute_strategy", None)
    return strategy.scope() if strategy else contextlib.nullcontext()


def outside_graphs() -> contextlib.AbstractContextManager[None]:
    """Tensors made in here outlive the function that is being traced."""
    return tf.init_scope() if has_tensorflow() else contextlib.nullcontext()


def without_autograph(function: Function) -> Function:
    """Spares a function and all it calls seconds of source rewriting per trace."""
    if has_tensorflow():
        return tf.autograph.experimental.do_not_convert(function)

    @functools.wraps(function)
    def deferred(*args: Any, **kwargs: Any) -> Any:
        plain = without_autograph(function) if has_tensorflow() else function
        return plain(*args, **kwargs)

    return cast(Function, deferred)


def as_graph(function: Callable[..., Any], specs: Any = None) -> Callable[..., Any]:
    """On TensorFlow, a function of arrays as a graph; with `specs`, just one."""
    if not is_backend():
        return function
    return tf.function(function, specs, autograph=False)


def eager_functions(is_on: bool = True) -> overrides.Override:
    """Has this thread run `tf.function`s as plain Python, or not, for the duration."""
    if not is_backend():
        return contextlib.nullcontext()
    return overrides.replaced(*compat.eager_switch(), is_on)


def map_examples(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Loops over a batch. The results have the dtype and shape of `tensors[0]`."""
    if not is_backend():
        return keras.ops.map(lambda example: function(*example), tensors)
    # `keras.ops.map` would trace the function a second time to learn this spec.
    spec = tf.TensorSpec(tensors[0].shape[1:], tensors[0].dtype)

    def loop() -> Tensor:
        return tf.map_fn(
            lambda example: function(*example), tensors, fn_output_signature=spec
        )

    if spec.shape.is_fully_defined():
        return loop()
    # `map_fn` cannot stack no results whose shape it does not know.
    return tf.cond(tf.shape(tensors[0])[0] > 0, loop, lambda: tensors[0])


def _replica_context() -> Any:
    """`None` unless this is one of several replicas."""
    context = tf.distribute.get_replica_context() if is_backend() else None
    return context if context and context.num_replicas_in_sync > 1 else None


def fold_in_replica(seed: Tensor) -> Tensor:
    """Offsets a seed by the replica id; mirrored generators hold equal states."""
    if (context := _replica_context()) is None:
        return seed
    replica = tf.cast(context.replica_id_in_sync_group, seed.dtype)
    return seed + replica * tf.constant([1_000_003, 0], seed.dtype)


def replicas() -> int:
    """How many replicas sum their gradients."""
    return tf.distribute.get_strategy().num_replicas_in_sync if is_backend() else 1


def gather_replicas(tensor: Tensor) -> Tensor:
    """The rows of all replicas, so that each can make the same update."""
    context = _replica_context()
    return tensor if context is None else context.all_gather(tensor, axis=0)


def overrides_in_merge_calls() -> overrides.Override:
    """Takes a replica's overrides along to the thread that updates the weights."""

    def merge(merge_call: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        run = contextvars.copy_context().run
        in_context = without_autograph(lambda *a, **k: run(function, *a, **k))
        return merge_call(in_context, *args, **kwargs)

    if not (is_backend() and tf.distribute.has_strategy()):
        return contextlib.nullcontext()
    context = tf.distribute.get_replica_context()
    return overrides.intercepted(context, merge, "merge_call")


def print_once(condition: Tensor, message: str, printed: Counter) -> None:
    """Writes a warning to stderr the first time a running graph meets `condition`."""

    def write() -> Tensor:
        return tf.print(f"WARNING: {message}", output_stream=sys.stderr)

    tf.cond(condition, lambda: tf.cond(printed.next() == 0, write, tf.no_op), tf.no_op)


def warn_if(condition: Tensor, message: str, printed: Counter) -> None:
    """Warns now, or once when the graph runs. XLA cannot write, and stays silent."""
    if in_graph() and tf.is_symbolic_tensor(condition):
        if not in_xla():
            print_once(condition, message, printed)
    elif condition:
        warnings.warn(message, stacklevel=3)


def with_sides_checked(images: Tensor, axes: int) -> Tensor:
    """A batch that, in a running graph, is refused if a side of its examples is 0."""
    if not in_graph() or in_xla() or None not in tuple(images.shape)[-axes:]:
        return images
    has_pixels = tf.reduce_all(tf.shape(images)[-axes:] > 0)
    check = tf.debugging.Assert(has_pixels, ["Images must not be empty."])
    with tf.control_dependencies([check]):
        return tf.identity(images)


def require(condition: Tensor, message: str) -> None:
    """Raises now, or when the graph runs if only then is the condition known."""
    if in_graph() and tf.is_symbolic_tensor(condition):
        tf.debugging.Assert(condition, [message])
    elif not condition:
        raise ValueError(message)
