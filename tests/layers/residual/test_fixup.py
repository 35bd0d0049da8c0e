import keras
import numpy as np
import pytest
from keras import layers, optimizers

import keras_hidden as kh
from keras_hidden.layers import FixupBlock, ScalarBias, ScalarMultiplier
from tests.support import assert_same_arrays, normal, python

OPTIMIZERS = {
    "momentum": lambda rate: optimizers.SGD(rate, momentum=0.9),
    "clipped": lambda rate: optimizers.SGD(rate, global_clipnorm=0.5),
    "adam": optimizers.Adam,
}


def trained_scalars(optimizer, multiplier):
    scalars = [
        kind(learning_rate_multiplier=multiplier)
        for kind in (ScalarMultiplier, ScalarBias)
    ]
    model = keras.Sequential([keras.Input((3,)), *scalars])
    model.compile(optimizer, "mse", run_eagerly=True)
    x = normal(8, 3)
    for _ in range(4):
        model.train_on_batch(x, 3 * x - 2)
    return np.array([layer.value for layer in scalars])


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_a_multiplier_of_a_tenth_equals_a_tenth_of_the_learning_rate(make):
    expected = trained_scalars(make(0.05), 1.0)
    assert np.abs(expected - [1, 0]).min() > 0.03
    np.testing.assert_allclose(trained_scalars(make(0.5), 0.1), expected, rtol=1e-4)


def test_one_compiled_step_moves_the_bias_by_a_tenth_of_the_gradient():
    layer = ScalarBias(learning_rate_multiplier=0.1)
    model = keras.Sequential([keras.Input((1,)), layer])
    model.compile(optimizers.SGD(1.0), "mse", jit_compile=True)
    model.train_on_batch(np.zeros((2, 1)), np.ones((2, 1)))
    np.testing.assert_allclose(layer.value, 0.2, rtol=1e-6)


def test_adam_moves_a_blocks_scalars_a_tenth_as_far_as_its_kernels():
    block = FixupBlock(4, 1)
    model = keras.Sequential([keras.Input((4,)), block])
    kernel = normal(4, 4)
    block.branch[-1].set_weights([kernel])
    model.compile(optimizers.Adam(0.01), "mse", run_eagerly=True)
    model.train_on_batch(normal(8, 4), normal(8, 4, seed=1))
    steps = np.abs(block.scalars - np.array([0, 0, 0, 0, 1]))
    np.testing.assert_allclose(steps, 0.001, rtol=0.01)
    farthest = np.abs(block.branch[-1].kernel.numpy() - kernel).max()
    np.testing.assert_allclose(farthest, 0.01, rtol=0.01)


@pytest.mark.parametrize("bottleneck", [False, True])
@pytest.mark.parametrize("width", [8, 5])
def test_block_follows_the_formula(bottleneck, width):
    block = FixupBlock(8, 4, bottleneck=bottleneck, learning_rate_multiplier=1)
    x = normal(6, width)
    block.build(x.shape)
    block.set_weights([normal(*w.shape, seed=i) for i, w in enumerate(block.weights)])
    *b, scale = block.get_weights()[0]
    w = [layer.kernel.numpy() for layer in block.branch]

    h = np.maximum((x + b[0]) @ w[0] + b[1], 0)
    if bottleneck:
        h = np.maximum((h + b[2]) @ w[1] + b[3], 0)
    h = scale * (h + b[-2]) @ w[-1] + b[-1]
    shortcut = x if width == 8 else (x + b[0]) @ block.shortcut.kernel.numpy()

    assert len(b) == 2 * len(w) == 4 + 2 * bottleneck
    np.testing.assert_allclose(block(x), np.maximum(shortcut + h, 0), atol=1e-4)


@pytest.mark.parametrize(
    ("bottleneck", "factor", "fan_outs"),
    [(False, 0.25, [9 * 256]), (True, 0.5, [64, 9 * 64])],
)
def test_block_starts_at_fan_out_he_and_scales_only_its_branch(
    bottleneck, factor, fan_outs
):
    block = FixupBlock(256, 16, bottleneck=bottleneck)
    block.build((None, 4, 4, 100))
    actual = [layer.kernel.numpy().std() for layer in (*block.branch, block.shortcut)]
    expected = [*(factor * (2 / n) ** 0.5 for n in fan_outs), 0, (2 / 256) ** 0.5]
    np.testing.assert_allclose(actual, expected, rtol=0.04)


@pytest.mark.parametrize("shape", [(7, 3), (5, 4, 3, 3)])
def test_strided_1d_and_3d_blocks_give_the_shape_that_they_declare(shape):
    block = FixupBlock(4, 2, strides=2, bottleneck=True)
    assert block(normal(2, *shape)).shape[1:] == block(keras.Input(shape)).shape[1:]


def test_block_seed_repeats_its_kernels_and_the_regularizer_spares_scalars():
    blocks = [FixupBlock(4, 2, seed=1, kernel_regularizer="l2") for _ in range(2)]
    for block in blocks:
        block(normal(2, 3))
    assert_same_arrays(*(block.get_weights() for block in blocks))
    squares = sum(np.sum(w**2) for w in blocks[0].get_weights() if w.ndim > 1)
    np.testing.assert_allclose(sum(blocks[0].losses), 0.01 * squares, rtol=1e-5)


def test_initial_cross_entropy_is_the_log_of_the_number_of_classes():
    model = keras.Sequential(
        [
            *(FixupBlock(4, 3) for _ in range(3)),
            layers.Dense(10, kernel_initializer=kh.initializers.Fixup(zero=True)),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    value = loss(np.arange(6), model(normal(6, 5)))
    np.testing.assert_allclose(value, np.log(10), rtol=1e-6)


@pytest.mark.slow
def test_example_trains_with_fixup_and_diverges_with_he():
    output = python("examples/fixup.py", "--blocks", 25, "--epochs", 5)
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines()[-2:]}
    assert float(rows["fixup"][-1]) > 0.7
    assert float(rows["he"][-1]) < 0.2
