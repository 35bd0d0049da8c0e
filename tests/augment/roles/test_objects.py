"""Keypoints, and boxes that are ragged, absent or cut."""

import numpy as np
import pytest
import tensorflow as tf

from keras_hidden import augment
from tests.support import pixels

IMAGES = pixels(16, 10, 20, 1)
BOXES = [[[2.0, 1, 6, 5], [10, 2, 19, 9]], [], [[4.0, 4, 8, 8]]]
LABELS = [[1, 2], [], [3]]
DETECTION = {
    "roles": ("image", {"boxes": "boxes", "labels": "box_labels"}),
    "bounding_box_format": "xyxy",
}


def shift(pixels, **options):
    """Moves the content left."""
    return augment.PolicyOp("TranslateX", pixels, **options)


def test_left_and_right_change_places_in_mirrored_images_alone():
    points = np.tile([[3.0, 2, 2], [15, 4, 1], [9, 8, 2]], (16, 1, 1))
    options = {"roles": ("image", "keypoints"), "keypoint_pairs": [(0, 1)], "seed": 0}
    images, moved = augment.RandomFlip("all", **options)(IMAGES, points)
    expected = {
        (1, 1): [[3, 2, 2], [15, 4, 1], [9, 8, 2]],
        (1, -1): [[5, 4, 1], [17, 2, 2], [11, 8, 2]],
        (-1, 1): [[15, 6, 1], [3, 8, 2], [9, 2, 2]],
        # Two flips are a turn.
        (-1, -1): [[17, 8, 2], [5, 6, 1], [11, 2, 2]],
    }
    seen = set()
    for old, new, own in zip(IMAGES, np.array(images), np.array(moved), strict=True):
        (steps,) = (s for s in expected if (old[:: s[0], :: s[1]] == new).all())
        assert own.tolist() == expected[steps]
        seen.add(steps)
    assert len(seen) == 4


def test_a_point_that_has_left_the_image_stays_lost():
    there_and_back = augment.Compose(
        [shift(5), shift(-5)], roles=("image", "keypoints")
    )
    _, points = there_and_back(IMAGES[0], [[3.0, 2, 2], [9, 8, 1], [0, 0, 0]])
    assert np.array(points).tolist() == [[3, 2, 0], [9, 8, 1], [0, 0, 0]]
    _, points = there_and_back(IMAGES[0], [[3.0, 2], [9, 8], [-1, -1]])
    assert np.array(points).tolist() == [[-1, -1], [9, 8], [-1, -1]]


def one_by_one(images):
    specs = {
        "boxes": tf.TensorSpec((None, 4)),
        "labels": tf.TensorSpec((None,), "int32"),
    }
    examples = [
        (image, {"boxes": np.reshape(boxes, (-1, 4)), "labels": labels})
        for image, boxes, labels in zip(IMAGES, BOXES, LABELS, strict=False)
    ]
    signature = tf.TensorSpec(images, "uint8"), specs
    return tf.data.Dataset.from_generator(lambda: examples, output_signature=signature)


def ragged():
    boxes = tf.ragged.constant(BOXES, ragged_rank=1, inner_shape=(4,))
    return IMAGES[:3], {"boxes": boxes, "labels": tf.ragged.constant(LABELS)}


LISTS = IMAGES[:3], {"boxes": BOXES, "labels": LABELS}
WAYS = {
    "lists": lambda layer: [layer(LISTS)],
    "ragged": lambda layer: [layer(ragged())],
    "stream of lists": lambda layer: layer.stream(LISTS),
    "ragged batches": lambda layer: layer.stream(
        one_by_one((10, 20, 1)).ragged_batch(3)
    ),
    "one size": lambda layer: layer.stream(one_by_one((10, 20, 1)), batch_size=3),
    "any size": lambda layer: layer.stream(one_by_one((None, None, 1)), batch_size=3),
}


@pytest.mark.parametrize("way", WAYS)
def test_boxes_of_differing_counts_are_padded(way):
    ((_, targets),) = WAYS[way](augment.Resize((20, 40), **DETECTION))
    none = [-1] * 4
    assert np.array(targets["boxes"]).tolist() == [
        [[4, 2, 12, 10], [20, 4, 38, 18]],
        [none, none],
        [[8, 8, 16, 16], none],
    ]
    assert np.array(targets["labels"]).tolist() == [[1, 2], [-1, -1], [3, -1]]


@pytest.mark.parametrize("targets", [None, {}, {"boxes": None, "labels": None}])
def test_boxes_may_be_absent(targets):
    images, result = augment.RandomQuarterTurn([2], **DETECTION)((IMAGES, targets))
    np.testing.assert_array_equal(images, IMAGES[:, ::-1, ::-1])
    assert result == targets


@pytest.mark.parametrize(
    ("least", "labels"), [(None, [1, 2]), (0.25, [1, 2]), (0.3, [-1, 2])]
)
@pytest.mark.parametrize("way", ["lists", "any size"])
@pytest.mark.slow
def test_the_least_visible_share_counts_over_all_layers(way, least, labels):
    """The first box loses a half, and then half of the rest."""
    members = [shift(4), augment.Resize((10, 20)), shift(1)]
    layer = augment.Compose(members, min_box_visibility=least, **DETECTION)
    ((_, targets),) = WAYS[way](layer)
    assert np.array(targets["labels"])[0].tolist() == labels
