"""Reads an optimizer, makes another like it, or clears its state."""

from typing import Any

import keras
import numpy as np

from keras_hidden._core import compat, tensorflow_glue


def inner(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Without the loss scaling that mixed precision puts around it."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def has_others(layer: keras.Layer) -> bool:
    """Whether it holds an optimizer beside the compiled one, as a GAN does."""
    held = list(vars(layer).values())
    held += [item for one in held if isinstance(one, list | tuple) for item in one]
    compiled = getattr(layer, "optimizer", None)
    return any(isinstance(one, keras.Optimizer) and one is not compiled for one in held)


def like(optimizer: keras.Optimizer, rate: Any = None) -> keras.Optimizer:
    """An unused one with the same settings, but this learning rate or schedule."""
    optimizer = inner(optimizer)
    if rate is None:  # It keeps its own.
        rate = schedule_of(optimizer) or float(optimizer.learning_rate)
    return type(optimizer)(learning_rate=rate, **compat.optimizer_config(optimizer))


def schedule_of(optimizer: keras.Optimizer) -> Any:
    """What gives its learning rate for each step, or `None` if that is a variable."""
    source = compat.learning_rate_source(inner(optimizer))
    return None if isinstance(source, keras.Variable) else source


def build(model: keras.Model) -> None:
    """Gives a model's optimizer its variables, as the first step would."""
    if model.optimizer is not None and not model.optimizer.built:
        with tensorflow_glue.strategy_scope(model):
            model.optimizer.build(model.trainable_variables)


def all_variables(model: keras.Model) -> list[keras.Variable]:
    """The model's, and then its optimizer's."""
    return [*model.variables, *getattr(model.optimizer, "variables", ())]


def restore(model: keras.Model, values: list[np.ndarray]) -> None:
    """Sets `all_variables`."""
    for variable, value in zip(all_variables(model), values, strict=True):
        variable.assign(value)


def _state(optimizer: keras.Optimizer) -> list[keras.Variable]:
    rate = compat.learning_rate_source(optimizer)
    return [variable for variable in optimizer.variables if variable is not rate]


def start_over(outer: keras.Optimizer, weights: list[keras.Variable]) -> None:
    """Clears the steps and the moments, which may be NaN. The learning rate stays."""
    optimizer = inner(outer)
    if not optimizer.built:
        return
    twin = like(optimizer, 1.0)
    twin.build(weights)
    state, values = _state(optimizer), [one.numpy() for one in _state(twin)]
    if [one.shape for one in values] != [tuple(one.shape) for one in state]:
        # It was built while other layers were frozen.
        values = [np.zeros(one.shape, one.dtype) for one in state]
    for variable, value in zip(state, values, strict=True):
        variable.assign(value)
    if outer is not optimizer and outer.built:
        outer.dynamic_scale.assign(outer.initial_scale)
