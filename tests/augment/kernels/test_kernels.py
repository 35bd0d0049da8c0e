"""The public kernels against Pillow, over sizes, channels and parameters."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from keras_hidden.augment import kernels
from tests.augment import pillow
from tests.support import pixels


@st.composite
def images(draw, channels=(1, 3), largest=40):
    """Noise over any part of the range, down to one level."""
    sides = st.integers(1, largest)
    shape = (draw(sides), draw(sides), draw(st.sampled_from(channels)))
    low = draw(st.integers(0, 255))
    high = draw(st.integers(low, 255))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    return rng.integers(low, high + 1, shape, dtype="uint8")


def hundredths(low, high):
    """Round parameters put many results exactly on a level, where rounding shows."""
    return st.integers(int(low * 100), int(high * 100)).map(lambda n: n / 100)


PIXEL_OPS = {
    **dict.fromkeys(["Brightness", "Color", "Contrast", "Sharpness"], hundredths(0, 3)),
    "Solarize": st.integers(0, 256),
    "SolarizeAdd": st.integers(-255, 255),
    "Posterize": st.integers(0, 8),
    **dict.fromkeys(["Invert", "Equalize", "AutoContrast"], st.none()),
}
WARPS = {
    **dict.fromkeys(["ShearX", "ShearY"], hundredths(-1, 1)),
    **dict.fromkeys(["TranslateX", "TranslateY"], hundredths(-45, 45)),
    "Rotate": hundredths(-400, 400),
}


def kernel(op, image, value=None, **options):
    name = "".join(f"_{c.lower()}" if c.isupper() else c for c in op)[1:]
    arguments = () if value is None else (value,)
    return np.asarray(getattr(kernels, name)(image, *arguments, **options))


@pytest.mark.parametrize("op", PIXEL_OPS)
@given(image=images(), data=st.data())
def test_pixel_ops_equal_pillow(op, image, data):
    value = data.draw(PIXEL_OPS[op])
    np.testing.assert_allclose(
        kernel(op, image, value).astype(int),
        pillow.apply(op, image, value),
        atol=int(op == "AutoContrast"),
    )


def near_an_edge(op, value, shape):
    """Where the source point, by the definition, is within 0.002 of a pixel's edge."""
    height, width = shape[:2]
    v, u = np.mgrid[:height, :width] + 0.5
    if op == "Rotate":
        p, q, angle = u - width / 2, v - height / 2, np.radians(value)
        u = width / 2 + p * np.cos(angle) - q * np.sin(angle)
        v = height / 2 + p * np.sin(angle) + q * np.cos(angle)
    elif op.endswith("X"):
        u = u + value * (v if op == "ShearX" else 1)
    else:
        v = v + value * (u if op == "ShearY" else 1)
    return (np.abs(u - u.round()) < 0.002) | (np.abs(v - v.round()) < 0.002)


@pytest.mark.parametrize("op", WARPS)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@given(image=images(), fill=st.integers(0, 255), data=st.data())
def test_warps_equal_pillow_apart_from_ties(op, interpolation, image, fill, data):
    value = data.draw(WARPS[op])
    actual = kernel(op, image, value, interpolation=interpolation, fill_value=fill)
    expected = pillow.apply(op, image, value, interpolation, fill)
    difference = np.abs(actual.astype(int) - expected)
    clear = difference[~near_an_edge(op, value, image.shape)]
    # Bilinear values are truncated, so one that lies on a level is a tie too.
    assert clear.max(initial=0) <= (interpolation == "bilinear")


def test_bilinear_ties_are_rare():
    image = pixels(64, 80, 3)
    actual = kernel("Rotate", image, 17, interpolation="bilinear")
    assert np.mean(actual != pillow.apply("Rotate", image, 17, "bilinear")) < 0.002


@pytest.mark.parametrize("op", ["Brightness", "Color", "Contrast", "Sharpness"])
def test_blends_equal_pillow_under_xla_which_would_fuse_their_rounding(op):
    factors = np.arange(0, 200, 2) / 100
    batch = pixels(len(factors), 12, 12, 3)
    compiled = tf.function(getattr(kernels, op.lower()), jit_compile=True)
    expected = [pillow.apply(op, *pair) for pair in zip(batch, factors, strict=True)]
    np.testing.assert_array_equal(compiled(batch, factors.astype("float32")), expected)


@pytest.mark.parametrize("op", ["Contrast", "Equalize", "AutoContrast"])
def test_statistics_are_per_image(op):
    batch = np.stack([pixels(20, 20, 3) // 4, pixels(20, 20, 3) // 2 + 120])
    value = 1.5 if op == "Contrast" else None
    for image, result in zip(batch, kernel(op, batch, value), strict=True):
        assert pillow.matches(op, result, pillow.apply(op, image, value))


def test_contrast_of_an_image_whose_sum_overflows_int32():
    image = 255 - pixels(3000, 3000, 1) // 32
    np.testing.assert_array_equal(
        kernel("Contrast", image, 0.4), pillow.apply("Contrast", image, 0.4)
    )


@pytest.mark.parametrize("op", ["Equalize", "AutoContrast", "Sharpness", "ShearX"])
@pytest.mark.parametrize("channels", [2, 4, 7])
def test_ops_without_colour_treat_any_number_of_channels_one_by_one(op, channels):
    image = pixels(20, 24, channels) // 2
    value = {"Sharpness": 1.8, "ShearX": 0.3}.get(op)
    expected = [pillow.apply(op, image[..., [c]], value) for c in range(channels)]
    assert pillow.matches(op, kernel(op, image, value), np.concatenate(expected, -1))


@pytest.mark.parametrize("op", ["Color", "Contrast"])
def test_colour_ops_refuse_other_channel_counts(op):
    with pytest.raises(ValueError, match=r"1 or 3 channels\. Received: 4"):
        kernel(op, pixels(5, 5, 4), 0.5)


@given(
    image=images(channels=range(1, 8), largest=9), flags=st.tuples(*[st.booleans()] * 2)
)
def test_flip_equals_numpy(image, flags):
    horizontal, vertical = flags
    expected = image[:: -1 if vertical else 1, :: -1 if horizontal else 1]
    actual = kernels.flip(image, horizontal=horizontal, vertical=vertical)
    np.testing.assert_array_equal(actual, expected)


@given(image=images(largest=9), top=st.integers(-12, 12), left=st.integers(-12, 12))
def test_crop_equals_a_slice_of_the_padded_image(image, top, left):
    padded = np.pad(image, [(20, 20), (20, 20), (0, 0)], constant_values=7)
    actual = kernels.crop(image, top, left, (3, 5), fill_value=7)
    np.testing.assert_array_equal(actual, padded[20 + top :, 20 + left :][:3, :5])


@pytest.mark.parametrize("turns", [-1, 1, 2, 3, 4])
def test_quarter_turns_are_exact(turns):
    image = pixels(6, 6, 3)
    for interpolation in ("nearest", "bilinear", "bicubic"):
        actual = kernels.rotate(image, 90 * turns, interpolation=interpolation)
        np.testing.assert_array_equal(actual, np.rot90(image, turns))


@pytest.mark.parametrize("distance", [40, 65536, -65536, 1e7])
def test_far_translations_give_the_fill_and_never_wrap_around(distance):
    actual = kernels.translate_x(pixels(4, 4, 3), distance, fill_value=(1, 2, 3))
    np.testing.assert_array_equal(actual, np.broadcast_to([1, 2, 3], (4, 4, 3)))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("distance", [3, -65533])
def test_a_reflected_border_repeats_at_any_distance(interpolation, distance):
    image = pixels(4, 4, 3)
    wanted = np.pad(image, [(0, 0), (0, 3), (0, 0)], "symmetric")[:, 3:]
    options = {"interpolation": interpolation, "border": "reflect"}
    np.testing.assert_array_equal(
        kernels.translate_x(image, distance, **options), wanted
    )
    cut = kernels.crop(image, 0, distance, 4, border="reflect")
    np.testing.assert_array_equal(cut, wanted)


def test_unknown_borders_and_huge_sizes_are_refused_by_name():
    image = pixels(4, 4, 3)
    with pytest.raises(ValueError, match="border='wrap'"):
        kernels.rotate(image, 3, border="wrap")
    for function in (kernels.crop, kernels.cutout):
        with pytest.raises(ValueError, match="at most 16,384 pixels"):
            function(image, 0, 0, (3, 16_385))


@pytest.mark.parametrize("form", ["auto", "xla"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_an_empty_batch_gives_an_empty_result(form, dtype, monkeypatch):
    monkeypatch.setenv("KERAS_HIDDEN_KERNELS", form)
    empty = np.zeros((0, 4, 5, 3), dtype)
    for result in (
        kernels.equalize(empty),
        kernels.contrast(empty, []),
        kernels.rotate(empty, 9),
        kernels.cutout(empty, 1, 1, 2),
        kernels.flip(empty),
    ):
        assert result.shape == empty.shape and np.asarray(result).dtype == dtype
    assert kernels.crop(empty, 0, 0, 2).shape == (0, 2, 2, 3)


def test_parameters_can_differ_per_image():
    batch, angles = pixels(3, 20, 20, 3), [0, 13, -40]
    results = kernels.rotate(batch, angles)
    for image, angle, result in zip(batch, angles, results, strict=True):
        assert pillow.matches("Rotate", result, pillow.apply("Rotate", image, angle))


@pytest.mark.parametrize("value_range", [(0, 255), (0, 1), (-1, 1)])
def test_floats_are_rounded_to_the_levels_of_their_range(value_range):
    low, high = value_range
    levels = pixels(20, 20, 3)
    noise = np.random.default_rng(0).uniform(-0.45, 0.45, levels.shape)
    image = (low + (levels + noise) / 255 * (high - low)).astype("float32")
    actual = kernel("Equalize", image, value_range=value_range)
    expected = low + pillow.apply("Equalize", levels) / 255 * (high - low)
    assert actual.dtype == "float32"
    np.testing.assert_allclose(actual, expected, atol=1e-6 * (high - low))


def test_warps_keep_floats_unrounded():
    image = np.array([[[0.1], [0.4], [0.9]]], "float32")
    actual = kernels.translate_x(
        image, 0.75, interpolation="bilinear", value_range=(0, 1)
    )
    np.testing.assert_allclose(np.ravel(actual), [0.325, 0.775, 0.5], rtol=1e-6)
