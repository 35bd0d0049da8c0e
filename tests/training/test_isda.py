import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import special

import keras_hidden as kh
from keras_hidden.training import ISDA
from tests.support import normal
from tests.training.planted import Twin, stepped

X, Y = normal(22, 4, mean=1) @ normal(4, 4, seed=1), np.arange(22) % 3
LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def sequential(*stages):
    return keras.Sequential([keras.Input((4,)), *stages])


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.head, self.first = layers.Dense(3), layers.Identity()

    def call(self, x):
        return self.head(self.first(x))


def covariances(x, y, form, classes=3):
    full = np.zeros((classes, 4, 4))
    for label in set(y):
        full[label] = np.cov(x[y == label].T, bias=True)
    return full if form == "full" else full * np.eye(4)


def expected_loss(kernel, bias, y, form, strength):
    gaps = kernel.T - kernel.T[y][:, None]
    spread = covariances(X, y, form, len(bias))[y]
    logits = (
        X @ kernel
        + bias
        + strength / 2 * np.einsum("njd,nde,nje->nj", gaps, spread, gaps)
    )
    return -special.log_softmax(logits, 1)[np.arange(len(y)), y].mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "loss", "form"),
    [
        (lambda: sequential(layers.Dense(3)), LOGITS, "full"),
        (lambda: sequential(layers.Dense(200)), LOGITS, "full"),
        (
            lambda: sequential(layers.Dense(3, "softmax")),
            "sparse_categorical_crossentropy",
            "diagonal",
        ),
        (
            lambda: sequential(sequential(layers.Dense(3)), layers.Softmax()),
            "categorical_crossentropy",
            "full",
        ),
        (lambda: sequential(layers.Dense(1, "sigmoid")), "binary_crossentropy", "full"),
        (
            lambda: sequential(kh.layers.WeightNormalization(layers.Dense(3))),
            LOGITS,
            "full",
        ),
        (Subclassed, LOGITS, "diagonal"),
    ],
)
def test_the_loss_is_the_papers_bound_and_metrics_see_plain_logits(make, loss, form):
    ids = Y % 2 if loss == "binary_crossentropy" else Y
    y = np.eye(3)[Y] if loss == "categorical_crossentropy" else ids
    trainer = ISDA(model := make(), 3.0, covariance=form)
    trainer.compile(
        keras.optimizers.SGD(0.0), loss, metrics=["accuracy"], jit_compile=True
    )
    logs = trainer.fit(X, y, epochs=3, validation_data=(X, y), verbose=0).history
    assert trainer.jit_compile is True

    # The logits are linear in the inputs, up to a constant per row.
    outputs = np.asarray(model(np.eye(5, 4, dtype="float32")), "float64")
    outputs = np.c_[1 - outputs, outputs] if outputs.shape[1] == 1 else outputs
    *rows, bias = outputs if loss is LOGITS else np.log(outputs)
    expected = [expected_loss(rows - bias, bias, ids, form, s) for s in (0, 1, 2)]
    assert logs["loss"] == pytest.approx(expected, rel=1e-3)
    assert logs["val_loss"] == pytest.approx(expected[:1] * 3, rel=1e-3)
    assert logs["accuracy"] == pytest.approx(logs["val_accuracy"])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["full", "diagonal"])
def test_streamed_covariances_are_the_populations_on_one_or_two_replicas(
    form, strategy
):
    weights = 1.0 * (np.arange(22) != 5)
    expected = covariances(X[weights > 0], Y[weights > 0], "full")
    for scope in (tf.distribute.get_strategy(), strategy):
        with scope.scope():
            trainer = ISDA(sequential(layers.Dense(3)), covariance=form)
            trainer.compile("sgd", LOGITS)
        trainer.fit(X, Y, sample_weight=weights, batch_size=6, epochs=2, verbose=0)
        wanted = expected if form == "full" else expected.diagonal(0, 1, 2)
        np.testing.assert_allclose(trainer.covariances, wanted, atol=1e-4)


@pytest.mark.parametrize("form", ["full", "diagonal"])
def test_every_layer_descends_the_bound_with_the_covariances_held_constant(form):
    model = sequential(layers.Dense(4, use_bias=False), layers.Dense(3))
    twins = [Twin(weight) for weight in model.weights]
    hidden, kernel, bias = (twin.value for twin in twins)
    stepped(ISDA(model, 2.0, covariance=form), X, Y, loss=LOGITS)
    spreads = covariances(X @ hidden, Y, form)[Y]

    def bound(hidden, kernel, bias):
        gaps = kernel.T - kernel.T[Y][:, None]
        shift = np.einsum("njd,nde,nje->nj", gaps, spreads, gaps)
        logs = special.log_softmax(X @ hidden @ kernel + bias + shift, 1)
        return -logs[np.arange(22), Y].mean()

    twins[0].descend(lambda w: bound(w, kernel, bias))
    twins[1].descend(lambda w: bound(hidden, w, bias))
    twins[2].descend(lambda w: bound(hidden, kernel, w))
    for twin in twins:
        twin.check(1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sequential(
            layers.Dense(3), layers.BatchNormalization(), layers.Softmax()
        ),
        lambda: sequential(layers.Dense(3, "relu")),
        lambda: sequential(layers.Reshape((2, 2)), layers.Dense(3)),
        lambda: sequential(layers.Softmax()),
    ],
)
def test_another_ending_is_refused_at_construction(make):
    with pytest.raises(ValueError, match="ends in a Dense layer"):
        ISDA(make())


def test_misuse_that_would_train_something_else_is_named():
    trainer = ISDA(sequential(layers.Dense(3, "sigmoid")))
    trainer.compile("sgd", "binary_crossentropy")
    with (
        pytest.raises(ValueError, match="one class per example"),
        pytest.warns(match="single epoch"),
    ):
        trainer.fit(X, np.eye(3)[Y], verbose=0)
    wide = keras.Sequential([keras.Input((2048,)), layers.Dense(1000)])
    with pytest.raises(ValueError, match="17 GB"):
        ISDA(wide, covariance="full")
    assert ISDA(wide).covariances.shape == (1000, 2048)
