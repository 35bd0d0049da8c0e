"""The checks of the loss, the labels and the predictions."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.arrays import as_array
from keras_hidden._core.data.labels import are_ids, class_ids
from keras_hidden._core.data.source import length, rows_of
from keras_hidden._core.model import model_outputs, probe
from keras_hidden._core.model.losses import describe_loss
from keras_hidden._core.model.model_outputs import are_probabilities
from keras_hidden.advice._evidence import Evidence, see_also
from keras_hidden.advice._report import Finding

_IMBALANCE, _OVERCONFIDENCE = 10, 0.1
FEWEST_PREDICTIONS = 50


def _with_logits(loss: Any, from_logits: bool) -> str:
    """The code for a stock loss like this one."""
    known = describe_loss(loss)
    assert known is not None
    name = known.class_name
    is_subclass = isinstance(loss, keras.Loss) and type(loss).__name__ != name
    usual = {} if is_subclass else getattr(keras.losses, name)().get_config()
    options = {k: v for k, v in known.config.items() if v != usual.get(k) and k != "fn"}
    options["from_logits"] = from_logits
    arguments = ", ".join(f"{key}={value!r}" for key, value in options.items())
    kind = type(loss).__name__ if is_subclass else f"keras.losses.{name}"
    return f"{kind}({arguments})"


def unstable_loss(case: Evidence) -> Iterator[Finding]:
    model, leaves = case.model, tree.flatten_with_path(case.measured.outputs)
    for index, (path, values) in enumerate(leaves):
        loss = model_outputs.loss_of(model, index, path)
        wanted = model_outputs.reading_by_loss(loss)
        if wanted is None or wanted.kind == "regression":
            continue
        if not np.isfinite(values).all():
            continue
        values = np.moveaxis(values.astype("float64"), wanted.axis, -1)
        ending = model_outputs.reading_by_activation(model, index, bool(path))
        is_squashed = ending is not None and ending.kind != "logits"
        is_softmax = values.shape[-1] > 1 and are_probabilities(values, "softmax")
        is_sigmoid = is_squashed and are_probabilities(values, "sigmoid")
        fits_loss = is_squashed or is_softmax or are_probabilities(values, wanted.kind)
        wants_logits = wanted.kind.endswith("logits")
        better = _with_logits(loss, not wants_logits)
        fix = f"model.compile(model.optimizer, {better})  # Add your metrics."
        if len(leaves) > 1:
            fix = f"# Compile output {index} with {better}."
        if values.shape[-1] == 1 and ending and ending.kind == "softmax":
            message = (
                "A softmax over one unit always gives 1, so nothing can be learned."
            )
            fix = '# Give the last layer `activation="sigmoid"`, and a binary loss.'
        elif wants_logits and (is_softmax or is_sigmoid):
            message = (
                "The model gives probabilities, but the loss takes them for logits. "
                "Unless Keras can undo the activation, they are squashed twice."
            )
        elif not wants_logits and not fits_loss:
            message = (
                f"The loss takes probabilities, but the model gives values from "
                f"{values.min():.3g} to {values.max():.3g}. Keras clips them, and "
                "most of the gradient is lost."
            )
        else:
            continue
        ends = {"lowest": values.min(), "highest": values.max()}
        yield case.finding("unstable_loss", message, fix, case.kernels[-1:], **ends)


def _rebalancing(case: Evidence, masses: np.ndarray, fewest: float) -> str:
    x, is_arrays = case.data.raw_inputs, case.data.batch_size is None
    if is_arrays and fewest > 5 and getattr(x, "ndim", 0) == 2 and x.dtype.kind == "f":
        return "data = kh.tabular.smote(*data[:2], ratio=0.2)  # After splitting."
    mean = masses[masses > 0].mean()
    weights = [float(f"{mean / (mass or mean):.3g}") for mass in masses]
    # With a weight for the classes that the sample did not have, too.
    weights += [1.0] * (case.measured.outputs.shape[1] - len(weights))
    is_hot = not are_ids(case.data.labels.shape[1:])
    if is_arrays:
        ids = "data[1].argmax(1)" if is_hot else "np.ravel(data[1]).astype(int)"
        return f"data = (*data[:2], np.take({weights}, {ids}))  # Sample weights."
    if case.data.is_files:
        is_first = checks.data_format(None) == "channels_first"
        size = x.shape[2:] if is_first else x.shape[1:3]
        options = f"shuffle=True, class_weight={dict(enumerate(weights))}"
        return f"data = kh.augment.Resize({size}).stream(data, {options})"
    if case.data.is_mappable and tensorflow_glue.is_backend():
        as_ids = 'keras.ops.cast(keras.ops.ravel(y), "int32")'
        ids = "keras.ops.argmax(y, 1)" if is_hot else as_ids
        each = f"keras.ops.take({weights}, {ids})"
        return f"data = data.map(lambda x, y, *_: (x, y, {each}))"
    return f"model.fit(data, class_weight={dict(enumerate(weights))})"


def class_imbalance(case: Evidence) -> Iterator[Finding]:
    if (masses := case.class_masses) is None:
        return
    present = np.flatnonzero(masses)
    most, fewest = masses.max(), masses[present].min()
    # With room for the noise of a small sample.
    if most >= _IMBALANCE * (fewest + math.sqrt(fewest)):
        message = (
            f"Class {masses.argmax()} is {most / fewest:.0f} times as common as class "
            f"{present[masses[present].argmin()]}, so accuracy will hide that the "
            "rare one is missed. Judge by recall or average precision too."
        )
        fix = _rebalancing(case, masses, fewest)
        yield case.finding("class_imbalance", message, fix, ratio=most / fewest)


def overconfident(case: Evidence) -> Iterator[Finding]:
    reading, count = case.reading, length(case.data.inputs)
    if reading is None or count < FEWEST_PREDICTIONS:
        return

    def probabilities(start: int) -> np.ndarray:
        rows = np.arange(start, start + case.probed) % count
        inputs = rows_of(case.data.inputs, rows)
        with probe.Draft():
            result = probe.run(case.model, inputs, by_batch=[])
        values = as_array(reading.tensor(result, vote=False)).astype("float64")
        return np.hstack([1 - values, values]) if values.shape[1] == 1 else values

    # The rest of the sample is worth its time only for a model that is confident.
    first = probabilities(0)
    if first.max(1).mean() < 1 / first.shape[1] + _OVERCONFIDENCE:
        return
    rest = map(probabilities, range(case.probed, count, case.probed))
    chances = np.concatenate([first, *rest])[:count]
    ids = as_array(class_ids(case.data.labels))
    accuracy, confidence = np.mean(chances.argmax(1) == ids), chances.max(1).mean()
    majority = np.unique(ids, return_counts=True)[1].max() / count
    is_above_chance = accuracy > majority + 1.5 / math.sqrt(count)
    error = 3 * math.sqrt(accuracy * (1 - accuracy) / count)
    if is_above_chance and confidence - accuracy > max(_OVERCONFIDENCE, error):
        message = (
            f"The model is {confidence:.0%} sure on average, but right {accuracy:.0%} "
            "of the time. Train it with the line, and predict with "
            "`kh.uncertainty.mc_predict`." + see_also("overconfident")
        )
        line = "wrap(model, kh.layers.DropConnect)"
        fix = case.retrofit(line, "add dropout or DropConnect")
        numbers = {"confidence": confidence, "accuracy": accuracy}
        yield case.finding("overconfident", message, fix, **numbers)
