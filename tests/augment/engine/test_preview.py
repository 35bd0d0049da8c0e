"""`layer.preview`."""

import numpy as np
import pytest
import tensorflow as tf
from matplotlib import pyplot

from keras_hidden import augment
from tests.augment import references
from tests.augment.engine.test_targets import XYXY, scene
from tests.support import pixels

X = pixels(8, 6, 6, 3)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def shown(figure):
    return np.array([ax.images[0].get_array() for ax in figure.axes]) * 255


@pytest.mark.parametrize(
    "data",
    [
        X,
        (X, np.arange(8)),
        tf.data.Dataset.from_tensor_slices(X),
        tf.data.Dataset.from_tensor_slices(X).batch(2),
    ],
)
def test_originals_stand_above_their_draws(data):
    layer = augment.AutoAugment(augment.Policy([[("Invert", 1.0, None)]]))
    expected = np.concatenate([X[:3], 255 - X[:3], 255 - X[:3]])
    np.testing.assert_allclose(shown(layer.preview(data, count=3)), expected, atol=1e-3)


def test_it_takes_one_image_and_an_epoch_and_changes_no_draw():
    layer = augment.GaussianNoise(lambda epoch: 20.0 * epoch)
    assert not np.ptp(shown(layer.preview(X[0])), axis=0).any()
    assert len(np.unique(shown(layer.preview(X[0], epoch=1)), axis=0)) == 3
    first, second = augment.Cutout(2, seed=0), augment.Cutout(2, seed=0)
    first.preview(X)
    np.testing.assert_array_equal(first(X), second(X))


def test_titles_give_the_mixed_labels_by_name():
    images = np.float32([0, 255])[:, None, None, None] * np.ones((4, 4, 1), "float32")
    layer = augment.MixUp(5.0, 2)
    figure = layer.preview(
        (images, np.arange(2)), class_names=["night", "day"], draws=1
    )
    titles = [ax.get_title() for ax in figure.axes]
    assert titles[:2] == ["night", "day"]
    assert f"day {shown(figure)[2].mean() / 255:.2f}" in titles[2]
    assert not any(ax.get_title() for ax in layer.preview(images).axes)


def test_boxes_are_drawn_around_the_masks():
    for ax in augment.RandomFlip(**XYXY).preview(scene(2)).axes:
        mask = ax.images[1].get_array()
        x, y = ax.lines[0].get_data()
        assert [min(x), min(y), max(x), max(y)] == references.extent(
            mask.filled(0) == 3
        ).tolist()
        assert [text.get_text() for text in ax.texts] == ["3", "200"]
