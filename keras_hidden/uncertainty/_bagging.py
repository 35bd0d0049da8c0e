"""Bootstrap aggregating."""

import copy
import dataclasses
import functools
import hashlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks, seeds
from keras_hidden._core.data.source import Files, Source, length, rows_of
from keras_hidden._core.model import model_outputs
from keras_hidden.uncertainty import _metrics, _passes
from keras_hidden.uncertainty._ensemble import METHODS, Ensemble
from keras_hidden.uncertainty._prediction import Prediction, RunningMoments
from keras_hidden.uncertainty._runner import as_tensor, build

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
    """

    rows: np.ndarray
    prediction: Any
    labels: Any
    draws: np.ndarray

    @functools.cached_property
    def scores(self) -> Any:
        """A dict of unweighted metrics; for several outputs, one in place of each."""
        pairs = map(tree.flatten, (self.labels, self.prediction))
        return tree.pack_sequence_as(self.prediction, list(map(_scores, *pairs)))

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
    verbose: int = 1,
    **fit_options: Any,
) -> Ensemble:
    """Trains new models on resampled data, and returns them as an `Ensemble`.

    Each member trains on `n` draws with replacement from the `n` examples, which
    misses about 37% of them. Judging every example by the members that missed it
    gives test scores without a validation set.

    Args:
        build_model: Takes no arguments, and returns a new, compiled model each time.
        data: `(x, y)`, `(x, y, weights)`, batches of them, or `ImageFiles`. Those
            two are read into memory once.
        members: The number of models.
        method: `"mean"` or `"vote"`.
        outputs: What the models put out, as for `mc_predict`.
        batch_size: For training. By default a dataset's own, else 32.
        seed: Fixes the draws, their order, and the members' first weights and masks.
        verbose: 0 is silent, 1 shows a bar over the members, 2 also their epochs.
        **fit_options: For `fit`, such as `epochs`. Each member gets its own shallow
            copies of the `callbacks`.

    Returns:
        The ensemble. Its `out_of_bag` has `scores`, `prediction`, `labels`, `rows`
        and `draws`.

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
    members = checks.integer("members", members, 2)
    vote = checks.choice("method", method, METHODS) == "vote"
    for name in _NOT_FOR_FIT.keys() & fit_options.keys():
        raise checks.invalid(name, "left out", fit_options[name], _NOT_FOR_FIT[name])
    model_outputs.check(outputs)
    predict = functools.partial(_passes.summarize, outputs=outputs, vote=vote)
    if batch_size is not None:
        batch_size = checks.integer("batch_size", batch_size, 1)
    rng = seeds.generator("bagging", seed)

    @functools.cache
    def new_model() -> keras.Model:
        with seeds.global_seed(0):
            return _check_member(build_model())

    if isinstance(validation := fit_options.get("validation_data"), Files):
        files = Source(validation, new_model, shuffle=False)
        fit_options["validation_data"] = files.dataset()
    examples, own_batch_size = Source(data, new_model, shuffle=False).in_memory()
    arrays, count = examples.for_fit(), length(examples)
    batch_size = batch_size or own_batch_size or 32

    # All are built first, and one is tried, so that a mistake costs no training.
    models, first_rows = [], rows_of(arrays[0], slice(2))
    for _ in range(members):
        with seeds.global_seed(int(rng.integers(2**62))):
            models.append(_check_member(build_model()))
            build(models[-1], first_rows)
    predict(models[:1], (first_rows,))
    _check_independent(models)
    ensemble = Ensemble(models, method=method, outputs=outputs)

    callbacks = tree.flatten(fit_options.pop("callbacks", None) or [])
    progress = keras.utils.Progbar(
        members, verbose=int(verbose == 1), unit_name="member"
    )
    draws = np.zeros((members, count), "int32")
    for index, model in enumerate(models):
        progress.update(index)
        rows = rng.integers(count, size=count)
        draws[index] = np.bincount(rows, minlength=count)
        resample = _Resample(arrays, rows, batch_size, rng.spawn(1)[0])
        with seeds.global_seed(int(rng.integers(2**62))):
            model.fit(
                resample,
                shuffle=False,
                callbacks=list(map(copy.copy, callbacks)),
                verbose=2 if verbose == 2 else 0,
                **fit_options,
            )
    progress.update(members)
    ensemble.out_of_bag = _out_of_bag(models, arrays, draws, predict)
    build(ensemble, first_rows)
    return ensemble


class _Resample(keras.utils.PyDataset):
    """Batches of the drawn rows, without a copy of the data."""

    def __init__(
        self, arrays: Any, rows: np.ndarray, size: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self._arrays, self._rows, self._size, self._rng = arrays, rows, size, rng

    def __len__(self) -> int:
        return math.ceil(len(self._rows) / self._size)

    def __getitem__(self, index: int) -> Any:
        batch = rows_of(self._arrays, self._rows[index * self._size :][: self._size])
        # Keras takes no NumPy strings from a dataset, and no list of inputs.
        batch = tree.map_structure(
            lambda x: as_tensor(x) if x.dtype.kind in "OSU" else x, batch
        )
        return tree.lists_to_tuples(batch)

    def on_epoch_end(self) -> None:
        self._rows = self._rng.permutation(self._rows)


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
        digests = [hashlib.sha256(v.tobytes()).digest() for v in values if np.ptp(v)]
        starts.add(tuple(digests))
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


def _scores(y: np.ndarray, prediction: Prediction) -> dict[str, float]:
    scored = _metrics.score(y, prediction)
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
