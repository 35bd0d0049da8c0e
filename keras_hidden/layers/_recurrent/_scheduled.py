"""Keras's recurrent layers and cells, with drop rates that a callback can move.

They are subclasses, so they compute and treat padding just as Keras's do.
"""

import contextlib
import functools
from typing import Any

import keras
from keras import layers, ops, tree

from keras_hidden._core import checks, seeds
from keras_hidden._core.model import copying, overrides
from keras_hidden._core.model.layer_kinds import WrapsKernels
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._recurrent._dropout import MaskSource
from keras_hidden.layers._recurrent._steps import Steps

_RATES = ("dropout", "recurrent_dropout")
_register = keras.saving.register_keras_serializable(package="keras_hidden")


class _ScheduledCell(keras.Layer):
    """A mixin for one of Keras's cells. It draws the masks that the cell asks for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._add_sources("forward")

    def _add_sources(self, direction: str) -> None:
        def source(name: str) -> MaskSource | None:
            if not (rate := getattr(self, name)):
                return None
            key = seeds.make_key(f"{direction} {name}", self.seed)
            return MaskSource(rate, key, name=name, trainable=self.trainable)

        self._input_masks, self._state_masks = map(source, _RATES)
        self._dropout_mask = self._recurrent_dropout_mask = None

    def _per_gate(self, source: MaskSource | None, values: Tensor) -> Any:
        """Masks in the form that the cell expects; of ones without a source."""
        count = getattr(self, "dropout_mask_count", None)
        shape = (count or 1, *ops.shape(values))
        dtype = keras.backend.standardize_dtype(values.dtype)
        masks = ops.ones(shape, dtype) if source is None else source.draw(shape, dtype)
        return ops.unstack(masks, count) if count else masks[0]

    def get_dropout_mask(self, step_input: Tensor) -> Any:
        if self._dropout_mask is None and self._input_masks is not None:
            self._dropout_mask = self._per_gate(self._input_masks, step_input)
        return self._dropout_mask

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> Any:
        if self._recurrent_dropout_mask is None and self._state_masks is not None:
            self._recurrent_dropout_mask = self._per_gate(self._state_masks, step_input)
        return self._recurrent_dropout_mask

    def _rates_in_use(self, training: bool | None) -> list[str]:
        sources = (self._input_masks, self._state_masks)
        return [x.name for x in sources if x is not None and x.is_on(training)]

    def _step(self, inputs: Tensor, states: Any, training: bool | None) -> Any:
        in_use = self._rates_in_use(training)
        with contextlib.ExitStack() as stack:
            # `mc_predict` can turn on one rate, but Keras has one flag for both.
            for name in _RATES:
                if in_use and name not in in_use and getattr(self, name):
                    ones = functools.partial(self._per_gate, None)
                    stack.enter_context(
                        overrides.replaced(self, f"get_{name}_mask", ones)
                    )
            return super().call(inputs, states, training=bool(in_use))

    def call(self, inputs: Tensor, states: Any, training: bool = False) -> Any:
        return self._step(inputs, states, training)


@_register
class ScheduledLSTMCell(_ScheduledCell, layers.LSTMCell):
    """Keras's `LSTMCell` with movable rates."""


@_register
class ScheduledGRUCell(_ScheduledCell, layers.GRUCell):
    """Keras's `GRUCell` with movable rates."""


@_register
class ScheduledSimpleRNNCell(_ScheduledCell, layers.SimpleRNNCell):
    """Keras's `SimpleRNNCell` with movable rates."""

    def call(self, sequence: Tensor, states: Any, training: bool = False) -> Any:
        return self._step(sequence, states, training)


class _ScheduledLayer(layers.RNN):
    """A mixin for one of Keras's layers. It schedules the layer's cell."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # These layers take no cell as an argument.
        self.cell.__class__ = _scheduled_cell_class(self.cell.__class__)
        # `Bidirectional` gives both directions the same seed.
        self.cell._add_sources("backward" if self.go_backwards else "forward")

    def inner_loop(
        self, sequences: Tensor, initial_state: Any, mask: Any, training: bool = False
    ) -> Any:
        # On cuDNN the layer drops its inputs by itself.
        training = training or "dropout" in self.cell._rates_in_use(training)
        return super().inner_loop(sequences, initial_state, mask, training)


@_register
class ScheduledLSTM(_ScheduledLayer, layers.LSTM):
    """Keras's `LSTM` with movable rates."""


@_register
class ScheduledGRU(_ScheduledLayer, layers.GRU):
    """Keras's `GRU` with movable rates."""


@_register
class ScheduledSimpleRNN(_ScheduledLayer, layers.SimpleRNN):
    """Keras's `SimpleRNN` with movable rates."""

    def get_config(self) -> dict[str, Any]:
        # Keras 3.15 leaves the seed out.
        return {**super().get_config(), "seed": self.cell.seed}


@_register
class ScheduledConvLSTM1D(_ScheduledLayer, layers.ConvLSTM1D):
    """Keras's `ConvLSTM1D` with movable rates."""


@_register
class ScheduledConvLSTM2D(_ScheduledLayer, layers.ConvLSTM2D):
    """Keras's `ConvLSTM2D` with movable rates."""


@_register
class ScheduledConvLSTM3D(_ScheduledLayer, layers.ConvLSTM3D):
    """Keras's `ConvLSTM3D` with movable rates."""


# By Keras's class, ours.
_SCHEDULED: dict[type, Any] = {
    kind.__bases__[1]: kind
    for base in (_ScheduledCell, _ScheduledLayer)
    for kind in base.__subclasses__()
}


@functools.cache
def _scheduled_cell_class(stock: type) -> type:
    """Keras does not export the convolutional cell, so its subclass is made on use."""
    name = f"Scheduled{stock.__name__}"
    return _SCHEDULED.get(stock) or type(name, (_ScheduledCell, stock), {})


def with_scheduled_dropout(layer: keras.Layer) -> keras.Layer | None:
    """A copy of a built recurrent layer or cell, whose rates a schedule can move.

    Returns:
        `None` if the layer has no `dropout` or `recurrent_dropout` above 0, or if a
        schedule moves them already. That includes wrappers, `Bidirectional` and
        `RNN`, whose rates belong to the layer or the cell in them.

    Raises:
        NotImplementedError: For a layer that has such a rate and is of another class.
    """
    rates: list[Any] = [getattr(layer, name, 0) for name in _RATES]
    rates = [rate for rate in rates if checks.is_number(rate) and rate > 0]
    scheduled = (Steps, _ScheduledCell, _ScheduledLayer)
    if not rates or isinstance(layer, (*scheduled, WrapsKernels)):
        return None
    if type(layer) not in _SCHEDULED or max(rates) >= 1:
        raise NotImplementedError(
            f"The dropout of {type(layer).__name__} {layer.name!r} cannot be "
            "scheduled. That takes one of Keras's own recurrent layers or cells, with "
            "rates below 1."
        )
    cell = getattr(layer, "cell", layer)
    config = layer.get_config() | {"dtype": layer.dtype_policy}
    config |= {k: getattr(cell, k) for k in config if k.endswith("activation")}
    with keras.saving.custom_object_scope(copying.custom_objects(vars(cell).values())):
        new = _SCHEDULED[type(layer)].from_config(config)
    for name in ("use_cudnn", "supports_jit", "supports_masking"):
        if hasattr(layer, name):
            setattr(new, name, getattr(layer, name))
    if layer.built:
        new.build_from_config(layer.get_build_config())
        _copy_weights(layer, new)
    return new


def _copy_weights(source: keras.Layer, target: keras.Layer) -> None:
    old_cell, new_cell = (getattr(x, "cell", x) for x in (source, target))
    new_cell.trainable = old_cell.trainable
    for old in old_cell.weights:
        new = getattr(new_cell, old.name)
        new.assign(old.numpy())
        new.trainable = old.trainable
    if getattr(source, "stateful", False):
        tree.map_structure(
            lambda a, b: b.assign(a.numpy()), source.states, target.states
        )
