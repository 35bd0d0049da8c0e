"""All that the checks of `diagnose` look at. What takes time is measured on demand."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import compat
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Examples, length, rows_of
from keras_hidden._core.model import layer_kinds, probe, restart, signals, walk
from keras_hidden._core.model.signals import Measurement, Signals, statistics_of
from keras_hidden._core.typing import Layer
from keras_hidden.advice import _scores, _trials
from keras_hidden.advice._data import Data, count_non_finite
from keras_hidden.advice._history import History
from keras_hidden.advice._outputs import Output
from keras_hidden.advice._report import Finding
from keras_hidden.advice._scores import Score

_MOST_PROBED, _FEWEST_SCORED, _MOST_SCORED = 256, 16, 512
# Input values times weights. ResNet50 at 224 px has 4e12, and takes 400 MB an image.
_LARGE_MODEL = 2e12
# A pass holds about ten arrays of its outputs' size, so those are kept to this many.
_MOST_OUTPUTS = 2**22
_MOST_MULTIPLICATIONS = 3e10


def _outputs_per_example(model: keras.Model, data: Data) -> int:
    shapes = [one.shape[1:] for one in getattr(model, "outputs", None) or ()]
    if not shapes or any(None in shape for shape in shapes):
        values, _ = _scores.predict(model, data.first(1).inputs, 1)
        shapes = [one.shape[1:] for one in values]
    return max(1, sum(map(math.prod, shapes)))


def _is_among(table: np.ndarray, columns: np.ndarray | None) -> bool:
    """Whether columns with these means and standard deviations include the table's."""
    if columns is None or table.shape[1] >= len(columns):
        return False
    means, spreads = table.mean(0, "float64"), table.std(0, "float64")
    widest = means[spreads.argmax()], spreads.max()
    return bool(widest[1] and np.isclose(columns, widest, atol=0).all(1).any())


@dataclasses.dataclass
class Evidence:
    """A model, and what is known of its training.

    Attributes:
        model: The user's, or if its weights are ruined a copy that starts over.
        was_fitted: Whether the user's model has taken training steps.
        samples: The examples that the user wants the layers measured on.
        loss_error: What the loss raised, if it could not be computed.
        skipped: What the checks could not tell, and why.
    """

    model: keras.Model
    data: Data
    validation: Data | None
    history: History
    batch_size: int
    was_fitted: bool
    samples: int | None = None
    is_copy: bool = False
    loss_error: Exception | None = None
    skipped: list[str] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def most_at_once(self) -> int:
        """How many examples' outputs fit into memory."""
        probe.build(self.model, self.data.inputs)
        return max(2, _MOST_OUTPUTS // _outputs_per_example(self.model, self.data))

    @functools.cached_property
    def probed(self) -> int:
        """The number of examples that the layers are measured on."""
        most = min(_MOST_PROBED, self.most_at_once)
        values = sum(array[:1].size for array in tree.flatten(self.data.inputs))
        if values * self.model.count_params() > _LARGE_MODEL:
            most = min(most, _FEWEST_SCORED // 2)
        wanted = self.samples or min(most, sampling.default_count(self.data.inputs))
        return min(
            walk.fixed_batch_size(self.model) or wanted, length(self.data.inputs)
        )

    @functools.cached_property
    def measured(self) -> Measurement:
        examples = self.data.first(self.probed)
        try:
            return signals.measure(self.model, examples)
        except Exception as error:
            if examples.labels is None:
                raise
            self.loss_error = error
        # If this raises too, the fault is not the loss's.
        return signals.measure(self.model, Examples(examples.inputs))

    @functools.cached_property
    def outputs(self) -> list[Output]:
        return Output.all_of(self.model, self.measured.outputs, self.data)

    @functools.cached_property
    def kernels(self) -> list[Signals]:
        return [row for row in self.measured.layers if row.has_kernel]

    @functools.cached_property
    def multiplications(self) -> int:
        """About how many one example takes on its way forward."""
        return max(1, sum(row.multiplications for row in self.kernels))

    @functools.cached_property
    def entries(self) -> list[Signals]:
        """The first layer with a kernel, and any that an input reaches as it is."""
        inputs = tree.flatten(self.data.first(self.probed)[0])
        sizes = [statistics_of(x).size for x in inputs if x.dtype.kind in "fiu"]
        tables = [x for x in inputs if x.dtype.kind in "fiu" and x.ndim == 2]
        found = [row for row in self.kernels[:1] if row.received]
        for row in self.kernels[1:]:
            if not (got := row.received):
                continue
            is_alone = any(math.isclose(got.size, s, rel_tol=1e-5) for s in sizes)
            if is_alone or any(_is_among(table, got.columns) for table in tables):
                found.append(row)
        return found

    @functools.cached_property
    def hidden(self) -> list[Signals]:
        """The layers before the last one with a kernel, which gives predictions."""
        rows = self.measured.layers
        with_kernels = [index for index, row in enumerate(rows) if row.has_kernel]
        return rows[: with_kernels[-1]] if with_kernels else rows

    @functools.cached_property
    def is_pretrained(self) -> bool:
        """Whether layers that will train have learned before this model's `fit`."""
        parts = [layer for layer in walk.all_layers(self.model) if layer.trainable]
        return not self.was_fitted and any(map(restart.has_learned, parts))

    @functools.cached_property
    def never_training(self) -> set[int]:
        """The layers that a graph calls with `training=False`, and all in them."""
        return {
            id(part)
            for layer in walk.all_layers(self.model)
            if any(one.get("training") is False for one in compat.symbolic_calls(layer))
            for part in walk.all_layers(layer)
        }

    @functools.cached_property
    def training_norms(self) -> list[Layer]:
        """The layers that normalize by the batch in training."""
        norms = filter(layer_kinds.uses_batch_statistics, walk.all_layers(self.model))
        return [x for x in norms if x.trainable and id(x) not in self.never_training]

    @functools.cached_property
    def is_sound(self) -> bool:
        """Whether the data, the outputs and the loss are finite numbers."""
        is_finite = math.isfinite(self.measured.loss)
        is_finite = is_finite and not count_non_finite(self.measured.outputs)
        return is_finite and self.loss_error is None and not self.data.bad_values

    @property
    def has_own_fit(self) -> bool:
        """Whether the weights of `model` are the outcome of the user's training."""
        return self.was_fitted and not self.is_copy and self.is_sound

    @functools.cached_property
    def scored(self) -> int:
        """The number of examples whose predictions are worth their time."""
        affordable = max(
            _FEWEST_SCORED, int(_MOST_MULTIPLICATIONS / self.multiplications)
        )
        return max(self.probed, min(_MOST_SCORED, self.most_at_once, affordable))

    def score(self, examples: Examples, by_batch: Sequence[Layer] = ()) -> list[Score]:
        examples = rows_of(examples, slice(self.scored))
        return _scores.score(self.outputs, examples, self.probed, by_batch)

    @functools.cached_property
    def at_inference(self) -> list[Score]:
        return self.score(self.data.sample)

    @functools.cached_property
    def in_training(self) -> list[Score]:
        """With the batch's own statistics, but without dropout."""
        if not self.training_norms:
            return self.at_inference
        return self.score(self.data.sample, self.training_norms)

    @functools.cached_property
    def on_validation(self) -> list[Score]:
        held_out = self.validation
        is_usable = held_out is not None and not held_out.bad_values
        if held_out is None or not is_usable or not self.is_sound:
            return []
        return self.score(held_out.sample)

    @functools.cached_property
    def skill(self) -> float:
        """On the training data: 1 for no loss, 0 for guessing, NaN if unknown."""
        return _scores.skill(self.in_training) if self.has_own_fit else np.nan

    @functools.cached_property
    def validation_start(self) -> int | None:
        """About the row of the arrays from which `validation_split` held them out."""
        steps, count = self.history.steps, self.data.count
        has_curve = len(self.history.validation_loss) > 0
        if self.validation or not (
            self.data.is_arrays and has_curve and steps and count
        ):
            return None
        trained = steps * self.batch_size
        return trained if 0.55 * count < trained < count else None

    @functools.cached_property
    def trials(self) -> _trials.Trials | str:
        """Trial steps on a copy, or the reason why there can be none."""
        if not self.is_sound:
            return "need finite outputs and a finite loss"
        batch_size = min(self.batch_size, 2 * self.most_at_once)
        sample, cost = self.data.sample, self.multiplications
        return _trials.Trials.within_budget(self.model, sample, batch_size, cost)

    @functools.cached_property
    def started_over(self) -> "Evidence | None":
        """The same for a copy with new weights, if the model can be copied."""
        copy = _trials.started_over(self.model)
        changes: dict[str, Any] = {"is_copy": True, "loss_error": None}
        return copy and dataclasses.replace(self, model=copy, **changes)

    def finding(
        self,
        problem: str,
        message: str,
        fix: str,
        rows: Sequence[Signals] = (),
        /,
        **numbers: Any,
    ) -> Finding:
        redraws = "kh.prefit." in fix and "batch_statistics" not in fix
        if "kh.prefit.reset" in fix:
            message += (
                " The fix starts training over; if layers that train were pretrained, "
                "load those weights again instead."
            )
        elif redraws and (self.was_fitted or self.is_pretrained):
            message += (
                " The fix draws new weights, which suits training from scratch. To "
                "fine-tune, give it only your new layers, with `layers=`."
            )
        names = tuple(row.label for row in rows)
        numbers = {name: float(value) for name, value in numbers.items()}
        return Finding(problem, message, fix, names, numbers)
