"""Point 11: every object copies and pickles, and then behaves alike."""

import copy
import dataclasses
import functools
import itertools
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from keras_hidden.callbacks import _copying
from tests.contract import cases, exports, kinds, test_mixers, test_training
from tests.contract.exports import INVERT, X, Y
from tests.support import assert_same_arrays


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def copied(value):
    """Both ways, one after the other."""
    result = pickled(copy.deepcopy(value))
    assert type(result) is type(value) and result is not value
    return result


@pytest.mark.slow
@cases.each(kinds.LayerCase)
def test_a_layer_keeps_its_weights_and_its_seed(case):
    layer, x = case.new(), case.batch()
    layer(keras.Input(case.shape, dtype=x.dtype.name))
    for weight in layer.trainable_weights:
        weight.assign(weight + 0.1)
    other = copied(layer)
    assert_same_arrays(other.get_weights(), layer.get_weights())
    np.testing.assert_array_equal(other(x, training=True), layer(x, training=True))


@cases.each(kinds.MixerCase)
def test_a_mixer_keeps_its_seed(case):
    layer, data = case.make(seed=0), (test_mixers.IMAGES, test_mixers.LABELS)
    assert_same_arrays(copied(layer)(*data), layer(*data))


@cases.each(kinds.ValueCase)
def test_a_value_still_matches_its_reference(case):
    case.reference(copied(case.make()))


def linear_model():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", run_eagerly=True)
    return model


@functools.cache
def bagged():
    return kh.uncertainty.bagging(linear_model, (X[:, 0], Y), 2, verbose=0)


def trial():
    return kh.search.Trial(0, 0, INVERT, accuracy=0.5)


@functools.cache
def improved():
    options = {"epochs": 1, "trials": 6, "seed": 0, "verbose": 0}
    return kh.improve(linear_model, (X[:, 0], Y), **options)


# Gives an object of each type that is only returned.
RESULTS = {
    "advice.Finding": lambda: exports.call("diagnose", data=X + 99).findings[0],
    "advice.Improvement": improved,
    "advice.RangeTest": lambda: exports.call("find_learning_rate"),
    "advice.Recommendation": lambda: exports.call("recommend"),
    "advice.Report": lambda: exports.call("diagnose"),
    "augment.Augmentation": kh.augment.RandomFlip,
    "prefit.Report": lambda: exports.call("prefit.lsuv"),
    "prefit.Row": lambda: exports.call("prefit.reinitialize")[0],
    "search.Comparison": lambda: improved().comparison,
    "search.Outcome": lambda: improved().comparison["baseline"],
    "search.Result": lambda: kh.search.Result(INVERT, (trial(),), "auto_augment"),
    "search.Trial": trial,
    "uncertainty.Conformal": lambda: exports.call("uncertainty.conformal"),
    "uncertainty.OutOfBag": lambda: bagged().out_of_bag,
    "uncertainty.Prediction": lambda: exports.call("uncertainty.mc_predict"),
    "uncertainty.RiskCoverage": lambda: exports.call("uncertainty.risk_coverage"),
}
OWN_TESTS = (kinds.LayerCase, kinds.MixerCase, kinds.ValueCase, kinds.CallbackCase)
OTHER_CLASSES = sorted(
    {name for name, value in exports.EXPORTS.items() if isinstance(value, type)}
    - {case.export for case in cases.ALL if isinstance(case, OWN_TESTS)}
    - exports.DOWNLOADS
    # test_wrappers.py copies these after training.
    - {case.export for case in cases.ALL if isinstance(case, kinds.WrapperCase)}
)


def behaviour(value):
    if isinstance(value, keras.Model):
        return np.array(value(X))
    if isinstance(value, keras.Layer):
        return value.get_config()
    if isinstance(value, kh.augment.ImageFiles):
        return list(kh.augment.Resize(4).stream(value).as_numpy_iterator())
    if isinstance(value, kh.text.EDA | kh.text.BackTranslation):
        return value("One, two, three and four.", 2)
    fields = vars(value).values() if dataclasses.is_dataclass(value) else ()
    return repr(value), [one for one in fields if isinstance(one, np.ndarray)]


@pytest.mark.parametrize("name", OTHER_CLASSES)
@pytest.mark.slow
def test_any_other_object_behaves_alike(name):
    value = RESULTS[name]() if name in exports.RETURNED else exports.call(name)
    assert isinstance(value, exports.EXPORTS[name])
    np.testing.assert_equal(behaviour(copied(value)), behaviour(value))


def test_an_ensemble_keeps_its_out_of_bag_scores():
    ensemble = bagged()
    assert copied(ensemble).out_of_bag.scores == ensemble.out_of_bag.scores


def test_a_report_leaves_out_the_layers_that_it_measured():
    class Unregistered(keras.layers.Dense):
        pass

    report = kh.diagnose(keras.Sequential([Unregistered(2)]), X)
    assert copied(report).table() == report.table()


def fit(case, callback, run_eagerly=False):
    keras.utils.set_random_seed(0)
    model, x, y = test_training.sequential(case), test_training.X, test_training.Y
    model.compile(keras.optimizers.SGD(0.0), "mse", run_eagerly=run_eagerly)
    logs = model.fit(
        x, y, 16, epochs=1 if run_eagerly else 2, callbacks=[callback], verbose=0
    )
    return model, x, logs.history


@pytest.mark.slow
@cases.each(kinds.CallbackCase)
def test_a_callback_behaves_alike_before_and_after_a_fit(case):
    original = case.make(test_training.X)
    callback = copied(original)
    case.reference(*fit(case, callback))
    other = copied(callback)
    assert other.model is None
    assert fit(case, other, True)[2] == fit(case, callback, True)[2]


def stream():
    return kh.augment.GaussianNoise(1.0, seed=0).stream((X, Y), batch_size=8)


def generator():
    return ((X[start:][:8], Y[start:][:8]) for start in itertools.cycle([0, 8, 16]))


def weights_after(callback, model=None):
    keras.utils.set_random_seed(0)
    callback.set_model(model := model or exports.model())
    callback.set_params({})
    callback.on_train_begin()
    callback.on_epoch_begin(0)
    return model.get_weights()


@pytest.mark.parametrize("data", [lambda: stream().repeat(), generator])
def test_a_callback_takes_a_sample_of_its_stream_along(data):
    expected = weights_after(kh.callbacks.LSUV(data(), samples=20, seed=0))
    original = kh.callbacks.LSUV(data(), samples=20, seed=0)
    assert_same_arrays(weights_after(copied(original)), expected)


@pytest.mark.parametrize("data", [stream, lambda: itertools.islice(generator(), 3)])
def test_a_pickle_has_all_that_will_be_read_and_uses_nothing_up(data):
    function = kh.prefit.batch_statistics
    original = kh.callbacks.Prefit(function, data())
    assert_same_arrays(weights_after(pickled(original)), weights_after(original))
    assert [row.batches for row in original.report] == [3]
    endless = kh.callbacks.Prefit(function, tf.data.Dataset.range(1).repeat())
    with pytest.raises(ValueError, match=r"never ends.*pickle"):
        pickle.dumps(endless)


def test_a_copy_drives_the_stream_that_the_original_was_given():
    noise = kh.augment.GaussianNoise(lambda epoch: 1.0 * (epoch != 5))
    train = noise.stream(X)
    copied(kh.callbacks.AugmentationScheduler(train)).on_epoch_begin(5)
    np.testing.assert_array_equal(next(iter(train)), X)


@pytest.mark.parametrize("copy_of", [copied, copy.copy])
def test_a_copy_selects_the_layer_that_the_original_was_given(copy_of):
    model = exports.shared_model()
    callback = copy_of(kh.callbacks.LSUV(X, layers=[model.layers[0]]))
    weights_after(callback, model)
    assert [row.name for row in callback.report] == ["first"]


def test_in_another_process_a_copy_has_what_was_pickled_with_it():
    layer, model = kh.augment.AutoAugment(), exports.model()
    sent = pickle.dumps(
        [
            kh.callbacks.PolicyReplay(kh.augment.PolicySchedule([INVERT]), layer),
            layer,
            kh.callbacks.LSUV(X, layers=model.layers[0]),
            kh.callbacks.AugmentationScheduler(layer),
        ]
    )
    _copying._REFERRED_TO.clear()
    replay, other, lsuv, scheduler = pickle.loads(sent)
    replay.set_params({"epochs": 1})
    replay.on_epoch_begin(0)
    assert other.policy == INVERT != layer.policy
    weights_after(lsuv)
    assert [row.name for row in lsuv.report] == ["first"]
    with pytest.raises(ValueError, match="unpickled without its stream"):
        scheduler.on_train_begin()
