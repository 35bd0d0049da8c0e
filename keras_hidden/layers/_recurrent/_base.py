"""The base of the LSTM and the GRU that take whole sequences."""

from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._recurrent import _cell, _time_loop
from keras_hidden.layers._recurrent._steps import Steps
from keras_hidden.layers._recurrent._time_loop import Loop, Timeline


class Recurrent(Steps, keras.layers.RNN):
    """A mixin for one of Keras's recurrent layers.

    Its cell holds the kernels and the bias. Without any of our options Keras's loop
    runs, and so does cuDNN.
    """

    _is_stock = True

    def _keras_options(self, is_stock: bool, given: dict[str, Any]) -> dict[str, Any]:
        if not is_stock and given.get("use_cudnn") is True:
            rule = "'auto' or False with normalization or dropout"
            raise checks.invalid("use_cudnn", rule, True, "Use `jit_compile=True`.")
        return given if is_stock else given | {"use_cudnn": False}

    def _finish_init(self, is_stock: bool) -> None:
        self._is_stock = is_stock
        if not is_stock:
            _cell.step_as_layer(self)

    def _keras_cell(self) -> Any:
        return self.cell

    @property
    def use_cudnn(self) -> bool | str:
        # `Bidirectional` sets this, and if it is true may bypass the layer's `call`.
        return self._is_stock and self._use_cudnn

    @use_cudnn.setter
    def use_cudnn(self, value: bool | str) -> None:
        self._use_cudnn = value

    def get_initial_state(self, batch_size: Any) -> list[Tensor]:
        """Without the step, which only the cell has to carry."""
        return super().get_initial_state(batch_size)[: len(self.state_size)]

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        if len(sequences_shape) != 3 or sequences_shape[-1] is None:
            rule = "(batch, time, features), with a known number of features"
            raise checks.invalid("sequences.shape", rule, tuple(sequences_shape))
        super().build(sequences_shape, initial_state_shape)
        if not self.built:
            self._add_norms(sequences_shape[1])

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Tensor = None,
        training: bool = False,
        sequences_mask: Tensor = None,
    ) -> Any:
        # Beside an `initial_state`, Keras hands over the mask as `sequences_mask`.
        mask = sequences_mask if mask is None else mask
        with _time_loop.with_steps(sequences, self.name):
            return super().call(sequences, initial_state, mask, training)

    @tensorflow_glue.without_autograph
    def inner_loop(
        self, sequences: Tensor, initial_state: Any, mask: Any, training: bool = False
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        if self._is_stock:
            return super().inner_loop(sequences, initial_state, mask, training)
        if len(initial_state) != len(self.state_size):
            rule = f"{len(self.state_size)} tensors of shape (batch, {self.units})"
            shapes = [tuple(state.shape) for state in initial_state]
            raise checks.invalid("initial_state", rule, shapes)
        timeline = Timeline(
            ops.cast(sequences, self.compute_dtype),
            tree.flatten(mask)[0],
            Loop.of(self),
            compact=self._uses_batch_statistics(),
        )
        states, outputs = self._run(timeline, list(initial_state), training)
        return outputs[:, -1], outputs, states
