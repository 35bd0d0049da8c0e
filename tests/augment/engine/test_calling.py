"""What an augmentation accepts and gives back, and when it is on."""

import collections
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_hidden.augment import AutoAugment, Cutout, Policy, RandAugment, RandomFlip
from tests.support import pixels

X, Y, W = pixels(4, 8, 10, 3), np.arange(4), np.linspace(0, 1, 4)


def invert(**options):
    return AutoAugment(Policy([[("Invert", 1.0, None)]]), **options)


def cover():
    return Cutout(100, fill_value=0)


def test_tuples_come_back_as_tuples_with_their_targets_untouched():
    for result in (cover()((X, Y, W)), cover()(X, Y, W)):
        images, labels, weights = result
        assert not np.any(images) and labels is Y and weights is W
    pair = collections.namedtuple("Pair", "x y")
    assert cover()(pair(X, Y)).y is Y


def test_a_dict_comes_back_as_a_new_dict_with_other_keys_passed_through():
    given = {"id": "abc", "images": X, "labels": Y}
    result = cover()(given)
    assert list(result) == list(given) and result["id"] == "abc"
    assert given["images"] is X and X.any() and not np.any(result["images"])


def test_a_pillow_image_is_one_image():
    np.testing.assert_array_equal(invert()(Image.fromarray(X[0])), 255 - X[0])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_the_dtype_is_kept(dtype):
    result = np.asarray(invert()(X.astype(dtype)))
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, 255 - X)


def test_fractional_floats_are_rounded_only_in_images_that_get_an_op():
    x = np.repeat(X, 10, axis=0).astype("float32") * 0.97
    result = np.asarray(invert(probability=0.5, seed=0)(x))
    untouched = (result == x).all((1, 2, 3))
    assert 10 < untouched.sum() < 30
    np.testing.assert_array_equal(
        result[~untouched], 255 - np.floor(x[~untouched] + 0.5)
    )


class Holder(keras.Model):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def call(self, x):
        return self.layer(x)


@pytest.mark.parametrize("kind", ["sequential", "nested", "subclassed"])
def test_inside_a_model_it_is_on_in_training_only(kind):
    layer, x = cover(), X.astype("float32")
    model = Holder(layer) if kind == "subclassed" else keras.Sequential([layer])
    model = keras.Sequential([model]) if kind == "nested" else model
    assert not np.any(model(x, training=True))
    np.testing.assert_array_equal(model(x), x)
    np.testing.assert_array_equal(model.predict(x, verbose=0), x)
    assert not np.any(layer(x))
    np.testing.assert_array_equal(layer(x, training=False), x)


def test_a_functional_model_takes_a_dict():
    inputs = {"images": keras.Input((8, 10, 3)), "labels": keras.Input(())}
    model = keras.Model(inputs, cover()(inputs))
    result = model({"images": X, "labels": Y}, training=True)
    assert not np.any(result["images"])
    np.testing.assert_array_equal(result["labels"], Y)


def test_direct_calls_draw_the_same_eagerly_in_a_graph_and_under_xla():
    eager, *others = (Cutout(4, seed=3) for _ in range(3))
    traced = [
        tf.function(f, jit_compile=xla) for f, xla in zip(others, (0, 1), strict=True)
    ]
    results = [np.asarray(eager(X)) for _ in range(2)]
    assert not np.array_equal(*results)
    for function in traced:
        np.testing.assert_array_equal([function(X), function(X)], results)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (X[0, :, :, 0], "rank 2"),
        (X[None], "rank 5"),
        (pixels(2, 8, 8, 4), "1 or 3 channels. Received: 4"),
        (pixels(2, 3, 8, 8), "channels_first"),
        (pixels(32, 28, 28), "channel axis"),
        (X.astype("int64"), "dtype=int64"),
        (X > 0, "dtype=bool"),
        (X[:, :0], "empty"),
        (list(X), "np.stack"),
        ({"image": X}, "key 'images'"),
        ((X, Y, W, W), "give the layer `roles`"),
        (tf.ragged.stack([X[0], X[1, :3]]), "Ragged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_images_are_refused_by_name(images, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RandAugment()(images)


@pytest.mark.parametrize("data", [pixels(32, 28, 28), (pixels(5, 8, 9), np.arange(5))])
def test_a_grey_batch_without_channels_does_not_pass_for_one_deep_image(data):
    with pytest.raises(ValueError, match=r"images\[\.\.\., None\]"):
        RandomFlip()(data)


def test_a_model_without_a_channel_axis_is_refused():
    with pytest.raises(ValueError, match="rank 4"):
        RandomFlip()(keras.Input((28, 28)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value_range": (0, 1)}, "for uint8 images"),
        ({"fill_value": 300}, "fill_value=300"),
        ({"fill_value": (1, 2)}, "each of the 3 channels"),
    ],
)
def test_options_that_contradict_the_images_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Cutout(4, **options)(X)


@pytest.mark.parametrize(
    "data",
    [
        {"images": X, "labels": {"segmentation_masks": X[..., :1]}},
        (X, X[..., 0]),
        (X, {"boxes": np.zeros((4, 1, 4))}),
    ],
)
def test_masks_and_boxes_in_the_place_of_labels_are_never_left_behind_silently(data):
    for layer in (RandomFlip(), RandAugment()):
        with pytest.raises(ValueError, match="moves pixels"):
            layer(data)
    assert type(invert()(data)) is type(data)


WRONG_RANGES = [
    (X / 255, (0, 255)),
    (X / 64 - 2, (0, 255)),
    (X * 1.0, (0, 1)),
    (X / 127.5 - 1, (0, 1)),
]
RIGHT_RANGES = [
    (X * 0.0, (0, 255)),
    (X * 0.02, (0, 255)),
    (X * 1.2 - 25, (0, 255)),
    (X / 255, (0, 1)),
    (X * 0.0 - 1, (-1, 1)),
]


@pytest.mark.parametrize(("images", "value_range"), WRONG_RANGES)
def test_floats_that_contradict_the_range_get_a_warning(images, value_range):
    with pytest.warns(UserWarning, match="do not fit value_range"):
        invert(value_range=value_range)(images.astype("float32"))


@pytest.mark.parametrize(("images", "value_range"), RIGHT_RANGES)
def test_blank_dark_and_overshooting_floats_get_none(images, value_range):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        result = invert(value_range=value_range)(images.astype("float32"))
    assert np.isfinite(result).all()


@pytest.mark.parametrize("how", ["map", "stream"])
def test_tf_data_warns_once_however_late_the_wrong_batch_comes(how, capfd):
    x = np.concatenate([X * 0, X, X / 255, X / 255]).astype("float32")
    dataset, layer = tf.data.Dataset.from_tensor_slices(x).batch(4), Cutout(2)

    def warnings_from(data):
        list(data.map(layer) if how == "map" else layer.stream(data))
        return capfd.readouterr().err.count("do not fit value_range")

    assert warnings_from(dataset.take(2)) == 0
    assert warnings_from(dataset) == 1
