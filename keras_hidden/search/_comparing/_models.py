"""Makes the model of one run: the user's, as a technique changes it."""

from typing import Any

import keras
from keras import tree

from keras_hidden._core import compat
from keras_hidden._core.model import optimizers, walk
from keras_hidden._core.model.losses import describe_loss
from keras_hidden._core.store import model_settings
from keras_hidden.augment import Augmentation
from keras_hidden.search._comparing import _names
from keras_hidden.search._comparing._techniques import Change

_SPARSE_METRICS = {
    keras.metrics.SparseCategoricalAccuracy: keras.metrics.CategoricalAccuracy,
    keras.metrics.SparseTopKCategoricalAccuracy: keras.metrics.TopKCategoricalAccuracy,
}


def _compile_as(model: keras.Model, like: keras.Model, **changes: Any) -> None:
    """With the same objects, so `like` must not be trained any more."""
    arguments = {**compat.compile_arguments(like), **changes}
    if like.optimizer is not None:
        arguments["optimizer"] = optimizer = optimizers.inner(like.optimizer)
        if optimizer.built:
            arguments["optimizer"] = optimizers.like(optimizer)
    # A class's own `compile` takes other arguments, and has passed these on.
    keras.Model.compile(model, **arguments)


def changed(model: keras.Model, change: Change, data: Any) -> keras.Model:
    """A new model that is not compiled, as a wrapper is, gets what the old one had."""
    result = change(model, data)
    if isinstance(result, Augmentation | keras.callbacks.Callback):
        raise TypeError(
            "A function of the model must change it, or return another. This one "
            f"returned a {type(result).__name__}: pass that as the technique."
        )
    if not isinstance(result, keras.Model):
        result = model
    if not result.compiled:
        _compile_as(result, model)
    _names.unnumber_metrics(result)
    return result


def _for_shares(metric: Any) -> Any:
    """The metric of the same name for labels that are rows of shares."""
    is_named = isinstance(metric, str) and metric.startswith("sparse_")
    if is_named and metric.endswith("accuracy"):
        is_top_k = "top_k" in metric
        metric = list(_SPARSE_METRICS)[is_top_k](name=metric)
    if type(metric) in _SPARSE_METRICS:
        config = metric.get_config()
        settings = {name: config[name] for name in ("name", "k") if name in config}
        return _SPARSE_METRICS[type(metric)](**settings)
    return metric


def compile_for_mixed_labels(model: keras.Model) -> None:
    """MixUp and CutMix turn ids into rows of shares, which a sparse loss refuses."""
    known = describe_loss(model.loss)
    if known is None or not known.takes_ids or known.config.get("ignore_class"):
        return
    given = compat.compile_arguments(model)
    metrics = {
        name: tree.map_structure(_for_shares, given.get(name))
        for name in ("metrics", "weighted_metrics")
    }
    loss = keras.losses.CategoricalCrossentropy(known.config.get("from_logits", False))
    _compile_as(model, model, loss=loss, **metrics)


def signature(model: keras.Model, model_key: str) -> Any:
    """For `Child.renew`. The state of a second optimizer would not start again."""
    if any(map(optimizers.has_others, walk.all_layers(model))):
        return None
    return model_key, model_settings.of_model(model)
