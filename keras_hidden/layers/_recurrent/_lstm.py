"""The LSTM and its cell, with normalization and recurrent dropout."""

import keras
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.layers._recurrent._base import Recurrent
from keras_hidden.layers._recurrent._cell import Cell
from keras_hidden.layers._recurrent._dropout import Masks, masked, projection
from keras_hidden.layers._recurrent._normalization import Normalizer
from keras_hidden.layers._recurrent._steps import Steps, Transition
from keras_hidden.layers._recurrent._time_loop import Tensors


class _LSTMSteps(Steps):
    """The arithmetic of the layer and of the cell."""

    _gates = 4

    def _terms(self) -> dict[str, int]:
        units = self.units
        return {"input": 4 * units, "recurrent": 4 * units, "cell": units}

    def _input_terms(self, x: Tensor, masks: Masks, normalize: Normalizer) -> Tensors:
        kernel = ops.cast(self._keras_cell().kernel, self.compute_dtype)
        term = normalize("input", projection(kernel, masks.inputs)(x))
        if self.use_bias:
            term = term + ops.cast(self._keras_cell().bias, self.compute_dtype)
        return {"input": term}

    def _transition(self, masks: Masks) -> Transition:
        kernel = ops.cast(self._keras_cell().recurrent_kernel, self.compute_dtype)
        project = projection(kernel, masks.hidden)
        activation, gate = self.activation, self.recurrent_activation

        def step(
            states: list[Tensor], now: Tensors, mask: Tensor, normalize: Normalizer
        ) -> list[Tensor]:
            h, c = states
            gates = now["input"] + normalize("recurrent", project(h))
            i, f, g, o = ops.split(gates, 4, axis=-1)
            candidate = masked(activation(g), mask)
            c = masked(gate(f) * c + gate(i) * candidate, masks.memory)
            return [masked(gate(o) * activation(normalize("cell", c)), masks.output), c]

        return step


@keras.saving.register_keras_serializable(package="keras_hidden")
class LSTM(_LSTMSteps, Recurrent, keras.layers.LSTM):
    """Keras's LSTM, with normalization and the recurrent dropout methods.

    With `N` for a normalization that has its own gain, a step computes

        i, f, g, o = N(x @ kernel) + N(h @ recurrent_kernel) + bias
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(N(c))

    With the defaults it is `keras.layers.LSTM`, weight for weight. With any options,
    `layer.cell` holds Keras's three weights.

    The sublayers `input_norm`, `recurrent_norm` and `cell_norm` hold the weights of
    each `N`. Gains start at 1 for layer normalization, and at 0.1 for batch
    normalization, which uses its moving statistics when frozen and under `mc_predict`.
    As in Keras, the gates have separate input masks only if `"variational"`
    `recurrent_dropout` is above 0.

    Departures from the papers: a term without variance passes no gradient, and in
    long normalized sequences the state's gradient is clipped to 1e9. Batch statistics
    count a sequence's real steps only, their moving averages weigh each batch by its
    examples, and an example that is alone at a step is normalized by those averages.
    Semeniuta's masks are inverted, so inference needs no scaling.

    Args:
        units: The size of the state.
        activation: Takes the place of `tanh`.
        normalization: `None`, `"layer"`, or `"batch"` with statistics per time step.
        epsilon: Added to variances.
        momentum: The share of the old value in the moving batch statistics.
        statistics_steps: How many time steps keep batch statistics of their own;
            later ones share the last. By default the length that the layer is built
            for, and at least 128.
        initial_state_noise: The standard deviation of Gaussian noise on the first
            `h` while training with batch normalization. Use 0.1 if most sequences
            begin alike.
        dropout: The share of input features to drop, the same at every step.
        recurrent_dropout: The rate of `recurrent_dropout_method`.
        recurrent_dropout_method: `"variational"`, as in Keras, masks `h` where it
            enters the gates, with a mask per sequence and gate.
            `"variational_tied"` shares the masks among the gates.
            `"rnndrop"` holds units of the state at 0 for a whole sequence, and
            rescales nothing. `"rnndrop_scaled"` also multiplies the memory by the
            keep rate at every step of inference.
            `"semeniuta"` masks the candidate `tanh(g)`, anew at each step.
            `"semeniuta_per_sequence"` keeps one such mask for a sequence.
        output_dropout: The share of outputs to drop, the same at every step.
            Returned states are not masked.
        seed: Makes the masks and the noise repeatable.
        **kwargs: Any other argument of `keras.layers.LSTM`.

    Example:
        >>> lstm = kh.layers.LSTM(
        ...     8,
        ...     normalization="layer",
        ...     recurrent_dropout=0.25,
        ...     recurrent_dropout_method="semeniuta",
        ... )
        >>> tuple(lstm(np.ones((2, 5, 3)), training=True).shape)
        (2, 8)

    References:
        Ba, Kiros and Hinton, 2016, https://arxiv.org/abs/1607.06450
        Cooijmans et al., 2017, https://arxiv.org/abs/1603.09025
        Gal and Ghahramani, 2016, https://arxiv.org/abs/1512.05287
        Moon, Choi, Lee and Song, 2015, "RNNDrop", IEEE ASRU
        Semeniuta, Severyn and Barth, 2016, https://arxiv.org/abs/1603.05118
    """


@keras.saving.register_keras_serializable(package="keras_hidden")
class LSTMCell(_LSTMSteps, Cell, keras.layers.LSTMCell):
    """One step of `kh.layers.LSTM`, for `keras.layers.RNN` and for decoders.

    Outside `keras.layers.RNN`, call it as `output, states = cell(x, states)`, and start
    from `cell.get_initial_state(batch_size)`. The states are `[h, c]`. With batch
    normalization a third one counts the steps, in 16-bit precision as three digits in
    base 128. A `mask` of shape `(batch,)` marks the real examples of a step; the
    others keep their states, and enter no statistic.

    Dropout masks last as long as each call gets the states that the one before it
    returned. If your loop changes the states or is compiled, call
    `reset_dropout_mask()` before each sequence. From then on, only that renews them.

    Args:
        units: The size of the state.
        activation: Takes the place of `tanh`.
        **kwargs: `normalization`, `epsilon`, `momentum`, `statistics_steps` (128 by
            default), `initial_state_noise`, `dropout`, `recurrent_dropout`,
            `recurrent_dropout_method`, `output_dropout` and `seed` as for
            `kh.layers.LSTM`, and any other argument of `keras.layers.LSTMCell`.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(2, 5, 3))
        >>> layer = kh.layers.LSTM(8, normalization="layer")
        >>> whole = layer(x)
        >>> cell = kh.layers.LSTMCell.from_layer(layer)
        >>> states = cell.get_initial_state(2)
        >>> for t in range(5):
        ...     output, states = cell(x[:, t], states)
        >>> np.allclose(output, whole, atol=1e-5)
        True
    """

    _layer_class = keras.layers.LSTM
