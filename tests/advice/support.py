"""A small task with a real relation, and ways to ask about it."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import keras_hidden as kh

SPARSE = "sparse_categorical_crossentropy"
_random = np.random.default_rng(0)
X = _random.normal(size=(600, 8)).astype("float32")
_SCORES = X @ _random.normal(size=(8, 4)).astype("float32")
Y, TARGET = _SCORES.argmax(1), _SCORES[:, 0] / _SCORES[:, 0].std()
YES = (TARGET > 0).astype("float32")
TRAIN, VALID = (X[:480], Y[:480]), (X[480:], Y[480:])


def net(units=4, last="softmax", loss=SPARSE, optimizer="adam", hidden=(), **options):
    stages = [layers.Dense(16, "relu"), *hidden, layers.Dense(units, last)]
    model = keras.Sequential([keras.Input(options.pop("shape", (8,))), *stages])
    model.compile(optimizer, loss, **options)
    return model


def batches(*arrays, size=32):
    return tf.data.Dataset.from_tensor_slices(arrays).batch(size)


def diagnose(*arguments, **options):
    return kh.diagnose(*arguments, verbose=0, **options)


def problems(*arguments, **options):
    return [finding.problem for finding in diagnose(*arguments, **options).findings]


def only(problem, *arguments, **options):
    report = diagnose(*arguments, **options)
    assert [finding.problem for finding in report.findings] == [problem], report
    return report.findings[0]


def run(finding, **names):
    """What these names stand for after the finding's line."""
    assert not finding.fix.startswith("#"), finding
    scope = {**names, "kh": kh, "keras": keras, "np": np}
    exec(finding.fix, scope)
    return [scope[name] for name in names]


def accuracy(model, x=X, y=Y):
    return np.mean(np.argmax(model(x), -1) == y)
