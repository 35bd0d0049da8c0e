import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import keras_hidden as kh
from keras_hidden.training import TANDA
from tests.support import pixels
from tests.training.planted import (
    Spy,
    Twin,
    compiled,
    flat,
    judge_loss,
    linear,
    squares,
    stepped,
)

X = squares(64)[0]


def blacken(image):
    return 0 * image


def fitted(tanda, data, **options):
    compiled(tanda, 0.03, None, **options).fit(data, epochs=30, verbose=0)
    return tanda


@pytest.mark.slow
def test_a_destructive_op_loses_probability():
    steps = [np.fliplr, np.flipud, blacken]
    tanda = TANDA(steps, 3, diversity=0, distance_layer=-2, learning_rate=2e-3, seed=0)
    fitted(tanda, X, jit_compile=True)
    assert tanda.jit_compile is True
    assert tanda.probabilities()[2] < 0.1
    x, y = next(iter(tanda.augmenter(seed=0).stream((X, range(64)), batch_size=64)))
    same = [sorted(a.flat) == sorted(b.flat) for a, b in zip(x.numpy(), X, strict=True)]
    assert np.mean(same) > 0.8 and (x.numpy() != X).any((1, 2, 3)).mean() > 0.5
    assert y.numpy().tolist() == list(range(64))


@pytest.mark.parametrize("distance_layer", [None, "features", -3])
def test_a_step_credits_each_choice_with_the_discounted_changes_of_cost(distance_layer):
    x, shifts = pixels(4, 2, 2, 1) // 4 + np.uint8(60), np.array([40, -15, 25])
    features = keras.layers.Activation("tanh", name="features")
    judge = linear((2, 2, 1), 1, before=[spy := Spy(), features])
    tanda = TANDA(
        [lambda image, shift=shift: image + shift for shift in shifts],
        2,
        discriminator=judge,
        recurrent=False,
        sequences=3,
        distance_layer=distance_layer,
        learning_rate=0.1,
        seed=0,
    )
    kernel = Twin(judge.weights[0], keras.optimizers.Adam(0.1, beta_1=0.5))
    # The card's rate for the authors' SGD on a summed loss: theirs, times 4 * 3.
    logs = stepped(tanda, x, rate=1e-4 * 12, loss=None)

    # The discriminator's first batch has every state, and those show the choices.
    states = flat(spy.seen[0]).reshape(3, 12, 4)
    moves = np.diff(states[..., 0], axis=0) * 127.5
    choices = np.abs(moves[..., None] - shifts).argmin(2)
    start = np.tile(flat(x), (3, 1))
    levels = start + np.cumsum([0 * choices[0], *shifts[choices]], 0)[..., None]
    np.testing.assert_allclose(states, levels / 127.5 - 1, atol=1e-6)

    hidden = np.tanh(states)
    compared = levels / 255 if distance_layer is None else hidden
    distances = np.mean((compared - compared[0]) ** 2, 2)
    costs = 1e-3 / (distances + 1e-6) - special.log_expit(hidden @ kernel.value)[..., 0]
    first, second = np.diff(costs, axis=0)
    returns = np.array([first + 0.5 * second, second])
    returns -= returns.mean(1, keepdims=True)
    summed = (returns[..., None] * (np.eye(3)[choices] - 1 / 3)).sum((0, 1))
    assert np.abs(summed).max() > 0.1
    np.testing.assert_allclose(tanda.trainable_weights[0], -1e-4 * summed, atol=3e-7)

    expected = {
        "loss": costs[-1].mean(),
        "distance": distances[-1].mean(),
        "discriminator_loss": kernel.descend(
            lambda w: judge_loss(w, hidden[0], hidden[-1])
        ),
    }
    assert logs == pytest.approx(expected, rel=1e-4)
    kernel.check()


def test_the_distance_of_texts_is_the_share_of_changed_ids_or_in_a_layer():
    def redden(text):
        return text.replace("big", "red")

    texts = tf.constant(["the big dog sleeps"])
    vectorize = keras.layers.TextVectorization(vocabulary=["the", "big", "red", "dog"])
    logs = stepped(TANDA([redden] * 2, 1, vectorize=vectorize), texts, loss=None)
    assert logs["distance"] == 1 / 4

    tanda = TANDA([redden] * 2, 1, vectorize=vectorize, distance_layer=0)
    tanda.build((None,))
    big, red = tanda.discriminator.get_weights()[0][3:5]
    logs = stepped(tanda, texts, loss=None)
    assert logs["distance"] == pytest.approx(np.mean((big - red) ** 2) / 4, rel=1e-4)


def test_a_distance_layer_that_runs_twice_is_refused():
    inputs, twice = keras.Input((2, 2, 1)), keras.layers.ReLU(name="twice")
    judge = keras.Model(inputs, twice(twice(inputs)))
    tanda = TANDA([blacken] * 2, 1, discriminator=judge, distance_layer="twice")
    with pytest.raises(ValueError, match="calls once"):
        stepped(tanda, pixels(2, 2, 2, 1), loss=None)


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
