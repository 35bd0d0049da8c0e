"""Finds the layers that a retrofit is to swap."""

import warnings
from collections.abc import Callable
from typing import Any

from keras_hidden._core.model import copying, walk
from keras_hidden._core.typing import Layer


def either(layers: walk.Selection, where: walk.Selection) -> walk.Selection:
    """The selection, which has two names."""
    if layers is not None and where is not None:
        raise TypeError("`where` is another name for `layers`. Pass one of them.")
    return where if layers is None else layers


def check(model: Any) -> None:
    walk.check_model(model)
    if not walk.has_graph(model):
        raise TypeError(
            "`model` must be a Sequential or Functional model, but "
            f"{type(model).__name__} is subclassed, so Python code decides which "
            "layers it calls. Change the layers in its `__init__`, or retrofit a "
            "model that it holds."
        )
    if not model.built:
        raise ValueError(
            "`model` has no weights yet. Give it an Input, or call it once."
        )


def _reachable(layer: Layer) -> list[Layer]:
    inner = copying.inner_layers(layer)
    found = [layer] if inner is None else [x for one in inner for x in _reachable(one)]
    return list({id(one): one for one in found}.values())


def choose(
    model: Any, where: walk.Selection, fits: Callable[[Layer], bool], wanted: str
) -> list[Layer]:
    """The layers to swap: those that fit and are selected, or else are not frozen."""
    check(model)
    selected = set(map(id, walk.select(model, where, "where")))
    chosen, hidden, has_frozen = [], [], False
    for layer in _reachable(model):
        parts = [part for part in walk.all_layers(layer) if id(part) in selected]
        if not parts:
            continue
        if where is None and not layer.trainable:
            has_frozen |= any(map(fits, parts))
        elif fits(layer):
            chosen.append(layer)
        elif any(map(fits, parts)) and (
            where is not None or copying.custom_objects([layer])
        ):
            hidden.append(layer.name)
    inside = f"Those inside {hidden[:8]} are out of reach: change them in their class."
    if not chosen:
        place = "`model`" if where is None else f"`{where=}`"
        message = f"There is no {wanted} to change in {place}."
        if hidden:
            message += f" {inside}"
        if has_frozen:
            message += " Frozen layers count only if `where` names them."
        raise ValueError(message)
    if hidden:
        warnings.warn(f"Not every {wanted} was changed. {inside}", stacklevel=3)
    return chosen
