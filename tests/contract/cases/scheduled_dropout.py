import functools

import keras
import numpy as np

import keras_hidden as kh
from keras_hidden.layers import ScheduledDropout
from tests.contract.kinds import CallbackCase, LayerCase


def dropped_or_rescaled(layer, x, y):
    np.testing.assert_allclose(y[y != 0], x[y != 0] / 0.75, rtol=1e-6)
    assert 0.15 < np.mean(y == 0) < 0.35


def whole_channels(layer, x, y):
    dropped_or_rescaled(layer, x, y)
    np.testing.assert_array_equal((y == 0).any(1), (y == 0).all(1))


def logs(rates):
    def check(model, x, history):
        np.testing.assert_allclose(history["dropout_rate"], rates, rtol=1e-6)

    return check


def tenths(step):
    return step / 10


def layers():
    return [ScheduledDropout(0.5), keras.layers.Dense(2)]


CASES = [
    LayerCase(
        export="layers.ScheduledDropout",
        make=functools.partial(ScheduledDropout, 0.25),
        shape=(5, 32),
        reference=dropped_or_rescaled,
        random=True,
        free_axes=(0,),
        masks=True,
        refusals=[
            (lambda: ScheduledDropout(1.0), "below 1.*rate=1.0"),
            (lambda: ScheduledDropout(0.5, noise_shape=(0, 1)), "noise_shape=0"),
            (lambda: ScheduledDropout(0.5, noise_shape=(1,), spatial=True), "spatial"),
            (lambda: ScheduledDropout(0.5, spatial=True)(np.ones((2, 3))), "rank 3"),
            (
                lambda: ScheduledDropout(0.5, noise_shape=(2,))(np.ones((2, 3))),
                "broadcasts",
            ),
        ],
    ),
    LayerCase(
        export="layers.ScheduledDropout",
        variant="spatial",
        make=functools.partial(ScheduledDropout, 0.25, spatial=True),
        shape=(5, 32),
        reference=whole_channels,
        random=True,
        free_axes=(0,),
        channels_first={"data_format": "channels_first"},
        refusals=[(lambda: ScheduledDropout(0.5, spatial="yes"), "spatial='yes'")],
    ),
    CallbackCase(
        export="callbacks.CurriculumDropout",
        make=lambda x: kh.callbacks.CurriculumDropout(),
        layers=layers,
        reference=logs(0.5 * (1 - np.exp(-10 / 6 * np.array([2, 5])))),
        refusals=[(lambda: kh.callbacks.CurriculumDropout(gamma=0), "gamma=0")],
    ),
    CallbackCase(
        export="callbacks.DropoutScheduler",
        make=lambda x: kh.callbacks.DropoutScheduler(tenths),
        layers=layers,
        reference=logs([0.2, 0.5]),
        refusals=[(lambda: kh.callbacks.DropoutScheduler(0.5), "fn=0.5")],
    ),
]
