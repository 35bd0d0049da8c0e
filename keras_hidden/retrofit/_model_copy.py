"""Copies a model layer by layer, with chosen layers swapped."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import layers, tree

from keras_hidden._core.model import probe, walk
from keras_hidden._core.model.copying import by_name, fresh
from keras_hidden._core.model.walk import Layer
from keras_hidden.retrofit import _layer_copy


class Swap(NamedTuple):
    """A layer for the copy, and the one of its make whose weights it is to get."""

    layer: Layer
    source: Layer

    @classmethod
    def like(cls, built: Layer) -> "Swap":
        return cls(fresh(built), built)


def has_graph(model: Any) -> bool:
    return isinstance(model, keras.Model) and isinstance(
        model, keras.Sequential | keras.Function
    )


def check(model: Any) -> None:
    walk.check_model(model)
    if not has_graph(model):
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


def _inner(layer: Layer) -> list[Layer] | None:
    """The layers in a container that can be put together again."""
    if has_graph(layer):
        return layer.layers
    if type(layer) is layers.Bidirectional:
        return [layer.forward_layer, layer.backward_layer]
    return [layer.layer] if type(layer) is layers.TimeDistributed else None


def _reachable(layer: Layer) -> list[Layer]:
    inner = _inner(layer)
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
        elif where is not None or by_name([layer]):
            hidden += [layer.name] * any(map(fits, parts))
    inside = f"Those inside {hidden[:8]} are out of reach: change them in their class."
    if not chosen:
        remarks = [inside] * bool(hidden)
        remarks += ["Frozen layers count only if `where` names them."] * has_frozen
        place = "`model`" if where is None else f"`{where=}`"
        raise ValueError(
            " ".join([f"There is no {wanted} to change in {place}.", *remarks])
        )
    if hidden:
        warnings.warn(f"Not every {wanted} was changed. {inside}", stacklevel=3)
    return chosen


def _input_like(tensor: keras.KerasTensor) -> keras.KerasTensor:
    """Keras's own clone would lose the input layer's name."""
    return fresh(tensor._keras_history.operation).output


class _Copier:
    def __init__(self, swaps: dict[int, Swap], fronts: dict[int, Layer]) -> None:
        self._swaps, self._fronts = swaps, fronts
        self._copies: dict[int, Any] = {}
        # Outer layers come first, since freezing one freezes all in it.
        self.containers: list[list[Layer]] = []
        self.sources: dict[int, tuple[Layer, Layer]] = {}

    def __call__(self, layer: Any) -> Any:
        if id(layer) not in self._copies:
            self._copies[id(layer)] = self._copy(layer)
        return self._copies[id(layer)]

    def _graph(self, model: keras.Model) -> keras.Model:
        inputs = tree.map_structure(_input_like, getattr(model, "inputs", None) or [])
        if isinstance(model, keras.Sequential):
            pairs = ((self._fronts.get(id(x)), self(x)) for x in model.layers)
            stages = [layer for pair in pairs for layer in pair if layer is not None]
            return keras.Sequential([*inputs, *stages], name=model.name)
        fronts = {
            id(self(x)): self._fronts[id(x)]
            for x in model.layers
            if id(x) in self._fronts
        }
        passed: dict[int, Any] = {}

        def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
            first = tree.flatten([args, list(kwargs.values())])[0]
            if id(layer) in fronts and id(first) not in passed:
                passed[id(first)] = fronts[id(layer)](first)
            # Whatever else reads that tensor, such as a shortcut, gets the new one too.
            args, kwargs = tree.map_structure(
                lambda x: passed.get(id(x), x), (args, kwargs)
            )
            return layer(*args, **kwargs)

        inputs = tree.pack_sequence_as(model.input, inputs)
        with probe.replaced(model, "compiled", False):
            return keras.models.clone_model(
                model, inputs, self, call if fronts else None
            )

    def _copy(self, layer: Any) -> Any:
        if not isinstance(layer, keras.Layer):
            return fresh(layer)
        if (inner := _inner(layer)) is None:
            new, source = self._swaps.get(id(layer)) or Swap.like(layer)
            self.sources[id(layer)] = source, new
            return new
        self.containers.append(pair := [layer])
        options = _layer_copy.settings(layer)
        if has_graph(layer):
            new = self._graph(layer)
            new.dtype_policy = layer.dtype_policy
            if type(new) is not type(layer):
                warnings.warn(
                    f"The copy of {layer.name!r} is a plain {type(new).__name__}, "
                    f"without the methods of {type(layer).__name__}, such as a "
                    "`train_step`.",
                    stacklevel=2,
                )
        elif isinstance(layer, layers.TimeDistributed):
            new = layers.TimeDistributed(self(inner[0]), **options)
        else:
            forward, backward = map(self, inner)
            with keras.saving.custom_object_scope(by_name(walk.all_layers(forward))):
                new = layers.Bidirectional(
                    forward, layer.merge_mode, backward_layer=backward, **options
                )
            # It keeps a copy of the forward layer, under another name.
            new.forward_layer.name = forward.name
            new.supports_masking = layer.supports_masking
            source = self.sources[id(inner[0])][0]
            self.sources[id(inner[0])] = source, new.forward_layer
        pair.append(new)
        return new


def _compile_like(model: keras.Model, copy: keras.Model) -> None:
    rate = getattr(model.optimizer, "_learning_rate", None)
    metrics = [m for one in model.metrics for m in getattr(one, "metrics", [one])]
    own = by_name([model.optimizer, rate, *metrics, *tree.flatten(model.loss)])
    try:
        config = {**model.get_compile_config(), "loss": None}
        options = keras.saving.deserialize_keras_object(config, own)
    except (NotImplementedError, TypeError, ValueError):
        warnings.warn(
            "The model's optimizer or metrics cannot be copied. Compile the copy.",
            stacklevel=4,
        )
    else:
        copy.compile(**{**options, "loss": model.loss})
        old, new = (
            getattr(m.optimizer, "inner_optimizer", m.optimizer) for m in (model, copy)
        )
        if pattern := getattr(old, "_exclude_from_weight_decay_pattern", None):
            new.exclude_from_weight_decay(var_names=[pattern.pattern])
        if getattr(old, "_exclude_from_weight_decay", None):
            warnings.warn(
                "The copy has new weights. Call `exclude_from_weight_decay` on its "
                "optimizer for those that `var_list` spared.",
                stacklevel=4,
            )


def copy(
    model: keras.Model,
    chosen: Sequence[Layer] = (),
    swap: Callable[[Layer], Swap] = Swap.like,
    fronts: dict[int, Layer] | None = None,
) -> keras.Model:
    """It shares no layer or weight, and is compiled alike with a new optimizer.

    `fronts` has, by the `id` of a layer, a new one that its input is to pass first.
    """
    copier = _Copier({id(layer): swap(layer) for layer in chosen}, fronts or {})
    result = copier(model)
    for old, new in copier.containers:
        new.trainable = old.trainable
    owners: dict[int, keras.Variable] = {}
    for source, target in copier.sources.values():
        _layer_copy.transfer(source, target)
        for old, new in zip(source.weights, target.weights, strict=True):
            if owners.setdefault(id(old), new) is not new:
                raise ValueError(
                    f"Layer {source.name!r} holds the weight {old.path!r} of another "
                    "layer, and a copy would untie the two."
                )
    if model.compiled:
        _compile_like(model, result)
    return result
