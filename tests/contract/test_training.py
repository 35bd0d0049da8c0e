"""The contract for callbacks, and for functions that set a model's weights."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.contract import cases, kinds
from tests.support import assert_same_arrays, normal

each_function = cases.each(kinds.ModelFunctionCase)
each_callback = cases.each(kinds.CallbackCase)
X, Y = normal(40, 6, scale=3, mean=1), normal(40, 2, seed=1)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return X[16 * index :][:16], Y[16 * index :][:16]


class Subclassed(keras.Model):
    def __init__(self, stages):
        super().__init__()
        self.stages = stages

    def call(self, x):
        for stage in self.stages:
            x = stage(x)
        return x


def sequential(case):
    return keras.Sequential([keras.Input((6,)), *case.layers()])


def functional(case):
    inputs = keras.Input((6,))
    return keras.Model(inputs, Subclassed(case.layers()).call(inputs))


MODELS = {
    "functional": functional,
    "nested": lambda case: keras.Sequential([sequential(case)]),
    "subclassed": lambda case: Subclassed(case.layers()),
}
DATA = {
    "array": lambda: X,
    "tuple": lambda: (X, Y),
    "dataset": lambda: tf.data.Dataset.from_tensor_slices((X, Y)).batch(16),
    "py_dataset": Batches,
}


@each_function
@pytest.mark.parametrize("form", DATA)
def test_1_function_matches_its_reference_on_any_form_of_data(case, form):
    model = sequential(case)
    case.call(model, DATA[form]())
    case.reference(model, X)


@each_function
@pytest.mark.parametrize("kind", MODELS)
def test_1_function_matches_its_reference_on_any_kind_of_model(case, kind):
    model = MODELS[kind](case)
    case.call(model, X)
    case.reference(model, X)


@each_function
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_4_function_stays_finite_under_mixed_precision(case, policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = sequential(case)
    finally:
        keras.config.set_dtype_policy("float32")
    case.call(model, X)
    assert np.isfinite(np.asarray(model(X), "float32")).all()


@each_function
def test_5_10_function_refuses_a_frozen_model_and_leaves_it_alone(case):
    model = sequential(case)
    model.trainable = False
    before = model.get_weights()
    with pytest.raises(ValueError, match="frozen"):
        case.call(model, X)
    assert_same_arrays(model.get_weights(), before)


@each_function
def test_7_function_repeats_from_its_seed(case):
    first, second = sequential(case), sequential(case)
    second.set_weights(first.get_weights())
    case.call(first, X)
    case.call(second, X)
    assert_same_arrays(first.get_weights(), second.get_weights())


def fit(case, model, **options):
    model.compile(keras.optimizers.SGD(0.0), "mse", **options)
    history = model.fit(
        X, Y, batch_size=16, epochs=2, callbacks=[case.make(X)], verbose=0
    )
    case.reference(model, X, history.history)


@each_callback
@pytest.mark.parametrize(
    "kind",
    [pytest.param(k, marks=[pytest.mark.slow] * (k != "nested")) for k in MODELS],
)
def test_1_2_callback_matches_its_reference_in_a_compiled_fit(case, kind):
    model = MODELS[kind](case)
    fit(case, model, jit_compile=True)
    assert model.jit_compile is True


@pytest.mark.slow
@each_callback
def test_8_callback_keeps_replicas_equal(case, strategy):
    with strategy.scope():
        model = sequential(case)
        fit(case, model)
    for weight in model.weights:
        np.testing.assert_array_equal(
            *strategy.experimental_local_results(weight.value)
        )
