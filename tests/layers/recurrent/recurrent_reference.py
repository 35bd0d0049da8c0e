"""The LSTM and the GRU of the papers in NumPy, and helpers to test against them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from tests.support import normal


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def randomize(layer):
    """Moves gains, shifts and biases off their starts, where mistakes would hide."""
    for seed, weight in enumerate(layer.trainable_weights):
        weight.assign(weight.numpy() + normal(*weight.shape, scale=0.2, seed=seed))
    return layer


class Reference:
    """Computes with a layer's weights.

    Args:
        layer: A built `kh.layers.LSTM` or `GRU`, or one of the cells.
        moments: By `(term, step)`, the mean and variance to use for the batch's own.
        inputs, hidden: Masks of shape `(gates, batch, width)`.
        candidate: A mask that broadcasts to `(time, batch, units)`.
        memory: The factor on the new memory.
    """

    def __init__(self, layer, moments=None, inputs=1, hidden=1, candidate=1, memory=1):
        self.layer, self.moments = layer, dict(moments or {})
        self.inputs, self.hidden = inputs, hidden
        self.candidate, self.memory = candidate, memory
        weights = getattr(layer, "cell", layer).get_weights()[:3]
        self.w, self.u, self.b = (w.astype("float64") for w in weights)
        self.gates = self.u.shape[1] // layer.units

    def normalize(self, term, t, x):
        if self.layer.normalization is None:
            return x
        if self.layer.normalization == "layer":
            mean, variance = x.mean(1, keepdims=True), x.var(1, keepdims=True)
        else:
            mean, variance = self.moments.setdefault((term, t), (x.mean(0), x.var(0)))
        norm = getattr(self.layer, f"{term}_norm")
        beta = 0 if norm.beta is None else norm.beta.numpy()
        return norm.gamma.numpy() * (x - mean) / np.sqrt(variance + 1e-5) + beta

    def project(self, x, masks, kernel):
        seen = np.broadcast_to(x * masks, (self.gates, *x.shape))
        return np.hstack(seen @ np.array(np.hsplit(kernel, self.gates)))

    def lstm(self, t, x, h, c, mask):
        gates = (
            self.normalize("input", t, self.project(x, self.inputs, self.w))
            + self.normalize("recurrent", t, self.project(h, self.hidden, self.u))
            + self.b
        )
        i, f, g, o = np.hsplit(gates, 4)
        c = self.memory * (sigmoid(f) * c + sigmoid(i) * mask * np.tanh(g))
        h = sigmoid(o) * np.tanh(self.normalize("cell", t, c))
        return h * (self.memory != 0), c

    def gru(self, t, x, h, _, mask):
        cut, after = [2 * self.layer.units], self.layer.reset_after
        biases = self.b if after else np.array([self.b, 0 * self.b])
        gate_bias, (input_bias, recurrent_bias) = np.hsplit(biases, cut)
        x_gates, x_n = np.hsplit(self.project(x, self.inputs, self.w), cut)
        h_gates, h_n = np.hsplit(self.project(h, self.hidden, self.u), cut)
        gates = self.normalize("input_gates", t, x_gates) + gate_bias.sum(0)
        gates = gates + self.normalize("recurrent_gates", t, h_gates)
        z, r = np.hsplit(sigmoid(gates), 2)
        if not after:
            h_n = np.hsplit(self.project(r * h, self.hidden, self.u), cut)[1]
        recalled = self.normalize("recurrent_candidate", t, h_n) + recurrent_bias
        n = self.normalize("input_candidate", t, x_n) + input_bias
        n = np.tanh(n + (r if after else 1) * recalled)
        return self.memory * (z * h + (1 - z) * mask * n), None

    def __call__(self, x):
        batch, length, _ = x.shape
        h = c = np.zeros((batch, self.layer.units))
        step = self.lstm if self.gates == 4 else self.gru
        outputs = []
        for t, mask in enumerate(np.broadcast_to(self.candidate, (length, *h.shape))):
            h, c = step(t, x[:, t].astype("float64"), h, c, mask)
            outputs.append(h)
        return np.stack(outputs, axis=1)


each_kind = pytest.mark.parametrize("kind", ["LSTM", "GRU"])

# Full, padded on the right, padded on the left, with a hole, and all padding.
MASK = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1], [1, 0, 1, 1], [0] * 4], bool)


def built(kind, x, units=4, **options):
    layer = getattr(kh.layers, kind)(units, **{"return_sequences": True, **options})
    layer.build(x.shape)
    return randomize(layer)


def assert_close(actual, expected, atol=1e-4):
    for a, b in zip(*map(keras.tree.flatten, (actual, expected)), strict=True):
        assert np.isfinite(a).all()
        np.testing.assert_allclose(a, b, atol=atol)


def gradients(layer, x, **options):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.sin(layer(x, training=True, **options) + 1))
    return tape.gradient(loss, layer.trainable_weights)
