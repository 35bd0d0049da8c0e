import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import special

from keras_hidden import augment
from keras_hidden.losses import JensenShannon
from keras_hidden.training import AugMixConsistency
from tests.support import pixels, python
from tests.training.planted import (
    Spy,
    Twin,
    cross_entropies,
    linear_classifier,
    log_chances,
    stepped,
)

X, Y = pixels(12, 4, 4, 3), np.arange(12) % 3
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def classifier(units=3, activation=None, inputs=True):
    stages = [
        layers.Rescaling(1 / 255),
        layers.Flatten(),
        layers.Dense(units, activation),
    ]
    return keras.Sequential([keras.Input((4, 4, 3))] * inputs + stages)


def invert():
    return augment.AutoAugment(augment.Policy([[("Invert", 1.0, None)]]))


def jensen_shannon(*views):
    mean = np.mean(views, 0)
    return np.mean([special.rel_entr(view, mean).sum(-1) for view in views], 0)


def test_the_loss_is_symmetric_bounded_and_differentiable_in_every_view():
    views = np.random.default_rng(0).dirichlet([0.3] * 4, (3, 50)).astype("float32")
    loss = JensenShannon(reduction=None)
    for p, *others in (views, views[::-1]):
        np.testing.assert_allclose(loss(p, others), jensen_shannon(*views), atol=1e-5)
    np.testing.assert_allclose(loss(views[0], views[0]), 0, atol=1e-6)
    corners = tf.unstack(tf.eye(3)[:, None])
    with tf.GradientTape() as tape:
        tape.watch(corners)
        value = loss(corners[0], corners[1:])
    assert float(value[0]) == pytest.approx(np.log(3))
    assert all(
        np.isfinite(g).all() and np.any(g) for g in tape.gradient(value, corners)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("units", "activation", "loss"),
    [
        (3, None, LOGITS),
        (3, "softmax", "sparse_categorical_crossentropy"),
        (1, "sigmoid", "binary_crossentropy"),
    ],
)
def test_fit_minimizes_clean_cross_entropy_plus_twelve_divergences(
    units, activation, loss
):
    model, y = classifier(units, activation, inputs=units == 3), Y % max(units, 2)
    trainer = AugMixConsistency(model, invert())
    trainer.compile(
        keras.optimizers.SGD(0.0), loss, metrics=["accuracy"], jit_compile=True
    )
    history = trainer.fit(X, y, validation_data=(X, y), verbose=0).history
    clean, view = (np.asarray(model(x)) for x in (X, 255 - X))
    if activation is None:
        clean, view = special.softmax([clean, view], -1)
    if units == 1:
        clean, view = np.c_[1 - clean, clean], np.c_[1 - view, view]
    entropy = -np.log(clean[np.arange(12), y]).mean()
    total = entropy + 12 * jensen_shannon(clean, view, view).mean()
    assert trainer.jit_compile is True
    assert history["loss"] == pytest.approx([total], rel=1e-4)
    assert history["val_loss"] == pytest.approx([entropy], rel=1e-4)
    assert history["accuracy"] == pytest.approx([(clean.argmax(1) == y).mean()])


def test_a_step_descends_the_divergence_of_the_image_and_two_different_views():
    x, model = pixels(12, 2, 2, 1), linear_classifier(spy := Spy())
    kernel = Twin(model.weights[0])
    logs = stepped(AugMixConsistency(model, augment.GaussianNoise(60, seed=0)), x, Y)
    clean, first, second = np.split(spy.seen[-1], 3)
    assert (clean == x).all() and np.mean(
        (first != x) & (second != x) & (first != second)
    ) > 0.8

    def loss(kernel):
        views = [np.exp(log_chances(kernel, one)) for one in (x, first, second)]
        return np.mean(cross_entropies(kernel, x, Y) + 12 * jensen_shannon(*views))

    assert logs["loss"] == pytest.approx(kernel.descend(loss), rel=1e-4)
    kernel.check()


@pytest.mark.slow
def test_two_replicas_follow_the_gradient_through_all_three_views(strategy):
    def trained():
        keras.utils.set_random_seed(0)
        trainer = AugMixConsistency(classifier(), invert(), weight=2)
        trainer.compile(keras.optimizers.SGD(1.0), LOGITS)
        trainer.fit(X, Y, verbose=0)
        return trainer.model.get_weights()

    keras.utils.set_random_seed(0)
    model = classifier()
    with tf.GradientTape() as tape:
        p, q = (tf.nn.softmax(model(x)) for x in (X, 255 - X))
        kl = keras.losses.KLDivergence()
        loss = (
            LOGITS(Y, model(X))
            + 2 * (kl(p, (p + 2 * q) / 3) + 2 * kl(q, (p + 2 * q) / 3)) / 3
        )
    gradients = tape.gradient(loss, model.weights)
    with strategy.scope():
        replicated = trained()
    for actual, start, gradient in zip(
        replicated, model.weights, gradients, strict=True
    ):
        np.testing.assert_allclose(actual, start - gradient, atol=1e-5)


def test_an_output_of_unknown_meaning_is_refused():
    trainer = AugMixConsistency(classifier(), invert())
    trainer.compile("sgd", "mse")
    with pytest.raises(ValueError, match="needs a classifier"):
        trainer.fit(X, Y, verbose=0)


@pytest.mark.slow
def test_it_trains_in_half_precision_checkpoints_and_exports(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        trainer = AugMixConsistency(classifier())
        trainer.compile(keras.optimizers.Adam(0.01), LOGITS, jit_compile=True)
    finally:
        keras.config.set_dtype_policy("float32")
    save = keras.callbacks.ModelCheckpoint(tmp_path / "model.keras")
    losses = trainer.fit(X, Y, epochs=20, callbacks=[save], verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    np.save(tmp_path / "x.npy", X)
    script = """
import keras, keras_hidden, numpy as np
trainer = keras.saving.load_model("model.keras")
np.save("y.npy", trainer.model(np.load("x.npy")))
assert int(trainer.optimizer.iterations) == 20
"""
    python("-c", script, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), trainer.model(X))
    trainer.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(X.astype("float32")), trainer(X), atol=0.01)
