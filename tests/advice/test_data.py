"""Mistakes in the data: its order, its scale, its gaps and what leaks through it."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

import keras_hidden as kh
from tests.advice.support import (
    SPARSE,
    TARGET,
    TRAIN,
    VALID,
    YES,
    X,
    Y,
    batches,
    diagnose,
    net,
    only,
    problems,
    run,
)
from tests.advice.zoo import photographs

ORDER = np.argsort(Y, kind="stable")
SORTED = X[ORDER], Y[ORDER]


def test_sorted_batches_are_named_and_shuffled():
    model, data = net(), batches(*SORTED).unbatch().shuffle(30, seed=0).batch(32)
    (data,) = run(only("sorted_labels", model, data), data=data)
    assert problems(model, data) == []


def test_sorted_arrays_are_a_mistake_only_with_a_validation_split():
    model = net(optimizer=keras.optimizers.Adam(0.005))
    report = diagnose(model, SORTED)
    assert report.findings == [] and "sorted by class" in " ".join(report.skipped)
    history = model.fit(*SORTED, validation_split=0.3, verbose=0)
    finding = only("sorted_labels", model, SORTED, history)
    _, (x, y) = run(finding, model=model, data=SORTED)
    assert set(y[-180:]) == {0, 1, 2, 3} and sorted(map(tuple, np.c_[x, y])) == sorted(
        map(tuple, np.c_[X, Y])
    )


def test_a_split_with_other_classes_is_made_anew():
    data, held_out = (tuple(a[rows] for a in SORTED) for rows in np.s_[:400, 400:])
    finding = only("sorted_labels", net(), data, validation_data=held_out)
    data, held_out = run(finding, data=data, validation_data=held_out)
    assert set(data[1]) == set(held_out[1]) and len(data[1]) + len(held_out[1]) == 600


def test_class_weights_answer_an_imbalance():
    model, data = net(1, "sigmoid", "bce"), (X, 1 * (TARGET > 1.9))
    assert problems(model, data) == ["class_imbalance"]
    assert problems(model, data, class_weight={0: 1, 1: 30}) == []
    with pytest.raises(ValueError, match="a dict from class id to weight"):
        diagnose(model, data, class_weight="balanced")


def test_validation_rows_among_the_training_rows():
    model, held_out = net(), (X[400:], Y[400:])
    assert problems(model, TRAIN, validation_data=VALID) == []
    finding = only("leakage", model, TRAIN, validation_data=held_out)
    assert finding.numbers["share"] == pytest.approx(80 / 200)
    data, held_out = run(finding, data=TRAIN, validation_data=held_out)
    assert len(np.unique(np.r_[data[0], held_out[0]], axis=0)) == 600
    assert len(data[0]) + len(held_out[0]) == 600


def test_a_dataset_that_is_shuffled_before_it_is_split():
    pool = batches(X, Y).unbatch().shuffle(600, seed=0)
    data, held_out = pool.take(480).batch(32), pool.skip(480).batch(32)
    model = net()
    finding = only("leakage", model, data, validation_data=held_out)
    data, held_out = run(finding, data=data, validation_data=held_out)
    assert problems(model, data, validation_data=held_out) == []


def test_near_copies_and_overlapping_windows_leak_but_categories_repeat_by_chance():
    near = X[:120] + np.float32(0.01) * X[480:], Y[:120]
    assert "near copies" in only("leakage", net(), TRAIN, validation_data=near).message
    windows = np.lib.stride_tricks.sliding_window_view(np.cumsum(TARGET) / 9, 9)
    model = net(1, None, "mse")
    by_time = windows[:400], windows[400:]
    at_random = windows[::2], windows[1::2]
    for parts, expected in [(by_time, []), (at_random, ["leakage"])]:
        data, held_out = ((part[:, :8], part[:, 8]) for part in parts)
        assert problems(model, data, validation_data=held_out) == expected
    data, held_out = (((x > 0) * np.float32(1), y) for x, y in (TRAIN, VALID))
    assert problems(net(), data, validation_data=held_out) == []


@pytest.mark.parametrize(
    ("column", "labels", "model"),
    [
        (Y + 0.05 * X[:, 0], Y, net),
        (YES * np.exp(X[:, 0]), YES, lambda: net(1, "sigmoid", "bce")),
        (3 * TARGET + 1, TARGET, lambda: net(1, None, "mse")),
    ],
)
def test_the_label_among_the_features(column, labels, model):
    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(f=column)
    model, data = model(), (frame, labels)
    finding = only("leakage", model, data)
    assert "column 5 ('f')" in finding.message
    assert problems(model, *run(finding, data=data)) == []


def test_a_language_model_must_not_see_its_labels():
    tokens = np.random.default_rng(0).integers(1, 9, (64, 7))

    def model(padding):
        stages = [layers.Embedding(9, 4), layers.Conv1D(9, 3, padding=padding)]
        result = keras.Sequential([keras.Input((6,)), *stages, layers.Softmax()])
        result.compile("adam", SPARSE)
        return result

    shifted, unshifted = (tokens[:, :-1], tokens[:, 1:]), (tokens[:, 1:], tokens[:, 1:])
    assert "later tokens" in only("leakage", model("same"), shifted).message
    causal = model("causal")
    finding = only("leakage", causal, unshifted)
    assert problems(causal, *run(finding, data=unshifted)) == []


def test_labels_that_were_shuffled_alone_have_no_signal_but_a_product_has():
    assert only("no_signal", net(), (X, np.roll(Y, 1))).fix.startswith("#")
    assert problems(net(), (X, 1 * (X[:, 0] * X[:, 1] > 0))) == []


def test_one_column_among_many():
    x = np.tile(X, 5)
    x[:, 3] = 45 + 12 * x[:, 3]
    model = net(shape=(40,))
    finding = only("unscaled_input", model, (x, Y))
    assert finding.numbers == pytest.approx(
        {"column": 3, "mean": 45, "deviation": 12}, 0.1
    )
    assert problems(*run(finding, model=model, data=(x, Y))) == []


@pytest.fixture(scope="module")
def images():
    return photographs(16) / 255, Y[:16]


def classifier(*stages):
    head = [layers.GlobalAveragePooling2D(), layers.Dense(4, "softmax")]
    model = keras.Sequential([keras.Input((16, 16, 3)), *stages, *head])
    model.compile("adam", SPARSE)
    return model


@pytest.mark.parametrize(("scale", "offset"), [(255, 0), (2, -1), (1 / 255, 0)])
def test_a_frozen_base_tells_the_range_that_it_was_trained_on(images, scale, offset):
    x, y = images
    convolution = layers.Conv2D(8, 3)
    base = keras.Sequential([convolution, layers.BatchNormalization(momentum=0.0)])
    base(x * scale + offset, training=True)
    base.trainable = False
    model = classifier(base)
    assert problems(model, (x * scale + offset, y)) == []
    (mended,) = run(only("unscaled_input", model, images), model=model)
    np.testing.assert_allclose(mended(x), model(x * scale + offset), atol=1e-2)


def test_a_base_that_is_rescaled_twice_before_its_standardization(images):
    x, mean = images[0] - images[0].min((0, 1, 2)), np.float32([0.49, 0.46, 0.41])
    x = x / x.max((0, 1, 2))
    base = keras.Sequential(
        [layers.Conv2D(8, 3), layers.BatchNormalization(momentum=0.0)]
    )
    base(4.4 * x - 2, training=True)
    base.trainable = False
    model, twice = classifier(base, layers.ReLU()), (x / 255 - mean) / 0.23
    (mended,) = run(only("unscaled_input", model, (twice, images[1])), model=model)
    np.testing.assert_allclose(mended(twice), model(4.4 * x - 2), atol=0.1)


def test_an_augmentation_after_rescaling(images):
    assert problems(classifier(layers.RandomContrast(0.2)), images) == []
    model = classifier(layers.RandomBrightness(0.2))
    run(only("unscaled_input", model, images), model=model)
    assert np.max(model.layers[0](images[0], training=True)) <= 1


def test_validation_data_that_was_not_rescaled(images):
    x, y = images
    held_out = 255 * x[::-1, ::-1], y
    finding = only("unscaled_input", classifier(), images, validation_data=held_out)
    scaled = run(finding, validation_data=held_out)[0][0]
    np.testing.assert_allclose(scaled, x[::-1, ::-1], rtol=1e-3)


def test_a_missing_value_is_placed_and_ruined_weights_are_told():
    frame = pd.DataFrame(X, columns=list("abcdefgh")).copy()
    frame.loc[[417, 500], "c"] = np.nan
    model, data = net(hidden=[layers.BatchNormalization()]), (frame, Y)
    finding = only("non_finite", model, data)
    assert (
        "row 417, column 2 ('c')" in finding.message and "ruined" not in finding.message
    )
    assert (
        "row 417, column 2"
        in only("non_finite", model, batches(frame.values, Y)).message
    )
    model.train_on_batch(frame.values, Y)
    finding = only("non_finite", model, data)
    assert "already ruined" in finding.message
    model, (x, y) = run(finding, model=model, data=data)
    assert (
        len(y) == 598 and np.isfinite([model.train_on_batch(x, y) for _ in "12"]).all()
    )


def test_own_checks_get_the_sample_and_the_report():
    def rare(model, sample, report):
        share = np.mean(sample[1] == 3)
        return kh.advice.Finding(
            "rare", report.layers[-1].name, "", numbers={"share": share}
        )

    model = net()
    finding = only("rare", model, (X, Y), checks=[rare, lambda *_: None])
    assert finding.message == model.layers[-1].name
    assert finding.numbers["share"] == np.mean(Y == 3)
    with pytest.raises(TypeError, match="`checks` must return"):
        diagnose(model, X, checks=[lambda *_: "too small"])
    with pytest.raises(ValueError, match="a list of functions"):
        diagnose(model, X, checks=["leakage"])


@pytest.mark.slow
def test_frames_stay_fit_for_training_after_a_line():
    frame = pd.DataFrame(SORTED[0], dtype=float, columns=list("abcdefgh")).assign(
        h=SORTED[0][:, 7] > 0
    )
    labels, model = pd.Series(SORTED[1]), net()
    history = model.fit(frame.astype(float), labels, validation_split=0.3, verbose=0)
    gaps = [frame.assign(a=frame.a.where(frame.index % step > 0)) for step in (5, 99)]
    cases = [("non_finite", one, {}) for one in gaps]
    cases.append(("sorted_labels", frame, {"history": history}))
    cases.append(("leakage", frame, {"validation_data": (frame[::3], labels[::3])}))
    for problem, x, options in cases:
        names = {"model": model, "data": (x, labels), **options}
        findings = diagnose(**names).findings
        assert [finding.problem for finding in findings] == [problem]
        data = run(findings[0], **names)[1]
        assert np.isfinite(model.fit(*data, verbose=0).history["loss"]).all()


def test_texts_that_were_oversampled_before_the_split():
    texts = np.array([f"word{i} class{y}" for i, y in enumerate(Y[:60])], object)
    words = layers.TextVectorization(output_mode="multi_hot")
    words.adapt(texts)
    stages = [keras.Input((), dtype="string"), words, layers.Dense(4, "softmax")]
    model = keras.Sequential(stages)
    model.compile("adam", SPARSE)
    parts = np.random.default_rng(0).integers(0, 60, (2, 150))
    data, held_out = ((texts[rows], Y[rows]) for rows in parts)
    finding = only("leakage", model, data, validation_data=held_out)
    data, held_out = run(finding, data=data, validation_data=held_out)
    assert not set(data[0]) & set(held_out[0])


def test_nan_that_the_model_fills_in_is_no_fault():
    x = np.where(np.arange(X.size).reshape(X.shape) == 4001, np.nan, X)
    filling = layers.Lambda(keras.ops.nan_to_num)
    model = keras.Sequential([keras.Input((8,)), filling, layers.Dense(4, "softmax")])
    model.compile("adam", SPARSE)
    assert problems(model, (x, Y)) == [] and problems(net(), (x, Y)) == ["non_finite"]


def test_classes_that_were_appended_fall_into_the_validation_split():
    order = np.argsort(np.bincount(Y).argmin() == Y, kind="stable")
    history = keras.callbacks.History()
    history.history, history.params = {"loss": [1], "val_loss": [3]}, {"steps": 15}
    assert problems(net(), (X, Y), history) == []
    assert problems(net(), (X[order], Y[order]), history) == ["sorted_labels"]


def test_gaps_in_the_validation_data_get_the_means_of_the_training_data():
    x = X.copy()
    x[::4, 2] = np.nan
    sets = {"data": (x[:480], Y[:480]), "validation_data": (x[480:] + 1, Y[480:])}
    finding = only(
        "non_finite", net(), sets["data"], validation_data=sets["validation_data"]
    )
    _, (filled, _) = run(finding, **sets)
    np.testing.assert_allclose(filled[::4, 2], np.nanmean(x[:480, 2]), atol=1e-5)


def test_an_unscaled_table_is_found_where_it_joins_another_branch():
    first, table = keras.Input((8,)), keras.Input((3,))
    joined = layers.Concatenate()([layers.Dense(4, "relu")(first), table])
    hidden = layers.Dense(8, "relu", name="joint")(joined)
    model = keras.Model([first, table], layers.Dense(4, "softmax")(hidden))
    model.compile("adam", SPARSE)
    assert problems(model, ([X, X[:, :3]], Y)) == []
    data = [X, X[:, :3] * [1, 100, 1000] + 500], Y
    finding = only("unscaled_input", model, data)
    assert finding.layers == ("joint",)
    assert problems(*run(finding, model=model, data=data)) == []
