"""Noise and Random Erasing."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from keras_hidden.augment import Compose, GaussianNoise, RandomErasing, SaltAndPepper
from tests.augment import references
from tests.support import normal


@pytest.mark.parametrize(
    "shape", [(200, 50), (50, 20, 10), (10, 20, 20, 3), (10, 5, 5, 5, 8)]
)
def test_gaussian_noise_is_normal_and_independent_at_any_rank(shape):
    (noise,) = GaussianNoise(2).stream(np.zeros(shape, "float32"), batch_size=200)
    noise = np.asarray(noise) / 2
    assert noise.shape == shape
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    for axis in range(noise.ndim):
        assert abs((noise * np.roll(noise, 1, axis)).mean()) < 0.04


def test_gaussian_noise_clips_uint8_and_a_given_range_only():
    white = np.full((4, 30, 30, 3), 255, "uint8")
    result = np.asarray(GaussianNoise(10)(white))
    assert result.dtype == np.uint8
    assert result.mean() == pytest.approx(255 - 10 / np.sqrt(2 * np.pi), abs=0.2)
    assert np.max(GaussianNoise(10)(white * 1.0)) > 255
    assert (
        np.max(Compose([GaussianNoise(10)], value_range=(0, 255))(white * 1.0)) == 255
    )


def test_salt_and_pepper_hits_whole_pixels_of_images_and_single_features():
    result = np.asarray(
        SaltAndPepper(0.2, salt_share=0.25)(np.full((8, 50, 50, 3), 9, "uint8"))
    )
    assert not np.ptp(result, axis=-1).any()
    shares = [(result == value).mean() for value in (0, 9, 255)]
    assert shares == pytest.approx([0.15, 0.8, 0.05], abs=0.01)
    table = np.asarray(SaltAndPepper(0.5, value_range=(1, 2))(np.zeros((4000, 2))))
    assert (table != 0).all(1).mean() == pytest.approx(0.25, abs=0.03)


def test_gradients_pass_noise_on_hidden_units():
    noise = [GaussianNoise(0.1), SaltAndPepper(0.3, value_range=(-9, 9))]
    model, x = (
        keras.Sequential([keras.Input((50,)), *noise]),
        tf.constant(normal(8, 50)),
    )
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = model(x, training=True)
    np.testing.assert_array_equal(tape.gradient(y, x), abs(y) != 9)


def test_unbatched_sequences_and_their_class_weights_stream():
    dataset = tf.data.Dataset.from_tensor_slices(
        (np.zeros((6, 5, 8)), np.arange(6) % 2)
    )
    for data in (dataset, dataset.batch(3)):
        x, y, weights = next(iter(GaussianNoise(1).stream(data, class_weight={1: 3})))
        np.testing.assert_array_equal(weights, 1 + 2 * y)
        assert np.all(x != 0)


def test_erasing_follows_the_papers_procedure():
    rng, expected = np.random.default_rng(0), []
    while len(expected) < 4000:
        area, ratio = 24 * 40 * rng.uniform(0.02, 0.4), rng.uniform(0.3, 1 / 0.3)
        h, w = round(np.sqrt(area * ratio)), round(np.sqrt(area / ratio))
        if h < 24 and w < 40:
            left, top = rng.integers(41 - w), rng.integers(25 - h)
            expected.append([left, top, left + w, top + h])
    (result,) = RandomErasing(fill_value=1).stream(
        np.zeros((1000, 24, 40, 1), "uint8"), batch_size=1000
    )
    result = np.asarray(result)[..., 0]
    found = np.array(list(map(references.extent, result)))
    np.testing.assert_array_equal(
        result.sum((1, 2)), (found[:, 2:] - found[:, :2]).prod(1)
    )
    sizes = np.c_[np.eye(4), [-1, 0, 1, 0], [0, -1, 0, 1]]
    assert stats.ks_2samp(found @ sizes, expected @ sizes).pvalue.min() > 1e-3


def test_erasing_fills_with_uniform_noise_or_gives_up():
    result = np.asarray(RandomErasing(value_range=(1, 3))(np.ones((20, 20, 20, 3))))
    assert stats.kstest(result[result != 1], stats.uniform(1, 2).cdf).pvalue > 1e-3
    levels = np.asarray(RandomErasing()(np.zeros((50, 20, 20, 3), "uint8")))
    assert len(np.unique(levels)) == 256
    assert not np.any(RandomErasing()(np.zeros((9, 1, 1, 3), "uint8")))


@pytest.mark.parametrize("mode", ["object", "both"])
def test_each_box_is_erased_on_a_coin_of_its_own(mode):
    boxes = np.tile([[2, 2, 10, 10], [-1, -1, -1, -1], [20, 4, 36, 20]], (400, 1, 1))
    data = {
        "images": np.zeros((400, 40, 40, 1), "uint8"),
        "bounding_boxes": {"boxes": boxes},
    }
    layer = RandomErasing(
        mode,
        area=0.25,
        ratio=1,
        fill_value=1,
        probability=0.5,
        bounding_box_format="xyxy",
    )
    (result,) = layer.stream(data, batch_size=400)
    np.testing.assert_array_equal(result["bounding_boxes"]["boxes"], boxes)
    images = np.asarray(result["images"])
    total = images.sum((1, 2, 3))
    small, large = (
        images[:, 2:10, 2:10].sum((1, 2, 3)),
        images[:, 4:20, 20:36].sum((1, 2, 3)),
    )
    alone = total < 400
    assert alone.mean() == pytest.approx(1 if mode == "object" else 0.5, abs=0.08)
    np.testing.assert_array_equal(total[alone], (small + large)[alone])
    values, counts = np.unique(total[alone], return_counts=True)
    assert values.tolist() == [0, 16, 64, 80]
    assert stats.chisquare(counts).pvalue > 1e-3
