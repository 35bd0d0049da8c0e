"""Decides which weight of one model is tied to which of another."""

from collections.abc import Iterable

import keras

from keras_hidden._core import compat
from keras_hidden._core.model import walk

_FIX = (
    "Weights are paired by position. Choose those to tie with `layers=`, or pass "
    "the matching part of the other model as `target`."
)


def _own_parameters(layers: Iterable[keras.Layer]) -> set[int]:
    # `trainable_weights` would leave out a base that is unfrozen only later.
    return {id(weight) for layer in layers for weight in compat.own_parameters(layer)}


def parameters(model: keras.Layer) -> list[keras.Variable]:
    """The weights that gradients train, frozen ones included; no statistics."""
    found = _own_parameters(walk.all_layers(model))
    return [weight for weight in model.weights if id(weight) in found]


def pair(
    model: keras.Layer, target: keras.Layer, layers: walk.Selection, live: bool
) -> list[tuple[int, int]]:
    """Each tie, as positions in the `parameters` of `model` and of `target`."""
    ours, theirs = parameters(model), parameters(target)
    for name, layer, weights in (("model", model, ours), ("target", target, theirs)):
        if not layer.built or not weights:
            raise ValueError(
                f"`{name}` must be built and have weights. Received: {name}={layer!r}. "
                "Start it with a `keras.Input`, or call it on a batch."
            )
    selected = _own_parameters(walk.select(model, layers))
    chosen = [i for i, weight in enumerate(ours) if id(weight) in selected]
    shared = {id(weight): j for j, weight in enumerate(theirs)}
    if layers is None and shared.keys() <= selected:
        chosen = [i for i in chosen if id(ours[i]) in shared]
    if not chosen:
        raise ValueError(f"`layers` selects no weights. Received: layers={layers!r}")

    # `target` is a twin of the chosen layers, or else laid out like the model.
    places = range(len(theirs)) if len(chosen) == len(theirs) else chosen
    pairs = [
        (i, shared.get(id(ours[i]), j)) for i, j in zip(chosen, places, strict=True)
    ]
    for i, j in pairs:
        _check_match(ours[i], theirs[j] if j < len(theirs) else None)
    if layers is None and len(pairs) < len(theirs):
        raise ValueError(
            f"`target` has {len(theirs)} weights to train, `model` {len(ours)}. {_FIX}"
        )
    if live:
        pairs = [(i, j) for i, j in pairs if ours[i] is not theirs[j]]
    if not pairs:
        raise ValueError(
            "With `live=True`, `target` needs weights of its own, but it shares them "
            "with `model`. Leave `live` out to tie them to their present values."
        )
    return pairs


def _check_match(weight: keras.Variable, partner: keras.Variable | None) -> None:
    if partner is None:
        found = "it has no more weights"
    elif (tuple(weight.shape), weight.name) != (tuple(partner.shape), partner.name):
        # Keras numbers the weights that were given no name.
        unnamed = all(w.name.startswith("variable") for w in (weight, partner))
        if unnamed and tuple(weight.shape) == tuple(partner.shape):
            return
        found = f"in its place is {partner.path!r} of shape {tuple(partner.shape)}"
    else:
        return
    raise ValueError(
        f"`target` has no match for {weight.path!r} of shape {tuple(weight.shape)}: "
        f"{found}. {_FIX}"
    )
