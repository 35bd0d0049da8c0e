"""Makes stock dropout schedulable."""

import keras
from keras import layers

from keras_hidden._core.model import walk
from keras_hidden.layers import ScheduledDropout
from keras_hidden.retrofit import _layer_copy, _model_copy
from keras_hidden.retrofit._model_copy import Swap

_SPATIAL = (layers.SpatialDropout1D, layers.SpatialDropout2D, layers.SpatialDropout3D)


def _swap(old: layers.Dropout) -> Swap:
    shape = {"noise_shape": old.noise_shape}
    if isinstance(old, _SPATIAL):
        shape = {
            "spatial": True,
            "data_format": getattr(old, "data_format", "channels_last"),
        }
    new = ScheduledDropout(
        old.rate, seed=old.seed, **shape, **_layer_copy.settings(old)
    )
    return Swap(new, new)


def replace_dropout(model: keras.Model, *, where: walk.Selection = None) -> keras.Model:
    """Gives a copy with `ScheduledDropout` for each Dropout and SpatialDropout layer.

    Args:
        model: A built Sequential or Functional model, with any nesting. It is
            unchanged.
        where: A name, a class, a layer or a predicate, or a list of them. By default,
            all layers that are not frozen.

    Example:
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.25)])
        >>> (layer,) = kh.retrofit.replace_dropout(model).layers
        >>> type(layer).__name__, layer.get_config()["rate"]
        ('ScheduledDropout', 0.25)
    """
    stock = (layers.Dropout, *_SPATIAL)
    chosen = _model_copy.choose(
        model, where, lambda x: type(x) in stock, "stock dropout"
    )
    return _model_copy.copy(model, chosen, _swap)
