"""What recurrent layers and cells share: the options, and the steps through time."""

import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.model.layer_kinds import KeepsBatchStatistics
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._recurrent import _dropout, _time_loop
from keras_hidden.layers._recurrent._dropout import Drawer, Masks, MaskSource
from keras_hidden.layers._recurrent._normalization import Normalizer, TermNormalization
from keras_hidden.layers._recurrent._time_loop import Tensors, Timeline

# Takes the states, the step's input terms, the candidate's mask and a normalizer.
Transition: TypeAlias = Callable[
    [list[Tensor], Tensors, Tensor, Normalizer], list[Tensor]
]

_LEAST_STATISTICS_STEPS = 128
# Up to this length a gradient has no time to overflow.
_MOST_UNCLIPPED_STEPS = 256


def _rate_of(source_name: str) -> Any:
    """A rate that a `MaskSource` holds, or 0 without one."""

    def write(self: Any, value: float) -> None:
        if (source := getattr(self, source_name)) is not None:
            source.rate = value
        elif value:
            raise AttributeError("A drop rate of 0 is fixed. Make a new layer.")

    return property(
        lambda self: getattr(getattr(self, source_name), "rate", 0.0), write
    )


class Steps(Configured, KeepsBatchStatistics, keras.Layer):
    """Adds normalization and dropout to the Keras layer or cell that follows it."""

    _gates: int
    _input_masks: MaskSource | None = None
    _state_masks: MaskSource | None = None
    _output_masks: MaskSource | None = None
    dropout = _rate_of("_input_masks")
    recurrent_dropout = _rate_of("_state_masks")
    output_dropout = _rate_of("_output_masks")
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
        options = self._keras_options(is_stock, kwargs)
        super().__init__(units, activation, seed=seed, **options)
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
        self._finish_init(is_stock)

    def _keras_options(self, is_stock: bool, given: dict[str, Any]) -> dict[str, Any]:
        """The keywords for Keras's class. `is_stock`: none of our options is used."""
        return given

    def _finish_init(self, is_stock: bool) -> None:
        raise NotImplementedError

    def _keras_cell(self) -> Any:
        """What holds the kernels, the bias and the seed."""
        raise NotImplementedError

    def _key(self, purpose: str) -> int:
        # `Bidirectional` gives both directions the same seed.
        direction = "backward" if getattr(self, "go_backwards", False) else "forward"
        return seeds.make_key(f"{direction} {purpose}", self._keras_cell().seed)

    def _mask_source(self, name: str, rate: float) -> MaskSource | None:
        """Only a rate above 0 adds weights, so that the others are Keras's."""
        if not checks.rate(name, rate):
            return None
        return MaskSource(rate, self._key(name), name=name, trainable=self.trainable)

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

    def _add_norms(self, length: int | None) -> None:
        if self.normalization is None:
            return
        by_batch = self._uses_batch_statistics()
        steps = max(length or 0, _LEAST_STATISTICS_STEPS)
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

    def _run(
        self,
        timeline: Timeline,
        states: list[Tensor],
        training: bool | None,
        draws: Drawer = seeds.Draws.next,
    ) -> tuple[list[Tensor], Tensor]:
        """The last states, and the outputs of all steps or of the last, batch-major."""
        x, norms = timeline.inputs, self._norms()
        masks = _dropout.draw_masks(
            self.recurrent_dropout_method,
            self._input_masks,
            self._state_masks,
            training,
            x,
            self._gates,
            self.units,
            draws,
        )
        whole = self._normalizer(timeline, training)
        if whole.weights is not None and self.initial_state_noise:
            states[0] = states[0] + self._noise(ops.shape(states[0]), timeline.start)
        transition = self._transition(masks)

        inputs = self._input_terms(x, masks, whole)
        inputs |= {k: v for k, v in whole.stored.items() if not k.startswith("input")}
        extras = {"real": timeline.real, "weights": whole.weights}
        if self.recurrent_dropout_method == "semeniuta":
            extras["candidate_mask"] = masks.candidate
        inputs |= {name: value for name, value in extras.items() if value is not None}
        # A normalized recurrence can be chaotic. In float16 an overflow must show,
        # so that the loss scale comes down.
        is_long = timeline.length is None or timeline.length > _MOST_UNCLIPPED_STEPS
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
            outputs = {"hidden": after[0]} if timeline.loop.return_sequences else {}
            return after, normalize.measured | outputs

        states, stacked = _time_loop.scan(step, states, inputs, timeline.loop.unroll)
        if whole.weights is not None:
            measured, counts = whole.measured | stacked, ops.sum(whole.weights, axis=1)
            for term, norm in norms.items():
                norm.update(measured[term], counts, self.momentum, timeline.start)
        outputs = timeline.outputs(stacked.get("hidden"), states[0])
        if self._output_masks is not None and self._output_masks.is_on(training):
            shape = (ops.shape(outputs)[0], 1, self.units)
            outputs *= self._output_masks.draw(shape, self.compute_dtype, True, draws)
        return states, outputs

    def _normalizer(self, timeline: Timeline, training: bool | None) -> Normalizer:
        """The normalizer for all steps at once."""
        norms = self._norms()
        affine = {term: norm.affine() for term, norm in norms.items()}
        if not self._uses_batch_statistics():
            return Normalizer(affine, self.epsilon, {})
        length, batch, _ = ops.shape(timeline.inputs)
        stored = {k: norm.stored(length, timeline.start) for k, norm in norms.items()}
        if not (self._force_batch_statistics or (training and self.trainable)):
            return Normalizer(affine, self.epsilon, stored)
        real = ops.ones((length, batch, 1)) if timeline.real is None else timeline.real
        dtype = keras.backend.result_type(self.dtype, "float32")
        return Normalizer(affine, self.epsilon, stored, ops.cast(real, dtype))

    def _noise(self, shape: Shape, start: Tensor) -> Tensor:
        normal = seeds.to_normal(seeds.Draws.next(self._generator).uniform(shape))
        if start is not None:
            normal = ops.where(ops.equal(start, 0)[:, None], normal, 0)
        return ops.cast(self.initial_state_noise * normal, self.compute_dtype)
