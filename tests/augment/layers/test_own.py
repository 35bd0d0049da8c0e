"""Users' own augmentations: subclasses, `Lambda` and `Op`."""

import json
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_hidden import augment
from keras_hidden.augment import Op, Policy
from keras_hidden.augment._policies import _own_ops
from tests.support import pixels

IMAGES = pixels(64, 6, 8, 3) // 2


@keras.saving.register_keras_serializable("tests")
class Brighten(augment.Augmentation):
    def __init__(self, most=100, **kwargs):
        super().__init__(**kwargs)
        self.most = most

    def draw(self, random):
        return random.integers(1, self.most + 1)

    def apply(self, images, amount):
        return images.floats + keras.ops.cast(amount, "float32")


@keras.saving.register_keras_serializable("tests")
def invert(images):
    return 255 - images


def additions(result):
    added = np.array(result).astype(int) - IMAGES
    assert (added == added[:, :1, :1, :1]).all()
    return added[:, 0, 0, 0]


def test_a_subclass_gets_seeds_probability_and_streams():
    stream = Brighten(probability=0.5, seed=0).stream(IMAGES, batch_size=64)
    first, second = (additions(next(iter(stream))) for _ in range(2))
    assert 20 < np.count_nonzero(first) < 44 and first.max() <= 100
    assert (first != second).any()
    (again,) = Brighten(probability=0.5, seed=0).stream(IMAGES, batch_size=64)
    np.testing.assert_array_equal(additions(again), first)
    assert not additions(Brighten()(IMAGES, training=False)).any()


def test_a_subclass_and_a_lambda_compile_and_are_saved(tmp_path):
    layers = [Brighten(1), augment.Lambda(invert)]
    keras.Sequential([keras.Input((6, 8, 3)), *layers]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    compiled = tf.function(lambda x: model(x, training=True), jit_compile=True)
    np.testing.assert_array_equal(compiled(IMAGES.astype("float32")), 254 - IMAGES)
    np.testing.assert_array_equal(model(IMAGES), IMAGES)


def test_an_argument_is_saved_even_if_it_was_not_kept():
    class Forgetful(Brighten):
        def __init__(self, strength, **kwargs):
            super().__init__(strength, **kwargs)

    assert Forgetful.from_config(Forgetful(3).get_config()).most == 3


def test_own_layers_serve_in_groups_and_beside_masks():
    either = augment.OneOf([Brighten(1), augment.Lambda(invert)], weights=[3, 1])
    members = [either, augment.RandAugment(1, ops=["Identity"])]
    layer = augment.Compose(members, roles=("image", "mask"), seed=0)
    images, masks = map(np.array, layer(IMAGES, IMAGES[..., 0]))
    brighter, inverted = (
        (images == x).all((1, 2, 3)) for x in (IMAGES + 1, 255 - IMAGES)
    )
    assert (brighter ^ inverted).all() and 6 < inverted.sum() < 26
    np.testing.assert_array_equal(masks, IMAGES[..., 0])


def test_a_lambda_rests_at_probability_0_and_outside_training():
    np.testing.assert_array_equal(augment.Lambda(invert, probability=0)(IMAGES), IMAGES)
    np.testing.assert_array_equal(
        augment.Lambda(invert)(IMAGES, training=False), IMAGES
    )


def test_a_hook_that_gives_the_wrong_thing_is_named():
    class Idle(augment.Augmentation):
        pass

    class Short(augment.Augmentation):
        def warp(self, parameters, size):
            return [1, 0, 0, 1]

    for layer, message in [
        (Idle(), "Idle must define `apply` or `warp`"),
        (Short(), "6 entries"),
        (augment.Lambda(lambda images: None), "must return the images"),
        (augment.Lambda(lambda images: images[:, :3]), "in the shape"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            layer(IMAGES)


def add():
    return Op("Add", lambda images, amount: images + amount, amounts=(10, 100))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda op: augment.RandAugment(2, 10, ops=[op, "Identity"]), {0, 40, 80}),
        (lambda op: augment.AutoAugment(Policy([[(op, 0.5, 9)]])), {0, 100}),
        (lambda op: augment.PolicyOp("Add", 7), {7}),
    ],
)
def test_an_op_serves_at_the_amount_of_its_magnitude(make, expected):
    keras.utils.set_random_seed(0)
    layer = make(add())
    assert set(additions(layer(IMAGES))) == expected
    assert set(additions(next(iter(layer.stream(IMAGES, batch_size=64))))) == expected
    model = keras.Sequential([layer])
    compiled = tf.function(lambda x: model(x, training=True), jit_compile=True)
    assert set(additions(compiled(IMAGES))) == expected


def test_own_and_built_in_ops_keep_their_order():
    policy = Policy([[("Invert", 1, None), (add(), 1, 0), ("Invert", 1, None)]])
    expected = np.maximum(IMAGES.astype(int) - 10, 0)
    np.testing.assert_array_equal(augment.AutoAugment(policy)(IMAGES), expected)


def test_a_file_holds_an_ops_name_alone_and_needs_its_definition(tmp_path):
    policy = Policy([[(add(), 1, 0)]])
    policy.save(tmp_path / "policy.json")
    stages = [keras.Input((6, 8, 3)), augment.AutoAugment(policy)]
    keras.Sequential(stages).save(tmp_path / "model.keras")
    assert json.loads(policy.to_json())["sub_policies"] == [[["Add", 1, 0]]]
    del _own_ops._DEFINED["Add"]
    with pytest.raises(ValueError, match=r"(?s)policy\.json.*'Add'.*kh\.augment\.Op"):
        Policy.load(tmp_path / "policy.json")
    with pytest.raises((TypeError, ValueError), match=r"kh\.augment\.Op"):
        keras.saving.load_model(tmp_path / "model.keras")
    add()
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert set(additions(model(IMAGES, training=True))) == {10}


def test_a_name_in_a_file_is_never_looked_up_as_code():
    text = Policy([[("Invert", 1, None)]]).to_json().replace("Invert", "os.getcwd")
    with pytest.raises(ValueError, match="names, never code"):
        Policy.from_json(text)


def darken(images, amount):
    return images - amount


def test_a_pickle_takes_its_op_along():
    saved = pickle.dumps(augment.PolicyOp(Op("Darken", darken), -3))
    del _own_ops._DEFINED["Darken"]
    assert set(additions(pickle.loads(saved)(IMAGES))) == {3}
