"""Point 11: a model serves one thread while others measure it or copy it.

A layer of the model hands over to the other thread, so the overlap is certain.
"""

import contextvars
import functools
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from tests.contract import exports
from tests.contract.exports import X, Y
from tests.support import assert_same_arrays

PENDING = contextvars.ContextVar("what the other thread is to do", default=())


def hand_over():
    while PENDING.get():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(PENDING.get().pop()).result(timeout=120)


def overlapped(first, second):
    """Runs all of `second`, in another thread, in the middle of `first`."""
    results = []
    token = PENDING.set([lambda: results.append(second())])
    try:
        return first(), results[0]
    finally:
        PENDING.reset(token)


@keras.saving.register_keras_serializable(package="tests")
class PausingCell(layers.SimpleRNNCell):
    """It pauses when its masks are drawn, and layers before it have added losses."""

    def call(self, sequence, states, training=False):
        hand_over()
        return super().call(sequence, states, training=training)

    def get_config(self):
        hand_over()
        return super().get_config()


def new_model():
    keras.utils.set_random_seed(0)
    stages = [
        layers.Dense(4, "relu", activity_regularizer="l2"),
        kh.layers.WeightNormalization(layers.Dense(4)),
        layers.Dropout(0.5, name="plain"),
        kh.layers.ScheduledDropout(0.5, name="scheduled"),
        layers.BatchNormalization(),
        layers.RNN(PausingCell(4, dropout=0.5), unroll=True),
        kh.layers.BatchRenormalization(),
        layers.Dense(2, "softmax"),
    ]
    model = keras.Sequential([keras.Input(X.shape[1:]), *stages])
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def serve(model):
    return [np.array(model(X)), np.array(model.losses)]


def sample(model, **options):
    return [kh.uncertainty.mc_predict(model, X, 2, 0, verbose=0, **options).mean]


def diagnose(model):
    rows = kh.diagnose(model, (X, Y)).layers
    return [row.output.sample for row in rows]


def monitor(model):
    callback = kh.callbacks.SignalMonitor((X, Y))
    callback.set_model(model)
    callback.on_epoch_end(0, logs := {})
    return list(logs.values())


def ensemble(model):
    twin = keras.Model(model.inputs, model.outputs[0])
    both = kh.uncertainty.Ensemble([model, twin])
    return [both.predict_uncertainty(X, verbose=0).mean]


USERS = {"SignalMonitor": monitor, "Ensemble": ensemble} | {
    name: lambda model, name=name: exports.call(name, model=model)
    for name, value in exports.CALLED.items()
    if "model" in exports.parameters(name) and not isinstance(value, type)
}


@pytest.fixture(scope="module")
def model():
    return new_model()


@pytest.fixture(scope="module")
def untouched():
    """No test sets its weights."""
    return new_model()


@pytest.mark.parametrize("name", USERS)
def test_a_model_serves_in_the_middle_of_any_function(name, model):
    expected = serve(model)
    use = functools.partial(USERS[name], model)
    assert_same_arrays(overlapped(use, lambda: serve(model))[1], expected)


@pytest.mark.slow
@pytest.mark.parametrize("use", [sample, diagnose])
def test_a_training_call_keeps_its_masks_and_losses_beside_a_function(use):
    def step(model):
        return [np.array(model(X, training=True)), np.array(model.losses)]

    expected, model = step(new_model()), new_model()
    assert_same_arrays(overlapped(lambda: step(model), lambda: use(model))[0], expected)


PAIRS = {
    "mc_predict, predict": (sample, lambda model: [model.predict(X, verbose=0)]),
    "diagnose, mc_predict": (diagnose, sample),
    "mc_predict of other layers": (sample, functools.partial(sample, layers="plain")),
}


@pytest.mark.slow
@pytest.mark.parametrize("pair", PAIRS)
def test_two_functions_at_once_give_what_each_gives_alone(pair, untouched):
    # A new model has the same weights, and has not been traced yet.
    shared = new_model()
    results = overlapped(*(functools.partial(use, shared) for use in PAIRS[pair]))
    for result, use in zip(results, PAIRS[pair], strict=True):
        assert_same_arrays(result, use(untouched))
