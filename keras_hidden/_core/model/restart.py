"""Gives layers the weights that they would have if they were built anew."""

import contextlib
import math

import keras
import numpy as np

from keras_hidden._core import compat
from keras_hidden._core.model import (
    copying,
    kernel_layout,
    layer_kinds,
    optimizers,
    walk,
)
from keras_hidden._core.store import repeatable
from keras_hidden._core.typing import Layer

_CONSTANT = (keras.initializers.Zeros, keras.initializers.Ones)


def keeping_seeds() -> contextlib.AbstractContextManager[None]:
    """Has the layers that this thread makes take their seeds from a fixed series.

    Keras asks `random.randint` for them, which would shift the user's own draws.
    """
    # A seed that no user picks, since equal seeds would give equal weights.
    return repeatable.seeded("copy")


def learned_weights(layer: Layer) -> list[keras.Variable]:
    """Its own weights that training changes, even if it is frozen now."""
    is_batch_norm = layer.built and layer_kinds.uses_batch_statistics(layer)
    statistics = layer_kinds.moving_statistics(layer) if is_batch_norm else []
    return [*compat.own_parameters(layer), *statistics]


def initial_values(layer: Layer) -> list[np.ndarray] | None:
    """A new draw of its `learned_weights`, if the layer can be made again."""
    try:
        twin = copying.fresh(layer)
        copying.build_like(layer, twin)
    except ValueError:
        return None
    values = [weight.numpy() for weight in learned_weights(twin)]
    shapes = [tuple(weight.shape) for weight in learned_weights(layer)]
    return values if [value.shape for value in values] == shapes else None


def has_learned(layer: Layer) -> bool:
    """Whether a bias, a gain or a statistic of its own has left its constant start."""
    if isinstance(layer, keras.layers.BatchNormalization) and layer.built:
        return layer_kinds.has_seen_data(layer)
    return any(
        # An LSTM's bias starts with two values.
        len(np.unique(weight.numpy())) > 2
        for weight in compat.own_parameters(layer)
        if isinstance(getattr(layer, f"{weight.name}_initializer", None), _CONSTANT)
    )


def _is_another_draw(weights: np.ndarray, drawn: np.ndarray) -> bool:
    """Whether both come from one distribution, by Kolmogorov and Smirnov's test."""
    first, second = (np.sort(one.ravel()[:100_000]) for one in (weights, drawn))
    if np.array_equal(first, second):
        return False  # The user gave these values, or their seed.
    gaps = np.searchsorted(second, first) - np.arange(len(first))
    is_alike = abs(gaps).max() / len(first) < 3 / math.sqrt(len(first))
    return is_alike and abs(first).max() < 1.5 * abs(second).max()


def is_untrained(layer: Layer) -> bool:
    """Whether it has random kernels, and all its weights are like a new layer's."""
    with keeping_seeds():
        drawn = initial_values(layer)
    if drawn is None:
        return False
    pairs = list(zip((w.numpy() for w in learned_weights(layer)), drawn, strict=True))
    matrices = [pair for pair in pairs if pair[1].ndim > 1 and np.ptp(pair[1])]
    constants = [pair for pair in pairs if pair[1].ndim == 1]
    return (
        bool(matrices)
        and all(np.array_equal(*pair) for pair in constants)
        and all(_is_another_draw(*pair) for pair in matrices)
    )


def restart(model: Layer, selection: walk.Selection = None) -> list[tuple[Layer, str]]:
    """Redraws the layers that train. Gives each, and why if it was left alone."""
    outcomes, changes = [], []
    for layer in filter(learned_weights, walk.select(model, selection)):
        if not layer.trainable:
            outcomes.append((layer, "frozen"))
        elif not kernel_layout.has_plain_kernels(layer):
            outcomes.append((layer, "quantized or under LoRA"))
        elif (values := initial_values(layer)) is None:
            outcomes.append((layer, "cannot be made again from its config"))
        else:
            outcomes.append((layer, ""))
            is_frozen = {id(w) for w in compat.own_parameters(layer) if not w.trainable}
            pairs = zip(learned_weights(layer), values, strict=True)
            changes += [pair for pair in pairs if id(pair[0]) not in is_frozen]
    for weight, value in changes:
        weight.assign(value)
    if changes and getattr(model, "optimizer", None) is not None:
        optimizers.start_over(model.optimizer, model.trainable_variables)
    return outcomes
