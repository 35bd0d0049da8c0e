"""Redraws a model's kernels by the scheme that fits each layer's activation."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks, seeds
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Source
from keras_hidden._core.model import (
    activation_trace,
    activations,
    kernel_layout,
    probe,
    walk,
)
from keras_hidden._core.model.layer_kinds import unwrap
from keras_hidden._core.typing import Layer
from keras_hidden.layers import WeightNormalization
from keras_hidden.prefit import _schemes
from keras_hidden.prefit._shared import _fitting
from keras_hidden.prefit._shared._report import Report, Row

_SUPPORTED = (*kernel_layout.LINEAR, keras.layers.RNN)


@dataclasses.dataclass(frozen=True)
class SchemeRow(Row):
    """Adds the activation that was found, and the scheme chosen for it."""

    activation: str | None = None
    scheme: str | None = None


def reinitialize(
    model: keras.Model,
    data: Any = None,
    *,
    layers: walk.Selection = None,
    seed: int | None = None,
    verbose: int = 1,
) -> Report:
    """Redraws each kernel, in place, by the scheme that fits its activation.

    A dense or convolution layer gets He before a ReLU or a similar activation (ELU,
    GELU, SiLU), LeCun before a SELU, and Xavier otherwise. The activation may be its
    own, or a later layer or function, past normalization, dropout, pooling and
    residual sums. Layers that were made with `Fixup` keep its scale.

    An LSTM or a GRU gets Saxe per gate. A `SimpleRNN` of `n` units with ReLU gets
    `PositiveDefinite`, and an input kernel from `N(0, 1 / n)` times
    `sqrt(2) * exp(1.2 / (max(n, 6) - 2.4))`. Any other gets the input kernel of a
    dense layer, and an orthogonal recurrent kernel.

    Biases go back to their initializer, and an LSTM keeps its forget bias of 1. The
    gains of a `WeightNormalization` are set to match the new kernel. Frozen,
    quantized, LoRA, spectral-normalized and custom layers are skipped and reported.

    This **replaces trained weights**. To fine-tune, freeze the pretrained layers
    first, or name the new ones in `layers`. Embeddings and normalization layers stay
    as they are.

    Args:
        model: Any Keras model. If the call fails, its weights are unchanged.
        data: Inputs in any form that `fit` takes. Needed only if the model is not
            built, or does not run on made-up inputs. They do not affect the draws.
        layers: The layers to set: names, layers, classes or a predicate. A nested
            model stands for all that it contains. Frozen layers are always skipped.
        seed: Makes the kernels repeatable.
        verbose: 1 shows a progress bar, 0 does not.

    Returns:
        A report that prints as a table. Each row has `name`, `path`, `skipped` (a
        reason, or `None`), `activation` and `scheme`.

    Example:
        >>> model = keras.Sequential([
        ...     keras.Input((4,)),
        ...     keras.layers.Dense(8),
        ...     keras.layers.BatchNormalization(),
        ...     keras.layers.LeakyReLU(0.2),
        ...     keras.layers.Dense(2),
        ... ])
        >>> [row.scheme for row in kh.prefit.reinitialize(model, verbose=0)]
        ['He(0.2)', 'Xavier']

    Reference:
        Glorot and Bengio, 2010, https://proceedings.mlr.press/v9/glorot10a.html;
        He et al., 2015, https://arxiv.org/abs/1502.01852
    """
    walk.check_model(model)
    walk.check_selection(layers)
    rng = seeds.generator("reinitialize", seed)
    found = _find_activations(model, data)
    order = {key: position for position, key in enumerate(found)}
    targets = _targets(model, layers)
    targets.sort(key=lambda layer: order.get(id(layer), len(order)))
    around = _fitting.wrappers_around(model)
    verbose = checks.verbose(verbose)
    progress = keras.utils.Progbar(len(targets), verbose=verbose, unit_name="layer")
    rows: list[SchemeRow] = []
    with probe.Draft() as draft:
        for layer in targets:
            wrappers = around[id(layer)]
            if reason := _reason_to_skip(layer, wrappers):
                rows.append(SchemeRow(**_fitting.names(layer), skipped=reason))
                continue
            if isinstance(layer, keras.layers.RNN):
                drawn = _schemes.draw_recurrent(layer, rng)
            else:
                own = found.get(id(layer)) or activations.measured(layer)
                drawn = _schemes.draw_linear(layer, own, rng)
            for variable, value in drawn.values:
                draft.write(variable, value)
            _match_gains(layer, wrappers, draft)
            chosen = {"activation": drawn.activation, "scheme": drawn.scheme}
            rows.append(SchemeRow(**_fitting.names(layer), **chosen))
            progress.update(len(rows), finalize=False)
        if all(row.skipped for row in rows):
            needed = "Dense, EinsumDense, convolution or recurrent layer"
            raise _fitting.nothing_to_do(needed, layers, rows)
    progress.update(len(targets), finalize=True)
    return Report(rows)


def _find_activations(model: Layer, data: Any) -> dict[int, activations.Activation]:
    def find(inputs: Any) -> dict[int, activations.Activation]:
        probe.build(model, inputs)
        return activation_trace.trace(model, inputs).following

    if data is not None:
        return find(sampling.first_inputs(Source(data, model), _batch_size(model)))
    failure = None
    for inputs in _made_up_inputs(model):
        try:
            return find(inputs)
        except Exception as error:
            failure = failure or error
    problem = "does not run on made-up inputs" if failure else "has no input shape"
    raise ValueError(
        f"`model` {problem}, and finding its activations takes one call. Pass a few "
        "examples: `reinitialize(model, data)`."
    ) from failure


def _targets(model: Layer, selection: walk.Selection) -> list[Layer]:
    """The selected layers with kernels, including those to report as unsupported."""
    everything = walk.all_layers(model)
    recurrent = [layer for layer in everything if isinstance(layer, keras.layers.RNN)]
    parts = {id(part) for layer in recurrent for part in walk.all_layers(layer)}
    return [
        layer
        for layer in walk.select(model, selection)
        if isinstance(layer, _SUPPORTED)
        or (id(layer) not in parts and activations.has_matrix(layer))
    ]


def _reason_to_skip(layer: Layer, wrappers: Sequence[Layer]) -> str | None:
    if reason := _fitting.reason_to_skip(layer, wrappers):
        return reason
    if not isinstance(layer, _SUPPORTED):
        return f"without a scheme ({type(layer).__name__})"
    if isinstance(layer, keras.layers.RNN):
        if not _schemes.known_cells(layer):
            return f"without a scheme ({type(layer.cell).__name__})"
        if not all(k.variable.trainable for k in kernel_layout.kernels(layer)):
            return "frozen"
    return None


def _match_gains(layer: Layer, wrappers: Sequence[Layer], draft: probe.Draft) -> None:
    """Sets each weight-norm gain so that the layer computes with the drawn kernel."""
    for wrapper in wrappers:
        if isinstance(wrapper, WeightNormalization) and unwrap(wrapper) is layer:
            kernels = kernel_layout.kernels(layer)
            for gain, kernel in zip(wrapper.gains, kernels, strict=True):
                squares = np.sum(draft.read(kernel.variable) ** 2, kernel.input_axes)
                draft.write(gain, np.sqrt(np.where(squares > 0, squares, 1)))


_EXAMPLES = 4
# Tried in turn for the axes of unknown size.
_SIZES = (32, 8, 128)


def _specs(model: keras.Layer, dtype: str) -> Any:
    """Symbolic inputs, or `None`. A subclassed model records shapes but no dtypes."""
    if declared := getattr(model, "inputs", None):
        is_chain = isinstance(model, keras.Sequential) and len(declared) == 1
        return declared[0] if is_chain else getattr(model, "input", declared)
    shapes = (model.get_build_config() or {}).get("input_shape")
    if shapes is None:
        return None
    return tree.map_shape_structure(
        lambda shape: keras.KerasTensor((None, *shape[1:]), dtype), shapes
    )


def _batch_size(model: keras.Layer) -> int:
    """A few examples, unless the inputs or a stateful layer fix their number."""
    return walk.declared_batch_size(model) or _EXAMPLES


def _made_up_inputs(model: keras.Layer) -> Iterator[Any]:
    """Inputs of the shapes that the model was built for, the most likely first."""
    count, tried = _batch_size(model), set()
    for size in _SIZES:
        for dtype in ("float32", "int32"):
            if (specs := _specs(model, dtype)) is None:
                return
            inputs = tree.map_structure(functools.partial(_ones, count, size), specs)
            key = tuple((x.shape, x.dtype) for x in tree.flatten(inputs))
            if key not in tried:
                tried.add(key)
                yield inputs


def _ones(count: int, size: int, spec: keras.KerasTensor) -> np.ndarray:
    shape = (count, *(n or size for n in spec.shape[1:]))
    if spec.dtype == "string":
        return np.full(shape, "a")
    return np.ones(shape, spec.dtype)
