"""What the LSTM and the GRU share: their options, and the loop over time."""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import ops, tree

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.config import Configured
from keras_hidden._core.model.layer_kinds import KeepsBatchStatistics
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._recurrent import _dropout, _time_loop
from keras_hidden.layers._recurrent._dropout import Masks, MaskSource
from keras_hidden.layers._recurrent._normalization import Normalizer, TermNormalization
from keras_hidden.layers._recurrent._time_loop import Tensors, Timeline

# Takes the states, the step's input terms, the candidate's mask and a normalizer.
Transition: TypeAlias = Callable[
    [list[Tensor], Tensors, Tensor, Normalizer], list[Tensor]
]

_LEAST_STATISTICS_STEPS = 128
# Up to this length a gradient has no time to overflow.
_MOST_UNCLIPPED_STEPS = 256


class Recurrent(Configured, KeepsBatchStatistics, keras.layers.RNN):
    """Adds normalization and dropout to the Keras layer that follows it as a base.

    The cell is Keras's own, and holds the kernels and the bias. Without any of our
    options Keras's loop runs too, and so does cuDNN.
    """

    _gates: int
    _is_stock = True
    _ARGUMENTS = (
        "normalization",
        "epsilon",
        "momentum",
        "statistics_steps",
        "initial_state_noise",
        "recurrent_dropout_method",
        "output_dropout",
    )

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        *,
        normalization: str | None = None,
        epsilon: float = 1e-5,
        momentum: float = 0.95,
        statistics_steps: int | None = None,
        initial_state_noise: float = 0.0,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        recurrent_dropout_method: str = "variational",
        output_dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        units = checks.integer("units", units, 1, 2**15)
        # Keras's cell keeps the seed in a tensor.
        seed = None if seed is None else checks.integer("seed", seed, 0, 2**63 - 1)
        if normalization is not None:
            checks.choice("normalization", normalization, ("layer", "batch"))
        if normalization == "layer":
            fix = "Layer normalization turns a single value into a constant."
            checks.integer("units", units, 2, fix=fix)
        is_stock = not (normalization or dropout or recurrent_dropout or output_dropout)
        if not is_stock:
            if kwargs.get("use_cudnn") is True:
                rule = "'auto' or False with normalization or dropout"
                raise checks.invalid("use_cudnn", rule, True, "Use `jit_compile=True`.")
            kwargs["use_cudnn"] = False
        super().__init__(units, activation, seed=seed, **kwargs)
        self._is_stock = is_stock
        self.supports_masking = True

        self.normalization = normalization
        self.epsilon = checks.positive("epsilon", epsilon)
        self.momentum = checks.number("momentum", momentum, 0, 1)
        if statistics_steps is not None:
            statistics_steps = checks.integer(
                "statistics_steps", statistics_steps, 1, 10**6
            )
        self.statistics_steps = statistics_steps
        self.initial_state_noise = checks.number(
            "initial_state_noise", initial_state_noise, 0
        )
        for name in ("statistics_steps", "initial_state_noise"):
            if getattr(self, name) and normalization != "batch":
                rule = "left out unless `normalization='batch'`"
                raise checks.invalid(name, rule, getattr(self, name))
        if self.initial_state_noise:
            self._generator = keras.random.SeedGenerator(self._key("noise"))

        self.recurrent_dropout_method = checks.choice(
            "recurrent_dropout_method", recurrent_dropout_method, _dropout.METHODS
        )
        self._input_masks = self._mask_source("dropout", dropout)
        self._state_masks = self._mask_source("recurrent_dropout", recurrent_dropout)
        self._output_masks = self._mask_source("output_dropout", output_dropout)
        if not recurrent_dropout and "variational" not in recurrent_dropout_method:
            warnings.warn(
                f"`{recurrent_dropout_method=}` has no effect, because "
                "`recurrent_dropout` is 0. Pass a rate, such as 0.25.",
                stacklevel=2,
            )

    def _key(self, purpose: str) -> int:
        # `Bidirectional` gives both directions the same seed.
        direction = "backward" if self.go_backwards else "forward"
        return seeds.make_key(f"{direction} {purpose}", self.cell.seed)

    def _mask_source(self, name: str, rate: float) -> MaskSource | None:
        """Only a rate above 0 adds weights, so that the others are Keras's."""
        if not checks.rate(name, rate):
            return None
        return MaskSource(rate, self._key(name), name=name, trainable=self.trainable)

    @property
    def dropout(self) -> float:
        return getattr(self._input_masks, "rate", 0.0)

    @property
    def recurrent_dropout(self) -> float:
        return getattr(self._state_masks, "rate", 0.0)

    @property
    def output_dropout(self) -> float:
        return getattr(self._output_masks, "rate", 0.0)

    @property
    def use_cudnn(self) -> bool | str:
        # `Bidirectional` sets this, and if it is true may bypass the layer's `call`.
        return self._is_stock and self._use_cudnn

    @use_cudnn.setter
    def use_cudnn(self, value: bool | str) -> None:
        self._use_cudnn = value

    def _uses_batch_statistics(self) -> bool:
        return self.normalization == "batch"

    def _moving_statistics(self) -> list[keras.Variable]:
        return [
            variable
            for norm in self._norms().values()
            if norm.steps
            for variable in (norm.moving_mean, norm.moving_variance, norm.moving_count)
        ]

    def _terms(self) -> dict[str, int]:
        """The width of each normalized term. The names of `x`'s start with "input"."""
        raise NotImplementedError

    def _input_terms(self, x: Tensor, masks: Masks, normalize: Normalizer) -> Tensors:
        """All that the gates take from the inputs, for all steps at once."""
        raise NotImplementedError

    def _transition(self, masks: Masks) -> Transition:
        """Reads the weights, and gives the function that advances the states."""
        raise NotImplementedError

    def _norms(self) -> dict[str, TermNormalization]:
        terms = self._terms() if self.normalization else {}
        return {term: getattr(self, f"{term}_norm") for term in terms}

    def build(self, sequences_shape: Shape, initial_state_shape: Any = None) -> None:
        if len(sequences_shape) != 3 or sequences_shape[-1] is None:
            rule = "(batch, time, features), with a known number of features"
            raise checks.invalid("sequences.shape", rule, tuple(sequences_shape))
        super().build(sequences_shape, initial_state_shape)
        if self.normalization is None or self.built:
            return
        by_batch = self._uses_batch_statistics()
        steps = max(sequences_shape[1] or 0, _LEAST_STATISTICS_STEPS)
        for term, width in self._terms().items():
            norm = TermNormalization(
                width,
                gain=0.1 if by_batch else 1.0,
                # In recurrent batch normalization the bias is the gates' only shift.
                center=not by_batch or term == "cell",
                steps=(self.statistics_steps or steps) if by_batch else 0,
                name=f"{term}_norm",
                dtype=self.dtype_policy,
                trainable=self.trainable,
            )
            setattr(self, norm.name, norm)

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
            self.go_backwards,
            compact=self._uses_batch_statistics(),
        )
        states, hidden = self._run(timeline, list(initial_state), training)
        if self.return_sequences:
            outputs = timeline.outputs(hidden, self.zero_output_for_mask)
        else:
            last = timeline.last_output(states[0], self.zero_output_for_mask)
            outputs = last[:, None]
        if self._output_masks is not None and self._output_masks.is_on(training):
            shape = (ops.shape(outputs)[0], 1, self.units)
            outputs = outputs * self._output_masks.draw(shape, self.compute_dtype)
        return outputs[:, -1], outputs, states

    def _run(
        self, timeline: Timeline, states: list[Tensor], training: bool | None
    ) -> tuple[list[Tensor], Tensor]:
        """The last states, and with `return_sequences` the first state at each step."""
        x, norms = timeline.inputs, self._norms()
        masks = _dropout.draw_masks(
            self.recurrent_dropout_method,
            self._input_masks,
            self._state_masks,
            training,
            x,
            self._gates,
            self.units,
        )
        whole = self._normalizer(timeline, training)
        if whole.weights is not None and self.initial_state_noise:
            states[0] = states[0] + self._noise(ops.shape(states[0]))
        transition = self._transition(masks)

        inputs = self._input_terms(x, masks, whole)
        inputs |= {k: v for k, v in whole.stored.items() if not k.startswith("input")}
        extras = {"real": timeline.real, "weights": whole.weights}
        if self.recurrent_dropout_method == "semeniuta":
            extras["candidate_mask"] = masks.candidate
        inputs |= {name: value for name, value in extras.items() if value is not None}
        # A normalized recurrence can be chaotic. In float16 an overflow must show,
        # so that the loss scale comes down.
        is_long = not isinstance(x.shape[0], int) or x.shape[0] > _MOST_UNCLIPPED_STEPS
        is_clipped = training and norms and is_long and self.compute_dtype != "float16"

        def step(before: list[Tensor], now: Tensors) -> tuple[list[Tensor], Tensors]:
            if is_clipped:
                before = list(map(_time_loop.limit_gradient, before))
            stored = now if whole.stored else {}
            weights = now.get("weights")
            normalize = Normalizer(whole.affine, self.epsilon, stored, weights)
            candidate_mask = now.get("candidate_mask", masks.candidate)
            after = transition(before, now, candidate_mask, normalize)
            if "real" in now:
                pairs = zip(after, before, strict=True)
                after = [ops.where(now["real"], new, old) for new, old in pairs]
            outputs = {"hidden": after[0]} if self.return_sequences else {}
            return after, normalize.measured | outputs

        states, stacked = _time_loop.scan(step, states, inputs, self.unroll)
        if whole.weights is not None:
            measured, counts = whole.measured | stacked, ops.sum(whole.weights, axis=1)
            for term, norm in norms.items():
                norm.update(measured[term], counts, self.momentum)
        return states, stacked.get("hidden")

    def _normalizer(self, timeline: Timeline, training: bool | None) -> Normalizer:
        """The normalizer for all steps at once."""
        norms = self._norms()
        affine = {term: norm.affine() for term, norm in norms.items()}
        if not self._uses_batch_statistics():
            return Normalizer(affine, self.epsilon, {})
        length, batch, _ = ops.shape(timeline.inputs)
        stored = {term: norm.stored(length) for term, norm in norms.items()}
        if not (self._force_batch_statistics or (training and self.trainable)):
            return Normalizer(affine, self.epsilon, stored)
        real = ops.ones((length, batch, 1)) if timeline.real is None else timeline.real
        dtype = keras.backend.result_type(self.dtype, "float32")
        return Normalizer(affine, self.epsilon, stored, ops.cast(real, dtype))

    def _noise(self, shape: Shape) -> Tensor:
        normal = seeds.to_normal(seeds.Draws.next(self._generator).uniform(shape))
        return ops.cast(self.initial_state_noise * normal, self.compute_dtype)
