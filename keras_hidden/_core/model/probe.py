"""One eager pass through any model, stopping at chosen layers on the way.

A visitor sees a layer just before its first call, and may run it and change its
weights; the pass then goes on with the changed layer. So visiting every layer in
order costs a constant number of forward passes, however deep the model.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import compat, tensorflow_glue
from keras_hidden._core.arrays import as_array, as_tensors
from keras_hidden._core.model import (
    kernel_layout,
    layer_kinds,
    overrides,
    substitution,
    walk,
)
from keras_hidden._core.model.substitution import Substitutes
from keras_hidden._core.typing import Layer, Tensor


def tapped(layer: Layer, function: Callable[[Tensor], Tensor]) -> overrides.Override:
    """Sends a layer's pre-activation through `function`, for the duration."""

    def tap(activation: Any) -> Callable[[Tensor], Tensor]:
        def tapping(z: Tensor) -> Tensor:
            return activation(function(z)) if activation else function(z)

        # An ensemble reads from it what a member puts out.
        tapping.__name__ = getattr(activation, "__name__", "tapping")
        return tapping

    return overrides.changed(layer, "activation", tap)


def apart(model: Layer) -> overrides.Override:
    """Keeps this thread's calls of a model apart from those of other threads.

    During a call, Keras stores losses and recurrent dropout masks on the layers.
    """
    return overrides.separate(
        (layer, name, value)
        for layer in walk.all_layers(model)
        for name, value in compat.call_state(layer).items()
    )


class Draft:
    """Changes to weights, which reach the model only if the block ends without error.

    Within the block, layers compute with the changed values. Whatever else they
    update there, such as moving statistics and seed states, is discarded.
    """

    def __init__(self, collect_losses: bool = False) -> None:
        self._collect_losses = collect_losses

    def __enter__(self) -> "Draft":
        self._changed: dict[int, keras.Variable] = {}
        self._scope = keras.StatelessScope(None, self._collect_losses).__enter__()
        return self

    def __exit__(self, error_type: type | None, *details: Any) -> None:
        self._scope.__exit__(error_type, *details)
        if error_type is None:
            for variable in self._changed.values():
                variable.assign(self._scope.get_current_value(variable))

    def read(self, variable: keras.Variable) -> np.ndarray:
        return as_array(substitution.read(variable)).astype("float64")

    def write(self, variable: keras.Variable, value: np.ndarray) -> None:
        # No cast to `variable.dtype`: within a mixed-precision layer that is float16.
        variable.assign(value)
        self._changed[id(variable)] = variable

    def snapshot(self) -> Substitutes:
        """The changed variables with their present values, for `restore`."""
        return [(v, self._scope.get_current_value(v)) for v in self._changed.values()]

    def restore(self, snapshot: Substitutes) -> None:
        for variable, value in snapshot:
            variable.assign(value)

    def scope(self, substitutes: Sequence[Any] = ()) -> keras.StatelessScope:
        """A block that sees the draft and `substitutes`, and leaves no trace in it."""
        return keras.StatelessScope([*self.snapshot(), *substitutes])


@dataclasses.dataclass(frozen=True)
class Visit:
    """A layer that the pass has reached.

    Attributes:
        layer: The layer.
        inputs: Its first argument.
        mask: The Keras mask on `inputs`, or `None`.
        run: Computes the layer's output with its present weights.
        steps: Within a masked `TimeDistributed`, which of all examples' time steps
            are the rows of `inputs`.
    """

    layer: Layer
    inputs: Tensor
    mask: Tensor | None
    run: Callable[[], Tensor]
    steps: np.ndarray | None = None

    def unpadded(self, values: np.ndarray) -> np.ndarray:
        """Leaves out masked positions, if `values` starts with the mask's axes."""
        if self.mask is None or values.shape[: self.mask.ndim] != self.mask.shape:
            return values
        return values[as_array(self.mask).astype(bool)]


class MaskReader(Layer):
    """Receives a tensor's mask the public way: as an argument."""

    def __init__(self) -> None:
        super().__init__(autocast=False, name="mask_reader")
        self.supports_masking = True
        self.built = True

    def call(self, inputs: Tensor, mask: Tensor = None, *, found: Any) -> Tensor:
        found(mask)
        return inputs

    def read(self, inputs: Any) -> Tensor | None:
        masks: list[Tensor] = []
        if ops.is_tensor(inputs):
            self(inputs, found=masks.append)
        return masks[0] if masks else None


def has_call(model: Layer) -> bool:
    """A GAN or a VAE often has only a `train_step`."""
    return type(model).call is not keras.Model.call


def _check_callable(model: Layer) -> None:
    if not has_call(model):
        inner = [x.name for x in model.layers if isinstance(x, keras.Model)]
        raise TypeError(
            f"`model` must have a `call` method, and {type(model).__name__} has none. "
            f"Give it one, or pass a model that it holds: {inner}."
        )


def build(model: Layer, inputs: Any) -> None:
    """Creates the weights of a model that has not been called yet.

    Here and in `run`, a task's `inputs` must have passed its preprocessor.
    """
    _check_callable(model)
    if all(layer.built for layer in walk.all_layers(model)):
        return
    with tensorflow_glue.strategy_scope(model), apart(model):
        model(as_tensors(tree.map_structure(lambda x: x[:2], inputs)), training=False)


def run(
    model: Layer,
    inputs: Any,
    layers: Iterable[Layer] = (),
    visitor: Callable[[Visit], None] = lambda visit: None,
    *,
    every_call: bool = False,
    by_batch: Iterable[Layer] | None = None,
    finish: Callable[[Any], Any] = lambda outputs: outputs,
) -> Any:
    """Calls a built model, and `visitor` for each of `layers` that it reaches.

    A shared layer is visited at its first call, or at each with `every_call`. The
    outputs pass `finish`, while the model still has the `losses` of this call.

    Dropout and augmentation are off, but batch normalization uses the batch's own
    statistics, as it will in training: in all layers, or in those of `by_batch`. Call
    this within a `Draft`, which keeps the moving statistics as they are.
    """
    _check_callable(model)
    everything = walk.all_layers(model)
    traversal = _Traversal(layers, visitor, every_call)
    with contextlib.ExitStack() as stack:
        stack.enter_context(tensorflow_glue.eager_functions())
        stack.enter_context(apart(model))
        for layer in everything if by_batch is None else by_batch:
            if layer_kinds.uses_batch_statistics(layer) and layer.trainable:
                for override in layer_kinds.normalizing_by_batch(layer):
                    stack.enter_context(override)
        for layer in everything:
            if _needs_xla(layer):
                stack.enter_context(overrides.intercepted(layer, _with_functions))
            if isinstance(layer, keras.layers.TimeDistributed):
                function = functools.partial(traversal.all_steps_at_once, layer.layer)
                stack.enter_context(overrides.intercepted(layer, function))
            if id(layer) in traversal.pending:
                function = functools.partial(traversal.visit, layer)
                stack.enter_context(overrides.intercepted(layer, function))
        return finish(model(as_tensors(inputs), training=False))


def _needs_xla(layer: Layer) -> bool:
    """On a CPU, TensorFlow has these convolutions only within a compiled function."""
    is_first = getattr(layer, "data_format", None) == "channels_first"
    is_special = is_first or getattr(layer, "groups", 1) != 1
    return is_special and isinstance(layer, kernel_layout.LINEAR)


def _with_functions(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with tensorflow_glue.eager_functions(False):
        return call(*args, **kwargs)


class _Traversal:
    """The state of one `run`."""

    def __init__(
        self, layers: Iterable[Layer], visitor: Callable[[Visit], None], repeats: bool
    ) -> None:
        self.pending = set(map(id, layers))
        self._visitor = visitor
        self._repeats = repeats
        self._masks = MaskReader()
        self._steps: np.ndarray | None = None

    def visit(self, layer: Layer, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if id(layer) in self.pending:
            if not self._repeats:
                self.pending.remove(id(layer))
            first = args[0] if args else next(iter(kwargs.values()))
            mask = kwargs.get("mask")
            mask = mask if ops.is_tensor(mask) else self._masks.read(first)
            rerun = functools.partial(call, *args, **kwargs)
            self._visitor(Visit(layer, first, mask, rerun, self._steps))
        return call(*args, **kwargs)

    def all_steps_at_once(
        self, inner: Layer, call: Any, inputs: Tensor, mask: Any = None, **_: Any
    ) -> Tensor:
        """Stands in for `TimeDistributed`, which would show a visitor one step only."""
        count, steps, *rest = inputs.shape
        merged = ops.reshape(inputs, (count * steps, *rest))
        if mask is not None and mask.ndim == 2 and self.pending:
            # Visitors see the real steps; the model goes on with all of them.
            self._steps = as_array(mask).astype(bool).ravel()
            inner(ops.take(merged, np.flatnonzero(self._steps), axis=0), training=False)
            pending, self.pending, self._steps = self.pending, set(), None
            outputs = inner(merged, training=False)
            self.pending = pending
        else:
            outputs = inner(merged, training=False)
        return ops.reshape(outputs, (count, steps, *outputs.shape[1:]))
