"""The data-dependent initialization of weight normalization."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_hidden._core.model import probe, walk
from keras_hidden.layers import WeightNormalization
from keras_hidden.prefit._shared import _fitting
from keras_hidden.prefit._shared._fitting import fit_layers, prepare
from keras_hidden.prefit._shared._linear import Linear
from keras_hidden.prefit._shared._report import Report, Row

_STDDEV = 0.05


@dataclasses.dataclass(frozen=True)
class WeightNormRow(Row):
    """Adds the root mean square of the gains."""

    gain: float | None = None


def weight_norm(
    model: keras.Model,
    data: Any,
    *,
    layers: walk.Selection = None,
    samples: int | None = None,
    seed: int | None = None,
    verbose: int = 1,
) -> Report:
    """Sets weight-normalized layers so that every unit has mean 0 and variance 1.

    In execution order, each Dense, EinsumDense and convolution layer within a
    `kh.layers.WeightNormalization` gets directions `v ~ N(0, 0.05**2)`. Then, with
    `t = x v / |v|`, its gains are `1 / std(t)` and its biases `-mean(t) / std(t)`.

    Other layers are skipped, wrapped embeddings and recurrent layers among them.
    `data_dependent(model, data, mean=0, between_layers=False)` does the same for
    plain layers.

    This **replaces trained weights**. To fine-tune, freeze the pretrained layers
    first, or name the new ones in `layers`.

    Args:
        model: Any Keras model. If the call fails, its weights are unchanged.
        data: Training inputs, in any form that `fit` takes. Labels are ignored.
        layers: The layers to set, as for `lsuv`.
        samples: How many examples to measure on, as for `lsuv`.
        seed: Makes the directions and the sample repeatable.
        verbose: 1 shows a progress bar, 0 does not.

    Returns:
        A report like that of `lsuv`. Each row has `gain`, the gains' root mean square.

    Example:
        >>> layer = kh.layers.WeightNormalization(keras.layers.Dense(2))
        >>> model = keras.Sequential([layer])
        >>> x = np.random.default_rng(0).normal(9, 50, (64, 4))
        >>> _ = kh.prefit.weight_norm(model, x, verbose=0)
        >>> np.std(np.array(model(x), "float64"), axis=0).round(3).tolist()
        [1.0, 1.0]

    Reference:
        Salimans and Kingma, 2016, https://arxiv.org/abs/1602.07868
    """
    (inputs, _, _), rng = prepare("weight_norm", model, data, layers, samples, seed)

    def fit(linear: Linear, visit: probe.Visit) -> Row:
        fields = _fitting.names(linear.layer)
        if not linear.gains:
            return WeightNormRow(**fields, skipped="not weight-normalized")
        shapes = [kernel.matrix_shape for kernel in linear.kernels]
        matrices = [_STDDEV * rng.standard_normal(shape, "float32") for shape in shapes]
        linear.set_kernels(matrices)
        linear.standardize(visit)
        gains = linear.draft.read(linear.gains[-1])
        return WeightNormRow(**fields, gain=float(np.sqrt(np.mean(gains**2))))

    with _fitting.drafting(model, inputs) as draft:
        rows = fit_layers(model, inputs, draft, layers, fit, WeightNormRow, verbose)
        rows += _unsupported(model, layers)
        if all(row.skipped for row in rows):
            needed = "dense or convolution layer in `kh.layers.WeightNormalization`"
            raise _fitting.nothing_to_do(needed, layers, rows)
    return Report(rows)


def _unsupported(model: keras.Model, selection: walk.Selection) -> list[Row]:
    around = _fitting.wrappers_around(model)
    return [
        WeightNormRow(**_fitting.names(layer), skipped="not dense or convolutional")
        for layer in walk.select(model, selection)
        if isinstance(layer, keras.layers.Embedding | keras.layers.RNN)
        and any(isinstance(w, WeightNormalization) for w in around[id(layer)])
    ]
