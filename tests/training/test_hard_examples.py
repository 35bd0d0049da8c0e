"""Uncertainty sampling and Adversarial AutoAugment."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_hidden import augment
from keras_hidden.training import (
    AdversarialAutoAugment,
    UncertaintySampling,
    _adversarial_auto_augment,
    _uncertainty_sampling,
)
from tests.training.planted import classifier, compiled, entropies, squares

X, Y = squares(32)


@pytest.fixture
def no_signal(monkeypatch):
    def equal(loss, labels, result):
        return keras.ops.ones_like(result[:, 0])

    def remove():
        for module in (_adversarial_auto_augment, _uncertainty_sampling):
            monkeypatch.setattr(module, "example_losses", equal)

    return remove


@pytest.mark.parametrize("has_signal", [True, False])
def test_each_image_is_trained_on_in_its_own_hardest_form(has_signal, no_signal):
    has_signal or no_signal()
    model, weights = classifier(), np.linspace(0.1, 2, 32)
    trainer = compiled(
        UncertaintySampling(model, 96, 2, num_ops=1, ops=["Invert"], seed=0), 0.0
    )
    loss = trainer.fit(X, Y, sample_weight=weights, verbose=0).history["loss"][0]
    hardest = np.maximum(entropies(model, X, Y), entropies(model, 255 - X, Y))
    assert (loss == pytest.approx(np.mean(weights * hardest), rel=1e-4)) == has_signal


def test_scoring_leaves_batch_statistics_to_the_one_training_pass():
    norm, white = (
        layers.BatchNormalization(momentum=0.9),
        np.full((6, 8, 8, 1), 255, "uint8"),
    )
    trainer = UncertaintySampling(
        classifier(norm), num_ops=0, then=augment.RandomFlip()
    )
    compiled(trainer).train_on_batch(white, Y[:6])
    np.testing.assert_allclose(norm.moving_mean, 0.1 * 127 / 128, rtol=1e-4)


def test_mixup_needs_one_hot_labels_and_then_mixes_them():
    trainer = UncertaintySampling(classifier(), ops=["Invert"], mixup=True, seed=0)
    with pytest.raises(ValueError, match="num_classes"):
        compiled(trainer).fit(X, Y, verbose=0)
    metric = keras.metrics.MeanMetricWrapper(
        lambda y, _: keras.ops.max(y, 1), name="top"
    )
    compiled(trainer, loss="categorical_crossentropy", metrics=[metric])
    assert 0.5 < trainer.fit(X, np.eye(4)[Y], verbose=0).history["top"][0] < 1


def test_images_on_another_scale_get_a_warning_also_under_xla():
    trainer = compiled(
        UncertaintySampling(classifier(), ops=["Invert"]), jit_compile=True
    )
    with pytest.warns(UserWarning, match="do not fit value_range"):
        trainer.fit(X / 255, Y, verbose=0)


def test_the_adversarial_loss_is_the_mean_over_the_policies_copies():
    model = classifier()
    trainer = compiled(AdversarialAutoAugment(model, 2, ops=["Invert", "Color"]), 0.0)
    # Colour does nothing to grey images, so only the second policy inverts.
    trainer._choices.assign([[1, 0, 1, 0] * 5, [0, 0, 1, 0] * 5])
    expected = [entropies(model, x, Y).sum() for x in (X, 255 - X)]
    assert trainer.train_on_batch(X, Y) == pytest.approx(sum(expected) / 64, rel=1e-4)
    np.testing.assert_allclose(trainer._totals, expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("has_signal", [True, False])
def test_the_adversary_comes_to_favour_the_op_that_hurts(has_signal, no_signal):
    has_signal or no_signal()
    model = classifier()
    model.fit(X, Y, epochs=10, verbose=0)
    names = ["Invert", "Color", "Sharpness", "Equalize", "AutoContrast", "Contrast"]
    trainer = compiled(AdversarialAutoAugment(model, 8, ops=names, seed=0), 0.0)
    trainer.fit(X, Y, epochs=25, verbose=0)
    inverts = [
        sum(step.op == "Invert" for step in one) == 1
        for one in trainer.policy.sub_policies
    ]
    # By chance, 28% of the sub-policies invert once.
    assert (np.mean(inverts) > 0.45) == has_signal
    assert all(np.isfinite(weight).all() for weight in trainer.get_weights())
