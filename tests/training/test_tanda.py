import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from keras_hidden.training import TANDA
from keras_hidden.training._shared._networks import Discriminator
from tests.training.planted import compiled, squares

X = squares(64)[0]


def blacken(image):
    return 0 * image


def blind(monkeypatch):
    def cost(self, fakes):
        return keras.ops.zeros((keras.ops.shape(fakes)[0],))

    monkeypatch.setattr(Discriminator, "cost", cost)


def fitted(tanda, data, **options):
    compiled(tanda, 0.03, None, **options).fit(data, epochs=30, verbose=0)
    return tanda


@pytest.mark.slow
@pytest.mark.parametrize("has_signal", [True, False])
def test_a_destructive_op_loses_probability(has_signal, monkeypatch):
    has_signal or blind(monkeypatch)
    steps = [np.fliplr, np.flipud, blacken]
    tanda = fitted(
        TANDA(steps, 3, diversity=0, learning_rate=2e-3, seed=0), X, jit_compile=True
    )
    assert tanda.jit_compile is True
    assert (tanda.probabilities()[2] < 0.1) == has_signal
    if has_signal:
        x, y = next(iter(tanda.augmenter(seed=0).stream((X, range(64)), batch_size=64)))
        same = [
            sorted(a.flat) == sorted(b.flat) for a, b in zip(x.numpy(), X, strict=True)
        ]
        assert np.mean(same) > 0.8 and (x.numpy() != X).any((1, 2, 3)).mean() > 0.5
        assert y.numpy().tolist() == list(range(64))


@pytest.mark.slow
@pytest.mark.parametrize("diversity", [1e-3, 0.0])
def test_the_distance_term_punishes_doing_nothing(diversity, monkeypatch):
    blind(monkeypatch)
    steps = [kh.augment.Cutout(2), lambda image: image]
    tanda = fitted(TANDA(steps, 1, recurrent=False, diversity=diversity, seed=0), X)
    assert (tanda.probabilities()[1] < 0.2) == bool(diversity)


def test_each_step_is_credited_with_the_discounted_changes_of_cost():
    judge = keras.Sequential([keras.Input((1, 1, 1)), keras.layers.Flatten()])
    tanda = TANDA(
        [blacken] * 3, 2, discriminator=judge, recurrent=False, diversity=0.01
    )
    tanda.compile(keras.optimizers.SGD(1.0))
    tanda.build((None, 1, 1, 1))
    states = np.array([[0.0, 0.2], [0.5, -0.4], [-1.0, 0.9]], "float32")
    choices = np.array([[0, 1], [2, 2]])
    tanda._score_and_learn(
        tf.constant(states.reshape(6, 1, 1, 1)), tf.constant(choices), True
    )
    costs = np.log1p(np.exp(-states)) + 0.01 / (((states - states[0]) / 2) ** 2 + 1e-6)
    first, second = np.diff(costs, axis=0)
    returns = np.array([first + 0.5 * second, second])
    returns -= returns.mean(1, keepdims=True)
    gradient = (returns.T[..., None] * (np.eye(3)[choices] - 1 / 3)).sum(1).mean(0)
    np.testing.assert_allclose(tanda.trainable_weights[0], -gradient, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("vectorized", [False, True])
def test_it_learns_over_text_and_becomes_a_text_augmenter(vectorized):
    texts = [f"the {a} {b} sleeps" for a in ("red", "big") for b in ("cat", "dog")] * 16

    def other_pet(text):
        return (
            text.replace("cat", "dog") if "cat" in text else text.replace("dog", "cat")
        )

    vectorize = keras.layers.TextVectorization() if vectorized else None
    vectorized and vectorize.adapt(texts)
    steps = [other_pet, kh.text.EDA(operations=["swap"])]
    tanda = fitted(
        TANDA(steps, 1, vectorize=vectorize, learning_rate=0.01, seed=0), texts
    )
    assert tanda.probabilities()[0] > 0.9
    assert tanda.augmenter(seed=0)(texts[0], 20).count("the red dog sleeps") >= 16


def test_a_transformation_that_changes_the_shape_is_named():
    with pytest.raises(tf.errors.OpError, match="ravel must give an image"):
        compiled(TANDA([np.ravel, np.ravel]), loss=None).fit(X, verbose=0)
