"""Stochastic depth: its formula, and the layers of other packages that compute it.

Those layers share no base class, and keras-hub is never imported. So they are
recognized by the names of their classes, and of the attributes that hold their rates.
"""

import contextlib
import re

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, compat, seeds
from keras_hidden._core.arrays import as_array
from keras_hidden._core.model.layer_kinds import DropRate, takes_training
from keras_hidden._core.typing import Layer, Tensor

_CLASS_NAME = re.compile("DropPath|StochasticDepth")
_RATE_NAMES = ("drop_path_rate", "drop_prob", "drop_rate", "rate", "p")
_SURVIVAL_NAMES = ("survival_probability", "survival_prob", "keep_prob")
_LIBRARIES = ("keras", "keras_hub")
_TRIAL_EXAMPLES = 2**14


def drop_examples(
    x: Tensor, rate: Tensor, generator: keras.random.SeedGenerator
) -> Tensor:
    """Zeroes each example with the probability `rate`, and scales up the others."""
    shape = (ops.shape(x)[0], *[1] * (len(x.shape) - 1))
    dropped = seeds.Draws.next(generator).chance(shape, rate)
    return x * ops.cast(ops.where(dropped, 0.0, 1 / (1 - rate)), x.dtype)


def declared_depth_rate(layer: Layer) -> float | None:
    """The rate of a layer, not ours, that calls itself stochastic depth or drop path.

    It may be of any form: per batch, not rescaled, or taking the shortcut too.
    """
    is_named = any(_CLASS_NAME.search(kind.__name__) for kind in type(layer).__mro__)
    if not is_named or isinstance(layer, DropRate):
        return None
    if not takes_training(layer) or layer.weights or len(compat.all_layers(layer)) > 1:
        return None
    for name in _RATE_NAMES + _SURVIVAL_NAMES:
        value = getattr(layer, name, None)
        if value is not None and checks.is_number(value):
            return float(value) if name in _RATE_NAMES else 1 - float(value)
    return None


def foreign_depth_rate(layer: Layer) -> float | None:
    """The rate at which `kh.layers.StochasticDepth` can stand in for a layer, if any.

    These are the `StochasticDepth` of `keras.applications` (ConvNeXt), keras-hub's
    `DropPath` (Swin, MiT, MobileNetV5), `DINOV2DropPath` and `DINOV3DropPath`, and a
    user's class of such a name if a trial call shows the same formula. The rate may
    be 0. Keras's `Dropout` with a `noise_shape`, as in EfficientNet, is not among them.

    All have no weights, and are called as `layer(tensor, training=...)` or without
    `training`. They name the tensor `x` or `inputs`, and their models pass it by
    position. Some have a `seed`, which in MiT is a generator and not a number.
    """
    rate = declared_depth_rate(layer)
    if rate is None or not 0 <= rate < 1 or not getattr(layer, "scale_by_keep", True):
        return None
    is_known = type(layer).__module__.partition(".")[0] in _LIBRARIES
    return rate if is_known or _follows_formula(layer, rate) else None


def _follows_formula(layer: Layer, rate: float) -> bool:
    """Tries a user's layer on ones, and leaves its generator as it was."""
    shape = (layer.get_build_config() or {}).get("input_shape") or (None, 1)
    if not all(size is None or isinstance(size, int) for size in shape):
        return False  # It takes the shortcut too.
    ones = ops.ones((_TRIAL_EXAMPLES, *[2] * (len(shape) - 1)), layer.compute_dtype)
    # A layer that cannot run on these is not the plain formula.
    with contextlib.suppress(Exception), keras.StatelessScope():
        inferred, trained = (
            as_array(layer.call(ones, training=flag)).reshape(_TRIAL_EXAMPLES, -1)
            for flag in (False, True)
        )
        kept = trained[:, :1] != 0
        deviation = np.sqrt(rate * (1 - rate) / _TRIAL_EXAMPLES)
        return bool(
            np.all(inferred == 1)
            and np.allclose(trained, kept / (1 - rate), rtol=0.01)
            and abs(kept.mean() - (1 - rate)) <= 8 * deviation
        )
    return False
