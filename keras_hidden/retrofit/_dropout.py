"""Makes stock dropout schedulable."""

import keras

from keras_hidden._core.model import copying, walk
from keras_hidden._core.model.copying import Swap
from keras_hidden.layers import ScheduledDropout
from keras_hidden.retrofit import _selection

_SPATIAL = (
    keras.layers.SpatialDropout1D,
    keras.layers.SpatialDropout2D,
    keras.layers.SpatialDropout3D,
)


def _swap(old: keras.layers.Dropout) -> Swap:
    shape = {"noise_shape": old.noise_shape}
    if isinstance(old, _SPATIAL):
        data_format = getattr(old, "data_format", "channels_last")
        shape = {"spatial": True, "data_format": data_format}
    new = ScheduledDropout(old.rate, seed=old.seed, **shape, **copying.settings(old))
    return Swap(new, new)


def replace_dropout(
    model: keras.Model, *, layers: walk.Selection = None, where: walk.Selection = None
) -> keras.Model:
    """Gives a copy with `ScheduledDropout` for each Dropout and SpatialDropout layer.

    Args:
        model: A built Sequential or Functional model, with any nesting. It is
            unchanged.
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
    stock = (keras.layers.Dropout, *_SPATIAL)
    chosen = _selection.choose(
        model, where, lambda x: type(x) in stock, "stock dropout"
    )
    return copying.copy(model, chosen, _swap)
