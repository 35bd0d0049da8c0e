"""Every kind of layer that a kernel wrapper takes, and NumPy's view of its kernels."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.support import normal


@dataclasses.dataclass
class Kind:
    make: Callable
    shape: tuple[int, ...]
    # For each of the first weights, which are kernels: the axes that feed a unit.
    input_axes: list[tuple[int, ...]]

    def batch(self, count=3):
        if isinstance(self.make(), layers.Embedding):
            return np.arange(count * self.shape[0]).reshape(count, -1) % 7
        return normal(count, *self.shape)

    def output(self, x, weights):
        """What a plain layer computes with these weights."""
        layer = self.make()
        layer.build(x.shape)
        layer.set_weights([np.asarray(w, "float32") for w in weights])
        return np.asarray(layer(x))


BIAS = {"bias_initializer": "random_normal"}
LINEAR = {
    "Dense": Kind(lambda: layers.Dense(3, "tanh", **BIAS), (4,), [(0,)]),
    "EinsumDense": Kind(
        lambda: layers.EinsumDense("abc,dce->abde", (None, 2, 3), "tanh", "de", **BIAS),
        (5, 4),
        [(1,)],
    ),
    "Conv1D": Kind(
        lambda: layers.Conv1D(3, 2, padding="causal", dilation_rate=2, **BIAS),
        (5, 4),
        [(0, 1)],
    ),
    "Conv2D": Kind(
        lambda: layers.Conv2D(3, 2, 2, activation="tanh", **BIAS),
        (4, 4, 2),
        [(0, 1, 2)],
    ),
    "Conv3D": Kind(lambda: layers.Conv3D(3, 2), (3, 3, 3, 2), [(0, 1, 2, 3)]),
    "Conv1DTranspose": Kind(lambda: layers.Conv1DTranspose(3, 2), (5, 4), [(0, 2)]),
    "Conv2DTranspose": Kind(
        lambda: layers.Conv2DTranspose(3, 2, 2, **BIAS), (3, 3, 2), [(0, 1, 3)]
    ),
    "DepthwiseConv2D": Kind(
        lambda: layers.DepthwiseConv2D(2, depth_multiplier=2, **BIAS),
        (4, 4, 3),
        [(0, 1)],
    ),
    "SeparableConv1D": Kind(
        lambda: layers.SeparableConv1D(3, 3, **BIAS), (5, 4), [(0,), (0, 1)]
    ),
}
KINDS = {
    **LINEAR,
    "Embedding": Kind(lambda: layers.Embedding(7, 3), (5,), [(0,)]),
    "SimpleRNN": Kind(lambda: layers.SimpleRNN(3), (2, 4), [(0,), (0,)]),
    "GRU": Kind(lambda: layers.GRU(3), (2, 4), [(0,), (0,)]),
    "LSTM": Kind(lambda: layers.LSTM(3), (2, 4), [(0,), (0,)]),
    "ConvLSTM1D": Kind(lambda: layers.ConvLSTM1D(2, 2), (2, 4, 3), [(0, 1), (0, 1)]),
}


def each(kinds=KINDS):
    return pytest.mark.parametrize("kind", kinds.values(), ids=list(kinds))


def lengths(kernel, axes=(0,)):
    return np.sqrt(np.sum(kernel**2, axes, keepdims=True))


def spectral_norm(kernel, axes=(0,)):
    matrix = np.moveaxis(kernel, axes, range(len(axes)))
    return np.linalg.norm(matrix.reshape(np.prod(matrix.shape[: len(axes)]), -1), 2)


def gradients(layer, x, variables, upstream=1.0):
    """The output in training, and the gradients of `sum(output * upstream)`."""
    with tf.GradientTape() as tape:
        y = layer(x, training=True)
        loss = tf.reduce_sum(y * upstream)
    found = tape.gradient(loss, variables)
    return np.asarray(y), [np.asarray(tf.convert_to_tensor(g)) for g in found]


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
