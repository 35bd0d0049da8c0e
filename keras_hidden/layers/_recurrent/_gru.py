"""The GRU and its cell, with normalization and recurrent dropout."""

from collections.abc import Callable

import keras
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.layers._recurrent._base import Recurrent
from keras_hidden.layers._recurrent._cell import Cell
from keras_hidden.layers._recurrent._dropout import Masks, masked, projection
from keras_hidden.layers._recurrent._normalization import Normalizer
from keras_hidden.layers._recurrent._steps import Steps, Transition
from keras_hidden.layers._recurrent._time_loop import Tensors


class _GRUSteps(Steps):
    """The arithmetic of the layer and of the cell."""

    _gates = 3

    def _terms(self) -> dict[str, int]:
        return {
            f"{side}_{part}": count * self.units
            for side in ("input", "recurrent")
            for part, count in (("gates", 2), ("candidate", 1))
        }

    def _term_function(
        self, side: str, kernel: Tensor, masks: list[Tensor]
    ) -> Callable[[str, Tensor, Normalizer], Tensor]:
        """Gives a side's term for "gates" or "candidate": normalized, with its bias."""
        kernel = ops.cast(kernel, self.compute_dtype)
        bias = (
            ops.cast(self._keras_cell().bias, self.compute_dtype)
            if self.use_bias
            else None
        )
        if bias is not None and self.reset_after:
            bias = bias[0 if side == "input" else 1]
        elif side == "recurrent":
            bias = None
        parts = {}
        for part, first, last in (("gates", 0, 2), ("candidate", 2, 3)):
            columns = slice(first * self.units, last * self.units)
            project = projection(kernel[:, columns], masks[first:last])
            parts[part] = project, None if bias is None else bias[columns]

        def term(part: str, values: Tensor, normalize: Normalizer) -> Tensor:
            project, shift = parts[part]
            result = normalize(f"{side}_{part}", project(values))
            return result if shift is None else result + shift

        return term

    def _input_terms(self, x: Tensor, masks: Masks, normalize: Normalizer) -> Tensors:
        term = self._term_function("input", self._keras_cell().kernel, masks.inputs)
        return {part: term(part, x, normalize) for part in ("gates", "candidate")}

    def _transition(self, masks: Masks) -> Transition:
        kernel = self._keras_cell().recurrent_kernel
        term = self._term_function("recurrent", kernel, masks.hidden)

        def step(
            states: list[Tensor], now: Tensors, mask: Tensor, normalize: Normalizer
        ) -> list[Tensor]:
            (h,) = states
            gates = now["gates"] + term("gates", h, normalize)
            z, r = map(self.recurrent_activation, ops.split(gates, 2, axis=-1))
            if self.reset_after:
                recurrent = r * term("candidate", h, normalize)
            else:
                recurrent = term("candidate", r * h, normalize)
            candidate = masked(self.activation(now["candidate"] + recurrent), mask)
            return [masked(z * h + (1 - z) * candidate, masks.memory)]

        return step


@keras.saving.register_keras_serializable(package="keras_hidden")
class GRU(_GRUSteps, Recurrent, keras.layers.GRU):
    """Keras's GRU, with normalization and the recurrent dropout methods.

    With `N` for a normalization that has its own gain, and `W` and `U` for the
    parts of `kernel` and `recurrent_kernel`, a step computes

        z, r = sigmoid(N(x @ W_zr) + N(h @ U_zr))
        n = tanh(N(x @ W_n) + r * N(h @ U_n))
        h = z * h + (1 - z) * n

    Keras's biases are added after each `N`. With `reset_after=False` the candidate's
    recurrent term is `N((r * h) @ U_n)`. With the defaults this is
    `keras.layers.GRU`, weight for weight. The sublayers `input_gates_norm`,
    `input_candidate_norm`, `recurrent_gates_norm` and `recurrent_candidate_norm` hold
    the weights of each `N`.

    Semeniuta's dropout masks `n`. RNNDrop and recurrent batch normalization were
    published for the LSTM: here the first masks the new `h`, and the second takes
    the place of each `N`. The other departures are those of `kh.layers.LSTM`.

    Args:
        units: The size of the state.
        activation: Takes the place of `tanh`.
        **kwargs: `normalization`, `epsilon`, `momentum`, `statistics_steps`,
            `initial_state_noise`, `dropout`, `recurrent_dropout`,
            `recurrent_dropout_method`, `output_dropout` and `seed` as for
            `kh.layers.LSTM`, and any other argument of `keras.layers.GRU`.

    Example:
        >>> gru = kh.layers.GRU(8, normalization="batch", return_sequences=True)
        >>> tuple(gru(np.ones((2, 5, 3)), training=True).shape)
        (2, 5, 8)

    References:
        Ba, Kiros and Hinton, 2016, https://arxiv.org/abs/1607.06450
        Semeniuta, Severyn and Barth, 2016, https://arxiv.org/abs/1603.05118
    """


@keras.saving.register_keras_serializable(package="keras_hidden")
class GRUCell(_GRUSteps, Cell, keras.layers.GRUCell):
    """One step of `kh.layers.GRU`, for `keras.layers.RNN` and for decoders.

    It is used as `kh.layers.LSTMCell` is. The states are `[h]`, and with batch
    normalization a second one counts the steps.

    Args:
        units: The size of the state.
        activation: Takes the place of `tanh`.
        **kwargs: The normalization and dropout options of `kh.layers.LSTMCell`, and
            any other argument of `keras.layers.GRUCell`.

    Example:
        >>> cells = [kh.layers.GRUCell(n, normalization="layer") for n in (8, 4)]
        >>> tuple(keras.layers.RNN(cells)(np.ones((2, 5, 3))).shape)
        (2, 4)
    """

    _layer_class = keras.layers.GRU
