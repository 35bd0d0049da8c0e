import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from keras_hidden._core.model import overrides
from tests.layers.recurrent.recurrent_reference import (
    MASK,
    Reference,
    assert_close,
    built,
    each_kind,
    gradients,
)
from tests.support import assert_same_arrays, normal

X = normal(8, 4, 3)
each_normalization = pytest.mark.parametrize("normalization", ["layer", "batch"])


def batch_normalized(**options):
    return built("LSTM", X, normalization="batch", **options)


def input_term(layer, x):
    return x @ layer.cell.kernel.numpy()


@each_normalization
@pytest.mark.parametrize(
    ("kind", "options"), [("LSTM", {}), ("GRU", {}), ("GRU", {"reset_after": False})]
)
def test_training_follows_the_formula(kind, options, normalization):
    layer = built(kind, X, normalization=normalization, **options)
    assert_close(layer(X, training=True), Reference(layer)(X))


@pytest.mark.parametrize(
    ("normalization", "gain", "shifts"), [("layer", 1, 3), ("batch", 0.1, 1)]
)
def test_gains_and_shifts_are_those_of_the_papers(normalization, gain, shifts):
    layer = kh.layers.LSTM(4, normalization=normalization)
    layer.build(X.shape)
    names = [weight.name for weight in layer.trainable_weights]
    assert (names.count("gamma"), names.count("beta")) == (3, shifts)
    np.testing.assert_allclose(layer.recurrent_norm.gamma.numpy(), np.full(16, gain))


@each_kind
def test_layer_normalization_ignores_the_scale_of_each_kernel(kind):
    layer = built(kind, X, normalization="layer", epsilon=1e-12)
    expected = layer(X)
    for kernel in (layer.cell.kernel, layer.cell.recurrent_kernel):
        kernel.assign(kernel * 10)
        assert_close(layer(X), expected)


@each_normalization
def test_a_blank_start_leaves_the_gradients_finite(normalization):
    x = np.concatenate([np.zeros((8, 40, 3), "float32"), X], axis=1)
    values = gradients(kh.layers.LSTM(4, normalization=normalization), x)
    assert all(np.isfinite(value).all() for value in values)
    assert np.any(values[0])


@pytest.mark.slow
def test_a_chaotic_recurrence_leaves_a_gradient_that_clipnorm_can_handle():
    layer, x = kh.layers.LSTM(64, normalization="layer"), normal(4, 2000, 3)
    layer.build(x.shape)
    layer.recurrent_norm.gamma.assign(np.full(256, 5.0))
    norm = tf.function(lambda: tf.linalg.global_norm(gradients(layer, x)))()
    assert 1e8 < norm < np.inf


@each_kind
def test_inference_uses_each_steps_statistics_and_then_the_last(kind):
    layer = built(kind, X, normalization="batch")
    layer(X, training=True)
    trained = Reference(layer)
    trained(X)
    terms = {term for term, _ in trained.moments}
    moments = {(k, t): trained.moments[k, min(t, 3)] for k in terms for t in range(7)}
    longer = normal(2, 7, 3, seed=1)
    assert_close(layer(longer), Reference(layer, moments)(longer))


def test_moving_statistics_weigh_batches_by_age_and_size():
    layer, second = batch_normalized(), normal(4, 2, 3, seed=1)
    layer(X, training=True)
    layer(second, training=True)
    norm = layer.input_norm
    for variable, moment in (
        (norm.moving_mean, np.mean),
        (norm.moving_variance, np.var),
    ):
        old, new = (moment(input_term(layer, x), axis=0) for x in (X, second))
        old[:2] = (0.95 * 8 * old[:2] + 4 * new) / (0.95 * 8 + 4)
        assert_close(variable.numpy()[:4], old)


def test_steps_past_statistics_steps_share_the_last_row():
    layer = batch_normalized(statistics_steps=3)
    layer(X, training=True)
    means = input_term(layer, X).mean(0)
    expected = np.array([*means[:2], means[2:].mean(0)])
    assert_close(layer.input_norm.moving_mean.numpy(), expected)


def test_by_default_every_step_of_a_long_input_has_statistics():
    layer = built("LSTM", normal(1, 300, 3), normalization="batch")
    assert layer.cell_norm.moving_mean.shape == (300, 4)


@pytest.mark.parametrize("backwards", [False, True])
def test_where_the_padding_lies_changes_nothing(backwards):
    mask = np.tile([[1, 0, 1, 1, 0, 1], [0, 0, 1, 1, 1, 1]], (4, 1)).astype(bool)
    spread = np.full((8, 6, 3), np.nan, "float32")
    spread[mask] = X.reshape(-1, 3)
    layer = batch_normalized(go_backwards=backwards)
    order = slice(None, None, -1 if backwards else 1)
    expected = Reference(layer)(X[:, order]).reshape(-1, 4)
    for training in (True, False):
        y = np.array(layer(spread, mask=mask, training=training))
        assert_close(y[mask[:, order]], expected)


def test_statistics_count_the_real_examples_of_each_step():
    layer = batch_normalized()
    y = np.array(layer(X[:5], mask=MASK, training=True))
    rows = [input_term(layer, x)[real] for x, real in zip(X, MASK, strict=False)]
    means = [np.mean([r[t] for r in rows if t < len(r)], axis=0) for t in range(3)]
    # One example alone has a fourth step.
    assert_close(layer.input_norm.moving_mean.numpy()[:4], np.array([*means, [0] * 16]))
    assert_close([y[1, 3], y[2, 0], y[3, 1]], [y[1, 1], np.zeros(4), y[3, 0]])


def test_a_lone_example_is_normalized_as_at_inference():
    layer = batch_normalized()
    layer(X, training=True)
    before = layer.get_weights()
    assert_close(layer(X[:1], training=True), layer(X[:1]))
    assert_same_arrays(layer.get_weights(), before)


def test_a_start_token_gives_at_inference_what_it_gave_in_training():
    layer, x = batch_normalized(), np.repeat(X[:1, :1], 7, axis=0)
    expected = layer(x, training=True)
    layer.cell.kernel.assign(layer.cell.kernel * 1.1)
    assert_close(layer(x), expected)


def test_forced_statistics_are_the_batchs_own_with_dropout_off():
    layer = batch_normalized(dropout=0.5)
    layer(normal(8, 5, 3, seed=1), training=True)
    last = layer.input_norm.moving_mean.numpy()[4]
    layer.momentum = 0.0
    with overrides.replaced(layer, "_force_batch_statistics", True):
        assert_close(layer(X, training=False), Reference(layer)(X))
    expected = np.array([*input_term(layer, X).mean(0), last])
    assert_close(layer.input_norm.moving_mean.numpy()[:5], expected)


def test_initial_state_noise_gives_like_sequences_a_variance_in_training_only():
    x = np.ones((2000, 1, 3), "float32")
    layer = built("LSTM", x, normalization="batch", initial_state_noise=0.1)
    layer(x, training=True)
    expected = 0.1**2 * np.sum(layer.cell.recurrent_kernel.numpy() ** 2, axis=0)
    variance = layer.recurrent_norm.moving_variance.numpy()[0]
    np.testing.assert_allclose(variance, expected, rtol=0.15)
    assert len(np.unique(layer(x[:2]), axis=0)) == 1
