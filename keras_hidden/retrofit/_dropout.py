"""Makes stock dropout schedulable."""

import contextlib

import keras
from keras import layers as stock

from keras_hidden._core import checks
from keras_hidden._core.model import branch_dropping, copying, parts, walk
from keras_hidden._core.model.copying import Swap
from keras_hidden._core.model.layer_kinds import (
    MULTI_HEAD,
    STOCK_DROPOUT,
    DropRate,
    takes_training,
)
from keras_hidden._core.typing import Layer
from keras_hidden.layers import (
    ScheduledDropout,
    StochasticDepth,
    with_scheduled_dropout,
)
from keras_hidden.retrofit import _attention, _idle, _selection

_SPATIAL = (stock.SpatialDropout1D, stock.SpatialDropout2D, stock.SpatialDropout3D)


def _plain(old: stock.Dropout) -> Layer:
    shape = {"noise_shape": old.noise_shape}
    if isinstance(old, _SPATIAL):
        data_format = getattr(old, "data_format", "channels_last")
        shape = {"spatial": True, "data_format": data_format}
    return ScheduledDropout(old.rate, seed=old.seed, **shape, **copying.settings(old))


def _simple_attention(old: stock.Attention) -> Layer:
    config = {**old.get_config(), "dropout": 0.0, "rate": old.dropout}
    new = _attention.SCHEDULED[type(old)].from_config(config)
    new.build_from_config(old.get_build_config())
    for target, source in zip(new.weights, old.weights, strict=False):
        target.assign(source)
    return new


def _scheduled(old: Layer) -> Layer | None:
    """What can take a layer's place, with its weights."""
    if type(old) in (stock.Dropout, *_SPATIAL):
        return _plain(old)
    if (rate := branch_dropping.foreign_depth_rate(old)) is not None:
        return StochasticDepth(rate, **copying.settings(old))
    if type(old) in _attention.SCHEDULED:
        return _simple_attention(old) if old.dropout and old.built else None
    with contextlib.suppress(NotImplementedError):
        return with_scheduled_dropout(old) if old.built else None
    return None


def _drops_otherwise(layer: Layer) -> bool:
    """Whether it drops at a fixed rate, or is a user's layer that may."""
    if isinstance(layer, (DropRate, *MULTI_HEAD)):
        return False
    if isinstance(layer, STOCK_DROPOUT):
        return bool(layer.rate)
    if (rate := branch_dropping.declared_depth_rate(layer)) is not None:
        return bool(rate)
    if parts.of(layer) and not walk.generators(layer):
        return False
    rates = [getattr(layer, name, 0) for name in ("dropout", "recurrent_dropout")]
    has_scheduled = any(isinstance(x, DropRate) for x in walk.all_layers(layer))
    if any(checks.is_number(rate) and rate for rate in rates):
        return not has_scheduled
    is_named = any("drop" in x.lower() for x in [type(layer).__name__, *vars(layer)])
    is_leaf = not parts.of(layer)
    return parts.is_foreign(layer) and takes_training(layer) and is_named and is_leaf


def replace_dropout(
    model: keras.Model, *, layers: walk.Selection = None, where: walk.Selection = None
) -> keras.Model:
    """Gives a copy whose dropout can follow `CurriculumDropout` or `DropoutScheduler`.

    Each Dropout and SpatialDropout layer becomes a `ScheduledDropout`. So does the
    dropout in attention and recurrent layers, and the stochastic depth of Keras's and
    keras-hub's models becomes `StochasticDepth`.

    Args:
        model: A built model of any kind. It is unchanged.
        layers: A name, a class, a layer or a predicate, or a list of them. By default,
            all layers that are not frozen.
        where: Another name for `layers`.

    Example:
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.25)])
        >>> (layer,) = kh.retrofit.replace_dropout(model).layers
        >>> type(layer).__name__, layer.get_config()["rate"]
        ('ScheduledDropout', 0.25)
    """
    where = _selection.either(layers, where)
    _selection.check(model)
    # Attention never calls a dropout layer whose rate is 0.
    idle = [
        x for x in walk.all_layers(model) if isinstance(x, MULTI_HEAD) and not x.dropout
    ]
    unused = {id(part) for layer in idle for part in walk.all_layers(layer)}
    new: dict[int, Layer | None] = {}

    def fits(layer: Layer) -> bool:
        new[id(layer)] = None if id(layer) in unused else _scheduled(layer)
        return new[id(layer)] is not None

    chosen = _selection.choose(
        model, where, fits, "stock dropout", resists=_drops_otherwise
    )
    _idle.warn_if_never_training(model, chosen)
    return copying.copy(model, chosen, lambda layer: Swap.like(new[id(layer)]))
