"""Blur, noise, draws, and warps of volumes: odd sizes and hostile parameters."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, special, stats

from keras_hidden._core import seeds
from tests.augment.native.test_ops import (
    BICUBIC,
    BILINEAR,
    NEAREST,
    OPS,
    batches,
    both,
    fill_for,
    floats,
    integers,
    sides,
)
from tests.support import pixels

pytestmark = pytest.mark.skipif(OPS is None, reason="the kernels were not built")


def assert_within_known_values(result, images):
    if images.dtype == "uint8" and images.size:
        known = np.append(images, fill_for(images))
        assert known.min() <= result.min() and result.max() <= known.max()


@given(sides, sides, st.sampled_from([1, 3]), st.sampled_from([0.3, 1, 2.5, 5, 9]))
def test_blur_equals_scipy(height, width, channels, sigma):
    image, radius = pixels(1, height, width, channels), int(np.ceil(3 * sigma))
    expected = ndimage.gaussian_filter(1.0 * image, sigma, radius=radius, axes=(1, 2))
    for dtype, tolerance in (("uint8", 0.75), ("float32", 1e-3)):
        found = both(
            OPS.keras_hidden_blur, image.astype(dtype), [sigma], [True], radius
        )
        np.testing.assert_allclose(found, expected, atol=tolerance)


@given(batches(), st.data(), st.integers(0, 150))
def test_any_blur_gives_only_values_between_those_that_were_there(images, data, radius):
    chosen, sigmas = np.ones(len(images), bool), floats(data, len(images))
    result = both(OPS.keras_hidden_blur, images, sigmas, chosen, radius)
    assert result.shape == images.shape
    assert_within_known_values(result, images)


@pytest.mark.parametrize("level", [0, 1, 200, 255])
def test_blur_leaves_a_flat_image_as_it_is(level):
    flat, sigmas = np.full((60, 3, 20, 3), level, "uint8"), np.linspace(0, 6, 60)
    assert (both(OPS.keras_hidden_blur, flat, sigmas, sigmas >= 0, 18) == level).all()


def test_noise_is_the_normal_quantile_of_each_draw():
    keys, places = np.int32([7]), np.arange(300 * 900, dtype="int32").reshape(300, 900)
    uniform = np.float64(seeds.uniform_at(keys, places, "noise")) + 2.0**-25
    arguments = (keys, [1.0], [-np.inf, np.inf], seeds.salt("noise"))
    zeros = np.zeros((1, 300, 300, 3), "float32")
    found = both(OPS.keras_hidden_gaussian, zeros, *arguments)
    np.testing.assert_allclose(found.ravel(), special.ndtri(uniform).ravel(), atol=5e-6)
    assert np.abs(found).max() > 4


@given(batches(), st.data(), integers)
def test_noise_and_shifts_take_any_parameters(images, data, salt):
    count, channels = len(images), images.shape[-1]
    keys, chosen = np.arange(count, dtype="int32"), np.arange(count) == 0
    ends, together = (
        np.array([1, 2], images.dtype),
        data.draw(st.sampled_from([1, channels])),
    )
    stddevs, chances = floats(data, count), floats(data, count, 2)
    stddevs[1:] = chances[1:] = 0
    calls = {
        "gaussian": (keys, stddevs, floats(data, 2), salt),
        "shift": (floats(data, count, channels), chosen, floats(data, 2)),
        "salt_and_pepper": (keys, chances, ends, together, salt),
    }
    for name, arguments in calls.items():
        result = both(getattr(OPS, f"keras_hidden_{name}"), images, *arguments)
        np.testing.assert_array_equal(result[1:], images[1:])


@given(batches(), st.data(), st.integers(1, 3), st.integers(NEAREST, BICUBIC))
def test_a_mix_without_weight_on_its_chains_is_the_image(
    images, data, chains, sampling
):
    shape, channels = (len(images), chains, 2), images.shape[-1]
    codes = np.random.default_rng(chains).integers(-1, 19, shape, "int32")
    steps, options = (
        (codes, floats(data, *shape)),
        (np.ones((1, channels), "uint8"), [0, 255], sampling),
    )
    both(
        OPS.keras_hidden_mix_chains,
        images,
        *steps,
        floats(data, len(images), 1 + chains),
        *options,
    )
    weights = (
        np.zeros((len(images), 1 + chains), "float32") + np.eye(1 + chains)[0] * 0.99999
    )
    result = both(OPS.keras_hidden_mix_chains, images, *steps, weights, *options)
    np.testing.assert_allclose(result, images, rtol=1e-4, atol=1e-30)


@given(
    batches(),
    st.data(),
    st.integers(1, 3),
    st.booleans(),
    st.integers(NEAREST, BILINEAR),
)
def test_elastic_and_volume_warps_give_only_values_that_were_there(
    images, data, axes, reflects, sampling
):
    depth = data.draw(st.sampled_from([1, 2, 3])) if axes == 3 else 1
    images, nodes = np.tile(images, (1, depth, 1, 1)), data.draw(st.integers(2, 3))
    count, options = len(images), (fill_for(images), reflects, sampling)
    shifts = floats(data, count, axes, nodes ** (axes - 1), nodes)
    bent = both(
        OPS.keras_hidden_elastic, images, depth, shifts, np.ones(count, bool), *options
    )
    size, matrices = (2 * data.draw(sides), data.draw(sides)), floats(data, count, 12)
    warped = both(
        OPS.keras_hidden_warp_volumes, images, depth, matrices, size, 2, *options
    )
    assert bent.shape == images.shape and warped.shape[1:3] == size
    for result in (bent, warped):
        assert_within_known_values(result, images)


@pytest.mark.parametrize("shape", [(5, 6, 300, 1), (1, 4, 9, 2), (4, 1, 1, 1)])
@pytest.mark.parametrize("order", [NEAREST, BILINEAR])
def test_a_volume_is_warped_as_scipy_warps_it(shape, order):
    volume = np.float32(pixels(*shape))
    matrix = np.array(
        [[0.9, 0.2, 0.1, 0.33], [-0.01, 1.1, 0.3, -0.217], [0.01, -0.2, 0.8, 0.511]]
    )
    centres = np.indices(shape[:3])[::-1].reshape(3, -1) + 0.5
    points = (matrix[:, :3] @ centres + matrix[:, 3:])[::-1] - 0.5
    channels = np.moveaxis(volume, -1, 0)
    expected = [
        ndimage.map_coordinates(one, points, order=order, mode="reflect")
        for one in channels
    ]
    image = volume.reshape(1, -1, *shape[2:])
    arguments = (shape[0], matrix.reshape(1, 12), image.shape[1:3], shape[0])
    found = both(
        OPS.keras_hidden_warp_volumes, image, *arguments, fill_for(image), True, order
    )
    np.testing.assert_allclose(found.reshape(-1, shape[3]).T, expected, atol=0.02)


@given(
    st.tuples(*[st.integers(-(2**63), 2**63 - 1)] * 2),
    st.integers(0, 99),
    sides,
    integers,
)
def test_integers_are_those_of_tensorflow(seed, number, count, low):
    low, high = min(low, 2**31 - 2), 2**31 - 1
    narrowed = [one % (2**31 - 2) for one in seed]
    state = tf.random.stateless_uniform((2,), narrowed, 0, 2**30, tf.int32)
    expected = tf.random.stateless_uniform(
        (count, 3), state + np.int32([0, number]), low, high, tf.int32
    )
    found = OPS.keras_hidden_draw_integers(seed, number, (count, 3), low, high)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("alpha", [0.2, 1, 30])
def test_a_share_of_three_has_its_beta_distribution(alpha):
    keys, salts = (
        np.arange(1, 20_000, dtype="int32") * 977,
        seeds.salts("any", 51).reshape(3, -1),
    )
    shares = OPS.keras_hidden_draw_dirichlet(keys, alpha, salts).numpy()
    np.testing.assert_allclose(shares.sum(1), 1, atol=1e-6)
    assert (
        stats.kstest(shares[:, 2], stats.beta(alpha, 2 * alpha).cdf).statistic < 0.015
    )


@given(st.data())
def test_any_alpha_gives_a_share_for_each_key(data):
    salts = seeds.salts("any", 34).reshape(2, -1)
    assert OPS.keras_hidden_draw_dirichlet([1, 2, 3], floats(data), salts).shape == (
        3,
        2,
    )
