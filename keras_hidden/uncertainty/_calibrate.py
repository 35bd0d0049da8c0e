"""Temperature scaling."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks
from keras_hidden._core.arrays import as_array, as_tensor, as_tensors
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import (
    Examples,
    Source,
    example_shapes,
    length,
    rows_of,
)
from keras_hidden._core.model import (
    model_outputs,
    probe,
    tasks,
    walk,
)
from keras_hidden._core.model.losses import describe_loss
from keras_hidden._core.model.model_outputs import Path, Reading, pick
from keras_hidden.uncertainty import _copies
from keras_hidden.uncertainty._calibrated import (
    CalibratedModel,
    call_with_logits,
    logits_of,
)
from keras_hidden.uncertainty._ensemble import Ensemble
from keras_hidden.uncertainty._passes import checked_batch_size, warn_of_nan
from keras_hidden.uncertainty._runner import Runner, build
from keras_hidden.uncertainty._scores import spread_weights
from keras_hidden.uncertainty._temperature import Decisions


def calibrate(
    model: keras.Model,
    data: Any,
    *,
    outputs: model_outputs.Outputs = "auto",
    batch_size: int | None = None,
    verbose: int = 1,
) -> keras.Model:
    """Gives a copy of a classifier that is as sure as it is right.

    The copy puts out `softmax(logits / T)` or `sigmoid(logits / T)`, so it predicts
    the same classes. The temperature `T`, from 0.01 to 1,000, minimizes the weighted
    cross-entropy on `data`. Masked positions and the loss's `ignore_class` do not
    count. Each output has its own `T`, and one for regression is left as it is.

    If the model gets all `n` labels right, there is no minimum. `T` is then 1, or as
    much lower as brings the mean confidence to `(n + 1) / (n + 2)`, with a warning.

    All sigmoid units, pixels or tokens of an output share its `T`. Past 67 million
    logits, a random share of the positions is used. An `Ensemble` gets one `T` for its
    mean; among votes, a class without any counts as half a vote.

    Args:
        model: A trained model, which is left as it was. One that is calibrated
            already gets a new temperature in place of its old one.
        data: Examples that it was not trained on: `(x, y)`, `(x, y, weights)`, batches
            of them, or `ImageFiles`. They are read once.
        outputs: What the model puts out, as for `mc_predict`.
        batch_size: The most examples to run at once. By default a dataset's own, else
            32.
        verbose: 0 hides the progress bar.

    Returns:
        A model that puts out probabilities, also where `model` puts out logits. It is
        compiled with the cross-entropy and the metrics of `model`. Its `temperature`
        is a float; for several outputs, a list or dict of them.

    Example:
        A model that is 99% sure, and right three times in four:

        >>> model = keras.Sequential([keras.layers.Activation("sigmoid")])
        >>> x, y = np.full((4, 1), np.log(99)), np.array([1, 1, 1, 0])
        >>> model = kh.uncertainty.calibrate(model, (x, y), verbose=0)
        >>> round(model.temperature, 2), round(float(model(x)[0, 0]), 2)
        (4.18, 0.75)

    Reference:
        Guo, Pleiss, Sun and Weinberger, 2017, https://arxiv.org/abs/1706.04599
    """
    _check_model(model)
    outputs, verbose = model_outputs.check(outputs), checks.verbose(verbose)
    batch_size = checked_batch_size(batch_size, [model])
    if isinstance(model, Ensemble | CalibratedModel) and outputs != "auto":
        fix = "An ensemble or a calibrated model knows what it puts out."
        raise checks.invalid("outputs", "left out", outputs, fix)
    inner, floor = model, 0.0
    if isinstance(model, CalibratedModel):
        inner, floor = model.model, model.floor
    elif isinstance(model, Ensemble) and model.method == "vote":
        floor = 0.5 / len(model.members)  # A class without a vote gets half of one.

    source = Source(data, inner, batch_size=batch_size, shuffle=False)
    found: list[Decisions] = []
    for batch, (result, extras) in _predictions(inner, source, batch_size, verbose):
        leaves = tree.flatten_with_path(result)
        if not found:
            found, first = _start(model, result, outputs), batch
        for index, (path, output) in enumerate(leaves):
            if found[index].reading.kind != "regression":
                targets = [pick(part, model, index, path) for part in batch[1:]]
                _add(found[index], output, extras[index], floor, *targets)

    kinds = tree.pack_sequence_as(result, [one.reading.kind for one in found])
    axes = [one.reading.axis for one in found]
    calibrated = CalibratedModel(_copies.copy(inner), kinds, axes, floor)
    for scaler, one in zip(calibrated._scalers, found, strict=True):
        if one.reading.kind != "regression":
            scaler.temperature.assign(one.temperature())
    _copies.compile_like(calibrated, model, found, result)
    with probe.Draft():  # `save` and `export` ask for a model that has been called.
        probe.run(calibrated, first.inputs, by_batch=())
    return calibrated


def _check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model. Received: model={model!r}")
    if tasks.has_own(model, "predict_step"):
        raise ValueError(
            f"Cannot calibrate {model.name!r}: its `predict_step` turns its outputs "
            "into something else. Pass a model whose call gives the class scores."
        )


class _WithLogits(keras.layers.Layer):
    """Gives a model's outputs, and for each its logits and its mask if it has them."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(autocast=False, name="with_logits")
        self.model, self._masks = model, probe.MaskReader()
        self.jit_compile, self.run_eagerly = model.jit_compile, model.run_eagerly
        self.built = True

    def call(self, inputs: Any, training: bool = False) -> Any:
        outputs, extras = call_with_logits(self.model, inputs, False)
        for output, own in zip(tree.flatten(outputs), extras, strict=True):
            if (mask := self._masks.read(output)) is not None:
                own["mask"] = mask
        return outputs, extras


def _predictions(
    model: keras.Model, source: Source, size: int | None, verbose: int
) -> Iterator[tuple[Examples, Any]]:
    """Each batch as the model gets it, and what `_WithLogits` gives for it."""
    source.require_end()
    runner, random, done = None, np.random.default_rng(0), 0
    progress = keras.utils.Progbar(None, verbose=verbose, unit_name="batch")
    for examples in source.examples():
        rows = length(examples)
        if runner is None:
            sampling.check_has_values(examples.inputs)
            size = size or (32 if source.is_arrays else rows)
            size = walk.declared_batch_size(model) or min(size, rows)
            if source.count > 0:
                progress.target = source.count * math.ceil(rows / size)
        assert size is not None
        for start in range(0, rows, size):
            batch = source.preprocessed(rows_of(examples, slice(start, start + size)))
            if runner is None:
                build(model, batch.inputs)
                shapes: Any = example_shapes(batch.inputs)
                runner = Runner(_WithLogits(model), shapes, set())
            yield batch, next(runner.passes([batch.inputs], size, random))
            warn_of_nan(batch.inputs)
            progress.update(done := done + 1, finalize=False)
    progress.target = done
    progress.update(done, finalize=True)


def _start(
    model: keras.Model, result: Any, outputs: model_outputs.Outputs
) -> list[Decisions]:
    """An empty collection for each output."""
    if isinstance(model, CalibratedModel):
        readings = [Reading(scaler.kind, scaler.axis) for scaler in model._scalers]
    else:
        readings = model_outputs.read([model], [result], outputs, False)[0]
    if all(reading.kind == "regression" for reading in readings):
        raise ValueError(
            f"`model` must be a classifier, but {model.name!r} is one for regression, "
            "which has no probabilities to calibrate. For intervals around its values, "
            "use `kh.uncertainty.conformal`."
        )
    found = []
    for index, (path, _) in enumerate(tree.flatten_with_path(result)):
        name = f"output {'/'.join(map(str, path))}" if path else "model"
        found.append(Decisions(readings[index], _ignored(model, index, path), name))
    return found


def _ignored(model: keras.Model, index: int, path: Path) -> int | None:
    """The loss's `ignore_class`. An ensemble without a loss goes by its members'."""
    loss = model_outputs.loss_of(model, index, path)
    if loss is None and isinstance(model, Ensemble):
        return _ignored(model.members[0], index, path)
    known = describe_loss(loss)
    return known.config.get("ignore_class") if known else None


def _add(
    decisions: Decisions,
    output: np.ndarray,
    extras: dict[str, np.ndarray],
    floor: float,
    labels: np.ndarray | None,
    weights: np.ndarray | None,
) -> None:
    reading = decisions.reading
    if labels is None:
        raise ValueError(
            f"`data` has no labels for the {decisions.name}. It must be `(x, y)`, the "
            "same with weights, or batches of those. One of several outputs is left as "
            'it is if `outputs` calls it "regression".'
        )
    # This checks the values in float64, in which a whole batch may not fit.
    for rows in np.array_split(output, min(len(output), 1 + output.size // 2**20)):
        reading.array(rows, False)
    logits = logits_of(as_tensor(output), as_tensors(extras), reading.kind, floor)
    logits = np.moveaxis(as_array(logits), reading.axis, -1)
    shape = logits.shape[:-1] if reading.result == "softmax" else logits.shape
    weights = spread_weights("data[2]", weights, shape)
    decisions.add(
        logits, labels, weights * spread_weights("mask", extras.get("mask"), shape)
    )
