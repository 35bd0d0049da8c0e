"""Bootstrap aggregating."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks, seeds
from keras_hidden._core.data.source import (
    Examples,
    Files,
    Source,
    concatenate,
    length,
    rows_of,
)
from keras_hidden._core.model import model_outputs, tasks
from keras_hidden._core.store import Store, fingerprint, repeatable
from keras_hidden.uncertainty import _members, _metrics, _passes, _scores
from keras_hidden.uncertainty._ensemble import METHODS, Ensemble
from keras_hidden.uncertainty._prediction import Prediction, RunningMoments
from keras_hidden.uncertainty._runner import build

_MOST_MEMBERS = 10_000
# docs/compatibility.md describes the directory's format.
_FORMAT_VERSION = 1
_NOT_FOR_FIT = {
    "x": "Pass it in `data`.",
    "y": "Pass `data=(x, y)`.",
    "sample_weight": "Pass `data=(x, y, weights)`.",
    "shuffle": "The draws are in random order, and shuffled every epoch.",
    "validation_split": "Copies of an example would fall on both sides. Use "
    "`validation_data`, or the out-of-bag scores.",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class OutOfBag:
    """Each training example as judged by the members that never saw it.

    Attributes:
        rows: The examples that at least one member missed.
        prediction: What `mc_predict` gives, for those rows and from those members.
        labels: The labels of those rows.
        draws: How often each member drew each example: `(members, examples)`.

    Example:
        >>> shares = np.array([[0.9, 0.1], [0.8, 0.2]])
        >>> draws = np.array([[2, 0], [0, 2]])
        >>> kh.uncertainty.OutOfBag(np.arange(2), shares, np.array([0, 1]), draws)
        <OutOfBag for 2 of 2 examples>
    """

    rows: np.ndarray
    prediction: Any
    labels: Any
    draws: np.ndarray

    @functools.cached_property
    def scores(self) -> Any:
        """A dict of unweighted metrics; for several outputs, one in place of each."""
        pairs = map(tree.flatten, (self.labels, self.prediction))
        return tree.pack_sequence_as(self.prediction, list(map(_summary, *pairs)))

    def __repr__(self) -> str:
        return f"<OutOfBag for {len(self.rows)} of {self.draws.shape[1]} examples>"


def bagging(
    build_model: Callable[[], keras.Model],
    data: Any,
    members: int = 10,
    *,
    method: str = "mean",
    outputs: model_outputs.Outputs = "auto",
    batch_size: int | None = None,
    seed: int | None = None,
    directory: str | os.PathLike | None = None,
    verbose: int = 1,
    **fit_options: Any,
) -> Ensemble:
    """Trains new models on resampled data, and returns them as an `Ensemble`.

    Each member trains on `n` draws with replacement from the `n` examples, which
    misses about 37% of them. Judging every example by the members that missed it
    gives test scores without a validation set.

    Member 0 writes `ModelCheckpoint("best.keras")` to `member-0-best.keras`, a
    `CSVLogger` likewise, and `TensorBoard("logs")` to `logs/member-0`. With
    `BackupAndRestore`, and a `seed` or a `directory`, an interrupted member goes on
    from its last epoch. In your own callback, `self.model` tells the members apart. A
    member whose weights turn NaN ends the run with an error.

    Args:
        build_model: Takes no arguments, and returns a new, compiled model each time.
        data: `(x, y)`, `(x, y, weights)`, batches of them, or `ImageFiles`. Those
            two are read into memory once.
        members: The number of models, up to 10,000. It may be raised on resuming.
        method: `"mean"` or `"vote"`.
        outputs: What the models put out, as for `mc_predict`.
        batch_size: For training. By default a dataset's own, else 32.
        seed: Fixes the draws, their order, and the members' first weights and masks.
        directory: Where to keep each finished member, and to resume from.
        verbose: 0 is silent, 1 shows a bar over the members, 2 also their epochs.
        **fit_options: For `fit`, such as `epochs`. Each member gets its own shallow
            copies of the `callbacks`, and Keras's write to paths of the member's own.

    Returns:
        The ensemble. Its `out_of_bag` has `scores`, `prediction`, `labels`, `rows`
        and `draws`. It is `None` for a language model, whose data has no labels.

    Example:
        >>> def build_model():
        ...     model = keras.Sequential([keras.layers.Dense(1)])
        ...     model.compile("sgd", "mse")
        ...     return model
        >>> x = np.random.rand(32, 1)
        >>> ensemble = kh.uncertainty.bagging(build_model, (x, x), 2, verbose=0)
        >>> sorted(ensemble.out_of_bag.scores)
        ['mean_absolute_error', 'mean_squared_error']

    Reference:
        Breiman, Bagging predictors, Machine Learning 24, 1996
    """
    checks.model_builder(build_model)
    verbose = checks.verbose(verbose)
    members = checks.integer("members", members, 2, _MOST_MEMBERS)
    checks.directory(directory)
    vote = checks.choice("method", method, METHODS) == "vote"
    for name in _NOT_FOR_FIT.keys() & fit_options.keys():
        raise checks.invalid(name, "left out", fit_options[name], _NOT_FOR_FIT[name])
    model_outputs.check(outputs)
    predict = functools.partial(_passes.summarize, outputs=outputs, vote=vote)
    if batch_size is not None:
        batch_size = checks.integer("batch_size", batch_size, 1)
    seed = checks.seed(seed)
    key = seeds.make_key("bagging", seed)

    @functools.cache
    def new_model() -> keras.Model:
        with repeatable.seeded(0):
            return _check_member(build_model())

    if isinstance(validation := fit_options.get("validation_data"), Files):
        files = Source(validation, new_model, shuffle=False)
        fit_options["validation_data"] = files.dataset()
    source = Source(data, new_model, shuffle=False)
    examples, own_batch_size = source.in_memory()
    arrays, count = examples.for_fit(), length(examples)
    first_raw = rows_of(arrays[0], slice(2))
    first_rows = source.preprocessed(Examples(first_raw)).inputs
    batch_size = batch_size or own_batch_size or 32
    plan = _members.Plan(arrays, batch_size, fit_options)
    if (directory or plan.has_backup) and not source.is_arrays:
        plan.sort_rows()

    def new_member(key: int, index: int) -> _members.Member:
        with repeatable.seeded(seeds.make_key("build", key, index)):
            build(model := _check_member(build_model()), first_rows)
        return _members.Member(model, plan, key, index)

    with contextlib.ExitStack() as stack:
        store, settings = None, {"seed": seed}
        if directory or plan.has_backup:
            settings |= plan.settings(new_model(), first_rows)
        if directory:
            store = stack.enter_context(Store(directory, "bagging", _members.NAMES))
            key = store.claim(settings, _FORMAT_VERSION, key=key)["key"]

        # All are built first, and one is tried, so that a mistake costs no training.
        group = [new_member(key, index) for index in range(members)]
        models = [member.model for member in group]
        predict(models[:1], (first_raw,))
        _check_independent(models)
        ensemble = Ensemble(models, method=method, outputs=outputs)

        progress = keras.utils.Progbar(
            members, verbose=int(verbose == 1), unit_name="member"
        )
        draws = np.zeros((members, count), "int32")
        for index, member in enumerate(group):
            progress.update(index)
            draws[index] = np.bincount(member.rows(), minlength=count)
            if store is not None and member.load(store):
                continue
            member.train(fingerprint.digest([settings, key]), 2 if verbose == 2 else 0)
            if store is not None:
                member.save(store)
        progress.update(members)
    if examples.labels is not None:
        arrays = (examples.inputs, _labels_in_fit(source, examples))
        ensemble.out_of_bag = _out_of_bag(models, arrays, draws, predict)
    build(ensemble, Source(arrays, ensemble).preprocessed(Examples(first_raw)).inputs)
    return ensemble


def _labels_in_fit(source: Source, examples: Examples) -> Any:
    """A preprocessor may change them, as when it resizes masks."""
    if not tasks.is_task(source.model):
        return examples.labels
    starts = range(0, length(examples), 32)
    batches = (rows_of(examples, slice(start, start + 32)) for start in starts)
    return concatenate([source.preprocessed(batch).labels for batch in batches])


def _check_member(model: Any) -> keras.Model:
    if not (isinstance(model, keras.Model) and model.compiled):
        raise ValueError(
            "`build_model` must return a compiled Keras model. Call `model.compile` in "
            f"it. It returned: {model!r}"
        )
    return model


def _check_independent(models: list[keras.Model]) -> None:
    owned = [id(x) for m in models for x in (m, m.optimizer, *m.trainable_weights)]
    if len(set(owned)) < len(owned):
        raise ValueError(
            "The models from `build_model` share trainable weights or an optimizer, so "
            "each would learn from the others' examples. Create both inside it."
        )
    starts = set()
    for model in models[:2]:
        values = [weight.numpy() for weight in model.trainable_weights]
        drawn = [value for value in values if (value != value.flat[:1]).any()]
        starts.add(tuple(map(fingerprint.of_array, drawn)))
    if len(starts) == 1 and all(starts):
        warnings.warn(
            "The members start from the same weights, so they will agree more than "
            "they should. Fix no seed in `build_model`; pass `seed` to `bagging`.",
            stacklevel=3,
        )


def _out_of_bag(
    models: list[keras.Model], arrays: Any, draws: np.ndarray, predict: Callable
) -> OutOfBag | None:
    rows = np.flatnonzero((draws == 0).any(0))
    moments: list[RunningMoments] = []
    for model, drawn in zip(models, draws, strict=True):
        unseen = np.flatnonzero(drawn[rows] == 0)
        if unseen.size:
            result = predict([model], (rows_of(arrays[0], rows[unseen]),))
            parts = tree.flatten(result)
            moments = moments or [
                RunningMoments(part.kind, (rows.size, *part.mean.shape[1:]))
                for part in parts
            ]
            for total, part in zip(moments, parts, strict=True):
                total.add(part.mean.astype("float64"), unseen)
    if not moments:
        return None
    y = rows_of(arrays[1], rows)
    paths = [path for path, _ in tree.flatten_with_path(result)]
    labels = [model_outputs.pick(y, models[0], *output) for output in enumerate(paths)]
    prediction = tree.pack_sequence_as(result, [total.result() for total in moments])
    return OutOfBag(rows, prediction, tree.pack_sequence_as(result, labels), draws)


def _summary(y: np.ndarray, prediction: Prediction) -> dict[str, float]:
    scored = _scores.score(y, prediction)
    if scored.is_regression:
        return {
            "mean_squared_error": float(scored.loss.mean()),
            "mean_absolute_error": float(np.sqrt(scored.loss).mean()),
        }
    return {
        "accuracy": float(1 - scored.loss.mean()),
        "negative_log_likelihood": _metrics.negative_log_likelihood(y, prediction),
        "calibration_error": _metrics.calibration_error(y, prediction),
    }
