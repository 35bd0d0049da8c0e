import statistics

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from keras_hidden.layers import DropConnect, Shakeout, WeightNormalization
from tests.layers.wrappers.wrapped import assert_close, each, gradients
from tests.support import assert_same_arrays, normal

PAPER = {"per_example": True, "inference": "gaussian", "rescale": False}


def around_dense(kernel, bias=None, activation=None, rate=0.5, **options):
    dense = layers.Dense(len(kernel[0]), activation, use_bias=bias is not None)
    dense.build((None, len(kernel)))
    dense.set_weights([np.array(w) for w in (kernel, bias) if w is not None])
    return DropConnect(dense, rate, **options)


def test_inputs_1_2_and_weights_3_4_give_0_3_8_or_11():
    x = np.tile([1.0, 2.0], (20_000, 1))
    y = np.asarray(around_dense([[3.0], [4.0]], **PAPER)(x, training=True))
    assert np.unique(y).tolist() == [0, 3, 8, 11]
    assert y.mean() == pytest.approx(5.5, abs=0.1)
    assert y.var() == pytest.approx(18.25, abs=0.4)


def test_gaussian_inference_has_mean_5_5_and_variance_18_25():
    x = np.array([[1.0, 2.0]])
    assert_close(around_dense([[3.0], [4.0]], **PAPER)(x), 5.5)
    squared = around_dense([[3.0], [4.0]], activation=keras.ops.square, **PAPER)
    assert_close(squared(x), 18.25 + 5.5**2)


@pytest.mark.parametrize("per_example", [False, True])
@pytest.mark.parametrize("rescale", [False, True])
def test_inference_has_the_moments_of_training(per_example, rescale):
    x, w, b = normal(2, 5, 4), normal(4, 3, seed=1), normal(3, seed=2)
    p, q = 0.25, 0.75
    options = {"rate": p, "per_example": per_example, "rescale": rescale}
    scale = 1 / q if rescale else 1
    mean = q * scale * (x @ w + b * per_example) + b * (not per_example)
    deviation = scale * np.sqrt(p * q * (x**2 @ w**2 + b**2 * per_example))

    plain = around_dense(w, b, "relu", **options)
    assert_close(plain(x), np.maximum(mean, 0))
    assert_close(plain.fold()(x), np.maximum(mean, 0))

    gaussian = around_dense(w, b, "relu", inference="gaussian", **options)
    z = mean / deviation
    unit = statistics.NormalDist()
    expected = mean * np.vectorize(unit.cdf)(z) + deviation * np.vectorize(unit.pdf)(z)
    assert_close(gaussian(x), expected, 5e-3)

    # Copies of the units draw apart, whether or not examples do.
    wide = around_dense(np.tile(w, 4000), np.tile(b, 4000), **options)
    y = np.reshape(wide(x, training=True), (2, 5, 4000, 3))
    assert_close((y.mean(2) - mean) / deviation, 0, 0.07)
    assert_close(y.std(2) / deviation, 1, 0.04)


def test_gaussian_inference_draws_the_units_of_a_softmax_apart():
    x, w = normal(4, 6), normal(6, 3, seed=1)
    u = x @ w + np.sqrt(x**2 @ w**2) * normal(50_000, 4, 3, seed=2)
    expected = np.mean(np.exp(u) / np.exp(u).sum(-1, keepdims=True), 0)
    layer = around_dense(w, None, "softmax", inference="gaussian", samples=1000)
    assert_close(layer(x), expected, 0.02)


def test_gaussian_inference_does_not_fold():
    layer = WeightNormalization(around_dense([[1.0]], inference="gaussian"))
    layer.build((None, 1))
    with pytest.raises(ValueError, match="`inference` to 'mean'"):
        layer.fold()


@each()
def test_every_kernel_gets_one_inverted_mask_per_batch(kind):
    x, layer = kind.batch(7), DropConnect(kind.make(), 0.4, seed=1)
    at_inference = layer(x)
    stored = layer.layer.get_weights()
    assert_close(at_inference, kind.output(x, stored))

    # A weight was dropped if it has no gradient.
    y, found = gradients(layer, x, layer.layer.weights[: len(kind.input_axes)])
    masked = [w * (g != 0) / 0.6 for w, g in zip(stored, found, strict=False)]
    assert all(0 < np.mean(g != 0) < 1 for g in found)
    assert_close(y, kind.output(x, masked + stored[len(masked) :]))
    assert_same_arrays(layer.layer.get_weights(), stored)


def test_recurrent_only_spares_the_input_kernel():
    layer = DropConnect(layers.SimpleRNN(8), recurrent_only=True)
    layer.build((None, 3, 4))
    _, found = gradients(layer, normal(2, 3, 4), layer.layer.weights[:2])
    assert found[0].all()
    assert 0.3 < np.mean(found[1] == 0) < 0.7


def test_weights_drop_independently():
    layer = around_dense(np.ones((300, 300)), rate=0.3, rescale=False)
    first, second = (np.asarray(layer(np.eye(300), training=True)) for _ in "ab")
    assert first.mean() == pytest.approx(0.7, abs=0.005)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.012
    for mask in (first, first.T):
        pairs = np.corrcoef(mask)[np.triu_indices(300, 1)] * np.sqrt(300)
        assert pairs.std() == pytest.approx(1, abs=0.02)
        assert abs(pairs).max() < 5.5


def test_the_two_directions_of_a_seeded_layer_draw_apart():
    both = layers.Bidirectional(DropConnect(layers.SimpleRNN(8), seed=1))
    both.build((None, 3, 4))
    kernels = [d.layer.cell.kernel for d in (both.forward_layer, both.backward_layer)]
    _, (forward, backward) = gradients(both, normal(2, 3, 4), kernels)
    assert not np.array_equal(forward == 0, backward == 0)


@pytest.mark.parametrize("inside", [False, True])
def test_the_mask_falls_on_the_normalized_kernel_in_either_order(inside):
    dense = layers.Dense(8, use_bias=False)
    if inside:
        layer = WeightNormalization(DropConnect(dense))
    else:
        layer = DropConnect(WeightNormalization(dense))
    y = np.asarray(layer(np.eye(6), training=True))
    assert 0.25 < np.mean(y == 0) < 0.75
    assert_close(y, (y != 0) * 2 * dense.kernel.numpy())


NOISES = {
    "per batch": DropConnect,
    "per example": lambda layer: DropConnect(layer, per_example=True),
    "Shakeout": Shakeout,
}
each_noise = pytest.mark.parametrize("wrap", NOISES.values(), ids=list(NOISES))


@each_noise
def test_forced_dropping_varies_inference_unless_the_rate_is_zero(wrap):
    x, layer = normal(3, 4), wrap(layers.Dense(8))
    plain = layer(x)
    layer._force_dropout = True
    assert len({np.asarray(y).tobytes() for y in (plain, layer(x), layer(x))}) == 3
    layer.rate = 0
    assert_close(layer(x), plain)


@each_noise
def test_the_activity_regularizer_sees_the_noisy_output(wrap):
    layer = wrap(layers.Dense(8, "tanh", activity_regularizer=keras.regularizers.L2(1)))
    for _ in range(2):
        y = layer(normal(3, 4), training=True)
        assert_close(layer.losses, [np.sum(np.square(y)) / 3])


def test_a_callback_moves_the_rates_inside_a_compiled_step():
    stages = [wrap(layers.Dense(4)) for wrap in NOISES.values()]
    model = keras.Sequential([keras.Input((4,)), *stages])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=True)
    x = normal(8, 4)
    schedule = kh.callbacks.DropoutScheduler(lambda step: 0.4 * (step == 1))
    history = model.fit(x, model(x), epochs=3, callbacks=[schedule], verbose=0)
    assert [loss > 1e-9 for loss in history.history["loss"]] == [False, True, False]
