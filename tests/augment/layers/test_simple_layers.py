"""Cutout, flips, crops, and the layers that combine others."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from keras_hidden.augment import Compose, Cutout, OneOf, RandomCrop, RandomFlip
from tests.support import pixels

# Each pixel holds its own row and column.
PLACES = np.stack(np.mgrid[:6, :9], axis=-1).astype("uint8")
BATCH = np.repeat(PLACES[None], 3000, axis=0)


def top_left(layer):
    """Which pixel ends up in the top left corner, and how often."""
    corners, counts = np.unique(layer(BATCH)[:, 0, 0], axis=0, return_counts=True)
    return dict(zip(map(tuple, corners.tolist()), counts / len(BATCH), strict=True))


def test_cutout_is_centred_on_any_pixel_and_clipped():
    holes = np.asarray(Cutout(4, seed=0)(BATCH))[..., 0] == 128
    areas = holes.sum((1, 2))
    assert (areas.min(), areas.max()) == (4**2 / 4, 4**2)
    distinct, counts = np.unique(holes, axis=0, return_counts=True)
    assert len(distinct) == 6 * 9
    assert stats.chisquare(counts).pvalue > 1e-3


def test_cutout_takes_a_rectangle_and_a_fill_per_channel():
    result = np.asarray(Cutout((2, 6), fill_value=(50, 60), seed=0)(BATCH))
    holes = (result == (50, 60)).all(-1)
    assert (holes.any(2).sum(1).max(), holes.any(1).sum(1).max()) == (2, 6)


@pytest.mark.parametrize(("value_range", "middle"), [((0, 1), 0.5), ((-1, 1), 0.0)])
def test_cutout_fills_floats_with_the_middle_of_their_range(value_range, middle):
    image = np.full((4, 4, 3), 0.9, "float32")
    result = Cutout(2, value_range=value_range)(image)
    np.testing.assert_allclose(np.unique(result), [middle, 0.9])


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, {(0, 0): 0.5, (0, 8): 0.5}),
        ({"mode": "vertical"}, {(0, 0): 0.5, (5, 0): 0.5}),
        ({"probability": 0.4}, {(0, 0): 0.8, (0, 8): 0.2}),
        (
            {"mode": "horizontal_and_vertical"},
            dict.fromkeys([(0, 0), (0, 8), (5, 0), (5, 8)], 0.25),
        ),
    ],
)
def test_flip_tosses_a_coin_per_image_and_axis(options, shares):
    assert top_left(RandomFlip(seed=0, **options)) == pytest.approx(shares, abs=0.03)


def test_crop_places_its_window_uniformly():
    expected = dict.fromkeys(np.ndindex(3, 4), 1 / 12)
    assert top_left(RandomCrop((4, 6), seed=0)) == pytest.approx(expected, abs=0.02)


def test_crop_is_central_outside_training_and_for_skipped_images():
    centre = BATCH[:, 1:5, 1:7]
    np.testing.assert_array_equal(RandomCrop((4, 6), 2)(BATCH, training=False), centre)
    np.testing.assert_array_equal(RandomCrop((4, 6), 2, probability=0)(BATCH), centre)


def test_crop_refuses_a_small_image_whose_size_was_unknown():
    spec = tf.TensorSpec([None, None, 2], tf.uint8)
    crop = tf.function(RandomCrop(7)).get_concrete_function(spec)
    with pytest.raises(tf.errors.InvalidArgumentError, match="too small"):
        crop(tf.constant(PLACES))


def test_compose_keeps_the_order_and_applies_its_probability_to_the_whole():
    layers = [Cutout(100, fill_value=1), Cutout(100, fill_value=2, probability=0.5)]
    shares = top_left(Compose(layers, probability=0.4, seed=0))
    assert shares == pytest.approx({(0, 0): 0.6, (1, 1): 0.2, (2, 2): 0.2}, abs=0.03)


def test_members_with_the_same_seed_draw_apart_and_make_the_group_repeatable():
    def make():
        return Compose([RandomFlip(seed=0), RandomFlip("vertical", seed=0)])

    assert len(top_left(make())) == 4
    np.testing.assert_array_equal(make()(BATCH), make()(BATCH))


def test_one_of_gives_each_image_exactly_one_layer():
    layer = OneOf(
        [Cutout(100, fill_value=n) for n in (1, 2, 3)], probability=0.9, seed=0
    )
    expected = {(0, 0): 0.1, (1, 1): 0.3, (2, 2): 0.3, (3, 3): 0.3}
    assert top_left(layer) == pytest.approx(expected, abs=0.03)


def test_one_of_crops_each_from_the_original():
    centre = RandomCrop((2, 9), probability=0)
    shares = top_left(OneOf([centre, RandomCrop((2, 9))], seed=0))
    expected = {(row, 0): 0.1 + 0.5 * (row == 2) for row in range(5)}
    assert shares == pytest.approx(expected, abs=0.03)


def test_one_of_refuses_layers_that_give_different_sizes():
    with pytest.raises(ValueError, match="one size"):
        OneOf([RandomCrop(4), RandomFlip()])(BATCH)


def test_a_value_range_given_anywhere_in_a_group_holds_for_all_of_it():
    image = np.full((4, 4, 3), 0.9, "float32")
    for layer in (
        Compose([OneOf([Cutout(100)])], value_range=(0, 1)),
        Compose([RandomFlip(value_range=(0, 1)), Cutout(100)]),
    ):
        np.testing.assert_array_equal(layer(image), np.full_like(image, 0.5))
    with pytest.raises(ValueError, match="agree on `value_range`"):
        Compose([Cutout(4, value_range=(0, 1))], value_range=(-1, 1))


@pytest.mark.parametrize("xla", [False, True])
def test_gradients_pass_through_to_the_pixels_that_are_kept(xla):
    layer = Compose([RandomFlip(), RandomCrop(6, 1), Cutout(2)], seed=0)
    model = keras.Sequential([keras.Input((8, 8, 3)), layer])

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 3])], jit_compile=xla)
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model(x, training=True)
        return y, tape.gradient(y, x)

    x = pixels(3, 8, 8, 3).astype("float32")
    y, slope = map(np.asarray, gradient(x))
    assert set(np.unique(slope)) == {0, 1}
    assert np.sum(slope * x) == np.sum(y[y != 127.5])
