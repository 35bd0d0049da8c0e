"""Point 10: empty input gives an empty result and NaN shows, or our error says so."""

import contextlib
import re
import traceback
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from tests.contract import cases, exports, kinds, test_mixers
from tests.contract.exports import IMAGES, X, Y, call

EMPTY = r"empty|no rows|no larger than the input|too small|shape=\(0,"
NAN = "NaN|not finite"


@contextlib.contextmanager
def or_our_error(pattern):
    """Lets an error pass if this package raised it, and it says what is wrong."""
    keras.config.disable_traceback_filtering()
    try:
        yield
    except ValueError as error:
        if "/keras_hidden/" not in traceback.extract_tb(error.__traceback__)[-1][0]:
            raise
        assert pytest.ExceptionInfo.from_exception(error).match(pattern)
    finally:
        keras.config.enable_traceback_filtering()


def assert_shows_nan(compute):
    """The result holds NaN. The 256 levels of a pixel op cannot, so that warns."""
    with or_our_error(NAN), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        has_nan = np.isnan(compute()).any()
        assert has_nan or any("contain NaN" in str(one.message) for one in caught)


def assert_finite_state(layer):
    assert all(np.isfinite(weight).all() for weight in layer.get_weights())


def empty_batches(case):
    x = case.batch()
    return [x[:0], x[:, :0]] if 0 in case.free_axes else [x[:0]]


def built(case):
    shape = [None if i in case.free_axes else n for i, n in enumerate(case.shape)]
    inputs = keras.Input(shape, dtype=case.batch().dtype.name)
    return keras.Model(inputs, case.new()(inputs))


@cases.each(kinds.LayerCase)
def test_a_layer_takes_no_rows_and_rows_of_no_length(case):
    model = case.new()
    for empty in empty_batches(case):
        for training in (True, False):
            with or_our_error(EMPTY):
                y = np.asarray(model(empty, training=training))
                assert len(y) == len(empty) and np.isfinite(y).all()
                assert np.isfinite(model.losses).all()
    assert_finite_state(model)


@pytest.mark.slow
@cases.each(kinds.LayerCase)
def test_so_does_its_graph(case):
    model, x = built(case), case.batch()
    spec = tf.TensorSpec(model.input.shape, x.dtype)
    step = tf.function(lambda x: model(x, training=True), [spec], autograph=False)
    for empty in empty_batches(case):
        try:
            assert len(step(empty)) == len(empty)
        except tf.errors.InvalidArgumentError as error:
            assert re.search(f"assertion failed.*({EMPTY})", error.message)
    assert_finite_state(model)


@cases.each(kinds.LayerCase, lambda case: case.batch().dtype.kind == "f")
def test_a_layer_carries_nan_through_and_keeps_it_out_of_its_state(case):
    model, x = case.new(), case.batch()
    x[0] = np.nan
    assert_shows_nan(lambda: model(x, training=True)[0])
    if case.export.startswith("layers."):
        x = case.batch()
        x[(0,) * x.ndim] = np.nan
        assert np.isnan(model(x)[0]).any()
    assert_finite_state(model)


@cases.each(kinds.MixerCase)
def test_a_mixer_takes_no_rows_and_carries_nan_through(case):
    images, labels = test_mixers.IMAGES, test_mixers.LABELS
    with or_our_error(EMPTY):
        assert [len(part) for part in case.make()(images[:0], labels[:0])] == [0, 0]
    with or_our_error(NAN):
        assert np.isnan(case.make()(images * np.nan, labels)[0]).all()


@cases.each(kinds.KernelCase)
def test_a_kernel_takes_no_images_and_carries_nan_through(case):
    with or_our_error(EMPTY):
        assert len(case.call(IMAGES[:0])) == 0
    assert_shows_nan(lambda: case.call(np.full((2, 8, 8, 3), np.nan, "float32")))


@cases.each(kinds.ValueCase, lambda case: callable(case.make()))
def test_an_initializer_a_regularizer_or_a_loss_takes_nothing_and_nan(case):
    value, none, nan = (
        case.make(),
        np.ones((0, 2), "float32"),
        np.float32([[np.nan, 1]]),
    )
    if isinstance(value, keras.Initializer):
        for shape in [(0, 0), (0, 6), (6, 0)]:
            with or_our_error("shape="):
                assert value(shape).shape == shape
    elif isinstance(value, keras.Loss):
        assert np.sum(value(none, none)) == 0
        assert np.isnan(value(nan, nan))
    else:
        with or_our_error("shape"):
            assert value(none) == 0
        assert np.isnan(value(nan[0]))


def with_data(name, data):
    """Calls a function, or starts a callback."""
    if name == "uncertainty.bagging":
        return call(name, data=data, build_model=exports.model, seed=0, verbose=0)
    if name in ("compare", "improve"):
        return call(name, data=data, build_model=exports.model, epochs=1, verbose=0)
    result = call(name, data=data)
    if isinstance(result, keras.callbacks.Callback):
        result.set_model(exports.shared_model())
        result.set_params({})
        result.on_train_begin()
        result.on_epoch_begin(0)
    return result


def inputs_for(name):
    return IMAGES.astype("float32") if name.startswith("search") else X.copy()


@exports.taking("data")
def test_empty_data_is_refused(name):
    x = inputs_for(name)
    dataset = tf.data.Dataset.from_tensor_slices((x, Y)).batch(8).take(0)
    for data in [(x[:0], Y[:0]), (x[:, :0], Y), dataset, iter([])]:
        with or_our_error(EMPTY):
            with_data(name, data)
            pytest.fail(f"It took {data!r}")


@exports.taking("data")
def test_nan_in_data_is_named(name):
    if name == "improve":
        pytest.skip("It drops or fills them, as tests/advice/test_improve.py shows.")
    x = inputs_for(name)
    x[-1, 0, 0] = np.nan
    with or_our_error(NAN):
        result = with_data(name, (x, Y))
        if isinstance(result, kh.advice.Report):
            assert "NaN" in result.findings[0].message
        else:
            # Its draws do not depend on the data.
            assert name == "prefit.reinitialize"


@exports.taking("y_true", "prediction")
def test_a_metric_refuses_what_is_empty_or_nan(name):
    with pytest.raises(ValueError, match=EMPTY):
        call(name, y_true=[], prediction=[])
    passes = kh.uncertainty.Prediction(
        "regression", *np.full((2, 2), np.nan), None, None
    )
    for y, p in [([0, np.nan], [0.5, 0.5]), ([0, 1], [0.5, np.nan]), ([0, 1], passes)]:
        with pytest.raises(ValueError, match=NAN):
            call(name, y_true=y, prediction=p)


@exports.taking("x", "y")
def test_a_table_that_is_empty_or_has_nan_gives_a_result_or_says_so(name):
    with or_our_error(EMPTY):
        assert len(call(name, x=X[:0, 0], y=Y[:0])[0]) == 0
    x = X[:, 0].copy()
    x[-1, 0] = np.nan
    with or_our_error(NAN):
        result = call(name, x=x)
        batches = result if isinstance(result, tf.data.Dataset) else [result]
        assert any(np.isnan(batch[0]).any() for batch in batches)


@pytest.mark.parametrize(
    "name",
    [n for n, v in exports.CALLED.items() if n[:4] == "text" and hasattr(v, "stream")],
)
def test_a_text_without_words_stays_so(name):
    augmenter = call(name)
    with or_our_error(EMPTY):
        assert list(augmenter([], 1)) == []
    with or_our_error(EMPTY):
        assert set(augmenter("", 1)) <= {""}


@pytest.mark.parametrize("name", ["uncertainty.Ensemble", "regularizers.TiedModel"])
def test_a_model_around_others_takes_no_rows_and_carries_nan_through(name):
    model = call(name)
    assert model(X[:0]).shape == (0, 2)
    assert np.isnan(model(X * np.nan)).all()
