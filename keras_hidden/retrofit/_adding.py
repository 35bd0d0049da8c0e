"""Adds dropout or normalization to a model that has none."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers as stock

from keras_hidden._core import checks, seeds
from keras_hidden._core.model import (
    activations,
    copying,
    flow,
    kernel_layout,
    layer_kinds,
    parts,
    walk,
)
from keras_hidden._core.model.copying import Insertion, Swap
from keras_hidden._core.model.layer_kinds import DROPOUT, MULTI_HEAD, unwrap
from keras_hidden._core.typing import Layer
from keras_hidden.layers import ScheduledDropout
from keras_hidden.regularizers import TiedModel
from keras_hidden.retrofit import _idle, _normalization, _selection

_RECURRENT = (stock.RNN, stock.Bidirectional)


def _core_of(layer: Any) -> Any:
    """The layer that does the work in `TimeDistributed` and in kernel wrappers."""
    is_outer = isinstance(layer, stock.TimeDistributed | stock.SpectralNormalization)
    return _core_of(layer.layer) if is_outer else unwrap(layer)


def _is_linear(layer: Any) -> bool:
    return isinstance(_core_of(layer), kernel_layout.LINEAR)


def _has_kernel(layer: Any) -> bool:
    if not isinstance(layer, keras.Layer):
        return False
    kinds = (*kernel_layout.WITH_KERNELS, *_RECURRENT, TiedModel)
    # Attention counts as one layer, whoever wrote it.
    is_attention = type(layer).__name__.endswith("Attention") and bool(parts.of(layer))
    is_whole = is_attention or isinstance(_core_of(layer), (*kinds, *MULTI_HEAD))
    return is_whole or activations.has_matrix(layer)


def _is_normalization(layer: Any) -> bool:
    if not isinstance(layer, keras.Layer) or _has_kernel(layer):
        return False
    return "Norm" in type(layer).__name__ or layer_kinds.uses_batch_statistics(layer)


def _is_head(step: flow.Step) -> bool:
    later = list(step.search(forward=True, stops=_has_kernel))
    reaches_output = any(x.is_output and not _has_kernel(x.layer) for x in later)
    feeds_kernel = any(_has_kernel(x.layer) for x in later)
    # A residual branch reaches the output too, but only the last feeds no kernel.
    return step.is_output or not feeds_kernel or (reaches_output and _is_bare(later))


def _is_bare(steps: list[flow.Step]) -> bool:
    return all(len(step.sources) == 1 for step in steps if not _has_kernel(step.layer))


def _places(
    model: keras.Model,
    where: walk.Selection,
    can_take: Callable[[Layer], bool],
    by_default: Callable[[flow.Step], bool],
    wanted: str,
) -> list[Layer]:
    """The selected layers that can take a new one, or else those that should."""
    _selection.check(model)
    if where is not None:
        return _selection.choose(
            model, where, can_take, "layer with a kernel", is_closed=_is_recurrent
        )
    steps = flow.steps(model, _has_kernel)
    found = {id(x.layer): x.layer for x in steps if can_take(x.layer) and by_default(x)}
    chosen = [layer for layer in found.values() if layer.trainable]
    if not chosen:
        raise ValueError(
            f"There is no place for {wanted} in `model`: it has no hidden layer that "
            "is trainable and lacks it. To choose the places, pass `layers=`."
        )
    traced = {
        id(x) for s in steps if _has_kernel(s.layer) for x in walk.all_layers(s.layer)
    }
    missed = [
        layer
        for layer in walk.all_layers(model)
        if isinstance(layer, kernel_layout.LINEAR)
        and layer.trainable
        and id(layer) not in traced
    ]
    _selection.report(
        _selection.Found(chosen, missed, []), where, "layer with a kernel"
    )
    return chosen


def _is_recurrent(layer: Layer) -> bool:
    return isinstance(layer, _RECURRENT)


def _free_name(model: keras.Model, name: str) -> str:
    taken = {layer.name for layer in walk.all_layers(model)}
    candidates = [name, *(f"{name}_{number}" for number in range(1, len(taken) + 1))]
    return next(one for one in candidates if one not in taken)


def _wants_dropout(step: flow.Step) -> bool:
    is_dense = not hasattr(_core_of(step.layer), "kernel_size")
    if not _is_linear(step.layer) or not (is_dense or _is_head(step)):
        return False
    earlier = step
    while len(earlier.sources) == 1 and not _has_kernel(earlier.sources[0].layer):
        earlier = earlier.sources[0]
        if isinstance(earlier.layer, DROPOUT) and earlier.layer.rate:
            return False
    return any(_has_kernel(x.layer) for x in step.search(False, _has_kernel))


def add_dropout(
    model: keras.Model,
    rate: float,
    *,
    layers: walk.Selection = None,
    seed: int | None = None,
    verbose: int = 1,
) -> keras.Model:
    """Gives a copy with a `ScheduledDropout` in front of some layers.

    It predicts what the model did. In front of a convolution, whole channels drop.

    Args:
        model: As for `replace_dropout`.
        rate: The share to drop, at least 0 and below 1.
        layers: The dense, convolution or recurrent layers whose inputs are to drop. By
            default, each dense layer and each output convolution that is trainable and
            reads hidden features which have no dropout yet.
        seed: Makes the masks repeatable.
        verbose: Whether to print the places.

    Example:
        >>> head = keras.layers.Dense(2, name="head")
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), head])
        >>> model = kh.retrofit.add_dropout(model, 0.5)
        Dropout in front of ['head']
    """
    rate, seed = checks.rate("rate", rate), checks.seed(seed)
    verbose = checks.verbose(verbose)

    def can_take(layer: Any) -> bool:
        return _is_linear(layer) or _is_recurrent(_core_of(layer))

    chosen = _places(model, layers, can_take, _wants_dropout, "dropout")
    insertions = {}
    for index, layer in enumerate(chosen):
        core = _core_of(layer)
        new = ScheduledDropout(
            rate,
            spatial=_is_linear(layer) and hasattr(core, "kernel_size"),
            data_format=getattr(core, "data_format", None),
            seed=None if seed is None else seeds.make_key("added dropout", seed, index),
            name=_free_name(model, f"{layer.name}_dropout"),
            dtype=copying.float_policy(layer),
        )
        insertions[id(layer)] = Insertion(before=[new])
    _idle.warn_if_never_training(model, chosen)
    result = copying.copy(model, insertions=insertions)
    if verbose:
        print(f"Dropout in front of {_selection.listed(chosen)}")
    return result


def _wants_normalization(step: flow.Step) -> bool:
    later = step
    while len(later.readers) == 1 and not _has_kernel(later.readers[0].layer):
        later = later.readers[0]
        if _is_normalization(later.layer):
            return False
    # Projections of one input, such as a VAE's mean and log-variance, are not features.
    siblings = {x for source in step.sources for x in source.readers}
    is_projection = _is_projection(step) and sum(map(_is_projection, siblings)) > 1
    return not (is_projection or _is_head(step))


def _is_projection(step: flow.Step) -> bool:
    core = _core_of(step.layer)
    return isinstance(core, stock.Dense) and activations.own(core) == activations.LINEAR


def _without_activation(layer: Layer) -> Swap:
    return Swap(copying.fresh(layer, activation=None), layer)


def add_normalization(
    model: keras.Model,
    kind: str,
    *,
    groups: int = 32,
    layers: walk.Selection = None,
    verbose: int = 1,
) -> keras.Model:
    """Gives a copy with normalization between some layers and their activations.

    The predictions change, so this is for a model that is still to be trained.

    Args:
        model: As for `replace_dropout`.
        kind: `"batch"`, or any that `replace_normalization` takes.
        groups: As for `replace_normalization`.
        layers: The dense or convolution layers whose outputs are to be normalized. By
            default, each hidden one that is trainable and has no normalization yet.
        verbose: Whether to print the places.

    Example:
        >>> hidden = keras.layers.Dense(8, "relu", name="hidden")
        >>> model = keras.Sequential([keras.Input((4,)), hidden, keras.layers.Dense(2)])
        >>> model = kh.retrofit.add_normalization(model, "batch")
        BatchNormalization after ['hidden']
        >>> [layer.name for layer in model.layers[:3]]
        ['hidden', 'hidden_norm', 'hidden_activation']
    """
    kind = checks.choice("kind", kind, _normalization.KINDS)
    groups, verbose = checks.integer("groups", groups, 1), checks.verbose(verbose)
    chosen = _places(model, layers, _is_linear, _wants_normalization, "normalization")
    is_masked = _normalization.is_masked(model)
    insertions, activated = {}, []
    by_class: dict[str, list[Layer]] = {}
    for layer in chosen:
        core, dtype = _core_of(layer), copying.float_policy(layer)
        shape = layer.compute_output_shape(copying.input_shape(layer))
        is_first = getattr(core, "data_format", None) == "channels_first"
        options = {
            # `TimeDistributed` has one more axis in front.
            "axis": -(core.rank + 1) if is_first else -1,
            "name": _free_name(model, f"{layer.name}_norm"),
            "dtype": dtype,
        }
        after = [_normalization.make(kind, shape, groups, is_masked, options)]
        function = core.activation
        is_layer = isinstance(function, keras.Layer)
        is_movable = not (is_layer and function.weights)
        if is_movable and function not in (None, keras.activations.linear):
            name = _free_name(model, f"{layer.name}_activation")
            function = copying.fresh(function) if is_layer else function
            after.append(stock.Activation(function, name=name, dtype=dtype))
            activated.append(core)
        insertions[id(layer)] = Insertion(after=after)
        by_class.setdefault(type(after[0]).__name__, []).append(layer)
    if any(layer_kinds.uses_batch_statistics(x.after[0]) for x in insertions.values()):
        _idle.warn_if_never_training(model, chosen)
    result = copying.copy(model, activated, _without_activation, insertions=insertions)
    if verbose:
        for name, places in by_class.items():
            print(f"{name} after {_selection.listed(places)}")
    return result
