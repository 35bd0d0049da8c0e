"""The ops by themselves: odd sizes and hostile parameters.

Each runs with and without vector code. test_sanitizers.py runs this module again, with
a library that reports every bad access and all undefined behaviour.
"""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_hidden.augment._native import _library
from keras_hidden.augment.kernels import _ops
from tests.augment import pillow, references
from tests.support import pixels

OPS = _library.load().ops
NEAREST, BILINEAR, BICUBIC = range(3)

pytestmark = pytest.mark.skipif(OPS is None, reason="the kernels were not built")

sides = st.sampled_from([1, 1, 2, 3, 7, 8, 9, 16, 17, 31, 33, 40, 67])
sizes = st.tuples(sides, sides)
hostile = st.one_of(
    st.floats(-3, 3, width=32),
    st.floats(-300, 300, width=32),
    st.floats(width=32),
    st.sampled_from([0, 1, -1, 0.5, 2**31, -(2**31), 1e9, 1e38, np.nan, np.inf, 1e-40]),
)
integers = st.integers(-80, 80) | st.sampled_from([-(2**31), 2**31 - 1])
many = settings(max_examples=250)


@st.composite
def batches(draw, dtypes=("uint8", "uint8", "float32"), channels=(1, 2, 3, 3, 3, 4, 5)):
    shape = (draw(st.integers(0, 2)), *draw(sizes), draw(st.sampled_from(channels)))
    images = pixels(*shape, seed=draw(st.integers(0, 9))).astype(
        draw(st.sampled_from(dtypes))
    )
    if images.dtype.kind == "f" and images.size:
        images.flat[0] = draw(hostile)
    return images


def floats(data, *shape):
    count = int(np.prod(shape))
    values = data.draw(st.lists(hostile, min_size=count, max_size=count))
    return np.array(values, "float32").reshape(shape)


def fill_for(images):
    return np.arange(1, images.shape[-1] + 1, dtype=images.dtype)[None]


def both(op, *arguments):
    """The result, which vector code and plain C must agree on."""
    with_vectors, plain = (op(*arguments, flag).numpy() for flag in (True, False))
    np.testing.assert_array_equal(with_vectors, plain)
    return plain


def apply_steps(images, codes, values, places, interpolation=NEAREST):
    fill = np.full((1, images.shape[-1]), 128, "uint8")
    options = (fill, [0, 255], -1, interpolation)
    return both(OPS.keras_hidden_apply_steps, images, codes, values, places, *options)


@many
@given(batches(), st.data(), st.integers(NEAREST, BICUBIC))
def test_a_sequence_of_steps_equals_its_steps_one_by_one(images, data, sampling):
    shape = (len(images), data.draw(st.integers(0, 4)))
    codes = [data.draw(st.integers(-1, 20) | integers) for _ in range(np.prod(shape))]
    steps = np.int32(codes).reshape(shape), floats(data, *shape), floats(data, *shape)
    expected = images
    for slot in range(shape[1]):
        expected = apply_steps(expected, *(one[:, [slot]] for one in steps), sampling)
    np.testing.assert_array_equal(apply_steps(images, *steps, sampling), expected)


VALUES = {
    **dict.fromkeys(
        ("Brightness", "Color", "Contrast", "Sharpness"), st.floats(0, 4, width=32)
    ),
    **dict.fromkeys(("Equalize", "AutoContrast", "Invert"), st.none()),
    "Posterize": st.integers(0, 8),
    "Solarize": st.integers(0, 256),
    "SolarizeAdd": st.integers(-255, 255),
}


@pytest.mark.parametrize("op", VALUES)
@given(sizes, st.sampled_from([1, 3]), st.integers(1, 9), st.data())
def test_pixel_ops_equal_pillow_at_any_size(op, size, channels, divisor, data):
    image, value = pixels(*size, channels) // divisor, data.draw(VALUES[op])
    steps = [[_ops.CODES[op]]], [[value or 0]], [[0]]
    (result,) = apply_steps(image[None], *steps)
    assert pillow.matches(op, result, pillow.apply(op, image, value))


@many
@given(batches(), sizes, st.data(), st.booleans(), st.integers(NEAREST, BICUBIC))
def test_a_warp_gives_only_values_that_were_there(
    images, size, data, reflects, sampling
):
    entries = data.draw(st.sampled_from([6, 6, 9]))
    matrices, fill = floats(data, len(images), entries), fill_for(images)
    if data.draw(st.booleans()):
        matrices[:, [1, 3]] = 0
    chosen = np.arange(len(images)) == 0
    result = both(
        OPS.keras_hidden_warp,
        images,
        matrices,
        chosen,
        size,
        fill,
        reflects,
        sampling,
    )
    assert result.shape == (len(images), *size, images.shape[-1])
    if images.dtype == "uint8" and images.size and sampling != BICUBIC:
        known = np.append(images, fill)
        assert known.min() <= result.min() and result.max() <= known.max()
        assert sampling == BILINEAR or np.isin(result, known).all()


@many
@given(batches(), sizes, st.data(), st.integers(BILINEAR, BICUBIC))
def test_any_window_is_resized_or_refused(images, size, data, sampling):
    windows = np.sort(floats(data, len(images), 2, 2), axis=1).reshape(-1, 4)
    # TensorFlow runs ops with the tiniest floats taken for 0.
    windows[np.abs(windows) < 1e-30] = 0
    with np.errstate(all="ignore"):
        lengths = windows[:, 2:] - windows[:, :2]
    arguments = (images, windows, fill_for(images), size, sampling)
    if (np.isfinite(lengths) & (lengths > 0)).all():
        assert both(OPS.keras_hidden_resized_crop, *arguments).shape[1:3] == size
    else:
        with pytest.raises(
            tf.errors.InvalidArgumentError, match="finite, and not empty"
        ):
            OPS.keras_hidden_resized_crop(*arguments, True)


@many
@given(sizes, sizes, st.sampled_from([1, 3, 4]), st.data())
def test_a_resized_window_is_within_a_level_of_pillow(size, new_size, channels, data):
    image = pixels(*size, channels)
    top, left = (data.draw(st.integers(0, side - 1)) for side in size)
    expected = references.resize(image[top:, left:].astype("float32"), new_size)
    arguments = ([[top, left, *size]], fill_for(image), new_size, BILINEAR)
    result = both(OPS.keras_hidden_resized_crop, image[None], *arguments)
    np.testing.assert_allclose(result[0], expected, atol=0.6)
    packed = (np.append(np.uint8([9]), image), [1], [size])
    same = both(OPS.keras_hidden_resized_crop_packed, *packed, *arguments)
    np.testing.assert_array_equal(same, result)


@pytest.mark.parametrize("sampling", [BILINEAR, BICUBIC])
def test_thousands_of_rows_shrink_to_their_mean(sampling):
    image = pixels(1, 40_000, 17, 3)
    arguments = (image, [[0, 0, 40_000, 17]], fill_for(image), (1, 17), sampling)
    result = both(OPS.keras_hidden_resized_crop, *arguments)
    np.testing.assert_allclose(result, 127.5, atol=3)


ANY_DTYPE = ("uint8", "uint8", "uint16", "int32", "float64")


@given(batches(ANY_DTYPE), sizes, integers, integers)
def test_a_crop_is_a_slice_of_the_padded_image(images, size, top, left):
    corners = [np.full(len(images), one, "int32") for one in (top, left)]
    result = OPS.keras_hidden_crop(images, *corners, fill_for(images), size, False)
    padded = np.tile(fill_for(images), (len(images), 400, 400, 1))
    padded[:, 160 : 160 + images.shape[1], 160 : 160 + images.shape[2]] = images
    top, left = np.clip([top, left], -160, 160) + 160
    np.testing.assert_array_equal(
        result, padded[:, top:, left:][:, : size[0], : size[1]]
    )


@given(batches(ANY_DTYPE), st.booleans())
def test_flipping_and_selecting_equal_numpy(images, vertical):
    chosen, flipped = np.arange(len(images)) == 0, np.flip(images, 2 - vertical)
    expected = np.where(chosen[:, None, None, None], flipped, images)
    result = both(OPS.keras_hidden_flip, images, chosen, vertical)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(
        OPS.keras_hidden_select(flipped, images, chosen), expected
    )


@many
@given(batches(), st.data())
def test_erasing_and_pasting_change_their_box_alone(images, data):
    boxes = floats(data, len(images), 4)
    sides = np.trunc(np.nan_to_num(boxes, nan=-1)).T[..., None, None, None]
    row, column, _ = np.indices(images.shape[1:])
    inside = (
        (sides[0] <= row)
        & (row < sides[2])
        & (sides[1] <= column)
        & (column < sides[3])
    )
    order = np.arange(len(images), dtype="int32")[::-1]

    erased = OPS.keras_hidden_erase(images, boxes[:, None], fill_for(images))
    np.testing.assert_array_equal(erased, np.where(inside, fill_for(images), images))
    pasted = OPS.keras_hidden_paste(images, order, boxes)
    np.testing.assert_array_equal(pasted, np.where(inside, images[order], images))
    arguments = (images, boxes[:, None], order, floats(data, 2), data.draw(integers))
    noisy = both(OPS.keras_hidden_erase_with_noise, *arguments)
    np.testing.assert_array_equal(noisy[~inside], images[~inside])


@many
@given(batches(), st.data())
def test_blending_and_normalizing_follow_their_formulas(images, data):
    order = np.arange(len(images), dtype="int32")[::-1]
    shares, (scale, offset) = (
        floats(data, len(images)),
        floats(data, 2, 1, images.shape[-1]),
    )
    values, share = images.astype("float32"), shares[:, None, None, None]
    with np.errstate(all="ignore"):
        blended = values + (values[order] - values) * share
        if images.dtype == "uint8":
            blended = (
                np.nan_to_num(blended + np.float32(0.5)).clip(0, 255).astype("uint8")
            )
        normalized = values * scale + offset
    result = both(OPS.keras_hidden_blend, images, order, shares)
    # TensorFlow runs ops with the tiniest floats taken for 0.
    if not ((np.abs(shares) > 0) & (np.abs(shares) < 1e-30)).any():
        np.testing.assert_allclose(
            result, np.where(share > 0, blended, images), atol=1e-30
        )
    result = both(OPS.keras_hidden_normalize, images, scale, offset)
    usual = np.isfinite(normalized) & (np.abs(scale) > 1e-30) & (np.abs(values) > 1e-30)
    np.testing.assert_allclose(result[usual], normalized[usual], atol=1e-30)


@many
@given(st.data(), st.sampled_from([5, 12]), st.integers(0, 5), integers, integers)
def test_any_table_gives_steps_and_a_key_of_zero_none(
    data, columns, slots, epoch, side
):
    table, salts = floats(data, 2, columns), pixels(6, 128).astype("int32") << 20
    arguments = ([0, 7, -3], table, salts, epoch, slots, [side, 9])
    codes, _, places, _ = OPS.keras_hidden_draw_steps(*arguments)
    assert codes.shape == (3, slots) and not codes.numpy()[0].any()
    assert ((places.numpy() >= 0) & (places.numpy() < 1)).all()


@given(st.data())
def test_any_regions_give_rectangles(data):
    arguments = (floats(data, 1, 2, 4), [5], floats(data, 4), [1, 2, 3, 4], 100)
    assert OPS.keras_hidden_draw_rectangles(*arguments).shape == (1, 2, 4)


@pytest.mark.parametrize("count", [1, 8])
def test_batches_that_are_alive_never_share_memory(count):
    images = pixels(count, 224, 224, 3)
    order, box = np.arange(count, dtype="int32"), np.zeros((count, 4), "float32")
    for _ in range(2):
        kept = [
            OPS.keras_hidden_paste(images + n, order, box) for n in np.uint8(range(20))
        ]
        for n, batch in enumerate(kept):
            np.testing.assert_array_equal(batch, images + np.uint8(n))
