"""`ImageFiles` is `data` wherever that is taken."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from keras_hidden import augment as A
from tests.augment import references
from tests.augment.files.making import files_of, photo, save

COUNT = 40


@pytest.fixture(scope="module")
def photos():
    return [
        photo(12 + n % 5, 20 - n % 7, n) // 2 + 120 * (n >= 20) for n in range(COUNT)
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("photos")
    paths = [save(folder / f"{n}.png", np.uint8(one)) for n, one in enumerate(photos)]
    return files_of(paths, ["dark"] * 20 + ["light"] * 20)


@pytest.fixture(scope="module")
def x(photos):
    return np.stack([references.resize(one, (6, 8)) for one in photos])


def classifier():
    stages = [
        keras.Input((6, 8, 3)),
        layers.Rescaling(1 / 255),
        layers.Flatten(),
        layers.Dense(8, name="hidden"),
        layers.BatchNormalization(name="norm"),
        layers.Dropout(1e-9),
        layers.Dense(2, "softmax"),
    ]
    model = keras.Sequential(stages)
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def hidden(model, x):
    return np.asarray(model.get_layer("hidden")(x.reshape(COUNT, -1) / 255))


def test_mc_predict_answers_in_the_order_of_the_paths(files, x):
    model = classifier()
    result = kh.uncertainty.mc_predict(model, files, samples=2)
    np.testing.assert_allclose(result.mean, model(x), atol=0.01)


def test_prefitting_measures_the_images_at_the_models_size(files, x):
    model = classifier()
    kh.prefit.reinitialize(model, files, verbose=0)
    kh.prefit.lsuv(model, files, verbose=0)
    assert hidden(model, x).var() == pytest.approx(1, abs=0.1)
    kh.prefit.batch_statistics(model, files, verbose=0)
    means = model.get_layer("norm").moving_mean
    np.testing.assert_allclose(means, hidden(model, x).mean(0), atol=0.02)


def test_a_sample_has_every_class_though_the_files_are_sorted(files, x):
    model = classifier()
    monitor = kh.callbacks.SignalMonitor(files, samples=16)
    history = model.fit(x, files.labels, callbacks=[monitor], verbose=0).history
    assert set(monitor._batch[1]) == {0, 1} and history["hidden/deviation"][0] > 0


def test_diagnose_finds_an_imbalance_and_its_line_runs(files):
    data = files_of(files.paths * 5, [1] * 4 + [0] * 196)
    findings = kh.diagnose(classifier(), data).findings
    (finding,) = (one for one in findings if one.problem == "class_imbalance")
    exec(finding.fix, namespace := {"kh": kh, "data": data})
    _, labels, weights = map(np.concatenate, zip(*namespace["data"], strict=True))
    np.testing.assert_allclose(np.bincount(labels, weights), 100, rtol=0.01)


@pytest.mark.slow
def test_bagging_and_uda_keep_labels_with_their_images(files):
    ensemble = kh.uncertainty.bagging(
        classifier, files, 2, seed=0, verbose=0, validation_data=files
    )
    bag = ensemble.out_of_bag
    np.testing.assert_array_equal(bag.labels, files.labels[bag.rows])
    stream = kh.training.UDA(classifier()).stream(
        files, files, A.RandomFlip(), batch_size=8, ratio=2
    )
    inputs, labels = next(iter(stream))
    assert inputs["augmented"].shape == (16, 6, 8, 3)
    np.testing.assert_array_equal(np.mean(inputs["labeled"], (1, 2, 3)) > 120, labels)


@pytest.mark.slow
def test_a_search_runs_on_files(files):
    options = {"trials": 1, "epochs": 1, "ops": ["Invert"], "verbose": 0}
    train, valid = files.split(0.25)
    result = kh.search.auto_augment(classifier, train, validation_data=valid, **options)
    assert {trial.error for trial in result.history} == {None}


def test_fancy_pca_and_preview_take_the_images_at_their_own_sizes(files, photos):
    layer = A.FancyPCA()
    layer.adapt(files, verbose=0)
    values = np.concatenate([one.reshape(-1, 3) for one in photos]) / 255
    np.testing.assert_allclose(layer.covariance, np.cov(values.T), atol=1e-4)
    recipe = A.Compose([A.RandomResizedCrop(8), A.MixUp(1.0, 2), A.Normalize()])
    axes = recipe.preview(files, count=6, draws=1).axes
    assert {one.get_title() for one in axes[:6]} == {"dark", "light"}
    assert {one.images[0].get_array().shape for one in axes[6:]} == {(8, 8, 3)}


def test_without_a_size_to_go_by_the_error_gives_the_way(files):
    model = keras.Sequential([layers.Flatten(), layers.Dense(2)])
    with pytest.raises(ValueError, match=r"differ in size.*Resize\(size\).stream"):
        kh.prefit.lsuv(model, files)
    with pytest.raises(ValueError, match="channels=1"):
        kh.diagnose(keras.Sequential([keras.Input((4, 4, 1)), layers.Dense(2)]), files)
