"""The contract for layers that mix labels. tests/augment/layers/ has more."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.contract import cases, kinds
from tests.support import assert_same_arrays, traced

each = cases.each(kinds.MixerCase)
# Each image is white in the channel of its class.
LABELS = np.arange(12) % 4
IMAGES = np.tile(np.eye(4, dtype="float32")[LABELS, None, None], (1, 6, 10, 1))


def model_of(case, **options):
    inputs = keras.Input((None, None, 4)), keras.Input((), dtype="int64")
    return keras.Model(inputs, case.make(**options)(*inputs))


@each
@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_1_4_labels_are_the_shares_of_the_pixels(case, policy):
    images, labels = case.make(dtype=policy)(IMAGES, LABELS)
    np.testing.assert_allclose(np.mean(images, (1, 2)), labels, atol=1e-6)
    assert np.min(np.max(labels, 1)) < 0.9


@each
@pytest.mark.parametrize("xla", [False, True], ids=["graph", "xla"])
def test_2_5_traced_for_unknown_sizes_equals_eager(case, xla):
    eager, model = model_of(case, seed=0), model_of(case, seed=0)
    specs = [tf.TensorSpec([None, None, None, 4]), tf.TensorSpec([None], tf.int64)]
    function = traced(lambda *xy: model(xy, training=True), specs, xla, model.variables)
    for count in (12, 1):
        data = IMAGES[:count], LABELS[:count]
        for actual, expected in zip(
            function(*data), eager(data, training=True), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-5)


@each
def test_3_6_a_reloaded_model_only_encodes_labels_at_inference(case, tmp_path):
    model_of(case).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert_same_arrays(model((IMAGES, LABELS)), (IMAGES, np.eye(4)[LABELS]))


@each
def test_5_channels_first_equals_channels_last(case):
    layer = case.make(seed=0, data_format="channels_first")
    images, labels = layer(np.moveaxis(IMAGES, -1, 1), LABELS)
    expected = case.make(seed=0)(IMAGES, LABELS)
    assert_same_arrays((np.moveaxis(images, 1, -1), labels), expected)


@each
def test_7_a_seed_repeats_a_run_and_nothing_else_shares_draws(case):
    # No shift pairs every image with one of its own class.
    labels = np.sort(LABELS)

    def two_steps(seed):
        layer = case.make(seed=seed)
        return [np.asarray(layer(IMAGES, labels)[1]).tobytes() for _ in range(2)]

    assert two_steps(5) == two_steps(5)
    assert len({*two_steps(5), *two_steps(6), *two_steps(None), *two_steps(None)}) == 8


@each
def test_8_replicas_draw_apart(case, strategy):
    with strategy.scope():
        model = model_of(case, seed=0)
    data = tf.constant(IMAGES), tf.constant(LABELS)
    step = tf.function(lambda: model(data, training=True)[1], autograph=False)
    assert not np.array_equal(*strategy.experimental_local_results(strategy.run(step)))
