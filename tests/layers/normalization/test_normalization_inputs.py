"""What all normalization layers do with odd shapes, masks and extreme values."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from tests.contract.cases.normalization import CASES
from tests.layers.normalization import formulas as formulas
from tests.support import assert_same_arrays, normal

MAKE = {case.export.removeprefix("layers."): case.make for case in CASES}
FORMULAS = formulas.BY_LAYER
each = pytest.mark.parametrize("name", MAKE)
each_over_positions = pytest.mark.parametrize(
    "name", [name for name in MAKE if name != "ScaleNorm"]
)


def gradients(layer, x, **options):
    """The output, and the gradients of the input and weights for a random loss."""
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, **options)
        loss = tf.cast(y, "float32") * normal(*x.shape, seed=1)
    return y, *tape.gradient(loss, [x, *layer.trainable_weights])


def some_mask(*shape):
    mask = np.random.default_rng(0).random(shape) < 0.6
    mask[:, :2] = True
    return mask


@each
@pytest.mark.parametrize("shape", [(3, 4, 5, 2), (2, 3, 2, 4, 3)], ids=["2D", "3D"])
@pytest.mark.parametrize("axis", [-1, 1])
def test_images_and_volumes_match_the_formula(name, shape, axis):
    x = normal(*shape, scale=2, mean=1)
    y = MAKE[name](axis=axis)(np.moveaxis(x, -1, axis), training=True)
    np.testing.assert_allclose(np.moveaxis(y, axis, -1), FORMULAS[name](x), atol=1e-5)


@each_over_positions
@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("mask_rank", [2, 3])
def test_padding_is_left_out_and_comes_back_as_zeros(name, axis, mask_rank):
    x, mask = normal(3, 5, 4, 2, scale=2, mean=1), some_mask(*(3, 5, 4)[:mask_rank])
    full = np.broadcast_to(mask.reshape(3, 5, -1), (3, 5, 4))
    expected = np.where(full[..., None], FORMULAS[name](x, full), 0)
    x[~full] = np.nan

    y, *slopes = gradients(
        MAKE[name](axis=axis), np.moveaxis(x, -1, axis), mask=mask, training=True
    )

    np.testing.assert_allclose(np.moveaxis(y, axis, -1), expected, atol=1e-5)
    assert all(np.isfinite(slope).all() for slope in slopes)
    assert not np.moveaxis(slopes[0], axis, -1)[~full].any()


@each_over_positions
def test_an_example_that_is_all_padding_changes_nothing(name):
    x, mask = normal(3, 5, 2, mean=4), np.arange(3)[:, None] < np.full(5, 2)
    padded, plain = MAKE[name](), MAKE[name]()

    y, *slopes = gradients(padded, x, mask=mask, training=True)

    np.testing.assert_allclose(y[:2], plain(x[:2], training=True), atol=1e-5)
    assert all(np.isfinite(slope).all() for slope in slopes)
    for a, b in zip(padded.get_weights(), plain.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


@each
def test_an_embeddings_mask_passes_through(name):
    y = MAKE[name]()(
        keras.layers.Embedding(4, 3, mask_zero=True)(np.array([[1, 2, 0]]))
    )
    assert_same_arrays(y._keras_mask, [[True, True, False]])


EXTREMES = {
    "1x1": normal(1, 1, 1, 3),
    "zeros": np.zeros((2, 3, 3, 3)),
    "constant": np.full((2, 3, 3, 3), 60_000.0),
    "near": normal(2, 3, 3, 3, scale=500, mean=60_000),
    "both signs": np.where(normal(2, 3, 3, 3) > 1, -60_000.0, 60_000.0),
}


@each
@pytest.mark.parametrize("kind", EXTREMES)
@pytest.mark.filterwarnings("ignore:.*one position")
def test_float16_outputs_gradients_and_state_stay_finite(name, kind):
    layer = MAKE[name](dtype="mixed_float16")
    x = EXTREMES[kind].astype("float16")
    for batch, training in [(x, False), (x, True), (-x, False)]:
        y, *slopes = gradients(layer, batch, training=training)
        assert y.dtype == "float16"
        assert all(np.isfinite(part).all() for part in [y, *slopes, *layer.weights])


@each
def test_a_large_offset_costs_no_accuracy(name):
    x = normal(3, 7, 3, scale=8, mean=60_000)
    y = MAKE[name]()(x, training=True)
    np.testing.assert_allclose(y, FORMULAS[name](x), atol=2e-3)


@pytest.mark.parametrize(
    "name", [n for n in MAKE if "Scale" not in n and "Re" not in n]
)
def test_constant_input_gives_beta(name):
    layer = MAKE[name](beta_initializer=keras.initializers.Constant(0.5))
    y = layer(np.full((3, 77, 3), 60_000.7, "float32"), training=True)
    np.testing.assert_allclose(y, 0.5, atol=1e-4)


# Batch renormalization hides a part of its formula from the gradient on purpose.
@pytest.mark.parametrize("name", [n for n in MAKE if n != "BatchRenormalization"])
def test_first_and_second_derivatives_match_finite_differences(name):
    """A gradient penalty, as in a Wasserstein GAN, needs the second."""
    x, direction, weights = (normal(2, 3, 2, seed=i).astype(float) for i in range(3))
    layer, step = MAKE[name](dtype="float64"), tf.Variable(0, dtype="float64")
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            y = layer(x + step * direction, training=True)
            loss = tf.reduce_sum(y**2 * weights)
        first = inner.gradient(loss, step)
    second = outer.gradient(first, step)

    before, at, after = (
        np.sum(FORMULAS[name](x + h * direction) ** 2 * weights)
        for h in (-1e-4, 0, 1e-4)
    )
    np.testing.assert_allclose(first, (after - before) / 2e-4, rtol=1e-4)
    np.testing.assert_allclose(second, (after - 2 * at + before) / 1e-8, rtol=1e-4)


@each_over_positions
def test_gamma_and_beta_take_keras_options(name):
    x = normal(3, 4, 2)
    options = {"beta_initializer": "ones", "beta_regularizer": "l1"}
    gamma = 1 if "MeanOnly" in name else 3
    if gamma == 3:
        options["gamma_initializer"] = keras.initializers.Constant(3)
        options["gamma_constraint"] = "non_neg"
    layer = MAKE[name](**options)
    layer = type(layer).from_config(layer.get_config())

    y = layer(x, training=True)

    np.testing.assert_allclose(y, gamma * FORMULAS[name](x) + 1, atol=1e-5)
    np.testing.assert_allclose(layer.losses, [0.02], rtol=1e-6)
    assert gamma == 1 or isinstance(layer.gamma.constraint, keras.constraints.NonNeg)


def test_without_center_and_scale_there_are_no_weights():
    layer, x = (
        kh.layers.InstanceNormalization(center=False, scale=False),
        normal(2, 4, 3),
    )
    np.testing.assert_allclose(layer(x), formulas.instance(x), atol=1e-5)
    assert not layer.weights


@each_over_positions
def test_input_that_does_not_fit_is_refused(name):
    layer = MAKE[name]()
    with pytest.raises(ValueError, match="known size"):
        layer(keras.Input((4, None)))
    with pytest.raises(ValueError, match=r"\(2, 4\).*mask.shape=\(2, 3\)"):
        layer(normal(2, 4, 3), mask=np.ones((2, 3), bool))
    with pytest.raises(ValueError, match=r"3 channels.*\(2, 4, 1\)"):
        layer(normal(2, 4, 1))
