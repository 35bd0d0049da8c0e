"""Gives a copy what is not in a config: weights, vocabularies, and how it trains."""

import tempfile
import warnings
from collections.abc import Iterable, Iterator

import keras
from keras import layers, tree

from keras_hidden._core import compat
from keras_hidden._core.model import optimizers, parts, walk
from keras_hidden._core.model.copying._remaking import (
    NO_CONFIG,
    custom_objects,
)
from keras_hidden._core.typing import Layer

Pair = tuple[Layer, Layer]


def pairs_within(source: Layer, target: Layer) -> Iterator[Pair]:
    """Two layers of one config, and the layers that they hold in the same slots."""
    yield source, target
    made = parts.of(target)
    for slot, part in parts.of(source).items():
        if slot in made:
            yield from pairs_within(part, made[slot])
        elif part.weights and slot[0] != parts.DETACHED:
            raise ValueError(
                f"Cannot copy the {type(source).__name__} {source.name!r}: made again "
                f"from its config, it lacks the layer {part.name!r}."
            )


def _transfer_vocabulary(old: Layer, new: Layer) -> None:
    if isinstance(old, layers.StringLookup | layers.IntegerLookup):
        if old.get_config()["vocabulary"] is None:
            weights = old.idf_weights.numpy() if old.output_mode == "tf_idf" else None
            new.set_vocabulary(old.get_vocabulary(), idf_weights=weights)
    elif parts.is_foreign(old) and hasattr(type(old), "save_assets"):
        with tempfile.TemporaryDirectory() as folder:
            old.save_assets(folder)
            new.load_assets(folder)


def transfer(pairs: Iterable[Pair]) -> None:
    """Copies each layer's own weights, its vocabulary, and whether it is frozen."""
    # Outer layers come first, since freezing one freezes all in it.
    pairs = sorted(pairs, key=lambda pair: -len(walk.all_layers(pair[0])))
    for old, new in pairs:
        new.trainable = old.trainable
        _transfer_vocabulary(old, new)
    copies: dict[int, keras.Variable] = {}
    for old, new in pairs:
        sources, targets = compat.own_weights(old), compat.own_weights(new)
        if [tuple(x.shape) for x in sources] != [tuple(x.shape) for x in targets]:
            raise ValueError(
                f"Cannot copy the {type(old).__name__} {old.name!r}: made again from "
                "its config, it has other weights. Its `get_config` must give every "
                "argument, and `__init__` or `build` must make the weights."
            )
        for source, target in zip(sources, targets, strict=True):
            if copies.setdefault(id(source), target) is not target:
                raise ValueError(
                    f"Layer {old.name!r} holds the weight {source.path!r} of another "
                    "layer, and a copy would untie the two."
                )
            target.assign(source.numpy())
            target.trainable = source.trainable
        if isinstance(new, layers.Normalization) and new.built:
            new.finalize_state()


def transfer_settings(old: Layer, new: Layer) -> None:
    """The name, the dtype, and numbers and flags that were set after construction."""
    new.name = old.name
    if new.dtype_policy != old.dtype_policy and not old.quantization_mode:
        new.dtype_policy = old.dtype_policy
    if parts.is_foreign(old):
        made = compat.own_attributes(new)
        for name, value in compat.own_attributes(old).items():
            is_plain = isinstance(value, bool | int | float | str)
            if is_plain and name in made and not name.startswith("_"):
                vars(new)[name] = value


def compile_like(model: keras.Model, copy: keras.Model) -> None:
    old = optimizers.inner(model.optimizer)
    rate = None if old is None else compat.learning_rate_source(old)
    metrics = [m for one in model.metrics for m in getattr(one, "metrics", [one])]
    own = custom_objects([model.optimizer, rate, *metrics, *tree.flatten(model.loss)])
    try:
        config = {**model.get_compile_config(), "loss": None}
        options = keras.saving.deserialize_keras_object(config, own)
    except NO_CONFIG:
        warnings.warn(
            "The model's optimizer or metrics cannot be copied. Compile the copy.",
            stacklevel=4,
        )
        return
    # A class's own `compile` takes other arguments, and has passed these on.
    keras.Model.compile(copy, **{**options, "loss": model.loss})
    if old is None:
        return
    new = optimizers.inner(copy.optimizer)
    pattern, has_list = compat.weight_decay_exclusions(old)
    if pattern:
        new.exclude_from_weight_decay(var_names=[pattern])
    if has_list:
        warnings.warn(
            "The copy has new weights. Call `exclude_from_weight_decay` on its "
            "optimizer for those that `var_list` spared.",
            stacklevel=4,
        )
