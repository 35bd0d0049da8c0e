import keras
import numpy as np
from keras import layers

import keras_hidden as kh
from keras_hidden import retrofit
from tests.contract.kinds import CallbackCase, FunctionCase
from tests.support import normal

X = normal(40, 3, scale=50, mean=20)


def model():
    """It sums its inputs, at inference."""
    dense = layers.Dense(1, kernel_initializer="ones")
    stages = [dense, layers.BatchNormalization(epsilon=1e-9), layers.Dropout(0.5)]
    return keras.Sequential([keras.Input((3,)), *stages])


def retrofitted(name, call, refusal, message, expected=X):
    return FunctionCase(
        export=f"retrofit.{name}",
        call=lambda: [np.asarray(call(getattr(retrofit, name))(X))[:, 0]],
        reference=lambda y: np.testing.assert_allclose(
            y[0], expected.sum(1), atol=1e-3
        ),
        refusals=[(lambda: refusal(getattr(retrofit, name)), message)],
    )


def range_test(**options):
    summing = keras.Sequential([keras.Input((3,)), model().layers[0]])
    summing.compile("adam", "mse")
    return kh.find_learning_rate(summing, (X, 0 * X[:, 0]), verbose=0, **options)


def after_reset():
    changed = model()
    changed.set_weights([weight + 1 for weight in changed.get_weights()])
    kh.prefit.reset(changed)
    return changed


def logs_each_epoch(model, x, history):
    expected = np.std(x @ model.get_weights()[0])
    np.testing.assert_allclose(history["only/deviation"], [expected] * 2, rtol=1e-4)


CASES = [
    retrofitted(
        "replace_dropout", lambda f: f(model()), lambda f: f("net"), "a Keras model"
    ),
    retrofitted(
        "replace_normalization",
        lambda f: f(model(), "renorm"),
        lambda f: f(model(), "grup"),
        "mean 'group'",
    ),
    retrofitted(
        "freeze_batch_norm",
        lambda f: f(model()),
        lambda f: f(model(), where=layers.Dense),
        "no batch normalization",
    ),
    retrofitted(
        "wrap",
        lambda f: f(model(), kh.layers.DropConnect),
        lambda f: f(model(), layers.TimeDistributed),
        "a wrapper class",
    ),
    retrofitted(
        "fold",
        lambda f: f(retrofit.wrap(model(), kh.layers.WeightNormalization)),
        lambda f: f(model()),
        "no kernel wrapper",
    ),
    retrofitted(
        "add_regularizer", lambda f: f(model(), "l1"), lambda f: f(model(), 1e-4), "L2"
    ),
    retrofitted(
        "add_dropout",
        lambda f: f(model(), 0.5, layers=layers.Dense, verbose=0),
        lambda f: f(model(), 0.5),
        "no place for dropout",
    ),
    retrofitted(
        "add_normalization",
        lambda f: f(model(), "batch", layers=layers.Dense, verbose=0),
        lambda f: f(model(), "bach"),
        "mean 'batch'",
        X / np.sqrt(1 + 1e-3),
    ),
    retrofitted(
        "normalize_inputs",
        lambda f: f(model(), X),
        lambda f: f(model(), 0 * X),
        "constant",
        (X - X.mean(0)) / X.std(0),
    ),
    FunctionCase(
        export="diagnose",
        call=lambda: [kh.diagnose(model(), X).findings[0].numbers["deviation"]],
        reference=lambda found: np.testing.assert_allclose(found, X.std(), rtol=1e-5),
        refusals=[
            (lambda: kh.diagnose(model(), X, [0.5, 0.4]), "what `fit` returned"),
            (lambda: kh.diagnose(model(), 0 * X), "constant"),
        ],
    ),
    FunctionCase(
        export="find_learning_rate",
        call=lambda: [range_test(steps=10, batch_size=40).losses[:1]],
        reference=lambda found: np.testing.assert_allclose(
            found[0], np.mean(X.sum(1) ** 2), rtol=1e-5
        ),
        refusals=[
            (lambda: range_test(rates=(1, 0.1)), "rates"),
            (lambda: kh.find_learning_rate(model(), (X, X)), "a compiled model"),
        ],
    ),
    FunctionCase(
        export="prefit.reset",
        call=lambda: [np.asarray(after_reset()(X))[:, 0]],
        reference=lambda y: np.testing.assert_allclose(y[0], X.sum(1), atol=1e-3),
        refusals=[(lambda: kh.prefit.reset(keras.Sequential()), "no layer to init")],
    ),
    FunctionCase(
        export="recommend",
        call=lambda: [np.array(kh.recommend("slow_learning", model()).technique)],
        reference=lambda found: np.testing.assert_equal(found, ["Batch normalization"]),
        refusals=[(lambda: kh.recommend("overfit", "dense"), "mean 'overfitting'")],
    ),
    CallbackCase(
        export="callbacks.SignalMonitor",
        make=lambda x: kh.callbacks.SignalMonitor(x, samples=len(x)),
        layers=lambda: [layers.Dense(2, name="only")],
        reference=logs_each_epoch,
        refusals=[(lambda: kh.callbacks.SignalMonitor(X, samples=1), "samples=1")],
    ),
]
