"""Bicubic sampling, reflected borders and padded windows, in keras.ops."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from keras_hidden.augment.kernels import (
    _colour,
    _filters,
    _form,
    _native_calls,
    _ops,
    _steps,
    _warp,
    _window,
)
from tests.augment.kernels import expected
from tests.support import pixels

IMAGES = pixels(2, 13, 17, 3)
FILL = np.uint8([[1, 2, 3]])
# No source point lies on the edge of a pixel.
MATRICES = np.float32(
    [[0.875, 0.25, -3.1, -0.25, 1.125, 2.2], [3, 1, -70.3, 1, -4, 9.7]]
)
WINDOWS = np.float32([[-60, -70, 70, 100], [2.5, -3.25, 11.5, 8]])


def eagerly(function, *tensors):
    return function(*map(ops.convert_to_tensor, tensors))


def with_unknown_sizes(function, *tensors):
    *others, fill = tensors
    specs = [tf.TensorSpec([None] * one.ndim, one.dtype) for one in others]
    specs.append(tf.TensorSpec(fill.shape, fill.dtype))
    return tf.function(function, specs, autograph=False)(*tensors)


def compiled(function, *tensors):
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)(*tensors)
    return tf.function(function, jit_compile=True, autograph=False)(*tensors)


ON_TENSORFLOW = [with_unknown_sizes] if keras.backend.backend() == "tensorflow" else []
IN_GRAPHS = [
    pytest.param(way, marks=pytest.mark.slow) for way in (*ON_TENSORFLOW, compiled)
]
WAYS = [eagerly, *IN_GRAPHS]


def run(way, kernel, images, *tensors, **options):
    count, height, _, channels = images.shape
    function = functools.partial(kernel, channels=channels, **options)
    rows = np.asarray(way(function, images.reshape(count, height, -1), *tensors))
    assert rows.dtype == images.dtype
    return 1.0 * rows.reshape(*rows.shape[:2], -1, channels)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("interpolation", "border", "dtype"),
    [
        ("bicubic", "fill", "uint8"),
        ("bicubic", "reflect", "float32"),
        ("bilinear", "reflect", "uint8"),
        ("nearest", "reflect", "int32"),
    ],
)
def test_warps_and_sampled_points_equal_pillow(way, interpolation, border, dtype):
    images, fill = IMAGES.astype(dtype), FILL.astype(dtype)
    options = {"interpolation": interpolation, "border": border}
    wanted = [
        expected.affine(image, matrix, fill, **options)
        for image, matrix in zip(images, MATRICES, strict=True)
    ]
    v, u = np.mgrid[:13, :17] + 0.5
    points = np.einsum("nij,jyx->inyx", MATRICES.reshape(2, 2, 3), [u, v, u * 0 + 1])
    homogeneous = 2 * np.float32([[*matrix, 0, 0, 1] for matrix in MATRICES])
    tolerance = 1 if dtype == "uint8" else 0.01
    calls = [
        (_warp.sample, points.astype("float32")),
        (_warp.affine, [MATRICES]),
        (_warp.perspective, [homogeneous]),
    ]
    # They share their samplers, and the bicubic one takes long to compile.
    is_costly = way is not eagerly and interpolation != "nearest"
    for kernel, parameters in calls[:1] if is_costly else calls:
        result = run(way, kernel, images, *parameters, fill, **options)
        np.testing.assert_allclose(result, wanted, atol=tolerance)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_bicubic_windows_equal_pillow(dtype):
    images, fill = (IMAGES // 128 * 255).astype(dtype), FILL.astype(dtype)
    windows = np.float32([[0, 0, 13, 17], [2, 3, 7, 8]])
    options = {"size": (7, 20), "pads": False, "interpolation": "bicubic"}
    result = run(eagerly, _filters.resized_crop, images, windows, fill, **options)
    wanted = [
        expected.resize(image, (7, 20)) for image in (images[0], images[1, 2:7, 3:8])
    ]
    np.testing.assert_allclose(result, wanted, atol=1 if dtype == "uint8" else 0.01)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_a_window_may_reach_far_past_the_image(way, interpolation):
    options = {"size": (30, 40), "interpolation": interpolation}
    tensors = (IMAGES, WINDOWS, FILL)
    result = run(
        way, _filters.resized_crop, *tensors, pads=True, zoom_out=4.4, **options
    )
    wanted = [
        expected.window(image, window, FILL, **options)
        for image, window in zip(IMAGES, WINDOWS, strict=True)
    ]
    np.testing.assert_allclose(result, wanted, atol=0.51)


@pytest.mark.parametrize("way", WAYS)
def test_a_reflected_crop_is_numpys_symmetric_padding(way):
    corners = np.float32([[-40, 3], [30, -50]])
    options = {"size": (30, 40), "border": "reflect"}
    result = run(way, _window.crop, IMAGES, *corners.T, FILL, **options)
    padded = np.pad(IMAGES, [(0, 0), (60, 60), (60, 60), (0, 0)], "symmetric")
    np.testing.assert_array_equal(result[0], padded[0, 20:50, 63:103])
    np.testing.assert_array_equal(result[1], padded[1, 90:120, 10:50])


SIZED = [
    (_warp.affine, [MATRICES], {"interpolation": "nearest"}),
    (_warp.affine, [MATRICES], {"interpolation": "bilinear"}),
    (_window.crop, [WINDOWS[:, 0], WINDOWS[:, 3]], {}),
    (_filters.resized_crop, [WINDOWS], {"pads": True, "zoom_out": 9}),
    (_filters.resized_crop, [np.float32([[0, 0, 13, 17]] * 2)], {"pads": False}),
]


@pytest.mark.parametrize("way", [eagerly, *IN_GRAPHS[:-1]])
@pytest.mark.parametrize(("kernel", "parameters", "options"), SIZED)
def test_a_size_may_hold_tensors(way, kernel, parameters, options):
    def plain(rows, size, *tensors, channels):
        return kernel(rows, *tensors, channels=3, size=(size[0], size[1]), **options)

    def native(rows, size, *tensors, channels):
        images = ops.reshape(rows, (2, 13, 17, 3))
        counterpart = _native_calls.COUNTERPARTS[kernel]
        result = counterpart(images, *tensors, size=(size[0], 11), **options)
        return ops.reshape(result, (2, 9, 33))

    wanted = run(eagerly, kernel, IMAGES, *parameters, FILL, size=(9, 11), **options)
    for function in (plain, native) if _form.has_native() else (plain,):
        result = run(way, function, IMAGES, np.int32([9, 11]), *parameters, FILL)
        np.testing.assert_allclose(result, wanted, atol=1)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_policy_steps_sample_bicubically_in_both_forms(dtype):
    codes, shears = (
        np.full((2, 1), _ops.CODES["ShearX"], "int32"),
        np.float32([[0.3], [-0.2]]),
    )
    images, steps = IMAGES.astype(dtype), (codes, shears, shears, FILL)
    options = {
        "interpolation": "bicubic",
        "value_range": (0, 255),
        "names": ("ShearX",),
    }
    result = run(eagerly, _steps.apply_steps, images, *steps, batched=True, **options)
    wanted = expected.affine(IMAGES[0], [1, 0.3, 0, 0, 1, 0], FILL, "bicubic")
    np.testing.assert_allclose(result[0], wanted, atol=1)
    if _form.has_native():
        native = _native_calls.apply_steps(images, *steps, **options)
        np.testing.assert_array_equal(native, result)


def test_the_grey_of_many_channels_is_their_mean():
    images, amounts = np.float32(pixels(1, 4, 5, 6)), np.float32([[0.9, 0.8, 0.5]])
    options = {"names": _colour.JITTERS[:3], "value_range": (0, 255)}
    wanted = 0.9 * (0.8 * images + 0.2 * images.mean())
    wanted = (wanted + wanted.mean(-1, keepdims=True)) / 2
    result = run(eagerly, _colour.jitter, images, amounts, **options)
    np.testing.assert_allclose(result, wanted, atol=1e-3)


def test_uint16_is_rounded_and_clipped_to_its_own_range():
    images, fill = np.uint16(IMAGES // 128) * 65535, np.uint16(FILL)
    options = {"interpolation": "bicubic"}
    result = run(eagerly, _warp.affine, images, MATRICES, fill, **options)
    wanted = expected.affine(np.float32(images[0]), MATRICES[0], fill, **options)
    np.testing.assert_allclose(result[0], wanted.clip(0, 65535), atol=0.7)
