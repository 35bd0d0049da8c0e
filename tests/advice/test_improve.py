"""`improve`: what it mends, tries and spends, and the code that it gives."""

import dataclasses
import functools
import types
from xml.etree import ElementTree

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

import keras_hidden as kh
from keras_hidden.advice import _lines
from keras_hidden.advice._improving import _candidates, _recipe, _training
from keras_hidden.advice._improving._choosing import Chooser
from keras_hidden.advice._improving._subject import Subject
from keras_hidden.search import comparing
from tests.support import normal, pixels

pytestmark = pytest.mark.filterwarnings("ignore:`validation_data` is the training")

X = normal(600, 4)
Y = (X[:, 0] + X[:, 1] > 0).astype("int32")
DATA, HELD_OUT = (X[:300], Y[:300]), (X[300:], Y[300:])


def classifier(
    shape, *stages, optimizer="adam", loss="sparse_categorical_crossentropy"
):
    dtype = "int32" if stages and isinstance(stages[0], layers.Embedding) else None
    inputs = keras.Input(shape, dtype=dtype)
    model = keras.Sequential([inputs, *stages, layers.Dense(2, "softmax")])
    model.compile(optimizer, loss, metrics=["accuracy"])
    return model


def pasted(code, build_model, data, **names):
    exec(code, names := {"build_model": build_model, "data": data, **names})
    return names["model"]


def improve(build_model, data=DATA, **options):
    defaults = {"validation_data": HELD_OUT, "epochs": 4, "trials": 8, "seed": 0}
    return kh.improve(build_model, data, verbose=0, **defaults | options)


def accuracy(model):
    return np.mean(np.argmax(model(HELD_OUT[0]), 1) == HELD_OUT[1])


@pytest.mark.slow
def test_it_mends_within_its_trials_resumes_and_gives_code_that_does_the_same(
    tmp_path, monkeypatch, capsys
):
    def build():
        optimizer = keras.optimizers.Adam(1e-7)
        return classifier((4,), layers.Dense(16, "relu"), optimizer=optimizer)

    fits, fit = [], keras.Model.fit
    monkeypatch.setattr(
        keras.Model, "fit", lambda *a, **k: fits.append(1) or fit(*a, **k)
    )
    found = improve(build, trials=9, epochs=6, directory=tmp_path)
    assert len(fits) == 9
    assert capsys.readouterr().out == ""
    assert "This helps: the fix for learning_rate_too_low" in found.summary
    assert found.comparison["recipe"].verdict == "better" and not found.findings
    assert [run.seed for run in found.comparison["recipe"].runs] == [1, 2, 3]
    assert accuracy(found.model) == pytest.approx(found.comparison["recipe"].scores[0])
    assert accuracy(found.model) > 0.9

    fits.clear()
    again = improve(build, trials=9, epochs=6, directory=tmp_path)
    assert not fits and again.code == found.code
    assert accuracy(again.model) == accuracy(found.model)
    assert accuracy(pasted(found.code, build, DATA)) > 0.9


@pytest.mark.slow
def test_where_nothing_helps_it_says_so_and_gives_the_plain_model():
    def build():
        return classifier((4,), optimizer=keras.optimizers.Adam(0.03))

    signs = np.sign(X)
    data = signs, (signs[:, 0] > 0).astype("int32")
    found = improve(build, data, validation_data=None, trials=6, epochs=8)
    assert found.comparison["baseline"].mean == 1
    assert found.summary.startswith("Nothing was shown to help")
    assert "kh." not in found.code and "learning_rate" not in found.code
    assert float(found.model.optimizer.learning_rate) == pytest.approx(0.03)


@pytest.mark.slow
def test_a_plain_model_that_blows_up_loses_to_a_recipe_that_does_not():
    def build():
        model = keras.Sequential([keras.Input((4,)), layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.01), "mse", metrics=["mae"])
        return model

    x, y = 12 * X, X.sum(1)
    held_out = x[300:], y[300:]
    found = improve(build, (x[:300], y[:300]), validation_data=held_out, trials=10)
    assert np.isfinite(found.comparison["baseline"].scores).all()
    assert "The plain model diverged" in found.summary
    assert np.abs(np.ravel(found.model(x[300:])) - y[300:]).mean() < y.std()


@pytest.mark.slow
def test_gaps_and_labels_from_1_are_repaired_for_all_runs():
    def build():
        return classifier((4,), optimizer=keras.optimizers.Adam(0.03))

    x = X[:300].copy()
    x[7, 2] = np.nan
    data, held_out = (x, Y[:300] + 1), (HELD_OUT[0], HELD_OUT[1] + 1)
    found = improve(build, data, validation_data=held_out, trials=6)
    assert "all runs have the fix for non_finite, loss_mismatch" in found.summary
    assert "treat new inputs and labels alike" in found.summary
    assert accuracy(found.model) > 0.8 and np.isnan(x[7, 2])
    assert accuracy(pasted(found.code, build, data, validation_data=held_out)) > 0.8


@pytest.mark.slow
def test_names_stay_text_in_the_code_and_the_html():
    name = "a->b"  # TensorFlow trains no layer whose name has quotes or spaces.

    def build():
        inputs = keras.Input((4,))
        outputs = [layers.Dense(1, name=one)(inputs) for one in (name, "other")]
        model = keras.Model(inputs, outputs)
        error = keras.metrics.MeanAbsoluteError()
        model.compile(
            keras.optimizers.Adam(0.05), ["mse", "mse"], metrics=[[error], []]
        )
        return model

    data = X, [50_000 + 9000 * X[:, :1], X[:, 1:2]]
    found = improve(build, data, validation_data=None)
    assert found.comparison["recipe"].verdict == "better" and repr(name) in found.code
    guesses = pasted(found.code, build, data)(X)[0]
    assert np.abs(guesses - data[1][0]).mean() < 2000
    marked = dataclasses.replace(
        found, code="<b>&", summary="<b>", trials={"<b>": "<b>"}
    )
    page = ElementTree.fromstring(f"<div>{marked._repr_html_()}</div>")
    assert page.find("pre").text == "<b>&" and not list(page.iter("b"))


def test_a_remark_is_told_from_a_name_that_looks_like_one():
    line = _lines.join("f('a  # b')  # First.", "g()")
    assert line == "f('a  # b'); g()  # First."


def subject_of(model, data, **options):
    unset = {"batch_size": None, "steps": None, "seed": 0, "is_for_ray": False}
    split = comparing.Split.read(data, data, model, **unset | options)
    return Subject(model, split, _training.describe(lambda: model, data, split, 3))


def convolutional(shape=(8, 8, 3), **options):
    stages = [layers.Reshape((8, 8, -1)), layers.Conv2D(2, 3), layers.Flatten()]
    return classifier(shape, *stages, **options)


def segmenter():
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(2, 1)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True))
    return model


def pretrained():
    model = classifier((4,), layers.Dense(4), layers.BatchNormalization())
    model(X, training=True)
    return model


def text_model():
    pooled = layers.GlobalAveragePooling1D()
    return classifier((5,), layers.Embedding(9, 4, mask_zero=True), pooled)


IDS, RARE = np.arange(40) % 2, (np.arange(40) < 8).astype("int32")
PICTURES = pixels(40, 8, 8, 3)
# A builder, its data, words of the candidates that suit it, and of some that do not.
TASKS = {
    "images": (
        convolutional,
        (PICTURES / 255, IDS),
        "shifts flips turns RandAugment Cutout dropout L2 LSUV batch falling",
        "noise MixUp SMOTE weights",
    ),
    "grey images, one-hot": (
        lambda: convolutional((8, 8), loss="categorical_crossentropy"),
        (PICTURES[..., 0], np.eye(2)[IDS]),
        "shifts MixUp",
        "noise",
    ),
    "masks": (segmenter, (PICTURES, PICTURES[..., 0] % 2), "flips turns", "Cutout"),
    "a rare class": (
        lambda: classifier((4,), layers.Dense(4, "relu")),
        (X[:40], RARE),
        "noise SMOTE weights dropout",
        "flips word",
    ),
    "tokens": (text_model, (pixels(40, 5) % 9, IDS), "word", "noise flips"),
    "pretrained": (pretrained, (X[:40], IDS), "frozen rate", "LSUV L2"),
}


@pytest.mark.parametrize("name", TASKS)
def test_candidates_suit_the_data_and_the_architecture(name):
    build, data, suited, unsuited = TASKS[name]
    candidates = _candidates.suitable(subject_of(build(), data))
    words = {word for one in candidates for word in one.step(0.5).title.split()}
    assert words >= set(suited.split()) and not words & set(unsuited.split())


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_all_candidates_work_together_as_a_technique_and_as_code(name):
    build, data, *_ = TASKS[name]
    subject = subject_of(build(), data)
    candidates = _candidates.suitable(subject)
    strongest, weakest = (tuple(one.step(end) for one in candidates) for end in (1, 0))
    techniques = {"all": _recipe.technique(strongest)}
    options = {"validation_data": data, "epochs": 3, "seeds": 1, "verbose": 0}
    assert kh.compare(build, data, techniques, **options)["all"].error is None
    model = pasted(_recipe.code(weakest, [], subject.training), build, data)
    assert model.optimizer.iterations.numpy() == 3 * 2


@pytest.mark.slow
def test_the_code_takes_as_many_steps_for_every_form_of_data(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(40)]
    for path, picture in zip(paths, PICTURES, strict=True):
        Image.fromarray(picture).resize((12, 10)).save(path)
    dataset = tf.data.Dataset.from_tensor_slices((PICTURES, IDS)).batch(16)
    flips = (_recipe.Step("flips", layer="kh.augment.RandomFlip()"),)
    for data, recipe, steps, expected in [
        ((PICTURES, IDS), (), 5, 15),
        (dataset, (), None, 9),
        (dataset, flips, 4, 12),
        (kh.augment.ImageFiles(paths, IDS), flips, None, 6),
    ]:
        training = subject_of(convolutional(), data, steps=steps).training
        model = pasted(_recipe.code(recipe, [], training), convolutional, data)
        assert model.optimizer.iterations.numpy() == expected


@pytest.mark.slow
def test_the_code_builds_a_subclassed_model_and_reads_lists_and_frames():
    class Texts(keras.Model):
        def __init__(self):
            super().__init__()
            self.words = layers.TextVectorization(output_mode="count", vocabulary=["a"])
            self.head = layers.Dense(1)

        def call(self, texts):
            return self.head(keras.ops.cast(self.words(texts), "float32"))

    def build():
        (model := Texts()).compile("sgd", "mse")
        return model

    data = pd.Series(["a b", "b b"] * 20), [1.0, 0.0] * 20
    reset = (_recipe.Step("reset", "kh.prefit.reset(model)"),)
    code = _recipe.code(reset, [], subject_of(build(), data).training)
    assert pasted(code, build, data).optimizer.iterations.numpy() == 3 * 2


class Simulated:
    """Stands for the trainings, with a score that is a known function of the titles."""

    metric, mode, key = "accuracy", "max", 0
    options = types.SimpleNamespace(epochs=10)

    def __init__(self, overfits):
        self.jobs, self._loss = [], 0.1 if overfits else 1.0

    def run(self, jobs):
        self.jobs += jobs
        return list(map(self._outcome, jobs))

    def _outcome(self, job):
        score = 0.5
        for title in job.name.split(", "):
            if title.startswith("dropout"):
                score += 0.1 - abs(float(title.split()[1]) - 0.55) / 4
            else:
                score += {"baseline": 0, "flips": 0.05}.get(title, -0.02)
        history = {"loss": [self._loss], "val_accuracy": [score]}
        return comparing.Run(0, {"accuracy": score, "loss": 1.0}, history, [5])


@functools.cache
def image_subject():
    return subject_of(convolutional(), (PICTURES, IDS))


def choose(overfits, budget=20):
    lab = Simulated(overfits)
    chooser = Chooser(lab, image_subject(), [], budget)
    chooser.diagnosed_steps = list
    return _recipe.title(chooser.choose()), lab.jobs


def test_losers_are_dropped_and_winners_combined_and_tuned(capfd):
    best, jobs = choose(overfits=True)
    assert len(jobs) <= 20 and capfd.readouterr().err == ""
    dropout, flips = best.split(", ")
    assert flips == "flips" and float(dropout.split()[1]) == pytest.approx(
        0.55, abs=0.05
    )
    assert sum("RandAugment" in job.name for job in jobs) == 1
    assert {job.hurdle for job in jobs[1:]} == {(5, 0.5), None}


def test_the_curves_decide_what_is_tried_first():
    first = [job.name.split()[0] for job in choose(True, budget=4)[1][1:]]
    assert first == ["shifts", "RandAugment", "flips"]
    _, jobs = choose(overfits=False)
    assert [job.name.split()[0] for job in jobs[1:4]] == ["learning", "batch", "a"]
    assert not any("RandAugment" in job.name for job in jobs)


@pytest.mark.slow
def test_a_run_that_is_far_behind_stops_halfway():
    options = comparing.Options(4, None, None, None, "auto", 0, None, False, 0)
    plain = comparing.Technique()
    build = functools.partial(classifier, (4,))
    with comparing.Experiment(build, DATA, HELD_OUT, options, plain) as lab:
        lab.expect(2)
        hurdles = comparing.Hurdle(2, 1.1), comparing.Hurdle(2, 0.0)
        runs = lab.run([comparing.Job("a", plain, 0, (2,), one) for one in hurdles])
    assert [(r.was_stopped, len(r.history["loss"])) for r in runs] == [
        (True, 2),
        (False, 4),
    ]
