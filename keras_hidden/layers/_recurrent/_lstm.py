"""The LSTM with normalization and recurrent dropout."""

import keras
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.layers._recurrent._base import Recurrent, Transition
from keras_hidden.layers._recurrent._dropout import Masks, masked, projection
from keras_hidden.layers._recurrent._normalization import Normalizer
from keras_hidden.layers._recurrent._time_loop import Tensors


@keras.saving.register_keras_serializable(package="keras_hidden")
class LSTM(Recurrent, keras.layers.LSTM):
    """Keras's LSTM, with normalization and the recurrent dropout methods.

    With `N` for a normalization that has its own gain, a step computes

        i, f, g, o = N(x @ kernel) + N(h @ recurrent_kernel) + bias
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        h = sigmoid(o) * tanh(N(c))

    With the defaults it is `keras.layers.LSTM`, weight for weight. With any options,
    `layer.cell` holds Keras's three weights.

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

    _gates = 4

    def _terms(self) -> dict[str, int]:
        units = self.units
        return {"input": 4 * units, "recurrent": 4 * units, "cell": units}

    def _input_terms(self, x: Tensor, masks: Masks, normalize: Normalizer) -> Tensors:
        kernel = ops.cast(self.cell.kernel, self.compute_dtype)
        term = normalize("input", projection(kernel, masks.inputs)(x))
        if self.use_bias:
            term = term + ops.cast(self.cell.bias, self.compute_dtype)
        return {"input": term}

    def _transition(self, masks: Masks) -> Transition:
        kernel = ops.cast(self.cell.recurrent_kernel, self.compute_dtype)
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
