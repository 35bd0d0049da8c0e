"""Runs models over data several times, and sums up what they say."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Source, length, rows_of
from keras_hidden._core.model import model_outputs, tasks, walk
from keras_hidden._core.typing import Layer, Shape
from keras_hidden.uncertainty import _alignment
from keras_hidden.uncertainty._augmenter import Augmenter, same
from keras_hidden.uncertainty._prediction import Prediction, RunningMoments, join
from keras_hidden.uncertainty._runner import Runner, build

# By default a batch has about this many input values, within these counts.
_VALUES, _FEWEST, _MOST = 2**20, 8, 256
# As in `predict`. A task's inputs may be a few token ids, whatever the model's size.
_MOST_FOR_TASKS = 32
_OTHER_WAYS = "Train it with dropout, pass `augment=`, or use an `Ensemble`."


def _fixed_size(models: Sequence[Layer]) -> int | None:
    return next(filter(None, map(walk.declared_batch_size, models)), None)


def checked_batch_size(batch_size: int | None, models: Sequence[Layer]) -> int | None:
    if batch_size is None:
        return None
    batch_size, fixed = checks.batch_size(batch_size), _fixed_size(models)
    if fixed not in (None, batch_size):
        rule = f"{fixed}, the size that the model was built for, or None"
        raise checks.invalid("batch_size", rule, batch_size)
    return batch_size


class _Batches:
    """One pass through the inputs in `data`, in order.

    Args:
        data: The data.
        batch_size: The user's limit, or `None`.
        models: Those that it is for. Each gets the inputs from its own preprocessor.
        augmenter: What changes the inputs before that, if anything.

    Attributes:
        size: No batch is larger.
        count: The number of batches, if known.
        first: For each model, the inputs of the first batch.
        shapes: For each model, one example's shape for each input, with `None` for
            sizes that vary.
    """

    def __init__(
        self,
        data: Source,
        batch_size: int | None,
        models: Sequence[Layer],
        augmenter: Augmenter | None,
    ) -> None:
        self._augmenter = augmenter
        self._models, self._has_task = models, any(map(tasks.is_task, models))
        self._preprocess = tasks.OnArrays(tasks.preprocess_for_each, models)
        fixed, batch_size = _fixed_size(models), checked_batch_size(batch_size, models)
        data.require_end()
        batches = data.inputs()
        first = next(batches)
        sampling.check_has_values(first)
        if self._has_task:
            data.refuse_bare_pairs()
        rows = length(first)
        if augmenter is not None:
            augmenter.refuse_mixing(first)
        if not data.is_arrays:
            self.size = fixed or min(batch_size or rows, rows)
            self.count = data.count if self.size >= rows and data.count > 0 else None
        else:
            most = fixed or batch_size or self._default_size(first)
            self.count = math.ceil(rows / most)
            # Batches of nearly equal sizes leave the least to pad.
            self.size = fixed or math.ceil(rows / self.count)
        self._source = itertools.chain([first], batches)
        self.first = self._example(rows_of(first, slice(self.size)))
        described = first
        if data.is_dataset:
            spec = data.data.element_spec
            spec = spec[0] if isinstance(spec, tuple) else spec
            if all(part.shape.rank for part in tree.flatten(spec)):
                described = spec
        is_changed = self._has_task or augmenter is not None
        self.shapes: list[list[Shape]] = [
            [tuple(x.shape[1:]) for x in tree.flatten(inputs)]
            for inputs in (self.first if is_changed else [described] * len(models))
        ]

    def __iter__(self) -> Iterator[Any]:
        for inputs in self._source:
            for start in range(0, length(inputs), self.size):
                yield rows_of(inputs, slice(start, start + self.size))

    def streams(
        self, inputs: Any, runners: list[Runner], count: int, rng: np.random.Generator
    ) -> list[Iterator[Any]]:
        """For each model, the outputs of `count` passes over one batch."""
        if self._augmenter is not None:
            return [self._augmented(inputs, one, count, rng) for one in runners]
        return [
            runner.passes([own] * count, self.size, rng)
            for runner, own in zip(runners, self._preprocessed(inputs), strict=True)
        ]

    def _augmented(
        self, inputs: Any, runner: Runner, count: int, rng: np.random.Generator
    ) -> Iterator[Any]:
        augmenter, index = self._augmenter, self._models.index(runner.model)
        assert augmenter is not None
        seeds = rng.integers(2**30, size=count).tolist()
        drawn = None

        def draws() -> Iterator[Any]:
            nonlocal drawn
            for seed in seeds:
                drawn = augmenter.draw(inputs, seed)
                yield self._preprocessed(drawn)[index]

        results = runner.passes(draws(), self.size, rng)
        for seed, result in zip(seeds, results, strict=True):
            align = functools.partial(
                _alignment.aligned, augmenter, inputs, drawn, seed
            )
            yield tree.map_structure(align, result)

    def _example(self, inputs: Any) -> list[Any]:
        """What the models might get for these inputs."""
        return self._preprocessed(
            self._augmenter(inputs, 0) if self._augmenter else inputs
        )

    def _preprocessed(self, inputs: Any) -> list[Any]:
        if not self._has_task:
            return [inputs] * len(self._models)
        return self._preprocess(inputs)[0]

    def _default_size(self, inputs: Any) -> int:
        one = self._example(rows_of(inputs, slice(1)))[0]
        values = sum(array.size for array in tree.flatten(one))
        most = _MOST_FOR_TASKS if self._has_task else _MOST
        return min(most, max(_FEWEST, _VALUES // max(values, 1)))


def summarize(
    models: Sequence[Layer],
    data: Any,
    *,
    outputs: model_outputs.Outputs,
    batch_size: int | None = None,
    vote: bool = False,
    samples: int | None = None,
    key: int = 0,
    root: Layer | None = None,
    layers: walk.Selection = None,
    augmenter: Augmenter | None = None,
    return_samples: bool = False,
    verbose: int = 0,
) -> Any:
    """A `Prediction` in place of each output, over all passes of all models.

    Each model makes `samples` passes with dropout on, or else one with dropout off.
    `layers` selects, within `root`, those that may draw masks.
    All passes see one batch before the next is read, so the data is read only once.
    """
    verbose = checks.verbose(verbose)
    keep = checks.flag("return_samples", return_samples)
    data = Source(data, models[0], batch_size=batch_size, shuffle=False)
    batches = _Batches(data, batch_size, models, augmenter)
    for model, first in zip(models, batches.first, strict=True):
        build(model, first)
    selection: set[int] | None = None if samples else set()
    if augmenter is not None and layers in ([], ()):
        selection = set()
    elif layers is not None:
        selection = set(map(id, walk.select(root, layers)))
    runners = [
        Runner(model, shapes, selection)
        for model, shapes in zip(models, batches.shapes, strict=True)
    ]
    rng = np.random.default_rng(key)
    progress = keras.utils.Progbar(batches.count, verbose=verbose, unit_name="batch")
    parts: list[list[Prediction]] = []
    for inputs in batches:
        streams = batches.streams(inputs, runners, samples or 1, rng)
        firsts = [next(stream) for stream in streams]
        if not parts:
            readings = model_outputs.read(models, firsts, outputs, vote)
            for reading, y in zip(readings[0], tree.flatten(firsts[0]), strict=True):
                if augmenter is not None and reading.kind == "regression":
                    _alignment.warn_of_coordinates(augmenter, inputs, y)
        moments: list[RunningMoments] = []
        varies = False
        for first, stream, own in zip(firsts, streams, readings, strict=True):
            for result in itertools.chain([first], stream):
                varies = varies or not (parts or same(result, first))
                for index, y in enumerate(tree.flatten(result)):
                    values = own[index].array(y, vote)
                    if index == len(moments):
                        kind = own[index].result
                        moments.append(RunningMoments(kind, values.shape, keep))
                    moments[index].add(values)
        warn_of_nan(inputs)
        if samples and not parts:
            _check_randomness(runners, varies or augmenter is not None)
        parts.append([part.result() for part in moments])
        _check_shapes(parts[0], parts[-1])
        progress.update(len(parts), finalize=False)
    if augmenter is not None and not augmenter.varies:
        message = "`augment` gave the same inputs in every pass. Make it random."
        warnings.warn(message, stacklevel=3)
    progress.target = len(parts)
    progress.update(len(parts), finalize=True)
    return tree.pack_sequence_as(firsts[0], list(map(join, zip(*parts, strict=True))))


def warn_of_nan(inputs: Any) -> None:
    """The outputs are finite here, which is right only if the model imputes."""
    if any(x.dtype.kind == "f" and np.isnan(x).any() for x in tree.flatten(inputs)):
        warnings.warn(
            "`data` contains NaN. A compiled ReLU turns that into 0, and such a row "
            "then looks certain. Unless the model imputes it, do that first.",
            stacklevel=4,
        )


def _check_shapes(first: list[Prediction], latest: list[Prediction]) -> None:
    shapes = [[part.mean.shape[1:] for part in parts] for parts in (first, latest)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"The outputs for one example have the shapes {shapes[0]} in one batch and "
            f"{shapes[1]} in another, so they cannot be joined. Pad `data` to one "
            "size, or pass one batch at a time."
        )


def _check_randomness(runners: list[Runner], varies: bool) -> None:
    unreached = [layer for runner in runners for layer in runner.unreached()]
    unknown = [layer for runner in runners for layer in runner.switch.unknown]
    notes = []
    if unreached:
        notes.append(
            f"The dropout layers {[layer.name for layer in unreached]} were never "
            "called. If they stand behind `if training:`, pass `layers=model`."
        )
    if unknown:
        notes.append(
            f"The layers {[layer.name for layer in unknown]} draw random numbers, and "
            "stay in inference mode. Say in `layers=` which layers are dropout."
        )
    dropping = sum(len(runner.switch.on) for runner in runners) - len(unreached)
    if not dropping and not varies:
        if len(runners) > 1:
            notes.append("For the members' spread, call `predict_uncertainty(data)`.")
        raise ValueError(
            "Nothing in the model is random, so all passes are the same: no dropout "
            "with a rate above 0 was run. " + (" ".join(notes) or _OTHER_WAYS)
        )
    for note in notes:
        warnings.warn(note, stacklevel=4)
