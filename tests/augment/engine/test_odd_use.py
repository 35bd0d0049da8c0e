"""Worker processes, restored weights, empty input and NaN."""

import multiprocessing
import os
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden import augment
from keras_hidden.augment import AutoAugment, Policy
from tests.contract import cases, kinds
from tests.support import pixels


class Loader(keras.utils.PyDataset):
    def __init__(self, function):
        super().__init__(workers=2, use_multiprocessing=True)
        self.function = function

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return np.asarray(self.function(pixels(2, 4, 4, 1)), "float32"), np.zeros(2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_told_the_way_out_and_does_not_hang():
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    with pytest.raises(Exception, match=r"forked process.*layer\.stream"):
        model.fit(Loader(augment.RandomFlip()), verbose=0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(augment.kernels.invert, [pixels(2, 2, 3)])
        with pytest.raises(RuntimeError, match="forked process"):
            result.get(60)


def test_copies_in_a_pools_workers_draw_apart_and_other_copies_repeat(monkeypatch):
    saved = pickle.dumps(augment.GaussianNoise(1.0, seed=0))

    def first_draw(process, is_worker):
        with monkeypatch.context() as patch:
            patch.setattr(os, "getpid", lambda: process)
            patch.setattr(multiprocessing.current_process(), "daemon", is_worker)
            return float(pickle.loads(saved)(np.zeros((1, 1)))[0, 0])

    assert first_draw(-1, True) != first_draw(-2, True)
    assert first_draw(-1, False) == first_draw(-2, False)


def test_restored_weights_bring_their_policy_back():
    off, on = (Policy([[("Invert", chance, None)]]) for chance in (0.0, 1.0))
    layer, black = AutoAugment(off), np.zeros((1, 1, 3), "uint8")
    best = layer.get_weights()
    layer.policy = on
    other = AutoAugment("svhn")
    other.set_weights(layer.get_weights())
    layer.set_weights(best)
    assert (layer.policy, np.max(layer(black))) == (off, 0)
    assert (other.policy, np.max(other(black))) == (on, 255)
    assert AutoAugment.from_config(layer.get_config()).policy == off


def test_restored_weights_bring_their_covariance_back():
    layer = augment.FancyPCA()
    layer.set_weights(augment.FancyPCA(covariance=[[0.25]]).get_weights())
    assert layer.get_config()["covariance"] == [[0.25]]


MOVERS = [
    augment.RandomFlip,
    lambda **options: augment.RandomResizedCrop(8, **options),
    lambda **options: augment.RandomErasing("both", **options),
    lambda **options: AutoAugment("detection_v0", **options),
]


@pytest.mark.parametrize("make", MOVERS)
@pytest.mark.parametrize("boxes", [np.zeros((2, 0, 4)), [], [[], []]])
def test_images_without_objects_have_no_boxes(make, boxes):
    data = {"images": pixels(2, 8, 8, 3), "bounding_boxes": {"boxes": boxes}}
    result = make(bounding_box_format="xyxy")(data)
    assert tuple(result["bounding_boxes"]["boxes"].shape) == (2, 0, 4)


def test_nan_is_named_in_a_call_and_in_a_stream(capfd):
    images = pixels(2, 8, 8, 3).astype("float32")
    images[1, 3, 3, 0] = np.nan
    layer = augment.RandAugment(1, ops=["Invert"])
    with pytest.warns(UserWarning, match="contain NaN") as caught:
        layer(images)
    assert len(caught) == 1
    list(layer.stream(tf.data.Dataset.from_tensors(images)))
    printed = capfd.readouterr().err
    assert "contain NaN" in printed and "value_range" not in printed


@pytest.mark.parametrize("turns", [1, 2, 3, -1, 4])
def test_whole_quarter_turns_blend_nothing(turns):
    images = pixels(2, 33, 33, 3)
    turned = augment.RandomAffine((90 * turns, 90 * turns))(images)
    np.testing.assert_array_equal(turned, np.rot90(images, turns, (1, 2)))


def test_warps_of_no_strength_change_nothing():
    images = pixels(2, 23, 37, 3)
    for layer in (augment.RandomAffine(30, magnitude=0), augment.RandomPerspective(0)):
        np.testing.assert_array_equal(layer(images), images)


def test_solarize_at_magnitude_0_inverts_white_alone_as_torchvisions_does():
    levels = np.array([254, 255], "uint8").reshape(1, 2, 1)
    result = augment.RandAugment(1, 0, ops=["Solarize"])(levels)
    assert np.ravel(result).tolist() == [254, 0]


@pytest.mark.parametrize(
    "case",
    [c for c in cases.ALL if isinstance(c, kinds.LayerCase) and "augment." in c.export],
    ids=lambda case: case.export,
)
def test_a_batch_of_no_images_stays_one(case):
    assert case.new()(case.batch(0)).shape[0] == 0
