"""A differentiable loop over time that compiles on every backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from keras import ops, tree

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor

Tensors: TypeAlias = dict[str, Tensor]
Step: TypeAlias = Callable[[list[Tensor], Tensors], tuple[list[Tensor], Tensors]]

# Far above any gradient that is of use, and low enough for its square to be finite.
_GRADIENT_LIMIT = 1e9


def scan(
    step: Step, states: list[Tensor], inputs: Tensors, unroll: bool = False
) -> tuple[list[Tensor], Tensors]:
    """Runs `states, outputs = step(states, inputs at t)` along axis 0.

    On TensorFlow `keras.ops.scan` has no gradient under XLA, and its outputs must
    have the shapes of its states.

    Returns:
        The last states, and the stacked outputs.
    """
    if not unroll and not tensorflow_glue.is_backend():
        return ops.scan(step, states, inputs)
    if not unroll and tensorflow_glue.in_graph():
        return _while_loop(step, states, inputs)
    outputs = []
    for row in zip(*map(ops.unstack, inputs.values()), strict=True):
        states, output = step(states, dict(zip(inputs, row, strict=True)))
        outputs.append(output)
    return states, tree.map_structure(lambda *rows: ops.stack(rows), *outputs)


@ops.custom_gradient
def limit_gradient(state: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
    """The identity, but a gradient that grows at every step cannot overflow."""

    def backward(*arguments: Tensor, upstream: Tensor = None) -> Tensor:
        upstream = arguments[0] if upstream is None else upstream
        return ops.clip(upstream, -_GRADIENT_LIMIT, _GRADIENT_LIMIT)

    return state, backward


def _while_loop(
    step: Step, states: list[Tensor], inputs: Tensors
) -> tuple[list[Tensor], Tensors]:
    first = next(iter(inputs.values()))
    length = first.shape[0] or tf.shape(first)[0]

    def array(example: Tensor) -> tf.TensorArray:
        return tf.TensorArray(example.dtype, length, element_shape=example.shape)

    # This step only tells the outputs' shapes; it is pruned from the graph.
    row = {name: values[0] for name, values in inputs.items()}
    states_after, examples = step(states, row)
    sources = {name: array(row[name]).unstack(inputs[name]) for name in inputs}
    states = [
        tf.ensure_shape(before, after.shape)
        for before, after in zip(states, states_after, strict=True)
    ]

    def body(time: Tensor, states: list[Tensor], sinks: Any) -> tuple[Any, ...]:
        after, outputs = step(states, {k: v.read(time) for k, v in sources.items()})
        sinks = {name: sinks[name].write(time, outputs[name]) for name in sinks}
        return time + 1, after, sinks

    _, states, sinks = tf.while_loop(
        lambda time, *_: time < length,
        body,
        (0, states, {name: array(example) for name, example in examples.items()}),
        maximum_iterations=length,
    )
    return states, {
        name: tf.ensure_shape(sink.stack(), [first.shape[0], *examples[name].shape])
        for name, sink in sinks.items()
    }
