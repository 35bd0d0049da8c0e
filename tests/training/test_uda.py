import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import special
from sklearn.datasets import make_moons

import keras_hidden as kh
from keras_hidden.training import UDA
from tests.support import normal
from tests.training.planted import classifier, compiled, squares

LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
X, Y = normal(6, 2, scale=2), np.arange(6) % 3
U, V = normal(20, 2, seed=1), normal(20, 2, seed=2)
BATCH = {"labeled": X, "unlabeled": U, "augmented": V}


def linear(**options):
    head = layers.Dense(3, use_bias=False)
    trainer = UDA(keras.Sequential([keras.Input((2,)), head]), **options)
    head.kernel.assign(kernel := normal(2, 3, seed=3))
    return trainer, kernel


@pytest.mark.parametrize("confidence", [0.8, 0.9999])
def test_loss_and_gradient_are_those_of_a_constant_sharpened_masked_target(confidence):
    trainer, kernel = linear(weight=2, confidence=confidence)
    trainer.compile(keras.optimizers.SGD(1.0), LOGITS)
    logs = trainer.train_on_batch(BATCH, Y, return_dict=True)
    p, clean, q, view = (special.softmax(x @ kernel, 1) for x in (X, U, U / 0.4, V))
    mask = clean.max(1, keepdims=True) > confidence
    assert (
        mask.any() == (confidence == 0.8) and mask.sum() < (q.max(1) > confidence).sum()
    )
    consistency = (mask * special.rel_entr(q, view)).sum() / 20
    loss = -np.log(p[range(6), Y]).mean() + 2 * consistency
    expected = {"loss": loss, "consistency": consistency, "confident": mask.mean()}
    assert logs == pytest.approx(expected, rel=1e-4)
    gradient = X.T @ (p - np.eye(3)[Y]) / 6 + 2 * V.T @ (mask * (view - q)) / 20
    np.testing.assert_allclose(
        trainer.model.get_weights()[0], kernel - gradient, atol=1e-4
    )


@pytest.mark.parametrize(
    ("annealing", "rise"),
    [
        ("linear", lambda s: s),
        ("exp", lambda s: np.exp(5 * (s - 1))),
        ("log", lambda s: 1 - np.exp(-5 * s)),
    ],
)
def test_annealing_releases_easy_examples_step_by_step(annealing, rise):
    trainer, kernel = linear(weight=0, annealing=annealing)
    trainer.compile(keras.optimizers.SGD(0.0), LOGITS)
    p = special.softmax(X @ kernel, 1)
    data = tf.data.Dataset.from_tensors((BATCH, p.argmax(1))).repeat(5)
    losses = trainer.fit(data, epochs=4, shuffle=False, verbose=0).history["loss"]
    kept = p.max(1) <= 1 / 3 + 2 / 3 * rise(np.arange(20)[:, None] / 20)
    steps = -(kept * np.log(p.max(1))).sum(1) / np.maximum(kept.sum(1), 1)
    assert len(set(kept.sum(1))) > 1
    assert losses == pytest.approx(steps.reshape(4, 5).mean(1), abs=1e-5)


def test_plain_data_is_refused_with_the_way_to_mend_it():
    with pytest.raises(ValueError, match=r"trainer\.stream"):
        compiled(linear()[0], loss=LOGITS).fit(X, Y, verbose=0)
    with pytest.raises(ValueError, match="For text, pass"):
        linear()[0].stream((["a"], [0]), ["b"])


def test_then_reaches_all_three_inputs_after_augment_with_draws_of_their_own():
    # The bright pixel is on the left unless it was flipped. Its row is the label.
    y = np.arange(200) % 2
    x = np.zeros((200, 2, 2, 1), "uint8")
    x[range(200), y, 0] = 200
    invert = kh.augment.AutoAugment(kh.augment.Policy([[("Invert", 1.0, None)]]))
    options = {
        "then": kh.augment.RandomFlip(),
        "batch_size": 100,
        "ratio": 1,
        "seed": 0,
    }
    stream = UDA(classifier()).stream((x, y), x, invert, **options)
    assert len(stream) == 2

    coins = []
    for inputs, labels in stream.repeat(2).as_numpy_iterator():
        labeled, clean = inputs["labeled"], inputs["unlabeled"]
        view = 255 - inputs["augmented"]
        np.testing.assert_array_equal(labeled.sum((2, 3)), 200 * np.eye(2)[labels])
        assert (clean.sum((1, 2, 3)) == 200).all()
        np.testing.assert_array_equal(clean.sum(2), view.sum(2))
        coins += [one[:, :, 1].any((1, 2)) for one in (labeled, clean, view)]
    assert np.mean(coins, 1) == pytest.approx(0.5, abs=0.2)
    # No two inputs, steps or epochs share their draws.
    assert np.abs(np.corrcoef(coins) - np.eye(12)).max() < 0.4

    # The seed repeats them, and `preprocess` comes last.
    options["preprocess"] = lambda images: tf.reduce_any(images[:, :, 1] > 0, (1, 2))
    inputs, _ = next(iter(UDA(classifier()).stream((x, y), x, invert, **options)))
    np.testing.assert_array_equal([inputs["labeled"], inputs["unlabeled"]], coins[:2])


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*moves the images")
def test_the_default_stream_pairs_each_image_with_its_augmentation():
    x, y = squares(300)
    stream = UDA(classifier()).stream((x[:8], y[:8]), (x, y), batch_size=4, seed=0)
    batches = [inputs for inputs, _ in stream.as_numpy_iterator()]
    clean, view = (
        np.concatenate([b[n] for b in batches]) for n in ("unlabeled", "augmented")
    )
    assert len(stream) == 11 and sorted(map(bytes, clean)) == sorted(map(bytes, x))
    assert (clean != view).any((1, 2, 3)).all() and (clean == view).mean() > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("weight", [3.0, 0.0])
@pytest.mark.long
def test_unlabeled_moons_beat_the_labeled_only_baseline(weight):
    x, y = make_moons(896, noise=0.05, random_state=0)
    labeled = (
        np.array([[0, 1], [-0.7, 0.7], [1, -0.5], [1.7, -0.2]]),
        np.array([0, 0, 1, 1]),
    )
    hidden = [layers.Dense(64, "relu") for _ in range(2)]
    trainer = UDA(
        keras.Sequential([*hidden, layers.Dense(2, "softmax")]),
        weight=weight,
        confidence=0,
    )
    data = trainer.stream(labeled, x, kh.augment.GaussianNoise(0.15, seed=0), seed=0)
    compiled(trainer, 0.01, metrics=["accuracy"])
    trainer.fit(data.repeat(150), shuffle=False, verbose=0)
    accuracy = trainer.evaluate(x, y, verbose=0)[1]
    assert accuracy > 0.95 if weight else accuracy < 0.88


@pytest.mark.slow
@pytest.mark.parametrize("weight", [1.0, 0.0])
@pytest.mark.long
def test_text_labels_spread_to_words_that_only_unlabeled_texts_have(weight):
    new = [f"good{i}" for i in range(10)], [f"bad{i}" for i in range(10)]
    unlabeled = [f"{word[:-1]} {word}" for word in np.ravel(new)] * 20
    vectorize = layers.TextVectorization(output_mode="multi_hot")
    vectorize.adapt(unlabeled)
    trainer = UDA(keras.Sequential([layers.Dense(1, "sigmoid")]), weight=weight)
    eda = kh.text.EDA(alpha=0.5, operations=["delete"], seed=0)
    data = trainer.stream(
        (["bad", "good"], [0, 1]), unlabeled, eda, preprocess=vectorize
    )
    compiled(
        trainer, 0.1, "binary_crossentropy", metrics=["accuracy"], jit_compile=True
    )
    trainer.fit(data.repeat(30), shuffle=False, verbose=0)
    accuracy = trainer.evaluate(
        vectorize(np.ravel(new)), np.arange(20) < 10, verbose=0
    )[1]
    assert accuracy == 1 if weight else accuracy < 0.8
