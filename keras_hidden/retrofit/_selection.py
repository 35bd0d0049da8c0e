"""Finds the layers that a retrofit is to change, and names those that it cannot."""

import math
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from keras_hidden._core import compat
from keras_hidden._core.model import kernel_layout, parts, walk
from keras_hidden._core.typing import Layer
from keras_hidden.regularizers import TiedModel

_NO_KERNEL = re.compile(
    "embed|token|pos|bias|gamma|beta|scale|table|norm|alpha|codebook", re.IGNORECASE
)
_MOST_NAMES = 12


def either(layers: walk.Selection, where: walk.Selection) -> walk.Selection:
    """The selection, which has two names."""
    if layers is not None and where is not None:
        raise TypeError("`where` is another name for `layers`. Pass one of them.")
    return where if layers is None else layers


def check(model: Any) -> None:
    walk.check_model(model)
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"`model` must be a Keras model, but is a {type(model).__name__}. Put the "
            "layer in a `keras.Sequential`."
        )
    if isinstance(model, TiedModel):
        raise TypeError(
            "A `TiedModel` has paired its weights with those of its target. Retrofit "
            "the model, and then tie the result."
        )
    # A GAN or a VAE without a `call` is never built, though all its parts are.
    inside = walk.all_layers(model)
    kernels = [x for x in inside if isinstance(x, kernel_layout.WITH_KERNELS)]
    if not (model.built or (model.weights and all(x.built for x in kernels))):
        raise ValueError(
            "`model` has no weights yet. Give it an Input, or call it once."
        )


def own_matrices(layer: Layer) -> list[keras.Variable]:
    """The kernels that a user's class has made with `add_weight`."""
    is_stock = isinstance(layer, kernel_layout.WITH_KERNELS)
    if is_stock or not parts.is_foreign(layer):
        return []
    inner = {id(x) for part in parts.of(layer).values() for x in part.weights}
    names = {id(value): name for name, value in vars(layer).items()}
    return [
        weight
        for weight in compat.own_parameters(layer)
        if (weight.ndim == 2 or math.prod(weight.shape) > max(weight.shape, default=1))
        and id(weight) not in inner
        and not _NO_KERNEL.search(f"{weight.name} {names.get(id(weight), '')}")
    ]


def place_of(where: walk.Selection) -> str:
    return "`model`" if where is None else f"`layers={where!r}`"


def listed(layers: list[Layer]) -> str:
    """Their names, or their paths if layers in different blocks share a name."""
    names = [layer.name for layer in layers]
    if len(set(names)) < len(names):
        names = [layer.path or layer.name for layer in layers]
    rest = len(names) - _MOST_NAMES
    return f"{names[:_MOST_NAMES]}" + (f" and {rest} more" if rest > 0 else "")


class Found(NamedTuple):
    """The layers to change, those out of reach, and those left out as frozen."""

    chosen: list[Layer]
    missed: list[Layer]
    frozen: list[Layer]


def find(
    model: Any,
    where: walk.Selection,
    fits: Callable[[Layer], bool],
    *,
    resists: Callable[[Layer], Any] = lambda layer: False,
    is_closed: Callable[[Layer], bool] = lambda layer: False,
) -> Found:
    """Looks for layers that fit and are selected, or else are not frozen.

    Args:
        model: The model.
        where: The user's selection.
        fits: Whether a layer can be changed. Such a layer is not looked into.
        resists: Whether a layer has what is wanted, in a form that cannot be changed.
        is_closed: Whether nothing in a layer can be changed.
    """
    check(model)
    selected = set(map(id, walk.select(model, where)))
    chosen, missed, frozen, seen = [], [], [], set()
    waiting = [(model, False)]
    while waiting:
        layer, is_enclosed = waiting.pop()
        if id(layer) in seen or selected.isdisjoint(map(id, walk.all_layers(layer))):
            continue
        seen.add(id(layer))
        is_fit = fits(layer)
        if is_fit or (id(layer) in selected and resists(layer)):
            if where is None and not layer.trainable:
                frozen.append(layer)
            elif is_fit and not is_enclosed:
                chosen.append(layer)
            else:
                missed.append(layer)
        if not is_fit:
            is_enclosed = (
                is_enclosed or is_closed(layer) or isinstance(layer, TiedModel)
            )
            waiting += [(x, is_enclosed) for x in reversed(parts.of(layer).values())]
    return Found(chosen, missed, frozen)


def choose(
    model: Any,
    where: walk.Selection,
    fits: Callable[[Layer], bool],
    wanted: str,
    **options: Any,
) -> list[Layer]:
    """What `find` finds, after a `report` that calls such a layer `wanted`."""
    found = find(model, where, fits, **options)
    report(found, None if where is model else where, wanted)
    return found.chosen


def report(found: Found, where: walk.Selection, wanted: str) -> None:
    """Raises if nothing is to change, and warns if something is out of reach."""
    chosen, missed, frozen = found
    named = f"The layers {listed(missed)} are out of reach: change them in their class."
    if not chosen:
        place = place_of(where)
        message = f"There is no {wanted} to change in {place}."
        if missed:
            message += f" {named}"
        if frozen:
            message += " Frozen layers count only if `layers=` names them."
        raise ValueError(message)
    if missed:
        warnings.warn(f"Not every {wanted} was changed. {named}", stacklevel=4)
