"""The contract for one layer at a time."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.contract import cases, kinds
from tests.support import assert_same_arrays, op_types, traced

each = cases.each(kinds.LayerCase)
# The run on JAX takes the quick tests, and has no other graph than XLA's.
SLOW_ON_TENSORFLOW = [pytest.mark.slow] * (keras.backend.backend() == "tensorflow")


def model_of(case, shape=None, **options):
    """The layer in a model, with the same weights every time."""
    keras.utils.set_random_seed(0)
    dtype = case.batch().dtype.name
    inputs = keras.Input(shape or case.shape, dtype=dtype)
    return keras.Model(inputs, case.new(**options)(inputs))


def trained_output(model, x):
    return np.asarray(model(x, training=True))


def assert_close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=tolerance)


@each
def test_1_matches_an_independent_reference(case):
    model, x = model_of(case), case.batch()
    case.reference(model.layers[-1], x, trained_output(model, x))


@each
@pytest.mark.parametrize(
    "xla", [False, pytest.param(True, marks=SLOW_ON_TENSORFLOW)], ids=["graph", "xla"]
)
@pytest.mark.slow
def test_2_5_traced_for_unknown_sizes_equals_eager(case, xla):
    shape = [None if i in case.free_axes else n for i, n in enumerate(case.shape)]
    larger = tuple(n + 3 * (i in case.free_axes) for i, n in enumerate(case.shape))
    eager, model = model_of(case, shape), model_of(case, shape)
    specs = [tf.TensorSpec([None, *shape], case.batch().dtype)]
    function = traced(lambda x: model(x, training=True), specs, xla, model.variables)
    batches = [case.batch(), case.batch(seed=1)]
    for x in batches if xla else [*batches, case.batch(1), case.batch(2, larger)]:
        assert_close(function(x), trained_output(eager, x), case.tolerance)
    if keras.backend.backend() == "tensorflow":
        graph = function.get_concrete_function().graph
        assert not [
            op for op in op_types(graph) if "PyFunc" in op or "KerasHidden" in op
        ]


@each
def test_3_config_survives_json(case):
    def saved(layer):
        return json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))

    config = saved(layer := case.new())
    # Keras's `RNN` takes the cell out of the config that it is given.
    given = saved(layer) if type(layer) is keras.layers.RNN else config
    assert saved(keras.saving.deserialize_keras_object(given)) == config


@each
@pytest.mark.parametrize(
    "policy", ["mixed_float16", pytest.param("mixed_bfloat16", marks=pytest.mark.slow)]
)
def test_4_mixed_precision_stays_finite_with_float32_state(case, policy):
    model, x = model_of(case, dtype=policy), case.batch()
    for training in (True, False):
        assert np.isfinite(np.array(model(x, training=training), "float32")).all()
    assert not [w.path for w in model.weights if w.dtype in ("float16", "bfloat16")]


@pytest.mark.slow
@cases.each(kinds.LayerCase, lambda case: case.export.startswith("augment."))
def test_4_float64_data_is_augmented_as_float32_is(case):
    x = case.batch()
    result = np.asarray(case.new()(x.astype("float64")))
    # JAX has no 64-bit floats unless asked.
    is_wide = case.keeps_dtype and keras.backend.backend() != "jax"
    assert result.dtype == ("float64" if is_wide else "float32")
    assert_close(result, case.new()(x), 0.01)


@cases.each(kinds.LayerCase, lambda case: case.channels_first is not None)
@pytest.mark.slow
def test_5_channels_first_equals_channels_last(case):
    x = case.batch()
    first = np.moveaxis(x, -1, 1)
    result = trained_output(
        model_of(case, first.shape[1:], **case.channels_first), first
    )
    assert_close(np.moveaxis(result, 1, -1), trained_output(model_of(case), x))


@cases.each(kinds.LayerCase, lambda case: case.masks)
def test_5_padding_reaches_neither_outputs_nor_statistics(case):
    results = []
    for padding in (-7.0, 900.0):
        keras.utils.set_random_seed(0)
        x = case.batch()
        x[:3, -2:] = padding
        layer = case.new()
        masked = keras.layers.Masking(padding)(x)
        unmasked = masked._keras_mask
        # `Masking` zeroes what it masks, which would hide a leak.
        x = tf.constant(x)
        x._keras_mask = unmasked
        y = np.asarray(layer(x, training=True))
        real = y[np.asarray(unmasked)] if y.shape[:2] == x.shape[:2] else y
        results.append([real, *layer.get_weights()])
    for first, second in zip(*results, strict=True):
        assert_close(first, second)


@each
def test_5_frozen_layer_keeps_its_weights_in_training(case):
    model = model_of(case, trainable=False)
    before = model.get_weights()
    trained_output(model, case.batch())
    assert not model.trainable_weights
    assert_same_arrays(model.get_weights(), before)


@each
def test_6_inference_is_deterministic_and_changes_nothing(case):
    model, x = model_of(case), case.batch()
    before = [variable.numpy() for variable in model.variables]
    np.testing.assert_array_equal(model(x), model(x, training=False))
    assert_same_arrays([variable.numpy() for variable in model.variables], before)


@cases.each(kinds.LayerCase, lambda case: case.random)
@pytest.mark.slow
def test_7_a_seed_repeats_a_run_and_nothing_else_shares_draws(case):
    x = case.batch(200) if case.mixes_examples else np.repeat(case.batch(1), 24, axis=0)
    weights = model_of(case).get_weights()

    def two_steps(seed):
        inputs = keras.Input(case.shape, dtype=x.dtype.name)
        model = keras.Model(inputs, case.make(seed=seed)(inputs))
        model.set_weights(weights)
        return trained_output(model, x), trained_output(model, x)

    first, second = two_steps(5)
    assert_same_arrays(two_steps(5), (first, second))
    others = [second, two_steps(6)[0], two_steps(None)[0], two_steps(None)[0]]
    assert len({y.tobytes() for y in [first, *others]}) == 5
    if case.draws_per_example:
        assert len(np.unique(first, axis=0)) > 1
