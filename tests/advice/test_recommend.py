import itertools

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_hidden as kh
from tests.advice import zoo
from tests.real_models import models as real_models

# From the survey's table: a word of each cell, by row.
TABLE = {
    "vanishing_gradient": ("He ", "Fixup", "ReLU RNN"),
    "slow_learning": ("Batch norm", "Group norm", "Layer norm"),
    "too_little_data": ("SMOTE", "Uncertainty", "Back-translation"),
    "overfitting": ("Curriculum", "Spatial", "Recurrent dropout"),
    "high_uncertainty": ("MC-DropConnect", "AugMix", "Variational"),
}
COLUMNS = ("dense", "convolutional", "recurrent")
CELLS = list(itertools.product(TABLE, COLUMNS))


def test_all_cells_name_the_surveys_technique():
    for problem, column in CELLS:
        advice = kh.recommend(problem, column)
        assert TABLE[problem][COLUMNS.index(column)] in advice.technique
        assert advice.code in str(advice) and advice.reason
        assert not advice.departure


@pytest.mark.slow
@pytest.mark.parametrize(("problem", "column"), CELLS)
def test_each_snippet_trains_a_model(problem, column, monkeypatch, tmp_path):
    exec(kh.recommend(problem, column).code, names := {})
    assert np.isfinite(
        names.get("trainer", names["model"]).history.history["loss"]
    ).all()
    if "paraphrased" in names:
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(
            "keras_hidden.text._back_translation._DEFAULTS", (list, list)
        )
        assert next(names["paraphrased"](["A"], [1]).as_numpy_iterator()) == (
            [b"A"],
            [1],
        )


def test_a_model_and_a_finding_stand_for_a_column_and_a_row():
    models = [
        zoo.HEALTHY[name]()[0] for name in ("attention", "fixup", "bidirectional")
    ]
    columns = [kh.recommend("overfitting", model).architecture for model in models]
    assert columns == ["transformer", "convolutional", "recurrent"]
    finding = kh.advice.Finding("exploding_signal", "", "")
    assert kh.recommend(finding, "dense").technique == "He initialization"


def stack(shape, *stages, loss="sparse_categorical_crossentropy"):
    model = keras.Sequential([keras.Input(shape), *stages])
    model.compile("adam", loss)
    return model


def head():
    return layers.Flatten(), layers.Dense(2, "softmax")


class Mixer(keras.Layer):
    """A user's attention, which its name does not give away."""

    def __init__(self):
        super().__init__()
        self.to_q, self.to_k = layers.Dense(4), layers.Dense(4)

    def call(self, x):
        scores = ops.einsum("bid,bjd->bij", self.to_q(x), self.to_k(x))
        return ops.softmax(scores) @ x


class ChannelAttention(keras.Layer):
    def call(self, x):
        return x * ops.sigmoid(ops.mean(x, (1, 2), keepdims=True))


class Reader(keras.Model):
    def __init__(self):
        super().__init__()
        self.embed, self.read = layers.Embedding(9, 4), layers.GRU(2)

    def call(self, x):
        return self.read(self.embed(x))


def built_reader():
    model = Reader()
    model(np.ones((1, 5), "int32"))
    return model


def written_out_attention():
    x = keras.Input((6, 4))
    scores = ops.matmul(layers.Dense(4)(x), ops.transpose(x, (0, 2, 1)))
    return keras.Model(x, ops.matmul(ops.softmax(scores), x))


def with_categories():
    numbers, categories = keras.Input((5,)), keras.Input((3,), dtype="int32")
    embedded = layers.Flatten()(layers.Embedding(9, 2)(categories))
    joined = layers.Concatenate()([numbers, embedded])
    return keras.Model([numbers, categories], layers.Dense(1)(joined))


def text_net():
    return stack((6,), layers.Embedding(9, 4), layers.Conv1D(4, 3), *head())


def forecaster():
    return stack((6, 1), layers.LSTM(2), layers.Dense(1), loss="mse")


def segmenter():
    return stack(
        (8, 8, 3), layers.Conv2D(2, 1), layers.Conv2D(2, 1, activation="softmax")
    )


def vision_transformer():
    patches = layers.Conv2D(4, 4, strides=4), layers.Reshape((4, 4))
    return stack((8, 8, 3), *patches, Mixer(), *head())


def with_dropout():
    return stack((5,), layers.Dense(4), layers.Dropout(0.2), *head())


def gated():
    return stack((8, 8, 3), layers.Conv2D(2, 3), ChannelAttention(), *head())


@pytest.mark.parametrize(
    ("build", "architecture", "kind"),
    [
        (text_net, "convolutional", "text"),
        (forecaster, "recurrent", "series"),
        (vision_transformer, "transformer", "images"),
        (written_out_attention, "transformer", "series"),
        (gated, "convolutional", "images"),
        (with_categories, "dense", "table"),
        (Reader, "recurrent", "text"),
        (built_reader, "recurrent", "text"),
        (lambda: stack((6,), layers.Embedding(9, 4), Mixer()), "transformer", "text"),
        (lambda: stack((28, 28), *head()), "dense", "images"),
        (lambda: stack((24, 3), *head()), "dense", "series"),
        (lambda: keras.Sequential([layers.Dense(1)]), "dense", None),
    ],
)
def test_a_model_tells_its_architecture_and_its_data(build, architecture, kind):
    advice = kh.recommend("overfitting", build())
    assert (advice.architecture, advice.data_kind) == (architecture, kind)


IDS, CLASSES = np.arange(48).reshape(8, 6) % 9, np.arange(8) % 2
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), "uint8")
SERIES = np.sin(IDS, dtype="float32")[..., None]
OWN_MODELS = [
    ("high_uncertainty", text_net, (IDS, CLASSES), "MC-Dropout"),
    ("class_imbalance", text_net, (IDS, CLASSES), "Class weights"),
    ("overconfident", text_net, (IDS, CLASSES), "Temperature scaling"),
    ("too_little_data", forecaster, (SERIES, SERIES[:, 0]), "Noise injection"),
    ("too_little_data", vision_transformer, (PIXELS, CLASSES), "Random shifts"),
    ("slow_learning", vision_transformer, (PIXELS, CLASSES), "warm-up"),
    ("overfitting", segmenter, (PIXELS, PIXELS[..., 0] % 2), "Dropout and an L2"),
    ("overfitting", with_dropout, (SERIES[:, :5, 0], CLASSES), "An L2 penalty"),
]


def test_advice_goes_by_the_data_and_says_that_it_departs():
    for problem, build, _, technique in OWN_MODELS:
        advice = kh.recommend(problem, build())
        assert technique in advice.technique
        assert "survey's guideline" in advice.departure
        assert advice.departure in " ".join(str(advice).split())
    assert kh.recommend("high_uncertainty", gated()).technique == "AugMix"
    advice = kh.recommend("too_little_data", text_net(), data_kind="table")
    assert advice.data_kind == "table"
    with pytest.raises(ValueError, match="Did you mean 'images'"):
        kh.recommend("overfitting", "dense", data_kind="image")


def loss_after(advice, model, x, y):
    """Runs the lines that are meant for the user's own model."""
    _, lines = advice.code.split("your own model and data will do.")
    names = {"keras": keras, "np": np, "kh": kh, "model": model, "x": x, "y": y}
    exec(lines, names)
    return names["model"].history.history["loss"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*temperature")
@pytest.mark.parametrize(("problem", "build", "data"), [row[:3] for row in OWN_MODELS])
def test_the_lines_train_the_users_own_model(problem, build, data):
    model = build()
    assert np.isfinite(loss_after(kh.recommend(problem, model), model, *data)).all()


@pytest.mark.slow
def test_keras_hub_tasks_are_transformers_of_their_data():
    for build, kind in (
        (real_models.small_distilbert, "text"),
        (real_models.vit, "images"),
    ):
        advice = kh.recommend("overfitting", build()[0])
        assert (advice.architecture, advice.data_kind) == ("transformer", kind)
        assert "add_dropout" not in advice.code


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "column", "kind"),
    [
        ("vanishing_gradient", "transformer", "images"),
        ("slow_learning", "convolutional", "text"),
        ("overfitting", "dense", "series"),
    ],
)
def test_a_script_has_stand_ins_for_its_kind_of_data(problem, column, kind):
    exec(kh.recommend(problem, column, data_kind=kind).code, names := {})
    assert np.isfinite(names["model"].history.history["loss"]).all()
    again = kh.recommend(problem, names["model"])
    assert (again.architecture, again.data_kind) == (column, kind)


def test_a_mistake_is_referred_to_its_findings_line():
    for name in ("leakage", "learning_rate_too_high", "no_signal", "non_finite"):
        with pytest.raises(ValueError, match=f"{name} is a bug.*`fix`"):
            kh.recommend(name, "dense")
    for name in ("frozen_model", "my_own_check"):
        with pytest.raises(ValueError, match=r"`fix`: model\.trainable = True"):
            kh.recommend(kh.advice.Finding(name, "", "model.trainable = True"), "dense")
