"""The native bicubic sampling, reflected borders and scaling, against Pillow and NumPy.

test_sanitizers.py runs this module again.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_hidden.augment.kernels import _warp
from tests.augment.kernels import expected
from tests.augment.native.test_ops import (
    ANY_DTYPE,
    BICUBIC,
    NEAREST,
    OPS,
    batches,
    both,
    fill_for,
    integers,
    sizes,
)
from tests.support import pixels

pytestmark = pytest.mark.skipif(OPS is None, reason="the kernels were not built")

channels = st.sampled_from([1, 3, 3, 4])
dtypes = st.sampled_from(["uint8", "uint8", "float32"])


def sixteenths(reach):
    """With these, source points are exact in every kind of arithmetic."""
    return st.integers(-16 * reach, 16 * reach).map(lambda n: n / 16)


def affine(image, matrix, size, reflects, code):
    arguments = ([matrix], [True], size, fill_for(image), reflects, code)
    return both(OPS.keras_hidden_warp, image[None], *arguments)[0]


def mirrored(places, side):
    return np.r_[:side, side - 1 : -1 : -1][places % (2 * side)]


@settings(max_examples=100)
@given(sizes, sizes, channels, dtypes, st.sampled_from(["fill", "reflect"]), st.data())
def test_a_warp_is_within_a_level_of_pillow(size, new, channels, dtype, border, data):
    image = pixels(*size, channels).astype(dtype)
    matrix = [data.draw(sixteenths(reach)) for reach in (1, 1, 50) * 2]
    code = data.draw(st.integers(NEAREST, BICUBIC))
    result = affine(image, matrix, new, border == "reflect", code)
    options = (_warp.INTERPOLATIONS[code], border, new)
    wanted = expected.affine(image, matrix, fill_for(image), *options)
    tolerance = 1 if dtype == "uint8" and code != NEAREST else 0.001
    np.testing.assert_allclose(1.0 * result, wanted, atol=tolerance)


@settings(max_examples=100)
@given(sizes, channels, st.sampled_from(ANY_DTYPE), st.booleans(), st.data())
def test_scaling_the_axes_takes_the_nearest(size, channels, dtype, reflects, data):
    size = (size[0], size[1] * data.draw(st.sampled_from([1, 20])))
    image = pixels(*size, channels).astype(dtype)
    a, c, e, f = (data.draw(sixteenths(reach)) for reach in (3, 50, 3, 50))
    new = (9, data.draw(st.sampled_from([5, 70, 1100])))
    rows = np.floor(e * (np.arange(new[0]) + 0.5) + f).astype(int)[:, None]
    columns = np.floor(a * (np.arange(new[1]) + 0.5) + c).astype(int)
    wanted = image[mirrored(rows, size[0]), mirrored(columns, size[1])]
    if not reflects:
        outside = (rows < 0) | (rows >= size[0]) | (columns < 0) | (columns >= size[1])
        wanted[outside] = fill_for(image)
    result = affine(image, [a, 0, c, 0, e, f], new, reflects, NEAREST)
    np.testing.assert_array_equal(result, wanted)


@given(batches(ANY_DTYPE), sizes, integers, integers)
def test_a_reflected_crop_reaches_any_distance(images, size, top, left):
    corners = [np.full(len(images), one, "int32") for one in (top, left)]
    result = OPS.keras_hidden_crop(images, *corners, fill_for(images), size, True)
    rows = mirrored(top + np.arange(size[0]), images.shape[1])
    columns = mirrored(left + np.arange(size[1]), images.shape[2])
    np.testing.assert_array_equal(result, images[:, rows[:, None], columns])


@settings(max_examples=100)
@given(sizes, sizes, channels, dtypes, st.data())
def test_a_bicubic_window_is_within_a_level_of_pillow(size, new, channels, dtype, data):
    # Black and white overshoot the most.
    image = (pixels(*size, channels) // 128 * 255).astype(dtype)
    top, left = (data.draw(st.integers(0, side - 1)) for side in size)
    arguments = ([[top, left, *size]], fill_for(image), new, BICUBIC)
    (result,) = both(OPS.keras_hidden_resized_crop, image[None], *arguments)
    wanted = expected.resize(image[top:, left:], new)
    np.testing.assert_allclose(
        1.0 * result, wanted, atol=1 if dtype == "uint8" else 0.01
    )


@given(sizes, sizes, channels, st.sampled_from([1, 2]), st.data())
def test_a_window_may_reach_far_past_the_image(size, new, channels, code, data):
    image = pixels(*size, channels)
    # The odd amount keeps the new pixels' centres off the image's edges.
    start = np.float32([data.draw(st.integers(-200, 9)) + 0.3137 for _ in range(2)])
    window = np.float32([*start, *start + data.draw(st.integers(1, 400))])
    arguments = ([window], fill_for(image), new, code)
    (result,) = both(OPS.keras_hidden_resized_crop, image[None], *arguments)
    name = _warp.INTERPOLATIONS[code]
    wanted = expected.window(image, window, fill_for(image), new, name)
    np.testing.assert_allclose(result, wanted, atol=0.6)
