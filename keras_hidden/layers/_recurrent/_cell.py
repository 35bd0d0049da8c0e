"""The base of the cells: one step at a time, with the arithmetic of the layers."""

import functools
import warnings
import weakref
from typing import Any, Self

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import checks, compat, seeds, tensorflow_glue
from keras_hidden._core.model import copying
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._recurrent import _dropout, _rnn_loop
from keras_hidden.layers._recurrent._steps import Steps
from keras_hidden.layers._recurrent._time_loop import Loop, Timeline

# Keras casts all states to the compute dtype, and bfloat16 counts only to 256. So in
# 16 bits the step is three digits in this base.
_BASE = 128
# Past the most steps that can have statistics of their own.
_LAST_STEP = 2**20


class Stepper:
    """Runs the arithmetic of a layer or a cell from given states.

    Attributes:
        sizes: The widths of the states.
        is_reset_by_hand: Whether only a reset renews the dropout masks.
    """

    def __init__(self, owner: Steps) -> None:
        self.owner = owner
        self.sizes = tree.flatten(owner._keras_cell().state_size)
        if owner._uses_batch_statistics():
            self.sizes.append(3 if "float16" in owner.compute_dtype else 1)
        self.is_reset_by_hand = False
        self._returned: Any = weakref.WeakValueDictionary()

    def zeros(self, batch_size: Any) -> list[Tensor]:
        dtype = self.owner.compute_dtype
        return [ops.zeros((batch_size, size), dtype) for size in self.sizes]

    def step(
        self, inputs: Tensor, states: Any, training: bool | None, mask: Tensor
    ) -> tuple[Tensor, Any]:
        if len(inputs.shape) != 2:
            fix = "For sequences, put the cell into `keras.layers.RNN`."
            shape = tuple(inputs.shape)
            raise checks.invalid("inputs.shape", "(batch, features)", shape, fix)
        drops = self._holds_masks(training)
        is_new = drops and self._starts_sequence(tree.flatten(states))
        draws = seeds.Draws.next if is_new else _dropout.last_draws
        outputs, states = self.run(inputs[:, None], states, training, mask, None, draws)
        if drops:
            self._returned.update({id(state): state for state in tree.flatten(states)})
        return outputs[:, 0], states

    def _holds_masks(self, training: bool | None) -> bool:
        """Whether any mask has to last for a sequence."""
        owner = self.owner
        sources = [owner._input_masks, owner._output_masks]
        if owner.recurrent_dropout_method != "semeniuta":
            sources.append(owner._state_masks)
        return any(x is not None and x.is_on(training) for x in sources)

    def _starts_sequence(self, states: list[Tensor]) -> bool:
        if self.is_reset_by_hand or any(id(x) in self._returned for x in states):
            return False
        if tensorflow_glue.in_graph() and compat.in_control_flow():
            warnings.warn(
                f"In a compiled loop, cell {self.owner.name!r} cannot tell where a "
                "sequence starts, and draws new dropout masks at every step. Call its "
                "`reset_dropout_mask()` before each sequence.",
                stacklevel=2,
            )
        return True

    def run(
        self,
        sequences: Tensor,
        given: Any,
        training: bool | None,
        mask: Tensor,
        loop: Loop | None,
        draws: _dropout.Drawer,
    ) -> tuple[Tensor, Any]:
        """The outputs and the new states. Without a `loop` it is a single step."""
        owner, by_batch = self.owner, self.owner._uses_batch_statistics()
        states = [ops.cast(x, owner.compute_dtype) for x in self._checked(given)]
        start = _read_step(states.pop()) if by_batch else None
        sequences = ops.cast(sequences, owner.compute_dtype)
        compact = by_batch and loop is not None
        timeline = Timeline(sequences, mask, loop or Loop(unroll=True), compact, start)
        if loop is None:
            timeline.length = None
        states, outputs = owner._run(timeline, states, training, draws)
        if by_batch:
            taken = ops.shape(sequences)[1]
            if timeline.real is not None:
                taken = ops.sum(ops.cast(timeline.real, "int32"), axis=(0, 2))
            step = _write_step(start + taken, self.sizes[-1])
            states = [*states, ops.cast(step, owner.compute_dtype)]
        return outputs, list(states) if tree.is_nested(given) else states[0]

    def _checked(self, given: Any) -> list[Tensor]:
        states = tree.flatten(given)
        shapes = [tuple(getattr(state, "shape", ())) for state in states]
        if [shape[1:] for shape in shapes] != [(size,) for size in self.sizes]:
            rule = f"tensors of shape (batch, n), for each n in {self.sizes}"
            fix = "Start from `cell.get_initial_state(batch_size)`."
            if self.owner._uses_batch_statistics():
                fix += " Its last state counts the steps, for batch normalization."
            raise checks.invalid("states", rule, shapes, fix)
        return states


def _places(digits: int) -> np.ndarray:
    return _BASE ** np.arange(digits, dtype="int32")


def _read_step(state: Tensor) -> Tensor:
    return ops.sum(ops.cast(state, "int32") * _places(state.shape[1]), axis=1)


def _write_step(step: Tensor, digits: int) -> Tensor:
    step = ops.minimum(step, _LAST_STEP)[:, None]
    return step if digits == 1 else step // _places(digits) % _BASE


class Cell(Steps):
    """A mixin for one of Keras's cells."""

    _layer_class: Any

    def _finish_init(self, is_stock: bool) -> None:
        self._stepper = Stepper(self)
        if self._uses_batch_statistics():
            self.state_size = list(self._stepper.sizes)

    def _keras_cell(self) -> Any:
        return self

    @classmethod
    def from_layer(cls, layer: keras.Layer) -> Self:
        """Returns a built cell with a layer's options and a copy of its weights.

        Args:
            layer: A built layer of the cell's kind, ours or Keras's. Its moving
                statistics and its dropout schedule are copied too.
        """
        if not isinstance(layer, cls._layer_class) or not layer.built:
            rule = f"a built {cls._layer_class.__name__} layer"
            fix = "Of a wrapper, pass what its `fold()` returns."
            if isinstance(layer, cls._layer_class):
                fix = "Build it first."
            raise checks.invalid("layer", rule, layer, fix)
        source, names = layer.cell, ["dropout", "recurrent_dropout"]
        names += ["activation", "recurrent_activation"]
        norms = layer._norms() if isinstance(layer, Steps) else {}
        if isinstance(layer, Steps):
            names += layer._ARGUMENTS
        config = source.get_config() | {name: getattr(layer, name) for name in names}
        config |= copying.settings(layer) | {"name": f"{layer.name}_cell"}
        for norm in norms.values():
            config["statistics_steps"] = norm.steps or None
        with keras.saving.custom_object_scope(
            copying.custom_objects(vars(source).values())
        ):
            cell = cls(**config)
        cell.build((None, source.kernel.shape[0]))
        # Both have the kernels, then the rates, then the normalizations. Keras's layer
        # has the kernels alone.
        for new, old in zip(cell.weights, layer.weights, strict=False):
            new.assign(old.numpy())
        return cell

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 2 or input_shape[-1] is None:
            rule = "(batch, features), with a known number of features"
            fix = "For sequences, put the cell into `keras.layers.RNN`."
            raise checks.invalid("inputs.shape", rule, tuple(input_shape), fix)
        super().build(input_shape)
        self._add_norms(None)

    def get_initial_state(self, batch_size: Any = None) -> list[Tensor]:
        return self._stepper.zeros(batch_size)

    @tensorflow_glue.without_autograph
    def call(
        self,
        inputs: Tensor,
        states: Any,
        training: bool = False,
        mask: Tensor = None,
        _loop: Loop | None = None,
    ) -> tuple[Tensor, Any]:
        if _loop is not None:
            draws = _dropout.backward_draws if _loop.go_backwards else seeds.Draws.next
            return self._stepper.run(inputs, states, training, mask, _loop, draws)
        if _rnn_loop.only_needs_shapes(self):
            shape = (ops.shape(inputs)[0], self.units)
            return ops.zeros(shape, self.compute_dtype), states
        return self._stepper.step(inputs, states, training, mask)

    def compute_mask(self, inputs: Tensor, previous_mask: Any) -> None:
        """A step has no time axis to mask."""

    def _takes_sequences(self) -> bool:
        """A subclass with a `call` of its own must see each step."""
        return type(self).call is Cell.call

    # `keras.layers.RNN` calls these two before its loop, and the next two after it.

    def get_dropout_mask(self, step_input: Tensor) -> None:
        if (rnn := _rnn_loop.replaceable(self)) is not None:
            _rnn_loop.replace(rnn, self)
        else:
            self._stepper.is_reset_by_hand = True

    def get_recurrent_dropout_mask(self, step_input: Tensor) -> None:
        """The cell draws its masks by itself."""

    def reset_dropout_mask(self) -> None:
        """Starts a sequence: the next step gets new masks for all three rates."""
        if _rnn_loop.replaceable(self) is not None:
            return
        self._stepper.is_reset_by_hand = True
        for source in (self._input_masks, self._state_masks, self._output_masks):
            if source is not None:
                source.advance()

    def reset_recurrent_dropout_mask(self) -> None:
        """The same as `reset_dropout_mask`."""
        self.reset_dropout_mask()


class _CellOfLayer(keras.Layer):
    """The `cell` of one of our layers: Keras's three weights, and the layer's step."""

    _stepper: Stepper

    def get_initial_state(self, batch_size: Any = None) -> list[Tensor]:
        return self._stepper.zeros(batch_size)

    def call(self, inputs: Tensor, states: Any, training: bool = False) -> Any:
        layer = self._stepper.owner
        rates = (layer.dropout, layer.recurrent_dropout, layer.output_dropout)
        has_state = any(rates) or layer._uses_batch_statistics()
        if not layer.built or (training and has_state):
            raise ValueError(
                f"The `cell` of layer {layer.name!r} lacks the layer's other weights. "
                "It steps a built layer, at inference. For training, use a "
                "`kh.layers.LSTMCell` or `GRUCell`, which `from_layer` can make."
            )
        return self._stepper.step(inputs, states, training, None)


@functools.cache
def _cell_of_layer(stock: type) -> type:
    return type(f"{stock.__name__}OfLayer", (_CellOfLayer, stock), {})


def step_as_layer(layer: Steps) -> None:
    """Has `layer.cell` compute what `layer` does. Keras's layers take no other cell."""
    cell = layer._keras_cell()
    cell.__class__ = _cell_of_layer(cell.__class__)
    cell._stepper = Stepper(layer)
    if layer._uses_batch_statistics():
        cell.state_size = list(cell._stepper.sizes)
