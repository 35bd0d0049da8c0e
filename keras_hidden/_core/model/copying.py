"""Copies a model or a layer, perhaps with some layers swapped for others."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import keras
from keras import layers, tree

from keras_hidden._core import compat
from keras_hidden._core.model import copying, kernel_layout, overrides, walk
from keras_hidden._core.model.layer_kinds import WrapsKernels
from keras_hidden._core.typing import Layer


def custom_objects(objects: Iterable[Any]) -> dict[str, Any]:
    """The user's own classes and functions among these, so none needs registering."""
    kinds = (one if inspect.isfunction(one) else type(one) for one in objects)
    known = ("keras", "keras_hidden", "builtins")
    return {k.__name__: k for k in kinds if k.__module__.split(".")[0] not in known}


def fresh(layer: Any, helpers: Iterable[Any] = (), /, **changes: Any) -> Any:
    """An unbuilt layer of the same config, with `changes` that may name `helpers`."""
    if isinstance(layer, layers.Lambda):
        # Through its config, the function would lose its module's globals.
        options = {"name": layer.name, "dtype": layer.dtype_policy}
        shape, kind = compat.lambda_output_shape(layer), type(layer)
        return kind(layer.function, shape, layer.mask, layer.arguments, **options)
    if isinstance(layer, WrapsKernels):
        # The changes are for the layer in it.
        options = {k: v for k, v in layer.get_config().items() if k != "layer"}
        return type(layer)(fresh(layer.layer, helpers, **changes), **options)
    parts = walk.all_layers(layer) if isinstance(layer, keras.Layer) else [layer]
    held = [value for part in parts for value in vars(part).values() if callable(value)]
    own = custom_objects([*parts, *held, *helpers])
    try:
        config = {**layer.get_config(), **changes}
        for key, value in vars(layer).items():
            is_activation = key in config and key.endswith("activation")
            if is_activation and inspect.isfunction(value):
                config[key] = value
        with keras.saving.custom_object_scope(own):
            return type(layer).from_config(config)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot copy the {type(layer).__name__} {layer.name!r}. It needs a "
            "`get_config` and a `from_config` that work, as it does for saving."
        ) from error


def transfer(source: Layer, target: Layer) -> None:
    """Copies weights, vocabularies and what is frozen, between layers of one config."""
    for old, new in zip(walk.all_layers(source), walk.all_layers(target), strict=True):
        new.trainable = old.trainable
        is_lookup = isinstance(old, layers.StringLookup | layers.IntegerLookup)
        if is_lookup and old.get_config()["vocabulary"] is None:
            weights = old.idf_weights.numpy() if old.output_mode == "tf_idf" else None
            new.set_vocabulary(old.get_vocabulary(), idf_weights=weights)
    for old, new in zip(source.weights, target.weights, strict=True):
        new.assign(old.numpy())
        new.trainable = old.trainable
    for part in walk.all_layers(target):
        if isinstance(part, layers.Normalization) and part.built:
            part.finalize_state()


def input_shape(layer: Layer) -> Any:
    """The shape of its first argument, when it was built."""
    config = layer.get_build_config()
    shape = config.get("input_shape") or next(iter(config["shapes_dict"].values()))
    return tree.lists_to_tuples(shape)


def settings(layer: Layer) -> dict[str, Any]:
    """What a layer that takes this one's place keeps."""
    return {
        "name": layer.name,
        "dtype": layer.dtype_policy,
        "trainable": layer.trainable,
    }


class Swap(NamedTuple):
    """A layer for the copy, and the one whose weights it is to get."""

    layer: Layer
    source: Layer

    @classmethod
    def like(cls, built: Layer) -> "Swap":
        return cls(fresh(built), built)


def inner_layers(layer: Layer) -> list[Layer] | None:
    """The layers in a container that can be put together again."""
    if walk.has_graph(layer):
        return layer.layers
    if type(layer) is layers.Bidirectional:
        return [layer.forward_layer, layer.backward_layer]
    return [layer.layer] if type(layer) is layers.TimeDistributed else None


def _input_like(tensor: keras.KerasTensor) -> keras.KerasTensor:
    """Keras's own clone would lose the input layer's name."""
    return fresh(compat.producer(tensor)[0]).output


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
            chain = [layer for pair in pairs for layer in pair if layer is not None]
            return keras.Sequential([*inputs, *chain], name=model.name)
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
            # Keras 3.15 has recorded a mask for a wrapper, which its fold may not take.
            if isinstance(layer, (*kernel_layout.LINEAR, layers.Embedding)):
                kwargs.pop("mask", None)
            return layer(*args, **kwargs)

        inputs = tree.pack_sequence_as(model.input, inputs)
        with overrides.replaced(model, "compiled", False):
            return keras.models.clone_model(model, inputs, self, call)

    def _copy(self, layer: Any) -> Any:
        if not isinstance(layer, keras.Layer):
            return fresh(layer)
        if (inner := inner_layers(layer)) is None:
            new, source = self._swaps.get(id(layer)) or Swap.like(layer)
            self.sources[id(layer)] = source, new
            return new
        self.containers.append(pair := [layer])
        options = copying.settings(layer)
        if walk.has_graph(layer):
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
            with keras.saving.custom_object_scope(
                custom_objects(walk.all_layers(forward))
            ):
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
    old = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    rate = None if old is None else compat.learning_rate_source(old)
    metrics = [m for one in model.metrics for m in getattr(one, "metrics", [one])]
    own = custom_objects([model.optimizer, rate, *metrics, *tree.flatten(model.loss)])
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
        if old is None:
            return
        new = getattr(copy.optimizer, "inner_optimizer", copy.optimizer)
        pattern, has_list = compat.weight_decay_exclusions(old)
        if pattern:
            new.exclude_from_weight_decay(var_names=[pattern])
        if has_list:
            warnings.warn(
                "The copy has new weights. Call `exclude_from_weight_decay` on its "
                "optimizer for those that `var_list` spared.",
                stacklevel=4,
            )


def copy(
    model: Layer,
    chosen: Sequence[Layer] = (),
    swap: Callable[[Layer], Swap] = Swap.like,
    fronts: dict[int, Layer] | None = None,
) -> Any:
    """A model or a layer. It shares no layer or weight, and is compiled alike.

    `fronts` has, by the `id` of a layer, a new one that its input is to pass first.
    """
    copier = _Copier({id(layer): swap(layer) for layer in chosen}, fronts or {})
    result = copier(model)
    if not walk.has_graph(model) and (config := model.get_build_config()):
        result.build_from_config(config)
    for old, new in copier.containers:
        new.trainable = old.trainable
    owners: dict[int, keras.Variable] = {}
    for source, target in copier.sources.values():
        copying.transfer(source, target)
        for old, new in zip(source.weights, target.weights, strict=True):
            if owners.setdefault(id(old), new) is not new:
                raise ValueError(
                    f"Layer {source.name!r} holds the weight {old.path!r} of another "
                    "layer, and a copy would untie the two."
                )
    if walk.has_graph(model) and model.compiled:
        _compile_like(model, result)
    return result
