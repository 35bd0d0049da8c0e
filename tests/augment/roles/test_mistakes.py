"""Data that fits its roles, but is not what they say."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from keras_hidden import augment as A
from tests.support import pixels

X, MASKS = pixels(4, 32, 32, 3), pixels(4, 32, 32) % 2
MASKED = {"roles": ("image", "mask")}
BOX = [2.0, 2, 20, 20]
BOXED = {
    "roles": ("image", {"boxes": "boxes", "labels": "box_labels"}),
    "bounding_box_format": "xyxy",
}


@pytest.mark.parametrize(
    "example",
    [
        (X, MASKS[:, None]),
        (X, MASKS[:, None, ::2, ::2]),
        (X[0], MASKS),
        (X[:, :20, :30], MASKS[:, :30, :20]),
    ],
    ids=["channels_first", "smaller_too", "instances", "transposed"],
)
def test_a_mask_with_its_axes_in_another_order_is_refused(example):
    with pytest.raises(ValueError, match="no other resolution"):
        A.RandomFlip(**MASKED)(example)


@pytest.mark.parametrize(
    ("options", "example", "message"),
    [
        ({"roles": ("image", "label")}, (X, MASKS), 'has the role "mask"'),
        ({"roles": ("series", "label")}, (X[:, 0], MASKS[:, 0]), 'the role "mask"'),
        ({"roles": {"x": "image"}}, {"x": X, "y": MASKS}, "may have to move"),
        (MASKED, (X[..., 0], MASKS), "grey images needs a channel axis"),
        ({}, X.transpose(0, 3, 1, 2), "channels first"),
        (MASKED | {"mask_fill": 255}, (X, np.eye(2)[MASKS]), "one-hot"),
        ({"bounding_box_format": "xyxy"}, (X, np.tile(BOX, (4, 1))), '"boxes"'),
        ({"keypoint_pairs": [(0, 1)]}, (X, np.ones((4, 6))), '"keypoints"'),
        (BOXED, (X[0], {"boxes": [[90, 90, 99, 99]], "labels": [1]}), "outside"),
        ({"roles": ("image", "keypoints")}, (X[0], [[90.0, 9, 2]]), "outside"),
        (
            {"bounding_box_format": "xyxy"},
            {"images": X[0], "bounding_boxes": {"boxes": [BOX], "classes": [1]}},
            "box_labels",
        ),
        (
            BOXED | {"roles": ("image", "boxes", "label")},
            (X, np.tile(BOX, (4, 2, 1)), np.ones((4, 2), "int32")),
            "box_labels",
        ),
    ],
)
def test_a_likely_mistake_gets_a_warning(options, example, message):
    with pytest.warns(UserWarning, match=message):
        A.RandomFlip(**options)(example)


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_is_meant_gets_none():
    A.RandomFlip(roles={"x": "image", "y": "keep"})({"x": X, "y": MASKS})
    A.RandomFlip(**MASKED)(X[:, :18], MASKS[:, :8, :8])
    A.RandomFlip(roles=("image", "keypoints"))(X[0], [[90.0, 9, 0], [32, 32, 2]])
    A.RandomFlip(**BOXED)(X[0], {"boxes": [[20, 20, 99, 99]], "labels": [1]})
    A.ColorJitter(0.5, value_range=(0, 4095))(X.astype("uint16") * 16)
    A.ColorJitter(0.5)(X.astype("uint16") * 257)


def test_a_stream_says_once_that_boxes_lie_outside(capfd):
    objects = {"boxes": np.tile(BOX, (4, 1, 1)) + 90, "labels": np.ones((4, 1), int)}
    list(A.RandomFlip(**BOXED).stream((X, objects), batch_size=2))
    assert capfd.readouterr().err.count("outside their image") == 1


@pytest.mark.parametrize("dtype", ["uint16", "int16"])
def test_twelve_bits_in_sixteen_ask_for_their_range(dtype, capfd):
    scans = X.astype(dtype) * 16
    with pytest.warns(UserWarning, match="span far less"):
        A.ColorJitter(0.5)(scans)
    list(A.ColorJitter(0.5).stream(scans))
    assert "span far less" in capfd.readouterr().err


def test_each_example_needs_as_many_labels_as_boxes():
    lists = {"boxes": [[BOX, BOX], [BOX]], "labels": [[3], [4, 5]]}
    ragged = {
        "boxes": tf.ragged.constant(lists["boxes"], ragged_rank=1),
        "labels": tf.ragged.constant(lists["labels"]),
    }
    examples = tf.data.Dataset.from_tensor_slices((X[:2], ragged))
    layer = A.RandomFlip(**BOXED)
    for run in (
        lambda: layer(X[:2], lists),
        lambda: layer(X[:2], ragged),
        lambda: layer.stream((X[:2], lists)),
        lambda: list(layer.stream(examples, batch_size=2)),
    ):
        with pytest.raises((ValueError, tf.errors.OpError), match="as many box labels"):
            run()


@pytest.mark.filterwarnings("ignore:mask_fill")
def test_the_fill_of_a_one_hot_mask_has_no_weight():
    shift = A.PolicyOp("TranslateX", 8, mask_fill=255, **MASKED)
    ((_, _, weights),) = shift.stream((X, np.eye(2)[MASKS]), class_weight={0: 0.25})
    np.testing.assert_allclose(weights[..., :24], np.where(MASKS, 1, 0.25)[..., 8:])
    assert not np.any(weights[..., 24:])


def test_mask_files_in_colours_are_refused_at_once_and_none_are_needed(tmp_path):
    Image.fromarray(X[0]).save(path := tmp_path / "a.png")
    with pytest.raises(ValueError, match=r"a\.png.*mask in colours"):
        A.ImageFiles([path], masks=[path], verbose=0)
    files = A.ImageFiles([path], verbose=0)
    (images,) = A.RandomCrop(16, **MASKED).stream(files, training=False)
    np.testing.assert_array_equal(images[0], X[0, 8:24, 8:24])


def test_a_lambda_neither_overflows_nor_freezes_a_draw_in_silence():
    expected = np.minimum(X.astype(int) + 200, 255)
    np.testing.assert_array_equal(A.Lambda(lambda x: x + 200)(X), expected)
    with pytest.warns(UserWarning, match="same draw"):
        A.Lambda(lambda x: x * np.random.rand()).stream(X)
    with pytest.raises(NotImplementedError, match="not NumPy"):
        A.Lambda(np.sqrt).stream(X)


def test_a_subclass_is_rebuilt_from_what_it_was_given():
    class Add(A.Augmentation):
        def __init__(self, share, **kwargs):
            super().__init__(**kwargs)
            self.share = share * 255

        def apply(self, images, parameters):
            return images.floats + self.share

    config = keras.saving.serialize_keras_object(Add(0.2, seed=1))
    again = keras.saving.deserialize_keras_object(config, {"Add": Add})
    assert (again.share, again.seed) == (51, 1)
