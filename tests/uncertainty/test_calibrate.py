"""Temperatures are held against SciPy's minimum of the cross-entropy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses, metrics
from scipy import optimize, special

import keras_hidden as kh
from keras_hidden.uncertainty import _temperature
from tests.real_models import models as real_models
from tests.real_models import stand_ins
from tests.uncertainty.models import Subclassed, mc, net, state

RANDOM = np.random.default_rng(0)
# The labels follow a third of these logits.
Z = RANDOM.normal(0, 5, (240, 4)).astype("float32")
Y = (Z / 3 + RANDOM.gumbel(size=Z.shape)).argmax(1)
YES = 1.0 * (Z / 3 + RANDOM.logistic(size=Z.shape) > 0)
WEIGHTS = RANDOM.integers(0, 4, len(Z))
FROM_LOGITS = losses.SparseCategoricalCrossentropy(from_logits=True)


def best(logits, labels, weights=None):
    logits = np.asarray(logits, "float64")

    def loss(t):
        if labels.shape == logits.shape:
            each = np.logaddexp(0, logits / t) - labels * logits / t
            return np.average(each.mean(1), weights=weights)
        logs = special.log_softmax(logits / t, 1)
        return -np.average(logs[np.arange(len(labels)), labels], weights=weights)

    found = optimize.minimize_scalar(loss, bounds=(0.1, 100), method="bounded")
    return pytest.approx(found.x, rel=1e-3)


def calibrate(model, data=(Z, Y), **options):
    return kh.uncertainty.calibrate(model, data, verbose=0, **options)


def head(activation=None, shape=(4,), **options):
    return net(layers.Activation(activation), shape=shape, **options)


def dense(activation=None, factor=1.0, **options):
    start = keras.initializers.Identity(factor)
    return layers.Dense(4, activation, kernel_initializer=start, **options)


@pytest.fixture(scope="module")
def pair():
    scores = ["accuracy", metrics.SparseCategoricalCrossentropy(from_logits=True)]
    stages = layers.Dropout(0.2), dense()
    model = net(*stages, shape=(4,), loss=FROM_LOGITS, metrics=scores)
    return model, calibrate(model)


def test_it_gives_probabilities_at_the_most_likely_temperature(pair):
    calibrated = pair[1]
    assert calibrated.temperature == best(Z, Y)
    expected = special.softmax(Z / calibrated.temperature, 1)
    np.testing.assert_allclose(calibrated.predict(Z, verbose=0), expected, atol=1e-6)


def test_both_models_evaluate_and_training_the_copy_spares_the_original(pair):
    model, calibrated = pair[0], calibrate(pair[0])
    for one, temperature in (model, 1), (calibrated, calibrated.temperature):
        loss = -special.log_softmax(Z / temperature, 1)[np.arange(240), Y].mean()
        expected = [loss, np.mean(Z.argmax(1) == Y), loss]
        assert one.evaluate(Z, Y, 240, verbose=0) == pytest.approx(expected, rel=1e-4)
    before = state(model)
    with pytest.warns(UserWarning, match="calibrate` again"):
        calibrated.fit(Z, Y, 240, verbose=0)
    np.testing.assert_equal(state(model), before)
    assert (calibrated.model.get_weights()[0] != np.eye(4)).any()


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_it_reloads_and_exports(tmp_path):
    stages = layers.Embedding(240, 4, weights=[Z]), layers.Activation("softmax")
    model, ids = (
        keras.Sequential([keras.Input((), dtype="int32"), *stages]),
        np.arange(240),
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    calibrated = calibrate(model, (ids, Y))
    calibrated.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.temperature == best(Z, Y)
    assert isinstance(loaded.loss, losses.SparseCategoricalCrossentropy)
    loaded.export(str(tmp_path / "export"), verbose=False)
    exported = tf.saved_model.load(str(tmp_path / "export"))
    served = exported.serve(ids.astype("int32"))
    expected = special.softmax(Z / loaded.temperature, 1)
    np.testing.assert_allclose(served, expected, atol=1e-6)


@pytest.mark.slow
def test_it_runs_in_onnx(pair, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pair[1].export(path := str(tmp_path / "model.onnx"), "onnx", verbose=False)
    session = runtime.InferenceSession(path)
    (served,) = session.run(None, {session.get_inputs()[0].name: Z})
    expected = special.softmax(Z / pair[1].temperature, 1)
    np.testing.assert_allclose(served, expected, atol=1e-6)


def test_a_metric_and_a_schedule_need_no_config():
    class Constant(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.25

    def total(y_true, y_pred):
        return keras.ops.sum(y_pred, -1)

    model, scores = head("softmax"), [total, metrics.MeanMetricWrapper(total, "again")]
    model.compile(keras.optimizers.SGD(Constant()), metrics=scores, run_eagerly=True)
    calibrated = calibrate(model)
    assert calibrated.evaluate(Z, Y, 240, verbose=0)[1:] == pytest.approx([1, 1])
    assert float(calibrated.optimizer.learning_rate) == 0.25


def test_calibrating_again_replaces_the_temperature(pair):
    again = calibrate(pair[1], (Z[:99], Y[:99]))
    assert again.temperature == best(Z[:99], Y[:99])
    assert isinstance(again.model, keras.Sequential)
    assert pair[1].temperature == best(Z, Y)


@pytest.mark.parametrize(
    "make",
    [
        lambda: head("softmax"),
        lambda: head("log_softmax"),
        lambda: net(layers.Softmax(), shape=(4,)),
        lambda: Subclassed(dense("softmax")),
    ],
)
def test_each_way_to_a_softmax_with_one_hot_labels_and_weights(make):
    batches = tf.data.Dataset.from_tensor_slices((Z, np.eye(4)[Y], WEIGHTS)).batch(100)
    calibrated = calibrate(make(), iter(batches))
    assert calibrated.temperature == best(Z, Y, WEIGHTS)
    assert isinstance(calibrated.loss, losses.CategoricalCrossentropy)


@pytest.mark.parametrize("units", [1, 4])
def test_a_saturated_sigmoid_is_scaled_by_its_true_logits(units):
    logits, labels = 10 * Z[:, :units], YES[:, :units]
    model = head("sigmoid", (units,))
    assert (np.array(model(logits)) == 1).mean() > 0.3
    calibrated = calibrate(model, (logits, labels.squeeze(), WEIGHTS))
    assert calibrated.temperature == best(logits, labels, WEIGHTS)
    expected = special.expit(logits / calibrated.temperature)
    np.testing.assert_allclose(calibrated(logits), expected, atol=1e-6)


def test_probabilities_of_0_and_1_without_logits_count_alike():
    x, y = np.float32([[0], [1]] * 4), np.array([0, 1] * 3 + [1, 0])
    calibrated = calibrate(head(shape=(1,)), (x, y), outputs="sigmoid")
    np.testing.assert_allclose(calibrated(x[:2]), [[0.25], [0.75]], atol=1e-4)


def test_metrics_on_sigmoid_logits_keep_their_meaning():
    loss = losses.BinaryCrossentropy(from_logits=True)
    model = head(loss=loss, metrics=[metrics.BinaryAccuracy(threshold=0.0)])
    accuracy = calibrate(model, (Z, YES)).evaluate(Z, YES, 240, verbose=0)[1]
    assert accuracy == pytest.approx(np.mean((Z > 0) == YES))


def test_the_narrowest_lead_still_decides():
    close = np.float32([[0, 1e-7, 0, 0], [-1e-9, -1e-9, -1e-9, 1e-9]])
    softmax = calibrate(head(), (20 * Z, Y), outputs="logits")
    assert softmax.predict(close, verbose=0).argmax(1).tolist() == [1, 3]
    sigmoid = calibrate(head(), (20 * Z, YES), outputs="sigmoid_logits")
    np.testing.assert_array_equal(sigmoid.predict(close, verbose=0) > 0.5, close > 0)


@pytest.mark.parametrize("axis", [-1, 1])
def test_pixels_of_the_ignored_class_do_not_count(axis):
    loss = losses.SparseCategoricalCrossentropy(True, ignore_class=255, axis=axis)
    x = np.moveaxis(Z.reshape(8, 5, 6, 4), -1, axis)
    y = np.where(WEIGHTS > 0, Y, 255).reshape(8, 5, 6)
    calibrated = calibrate(head(shape=x.shape[1:], loss=loss), (x, y))
    assert calibrated.temperature == best(Z, Y, WEIGHTS > 0)
    expected = special.softmax(x / calibrated.temperature, axis)
    np.testing.assert_allclose(calibrated(x), expected, atol=1e-6)
    config = calibrated.loss.get_config()
    assert (config["ignore_class"], config["axis"]) == (255, axis)


def test_masked_tokens_count_neither_here_nor_in_evaluate():
    ids = (np.arange(240) * (WEIGHTS > 0)).reshape(24, 10)
    stages = layers.Embedding(240, 4, mask_zero=True, weights=[Z]), dense("softmax")
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *stages])
    y, real = Y.reshape(24, 10), ids.ravel() > 0
    calibrated = calibrate(model, (ids, y))
    assert calibrated.temperature == best(Z, Y, real)
    logs = special.log_softmax(Z / calibrated.temperature, 1)[np.arange(240), Y]
    loss = calibrated.evaluate(ids, y, verbose=0)
    assert loss == pytest.approx(-logs[real].mean(), rel=1e-4)


@pytest.mark.parametrize("as_dict", [False, True])
def test_each_output_has_its_own_temperature_and_regression_none(as_dict):
    x, ends = keras.Input((4,)), {"kind": "softmax", "has": "sigmoid", "size": None}
    outputs = {name: dense(end, name=name)(x) for name, end in ends.items()}
    model = keras.Model(x, outputs if as_dict else list(outputs.values()))
    loss = {"kind": "sparse_categorical_crossentropy", "has": "bce", "size": "mse"}
    model.compile("sgd", loss, metrics={"kind": "accuracy"})
    labels = {"kind": Y, "has": YES, "size": Z + 2}
    calibrated = calibrate(model, (Z, labels))
    expected = {"kind": best(Z, Y), "has": best(Z, YES), "size": 1}
    assert calibrated.temperature == (expected if as_dict else [*expected.values()])
    logs = calibrated.evaluate(Z, labels, 240, verbose=0, return_dict=True)
    assert logs["size_loss"] == pytest.approx(4)
    assert logs["kind_accuracy"] == pytest.approx(np.mean(Z.argmax(1) == Y))


def test_data_without_a_mistake_gives_a_bounded_temperature():
    x, y = np.eye(4, dtype="float32")[Y[:18]], Y[:18]
    with pytest.warns(UserWarning, match="no mistake"):
        timid, sure = (calibrate(head("softmax"), (k * x, y)) for k in (1, 50))
    np.testing.assert_allclose(np.max(timid(x), 1), 19 / 20, atol=1e-4)
    assert sure.temperature == 1


def test_a_model_that_is_worse_than_chance_stops_at_the_limit():
    with pytest.warns(UserWarning, match="its limit, 1000"):
        calibrated = calibrate(head("softmax"), (-Z, Y))
    np.testing.assert_array_equal(np.argmax(calibrated(-Z), 1), Z.argmin(1))


def test_too_many_logits_are_thinned_evenly(monkeypatch):
    monkeypatch.setattr(_temperature, "_MOST_VALUES", 40_000)
    x = np.repeat(np.float32([[0, 4]]), 100_000, 0)
    y = np.arange(100_000) < 75_000
    calibrated = calibrate(head("softmax", (2,)), (x, y), batch_size=5000)
    assert float(calibrated(x[:1])[0, 1]) == pytest.approx(0.75, abs=0.01)


def test_mc_predict_and_ensembles_take_it(pair):
    model, calibrated = pair
    plain = np.log(mc(model, Z[:8]).samples) / calibrated.temperature
    np.testing.assert_allclose(
        mc(calibrated, Z[:8]).samples, special.softmax(plain, -1), atol=1e-5
    )
    both = kh.uncertainty.Ensemble([calibrated, model])
    mean = (special.softmax(Z / calibrated.temperature, 1) + special.softmax(Z, 1)) / 2
    assert calibrate(both).temperature == best(np.log(mean), Y)


def test_a_class_without_a_vote_gets_half_of_one():
    members = [net(dense("softmax"), shape=(4,)) for _ in range(2)]
    calibrated = calibrate(kh.uncertainty.Ensemble(members, method="vote"))
    accuracy = np.mean(Z.argmax(1) == Y)
    np.testing.assert_allclose(np.max(calibrated(Z), 1), accuracy, atol=1e-4)


def test_a_task_keeps_its_preprocessor():
    network = keras.Sequential([keras.Input((4, 4, 3)), layers.Flatten(), dense()])
    images = RANDOM.integers(0, 256, (60, 8, 8, 3), "uint8")
    logits = images[:, 0, ::2].reshape(60, 12)[:, :4] / 255 - 0.5
    y = (4 * logits + np.random.default_rng(1).gumbel(size=(60, 4))).argmax(1)
    calibrated = calibrate(stand_ins.ImageTask(network), (images, y + 1))
    assert calibrated.temperature == best(logits, y)
    expected = special.softmax(logits / calibrated.temperature, 1)
    np.testing.assert_allclose(
        calibrated.predict(images, verbose=0), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Z, "no labels"),
        ((Z, Y + 1), "class ids from 0 to 3"),
        ((Z, Z), "rows that sum to 1"),
        ((Z, Y, -WEIGHTS), "at least 0"),
        ((Z, Y, 0 * WEIGHTS), "weight of 0"),
        ((Z, YES[:, :3]), r"shape \(32, 4\)"),
        (tf.data.Dataset.from_tensors((Z, Y)).repeat(), "never ends"),
    ],
)
def test_bad_data_is_refused(pair, data, message):
    with pytest.raises(ValueError, match=message):
        calibrate(pair[0], data)


@pytest.mark.slow
def test_a_task_of_keras_hub_predicts_raw_images_after_reloading(tmp_path):
    model, x, _ = real_models.vit()
    logits = model.predict(x, verbose=0)
    y = np.append(logits[1:].argmax(1), np.argsort(logits[0])[-2])
    calibrate(model, (np.roll(x, -1, 0), y)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.temperature == best(np.roll(logits, -1, 0), y)
    expected = special.softmax(logits / loaded.temperature, 1)
    np.testing.assert_allclose(loaded.predict(x, verbose=0), expected, atol=1e-4)
