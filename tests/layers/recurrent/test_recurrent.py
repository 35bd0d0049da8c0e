"""The LSTM and the GRU as stand-ins for Keras's."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_hidden as kh
from tests.layers.recurrent.recurrent_reference import (
    MASK,
    Reference,
    assert_close,
    built,
    each_kind,
    gradients,
)
from tests.support import KERAS_VERSION, assert_same_arrays, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*destroy the mask information")

X = normal(5, 4, 3)


def padded():
    return layers.Masking()(X * MASK[..., None])


def with_stock_twin(kind, **options):
    """A rate makes ours run its own loop, which at inference must equal Keras's."""
    options = {"return_sequences": True, "return_state": True, **options}
    ours = built(kind, X, recurrent_dropout=0.5, **options)
    stock = getattr(layers, kind)(4, **options)
    stock.build(X.shape)
    stock.set_weights(ours.cell.get_weights())
    return ours, stock


@each_kind
def test_defaults_give_the_weights_and_outputs_of_keras(kind):
    results = []
    for package in (layers, kh.layers):
        keras.utils.set_random_seed(3)
        layer = getattr(package, kind)(4)
        results.append([layer(X, training=True), *layer.get_weights()])
    assert_same_arrays(*results)


def test_a_weights_file_of_keras_loads(tmp_path):
    stock, ours = (
        keras.Sequential([keras.Input((4, 3)), package.LSTM(4)])
        for package in (layers, kh.layers)
    )
    stock.save_weights(tmp_path / "stock.weights.h5")
    ours.load_weights(tmp_path / "stock.weights.h5")
    assert_same_arrays(ours.get_weights(), stock.get_weights())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {}),
        ("LSTM", {"go_backwards": True, "return_sequences": False}),
        ("LSTM", {"use_bias": False, "activation": "relu", "unroll": True}),
        ("LSTM", {"zero_output_for_mask": True, "return_sequences": False}),
        ("GRU", {"go_backwards": True, "zero_output_for_mask": True}),
        ("GRU", {"reset_after": False, "recurrent_activation": "hard_sigmoid"}),
        ("GRU", {"use_bias": False, "stateful": True}),
    ],
    ids=str,
)
def test_our_loop_equals_that_of_keras(kind, options):
    ours, stock = with_stock_twin(kind, **options)
    start = [normal(5, 4, seed=seed) for seed in range(len(stock.state_size))]
    for arguments in ({"mask": MASK, "initial_state": start}, {}):
        assert_close(ours(X, **arguments), stock(X, **arguments))


@each_kind
def test_a_stateful_layer_continues_its_sequence(kind):
    layer = built(kind, X, normalization="layer", stateful=True)
    halves = [layer(X[:, :2]), layer(X[:, 2:])]
    assert_close(np.concatenate(halves, axis=1), Reference(layer)(X))
    layer.reset_state()
    assert_close(layer(X[:, :2]), halves[0])


@each_kind
def test_bidirectional_runs_both_directions_normalized(kind):
    both = layers.Bidirectional(built(kind, X, normalization="layer"))
    y = both(X)
    forward = Reference(both.forward_layer)(X)
    backward = Reference(both.backward_layer)(X[:, ::-1])[:, ::-1]
    assert_close(y, np.concatenate([forward, backward], axis=-1))


def test_bidirectional_cannot_switch_a_normalized_layer_to_cudnn():
    backward = kh.layers.GRU(4, normalization="layer", go_backwards=True)
    both = layers.Bidirectional(kh.layers.GRU(4), backward_layer=backward)
    assert (both.forward_layer.use_cudnn, backward.use_cudnn) == ("auto", False)


def test_the_mask_reaches_the_next_layer():
    both = layers.Bidirectional(kh.layers.GRU(2, return_sequences=True))
    both.supports_masking = True
    y = both(kh.layers.LSTM(2, return_sequences=True)(padded()))
    np.testing.assert_array_equal(y._keras_mask, MASK)


def test_the_mask_counts_beside_an_initial_state():
    layer, start = built("GRU", X, normalization="layer"), normal(5, 4)
    x, h = keras.Input((4, 3)), keras.Input((4,))
    model = keras.Model([x, h], layer(layers.Masking()(x), initial_state=h))
    expected = layer(X, initial_state=start, mask=MASK)
    assert_close(model([X * MASK[..., None], start]), expected)


def test_keras_itself_neither_passes_a_mask_on_nor_sees_it_beside_a_state():
    stock, start = layers.GRU(4, return_sequences=True), normal(5, 4)
    for layer in (stock, layers.Bidirectional(stock)):
        has_mask = getattr(layer(padded()), "_keras_mask", None) is not None
        assert has_mask == (KERAS_VERSION < (3, 16))
    unmasked = stock(X * MASK[..., None], initial_state=start)
    assert_close(stock(padded(), initial_state=start), unmasked)


@each_kind
def test_a_kernel_wrapper_reaches_both_kernels(kind):
    layer = built(kind, X, normalization="batch", dropout=0.5)
    wrapper = kh.layers.SpectralNormalization(layer)
    wrapper(X, training=True)
    assert_close(wrapper(X), wrapper.fold()(X))
    assert np.abs(wrapper(X) - layer(X)).max() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "normalization", "method", "xla"),
    [
        ("LSTM", "batch", "semeniuta", True),
        ("LSTM", "batch", "variational", False),
        ("GRU", "layer", "variational", True),
    ],
)
def test_traced_gradients_and_statistics_equal_eager_ones(
    kind, normalization, method, xla
):
    def new():
        keras.utils.set_random_seed(0)
        rates = {"dropout": 0.2, "recurrent_dropout": 0.2, "output_dropout": 0.2}
        options = {"recurrent_dropout_method": method, "go_backwards": True, **rates}
        return built(kind, X, normalization=normalization, **options)

    eager, compiled = new(), new()
    traced = tf.function(
        lambda x, mask: gradients(compiled, x, mask=mask),
        input_signature=[
            tf.TensorSpec([None, None, 3]),
            tf.TensorSpec([None] * 2, bool),
        ],
        jit_compile=xla,
    )
    x, mask = normal(20, 4, 3), np.tile(MASK, (4, 1))
    assert_close(traced(x, mask), gradients(eager, x, mask=mask), atol=1e-3)
    assert_close(compiled.get_weights(), eager.get_weights())
