import numpy as np
import pytest
import tensorflow as tf

from keras_hidden.layers import ScheduledDropout

ONES = np.ones((40, 10, 100), "float32")


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.9])
def test_it_drops_its_share_and_keeps_the_mean(rate):
    y = np.asarray(ScheduledDropout(rate)(ONES, training=True))
    assert np.mean(y == 0) == pytest.approx(rate, abs=0.006)
    np.testing.assert_allclose(y[y != 0], 1 / (1 - rate), rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "shared_axes"),
    [
        ({"noise_shape": (None, 1, None)}, {1}),
        ({"noise_shape": (100,)}, {0, 1}),
        ({"spatial": True}, {1}),
        ({"spatial": True, "data_format": "channels_first"}, {2}),
    ],
)
def test_the_mask_is_shared_along_just_the_axes_asked_for(options, shared_axes):
    y = np.asarray(ScheduledDropout(0.5, **options)(ONES, training=True))
    assert {axis for axis in range(3) if not np.ptp(y, axis).any()} == shared_axes


def test_setting_the_rate_reaches_a_compiled_function_without_a_new_trace():
    layer = ScheduledDropout(0.1)
    step = tf.function(lambda: layer(ONES, training=True), jit_compile=True)
    assert np.mean(step() == 0) == pytest.approx(0.1, abs=0.01)
    layer.rate = 0.6
    assert np.mean(step() == 0) == pytest.approx(0.6, abs=0.01)
    assert step.experimental_get_tracing_count() == 1
