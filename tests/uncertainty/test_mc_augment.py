import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from keras_hidden import augment as A
from tests.real_models import stand_ins
from tests.support import pixels
from tests.uncertainty.models import (
    X,
    assert_sums_up,
    classifier,
    mc,
    net,
    state,
    values,
)

IMAGES = pixels(6, 4, 4, 3).astype("float32")
FLIP, STOCK_FLIP = A.RandomFlip(), layers.RandomFlip("horizontal")


def flip(x):
    return np.where(np.random.rand(len(x), 1, 1, 1) < 0.5, x[:, :, ::-1], x)


def eager(*stages, shape=(4, 4, 3)):
    return net(*stages, shape=shape, loss="mse", run_eagerly=True)


def inputs_seen(augment, x=IMAGES, shape=(4, 4, 3), **options):
    """What each pass gave the model. It has one row of values for each example."""
    with pytest.warns(UserWarning, match="coordinates"):
        return values(
            eager(layers.Flatten(), shape=shape), x, augment=augment, **options
        )


@pytest.mark.parametrize(
    "augment",
    [
        FLIP,
        STOCK_FLIP,
        keras.Sequential([FLIP, layers.Identity()]),
        flip,
        lambda x: FLIP(x),
        lambda x: STOCK_FLIP(x),
    ],
)
def test_each_example_and_pass_has_its_own_draw_which_the_seed_repeats(augment):
    before = state(FLIP) + state(STOCK_FLIP)
    seen = inputs_seen(augment, samples=8, batch_size=3)
    is_plain = (seen == IMAGES.reshape(6, -1)).all(-1)
    is_flipped = (seen == IMAGES[:, :, ::-1].reshape(6, -1)).all(-1)
    assert (is_plain ^ is_flipped).all() and 0.25 < is_plain.mean() < 0.75
    assert len(np.unique(is_plain, axis=1).T) > 3
    np.testing.assert_array_equal(inputs_seen(augment, samples=8, batch_size=3), seen)
    assert (inputs_seen(augment, samples=8, batch_size=3, seed=1) != seen).any()
    np.testing.assert_equal(state(FLIP) + state(STOCK_FLIP), before)


def test_a_crop_may_bring_the_images_to_the_size_of_the_model():
    seen = inputs_seen(A.RandomCrop(3), shape=(3, 3, 3))[:, 0]
    crops = [IMAGES[0, i : i + 3, j : j + 3].ravel() for i in (0, 1) for j in (0, 1)]
    assert (seen[:, None] == np.array(crops)).all(-1).any(-1).all()


def test_dropout_stays_on_unless_no_layer_is_chosen():
    def shift(x):
        x += np.random.randint(2)  # In place, which must not reach the data.
        return x

    model, x = classifier(), X.copy()
    both = np.stack([model(X), model(X + 1)])
    for chosen, is_off in (None, False), ([], True):
        result = mc(model, x, 6, augment=shift, layers=chosen)
        distances = np.abs(result.samples[:, None] - both).max((2, 3)).min(1)
        assert (distances < 1e-5).all() == is_off
        assert_sums_up(result, result.samples)
    np.testing.assert_array_equal(x, X)


def test_it_comes_before_the_preprocessor_of_each_member():
    tasks = [stand_ins.ImageTask(stand_ins.image_network()) for _ in range(2)]
    with pytest.warns(UserWarning, match="same inputs in every pass"):
        ensemble = kh.uncertainty.Ensemble(tasks)
        result = mc(ensemble, stand_ins.IMAGES, 2, augment=lambda x: 255 - x)
    each = [stand_ins.softmax(task.network(-stand_ins.PREPARED)) for task in tasks]
    np.testing.assert_allclose(result.mean, np.mean(each, 0), atol=1e-5)


@pytest.mark.parametrize(
    "augment", [STOCK_FLIP, A.Compose([A.RandomFlip(), A.RandomQuarterTurn()])]
)
@pytest.mark.parametrize("stride", [1, 2])
def test_outputs_per_pixel_are_put_back_in_place(augment, stride):
    model = eager(layers.MaxPooling2D(stride))
    expected = IMAGES.reshape(6, 4 // stride, stride, -1, stride, 3).max((2, 4))
    assert (values(model, IMAGES, augment=augment) == expected).all()


def test_so_are_those_with_channels_first():
    x, model = IMAGES.transpose(0, 3, 1, 2), eager(layers.Identity(), shape=(3, 4, 4))
    augment = A.RandomQuarterTurn(data_format="channels_first")
    assert (values(model, x, augment=augment) == x).all()


@pytest.mark.parametrize(
    "augment",
    [
        A.RandomCrop(4, padding=1),
        layers.RandomRotation(0.3),
        flip,
        A.Compose([A.RandomFlip(), A.Lambda(lambda x: x[:, ::-1], probability=0.5)]),
    ],
)
def test_other_moves_are_refused_for_them(augment):
    with pytest.raises(ValueError, match="cannot be undone"):
        values(eager(layers.Identity()), IMAGES, augment=augment)


def test_a_list_of_positions_is_not_taken_for_a_map():
    with pytest.raises(ValueError, match=r"shape \(16, 3\).*cannot be undone"):
        values(eager(layers.Reshape((16, 3))), IMAGES, augment=FLIP)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "augment",
    [
        A.GaussianNoise(0.01),
        layers.RandomContrast(0.05),
        lambda x: x + keras.random.normal(x.shape),
    ],
)
def test_what_moves_nothing_serves_them(augment):
    passes = values(eager(layers.Identity()), IMAGES, augment=augment)
    assert 0 < np.abs(passes - IMAGES).max() < 15


def test_a_function_with_a_generator_of_its_own_gets_a_warning_for_them():
    random = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="If it moves anything"):
        values(eager(layers.Identity()), IMAGES, augment=lambda x: x + random.random())


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (A.Compose([A.RandomFlip(), A.MixUp(0.2, 3)]), "mixes the examples"),
        (keras.Sequential([layers.CutMix()]), "mixes the examples"),
        (lambda x: (x + np.random.permutation(x)) / 2, "mixes the examples"),
        (lambda x: x[:1], "a row for each"),
        (lambda x: None, "a row for each"),
        ([FLIP], "Compose"),
        (A.RandomFlip, "an augmentation layer"),
    ],
)
def test_what_is_no_augmentation_of_single_examples_is_refused(augment, message):
    with pytest.raises(ValueError, match=message):
        values(eager(layers.Flatten()), IMAGES, augment=augment)
