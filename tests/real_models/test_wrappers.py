"""A model of ours around a task takes raw data, and has that model's own loss."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers, ops

import keras_hidden as kh
from tests.real_models.models import TEXTS
from tests.real_models.stand_ins import (
    IDS,
    IMAGES,
    LABELS,
    LOSS,
    PREPARED,
    ImageTask,
    TextTask,
    cross_entropy,
    image_network,
    text_network,
)
from tests.support import normal

training = kh.training
WRAPPERS = {
    "TiedModel": lambda model: kh.regularizers.TiedModel(model, model, 0.0),
    "ISDA": training.ISDA,
    "UDA": training.UDA,
    "AugMixConsistency": lambda model: training.AugMixConsistency(
        model, kh.augment.RandomFlip()
    ),
    "SmartAugmentation": training.SmartAugmentation,
    "GMCEM": training.GMCEM,
    "UncertaintySampling": lambda m: training.UncertaintySampling(m, ops=["Invert"]),
    "AdversarialAutoAugment": lambda m: training.AdversarialAutoAugment(
        m, ops=["Invert"]
    ),
}
QUICK = ("TiedModel", "AugMixConsistency")


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[] if n in QUICK else pytest.mark.slow) for n in WRAPPERS],
)
@pytest.mark.slow
def test_a_wrapper_fits_evaluates_predicts_and_reloads_on_raw_data(name, tmp_path):
    network = image_network()
    before = network.get_weights()[0]
    trainer = WRAPPERS[name](ImageTask(network))
    trainer.compile("sgd", LOSS)
    data = IMAGES, LABELS
    if name == "UDA":
        data = (trainer.stream(data, IMAGES, kh.augment.RandomFlip()),)
    options = {"validation_data": (IMAGES, LABELS), "shuffle": False, "verbose": 0}
    logs = trainer.fit(*data, epochs=2, **options).history
    assert (network.get_weights()[0] != before).any()
    expected = network(PREPARED)
    loss = cross_entropy(expected, LABELS - 1).mean()
    assert logs["val_loss"][-1] == pytest.approx(loss, 1e-4)
    assert trainer.evaluate(IMAGES, LABELS, verbose=0) == pytest.approx(loss, 1e-4)
    trainer.save(tmp_path / "trainer.keras")
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    np.testing.assert_allclose(loaded.predict(IMAGES, verbose=0), expected, atol=1e-5)


def test_the_arguments_of_fit_keep_their_meaning():
    network = text_network()
    network.layers[1].trainable = False
    trainer = WRAPPERS["TiedModel"](TextTask(network))
    trainer.compile(keras.optimizers.SGD(0.0), LOSS)
    y, weights = np.arange(8) % 3, np.arange(8.0)
    losses = cross_entropy(network(IDS), y) * weights
    history = trainer.fit(
        pd.Series(TEXTS), y, 2, 1, 0, sample_weight=weights, validation_split=0.25
    )
    assert history.params["steps"] == 3
    assert history.history["loss"] == pytest.approx([losses[:6].mean()], 1e-4)
    assert history.history["val_loss"] == pytest.approx([losses[6:].mean()], 1e-4)
    trainer.reset_metrics()
    loss = trainer.test_on_batch(TEXTS, y, weights)
    assert loss == pytest.approx(losses.mean(), 1e-4)
    np.testing.assert_allclose(trainer.predict_on_batch(TEXTS), network(IDS), atol=1e-5)
    with pytest.raises(ValueError, match="`y` must be left out"):
        trainer.evaluate(tf.data.Dataset.from_tensors(TEXTS), y)
    with pytest.raises(ValueError, match=r"validation_split=0\.99"):
        trainer.fit(TEXTS, y, validation_split=0.99)


def test_a_wrapper_for_images_refuses_a_task_for_text():
    with pytest.raises(ValueError, match="takes one batch of images"):
        training.AugMixConsistency(TextTask(text_network()))


def test_a_helper_network_says_that_it_skips_its_preprocessor():
    with pytest.warns(UserWarning, match="preprocessor of `discriminator` is not"):
        training.TANDA([np.fliplr, np.flipud], discriminator=ImageTask(image_network()))


# Each triples the compiled loss, after Keras has weighted it.
class OldSignature(keras.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight):
        return 3 * super().compute_loss(x, y, y_pred, sample_weight)


class NewSignature(keras.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight, training):
        return 3 * super().compute_loss(x, y, y_pred, sample_weight, training)


class Autoencoder(keras.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight, **kwargs):
        return ops.mean(ops.square(y_pred - x))


def linear(kind):
    return kind([keras.Input((2,)), layers.Dense(2, kernel_initializer="ones")])


X, Y, WEIGHTS = normal(8, 2), normal(8, 2, seed=1), np.arange(8, dtype="float32")
SUMS = X.sum(1, keepdims=True)


def size(values):
    return pytest.approx(np.sqrt(np.mean(values**2)), 1e-4)


@pytest.mark.parametrize("kind", [OldSignature, NewSignature])
def test_diagnose_calls_compute_loss_with_all_its_arguments(kind):
    model = linear(kind)
    model.compile("sgd", "mse")
    (row,) = kh.diagnose(model, (X, Y, WEIGHTS)).layers
    assert row.gradient.size == size(3 * (SUMS - Y) * WEIGHTS[:, None])


def test_diagnose_uses_a_loss_that_needs_no_labels():
    model = linear(Autoencoder)
    model.compile("sgd")
    assert kh.diagnose(model, X).layers[0].gradient.size == size(SUMS - X)


def test_diagnose_counts_the_losses_that_layers_add():
    model = linear(keras.Sequential)
    model.add(layers.ActivityRegularization(l2=1.0))
    model.compile("sgd", "mse")
    gradient = kh.diagnose(model, (X, Y)).layers[0].gradient
    assert gradient.size == size(SUMS - Y + 2 * SUMS)


@pytest.mark.parametrize(
    ("kind", "loss", "expected"),
    [
        (OldSignature, "mae", 3 * np.mean(abs(SUMS - Y) * WEIGHTS[:, None])),
        (NewSignature, None, 3 * np.mean((SUMS - Y) ** 2 * WEIGHTS[:, None])),
        (Autoencoder, None, np.mean((SUMS - X) ** 2)),
    ],
)
def test_a_wrapper_adds_its_term_to_the_models_own_loss(kind, loss, expected):
    model, target = linear(kind), linear(kind)
    target.set_weights([np.zeros((2, 2)), np.zeros(2)])
    model.compile("sgd", "mse")
    tied = kh.regularizers.TiedModel(model, target, 0.5)
    tied.compile("sgd", loss)
    assert tied.test_on_batch(X, Y, WEIGHTS) == pytest.approx(expected + 2, 1e-5)


def test_a_technique_that_scores_single_examples_says_which_loss_it_takes():
    model = OldSignature([keras.Input((2, 2, 1)), layers.Flatten(), layers.Dense(2)])
    with pytest.warns(UserWarning, match="by the compiled loss alone"):
        training.UncertaintySampling(model)


class Deciding(ImageTask):
    def predict_step(self, *arguments):
        result = super().predict_step(*arguments)
        if isinstance(result, tuple):  # JAX's step gives its state too.
            return ops.argmax(result[0], -1), *result[1:]
        return ops.argmax(result, -1)


@pytest.mark.parametrize("name", QUICK)
def test_a_wrapper_keeps_the_models_predict_step(name):
    task = Deciding(image_network())
    expected = np.argmax(task.network(PREPARED), -1)
    assert WRAPPERS[name](task).predict(IMAGES, verbose=0).tolist() == expected.tolist()


def test_averages_say_that_they_cannot_follow_a_predict_step():
    task = Deciding(image_network(0.5))
    with pytest.warns(UserWarning, match="`predict_step` of .* is not used"):
        kh.uncertainty.mc_predict(task, IMAGES, 2, verbose=0)
    with pytest.raises(ValueError, match="An ensemble cannot average"):
        kh.uncertainty.Ensemble([task, Deciding(image_network())])
