"""A differentiable loop over time, and the order of a padded batch's steps in it."""

from __future__ import annotations

import contextlib
import dataclasses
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


def with_steps(sequences: Tensor, name: str) -> contextlib.AbstractContextManager[Any]:
    """The block runs only on sequences that have steps. XLA would drop the check."""
    message = (
        f"The batch for layer {name!r} is empty in time: its sequences have no steps. "
        "Leave them out, or pad them to one masked step."
    )
    if sequences.shape[1] == 0:
        raise ValueError(message)
    is_unknown = sequences.shape[1] is None and tensorflow_glue.in_graph()
    if not is_unknown or tensorflow_glue.in_xla():
        return contextlib.nullcontext()
    check = tf.debugging.Assert(tf.shape(sequences)[1] > 0, [message])
    return tf.control_dependencies([check])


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


@dataclasses.dataclass(frozen=True)
class Loop:
    """How a `keras.layers.RNN` runs through time."""

    go_backwards: bool = False
    return_sequences: bool = False
    zero_output_for_mask: bool = False
    unroll: bool = False

    @classmethod
    def of(cls, rnn: Any) -> Loop:
        return cls(*(getattr(rnn, field.name) for field in dataclasses.fields(cls)))


class Timeline:
    """Turns batch-major sequences into the loop's time-major steps, and back.

    Args:
        sequences: `(batch, time, features)`.
        mask: `(batch, time)`, false at padding; or `None`.
        loop: The direction, and which outputs are wanted.
        compact: Whether to move all padding to the end. Step `t` is then every
            sequence's `t`-th real one, wherever and however much it was padded.
        start: `(batch,)`, the steps that each sequence has taken before; or `None`.

    Attributes:
        inputs: `(time, batch, features)`, 0 at padding.
        real: `(time, batch, 1)`, false at padding; or `None`.
        length: The number of steps in the whole sequences, if it is known.
    """

    def __init__(
        self,
        sequences: Tensor,
        mask: Tensor,
        loop: Loop,
        compact: bool,
        start: Tensor = None,
    ) -> None:
        self.loop, self.start, backwards = loop, start, loop.go_backwards
        self.length = (
            sequences.shape[1] if isinstance(sequences.shape[1], int) else None
        )
        self._compact = compact and mask is not None
        self._mask = self.real = None
        if backwards:
            sequences = ops.flip(sequences, axis=1)
        if mask is not None:
            mask = ops.reshape(ops.cast(mask, "bool"), ops.shape(sequences)[:2])
            self._mask = mask = ops.flip(mask, axis=1) if backwards else mask
            self._seen = ops.cumsum(ops.cast(mask, "int32"), axis=1)
            if compact:
                length = ops.shape(mask)[1]
                times = ops.arange(length, dtype="int32")[None]
                order = ops.argsort(ops.where(mask, times, times + length), axis=1)
                sequences = _take_steps(sequences, order)
                mask = times < self._seen[:, -1:]
            sequences = ops.where(mask[:, :, None], sequences, 0)
            self.real = ops.transpose(mask)[:, :, None]
        self.inputs = ops.transpose(sequences, (1, 0, 2))

    def outputs(self, hidden: Tensor, last: Tensor) -> Tensor:
        """Batch-major outputs, from the loop's state after every step or at its end."""
        if not self.loop.return_sequences:
            outputs, steps = last[:, None], slice(-1, None)
        else:
            outputs, steps = ops.transpose(hidden, (1, 0, 2)), slice(None)
            if self._compact:
                outputs = _take_steps(outputs, ops.maximum(self._seen - 1, 0))
        if self._mask is None:
            return outputs
        # Padding repeats the output before it, if there is one, or else is 0.
        has_output = self._mask if self.loop.zero_output_for_mask else self._seen > 0
        return ops.where(has_output[:, steps, None], outputs, 0)


def _take_steps(sequences: Tensor, times: Tensor) -> Tensor:
    """`sequences[b, times[b, t]]`, copying whole rows of features."""
    batch, length, width = ops.shape(sequences)
    starts = ops.arange(batch, dtype="int32")[:, None] * length
    return ops.take(ops.reshape(sequences, (-1, width)), starts + times, axis=0)
