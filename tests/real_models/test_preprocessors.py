"""What measures or runs a task agrees with its network on data prepared by hand."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_hidden as kh
from tests.real_models import stand_ins
from tests.real_models.models import TEXTS
from tests.real_models.stand_ins import (
    IDS,
    IMAGES,
    LABELS,
    LOSS,
    PREPARED,
    ImageTask,
    TextTask,
    image_network,
    softmax,
    text_network,
)
from tests.support import assert_same_arrays

# Dropout that is on, but too rare to drop anything.
RARE = 1e-9
TEXT_LABELS = np.arange(8) % 3
TEXT_FORMS = {
    "list": lambda: TEXTS,
    "unicode": lambda: np.array(TEXTS),
    "bytes": lambda: np.array(TEXTS, "S"),
    "objects": lambda: np.array(TEXTS, object),
    "StringDType": lambda: np.array(TEXTS, np.dtypes.StringDType()),
    "series": lambda: pd.Series(TEXTS),
    "tensor": lambda: tf.constant(TEXTS),
    "dataset": lambda: tf.data.Dataset.from_tensor_slices(TEXTS).batch(4),
}


def twins(kind):
    """A model with its raw data, and an equal network with the prepared data."""
    make = image_network if kind == "images" else text_network
    network, twin = make(), make()
    twin.set_weights(network.get_weights())
    twin.compile("sgd", LOSS)
    if kind == "images":
        return ImageTask(network), (IMAGES, LABELS), twin, (PREPARED, LABELS - 1)
    model = TextTask(network) if kind == "texts" else stand_ins.vectorizing(network)
    return model, (TEXTS, TEXT_LABELS), twin, (IDS, TEXT_LABELS)


def gradients(report):
    return [row.gradient.size for row in report.layers if row.gradient]


@pytest.mark.parametrize("kind", ["images", "texts", "vectorizing"])
@pytest.mark.parametrize(
    "name",
    ["lsuv", "active_fraction", "data_dependent", "batch_statistics", "reinitialize"],
)
def test_prefitting_sets_the_weights_that_prepared_data_gives(name, kind):
    model, raw, twin, prepared = twins(kind)
    getattr(kh.prefit, name)(model, raw, seed=0, verbose=0)
    getattr(kh.prefit, name)(twin, prepared, seed=0, verbose=0)
    for got, expected in zip(model.get_weights(), twin.get_weights(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["images", "texts", "vectorizing"])
def test_diagnose_measures_what_prepared_data_gives(kind):
    model, raw, twin, prepared = twins(kind)
    report = kh.diagnose(model, raw)
    assert not report.findings
    expected = gradients(kh.diagnose(twin, prepared))
    np.testing.assert_allclose(gradients(report), expected, rtol=1e-4)


def test_only_the_sample_of_large_arrays_is_preprocessed():
    sizes = []

    class Counting(ImageTask):
        def preprocess_samples(self, x, *others):
            tf.numpy_function(sizes.append, [tf.shape(x)[0]], [])
            return super().preprocess_samples(x, *others)

    many = np.tile(IMAGES, (100, 1, 1, 1))
    kh.prefit.lsuv(Counting(image_network()), many, samples=20, verbose=0)
    assert sizes == [20]


@pytest.mark.parametrize("wrap", [TextTask, stand_ins.vectorizing])
def test_text_comes_in_every_form(wrap):
    network = text_network(RARE)
    model, expected = wrap(network), softmax(network(IDS))
    for name, form in TEXT_FORMS.items():
        result = kh.uncertainty.mc_predict(model, form(), 2, batch_size=4, verbose=0)
        np.testing.assert_allclose(result.mean, expected, atol=1e-5, err_msg=name)
        assert not kh.diagnose(model, form(), batch_size=8).findings


def test_a_bare_pair_of_texts_is_not_taken_for_texts_and_labels():
    model = TextTask(text_network(RARE))
    for function in (kh.uncertainty.mc_predict, kh.diagnose, kh.prefit.lsuv):
        with pytest.raises(ValueError, match=r"pass `\(\(first, second\),\)`"):
            function(model, (TEXTS, TEXTS))


def test_a_language_models_loss_has_its_preprocessors_labels_and_weights():
    model = stand_ins.language_model()
    last = kh.diagnose(model, TEXTS).layers[-1]
    errors = softmax(model.network(IDS[:, :-1])) - np.eye(8)[IDS[:, 1:]]
    expected = errors * (IDS[:, 1:, None] > 0) / 3
    assert last.gradient.size == pytest.approx(np.sqrt(np.mean(expected**2)), 1e-4)


def test_labels_that_a_preprocessor_makes_are_not_fitted_unasked():
    model = stand_ins.language_model()
    report = kh.prefit.active_fraction(model, TEXTS, output_fit=None, verbose=0)
    assert [row.method for row in report] == ["scaled: no ReLU follows"]


def test_callbacks_preprocess_their_data():
    model, raw, twin, prepared = twins("images")
    model.optimizer.learning_rate = 0.0
    callbacks = [
        kh.callbacks.LSUV(raw, seed=0, verbose=0),
        kh.callbacks.SignalMonitor(raw),
    ]
    data = tf.data.Dataset.from_tensors(raw)
    logs = model.fit(data, callbacks=callbacks, shuffle=False, verbose=0).history
    kh.prefit.lsuv(twin, prepared, seed=0, verbose=0)
    expected = kh.diagnose(twin, prepared).layers[-1].gradient.size
    name = model.network.layers[-1].name
    assert logs[f"{name}/gradient"] == pytest.approx([expected], 1e-3)


def test_image_files_get_the_size_of_the_preprocessor(tmp_path):
    for index, image in enumerate(IMAGES):
        keras.utils.save_img(tmp_path / f"{index}.png", image, scale=False)
    files = kh.augment.ImageFiles([tmp_path / f"{i}.png" for i in range(len(IMAGES))])
    model = ImageTask(image_network(RARE))
    model.preprocessor = type("Preprocessor", (), {"image_size": (8, 8)})
    result = kh.uncertainty.mc_predict(model, files, 2, verbose=0)
    np.testing.assert_allclose(result.mean, softmax(model.network(PREPARED)), atol=1e-5)


def test_each_member_of_an_ensemble_has_its_own_preprocessor(tmp_path):
    task = ImageTask(image_network())
    stages = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]
    head = keras.layers.Dense(3, "softmax")
    plain = keras.Sequential([keras.Input((8, 8, 3)), *stages, head])
    expected = (softmax(task.network(PREPARED)) + plain(IMAGES)) / 2
    ensemble = kh.uncertainty.Ensemble([task, plain])
    ensemble.save(tmp_path / "ensemble.keras")
    loaded = keras.saving.load_model(tmp_path / "ensemble.keras")
    np.testing.assert_allclose(loaded.predict(IMAGES, verbose=0), expected, atol=1e-5)
    result = ensemble.predict_uncertainty(IMAGES, verbose=0)
    np.testing.assert_allclose(result.mean, expected, atol=1e-5)


@pytest.mark.slow
def test_bagging_trains_and_scores_on_preprocessed_labels():
    ensemble = kh.uncertainty.bagging(
        lambda: ImageTask(image_network()), (IMAGES, LABELS), 2, seed=0, verbose=0
    )
    expected = np.mean([softmax(m.network(PREPARED)) for m in ensemble.members], 0)
    np.testing.assert_allclose(ensemble.predict(IMAGES, verbose=0), expected, atol=1e-5)
    rows = ensemble.out_of_bag.rows
    assert ensemble.out_of_bag.labels.tolist() == (LABELS[rows] - 1).tolist()


@pytest.mark.slow
def test_bagging_takes_a_language_model_without_labels():
    ensemble = kh.uncertainty.bagging(stand_ins.language_model, TEXTS, 2, verbose=0)
    assert [int(m.optimizer.iterations.numpy()) for m in ensemble.members] == [1, 1]
    assert ensemble.out_of_bag is None


@pytest.mark.slow
def test_bagging_resumes_a_model_that_begins_with_text_vectorization(tmp_path):
    def run():
        return kh.uncertainty.bagging(
            lambda: stand_ins.vectorizing(text_network()),
            (TEXTS, TEXT_LABELS),
            2,
            directory=tmp_path,
            verbose=0,
        )

    assert_same_arrays(run().get_weights(), run().get_weights())


@pytest.mark.slow
def test_a_search_scores_by_preprocessed_labels():
    network = image_network()
    network.trainable = False

    def build_model():
        same = keras.layers.Dense(3, kernel_initializer="identity")
        task = ImageTask(keras.Sequential([keras.Input((4, 4, 3)), network, same]))
        task.optimizer.learning_rate = 0.0
        return task

    data = IMAGES, LABELS
    options = {"trials": 2, "round_size": 2, "top": 1, "epochs": 1, "verbose": 0}
    result = kh.search.auto_augment(
        build_model, data, validation_data=data, ops=["Invert", "Color"], **options
    )
    expected = stand_ins.cross_entropy(network(PREPARED), LABELS - 1).mean()
    assert [t.loss for t in result.history] == pytest.approx([expected] * 2, 1e-4)
