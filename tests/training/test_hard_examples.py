"""Uncertainty sampling and Adversarial AutoAugment."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_hidden import augment
from keras_hidden.training import (
    AdversarialAutoAugment,
    Controller,
    UncertaintySampling,
)
from tests.support import pixels
from tests.training.planted import (
    Spy,
    Twin,
    classifier,
    compiled,
    cross_entropies,
    flat,
    linear_classifier,
    log_chances,
    squares,
    stepped,
)

X, Y = squares(32)
SMALL = pixels(32, 2, 2, 1)


def test_each_image_is_trained_on_in_its_own_hardest_form():
    model, weights = linear_classifier(), np.linspace(0.1, 2, 32)
    kernel = Twin(model.weights[0])
    trainer = UncertaintySampling(model, 96, 2, num_ops=1, ops=["Invert"], seed=0)
    logs = stepped(trainer, SMALL, Y, weights)

    def loss(kernel):
        forms = [cross_entropies(kernel, x, Y) for x in (SMALL, 255 - SMALL)]
        return np.mean(weights * np.max(forms, 0))

    assert logs["loss"] == pytest.approx(kernel.descend(loss), rel=1e-4)
    kernel.check()


def test_the_warmup_keeps_random_candidates_and_then_the_hardest():
    # The model is sure of class 0 for white images, so black ones are the hard form.
    x, y = np.full((400, 2, 2, 1), 255, "uint8"), np.zeros(400, "int32")
    model = linear_classifier(spy := Spy())
    model.weights[0].assign(np.eye(4)[[0] * 4])
    options = {"num_ops": 1, "ops": ["Invert"], "warmup_steps": 2, "seed": 0}
    trainer = compiled(
        UncertaintySampling(model, 32, **options), 1e-6, run_eagerly=True
    )
    inverted = []
    for _ in range(3):
        trainer.train_on_batch(x, y)
        inverted.append(np.mean(spy.seen[-1] == 0))
    assert inverted == pytest.approx([0.5, 0.5, 1], abs=0.08)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_net_that_stays_at_chance_is_warned_of_after_a_hundred_steps():
    dead = linear_classifier(layers.Rescaling(0))
    trainer = UncertaintySampling(dead, num_ops=0, then=augment.RandomFlip())
    compiled(trainer).fit(SMALL, Y, batch_size=1, epochs=4, verbose=0)
    with pytest.warns(UserWarning, match="stays at 1.39.* 4 classes.*warmup_steps"):
        trainer.fit(SMALL, Y, batch_size=1, verbose=0)


@pytest.mark.parametrize("has_last_mixup", [False, True])
def test_the_authors_settings_mix_half_of_the_candidates_and_score_mixed_labels(
    has_last_mixup,
):
    # The one white pixel is the label, so a candidate shows how its label was mixed.
    # Color does nothing to a grey image.
    labels = np.eye(4, dtype="float32")[np.random.default_rng(0).integers(0, 4, 500)]
    then = augment.MixUp(1.0, probability=0.5) if has_last_mixup else None
    model = linear_classifier(spy := Spy())
    kernel = Twin(model.weights[0])
    trainer = UncertaintySampling(
        model, 8, 4, ops=["Color"], mixup=True, then=then, seed=0
    )
    stepped(
        trainer,
        255 * labels.reshape(-1, 2, 2, 1),
        labels,
        loss="categorical_crossentropy",
    )
    candidates = flat(spy.seen[-2])

    def loss(kernel):
        losses = -(candidates / 255 * log_chances(kernel, candidates)).sum(1)
        return np.sort(losses.reshape(8, 500), 0)[4:].mean()

    kernel.descend(loss)
    kernel.check(1e-3)
    # Each of two draws picks MixUp out of two ops, and fires half of the time. One
    # partner in four is of the same class, which leaves no trace.
    untouched = (1 - 0.4375 * 0.75) * (1 - 0.5 * 0.75 * has_last_mixup)
    assert np.mean(candidates.max(1) > 254.9) == pytest.approx(untouched, abs=0.04)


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


def test_mixup_needs_one_hot_labels():
    trainer = UncertaintySampling(classifier(), ops=["Invert"], mixup=True, seed=0)
    with pytest.raises(ValueError, match="num_classes"):
        stepped(trainer, X, Y)


def test_images_on_another_scale_get_a_warning_also_under_xla():
    trainer = compiled(
        UncertaintySampling(classifier(), ops=["Invert"]), jit_compile=True
    )
    with pytest.warns(UserWarning, match="do not fit value_range"):
        trainer.fit(X / 255, Y, verbose=0)


def test_the_model_descends_all_policies_losses_and_the_controller_ascends_them():
    model, weights = linear_classifier(), np.linspace(0.1, 2, 32)
    kernel = Twin(model.weights[0])
    trainer = AdversarialAutoAugment(model, 2, ops=["Invert", "Color"], seed=0)
    # Colour does nothing to grey images, so only the second policy inverts.
    choices = np.array([[1, 0, 1, 0] * 5, [0, 0, 1, 0] * 5])
    trainer._choices.assign(choices)
    trainer.compile(
        keras.optimizers.SGD(1.0), "sparse_categorical_crossentropy", run_eagerly=True
    )
    logs = trainer.fit(SMALL, Y, sample_weight=weights, verbose=0).history

    def losses(kernel):
        forms = [cross_entropies(kernel, x, Y) for x in (SMALL, 255 - SMALL)]
        return np.mean(weights * np.array(forms), 1)

    by_policy = losses(kernel.value)
    assert logs["loss"] == pytest.approx(
        [kernel.descend(lambda w: losses(w).mean())], rel=1e-4
    )
    kernel.check()

    # test_controller.py holds this step to its formula.
    expected = Controller((2, 10), 10, seed=0)
    scores = (by_policy - by_policy.mean()) / by_policy.std()
    expected.improve(keras.optimizers.Adam(0.01), choices, scores)
    for actual, wanted in zip(
        trainer._controller.weights, expected.weights, strict=True
    ):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)
    # The next epoch has new policies, and its own totals.
    assert (trainer._choices.numpy() != choices).any()
    assert not trainer._totals.numpy().any()


@pytest.mark.parametrize("totals", [[2, 2], [1, np.inf], [np.nan, 1]])
def test_losses_that_are_equal_or_not_finite_teach_the_controller_nothing(
    totals, monkeypatch
):
    trainer, given = AdversarialAutoAugment(linear_classifier(), 2), []
    monkeypatch.setattr(Controller, "improve", lambda *args: given.append(args[-1]))
    trainer._totals.assign(totals)
    trainer._end_epoch({})
    np.testing.assert_array_equal(given, [[0, 0]])


@pytest.mark.slow
def test_the_adversary_comes_to_favour_the_op_that_hurts():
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
    assert np.mean(inverts) > 0.45
