"""Warps, resized crops, colour and blur against Pillow, SciPy and formulas."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

from keras_hidden import augment
from tests.augment import pillow, references
from tests.support import pixels

IMAGE = pixels(20, 30, 3)
sides = st.integers(1, 24)


def streamed(layer, images):
    return np.concatenate(list(layer.stream(images, batch_size=64)))


def is_uniform(values, low, high):
    return stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-3


def fitted_matrices(layer, count=200, height=24, width=32):
    """Each image's map from input to output, about the centre."""
    grid = references.coordinates(count, height, width)
    centre = [width / 2, height / 2, 0]
    for result in np.asarray(layer(grid)):
        u, v, one = np.moveaxis(result, -1, 0)
        inner = (one == 1) & (u > 1) & (u < width - 1) & (v > 1) & (v < height - 1)
        yield np.linalg.lstsq(result[inner] - centre, grid[0][inner] - centre)[0].T


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_a_turn_equals_pillow(interpolation):
    layer = augment.RandomAffine((25, 25), interpolation=interpolation)
    expected = pillow.apply("Rotate", IMAGE, 25, interpolation)
    difference = abs(streamed(layer, IMAGE[None])[0] - expected.astype(int))
    assert (difference > (interpolation == "bilinear")).mean() < 0.01


def test_affine_zooms_shears_and_turns_in_that_order():
    layer = augment.RandomAffine(
        (30, 30), shear_x=(10, 10), shear_y=(-20, -20), zoom=(1.5, 1.5)
    )
    turn, x, y = np.radians([30, 10, -20])
    expected = (
        np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        @ [[1, -np.tan(x)], [0, 1]]
        @ [[1, 0], [-np.tan(y), 1]]
        * 1.5
    )
    (matrix,) = fitted_matrices(layer, 1)
    np.testing.assert_allclose(matrix[:2], np.c_[expected, [0, 0]], atol=1e-3)


@pytest.mark.parametrize("magnitude", [1, 0.5])
def test_affine_draws_each_parameter_uniformly_for_each_image(magnitude):
    layer = augment.RandomAffine(
        40, translation=(0.1, 0.25), zoom=0.2, magnitude=magnitude
    )
    m = np.array(list(fitted_matrices(layer)))
    drawn = [
        np.degrees(np.arctan2(m[:, 0, 1], m[:, 0, 0])),
        np.hypot(*m[:, 0, :2].T) - 1,
    ]
    drawn += [m[:, 0, 2] / 32, m[:, 1, 2] / 24]
    for values, reach in zip(drawn, (40, 0.2, 0.25, 0.1), strict=True):
        assert is_uniform(values / magnitude, -reach, reach)
    assert abs(np.corrcoef(drawn) - np.eye(4)).max() < 0.25


def test_perspective_is_a_homography_that_moves_corners_uniformly_inwards():
    grid = references.coordinates(100, 24, 32)
    square, moves = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]), []
    for result in streamed(augment.RandomPerspective(0.6), grid):
        inner = (result[..., 2] == 1) & (
            abs(result[..., :2] - [16, 12]) < [15, 11]
        ).all(-1)
        source, (u, v, _) = result[inner].astype(float), grid[0][inner].T[..., None]
        rows = np.block(
            [[source, 0 * source, -u * source], [0 * source, source, -v * source]]
        )
        _, sizes, vectors = np.linalg.svd(rows, full_matrices=False)
        assert sizes[-1] < 1e-3
        corners = np.c_[square * [32, 24], np.ones(4)] @ vectors[-1].reshape(3, 3).T
        moves.append(
            (corners[:, :2] / corners[:, 2:] / [32, 24] - square) * (1 - 2 * square)
        )
    assert all(is_uniform(one, 0, 0.3) for one in np.reshape(moves, (-1, 8)).T)


@settings(max_examples=25)
@given(
    sides, sides, st.sampled_from([(1, 1), (5, 9), (16, 16)]), st.sampled_from([1, 3])
)
def test_a_resized_central_crop_equals_pillow(height, width, size, channels):
    image, ratio = pixels(height, width, channels), size[1] / size[0]
    tall = max(1, round(min(height, width / ratio)))
    wide = max(1, round(min(width, height * ratio)))
    window = image[(height - tall) // 2 :][:tall, (width - wide) // 2 :][:, :wide]
    result = augment.RandomResizedCrop(size)(image, training=False)
    np.testing.assert_allclose(result, references.resize(window, size), atol=0.501)


def test_resized_crops_have_the_drawn_area_shape_and_place():
    layer = augment.RandomResizedCrop(100, area=(0.2, 0.5))
    result = streamed(layer, references.coordinates(300, 90, 100))
    start, end = result[:, 0, 0, :2] - 0.5, result[:, -1, -1, :2] + 0.5
    width, height = (end - start).T
    assert is_uniform(width * height / 9000, 0.2, 0.5)
    assert is_uniform(np.log(width / height), np.log(3 / 4), np.log(4 / 3))
    assert is_uniform((start[:, 0] + 0.5) / (101 - width), 0, 1)
    assert is_uniform((start[:, 1] + 0.5) / (91 - height), 0, 1)


def test_a_window_that_never_fits_is_the_largest_central_one():
    image = pixels(3, 60, 3)
    result = augment.RandomResizedCrop((3, 4), area=(0.9, 1))(image)
    np.testing.assert_array_equal(result, image[:, 28:32])


def test_resized_crops_batch_images_of_all_sizes():
    images = [pixels(8 + i, 8 + i, 3) for i in range(5)]
    spec = tf.TensorSpec((None, None, 3), tf.uint8)
    dataset = tf.data.Dataset.from_generator(lambda: images, output_signature=spec)
    (batch,) = augment.RandomResizedCrop(6, area=1, ratio=1).stream(
        dataset, batch_size=5
    )
    expected = [references.resize(image, (6, 6)) for image in images]
    np.testing.assert_allclose(batch, expected, atol=0.501)


@pytest.mark.parametrize("amounts", [(1.3, 0.6, 1.7, 0.1), (0.7, 1.5, 0.2, -0.45)])
def test_color_jitter_equals_the_formulas_in_any_range(amounts):
    ranges = [(amount, amount) for amount in amounts]
    expected = references.jitter(IMAGE, *amounts)
    result = streamed(augment.ColorJitter(*ranges), IMAGE[None])[0]
    np.testing.assert_allclose(result, expected, atol=0.501)
    signed = augment.ColorJitter(*ranges, value_range=(-1, 1))(IMAGE / 127.5 - 1)
    np.testing.assert_allclose(signed, expected / 127.5 - 1, atol=1e-5)


def test_color_jitter_draws_per_image_and_leaves_grey_images_grey():
    layer = augment.ColorJitter(0.4, saturation=0.5, hue=0.5)
    assert is_uniform(np.ravel(layer(np.full((300, 1, 1, 1), 100.0))), 60, 140)


@settings(max_examples=15)
@given(sides, sides, st.sampled_from([0.4, 2.0]))
def test_blur_equals_scipy(height, width, sigma):
    image, radius = pixels(height, width, 2), int(np.ceil(3 * sigma))
    expected = ndimage.gaussian_filter(1.0 * image, sigma, radius=radius, axes=(0, 1))
    np.testing.assert_allclose(augment.GaussianBlur(sigma)(image), expected, atol=0.7)


@pytest.mark.parametrize(
    "make",
    [
        lambda **options: augment.RandomAffine(30, **options),
        lambda **options: augment.ColorJitter(hue=0.3, **options),
        lambda **options: augment.GaussianBlur(1, **options),
        lambda **options: augment.FancyPCA(covariance="imagenet", **options),
        lambda **options: augment.GaussianNoise(5, **options),
        augment.RandomPerspective,
        augment.RandomSharpness,
        augment.RandomErasing,
        augment.AugMix,
    ],
)
def test_skipped_float_images_keep_every_digit(make):
    images = pixels(300, 8, 8, 3) * np.float32(0.99)
    changed = (np.asarray(make(probability=0.3)(images)) != images).any((1, 2, 3))
    assert changed.mean() == pytest.approx(0.3, abs=0.08)


def test_fancy_pca_adapts_to_any_data_and_shifts_by_the_eigenvalues():
    rng = np.random.default_rng(0)
    mixing = [[30, 25, 20], [0, 10, -10], [0, 0, 5]]
    images = (
        (128 + rng.normal(size=(100, 6, 6, 3)) @ mixing).clip(0, 255).astype("uint8")
    )
    covariance = np.cov(images.reshape(-1, 3).T / 255, bias=True)
    dataset = tf.data.Dataset.from_tensor_slices((images, np.arange(100)))
    layer = augment.FancyPCA()
    for data, steps in (
        (images, None),
        (dataset, None),
        (dataset.batch(50).repeat(), 2),
    ):
        layer.adapt(data, steps=steps, verbose=0)
        np.testing.assert_allclose(layer.covariance, covariance, atol=1e-9)
    with pytest.raises(ValueError, match="never ends"):
        layer.adapt(dataset.repeat())
    shifts = (np.asarray(layer(np.full((20000, 1, 2, 3), 128, "float32"))) - 128) / 255
    np.testing.assert_array_equal(shifts[:, 0, 0], shifts[:, 0, 1])
    values, vectors = np.linalg.eigh(covariance)
    draws = shifts[:, 0, 0] @ vectors / values
    np.testing.assert_allclose(np.cov(draws.T), 0.01 * np.eye(3), atol=4e-4)
