"""`StochasticDepth` and `LayerScale`, the two ends of a residual branch."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_hidden as kh
from keras_hidden.layers import DropBlock, LayerScale, StochasticDepth
from tests.support import normal

ONES = np.ones((4000, 2, 3), "float32")


def kept(layer):
    return np.asarray(layer(ONES, training=True)).any((1, 2))


def test_the_gradient_is_dropped_and_rescaled_with_the_example():
    x = tf.constant(ONES)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = StochasticDepth(0.2, seed=0)(x, training=True)
    rows = np.unique(y, axis=0)
    np.testing.assert_array_equal(rows, [0 * ONES[0], 1.25 * ONES[0]])
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.025)
    np.testing.assert_array_equal(tape.gradient(y, x), y)


def test_by_depth_gives_rising_rates_that_draw_apart_and_repeat():
    first, again = (StochasticDepth.by_depth(0.6, 4, seed=0, name="d") for _ in "ab")
    masks = np.array([kept(layer) for layer in first])
    np.testing.assert_allclose(1 - masks.mean(1), [0, 0.2, 0.4, 0.6], atol=0.03)
    assert np.abs(np.corrcoef(masks[1:]) - np.eye(3)).max() < 0.06
    np.testing.assert_array_equal([kept(layer) for layer in again], masks)
    assert [layer.name for layer in first] == ["d_0", "d_1", "d_2", "d_3"]
    assert StochasticDepth.by_depth(0.6, 1)[0].rate == 0.6


def test_a_schedule_reaches_the_traced_step_and_keeps_the_rise():
    drops = [*StochasticDepth.by_depth(0.8, 3, seed=0), DropBlock(0.6, 2, seed=0)]
    inputs = keras.Input((2, 3))
    zeros = [keras.ops.cast(keras.ops.equal(d(inputs), 0), "float32") for d in drops]
    model = keras.Model(inputs, [LayerScale(1.0)(share) for share in zeros])
    model.compile(keras.optimizers.SGD(0.0), ["mae"] * 4)
    ramp = kh.callbacks.DropoutScheduler(lambda step, rate: rate * step / 2)

    options = {"batch_size": len(ONES), "epochs": 3, "verbose": 0}
    logs = model.fit(ONES, [0 * ONES] * 4, callbacks=[ramp], **options).history

    shares = [logs[f"{name}_loss"] for name in model.output_names]
    expected = np.outer([0, 0.4, 0.8, 0.6], [0, 0.5, 1])
    np.testing.assert_allclose(shares, expected, atol=0.03)


def test_layer_scale_refuses_another_number_of_channels():
    layer = LayerScale()
    layer(ONES)
    with pytest.raises(ValueError, match=r"axis -1.*value 3"):
        layer(ONES[..., :1])


def test_diagnose_and_prefit_take_a_small_layer_scale_for_what_it_is():
    x = inputs = keras.Input((6, 6, 8))
    scales = [LayerScale(1e-6) for _ in range(2)]
    for scale, drop in zip(scales, StochasticDepth.by_depth(0.5, 2), strict=True):
        branch = layers.Conv2D(8, 3, padding="same")(layers.LayerNormalization()(x))
        branch = layers.Dense(8)(layers.ReLU()(DropBlock(0.5, 3)(branch)))
        x = x + drop(scale(branch))
    model = keras.Model(inputs, layers.Dense(2, "softmax")(layers.Flatten()(x)))
    model.compile("adam", "sparse_categorical_crossentropy")
    data = normal(64, 6, 6, 8), np.arange(64) % 2

    assert not kh.diagnose(model, data).findings
    kh.prefit.reinitialize(model, data, verbose=0)
    kh.prefit.lsuv(model, data, verbose=0)

    for scale in scales:
        np.testing.assert_allclose(scale.gamma, 1e-6)
    # Had LSUV measured behind the scale, it would have undone it.
    assert max(np.abs(weight).max() for weight in model.get_weights()) < 5


@pytest.mark.slow
def test_stochastic_depth_and_its_rates_are_timms_and_torchvisions():
    import torch
    import torchvision
    from timm.layers import DropPath, calculate_drop_path_rates

    torch.manual_seed(0)
    ours, x = np.asarray(StochasticDepth(0.3, seed=0)(ONES, training=True)), ONES
    for layer in (DropPath(0.3), torchvision.ops.StochasticDepth(0.3, "row")):
        theirs = layer(torch.from_numpy(x)).numpy()
        rows = [np.unique(y, axis=0) for y in (ours, theirs)]
        np.testing.assert_allclose(*rows, rtol=1e-6)
        assert np.mean(ours == 0) == pytest.approx(np.mean(theirs == 0), abs=0.04)
    rates = [layer.rate for layer in StochasticDepth.by_depth(0.3, 12)]
    np.testing.assert_allclose(rates, calculate_drop_path_rates(0.3, 12), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("axis", "name"), [(-1, "LayerScale"), (1, "LayerScale2d")])
def test_layer_scale_and_its_gradient_are_timms(axis, name):
    import timm.layers
    import torch

    x = normal(2, 3, 4, 5)
    ours, theirs = LayerScale(axis=axis), getattr(timm.layers, name)(x.shape[axis])
    with tf.GradientTape() as tape:
        y = ours(x)
    expected = theirs(torch.from_numpy(x))
    expected.sum().backward()
    np.testing.assert_allclose(y, expected.detach(), rtol=1e-6)
    gradient = tape.gradient(y, ours.gamma)
    np.testing.assert_allclose(gradient, theirs.gamma.grad, atol=1e-5)
