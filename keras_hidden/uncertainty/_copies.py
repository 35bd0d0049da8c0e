"""Copies the model that `calibrate` is given, and how it is compiled."""

import contextlib
from typing import Any

import keras
from keras import losses, tree

from keras_hidden._core import compat
from keras_hidden._core.model import copying, model_outputs, optimizers
from keras_hidden.uncertainty._calibrated import CalibratedModel
from keras_hidden.uncertainty._ensemble import Ensemble
from keras_hidden.uncertainty._temperature import Decisions


def copy(model: keras.Model) -> keras.Model:
    """A copy that keeps the compiled loss, which tells what it puts out."""
    if isinstance(model, Ensemble):
        members = list(map(copy, model.members))
        return Ensemble(members, method=model.method, outputs=model._kinds)
    result = copying.uncompiled(model)
    if (loss := getattr(model, "loss", None)) is not None:
        keras.Model.compile(result, "sgd", loss)
    return result


def compile_like(
    calibrated: CalibratedModel, model: keras.Model, found: list[Decisions], result: Any
) -> None:
    """As `model` is compiled, but for probabilities."""
    paths = [path for path, _ in tree.flatten_with_path(result)]
    new = [
        _loss(one) or model_outputs.loss_of(model, index, path)
        for index, (one, path) in enumerate(zip(found, paths, strict=True))
    ]
    given = compat.compile_arguments(model) if model.compiled else {}
    has_logits = any(one.reading.kind.endswith("logits") for one in found)
    metrics = tree.map_structure(
        lambda metric: _new_metric(metric, has_logits),
        {key: given.get(key) for key in ("metrics", "weighted_metrics")},
    )
    calibrated.compile(
        _new_optimizer(model),
        tree.pack_sequence_as(result, new),
        given.get("loss_weights"),
        jit_compile=model.jit_compile,
        run_eagerly=model.run_eagerly,
        **metrics,
    )


def _loss(decisions: Decisions) -> keras.Loss | None:
    reading = decisions.reading
    if reading.result != "softmax":
        return losses.BinaryCrossentropy() if reading.result == "sigmoid" else None
    if decisions.takes_ids:
        return losses.SparseCategoricalCrossentropy(
            ignore_class=decisions.ignore_class, axis=reading.axis
        )
    return losses.CategoricalCrossentropy(axis=reading.axis)


def _new_metric(metric: Any, had_logits: bool) -> Any:
    """One that means the same on probabilities. Names and functions stay."""
    if not isinstance(metric, keras.Metric):
        return metric
    config = metric.get_config()
    if config.get("from_logits"):
        config["from_logits"] = False
    for key in ("threshold", "thresholds") if had_logits else ():
        if config.get(key) in (0, [0]):
            config[key] = 0.5
    if config == metric.get_config():
        # One without a usable config is shared. `evaluate` resets it before each use.
        with contextlib.suppress(TypeError, ValueError):
            return type(metric).from_config(config)
        return metric
    return type(metric).from_config(config)


def _new_optimizer(model: keras.Model) -> Any:
    old = getattr(model, "optimizer", None)
    if (old := optimizers.inner(old)) is None:
        return "adam"
    schedules = copying.custom_objects([compat.learning_rate_source(old)])
    try:
        return type(old).from_config(old.get_config(), schedules)
    except NotImplementedError:  # A schedule without a config ends at its present rate.
        return type(old)(learning_rate=float(old.learning_rate))
