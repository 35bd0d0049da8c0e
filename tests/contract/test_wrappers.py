"""The contract for the models of `kh.training`."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.contract import cases, kinds
from tests.contract.test_copies import copied
from tests.contract.test_empty_and_nan import EMPTY, NAN, or_our_error
from tests.support import assert_same_arrays, pixels, python

WRAPPERS = {case.id: case for case in cases.ALL if isinstance(case, kinds.WrapperCase)}
# The last test here shows that the others refuse to train on JAX.
IS_MAIN_BACKEND = keras.backend.backend() == "tensorflow"
TRAINABLE = [name for name, c in WRAPPERS.items() if c.portable or IS_MAIN_BACKEND]
each_wrapper = cases.each(kinds.WrapperCase, lambda case: case.id in TRAINABLE)
X, Y = pixels(17, 8, 8, 3), np.arange(17) % 2

RELOAD = """
import sys, numpy as np, keras, keras_hidden
from tests.contract.test_wrappers import X, state
for folder in sys.argv[1:]:
    wrapper = keras.saving.load_model(folder + "/model.keras")
    np.savez(folder + "/reloaded.npz", wrapper(X), *state(wrapper))
"""


class Classifier(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.stages = stages()

    def call(self, x):
        return functools.reduce(lambda y, stage: stage(y), self.stages, x)


def stages():
    layers = keras.layers
    hidden = [layers.Flatten(), layers.Dense(4), layers.BatchNormalization()]
    return [layers.Rescaling(1 / 255), *hidden, layers.Dense(2, "softmax")]


def compiled(case, model=None, **options):
    keras.utils.set_random_seed(0)
    model = model or keras.Sequential([keras.Input((8, 8, 3)), *stages()])
    wrapper = case.make(model)
    assert not case.wraps or wrapper.model is model
    loss = "sparse_categorical_crossentropy" if case.wraps else None
    wrapper.compile(
        "adam", loss, metrics=["accuracy" if case.wraps else "mae"], **options
    )
    return wrapper


def fit(case, wrapper, count=17, **options):
    data = case.feed(wrapper, X[:count], Y[:count])
    logs = wrapper.fit(
        *data, batch_size=8, epochs=2, shuffle=False, verbose=0, **options
    ).history
    assert np.isfinite(list(logs.values())).all()
    return logs


def state(wrapper):
    optimizers = [
        value
        for layer in wrapper._flatten_layers()
        for value in vars(layer).values()
        if isinstance(value, keras.Optimizer)
    ]
    variables = [*wrapper.weights, *(v for one in optimizers for v in one.variables)]
    return [variable.numpy() for variable in variables]


@functools.cache
def trained(name):
    case = WRAPPERS[name]
    wrapper = compiled(case, jit_compile=True)
    validation = (X, Y) if case.wraps else case.feed(wrapper, X, Y)
    return wrapper, fit(
        case, wrapper, validation_data=validation, validation_batch_size=17
    )


@pytest.mark.slow
@each_wrapper
def test_2_6_9_fit_stays_compiled_and_validation_sees_the_plain_model(case):
    wrapper, logs = trained(case.id)
    assert wrapper.jit_compile is True
    metric = "accuracy" if case.wraps else "mae"
    assert {name for name in logs if "val_" in name} == {"val_loss", f"val_{metric}"}
    before = wrapper.get_weights()
    result = wrapper.predict(X, verbose=0)
    assert_same_arrays(wrapper.get_weights(), before)
    if case.wraps:
        np.testing.assert_allclose(result, wrapper.model(X), atol=1e-5)
        expected = -np.log(result[np.arange(17), Y]).mean()
        assert logs["val_loss"][-1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_3_all_reload_whole_in_a_new_process_and_export(tmp_path):
    for name in TRAINABLE:
        (tmp_path / name).mkdir()
        trained(name)[0].save(tmp_path / name / "model.keras")
    python("-W", "error::UserWarning", "-c", RELOAD, *tmp_path.iterdir())
    for name in TRAINABLE:
        wrapper = trained(name)[0]
        result, *arrays = np.load(tmp_path / name / "reloaded.npz").values()
        np.testing.assert_allclose(result, wrapper(X), atol=1e-4)
        assert sorted(a.tobytes() for a in arrays) == sorted(
            a.tobytes() for a in state(wrapper)
        )
        wrapper.export(
            tmp_path / "served",
            verbose=False,
            input_signature=[tf.TensorSpec((None, 8, 8, 3))],
        )
        served = tf.saved_model.load(tmp_path / "served")
        np.testing.assert_allclose(served.serve(X.astype("float32")), result, atol=1e-3)


@pytest.mark.slow
@each_wrapper
def test_4_it_stays_finite_in_half_precision_around_a_subclassed_model(case):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        wrapper = compiled(case, Classifier())
        fit(case, wrapper, 16)
    finally:
        keras.config.set_dtype_policy("float32")
    assert all(np.isfinite(weight).all() for weight in wrapper.get_weights())


@pytest.mark.slow
@each_wrapper
def test_7_a_seed_repeats_the_run_with_and_without_xla(case):
    logs = fit(case, compiled(case))
    assert logs["loss"] == pytest.approx(trained(case.id)[1]["loss"], rel=2e-3)


@pytest.mark.slow
@each_wrapper
def test_8_replicas_keep_equal_weights(case, strategy):
    with strategy.scope():
        wrapper = compiled(case)
    fit(case, wrapper, 16)
    # Keras averages moving statistics only when they are read.
    for weight in (w for w in wrapper.weights if "moving" not in w.name):
        np.testing.assert_array_equal(
            *strategy.experimental_local_results(weight.value)
        )


@pytest.mark.slow
def test_on_jax_each_trains_or_says_that_it_cannot():
    script = """
import pytest
from tests.contract.test_wrappers import WRAPPERS, compiled, fit
for case in WRAPPERS.values():
    if case.portable:
        print(case.id, *fit(case, compiled(case))["loss"])
    else:
        with pytest.raises(NotImplementedError, match="TensorFlow backend only"):
            fit(case, compiled(case))
"""
    lines = [
        line.split() for line in python("-c", script, KERAS_BACKEND="jax").splitlines()
    ]
    assert [line[0] for line in lines] == [n for n, c in WRAPPERS.items() if c.portable]
    assert all(float(second) != float(first) for _, first, second in lines)


@pytest.mark.slow
@each_wrapper
def test_10_it_takes_no_rows_and_carries_nan_through(case):
    wrapper = trained(case.id)[0]
    with or_our_error(EMPTY):
        assert len(wrapper(X[:0])) == 0
    with or_our_error(NAN):
        assert np.isnan(wrapper(np.full((2, 8, 8, 3), np.nan, "float32"))).any()


@pytest.mark.slow
@each_wrapper
def test_11_it_copies_and_pickles_after_training(case):
    wrapper = trained(case.id)[0]
    other = copied(wrapper)
    np.testing.assert_allclose(other(X), wrapper(X), atol=1e-4)
    assert_same_arrays(other.get_weights(), wrapper.get_weights())
