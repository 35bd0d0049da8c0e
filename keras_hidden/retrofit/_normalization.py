"""Replaces or freezes batch normalization."""

import warnings
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.model import copying, layer_kinds, walk
from keras_hidden._core.model.copying import Swap
from keras_hidden._core.typing import Layer, Shape
from keras_hidden.layers import (
    BatchRenormalization,
    InstanceNormalization,
    SwitchableNormalization,
)
from keras_hidden.retrofit import _selection

KINDS = {
    "batch": keras.layers.BatchNormalization,
    "group": keras.layers.GroupNormalization,
    "instance": InstanceNormalization,
    "layer": keras.layers.LayerNormalization,
    "renorm": BatchRenormalization,
    "switchable": SwitchableNormalization,
}
# The fewest channels in a group, on feature maps and on vectors.
_FEWEST_ON_MAPS, _FEWEST_ON_VECTORS = 2, 8


def is_masked(model: keras.Model) -> bool:
    parts = walk.all_layers(model)
    return any(
        isinstance(x, keras.layers.Masking) or getattr(x, "mask_zero", 0) for x in parts
    )


def make(
    kind: str, shape: Shape, most_groups: int, is_masked: bool, options: dict[str, Any]
) -> Layer:
    """A built layer of that kind, or of the nearest that suits the shape."""
    # Keras's GroupNormalization would let padding into its statistics.
    is_padded = kind == "group" and is_masked and len(shape) == 3
    if is_padded or (kind == "instance" and len(shape) < 3):
        kind = "layer"
    if kind == "group":
        channels = shape[options["axis"]]
        fewest = _FEWEST_ON_MAPS if len(shape) > 2 else _FEWEST_ON_VECTORS
        counts = range(1, max(1, min(most_groups, channels // fewest)) + 1)
        options = {**options, "groups": max(n for n in counts if channels % n == 0)}
    new = KINDS[kind](**options)
    new.build(shape)
    return new


def _replacement(old: Any, kind: str, most_groups: int, is_masked: bool) -> Layer:
    config, shared = old.get_config(), ("axis", "epsilon", "center", "scale")
    names = [k for k in config if k in shared or k.startswith(("beta_", "gamma_"))]
    options = {name: config[name] for name in names} | copying.settings(old)
    if kind in ("renorm", "switchable"):
        options["momentum"] = old.momentum
    new = make(kind, copying.input_shape(old), most_groups, is_masked, options)
    values = {weight.name: weight.numpy() for weight in old.weights}
    values["moving_stddev"] = np.sqrt(values["moving_variance"] + old.epsilon)
    for weight in new.weights:
        if weight.name in values:
            weight.assign(values[weight.name])
    return new


def replace_normalization(
    model: keras.Model,
    kind: str,
    *,
    groups: int = 32,
    layers: walk.Selection = None,
    where: walk.Selection = None,
    verbose: int = 1,
) -> keras.Model:
    """Gives a copy with another normalization in place of each `BatchNormalization`.

    Scales, offsets and, where the new layer has them, moving statistics carry over.
    Only `"renorm"` predicts what a trained model did, and the others warn of that.

    `"layer"` normalizes each position over its channels. To normalize whole feature
    maps, use `"group"` with `groups=1`.

    Args:
        model, layers, where: As for `replace_dropout`.
        kind: `"group"`, `"instance"`, `"layer"`, `"renorm"` or `"switchable"`. Vectors
            have no instance statistics, and get layer normalization instead. So do
            masked sequences in place of group normalization.
        groups: The most groups. A layer gets the highest count that divides its
            channels and leaves 2 in a group, or 8 on vectors.
        verbose: Whether to print what each layer became.

    Example:
        >>> norm = keras.layers.BatchNormalization(name="norm")
        >>> model = keras.Sequential([keras.Input((8, 8, 72)), norm])
        >>> model = kh.retrofit.replace_normalization(model, "group")
        norm: GroupNormalization with 24 groups
    """
    where = _selection.either(layers, where)
    kind = checks.choice("kind", kind, [one for one in KINDS if one != "batch"])
    groups = checks.integer("groups", groups, 1)
    verbose = checks.verbose(verbose)
    stock = keras.layers.BatchNormalization
    chosen = _selection.choose(
        model, where, lambda x: isinstance(x, stock) and x.built, stock.__name__
    )
    masked = is_masked(model)
    new = {id(layer): _replacement(layer, kind, groups, masked) for layer in chosen}
    result = copying.copy(model, chosen, lambda layer: Swap.like(new[id(layer)]))
    if verbose:
        for layer in new.values():
            count = f" with {layer.groups} groups" if hasattr(layer, "groups") else ""
            print(f"{layer.name}: {type(layer).__name__}{count}")
    if kind != "renorm" and any(map(layer_kinds.has_seen_data, chosen)):
        warnings.warn(
            "This model has trained batch statistics, and without them it loses most "
            "of what it has learned. That is fine for training from scratch. For "
            "fine-tuning, use `kh.retrofit.freeze_batch_norm(model)` instead.",
            stacklevel=2,
        )
    return result


def freeze_batch_norm(
    model: keras.Model, *, layers: walk.Selection = None, where: walk.Selection = None
) -> keras.Model:
    """Gives a copy whose batch normalization keeps its statistics, scales and offsets.

    It then normalizes in training as it does at inference, whatever the batch's size.
    Setting `trainable = True` on the copy undoes that, so unfreeze a base first.

    Args:
        model, layers, where: As for `replace_dropout`.

    Example:
        >>> norm = keras.layers.BatchNormalization()
        >>> model = keras.Sequential([keras.Input((4,)), norm])
        >>> len(kh.retrofit.freeze_batch_norm(model).trainable_weights)
        0
    """
    where = _selection.either(layers, where)

    def frozen(layer: Layer) -> Swap:
        copy = copying.copy(layer)
        copy.trainable = False
        return Swap.like(copy)

    fits = layer_kinds.uses_batch_statistics
    chosen = _selection.choose(model, where, fits, "batch normalization")
    return copying.copy(model, chosen, frozen)
